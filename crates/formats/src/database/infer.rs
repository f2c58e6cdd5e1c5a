//! Finding a database's keys and times from names and values.

use indexmap::IndexMap;

use super::keys::Index;
use crate::container::sheet::names::{has_word, is_time_name, simplified, singular, words};
use crate::container::sheet::spelling::{is_blank, whole_float};
use crate::container::sheet::{Sheet, time};
use crate::schema::{Columns, Schema, Target};
use crate::{Import, Result};

/// The last word of a key's name.
const KEY_WORDS: [&str; 5] = ["id", "key", "code", "uuid", "no"];
/// Words in the name of a key that points at its own table.
const OWN_TABLE: [&str; 6] = ["parent", "manager", "reports", "supervisor", "reply", "referrer"];
/// Words for a time that is not when the row came to be.
const OTHER_TIMES: [&str; 22] = [
    "birth",
    "birthday",
    "birthdate",
    "dob",
    "born",
    "death",
    "update",
    "updated",
    "modified",
    "last",
    "expiry",
    "expires",
    "expiration",
    "due",
    "end",
    "until",
    "deleted",
    "closed",
    "shipped",
    "delivered",
    "return",
    "required",
];
const BEGINNINGS: [&str; 4] = ["created", "creation", "inserted", "timestamp"];

fn filled(sheet: &Sheet, column: usize) -> impl Iterator<Item = &str> + Clone {
    sheet.sampled(column).filter(|cell| !is_blank(cell))
}

/// `name` without its last word, if that marks a key; as in `customerid`, it need not stand apart.
fn subject_of_key(name: &str) -> Option<String> {
    let (mut words, whole) = (words(name), simplified(name));
    let apart = words.pop_if(|last| KEY_WORDS.contains(&&**last)).map(|_| words.concat());
    apart.or(whole.strip_suffix("id").map(String::from))
}

/// Whether `subject` is what the rows of `table` are.
fn is_of(subject: &str, table: &str) -> bool {
    [simplified(table), simplified(&singular(table))].iter().any(|name| name == subject)
}

/// A column that is called as a key of `table` is, and has another value in each row.
fn primary_key(table: &str, sheet: &Sheet) -> Result<Option<(usize, Index)>> {
    let subjects = Vec::from_iter(sheet.names.iter().map(|name| subject_of_key(name)));
    let named = (0..subjects.len()).filter(|&at| {
        subjects[at].as_ref().is_some_and(|subject| subject.is_empty() || is_of(subject, table))
    });
    let first = subjects
        .first()
        .is_some_and(|subject| subject.is_some() || is_of(&simplified(&sheet.names[0]), table));
    for at in named.chain(first.then_some(0)).take(3) {
        let index = Index::read(sheet, &[at])?;
        if index.flaw.is_none() {
            return Ok(Some((at, index)));
        }
    }
    Ok(None)
}

/// The table that column `at` of `table` points at, among the `keys` of all.
fn target<'a>(
    (table, sheet, at): (&str, &Sheet, usize),
    keys: &IndexMap<&'a str, (String, Index)>,
) -> Option<&'a str> {
    let (name, cells) = (&sheet.names[at], Vec::from_iter(filled(sheet, at)));
    let share = |index: &Index| {
        let is_known = |cell: &&&str| {
            index
                .find(&whole_float(cell).map_or(cell.to_string(), |whole| whole.to_string()))
                .is_some()
        };
        cells.iter().filter(is_known).count() as f64 / cells.len().max(1) as f64
    };
    let is_own_key = keys.get(table).is_some_and(|(key, _)| key == name);
    let (subject, mut parts) = (subject_of_key(name), words(name));
    parts.pop_if(|last| KEY_WORDS.contains(&&**last));
    // `billing_address_id` points at `addresses`.
    let endings = Vec::from_iter(
        (0..parts.len()).map(|first| parts[first..].concat()).chain(subject.clone()),
    );
    let are_words = cells.iter().all(|cell| cell.parse::<f64>().is_err());
    let strength = |other: &str, key: &str| match () {
        () if other == table => (!is_own_key
            && (has_word(name, &OWN_TABLE)
                || (subject.is_some() && endings.iter().any(|ending| is_of(ending, other)))))
        .then_some((1, 0.5)),
        () if is_of(subject.as_deref().unwrap_or(&simplified(name)), other) => {
            Some((4, if subject.is_some() { 0.3 } else { 0.9 }))
        }
        () if is_own_key => None,
        () if simplified(key) == simplified(name)
            && subject.as_ref().is_some_and(|subject| !subject.is_empty()) =>
        {
            Some((3, 0.5))
        }
        () if subject.is_some() && endings.iter().any(|ending| is_of(ending, other)) => {
            Some((2, 0.5))
        }
        // Any small whole numbers are some table's keys, so only words are evidence by themselves.
        () => are_words.then_some((0, 0.95)),
    };
    let fitting = keys.iter().filter_map(|(&other, (key, index))| {
        strength(other, key)
            .filter(|&(_, least)| share(index) >= least)
            .map(|(strength, _)| (strength, other))
    });
    let fitting = Vec::from_iter(fitting);
    let best = fitting.iter().map(|entry| entry.0).max()?;
    let mut best = fitting.into_iter().filter(|entry| entry.0 == best);
    best.next().filter(|_| best.next().is_none()).map(|entry| entry.1)
}

