//! A feature store and a stage of one's own. Each declares where it works, so nhop can place the
//! rest of the loader around them, and refuse a placement that cannot work before loading anything.
//!
//! Run it with `cargo xtask cargo run --release --example stages`, and add `-- gpu` to use one.

use std::error::Error;

use nhop_graph::{Communities, Dataset, NodeId};
use nhop_torch::tch::Tensor;
use nhop_train::{
    Config, FeatureStore, Job, Location, ModelKind, Place, Stage, TrainError, Trainer,
};

type Outcome = Result<Tensor, Box<dyn Error + Send + Sync>>;

const FEATURES: usize = 32;

/// The data set's features and each node's log degree, joined on the host as they are needed.
#[derive(Debug)]
struct WithDegree;

impl FeatureStore for WithDegree {
    fn name(&self) -> &str {
        "with degree"
    }

    fn place(&self) -> Place {
        Place::Host
    }

    fn width(&self) -> usize {
        FEATURES + 1
    }

    fn fetch(&self, data: &Dataset, nodes: &Tensor) -> Outcome {
        let (table, mut rows) = (data.features().ok_or("there are no features")?, Vec::new());
        for node in Vec::<i64>::try_from(nodes)?.into_iter().map(|id| NodeId::new(id as u32)) {
            let mut row = [0.0; FEATURES];
            table.read(node.index(), &mut row)?;
            rows.extend(row);
            rows.push((data.graph().in_edges(node)?.len() as f32).ln_1p());
        }
        Ok(Tensor::from_slice(&rows).view([nodes.numel() as i64, self.width() as i64]))
    }
}

/// Clips outliers, wherever it is put.
#[derive(Debug)]
struct Clip(Place);

impl Stage for Clip {
    fn name(&self) -> &str {
        "clip"
    }

    fn place(&self) -> Place {
        self.0
    }

    fn apply(&self, _nodes: &Tensor, features: Tensor) -> Outcome {
        Ok(features.clamp(-2.5, 2.5))
    }
}

fn main() -> Result<(), TrainError> {
    let job = Job::new().feature_store(WithDegree);
    if let Err(refusal) = job.clone().gpus([0]).mode(Location::Device).check() {
        println!("refused, as it should be: {refusal}");
    }

    let on_gpu = std::env::args().any(|argument| argument == "gpu");
    let job = if on_gpu {
        job.gpus([0]).stage(Clip(Place::Device))
    } else {
        job.stage(Clip(Place::Host))
    };
    let prepare = || {
        let data = Communities::new(4000).features(FEATURES).generate(0)?;
        let config = Config::for_data(&data, ModelKind::Sage);
        Ok((data, config))
    };
    let report = job.run(prepare, |worker, config| Trainer::new(worker, &config)?.fit(|_| {}))?;
    println!("test accuracy {:.3}", report.test.unwrap_or(f64::NAN));
    Ok(())
}
