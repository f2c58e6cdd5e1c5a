//! The feature table where a GPU can read it.

use std::cmp::Reverse;
use std::ops::Range;

use nhop_cuda::{Buffer, Grid, Program, args};
use nhop_graph::{Array, Features, Graph, Storage};
use nhop_models::Accelerator;
use nhop_sampler::cuda::PADDING;
use nhop_torch::tch::{Kind, Tensor};

use crate::{Result, TrainError};

/// The loader's kernels.
pub static PROGRAM: Program = Program::new("loader", &[include_str!("gather.cu")]);

/// Features on the device, or pinned in host memory with the hottest rows cached on the device.
#[derive(Clone, Debug)]
pub(crate) struct GpuFeatures {
    gpu: Accelerator,
    table: Buffer,
    storage: Storage,
    on_device: bool,
    width: usize,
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

fn dense(features: &Features) -> Result<Array<u8>> {
    features.bytes().ok_or(TrainError::Missing("dense features for a GPU to read"))
}

impl GpuFeatures {
    fn new(gpu: &Accelerator, features: &Features, table: Buffer, on_device: bool) -> Self {
        Self {
            gpu: gpu.clone(),
            table,
            on_device,
            storage: features.storage(),
            width: features.width(),
            cache: Buffer::default(),
            slots: Buffer::default(),
        }
    }

    pub fn upload(gpu: &Accelerator, features: &Features) -> Result<Self> {
        Ok(Self::new(gpu, features, gpu.stream()?.upload(&dense(features)?)?, true))
    }

    pub fn pin(gpu: &Accelerator, features: &Features) -> Result<Self> {
        Ok(Self::new(gpu, features, gpu.gpu().pin(dense(features)?)?, false))
    }

    /// Keeps `rows` rows on the device.
    pub fn cache(&mut self, graph: &Graph, rows: usize) -> Result<()> {
        if rows == 0 {
            return Ok(());
        }
        let (nodes, stream) = (hottest(graph, 0..graph.node_count(), rows)?, self.gpu.stream()?);
        let cache = self.gpu.gpu().allocate::<f32>(nodes.len() * self.width)?;
        // SAFETY: these are nodes of the graph.
        unsafe {
            self.gather_into(
                &self.gpu.tensor(&stream.upload(&nodes)?, Kind::Int)?,
                &self.gpu.tensor(&cache, Kind::Float)?,
            )
        }?;
        let mut slots = vec![PADDING; graph.node_count()];
        (0..).zip(nodes).for_each(|(slot, node)| slots[node as usize] = slot);
        (self.cache, self.slots) = (cache, stream.upload(&slots)?);
        Ok(())
    }

    /// The whole table, if it is in the device's own memory as f32.
    pub fn in_place(&self) -> Result<Option<Tensor>> {
        let table =
            || Ok(self.gpu.tensor(&self.table, Kind::Float)?.f_view([-1, self.width as i64])?);
        (self.on_device && self.storage == Storage::F32).then(table).transpose()
    }

    /// The rows of `nodes`.
    ///
    /// # Safety
    /// `nodes` must be an `i32` vector of the graph's nodes and `PADDING`.
    pub unsafe fn gather(&self, nodes: &Tensor) -> Result<Tensor> {
        let rows = Tensor::f_empty(
            [nodes.numel() as i64, self.width as i64],
            (Kind::Float, self.gpu.device()),
        )?;
        // SAFETY: guaranteed by the caller.
        unsafe { self.gather_into(nodes, &rows) }.map(|()| rows)
    }

    /// # Safety
    /// As for [`gather`](Self::gather); `rows` must have room for them.
    unsafe fn gather_into(&self, nodes: &Tensor, rows: &Tensor) -> Result<()> {
        let (count, [table, cache, slots]) =
            (nodes.numel(), [&self.table, &self.cache, &self.slots].map(Buffer::span));
        let args = args![
            table,
            self.storage as u32,
            cache,
            slots,
            self.width,
            self.gpu.span(nodes),
            count,
            self.gpu.span(rows)
        ];
        // SAFETY: the table has a row and `slots` an entry for every node, and the caller vouches
        // for the rest.
        Ok(unsafe { self.gpu.stream()?.launch(&PROGRAM, "gather_rows", Grid::warps(count), args) }?)
    }
}

#[cfg(test)]
mod tests {
    use nhop_cuda::{Emulation, Gpu};
    use nhop_graph::GraphBuilder;

    use super::*;

    #[test]
    fn the_hottest_rows_come_from_the_cache_and_the_rest_from_the_host() {
        let gpu = Accelerator::new(Gpu::emulate(Emulation::default())).unwrap();
        let graph = GraphBuilder::new(4, &[3, 3, 3, 1, 1, 0], &[0, 1, 2, 0, 2, 1]).build().unwrap();
        let table =
            Features::new((0..4 * 37).map(|index| index as f32).collect::<Vec<_>>(), 37).unwrap();
        let mut features = GpuFeatures::pin(&gpu, &table).unwrap();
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
