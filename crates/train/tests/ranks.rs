//! Programs that run a function on several ranks.
//!
//! Ranks start this program again, so each scenario is a run of its own, chosen by a variable.

use std::os::unix::process::parent_id;
use std::process::{self, Command, Output};
use std::time::Duration;
use std::{env, fs, thread};

use libtest_mimic::{Arguments, Trial};
use nhop_graph::{Communities, Dataset};
use nhop_torch::tch::Tensor;
use nhop_train::{Job, TrainError, Worker};

const SCENARIO: &str = "NHOP_TEST_SCENARIO";

fn prepare() -> Result<(Dataset, ()), TrainError> {
    println!("prepared");
    let scenario = env::var(SCENARIO).unwrap();
    let nodes = if scenario == "memory" { 250_000 } else { 100 };
    Ok((Communities::new(nodes).generate(0)?, ()))
}

/// A process's share, in bytes, of the shared segments that it has touched.
fn shared_pss(process: u32) -> f64 {
    let maps = fs::read_to_string(format!("/proc/{process}/smaps")).unwrap();
    let pss = |mapping: &str| {
        mapping.split("\nPss:").nth(1)?.split_whitespace().next()?.parse::<f64>().ok()
    };
    maps.split("/memfd:nhop ").skip(1).filter_map(pss).sum::<f64>() * 1024.0
}

fn work(worker: &Worker, (): ()) -> Result<Vec<f64>, TrainError> {
    let (group, data) = (worker.group(), worker.data());
    match (env::var(SCENARIO).unwrap().as_str(), group.rank()) {
        ("error", 2) => return Err(TrainError::Missing("luck")),
        ("panic", 1) => panic!("a bug"),
        ("slow", 1) => thread::sleep(Duration::from_secs(5)),
        ("frozen", 2) | ("frozen host", 0) => {
            Command::new("sh").args(["-c", "kill -STOP $PPID"]).status().unwrap();
        }
        ("memory", _) => {
            data.graph().validate()?;
            let features = data.features().unwrap().values().unwrap();
            assert!(features.iter().all(|value| value.is_finite()));
            group.any(false)?;
            let mut sums =
                [shared_pss(process::id()) + shared_pss(parent_id()) / group.size() as f64];
            group.sum_values(&mut sums)?;
            let graph =
                size_of_val(&**data.graph().offsets()) + size_of_val(&**data.graph().sources());
            return Ok(vec![sums[0] / (graph + size_of_val(&**features)) as f64]);
        }
        _ => {}
    }
    let mut sums = vec![group.rank() as f64, data.graph().node_count() as f64];
    group.sum_values(&mut sums)?;
    let mut from_last = Tensor::from_slice(&[group.rank() as f32]);
    group.broadcast(&mut from_last, 3)?;
    sums.push(from_last.double_value(&[0]));
    Ok(sums)
}

fn run(scenario: &str) -> String {
    let Output { stdout, .. } =
        Command::new(env::current_exe().unwrap()).env(SCENARIO, scenario).output().unwrap();
    String::from_utf8(stdout).unwrap().strip_prefix("prepared\n").unwrap().trim().into()
}

fn main() {
    if env::var_os(SCENARIO).is_some() {
        match Job::new().ranks(4).timeout(Duration::from_secs(2)).run(prepare, work) {
            Ok(values) => println!("{values:?}"),
            Err(error) => println!("{error}"),
        }
        return;
    }
    let cases = [
        ("the_data_is_prepared_once_and_every_rank_joins", "plain", "[6.0, 400.0, 3.0]"),
        ("a_rank_slower_than_the_timeout_is_waited_for", "slow", "[6.0, 400.0, 3.0]"),
        ("an_error_is_named_with_its_rank", "error", "rank 2 failed: the data set has no luck"),
        ("a_panic_is_named_with_its_rank", "panic", "rank 1 failed: it panicked: a bug"),
    ];
    let trial = |name: &str, check: Box<dyn FnOnce() + Send>| {
        Trial::test(name, || {
            check();
            Ok(())
        })
    };
    let mut trials: Vec<_> = (cases.into_iter())
        .map(|(name, scenario, expected)| {
            trial(name, Box::new(move || assert_eq!(run(scenario), expected)))
        })
        .collect();
    for (name, scenario, rank) in
        [("a_frozen_rank_is_named", "frozen", 2), ("a_frozen_store_is_named", "frozen host", 0)]
    {
        let expected = format!("no sign of life from rank {rank} ");
        trials.push(trial(name, Box::new(move || assert!(run(scenario).contains(&expected)))));
    }
    let one_copy = || {
        let copies: f64 = run("memory").trim_matches(['[', ']']).parse().unwrap();
        assert!((0.95..1.05).contains(&copies), "{copies} copies");
    };
    trials.push(trial("four_ranks_hold_one_copy_of_the_data", Box::new(one_copy)));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
