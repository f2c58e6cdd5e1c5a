//! Delimited text, cut into blocks of whole rows that threads split into cells.

use std::io::{Cursor, Read};
use std::mem;
use std::path::Path;
use std::sync::Arc;

use csv::{ReaderBuilder, StringRecord};
use memchr::{memchr, memchr_iter, memmem, memrchr};

use super::block::{BLOCK, MAX_COLUMNS, too_wide};
use super::networkx::{self, EdgeList};
use super::quotes::Quotes;
use super::reading::{DOUBLE_COLON, Reading};
use super::separator;
use super::spelling::is_comment;
use crate::container::bytes::Bytes;
use crate::{FormatError, Result};

const MAX_ROW_BYTES: usize = 64 << 20;

/// The length of the whole rows at the start of `bytes`, and where a quote opens that never closes.
fn whole_rows(bytes: &[u8], separator: u8) -> (usize, Option<usize>) {
    let last_end = |from, to| memrchr(b'\n', &bytes[from..to]).map(|at| from + at + 1);
    let (mut whole, mut outside, mut closed) = (0, 0, 0);
    while let Some(open) = memchr(b'"', &bytes[outside..]).map(|at| outside + at) {
        whole = last_end(outside, open).unwrap_or(whole);
        outside = open + 1;
        // Straight after a closing quote, it is the second of a doubled pair.
        let starts_cell = open == closed || [separator, b'\n'].contains(&bytes[open - 1]);
        if starts_cell && !is_comment(&bytes[whole..open]) {
            let Some(length) = memchr(b'"', &bytes[outside..]) else { return (whole, Some(open)) };
            outside += length + 1;
            closed = outside;
        }
    }
    (last_end(outside, bytes.len()).unwrap_or(whole), None)
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr_iter(b'\n', bytes).count() as u64
}

/// `bytes` with one byte for each `::`.
fn with_single_colons(bytes: &[u8]) -> Vec<u8> {
    let (mut single, mut start) = (Vec::with_capacity(bytes.len()), 0);
    for at in memmem::find_iter(bytes, "::") {
        single.extend(bytes[mem::replace(&mut start, at + 2)..at].iter().chain(&[DOUBLE_COLON]));
    }
    single.extend(&bytes[start..]);
    single
}

/// A text file, as blocks.
pub struct TextReader {
    path: Arc<Path>,
    input: Bytes,
    /// What has been read beyond the last block, and the line on which that starts.
    pending: Vec<u8>,
    line: u64,
    ended: bool,
    /// Lines end in a carriage return alone, as on the classic Mac.
    returns: bool,
    quotes: Quotes,
    /// If NetworkX wrote it, how its lines become rows.
    pub edge_list: Option<EdgeList>,
    pub separator: u8,
}

impl TextReader {
    /// The first block decides the separator.
    pub fn open(path: &Arc<Path>, input: Bytes, reading: &Reading) -> Result<Self> {
        let mut reader = Self {
            path: Arc::clone(path),
            input,
            pending: Vec::new(),
            line: 1,
            ended: false,
            returns: false,
            quotes: Quotes::default(),
            edge_list: None,
            separator: b',',
        };
        reader.read_more()?;
        if reader.pending.contains(&0) {
            let remedy = "save it as CSV or Parquet; if it is UTF-16 without a mark, pass --encoding utf-16le";
            return Err(FormatError::unsupported(&reader.path, "binary data", remedy));
        }
        reader.returns = !reader.pending.contains(&b'\n') && reader.pending.contains(&b'\r');
        reader.mend_returns(0);
        if reading.separator.is_none_or(|stated| stated == b' ') {
            reader.edge_list = EdgeList::detect(&reader.pending);
        }
        reader.separator = match reader.edge_list {
            Some(_) => networkx::SEPARATOR,
            None => reading.separator.unwrap_or_else(|| separator::guess(&reader.pending, reading)),
        };
        Ok(reader)
    }

    fn mend_returns(&mut self, from: usize) {
        if self.returns {
            self.pending[from..].iter_mut().filter(|b| **b == b'\r').for_each(|b| *b = b'\n');
        }
    }

    fn read_more(&mut self) -> Result<()> {
        let before = self.pending.len();
        // Doubling keeps the search for the end of a very long row linear.
        let wanted = BLOCK.max(before);
        self.pending.reserve_exact(wanted);
        let read = self.input.by_ref().take(wanted as u64).read_to_end(&mut self.pending);
        self.ended = read.map_err(FormatError::io(&self.path))? < wanted;
        self.mend_returns(before);
        Ok(())
    }

