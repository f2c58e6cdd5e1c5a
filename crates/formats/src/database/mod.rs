//! A relational database as a typed graph with a history: rows are nodes, and foreign keys are relations both ways.

mod infer;
mod keys;
mod references;
mod tables;

use std::path::Path;

use indexmap::IndexMap;
use nhop_graph::{Clock, Dataset, Events, History, Link, NodeId, NodeType, Splits};

use self::references::{Reference, TableKeys};
pub use self::tables::is_sqlite;
use crate::build::history::examples::entity;
use crate::build::history::{end_of_training, rows_until};
use crate::build::join::{Joined, Marks};
use crate::build::nodes::Nodes;
use crate::build::typed_graph::TypedGraph;
use crate::container::sheet::{Role, Sheet};
use crate::encoder::Encoding;
use crate::error::{excerpt, listed};
use crate::roles::keyed::Keyed;
use crate::roles::times::{Survey, on_clock};
use crate::schema::{DatabaseNotes, Schema};
use crate::{FormatError, Import, Notes, Result};

/// The schema that a folder may have.
const SCHEMA: &str = "schema.json";

/// Whether `source` is a database by its own account, or by that of the flags.
pub fn is_at(import: &Import, source: &Path) -> bool {
    let is_flagged = import.schema.is_some()
        || import.fitted_schema.is_some()
        || (import.entity.is_some() && !import.has_events());
    is_sqlite(source) || (source.is_dir() && (is_flagged || Schema::is_at(&source.join(SCHEMA))))
}

/// Whether the folder `source` has several tables.
pub fn may_be_at(source: &Path) -> bool {
    tables::find(source).is_ok_and(|tables| tables.len() > 1)
}

/// `name` without `table` and a point in front of it.
fn column_in<'a>(table: &str, name: &'a str) -> &'a str {
    let parts =
        name.split_at_checked(table.len()).filter(|(first, _)| first.eq_ignore_ascii_case(table));
    parts.and_then(|(_, rest)| rest.strip_prefix('.')).unwrap_or(name)
}

/// The names in `--time` that are surely meant for a table and not for the examples: with those, only the ones that
/// start with one of `tables`. A run's own are in its schema already.
fn times_of_tables<'a, 'b>(
    import: &'a Import,
    tables: impl IntoIterator<Item = &'b String> + Clone,
) -> Vec<&'a String> {
    let is_meant = |name: &&String| {
        import.examples.is_empty()
            || tables.clone().into_iter().any(|table| column_in(table, name) != *name)
    };
    import.time.iter().filter(|_| !import.is_repeat).filter(is_meant).collect()
}

/// The schema, whether it was inferred, and its tables in order.
fn open(import: &Import) -> Result<(Schema, bool, Vec<Sheet>)> {
    let (source, mut found) = (import.path(), tables::find(import.path())?);
    let is_example = |path: &Path| {
        import.examples.iter().any(|one| one.canonicalize().ok() == path.canonicalize().ok())
    };
    found.retain(|_, table| !matches!(table, tables::Table::Files(path) if is_example(path)));
    let beside = Some(source.join(SCHEMA))
        .filter(|path| import.fitted_schema.is_none() && Schema::is_at(path));
    let given = import.schema.clone().or(beside).map(|path| Schema::read(&path)).transpose()?;
    let Some(mut schema) = given.or(import.fitted_schema.clone()) else {
        let open = |(name, table): (&String, &tables::Table)| {
            Ok((name.clone(), table.open(import, None)?))
        };
        let sheets = found.iter().map(open).collect::<Result<IndexMap<_, _>>>()?;
        let schema = infer::complete(import, tables::declared(import, &found), &sheets)?;
        return Ok((schema, true, sheets.into_values().collect()));
    };
    let mut sheets = Vec::new();
    for (name, known) in &schema.tables {
        let at = found
            .get_index_of(name)
            .or(found.keys().position(|other| other.eq_ignore_ascii_case(name)));
        let Some((_, table)) = at.and_then(|at| found.shift_remove_index(at)) else {
            let problem = format!("has no table `{}`, which the schema lists", excerpt(name));
            return Err(FormatError::table(
                source,
                problem,
                "add it, or take it out of the schema",
            ));
        };
        sheets.push(table.open(import, Some(known))?);
    }
    for ((name, table), sheet) in schema.tables.iter_mut().zip(&sheets) {
        let mut flags =
            times_of_tables(import, [name]).into_iter().map(|flag| column_in(name, flag));
        table.time =
            flags.find_map(sheet.finder()).map(|at| sheet.names[at].clone()).or(table.time.take());
    }
    if !found.is_empty() {
        import.remark(format!(
            "tables not used, since the schema lacks them: {}",
            listed(&Vec::from_iter(found.keys()))
        ));
    }
    Ok((schema, false, sheets))
}

