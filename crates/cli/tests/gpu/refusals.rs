//! Placements that cannot work are refused before any data is read, with or without a GPU.

use libtest_mimic::Trial;
use nhop_train::{Job, Location, Place};

use crate::pipeline::Identity;
use crate::support::{Sandbox, graph_with_seeds, trials};
use crate::{Target, on_targets, real_gpus};

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![
        contradictory_flags_are_refused,
        contradictory_stages_are_refused,
        a_plan_larger_than_the_device_is_refused
    ];
    trials.extend(
        trials![a_gpu_without_a_driver_is_refused]
            .into_iter()
            .map(|trial| trial.with_ignored_flag(real_gpus() > 0)),
    );
    trials.extend(on_targets![an_absent_gpu_is_refused, the_doctor_describes_each_gpu]);
    trials
}

fn contradictory_flags_are_refused() {
    for (flags, message) in [
        (
            "--gpu 0 --num-workers 4 --mode pinned-cuda",
            "--num-workers 4 contradicts --mode pinned-cuda",
        ),
        (
            "--gpu 0 --num-workers 1 --graph-device gpu",
            "--num-workers 1 contradicts --graph-device gpu",
        ),
        ("--gpu 0,1,0", "names GPU 0 twice"),
        ("--gpu 0,-1", "-1 alone"),
        ("--gpu 0,1 --ranks 3", "--ranks 3 contradicts --gpu 0,1"),
        ("--mode cuda-cuda", "--mode cuda-cuda needs a GPU"),
        ("--gpu -1 --data-device uva", "--data-device uva needs a GPU"),
        ("--cache-size 1GiB", "--cache-size needs a GPU"),
        (
            "--gpu 0 --mode cuda-cuda --graph-device uva",
            "--graph-device uva contradicts --mode cuda-cuda",
        ),
        ("--gpu 0 --mode cuda-cuda --cache-size 1GB", "--cache-size contradicts --mode cuda-cuda"),
        (
            "--gpu 0 --graph-device gpu --data-device cpu",
            "--data-device cpu contradicts --graph-device gpu",
        ),
    ] {
        Sandbox::new().refuses(&format!("train absent {flags}"), 2, message);
    }
}

fn contradictory_stages_are_refused() {
    let (host, device, gpu) =
        (|| Identity(Place::Host), || Identity(Place::Device), || Job::new().gpus([0]));
    for (job, message) in [
        (Job::new().stage(device()), "the stage `check` needs a GPU"),
        (
            gpu().feature_store(device()).stage(host()),
            "the stage `check` contradicts the feature store `identity`",
        ),
        (
            gpu().mode(Location::Pinned).feature_store(host()),
            "the feature store `identity` contradicts --mode pinned-cuda",
        ),
        (
            gpu().feature_location(Location::Device).stage(host()),
            "the stage `check` contradicts --data-device gpu",
        ),
        (
            gpu().cache_size(1).feature_store(device()),
            "--cache-size contradicts the feature store `identity`",
        ),
    ] {
        let refusal = job.check().unwrap_err().to_string();
        assert!(refusal.starts_with(message), "{refusal}");
    }
}

fn a_plan_larger_than_the_device_is_refused() {
    let with_memory = |bytes: usize| {
        Target::Emulated
            .hosting(Sandbox::with(&graph_with_seeds(9)))
            .env("NHOP_EMULATOR", format!("memory={bytes}"))
    };
    let (flags, tight) =
        ("train data --gpu 0 --hidden 4 --fanouts 2 --batch-size 4 --epochs 1", (1 << 30) + 20_000);
    with_memory(1 << 20).refuses(flags, 1, "are free; lower --batch-size");
    with_memory(tight).refuses(
        &format!("{flags} --mode cuda-cuda"),
        1,
        "use --mode pinned-cuda instead",
    );
    let (_, told) = with_memory(tight).run(flags, 0);
    assert!(
        told.contains("--mode pinned-cuda with") && told.contains("the fastest that fits"),
        "{told}"
    );
}

fn a_gpu_without_a_driver_is_refused() {
    let (_, told) = Sandbox::new().run("train absent --gpu 0", 1);
    assert!(told.contains("no NVIDIA driver") || told.contains("GPU 0 does not exist"), "{told}");
    assert_eq!(Sandbox::new().json("doctor")["gpus"], 0);
}

fn an_absent_gpu_is_refused(target: Target) {
    target.hosting(Sandbox::new()).refuses("train absent --gpu 0,99", 1, "GPU 99 does not exist");
}

fn the_doctor_describes_each_gpu(target: Target) {
    let output = target.hosting(Sandbox::new()).command("doctor").output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    for name in ["libtorch", "shared memory", "driver", "GPU 0"] {
        assert!(report.lines().any(|line| line.starts_with(&format!("ok     {name}"))), "{report}");
    }
    assert_eq!(output.status.success(), !report.contains("WRONG"));
}
