//! The tables of a SQLite file, which is only read.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};

use super::block::{BLOCK, Record};
use super::cell::Value;
use crate::{FormatError, Result};

/// A blob of up to so many bytes may be a key, such as a UUID. Longer ones count as blank.
const KEY_BYTES: usize = 32;

pub fn starts(head: &[u8]) -> bool {
    head.starts_with(b"SQLite format 3\0")
}

fn failed(path: &Path) -> impl Fn(rusqlite::Error) -> FormatError + '_ {
    move |cause| FormatError::malformed(path, "a readable SQLite database", cause)
}

fn connect(file: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(
        file,
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.pragma_update(None, "trusted_schema", false).map(|()| connection)
}

/// `name` as an identifier, whatever it holds.
fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A foreign key as it was declared.
#[derive(Clone, Debug)]
pub struct Reference {
    pub columns: Vec<String>,
    pub table: String,
    /// None if the primary key is meant.
    pub targets: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Table {
    file: PathBuf,
    pub name: String,
    pub columns: Vec<String>,
    pub primary_key: Vec<String>,
    pub references: Vec<Reference>,
}

fn describe(connection: &Connection, file: &Path, name: String) -> rusqlite::Result<Table> {
    let names = |query: &str| {
        let mut statement = connection.prepare(query)?;
        statement.query_map([&name], |row| row.get(0))?.collect::<rusqlite::Result<Vec<String>>>()
    };
    let columns = names("SELECT name FROM pragma_table_xinfo(?1) ORDER BY cid")?;
    let primary_key = names("SELECT name FROM pragma_table_xinfo(?1) WHERE pk > 0 ORDER BY pk")?;
    // SQLite numbers them from the last that was declared.
    let mut keys = connection.prepare(r#"SELECT seq, "table", "from", "to" FROM pragma_foreign_key_list(?1) ORDER BY id DESC, seq"#)?;
    let (mut rows, mut references) = (keys.query([&name])?, Vec::<Reference>::new());
    while let Some(row) = rows.next()? {
        if row.get::<_, i64>(0)? == 0 {
            references.push(Reference {
                columns: Vec::new(),
                table: row.get(1)?,
                targets: Vec::new(),
            });
        }
        if let Some(reference) = references.last_mut() {
            reference.columns.push(row.get(2)?);
            reference.targets.extend(row.get::<_, Option<String>>(3)?);
        }
    }
    drop(rows);
    Ok(Table { file: file.into(), name, columns, primary_key, references })
}

/// The ordinary tables of `file`, by name. Views and virtual tables are left out.
pub fn tables(file: &Path) -> Result<Vec<Table>> {
    let read = || {
        let connection = connect(file)?;
        let mut list = connection.prepare(
            r"SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name",
        )?;
        let names = list.query_map([], |row| row.get(0))?;
        names.map(|name| describe(&connection, file, name?)).collect::<rusqlite::Result<_>>()
    };
    read().map_err(failed(file))
}

fn value(stored: ValueRef) -> Option<Value> {
    match stored {
        ValueRef::Integer(whole) => Some(Value::Int(whole)),
        ValueRef::Real(real) => Some(Value::Float(real)),
        ValueRef::Text(text) => Some(Value::Typed(String::from_utf8_lossy(text).into())),
        ValueRef::Blob(bytes) if bytes.len() <= KEY_BYTES => Some(Value::String(
            String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).into(),
        )),
        _ => None,
    }
}

/// Blocks of a table's rows, which a thread reads until this is dropped.
pub struct Rows {
    pub table: Table,
    blocks: Receiver<rusqlite::Result<Vec<Record>>>,
}

impl Table {
    /// What messages call it: the file, and then the table.
    pub fn path(&self) -> PathBuf {
        format!("{}:{}", self.file.display(), crate::error::excerpt(&self.name)).into()
    }

    fn send(&self, blocks: &SyncSender<rusqlite::Result<Vec<Record>>>) -> rusqlite::Result<()> {
        let (connection, width) = (connect(&self.file)?, self.columns.len());
        let columns = Vec::from_iter(self.columns.iter().map(|name| quoted(name))).join(", ");
        // Without an index, rows come in the order in which they are stored.
        let mut query = connection
            .prepare(&format!("SELECT {columns} FROM {} NOT INDEXED", quoted(&self.name)))?;
        let (mut rows, mut block, mut number) = (query.raw_query(), Vec::new(), 0);
        while let Some(row) = rows.next()? {
            let mut cells = Vec::with_capacity(width);
            for column in 0..width {
                cells.extend(value(row.get_ref(column)?).map(|value| (column, value)));
            }
            number += 1;
            block.push((number, cells));
            if block.len() * width >= BLOCK / 8
                && blocks.send(Ok(std::mem::take(&mut block))).is_err()
            {
                return Ok(());
            }
        }
        drop(blocks.send(Ok(block)));
        Ok(())
    }

    pub fn rows(&self) -> Result<Rows> {
        let ((sender, blocks), table) = (mpsc::sync_channel(0), self.clone());
        let read = move || table.send(&sender).map_err(|error| sender.send(Err(error)).is_ok());
        thread::Builder::new().spawn(read).map_err(FormatError::io(&self.file))?;
        Ok(Rows { table: self.clone(), blocks })
    }
}

impl Rows {
    pub fn next_records(&mut self) -> Result<Option<Vec<Record>>> {
        let block = self.blocks.recv().ok().transpose().map_err(failed(&self.table.path()))?;
        Ok(block.filter(|records| !records.is_empty()))
    }
}
