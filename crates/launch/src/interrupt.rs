//! Ctrl-C and SIGTERM as a request to stop.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::{env, fs, thread};

use rustix::process::{Signal, getppid, set_parent_process_death_signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::low_level::{emulate_default_handler, register};

use crate::LaunchError;
use crate::variables::PARENT;

static CATCHERS: AtomicUsize = AtomicUsize::new(0);
static SIGNALS: AtomicUsize = AtomicUsize::new(0);
static CTRL_CS: AtomicUsize = AtomicUsize::new(0);
/// Leads to the thread that tidies up before a signal ends the process.
static TIDIER: OnceLock<UnixStream> = OnceLock::new();
static IS_DYING: AtomicBool = AtomicBool::new(false);

/// While one lives, SIGTERM and a first Ctrl-C are noted instead of ending the process.
#[derive(Debug)]
pub struct Interrupt {
    signals_before: usize,
}

fn on_signal(signal: i32) {
    SIGNALS.fetch_add(1, SeqCst);
    let impatient = signal == SIGINT && CTRL_CS.fetch_add(1, SeqCst) > 0;
    if !(impatient || signal == SIGHUP || CATCHERS.load(SeqCst) == 0) {
        return;
    }
    // Tidying up may hang on a disk, so a further Ctrl-C does not wait for it. A launcher's SIGTERM does.
    let is_repeated = IS_DYING.swap(true, SeqCst) && signal == SIGINT;
    let tidier = TIDIER.get().filter(|_| !is_repeated);
    if tidier.is_none_or(|mut tidier| tidier.write(&[signal as u8]).is_err()) {
        let _ = emulate_default_handler(signal);
    }
}

/// Has `on_signal` handle `signal`, unless it does already.
fn install(signal: i32) -> io::Result<()> {
    static INSTALLED: AtomicUsize = AtomicUsize::new(0);
    if INSTALLED.fetch_or(1 << signal, SeqCst) >> signal & 1 == 0 {
        // SAFETY: the handler uses only atomics, a write to a socket and `emulate_default_handler`, all of
        // which are async-signal-safe, and it cannot panic.
        unsafe { register(signal, move || on_signal(signal)) }?;
    }
    Ok(())
}

/// The signals that this process was started to ignore, as under `nohup`: bit `n - 1` for signal `n`.
fn ignored() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}

/// Has `tidy` run before Ctrl-C, SIGTERM or a hang-up ends this process, and makes a file that passes its size
/// limit an error instead of the end. Only the first call counts.
pub fn before_dying(tidy: fn()) -> Result<(), LaunchError> {
    let set_up = || {
        let (sender, mut receiver) = UnixStream::pair()?;
        sender.set_nonblocking(true)?;
        thread::Builder::new().name("tidier".into()).spawn(move || {
            let mut signal = [0];
            if receiver.read_exact(&mut signal).is_ok() {
                tidy();
                let _ = emulate_default_handler(signal[0].into());
            }
        })?;
        let _ = TIDIER.set(sender);
        signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)))?;
        let ignored = ignored();
        let mut heeded =
            [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0);
        heeded.try_for_each(install)
    };
    set_up().map_err(LaunchError::system("catch Ctrl-C"))
}

/// Has SIGTERM come when the parent ends, if that asks for it by giving its id in `NHOP_PARENT`, as nhop's Python does.
pub fn end_with_parent() {
    let parent = getppid().map(|parent| parent.as_raw_nonzero().to_string());
    if parent.is_some() && env::var(PARENT).ok() == parent {
        // Without it, the job only outlives its parent.
        let _ = set_parent_process_death_signal(Some(Signal::TERM));
    }
}

impl Interrupt {
    /// Starts catching the signals.
    pub fn catch() -> Result<Self, LaunchError> {
        let installed = [SIGINT, SIGTERM].into_iter().try_for_each(install);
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
