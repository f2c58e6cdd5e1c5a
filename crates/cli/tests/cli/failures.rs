//! Killed processes: everything stops, the cause is named, and nothing is left.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStderr, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use libtest_mimic::Trial;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Sandbox, graph_with_seeds, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        a_killed_rank_is_named_and_stops_the_rest,
        a_killed_launcher_stops_its_ranks,
        ranks_listen_on_loopback_only
    ]
}

/// A job that has finished an epoch and has very many more to go.
pub struct Running {
    pub launcher: Child,
    stderr: Lines<BufReader<ChildStderr>>,
    ranks: Vec<u32>,
}

impl Running {
    pub fn start(sandbox: &Sandbox, flags: &str) -> Self {
        let mut command = sandbox.command(&format!("train data --epochs 1000000 {flags}"));
        let mut launcher = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stderr = BufReader::new(launcher.stderr.take().unwrap()).lines();
        assert!(stderr.any(|line| line.unwrap().starts_with("epoch")));
        let parent = format!("\nPPid:\t{}\n", launcher.id());
        let all = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let mut ranks: Vec<u32> = all.filter(|&id| about(id, "status").contains(&parent)).collect();
        ranks.sort_by_key(|&id| {
            about(id, "environ").split('\0').find(|v| v.starts_with("RANK=")).map(String::from)
        });
        Self { launcher, stderr, ranks }
    }

    /// The exit status and the last line, once the launcher and every rank are gone.
    pub fn end(mut self) -> (Option<i32>, String) {
        let deadline = Instant::now() + Duration::from_secs(10);
        let mut last = String::new();
        for line in self.stderr.by_ref() {
            assert!(Instant::now() < deadline, "the job goes on");
            last = line.unwrap();
        }
        let status = self.launcher.wait().unwrap().code();
        // A zombie that waits to be reaped holds no memory or file.
        while self.ranks.iter().any(|&id| !about(id, "maps").is_empty()) {
            assert!(Instant::now() < deadline, "a rank is left");
            thread::sleep(Duration::from_millis(10));
        }
        (status, last)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.launcher.kill();
        let _ = self.launcher.wait();
    }
}

fn about(process: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default()
}

pub fn signal(process: u32, signal: Signal) {
    kill_process(Pid::from_raw(process as i32).unwrap(), signal).unwrap();
}

fn a_killed_rank_is_named_and_stops_the_rest() {
    let sandbox = Sandbox::with(&graph_with_seeds(300));
    for rank in [0, 2] {
        let job = Running::start(&sandbox, "--ranks 3");
        signal(job.ranks[rank], Signal::KILL);
        let (status, last) = job.end();
        assert!(
            status == Some(1)
                && last
                    .starts_with(&format!("error: rank {rank} failed: it was killed by SIGKILL")),
            "{last}"
        );
    }
}

fn a_killed_launcher_stops_its_ranks() {
    let sandbox = Sandbox::with(&graph_with_seeds(300));
    let job = Running::start(&sandbox, "--ranks 3 --undirected");
    // The rebuilt graph is in shared memory that has no name, so it goes with the processes.
    let maps = about(job.ranks[2], "maps");
    assert!(maps.contains("/memfd:nhop") && !maps.contains("/dev/shm"));
    signal(job.launcher.id(), Signal::KILL);
    assert_eq!(job.end().0, None);
}

fn ranks_listen_on_loopback_only() {
    let sandbox = Sandbox::with(&graph_with_seeds(300));
    let job = Running::start(&sandbox, "--ranks 2");
    let files = job.ranks.iter().flat_map(|id| fs::read_dir(format!("/proc/{id}/fd")).unwrap());
    let open: Vec<_> = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok()).collect();
    let sockets = about(job.ranks[0], "net/tcp") + &about(job.ranks[0], "net/tcp6");
    let listening: Vec<_> = (sockets
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>()))
    .filter(|socket| socket[3] == "0A" && open.contains(&format!("socket:[{}]", socket[9]).into()))
    .map(|socket| socket[1].split(':').next().unwrap())
    .collect();
    let loopback = ["0100007F", "00000000000000000000000001000000"];
    assert!(
        listening.len() >= 2 && listening.iter().all(|address| loopback.contains(address)),
        "{listening:?}"
    );
}
