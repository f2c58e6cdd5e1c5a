//! From edges in any order to compressed rows, in little more memory than the result.
//!
//! Edges are filed in buckets of neighbouring destinations, at six bytes each. A bucket is small
//! enough to sort in the cache, and is freed as its rows are written. So time is linear in the
//! edges, and the outcome depends on neither their order nor the number of threads.

use std::mem;

use nhop_shm::{Pages, zeroed};
use rayon::prelude::*;

use crate::csr::check_weights;
use crate::{Features, Graph, GraphError, Key, NodeId};

/// Destinations in a bucket.
const BUCKET: usize = 1 << 14;
/// Edges that a thread files at a time.
const PIECE: usize = 1 << 18;

/// Some edges: edge `i` runs from `sources[i]` to `destinations[i]`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Edges<'a> {
    pub(crate) sources: &'a [u32],
    pub(crate) destinations: &'a [u32],
    weights: Option<&'a [f32]>,
    relations: Option<&'a [u16]>,
    /// With their width.
    features: Option<(&'a [f32], usize)>,
    /// Where those start among the rows of a list.
    first_row: u32,
}

impl<'a> Edges<'a> {
    /// Edges without weights or relations.
    pub fn new(sources: &'a [u32], destinations: &'a [u32]) -> Self {
        Self { sources, destinations, weights: None, relations: None, features: None, first_row: 0 }
    }

    /// Gives each edge a weight, finite and not negative.
    pub fn weights(self, weights: impl Into<Option<&'a [f32]>>) -> Self {
        Self { weights: weights.into(), ..self }
    }

    /// Gives each edge the number of a relation.
    pub fn relations(self, relations: impl Into<Option<&'a [u16]>>) -> Self {
        Self { relations: relations.into(), ..self }
    }

    /// Gives each edge a row of `width` finite values. A width of 0 gives none.
    pub fn features(self, rows: &'a [f32], width: usize) -> Self {
        Self { features: (width > 0).then_some((rows, width)), ..self }
    }

    pub(crate) fn check(&self) -> Result<(), GraphError> {
        let lengths = [
            ("edge destinations", Some(self.destinations.len())),
            ("edge weights", self.weights.map(<[_]>::len)),
            ("edge relations", self.relations.map(<[_]>::len)),
        ];
        for (what, len) in lengths {
            len.map_or(Ok(()), |len| GraphError::check_length(what, len, self.sources.len()))?;
        }
        if let Some((rows, width)) = self.features {
            if width > Graph::MAX_EDGE_FEATURES {
                let (what, allowed) = ("the number of an edge's features".into(), "at most 1024");
                return Err(GraphError::Value { what, value: width as f64, allowed });
            }
            GraphError::check_length(
                "edge feature values",
                rows.len(),
                self.sources.len() * width,
            )?;
            if let Some(at) = rows.iter().position(|value| !value.is_finite()) {
                let what = format!("feature {} of edge {}", at % width, at / width);
                return Err(GraphError::Value { what, value: rows[at].into(), allowed: "finite" });
            }
        }
        self.weights.map_or(Ok(()), check_weights)
    }

    fn piece(&self, first: usize) -> Self {
        let range = first..self.sources.len().min(first + PIECE);
        Self {
            sources: &self.sources[range.clone()],
            destinations: &self.destinations[range.clone()],
            weights: self.weights.map(|all| &all[range.clone()]),
            relations: self.relations.map(|all| &all[range.clone()]),
            features: self
                .features
                .map(|(all, width)| (&all[range.start * width..range.end * width], width)),
            first_row: self.first_row.wrapping_add(first as u32),
        }
    }
}

/// The two halves of a source, and a destination within its bucket.
type Ends = [u16; 3];

/// A digest of an edge's features, and their row among those of the list.
type Tag = [u32; 2];

#[derive(Debug, Default)]
struct Bucket {
    ends: Pages<Ends>,
    weights: Pages<f32>,
    relations: Pages<u16>,
    tags: Pages<Tag>,
}

