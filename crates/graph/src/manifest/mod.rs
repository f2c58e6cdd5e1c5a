//! The description of a data set, apart from where its arrays are kept.
//!
//! `docs/formats.md` specifies the format. The same manifest describes a directory, where an array
//! is a file name, and a data set shared with other processes, where it is a handle.

mod history;

use std::num::NonZeroU32;

use nhop_shm::Array;
use serde::{Deserialize, Serialize};

use self::history::HistoryTable;
use crate::features::Values;
use crate::npy::Element;
use crate::output::FolderKind;
use crate::{
    Dataset, Features, Graph, GraphError, GraphSet, LabelKind, Labels, NodeType, SparseRows, Split,
    Splits, Statistics, Storage, Texts,
};

pub(crate) const FORMAT: &str = FolderKind::Dataset.format();
pub(crate) const VERSION: u32 = 1;
/// What a data set with a history [requires](Preamble::requires): its labels and splits need not be of nodes.
pub(crate) const HISTORY: &str = "history";

type Result<T> = std::result::Result<T, GraphError>;

/// Somewhere to put arrays and to find them again.
pub(crate) trait Store {
    type Reference;

    fn put<T: Element>(
        &self,
        name: &str,
        array: &mut Array<T>,
        shape: &[usize],
    ) -> Result<Self::Reference>;

    fn get<T: Element>(&self, reference: &Self::Reference, shape: &[usize]) -> Result<Array<T>>;

    /// The error for a manifest that has `problem`.
    fn damaged(&self, problem: impl ToString) -> GraphError {
        GraphError::damaged(None, problem)
    }
}

/// The part of a manifest that every version keeps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Preamble {
    pub format: String,
    pub version: u32,
    /// Additions that a reader must understand. Unknown keys that are not listed here are ignored.
    #[serde(default)]
    pub requires: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest<R> {
    #[serde(flatten)]
    preamble: Preamble,
    node_types: Vec<NodeTable<R>>,
    edges: EdgeTable<R>,
    labels: Option<LabelTable<R>>,
    train: List<R>,
    valid: List<R>,
    test: List<R>,
    links: Option<[List<R>; 3]>,
    non_links: Option<[List<R>; 3]>,
    graphs: Option<GraphTable<R>>,
    notes: Option<List<R>>,
    /// The checksums of the arrays that this key and the next name stand for their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    edge_features: Option<FeatureTable<R>>,
    /// For each type of node, if any has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    tokens: Option<Vec<Option<FeatureTable<R>>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<HistoryTable<R>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct GraphTable<R> {
    count: u32,
    nodes: Ragged<R>,
    ids: Option<Ragged<R>>,
}

/// A vector whose length nothing else gives.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct List<R> {
    count: usize,
    values: R,
}

impl<R> List<R> {
    fn put<T: Element>(
        name: &str,
        array: &mut Array<T>,
        store: &impl Store<Reference = R>,
    ) -> Result<Self> {
        let count = array.len();
        Ok(Self { count, values: store.put(name, array, &[count])? })
    }

    fn get<T: Element>(&self, store: &impl Store<Reference = R>) -> Result<Array<T>> {
        store.get(&self.values, &[self.count])
    }
}

/// Rows of different lengths.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Ragged<R> {
    offsets: R,
    #[serde(flatten)]
    items: List<R>,
}

impl<R> Ragged<R> {
    fn put<T: Element>(
        name: &str,
        (offsets, items): (&mut Array<u64>, &mut Array<T>),
        store: &impl Store<Reference = R>,
    ) -> Result<Self> {
        let offsets = List::put(&format!("{name}_offsets"), offsets, store)?.values;
        Ok(Self { offsets, items: List::put(name, items, store)? })
    }

