//! A larger tch model with R-GCN layers inside, on two ranks: each sample is a whole matrix of
//! features over one fixed graph, and the ranks divide the samples.
//!
//! Run it with `cargo xtask cargo run --release --example stack`.

use nhop_graph::{Dataset, GraphBuilder};
use nhop_models::tch::nn::{self, Module, OptimizerConfig};
use nhop_models::tch::{self, Device, Kind, Tensor};
use nhop_models::{Activation, Block, Epilogue, Init, Layer, RelGraphConv};
use nhop_train::{Job, TrainError, Worker};

const NODES: u32 = 50;
const BATCH: i64 = 16;
const WIDTH: usize = 16;

/// A ring whose two relations are "follows" and "precedes".
fn prepare() -> Result<(Dataset, ()), TrainError> {
    let (sources, destinations): (Vec<_>, Vec<_>) =
        (0..NODES).map(|node| (node, (node + 1) % NODES)).unzip();
    let ring = GraphBuilder::new(NODES as usize, &sources, &destinations).build()?;
    Ok((Dataset::new(ring.with_reverse_relations()?), ()))
}

/// Learns each node's value two steps back minus its value one step ahead. Returns every loss.
fn train(worker: &Worker, (): ()) -> Result<Vec<f64>, TrainError> {
    let (group, pass, block) =
        (worker.group(), worker.pass()?, Block::of_graph(worker.data().graph())?);
    // The same seed gives every rank the same weights, and the same global batches.
    tch::manual_seed(0);
    let store = nn::VarStore::new(Device::Cpu);
    let (root, init) = (store.root(), Init::new(store.root(), 0));
    let before = nn::linear(&root / "before", 1, WIDTH as i64, Default::default());
    let [first, second] =
        [0, 1].map(|index| RelGraphConv::builder(WIDTH, WIDTH, 2).build(&init.sub(index)));
    let (layers, after) =
        ([first?, second?], nn::linear(&root / "after", WIDTH as i64, 1, Default::default()));
    let mut optimizer = nn::Adam::default().build(&store, 0.01)?;

    let step = |_| {
        let all = Tensor::randn([BATCH, NODES.into(), 1], (Kind::Float, Device::Cpu));
        let x = &all.tensor_split(group.size() as i64, 0)[group.rank()];
        let mut hidden = before.forward(x);
        for layer in &layers {
            hidden = layer.forward(&pass, &block, &hidden, &Epilogue::new(Activation::Elu))?;
        }
        let errors = after.forward(&hidden) - (x.roll(2, 1) - x.roll(-1, 1));
        let loss = errors.square().sum(Kind::Float) / all.numel() as f64;
        optimizer.zero_grad();
        loss.backward();
        store
            .trainable_variables()
            .iter()
            .try_for_each(|variable| group.sum(&mut variable.grad()))?;
        optimizer.step();
        let mut total = [loss.double_value(&[])];
        group.sum_values(&mut total)?;
        Ok(total[0])
    };
    (0..150).map(step).collect()
}

fn main() -> Result<(), TrainError> {
    let losses = Job::new().ranks(2).run(prepare, train)?;
    println!("the loss fell from {:.3} to {:.3}", losses[0], losses[losses.len() - 1]);
    Ok(())
}
