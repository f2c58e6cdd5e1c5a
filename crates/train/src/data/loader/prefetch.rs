//! Sampling on the GPU, on a stream of its own and one batch ahead of the computation.
//!
//! Each batch is sampled into a slot with room to spare, and pinned features are fetched into it too. By the time
//! that the batch is due its sizes have reached the host, which pads it to a rung of the [`Ladder`]. One that has
//! overflowed its slot is sampled again with more room, before anything has been computed from it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use nhop_cuda::{Buffer, Event, Lease, Readback, Staged, Stream};
use nhop_dist::Group;
use nhop_graph::Subject;
use nhop_models::{Accelerator, Overlap};
use nhop_sampler::cuda::{GpuSampler, GpuTimedSampler};
use nhop_sampler::{Fanout, SampleError, Sampling};
use nhop_torch::tch::Kind;

use super::arena::Header;
use super::sampler::{DeviceSampler, LinkSampler, Place, TreeSampler};
use super::shape::{BatchSource, Ladder, Shape};
use super::tensors::OnDevice;
use super::{BatchTensors, DeviceSide, Inputs, Loader};
use crate::data::links::GpuLinkDraws;
use crate::data::past::{Context, history};
use crate::runtime::placement::{GpuFeatures, Nonzeros};
use crate::{Location, Result, TrainError};

/// The batches from which the ladder is made.
const TRIALS: usize = 8;
/// Slots have room for this many rungs above the largest batch so far.
const SPARE_RUNGS: i32 = 3;
/// No batch is padded to a lower rung than this, nor than the smallest trial batch.
const LOWEST_RUNG: i32 = -32;
/// A slot is filled again only once this many steps have been queued after its own, so that the device has
/// work while the host waits for its sizes.
const RESTING_SLOTS: usize = 1;

#[derive(Debug, Default)]
struct Slot {
    arena: Buffer,
    /// The rung that it has room for.
    room: i32,
    sizes: Readback,
}

#[derive(Debug)]
pub(crate) struct GpuPrefetcher {
    side: Rc<DeviceSide>,
    gpu: Accelerator,
    stream: Stream,
    sampler: RefCell<Box<dyn DeviceSampler>>,
    pub(super) header: Header,
    ladder: Ladder,
    lowest: i32,
    room: Cell<i32>,
    /// Oldest first, each with the end of the computation on it.
    idle: RefCell<VecDeque<(Slot, Event)>>,
    /// The layers, where one hop over whole graphs serves them all.
    copies: Option<usize>,
    fetched: Option<GpuFeatures>,
    nonzeros: Option<Nonzeros>,
    /// The ranks, if they all pad each batch to the same rung.
    lockstep: Option<Group>,
    overlap: Overlap,
}

/// A batch that is being sampled.
#[derive(Debug)]
pub(super) struct Pending {
    slot: Slot,
    /// The header and the seeds.
    given: Lease,
    examples: usize,
}

/// A batch that has been sampled. Dropping it frees its slot, once the work queued so far has run.
#[derive(Debug)]
pub(crate) struct GpuBatch {
    prefetcher: Rc<GpuPrefetcher>,
    slot: Slot,
    examples: usize,
    shape: Shape,
    rung: i32,
}

/// One place to which batches are copied, so that a recorded step finds each at the same addresses.
#[derive(Debug)]
pub(crate) struct StaticBatch {
    prefetcher: Rc<GpuPrefetcher>,
    arena: Buffer,
    room: i32,
}

