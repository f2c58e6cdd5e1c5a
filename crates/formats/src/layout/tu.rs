//! Sets of graphs in the format of TUDataset (Morris and others, 2020). Everything counts from 1.

use std::path::{Path, PathBuf};

use nhop_graph::{Features, Graph, GraphBuilder, LabelKind, Labels};

use crate::build::edge_features::EdgeRows;
use crate::build::raw::{Membership, RawDataset};
use crate::container::array::text;
use crate::container::array::{Ids, Reals, Rule, Table};
use crate::container::files;
use crate::{FormatError, Import, Result};

const INDICATOR: &str = "_graph_indicator.txt";
const NUMBERS: Reals = Reals { blanks: false };
/// Node labels become one-hot vectors of at most this many columns.
const MAX_NODE_LABELS: usize = 1 << 12;

/// What the names of the set's files start with.
fn prefix(folder: &Path) -> Option<String> {
    files::visible_entries(folder).ok()?.iter().find_map(|path| {
        Some(
            path.to_str()?
                .rsplit_once(INDICATOR)
                .filter(|_| files::plain_name(path).ends_with(INDICATOR))?
                .0
                .into(),
        )
    })
}

pub(crate) fn is_at(folder: &Path) -> bool {
    prefix(folder).is_some()
}

/// Numbers from 1 to this, which are read less one.
#[derive(Clone, Copy)]
struct FromOne(usize);

impl Rule for FromOne {
    type Value = u32;

    fn admit(self, number: f64) -> Option<u32> {
        Ids(self.0).admit(number - 1.0)
    }

    fn wanted(self) -> String {
        format!("an id from 1 to {}, since TU's files count from 1", self.0)
    }
}

/// The distinct values of `column`, ascending, and the position of each value among them.
fn categories(column: &[f32]) -> (Vec<f32>, Vec<usize>) {
    let mut values = column.to_vec();
    values.sort_unstable_by(f32::total_cmp);
    values.dedup();
    let positions =
        column.iter().map(|value| values.partition_point(|other| other < value)).collect();
    (values, positions)
}

/// A one-hot vector of the label of each node or edge, and then its attributes, standardised over all.
fn features(
    nodes: usize,
    labels: Option<Table<f32>>,
    attributes: Option<Table<f32>>,
) -> Result<Option<Features>> {
    let (kinds, positions) =
        labels.as_ref().map(|table| categories(&table.values)).unwrap_or_default();
    if let Some(table) = labels.filter(|_| kinds.len() > MAX_NODE_LABELS) {
        return Err(FormatError::table(
            &table.path,
            format!("has more than {MAX_NODE_LABELS} labels"),
            "merge some",
        ));
    }
    let width = kinds.len() + attributes.as_ref().map_or(0, |table| table.columns);
    let mut values = nhop_shm::zeroed(nodes * width).map_err(nhop_graph::GraphError::from)?;
    positions.iter().enumerate().for_each(|(node, at)| values[node * width + at] = 1.0);
    for (table, at) in
        attributes.iter().flat_map(|table| (0..table.columns).map(move |at| (table, at)))
    {
        let column =
            || table.values[at..].iter().step_by(table.columns).map(|&value| f64::from(value));
        let mean = column().sum::<f64>() / nodes as f64;
        let spread = (column().map(|value| (value - mean).powi(2)).sum::<f64>() / nodes as f64)
            .sqrt()
            .max(f64::MIN_POSITIVE);
        column().enumerate().for_each(|(node, value)| {
            values[node * width + kinds.len() + at] = ((value - mean) / spread) as f32
        });
    }
    Ok((width > 0).then(|| Features::new(values, width)).transpose()?)
}

pub(crate) fn read(import: &Import) -> Result<RawDataset> {
    import.choose_split(import.path(), Vec::new())?;
    let prefix = prefix(import.path()).unwrap_or_default();
    let path = |ending: &str| {
        let plain = PathBuf::from(format!("{prefix}{ending}"));
        files::find(&plain).unwrap_or(plain)
    };
    let homes = text::read(&path(INDICATOR), FromOne(Graph::MAX_NODES - 1))?
        .with_columns(1)?
        .values
        .to_vec();
    let (nodes, count) = (homes.len(), homes.iter().max().map_or(0, |&last| last as usize + 1));
    if count > nodes || nodes == 0 {
        return Err(FormatError::table(
            &path(INDICATOR),
            format!("puts {nodes} nodes in {count} graphs"),
            "check the file",
        ));
    }
    // Some sets list an edge more than once.
    let [sources, destinations] = text::read(&path("_A.txt"), FromOne(nodes))?.edge_rows()?;
    let optional = |ending: &str, rows| {
        Some(path(ending))
            .filter(|path| path.exists())
            .map(|path| text::read(&path, NUMBERS)?.with_rows(rows))
            .transpose()
    };
    let rows = import.own_edge_rows(|| {
        let (edges, none) = (sources.len(), EdgeRows::default());
        let kinds =
            optional("_edge_labels.txt", edges)?.map(|table| table.with_columns(1)).transpose()?;
        let Some(table) = features(edges, kinds, optional("_edge_attributes.txt", edges)?)? else {
            return Ok(none);
        };
        let (values, width) = (table.values().map_or(&[][..], |all| all), table.width());
        none.beside(import, [edges, width], |edge, row| {
            row.copy_from_slice(&values[edge * width..][..width])
        })
    });
    let graph =
        GraphBuilder::new(nodes, &sources, &destinations).features(&rows.values, rows.width);
    let graph = graph.undirected(true).build()?;
    let kinds =
        optional("_node_labels.txt", nodes)?.map(|table| table.with_columns(1)).transpose()?;
    let attributes = optional("_node_attributes.txt", nodes)?;
    let measured = attributes.as_ref().map_or(0, |table| table.columns);
    let features = features(nodes, kinds, attributes)?;
    let width = features.as_ref().map_or(0, Features::width);
    let labels =
        match (optional("_graph_labels.txt", count)?, optional("_graph_attributes.txt", count)?) {
            (Some(table), _) => {
                let (names, classes) = categories(&table.with_columns(1)?.values);
                let labels = Labels::classes(classes.into_iter().map(|class| class as i32))?;
                Some(labels.with_names(names.iter().map(f32::to_string).collect())?)
            }
            (None, table) => table
                .map(|table| table.labels_of_kind(count, Some(LabelKind::Regression)))
                .transpose()?,
        };
    let ids = |count: usize| Some((1..=count).map(|number| number.to_string()).collect());
    let mut raw = RawDataset::new(graph, features, labels)?;
    raw.node_types[0] = raw.node_types[0].clone().with_ids(ids(nodes))?;
    Ok(RawDataset {
        membership: Some(Membership { homes, count, ids: ids(count) }),
        standardised: width - measured..width,
        ..raw
    })
}