/// A piece of edges, in the order of their buckets.
#[derive(Debug, Default)]
struct Filed {
    starts: Vec<usize>,
    ends: Vec<Ends>,
    weights: Vec<f32>,
    relations: Vec<u16>,
    tags: Vec<Tag>,
    /// Above every id.
    nodes: usize,
}

impl Filed {
    fn fill(&mut self, edges: Edges) {
        let largest = |ids: &[u32]| ids.iter().copied().max().map_or(0, |id| id as usize + 1);
        self.nodes = largest(edges.sources).max(largest(edges.destinations));
        let Self { starts, ends, weights, relations, tags, nodes } = self;
        starts.clear();
        starts.resize(nodes.div_ceil(BUCKET) + 2, 0);
        edges.destinations.iter().for_each(|&to| starts[to as usize / BUCKET + 2] += 1);
        (2..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        ends.resize(edges.sources.len(), [0; 3]);
        weights.resize(edges.weights.map_or(0, <[_]>::len), 0.0);
        relations.resize(edges.relations.map_or(0, <[_]>::len), 0);
        tags.resize(edges.features.map_or(0, |_| edges.sources.len()), [0; 2]);
        for (edge, (&from, &to)) in edges.sources.iter().zip(edges.destinations).enumerate() {
            let cursor = &mut starts[to as usize / BUCKET + 1];
            let slot = mem::replace(cursor, *cursor + 1);
            ends[slot] = [from as u16, (from >> 16) as u16, (to as usize % BUCKET) as u16];
            if let Some(given) = edges.weights {
                weights[slot] = given[edge];
            }
            if let Some(given) = edges.relations {
                relations[slot] = given[edge];
            }
            if let Some((given, width)) = edges.features {
                let row = bytemuck::cast_slice(&given[edge * width..][..width]);
                tags[slot] =
                    [Key::new(0).of_bytes(row).bits() as u32, edges.first_row + edge as u32];
            }
        }
    }

    fn append_to(&self, index: usize, bucket: &mut Bucket) -> Result<(), GraphError> {
        let Some(&[start, end]) = self.starts.get(index..index + 2) else { return Ok(()) };
        bucket.ends.extend(&self.ends[start..end])?;
        bucket.weights.extend(self.weights.get(start..end).unwrap_or_default())?;
        bucket.tags.extend(self.tags.get(start..end).unwrap_or_default())?;
        Ok(bucket.relations.extend(self.relations.get(start..end).unwrap_or_default())?)
    }
}

/// Sorts by relation, source, features, and then heaviest first: the bits of non-negative floats order as
/// they do.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Detailed {
    relation: u16,
    source: u32,
    digest: u32,
    inverted_weight: u32,
    feature_row: u32,
}

/// A bucket's part of the graph.
#[derive(Default)]
struct Rows {
    ends: Vec<usize>,
    sources: Vec<u32>,
    weights: Vec<f32>,
    relations: Vec<u16>,
    feature_rows: Vec<u32>,
}

impl Bucket {
    /// Sets `entries` to the sorted rows of `entry(edge, source)`, and `ends` to where each ends.
    fn sort<E: Copy + Default + Ord>(
        &self,
        (ends, entries): (&mut Vec<usize>, &mut Vec<E>),
        entry: impl Fn(usize, u32) -> E,
        repeats: Option<impl Fn(&E, &E) -> bool>,
    ) {
        ends.clear();
        ends.resize(BUCKET, 0);
        self.ends.iter().for_each(|edge| ends[edge[2] as usize] += 1);
        let mut total = 0;
        ends.iter_mut().for_each(|end| total += mem::replace(end, total));
        entries.resize(total, E::default());
        for (edge, &[low, high, row]) in self.ends.iter().enumerate() {
            entries[ends[row as usize]] = entry(edge, u32::from(high) << 16 | u32::from(low));
            ends[row as usize] += 1;
        }
        let (mut start, mut kept) = (0, 0);
        for end in ends {
            let row = mem::replace(&mut start, *end)..*end;
            entries[row.clone()].sort_unstable();
            if let Some(repeats) = &repeats {
                let first = kept;
                for index in row {
                    if kept == first || !repeats(&entries[kept - 1], &entries[index]) {
                        entries[kept] = entries[index];
                        kept += 1;
                    }
                }
                *end = kept;
            }
        }
        entries.truncate(if repeats.is_some() { kept } else { total });
    }

