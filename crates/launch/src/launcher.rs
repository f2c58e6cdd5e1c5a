//! Starting the ranks.

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use serde_json::Value;

use crate::variables::{INPUT, JOB, LISTENER, REPORT, RESTART_OF, THREADS, threads_per_rank};
use crate::watch::{Ending, Process, watch};
use crate::{Hosts, Interrupt, LaunchError};

/// Runs a job's ranks on this host.
#[derive(Clone, Debug)]
#[must_use]
pub struct Launcher {
    ranks: usize,
    threads: usize,
    input: Option<Value>,
    hosts: Option<Hosts>,
    max_restarts: usize,
    timeout: Duration,
}

impl Launcher {
    /// The most ranks on one host.
    pub const MAX_RANKS: usize = 256;

    /// A job of `ranks` processes that divide the cores between them.
    pub fn new(ranks: usize) -> Self {
        Self {
            ranks,
            threads: threads_per_rank(ranks),
            input: None,
            hosts: None,
            max_restarts: 0,
            timeout: Duration::from_secs(300),
        }
    }

    /// Gives each rank this many threads instead.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: threads.max(1), ..self }
    }

    /// Sets what each rank gets from [`Rank::input`](crate::Rank::input). Null tells them only that their
    /// result is awaited.
    pub fn input(self, input: Value) -> Self {
        Self { input: Some(input), ..self }
    }

    /// Makes this host's ranks a part of those of `hosts`.
    pub fn hosts(self, hosts: Hosts) -> Self {
        Self { hosts: Some(hosts), ..self }
    }

    /// Starts the ranks again, at most this often, if one crashes or loses another.
    pub fn max_restarts(self, max_restarts: usize) -> Self {
        Self { max_restarts, ..self }
    }

    /// Gives up on this host's ranks once all have been stopped for so long.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Starts `command(rank)` for each of this host's ranks and waits. Returns each one's result, which
    /// is null for a program that reports none.
    pub fn run(
        &self,
        mut command: impl FnMut(usize) -> Command,
    ) -> Result<Vec<Value>, LaunchError> {
        if !(1..=Self::MAX_RANKS).contains(&self.ranks) {
            return Err(LaunchError::RankCount(self.ranks));
        }
        let (interrupt, mut restarts) = (Interrupt::catch()?, 0);
        let input = self
            .input
            .as_ref()
            .map(|input| anonymous_file(input.to_string().as_bytes()))
            .transpose()?;
        let begun = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        loop {
            let processes =
                self.start(&mut command, input.as_ref(), (restarts > 0).then_some(begun))?;
            match watch(processes, &interrupt, self.timeout) {
                Err(Ending { error, may_pass: true })
                    if restarts < self.max_restarts && !interrupt.is_requested() =>
                {
                    restarts += 1;
                    let _ = io::stderr().write_all(
                        format!("{error}\nrestart {restarts} of {}\n", self.max_restarts)
                            .as_bytes(),
                    );
                }
                result => return result.map_err(|ending| ending.error),
            }
        }
    }

    fn start(
        &self,
        command: &mut impl FnMut(usize) -> Command,
        input: Option<&File>,
        restart_of: Option<u64>,
    ) -> Result<Vec<Process>, LaunchError> {
        let listen = LaunchError::system("listen on the loopback interface");
        let (hosts, listener) = match &self.hosts {
            Some(hosts) => (hosts.clone(), None),
            None => {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(&listen)?;
                (
                    Hosts::new(1, 0, &listener.local_addr().map_err(&listen)?.to_string())?,
                    Some(listener),
                )
            }
        };
        let start = |local: usize| {
            let rank = hosts.index * self.ranks + local;
            let (mut command, report) = (command(rank), anonymous_file(&[])?);
            let numbers = [
                ("RANK", rank),
                ("LOCAL_RANK", local),
                ("GROUP_RANK", hosts.index),
                ("WORLD_SIZE", hosts.count * self.ranks),
                ("LOCAL_WORLD_SIZE", self.ranks),
                ("MASTER_PORT", hosts.rendezvous.1.into()),
                ("OMP_NUM_THREADS", self.threads),
                ("RAYON_NUM_THREADS", self.threads),
                (THREADS, self.threads),
            ];
            let descriptor = listener.as_ref().filter(|_| rank == 0).map(TcpListener::as_raw_fd);
            command
                .envs(numbers.map(|(name, number)| (name, number.to_string())))
                .envs([
                    ("MASTER_ADDR", &hosts.rendezvous.0),
                    (JOB, &hosts.job),
                    (REPORT, &path_for_others(&report)),
                ])
                .env_remove(INPUT)
                .env_remove(LISTENER)
                .env_remove(RESTART_OF)
                .envs(restart_of.map(|begun| (RESTART_OF, begun.to_string())))
                .envs(input.map(|input| (INPUT, path_for_others(input))))
                .envs(descriptor.map(|descriptor| (LISTENER, descriptor.to_string())))
                .stdin(Stdio::null());
            tie_to_this_thread(&mut command, descriptor);
            let program = command.get_program().into();
            Ok(Process::new(
                rank,
                command.spawn().map_err(|cause| LaunchError::Spawn { program, cause })?,
                report,
            ))
        };
        (0..self.ranks).map(start).collect()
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
