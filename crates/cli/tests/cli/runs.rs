//! The run directory: saving, resuming, signals and kills.

use std::time::Duration;
use std::{fs, thread};

use libtest_mimic::Trial;
use nhop_graph::{Communities, Key};
use nhop_torch::tch::Tensor;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{
    Running, Sandbox, assert_same_losses, graph_with_seeds, losses, signal, trials,
};

const SMALL: &str = "--fanouts 3,3 --hidden 16 --batch-size 20";

pub fn trials() -> Vec<Trial> {
    trials![
        four_epochs_equal_two_and_two,
        a_signal_saves_a_run_that_resumes_to_the_same_bits,
        a_kill_at_any_moment_leaves_a_checkpoint_that_loads,
        a_run_is_never_overwritten_or_changed_unasked,
        a_loss_that_is_not_finite_keeps_the_last_good_checkpoint,
        the_saved_settings_and_metrics_describe_the_run,
    ]
}

/// Every tensor of a run's checkpoint, in the order of their names.
fn state(sandbox: &Sandbox, run: &str) -> Vec<(String, Vec<f32>)> {
    let tensors =
        Tensor::read_safetensors(sandbox.path(run).join("checkpoint.safetensors")).unwrap();
    let mut state: Vec<_> = tensors
        .into_iter()
        .map(|(name, tensor)| (name, Vec::try_from(tensor.view([-1])).unwrap()))
        .collect();
    state.sort_by(|a, b| a.0.cmp(&b.0));
    assert!(state.iter().any(|(name, _)| name == "adam.variance.layers.0.weight"));
    state
}