impl GpuPrefetcher {
    pub(super) fn new(loader: &Loader, side: &Rc<DeviceSide>) -> Result<Self> {
        let Loader { worker, schedule, examples, nonzeros, .. } = loader;
        let (data, group, gpu_data) = (worker.data(), worker.group(), &side.gpu_data);
        let has_graphs = examples.are_graphs();
        // A graph has no neighbours outside it, so every hop over all of them is the same.
        let fanouts = loader.sampling.fanouts();
        let is_whole = has_graphs && fanouts.iter().all(|&fanout| fanout == Fanout::All);
        let copies = (is_whole && loader.inputs != Inputs::InPlace).then_some(fanouts.len());
        let sampling: &Sampling = &loader.sampling.clone().hops(copies.map_or(usize::MAX, |_| 1));

        let most = schedule.largest_batch().div_ceil(group.size()).max(1);
        let source = BatchSource { data, schedule, examples, sampling, ranks: group.size() };
        let trials = source.trial(TRIALS, nonzeros.as_ref().map(Nonzeros::of_nodes))?;
        let seeds = most.max(trials[0].rows(0));
        let ladder =
            Ladder::new(&trials, (!has_graphs && examples.links.is_none()).then_some(seeds));
        let rungs = Vec::from_iter(trials.iter().map(|shape| ladder.rung(shape, LOWEST_RUNG)));
        let (stream, is_alone) = (gpu_data.gpu.gpu().new_stream()?, group.size() == 1);
        let overlap = match (is_alone || has_graphs) && !schedule.has_repeats() {
            true => Overlap::None,
            false if loader.is_in_lockstep && !is_alone => Overlap::AcrossRanks,
            false => Overlap::Unknown,
        };
        // In time, only the step knows which rows may be shown.
        let is_fetched = examples.in_time.is_none()
            && loader.inputs == Inputs::Gathered
            && gpu_data.plan.features == Some(Location::Pinned);
        let sampler: Box<dyn DeviceSampler> =
            match (&examples.in_time, &gpu_data.history, &gpu_data.graph) {
                (Some(config), Some(placed), _) => Box::new(TreeSampler {
                    sampler: GpuTimedSampler::new(&stream, &placed.timeline, sampling.clone())?,
                    history: placed.clone(),
                    context: Context::new(history(data)?, config),
                    seeds_of_pairs: (history(data)?.subject() == Subject::Pair)
                        .then_some(seeds / most),
                }),
                (None, _, Some(graph)) => {
                    let sampler = GpuSampler::new(&stream, graph, sampling.clone())?;
                    match &examples.links {
                        Some(draws) => {
                            let draws = GpuLinkDraws::new(&stream, draws, (data, graph), most)?;
                            Box::new(LinkSampler { sampler, draws })
                        }
                        None => Box::new(sampler),
                    }
                }
                _ => return Err(TrainError::Missing("graph on the GPU")),
            };
        Ok(Self {
            side: Rc::clone(side),
            gpu: gpu_data.gpu.clone(),
            stream,
            header: Header {
                sizes: trials[0].0.len() - usize::from(!sampler.finds_seeds()),
                examples: most,
                columns: examples.columns(data),
                has_graphs,
            },
            sampler: sampler.into(),
            lowest: rungs.iter().copied().min().unwrap_or(0),
            room: Cell::new(rungs.iter().copied().max().unwrap_or(0) + SPARE_RUNGS),
            ladder,
            idle: RefCell::default(),
            copies,
            fetched: gpu_data.features.clone().filter(|_| is_fetched),
            nonzeros: nonzeros.clone(),
            lockstep: (loader.is_in_lockstep && !is_alone).then(|| group.clone()),
            overlap,
        })
    }

    /// The shape of `rung`, less what no batch can use.
    fn shape(&self, rung: i32) -> Shape {
        let mut shape = self.ladder.shape(rung);
        self.sampler.borrow().bound(&mut shape);
        if self.header.has_graphs {
            (1..=shape.hops()).for_each(|hop| shape.0[2 * hop] = shape.0[0]);
        }
        shape
    }

    /// Where the sample and the features start in an arena with `room`, and where it ends.
    fn offsets(&self, room: &Shape) -> [usize; 3] {
        let features = self.header.bytes() + self.sampler.borrow().bytes_for(room);
        let row = self.fetched.as_ref().map_or(0, |table| table.width() * size_of::<f32>());
        [self.header.bytes(), features, features + room.rows(room.hops()) * row]
    }

    /// The parts for the sample and for the features, of an `arena` that has `room`.
    fn parts(&self, arena: &Buffer, room: &Shape) -> [Buffer; 2] {
        let [sample, features, end] = self.offsets(room);
        [sample..features, features..end].map(|bytes| arena.part::<u8>(bytes))
    }

    fn new_arena(&self, room: i32) -> Result<Buffer> {
        let shape = self.shape(room);
        if shape.0.iter().any(|&size| size >= i32::MAX as usize) {
            return Err(SampleError::TooManyEdges.into());
        }
        Ok(self.gpu.gpu().allocate::<u8>(self.offsets(&shape)[2])?)
    }

    fn make_room_for(&self, rung: i32) {
        if rung > self.room.get() {
            self.room.set(rung + SPARE_RUNGS);
        }
    }

    /// Queues the sampling of what a loading thread has `staged`, for `examples` examples.
    pub(super) fn start(&self, staged: Staged, examples: usize) -> Result<Pending> {
        let given = staged.lease(&self.stream)?;
        let mut idle = self.idle.borrow_mut();
        let rested = idle.len() > RESTING_SLOTS;
        let slot = match idle.pop_front_if(|_| rested) {
            // One whose tensors are still held must keep its values.
            Some((slot, used)) if !slot.arena.is_shared() => {
                self.stream.wait(&used).map(|()| slot)?
            }
            _ => Slot::default(),
        };
        let mut pending = Pending { slot, given, examples };
        self.sample(&mut pending).map(|()| pending)
    }

