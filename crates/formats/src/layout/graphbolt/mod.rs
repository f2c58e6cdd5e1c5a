//! GraphBolt's `OnDiskDataset` layout: `metadata.yaml` and the raw arrays that it names.

mod links;

use std::path::{Path, PathBuf};

use nhop_graph::{Features, Graph, Labels, NodeId, Splits};
use serde::Deserialize;

use crate::build::raw::RawDataset;
use crate::build::typed_graph::TypedGraph;
use crate::container::array::{Edges, Ids, Reals, Rule, Table};
use crate::container::array::{numpy, text};
use crate::{FormatError, Import};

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
    r#type: Option<String>,
    num: u32,
}

#[derive(Deserialize)]
struct Entry {
    r#type: Option<String>,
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
    r#type: Option<String>,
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

    fn edges(&self, root: &Path, nodes: usize) -> Result<Edges, FormatError> {
        let table = self.read(root, Ids(nodes))?;
        let by_column = self.format == "numpy" && (table.rows == 2 || table.columns != 2);
        if by_column { table.edge_columns() } else { table.edge_rows() }
    }
}

impl Task {
    /// The types of its sets.
    fn types(&self) -> impl Iterator<Item = &String> {
        [&self.train_set, &self.validation_set, &self.test_set]
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|set| set.r#type.as_ref())
    }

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

/// The labels of one type of node, and its splits.
type Targets = (usize, Option<Labels>, Option<([Vec<NodeId>; 3], PathBuf)>);

struct Layout<'a> {
    import: &'a Import,
    root: &'a Path,
    path: PathBuf,
    metadata: Metadata,
}

