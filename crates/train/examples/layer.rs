//! Defines a layer, and trains a network of it on two ranks.
//!
//! Run it with `cargo xtask cargo run --release --example layer`.

use nhop_graph::Communities;
use nhop_models::ops::{self, Reduce};
use nhop_models::tch::Tensor;
use nhop_models::{Block, Epilogue, Init, Layer, ModelError, Network, Pass};
use nhop_train::{Config, Job, ModelKind, Report, TrainError, Trainer, Worker};

/// Blends a node with the mean of its neighbours, by a learned gate for each column.
#[derive(Debug)]
struct Gated {
    gate: Tensor,
    weight: Tensor,
}

impl Gated {
    fn boxed(init: &Init, inputs: usize, outputs: usize) -> Result<Box<dyn Layer>, ModelError> {
        Ok(Box::new(Self {
            gate: init.zeros("gate", inputs)?,
            weight: init.glorot("weight", inputs, outputs)?,
        }))
    }
}

impl Layer for Gated {
    fn forward(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        epilogue: &Epilogue,
    ) -> Result<Tensor, ModelError> {
        let (root, mean) = (block.own_rows(x)?, ops::aggregate(pass, block, x, &Reduce::Mean)?);
        ops::dense(
            pass,
            &(&root + (mean - &root) * self.gate.sigmoid()),
            &self.weight,
            None,
            epilogue,
        )
    }
}

fn train(worker: &Worker, config: Config) -> Result<Report, TrainError> {
    let mut trainer = Trainer::with_model(worker, &config, |init, features, classes| {
        let first = Gated::boxed(&init.sub("first"), features, config.hidden)?;
        Ok(Network::new(vec![first, Gated::boxed(&init.sub("last"), config.hidden, classes)?]))
    })?;
    trainer.fit(|_| {})
}

fn main() -> Result<(), TrainError> {
    let prepare = || {
        let data = Communities::new(4000).generate(0)?;
        let mut config = Config::for_data(&data, ModelKind::Sage);
        config.epochs = 5;
        Ok((data, config))
    };
    let report = Job::new().ranks(2).run(prepare, train)?;
    println!("test accuracy {:.3}", report.test.unwrap_or(f64::NAN));
    Ok(())
}
