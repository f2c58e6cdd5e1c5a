//! Scoring a model, with every rank taking its share of the nodes.

use nhop_graph::{Array, NodeId};
use nhop_torch::tch::{self, Device, Kind, Tensor};

use crate::inference::{Watch, infer};
use crate::schedule::share;
use crate::{Result, Schedule, TrainError, Trainer};

/// Above this many edges, exact inference after every epoch would take longer than training.
const LARGE_GRAPH: usize = 5_000_000;

impl Trainer<'_> {
    /// The configured metric on `nodes`, which must be labelled; `None` where it is undefined.
    ///
    /// A [`Network`](nhop_models::Network) is evaluated exactly, over all neighbours. Any other
    /// model is given samples, drawn as for training but the same each time.
    pub fn evaluate(&self, nodes: &Array<NodeId>) -> Result<Option<f64>> {
        self.score(nodes, true, &mut |_, _| Ok(()))
    }

    /// Whether validation between epochs is exact, rather than sampled.
    pub(crate) fn validates_exactly(&self) -> bool {
        let data = self.worker.data();
        data.graph().edge_count() <= LARGE_GRAPH || data.is_inductive()
    }

    pub(crate) fn score(
        &self,
        nodes: &Array<NodeId>,
        exact: bool,
        watch: Watch,
    ) -> Result<Option<f64>> {
        let labels = self.worker.data().labels().ok_or(TrainError::Missing("labels"))?;
        if !nodes.iter().all(|&node| node.index() < labels.rows() && labels.is_labelled(node)) {
            return Err(TrainError::Missing("label for a node that is to be scored"));
        }
        if nodes.is_empty() {
            return Ok(None);
        }
        let outputs = match self.model.as_network().filter(|_| exact) {
            Some(network) => {
                infer(self.worker, (&self.input, network), &self.config, nodes, false, watch)?
                    .outputs
            }
            None => self.sampled_outputs(nodes, labels.outputs(), watch)?,
        };
        Ok(nhop_torch::read_matrix(&outputs, |outputs| {
            self.config.metric.score(labels, nodes, outputs)
        })?)
    }

    fn sampled_outputs(
        &self,
        nodes: &Array<NodeId>,
        columns: usize,
        watch: Watch,
    ) -> Result<Tensor> {
        let (group, _no_grad) = (self.worker.group(), tch::no_grad_guard());
        // No larger than a training batch, for which memory was planned.
        let batch_size =
            self.config.batch_size.min(self.config.eval_batch_size.saturating_mul(group.size()));
        let schedule = Schedule::in_order(nodes, batch_size, self.config.seed);
        let steps = 0..schedule.steps_per_epoch();
        let mut outputs =
            Tensor::f_zeros([nodes.len() as i64, columns as i64], (Kind::Float, Device::Cpu))?;
        self.worker.synchronize()?;
        for (step, batch) in
            self.loader(schedule, self.config.sampling())?.batches(steps)?.enumerate()
        {
            let (batch, first) = (batch?, step * batch_size);
            let own = share(batch.global_seeds.len(), group.rank(), group.size());
            let computed =
                self.forward(&batch.complete()?, false)?.0.f_narrow(0, 0, own.len() as i64)?;
            outputs
                .f_narrow(0, (first + own.start) as i64, own.len() as i64)?
                .f_copy_(&computed)?;
            watch(first + batch.global_seeds.len(), nodes.len())?;
        }
        group.sum(&mut outputs)?;
        Ok(outputs)
    }
}