impl Layout<'_> {
    /// The features in `domain` of the type `name`, or of a graph without types.
    fn data<'s>(
        &'s self,
        domain: &'s str,
        name: Option<&'s String>,
    ) -> impl Iterator<Item = &'s Entry> {
        let is_own = move |entry: &&Entry| {
            entry.domain.as_deref() == Some(domain)
                && (name.is_none() || entry.r#type.as_ref() == name)
        };
        self.metadata.feature_data.iter().flatten().filter(is_own)
    }

    fn features(
        &self,
        name: Option<&String>,
        nodes: usize,
    ) -> Result<Option<Features>, FormatError> {
        let tables = Vec::from_iter(
            self.data("node", name).filter(|entry| !entry.is_named(&["label", "labels"])),
        );
        let entry = match (tables.iter().find(|entry| entry.is_named(&["feat"])), &tables[..]) {
            (Some(entry), _) | (None, [entry]) => entry,
            (None, []) => return Ok(None),
            _ => {
                return Err(FormatError::unsupported(
                    &self.path,
                    "several node features",
                    "name the one to use `feat`",
                ));
            }
        };
        let path = self.root.join(&entry.path);
        let features = match &*entry.format {
            "numpy" => numpy::read_features(&path)?,
            _ => entry.read(self.root, Reals { blanks: false })?.features(nodes)?,
        };
        match features.rows() {
            found if found != nodes => {
                Err(FormatError::Count { path, what: "rows", found, expected: nodes })
            }
            _ => Ok(Some(features)),
        }
    }

    fn edge_feature(
        &self,
        relation: Option<&String>,
        name: &str,
    ) -> Option<Result<Table<f32>, FormatError>> {
        Some(
            self.data("edge", relation)
                .find(|entry| entry.is_named(&[name]))?
                .read(self.root, Reals { blanks: false }),
        )
    }

    fn targets(&self) -> Result<Targets, FormatError> {
        let (types, mut tasks, mut names) = (&self.metadata.graph.nodes, Vec::new(), Vec::new());
        for task in self.metadata.tasks.iter().flatten() {
            let first = task.types().next().filter(|_| types.len() > 1);
            // A task on edges has a relation for its type.
            let Some(index) = first.map_or(Some(0), |name| {
                types.iter().position(|listed| listed.r#type.as_ref() == Some(name))
            }) else {
                continue;
            };
            if first.is_some() && task.types().any(|name| Some(name) != first) {
                return Err(FormatError::unsupported(
                    &self.path,
                    "a task on several types of node",
                    "give each its own",
                ));
            }
            if let Some(seeds) = task.seeds(self.root, types[index].num as usize)? {
                names.push(task.name.clone().unwrap_or_else(|| format!("task{}", names.len() + 1)));
                tasks.push((task, index, seeds));
            }
        }
        // With fractions no split is chosen, but the first task still gives the labels.
        let chosen = match self.names_link_task() {
            true => (!names.is_empty()).then_some(0),
            false => self.import.choose_split(&self.path, names)?,
        };
        let task = tasks.into_iter().nth(chosen.unwrap_or(0));
        let label_entry = |index: usize| {
            self.data("node", types[index].r#type.as_ref().filter(|_| types.len() > 1))
                .find(|entry| entry.is_named(&["label", "labels"]))
        };
        let index = task
            .as_ref()
            .map(|task| task.1)
            .or_else(|| (0..types.len()).find(|&index| label_entry(index).is_some()))
            .unwrap_or(0);
        let nodes = types[index].num as usize;
        let mut labels = task
            .as_ref()
            .map(|(task, _, seeds)| task.labels(self.root, nodes, seeds))
            .transpose()?
            .flatten();
        if let (None, Some(entry)) = (&labels, label_entry(index)) {
            labels = Some(entry.read(self.root, LABELS)?.labels(nodes)?);
        }
        let classes = task.as_ref().and_then(|(task, ..)| task.num_classes).unwrap_or(0);
        let labels = labels
            .map(|labels| labels.with_class_count(classes))
            .transpose()
            .map_err(FormatError::content(&self.path))?;
        Ok((
            index,
            labels,
            task.filter(|_| chosen.is_some()).map(|(.., seeds)| (seeds, self.path.clone())),
        ))
    }

    fn typed(&self) -> Result<RawDataset, FormatError> {
        let untyped = || {
            FormatError::malformed(
                &self.path,
                "GraphBolt metadata",
                "each list of nodes needs a type, and of edges a TYPE:NAME:TYPE",
            )
        };
        let Topology { nodes, edges } = &self.metadata.graph;
        let types: Option<Vec<_>> = nodes
            .iter()
            .map(|listed| Some((listed.r#type.clone()?, listed.num as usize)))
            .collect();
        let mut graph = TypedGraph::new(
            self.import,
            &self.path,
            types.filter(|types| !types.is_empty()).ok_or_else(untyped)?,
        )?;
        for entry in edges {
            let triple = Vec::from_iter(entry.r#type.iter().flat_map(|name| name.split(':')))
                .try_into()
                .map_err(|_| untyped())?;
            let ends = entry.edges(self.root, Graph::MAX_NODES)?;
            let weights = self.import.weight.as_ref().map(|name| {
                let lacking = || FormatError::NoEdgeFeature {
                    path: self.path.clone(),
                    name: name.clone(),
                    flag: "--weight",
                };
                self.edge_feature(entry.r#type.as_ref(), name)
                    .ok_or_else(lacking)??
                    .with_rows(ends[0].len())?
                    .with_columns(1)
            });
            let weights = weights.transpose()?.map(|table| table.values);
            graph.add_edges(
                triple,
                [&ends[0], &ends[1]],
                weights.as_deref(),
                &self.root.join(&entry.path),
            )?;
        }
        for (index, listed) in nodes.iter().enumerate() {
            self.features(listed.r#type.as_ref(), listed.num as usize)?
                .into_iter()
                .for_each(|table| graph.set_features(index, table));
        }
        let (labelled, labels, splits) = self.targets()?;
        let held_out = self.held_out(Some(&graph));
        Ok(RawDataset { held_out, ..graph.finish(labelled, labels, splits)? })
    }
}

pub(crate) fn read(import: &Import) -> Result<RawDataset, FormatError> {
    let (root, path) = (import.path(), import.path().join(METADATA));
    let metadata = serde_yaml_ng::from_reader(crate::container::bytes::open_text(&path)?);
    let metadata =
        metadata.map_err(|error| FormatError::malformed(&path, "GraphBolt metadata", error))?;
    let layout = Layout { import, root, path, metadata };
    let ([nodes], [edges]) = (&layout.metadata.graph.nodes[..], &layout.metadata.graph.edges[..])
    else {
        return layout.typed();
    };
    let nodes = nodes.num as usize;
    let graph = import
        .build_graph(nodes, edges.edges(root, nodes)?, |name| layout.edge_feature(None, name))?;
    let (features, (_, labels, splits)) = (layout.features(None, nodes)?, layout.targets()?);
    let splits = splits.map(|([train, valid, test], path)| (Splits::new(train, valid, test), path));
    Ok(RawDataset {
        splits,
        held_out: layout.held_out(None),
        ..RawDataset::new(graph, features, labels)?
    })
}
