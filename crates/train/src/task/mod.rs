//! What a task adds to the one loader and the one loop. Each built-in one is a module here, and one line in
//! [`TaskKind::task`](crate::TaskKind::task).

mod built_in;
mod evaluation;
mod graph;
mod known;
mod labels;
mod link;
mod measures;
mod node;
mod probe;
mod recommended;
mod similarity;
mod timed;
mod walk;

use nhop_graph::{Array, Dataset, NodeId, Split, Splits, Subject};
use nhop_models::{Init, Scorer};
use nhop_torch::tch::Tensor;

pub use self::evaluation::{Evaluation, TestScores};
pub(crate) use self::known::{as_popularity, edge_counts};
pub(crate) use self::link::{Embeddings, Ranker, descending, most_popular};
pub use self::similarity::{score_vectors, score_vectors_with};
use crate::architecture::Output;
use crate::data::past::Context;
use crate::{Config, Examples, ModelKind, Result, TrainError, Worker};

/// What a model is trained to do. Hand one of your own to [`Trainer::with_task`](crate::Trainer::with_task).
pub trait Task {
    /// What its examples are.
    fn examples(&self, config: &Config) -> Examples;

    /// The examples of each split, by number. Only those that train must be listed.
    fn splits(&self, data: &Dataset) -> Result<Splits>;

    /// What follows the model. Any variables of its own come from `init`, and are trained and saved with the model's.
    fn head(&self, init: &Init, worker: &Worker, config: &Config) -> Result<Box<dyn Head>>;

    /// The width of the model's output, for a task that does not [use labels](Self::uses_labels).
    fn output_width(&self, _data: &Dataset, config: &Config) -> usize {
        config.hidden
    }

    /// Refuses settings that it cannot work with, whatever the data.
    fn check(&self, config: &Config) -> Result<()> {
        refuse_inductive(config).and_then(|()| refuse_folds(config))
    }

    /// Refuses data that it cannot be trained on.
    fn check_data(&self, _data: &Dataset, _config: &Config) -> Result<()> {
        Ok(())
    }

    /// The model that suits it best.
    fn default_model(&self) -> ModelKind {
        ModelKind::Sage
    }

    /// One that suits `data` better still, unless the settings that are given are for the usual one.
    fn model_for(&self, _data: &Dataset) -> ModelKind {
        self.default_model()
    }

    /// `config`, which suits a large graph, adjusted to this task on `data`.
    fn defaults(&self, _data: &Dataset, config: Config) -> Config {
        config
    }

    /// Whether the model's outputs predict the data's labels, and so are as many.
    fn uses_labels(&self) -> bool {
        false
    }

    /// Whether it learns from the links of [`Dataset::for_links`], and predicts more.
    fn holds_out_links(&self) -> bool {
        false
    }

    /// The pairs of nodes that the loss scores for each example, which memory is planned for.
    fn pairs_per_example(&self, _config: &Config) -> usize {
        0
    }
}

/// The loss of one rank's share of a batch.
#[derive(Debug)]
pub struct Loss {
    pub(crate) sum: Tensor,
    pub(crate) hits: Option<Tensor>,
}

impl Loss {
    /// An f32 scalar that is the sum over the examples, and not their mean.
    pub fn sum(sum: Tensor) -> Self {
        Self { sum, hits: None }
    }

    /// Adds how many predictions were right, likewise.
    #[must_use]
    pub fn with_hits(self, hits: Tensor) -> Self {
        Self { hits: Some(hits), ..self }
    }
}

/// From a model's outputs to a task's loss and scores. All ranks make the same calls.
pub trait Head {
    /// `outputs` has a row for each seed or graph.
    fn loss(&self, outputs: &Tensor, targets: &Tensor) -> Result<Loss>;

    /// The run's [metric](Config::metric) on `split`; `None` where it is undefined.
    fn score(&self, model: &mut Evaluation, split: Split) -> Result<Option<f64>>;

    /// What the summed loss of a whole batch of `examples` is divided by; and likewise its hits, if it has any.
    fn weights(&self, examples: &[NodeId]) -> (f64, Option<f64>) {
        (examples.len() as f64, None)
    }

    /// All that is reported of the test split.
    fn test(&self, model: &mut Evaluation) -> Result<TestScores> {
        self.score(model, Split::Test).map(TestScores::new)
    }

    /// The metric on some `examples`, for [`Trainer::evaluate`](crate::Trainer::evaluate).
    fn score_examples(
        &self,
        _model: &mut Evaluation,
        _examples: &Array<NodeId>,
    ) -> Result<Option<f64>> {
        Err(TrainError::Missing("labels that this task predicts"))
    }

    /// The columns of `outputs` that stand for the nodes, for [`Trainer::vectors`](crate::Trainer::vectors).
    fn vectors(&self, outputs: Tensor) -> Result<Tensor> {
        Ok(outputs)
    }

    /// What scores a link from its ends' outputs, for [`Predictor::score_links`](crate::Predictor::score_links).
    fn scorer(&self) -> Option<&Scorer> {
        None
    }
}

impl dyn Task + '_ {
    /// What it wants of the model. `labels` is the width of the labels that it is trained on.
    pub(crate) fn output(&self, data: &Dataset, config: &Config, labels: usize) -> Output {
        let width = if self.uses_labels() { labels } else { self.output_width(data, config) };
        let examples = self.examples(config);
        let in_time = data.history().filter(|_| examples.in_time.is_some()).map(|history| {
            let context = Context::new(history, config);
            (
                context.row_width(),
                (history.subject() == Subject::Pair).then(|| context.pair_width()),
            )
        });
        Output { width, is_per_graph: examples.are_graphs(), in_time }
    }
}

fn refuse_inductive(config: &Config) -> Result<()> {
    let problem = "--inductive is for --task node";
    if config.inductive { Err(TrainError::Contradiction(problem.into())) } else { Ok(()) }
}

fn refuse_folds(config: &Config) -> Result<()> {
    let problem = "--folds is for the labels of nodes and graphs";
    if config.folds > 0 { Err(TrainError::Contradiction(problem.into())) } else { Ok(()) }
}

fn refuse_graph_set(data: &Dataset) -> Result<()> {
    data.graph_set().map_or(Ok(()), |_| {
        Err(TrainError::setting("--task", "given", "graph for a set of graphs"))
    })
}
