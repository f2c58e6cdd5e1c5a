//! The edges that one layer aggregates over, as tensors.

mod edges;
mod masks;
mod means;
mod trees;

use std::convert::Infallible;
use std::sync::Arc;

use bytemuck::Pod;
use nhop_graph::{Graph, NodeId};
use nhop_sampler::Sample;
use nhop_sampler::cuda::GpuBlock;

use crate::tch::{Device, Kind, Tensor};
use crate::uses::Uses;
use crate::{Accelerator, ModelError, Result};

/// The edges of one layer, grouped by destination. A layer maps a matrix with a row per source to
/// one with a row per destination.
///
/// The constructors check every index, so that operators need not.
#[derive(Debug)]
pub struct Block {
    pub(crate) offsets: Tensor,
    pub(crate) sources: Tensor,
    /// The row of each destination among the sources; without it, they are the first ones.
    pub(crate) own_rows: Option<Tensor>,
    pub(crate) nodes: Tensor,
    /// The node of each source row; without it, row `i` is node `i`.
    pub(crate) source_nodes: Option<Tensor>,
    pub(crate) source_count: usize,
    /// The relation of each edge: `u16` in a tensor of `i16`.
    pub(crate) relations: Option<Tensor>,
    /// The id of each edge, as `i64`.
    pub(crate) edge_ids: Option<Tensor>,
    pub(crate) edge_features: Option<Tensor>,
    pub(crate) edge_weights: Option<Tensor>,
    /// For each source, the row of the layer's input that it is, and a factor on that.
    pub(crate) masks: Option<[Tensor; 2]>,
    /// For each node of the graph, the mean of the input's rows of all its neighbours.
    pub(crate) neighbor_means: Option<Tensor>,
    /// If they have been found ahead.
    pub(crate) uses: Option<Arc<Uses>>,
    /// Every edge's relation is below this.
    pub(crate) relation_bound: usize,
    /// No destination has more edges.
    pub(crate) max_degree: usize,
    pub(crate) overlap: Overlap,
}

/// Where a block's destinations may occur a second time, which batch norm must know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overlap {
    /// In the block itself, or on other ranks.
    Unknown,
    /// Only on other ranks, all of whose blocks are padded to the same number of destinations.
    AcrossRanks,
    /// Nowhere.
    None,
}

fn max_degree(offsets: &[u32]) -> usize {
    offsets.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0) as usize
}

fn relation_bound(relations: Option<&[u16]>) -> usize {
    relations.and_then(|all| all.iter().max()).map_or(1, |&last| usize::from(last) + 1)
}

/// A copy of a [`Block`] on the host, without the edges that only pad it.
pub(crate) struct HostBlock {
    pub offsets: Vec<u32>,
    pub sources: Vec<u32>,
    pub own_rows: Vec<u32>,
    pub nodes: Vec<u32>,
    relations: Vec<u16>,
}

impl HostBlock {
    #[inline]
    pub fn relation(&self, edge: usize) -> usize {
        self.relations.get(edge).map_or(0, |&relation| relation.into())
    }

    pub fn check_relations(&self, count: usize) -> Result<()> {
        match self.relations.iter().max().map_or(0, |&last| usize::from(last)) {
            last if last < count => Ok(()),
            last => Err(ModelError::mismatch("an edge's relation", last, format!("below {count}"))),
        }
    }
}

pub(crate) fn host_ids(ids: &Tensor) -> Result<Vec<u32>> {
    Ok(bytemuck::cast_vec(Vec::<i32>::try_from(ids.f_to_device(Device::Cpu)?)?))
}

fn relation_tensor(relations: Option<&[u16]>) -> Result<Option<Tensor>> {
    Ok(relations.map(|all| Tensor::f_from_slice::<i16>(bytemuck::cast_slice(all))).transpose()?)
}

/// Ids are `u32` in tensors of `i32`, the nearest kind that libtorch has.
pub(crate) fn id_tensor<T: Pod>(ids: &[T]) -> Result<Tensor> {
    Ok(Tensor::f_from_slice::<i32>(bytemuck::cast_slice(ids))?)
}

