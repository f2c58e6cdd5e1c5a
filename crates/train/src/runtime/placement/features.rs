//! The tables of features where a GPU can read them.

use std::cmp::Reverse;
use std::ops::Range;

use nhop_cuda::{Buffer, Grid, Span, Stream, args};
use nhop_graph::{Dataset, Graph, NodeType, Storage};
use nhop_models::Accelerator;
use nhop_sampler::cuda::PADDING;
use nhop_torch::tch::{Kind, Tensor};

use super::SparseTable;
use super::kernels::{PROGRAM, table_arguments};
use crate::{Result, TrainError};

/// The blocks that read over the bus. That many keep it full, and leave the rest of the GPU to the step that
/// runs meanwhile.
const FETCHING_BLOCKS: usize = 128;

#[derive(Clone, Debug)]
enum Values {
    /// `owner` is empty where `memory` is a tensor's.
    Dense {
        memory: Span,
        storage: Storage,
        owner: Buffer,
    },
    Sparse(SparseTable),
}

/// The features of one type of node.
#[derive(Clone, Debug)]
struct Table {
    nodes: Range<usize>,
    width: usize,
    values: Values,
}

/// Features on the device, or pinned in host memory with the hottest rows cached on the device. Sparse ones
/// are always on the device.
#[derive(Clone, Debug)]
pub(crate) struct GpuFeatures {
    gpu: Accelerator,
    /// One for each type of node.
    tables: Vec<Option<Table>>,
    on_device: bool,
    cache: Buffer,
    /// Each node's row in the cache, or `PADDING`. Empty without a cache.
    slots: Buffer,
}

/// Of the nodes `among`, counted from their first, the `count` with the most out-edges, which are the
/// ones most often sampled.
pub(crate) fn hottest(graph: &Graph, among: Range<usize>, count: usize) -> Result<Vec<u32>> {
    if count == 0 {
        return Ok(Vec::new());
    }
    let mut uses = vec![0u32; among.len()];
    for source in graph.sources().iter() {
        if let Some(uses) = uses.get_mut(source.index().wrapping_sub(among.start)) {
            *uses = uses.saturating_add(1);
        }
    }
    let mut nodes: Vec<_> = (0..among.len() as u32).collect();
    if count < nodes.len() {
        nodes.select_nth_unstable_by_key(count, |&node| (Reverse(uses[node as usize]), node));
        nodes.truncate(count);
    }
    Ok(nodes)
}

impl Table {
    /// Queues reading the rows of `nodes` into `rows`, on at most `blocks` blocks.
    ///
    /// # Safety
    /// `nodes` must hold nodes of the graph and padding, `rows` have room for them, and `cache` be null or
    /// a cache of this width with its slots. All must stay valid until the work has run.
    unsafe fn gather(
        &self,
        (stream, blocks): (&Stream, usize),
        [nodes, rows]: [Span; 2],
        clears: bool,
        cache: [Span; 2],
    ) -> Result<()> {
        let (kernel, table) = match &self.values {
            Values::Dense { memory, storage, .. } => {
                ("gather_rows", args![*memory, *storage as u32, cache[0], cache[1]].to_vec())
            }
            Values::Sparse(table) => ("gather_sparse_rows", table.arguments().to_vec()),
        };
        let args =
            [&table_arguments(nodes, &self.nodes)[..], args![clears, self.width, rows], &table]
                .concat();
        // A block has eight warps.
        let grid = Grid::blocks((nodes.bytes() / size_of::<u32>()).div_ceil(8).min(blocks));
        // SAFETY: the table has a row for each of its nodes, and the caller vouches for the rest.
        Ok(unsafe { stream.launch(&PROGRAM, kernel, grid, &args) }?)
    }
}

/// Sets those `rows` whose `nodes` are in `range` to their rows of `table`, and if `clears` the others to zero.
///
/// # Safety
/// `table` must be f32 with a row for each node in `range`, and `rows` as wide with one for each of `nodes`.
pub(crate) unsafe fn gather_from(
    gpu: &Accelerator,
    (table, range): (&Tensor, &Range<usize>),
    nodes: &Tensor,
    rows: &Tensor,
    clears: bool,
) -> Result<()> {
    let values =
        Values::Dense { memory: gpu.span(table), storage: Storage::F32, owner: Buffer::default() };
    let table = Table { nodes: range.clone(), width: rows.size2()?.1 as usize, values };
    let lists = [gpu.span(nodes), gpu.span(rows)];
    // SAFETY: guaranteed by the caller. libtorch reuses a tensor's memory only in this stream's order.
    unsafe { table.gather((&gpu.stream()?, usize::MAX), lists, clears, [Span::default(); 2]) }
}

impl GpuFeatures {
    /// The features of every type of `data` that has any: copied if they are to be `on_device`, and else pinned.
    pub fn new(gpu: &Accelerator, data: &Dataset, on_device: bool) -> Result<Self> {
        let stream = gpu.stream()?;
        let table = |node_type: &NodeType| -> Result<_> {
            let Some(features) = node_type.features() else { return Ok(None) };
            let (nodes, width) = (node_type.range(), features.width());
            let values = match features.bytes() {
                Some(bytes) => {
                    let owner =
                        if on_device { stream.upload(&bytes) } else { gpu.gpu().pin(bytes) }?;
                    Values::Dense { memory: owner.span(), storage: features.storage(), owner }
                }
                None => Values::Sparse(SparseTable::upload(
                    &stream,
                    (features, node_type.range()),
                    (width, Some),
                    |_, _| (),
                )?),
            };
            Ok(Some(Table { nodes, width, values }))
        };
        let tables = data.node_types().iter().map(table).collect::<Result<_>>()?;
        Ok(Self {
            gpu: gpu.clone(),
            tables,
            on_device,
            cache: Buffer::default(),
            slots: Buffer::default(),
        })
    }

