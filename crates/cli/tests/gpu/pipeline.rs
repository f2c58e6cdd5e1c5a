//! Batches reach the GPU intact, however far the loading threads run ahead of it.

use std::error::Error;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use libtest_mimic::Trial;
use nhop_cuda::{CudaError, Grid, Program, Ring, args};
use nhop_graph::{Communities, Dataset, Features, Split};
use nhop_models::tch::{Kind, Tensor};
use nhop_sampler::{Fanout, Prefetcher, Sampling};
use nhop_train::{
    FeatureStore, Inputs, Job, Loader, Location, Place, Schedule, Stage, TrainError, Worker,
};

use crate::support::Sandbox;
use crate::{Target, on_targets};

const SCENARIO: &str = "NHOP_TEST_SCENARIO";
const WIDTH: usize = 5;

pub fn trials() -> Vec<Trial> {
    on_targets![
        the_ring_survives_a_slow_stream,
        row_i_holds_i_after_1000_prefetched_batches,
        own_stores_and_stages_run_where_they_say
    ]
}

fn the_ring_survives_a_slow_stream(target: Target) {
    static DAWDLE: Program = Program::new("dawdle", &["KERNEL dawdle() { __nanosleep(300000); }"]);
    const LEN: usize = 3000;
    let gpu = target.open().gpu().clone();
    // An emulated stream other than libtorch's is as slow as can be: it runs only when waited for.
    let (ring, consumer, results) = (
        Ring::new(&gpu).unwrap(),
        gpu.new_stream().unwrap(),
        gpu.allocate::<u32>(1000 * LEN).unwrap(),
    );
    let producer = ring.clone();
    let stage = move |batch: usize| {
        producer.stage::<CudaError>(&[batch % 7, 4 * LEN], |part, bytes| {
            let values = (batch * LEN..).map(|value| value as u32);
            bytes.chunks_exact_mut(4).zip(values).for_each(|(bytes, value)| {
                bytes.copy_from_slice(&(value * part as u32).to_le_bytes())
            });
            Ok(())
        })
    };
    for (batch, staged) in Prefetcher::new(0..1000, vec![stage; 3]).unwrap().enumerate() {
        let lease = staged.unwrap().unwrap().lease(&consumer).unwrap();
        // SAFETY: the kernel takes nothing, and both buffers outlive the work queued on them.
        unsafe {
            if target == Target::Real {
                consumer.launch(&DAWDLE, "dawdle", Grid::blocks(1), args![]).unwrap();
            }
            consumer
                .copy(
                    results.span().part::<u32>(batch * LEN..(batch + 1) * LEN),
                    lease.parts()[1].span(),
                )
                .unwrap();
        }
    }
    assert!(consumer.download::<u32>(&results).unwrap().into_iter().eq(0..1000 * LEN as u32));
    assert!((2..=16).contains(&ring.idle_slots()), "{} slots", ring.idle_slots());
}

type Outcome = Result<Tensor, Box<dyn Error + Send + Sync>>;

/// A store in which row `i` holds `i`, and a stage that slowly checks that.
#[derive(Debug)]
pub struct Identity(pub Place);

impl FeatureStore for Identity {
    fn name(&self) -> &str {
        "identity"
    }

    fn place(&self) -> Place {
        self.0
    }

    fn width(&self) -> usize {
        WIDTH
    }

    fn fetch(&self, _: &Dataset, nodes: &Tensor) -> Outcome {
        Ok(nodes.to_kind(Kind::Float).view([-1, 1]).repeat([1, WIDTH as i64]))
    }
}

impl Stage for Identity {
    fn name(&self) -> &str {
        "check"
    }

    fn place(&self) -> Place {
        self.0
    }

    fn apply(&self, nodes: &Tensor, features: Tensor) -> Outcome {
        thread::sleep(Duration::from_micros(300));
        if features.eq_tensor(&nodes.view([-1, 1])).all().int64_value(&[]) == 0 {
            return Err("a row holds another's values".into());
        }
        Ok(features)
    }
}

/// If this process was started as a scenario, runs that and returns `true`.
pub fn run_scenario() -> bool {
    let Ok(scenario) = env::var(SCENARIO) else { return false };
    let job = Job::new().gpus([0]);
    let job = match scenario.as_str() {
        "staged" => job.mode(Location::Host).sampling_threads(3),
        "pinned" => job.mode(Location::Pinned).cache_size(100 * 4 * WIDTH),
        "host store" => job.feature_store(Identity(Place::Host)).stage(Identity(Place::Host)),
        "device store" => job.feature_store(Identity(Place::Device)),
        _ => job,
    };
    let prepare = || {
        let shift = f32::from(scenario == "wrong rows" || scenario.ends_with("store"));
        let rows: Vec<_> = (0..400 * WIDTH).map(|index| (index / WIDTH) as f32 + shift).collect();
        Ok((Communities::new(400).generate(0)?.with_features(Features::new(rows, WIDTH)?)?, ()))
    };
    let load = |worker: &Worker, ()| -> Result<_, TrainError> {
        let schedule = Schedule::shuffled(worker.data().splits().nodes(Split::Train), 7, 0);
        let loader =
            Loader::new(worker, schedule, Sampling::new([Fanout::AtMost(3)]), Inputs::Gathered)?;
        let steps =
            if env::var(SCENARIO).is_ok_and(|name| name.ends_with("store")) { 20 } else { 1000 };
        let done = loader
            .batches(0..steps)?
            .try_fold(0, |done, batch| batch?.prepare().map(|()| done + 1))?;
        Ok(format!("{done} batches, graph on {}", worker.plan().unwrap().graph()))
    };
    println!(
        "{}",
        job.stage(Identity(Place::Device))
            .run(prepare, load)
            .unwrap_or_else(|error| error.to_string())
    );
    true
}

fn scenario(target: Target, name: &str) -> String {
    let sandbox = target.hosting(Sandbox::new()).env(SCENARIO, name);
    let output = sandbox.confine(Command::new(env::current_exe().unwrap())).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap().trim().into()
}

fn row_i_holds_i_after_1000_prefetched_batches(target: Target) {
    assert_eq!(scenario(target, "staged"), "1000 batches, graph on cpu");
    assert_eq!(scenario(target, "pinned"), "1000 batches, graph on uva");
    assert_eq!(scenario(target, "wrong rows"), "`check` failed: a row holds another's values");
}

fn own_stores_and_stages_run_where_they_say(target: Target) {
    assert_eq!(scenario(target, "host store"), "20 batches, graph on cpu");
    assert_eq!(scenario(target, "device store"), "20 batches, graph on gpu");
}
