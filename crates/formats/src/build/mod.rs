//! The third stage: columns that have their roles become a graph, its features, its labels and its split.
//!
//! Edges are read once. A table of nodes is read for its ids and labels, which decide the split; then for the kinds
//! of its columns, for their figures on the training rows, and to encode it. So memory holds the result but never the
//! text.

pub mod additions;
pub mod edge_features;
pub mod edges;
pub mod features;
mod given;
mod graphs;
pub mod growth;
pub mod held_out;
pub mod history;
pub mod ids;
pub mod join;
pub mod labels;
pub mod nodes;
mod overlay;
pub mod raw;
pub mod rdf;
pub mod splits;
mod typed;
pub mod typed_graph;
mod untyped;
mod warnings;

use std::path::PathBuf;

use nhop_graph::{Dataset, Graph, Labels, NodeId, NodeType, Split, Splits};

use self::growth::Growth;
use self::held_out::HeldOut;
use self::nodes::Nodes;
use self::raw::RawDataset;
use crate::build::history::{EventLog, end_of_training, rows_until};
use crate::container::array::matrix::Matrix;
use crate::container::files::split_name;
use crate::encoder::Encoding;
use crate::roles::splits::split_column;
use crate::roles::times::Stamp;
use crate::{FormatError, Import, Notes, Result};

/// Reads the tables that `import` names.
pub fn read(import: &Import) -> Result<RawDataset> {
    let mut held_out = HeldOut { is_published: import.is_published, ..HeldOut::default() };
    let (is_typed, mut log) = (typed::is_wanted(import), EventLog::default());
    let is_matrix = |path: &PathBuf| Matrix::is_at(split_name(path).1);
    if import.has_events() && (import.graph.is_some() || import.edges.iter().any(is_matrix)) {
        let problem = "--time and --edge-label are for one graph whose edges are in tables";
        return Err(FormatError::Options(problem.into()));
    }
    if import.graph.is_some() {
        if is_typed {
            return Err(FormatError::Options("--graph is for one type of node".into()));
        }
        if import.labels.is_empty() && !import.label.is_empty() {
            let problem =
                "give the graphs' labels with --labels, in a table with a row for each graph";
            return Err(FormatError::Options(problem.into()));
        }
        let of_nodes = Import {
            labels: Vec::new(),
            label: Vec::new(),
            split_column: None,
            split: None,
            finds_label: false,
            ..import.clone()
        };
        // A table of nodes may repeat its graph's label, which must not become a feature.
        let mut unlabelled = of_nodes.clone();
        unlabelled
            .ignore
            .extend(import.label.iter().filter(|name| name.parse::<i64>().is_err()).cloned());
        let (graph, mut types) = untyped::read(&unlabelled, &mut held_out, &mut log)?;
        check_columns(&of_nodes, &types)?;
        return graphs::conclude(import, &unlabelled, graph, types.swap_remove(0));
    }
    let (graph, types) =
        if is_typed { typed::read } else { untyped::read }(import, &mut held_out, &mut log)?;
    check_columns(import, &types)?;
    held_out.unread.take_if(|_| held_out.links.iter().any(|links| !links.is_empty()));
    Growth::of(import, &types).iter().for_each(|growth| growth.hold_out(&mut held_out));
    Ok(RawDataset { held_out, ..conclude(import, graph, types, log)? })
}

/// Checks that each column that a flag names is in some table.
fn check_columns(import: &Import, types: &[Nodes]) -> Result<()> {
    let sheets = Vec::from_iter(
        types
            .iter()
            .flat_map(|nodes| nodes.tables.iter().flatten())
            .map(|joined| &joined.table.sheet),
    );
    let has_split =
        types.iter().any(|nodes| nodes.has_split_column) || import.split_files[0].is_some();
    let split = split_column(import).filter(|_| !has_split);
    let label = import
        .label
        .first()
        .filter(|_| import.labels.is_empty() && !rdf::is_triples(import.path()));
    // Without a table, categories are columns of an array.
    let are_codes = sheets.is_empty() && !import.features.is_empty();
    let flags = [
        ("--columns", &import.columns[..]),
        ("--ignore", &import.ignore),
        ("--categorical", if are_codes { &[] } else { &import.categorical }),
        ("--list", &import.list),
        ("--label", label.map_or(&[], std::slice::from_ref)),
        ("the split", split.map_or(&[], std::slice::from_ref)),
    ];
    for (flag, name) in
        flags.into_iter().flat_map(|(flag, names)| names.iter().map(move |name| (flag, name)))
    {
        match sheets.first() {
            _ if import.may_lack(name) || sheets.iter().any(|sheet| sheet.find(name).is_some()) => {
            }
            Some(sheet) => return Err(sheet.lacks(name, flag)),
            None => {
                return Err(FormatError::Options(format!(
                    "the column `{name}` for {flag} needs a table; add --nodes FILE"
                )));
            }
        }
    }
    Ok(())
}

