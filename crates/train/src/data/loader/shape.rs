//! How large batches are, and the sizes that they are padded to.

use nhop_graph::{Dataset, NodeId};
use nhop_sampler::{Sampler, Sampling};
use rayon::prelude::*;

use crate::data::past::PastSampler;
use crate::{Examples, Result, Schedule, Share};

/// Each rung of a [`Ladder`] is this much larger than the one below.
const RATIO: f64 = 1.08;
/// Rung 0 is this much above the mean, so that it holds nearly all batches where they vary little.
const MARGIN: f64 = 1.03;
/// Padded sizes are multiples of this.
const GRAIN: usize = 8;

/// The seeds of a batch; for each hop its edges and the nodes after it; and last the input's nonzeros.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shape(pub Vec<usize>);

impl Shape {
    /// The destinations of `hop`; past the last hop, the input's rows.
    pub fn rows(&self, hop: usize) -> usize {
        self.0[2 * hop]
    }

    pub fn edges(&self, hop: usize) -> usize {
        self.0[2 * hop + 1]
    }

    pub fn hops(&self) -> usize {
        self.0.len() / 2 - 1
    }

    pub fn nonzeros(&self) -> usize {
        self.0[self.0.len() - 1]
    }

    pub fn holds(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(size, other)| size >= other)
    }

    /// The larger of each size.
    pub fn max(self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(&size, &other)| size.max(other)).collect())
    }
}

/// What decides a rank's batches.
#[derive(Clone, Copy)]
pub(crate) struct BatchSource<'a> {
    pub data: &'a Dataset,
    pub schedule: &'a Schedule,
    pub examples: &'a Examples,
    pub sampling: &'a Sampling,
    pub ranks: usize,
}

impl BatchSource<'_> {
    /// The shapes of the first rank's share, which is the largest, in up to `count` full batches from the start of
    /// the schedule. They are sampled by the CPU, which draws what a GPU does. `nonzeros` has each node's.
    pub fn trial(self, count: usize, nonzeros: Option<&[u32]>) -> Result<Vec<Shape>> {
        let mut schedule = self.schedule.clone();
        let batches =
            Vec::from_iter((0..count).map(|step| (schedule.key(step), schedule.seeds(step))));
        let nonzeros_of = |nodes: &[NodeId]| {
            let each = nodes.iter().filter_map(|node| nonzeros?.get(node.index()));
            each.map(|&count| count as usize).sum::<usize>()
        };
        let sample = |(key, global): (_, Vec<NodeId>)| {
            let seeds =
                self.examples.seeds(&Share::new(self.data, &global, [0, self.ranks], key))?;
            if let Some(config) = &self.examples.in_time {
                let mut sampler = PastSampler::new(self.data, config, self.sampling.clone())?;
                let trees = sampler.trees(&seeds.questions, key)?;
                let rows = |depth| trees.rows_at(depth).end;
                let hops =
                    (1..=trees.hops()).flat_map(|depth| [rows(depth) - rows(0), rows(depth)]);
                let values = [nonzeros_of(trees.nodes())];
                return Ok(Shape([rows(0)].into_iter().chain(hops).chain(values).collect()));
            }
            let mut sampler = Sampler::new(self.data.training_graph(), self.sampling.clone())?;
            let sample = sampler
                .answer(nhop_sampler::Request::new(&seeds.nodes, key).hiding(&seeds.hidden))?;
            let (mut sizes, nodes) = (vec![seeds.nodes.len()], sample.nodes());
            sizes.extend(
                sample.blocks().iter().flat_map(|hop| [hop.sources().len(), hop.source_count()]),
            );
            sizes.extend(
                sample.last_hop().into_iter().flat_map(|hop| [hop.sources().len(), nodes.len()]),
            );
            sizes.push(nonzeros_of(nodes));
            Ok(Shape(sizes))
        };
        let is_full =
            |(_, global): &(_, Vec<NodeId>)| global.len() == self.schedule.largest_batch();
        batches.into_par_iter().filter(is_full).map(sample).collect()
    }
}