fn unsigned(ids: &Tensor) -> Result<Tensor> {
    Ok(ids.f_to_kind(Kind::Int64)?.f_bitwise_and(i64::from(u32::MAX))?)
}

/// The rows `ids` of `table`. Padding gets the last row, whose value is as good as any.
pub(crate) fn select(table: &Tensor, ids: &Tensor) -> Result<Tensor> {
    Ok(table.f_index_select(0, &unsigned(ids)?.f_clamp_max(table.size()[0] - 1)?)?)
}

impl Block {
    /// Destination `i` is source `i`, and has in-edges from `sources[offsets[i]..offsets[i + 1]]`.
    pub fn new(offsets: &[u32], sources: &[u32], source_count: usize) -> Result<Self> {
        let rows: Vec<_> = (0..offsets.len().saturating_sub(1) as u32).collect();
        let block =
            Self::over_table(offsets, sources, source_count, &rows, bytemuck::cast_slice(&rows))?;
        Ok(Self { own_rows: None, ..block })
    }

    /// A block that reads a larger table in place: destination `i` is the graph's node `nodes[i]`
    /// and the table's row `own_rows[i]`.
    pub fn over_table(
        offsets: &[u32],
        sources: &[u32],
        source_count: usize,
        own_rows: &[u32],
        nodes: &[NodeId],
    ) -> Result<Self> {
        let ends = (offsets.first(), offsets.last().map(|&end| end as usize));
        if ends != (Some(&0), Some(sources.len())) || !offsets.is_sorted() {
            return Err(ModelError::BadBlock(
                "its offsets must rise from 0 to the number of edges",
            ));
        }
        if own_rows.len() + 1 != offsets.len() || nodes.len() != own_rows.len() {
            return Err(ModelError::BadBlock("it needs one row and one node per destination"));
        }
        let bound = u32::try_from(source_count).unwrap_or(u32::MAX);
        let is_beyond = |rows: &[u32]| rows.iter().fold(false, |any, &row| any | (row >= bound));
        if is_beyond(sources) || is_beyond(own_rows) {
            return Err(ModelError::BadBlock("it names a row beyond its sources"));
        }
        Ok(Self {
            offsets: id_tensor(offsets)?,
            sources: id_tensor(sources)?,
            own_rows: Some(id_tensor(own_rows)?),
            nodes: id_tensor(nodes)?,
            source_nodes: None,
            source_count,
            relations: None,
            edge_ids: None,
            edge_features: None,
            edge_weights: None,
            masks: None,
            neighbor_means: None,
            uses: None,
            relation_bound: 1,
            max_degree: max_degree(offsets),
            overlap: Overlap::Unknown,
        })
    }

    /// Gives each edge the number of its relation.
    pub fn with_relations(self, relations: &[u16]) -> Result<Self> {
        if relations.len() != self.sources.numel() {
            return Err(ModelError::BadBlock("it needs one relation per edge"));
        }
        Ok(Self {
            relations: relation_tensor(Some(relations))?
                .map(|all| all.f_to_device(self.sources.device()))
                .transpose()?,
            relation_bound: relation_bound(Some(relations)),
            ..self
        })
    }

    /// Says which node of the graph each source row is, by `i32` ids on the block's device. Without this, row `i` is
    /// node `i`.
    pub fn with_source_nodes(self, nodes: &Tensor) -> Result<Self> {
        let is_right = nodes.kind() == Kind::Int && nodes.device() == self.sources.device();
        if !is_right || nodes.size() != [self.source_count as i64] || !nodes.is_contiguous() {
            return Err(ModelError::BadBlock("it needs one i32 node per source, on its device"));
        }
        Ok(Self { source_nodes: Some(nodes.f_detach()?), ..self })
    }

    /// Gathers rows into graphs: `graphs[i]` has the rows `offsets[i]..offsets[i + 1]`, at least one.
    pub fn of_graphs(offsets: &[u32], graphs: &[NodeId]) -> Result<Self> {
        let rows = Vec::from_iter(0..offsets.last().copied().unwrap_or(0));
        Self::over_table(offsets, &rows, rows.len(), &vec![0; graphs.len()], graphs)
    }

