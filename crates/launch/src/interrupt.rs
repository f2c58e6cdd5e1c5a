//! Ctrl-C and SIGTERM as a request to stop.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::low_level::{emulate_default_handler, register};

use crate::LaunchError;

static CATCHERS: AtomicUsize = AtomicUsize::new(0);
static SIGNALS: AtomicUsize = AtomicUsize::new(0);
static CTRL_CS: AtomicUsize = AtomicUsize::new(0);

/// While one lives, SIGTERM and a first Ctrl-C are noted instead of ending the process.
#[derive(Debug)]
pub struct Interrupt {
    signals_before: usize,
}

fn on_signal(signal: i32) {
    SIGNALS.fetch_add(1, SeqCst);
    let impatient = signal == SIGINT && CTRL_CS.fetch_add(1, SeqCst) > 0;
    if impatient || CATCHERS.load(SeqCst) == 0 {
        let _ = emulate_default_handler(signal);
    }
}

impl Interrupt {
    /// Starts catching the signals.
    pub fn catch() -> Result<Self, LaunchError> {
        static INSTALLED: OnceLock<Result<(), std::io::ErrorKind>> = OnceLock::new();
        let install = |signal| {
            // SAFETY: the handler uses only atomics and `emulate_default_handler`, all of which
            // are async-signal-safe, and it cannot panic.
            unsafe { register(signal, move || on_signal(signal)) }.map(drop).map_err(|e| e.kind())
        };
        let installed =
            INSTALLED.get_or_init(|| [SIGINT, SIGTERM].into_iter().try_for_each(install));
        installed.map_err(LaunchError::system("catch Ctrl-C"))?;
        let signals_before = SIGNALS.load(SeqCst);
        if CATCHERS.fetch_add(1, SeqCst) == 0 {
            CTRL_CS.store(0, SeqCst);
        }
        Ok(Self { signals_before })
    }

    /// Whether a signal has come.
    pub fn is_requested(&self) -> bool {
        SIGNALS.load(SeqCst) != self.signals_before
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        CATCHERS.fetch_sub(1, SeqCst);
    }
}
