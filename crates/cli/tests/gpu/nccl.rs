//! Ranks joined by NCCL: the real one with two ranks on one GPU, or a stand-in on emulated GPUs.

use std::fs;
use std::process::Command;

use libtest_mimic::Trial;
use rustix::process::Signal;

use crate::support::{Running, Sandbox, rings_and_paths, signal, trials, typed_graph};
use crate::training::{TRAIN, assert_like_the_cpu, sandbox};
use crate::{Target, on_targets};

pub fn trials() -> Vec<Trial> {
    let mut trials = on_targets![
        two_nccl_ranks_give_the_cpus_losses,
        nccl_ranks_exchange_the_rows_of_tables,
        nccl_ranks_replay_norms_tables_and_early_sums,
        a_dead_or_frozen_nccl_rank_is_named
    ];
    trials.extend(trials![an_nccl_error_aborts_the_communicator]);
    trials
}

pub fn with_nccl(target: Target) -> Sandbox {
    let sandbox = sandbox(target).env("NHOP_SHARE_GPU", "1");
    if target == Target::Real {
        return sandbox;
    }
    let [source, library] = ["nccl.cpp", "libnccl.so"].map(|name| sandbox.path(name));
    fs::write(&source, include_str!("stand_in_nccl.cpp")).unwrap();
    assert!(
        Command::new("g++")
            .args(["-shared", "-fPIC", "-o"])
            .args([&library, &source])
            .status()
            .unwrap()
            .success()
    );
    sandbox.env("NHOP_NCCL", library)
}

fn two_nccl_ranks_give_the_cpus_losses(target: Target) {
    let sandbox = with_nccl(target);
    for mode in ["cuda-cuda", "cpu-cuda"] {
        assert_like_the_cpu(&sandbox, "", &format!("--gpu 0,0 --mode {mode}"));
    }
    assert_eq!(sandbox.path("aborted-1").exists(), target == Target::Emulated);
}

fn nccl_ranks_exchange_the_rows_of_tables(target: Target) {
    let sandbox = with_nccl(target);
    typed_graph().save_over(sandbox.path("data")).unwrap();
    for (flags, shards) in
        [("--model rgat --heads 2", "--shard embeddings,features"), ("--model rgcn", "")]
    {
        assert_like_the_cpu(
            &sandbox,
            &format!("{flags} --epochs 2"),
            &format!("--gpu 0,0 {shards}"),
        );
    }
}

fn nccl_ranks_replay_norms_tables_and_early_sums(target: Target) {
    let sandbox = with_nccl(target);
    for (data, flags) in [
        (typed_graph(), "--model rgat --heads 2 --batch-size 6"),
        (typed_graph(), "--model sage --sparse-input --batch-size 6"),
        // Its first layer has more than 2^18 weights.
        (
            typed_graph(),
            "--model rgcn --hidden 256 --bases 0 --batch-size 6 --lr 0.0001 --fanouts 2,2",
        ),
        (rings_and_paths(), "--fanouts -1,-1 --batch-size 4"),
    ] {
        data.save_over(sandbox.path("data")).unwrap();
        let told = assert_like_the_cpu(&sandbox, &format!("{flags} --epochs 2"), "--gpu 0,0");
        assert!(told.contains("replayed as a CUDA graph"), "{told}");
    }
}

fn a_dead_or_frozen_nccl_rank_is_named(target: Target) {
    for (how, message) in [
        (Signal::KILL, "rank 1 failed: it was killed"),
        (Signal::STOP, "no sign of life from rank 1"),
    ] {
        let sandbox = with_nccl(target);
        let job =
            Running::start(&sandbox, "--gpu 0,0 --timeout 3 --fanouts 2 --hidden 4 --batch-size 2");
        signal(job.ranks[1], how);
        let (status, last) = job.end();
        assert!(status == Some(1) && last.contains(message), "{last}");
    }
}

fn an_nccl_error_aborts_the_communicator() {
    let sandbox = with_nccl(Target::Emulated).env("STAND_IN_BREAKS_AT", "5");
    sandbox.refuses(&format!("{TRAIN} --gpu 0,1"), 1, "NCCL failed: remote process exited");
    assert!(sandbox.path("aborted-0").exists() || sandbox.path("aborted-1").exists());
}