    fn into_rows(self, rows: &mut Rows, merge: bool) {
        let Rows { ends, sources, weights, relations, feature_rows } = rows;
        feature_rows.clear();
        weights.clear();
        relations.clear();
        let (own_weights, own_relations) = (&*self.weights, &*self.relations);
        if own_weights.is_empty() && own_relations.is_empty() && self.tags.is_empty() {
            return self.sort((ends, sources), |_, source| source, merge.then_some(u32::eq));
        }
        let entry = |edge: usize, source| Detailed {
            relation: own_relations.get(edge).copied().unwrap_or(0),
            source,
            digest: self.tags.get(edge).map_or(0, |tag| tag[0]),
            inverted_weight: own_weights.get(edge).map_or(0, |weight| !weight.abs().to_bits()),
            feature_row: self.tags.get(edge).map_or(0, |tag| tag[1]),
        };
        let same = |a: &Detailed, b: &Detailed| {
            (a.relation, a.source, a.digest) == (b.relation, b.source, b.digest)
        };
        let mut entries = Vec::new();
        self.sort((ends, &mut entries), entry, merge.then_some(same));
        sources.clear();
        sources.extend(entries.iter().map(|entry| entry.source));
        let weighted = entries.iter().take(own_weights.len());
        weights.extend(weighted.map(|entry| f32::from_bits(!entry.inverted_weight)));
        relations.extend(entries.iter().take(own_relations.len()).map(|entry| entry.relation));
        feature_rows.extend(entries.iter().take(self.tags.len()).map(|entry| entry.feature_row));
    }
}

/// Collects edges a part at a time, and becomes a [`Graph`].
#[derive(Debug, Default)]
pub struct EdgeList {
    buckets: Vec<Bucket>,
    filed: Vec<Filed>,
    undirected: bool,
    nodes: usize,
    /// Of all edges, of those with weights and of those with relations, if any part had them.
    count: usize,
    weighted: Option<usize>,
    related: Option<usize>,
    /// The features in the order in which they were added, their width, and the edges that have some.
    features: Pages<f32>,
    width: usize,
    featured: Option<usize>,
}

impl EdgeList {
    /// With `undirected`, every edge gains its reverse, and repeated edges merge into the heaviest, unless
    /// their features differ.
    pub fn new(undirected: bool) -> Self {
        Self { undirected, ..Self::default() }
    }

