//! `--stall-timeout`, with disks that hang.

use std::net::TcpListener;
use std::process::{Command, Stdio};

use libtest_mimic::Trial;

use crate::support::{Running, Sandbox, graph_with_seeds, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        a_save_that_hangs_ends_the_job,
        a_job_that_stalled_is_restarted,
        every_host_names_the_rank_that_hangs
    ]
}

/// A sandbox in which the first `fsync` after the file `jam` has appeared never returns.
fn with_a_failing_disk() -> Sandbox {
    let source = r#"#include <unistd.h>
        int fsync(int file) { if (unlink("jam") == 0) for (;;) pause(); return 0; }"#;
    let sandbox = Sandbox::with(&graph_with_seeds(20)).file("disk.c", source);
    let [source, library] = ["disk.c", "disk.so"].map(|name| sandbox.path(name));
    let built =
        Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status();
    assert!(built.unwrap().success());
    sandbox.env("LD_PRELOAD", library)
}

const SAVE_HANGS: &str = "rank 0 failed: it made no progress for 2s while saving a checkpoint;";

fn a_save_that_hangs_ends_the_job() {
    let mut sandbox = with_a_failing_disk();
    for ranks in [1, 2] {
        let job = Running::start(
            &sandbox,
            &format!("--ranks {ranks} --out run --resume --stall-timeout 2"),
        );
        sandbox = sandbox.file("jam", "");
        let (status, last) = job.end();
        assert!(status == Some(1) && last.starts_with(&format!("error: {SAVE_HANGS}")), "{last}");
    }
}

fn a_job_that_stalled_is_restarted() {
    let train = "train data --epochs 2 --out run --stall-timeout 2 --max-restarts 1";
    let (result, log) = with_a_failing_disk().file("jam", "").run(train, 0);
    assert!(log.contains(SAVE_HANGS) && log.contains("restart 1 of 1"), "{log}");
    assert!(result.starts_with("test accuracy"), "{result}");
}

fn every_host_names_the_rank_that_hangs() {
    // Only rank 0 writes.
    let sandbox = with_a_failing_disk().file("jam", "");
    let place = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let hosts = [0, 1].map(|host| {
        let flags = format!("--hosts 2 --host-rank {host} --rendezvous {place} --stall-timeout 2");
        let mut command = sandbox.command(&format!("train data --out run {flags}"));
        command.stderr(Stdio::piped()).spawn().unwrap()
    });
    for output in hosts.map(|host| host.wait_with_output().unwrap()) {
        let log = String::from_utf8(output.stderr).unwrap();
        let is_named = log.contains(&format!("error: {SAVE_HANGS}"));
        assert!(output.status.code() == Some(1) && is_named, "{log}");
    }
}
