//! One sheet of an Excel or OpenDocument workbook.

use std::io::BufReader;
use std::path::Path;

use calamine::{Data, Reader, SheetType, SheetVisible, Sheets};

use super::block::{Document, MAX_COLUMNS, Record, guarded, too_wide};
use super::cell::Value;
use super::names::simplified;
use super::reading::{Reading, Role};
use super::time;
use crate::container::bytes::{Input, check_members};
use crate::container::files::open_input;
use crate::error::listed;
use crate::{FormatError, Result};

const FORMAT: &str = "a readable workbook";

type Workbook = Sheets<BufReader<std::fs::File>>;

/// Whether `head` starts a zip archive or a compound file, as workbooks do.
pub fn starts(head: &[u8]) -> bool {
    head.starts_with(b"PK\x03\x04") || head.starts_with(b"\xd0\xcf\x11\xe0")
}

fn open(path: &Path) -> Result<Workbook> {
    let file = || open_input(path).map(BufReader::new).map_err(calamine::Error::Io);
    let is_zipped = Input::open(path)?.head.starts_with(b"PK");
    if is_zipped {
        check_members(path)?;
    }
    guarded(path, FORMAT, || match is_zipped {
        false => Ok(Sheets::Xls(Reader::new(file()?)?)),
        true => Ok::<_, calamine::Error>(match Reader::new(file()?) {
            Ok(book) => Sheets::Xlsx(book),
            Err(cause) => (Reader::new(file()?).map(Sheets::Xlsb).ok())
                .or(Reader::new(file()?).map(Sheets::Ods).ok())
                .ok_or(cause)?,
        }),
    })
}

fn value(data: Data) -> Value {
    match data {
        Data::Empty => Value::Null,
        Data::Int(whole) => Value::Int(whole),
        Data::Float(real) => Value::Float(real),
        Data::Bool(flag) => Value::Bool(flag),
        Data::DateTime(time) if time.is_datetime() && time.as_f64() >= 1.0 => {
            let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
            let text = format!("{year}-{month}-{day} {hour}:{minute}:{second}.{milli:03}");
            time::parse(&text, None).map_or(Value::Float(time.as_f64()), Value::Time)
        }
        Data::DateTime(span) => Value::Float(span.as_f64()),
        other => Value::Typed(other.to_string().trim().into()),
    }
}

/// The filled cells of the sheet `name`. They are read one by one, since a stray one can lie a million rows down.
fn records(book: &mut Workbook, name: &str) -> Result<Vec<Record>, calamine::Error> {
    let mut records = Vec::<Record>::new();
    let mut enter = |(row, column): (u32, u32), data: Data| {
        let (line, value) = (u64::from(row) + 1, value(data));
        match records.last_mut() {
            _ if super::cell::Cell::from(&value).is_empty() => {}
            Some((last, cells)) if *last == line => cells.push((column as usize, value)),
            _ => records.push((line, vec![(column as usize, value)])),
        }
    };
    macro_rules! each_cell {
        ($book:ident) => {{
            let mut cells = $book.worksheet_cells_reader(name)?;
            while let Some(cell) = cells.next_cell()? {
                enter(cell.get_position(), cell.get_value().clone().into());
            }
        }};
    }
    match book {
        Sheets::Xlsx(book) => each_cell!(book),
        Sheets::Xlsb(book) => each_cell!(book),
        book => {
            let range = book.worksheet_range(name)?;
            let (top, left) = range.start().unwrap_or_default();
            range.used_cells().for_each(|(row, column, data)| {
                enter((top + row as u32, left + column as u32), data.clone())
            });
        }
    }
    Ok(records)
}

fn is_named_for(role: Role, sheet: &str) -> bool {
    let words: &[&str] = match role {
        Role::Edges => &["edge", "link", "relationship", "connection"],
        Role::Nodes => &["node", "vertices", "element"],
        Role::Labels => &["label"],
        Role::Features | Role::Numbers => &["feature"],
    };
    words.iter().any(|word| simplified(sheet).starts_with(word))
}

/// Whether the workbook `path` has a sheet whose name says that it is for `role`.
pub fn has_sheet_for(path: &Path, role: Role) -> Result<bool> {
    Ok(open(path)?.sheet_names().iter().any(|sheet| is_named_for(role, sheet)))
}

/// The sheet that `reading` names, or that is named for its role, or else the only one that is filled.
pub fn read(path: &Path, reading: &Reading) -> Result<Document> {
    let (mut book, role) = (open(path)?, reading.role);
    let all = book.sheet_names();
    let refuse = |problem: &str| {
        let remedy = format!(
            "choose one with --sheet NAME, or for this table alone --sheet {}=NAME",
            role.name()
        );
        FormatError::table(path, format!("{problem} {}", listed(&all)), remedy)
    };
    let keyed =
        reading.sheets.iter().find_map(|sheet| sheet.strip_prefix(role.name())?.strip_prefix('='));
    let plain = reading
        .sheets
        .iter()
        .map(String::as_str)
        .find(|sheet| !sheet.contains('=') || all.iter().any(|name| name == sheet));
    let mut named = Vec::from_iter(all.iter().filter(|sheet| is_named_for(role, sheet)).cloned());
    if let Some(wanted) = keyed.or(plain.filter(|_| role == Role::Edges || named.is_empty())) {
        let by_number = || all.get(wanted.parse::<usize>().ok()?.checked_sub(1)?);
        let found = all
            .iter()
            .find(|sheet| sheet.trim().to_lowercase() == wanted.to_lowercase())
            .or_else(by_number);
        named =
            vec![found.ok_or_else(|| refuse(&format!("has no sheet `{wanted}`, only")))?.clone()];
    } else if named.is_empty() {
        let shown = book.sheets_metadata().iter().filter(|sheet| {
            sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible
        });
        named = shown.map(|sheet| sheet.name.clone()).collect();
    }
    let mut found = None;
    for name in named {
        let records = guarded(path, FORMAT, || records(&mut book, &name))?;
        if !records.is_empty() && found.replace((name, records)).is_some() {
            return Err(refuse("has several sheets:"));
        }
    }
    let Some((name, mut records)) = found else { return Ok(Document::default()) };
    // A table need not start in column A.
    let columns = || records.iter().flat_map(|(_, cells)| cells).map(|(column, _)| *column);
    let (left, right) = (columns().min().unwrap_or(0), columns().max().unwrap_or(0));
    if right - left >= MAX_COLUMNS {
        return Err(too_wide(path, 1));
    }
    records.iter_mut().flat_map(|(_, cells)| cells).for_each(|(column, _)| *column -= left);
    let remark = (all.len() > 1)
        .then(|| format!("{}: the sheet {}, of {}", role.name(), listed(&[name]), listed(&all)));
    Ok(Document { names: None, width: right - left + 1, records, remark })
}
