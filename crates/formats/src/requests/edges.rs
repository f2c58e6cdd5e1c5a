//! A request's rows of edges, and of the pairs that it asks about.

use nhop_graph::{Clock, EdgeRow, History, LabelKind, Labels, Link, NodeId};

use super::catalog::Catalog;
use super::draft::Draft;
use super::nodes::{self, GIVEN};
use crate::Result;
use crate::build::labels::label_text;
use crate::container::sheet::Object;
use crate::container::sheet::names::{Pair, pair};
use crate::error::{excerpt, listed};
use crate::headings::EdgeHeadings;

/// What the ends may be called in any request. The last is a table without a header.
const USUAL: [[&str; 2]; 5] =
    [["source", "target"], ["src", "dst"], ["source", "destination"], ["id", "target"], ["1", "2"]];

/// The ends of one row, under their ids.
pub struct Ends {
    pub ids: [String; 2],
    pub relation: usize,
}

/// The column of `row` that some table of edges had under `heading`, or that is called as `flag` says, or `usual`.
fn column(
    (catalog, row): (&Catalog, &Object),
    heading: impl Fn(&EdgeHeadings) -> &Option<String>,
    flag: &[String],
    usual: &str,
) -> Option<usize> {
    let known = catalog.notes.headings.edges.iter().flat_map(heading);
    row.find_any(known.chain(flag).map(String::as_str).chain([usual]))
}

/// The columns of the ends, and the tables of edges that called them so.
fn end_columns<'c>(
    catalog: &'c Catalog,
    row: &Object,
) -> Result<([usize; 2], Vec<&'c EdgeHeadings>)> {
    let both = |[from, to]: [&str; 2]| Some([row.find(from)?, row.find(to)?]);
    let (tables, import) = (&catalog.notes.headings.edges, &catalog.notes.import);
    let of_table = |table: &EdgeHeadings| both(table.ends.each_ref().map(String::as_str));
    let flagged = || import.src.iter().zip(&import.dst).find_map(|(from, to)| both([from, to]));
    // For data from before its headings were kept.
    let by_name = || {
        let names = row.names().iter().enumerate().take(16);
        let mut pairs =
            names.clone().flat_map(|first| names.clone().map(move |second| [first, second]));
        pairs
            .find(|[from, to]| {
                matches!(pair(from.1, to.1), Some(Pair::Directed | Pair::UserItem | Pair::Alike))
            })
            .map(|ends| ends.map(|end| end.0))
    };
    let found = tables
        .iter()
        .find_map(of_table)
        .or_else(flagged)
        .or_else(|| USUAL.into_iter().find_map(both))
        .or_else(by_name);
    let ends = found.ok_or_else(|| {
        let [from, to] = tables.first().map_or(USUAL[0].map(String::from), |table| {
            table.ends.each_ref().map(|end| excerpt(end))
        });
        row.refuse("lacks an end", format!("give `{from}` and `{to}`"))
    })?;
    let is_same = |table: &&EdgeHeadings| {
        of_table(table).is_some_and(|own| own == ends || own == [ends[1], ends[0]])
    };
    Ok((ends, tables.iter().filter(is_same).collect()))
}

