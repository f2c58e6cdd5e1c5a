//! Compiles a program for the host and runs its kernels.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::{CStr, c_char};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

use libloading::Library;

use crate::{Arg, CudaError, Grid, Program, Result, cache};

const HEADER: &str = include_str!("runtime.h");
const INTRINSICS: &str = include_str!("intrinsics.h");
const RUNTIME: &str = include_str!("runtime.cpp");
const COMMON: &str =
    "-std=c++17 -O1 -ffp-contract=off -fPIC -fno-exceptions -fno-strict-aliasing -U_FORTIFY_SOURCE";
/// Makes the compiler call the runtime before every memory access and array index.
const CHECKED: &str = "-fsanitize=kernel-address,bounds --param asan-stack=0 --param asan-globals=0 \
                       --param asan-instrumentation-with-call-threshold=0";

/// `Argument` in `runtime.h`.
#[repr(C)]
struct Argument {
    bits: u64,
    bytes: u64,
    kind: u8,
}

type Entrance = unsafe extern "C" fn(u32, *const Argument, usize) -> *const c_char;

fn build(program: &Program) -> Result<Library> {
    let entrances = program.kernels().map(|kernel| format!("NHOP_ENTRANCE({kernel})\n"));
    let kernels =
        [HEADER, INTRINSICS, &program.source(), &entrances.collect::<String>()].join("\n");
    let runtime = [HEADER, RUNTIME].join("\n");
    let failed =
        |error: io::Error| CudaError::Compile { program: program.name, log: error.to_string() };

    let folder = tempfile::tempdir().map_err(failed)?;
    let path = folder.path().join("kernels.so");
    let compile = || {
        fs::write(folder.path().join("kernels.cpp"), &kernels)?;
        fs::write(folder.path().join("runtime.cpp"), &runtime)?;
        for flags in [
            &format!("{CHECKED} -c kernels.cpp"),
            "-shared -Wl,-Bsymbolic runtime.cpp kernels.o -o kernels.so",
        ] {
            let mut compiler = Command::new("g++");
            let output = compiler
                .args(COMMON.split(' ').chain(flags.split_whitespace()))
                .current_dir(&folder)
                .output()?;
            if !output.status.success() {
                return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
            }
        }
        fs::read(&path)
    };
    let image = cache::compiled(program.name, (&kernels, &runtime, COMMON, CHECKED), || {
        compile().map_err(failed)
    })?;
    fs::write(&path, image).map_err(failed)?;
    // SAFETY: the library was built from the source above, which has no initialisers.
    unsafe { Library::new(&path) }.map_err(|error| failed(io::Error::other(error)))
}

/// Runs `kernel`, with its blocks and threads in the orders that `seed` gives.
///
/// # Safety
/// The spans among `args` must be valid host memory.
pub(super) unsafe fn run(
    program: &'static Program,
    kernel: &'static str,
    grid: Grid,
    args: &[Arg],
    seed: u64,
) -> Result<()> {
    // Held while the kernel runs, because the runtime's state is global.
    static LIBRARIES: Mutex<BTreeMap<usize, Library>> = Mutex::new(BTreeMap::new());
    let mut libraries = LIBRARIES.lock().unwrap_or_else(PoisonError::into_inner);
    let library = match libraries.entry(program.id()) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(slot) => slot.insert(build(program)?),
    };

    let describe = |arg: &Arg| {
        let (kind, bytes) = match arg {
            Arg::Pointer(span) => (b'p', span.bytes() as u64),
            Arg::U32(_) => (b'i', 0),
            Arg::U64(_) => (b'l', 0),
            Arg::F32(_) => (b'f', 0),
        };
        Argument { bits: arg.bits(), bytes, kind }
    };
    let arguments: Vec<_> = args.iter().map(describe).collect();
    let failed = |cause: String| CudaError::Kernel { kernel, cause };
    // SAFETY: the runtime and `NHOP_ENTRANCE` define the symbols with these types. An entrance
    // returns null or a C string that lasts until the next launch.
    unsafe {
        let set_seed = library.get::<unsafe extern "C" fn(u64)>(b"nhop_seed");
        set_seed.map_err(|error| failed(error.to_string()))?(seed);
        let entrance = library.get::<Entrance>(format!("nhop_enter_{kernel}").as_bytes());
        let message = entrance.map_err(|_| failed("it does not exist".into()))?(
            grid.blocks as u32,
            arguments.as_ptr(),
            arguments.len(),
        );
        if message.is_null() {
            Ok(())
        } else {
            Err(failed(CStr::from_ptr(message).to_string_lossy().into()))
        }
    }
}