fn metrics(sandbox: &Sandbox, run: &str) -> Vec<Value> {
    let text = fs::read_to_string(sandbox.path(run).join("metrics.jsonl")).unwrap_or_default();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn four_epochs_equal_two_and_two() {
    for (model, ranks) in [("sage", 1), ("gat", 2)] {
        let sandbox = Sandbox::with(&graph_with_seeds(90));
        let train = |flags: &str| {
            sandbox.json(&format!("train data {SMALL} --model {model} --ranks {ranks} {flags}"))
        };
        let whole = train("--epochs 4 --out whole");
        train("--epochs 2 --out halves");
        assert_eq!(
            sandbox.json(&format!("train --out halves --resume --epochs 4 --ranks {ranks}")),
            whole
        );
        assert_eq!(state(&sandbox, "halves"), state(&sandbox, "whole"));
        train("--epochs 2 --out moved");
        assert_same_losses(&train("--epochs 4 --out moved --resume --ranks 3"), &whole);
    }
}

/// Resumes `run` to two epochs past where it is, and compares it with a run that was never stopped.
fn assert_resumes_as_if_undisturbed(sandbox: &Sandbox, flags: &str) {
    let epochs = metrics(sandbox, "run").len() + 2;
    let resumed = sandbox.json(&format!("train data {flags} --out run --resume --epochs {epochs}"));
    assert_eq!(resumed, sandbox.json(&format!("train data {flags} --out whole --epochs {epochs}")));
    assert_eq!(
        (state(sandbox, "run"), metrics(sandbox, "run").len()),
        (state(sandbox, "whole"), epochs)
    );
}

fn a_signal_saves_a_run_that_resumes_to_the_same_bits() {
    for (how, ranks, to_rank) in
        [(Signal::INT, 1, false), (Signal::TERM, 2, false), (Signal::TERM, 2, true)]
    {
        let (sandbox, flags) = (
            Sandbox::with(&graph_with_seeds(300)),
            format!("{SMALL} --batch-size 3 --ranks {ranks}"),
        );
        let job = Running::start(&sandbox, &format!("{flags} --out run"));
        signal(if to_rank { job.ranks[1] } else { job.launcher.id() }, how);
        let (status, last) = job.end();
        assert!(status == Some(1) && last.contains("the run is saved"), "{last}");
        assert_resumes_as_if_undisturbed(&sandbox, &flags);
    }
}

fn a_kill_at_any_moment_leaves_a_checkpoint_that_loads() {
    // One seed and a large model, so that nearly all of an epoch is the save.
    let (sandbox, flags) = (
        Sandbox::with(&Communities::new(16).features(20).generate(0).unwrap()),
        "--fanouts 1,1,1 --hidden 400 --threads 1",
    );
    let mut kills_within_a_save = 0;
    for kill in 0..40 {
        let mut job = Running::start(&sandbox, &format!("{flags} --out run --resume"));
        thread::sleep(Duration::from_micros(Key::new(kill).below(40_000)));
        job.launcher.kill().unwrap();
        job.end();
        let names =
            fs::read_dir(sandbox.path("run")).unwrap().map(|entry| entry.unwrap().file_name());
        kills_within_a_save +=
            names.filter(|name| name.to_string_lossy().starts_with(".nhop-partial")).count();
        if kill >= 7 && kills_within_a_save >= 2 {
            break;
        }
    }
    assert!(kills_within_a_save > 0);
    assert_resumes_as_if_undisturbed(&sandbox, flags);
    assert_eq!(fs::read_dir(sandbox.path("run")).unwrap().count(), 7);
}

fn a_run_is_never_overwritten_or_changed_unasked() {
    let sandbox = Sandbox::with(&graph_with_seeds(40));
    let job = Running::start(&sandbox, &format!("{SMALL} --out run"));
    sandbox.refuses("train data --out run --force", 1, "another process is training in it");
    drop(job);
    let before = state(&sandbox, "run");
    sandbox.refuses("train data --out run", 1, "holds a run already");
    sandbox.refuses("train data --out data --force", 1, "exists and is not a run");
    fs::create_dir(sandbox.path("foreign")).unwrap();
    fs::write(sandbox.path("foreign/run.json"), "{}").unwrap();
    sandbox.refuses("train data --out foreign", 1, "exists and is not a run");
    sandbox.refuses(
        "train --out run --resume --hidden 32",
        2,
        "--hidden is 32, but run was trained with 16",
    );
    sandbox.refuses("train --out run --resume --split 0.5,0.2,0.2", 1, "training nodes: 40 then");
    sandbox.refuses("train data --out run --force --weighted", 1, "the graph has none");
    let huge = "--model rgcn --one-hot --hidden 65536 --bases 65536";
    sandbox.refuses(&format!("train data --out run --force --ranks 2 {huge}"), 1, "use --shard");
    assert_eq!(state(&sandbox, "run"), before);

    sandbox.run("train data --split 0.6,0.2,0.2 --epochs 2 --out split", 0);
    sandbox.refuses("train --out split --resume --split 0.6,0.1,0.3", 1, "valid nodes:");
    sandbox.refuses(
        "train --out split --resume --epochs 1",
        2,
        "at least the 2 that the run has begun",
    );
    sandbox.run("train split/../data --out split --resume --epochs 3", 0);

    let checkpoint = sandbox.path("run/checkpoint.safetensors");
    fs::write(&checkpoint, &fs::read(&checkpoint).unwrap()[..3000]).unwrap();
    sandbox.refuses("train --out run --resume", 1, "checkpoint.safetensors: cannot be read");
    assert_eq!(losses(&sandbox.json("train data --out run --force --epochs 1")).len(), 1);
}

fn a_loss_that_is_not_finite_keeps_the_last_good_checkpoint() {
    let sandbox = Sandbox::with(&graph_with_seeds(10));
    // One step an epoch: the first leaves huge but finite weights, and the second overflows.
    sandbox.refuses(
        "train data --lr 1e30 --epochs 5 --out run --ranks 2",
        1,
        "not finite in epoch 2",
    );
    assert_eq!(metrics(&sandbox, "run").len(), 1);
    assert!(
        state(&sandbox, "run")
            .iter()
            .all(|(_, values)| values.iter().all(|value| value.is_finite()))
    );
}

fn the_saved_settings_and_metrics_describe_the_run() {
    let sandbox = Sandbox::with(&graph_with_seeds(90));
    let report = sandbox.json(&format!("train data {SMALL} --model gat --class-weights 1,2,1,1,1,1,1,0.5 --epochs 3 --eval-every 2 --out run"));
    assert_eq!(sandbox.json("train data --config run/config.toml"), report);
    let lines = metrics(&sandbox, "run");
    assert_eq!(
        lines.iter().map(|line| line["valid"].is_f64()).collect::<Vec<_>>(),
        [false, true, true]
    );
    assert_eq!(lines[2]["train_loss"], report["train_loss"][2]);
    let time = |part: &str| lines[0]["time"][part].as_f64().unwrap();
    assert!(
        ["sample", "gather", "compute", "wait"].iter().all(|part| time(part) > 0.0)
            && time("copy") >= 0.0
    );
    assert!(time("compute") + time("wait") <= lines[0]["seconds"].as_f64().unwrap());

    fs::write(sandbox.path("typo.toml"), "epochs = 2\nhiden = 3\n").unwrap();
    sandbox.refuses("train data --config typo.toml", 2, "line 2");
}
