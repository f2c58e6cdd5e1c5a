//! What a run remembers of its data, to refuse other data where that would be wrong.

use nhop_graph::{Clock, Dataset, Example, Key, LabelKind, NodeType, Split};
use serde::{Deserialize, Serialize};

use crate::{Config, Result};

/// What the model takes of one type of node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct TypeShape {
    name: String,
    /// 0 if each node has a learned row instead.
    features: usize,
    /// Then, or if labels are inputs, a digest of the nodes' ids in order.
    nodes: Option<String>,
}

impl TypeShape {
    fn of(data: &Dataset, node_type: &NodeType, config: &Config) -> Result<Self> {
        let features = config.features_of(node_type).map_or(0, |table| table.width());
        let knows_nodes =
            (config.learns_rows_of(node_type) && !config.rows_by_id) || config.label_inputs;
        let mut digest = Key::new(node_type.range().len() as u64);
        // In a set of graphs, ids only name the nodes in explanations, and older data has none.
        let has_ids = node_type.ids().is_some() && data.graph_set().is_none();
        for row in (0..node_type.range().len()).take_while(|_| knows_nodes && has_ids) {
            let id = node_type.ids().map(|ids| ids.get(row)).transpose()?.unwrap_or_default();
            digest = id.bytes().fold(digest.at(256), |digest, byte| digest.at(byte.into()));
        }
        Ok(Self {
            name: node_type.name().into(),
            features,
            nodes: knows_nodes.then(|| format!("{:016x}", digest.bits())),
        })
    }
}

/// What a run knows of the data that it trains on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DataShape {
    nodes: usize,
    edges: usize,
    node_types: Vec<TypeShape>,
    /// Those that the model reads.
    #[serde(default)]
    edge_features: usize,
    pub relations: Vec<String>,
    pub labelled_type: String,
    pub labels: Option<LabelKind>,
    pub outputs: usize,
    pub output_names: Vec<String>,
    training_nodes: usize,
    valid_nodes: usize,
    test_nodes: usize,
    /// Of each split's nodes in their order, with their degrees, labels and first in-edge's weight.
    digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    history: Option<HistoryShape>,
}

/// What a model takes of a history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct HistoryShape {
    /// Whole and real numbers count as one.
    clock: Clock,
    relations: usize,
    features: usize,
    labels: Vec<String>,
}

impl HistoryShape {
    fn of(data: &Dataset) -> Option<Self> {
        let (history, events) = data.history().map(|history| (history, history.events()))?;
        Some(Self {
            clock: Some(history.clock())
                .filter(|&clock| clock != Clock::Whole)
                .unwrap_or(Clock::Real),
            relations: history.timeline().relation_count(),
            features: events.features().map_or(0, |table| table.width()),
            labels: events.labels().map_or(Vec::new(), |labels| labels.names().into()),
        })
    }
}

impl DataShape {
    /// Each type of node, and the features that the model reads of it.
    pub fn node_types(&self) -> Vec<(&str, usize)> {
        self.node_types.iter().map(|nodes| (&*nodes.name, nodes.features)).collect()
    }

