//! What a block knows of each of its edges.

use super::{Block, unsigned};
use crate::tch::{Kind, Tensor};
use crate::{ModelError, Result};

impl Block {
    /// The number of edges, without padding. Waits for the GPU, if the block is on one.
    pub fn count_edges(&self) -> Result<usize> {
        Ok(self.offsets.f_int64_value(&[-1])? as usize)
    }

    /// The edges as in PyG: a row of source rows above one of destination rows. Like the two methods after it, this
    /// makes a copy without padding, and waits for a GPU.
    pub fn edge_index(&self) -> Result<Tensor> {
        let degrees = self.offsets.f_diff::<Tensor>(1, 0, None, None)?.f_to_kind(Kind::Int64)?;
        let destinations = Tensor::f_repeat_interleave(&degrees, None)?;
        Ok(Tensor::f_stack(&[unsigned(&self.real_edges(&self.sources)?)?, destinations], 0)?)
    }

    /// The relation of each edge as `i64`, if the graph has relations.
    pub fn edge_relations(&self) -> Result<Option<Tensor>> {
        let widen =
            |all| Ok(self.real_edges(all)?.f_to_kind(Kind::Int64)?.f_bitwise_and(0xffff)?);
        self.relations.as_ref().map(widen).transpose()
    }

    /// The id of each edge in the graph as `i64`, if the sampler was [asked](nhop_sampler::Sampling::edge_ids).
    pub fn edge_ids(&self) -> Result<Option<Tensor>> {
        self.edge_ids.as_ref().map(|all| Ok(self.real_edges(all)?.copy())).transpose()
    }

    fn real_edges(&self, all: &Tensor) -> Result<Tensor> {
        Ok(all.f_narrow(0, 0, self.count_edges()? as i64)?)
    }

    /// `values` as constants with a row for each edge, padding included, of `dimensions` axes.
    fn for_each_edge(&self, values: &Tensor, dimensions: usize) -> Result<Option<Tensor>> {
        let size = values.size();
        if size.len() != dimensions
            || size[0] != self.sources.numel() as i64
            || size[1..].contains(&0)
            || values.device() != self.sources.device()
        {
            return Err(ModelError::BadBlock(
                "it needs features or a weight for each edge, on its device",
            ));
        }
        Ok(Some(values.f_detach()?.f_to_kind(Kind::Float)?.f_contiguous()?))
    }

    /// Gives each edge a row of `features`, for the layers that were built to read them.
    pub fn with_edge_features(self, features: &Tensor) -> Result<Self> {
        Ok(Self { edge_features: self.for_each_edge(features, 2)?, ..self })
    }

    /// What was given to [`with_edge_features`](Self::with_edge_features).
    pub fn edge_features(&self) -> Option<&Tensor> {
        self.edge_features.as_ref()
    }

    /// Gives each edge one of `weights`, none of which may be negative. They scale the messages of
    /// [`Sage`](crate::Sage), [`Gcn`](crate::Gcn), [`Gin`](crate::Gin) and [`EdgeGat`](crate::EdgeGat).
    pub fn with_edge_weights(self, weights: &Tensor) -> Result<Self> {
        Ok(Self { edge_weights: self.for_each_edge(weights, 1)?, ..self })
    }

    /// From a `table` with a row for each edge of the graph and at least one, those of the block's edges, which must
    /// have [ids](nhop_sampler::Sampling::edge_ids). Padding gets any row. Does not wait for a GPU.
    pub fn of_edges(&self, table: &Tensor) -> Result<Tensor> {
        let ids = self.edge_ids.as_ref().ok_or(ModelError::BadBlock("its edges have no ids"))?;
        Ok(table
            .f_index_select(0, &ids.f_clamp(0, table.size().first().map_or(0, |rows| rows - 1))?)?)
    }

    /// The same edges over a matrix with a row for each of them. The destinations have no rows there, so nothing
    /// may be differentiated through it.
    pub(crate) fn over_edges(&self) -> Result<Self> {
        let count = self.sources.numel();
        let sources = Tensor::f_arange(count as i64, (Kind::Int, self.sources.device()))?;
        Ok(Self {
            sources,
            source_count: count,
            own_rows: None,
            source_nodes: None,
            uses: None,
            ..self.clone()
        })
    }
}
