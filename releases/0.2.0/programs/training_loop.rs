//! A training loop of one's own, with tch's optimiser, on two ranks.
//!
//! Run it with `cargo xtask cargo run --release --example training_loop`.

use nhop_graph::{Communities, Split};
use nhop_models::tch::nn::{self, OptimizerConfig};
use nhop_models::tch::{Kind, Reduction, Tensor};
use nhop_models::{Aggregator, Init, Model, Network, Sage};
use nhop_sampler::{Fanout, Sampling};
use nhop_train::{Inputs, Job, Loader, Schedule, TrainError, Worker};

const FEATURES: usize = 32;

/// Returns each step's loss.
fn train(worker: &Worker, (): ()) -> Result<Vec<f64>, TrainError> {
    let (data, mut store) = (worker.data(), nn::VarStore::new(nhop_models::tch::Device::Cpu));
    let classes = data.labels().map_or(0, |labels| labels.outputs());
    // The same seed gives every rank the same weights.
    let init = Init::new(store.root(), 0);
    let model = Network::new(vec![
        Box::new(Sage::new(&init.sub(0), FEATURES, 64, Aggregator::Mean)?),
        Box::new(Sage::new(&init.sub(1), 64, classes, Aggregator::Mean)?),
    ])
    .dropout(0.2);
    store.set_device(worker.device());
    let mut optimizer = nn::Adam::default().build(&store, 0.01)?;

    let schedule = Schedule::shuffled(data.splits().nodes(Split::Train), 128, 0);
    let steps = 0..5 * schedule.steps_per_epoch();
    let loader =
        Loader::new(worker, schedule, Sampling::new([Fanout::AtMost(5); 2]), Inputs::Gathered)?;
    let mut losses = Vec::new();
    // Each rank gets its share of every batch.
    for batch in loader.batches(steps)? {
        let batch = batch?;
        let tensors = batch.tensors()?;
        let features = tensors.features().ok_or(TrainError::Missing("features"))?;
        let logits =
            model.forward(&tensors.training_pass(&worker.pass()?)?, tensors.blocks(), features)?;
        let targets = tensors.targets().view([-1]).to_kind(Kind::Int64);
        let sum = logits.cross_entropy_loss::<Tensor>(&targets, None, Reduction::Sum, -1, 0.0);
        // Divided by the whole batch, so that the ranks' gradients add up to one rank's.
        let mut loss = sum / batch.examples().len() as f64;
        optimizer.zero_grad();
        loss.backward();
        worker.sum_gradients(&store)?;
        optimizer.step();
        worker.sum(&mut loss)?;
        losses.push(loss.double_value(&[]));
    }
    Ok(losses)
}

fn main() -> Result<(), TrainError> {
    let prepare = || Ok((Communities::new(4000).features(FEATURES).generate(0)?, ()));
    let losses = Job::new().ranks(2).run(prepare, train)?;
    let (first, last) = (losses[0], losses[losses.len() - 1]);
    println!("the loss fell from {first:.3} to {last:.3}");
    assert!(last < first / 2.0);
    Ok(())
}