/// The ends of `row`, in the one relation that fits all that it says. Of several, it is in the `usual` one if that fits.
pub fn ends(draft: &Draft, (row, graph): (&Object, usize), usual: Option<u32>) -> Result<Ends> {
    let (catalog, cells) = (draft.catalog, row.row());
    let ((columns, tables), import) = (end_columns(catalog, row)?, &catalog.notes.import);
    let ids = |[from, to]: [usize; 2]| {
        Ok::<_, crate::FormatError>([cells.id(from)?.into(), cells.id(to)?.into()])
    };
    let said = |at: usize, flag: &Option<String>, usual| {
        column((catalog, row), |table| &table.triple[at], flag.as_slice(), usual)
            .map(|column| cells.cell(column).text())
    };
    let name =
        said(1, &import.relation, "relation").filter(|_| !catalog.relation_names().is_empty());
    let types =
        [said(0, &import.src_type, "source_type"), said(2, &import.dst_type, "target_type")];
    let table_of = |relation| {
        tables
            .iter()
            .find(|table| table.name.as_ref().is_none_or(|name| catalog.is_called(relation, name)))
    };
    let fits = |&relation: &usize| {
        let has_type = |end: usize| {
            types[end]
                .as_ref()
                .is_none_or(|name| name == catalog.type_name(catalog.ends[relation][end]))
        };
        name.as_ref().map_or(tables.is_empty() || table_of(relation).is_some(), |name| {
            catalog.is_called(relation, name)
        }) && (catalog.data.node_types().len() == 1 || (has_type(0) && has_type(1)))
    };
    let mut found = Vec::new();
    for relation in (0..catalog.ends.len()).filter(fits) {
        let own = table_of(relation)
            .and_then(|table| Some([row.find(&table.ends[0])?, row.find(&table.ends[1])?]));
        found.push(Ends { ids: ids(own.unwrap_or(columns))?, relation });
    }
    let is_usual = |ends: &Ends| Some(ends.relation as u32) == usual;
    let are_known = |Ends { ids, relation }: &Ends| {
        (0..2).all(|end| draft.find((catalog.ends[*relation][end], graph), &ids[end]).is_some())
    };
    for prefers in [&is_usual as &dyn Fn(&Ends) -> bool, &are_known] {
        if found.len() > 1 && found.iter().any(prefers) {
            found.retain(prefers);
        }
    }
    match (found.pop(), found.is_empty()) {
        (Some(only), true) => Ok(only),
        (first, _) => {
            let problem = if first.is_some() {
                "could be in several relations"
            } else {
                "is in none of the data's relations"
            };
            Err(row.refuse(
                problem,
                format!("give it a `relation`, one of {}", catalog.list_relations()),
            ))
        }
    }
}

/// The features of the edge in `row`. Of several relations, some may lack a column. Those that no model reads still
/// keep an undirected edge apart from its repeats.
pub fn features(catalog: &Catalog, row: &Object) -> Result<Vec<f32>> {
    let (width, mut first) = (catalog.edge_width(), 0);
    let (mut values, lacks) = (vec![0.0; width], |name: &str| {
        row.refuse(format!("has no `{}`, which the model needs", excerpt(name)), "give it")
    });
    for (name, encoder) in
        catalog.notes.encoding.iter().flat_map(|all| &all.edges).filter(|_| width > 0)
    {
        match row.find(name) {
            Some(column) => encoder.encode(&row.row(), column, |at, value| {
                if value != 0.0 {
                    values[first + at] = value
                }
            })?,
            None if catalog.needs_edge_features && catalog.notes.headings.edges.len() <= 1 => {
                return Err(lacks(name));
            }
            None => {}
        }
        first += encoder.width();
    }
    if first < width && (catalog.needs_edge_features || row.find(GIVEN).is_some()) {
        let given = nodes::given(
            row,
            row.find(GIVEN).ok_or_else(|| lacks(GIVEN))?,
            (width - first, false),
        )?;
        given.into_iter().for_each(|(at, value)| values[first + at as usize] = value);
    }
    Ok(values)
}

pub fn time_column(catalog: &Catalog, row: &Object) -> Option<usize> {
    column((catalog, row), |table| &table.time, &catalog.notes.import.time, "time")
}

fn weight(catalog: &Catalog, row: &Object) -> Result<f32> {
    if !catalog.needs_weights || catalog.data.graph().weights().is_none() {
        return Ok(1.0);
    }
    let flag = catalog.notes.import.weight.as_slice();
    let name = flag.first().map_or("weight".into(), |name| excerpt(name));
    let column = column((catalog, row), |table| &table.weight, flag, "weight");
    let column = column
        .ok_or_else(|| row.refuse(format!("has no `{name}`, which the model needs"), "give it"))?;
    let weight = row
        .row()
        .number(column)
        .map(|weight| weight as f32)
        .filter(|weight| (0.0..f32::INFINITY).contains(weight));
    weight.ok_or_else(|| row.row().refuse(column, "a finite number, 0 or more", "fix it"))
}

