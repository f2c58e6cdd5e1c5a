//! Batches of examples that each see only their own past, as a [`TimedNetwork`](nhop_models::TimedNetwork) reads them.

mod context;

use std::iter::repeat_n;
use std::ops::Range;

use bytemuck::cast_slice;
use nhop_graph::{Dataset, Example, History, Key, NodeId, NodeType, Subject};
use nhop_models::Block;
use nhop_sampler::{Pasts, Sampling, TimedSampler, Trees};
use nhop_torch::tch::Tensor;

use self::context::shows_row;
pub(crate) use self::context::{Context, Pair};
use crate::runtime::distinct;
use crate::{Config, Result, TaskKind, TrainError};

/// The history of `data`, which a run in time needs.
pub(crate) fn history(data: &Dataset) -> Result<&History> {
    data.history().ok_or(TrainError::Missing(
        "times or labelled edges; import it with --time COLUMN or --edge-label COLUMN",
    ))
}

/// An epoch of `examples`, in which those of the latest half come twice, of the latest quarter four times, and of the
/// latest eighth eight times. Examples of the same time come equally often.
pub(crate) fn repeating_recent(history: &History, examples: &[NodeId]) -> Result<Vec<NodeId>> {
    let times = examples.iter().map(|&number| Ok(history.example(number)?.time));
    let times = times.collect::<Result<Vec<_>>>()?;
    let mut sorted = times.clone();
    sorted.sort_unstable();
    let cuts = [2, 4, 8].map(|part| sorted.iter().rev().nth(sorted.len() / part));
    let repeats = |time| 1 << cuts.iter().flatten().filter(|&&&cut| time > cut).count();
    Ok(examples
        .iter()
        .zip(times)
        .flat_map(|(&number, time)| repeat_n(number, repeats(time)))
        .collect())
}

/// The seeds of some examples, each with its time, and the pairs among them.
#[derive(Debug, Default)]
pub(crate) struct Questions {
    seeds: Vec<NodeId>,
    nows: Vec<i64>,
    /// For each seed, a number of its own that is the same on any number of ranks.
    names: Vec<u32>,
    pairs: Vec<Pair>,
    /// As [`Config::own_row`].
    own_row: bool,
    /// The examples are links that may never happen, and so have no features, as in training.
    are_links: bool,
}

impl Questions {
    pub fn new(config: &Config) -> Self {
        Self {
            own_row: config.own_row,
            are_links: config.task == TaskKind::Link,
            ..Self::default()
        }
    }

    /// Adds the seed `node` for `example`, in which it is number `index`, and returns its position. Where edges take their
    /// times from the nodes, one that does not exist by then is unknown.
    fn add_seed(
        &mut self,
        history: &History,
        (number, example): (NodeId, Example),
        (index, node): (usize, NodeId),
    ) -> u32 {
        let exists =
            history.events().are_timed() || shows_row(history, (node, example.now), self.own_row);
        self.seeds.push(if exists { node } else { History::UNKNOWN });
        self.nows.push(example.now);
        self.names.push(Key::new(number.get().into()).hash(index as u32) >> 1);
        self.seeds.len() as u32 - 1
    }

    /// Adds the example of this `number` with its own features.
    pub fn add(&mut self, history: &History, number: NodeId) -> Result<()> {
        let example = history.example(number)?;
        if history.subject() != Subject::Pair {
            self.add_seed(history, (number, example), (0, example.link.source));
            return Ok(());
        }
        self.add_pairs(history, number, [example.link.destination])?;
        let own = Some(number).filter(|_| !self.are_links);
        self.pairs.last_mut().into_iter().for_each(|pair| pair.example = own);
        Ok(())
    }

    /// Adds a pair from the source of the example of this `number` to each of `destinations`, at its time.
    pub fn add_pairs(
        &mut self,
        history: &History,
        number: NodeId,
        destinations: impl IntoIterator<Item = NodeId>,
    ) -> Result<()> {
        let example = history.example(number)?;
        let source = self.add_seed(history, (number, example), (0, example.link.source));
        for end in (1..).zip(destinations) {
            let seeds = [source, self.add_seed(history, (number, example), end)];
            self.pairs.push(Pair { seeds, relation: example.link.relation, example: None });
        }
        Ok(())
    }

    pub fn pair_lists(&self, context: &Context) -> Result<PairLists> {
        let mut features = vec![0.0; 2 * self.pairs.len() * context.pair_width()];
        if !self.pairs.is_empty() {
            context.of_pairs((&self.seeds, &self.nows), &self.pairs, &mut features)?;
        }
        Ok(PairLists {
            ends: self.pairs.iter().flat_map(|pair| pair.seeds).collect(),
            names: self.pairs.iter().map(|pair| self.names[pair.seeds[1] as usize]).collect(),
            features,
        })
    }

    /// What a GPU that samples is given: the seeds' nodes, times and names, and then the lists of their `pairs`.
    pub fn as_bytes<'a>(&'a self, pairs: &'a PairLists) -> Vec<&'a [u8]> {
        let mut lists =
            vec![cast_slice(&self.seeds), cast_slice(&self.nows), cast_slice(&self.names)];
        if !pairs.ends.is_empty() {
            lists.extend([
                cast_slice(&pairs.ends),
                cast_slice(&pairs.names),
                cast_slice::<_, u8>(&pairs.features),
            ]);
        }
        lists
    }
}

