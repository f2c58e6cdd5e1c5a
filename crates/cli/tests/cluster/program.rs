//! A user's program, in which one rank's sampling thread panics.

use std::env;
use std::error::Error;
use std::time::Duration;

use nhop_graph::Dataset;
use nhop_models::tch::Tensor;
use nhop_train::{Config, Hosts, Job, ModelKind, Place, Stage, TrainError, Trainer};

/// Holds the host's number.
pub const SCENARIO: &str = "NHOP_TEST_HOST";

#[derive(Debug)]
struct Bug;

impl Stage for Bug {
    fn name(&self) -> &str {
        "bug"
    }

    fn place(&self) -> Place {
        Place::Host
    }

    fn apply(&self, _: &Tensor, features: Tensor) -> Result<Tensor, Box<dyn Error + Send + Sync>> {
        assert!(env::var("RANK")? != "3", "out of luck");
        Ok(features)
    }
}

pub fn main() {
    let hosts = Hosts::new(2, env::var(SCENARIO).unwrap().parse().unwrap(), "host0:29500").unwrap();
    let prepare = || {
        let data = Dataset::open("data")?;
        Ok::<_, TrainError>((data.clone(), Config::for_data(&data, ModelKind::Sage)))
    };
    let job = Job::new().ranks(2).hosts(hosts).stage(Bug).timeout(Duration::from_secs(6));
    if let Err(error) =
        job.run(prepare, |worker, config| Trainer::new(worker, &config)?.fit(|_| {}))
    {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
