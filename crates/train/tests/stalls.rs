//! Ranks that hang, and ranks that only seem to.
//!
//! Ranks start this program again, so each scenario is a run of its own, chosen by variables.

use std::error::Error;
use std::process::{Command, Output};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, thread};

use libtest_mimic::{Arguments, Trial};
use nhop_graph::{Communities, NodeId};
use nhop_torch::tch::Tensor;
use nhop_train::{
    Config, Event, Job, ModelKind, Place, Predictor, Stage, TrainError, Trainer, Worker,
};

const SCENARIO: &str = "NHOP_TEST_SCENARIO";
const RANKS: &str = "NHOP_TEST_RANKS";
const TIMEOUT: Duration = Duration::from_secs(2);

/// Whether this rank's next read of features never returns.
static IS_JAMMED: AtomicBool = AtomicBool::new(false);

#[derive(Debug)]
struct Disk;

impl Stage for Disk {
    fn name(&self) -> &str {
        "disk"
    }

    fn place(&self) -> Place {
        Place::Host
    }

    fn apply(&self, _: &Tensor, features: Tensor) -> Result<Tensor, Box<dyn Error + Send + Sync>> {
        while IS_JAMMED.load(Relaxed) {
            thread::park();
        }
        Ok(features)
    }
}

fn work(worker: &Worker, config: Config) -> Result<(), TrainError> {
    let (group, scenario) = (worker.group(), env::var(SCENARIO).unwrap());
    let is_last = group.rank() + 1 == group.size();
    let dawdle = || thread::sleep(2 * TIMEOUT);
    match scenario.as_str() {
        "training" => {
            IS_JAMMED.store(is_last, Relaxed);
            Trainer::new(worker, &config)?.fit(|_| {})?;
        }
        "evaluating" => {
            let jam = |event: Event| {
                if matches!(event, Event::Step { done, total, .. } if done == total) {
                    IS_JAMMED.store(true, Relaxed);
                }
            };
            Trainer::new(worker, &config)?.fit(jam)?;
        }
        "predicting" => {
            IS_JAMMED.store(is_last, Relaxed);
            Predictor::untrained(worker, &config)?.predict(&[NodeId::new(0)], false, |_| {})?;
        }
        "own code" => {
            let mut trainer = Trainer::new(worker, &config)?;
            // The other ranks wait for each of these inside a timed stage.
            is_last.then(dawdle);
            trainer.fit(|event| {
                matches!(event, Event::Step { done: 1, .. }).then(dawdle);
            })?;
            is_last.then(dawdle);
        }
        "slow" | "unlimited" => {
            let _stage = group.timed("dawdling");
            for _ in 0..40 {
                thread::sleep(TIMEOUT / 20);
                (scenario == "slow").then(|| group.advance());
            }
        }
        "suspended" => {
            let _stage = group.timed("pausing");
            let pause = "kill -STOP $PPID; sleep 4; kill -CONT $PPID; sleep 0.3";
            is_last.then(|| Command::new("sh").args(["-c", pause]).status().unwrap());
            group.any(false)?;
        }
        _ => {
            let _stage = group.timed("listening");
            group.broadcast(&mut Tensor::from_slice(&[0f32]), 1 - group.rank())?;
        }
    }
    Ok(())
}

fn run_scenario(scenario: &str) {
    let prepare = || {
        let data = Communities::new(200).features(4).generate(0)?;
        let mut config = Config::for_data(&data, ModelKind::Sage);
        (config.epochs, config.hidden, config.batch_size) = (1, 4, 50);
        Ok((data, config))
    };
    let job = Job::new().ranks(env::var(RANKS).unwrap().parse().unwrap()).threads(1).stage(Disk);
    let timeout = if scenario == "unlimited" { Duration::ZERO } else { TIMEOUT };
    match job.stall_timeout(timeout).run(prepare, work) {
        Ok(()) => eprintln!("finished"),
        Err(error) => eprintln!("error: {error}"),
    }
}

fn main() {
    if let Ok(scenario) = env::var(SCENARIO) {
        return run_scenario(&scenario);
    }
    let hung = |rank, stage| {
        format!("error: rank {rank} failed: it made no progress for 2s while {stage};")
    };
    let (finished, deadlock) =
        (|| "finished".into(), "all ranks have waited for each other for 2s while listening;");
    let cases = [
        ("a_lone_rank_that_hangs_ends_the_program", "training", 1, hung(0, "training")),
        ("the_rank_that_hangs_is_named_and_not_its_waiter", "training", 2, hung(1, "training")),
        ("a_hang_in_an_evaluation_is_named", "evaluating", 2, hung(0, "evaluating")),
        ("a_hang_in_a_prediction_is_named", "predicting", 2, hung(1, "predicting")),
        ("a_programs_own_code_and_the_wait_for_it_are_not_timed", "own code", 2, finished()),
        ("a_long_stage_that_advances_goes_on", "slow", 1, finished()),
        ("zero_is_no_limit", "unlimited", 1, finished()),
        ("a_suspension_does_not_count", "suspended", 1, finished()),
        ("nor_does_another_ranks", "suspended", 2, finished()),
        ("ranks_that_wait_for_each_other_are_ended", "deadlock", 2, deadlock.into()),
    ];
    let trials = cases.map(|(name, scenario, ranks, expected): (_, _, u8, String)| {
        Trial::test(name, move || {
            let mut command = Command::new(env::current_exe()?);
            let Output { stderr, .. } =
                command.env(SCENARIO, scenario).env(RANKS, ranks.to_string()).output()?;
            let log = String::from_utf8(stderr)?;
            assert!(log.lines().last().is_some_and(|last| last.contains(&expected)), "{log}");
            Ok(())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.into()).exit();
}
