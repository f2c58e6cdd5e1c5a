//! Batches of examples that each see only their own past, as a [`TimedNetwork`](nhop_models::TimedNetwork) reads them.

mod context;

use nhop_graph::{Dataset, Example, History, Key, NodeId, Subject};
use nhop_models::Block;
use nhop_sampler::{Sampling, TimedSampler, Trees};
use nhop_torch::tch::Tensor;

pub(crate) use self::context::{Context, Pair};
use crate::runtime::distinct;
use crate::{Config, Result, TrainError};

/// The history of `data`, which a run in time needs.
pub(crate) fn history(data: &Dataset) -> Result<&History> {
    data.history().ok_or(TrainError::Missing(
        "times or labelled edges; import it with --time COLUMN or --edge-label COLUMN",
    ))
}

/// The seeds of some examples, each with its time, and the pairs among them.
#[derive(Debug, Default)]
pub(crate) struct Questions {
    seeds: Vec<NodeId>,
    nows: Vec<i64>,
    /// For each seed, a number of its own that is the same on any number of ranks.
    names: Vec<u32>,
    pairs: Vec<Pair>,
}

impl Questions {
    /// Adds the seed `node` for `example`, in which it is number `index`, and returns its position. A node that does
    /// not exist by then is unknown.
    fn add_seed(
        &mut self,
        history: &History,
        (number, example): (NodeId, Example),
        (index, node): (usize, NodeId),
    ) -> u32 {
        let exists =
            history.node_time(node) <= example.time.min(history.until().unwrap_or(i64::MAX));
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
        self.pairs.last_mut().into_iter().for_each(|pair| pair.example = Some(number));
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
}

/// What one loading thread needs to make such batches.
#[derive(Debug)]
pub(crate) struct PastSampler {
    data: Dataset,
    sampler: TimedSampler,
    context: Context,
    has_pairs: bool,
    /// For each type of node, whether it has neither features nor learned rows.
    are_blank: Vec<bool>,
}

/// A matrix of `shape` that starts as zeros.
fn filled(
    [rows, columns]: [usize; 2],
    fill: impl FnOnce(&mut [f32]) -> Result<()>,
) -> Result<Tensor> {
    let mut outcome = Ok(());
    let write = |out: &mut [f32]| {
        out.fill(0.0);
        outcome = fill(out);
    };
    // SAFETY: every value is written first.
    let matrix = unsafe { nhop_torch::overwrite_matrix(rows, columns, write) }?;
    outcome.map(|()| matrix)
}

/// A block in which destination `i` is called `names[i]`, and has the next `each` of `sources`.
fn regular_block(
    each: u32,
    (sources, source_count): (&[u32], usize),
    names: &[u32],
) -> Result<Block> {
    let offsets = Vec::from_iter((0..=names.len() as u32).map(|row| each * row));
    let own_rows = Vec::from_iter(sources.iter().copied().step_by(each as usize));
    Ok(Block::over_table(&offsets, sources, source_count, &own_rows, bytemuck::cast_slice(names))?)
}

/// For each row of `trees`, a number that follows from its seed's and its place below that. Dropout goes by these.
fn names_of_rows(trees: &Trees, seeds: &[u32]) -> Vec<u32> {
    let mut names = seeds.to_vec();
    for (row, ends) in trees.offsets().windows(2).enumerate() {
        let key = Key::new(names[row].into());
        names.extend((0..ends[1] - ends[0]).map(|index| key.hash(index) >> 1));
    }
    names
}

impl PastSampler {
    pub fn new(data: &Dataset, config: &Config, sampling: Sampling) -> Result<Self> {
        let (history, types) = (history(data)?, data.node_types());
        Ok(Self {
            data: data.clone(),
            sampler: TimedSampler::new(history.timeline(), sampling)?,
            context: Context::new(history, config),
            has_pairs: history.subject() == Subject::Pair,
            are_blank: types.iter().map(|nodes| config.is_blank(nodes)).collect(),
        })
    }

    pub fn trees(&mut self, questions: &Questions, key: Key) -> Result<&Trees> {
        Ok(self.sampler.sample(&questions.seeds, &questions.nows, key)?)
    }

    /// The distinct nodes whose inputs `questions` need, and the blocks over those.
    pub fn answer(&mut self, questions: &Questions, key: Key) -> Result<(Vec<NodeId>, Vec<Block>)> {
        let Self { data, sampler, context, has_pairs, are_blank } = self;
        let trees = sampler.sample(&questions.seeds, &questions.nows, key)?;
        let (rows, names) = (trees.nodes().len(), names_of_rows(trees, &questions.names));
        // All blank nodes share one row of zeros.
        let input =
            |&node: &NodeId| if are_blank[data.type_of(node)] { u32::MAX } else { node.get() };
        let (nodes, places) = match are_blank.contains(&false) {
            true => distinct(&Vec::from_iter(trees.nodes().iter().map(input))),
            false => (vec![u32::MAX], vec![0; rows]),
        };
        let first = regular_block(1, (&places, nodes.len()), &names)?
            .with_source_nodes(&Tensor::f_from_slice::<i32>(bytemuck::cast_slice(&nodes))?)?
            .with_edge_features(&filled([rows, context.row_width()], |out| {
                context.of_rows(trees, out)
            })?)?;
        let mut blocks =
            Vec::from_iter([first].into_iter().chain(Block::from_trees(trees, &names)?));
        if *has_pairs {
            let pairs = &questions.pairs;
            let ends = Vec::from_iter(pairs.iter().flat_map(|pair| pair.seeds));
            let names = Vec::from_iter(pairs.iter().map(|pair| names[pair.seeds[1] as usize]));
            let features = filled([ends.len(), context.pair_width()], |out| {
                context.of_pairs(trees, pairs, out)
            })?;
            blocks.push(
                regular_block(2, (&ends, questions.seeds.len()), &names)?
                    .with_edge_features(&features)?,
            );
        }
        Ok((bytemuck::cast_vec(nodes), blocks))
    }
}
