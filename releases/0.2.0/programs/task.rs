//! A task of one's own, on two ranks: predicting how far apart two nodes are on a line.
//!
//! Run it with `cargo xtask cargo run --release --example task`.

use nhop_graph::{Dataset, Features, GraphBuilder, Key, NodeId, Split, Splits};
use nhop_models::Init;
use nhop_models::tch::{Kind, Tensor};
use nhop_train::{
    Config, Evaluation, Examples, Head, Job, Loss, Metric, Seeds, Task, TrainError as Error,
    Trainer, Worker,
};

const NODES: u32 = 500;

/// An example is the number of a pair. Gives the pairs' ends, and their distances.
fn pairs(examples: &[NodeId]) -> (Vec<NodeId>, Tensor) {
    let end = |pair: &NodeId, end| Key::new(pair.get().into()).at(end).below(NODES.into()) as u32;
    let ends = Vec::from_iter(examples.iter().map(|pair| [end(pair, 0), end(pair, 1)]));
    let distances = Vec::from_iter(ends.iter().map(|[a, b]| a.abs_diff(*b) as f32 / 100.0));
    (ends.concat().into_iter().map(NodeId::new).collect(), Tensor::from_slice(&distances))
}

struct Distance;

impl Task for Distance {
    fn examples(&self, _: &Config) -> Examples {
        Examples::custom(|share| Ok(pairs(share.examples())).map(|(ends, y)| Seeds::new(ends, y)))
    }

    fn splits(&self, _: &Dataset) -> Result<Splits, Error> {
        let [train, valid, test] =
            [0..4000, 4000..4500, 4500..5000].map(|all| all.map(NodeId::new));
        Ok(Splits::new(train.collect(), valid.collect(), test.collect()))
    }

    fn head(&self, _: &Init, _: &Worker, _: &Config) -> Result<Box<dyn Head>, Error> {
        Ok(Box::new(Self))
    }
}

fn errors(outputs: &Tensor, distances: &Tensor) -> Tensor {
    let gaps = outputs.slice(0, 0, None, 2) - outputs.slice(0, 1, None, 2);
    (gaps.abs().mean_dim(1, false, Kind::Float) - distances).abs()
}

impl Head for Distance {
    fn loss(&self, outputs: &Tensor, distances: &Tensor) -> Result<Loss, Error> {
        Ok(Loss::sum(errors(outputs, distances).sum(Kind::Float)))
    }

    fn score(&self, model: &mut Evaluation, split: Split) -> Result<Option<f64>, Error> {
        let (ends, distances) = pairs(model.examples(split));
        let errors = errors(&model.outputs(&ends)?, &distances.to(model.worker().device()));
        Ok(Some(errors.mean(Kind::Float).double_value(&[])))
    }
}

/// A node's feature is its place with noise, which its neighbours' average out.
fn prepare() -> Result<(Dataset, Config), Error> {
    let (from, to): (Vec<_>, Vec<_>) = (1..NODES).map(|node| (node - 1, node)).unzip();
    let line = GraphBuilder::new(NODES as usize, &from, &to).undirected(true).build()?;
    let place = |node: u32| node as f32 / 100.0 + Key::new(node.into()).unit();
    let features = Features::new(Vec::from_iter((0..NODES).map(place)), 1)?;
    let mut config = Config::default();
    (config.hidden, config.dropout, config.batch_size, config.metric) = (16, 0.0, 128, Metric::Mae);
    Ok((Dataset::new(line).with_features(features)?, config))
}

fn main() -> Result<(), Error> {
    let train =
        |worker: &Worker, config| Trainer::with_task(worker, &config, &Distance)?.fit(|_| {});
    let error = Job::new().ranks(2).run(prepare, train)?.test.unwrap_or(f64::NAN);
    println!("mean error {error:.3}; from the two features alone it is 0.33");
    assert!(error < 0.25);
    Ok(())
}
