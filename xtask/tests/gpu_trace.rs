//! `gpu-trace` counts waits as it defines them, and catches each broken rule and budget. The program
//! that it runs here is `scenarios.cpp`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use libtest_mimic::{Arguments, Trial};
use serde_json::Value;

fn trace(program: &Path, arguments: &[&str], flaw: &str) -> Output {
    let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
    xtask.args(["gpu-trace", "--json", "--binary"]).arg(program).args(arguments);
    xtask.env("FLAW", flaw).output().unwrap()
}

#[track_caller]
fn first_row(output: Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()[0].take()
}

#[track_caller]
fn assert_fails(output: Output, complaint: &str) {
    let told = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && told.contains(complaint), "no `{complaint}` in: {told}");
}

fn a_lawful_capture_is_replayed(program: &Path) {
    let totals = first_row(trace(program, &["--", "lawful"], ""));
    for (figure, expected) in [
        ("graphs", 1),
        ("kernels", 2),
        ("launches", 3),
        ("bytes_to_device", 8),
        ("bytes_to_host", 16),
    ] {
        assert_eq!(totals[figure], expected, "{figure}");
    }
}

fn waits_are_told_from_paces(program: &Path) {
    for (scenario, waits, paces) in [
        ("stream-sync", 1, 0),
        ("idle-stream-sync", 0, 0),
        ("ordered-stream-sync", 1, 0),
        ("device-sync", 1, 0),
        ("blocking-copy", 1, 0),
        ("pageable-copy", 1, 0),
        ("pinned-copy", 0, 0),
        ("free", 1, 0),
        ("last-event-sync", 1, 0),
        ("earlier-event-sync", 0, 1),
        ("one-poll", 0, 0),
        ("spin", 1, 0),
    ] {
        let totals = first_row(trace(program, &["--", scenario], ""));
        assert!(totals["waits"] == waits && totals["paces"] == paces, "{scenario}: {totals}");
    }
}

fn each_broken_rule_is_caught(program: &Path) {
    for (scenario, rule) in [
        ("captured-stream-sync", "cudaStreamSynchronize on a stream that is being captured"),
        ("captured-stream-query", "cudaStreamQuery on a stream that is being captured"),
        ("other-stream-sync", "cudaStreamSynchronize during a capture"),
        ("captured-device-sync", "cudaDeviceSynchronize while a stream is being captured"),
        ("captured-allocation", "cudaMalloc during a capture"),
        ("captured-free", "cudaFree during a capture"),
        ("global-allocation", "cudaMalloc during a capture"),
        ("captured-event-query", "cudaEventQuery on an event that was recorded in a capture"),
        ("captured-pageable-copy", "cudaMemcpyAsync of pageable memory in a capture"),
        ("legacy-work", "the legacy stream is used during a capture"),
        ("legacy-capture", "the legacy stream cannot be captured"),
        ("legacy-fork", "the legacy stream waits for a captured event"),
        ("left-out", "a capturing thread queues work outside its capture"),
        ("unjoined", "a capture ends with unjoined work"),
        ("outside-event", "a captured stream waits for an event from outside"),
        ("ended-event", "a stream waits for an event of a capture that has ended"),
        ("merge", "an event would merge two captures"),
        ("nested", "a capture begins on a stream that is already in one"),
        ("ended-on-fork", "a capture ends on a stream that did not begin it"),
        ("ended-elsewhere", "a capture ends on a thread that did not begin it"),
        ("captured-destroy", "a stream is destroyed while it is being captured"),
        ("captured-replay", "a graph's launch on a stream that is being captured"),
        ("freed-before-replay", "a graph copies or fills memory that has been freed"),
        ("long-copy", "a copy or fill runs past the end"),
        ("empty-launch", "an empty or oversized launch"),
        ("other-gpu", "a launch on another GPU's stream"),
        ("unimplemented", "cudaMallocAsync has no stand-in"),
    ] {
        assert_fails(trace(program, &["--", scenario], ""), &format!("a rule is broken: {rule}"));
    }
}

fn each_broken_budget_is_caught(program: &Path) {
    let trace = |flaw| trace(program, &["--only", "sage step, cuda-cuda"], flaw);
    let row = first_row(trace("none"));
    assert!(row["work"] == "sage step" && row["mode"] == "cuda-cuda" && row["waits"] == 0, "{row}");
    for (flaw, complaint) in [
        ("waits", "0.1 waits, of at most 0"),
        ("copies", "1048576.0 bytes copied, of at most"),
        ("launches", "502.0 launches, of at most"),
        ("eager", "it is not replayed as a graph"),
        ("rule", "a rule is broken"),
    ] {
        assert_fails(trace(flaw), &format!("sage step, cuda-cuda: {complaint}"));
    }
}

/// Builds the program against the wheel's real runtime, as libtorch is built.
fn build(wheel: &Path, program: &Path) {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut compiler = Command::new("g++");
    compiler.arg("-std=c++17").arg("-I").arg(xtask.join("stand-ins"));
    compiler.arg("-isystem").arg(wheel.join("include")).arg(xtask.join("tests/scenarios.cpp"));
    compiler.arg(wheel.join("lib/libcudart.so.13")).arg("-pthread").arg("-o").arg(program);
    let search = format!("-Wl,-rpath,{}", wheel.join("lib").display());
    assert!(compiler.arg(search).status().unwrap().success());
}

fn main() {
    let (arguments, folder) = (Arguments::from_args(), tempfile::tempdir().unwrap());
    let wheel = env::var_os("LIBTORCH").map(|root| PathBuf::from(root).join("../nvidia/cu13"));
    let wheel = wheel.filter(|wheel| wheel.join("include/cuda.h").exists());
    let program = folder.path().join("scenarios");
    wheel.iter().filter(|_| !arguments.list).for_each(|wheel| build(wheel, &program));

    let tests = [
        ("a_lawful_capture_is_replayed", a_lawful_capture_is_replayed as fn(&Path)),
        ("waits_are_told_from_paces", waits_are_told_from_paces),
        ("each_broken_rule_is_caught", each_broken_rule_is_caught),
        ("each_broken_budget_is_caught", each_broken_budget_is_caught),
    ];
    let trials = tests.map(|(name, test)| {
        let program = program.clone();
        let trial = Trial::test(name, move || {
            test(&program);
            Ok(())
        });
        trial.with_ignored_flag(wheel.is_none())
    });
    let conclusion = libtest_mimic::run(&arguments, trials.into());
    drop(folder);
    conclusion.exit()
}
