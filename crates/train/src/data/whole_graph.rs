//! A graph that every step computes whole, on every rank. A batch then only says which nodes the loss is of.

use nhop_graph::Graph;
use nhop_models::{Block, Overlap};
use nhop_torch::tch::{Kind, Tensor};

use super::edges::EdgeValues;
use super::input::Input;
use super::loader::{BatchTensors, OnDevice};
use crate::{Config, Result, TrainError, Worker};

/// The input, output and both gradients of a layer, and those of its block.
pub(crate) const COPIES_OF_ACTIVATIONS: usize = 6;

#[derive(Debug)]
pub(crate) struct WholeGraph {
    /// The same for each layer.
    blocks: Vec<Block>,
    nodes: Tensor,
    /// Unless the input is made in each step.
    features: Option<Tensor>,
    nonzeros: Option<usize>,
}

impl WholeGraph {
    pub fn new(worker: &Worker, graph: &Graph, config: &Config, input: &Input) -> Result<Self> {
        if let Some((part, _)) = worker.pipeline.parts().next() {
            return Err(TrainError::Contradiction(format!(
                "{part} works on batches, so --whole-graph must be false"
            )));
        }
        let (count, layers) = (graph.node_count(), config.fanouts.len());
        let values = count * (input.width + COPIES_OF_ACTIVATIONS * layers * config.hidden)
            + graph.edge_count() * (3 + EdgeValues::count(graph, config));
        worker.check_room(
            "a step on the whole graph",
            size_of::<f32>() * values,
            "pass --whole-graph=false",
        )?;
        let block = Block::of_graph(graph)?.with_overlap(Overlap::None);
        let block = if worker.gpu().is_some() {
            block.to_device(worker.device())?
        } else {
            block.for_reuse()?
        };
        let all = std::iter::once(0..graph.edge_count()).map(Ok);
        let block = EdgeValues::of_ranges(worker, (graph, config), all)?.give(block)?;
        let features = input
            .is_loaded()
            .then(|| worker.host_features()?.gather(&Vec::from_iter(graph.nodes())));
        let nonzeros =
            input.nonzeros().map(|all| all.of_nodes().iter().map(|&count| count as usize).sum());
        if nonzeros >= Some(i32::MAX as usize) {
            return Err(nhop_sampler::SampleError::TooManyEdges.into());
        }
        Ok(Self {
            blocks: vec![block; layers],
            nodes: Tensor::f_arange(count as i64, (Kind::Int, worker.device()))?,
            features: features
                .transpose()?
                .map(|rows| rows.f_to_device(worker.device()))
                .transpose()?,
            nonzeros,
        })
    }

    /// The whole graph as a batch without targets, in which dropout follows `key`. With `on_device`, a GPU makes
    /// the input.
    pub fn batch(&self, key: &Tensor, on_device: bool) -> BatchTensors {
        BatchTensors {
            key: key.shallow_clone(),
            targets: Tensor::new(),
            nodes: self.nodes.shallow_clone(),
            blocks: self.blocks.clone(),
            features: self.features.as_ref().map(Tensor::shallow_clone),
            on_device: on_device
                .then_some(OnDevice { nonzeros: self.nonzeros, is_in_lockstep: true }),
        }
    }
}
