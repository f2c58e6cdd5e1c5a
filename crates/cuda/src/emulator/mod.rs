//! A GPU emulated on the host, for tests.
//!
//! Kernels are compiled from their own source by g++ and run with a fibre per thread; see
//! `runtime.cpp`. Each launch runs them in another order, so that races show. Copies run as late as
//! the rules allow, so code that forgets to wait reads stale data, and new memory is filled with a
//! pattern that is neither zero nor a valid id.

mod compile;
mod queues;

use std::alloc::{self, Layout};
use std::cell::RefCell;
use std::collections::HashMap;
use std::env;
use std::sync::{Mutex, MutexGuard, PoisonError};

use self::queues::{Queues, Work};
use crate::backend::{Backend, Memory};
use crate::{Arg, CudaError, GpuInfo, Grid, Program, Result, Span};

const POISON: u8 = 0xfe;
/// A trace that nobody takes stops growing here.
const MAX_TRACE: usize = 10_000;

thread_local!(static TRACE: RefCell<Vec<String>> = RefCell::default());

fn trace(call: impl FnOnce() -> String) {
    TRACE.with_borrow_mut(|calls| calls.extend((calls.len() < MAX_TRACE).then(call)));
}

/// The machine to emulate.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Emulation {
    /// How many GPUs it has.
    pub gpus: usize,
    /// The memory of each, in bytes.
    pub memory: usize,
    /// Whether host memory can be pinned.
    pub pinning: bool,
    /// With the number of launches so far, it decides the order of a kernel's blocks and threads.
    pub seed: u32,
}

impl Default for Emulation {
    fn default() -> Self {
        Self { gpus: 4, memory: 16 << 30, pinning: true, seed: 0 }
    }
}

impl Emulation {
    /// With `NHOP_EMULATOR` set, as in `gpus=2,memory=1000000,pinning=0,seed=7`, every GPU is
    /// emulated.
    pub(crate) fn from_environment() -> Option<Self> {
        let (text, default) = (env::var("NHOP_EMULATOR").ok()?, Self::default());
        let number = |key: &str| {
            text.split(',').find_map(|part| part.strip_prefix(key)?.parse::<usize>().ok())
        };
        Some(Self {
            gpus: number("gpus=").unwrap_or(default.gpus),
            memory: number("memory=").unwrap_or(default.memory),
            pinning: number("pinning=") != Some(0),
            seed: number("seed=").map_or(default.seed, |seed| seed as u32),
        })
    }
}

#[derive(Debug, Default)]
struct State {
    queues: Queues,
    allocations: HashMap<u64, (Memory, Layout)>,
    pinned: Vec<Span>,
    launches: u64,
}

impl State {
    fn device_bytes(&self) -> usize {
        let on_device = self.allocations.values().filter(|(memory, _)| *memory == Memory::Device);
        on_device.map(|(_, layout)| layout.size()).sum()
    }
}

#[derive(Debug)]
pub(crate) struct Emulator {
    emulation: Emulation,
    state: Mutex<State>,
}

