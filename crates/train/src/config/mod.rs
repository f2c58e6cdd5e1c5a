//! The settings that decide what a run computes.
//!
//! [`table`] declares each of them once. Its field, flag, key, help, range and warning all follow from there.

mod choices;
mod overrides;
mod setting;
mod table;
mod text;

use nhop_graph::{Dataset, Features, Graph, NodeType};
use nhop_models::{Aggregator, NormKind, ScoreKind};
use nhop_sampler::{Fanout, SampleError, Sampling};

pub use self::choices::{
    ClassWeights, LinkLoss, LrSchedule, ModelKind, OptimizerKind, Past, SamplerKind,
    TableOptimizer, TaskKind,
};
pub use self::table::{Config, Overrides};
pub(crate) use self::table::{lacks_validation, validates};
pub use self::text::Form;
use crate::{Result, TrainError};

/// The declaration of one setting, for programs that offer it to their users.
pub type Setting = setting::Declaration<Config, Overrides>;

impl Config {
    /// Checks what does not depend on the task or the model.
    pub(crate) fn check_ranges(&self) -> Result<()> {
        Self::settings().iter().try_for_each(|setting| setting.check(self))?;
        if i64::try_from(self.seed).is_err() {
            return Err(TrainError::setting("--seed", self.seed, "below 2^63"));
        }
        if self.one_hot && self.model != ModelKind::Rgcn {
            return Err(TrainError::setting(
                "--one-hot",
                "given",
                "left out, unless --model is rgcn",
            ));
        }
        if self.jumping_knowledge && self.head_layers == 0 {
            return Err(TrainError::setting(
                "--head-layers",
                0,
                "at least 1 with --jumping-knowledge",
            ));
        }
        if self.norm == NormKind::Batch && self.batch_size == 1 && self.task == TaskKind::Node {
            return Err(TrainError::setting("--batch-size", 1, "at least 2 with --norm batch"));
        }
        if self.inductive && !self.eval_fanouts.is_empty() {
            let problem = "--eval-fanouts samples the training graph, from which --inductive hides the nodes to be scored; leave out one of them";
            return Err(TrainError::Contradiction(problem.into()));
        }
        let refusals = [
            (
                self.label_inputs && (self.task != TaskKind::Node || self.inductive),
                "--label-inputs is for --task node, without --inductive",
            ),
            (
                self.walk_encoding > 0 && (self.task == TaskKind::Link || self.inductive),
                "--walk-encoding would tell of edges that --task link and --inductive hide from training; leave it out",
            ),
            (
                self.negatives == 0
                    && (self.loss != LinkLoss::Softmax
                        || self.task != TaskKind::Link
                        || self.is_timed()),
                "--negatives must be at least 1, unless --loss is softmax",
            ),
            (
                self.rows_by_id
                    && (self.is_timed() || self.one_hot || self.model == ModelKind::Gatne),
                "--rows-by-id is for data without times, and not for --one-hot or GATNE",
            ),
            (
                self.robust_scaling && self.folds > 0,
                "--robust-scaling is fitted once, and --folds has other training rows in each fold; leave out one of them",
            ),
        ];
        if let Some((_, problem)) = refusals.into_iter().find(|refusal| refusal.0) {
            return Err(TrainError::Contradiction(problem.into()));
        }
        if self.sampler == SamplerKind::Labor && self.replace {
            return Err(TrainError::Contradiction(SampleError::LaborWithReplacement.to_string()));
        }
        Ok(())
    }

