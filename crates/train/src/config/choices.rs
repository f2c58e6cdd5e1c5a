//! The settings whose value is one of a few.

use serde::{Deserialize, Serialize};

/// A built-in model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ModelKind {
    /// GraphSAGE.
    #[default]
    Sage,
    /// Graph convolution.
    Gcn,
    /// Graph attention.
    Gat,
    /// Relational graph convolution.
    Rgcn,
    /// Relational graph attention, with batch norm and a perceptron at the end.
    Rgat,
    /// The graph isomorphism network.
    Gin,
    /// [`Gatne`](nhop_models::Gatne), for [`TaskKind::Walk`].
    Gatne,
    /// The same network without the graph.
    Mlp,
    /// Graph attention in which a node's ranking of its neighbours depends on that node.
    Gatv2,
    /// LightGCN: the mean of a node's input and of what each hop makes of it, with no weights between them.
    LightGcn,
    /// Each node's own input, which is a learned row: matrix factorisation, or a knowledge graph's embeddings.
    Rows,
}

impl ModelKind {
    /// Whether its layers have heads of attention.
    pub fn has_heads(self) -> bool {
        matches!(self, Self::Gat | Self::Gatv2 | Self::Rgat)
    }

    /// Whether it has weights of its own, beside its input's.
    pub(crate) fn has_weights(self) -> bool {
        !matches!(self, Self::LightGcn | Self::Rows)
    }
}

/// What a model predicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TaskKind {
    /// The labels of nodes.
    Node,
    /// Whether two nodes are joined. The data must come from [`Dataset::for_links`](nhop_graph::Dataset::for_links).
    Link,
    /// The labels of the graphs in a set.
    Graph,
    /// Which nodes are near each other on random walks within a relation.
    Walk,
    /// The labels of edges. The data must have a [`History`](nhop_graph::History).
    Edge,
}

/// What training on links makes small.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LinkLoss {
    /// The cross-entropy of telling real links from negatives, each by its own score.
    Logistic,
    /// That of a link's score being above its negative's (Rendle and others, 2009).
    Bpr,
    /// That of picking a link's end among all nodes, estimated from negatives that many links share.
    Softmax,
}

/// Which of the edges before an example's time are drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Past {
    /// The data has no [`History`](nhop_graph::History).
    None,
    /// The latest.
    Latest,
    /// A uniform draw.
    Uniform,
}

/// How neighbours are drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SamplerKind {
    /// Independently for each node.
    Neighbor,
    /// So that nodes agree on their neighbours (LABOR-0).
    Labor,
}

/// How the learning rate changes over a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LrSchedule {
    /// It does not.
    Constant,
    /// It falls to zero in a straight line.
    Linear,
    /// It falls to zero along half a cosine.
    Cosine,
}

/// How the weights decay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OptimizerKind {
    /// By a penalty that is added to the gradient.
    Adam,
    /// By a share of themselves at each step.
    AdamW,
}

/// What moves the rows of a learned table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TableOptimizer {
    /// Sparse Adam, which keeps two more values for each weight.
    Adam,
    /// Adagrad, which keeps one.
    Adagrad,
}

impl TableOptimizer {
    /// What a checkpoint calls each of those.
    pub(crate) fn state_names(self) -> &'static [&'static str] {
        match self {
            Self::Adam => &["adam.mean", "adam.variance"],
            Self::Adagrad => &["adagrad.squares"],
        }
    }
}

/// How much each class counts in the loss.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ClassWeights {
    /// Every node counts the same.
    None,
    /// Every class counts the same, however rare among the training nodes.
    Balanced,
    /// A weight for each class.
    #[serde(untagged)]
    Given(Vec<f64>),
}