impl Emulator {
    pub fn new(emulation: Emulation) -> Self {
        Self { emulation, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Backend for Emulator {
    fn info(&self) -> Result<GpuInfo> {
        let total_bytes = self.emulation.memory;
        let free_bytes = total_bytes - self.state().device_bytes();
        Ok(GpuInfo { name: "emulated GPU".into(), architecture: 80, free_bytes, total_bytes })
    }

    fn allocate(&self, memory: Memory, bytes: usize) -> Result<u64> {
        trace(|| "wait: allocate".into());
        let mut state = self.state();
        let fits =
            memory == Memory::Pinned || bytes <= self.emulation.memory - state.device_bytes();
        let layout = Layout::from_size_align(bytes, 256).ok().filter(|_| fits);
        // SAFETY: `Gpu` never asks for zero bytes.
        let start = layout
            .map(|layout| (layout, unsafe { alloc::alloc(layout) }))
            .filter(|(_, start)| !start.is_null());
        let (layout, start) = start.ok_or(CudaError::OutOfMemory { bytes })?;
        // SAFETY: these bytes have just been allocated.
        unsafe { start.write_bytes(POISON, bytes) };
        let address = start.expose_provenance() as u64;
        state.allocations.insert(address, (memory, layout));
        Ok(address)
    }

    unsafe fn free(&self, _: Memory, address: u64) {
        trace(|| "wait: free".into());
        let mut state = self.state();
        state.queues.finish_all();
        if let Some((_, layout)) = state.allocations.remove(&address) {
            // SAFETY: `allocate` made this allocation, and no queued work is left to use it.
            unsafe { alloc::dealloc(address as *mut u8, layout) }
        }
    }

    unsafe fn register(&self, host: Span) -> Result<u64> {
        let mut state = self.state();
        let end = |span: &Span| span.address() + span.bytes() as u64;
        let overlaps = state
            .pinned
            .iter()
            .any(|other| other.address() < end(&host) && host.address() < end(other));
        if overlaps || !self.emulation.pinning {
            return Err(CudaError::Call {
                action: "pin host memory",
                cause: "operation not supported".into(),
            });
        }
        state.pinned.push(host);
        Ok(host.address())
    }

    unsafe fn unregister(&self, host: Span) {
        let mut state = self.state();
        state.queues.finish_all();
        state.pinned.retain(|&span| span != host);
    }

    fn create_stream(&self) -> Result<usize> {
        Ok(self.state().queues.create())
    }

    unsafe fn destroy_stream(&self, stream: usize) {
        self.state().queues.finish(stream);
    }

    unsafe fn synchronize(&self, stream: usize) -> Result<()> {
        trace(|| "wait: synchronize".into());
        self.state().queues.finish(stream);
        Ok(())
    }

    unsafe fn copy(&self, stream: usize, to: Span, from: Span) -> Result<()> {
        trace(|| format!("copy {}", from.bytes()));
        // SAFETY: guaranteed by the caller.
        unsafe { self.state().queues.push(stream, Work::Copy { to, from }) };
        Ok(())
    }

    unsafe fn fill(&self, stream: usize, span: Span, byte: u8) -> Result<()> {
        trace(|| format!("fill {} with {byte}", span.bytes()));
        // SAFETY: guaranteed by the caller.
        unsafe { self.state().queues.push(stream, Work::Fill(span, byte)) };
        Ok(())
    }

    unsafe fn launch(
        &self,
        stream: usize,
        program: &'static Program,
        kernel: &'static str,
        grid: Grid,
        args: &[Arg],
    ) -> Result<()> {
        let without_address = |arg: &Arg| match *arg {
            Arg::Pointer(span) => Arg::Pointer(Span::new(0, span.bytes())),
            scalar => scalar,
        };
        trace(|| {
            format!("{kernel} {grid:?} {:?}", args.iter().map(without_address).collect::<Vec<_>>())
        });
        let mut state = self.state();
        state.queues.finish(stream);
        state.launches += 1;
        let seed = u64::from(self.emulation.seed) << 32 ^ state.launches;
        drop(state);
        // SAFETY: the caller vouches for the spans, and the runtime keeps the kernel inside them.
        unsafe { compile::run(program, kernel, grid, args, seed) }
    }

    unsafe fn record(&self, stream: usize) -> Result<usize> {
        Ok(self.state().queues.record(stream))
    }

    unsafe fn destroy_event(&self, event: usize) {
        self.state().queues.forget(event);
    }

    unsafe fn stream_wait(&self, stream: usize, event: usize) -> Result<()> {
        self.state().queues.wait(stream, event);
        Ok(())
    }

    unsafe fn reached(&self, event: usize, block: bool) -> Result<bool> {
        trace(|| "wait: event".into());
        Ok(self.state().queues.reached(event, block))
    }

    fn take_trace(&self) -> Option<Vec<String>> {
        Some(TRACE.take())
    }
}
