//! Launches of `draw.cu`.

use std::sync::Arc;

use nhop_cuda::{Buffer, Grid, Span, Stream, args};
use nhop_graph::{Dataset, Key, Purpose, Split};
use nhop_models::{Accelerator, End};
use nhop_sampler::cuda::{GpuGraph, LinkSeeds};
use nhop_torch::tch::{Kind, Tensor};
use rayon::prelude::*;

use super::negatives::ATTEMPTS;
use super::{FIELDS, LinkDraws};
use crate::data::share::Share;
use crate::{PROGRAM, Result};

/// Fills the slots of batches on a GPU.
#[derive(Debug)]
pub(crate) struct GpuLinkDraws {
    draws: Arc<LinkDraws>,
    data: Dataset,
    graph: GpuGraph,
    type_starts: Buffer,
    /// Those of the largest batch, to which all are padded.
    slots: usize,
}

impl LinkDraws {
    /// What a loading thread gives the GPU: the links of `share`, the position of the first, and the hidden pairs.
    pub fn lists(&self, share: &Share) -> Vec<Vec<u8>> {
        let all = share.data().links(Split::Train);
        let links = Vec::from_iter(share.examples().iter().map(|example| all[example.index()]));
        let position = share.positions().start as u32;
        vec![
            bytemuck::cast_slice(&links).into(),
            position.to_ne_bytes().into(),
            bytemuck::cast_slice(&self.hidden(share)).into(),
        ]
    }
}

impl GpuLinkDraws {
    /// For batches of at most so many `links` of `data`, whose training graph is `graph`.
    pub fn new(
        stream: &Stream,
        draws: &Arc<LinkDraws>,
        (data, graph): (&Dataset, &GpuGraph),
        links: usize,
    ) -> Result<Self> {
        if draws.config.filter_negatives && draws.own_negatives() > 0 {
            // A kernel cannot refuse a link that has no negative.
            let check =
                |&link| draws.negative(data, (link, End::Destination), Key::new(0)).map(drop);
            data.links(Split::Train).par_iter().try_for_each(check)?;
        }
        let ends = data.node_types().iter().map(|nodes| nodes.range().end as u32);
        let type_starts = stream.upload(&Vec::from_iter([0].into_iter().chain(ends)))?;
        let slots = draws.slots(data, links);
        Ok(Self {
            draws: Arc::clone(draws),
            data: data.clone(),
            graph: graph.clone(),
            type_starts,
            slots,
        })
    }

    /// The bytes of a batch's targets, and of the number of slots in use behind them.
    pub fn bytes(&self) -> usize {
        size_of::<u32>() * (FIELDS * self.slots + 1)
    }

    /// Queues the filling of `place`, which has those bytes, from the `given` [lists](LinkDraws::lists).
    ///
    /// # Safety
    /// `key` must hold a key's bits, and all must stay valid until the work has run.
    pub unsafe fn fill(
        &self,
        stream: &Stream,
        place: &Buffer,
        given: &[Buffer],
        key: Span,
    ) -> Result<LinkSeeds> {
        let (draws, config, links) = (&self.draws, &self.draws.config, given[0].span());
        let (pooled, used) = (draws.pooled(&self.data), FIELDS * self.slots);
        let used = place.part::<u32>(used..used + 1);
        // SAFETY: the kernel only reads them.
        let (offsets, sources, relations) = unsafe { self.graph.arrays() };
        let args = [
            &args![
                offsets.span(),
                sources.span(),
                relations.map(Buffer::span),
                self.type_starts.span()
            ][..],
            args![links, links.bytes() / 12, given[1].span(), key, Purpose::Negatives as u32],
            args![
                draws.pools(&self.data) as u32,
                draws.pool(&self.data) as u32,
                pooled.start as u32,
                pooled.end as u32
            ],
            args![draws.own_negatives() as u32, draws.ends().len() as u32],
            args![config.negatives_by_degree, config.shared_negatives],
            args![if config.filter_negatives { ATTEMPTS as u32 } else { 0 }],
            args![place.span(), self.slots, used.span()],
        ];
        // SAFETY: the links are of the graph's nodes, the kernel writes within the slots, and the caller vouches
        // for the rest.
        unsafe {
            stream.launch(&PROGRAM, "fill_slots", Grid::threads(self.slots), &args.concat())
        }?;
        Ok(LinkSeeds::new(place.part::<u32>(0..self.slots), used).hiding(given[2].span()))
    }

    /// The targets in `place` of its first `links`.
    pub fn targets(&self, gpu: &Accelerator, place: &Buffer, links: usize) -> Result<Tensor> {
        let all = gpu.tensor(&place.part::<u32>(0..FIELDS * self.slots), Kind::Int)?;
        let all = all.f_view([FIELDS as i64, self.slots as i64])?;
        Ok(all.f_narrow(1, 0, self.draws.slots(&self.data, links) as i64)?)
    }
}
