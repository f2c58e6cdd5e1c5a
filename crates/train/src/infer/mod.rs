//! Exact inference, layer by layer over all neighbours.
//!
//! A sweep computes one layer for the nodes that the next one needs, in chunks that the ranks take
//! in turn and then pass to each other. Each chunk is at once projected for the next layer, if that
//! is the cheaper order, so only what the next layer reads is stored. That is kept [`on_device`] if it
//! fits on a GPU, and otherwise [`on_host`].

mod download;
mod locality;
mod on_device;
mod on_host;
mod reach;
mod seen;
mod tables;

use nhop_graph::{Graph, NodeId};
use nhop_models::{Block, Layer, Network, Pass, Workload};
use nhop_torch::tch::{self, Tensor};

pub(crate) use self::locality::Clusters;
pub(crate) use self::seen::{edges_seen, graphs_seen};
use crate::data::edges::EdgeValues;
use crate::data::input::Input;
use crate::{Config, Place, Result, TrainError, Worker};

/// Told how many rows have been computed, of how many. An error from it ends the inference.
pub(crate) type Watch<'a> = &'a mut dyn FnMut(usize, usize) -> Result<()>;

/// The results for the asked-for nodes, on every rank's host or GPU.
pub(crate) struct Inferred {
    pub outputs: Tensor,
    /// The inputs of the layers that were to be [kept](Keep), in their order.
    pub kept: Vec<Tensor>,
}

/// The layers whose inputs are wanted beside the outputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Keep {
    None,
    /// Its inputs are the embeddings.
    Last,
    /// All but the first, on the host.
    Hidden,
}

impl Inferred {
    /// The results in f32 on the host. Waits for the GPU.
    pub fn on_host(self, worker: &Worker) -> Result<Self> {
        worker.group().finish_gpu_sums()?;
        let fetch = |matrix: &Tensor| download::whole(worker, matrix);
        Ok(Self {
            outputs: fetch(&self.outputs)?,
            kept: self.kept.iter().map(fetch).collect::<Result<_>>()?,
        })
    }
}

/// A model, and what is known of its data.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub input: &'a Input<'a>,
    pub network: &'a Network,
    /// The edges that each layer reads.
    pub graphs: &'a [Graph],
    pub clusters: &'a Clusters,
    /// The first layer's means, if they have been computed.
    pub means: Option<&'a Tensor>,
}

/// What is to be computed, wherever the layers are kept.
struct Query<'a> {
    worker: &'a Worker,
    input: &'a Input<'a>,
    network: &'a Network,
    graphs: &'a [Graph],
    clusters: &'a Clusters,
    means: Option<&'a Tensor>,
    config: &'a Config,
    pass: Pass,
    nodes: &'a [NodeId],
    keep: Keep,
}

pub(crate) fn infer(
    worker: &Worker,
    Subject { input, network, graphs, clusters, means }: Subject,
    config: &Config,
    nodes: &[NodeId],
    keep: Keep,
    watch: Watch,
) -> Result<Inferred> {
    if network.layers().len() != graphs.len() {
        let wanted = format!("{}, one for each fanout", graphs.len());
        return Err(TrainError::setting("the number of layers", network.layers().len(), wanted));
    }
    let (pass, _no_grad) =
        (worker.pass_over(worker.data().graph(), network, config)?, tch::no_grad_guard());
    let query =
        Query { worker, input, network, graphs, clusters, means, config, pass, nodes, keep };
    match (keep != Keep::Hidden).then(|| on_device::room(&query)).transpose()?.flatten() {
        Some(bytes) => on_device::infer(&query, bytes, watch),
        None => on_host::infer(&query, watch),
    }
}

fn index_tensor(ids: impl Iterator<Item = u32>) -> Result<Tensor> {
    Ok(Tensor::f_from_slice(&ids.map(i64::from).collect::<Vec<_>>())?)
}

/// The model's input for `nodes` as the host reads it, on the computing device.
pub(crate) fn features(
    worker: &Worker,
    (input, pass): (&Input, &Pass),
    nodes: &[NodeId],
) -> Result<Tensor> {
    if !input.is_loaded() {
        return Ok(input.rows(pass, nodes)?.0);
    }
    let (pipeline, ids) = (&worker.pipeline, index_tensor(nodes.iter().map(|node| node.get()))?);
    let gathered = pipeline.store.is_none().then(|| worker.host_features()?.gather(nodes));
    let rows = pipeline.run(Place::Host, worker.data(), &ids, gathered.transpose()?)?;
    let mut rows = rows.map(|rows| worker.upload(rows)).transpose()?;
    if pipeline.has_part_on(Place::Device) {
        rows = pipeline.run(Place::Device, worker.data(), &worker.upload(ids)?, rows)?;
    }
    rows.ok_or(TrainError::Missing("node features"))
}

/// A layer, and whether it is computed from its sources' projections.
#[derive(Clone, Copy)]
struct Step<'a> {
    index: usize,
    layer: &'a dyn Layer,
    projects: bool,
}

impl<'a> Query<'a> {
    /// Layer `index`, in the cheaper order for `work`.
    fn step(&self, index: usize, work: Workload) -> Step<'a> {
        let layer = &*self.network.layers()[index];
        Step {
            index,
            layer,
            projects: layer.should_project(work) && self.means_of(index).is_none(),
        }
    }

    fn means_of(&self, index: usize) -> Option<&Tensor> {
        self.means.filter(|_| index == 0)
    }

    /// `nodes` as a tensor that selects them, on the computing device.
    fn indices(&self, nodes: &[NodeId]) -> Result<Tensor> {
        self.worker.indices(bytemuck::cast_slice(nodes))
    }

    fn features(&self, nodes: &[NodeId]) -> Result<Tensor> {
        features(self.worker, (self.input, &self.pass), nodes)
    }

    /// What `step` will read of some nodes, whose inputs are `x`; and then `x` itself, if that is to be kept.
    fn hand_on(
        &self,
        step: Step,
        nodes: impl FnOnce() -> Result<Tensor>,
        x: Tensor,
    ) -> Result<Vec<Tensor>> {
        let mut tables = match step.projects {
            true => step.layer.project(&self.pass, &nodes()?, &x)?,
            false => vec![x.shallow_clone()],
        };
        tables.extend(self.keeps_input_of(step).then_some(x));
        Ok(tables)
    }

    fn keeps_input_of(&self, step: Step) -> bool {
        match self.keep {
            Keep::None => false,
            Keep::Last => step.index + 1 == self.network.layers().len(),
            Keep::Hidden => step.index > 0,
        }
    }

    /// The output of `step` over `block`, which has the in-edges of `nodes`, from the tables `x`.
    fn compute(
        &self,
        step: Step,
        (block, nodes): (Block, impl FnOnce() -> Vec<NodeId>),
        x: &[Tensor],
    ) -> Result<Tensor> {
        let graph = &self.graphs[step.index];
        let nodes = if EdgeValues::count(graph, self.config) > 0 { nodes() } else { Vec::new() };
        let edges = nodes.iter().map(|&node| graph.in_edges(node));
        let block = EdgeValues::of_ranges(self.worker, (graph, self.config), edges)?.give(block)?;
        let block = &match self.means_of(step.index) {
            Some(means) => block.with_neighbor_means(means)?,
            None => block,
        };
        let epilogue = self.network.epilogue(&self.pass, block, step.index)?;
        Ok(match step.projects {
            true => step.layer.combine(&self.pass, block, x, &epilogue)?,
            false => step.layer.forward(&self.pass, block, &x[0], &epilogue)?,
        })
    }
}
