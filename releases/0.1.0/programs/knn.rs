//! Builds a k-nearest-neighbour graph from a network's outputs in the parent process, on a GPU if there
//! is one, and then predicts its links on two ranks. Ranks are fresh processes, so they do not mind
//! that the parent has used CUDA.
//!
//! Run it with `cargo xtask cargo run --release --example knn`.

use nhop_cuda::Gpu;
use nhop_graph::{Dataset, Features, GraphBuilder};
use nhop_models::Accelerator;
use nhop_models::tch::nn::{self, Module};
use nhop_models::tch::{self, Device, Kind, Tensor};
use nhop_train::{Config, Job, ModelKind, TaskKind, TrainError, Trainer};

const POINTS: i64 = 2000;
const INPUTS: i64 = 8;
const NEIGHBORS: i64 = 10;

fn prepare() -> Result<(Dataset, Config), TrainError> {
    let device =
        if Gpu::count().unwrap_or(0) > 0 { Accelerator::open(0)?.device() } else { Device::Cpu };
    tch::manual_seed(0);
    let store = nn::VarStore::new(device);
    let network = nn::seq()
        .add(nn::linear(store.root(), INPUTS, 32, Default::default()))
        .add_fn(Tensor::tanh);
    let points = Tensor::randn([POINTS, INPUTS], (Kind::Float, device));
    let outputs = tch::no_grad(|| network.forward(&points));
    // Each point's nearest is itself.
    let nearest = Tensor::cdist(&outputs, &outputs, 2.0, None)
        .topk(NEIGHBORS + 1, 1, false, true)
        .1
        .narrow(1, 1, NEIGHBORS);
    println!("found the neighbours on {device:?}");

    let sources: Vec<u32> = bytemuck::cast_vec(Vec::<i32>::try_from(
        nearest.to_kind(Kind::Int).to(Device::Cpu).flatten(0, 1),
    )?);
    let destinations =
        Vec::from_iter((0..sources.len() as u32).map(|edge| edge / NEIGHBORS as u32));
    let graph =
        GraphBuilder::new(POINTS as usize, &sources, &destinations).undirected(true).build()?;
    let features =
        Features::new(nhop_torch::read_matrix(&points, <[f32]>::to_vec)?, INPUTS as usize)?;
    let data = Dataset::new(graph).with_features(features)?.for_links(None, 0, true)?;
    let mut config = Config::for_task(&data, TaskKind::Link, ModelKind::Sage);
    config.epochs = 3;
    Ok((data, config))
}

fn main() -> Result<(), TrainError> {
    let gpus = Gpu::count().unwrap_or(0);
    let job = if gpus > 1 { Job::new().gpus([0, 1]) } else { Job::new().ranks(2) };
    let report = job.run(prepare, |worker, config| Trainer::new(worker, &config)?.fit(|_| {}))?;
    println!("test ROC-AUC {:.3}", report.test.unwrap_or(f64::NAN));
    Ok(())
}
