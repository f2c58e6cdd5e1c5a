//! Killed processes: everything stops, the cause is named, and nothing is left.

use std::fs;

use libtest_mimic::Trial;
use rustix::process::Signal;

use crate::support::{Running, Sandbox, about, graph_with_seeds, signal, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        a_killed_rank_is_named_and_stops_the_rest,
        a_killed_launcher_stops_its_ranks,
        ranks_listen_on_loopback_only
    ]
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
