//! Finding a database's tables, in a SQLite file or a folder.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use crate::container::bytes::Input;
use crate::container::files;
use crate::container::sheet::{Role, Sheet, sqlite};
use crate::error::excerpt;
use crate::schema::{Columns, Schema, TableSchema, Target};
use crate::{FormatError, Import, Result};

const ENDINGS: [&str; 9] =
    ["csv", "tsv", "txt", "parquet", "pq", "arrow", "feather", "jsonl", "ndjson"];

pub enum Table {
    Sqlite(sqlite::Table),
    /// A file, or a folder of its parts.
    Files(PathBuf),
}

pub fn is_sqlite(path: &Path) -> bool {
    path.is_file() && Input::open(path).is_ok_and(|input| sqlite::starts(&input.head))
}

/// The tables of `source`, by name. A folder may have them in a folder `db`, or in its only SQLite file.
pub fn find(source: &Path) -> Result<IndexMap<String, Table>> {
    if !source.is_dir() {
        return Ok(sqlite::tables(source)?
            .into_iter()
            .map(|table| (table.name.clone(), Table::Sqlite(table)))
            .collect());
    }
    let folder = Some(source.join("db")).filter(|inner| inner.is_dir()).unwrap_or(source.into());
    let is_file_of_table =
        |path: &PathBuf| path.is_file() && ENDINGS.contains(&&*files::ending(path));
    let mut tables = IndexMap::new();
    // Not only the data's entries: `licenses.csv` is a table like any other.
    for path in files::visible_entries(&folder)? {
        let parts = if path.is_dir() { files::visible_entries(&path)? } else { Vec::new() };
        let has_parts = !parts.is_empty()
            && files::are_parts(&parts)
            && parts.iter().all(|part| is_file_of_table(part) || files::name(part).contains('='));
        let is_prose =
            files::ending(&path) == "txt" && !files::data_entries(&folder)?.contains(&path);
        if has_parts || (is_file_of_table(&path) && !is_prose) {
            let name = files::name(&path);
            let (plain, ending) = (files::plain_name(&path), files::ending(&path));
            let length = plain.chars().count() - if has_parts { 0 } else { ending.len() + 1 };
            let name = String::from_iter(name.chars().take(length));
            if tables.insert(name.clone(), Table::Files(path)).is_some() {
                return Err(FormatError::table(
                    &folder,
                    format!("has the table `{}` in two files", excerpt(&name)),
                    "keep one",
                ));
            }
        }
    }
    let mut databases = files::visible_entries(&folder)?.into_iter().filter(|path| is_sqlite(path));
    match databases.next().filter(|_| tables.is_empty() && databases.next().is_none()) {
        Some(only) => find(&only),
        None => Ok(tables),
    }
}

impl Table {
    /// Opens it. `schema` is what is known of its columns.
    pub fn open(&self, import: &Import, schema: Option<&TableSchema>) -> Result<Sheet> {
        let keys = schema
            .iter()
            .flat_map(|table| table.primary_key.iter().flat_map(Columns::names).chain(&table.time));
        let mut reading = import.reading(Role::Nodes, keys)?;
        match self {
            Self::Sqlite(table) => Sheet::of_sqlite(table, &reading),
            Self::Files(path) => {
                // A database's columns have names, even if all its values are words.
                let sheet = Sheet::open(std::slice::from_ref(path), &reading);
                if sheet.as_ref().is_ok_and(Sheet::has_header) {
                    return sheet;
                }
                reading.header.0 = reading.header.0.or(reading.header.1).or(Some(true));
                Sheet::open(std::slice::from_ref(path), &reading)
            }
        }
    }
}

/// The keys that a SQLite file declares for `tables`. Names there may be in any case.
pub fn declared(import: &Import, tables: &IndexMap<String, Table>) -> Schema {
    let all = Vec::from_iter(
        tables
            .values()
            .filter_map(|table| if let Table::Sqlite(table) = table { Some(table) } else { None }),
    );
    let of_table = |table: &&sqlite::Table| {
        let mut foreign_keys = IndexMap::new();
        for sqlite::Reference { columns, table: name, targets } in &table.references {
            let key = columns.join(",");
            let Some(parent) = all.iter().find(|other| other.name.eq_ignore_ascii_case(name))
            else {
                let [table, key, name] = [&table.name, &key, name].map(|text| excerpt(text));
                import.remark(format!("warning: the key {table}.{key} points at `{name}`, which is no table, and is read as a plain column"));
                continue;
            };
            let is_primary = targets.len() == parent.primary_key.len()
                && targets.iter().zip(&parent.primary_key).all(|(a, b)| a.eq_ignore_ascii_case(b));
            let target = match Columns::of(targets.clone()).filter(|_| !is_primary) {
                Some(columns) => Target::Columns { table: parent.name.clone(), columns },
                None => Target::Table(parent.name.clone()),
            };
            foreign_keys.insert(key, target);
        }
        (
            table.name.clone(),
            TableSchema {
                primary_key: Columns::of(table.primary_key.clone()),
                time: None,
                foreign_keys,
            },
        )
    };
    Schema { tables: all.iter().map(of_table).collect() }
}
