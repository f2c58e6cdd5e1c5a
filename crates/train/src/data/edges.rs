//! Giving blocks the features and weights of their edges.

use std::ops::Range;

use nhop_graph::{Array, Graph};
use nhop_models::Block;
use nhop_torch::tch::{Kind, Tensor};

use crate::{Config, Result, TrainError, Worker};

/// What a model reads of some edges: a matrix of features, and a vector of weights.
#[derive(Debug)]
pub(crate) struct EdgeValues([Option<Tensor>; 2]);

/// The arrays of `graph` that `config` has a model read, each with the shape of one edge's values.
fn arrays<'g>(graph: &'g Graph, config: &Config) -> [Option<(&'g Array<f32>, Vec<i64>)>; 2] {
    let features = graph.edge_features().filter(|_| config.edge_feature_count(graph) > 0);
    [
        features.and_then(|table| Some((table.values()?, vec![table.width() as i64]))),
        graph.weights().filter(|_| config.weighted_messages).map(|all| (all, Vec::new())),
    ]
}

impl EdgeValues {
    /// The values that `config` has a model read of each edge of `graph`.
    pub fn count(graph: &Graph, config: &Config) -> usize {
        config.edge_feature_count(graph) + usize::from(config.weighted_messages)
    }

    /// Those of all edges of `graph`, on the worker's device.
    pub fn of_graph(worker: &Worker, graph: &Graph, config: &Config) -> Result<Self> {
        let bytes = size_of::<f32>() * Self::count(graph, config) * graph.edge_count();
        if worker.gpu().is_some() && bytes > 0 {
            worker.check_room(
                "the edges' features and weights",
                bytes,
                "pass --edge-feats=false",
            )?;
        }
        let table = |(array, row): (&Array<f32>, Vec<i64>)| {
            let shape = [&[graph.edge_count().max(1) as i64], &row[..]].concat();
            // Padding must have a row to read.
            if array.is_empty() {
                return Ok(Tensor::f_zeros(shape, (Kind::Float, worker.device()))?);
            }
            // SAFETY: blocks get copies of its rows, and nothing else uses it.
            let table = unsafe { nhop_torch::array_tensor(array, Kind::Float) }?;
            Ok::<_, TrainError>(table.f_view(&shape[..])?.f_to_device(worker.device())?)
        };
        let [features, weights] = arrays(graph, config).map(|array| array.map(table).transpose());
        Ok(Self([features?, weights?]))
    }

    /// Copies of those of the `edges` of `graph`, in order, on the worker's device.
    pub fn of_ranges(
        worker: &Worker,
        (graph, config): (&Graph, &Config),
        edges: impl Iterator<Item = Result<Range<usize>, nhop_graph::GraphError>> + Clone,
    ) -> Result<Self> {
        let copy = |(array, row): (&Array<f32>, Vec<i64>)| {
            let (width, mut values) = (row.iter().product::<i64>() as usize, Vec::new());
            for range in edges.clone() {
                let range = range?;
                values.extend_from_slice(&array[range.start * width..range.end * width]);
            }
            let shape = [&[(values.len() / width) as i64], &row[..]].concat();
            worker.upload(Tensor::f_from_slice(&values)?.f_view(&shape[..])?)
        };
        let [features, weights] = arrays(graph, config).map(|array| array.map(copy).transpose());
        Ok(Self([features?, weights?]))
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    /// `block`, whose edges these are.
    pub fn give(&self, mut block: Block) -> Result<Block> {
        if let Some(features) = &self.0[0] {
            block = block.with_edge_features(features)?;
        }
        Ok(match &self.0[1] {
            Some(weights) => block.with_edge_weights(weights)?,
            None => block,
        })
    }

    /// `block`, which was sampled from the graph that these are of, with the values of its own edges.
    pub fn give_by_id(&self, block: &Block) -> Result<Block> {
        let [features, weights] = self
            .0
            .each_ref()
            .map(|table| table.as_ref().map(|table| block.of_edges(table)).transpose());
        Self([features?, weights?]).give(block.clone())
    }
}
