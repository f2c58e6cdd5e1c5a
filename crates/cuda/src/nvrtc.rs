//! NVIDIA's run-time compiler, which needs no GPU.

use std::ffi::{CStr, CString};
use std::mem;
use std::path::Path;

use cudarc::nvrtc::{result, sys};
use libloading::Library;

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

/// The machine code of `program` for compute capability `architecture`, such as 90, from the cache
/// if it is there.
pub fn compile(program: &Program, architecture: u32) -> Result<Vec<u8>> {
    let source = program.source();
    let options = [format!("--gpu-architecture=sm_{architecture}"), "--std=c++17".into()];
    let failed = |log: String| CudaError::Compile { program: program.name, log };
    cache::compiled(program.name, (&source, &options, version()?), || {
        let text = CString::new(source.as_str()).map_err(|error| failed(error.to_string()))?;
        let unit =
            result::create_program(&text, None).map_err(|error| failed(error.to_string()))?;
        // SAFETY: `unit` and its `text` live until it is destroyed at the end, the log is a C
        // string, and `image` has the size that NVRTC asks for.
        unsafe {
            let image = result::compile_program(unit, &options).and_then(|()| {
                let mut size = 0;
                sys::nvrtcGetCUBINSize(unit, &mut size).result()?;
                let mut image = vec![0u8; size];
                sys::nvrtcGetCUBIN(unit, image.as_mut_ptr().cast()).result().map(|()| image)
            });
            let image = image.map_err(|error| match result::get_program_log(unit) {
                Ok(log) if !log.is_empty() => {
                    failed(CStr::from_ptr(log.as_ptr()).to_string_lossy().into())
                }
                _ => failed(error.to_string()),
            });
            let _ = result::destroy_program(unit);
            image
        }
    })
}
