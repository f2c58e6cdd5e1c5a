//! NVIDIA's run-time compiler, which needs no GPU.

use std::ffi::{CStr, CString};
use std::mem;
use std::path::Path;

use cudarc::nvrtc::{result, sys};
use libloading::Library;

use crate::kernel::BLOCK;
use crate::{CudaError, Program, Result, cache};

/// Loads NVRTC from `folder`, such as a wheel's `nvidia/cu13/lib`, if it is there. It is used
/// unless a toolkit's `libnvrtc.so` is on the loader's path.
pub fn prefer_folder(folder: &Path) {
    for name in ["libnvrtc-builtins.so.13.0", "libnvrtc.so.13"] {
        // SAFETY: these libraries' initialisers have no preconditions. They are never unloaded,
        // and later look-ups by name find them.
        mem::forget(unsafe { Library::new(folder.join(name)) });
    }
}

/// NVRTC's major and minor version.
pub fn version() -> Result<(i32, i32)> {
    // SAFETY: this only tries to load the library, without which any other call would panic.
    if !unsafe { sys::is_culib_present() } {
        return Err(CudaError::NoCompiler("libnvrtc.so.13 was not found".into()));
    }
    let (mut major, mut minor) = (0, 0);
    // SAFETY: both pointers are valid for writing.
    let status = unsafe { sys::nvrtcVersion(&mut major, &mut minor) };
    status
        .result()
        .map(|()| (major, minor))
        .map_err(|error| CudaError::NoCompiler(error.to_string()))
}

/// The architectures on which every kernel's use of registers is checked.
pub const CHECKED_ARCHITECTURES: [u32; 3] = [80, 90, 100];

/// The machine code of `program` for compute capability `architecture`, such as 90, from the cache
/// if it is there.
pub fn compile(program: &Program, architecture: u32) -> Result<Vec<u8>> {
    let (source, options) = (program.source(), options(architecture, &[]));
    cache::compiled(program.name, (&source, &options, version()?), || {
        Ok(run(program, &source, &options)?.0)
    })
}

fn options(architecture: u32, others: &[&str]) -> Vec<String> {
    let common = [format!("--gpu-architecture=sm_{architecture}"), "--std=c++17".into()];
    common.into_iter().chain(others.iter().map(ToString::to_string)).collect()
}

/// The machine code and the compiler's log.
fn run(program: &Program, source: &str, options: &[String]) -> Result<(Vec<u8>, String)> {
    let failed = |log: String| CudaError::Compile { program: program.name, log };
    let text = CString::new(source).map_err(|error| failed(error.to_string()))?;
    let unit = result::create_program(&text, None).map_err(|error| failed(error.to_string()))?;
    // SAFETY: `unit` and its `text` live until it is destroyed at the end, the log is a C string,
    // and `image` has the size that NVRTC asks for.
    let (image, log) = unsafe {
        let image = result::compile_program(unit, options).and_then(|()| {
            let mut size = 0;
            sys::nvrtcGetCUBINSize(unit, &mut size).result()?;
            let mut image = vec![0u8; size];
            sys::nvrtcGetCUBIN(unit, image.as_mut_ptr().cast()).result().map(|()| image)
        });
        let log = match result::get_program_log(unit) {
            Ok(log) if !log.is_empty() => CStr::from_ptr(log.as_ptr()).to_string_lossy().into(),
            _ => String::new(),
        };
        let _ = result::destroy_program(unit);
        (image, log)
    };
    match image {
        Ok(image) => Ok((image, log)),
        Err(error) => Err(failed(if log.is_empty() { error.to_string() } else { log })),
    }
}

/// What a kernel takes of a multiprocessor, by the report of ptxas, NVRTC's assembler.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Resources {
    /// Its name.
    pub kernel: &'static str,
    /// For each thread.
    pub registers: usize,
    /// Stored to and loaded from local memory for lack of registers.
    pub spilled_bytes: usize,
    /// Local memory for each thread, spills included.
    pub stack_bytes: usize,
    /// For each block.
    pub shared_bytes: usize,
    /// The share of a multiprocessor's threads that its registers and shared memory leave room for.
    pub occupancy: f64,
}

/// What each kernel of `program` takes on `architecture`, one of [`CHECKED_ARCHITECTURES`].
pub fn resources(program: &Program, architecture: u32) -> Result<Vec<Resources>> {
    // A hit in the driver's cache would leave the report out.
    let options = options(architecture, &["--ptxas-options=--verbose", "--no-cache"]);
    let source = program.source();
    let log = cache::compiled(program.name, (&source, &options, version()?), || {
        Ok(run(program, &source, &options)?.1.into_bytes())
    })?;
    let log = String::from_utf8_lossy(&log);
    let read = |kernel| {
        read_report(&log, kernel, architecture).ok_or_else(|| CudaError::Compile {
            program: program.name,
            log: format!("ptxas has not reported on {kernel}:\n{log}"),
        })
    };
    program.kernels().map(read).collect()
}

fn read_report(log: &str, kernel: &'static str, architecture: u32) -> Option<Resources> {
    let (_, rest) = log.split_once(&format!("Function properties for {kernel}\n"))?;
    let report = rest.split("Compiling entry function").next()?;
    let before = |unit| report.split_once(unit)?.0.split_whitespace().next_back()?.parse().ok();
    let (registers, shared_bytes) = (before(" registers")?, before(" bytes smem").unwrap_or(0));
    Some(Resources {
        kernel,
        registers,
        spilled_bytes: before(" bytes spill stores")? + before(" bytes spill loads")?,
        stack_bytes: before(" bytes stack frame")?,
        shared_bytes,
        occupancy: occupancy(architecture, registers, shared_bytes),
    })
}

/// A multiprocessor of each checked architecture holds 2,048 threads, and has four files of 16,384
/// registers, which it deals to warps in units of 256. It keeps 1 KiB of shared memory for a block.
fn occupancy(architecture: u32, registers: usize, shared_bytes: usize) -> f64 {
    let warps = 4 * (16_384 / (32 * registers.max(1)).next_multiple_of(256));
    let shared = if architecture < 90 { 164 << 10 } else { 228 << 10 };
    let by_shared = shared / (shared_bytes + 1024).next_multiple_of(128);
    let blocks = (warps * 32 / BLOCK).min(by_shared).min(2048 / BLOCK);
    (blocks * BLOCK) as f64 / 2048.0
}

#[cfg(test)]
mod tests {
    use super::occupancy;

    #[test]
    fn occupancy_falls_in_whole_blocks() {
        let by_registers = [32, 33, 64, 65, 255].map(|registers| occupancy(90, registers, 0));
        assert_eq!(by_registers, [1.0, 0.75, 0.5, 0.375, 0.125]);
        assert_eq!(
            [80, 90].map(|architecture| occupancy(architecture, 32, 40 << 10)),
            [0.5, 0.625]
        );
    }
}
