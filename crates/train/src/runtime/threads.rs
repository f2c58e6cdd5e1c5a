//! Fitting the two thread pools, rayon's and libtorch's, to the size of a step.

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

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

/// Prepares `threads` for work on layers of about `values` values. Small work has rayon's threads kept awake,
/// and libtorch's, which would spin on the same cores, left asleep.
pub(crate) fn suit(threads: usize, values: usize) {
    let (is_small, this_thread) = (values <= SMALL, rayon::current_thread_index());
    let wanted = if is_small { 1 } else { threads as i32 };
    if tch::get_num_threads() != wanted {
        tch::set_num_threads(wanted);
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