    /// Copies the features of `edges`, which are returned with the place of that copy.
    fn keep_features<'a>(&mut self, edges: Edges<'a>) -> Result<Edges<'a>, GraphError> {
        let Some((rows, width)) = edges.features else { return Ok(edges) };
        self.width = if self.width == 0 { width } else { self.width };
        GraphError::check_length("features of an edge", width, self.width)?;
        let first_row = self.features.len() / width;
        if u32::try_from(first_row + edges.sources.len()).is_err() {
            let (what, value) = ("the number of edges with features".into(), first_row as f64);
            return Err(GraphError::Value { what, value, allowed: "below 2^32" });
        }
        self.features.extend(rows)?;
        Ok(Edges { first_row: first_row as u32, ..edges })
    }

    /// Adds `parts`, using all threads. Either all edges have weights or none; relations and features likewise.
    pub fn add(&mut self, parts: &[Edges]) -> Result<(), GraphError> {
        let mut pieces = Vec::new();
        for edges in parts {
            edges.check()?;
            let edges = &self.keep_features(*edges)?;
            let reversed =
                Edges { sources: edges.destinations, destinations: edges.sources, ..*edges };
            for edges in [edges, &reversed].into_iter().take(1 + usize::from(self.undirected)) {
                let count = edges.sources.len();
                self.count += count;
                edges.weights.inspect(|_| *self.weighted.get_or_insert(0) += count);
                edges.relations.inspect(|_| *self.related.get_or_insert(0) += count);
                edges.features.inspect(|_| *self.featured.get_or_insert(0) += count);
                pieces.extend((0..count).step_by(PIECE).map(|first| edges.piece(first)));
            }
        }
        self.filed.resize_with(2 * rayon::current_num_threads(), Filed::default);
        for round in pieces.chunks(self.filed.len()) {
            let filed = &mut self.filed[..round.len()];
            filed.par_iter_mut().zip(round).for_each(|(filed, &edges)| filed.fill(edges));
            self.nodes = filed.iter().map(|filed| filed.nodes).fold(self.nodes, usize::max);
            self.buckets.resize_with(self.nodes.div_ceil(BUCKET), Bucket::default);
            self.buckets.par_iter_mut().enumerate().try_for_each(|(index, bucket)| {
                filed.iter().try_for_each(|filed| filed.append_to(index, bucket))
            })?;
        }
        Ok(())
    }

    /// The graph of `nodes` nodes. `relations` names the relations, if the edges have any.
    pub fn build(mut self, nodes: usize, relations: Vec<String>) -> Result<Graph, GraphError> {
        if nodes > Graph::MAX_NODES {
            return Err(GraphError::TooManyNodes { nodes });
        }
        if self.nodes > nodes {
            let id = (self.nodes - 1) as u32;
            return Err(GraphError::UnknownNode { what: "an edge".into(), id, nodes });
        }
        let related = self.related.or((!relations.is_empty()).then_some(0));
        for (what, count) in [
            ("edge weights", self.weighted),
            ("edge relations", related),
            ("rows of edge features", self.featured),
        ] {
            count.map_or(Ok(()), |count| GraphError::check_length(what, count, self.count))?;
        }
        drop(self.filed);
        self.buckets.resize_with(nodes.div_ceil(BUCKET), Bucket::default);
        let (mut offsets, mut sources) = (zeroed::<u64>(nodes + 1)?, zeroed(self.count)?);
        let mut weights = zeroed(self.weighted.unwrap_or(0))?;
        let mut numbers = zeroed(related.unwrap_or(0))?;
        let mut features = zeroed(self.featured.unwrap_or(0) * self.width)?;
        features.clear();
        offsets.truncate(1);
        sources.clear();
        weights.clear();
        numbers.clear();

        let mut sorted = Vec::from_iter((0..rayon::current_num_threads()).map(|_| Rows::default()));
        for round in self.buckets.chunks_mut(sorted.len()) {
            let work = round.par_iter_mut().zip(&mut sorted);
            work.for_each(|(bucket, rows)| mem::take(bucket).into_rows(rows, self.undirected));
            for rows in &sorted[..round.len()] {
                let ends = rows.ends.iter().take(nodes + 1 - offsets.len());
                offsets.extend(ends.map(|end| (sources.len() + end) as u64));
                sources.extend_from_slice(bytemuck::cast_slice::<_, NodeId>(&rows.sources));
                weights.extend_from_slice(&rows.weights);
                numbers.extend_from_slice(&rows.relations);
                for &row in &rows.feature_rows {
                    features.extend_from_slice(
                        &self.features[row as usize * self.width..][..self.width],
                    );
                }
            }
        }
        let mut graph = Graph::from_rows(offsets.into(), sources.into());
        graph.weights = self.weighted.map(|_| weights.into());
        graph.relations = related.map(|_| numbers.into());
        graph.edge_features =
            self.featured.map(|_| Features::new(features, self.width)).transpose()?;
        graph.relation_names = relations.into();
        graph.check_relations(graph.relations.as_deref().unwrap_or_default())?;
        Ok(graph)
    }
}