    /// The number of seeds that a loading thread has `given`, unless the sampler finds them.
    fn given_seeds(&self, given: &Lease) -> Option<usize> {
        let seeds = given.parts()[1].span().bytes() / size_of::<u32>();
        (!self.sampler.borrow().finds_seeds()).then_some(seeds)
    }

    fn sample(&self, Pending { slot, given, .. }: &mut Pending) -> Result<()> {
        let header = given.parts()[0].span();
        let least = Shape(self.given_seeds(given).into_iter().collect());
        self.make_room_for(self.ladder.rung(&least, self.lowest));
        let room = self.room.get();
        if slot.room != room || slot.arena.span().bytes() == 0 {
            slot.arena = Buffer::default();
            (slot.arena, slot.room) = (self.new_arena(room)?, room);
        }
        let (room, sizes) = (&self.shape(room), self.header.sizes(&slot.arena));
        let [sample, features] = self.parts(&slot.arena, room);
        // SAFETY: the lease lasts until this work has run, as do the buffers. The loading thread has checked the
        // seeds, and the sampler gives nodes of the graph and padding, for which the arena has rows.
        unsafe {
            self.stream.copy(slot.arena.span(), header)?;
            let (place, key) =
                (Place { arena: &sample, room }, self.header.key(&slot.arena).span());
            let nodes = self
                .sampler
                .borrow_mut()
                .sample(&self.stream, place, &given.parts()[1..], (key, &sizes))?
                .span();
            if let Some(nonzeros) = &self.nonzeros {
                let total = sizes.span().part::<u32>(self.header.sizes - 1..self.header.sizes);
                nonzeros.count(&self.stream, nodes, total)?;
            }
            if let Some(table) = &self.fetched {
                table.gather_into(&self.stream, nodes, features.span())?;
            }
            Ok(slot.sizes.request(&self.stream, sizes.span())?)
        }
    }

    /// The shape that the sampler has reported. Waits for it, if the host is that far ahead.
    fn reported(&self, pending: &Pending) -> Result<Shape> {
        let sizes = pending.slot.sizes.values::<u32>()?.iter().map(|&size| size as usize);
        let mut shape = Shape(self.given_seeds(&pending.given).into_iter().chain(sizes).collect());
        // A hop that is not relabelled reports no nodes.
        (1..=shape.hops())
            .for_each(|hop| shape.0[2 * hop] = shape.rows(hop).max(shape.rows(hop - 1)));
        Ok(shape)
    }

    /// The batch, sampled again for as long as it does not fit.
    pub(super) fn finish(self: &Rc<Self>, mut pending: Pending) -> Result<GpuBatch> {
        let (shape, mut rung) = loop {
            let shape = self.reported(&pending)?;
            let rung = self.ladder.rung(&shape, self.lowest);
            if rung <= pending.slot.room {
                break (shape, rung);
            }
            self.make_room_for(rung);
            self.sample(&mut pending)?;
        };
        if let Some(group) = &self.lockstep {
            let mut rungs = vec![0.0; group.size()];
            rungs[group.rank()] = rung.into();
            group.sum_values(&mut rungs)?;
            rung = rungs.into_iter().fold(f64::MIN, f64::max) as i32;
            self.make_room_for(rung);
        }
        if pending.slot.room != self.room.get() {
            self.sample(&mut pending)?;
            self.reported(&pending)?;
        }
        Ok(GpuBatch {
            prefetcher: Rc::clone(self),
            slot: pending.slot,
            examples: pending.examples,
            shape,
            rung,
        })
    }

