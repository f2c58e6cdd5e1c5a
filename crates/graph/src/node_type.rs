//! A run of nodes of one kind.

use std::borrow::Cow;
use std::ops::Range;

use crate::{Features, GraphError, NodeId, Texts};

/// Consecutive nodes of one kind, with their own features and ids.
#[derive(Clone, Debug)]
pub struct NodeType {
    pub(crate) name: String,
    pub(crate) first: usize,
    pub(crate) count: usize,
    pub(crate) features: Option<Features>,
    pub(crate) tokens: Option<Features>,
    pub(crate) ids: Option<Texts>,
}

impl NodeType {
    /// `count` nodes without features, whose ids are their numbers from 0.
    pub fn new(name: impl Into<String>, count: usize) -> Self {
        Self { name: name.into(), first: 0, count, features: None, tokens: None, ids: None }
    }

    /// Gives each node a row of features, or with `None` takes them away.
    pub fn with_features(self, features: impl Into<Option<Features>>) -> Result<Self, GraphError> {
        let features = features.into();
        let rows = features.as_ref().map_or(self.count, Features::rows);
        GraphError::check_length("rows of features", rows, self.count)?;
        Ok(Self { features, ..self })
    }

    /// Gives each node a row for the words of its texts, or with `None` takes those away. They are no features
    /// until an encoder adds them.
    pub fn with_tokens(self, tokens: impl Into<Option<Features>>) -> Result<Self, GraphError> {
        let tokens = tokens.into();
        let rows = tokens.as_ref().map_or(self.count, Features::rows);
        GraphError::check_length("rows of tokens", rows, self.count)?;
        Ok(Self { tokens, ..self })
    }

    /// What was given to [`with_tokens`](Self::with_tokens).
    pub fn tokens(&self) -> Option<&Features> {
        self.tokens.as_ref()
    }

    /// Gives each node the id that its user knows it by.
    pub fn with_ids(self, ids: impl Into<Option<Texts>>) -> Result<Self, GraphError> {
        let ids = ids.into();
        GraphError::check_length("ids", ids.as_ref().map_or(self.count, Texts::count), self.count)?;
        Ok(Self { ids, ..self })
    }

    /// The type's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The numbers of its nodes in the graph.
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.first..self.first + self.count
    }

    /// Its nodes.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = NodeId> + use<> {
        self.range().map(|node| NodeId::new(node as u32))
    }

    /// Its features, whose first row is of its first node.
    #[inline]
    pub fn features(&self) -> Option<&Features> {
        self.features.as_ref()
    }

    /// Its ids, unless they are numbers from 0.
    pub fn ids(&self) -> Option<&Texts> {
        self.ids.as_ref()
    }

    /// The id of `node`, which is of this type.
    pub fn id(&self, node: NodeId) -> Result<Cow<'_, str>, GraphError> {
        let row = node.index() - self.first;
        self.ids.as_ref().map_or_else(|| Ok(row.to_string().into()), |ids| Ok(ids.get(row)?.into()))
    }

    /// The node with each of `ids`, if there is one. Reads all the type's ids once.
    pub fn find(&self, ids: &[impl AsRef<str>]) -> Result<Vec<Option<NodeId>>, GraphError> {
        let node = |row: usize| NodeId::new((self.first + row) as u32);
        let Some(known) = &self.ids else {
            let row = |id: &str| id.parse().ok().filter(|&row| row < self.count);
            return Ok(ids.iter().map(|id| row(id.as_ref()).map(node)).collect());
        };
        let mut found =
            std::collections::HashMap::<_, _>::from_iter(ids.iter().map(|id| (id.as_ref(), None)));
        for row in 0..self.count {
            found.entry(known.get(row)?).and_modify(|entry| *entry = Some(node(row)));
        }
        Ok(ids.iter().map(|id| found[id.as_ref()]).collect())
    }
}