/// Names under which any numbers are times, such as days or steps, in a database that has no others.
const COUNTED_TIMES: [&str; 9] =
    ["time", "timestamp", "ts", "date", "datetime", "day", "step", "created", "createdat"];

fn counted_time(sheet: &Sheet) -> Option<usize> {
    (0..sheet.names.len()).find(|&at| {
        let mut cells = filled(sheet, at).peekable();
        COUNTED_TIMES.contains(&&*simplified(&sheet.names[at]))
            && cells.peek().is_some()
            && cells.all(|cell| cell.parse::<f64>().is_ok())
    })
}

/// The column that says when a row of `table` came to be.
fn time_column(import: &Import, table: &str, sheet: &Sheet) -> Option<usize> {
    let find = sheet.finder();
    let mut flags = import.time.iter().map(|name| super::column_in(table, name));
    if let Some(named) = flags.find_map(&find) {
        return Some(named);
    }
    let is_time = |at: &usize| {
        let (name, cells) = (&sheet.names[*at], filled(sheet, *at).take(200));
        let is_stamp = |cell: &str| cell.parse::<f64>().is_ok_and(|number| number >= 1e8);
        let (is_named, dates) = (
            is_time_name(name) || has_word(name, &BEGINNINGS),
            cells.clone().filter(|cell| time::is_date(cell)).count(),
        );
        // One that cannot be read is an error later, and no reason to do without times.
        !has_word(name, &OTHER_TIMES)
            && 2 * filled(sheet, *at).count() > sheet.sample.len()
            && (2 * dates > cells.clone().count()
                || (is_named
                    && 2 * cells.clone().filter(|cell| is_stamp(cell)).count() > cells.count()))
    };
    let rank =
        |&at: &usize| (!has_word(&sheet.names[at], &BEGINNINGS), !is_time_name(&sheet.names[at]));
    (0..sheet.names.len()).filter(is_time).min_by_key(rank)
}

/// `declared`, with an entry for each of `sheets`, and their times. If it has no foreign key, keys are looked for too.
pub fn complete(
    import: &Import,
    mut declared: Schema,
    sheets: &IndexMap<String, Sheet>,
) -> Result<Schema> {
    let needs_keys = declared.tables.values().all(|table| table.foreign_keys.is_empty());
    let mut keys = IndexMap::new();
    let mut times =
        Vec::from_iter(sheets.iter().map(|(name, sheet)| time_column(import, name, sheet)));
    if times.iter().all(Option::is_none) {
        times = sheets.values().map(counted_time).collect();
    }
    for ((name, sheet), time) in sheets.iter().zip(times) {
        let table = declared.tables.entry(name.clone()).or_default();
        table.time = time.map(|at| sheet.names[at].clone());
        let found = match &table.primary_key {
            Some(Columns::One(key)) if needs_keys => sheet.finder()(key)
                .map(|at| Index::read(sheet, &[at]).map(|index| (at, index)))
                .transpose()?,
            None if needs_keys => primary_key(name, sheet)?,
            _ => None,
        };
        if let Some((at, index)) = found {
            table.primary_key = Some(Columns::One(sheet.names[at].clone()));
            keys.insert(name.as_str(), (sheet.names[at].clone(), index));
        }
    }
    for (name, sheet) in sheets {
        let found = (0..sheet.names.len()).filter_map(|at| {
            Some((sheet.names[at].clone(), Target::Table(target((name, sheet, at), &keys)?.into())))
        });
        declared.tables[name].foreign_keys.extend(found);
    }
    Ok(declared)
}

/// For a column that is called as a key is, and is none: whether it holds a few codes, or else the ids of something.
pub fn holds_codes(sheet: &Sheet, at: usize) -> Option<bool> {
    const MOST_CODES: usize = 256;
    let is_key = words(&sheet.names[at]).last().is_some_and(|last| last == "id");
    let values = foldhash::HashSet::from_iter(filled(sheet, at).take_while(|_| is_key)).len();
    is_key.then(|| values <= MOST_CODES && 2 * values <= sheet.sample.len())
}