/// The data without features, with the history that `log` and the times of `types` give, and its final split.
fn in_time(
    import: &Import,
    (graph, types): (&Graph, &mut [Nodes]),
    mut log: EventLog,
    (labels, splits): (Option<Labels>, Splits),
    notes: &mut Notes,
) -> Result<Dataset> {
    let (mut stamps, mut bare) = (Vec::new(), Vec::new());
    let has_times = types.iter().any(|nodes| !nodes.marks.times.is_empty());
    for nodes in types {
        let first = stamps.len();
        // An end without a row must look like one whose row is yet to come.
        let is_hidden = !nodes.marks.times.is_empty() && log.is_timed();
        stamps.resize(
            first + nodes.ids.count(),
            if is_hidden { Stamp::Blank } else { Stamp::Always },
        );
        nodes.marks.times.iter().for_each(|&(node, stamp)| stamps[first + node as usize] = stamp);
        log.survey.merge(std::mem::take(&mut nodes.marks.survey));
        bare.push(NodeType::new(&nodes.name, nodes.ids.count()));
    }
    let data = labels
        .into_iter()
        .try_fold(Dataset::new(graph.clone()).with_node_types(bare)?, Dataset::with_labels)?;
    let data = data.with_splits(splits).map_err(FormatError::content(import.path()))?;
    log.conclude(import, data, has_times.then_some(stamps), notes)
}

/// Makes the labels and the split, and then the features, whose scaling depends on the split.
fn conclude(
    import: &Import,
    mut graph: Graph,
    mut types: Vec<Nodes>,
    log: EventLog,
) -> Result<RawDataset> {
    let (mut labels, mut splits, mut first) = (None, Splits::default(), 0);
    for nodes in &types {
        nodes.check_arrays()?;
        warnings::of_ids(import, &nodes.ids);
        if let Some(found) = nodes.labels(import, first, graph.node_count())? {
            splits = nodes.splits(import, first, &found)?;
            if labels.replace(found).is_some() {
                return Err(FormatError::Options(
                    "more than one type of node has labels; give them for one".into(),
                ));
            }
        }
        first += nodes.ids.count();
    }
    let mut notes = Notes::new(import);
    let (mut timed, mut history) = (None, None);
    if import.has_events() {
        let data = in_time(import, (&graph, &mut types), log, (labels, splits), &mut notes)?;
        (labels, splits, history) =
            (data.labels().cloned(), data.splits().clone(), data.history().cloned());
        notes.fitted_until = end_of_training(import, &data);
        timed = Some(data);
    } else if let Some(growth) = Growth::of(import, &types) {
        (graph, labels) = (growth.graph(&graph)?, growth.labels(labels)?);
        splits = match growth.splits(labels.as_ref(), &splits) {
            Some(grown) => grown,
            None => import.final_splits(labels.as_ref(), splits, &mut notes)?,
        };
    } else {
        splits = import.final_splits(labels.as_ref(), splits, &mut notes)?;
    }

    let (mut node_types, mut encoding, mut first) = (Vec::new(), Encoding::default(), 0);
    for (index, nodes) in types.into_iter().enumerate() {
        let count = nodes.ids.count();
        let local = |node: &NodeId| node.index().checked_sub(first).filter(|&row| row < count);
        let rows = match (&timed, &history, notes.fitted_until) {
            (Some(data), Some(history), Some(end)) => {
                rows_until(history, &data.node_types()[index], end)
            }
            _ => splits.nodes(Split::Train).iter().filter_map(local).collect(),
        };
        let training = rows.into_iter().map(|row| NodeId::new(row as u32));
        let (features, fitted) = nodes.features(import, &Vec::from_iter(training))?;
        let tokens = nodes.tokens(import, &fitted)?;
        encoding.types.push(fitted);
        node_types.push(
            NodeType::new(nodes.name, count)
                .with_features(features)?
                .with_tokens(tokens)?
                .with_ids(nodes.ids.into_texts())?,
        );
        first += count;
    }
    encoding.relations = graph.relation_names().into();
    encoding.edges.clone_from(&import.edge_encoders);
    let edge_labels = history.as_ref().and_then(|history| history.events().labels());
    encoding.edge_labels = edge_labels.map(|labels| (labels.kind(), labels.names().into()));
    let notes = Some(Notes { encoding: Some(encoding), ..notes });
    Ok(RawDataset {
        node_types,
        splits: Some((splits, import.path().into())),
        notes,
        history,
        ..RawDataset::new(graph, None, labels)?
    })
}