/// Warns if one table's `times` look like seconds since 1970, and another's like a finer unit.
fn warn_of_units(import: &Import, types: &[NodeType], times: &[i64], clock: Clock) {
    let latest = types.iter().filter(|_| clock != Clock::Dates).filter_map(|nodes| {
        let known = times[nodes.range()]
            .iter()
            .filter(|time| ![Clock::ALWAYS, Clock::NEVER].contains(time));
        // Zero is zero on both clocks of numbers.
        Some((clock.age(*known.max()?, 0), nodes.name())).filter(|(latest, _)| *latest >= 1e8)
    });
    let mut latest = Vec::from_iter(latest);
    latest.sort_by(|a, b| a.0.total_cmp(&b.0));
    if let [(low, coarse), .., (high, fine)] = latest[..]
        && high > 100.0 * low
    {
        let [coarse, fine] = [coarse, fine].map(excerpt);
        import.remark(format!(
            "warning: the times of {fine} are over 100 times those of {coarse}; if their units differ, examples see all of one table, also its future, or none of the other"
        ));
    }
}

/// The time of each node. A table that has none and only joins others, as the lines of an order do, takes the latest
/// of the rows that it points at.
fn node_times(
    import: &Import,
    types: &[NodeType],
    (tables, references): (&[TableKeys], &[Reference]),
    clock: Clock,
) -> Vec<i64> {
    let mut times = Vec::new();
    for table in tables {
        times.extend(
            table
                .stamps
                .as_ref()
                .map_or_else(|| vec![Clock::ALWAYS; table.rows], |all| on_clock(all, clock)),
        );
    }
    warn_of_units(import, types, &times, clock);
    let lacks_time = |table: &TableKeys| table.stamps.is_none() && table.rows > 0;
    for (at, (table, nodes)) in
        tables.iter().zip(types).enumerate().filter(|(_, (table, _))| lacks_time(table))
    {
        let is_pointed_at = references.iter().any(|key| key.tables[1] == at);
        let inherits = |key: &&Reference| {
            key.tables[0] == at && tables[key.tables[1]].stamps.is_some() && !is_pointed_at
        };
        let mut parents = Vec::new();
        for Reference { tables: [_, parent], rows: [from, to], .. } in
            references.iter().filter(inherits)
        {
            for (&row, &target) in from.iter().zip(to) {
                let node = nodes.range().start + row as usize;
                times[node] =
                    times[node].max(times[types[*parent].range().start + target as usize]);
            }
            parents.push(types[*parent].name());
        }
        let (name, rows) = (excerpt(nodes.name()), table.rows);
        import.remark(match parents.is_empty() {
            true => format!("warning: table {name} has no time, so every example sees all its {rows} rows as they are now; if some were added or changed later, scores will be too high, so name its time in --schema"),
            false => format!("warning: table {name} has no time, so each of its {rows} rows counts from when its row of {} does; if some were added later than that, scores will be too high", listed(&parents)),
        });
    }
    times
}