    /// All edges of `graph`, for a layer that maps a row per node to a row per node.
    pub fn of_graph(graph: &Graph) -> Result<Self> {
        let offsets = graph.offsets().iter().map(|&end| i32::try_from(end).map(|end| end as u32));
        let offsets = offsets
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| ModelError::BadBlock("it has 2^31 edges or more"))?;
        let block = Self::new(&offsets, bytemuck::cast_slice(graph.sources()), graph.node_count())?;
        match graph.relations() {
            Some(relations) => block.with_relations(relations),
            None => Ok(block),
        }
    }

    /// The blocks of `sample`, input layer first. If its last hop was not relabelled, the first
    /// block reads the whole feature table in place.
    pub fn from_sample(sample: &Sample) -> Result<Vec<Self>> {
        let nodes = id_tensor(sample.nodes())?;
        let first = |count: usize| nodes.f_narrow(0, 0, count as i64);
        let mut blocks = Vec::new();
        if let Some(hop) = sample.last_hop() {
            blocks
                .push(Self { own_rows: Some(nodes.shallow_clone()), ..Self::of_hop(hop, &nodes)? });
        }
        for hop in sample.blocks().iter().rev() {
            let source_nodes = Some(first(hop.source_count())?);
            blocks.push(Self {
                source_nodes,
                ..Self::of_hop(hop, &first(hop.destination_count())?)?
            });
        }
        Ok(blocks)
    }

    fn of_hop<Id: Pod>(hop: &nhop_sampler::Block<Id>, nodes: &Tensor) -> Result<Self> {
        Ok(Self {
            offsets: id_tensor(hop.offsets())?,
            sources: id_tensor(hop.sources())?,
            own_rows: None,
            nodes: nodes.shallow_clone(),
            source_nodes: None,
            source_count: hop.source_count(),
            relations: relation_tensor(hop.relations())?,
            edge_ids: hop
                .edge_ids()
                .map(|ids| Tensor::f_from_slice::<i64>(bytemuck::cast_slice(ids)))
                .transpose()?,
            edge_features: None,
            edge_weights: None,
            masks: None,
            neighbor_means: None,
            uses: None,
            relation_bound: relation_bound(hop.relations()),
            max_degree: max_degree(hop.offsets()),
            overlap: Overlap::Unknown,
        })
    }

    /// A hop that was sampled on `gpu`, without a copy. Its counts include the padding.
    ///
    /// # Safety
    /// The block must not be used once the sampler has drawn another batch.
    pub unsafe fn from_gpu(gpu: &Accelerator, hop: &GpuBlock) -> Result<Self> {
        let ids = |buffer| gpu.tensor(buffer, Kind::Int);
        let lists = [ids(&hop.offsets)?, ids(&hop.sources)?, ids(&hop.nodes)?];
        let relations =
            hop.relations.as_ref().map(|all| gpu.tensor(all, Kind::Int16)).transpose()?;
        // SAFETY: the sampler has made a block of them, and the caller vouches that it still is one.
        let block = unsafe {
            Self::from_tensors(
                lists,
                hop.source_count,
                relations.map(|all| (all, hop.relation_count)),
            )
        };
        let source_nodes = hop.source_nodes.as_ref().map(ids).transpose()?;
        let own_rows = source_nodes.is_none().then(|| block.nodes.shallow_clone());
        let edge_ids = hop.edge_ids.as_ref().map(|ids| gpu.tensor(ids, Kind::Int64)).transpose()?;
        Ok(Self { own_rows, source_nodes, edge_ids, max_degree: hop.max_degree, ..block })
    }

    /// A block over a table with a row for each node, from `i32` vectors that stay where they are. It may
    /// have `relations`, as `i16`, and their number.
    ///
    /// # Safety
    /// The vectors must be contiguous, with one more offset than there are nodes. Whenever the block is used,
    /// the offsets must rise from 0 to at most the number of sources, and the edges before the last offset
    /// must have sources below `source_count` and relations below their number.
    pub unsafe fn from_tensors(
        [offsets, sources, nodes]: [Tensor; 3],
        source_count: usize,
        relations: Option<(Tensor, usize)>,
    ) -> Self {
        Self {
            max_degree: sources.numel(),
            offsets,
            sources,
            own_rows: Some(nodes.shallow_clone()),
            nodes,
            source_nodes: None,
            source_count,
            relation_bound: relations.as_ref().map_or(1, |(_, count)| *count),
            relations: relations.map(|(all, _)| all),
            edge_ids: None,
            edge_features: None,
            edge_weights: None,
            masks: None,
            neighbor_means: None,
            uses: None,
            overlap: Overlap::Unknown,
        }
    }

    /// Says where its destinations may occur again. The default is [`Overlap::Unknown`].
    #[must_use]
    pub fn with_overlap(self, overlap: Overlap) -> Self {
        Self { overlap, ..self }
    }

    /// Does once, for a block that will serve many steps on the CPU, what each backward pass would do again.
    pub fn for_reuse(self) -> Result<Self> {
        let HostBlock { offsets, sources, own_rows, .. } = self.to_host()?;
        if own_rows.iter().any(|&row| row as usize >= self.source_count) {
            return Ok(self);
        }
        let uses = Uses::new(&offsets, &sources, Some(&own_rows), self.source_count);
        // Listed on this thread, rather than in a serial part of the step.
        uses.destinations();
        Ok(Self { uses: Some(uses.into()), ..self })
    }

    /// A copy on `device`.
    pub fn to_device(&self, device: Device) -> Result<Self> {
        // SAFETY: a copy has the same values.
        unsafe { self.map_tensors(|tensor| Ok(tensor.f_to_device(device)?)) }
    }

    /// The block with each of its tensors replaced by `replace(tensor)`, always in the same order.
    ///
    /// # Safety
    /// Whenever the result is used, each replacement must hold the values of its original.
    pub unsafe fn map_tensors<E>(
        &self,
        mut replace: impl FnMut(&Tensor) -> Result<Tensor, E>,
    ) -> Result<Self, E> {
        Ok(Self {
            offsets: replace(&self.offsets)?,
            sources: replace(&self.sources)?,
            own_rows: self.own_rows.as_ref().map(&mut replace).transpose()?,
            nodes: replace(&self.nodes)?,
            source_nodes: self.source_nodes.as_ref().map(&mut replace).transpose()?,
            source_count: self.source_count,
            relations: self.relations.as_ref().map(&mut replace).transpose()?,
            edge_ids: self.edge_ids.as_ref().map(&mut replace).transpose()?,
            edge_features: self.edge_features.as_ref().map(&mut replace).transpose()?,
            edge_weights: self.edge_weights.as_ref().map(&mut replace).transpose()?,
            masks: match &self.masks {
                Some([rows, factors]) => Some([replace(rows)?, replace(factors)?]),
                None => None,
            },
            neighbor_means: self.neighbor_means.as_ref().map(&mut replace).transpose()?,
            uses: self.uses.clone(),
            ..*self
        })
    }

    pub(crate) fn to_host(&self) -> Result<HostBlock> {
        let (offsets, nodes) = (host_ids(&self.offsets)?, host_ids(&self.nodes)?);
        let real = |all: &Tensor| {
            all.f_narrow(0, 0, offsets[nodes.len()].into())?.f_to_device(Device::Cpu)
        };
        let relations =
            self.relations.as_ref().map(|all| Vec::<i16>::try_from(real(all)?)).transpose()?;
        Ok(HostBlock {
            sources: host_ids(&real(&self.sources)?)?,
            own_rows: self
                .own_rows
                .as_ref()
                .map_or_else(|| Ok((0..nodes.len() as u32).collect()), host_ids)?,
            relations: bytemuck::cast_vec(relations.unwrap_or_default()),
            offsets,
            nodes,
        })
    }

    /// `copies` of the block side by side, each over its own copy of the sources.
    pub fn repeated(&self, copies: usize) -> Result<Self> {
        let (host, device) = (self.to_host()?, self.sources.device());
        if self.masks.is_some() {
            return Err(ModelError::BadBlock("it must be repeated before it is masked"));
        }
        if copies * host.sources.len().max(self.source_count) > i32::MAX as usize {
            return Err(ModelError::BadBlock("with the batch, it has 2^31 edges or sources"));
        }
        let shifted = |ids: &[u32], step: usize| {
            let copy =
                |copy: usize| ids.iter().map(move |id| id.saturating_add((copy * step) as u32));
            Vec::from_iter((0..copies).flat_map(copy))
        };
        let source_nodes = self
            .source_nodes
            .as_ref()
            .map_or_else(|| Ok((0..self.source_count as u32).collect()), host_ids)?;
        let tiled = |values: &Option<Tensor>| {
            let real = values.as_ref().map(|all| all.f_narrow(0, 0, host.sources.len() as i64));
            real.map(|real| Tensor::f_cat(&vec![&real?; copies], 0)).transpose()
        };
        let block = Self {
            edge_features: tiled(&self.edge_features)?,
            edge_weights: tiled(&self.edge_weights)?,
            masks: None,
            neighbor_means: None,
            uses: None,
            offsets: id_tensor(
                &[vec![0], shifted(&host.offsets[1..], host.sources.len())].concat(),
            )?,
            sources: id_tensor(&shifted(&host.sources, self.source_count))?,
            own_rows: Some(id_tensor(&shifted(&host.own_rows, self.source_count))?),
            nodes: id_tensor(&host.nodes.repeat(copies))?,
            source_nodes: Some(id_tensor(&source_nodes.repeat(copies))?),
            source_count: copies * self.source_count,
            relations: relation_tensor(
                self.relations.as_ref().map(|_| host.relations.repeat(copies)).as_deref(),
            )?,
            edge_ids: self.edge_ids()?.map(|ids| ids.f_repeat([copies as i64])).transpose()?,
            overlap: Overlap::Unknown,
            ..*self
        };
        block.to_device(device)
    }

    /// The number of destinations.
    pub fn destination_count(&self) -> usize {
        self.nodes.numel()
    }

    /// The number of rows that the layer's input must have.
    pub fn source_count(&self) -> usize {
        self.source_count
    }

    /// The graph's node of each destination, as `i64`. Padding is `u32::MAX`.
    pub fn destination_nodes(&self) -> Result<Tensor> {
        unsigned(&self.nodes)
    }

    /// The graph's node of each source row, likewise.
    pub fn source_nodes(&self) -> Result<Tensor> {
        let all = || Tensor::f_arange(self.source_count as i64, (Kind::Int64, self.nodes.device()));
        self.source_nodes.as_ref().map_or_else(|| Ok(all()?), unsigned)
    }

    /// From a table with a row per node of the graph, the destinations' rows.
    pub fn of_destinations(&self, table: &Tensor) -> Result<Tensor> {
        select(table, &self.nodes)
    }

    /// From a table with a row per node of the graph, the sources' rows.
    pub fn of_sources(&self, table: &Tensor) -> Result<Tensor> {
        match &self.source_nodes {
            Some(nodes) => select(table, nodes),
            None => Ok(table.f_narrow(0, 0, self.source_count as i64)?),
        }
    }

    /// The destinations' own rows of `x`.
    pub fn own_rows(&self, x: &Tensor) -> Result<Tensor> {
        Ok(match &self.own_rows {
            Some(rows) => select(x, rows)?,
            None => first_rows(x, self.destination_count())?,
        })
    }
}

/// The first `count` rows of `x`. If that is all, the backward pass has nothing to pad.
pub(crate) fn first_rows(x: &Tensor, count: usize) -> Result<Tensor> {
    Ok(if x.size().first() == Some(&(count as i64)) {
        x.shallow_clone()
    } else {
        x.f_narrow(0, 0, count as i64)?
    })
}

impl Clone for Block {
    fn clone(&self) -> Self {
        // SAFETY: the replacements are the originals.
        let Ok(block) =
            unsafe { self.map_tensors::<Infallible>(|tensor| Ok(tensor.shallow_clone())) };
        block
    }
}
