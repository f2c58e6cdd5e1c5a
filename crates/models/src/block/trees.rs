//! The blocks of trees that were sampled in time.

use nhop_sampler::Trees;

use super::{Block, Overlap, id_tensor, max_degree, relation_bound, relation_tensor};
use crate::Result;
use crate::tch::{Device, Kind, Tensor};

impl Block {
    /// A block for each hop of `trees`, input layer first. A row keeps its edges in every layer that still needs it.
    /// Its relations are the [bands](Trees::bands). Dropout goes by `names`, which has a number for each row.
    ///
    /// # Panics
    /// If it has too few.
    pub fn from_trees(trees: &Trees, names: &[u32]) -> Result<Vec<Self>> {
        let (names, offsets) =
            (id_tensor(&names[..trees.nodes().len()])?, id_tensor(trees.offsets())?);
        let seeds = trees.rows_at(0).len();
        let sources =
            Tensor::f_arange_start(seeds as i64, names.numel() as i64, (Kind::Int, Device::Cpu))?;
        let bands = trees.bands();
        let relations = relation_tensor(Some(&bands))?;
        let first = |all: &Tensor, count: usize| all.f_narrow(0, 0, count as i64);
        let of_hop = |hop: usize| {
            let (rows, source_count) = (trees.rows_at(hop).end, trees.rows_at(hop + 1).end);
            let edges = source_count - seeds;
            Ok(Self {
                offsets: first(&offsets, rows + 1)?,
                sources: first(&sources, edges)?,
                own_rows: None,
                nodes: first(&names, rows)?,
                source_nodes: Some(first(&names, source_count)?),
                source_count,
                relations: relations.as_ref().map(|all| first(all, edges)).transpose()?,
                edge_ids: None,
                edge_features: None,
                edge_weights: None,
                masks: None,
                neighbor_means: None,
                uses: None,
                relation_bound: relation_bound(Some(&bands[..edges])),
                max_degree: max_degree(&trees.offsets()[..=rows]),
                overlap: Overlap::None,
            })
        };
        (0..trees.hops()).rev().map(of_hop).collect()
    }
}
