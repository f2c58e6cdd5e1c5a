//! `--task node`: the labels of nodes.

use nhop_graph::{Dataset, Features, Split, Splits};
use nhop_models::{Aggregator, Init};
use nhop_sampler::Fanout;

use super::{Head, Task, labels, refuse_graph_set};
use crate::{Config, Examples, Result, Worker, architecture};

/// Below this many training nodes a model overfits quickly, and the defaults regularise it.
pub(super) const FEW_LABELS: usize = 1000;
/// From this many training nodes, the defaults are those of the large benchmarks.
pub(super) const MANY_LABELS: usize = 20_000;
/// From this many features, as with bags of words, the first layer alone can memorise few labels.
const WIDE: usize = 500;

pub(super) struct NodeLabels;

impl Task for NodeLabels {
    fn examples(&self, _config: &Config) -> Examples {
        Examples::nodes()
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

    fn check(&self, _config: &Config) -> Result<()> {
        Ok(())
    }

    fn check_data(&self, data: &Dataset, config: &Config) -> Result<()> {
        refuse_graph_set(data).and_then(|()| labels::check_data(data, config))
    }

    fn defaults(&self, data: &Dataset, config: Config) -> Config {
        let (model, large) = (architecture::of(config.model), labels::defaults(data, config));
        let fanouts = vec![Fanout::AtMost(10); 2];
        let medium = Config { hidden: 128, fanouts, batch_size: 256, epochs: 20, ..large.clone() };
        let small = match data.splits().nodes(Split::Train).len() {
            ..FEW_LABELS => Config { batch_size: 64, epochs: 60, weight_decay: 5e-4, ..medium },
            FEW_LABELS..MANY_LABELS => return medium,
            _ => return large,
        };
        let has_rows = data.node_types().iter().any(|nodes| nodes.features().is_none());
        let config = match data.labelled_type().features().map_or(0, Features::width) {
            // Few labels reach few learned rows, so they must be spread widely, or not lead at all.
            0 => Config { aggregator: Aggregator::Gcn, ..small },
            _ if has_rows => Config { lr: 0.01, embedding_lr: 3e-4, ..small },
            WIDE.. => model.regularised(small),
            _ => small,
        };
        model.for_few_labels(Config { embedding_weight_decay: config.weight_decay, ..config }, data)
    }
}