/// For each pair its two seeds, a name to drop out by, and a row of features for each end.
pub(crate) struct PairLists {
    ends: Vec<u32>,
    names: Vec<u32>,
    features: Vec<f32>,
}

/// What one loading thread needs to make such batches.
#[derive(Debug)]
pub(crate) struct PastSampler {
    history: History,
    sampler: TimedSampler,
    pasts: Pasts,
    context: Context,
    has_pairs: bool,
    /// The nodes of the types that have neither features nor learned rows.
    blank: Vec<Range<usize>>,
}

/// A block in which destination `i` is called `names[i]`, and has the next `each` of `sources`.
fn regular_block(
    each: u32,
    (sources, source_count): (&[u32], usize),
    names: &[u32],
) -> Result<Block> {
    let offsets = Vec::from_iter((0..=names.len() as u32).map(|row| each * row));
    let own_rows = Vec::from_iter(sources.iter().copied().step_by(each as usize));
    Ok(Block::over_table(&offsets, sources, source_count, &own_rows, cast_slice(names))?)
}

impl PastSampler {
    pub fn new(data: &Dataset, config: &Config, sampling: Sampling) -> Result<Self> {
        let blank = data.node_types().iter().filter(|nodes| config.is_blank(nodes));
        Self::over(history(data)?, config, sampling, blank.map(NodeType::range).collect())
    }

    /// A sampler of `history`, that asks for no input of the nodes that are `blank`.
    pub fn over(
        history: &History,
        config: &Config,
        sampling: Sampling,
        blank: Vec<Range<usize>>,
    ) -> Result<Self> {
        Ok(Self {
            history: history.clone(),
            sampler: TimedSampler::new(history.timeline(), sampling)?,
            pasts: Pasts::default(),
            context: Context::new(history, config),
            has_pairs: history.subject() == Subject::Pair,
            blank,
        })
    }

    pub fn trees(&mut self, questions: &Questions, key: Key) -> Result<&Trees> {
        Ok(self.sampler.sample(&questions.seeds, &questions.nows, key)?)
    }

    /// The distinct nodes whose inputs `questions` need, and the blocks over those.
    pub fn answer(&mut self, questions: &Questions, key: Key) -> Result<(Vec<NodeId>, Vec<Block>)> {
        let Self { history, sampler, pasts, context, has_pairs, blank } = self;
        let trees = sampler.sample(&questions.seeds, &questions.nows, key)?;
        let (rows, names) = (trees.nodes().len(), trees.names(&questions.names));
        // All nodes that are blank, or whose rows are yet to come, share one row of zeros.
        let seeds = questions.seeds.len();
        let input = |(row, (&node, &now)): (usize, (&NodeId, &i64))| {
            let is_shown = shows_row(history, (node, now), questions.own_row && row < seeds);
            let has_input = || !blank.iter().any(|nodes| nodes.contains(&node.index()));
            if is_shown && has_input() { node.get() } else { u32::MAX }
        };
        let (nodes, places) =
            match blank.iter().map(Range::len).sum::<usize>() < history.timeline().node_count() {
                true => distinct(&Vec::from_iter(
                    trees.nodes().iter().zip(trees.nows()).enumerate().map(input),
                )),
                false => (vec![u32::MAX], vec![0; rows]),
            };
        let mut outcome = Ok(());
        let describe = |out: &mut [f32]| outcome = context.of_rows(trees, pasts, out);
        // SAFETY: every row is written, or the matrix is dropped unread.
        let described =
            unsafe { nhop_torch::overwrite_matrix(rows, context.row_width(), describe) }?;
        let first = regular_block(1, (&places, nodes.len()), &names)?
            .with_source_nodes(&Tensor::f_from_slice::<i32>(cast_slice(&nodes))?)?
            .with_edge_features(&outcome.map(|()| described)?)?;
        let mut blocks =
            Vec::from_iter([first].into_iter().chain(Block::from_trees(trees, &names)?));
        if *has_pairs {
            let PairLists { ends, names, features } = questions.pair_lists(context)?;
            let shape = [ends.len(), context.pair_width()].map(|len| len as i64);
            let features = Tensor::f_from_slice(&features)?.f_view(shape)?;
            blocks.push(
                regular_block(2, (&ends, questions.seeds.len()), &names)?
                    .with_edge_features(&features)?,
            );
        }
        Ok((bytemuck::cast_vec(nodes), blocks))
    }
}

#[cfg(test)]
mod tests {
    use nhop_graph::{Clock, Events, Link};

    use super::*;

    #[test]
    fn later_examples_come_more_often_and_ties_equally() {
        let counts = |times: Vec<i64>| {
            let events =
                Events::new(vec![Link::new(0, 1, 0); 8]).unwrap().with_times(times).unwrap();
            let history = History::builder(2, events, Clock::Whole).build().unwrap().of_events();
            let epoch =
                repeating_recent(&history, &Vec::from_iter((0..8).map(NodeId::new))).unwrap();
            Vec::from_iter(epoch.chunk_by(|a, b| a == b).map(<[_]>::len))
        };
        assert_eq!(counts(vec![8, 1, 2, 3, 4, 5, 6, 7]), [8, 1, 1, 1, 1, 2, 2, 4]);
        assert_eq!(counts(vec![1, 1, 1, 1, 1, 1, 2, 2]), [1, 1, 1, 1, 1, 1, 4, 4]);
        assert_eq!(counts(vec![3; 8]), [1; 8]);
    }
}
