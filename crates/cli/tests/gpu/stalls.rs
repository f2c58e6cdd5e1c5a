//! A kernel that never ends.

use std::env;
use std::error::Error;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use libtest_mimic::Trial;
use nhop_cuda::{Buffer, Grid, Program, Stream, args};
use nhop_graph::Communities;
use nhop_models::tch::Tensor;
use nhop_train::{Config, Job, ModelKind, Place, Stage, TrainError, Trainer, Worker};

use crate::nccl::with_nccl;
use crate::{Target, on_targets};

/// Holds the number of ranks.
const SCENARIO: &str = "NHOP_TEST_STALLING_RANKS";

static SPIN: Program =
    Program::new("spin", &["KERNEL spin(u32* flag) { while (*(volatile u32*)flag) {} }"]);
/// Once the last rank is to hang: its stream, and a flag that nothing clears.
static TRAP: OnceLock<(Stream, Buffer)> = OnceLock::new();

pub fn trials() -> Vec<Trial> {
    on_targets![the_rank_whose_gpu_hangs_is_named]
}

#[derive(Debug)]
struct Spin;

impl Stage for Spin {
    fn name(&self) -> &str {
        "spin"
    }

    fn place(&self) -> Place {
        Place::Device
    }

    fn apply(&self, _: &Tensor, features: Tensor) -> Result<Tensor, Box<dyn Error + Send + Sync>> {
        if let Some((stream, flag)) = TRAP.get() {
            // SAFETY: the kernel reads only the flag, which is never freed.
            unsafe { stream.launch(&SPIN, "spin", Grid::blocks(1), args![flag.span()]) }?;
        }
        Ok(features)
    }
}

fn work(worker: &Worker, config: Config) -> Result<(), TrainError> {
    let (group, stream) = (worker.group(), worker.gpu().unwrap().stream()?);
    // Untimed steps first, in which kernels are compiled and libraries loaded.
    let mut trainer = Trainer::new(worker, &config)?;
    let loader = trainer.loader(trainer.schedule(), config.sampling())?;
    loader.batches(0..2)?.try_for_each(|batch| trainer.step(&batch?))?;
    trainer.take_means()?;
    let flag = stream.upload(&[0u32])?;
    // SAFETY: the kernel reads only the flag, which outlives the wait that follows.
    unsafe { stream.launch(&SPIN, "spin", Grid::blocks(1), args![flag.span()]) }?;
    stream.synchronize()?;
    if group.rank() + 1 == group.size() {
        stream.fill(&flag, 1)?;
        TRAP.set((stream, flag)).unwrap();
    }
    trainer.fit(|_| {}).map(drop)
}

/// If this process was started as the scenario, runs that and returns `true`.
pub fn run_scenario() -> bool {
    let Ok(ranks) = env::var(SCENARIO) else { return false };
    let prepare = || {
        let data = Communities::new(200).features(4).generate(0)?;
        let mut config = Config::for_data(&data, ModelKind::Sage);
        (config.hidden, config.batch_size) = (4, 4);
        Ok((data, config))
    };
    let job = Job::new().gpus(vec![0; ranks.parse().unwrap()]).eager(true).stage(Spin);
    if let Err(error) = job.stall_timeout(Duration::from_secs(4)).run(prepare, work) {
        eprintln!("error: {error}");
    }
    true
}

fn the_rank_whose_gpu_hangs_is_named(target: Target) {
    for last in [0, 1] {
        let sandbox = with_nccl(target).env(SCENARIO, (last + 1).to_string());
        let output = sandbox.confine(Command::new(env::current_exe().unwrap())).output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        let expected =
            format!("error: rank {last} failed: it made no progress for 4s while training;");
        assert!(log.contains(&expected), "{log}");
    }
}
