//! The GPU path. Each test runs twice: as `emulated::`, on the host, and as `gpu::`, on a real GPU,
//! which is skipped if there is none.

mod embeddings;
mod hubs;
mod inference;
mod kernels;
#[allow(dead_code)]
#[path = "../cli/link_data.rs"]
mod link_data;
mod links;
mod nccl;
mod operators;
mod pipeline;
mod refusals;
#[path = "../cli/request_data.rs"]
mod request_data;
mod requests;
mod sampler;
#[allow(dead_code)]
#[path = "../cli/served.rs"]
mod served;
mod stalls;
mod subgraphs;
#[allow(dead_code)]
#[path = "../cli/support.rs"]
mod support;
mod time;
#[allow(dead_code)]
#[path = "../cli/timed_data.rs"]
mod timed_data;
mod training;

use libtest_mimic::{Arguments, Trial};
use nhop_cuda::{Emulation, Gpu};
use nhop_models::Accelerator;

use crate::support::Sandbox;

#[derive(Clone, Copy, PartialEq)]
enum Target {
    Emulated,
    Real,
}

impl Target {
    fn open(self) -> Accelerator {
        match self {
            Self::Emulated => Accelerator::new(Gpu::emulate(Emulation::default())).unwrap(),
            Self::Real => Accelerator::open(0).unwrap(),
        }
    }

    /// `sandbox`, with its commands on this target.
    fn hosting(self, sandbox: Sandbox) -> Sandbox {
        let sandbox = sandbox.inheriting(&[
            "PATH",
            "HOME",
            "XDG_CACHE_HOME",
            "CUDA_VISIBLE_DEVICES",
            "NCCL_DEBUG",
        ]);
        match self {
            Self::Emulated => sandbox.env("NHOP_EMULATOR", "gpus=4"),
            Self::Real => sandbox,
        }
    }
}

fn real_gpus() -> usize {
    Gpu::count().unwrap_or(0)
}

/// `test` on both targets, of which the real one needs `gpus` GPUs.
fn on_both(name: &str, gpus: usize, test: fn(Target)) -> [Trial; 2] {
    [("emulated", Target::Emulated), ("gpu", Target::Real)].map(|(prefix, target)| {
        let trial = Trial::test(format!("{prefix}::{name}"), move || {
            test(target);
            Ok(())
        });
        trial.with_ignored_flag(target == Target::Real && real_gpus() < gpus)
    })
}

/// The functions named, on both targets.
macro_rules! on_targets {
    ($($test:ident),* $(,)?) => {
        [$(crate::on_both(stringify!($test), 1, $test)),*].into_iter().flatten().collect::<Vec<_>>()
    };
}
use on_targets;

fn main() {
    if pipeline::run_scenario() || stalls::run_scenario() {
        return;
    }
    if real_gpus() > 0 {
        Accelerator::load_backend().unwrap();
    }
    let groups = [
        kernels::trials(),
        embeddings::trials(),
        hubs::trials(),
        sampler::trials(),
        subgraphs::trials(),
        operators::trials(),
        pipeline::trials(),
        refusals::trials(),
        stalls::trials(),
        training::trials(),
        links::trials(),
        time::trials(),
        inference::trials(),
        requests::trials(),
        nccl::trials(),
    ];
    libtest_mimic::run(&Arguments::from_args(), groups.into_iter().flatten().collect()).exit();
}