/// The label of the edge in `row`, as the data's `labels` are; none for a blank.
fn label(catalog: &Catalog, row: &Object, labels: &Labels) -> Result<Vec<f32>> {
    let (import, cells) = (&catalog.notes.import, row.row());
    let column =
        column((catalog, row), |table| &table.label, import.edge_label.as_slice(), "label");
    let Some(column) = column.filter(|&column| !label_text(import, &cells, column).is_empty())
    else {
        return Ok(Vec::new());
    };
    if labels.kind() == LabelKind::Regression {
        let numbers =
            cells.number(column).map(|one| vec![one]).or_else(|| cells.cell(column).numbers());
        let numbers = numbers.map(|all| Vec::from_iter(all.iter().map(|&number| number as f32)));
        let numbers = numbers.filter(|all| {
            all.len() == labels.columns() && all.iter().all(|number| number.is_finite())
        });
        return numbers
            .ok_or_else(|| cells.refuse(column, "a number, as the data's labels are", "fix it"));
    }
    let (names, mut classes) =
        (Vec::from_iter((0..labels.outputs()).map(|at| labels.name(at))), Vec::new());
    cells.cell(column).categories(labels.kind() != LabelKind::Class, &mut |name| {
        classes.push(names.iter().position(|known| known == name))
    });
    let classes = Option::<Vec<_>>::from_iter(classes)
        .ok_or_else(|| cells.refuse(column, &format!("one of {}", listed(&names)), "fix it"))?;
    Ok(match labels.kind() {
        LabelKind::Class => classes.iter().map(|&class| class as f32).collect(),
        _ => (0..names.len()).map(|class| f32::from(classes.contains(&class))).collect(),
    })
}

fn time(catalog: &Catalog, row: &Object, history: &History) -> Result<i64> {
    match time_column(catalog, row) {
        _ if !history.events().are_timed() => Ok(Clock::ALWAYS),
        // Without times, it comes last among the edges that a new example sees.
        _ if history.clock() == Clock::Order => Ok(history.events().count() as i64 - 1),
        Some(column) => nodes::time(row, column, history.clock()),
        None => {
            let name =
                catalog.notes.import.time.first().map_or("time".into(), |name| excerpt(name));
            Err(row.refuse(format!("has no `{name}`"), "give its time"))
        }
    }
}

pub fn add(draft: &mut Draft, row: &Object) -> Result<()> {
    let (catalog, graph) = (draft.catalog, draft.graph_of(row)?);
    let (Ends { ids, relation }, history) =
        (ends(draft, (row, graph), None)?, catalog.data.history());
    let [source, destination]: [NodeId; 2] = [0, 1].map(|end| {
        let node_type = catalog.ends[relation][end];
        let (node, is_new) = draft.find_or_add((node_type, graph), &ids[end]);
        // An end without a row must look like one whose row is yet to come.
        if is_new
            && history.is_some_and(|all| all.events().are_timed())
            && nodes::time_name(catalog, node_type).is_some()
        {
            draft.request.set_time(node, Clock::NEVER);
        }
        node
    });
    let mut edge = EdgeRow::new(Link { source, destination, relation: relation as u32 });
    (edge.weight, edge.features) = (weight(catalog, row)?, features(catalog, row)?);
    if let Some(history) = history {
        edge.time = time(catalog, row, history)?;
        edge.label = history
            .events()
            .labels()
            .map_or(Ok(Vec::new()), |labels| label(catalog, row, labels))?;
    }
    draft.request.add_edge(edge);
    Ok(())
}
