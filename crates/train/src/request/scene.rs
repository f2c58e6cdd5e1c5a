//! All that a model reads for some outputs, as it takes that in one call.

use nhop_graph::{Amended, NodeId};
use nhop_models::{Block, Model, Pass};
use nhop_torch::tch::{Kind, Tensor};

use super::hop::{Allowance, Hop};
use super::inputs::{self, Part};
use crate::gnn::Gnn;
use crate::{Result, TrainError};

pub(super) struct Scene {
    pub pass: Pass,
    /// The input of the first block's sources.
    pub x: Tensor,
    /// On the computing device.
    pub blocks: Vec<Block>,
}

/// A hop for each layer, over the `nodes` of one graph.
pub(super) fn hops_of_graph(
    gnn: &Gnn,
    view: &Amended,
    nodes: &[NodeId],
    allowance: &mut Allowance,
) -> Result<Vec<Hop>> {
    let hop = |index| match Hop::new((view, &gnn.config), index, nodes, allowance)? {
        hop if hop.sources.len() == nodes.len() => Ok(hop),
        _ => Err(TrainError::Contradiction(
            "an edge leads into a graph from a node outside it".into(),
        )),
    };
    (0..gnn.config.fanouts.len()).map(hop).collect()
}

impl Scene {
    pub fn new(gnn: &Gnn, sources: &[Part], blocks: Vec<Block>) -> Result<Self> {
        let upload = |block| Ok(gnn.worker.upload_block(block, Vec::new())?.0);
        Ok(Self {
            pass: inputs::pass(gnn, sources)?,
            x: inputs::of(gnn, sources)?,
            blocks: blocks.into_iter().map(upload).collect::<Result<_>>()?,
        })
    }

    /// That of whole graphs, with a hop for each layer of each; or of one neighbourhood that leaves out no row.
    pub fn of_hops(gnn: &Gnn, all: &[(&Amended, &[Hop])]) -> Result<Self> {
        let of_layer = |index: usize| {
            Hop::block(
                all.iter().map(|one| &one.1[index]),
                (gnn.worker.data().graph(), &gnn.config),
            )
        };
        let mut blocks = (0..gnn.config.fanouts.len()).map(of_layer).collect::<Result<Vec<_>>>()?;
        let sources = Vec::from_iter(all.iter().map(|&(view, hops)| (view, &hops[0].sources[..])));
        if gnn.output.is_per_graph {
            let mut offsets = vec![0];
            sources.iter().for_each(|(_, nodes)| {
                offsets.push(offsets[offsets.len() - 1] + nodes.len() as u32)
            });
            blocks.push(Block::of_graphs(&offsets, &vec![NodeId::default(); all.len()])?);
        }
        Self::new(gnn, &sources, blocks)
    }

    /// The model's outputs, in f32.
    pub fn outputs(&self, gnn: &Gnn) -> Result<Tensor> {
        self.outputs_with(gnn, &self.blocks, &self.x)
    }

    /// The same for other `blocks` and `x` over the same nodes.
    pub fn outputs_with(&self, gnn: &Gnn, blocks: &[Block], x: &Tensor) -> Result<Tensor> {
        let model = gnn.model.as_network().map_or(&*gnn.model, |network| network as &dyn Model);
        Ok(model.forward(&self.pass, blocks, x)?.f_to_kind(Kind::Float)?)
    }
}
