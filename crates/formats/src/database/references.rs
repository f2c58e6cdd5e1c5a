//! Following a database's foreign keys, and reading its rows' times.

use indexmap::IndexMap;
use nhop_graph::Texts;

use super::keys::Index;
use crate::container::sheet::{Row, Sheet};
use crate::error::{excerpt, listed};
use crate::roles::key_of;
use crate::roles::times::{Stamp, Survey, TimeColumn};
use crate::schema::{KeyCounts, Schema, Target};
use crate::{FormatError, Import, Result};

/// One foreign key, with the rows that it joins.
#[derive(Default)]
pub struct Reference {
    /// The positions of its table and of the one that it points at.
    pub tables: [usize; 2],
    pub rows: [Vec<u32>; 2],
    pub counts: KeyCounts,
    /// The line and the value of the first that dangles.
    first_dangling: Option<(String, String)>,
}

/// What the keys and the time of one table say.
pub struct TableKeys {
    pub rows: usize,
    pub ids: Option<Texts>,
    /// For each row, if it has a column of times.
    pub stamps: Option<Vec<Stamp>>,
    /// The columns that are keys or the time.
    pub taken: Vec<usize>,
}

/// The columns of `sheet` that `names` mean. One name may list several.
fn columns(sheet: &Sheet, names: &[String], purpose: &'static str) -> Result<Vec<usize>> {
    let find = sheet.finder();
    let parts = names.iter().flat_map(|name| match find(name) {
        Some(_) => vec![name.as_str()],
        None => name.split(',').map(str::trim).collect(),
    });
    parts.map(|name| find(name).ok_or_else(|| sheet.lacks(name, purpose))).collect()
}

#[derive(Default)]
struct Block {
    rows: u32,
    stamps: Vec<Stamp>,
    survey: Survey,
    references: Vec<Reference>,
}

impl Block {
    fn append(&mut self, more: Self) {
        self.references
            .resize_with(more.references.len().max(self.references.len()), Reference::default);
        for (all, Reference { rows: [from, to], counts, first_dangling, .. }) in
            self.references.iter_mut().zip(more.references)
        {
            all.rows[0].extend(from.into_iter().map(|row| self.rows + row));
            all.rows[1].extend(to);
            all.counts.nulls += counts.nulls;
            all.counts.dangling += counts.dangling;
            all.first_dangling = all.first_dangling.take().or(first_dangling);
        }
        self.rows = self.rows.saturating_add(more.rows);
        self.stamps.extend(more.stamps);
        self.survey.merge(more.survey);
    }
}

/// Reads the `time` of each row of `sheet`, and looks up each of `keys` in its index.
fn scan(sheet: &Sheet, time: Option<TimeColumn>, keys: &[(Vec<usize>, &Index)]) -> Result<Block> {
    let start = || Block {
        references: keys.iter().map(|_| Reference::default()).collect(),
        ..Block::default()
    };
    let read = |block: &mut Block, row: &Row| {
        block.stamps.extend(time.map(|time| time.read(row, &mut block.survey)).transpose()?);
        for ((columns, index), reference) in keys.iter().zip(&mut block.references) {
            match key_of(row, columns).map(|key| index.find(&key).ok_or(key)) {
                Some(Ok(target)) => {
                    reference.rows[0].push(block.rows);
                    reference.rows[1].push(target);
                }
                Some(Err(key)) => {
                    reference.counts.dangling += 1;
                    reference.first_dangling.get_or_insert_with(|| {
                        (format!("{}:{}", row.path().display(), row.line), excerpt(&key))
                    });
                }
                None => reference.counts.nulls += 1,
            }
        }
        block.rows += 1;
        Ok(())
    };
    let mut all = start();
    sheet.scan(start, read, |blocks| {
        blocks.into_iter().for_each(|block| all.append(block));
        Ok(())
    })?;
    Ok(all)
}

impl Reference {
    fn report(&self, import: &Import) {
        let KeyCounts { table, column, target, edges, nulls, dangling } = &self.counts;
        let [table, column, target] = [table, column, target].map(|name| excerpt(name));
        if nulls + dangling > 0 {
            import.remark(format!(
                "key {table}.{column} to {target}: {edges} edges, {nulls} null, {dangling} dangling"
            ));
        }
        if let Some((place, key)) = &self.first_dangling {
            import.remark(format!("warning: {place}: {target} has no row `{key}`, so this row and {} more of {table} get no edge for {column}", dangling - 1));
        }
    }
}

