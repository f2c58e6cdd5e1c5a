//! libtorch's CUDA backend, which is loaded only when a GPU is asked for.

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Status, TorchError};

unsafe extern "C" {
    safe fn nhop_libtorch_file() -> *const c_char;
    fn nhop_cuda_load(path: *const c_char) -> Status;
    safe fn nhop_cuda_enter(gpu: i32) -> Status;
    safe fn nhop_cuda_stream(gpu: i32, result: &mut usize) -> Status;
    safe fn nhop_cuda_allow_tf32(allow: bool) -> Status;
    safe fn nhop_cuda_deterministic(deterministic: bool) -> Status;
    safe fn nhop_cuda_idle_bytes(gpu: i32, result: &mut i64) -> Status;
    safe fn nhop_cuda_release_idle() -> Status;
    safe fn nhop_cuda_peak_bytes(gpu: i32, result: &mut i64) -> Status;
    safe fn nhop_graph_new(result: &mut *mut c_void) -> Status;
    fn nhop_graph_begin(graph: *mut c_void, pool: u64) -> Status;
    fn nhop_graph_end(graph: *mut c_void) -> Status;
    fn nhop_graph_replay(graph: *mut c_void) -> Status;
    fn nhop_graph_free(graph: *mut c_void);
}

/// The folder of the libtorch that this process has loaded.
pub fn libtorch_folder() -> PathBuf {
    // SAFETY: the name is a C string that lasts as long as libtorch is loaded, which is for good.
    let file = unsafe { CStr::from_ptr(nhop_libtorch_file()) };
    Path::new(OsStr::from_bytes(file.to_bytes())).parent().unwrap_or(Path::new(".")).into()
}

/// Where pip puts the libraries of NVIDIA's `package`, such as `cu13` or `nccl`, beside libtorch.
pub fn wheel_folder(package: &str) -> PathBuf {
    libtorch_folder().join("../../nvidia").join(package).join("lib")
}

/// Loads the backend. A program that uses libtorch before it asks for a GPU must call this first.
pub fn load() -> Result<(), TorchError> {
    static LOADED: OnceLock<Result<(), String>> = OnceLock::new();
    let load = || {
        let path = libtorch_folder().join("libtorch_cuda.so");
        let path = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
        // SAFETY: `path` outlives the call, and `LOADED` lets only one thread make it.
        unsafe { nhop_cuda_load(path.as_ptr()) }.check().map_err(|error| error.0)
    };
    LOADED.get_or_init(load).clone().map_err(|cause| {
        TorchError(format!(
            "cannot load libtorch's CUDA backend: {cause}; run `cargo xtask build` on a machine \
             with a GPU, or set LIBTORCH to a full `pip install torch` and build again"
        ))
    })
}

/// Makes `gpu` this thread's device, and gives the thread a stream of its own on it: the default
/// stream cannot be captured.
pub fn enter(gpu: usize) -> Result<(), TorchError> {
    load()?;
    nhop_cuda_enter(gpu as i32).check()
}

/// The `CUstream` on which this thread's operators run on `gpu`. libtorch never destroys it.
pub fn current_stream(gpu: usize) -> Result<usize, TorchError> {
    let mut stream = 0;
    nhop_cuda_stream(gpu as i32, &mut stream).check().map(|()| stream)
}

/// Whether f32 matrix products may round their factors to TF32.
pub fn allow_tf32(allow: bool) -> Result<(), TorchError> {
    nhop_cuda_allow_tf32(allow).check()
}

/// Whether libtorch's operators must give the same bits each time. One that cannot then fails.
pub fn set_deterministic(deterministic: bool) -> Result<(), TorchError> {
    nhop_cuda_deterministic(deterministic).check()
}

/// About how much memory libtorch keeps on `gpu` for later tensors.
pub fn idle_bytes(gpu: usize) -> Result<usize, TorchError> {
    let mut bytes = 0;
    nhop_cuda_idle_bytes(gpu as i32, &mut bytes).check().map(|()| bytes.max(0) as usize)
}

/// The most memory that tensors have held on `gpu` at once.
pub fn peak_bytes(gpu: usize) -> Result<usize, TorchError> {
    let mut bytes = 0;
    nhop_cuda_peak_bytes(gpu as i32, &mut bytes).check().map(|()| bytes as usize)
}

/// Work on the current stream, recorded once to be replayed in one launch. It owns the memory of
/// the tensors that were made meanwhile.
#[derive(Debug)]
pub struct CudaGraph(*mut c_void);

/// Memory for graphs that never run at the same time, so that they need only as much as the largest.
/// It cannot be used again once all its graphs have been dropped.
#[derive(Clone, Copy, Debug)]
pub struct GraphPool(u64);

impl GraphPool {
    /// A new pool. Waits for the GPU, to return to it the memory that libtorch keeps for other tensors.
    pub fn new() -> Result<Self, TorchError> {
        // Far above the numbers that libtorch gives to pools of its own.
        static NEXT: AtomicU64 = AtomicU64::new(1 << 48);
        nhop_cuda_release_idle().check().map(|()| Self(NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    /// Starts recording what this thread queues on its current stream, without running it. Until the
    /// capture ends, the thread must not wait for the GPU.
    ///
    /// # Safety
    /// What is computed meanwhile has no values until a replay, so no kernel may take indices from it before.
    pub unsafe fn capture(self) -> Result<Capture, TorchError> {
        let mut raw = ptr::null_mut();
        nhop_graph_new(&mut raw).check()?;
        let graph = CudaGraph(raw);
        // SAFETY: the graph is alive, and `Capture` cannot leave the thread that began it.
        unsafe { nhop_graph_begin(graph.0, self.0) }.check()?;
        Ok(Capture(Some(graph)))
    }
}

/// A graph that is being recorded. Dropping it ends that.
#[derive(Debug)]
pub struct Capture(Option<CudaGraph>);

impl Capture {
    /// Ends the recording.
    pub fn end(mut self) -> Result<CudaGraph, TorchError> {
        self.stop()
    }

    fn stop(&mut self) -> Result<CudaGraph, TorchError> {
        let graph = self.0.take().ok_or_else(|| TorchError::new("the capture has ended"))?;
        // SAFETY: the graph is alive, and this thread began its capture.
        if let Err(error) = unsafe { nhop_graph_end(graph.0) }.check() {
            // libtorch's allocator still points at a graph whose capture did not end.
            std::mem::forget(graph);
            return Err(error);
        }
        Ok(graph)
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        drop(self.stop());
    }
}

impl CudaGraph {
    /// Queues the recorded work on the current stream.
    ///
    /// # Safety
    /// All memory that the work used, and that was not allocated during the capture, must still be
    /// valid.
    pub unsafe fn replay(&self) -> Result<(), TorchError> {
        // SAFETY: the graph is alive, and the caller vouches for the rest.
        unsafe { nhop_graph_replay(self.0) }.check()
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: this value owns the graph. CUDA frees it once its launches have run.
        unsafe { nhop_graph_free(self.0) }
    }
}
