//! `--task graph`: the labels of the graphs in a set.

use nhop_graph::{Dataset, Splits};
use nhop_models::Init;
use nhop_sampler::Fanout;

use super::{Head, Task, labels, refuse_inductive};
use crate::{Config, Examples, LrSchedule, ModelKind, Result, TrainError, Worker};

pub(super) struct GraphLabels;

impl Task for GraphLabels {
    fn examples(&self, _config: &Config) -> Examples {
        Examples::graphs()
    }

    fn splits(&self, data: &Dataset) -> Result<Splits> {
        Ok(data.splits().clone())
    }

    fn head(&self, _init: &Init, worker: &Worker, config: &Config) -> Result<Box<dyn Head>> {
        labels::head(worker, config)
    }

    fn uses_labels(&self) -> bool {
        true
    }

    fn check(&self, config: &Config) -> Result<()> {
        refuse_inductive(config)
    }

    fn check_data(&self, data: &Dataset, config: &Config) -> Result<()> {
        data.graph_set()
            .ok_or(TrainError::Missing("set of graphs; import it with --graph COLUMN"))?;
        labels::check_data(data, config)
    }

    fn default_model(&self) -> ModelKind {
        ModelKind::Gin
    }

    fn defaults(&self, data: &Dataset, config: Config) -> Config {
        let (fanouts, lr_schedule) = (vec![Fanout::All; 3], LrSchedule::Cosine);
        Config {
            hidden: 64,
            fanouts,
            batch_size: 32,
            epochs: 30,
            lr: 0.005,
            lr_schedule,
            ..labels::defaults(data, config)
        }
    }
}