    /// Why a model that was trained on this cannot be applied to `data`, if it cannot. Unless it `is_final`, other nodes
    /// can still be learned.
    pub fn obstacle_to(
        &self,
        data: &Dataset,
        config: &Config,
        is_final: bool,
    ) -> Result<Option<String>> {
        if config.built_in_task().examples(config).are_graphs() != data.graph_set().is_some() {
            return Ok(Some(
                "was trained for another task; give a set of graphs only to a run on one".into(),
            ));
        }
        if self.history != HistoryShape::of(data) {
            return Ok(Some(match self.history {
                Some(_) => "was trained on data with other times, edge features or edge labels; read this with the same --time, --edge-features and --edge-label".into(),
                None => "was trained without times or labelled edges; leave out --time and --edge-label".into(),
            }));
        }
        let names = Vec::from_iter(self.node_types.iter().map(|node_type| &*node_type.name));
        if !names.iter().copied().eq(data.node_types().iter().map(NodeType::name)) {
            return Ok(Some(format!(
                "was trained on the node types [{}]; give data with the same",
                names.join(", ")
            )));
        }
        for (trained, node_type) in self.node_types.iter().zip(data.node_types()) {
            let (given, name) = (TypeShape::of(data, node_type, config)?, node_type.name());
            if given.features != trained.features {
                let (trained, given) = (trained.features, given.features);
                return Ok(Some(format!(
                    "was trained on {trained} features per {name}, but this data has {given}; give data with the same features"
                )));
            }
            if is_final && given.nodes != trained.nodes {
                let what = match trained.features {
                    0 => format!("has learned a row for each {name}, since they have no features"),
                    _ => format!("takes the training labels of each {name} as inputs"),
                };
                return Ok(Some(format!(
                    "{what}, and this data lists \
                     others or lists them in another order; give the same ones, or train on from it with --init"
                )));
            }
        }
        if let given = config.edge_feature_count(data.graph())
            && given != self.edge_features
        {
            let trained = self.edge_features;
            return Ok(Some(format!(
                "was trained on {trained} features per edge, but this data has {given}; give data with the same --edge-features"
            )));
        }
        if (config.weighted || config.weighted_messages) && data.graph().weights().is_none() {
            return Ok(Some(
                "reads the edges' weights, which this data lacks; give them with --weight".into(),
            ));
        }
        let is_same = self.relations == data.graph().relation_names();
        Ok((!is_same).then(|| format!("was trained on {} relations, which this data lacks or orders differently; give data with the same", self.relations.len())))
    }

    pub fn of(data: &Dataset, config: &Config) -> Result<Self> {
        let (graph, splits) = (data.graph(), Split::ALL.map(|split| data.splits().nodes(split)));
        let links = [Split::Valid, Split::Test].into_iter().flat_map(|split| data.links(split));
        let mut digest = links.fold(Key::new(0), |digest, link| {
            digest.at(link.source.get().into()).at(link.destination.get().into())
        });
        for &node in splits.iter().flat_map(|nodes| nodes.iter()) {
            let example = data.history().map(|history| history.example(node)).transpose()?;
            if let Some(Example { link, now, .. }) = example {
                digest = digest
                    .at(link.source.get().into())
                    .at(link.destination.get().into())
                    .at(now as u64);
            }
            let edges = if example.is_some() { 0..0 } else { graph.in_edges(node)? };
            let weight = graph
                .weights()
                .and_then(|weights| weights[edges.clone()].first())
                .map_or(0, |weight| weight.to_bits());
            digest = digest.at(node.get().into()).at(edges.len() as u64).at(weight.into());
            let labels = data.labels().map_or(&[][..], |labels| labels.row(node));
            digest = labels
                .iter()
                .filter(|label| !label.is_nan())
                .fold(digest, |digest, label| digest.at(label.to_bits().into()));
        }
        Ok(Self {
            nodes: graph.node_count(),
            edges: graph.edge_count(),
            node_types: data
                .node_types()
                .iter()
                .map(|node_type| TypeShape::of(data, node_type, config))
                .collect::<Result<_>>()?,
            edge_features: config.edge_feature_count(graph),
            relations: graph.relation_names().into(),
            labelled_type: data.labelled_type().name().into(),
            output_names: data.labels().map_or(Vec::new(), |labels| labels.names().into()),
            labels: data.labels().map(|labels| labels.kind()),
            outputs: data.labels().map_or(0, |labels| labels.outputs()),
            training_nodes: splits[0].len(),
            valid_nodes: splits[1].len(),
            test_nodes: splits[2].len(),
            digest: format!("{:016x}", digest.bits()),
            history: HistoryShape::of(data),
        })
    }
}
