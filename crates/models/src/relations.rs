//! A block's edges grouped by relation.
//!
//! The edges of one relation into one row make a segment. A segment's sources are summed first and
//! meet the relation's matrix once, so neither a matrix nor a message exists for any single edge.

use std::ops::Range;

use rayon::prelude::*;

use crate::arguments::EdgeNorm;
use crate::block::HostBlock;
use crate::{Block, ModelError, Result};

/// Edges in parallel lists. Each runs from a column of the adjacency matrix to a row.
#[derive(Debug)]
pub(crate) struct TypedEdges {
    pub rows: Vec<u32>,
    pub columns: Vec<u32>,
    pub relations: Vec<u32>,
    pub norms: Vec<f32>,
    /// The number of rows, of columns and of relations.
    counts: [usize; 3],
}

/// `order` sorted by `keys`, which are below `bound`, with ties as they were; and where each key starts.
pub(crate) fn sorted_by(
    order: impl Iterator<Item = u32>,
    keys: &[u32],
    bound: usize,
) -> (Vec<u32>, Vec<u32>) {
    let mut starts = vec![0; bound + 2];
    keys.iter().for_each(|&key| starts[key as usize + 2] += 1);
    (2..starts.len()).for_each(|key| starts[key] += starts[key - 1]);
    let mut sorted = vec![0; keys.len()];
    for edge in order {
        let cursor = &mut starts[keys[edge as usize] as usize + 1];
        sorted[*cursor as usize] = edge;
        *cursor += 1;
    }
    starts.pop();
    (sorted, starts)
}

impl TypedEdges {
    fn with_capacity(counts: [usize; 3], edges: usize) -> Self {
        let [rows, columns, relations] = [(); 3].map(|()| Vec::with_capacity(edges));
        Self { rows, columns, relations, norms: Vec::with_capacity(edges), counts }
    }

    #[inline(always)]
    fn push(&mut self, row: u32, column: u32, relation: u32, norm: f32) {
        self.rows.push(row);
        self.columns.push(column);
        self.relations.push(relation);
        self.norms.push(norm);
    }

    /// The edges of `block` by destination. With `self_loop`, one more relation joins each to itself.
    pub fn of(block: &Block, relations: usize, norm: &EdgeNorm, self_loop: bool) -> Result<Self> {
        let host = block.to_host()?;
        let HostBlock { offsets, sources, own_rows, .. } = &host;
        host.check_relations(relations)?;
        let given = match norm {
            EdgeNorm::Given(norms) => nhop_torch::read_matrix(norms, <[f32]>::to_vec)?,
            _ => Vec::new(),
        };
        if matches!(norm, EdgeNorm::Given(_)) && given.len() < sources.len() {
            return Err(ModelError::mismatch(
                "the number of edge norms",
                given.len(),
                sources.len(),
            ));
        }
        let counts = [own_rows.len(), block.source_count, relations + usize::from(self_loop)];
        let (mut edges, mut sizes) =
            (Self::with_capacity(counts, sources.len() + own_rows.len()), vec![0u32; relations]);
        for (row, ends) in offsets.windows(2).enumerate() {
            let in_edges = ends[0] as usize..ends[1] as usize;
            in_edges.clone().for_each(|edge| sizes[host.relation(edge)] += 1);
            for edge in in_edges.clone() {
                let norm = match norm {
                    EdgeNorm::Mean => (sizes[host.relation(edge)] as f32).recip(),
                    _ => given.get(edge).copied().unwrap_or(1.0),
                };
                edges.push(row as u32, sources[edge], host.relation(edge) as u32, norm);
            }
            in_edges.for_each(|edge| sizes[host.relation(edge)] = 0);
            // A padding row has no source of its own.
            if self_loop && (own_rows[row] as usize) < block.source_count {
                edges.push(row as u32, own_rows[row], relations as u32, 1.0);
            }
        }
        Ok(edges)
    }

    /// The edges whose norm is 1, and the others.
    pub fn part_at_unit_norm(&self) -> [Self; 2] {
        let mut parts = [(); 2].map(|()| Self::with_capacity(self.counts, self.rows.len()));
        for (edge, &norm) in self.norms.iter().enumerate() {
            parts[usize::from(norm != 1.0)].push(
                self.rows[edge],
                self.columns[edge],
                self.relations[edge],
                norm,
            );
        }
        parts
    }

    pub fn segments(&self) -> Segments {
        self.segments_of(0..self.rows.len() as u32, [&self.rows, &self.columns], self.counts[0])
    }

    /// The segments of the edges reversed, along which gradients flow.
    pub fn reversed_segments(&self) -> Segments {
        let (order, _) = sorted_by(0..self.rows.len() as u32, &self.columns, self.counts[1]);
        self.segments_of(order.into_iter(), [&self.columns, &self.rows], self.counts[1])
    }

    /// `order` lists the edges by their entries in `rows`.
    fn segments_of(
        &self,
        order: impl Iterator<Item = u32>,
        [rows, columns]: [&[u32]; 2],
        row_count: usize,
    ) -> Segments {
        let (order, starts) = sorted_by(order, &self.relations, self.counts[2]);
        let (mut segments, mut count) = (Segments { row_count, ..Segments::default() }, 0);
        let number = || {
            (segments.rows, segments.offsets) = (vec![0; order.len()], vec![0; order.len() + 1]);
            for (relation, ends) in
                starts.windows(2).enumerate().filter(|(_, ends)| ends[0] < ends[1])
            {
                let (first, mut last) = (count, None);
                // Whether an edge starts a segment cannot be predicted, so each is written and only those are kept.
                for at in ends[0]..ends[1] {
                    let row = rows[order[at as usize] as usize];
                    (segments.rows[count], segments.offsets[count]) = (row, at);
                    count += usize::from(last.replace(row) != Some(row));
                }
                segments.relations.push((relation, first..count));
            }
        };
        let in_order = || {
            let edges = order.par_iter().with_min_len(1 << 14);
            edges.map(|&edge| (columns[edge as usize], self.norms[edge as usize])).collect()
        };
        segments.terms = rayon::join(number, in_order).1;
        segments.rows.truncate(count);
        segments.offsets.truncate(count);
        segments.offsets.push(order.len() as u32);
        segments
    }
}

/// Segments in the order of their relations, and within one in the order of their rows.
#[derive(Debug, Default)]
pub(crate) struct Segments {
    pub row_count: usize,
    /// Each relation that has an edge, and its segments.
    pub relations: Vec<(usize, Range<usize>)>,
    pub rows: Vec<u32>,
    /// Segment `s` has the terms `offsets[s]..offsets[s + 1]`.
    pub offsets: Vec<u32>,
    /// Each edge's column and norm.
    pub terms: Vec<(u32, f32)>,
}

impl Segments {
    /// All segments in runs of at most `length`, each of one relation.
    pub fn runs(&self, length: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.relations
            .iter()
            .flat_map(move |(relation, all)| cut(all.clone(), length).map(|run| (*relation, run)))
    }
}

/// `range` in parts of at most `length`.
pub(crate) fn cut(range: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(length).map(move |first| first..range.end.min(first + length))
}