/// Shapes that rise by a fixed ratio from those of trial batches. A batch is padded to the lowest that holds it,
/// so little is wasted, few shapes occur, and no batch is too large. The rung depends on the batch alone, and so
/// is the same after a resume.
#[derive(Debug)]
pub(crate) struct Ladder {
    base: Vec<f64>,
    /// The seeds of every batch, where those are padded to one number.
    seeds: Option<usize>,
}

impl Ladder {
    /// There must be `trials`.
    pub fn new(trials: &[Shape], seeds: Option<usize>) -> Self {
        let mean = |index: usize| {
            trials.iter().map(|shape| shape.0[index] as f64).sum::<f64>() / trials.len() as f64
        };
        Self {
            base: (0..trials[0].0.len()).map(|index| (MARGIN * mean(index)).max(1.0)).collect(),
            seeds,
        }
    }

    pub fn shape(&self, rung: i32) -> Shape {
        let size = |base: &f64| ((base * RATIO.powi(rung)).ceil() as usize).next_multiple_of(GRAIN);
        let mut shape = Shape(self.base.iter().map(size).collect());
        shape.0[0] = self.seeds.unwrap_or(shape.0[0]);
        shape
    }

    /// The lowest rung from `lowest` on that holds `shape`, which must have no more seeds than all have.
    pub fn rung(&self, shape: &Shape, lowest: i32) -> i32 {
        (lowest..).find(|&rung| self.shape(rung).holds(shape)).unwrap_or(i32::MAX)
    }
}

#[cfg(test)]
mod tests {
    use nhop_graph::{Communities, Key, Split};
    use nhop_sampler::Fanout::{All, AtMost};

    use super::*;

    /// The share of all rungs' room that `shapes` leave empty, in the size where that is largest.
    fn waste(shapes: &[Shape], seeds: Option<usize>) -> f64 {
        let ladder = Ladder::new(&shapes[..8], seeds);
        let lowest = shapes[..8].iter().map(|shape| ladder.rung(shape, -32)).min().unwrap();
        let padded =
            Vec::from_iter(shapes.iter().map(|shape| ladder.shape(ladder.rung(shape, lowest))));
        assert!(padded.iter().zip(shapes).all(|(padded, shape)| padded.holds(shape)));
        let total = |all: &[Shape], index: usize| {
            all.iter().map(|shape| shape.0[index] as f64).sum::<f64>()
        };
        (0..shapes[0].0.len() - 1)
            .map(|index| 1.0 - total(shapes, index) / total(&padded, index))
            .fold(0.0, f64::max)
    }

    #[test]
    fn padding_wastes_under_15_percent_whatever_the_fanouts() {
        let data = Communities::new(40_000).degree(12).generate(0).unwrap();
        let schedule = Schedule::shuffled(data.splits().nodes(Split::Train), 256, 0);
        for fanouts in [vec![AtMost(10); 3], vec![AtMost(25), AtMost(10)], vec![All; 2]] {
            let sampling = Sampling::new(fanouts);
            let source = BatchSource {
                data: &data,
                schedule: &schedule,
                examples: &Examples::nodes(),
                sampling: &sampling,
                ranks: 2,
            };
            let wasted = waste(&source.trial(40, None).unwrap(), Some(128));
            assert!(wasted < 0.15, "{wasted} with {sampling:?}");
        }
    }

    #[test]
    fn batches_of_graphs_that_vary_threefold_waste_under_15_percent() {
        let shape = |step| {
            let nodes = 700 + Key::new(step).below(1400) as usize;
            Shape(vec![nodes, nodes * 4 + Key::new(step).at(1).below(300) as usize, nodes, 0])
        };
        assert!(waste(&Vec::from_iter((0..200).map(shape)), None) < 0.15);
    }
}
