//! Fitting the two thread pools, rayon's and libtorch's, to the size of a step.

use std::cell::Cell;
use std::ffi::{c_uint, c_void};
use std::sync::Once;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use nhop_torch::tch;
use rayon::Yield;

/// With at most this many values in a layer's output, an operator takes about as long as waking a thread.
const SMALL: usize = 1 << 19;
/// How long a thread that is kept awake looks for work before it sleeps.
const PATIENCE: Duration = Duration::from_millis(1);

fn look_for_work() {
    thread_local!(static IS_LOOKING: Cell<bool> = const { Cell::new(false) });
    if IS_LOOKING.replace(true) {
        return;
    }
    let mut last = Instant::now();
    while last.elapsed() < PATIENCE {
        match rayon::yield_now() {
            Some(Yield::Executed) => last = Instant::now(),
            _ => thread::yield_now(),
        }
    }
    IS_LOOKING.set(false);
}

/// After each operator libtorch's threads spin for milliseconds, on cores that rayon's then need. libgomp reads its
/// settings before `main`, but hardly spins once it has more threads than there are CPUs, so it is given an idle team.
fn shorten_spinning() {
    type Parallel = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);
    extern "C" fn idle(_: *mut c_void) {}
    // SAFETY: the name ends in a zero, and libgomp's function has this type.
    let parallel: Option<Parallel> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"GOMP_parallel".as_ptr())) };
    let (Some(parallel), Ok(cpus)) = (parallel, thread::available_parallelism()) else { return };
    // Without this thread, steps are only slower.
    let _ = thread::Builder::new().name("idle-team".into()).spawn(move || {
        // SAFETY: `idle` ignores its argument.
        unsafe { parallel(idle, ptr::null_mut(), cpus.get() as c_uint, 0) };
        // The team ends with the thread that leads it.
        loop {
            thread::park();
        }
    });
}

/// Prepares `threads` for work on layers of about `values` values. Small work has rayon's threads kept awake,
/// and libtorch's, which would spin on the same cores, left asleep.
pub(crate) fn suit(threads: usize, values: usize) {
    let (is_small, this_thread) = (values <= SMALL, rayon::current_thread_index());
    let wanted = if is_small { 1 } else { threads as i32 };
    if tch::get_num_threads() != wanted {
        tch::set_num_threads(wanted);
    }
    if wanted > 1 {
        static SHORTENED: Once = Once::new();
        SHORTENED.call_once(shorten_spinning);
    }
    if is_small && threads > 1 {
        rayon::spawn_broadcast(move |thread| {
            if Some(thread.index()) != this_thread {
                look_for_work();
            }
        });
        // This thread's own copy of that job.
        rayon::yield_local();
    }
}