/// The graph and the history of the tables, whose nodes have their ids and no features.
fn join(
    import: &Import,
    schema: &Schema,
    tables: &mut [TableKeys],
    references: &[Reference],
    survey: &Survey,
) -> Result<Dataset> {
    let counts =
        Vec::from_iter(schema.tables.keys().cloned().zip(tables.iter().map(|table| table.rows)));
    let mut graph = TypedGraph::new(import, import.path(), counts.clone())?;
    for Reference { rows: [from, to], counts, .. } in references {
        graph.add_edges(
            [&counts.table, &counts.column, &counts.target].map(|name| &**name),
            [from, to],
            None,
            import.path(),
        )?;
    }
    let types = counts
        .into_iter()
        .zip(&mut *tables)
        .map(|((name, rows), table)| NodeType::new(name, rows).with_ids(table.ids.take()));
    let data = Dataset::new(graph.into_graph()?.with_reverse_relations()?)
        .with_node_types(types.collect::<Result<_, _>>()?)?;
    let (types, mut links) = (data.node_types(), Vec::new());
    for (relation, Reference { tables, rows: [from, to], .. }) in (0..).zip(references) {
        let [child, parent] = tables.map(|table| types[table].range().start as u32);
        links.extend(
            from.iter().zip(to).map(|(from, to)| Link::new(child + from, parent + to, relation)),
        );
    }
    let clock = survey.clock(import)?;
    let history = History::builder(
        data.graph().node_count(),
        Events::new(links)?,
        clock.unwrap_or(Clock::Order),
    )
    .node_times(clock.map(|clock| node_times(import, types, (tables, references), clock)))
    .relations(references.len());
    Ok(data.clone().with_history(import.frozen(history.build()?)?)?)
}

/// `import` for the features of one table, among which the columns that are `taken` are not.
fn for_table(import: &Import, (name, sheet): (&str, &Sheet), taken: &[usize]) -> Import {
    let scoped = |names: &[String]| {
        Vec::from_iter(names.iter().map(|column| column_in(name, column).to_string()))
    };
    let [columns, mut ignore, mut categorical, list] =
        [&import.columns, &import.ignore, &import.categorical, &import.list]
            .map(|names| scoped(names));
    let is_chosen =
        |at: usize| columns.iter().chain(&categorical).any(|name| sheet.find(name) == Some(at));
    let unchosen =
        Vec::from_iter((0..sheet.names.len()).filter(|&at| !is_chosen(at) || taken.contains(&at)));
    for at in unchosen {
        let column = sheet.names[at].clone();
        match infer::holds_codes(sheet, at) {
            _ if taken.contains(&at) || crate::container::sheet::names::is_index_name(&column) => {
                ignore.push(column)
            }
            Some(true) => categorical.push(column),
            Some(false) => {
                import.remark(format!(
                    "column {}.{}: left out: ids that are no key",
                    excerpt(name),
                    excerpt(&column)
                ));
                ignore.push(column);
            }
            None => {}
        }
    }
    Import { columns, ignore, categorical, list, ..import.clone() }
}

/// Refuses the flags that a database has no use for, and those that name none of its columns.
fn check_flags(import: &Import, schema: &Schema, sheets: &[Sheet]) -> Result<()> {
    let files =
        [&import.nodes, &import.labels, &import.features, &import.valid_edges, &import.test_edges];
    let others = [&import.edge_label, &import.weight, &import.graph, &import.split_column];
    if files.iter().any(|paths| !paths.is_empty())
        || others.iter().any(|flag| flag.is_some())
        || import.undirected
        || !import.edge_features.is_empty()
    {
        let problem = "a database takes no flags for tables of nodes and edges; give its labels with --entity, --label and perhaps --examples";
        return Err(FormatError::Options(problem.into()));
    }
    let has = |name: &&String| {
        schema
            .tables
            .keys()
            .zip(sheets)
            .any(|(table, sheet)| sheet.finder()(column_in(table, name)).is_some())
    };
    let time = &Vec::from_iter(times_of_tables(import, schema.tables.keys()).into_iter().cloned());
    let flags = [
        ("--columns", &import.columns[..]),
        ("--ignore", &import.ignore),
        ("--categorical", &import.categorical),
        ("--list", &import.list),
        ("--time", time),
    ];
    flags
        .into_iter()
        .find_map(|(flag, names)| Some((flag, names.iter().find(|name| !has(name))?)))
        .map_or(Ok(()), |(flag, name)| {
            Err(FormatError::table(
                import.path(),
                format!("no table has the column `{}` for {flag}", excerpt(name)),
                "write it as COLUMN or TABLE.COLUMN",
            ))
        })
}

