//! Finding the pasts of many nodes at once.

use std::hint::select_unpredictable;
use std::ops::Range;

use nhop_graph::{NodeId, Timeline};

/// So many searches advance together, so that their reads from memory overlap.
const ABREAST: usize = 32;

/// The edges of one relation into one node that are strictly before a time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Past {
    /// The node's position among those that were asked for.
    pub row: usize,
    /// The relation.
    pub relation: u16,
    /// Their positions in the [`Timeline`], earliest first. There is at least one.
    pub edges: Range<usize>,
}

/// Gives what [`Timeline::past`] does for each of many nodes, several times faster where the timeline is not in the cache.
#[derive(Debug, Default)]
pub struct Pasts {
    runs: Vec<[u64; 2]>,
    found: Vec<Past>,
}

impl Pasts {
    /// The pasts of `nodes` at their times `nows`, by node and then by relation.
    pub fn find(&mut self, timeline: &Timeline, nodes: &[NodeId], nows: &[i64]) -> &[Past] {
        let ((offsets, starts, relations), times) = (timeline.runs(), &**timeline.times());
        let (offsets, starts, relations) = (&**offsets, &**starts, &**relations);
        let runs_of = |node: &NodeId| {
            offsets.get(node.index()..node.index() + 2).map_or([0, 0], |ends| [ends[0], ends[1]])
        };
        self.runs.clear();
        self.runs.extend(nodes.iter().take(nows.len()).map(runs_of));
        self.found.clear();
        for (row, &[first, end]) in self.runs.iter().enumerate() {
            self.found.extend((first as usize..end as usize).map(|run| Past {
                row,
                relation: relations[run],
                edges: starts[run] as usize..starts[run + 1] as usize,
            }));
        }
        self.found.retain(|past| !past.edges.is_empty());
        for together in self.found.chunks_mut(ABREAST) {
            // For each search its time, and where and how long the part is whose first edge may be the last before that.
            let (mut searches, mut active) = ([(0, 0, 0); ABREAST], [0; ABREAST]);
            let mut count = 0;
            for (at, past) in together.iter().enumerate() {
                searches[at] = (nows[past.row], past.edges.start, past.edges.len());
                active[count] = at;
                count += usize::from(past.edges.len() > 1);
            }
            while count > 0 {
                for next in 0..std::mem::take(&mut count) {
                    let (now, first, length) = &mut searches[active[next]];
                    let half = *length / 2;
                    *first =
                        select_unpredictable(times[*first + half] < *now, *first + half, *first);
                    *length -= half;
                    active[count] = active[next];
                    count += usize::from(*length > 1);
                }
            }
            for (past, (now, first, _)) in together.iter_mut().zip(searches) {
                past.edges.end = first + usize::from(times[first] < now);
            }
        }
        self.found.retain(|past| !past.edges.is_empty());
        &self.found
    }
}