    fn get<T: Element>(
        &self,
        rows: usize,
        store: &impl Store<Reference = R>,
    ) -> Result<(Array<u64>, Array<T>)> {
        Ok((store.get(&self.offsets, &[rows + 1])?, self.items.get(store)?))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct NodeTable<R> {
    name: String,
    count: u32,
    ids: Option<Ragged<R>>,
    features: Option<FeatureTable<R>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct FeatureTable<R> {
    width: NonZeroU32,
    storage: Storage,
    values: R,
    columns: Option<Ragged<R>>,
}

impl<R> FeatureTable<R> {
    /// `names` are those of the values, and of a sparse table's columns.
    fn put(
        table: &mut Features,
        [file, columns_file]: [&str; 2],
        store: &impl Store<Reference = R>,
    ) -> Result<Self> {
        let (shape, storage) = ([table.rows(), table.width], table.storage());
        let (values, columns) = match &mut table.values {
            Values::F32(values) => (store.put(file, values, &shape)?, None),
            Values::F16(values) => (store.put(file, values, &shape)?, None),
            Values::Bf16(values) => (store.put(file, values, &shape)?, None),
            Values::Sparse(SparseRows { offsets, columns, values, .. }) => (
                List::put(file, values, store)?.values,
                Some(Ragged::put(columns_file, (offsets, columns), store)?),
            ),
        };
        let width = NonZeroU32::new(table.width as u32).unwrap_or(NonZeroU32::MAX);
        Ok(Self { width, storage, values, columns })
    }

    fn get(&self, rows: usize, store: &impl Store<Reference = R>) -> Result<Features> {
        let (values, width) = (&self.values, self.width.get() as usize);
        let values = match (self.storage, &self.columns) {
            (_, Some(columns)) => {
                let (offsets, columns) = columns.get(rows, store)?;
                let values = store.get(values, &[columns.len()])?;
                Values::Sparse(SparseRows { offsets, columns, values, width })
            }
            (Storage::F16, _) => Values::F16(store.get(values, &[rows, width])?),
            (Storage::Bf16, _) => Values::Bf16(store.get(values, &[rows, width])?),
            _ => Values::F32(store.get(values, &[rows, width])?),
        };
        Ok(Features { values, width })
    }
}

impl<R> NodeTable<R> {
    fn put(
        node_type: &mut NodeType,
        suffix: &str,
        store: &impl Store<Reference = R>,
    ) -> Result<Self> {
        let name = |stem: &str| format!("{stem}{suffix}");
        let ids =
            |ids: &mut Texts| Ragged::put(&name("ids"), (&mut ids.offsets, &mut ids.bytes), store);
        let count = node_type.count;
        let features = |table: &mut Features| {
            FeatureTable::put(table, [&name("features"), &name("columns")], store)
        };
        Ok(Self {
            name: node_type.name.clone(),
            count: count as u32,
            ids: node_type.ids.as_mut().map(ids).transpose()?,
            features: node_type.features.as_mut().map(features).transpose()?,
        })
    }

    fn get(&self, store: &impl Store<Reference = R>) -> Result<NodeType> {
        let mut node_type = NodeType::new(&self.name, self.count as usize);
        if let Some(ids) = &self.ids {
            let (offsets, bytes) = ids.get(node_type.count, store)?;
            node_type.ids = Some(Texts { offsets, bytes });
        }
        node_type.features =
            self.features.as_ref().map(|table| table.get(node_type.count, store)).transpose()?;
        Ok(node_type)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct EdgeTable<R> {
    count: usize,
    offsets: R,
    sources: R,
    weights: Option<R>,
    relations: Option<R>,
    relation_names: Vec<String>,
    statistics: Option<Statistics>,
}

impl<R> EdgeTable<R> {
    fn put(graph: &mut Graph, store: &impl Store<Reference = R>) -> Result<Self> {
        let (nodes, count) = (graph.node_count(), graph.edge_count());
        let weights = graph.weights.as_mut().map(|all| store.put("weights", all, &[count]));
        let relations = graph.relations.as_mut().map(|all| store.put("relations", all, &[count]));
        Ok(Self {
            count,
            offsets: store.put("offsets", &mut graph.offsets, &[nodes + 1])?,
            sources: store.put("sources", &mut graph.sources, &[count])?,
            weights: weights.transpose()?,
            relations: relations.transpose()?,
            relation_names: graph.relation_names.to_vec(),
            statistics: graph.statistics.get().cloned(),
        })
    }

    fn get(&self, nodes: usize, store: &impl Store<Reference = R>) -> Result<Graph> {
        let shape = [self.count];
        let offsets = store.get(&self.offsets, &[nodes + 1])?;
        if (offsets[0], offsets[nodes]) != (0, self.count as u64) {
            let problem = format!("the offsets do not run from 0 to {}", self.count);
            return Err(GraphError::damaged(offsets.origin(), problem));
        }
        let mut graph = Graph::from_rows(offsets, store.get(&self.sources, &shape)?);
        graph.weights = self.weights.as_ref().map(|all| store.get(all, &shape)).transpose()?;
        graph.relations = self.relations.as_ref().map(|all| store.get(all, &shape)).transpose()?;
        graph.relation_names = self.relation_names.clone().into();
        self.statistics.iter().for_each(|known| drop(graph.statistics.set(known.clone())));
        Ok(graph)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct LabelTable<R> {
    kind: LabelKind,
    outputs: usize,
    names: Vec<String>,
    values: R,
}

impl<R> LabelTable<R> {
    fn put(name: &str, labels: &mut Labels, store: &impl Store<Reference = R>) -> Result<Self> {
        let (shape, names) = ([labels.rows(), labels.columns()], labels.names.to_vec());
        let values = store.put(name, &mut labels.values, &shape)?;
        Ok(Self { kind: labels.kind, outputs: labels.outputs, names, values })
    }

    fn get(&self, rows: usize, store: &impl Store<Reference = R>) -> Result<Labels> {
        let (kind, outputs, names) = (self.kind, self.outputs, self.names.clone().into());
        if !(1..=Labels::MAX_CLASSES).contains(&outputs)
            || ![0, outputs].contains(&self.names.len())
        {
            return Err(store.damaged(format!("it claims {outputs} classes")));
        }
        let labels = Labels { kind, outputs, names, values: Array::default() };
        Ok(Labels { values: store.get(&self.values, &[rows, labels.columns()])?, ..labels })
    }
}

impl<R: Serialize> Manifest<R> {
    /// Of all but the preamble, however the text was laid out. A key that is added to the format needs a checksum
    /// of its own, so that readers that ignore it still arrive at this one.
    pub fn checksum(&self) -> serde_json::Result<u32> {
        let Self {
            node_types,
            edges,
            labels,
            train,
            valid,
            test,
            links,
            non_links,
            graphs,
            notes,
            ..
        } = self;
        let parts =
            (node_types, edges, labels, [train, valid, test], links, non_links, graphs, notes);
        let mut text = serde_json::to_vec(&parts)?;
        // No reader ignores this one, since it is required.
        text.extend(self.history.as_ref().map(serde_json::to_vec).transpose()?.unwrap_or_default());
        Ok(crate::checksum(&text))
    }
}

impl<R> Manifest<R> {
    /// Puts the arrays of `data` into `store`.
    pub fn put(data: &mut Dataset, store: &impl Store<Reference = R>) -> Result<Self> {
        let Dataset {
            graph,
            node_types,
            labels,
            splits,
            links,
            non_links,
            graph_set,
            history,
            notes,
            ..
        } = data;
        let [links, non_links] =
            [("links", links), ("non_links", non_links)].map(|(name, links)| {
                links.iter().any(|all| !all.is_empty()).then(|| {
                    let [train, valid, test] = Split::ALL.map(|split| {
                        List::put(&format!("{split}_{name}"), &mut links[split as usize], store)
                    });
                    Ok::<_, GraphError>([train?, valid?, test?])
                })
            });
        let graphs = graph_set.as_mut().map(|set| {
            let ids = set
                .ids
                .as_mut()
                .map(|ids| Ragged::put("graph_ids", (&mut ids.offsets, &mut ids.bytes), store))
                .transpose()?;
            let nodes = Ragged::put("graph_nodes", (&mut set.offsets, &mut set.nodes), store)?;
            Ok::<_, GraphError>(GraphTable { count: set.count() as u32, nodes, ids })
        });
        let labels = labels.as_mut().map(|table| LabelTable::put("labels", table, store));
        let requires = history.iter().map(|_| HISTORY.into()).collect();
        let [train, valid, test] = Split::ALL
            .map(|split| List::put(&split.to_string(), &mut splits.0[split as usize], store));
        let tokens = node_types.iter_mut().enumerate().map(|(index, node_type)| {
            let names = ["tokens", "token_columns"].map(|stem| format!("{stem}_{index}"));
            let put = |table| FeatureTable::put(table, [&names[0], &names[1]], store);
            node_type.tokens.as_mut().map(put).transpose()
        });
        let tokens = Some(tokens.collect::<Result<Vec<_>>>()?);
        let edge_features = graph.edge_features.as_mut();
        let edge_features = edge_features
            .map(|table| FeatureTable::put(table, ["edge_features", "edge_columns"], store))
            .transpose()?;
        let typed = node_types.len() > 1;
        let node_types = node_types.iter_mut().enumerate().map(|(index, node_type)| {
            NodeTable::put(
                node_type,
                &if typed { format!("_{index}") } else { String::new() },
                store,
            )
        });
        Ok(Self {
            preamble: Preamble { format: FORMAT.into(), version: VERSION, requires },
            node_types: node_types.collect::<Result<_>>()?,
            edges: EdgeTable::put(graph, store)?,
            labels: labels.transpose()?,
            train: train?,
            valid: valid?,
            test: test?,
            links: links.transpose()?,
            non_links: non_links.transpose()?,
            graphs: graphs.transpose()?,
            notes: (!notes.is_empty()).then(|| List::put("notes", notes, store)).transpose()?,
            edge_features,
            tokens: tokens.filter(|all| all.iter().any(Option::is_some)),
            history: history.as_mut().map(|all| HistoryTable::put(all, store)).transpose()?,
        })
    }

    /// Finds the arrays in `store`. Reads the splits and their labels, but no edge or feature.
    pub fn get(&self, store: &impl Store<Reference = R>) -> Result<Dataset> {
        let damaged = |problem: &dyn std::fmt::Display| store.damaged(problem);
        let nodes = self.node_types.iter().map(|node_type| node_type.count as usize).sum();
        let mut node_types: Vec<_> =
            self.node_types.iter().map(|node_type| node_type.get(store)).collect::<Result<_>>()?;
        for (node_type, table) in node_types.iter_mut().zip(self.tokens.iter().flatten()) {
            node_type.tokens =
                table.as_ref().map(|table| table.get(node_type.count, store)).transpose()?;
        }
        let mut graph = self.edges.get(nodes, store)?;
        if let Some(table) = &self.edge_features {
            if table.storage != Storage::F32
                || table.columns.is_some()
                || table.width.get() as usize > Graph::MAX_EDGE_FEATURES
            {
                return Err(damaged(&"the edges' features are not at most 1024 dense f32 columns"));
            }
            graph.edge_features = Some(table.get(graph.edge_count(), store)?);
        }
        let mut data =
            Dataset::new(graph).with_node_types(node_types).map_err(|error| damaged(&error))?;
        for (lists, links) in
            [(&self.links, &mut data.links), (&self.non_links, &mut data.non_links)]
        {
            if let Some([train, valid, test]) = lists {
                *links = [train.get(store)?, valid.get(store)?, test.get(store)?];
            }
        }
        data.check_links().map_err(|error| damaged(&error))?;
        if let Some(GraphTable { count, nodes, ids }) = &self.graphs {
            let ids = ids.as_ref().map(|ids| ids.get(*count as usize, store)).transpose()?;
            let (offsets, nodes) = nodes.get(*count as usize, store)?;
            data.graph_set = Some(GraphSet {
                offsets,
                nodes,
                ids: ids.map(|(offsets, bytes)| Texts { offsets, bytes }),
            });
        }
        data.history = self.history.as_ref().map(|table| table.get(nodes, store)).transpose()?;
        data.labels =
            self.labels.as_ref().map(|table| table.get(data.item_count(), store)).transpose()?;
        data.splits =
            Splits([self.train.get(store)?, self.valid.get(store)?, self.test.get(store)?]);
        data.notes =
            self.notes.as_ref().map(|notes| notes.get(store)).transpose()?.unwrap_or_default();
        for split in Split::ALL {
            data.check_split(split).map_err(|error| match error {
                GraphError::Damaged { .. } => error,
                _ => GraphError::damaged(data.splits.nodes(split).origin(), error),
            })?;
        }
        Ok(data)
    }
}