    pub fn next_block(&mut self) -> Result<Option<TextBlock>> {
        loop {
            if !self.ended {
                self.read_more()?;
            }
            let (whole, open) = match self.edge_list {
                Some(_) => (memrchr(b'\n', &self.pending).map_or(0, |end| end + 1), None),
                None => {
                    self.quotes.mend(&mut self.pending, self.separator, self.ended).map_err(|open| {
                        let problem = "a quote opens here, and what it encloses runs over the following lines";
                        FormatError::line(&self.path, self.line + count_lines(&self.pending[..open]), problem, "close or remove it")
                    })?;
                    whole_rows(&self.pending, self.separator)
                }
            };
            let is_too_long = whole == 0 && self.pending.len() > MAX_ROW_BYTES;
            if let Some(open) = open.filter(|_| self.ended || is_too_long) {
                let line = self.line + count_lines(&self.pending[..open]);
                return Err(FormatError::line(
                    &self.path,
                    line,
                    "a quote never closes",
                    "close it",
                ));
            }
            if is_too_long {
                let problem =
                    format!("the line is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20);
                return Err(FormatError::line(
                    &self.path,
                    self.line,
                    problem,
                    "check the file's kind",
                ));
            }
            if whole > 0 || self.ended {
                let rest =
                    self.pending.split_off(if self.ended { self.pending.len() } else { whole });
                let (mut bytes, line) = (mem::replace(&mut self.pending, rest), self.line);
                self.line += count_lines(&bytes);
                if let Some(edge_list) = &mut self.edge_list {
                    bytes = edge_list.rows(&bytes);
                } else if self.separator == DOUBLE_COLON {
                    bytes = with_single_colons(&bytes);
                }
                let block = TextBlock { bytes, line, separator: self.separator };
                return Ok((!block.bytes.is_empty()).then_some(block));
            }
        }
    }
}

/// Whole rows of text.
pub struct TextBlock {
    pub bytes: Vec<u8>,
    line: u64,
    separator: u8,
}

/// The position of every line feed and separator in some bytes, and then their end.
struct Marks<'a> {
    bytes: &'a [u8],
    separators: [u8; 2],
    /// A bit for each mark that is left in the 64 bytes before `next`.
    bits: u64,
    next: usize,
}

impl<'a> Marks<'a> {
    fn new(bytes: &'a [u8], separators: [u8; 2]) -> Self {
        Self { bytes, separators, bits: 0, next: 0 }
    }

    fn bits_of(&self, chunk: &[u8; 64]) -> u64 {
        let ([first, second], mut flags) = (self.separators, [0; 64]);
        for (flag, &byte) in flags.iter_mut().zip(chunk) {
            *flag = u8::from((byte == b'\n') | (byte == first) | (byte == second));
        }
        // The product gathers a bit from each of eight bytes into the highest one.
        let gather = |eight| u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        flags.as_chunks().0.iter().rfold(0, |bits, &eight| bits << 8 | gather(eight))
    }
}

impl Iterator for Marks<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            let rest = self.bytes.get(self.next..)?;
            self.bits = rest.first_chunk().map(|chunk| self.bits_of(chunk)).unwrap_or_else(|| {
                let mut last = [0; 64];
                last[..rest.len()].copy_from_slice(rest);
                self.bits_of(&last) | 1 << rest.len()
            });
            self.next += 64;
        }
        let at = self.next - 64 + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(at)
    }
}

impl TextBlock {
    /// Calls `visit(line, cells)` for each row that is not a comment or an empty line.
    #[inline(always)]
    pub fn rows(
        &self,
        path: &Path,
        mut visit: impl FnMut(u64, &[&str]) -> Result<()>,
    ) -> Result<()> {
        let text = str::from_utf8(&self.bytes).map_err(|error| {
            let line = self.line + count_lines(&self.bytes[..error.valid_up_to()]);
            FormatError::line(
                path,
                line,
                "the text is not UTF-8",
                "name its encoding, as in --encoding windows-1252, or save it as UTF-8",
            )
        })?;
        if memchr(b'"', &self.bytes).is_some() {
            return self.quoted_rows(path, &mut visit);
        }
        let blanks = self.separator == b' ';
        let (mut cells, mut line, mut row_start, mut start) = (Vec::new(), self.line, 0, 0);
        let marks = Marks::new(&self.bytes, [self.separator, if blanks { b'\t' } else { b'\n' }]);
        for at in marks {
            let mut cell = &text[start..at];
            if matches!(cell.as_bytes(), [..=b' ', ..] | [.., ..=b' ']) {
                cell = cell.trim_ascii();
            }
            if !(blanks && cell.is_empty()) {
                if cells.len() == MAX_COLUMNS {
                    return Err(too_wide(path, line));
                }
                cells.push(cell);
            }
            start = at + 1;
            if self.bytes.get(at).is_none_or(|&mark| mark == b'\n') {
                if !matches!(cells[..], [] | [""]) && !is_comment(&self.bytes[row_start..at]) {
                    visit(line, &cells)?;
                }
                cells.clear();
                (line, row_start) = (line + 1, start);
            }
        }
        Ok(())
    }