    /// The features of `node_type` that the model reads.
    pub(crate) fn features_of<'t>(&self, node_type: &'t NodeType) -> Option<&'t Features> {
        node_type.features().filter(|_| self.node_feats && !self.one_hot)
    }

    /// Whether each example sees only its own past.
    pub fn is_timed(&self) -> bool {
        self.past != Past::None || self.task == TaskKind::Edge
    }

    /// Whether the nodes of `node_type` have no input of their own.
    pub(crate) fn is_blank(&self, node_type: &NodeType) -> bool {
        self.features_of(node_type).is_none() && self.is_timed() && !self.learned_rows
    }

    /// Whether the nodes of `node_type` get a learned row.
    pub(crate) fn learns_rows_of(&self, node_type: &NodeType) -> bool {
        self.rows_by_id || (self.features_of(node_type).is_none() && !self.is_blank(node_type))
    }

    fn learns_rows(&self, data: &Dataset) -> bool {
        data.node_types().iter().any(|node_type| self.learns_rows_of(node_type))
    }

    /// With `inductive`, the hidden nodes would reach training through the statistics of a batch norm.
    fn can_train_whole(&self) -> bool {
        (self.task == TaskKind::Node || (self.task == TaskKind::Link && !self.hide_links))
            && !self.inductive
            && !self.is_timed()
            && self.fanouts.iter().all(|&fanout| fanout == Fanout::All)
    }

    /// Whether a run on `data` chooses its epoch on a cut of the training links, and then trains on all of them.
    pub(crate) fn refits_on(&self, data: &Dataset) -> bool {
        self.refit && self.task == TaskKind::Link && !self.is_timed() && lacks_validation(data)
    }

    /// Whether items' popularity can be added to their scores.
    pub(crate) fn can_weigh_popularity(&self) -> bool {
        self.recommend && matches!(self.score, ScoreKind::Dot | ScoreKind::Cosine)
    }

    /// Whether each step computes all nodes.
    pub(crate) fn trains_whole(&self) -> bool {
        self.whole_graph && self.can_train_whole()
    }

    /// Whether a layer reads nothing but a weighted sum of its neighbours' rows, and its own.
    fn only_sums_rows(&self) -> bool {
        let sums = match self.model {
            ModelKind::Sage => !matches!(self.aggregator, Aggregator::Max | Aggregator::Pool),
            model => matches!(model, ModelKind::Gcn | ModelKind::Gin),
        };
        sums && !self.edge_feats && !self.both_directions && !self.is_timed()
    }

    /// Whether exact inference can keep its layers in bf16.
    pub(crate) fn can_store_bf16(&self) -> bool {
        self.only_sums_rows() && !self.jumping_knowledge
    }

    /// Whether the first layer takes a mean over all neighbours that is the same in every step on `data`. Training then
    /// computes it once, and samples one hop less.
    pub fn has_fixed_means(&self, data: &Dataset) -> bool {
        (self.task, self.model, self.aggregator)
            == (TaskKind::Node, ModelKind::Sage, Aggregator::Mean)
            && self.only_sums_rows()
            && self.fanouts.last() == Some(&Fanout::All)
            && self.eval_fanouts.is_empty()
            && self.input_dropout == 0.0
            && !(self.weighted || self.weighted_messages || self.inductive || self.trains_whole())
            && !table::makes_input(self, data)
    }

    /// The features that the model reads of each edge of `graph`. In time, they are part of a row's input instead.
    pub(crate) fn edge_feature_count(&self, graph: &Graph) -> usize {
        graph
            .edge_features()
            .filter(|_| self.edge_feats && !self.is_timed())
            .map_or(0, Features::width)
    }

    /// How training samples.
    pub fn sampling(&self) -> Sampling {
        self.sampling_with(&self.fanouts)
    }

    /// The same, once the first layer's [means](Self::has_fixed_means) are known.
    pub(crate) fn sampling_above_means(&self) -> Sampling {
        let above = &self.fanouts[..self.fanouts.len().saturating_sub(1)];
        self.sampling_with(&[above, &[Fanout::AtMost(0)]].concat())
    }

    /// How scoring samples, where it does not go layer by layer. With `whole_graphs`, it takes all edges.
    pub(crate) fn eval_sampling(&self, whole_graphs: bool) -> Sampling {
        let whole =
            |&fanout: &Fanout| if fanout == Fanout::AtMost(0) { fanout } else { Fanout::All };
        match &self.eval_fanouts[..] {
            [] if whole_graphs && !self.weighted => {
                self.sampling_with(&Vec::from_iter(self.fanouts.iter().map(whole))).replace(false)
            }
            [] => self.sampling(),
            fanouts => self.sampling_with(fanouts),
        }
    }

    fn sampling_with(&self, fanouts: &[Fanout]) -> Sampling {
        Sampling::new(fanouts)
            .replace(self.replace)
            .labor(self.sampler == SamplerKind::Labor)
            .share_across_hops(self.layer_dependency)
            .weighted(self.weighted)
            .per_relation(self.per_relation)
            .latest(self.past != Past::Uniform)
    }

    /// What learning rates are multiplied by once the share `done` of the run has passed.
    pub(crate) fn decay_at(&self, done: f64) -> f64 {
        let done = done.min(1.0);
        match self.lr_schedule {
            LrSchedule::Constant => 1.0,
            LrSchedule::Linear => 1.0 - done,
            LrSchedule::Cosine => (1.0 + (std::f64::consts::PI * done).cos()) / 2.0,
        }
    }
}