/// The position of the table that a key of `sheet` points at, and the columns there.
fn resolve(
    schema: &Schema,
    sheets: &[Sheet],
    (sheet, name): (&Sheet, &str),
    target: &Target,
) -> Result<(usize, Vec<usize>)> {
    let refusal = |problem: String, remedy| {
        let [name, table] = [name, target.table()].map(excerpt);
        FormatError::table(
            sheet.path(),
            format!("its key `{name}` points at `{table}`, {problem}"),
            remedy,
        )
    };
    let is_it = |other: &String| other.eq_ignore_ascii_case(target.table());
    let table = schema
        .tables
        .get_index_of(target.table())
        .or(schema.tables.keys().position(is_it))
        .ok_or_else(|| {
            refusal(
                format!("which is not among {}", listed(&Vec::from_iter(schema.tables.keys()))),
                "fix it in --schema",
            )
        })?;
    let names = match target {
        Target::Columns { columns, .. } => Some(columns),
        Target::Table(_) => schema.tables[table].primary_key.as_ref(),
    };
    let names = names
        .ok_or_else(|| refusal("which has no primary key".into(), "give it one in --schema"))?;
    let found = columns(&sheets[table], names.names(), "a foreign key to point at")?;
    match columns(sheet, &[name.into()], "a foreign key")?.len() == found.len() {
        true => Ok((table, found)),
        false => Err(refusal(
            format!("whose key has {} columns", found.len()),
            "list as many in --schema, with commas between them",
        )),
    }
}

/// Reads the keys and times of `sheets`, which are the tables of `schema` in order.
pub fn read(
    import: &Import,
    schema: &Schema,
    sheets: &[Sheet],
    survey: &mut Survey,
) -> Result<(Vec<TableKeys>, Vec<Reference>)> {
    let (mut indexes, mut primary, mut targets) = (IndexMap::new(), Vec::new(), Vec::new());
    for (at, (table, sheet)) in schema.tables.values().zip(sheets).enumerate() {
        let key = table
            .primary_key
            .as_ref()
            .map(|key| columns(sheet, key.names(), "the primary key"))
            .transpose()?;
        if let Some(key) = &key {
            let mut index = Index::read(sheet, key)?;
            index.flaw.take().map_or(Ok(()), Err)?;
            indexes.insert((at, key.clone()), index);
        }
        primary.push(key);
        let each = table
            .foreign_keys
            .iter()
            .map(|(name, target)| resolve(schema, sheets, (sheet, name), target));
        targets.push(each.collect::<Result<Vec<_>>>()?);
    }
    for target in targets.iter().flatten() {
        if !indexes.contains_key(target) {
            indexes.insert(target.clone(), Index::read(&sheets[target.0], &target.1)?);
        }
    }
    let (mut tables, mut references, names) =
        (Vec::new(), Vec::new(), Vec::from_iter(schema.tables.keys()));
    for (at, (table, sheet)) in schema.tables.values().zip(sheets).enumerate() {
        let key = |(name, target): (&String, _)| {
            Ok((columns(sheet, std::slice::from_ref(name), "a foreign key")?, &indexes[target]))
        };
        let keys =
            table.foreign_keys.keys().zip(&targets[at]).map(key).collect::<Result<Vec<_>>>()?;
        let time = table
            .time
            .as_ref()
            .map(|name| TimeColumn::new(import, sheet, sheet.column(name, "the time")?))
            .transpose()?;
        let mut found = scan(sheet, time, &keys)?;
        found.survey.warn_of_blanks(import);
        survey.merge(found.survey);
        for ((mut reference, column), target) in
            found.references.into_iter().zip(table.foreign_keys.keys()).zip(&targets[at])
        {
            let (table, edges) = (names[at].clone(), reference.rows[0].len());
            reference.counts = KeyCounts {
                table,
                column: column.clone(),
                target: names[target.0].clone(),
                edges,
                ..reference.counts
            };
            reference.report(import);
            references.push(Reference { tables: [at, target.0], ..reference });
        }
        let taken = keys
            .iter()
            .map(|key| &key.0)
            .chain(&primary[at])
            .flatten()
            .copied()
            .chain(time.map(|time| time.at));
        tables.push(TableKeys {
            rows: found.rows as usize,
            ids: None,
            stamps: time.map(|_| found.stamps),
            taken: taken.collect(),
        });
    }
    for (at, (table, key)) in tables.iter_mut().zip(primary).enumerate() {
        table.ids =
            key.and_then(|key| indexes.swap_remove(&(at, key))).map(|index| index.ids.into_texts());
    }
    Ok((tables, references))
}
