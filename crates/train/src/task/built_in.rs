//! The built-in tasks by name; and the checks and defaults that a task and a model make together.

use nhop_graph::{Dataset, Features, NodeType, SparseRows, Split, Subject};

use super::{Task, graph, link, node, timed, walk};
use crate::data::past::history;
use crate::{Config, ModelKind, Past, Result, TaskKind, TrainError, architecture};

/// From this many features, sparse ones are never made dense.
const VERY_WIDE: usize = 4096;
/// Nor are narrower ones that would then be more than `LARGE` values, and `EMPTY` times those that they have.
pub(super) const LARGE: usize = 1 << 24;
const EMPTY: usize = 200;

fn is_best_kept_sparse(table: &Features) -> bool {
    let dense = table.rows().saturating_mul(table.width());
    let is_empty = |rows: &SparseRows| dense > LARGE.max(EMPTY * rows.nonzeros());
    table.sparse_rows().is_some_and(|rows| table.width() >= VERY_WIDE || is_empty(rows))
}

impl TaskKind {
    /// The task that it names, on data without a history. See [`task_on`](Self::task_on).
    pub fn task(self) -> &'static dyn Task {
        match self {
            Self::Node => &node::NodeLabels,
            Self::Link => &link::LinkPrediction,
            Self::Graph => &graph::GraphLabels,
            Self::Walk => &walk::Walks,
            Self::Edge => &timed::TimedLabels(Subject::Pair),
        }
    }

    /// The task that it names on `data`.
    pub fn task_on(self, data: &Dataset) -> &'static dyn Task {
        self.task_if(data.history().is_some())
    }

    fn task_if(self, is_timed: bool) -> &'static dyn Task {
        match self {
            Self::Node if is_timed => &timed::TimedLabels(Subject::Node),
            Self::Link if is_timed => &timed::TimedLinks,
            _ => self.task(),
        }
    }

    /// The task of predicting the labels of `data`; or for timed edges without any, the next links.
    pub fn for_data(data: &Dataset) -> Self {
        match (data.history(), data.labels()) {
            (Some(history), None) if history.events().are_timed() => Self::Link,
            (Some(history), _) if history.subject() == Subject::Pair => Self::Edge,
            _ if data.graph_set().is_some() => Self::Graph,
            _ => Self::Node,
        }
    }
}

impl Config {
    /// The task that these settings name.
    pub fn built_in_task(&self) -> &'static dyn Task {
        self.task.task_if(self.is_timed())
    }

    /// The defaults for `model` on the labels of data of this size and shape.
    pub fn for_data(data: &Dataset, model: ModelKind) -> Self {
        Self::for_task(data, TaskKind::for_data(data), model)
    }

    /// The plain network's defaults for `model` and `task` on data of this size and shape. See also
    /// [`recommended`](Self::recommended).
    pub fn for_task(data: &Dataset, task: TaskKind, model: ModelKind) -> Self {
        let sparse_input =
            data.node_types().iter().filter_map(NodeType::features).any(is_best_kept_sparse);
        let past = data.history().map_or(Past::None, |_| Past::Latest);
        let large = Self { task, model, sparse_input, past, ..Self::default() };
        architecture::of(model).defaults(large.built_in_task().defaults(data, large), data)
    }

    /// Checks that every setting is in its range, and that they agree.
    pub fn check(&self) -> Result<()> {
        self.check_for(self.built_in_task())
    }

    /// Checks that `data` can be trained on with these settings.
    pub fn check_data(&self, data: &Dataset) -> Result<()> {
        self.check_data_for(self.built_in_task(), data)
    }

    pub(crate) fn check_for(&self, task: &dyn Task) -> Result<()> {
        self.check_ranges()?;
        architecture::of(self.model).check(self)?;
        architecture::of(self.model).edge_support(self).check(self)?;
        task.check(self)
    }

    pub(crate) fn check_data_for(&self, task: &dyn Task, data: &Dataset) -> Result<()> {
        if ![0, self.fanouts.len()].contains(&self.eval_fanouts.len()) {
            let wanted = format!("{}, one for each layer", self.fanouts.len());
            return Err(TrainError::setting(
                "the number of --eval-fanouts",
                self.eval_fanouts.len(),
                wanted,
            ));
        }
        if data.history().is_some() != task.examples(self).in_time.is_some() {
            history(data)?;
            return Err(TrainError::Contradiction(
                "the data has times or labelled edges, and this task or --config takes no account of them, so it would see the future; import the data without --time and --edge-label".into(),
            ));
        }
        if self.weighted && data.graph().weights().is_none() {
            return Err(nhop_sampler::SampleError::NoWeights.into());
        }
        if self.weighted_messages && data.graph().weights().is_none() {
            return Err(TrainError::Missing(
                "weights for --weighted-messages; import it with --weight COLUMN",
            ));
        }
        if self.both_directions && !data.graph().has_reverse_relations() {
            return Err(TrainError::Missing(
                "reverse edges for --both-directions; import it with --reverse-relations, and not with --undirected",
            ));
        }
        let train = data.splits().nodes(Split::Train).len();
        if self.label_inputs && self.batch_size >= train {
            let wanted = format!(
                "below the {train} training nodes with --label-inputs, which hides a batch's own labels"
            );
            return Err(TrainError::setting("--batch-size", self.batch_size, wanted));
        }
        task.check_data(data, self)
    }
}
