//! The real GPU, through the driver API, in the primary context that libtorch also uses.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use crate::backend::{Backend, Memory};
use crate::kernel::BLOCK;
use crate::{Arg, CudaError, GpuInfo, Grid, Program, Result, Span, nvrtc};

const LEAST_DRIVER: i32 = 13_000;

fn describe(error: DriverError) -> String {
    error
        .error_string()
        .map_or_else(|_| format!("{:?}", error.0), |text| text.to_string_lossy().into())
}

fn failed(action: &'static str) -> impl Fn(DriverError) -> CudaError {
    move |error| CudaError::Call { action, cause: describe(error) }
}

pub(crate) fn count() -> Result<usize> {
    // SAFETY: this only tries to load the library, without which any other call would panic.
    if !unsafe { sys::is_culib_present() } {
        return Err(CudaError::NoDriver);
    }
    let mut version = 0;
    // SAFETY: the pointer is valid for writing.
    unsafe { sys::cuDriverGetVersion(&mut version) }
        .result()
        .map_err(failed("give its version"))?;
    if version < LEAST_DRIVER {
        return Err(CudaError::OldDriver(version));
    }
    match result::init().and_then(|()| result::device::get_count()) {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => Ok(0),
        count => count.map(|count| count as usize).map_err(failed("start")),
    }
}

#[derive(Debug, Default)]
struct Loaded {
    modules: HashMap<usize, usize>,
    functions: HashMap<(usize, &'static str), usize>,
}

#[derive(Debug)]
pub(crate) struct Driver {
    device: sys::CUdevice,
    context: usize,
    loaded: Mutex<Loaded>,
}

impl Driver {
    /// `index` must be below [`count`].
    pub fn open(index: usize) -> Result<Self> {
        let device = result::device::get(index as i32).map_err(failed("find the GPU"))?;
        // SAFETY: the driver has just given this device.
        let context =
            unsafe { result::primary_ctx::retain(device) }.map_err(failed("open the GPU"))?;
        Ok(Self { device, context: context as usize, loaded: Mutex::default() })
    }

    /// Makes `call` with this GPU's context current on the calling thread, which may be any.
    fn bound<T>(&self, call: impl FnOnce() -> Result<T, DriverError>) -> Result<T, DriverError> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { result::ctx::set_current(self.context as _) }?;
        call()
    }

    fn architecture(&self) -> Result<u32> {
        let get = |what| {
            // SAFETY: the device is valid.
            unsafe { result::device::get_attribute(self.device, what) }
                .map_err(failed("describe the GPU"))
        };
        let major = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok((10 * major + get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as u32)
    }

    fn function(&self, program: &'static Program, kernel: &'static str) -> Result<usize> {
        let Loaded { modules, functions } =
            &mut *self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let function = match functions.entry((program.id(), kernel)) {
            Entry::Occupied(known) => return Ok(*known.get()),
            Entry::Vacant(function) => function,
        };
        let module = match modules.entry(program.id()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(module) => {
                let image = nvrtc::compile(program, self.architecture()?)?;
                // SAFETY: `image` is a whole cubin, which the driver copies.
                let loaded =
                    self.bound(|| unsafe { result::module::load_data(image.as_ptr().cast()) });
                *module.insert(loaded.map_err(failed("load kernels"))? as usize)
            }
        };
        let name = CString::new(kernel).unwrap_or_default();
        // SAFETY: modules stay loaded for as long as `self` lives.
        let found = self.bound(|| unsafe { result::module::get_function(module as _, name) });
        Ok(*function
            .insert(found.map_err(|error| CudaError::Kernel { kernel, cause: describe(error) })?
                as usize))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let modules =
            std::mem::take(self.loaded.get_mut().unwrap_or_else(PoisonError::into_inner)).modules;
        // SAFETY: the modules and the hold on the context are this value's, and not used again.
        let _ = self.bound(|| unsafe {
            modules.into_values().try_for_each(|module| result::module::unload(module as _))?;
            result::primary_ctx::release(self.device)
        });
    }
}

impl Backend for Driver {
    fn info(&self) -> Result<GpuInfo> {
        let (free_bytes, total_bytes) =
            self.bound(result::mem_get_info).map_err(failed("report its memory"))?;
        let name = result::device::get_name(self.device).map_err(failed("describe the GPU"))?;
        Ok(GpuInfo { name, architecture: self.architecture()?, free_bytes, total_bytes })
    }

    fn allocate(&self, memory: Memory, bytes: usize) -> Result<u64> {
        // SAFETY: the memory is uninitialised, and `Buffer` reads it only as plain bytes.
        let address = self.bound(|| unsafe {
            match memory {
                Memory::Device => result::malloc_sync(bytes),
                Memory::Pinned => result::malloc_host(bytes, sys::CU_MEMHOSTALLOC_PORTABLE)
                    .map(|start| start as u64),
            }
        });
        address.map_err(|error| match (memory, error.0) {
            (Memory::Device, CUresult::CUDA_ERROR_OUT_OF_MEMORY) => {
                CudaError::OutOfMemory { bytes }
            }
            _ => failed("allocate memory")(error),
        })
    }

