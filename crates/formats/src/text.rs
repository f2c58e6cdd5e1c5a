//! Tables of numbers in delimited text, plain or gzipped.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

use csv::{ByteRecord, ReaderBuilder};
use encoding_rs_io::DecodeReaderBytes;
use flate2::bufread::MultiGzDecoder;

use crate::FormatError;
use crate::table::{Rule, Table};

/// How much of a file's start decides its separator.
const SNIFF_BYTES: u64 = 1 << 16;
/// How programs write a missing number, besides `nan`.
const BLANKS: [&str; 6] = ["", "na", "n/a", "#n/a", "null", "none"];

fn open(path: &Path) -> std::io::Result<impl Read> {
    let mut file = BufReader::new(File::open(path)?);
    let gzipped = file.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    let bytes: Box<dyn Read> =
        if gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    Ok(DecodeReaderBytes::new(bytes))
}

/// The separator of the lines that start with a number. A comma beside a tab or a semicolon is a
/// decimal comma.
fn separator(start: &[u8]) -> u8 {
    let numeric = |line: &&[u8]| {
        line.iter().find(|byte| !b"\"-+.".contains(byte)).is_some_and(u8::is_ascii_digit)
    };
    let lines = start.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii).filter(numeric);
    let lines: Vec<_> = lines.collect();
    let common =
        |byte: &u8| 2 * lines.iter().filter(|line| line.contains(byte)).count() > lines.len();
    b"\t;|, ".iter().copied().find(common).unwrap_or(b',')
}

fn number(cell: &[u8], decimal_comma: bool) -> Option<f64> {
    let text = str::from_utf8(cell).ok()?.trim();
    let text = match decimal_comma && text.contains(',') {
        true => Cow::Owned(text.replace(',', ".")),
        false => Cow::Borrowed(text),
    };
    let blank = || BLANKS.iter().any(|blank| text.eq_ignore_ascii_case(blank)).then_some(f64::NAN);
    text.parse().ok().or_else(blank)
}

/// Reads a table, skipping `#` comments, empty rows, and leading lines that hold text but no
/// number (a title or a header).
pub(crate) fn read<R: Rule>(path: &Path, rule: R) -> Result<Table<R::Value>, FormatError> {
    let mut input = open(path).map_err(FormatError::io(path))?;
    let mut start = Vec::new();
    input.by_ref().take(SNIFF_BYTES).read_to_end(&mut start).map_err(FormatError::io(path))?;
    let separator = separator(&start);
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(Cursor::new(start).chain(input));

    let (mut record, mut values) = (ByteRecord::new(), Vec::new());
    let (mut rows, mut columns) = (0, 0);
    while reader.read_byte_record(&mut record).map_err(FormatError::io(path))? {
        let line = record.position().map_or(0, csv::Position::line);
        // Where no value may be blank, a blank last cell is only a separator that ends the line.
        let ends_in_separator =
            rule.admit(f64::NAN).is_none() && record[record.len() - 1].is_empty();
        let kept = record.len() - usize::from(ends_in_separator);
        let cells =
            || record.iter().take(kept).filter(|cell| separator != b' ' || !cell.is_empty());
        let parse = |cell| number(cell, separator != b',');
        // A lone blank cell is a missing value in a table of one column, not an empty row.
        let missing_value = record.len() == 1 && columns <= 1 && rule.admit(f64::NAN).is_some();
        let empty = !missing_value && cells().all(|cell| cell.trim_ascii().is_empty());
        let heading = rows == 0
            && cells().any(|cell| parse(cell).is_none())
            && cells().all(|cell| parse(cell).is_none_or(f64::is_nan));
        // A spreadsheet's `#REF!` or `#NAME?` is a bad value, not a comment.
        let comment = matches!(record[0], [b'#', ..])
            && !matches!(record[0], [.., b'!' | b'?'])
            && parse(&record[0]).is_none();
        if empty || heading || comment {
            continue;
        }

        let before = values.len();
        for (index, cell) in cells().enumerate() {
            let value = parse(cell).and_then(|number| rule.admit(number));
            values.push(value.ok_or_else(|| FormatError::Cell {
                path: path.into(),
                line,
                column: index + 1,
                text: String::from_utf8_lossy(cell).chars().take(40).collect(),
                wanted: rule.wanted(),
            })?);
        }
        let found = values.len() - before;
        if rows > 0 && found != columns {
            return Err(FormatError::Ragged { path: path.into(), line, found, expected: columns });
        }
        (rows, columns) = (rows + 1, found);
    }
    values.shrink_to_fit();
    Ok(Table { path: path.into(), values: values.into(), rows, columns })
}