    /// The width of the first type's features.
    pub fn width(&self) -> usize {
        self.tables.iter().flatten().next().map_or(0, |table| table.width)
    }

    /// Keeps `rows` rows on the device.
    pub fn cache(&mut self, graph: &Graph, rows: usize) -> Result<()> {
        if rows == 0 {
            return Ok(());
        }
        let (nodes, stream) = (hottest(graph, 0..graph.node_count(), rows)?, self.gpu.stream()?);
        let cache = self.gpu.gpu().allocate::<f32>(nodes.len() * self.width())?;
        // SAFETY: these are nodes of the graph, and buffers outlive the work queued on them.
        unsafe { self.gather_into(&stream, stream.upload(&nodes)?.span(), cache.span()) }?;
        let mut slots = vec![PADDING; graph.node_count()];
        (0..).zip(nodes).for_each(|(slot, node)| slots[node as usize] = slot);
        (self.cache, self.slots) = (cache, stream.upload(&slots)?);
        Ok(())
    }

    /// All rows, if they are one f32 table in the device's own memory.
    pub fn in_place(&self) -> Result<Option<Tensor>> {
        match &self.tables[..] {
            [
                Some(Table {
                    width,
                    values: Values::Dense { storage: Storage::F32, owner: table, .. },
                    ..
                }),
            ] if self.on_device => {
                Ok(Some(self.gpu.tensor(table, Kind::Float)?.f_view([-1, *width as i64])?))
            }
            _ => Ok(None),
        }
    }

    fn rows_for(&self, nodes: &Tensor, width: usize) -> Result<Tensor> {
        Ok(Tensor::f_empty([nodes.numel() as i64, width as i64], (Kind::Float, self.gpu.device()))?)
    }

    fn blocks(&self) -> usize {
        if self.on_device { usize::MAX } else { FETCHING_BLOCKS }
    }

    /// The rows of `nodes`, where all types have features of one width.
    ///
    /// # Safety
    /// `nodes` must be an `i32` vector of the graph's nodes and `PADDING`.
    pub unsafe fn gather(&self, nodes: &Tensor) -> Result<Tensor> {
        let rows = self.rows_for(nodes, self.width())?;
        // SAFETY: guaranteed by the caller. libtorch reuses a tensor's memory only in this stream's order.
        unsafe {
            self.gather_into(&self.gpu.stream()?, self.gpu.span(nodes), self.gpu.span(&rows))
        }?;
        Ok(rows)
    }

    /// As [`gather`](Self::gather), on `stream`.
    ///
    /// # Safety
    /// As there; `rows` must have room for them, and both stay valid until the work has run.
    pub unsafe fn gather_into(&self, stream: &Stream, nodes: Span, rows: Span) -> Result<()> {
        for (index, table) in self.tables.iter().enumerate() {
            let table = table.as_ref().filter(|table| table.width == self.width());
            let table = table.ok_or(TrainError::Missing("features of one width for all nodes"))?;
            let cache = [self.cache.span(), self.slots.span()];
            // SAFETY: the cache is of this width, and the caller vouches for the rest.
            unsafe { table.gather((stream, self.blocks()), [nodes, rows], index == 0, cache) }?;
        }
        Ok(())
    }

    /// The rows of those `nodes` that are of type `index`, and zeros for the others.
    ///
    /// # Safety
    /// As for [`gather`](Self::gather).
    pub unsafe fn gather_type(&self, index: usize, nodes: &Tensor) -> Result<Tensor> {
        let table = self.tables[index]
            .as_ref()
            .ok_or(TrainError::Missing("features for this type of node"))?;
        let (rows, stream) = (self.rows_for(nodes, table.width)?, self.gpu.stream()?);
        let lists = [self.gpu.span(nodes), self.gpu.span(&rows)];
        // SAFETY: guaranteed by the caller. libtorch reuses a tensor's memory only in this stream's order.
        unsafe { table.gather((&stream, usize::MAX), lists, true, [Span::default(); 2]) }?;
        Ok(rows)
    }
}

#[cfg(test)]
mod tests {
    use nhop_cuda::{Emulation, Gpu};
    use nhop_graph::{Features, GraphBuilder};

    use super::*;

    #[test]
    fn the_hottest_rows_come_from_the_cache_and_the_rest_from_the_host() {
        let gpu = Accelerator::new(Gpu::emulate(Emulation::default())).unwrap();
        let graph = GraphBuilder::new(4, &[3, 3, 3, 1, 1, 0], &[0, 1, 2, 0, 2, 1]).build().unwrap();
        let table =
            Features::new((0..4 * 37).map(|index| index as f32).collect::<Vec<_>>(), 37).unwrap();
        let data = Dataset::new(graph.clone()).with_features(table.clone()).unwrap();
        let mut features = GpuFeatures::new(&gpu, &data, false).unwrap();
        features.cache(&graph, 2).unwrap();
        // SAFETY: these are nodes of the graph, and padding.
        let gather = || unsafe { features.gather(&Tensor::from_slice(&[0, 1, 2, 3, -1])) }.unwrap();
        assert_eq!(
            Vec::<f32>::try_from(gather().view([-1])).unwrap(),
            [table.values().unwrap(), &[0.0; 37][..]].concat()
        );

        gpu.stream().unwrap().fill(&features.cache, 0).unwrap();
        assert_eq!(
            Vec::<f32>::try_from(gather().select(1, 1)).unwrap(),
            [1.0, 0.0, 75.0, 0.0, 0.0]
        );
    }
}
