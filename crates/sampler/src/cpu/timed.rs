//! The sampler that sees only the past.

use nhop_graph::{GraphError, Key, NodeId, Timeline};

use super::pasts::{Past, Pasts};
use super::uniform::Uniform;
use crate::{Fanout, SampleError, Sampling, Trees};

/// Samples, for each seed and at every hop, from the edges that are strictly before the seed's time.
///
/// Fanouts apply to each relation. A relation whose only edge leads straight back by the same event is passed over.
/// No draw depends on a node's or an edge's number, so nothing that happens later can change one.
///
/// ```
/// use nhop_graph::{Clock, Events, History, Link, NodeId};
/// use nhop_sampler::{Fanout, Key, Sampling, TimedSampler};
///
/// let links = vec![Link::new(1, 0, 0), Link::new(2, 0, 0), Link::new(3, 0, 0)];
/// let history = History::builder(4, Events::new(links)?.with_times(vec![10, 20, 30])?, Clock::Whole).build()?;
/// let mut sampler = TimedSampler::new(history.timeline(), Sampling::new([Fanout::AtMost(1)]).latest(true))?;
/// let trees = sampler.sample(&[NodeId::new(0)], &[30], Key::new(0))?;
/// assert_eq!(trees.nodes()[trees.rows_at(1)], [NodeId::new(2)]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct TimedSampler {
    timeline: Timeline,
    sampling: Sampling,
    pasts: Pasts,
    uniform: Uniform,
    picked: Vec<usize>,
    trees: Trees,
}

impl TimedSampler {
    /// A sampler of `timeline`.
    pub fn new(timeline: &Timeline, sampling: Sampling) -> Result<Self, SampleError> {
        sampling.check_in_time()?;
        Trees::check_relations(timeline)?;
        let (pasts, uniform, picked, trees) = Default::default();
        Ok(Self { timeline: timeline.clone(), sampling, pasts, uniform, picked, trees })
    }

    /// The trees of `seeds`, each of which sees what is before its entry in `nows`. What is no node has no edges.
    pub fn sample(
        &mut self,
        seeds: &[NodeId],
        nows: &[i64],
        key: Key,
    ) -> Result<&Trees, SampleError> {
        if seeds.len() != nows.len() {
            let (found, expected) = (nows.len(), seeds.len());
            return Err(GraphError::Length { what: "times of seeds", found, expected }.into());
        }
        let trees = &mut self.trees;
        seeds.clone_into(&mut trees.nodes);
        nows.clone_into(&mut trees.nows);
        [0].as_slice().clone_into(&mut trees.offsets);
        trees.edges.clear();
        trees.relations.clear();
        trees.ranks.clear();
        trees.ends = vec![seeds.len()];
        (0..self.sampling.fanouts.len()).try_for_each(|hop| self.draw(hop, key))?;
        Ok(&self.trees)
    }

    fn draw(&mut self, hop: usize, key: Key) -> Result<(), SampleError> {
        let Self { timeline, sampling, pasts, uniform, picked, trees } = self;
        let (times, sources, events) =
            (&**timeline.times(), &**timeline.sources(), &**timeline.events());
        let (key, rows, seeds) = (sampling.hop_key(key, hop), trees.rows_at(hop), trees.ends[0]);
        let most = match sampling.fanouts[hop] {
            Fanout::AtMost(count) => count as usize,
            Fanout::All => usize::MAX,
        };
        let first = trees.edges.len();
        let mut found = pasts
            .find(timeline, &trees.nodes[rows.clone()], &trees.nows[rows.clone()])
            .iter()
            .peekable();
        for (place, row) in rows.enumerate() {
            let now = trees.nows[row];
            while let Some(&Past { relation, edges: ref past, .. }) =
                found.next_if(|past| past.row == place)
            {
                let arrival =
                    || row.checked_sub(seeds).map(|edge| events[trees.edges[edge] as usize]);
                if past.len() == 1 && arrival() == Some(events[past.start]) {
                    continue;
                }
                let (count, last) = (past.len().min(most), past.end - 1);
                let total = trees.edges.len() + count;
                if seeds + total > Trees::MAX_ROWS {
                    return Err(SampleError::TooManyRows);
                }
                if sampling.latest || count == past.len() {
                    trees.edges.extend((0..count).map(|rank| (last - rank) as u64));
                    trees.ranks.extend(0..count as u32);
                } else {
                    let key = key.at(now as u64).at(relation.into()).at(times[last] as u64);
                    picked.clear();
                    uniform.without_replacement(0..past.len(), count, key, picked);
                    trees.edges.extend(picked.iter().map(|rank| (last - rank) as u64));
                    trees.ranks.extend(picked.iter().map(|&rank| rank as u32));
                }
                trees.relations.resize(total, relation);
            }
            trees.nows.resize(seeds + trees.edges.len(), now);
            trees.offsets.push(trees.edges.len() as u32);
        }
        // Apart from the searches, so that the reads overlap.
        trees.nodes.extend(trees.edges[first..].iter().map(|&edge| sources[edge as usize]));
        trees.ends.push(trees.nodes.len());
        Ok(())
    }
}
