//! Jobs on several hosts, which are network namespaces of the tests' own making. `cargo xtask cluster-test`
//! runs these, and a plain `cargo test` does not. Each is skipped, with the reason, where it lacks the rights or a program.

mod endurance;
mod faults;
mod hosts;
mod program;
mod schedulers;
#[allow(dead_code)]
#[path = "../cli/support.rs"]
mod support;

use std::env;
use std::process::Command;

use libtest_mimic::{Arguments, Trial};

/// `trials`, skipped unless `probe` runs.
fn needing(what: &str, probe: &[&str], trials: Vec<Trial>) -> Vec<Trial> {
    let works = Command::new(probe[0])
        .args(&probe[1..])
        .output()
        .is_ok_and(|output| output.status.success());
    if !works {
        eprintln!(
            "skipping {} tests, which need {what}: `{}` fails",
            trials.len(),
            probe.join(" ")
        );
    }
    trials
        .into_iter()
        .map(|trial| if works { trial } else { trial.with_ignored_flag(true) })
        .collect()
}

fn main() {
    if env::var_os(program::SCENARIO).is_some() {
        return program::main();
    }
    let on_hosts = [schedulers::trials(), faults::trials(), endurance::on_hosts()]
        .into_iter()
        .flatten()
        .collect();
    let probe = ["unshare", "--net", "--mount", "--uts", "ip", "link", "add", "type", "veth"];
    let mut trials = needing("root and iproute2", &probe, on_hosts);
    trials.extend(endurance::trials());
    if env::var_os(endurance::KILLS).is_none() {
        trials = trials.into_iter().map(|trial| trial.with_ignored_flag(true)).collect();
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
