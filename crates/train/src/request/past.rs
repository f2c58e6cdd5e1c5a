//! The trees of a request's examples in time. They share no rows, so nothing is stored for them.

use std::collections::BTreeSet;

use nhop_graph::{Amended, EdgeRow, Excerpt, Key, NodeId, UserEdge};

use super::hop::Allowance;
use super::scene::Scene;
use crate::data::past::{PastSampler, Questions};
use crate::gnn::Gnn;
use crate::{Result, Schedule};

/// Some examples, and as much of the history as they read.
pub(super) struct Past {
    excerpt: Excerpt,
    sampler: PastSampler,
    questions: Questions,
    /// That by which all scoring samples.
    key: Key,
}

impl Past {
    fn over(gnn: &Gnn, excerpt: Excerpt) -> Result<Self> {
        let (config, history) = (&gnn.config, excerpt.history());
        let mut questions = Questions::new(config);
        (0..history.example_count() as u32)
            .try_for_each(|at| questions.add(history, NodeId::new(at)))?;
        Ok(Self {
            sampler: PastSampler::over(history, config, config.eval_sampling(false), Vec::new())?,
            key: Schedule::in_order(&Vec::new().into(), 1, config.seed).with_one_key().key(0),
            excerpt,
            questions,
        })
    }

    /// `examples` in the stored history.
    pub fn stored(gnn: &Gnn, view: &Amended, examples: &[EdgeRow]) -> Result<Self> {
        Self::over(gnn, view.stored_history(examples)?)
    }

    /// `examples` under the request's changes. Those decide where the trees go, so the excerpt grows until it has all
    /// their nodes' pasts, which takes at most a round for each hop and one more.
    pub fn new(
        gnn: &Gnn,
        view: &Amended,
        examples: &[EdgeRow],
        allowance: &mut Allowance,
    ) -> Result<Self> {
        let (mut past, mut around) = (Self::stored(gnn, view, examples)?, BTreeSet::new());
        around.extend(examples.iter().flat_map(|row| [row.link.source, row.link.destination]));
        let mut is_whole = view.request().changes_nothing();
        let mut known = 0;
        loop {
            let trees = past.sampler.trees(&past.questions, past.key)?;
            if !is_whole {
                around.extend(trees.nodes().iter().map(|&node| past.excerpt.node(node)));
                is_whole = std::mem::replace(&mut known, around.len()) == around.len();
            }
            if is_whole || trees.nodes().len() > allowance.limit {
                allowance.spend(trees.nodes().len())?;
                return Ok(past);
            }
            let excerpt = view.excerpt(examples, &around, allowance.limit)?;
            past = Self::over(gnn, excerpt.ok_or(allowance.exceeded())?)?;
        }
    }

    /// What the model reads, and the node of each row of its input.
    pub fn scene(&mut self, gnn: &Gnn, view: &Amended) -> Result<(Scene, Vec<NodeId>)> {
        let (mut nodes, blocks) = self.sampler.answer(&self.questions, self.key)?;
        nodes.iter_mut().for_each(|node| *node = self.excerpt.node(*node));
        Ok((Scene::new(gnn, &[(view, &nodes)], blocks)?, nodes))
    }

    /// What each edge of the trees is to the user. Each layer's block has the first so many.
    pub fn user_edges(&mut self) -> Result<Vec<UserEdge>> {
        let (trees, excerpt) = (self.sampler.trees(&self.questions, self.key)?, &self.excerpt);
        let events = excerpt.history().timeline().events();
        Ok(trees.edges().iter().map(|&edge| excerpt.user_edge(events[edge as usize])).collect())
    }
}