    unsafe fn free(&self, memory: Memory, address: u64) {
        // SAFETY: the caller owns the allocation. The driver does not promise to wait for work on
        // it, so that is done first.
        let _ = self.bound(|| unsafe {
            result::ctx::synchronize()?;
            match memory {
                Memory::Device => result::free_sync(address),
                Memory::Pinned => result::free_host(address as _),
            }
        });
    }

    unsafe fn register(&self, host: Span) -> Result<u64> {
        let (start, mut address) = (host.address() as *mut c_void, 0);
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the caller keeps the memory mapped until it is unregistered.
        let registered = self.bound(|| unsafe {
            sys::cuMemHostRegister_v2(start, host.bytes(), flags).result()?;
            sys::cuMemHostGetDevicePointer_v2(&mut address, start, 0).result().inspect_err(|_| {
                let _ = sys::cuMemHostUnregister(start);
            })
        });
        registered.map(|()| address).map_err(failed("pin host memory"))
    }

    unsafe fn unregister(&self, host: Span) {
        // SAFETY: the caller registered this range, and no work reads it after the wait.
        let _ = self.bound(|| unsafe {
            result::ctx::synchronize()?;
            sys::cuMemHostUnregister(host.address() as _).result()
        });
    }

    fn create_stream(&self) -> Result<usize> {
        let stream = self.bound(|| result::stream::create(result::stream::StreamKind::NonBlocking));
        stream.map(|stream| stream as usize).map_err(failed("create a stream"))
    }

    unsafe fn destroy_stream(&self, stream: usize) {
        // SAFETY: guaranteed by the caller. Queued work still runs.
        let _ = self.bound(|| unsafe { result::stream::destroy(stream as _) });
    }

    unsafe fn synchronize(&self, stream: usize) -> Result<()> {
        // SAFETY: guaranteed by the caller.
        self.bound(|| unsafe { result::stream::synchronize(stream as _) })
            .map_err(failed("finish its work"))
    }

    unsafe fn copy(&self, stream: usize, to: Span, from: Span) -> Result<()> {
        let copy = || {
            // SAFETY: guaranteed by the caller. With unified addressing the driver finds the
            // direction.
            unsafe { sys::cuMemcpyAsync(to.address(), from.address(), from.bytes(), stream as _) }
                .result()
        };
        self.bound(copy).map_err(failed("copy memory"))
    }

    unsafe fn fill(&self, stream: usize, span: Span, byte: u8) -> Result<()> {
        // SAFETY: guaranteed by the caller.
        let fill =
            || unsafe { result::memset_d8_async(span.address(), byte, span.bytes(), stream as _) };
        self.bound(fill).map_err(failed("fill memory"))
    }

    unsafe fn launch(
        &self,
        stream: usize,
        program: &'static Program,
        kernel: &'static str,
        grid: Grid,
        args: &[Arg],
    ) -> Result<()> {
        let function = self.function(program, kernel)?;
        let mut values: Vec<_> = args.iter().map(Arg::bits).collect();
        let mut pointers: Vec<_> =
            values.iter_mut().map(|value| ptr::from_mut(value).cast()).collect();
        let (grid, block) = ((grid.blocks as u32, 1, 1), (BLOCK as u32, 1, 1));
        // SAFETY: guaranteed by the caller. The driver copies the arguments before it returns.
        let launch = || unsafe {
            result::launch_kernel(function as _, grid, block, 0, stream as _, &mut pointers)
        };
        self.bound(launch).map_err(|error| CudaError::Kernel { kernel, cause: describe(error) })
    }

    unsafe fn record(&self, stream: usize) -> Result<usize> {
        let recorded = self.bound(|| {
            let event = result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
            // SAFETY: the event is new, and the caller vouches for the stream.
            unsafe { result::event::record(event, stream as _) }.map(|()| event as usize)
        });
        recorded.map_err(failed("record an event"))
    }

    unsafe fn destroy_event(&self, event: usize) {
        // SAFETY: guaranteed by the caller. Streams that wait for the event still do.
        let _ = self.bound(|| unsafe { result::event::destroy(event as _) });
    }

    unsafe fn stream_wait(&self, stream: usize, event: usize) -> Result<()> {
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: guaranteed by the caller.
        self.bound(|| unsafe { result::stream::wait_event(stream as _, event as _, flags) })
            .map_err(failed("order two streams"))
    }

    unsafe fn reached(&self, event: usize, block: bool) -> Result<bool> {
        let ask = if block { result::event::synchronize } else { result::event::query };
        // SAFETY: guaranteed by the caller.
        match self.bound(|| unsafe { ask(event as _) }) {
            Err(DriverError(CUresult::CUDA_ERROR_NOT_READY)) => Ok(false),
            answer => answer.map(|()| true).map_err(failed("finish its work")),
        }
    }
}