    fn quoted_rows(
        &self,
        path: &Path,
        visit: &mut dyn FnMut(u64, &[&str]) -> Result<()>,
    ) -> Result<()> {
        let mut reader = (ReaderBuilder::new().has_headers(false).flexible(true))
            .delimiter(self.separator)
            .from_reader(Cursor::new(&self.bytes));
        let (mut record, mut line, mut counted) = (StringRecord::new(), self.line, 0);
        while reader.read_record(&mut record).map_err(FormatError::io(path))? {
            let from = record.position().map_or(0, |position| position.byte() as usize);
            let raw = &self.bytes[from..reader.position().byte() as usize];
            let start = from + raw.iter().take_while(|byte| b"\r\n".contains(byte)).count();
            line += count_lines(&self.bytes[mem::replace(&mut counted, start)..start]);
            if is_comment(&self.bytes[start..]) {
                // A quote in a comment opens nothing, so the next row starts on the next line.
                let end = memchr(b'\n', &self.bytes[start..])
                    .map_or(self.bytes.len(), |at| start + at + 1);
                let mut next = csv::Position::new();
                next.set_byte(end as u64);
                reader.seek(next).map_err(FormatError::io(path))?;
                continue;
            }
            if record.len() > MAX_COLUMNS {
                return Err(too_wide(path, line));
            }
            let is_quoted = |cell: &str| {
                memmem::find(raw, format!("\"{}\"", cell.replace('"', "\"\"")).as_bytes()).is_some()
            };
            let mut cells: Vec<_> = (record.iter())
                .map(|cell| match cell.trim_ascii() {
                    trimmed if trimmed.len() == cell.len() => cell,
                    _ if raw.len() < BLOCK / 64 && is_quoted(cell) => cell,
                    // After a padded separator, the library takes quotes for text.
                    trimmed => trimmed
                        .strip_prefix('"')
                        .and_then(|rest| rest.strip_suffix('"'))
                        .unwrap_or(trimmed),
                })
                .collect();
            if self.separator == b' ' && memmem::find(raw, b"\"\"").is_none() {
                cells.retain(|cell| !cell.is_empty());
            }
            if !cells.is_empty() {
                visit(line, &cells)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn rows(bytes: &[u8], quoted: bool) -> Vec<(u64, Vec<String>)> {
        let (block, mut rows) =
            (TextBlock { bytes: bytes.into(), line: 1, separator: b',' }, vec![]);
        let mut keep = |line, cells: &[&str]| {
            let filled = cells.iter().any(|cell| !cell.is_empty());
            rows.extend(filled.then(|| (line, cells.iter().map(|&cell| cell.into()).collect())));
            Ok(())
        };
        let path = Path::new("x");
        if quoted { block.quoted_rows(path, &mut keep) } else { block.rows(path, keep) }.unwrap();
        rows
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, cases: 3000, ..Default::default() })]

        #[test]
        fn text_without_quotes_is_split_as_the_library_splits_it(text in "([aé1, #]|\n|\r\n){0,150}") {
            prop_assert_eq!(rows(text.as_bytes(), false), rows(text.as_bytes(), true));
        }

        #[test]
        fn a_cut_never_falls_inside_a_row(text in "[a,\"\n]{0,30}", length in 0..30usize) {
            let bytes = text.as_bytes();
            let (head, tail) = bytes.split_at(whole_rows(&bytes[..length.min(bytes.len())], b',').0);
            let cells = |bytes| rows(bytes, true).into_iter().map(|row| row.1).collect::<Vec<_>>();
            prop_assert_eq!([cells(head), cells(tail)].concat(), cells(bytes));
        }
    }
}
