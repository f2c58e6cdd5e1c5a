//! GraphBolt's `OnDiskDataset` layout: `metadata.yaml` and the raw arrays that it names.

use std::path::{Path, PathBuf};

use nhop_graph::{Labels, NodeId, Splits};
use serde::Deserialize;

use crate::assemble::Parts;
use crate::table::{Ids, Reals, Rule, Table};
use crate::{FormatError, Import, files, numpy, text};

const METADATA: &str = "metadata.yaml";
const LABELS: Reals = Reals { blanks: true };

#[derive(Deserialize)]
struct Metadata {
    graph: Topology,
    feature_data: Option<Vec<Entry>>,
    tasks: Option<Vec<Task>>,
}

#[derive(Deserialize)]
struct Topology {
    nodes: Vec<Nodes>,
    edges: Vec<Entry>,
}

#[derive(Deserialize)]
struct Nodes {
    num: u32,
}

#[derive(Deserialize)]
struct Entry {
    domain: Option<String>,
    name: Option<String>,
    format: String,
    path: PathBuf,
}

#[derive(Deserialize)]
struct Task {
    name: Option<String>,
    num_classes: Option<usize>,
    train_set: Option<Vec<Set>>,
    validation_set: Option<Vec<Set>>,
    test_set: Option<Vec<Set>>,
}

#[derive(Deserialize)]
struct Set {
    data: Vec<Entry>,
}

impl Entry {
    fn is_named(&self, names: &[&str]) -> bool {
        self.name.as_deref().is_some_and(|name| names.contains(&name))
    }

    fn read<R: Rule>(&self, root: &Path, rule: R) -> Result<Table<R::Value>, FormatError> {
        let path = root.join(&self.path);
        match self.format.as_str() {
            "numpy" => numpy::read(&path, rule),
            "csv" => text::read(&path, rule),
            other => Err(FormatError::unsupported(
                &path,
                format!("`{other}` data"),
                "save it with numpy.save",
            )),
        }
    }
}

impl Task {
    /// The entry of each of the three sets that has one of `names`.
    fn entries(&self, names: &[&str]) -> [Option<&Entry>; 3] {
        [&self.train_set, &self.validation_set, &self.test_set].map(|sets| {
            sets.iter().flatten().flat_map(|set| &set.data).find(|entry| entry.is_named(names))
        })
    }

    /// The nodes of each set; `None` for a task on edges, whose seeds are pairs.
    fn seeds(&self, root: &Path, nodes: usize) -> Result<Option<[Vec<NodeId>; 3]>, FormatError> {
        let mut seeds: [Vec<NodeId>; 3] = Default::default();
        for (list, entry) in seeds.iter_mut().zip(self.entries(&["seeds", "seed_nodes"])) {
            match entry.map(|entry| entry.read(root, Ids(nodes))).transpose()? {
                Some(table) if table.columns > 1 => return Ok(None),
                Some(table) => *list = table.nodes()?,
                None => {}
            }
        }
        Ok(seeds.iter().any(|list| !list.is_empty()).then_some(seeds))
    }

    /// Spreads the labels of each set, which are listed per seed, over all nodes.
    fn labels(
        &self,
        root: &Path,
        nodes: usize,
        seeds: &[Vec<NodeId>; 3],
    ) -> Result<Option<Labels>, FormatError> {
        let (mut values, mut first) = (Vec::new(), None);
        for (seeds, entry) in seeds.iter().zip(self.entries(&["labels"])) {
            let Some(entry) = entry else { continue };
            let table = entry.read(root, LABELS)?.with_rows(seeds.len())?;
            if seeds.is_empty() {
                continue;
            }
            let columns = first.get_or_insert((table.columns, table.path.clone())).0;
            let table = table.with_columns(columns)?;
            values.resize(nodes * columns, f32::NAN);
            for (row, seed) in seeds.iter().enumerate() {
                values[seed.index() * columns..][..columns]
                    .copy_from_slice(&table.values[row * columns..][..columns]);
            }
        }
        let Some((columns, path)) = first else { return Ok(None) };
        Table { path, values: values.into(), rows: nodes, columns }.labels(nodes).map(Some)
    }
}

pub(crate) fn is_at(root: &Path) -> bool {
    root.join(METADATA).is_file()
}

pub(crate) fn read(import: &Import) -> Result<Parts, FormatError> {
    let (root, path) = (import.path(), import.path().join(METADATA));

    let metadata: Metadata = serde_yaml_ng::from_reader(files::open_text(&path)?)
        .map_err(|error| FormatError::malformed(&path, "GraphBolt metadata", error))?;
    let ([nodes], [edges]) = (&metadata.graph.nodes[..], &metadata.graph.edges[..]) else {
        let remedy = "give a graph with one type of node and one of edge";
        return Err(FormatError::unsupported(&path, "a typed graph", remedy));
    };
    let nodes = nodes.num as usize;

    let table = edges.read(root, Ids(nodes))?;
    let by_column = edges.format == "numpy" && (table.rows == 2 || table.columns != 2);
    let edges = if by_column { table.edge_columns() } else { table.edge_rows() }?;
    let graph = import.build_graph(nodes, edges, |name| {
        let mut entries = metadata.feature_data.iter().flatten();
        let entry = entries
            .find(|entry| entry.domain.as_deref() == Some("edge") && entry.is_named(&[name]))?;
        Some(entry.read(root, Reals { blanks: false }))
    })?;

    let is_node_data = |entry: &&Entry| entry.domain.as_deref() == Some("node");
    let (label_entries, tables): (Vec<_>, Vec<_>) = (metadata.feature_data.iter().flatten())
        .filter(is_node_data)
        .partition(|entry| entry.is_named(&["label", "labels"]));
    let features = match (tables.iter().find(|entry| entry.is_named(&["feat"])), &tables[..]) {
        (Some(entry), _) | (None, [entry]) => {
            Some(entry.read(root, Reals { blanks: false })?.features(nodes)?)
        }
        (None, []) => None,
        _ => {
            return Err(FormatError::unsupported(
                &path,
                "several node features",
                "name the one to use `feat`",
            ));
        }
    };

    let (mut tasks, mut names) = (Vec::new(), Vec::new());
    for task in metadata.tasks.iter().flatten() {
        if let Some(seeds) = task.seeds(root, nodes)? {
            names.push(task.name.clone().unwrap_or_else(|| format!("task{}", names.len() + 1)));
            tasks.push((task, seeds));
        }
    }
    // With fractions no split is chosen, but the first task still gives the labels.
    let chosen = import.choose_split(&path, names)?;
    let task = tasks.into_iter().nth(chosen.unwrap_or(0));
    let mut labels =
        task.as_ref().map(|(task, seeds)| task.labels(root, nodes, seeds)).transpose()?.flatten();
    if let (None, Some(entry)) = (&labels, label_entries.first()) {
        labels = Some(entry.read(root, LABELS)?.labels(nodes)?);
    }
    let classes = task.as_ref().and_then(|(task, _)| task.num_classes).unwrap_or(0);
    let labels = labels.map(|labels| labels.with_class_count(classes)).transpose();
    let labels = labels.map_err(FormatError::content(&path))?;
    let splits = (task.filter(|_| chosen.is_some()))
        .map(|(_, [train, valid, test])| (Splits::new(train, valid, test), path));
    Ok(Parts { splits, ..Parts::new(graph, features, labels)? })
}
