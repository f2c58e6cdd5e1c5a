//! Starting the ranks.

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::thread;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use serde_json::Value;

use crate::watch::{Process, watch};
use crate::{Interrupt, LaunchError, rank};

/// The cores that this process may use, divided among `ranks`; at least one each.
pub fn threads_per_rank(ranks: usize) -> usize {
    (thread::available_parallelism().map_or(1, NonZeroUsize::get) / ranks.max(1)).max(1)
}

/// Runs a job's ranks on this host.
#[derive(Clone, Debug)]
#[must_use]
pub struct Launcher {
    ranks: usize,
    threads: usize,
    input: Value,
}

impl Launcher {
    /// The most ranks on one host.
    pub const MAX_RANKS: usize = 256;

    /// A job of `ranks` processes that divide the cores between them.
    pub fn new(ranks: usize) -> Self {
        Self { ranks, threads: threads_per_rank(ranks), input: Value::Null }
    }

    /// Gives each rank this many threads instead.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: threads.max(1), ..self }
    }

    /// Sets what each rank gets from [`Rank::input`](crate::Rank::input).
    pub fn input(self, input: Value) -> Self {
        Self { input, ..self }
    }

    /// Starts `command(rank)` for each rank and waits. Returns each rank's result, which is null
    /// for a program that reports none.
    pub fn run(
        &self,
        mut command: impl FnMut(usize) -> Command,
    ) -> Result<Vec<Value>, LaunchError> {
        if !(1..=Self::MAX_RANKS).contains(&self.ranks) {
            return Err(LaunchError::RankCount(self.ranks));
        }
        let interrupt = Interrupt::catch()?;
        let listen = LaunchError::system("listen on the loopback interface");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(&listen)?;
        let address = listener.local_addr().map_err(&listen)?;
        let input = anonymous_file(self.input.to_string().as_bytes())?;

        let mut processes = Vec::new();
        for rank in 0..self.ranks {
            let (mut command, report) = (command(rank), anonymous_file(&[])?);
            let numbers = [
                ("RANK", rank),
                ("LOCAL_RANK", rank),
                ("WORLD_SIZE", self.ranks),
                ("LOCAL_WORLD_SIZE", self.ranks),
                ("MASTER_PORT", address.port().into()),
                ("OMP_NUM_THREADS", self.threads),
                ("RAYON_NUM_THREADS", self.threads),
                (rank::THREADS, self.threads),
                (rank::LISTENER, listener.as_raw_fd() as usize),
            ];
            command
                .envs(numbers.map(|(name, number)| (name, number.to_string())))
                .env("MASTER_ADDR", address.ip().to_string())
                .env(rank::INPUT, path_for_others(&input))
                .env(rank::REPORT, path_for_others(&report))
                .stdin(Stdio::null());
            tie_to_this_thread(&mut command, (rank == 0).then(|| listener.as_raw_fd()));
            let program = command.get_program().into();
            let child = command.spawn().map_err(|cause| LaunchError::Spawn { program, cause })?;
            processes.push(Process::new(child, report));
        }
        drop(listener);
        watch(processes, &interrupt)
    }
}

fn anonymous_file(contents: &[u8]) -> Result<File, LaunchError> {
    let create = || -> io::Result<File> {
        let mut file = File::from(memfd_create("nhop-job", MemfdFlags::CLOEXEC)?);
        file.write_all(contents).map(|()| file)
    };
    create().map_err(LaunchError::system("create a file in memory"))
}

fn path_for_others(file: &File) -> String {
    format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd())
}

/// Has the kernel kill the child when the calling thread ends, and leaves `inherited` open in it.
fn tie_to_this_thread(command: &mut Command, inherited: Option<RawFd>) {
    let launcher = getpid();
    let prepare = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(launcher) {
            return Err(Errno::SRCH.into());
        }
        if let Some(descriptor) = inherited {
            // SAFETY: the launcher keeps the descriptor open until every rank has started.
            fcntl_setfd(unsafe { BorrowedFd::borrow_raw(descriptor) }, FdFlags::empty())?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec, `prepare` makes only system calls; it takes no lock and
    // allocates nothing.
    unsafe { command.pre_exec(prepare) };
}
