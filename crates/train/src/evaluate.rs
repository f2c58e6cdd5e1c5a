//! Scoring a model, with every rank taking its share of the nodes.

use nhop_graph::{Array, NodeId};
use nhop_sampler::{Fanout, Sampling};
use nhop_torch::tch;

use crate::{Result, Schedule, Trainer, objective};

/// Up to this many edges, evaluation takes every neighbour.
const SMALL_GRAPH: usize = 1_000_000;

impl Trainer<'_> {
    /// The accuracy on `nodes`, if there are any.
    pub fn evaluate(&self, nodes: &Array<NodeId>) -> Result<Option<f64>> {
        let sampling = match self.worker.data().graph().edge_count() {
            ..=SMALL_GRAPH => Sampling::new(vec![Fanout::All; self.config.fanouts.len()]),
            _ => self.config.sampling(),
        };
        let schedule = Schedule::in_order(nodes, self.config.eval_batch_size, self.config.seed);
        let steps = 0..schedule.steps_per_epoch();
        let (_no_grad, mut hits) = (tch::no_grad_guard(), [0.0]);
        self.worker.synchronize()?;
        for batch in self.loader(schedule, sampling)?.batches(steps)? {
            let batch = batch?;
            let parts = batch.complete()?;
            hits[0] += objective::loss_and_hits(&self.forward(&parts, false)?, &parts.targets)?
                .1
                .f_double_value(&[])?;
        }
        self.worker.group().sum_values(&mut hits)?;
        Ok((!nodes.is_empty()).then(|| hits[0] / nodes.len() as f64))
    }
}
