//! Two hosts on one machine. Each has its own network, name, folder and 64 MB `/dev/shm`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nhop_graph::Dataset;
use serde_json::Value;

use crate::support::{Sandbox, about, graph_with_seeds};

pub const NHOP: &str = env!("CARGO_BIN_EXE_nhop");
/// With 37 seeds, the last batch of an epoch has one.
pub const TRAIN: &str =
    "train data --json --fanouts 3,2 --hidden 8 --dropout 0.3 --batch-size 12 --threads 1";
const DEADLINE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn wait_until(what: impl Fn() -> String, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting: {}", what());
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn processes() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// A process whose output goes to files, and that is killed when dropped.
pub struct Started {
    pub child: Child,
    files: Sandbox,
}

impl Started {
    pub fn new(mut command: Command) -> Self {
        let files = Sandbox::new();
        let [stdout, stderr] =
            ["out", "log"].map(|name| fs::File::create(files.path(name)).unwrap());
        Self {
            child: command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap(),
            files,
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.files.path("log")).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        wait_until(|| format!("for `{text}` in\n{}", self.log()), || self.log().contains(text));
    }

    /// The process of `rank`, if this is its parent and it is running.
    pub fn rank(&self, rank: usize) -> Option<u32> {
        let (parent, variable) =
            (format!("\nPPid:\t{}\n", self.child.id()), format!("RANK={rank}"));
        processes().find(|&id| {
            about(id, "status").contains(&parent)
                && about(id, "environ").split('\0').any(|entry| entry == variable)
        })
    }

    /// The exit status, standard output and log.
    #[track_caller]
    pub fn end(mut self) -> (Option<i32>, String, String) {
        let log = self.files.path("log");
        wait_until(
            || format!("for the end of\n{}", fs::read_to_string(&log).unwrap()),
            || self.child.try_wait().unwrap().is_some(),
        );
        (
            self.child.wait().unwrap().code(),
            fs::read_to_string(self.files.path("out")).unwrap(),
            self.log(),
        )
    }

    /// What it printed, or null for nothing.
    #[track_caller]
    pub fn succeeds(self) -> Value {
        let (status, out, log) = self.end();
        assert_eq!(status, Some(0), "{log}");
        if out.is_empty() { Value::Null } else { serde_json::from_str(&out).unwrap() }
    }

    /// Checks that the log's only error, on its last line, has `cause`.
    #[track_caller]
    pub fn fails(self, cause: &str) {
        let (status, _, log) = self.end();
        let is_named = log
            .lines()
            .last()
            .is_some_and(|line| line.starts_with("error: ") && line.contains(cause));
        assert!(
            status == Some(1) && is_named && log.matches("error: ").count() == 1,
            "{status:?} without `{cause}`:\n{log}"
        );
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Host `i` is `hosti` at `10.77.0.(i + 1)`. Its namespaces live as long as a process that waits on a pipe.
pub struct Cluster {
    pub sandbox: Sandbox,
    holders: [Child; 2],
}

impl Cluster {
    pub fn new() -> Self {
        Self::with(&graph_with_seeds(37))
    }

    pub fn with(data: &Dataset) -> Self {
        let sandbox = Sandbox::new()
            .inheriting(&["PATH", "HOME"])
            .file("hosts", "127.0.0.1 localhost\n10.77.0.1 host0\n10.77.0.2 host1\n");
        let holders = [0, 1].map(|host| {
            data.save(sandbox.path(format!("{host}/data"))).unwrap();
            let script = format!("hostname host{host}; mount --bind hosts /etc/hosts; mount -t tmpfs -o size=64m shm /dev/shm; ip link set lo up; echo; exec cat");
            let mut holder = sandbox.confine(Command::new("unshare"));
            let mut holder = holder.args(["--net", "--mount", "--uts", "sh", "-ec", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            BufReader::new(holder.stdout.take().unwrap()).lines().next().unwrap().unwrap();
            holder
        });
        let cluster = Self { sandbox, holders };
        cluster.run(
            0,
            &format!("ip link add wire type veth peer name wire netns {}", cluster.holders[1].id()),
        );
        for host in 0..2 {
            cluster.run(
                host,
                &format!("ip address add 10.77.0.{}/24 dev wire; ip link set wire up", host + 1),
            );
        }
        cluster
    }

    /// The shell command `line` on `host`, in its folder.
    pub fn command(&self, host: usize, line: &str) -> Command {
        let mut command = self.sandbox.confine(Command::new("nsenter"));
        command.args([
            "--net",
            "--mount",
            "--uts",
            "--target",
            &self.holders[host].id().to_string(),
            "sh",
            "-ec",
        ]);
        command.arg(format!("cd '{}'; {line}", self.sandbox.path(host.to_string()).display()));
        command
    }

    #[track_caller]
    pub fn run(&self, host: usize, line: &str) -> String {
        let (status, out, log) = Started::new(self.command(host, line)).end();
        assert_eq!(status, Some(0), "{line}\n{log}");
        out
    }

    pub fn start(&self, host: usize, line: &str) -> Started {
        Started::new(self.command(host, &format!("exec {line}")))
    }

    /// `nhop ARGUMENTS` as `host` of two, with two ranks.
    pub fn join(&self, host: usize, arguments: &str) -> Started {
        let (command, flags) = arguments.split_once(' ').unwrap();
        self.start(host, &format!("{NHOP} {command} --ranks 2 --hosts 2 --host-rank {host} --rendezvous host0:29500 {flags}"))
    }

    pub fn both(&self, arguments: &str) -> [Started; 2] {
        [0, 1].map(|host| self.join(host, arguments))
    }

    /// The result of `nhop ARGUMENTS` in one process.
    pub fn alone(&self, arguments: &str) -> Value {
        self.start(0, &format!("{NHOP} {arguments}")).succeeds()
    }

    /// The processes on `host`, besides its holder.
    pub fn residents(&self, host: usize) -> Vec<u32> {
        let (holder, network) =
            (self.holders[host].id(), |id| fs::read_link(format!("/proc/{id}/ns/net")).ok());
        processes().filter(|&id| id != holder && network(id) == network(holder)).collect()
    }

    /// Checks that no process, listening port or shared memory is left.
    #[track_caller]
    pub fn assert_clean(&self) {
        for host in 0..2 {
            wait_until(
                || format!("for {:?} to go", self.residents(host)),
                || self.residents(host).is_empty(),
            );
            // A process leaves its namespace a moment before its last thread closes its sockets.
            let left = || self.run(host, "ls -A /dev/shm; ss --no-header --listening --tcp");
            wait_until(left, || left().is_empty());
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Whatever runs in these namespaces, this test started.
        for id in (0..2)
            .flat_map(|host| self.residents(host))
            .filter_map(|id| rustix::process::Pid::from_raw(id as i32))
        {
            let _ = rustix::process::kill_process(id, rustix::process::Signal::KILL);
        }
        self.holders.iter_mut().for_each(|holder| drop(holder.wait()));
    }
}