/// Takes out of `schema` the keys that the labels are in, as an edge to the answer would give it away.
fn drop_labelled_keys(import: &Import, schema: &mut Schema, sheets: &[Sheet]) {
    for ((name, table), sheet) in schema.tables.iter_mut().zip(sheets) {
        if !import.examples.is_empty()
            || import.entity.as_ref().is_some_and(|entity| !entity.eq_ignore_ascii_case(name))
        {
            continue;
        }
        let labels = Vec::from_iter(
            import.label.iter().filter_map(|label| sheet.find(column_in(name, label))),
        );
        table.foreign_keys.retain(|key, _| {
            let columns = key.split(',').map(str::trim).chain([key.as_str()]);
            let is_label = columns.filter_map(sheet.finder()).any(|at| labels.contains(&at));
            if is_label {
                import.remark(format!(
                    "key {}.{}: holds the labels, so it gives no edges",
                    excerpt(name),
                    excerpt(key)
                ));
            }
            !is_label
        });
    }
}

/// Reads the database that `import` names, with its examples if it has any.
pub fn read(import: &Import, must_have_keys: bool) -> Result<(Dataset, Notes)> {
    let (mut schema, is_inferred, sheets) = open(import)?;
    if must_have_keys && schema.tables.values().all(|table| table.foreign_keys.is_empty()) {
        return Err(FormatError::UnknownLayout { path: import.path().into() });
    }
    check_flags(import, &schema, &sheets)?;
    drop_labelled_keys(import, &mut schema, &sheets);
    let mut survey = Survey::default();
    let (mut tables, references) = references::read(import, &schema, &sheets, &mut survey)?;
    if tables.iter().all(|table| table.rows == 0) {
        return Err(FormatError::table(
            import.path(),
            "has no table with rows",
            "check the database",
        ));
    }
    import
        .remarks
        .all()
        .insert(0, format!("database: {} tables, {} foreign keys", tables.len(), references.len()));
    let mut data = join(import, &schema, &mut tables, &references, &survey)?;
    let foreign_keys = references.into_iter().map(|reference| reference.counts).collect();
    let mut notes = Notes {
        database: Some(DatabaseNotes { schema, is_inferred, foreign_keys }),
        ..Notes::new(import)
    };

    // Without tables of examples, the labels are a column of the entity's own.
    let has_own_labels = import.examples.is_empty() && !import.label.is_empty();
    let labelled = has_own_labels
        .then(|| entity(import, data.node_types()).map(|nodes| nodes.name().to_string()))
        .transpose()?;
    let mut joined = Vec::new();
    for ((node_type, sheet), table) in data.node_types().to_vec().iter().zip(sheets).zip(&tables) {
        let own = for_table(import, (node_type.name(), &sheet), &table.taken);
        let (mut nodes, mut marks, mut keyed) = (
            Nodes::new(import, node_type.name())?,
            Marks::default(),
            Keyed::plain(sheet, Role::Nodes),
        );
        for name in import.label.iter().filter(|_| labelled.as_deref() == Some(node_type.name())) {
            let at = keyed.sheet.column(column_in(node_type.name(), name), "--label")?;
            marks.labels.columns.push((at + 1, keyed.sheet.names[at].clone()));
            keyed.labels.push(at);
        }
        nodes.tables[0] = Some(Joined::read(import, keyed, &mut nodes.ids, &mut marks, true)?);
        if let Some(labels) =
            marks.labels.labels(import, node_type.range().start, data.graph().node_count())?
        {
            data =
                import.split_in_time(data.with_labels(labels)?, Splits::default(), &mut notes)?;
        }
        joined.push((own, nodes));
    }
    if !import.examples.is_empty() {
        data = import.with_examples(data, &mut notes)?;
    }

    let (end, mut types, mut encoding) =
        (end_of_training(import, &data), Vec::new(), Encoding::default());
    for (node_type, (own, nodes)) in data.node_types().iter().zip(joined) {
        let rows =
            data.history().zip(end).map(|(history, end)| rows_until(history, node_type, end));
        let training =
            Vec::from_iter(rows.into_iter().flatten().map(|row| NodeId::new(row as u32)));
        let (features, fitted) = nodes.features(&own, &training)?;
        types.push(
            node_type
                .clone()
                .with_features(features)?
                .with_tokens(nodes.tokens(import, &fitted)?)?,
        );
        encoding.types.push(fitted);
    }
    encoding.relations = data.graph().relation_names().into();
    (notes.encoding, notes.fitted_until) = (Some(encoding), end);
    Ok((data.with_node_types(types)?, notes))
}