    /// The batch in `arena`, cut to `examples` and `used`, with the features that are still to be fetched.
    ///
    /// # Safety
    /// Whenever the result is used, the arena must have `room` and hold a batch that is no larger than that.
    unsafe fn complete(
        &self,
        (arena, room): (&Buffer, i32),
        examples: usize,
        used: &Shape,
        is_padded: bool,
    ) -> Result<BatchTensors> {
        let (gpu, room) = (&self.gpu, &self.shape(room));
        let [sample, features] = self.parts(arena, room);
        // Ranks' blocks have the same sizes only if they are padded.
        let overlap = Some(self.overlap).filter(|&overlap| is_padded || overlap == Overlap::None);
        // SAFETY: guaranteed by the caller.
        let (nodes, blocks) =
            unsafe { self.sampler.borrow().blocks(gpu, Place { arena: &sample, room }, used) }?;
        let overlap = overlap.unwrap_or(Overlap::Unknown);
        let mut blocks =
            Vec::from_iter(blocks.into_iter().map(|block| block.with_overlap(overlap)));
        if let Some((copies, block)) = self.copies.zip(blocks.first().cloned()) {
            blocks.resize(copies, block);
        }
        // SAFETY: likewise.
        blocks.extend(unsafe { self.header.graphs(gpu, arena, [examples, used.rows(0)]) }?);
        let rows = used.rows(used.hops());
        let fetched = |table: &GpuFeatures| -> Result<_> {
            let values = gpu.tensor(&features.part::<f32>(0..rows * table.width()), Kind::Float)?;
            Ok(values.f_view([rows as i64, table.width() as i64])?)
        };
        let targets =
            self.sampler.borrow().targets(gpu, Place { arena: &sample, room }, examples)?;
        self.side.complete(BatchTensors {
            key: gpu.tensor(&self.header.key(arena), Kind::Int64)?,
            targets: targets.map_or_else(|| self.header.targets(gpu, arena, examples), Ok)?,
            nodes,
            blocks,
            features: self.fetched.as_ref().map(fetched).transpose()?,
            on_device: Some(OnDevice {
                nonzeros: self.nonzeros.as_ref().map(|_| used.nonzeros()),
                is_in_lockstep: is_padded && self.lockstep.is_some(),
            }),
        })
    }
}

impl GpuBatch {
    pub fn rung(&self) -> i32 {
        self.rung
    }

    pub fn side(&self) -> &DeviceSide {
        &self.prefetcher.side
    }

    pub fn is_in_lockstep(&self) -> bool {
        self.prefetcher.lockstep.is_some()
    }

    /// The number of edges and of input nodes.
    pub fn sizes(&self) -> (usize, usize) {
        let edges: usize = (0..self.shape.hops()).map(|hop| self.shape.edges(hop)).sum();
        (edges * self.prefetcher.copies.unwrap_or(1), self.shape.rows(self.shape.hops()))
    }

    /// All tensors: padded to its rung, or with no padding at all.
    pub fn complete(&self, is_padded: bool) -> Result<BatchTensors> {
        let (prefetcher, slot) = (&self.prefetcher, (&self.slot.arena, self.slot.room));
        let (examples, shape) = match is_padded {
            true => (prefetcher.header.examples, prefetcher.shape(self.rung)),
            false => (self.examples, self.shape.clone()),
        };
        // SAFETY: the slot holds this batch, and is not filled again while its tensors are held.
        unsafe { prefetcher.complete(slot, examples, &shape, is_padded) }
    }

    /// A place for this batch, and for those that follow until one needs more room.
    pub fn static_batch(&self) -> Result<StaticBatch> {
        let room = self.slot.room;
        Ok(StaticBatch {
            prefetcher: Rc::clone(&self.prefetcher),
            arena: self.prefetcher.new_arena(room)?,
            room,
        })
    }
}

impl Drop for GpuBatch {
    fn drop(&mut self) {
        // Without an event the slot is freed instead, which waits for the GPU.
        if let Some(used) =
            self.prefetcher.gpu.stream().ok().and_then(|stream| stream.record().ok())
        {
            self.prefetcher.idle.borrow_mut().push_back((std::mem::take(&mut self.slot), used));
        }
    }
}

impl StaticBatch {
    pub fn suits(&self, batch: &GpuBatch) -> bool {
        Rc::ptr_eq(&self.prefetcher, &batch.prefetcher) && self.room == batch.slot.room
    }

    /// Queues the copy of `batch`, which it must [suit](Self::suits).
    pub fn load(&self, batch: &GpuBatch) -> Result<()> {
        assert!(self.suits(batch), "the batch is laid out differently");
        // SAFETY: both are device buffers, which outlive the work queued on them.
        Ok(unsafe {
            self.prefetcher.gpu.stream()?.copy(self.arena.span(), batch.slot.arena.span())
        }?)
    }

    /// The tensors of the batch that was last loaded, which was on `rung`.
    pub fn complete(&self, rung: i32) -> Result<BatchTensors> {
        let (prefetcher, shape) = (&self.prefetcher, self.prefetcher.shape(rung));
        // SAFETY: the only caller loads a batch of that rung before each use.
        unsafe {
            prefetcher.complete((&self.arena, self.room), prefetcher.header.examples, &shape, true)
        }
    }
}
