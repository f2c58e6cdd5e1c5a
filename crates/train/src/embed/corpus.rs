//! The walks of a run, in numbered chunks that are made when they are wanted.

use std::ops::Range;

use nhop_graph::{Graph, Key, NodeId, Purpose};
use nhop_models::WalkBatch;
use nhop_sampler::{Alias, Walker};
use rayon::prelude::*;

use super::settings::{Embedding, Method, STAR};
use crate::{Result, TrainError};

/// About how many nodes the walks of a chunk visit.
pub(super) const CHUNK: usize = 2048;

pub(super) struct Corpus {
    walker: Walker,
    /// Draws negatives, by degree to the power 0.75.
    noise: Alias,
    /// For LINE: draws the centres of stars, by degree.
    centres: Option<Alias>,
    nodes: usize,
    /// Steps through the nodes in a scattered order, and reaches each once.
    stride: usize,
    length: usize,
    /// The walks or stars in a chunk, and in all.
    pub per_chunk: usize,
    pub total: usize,
    key: Key,
    rate: f64,
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Corpus {
    pub fn new(graph: &Graph, settings: &Embedding) -> Result<Self> {
        let names = graph.relation_names();
        let relation = |name: &String| {
            let wanted = || {
                format!(
                    "among the graph's relations: [{}]",
                    names[..names.len().min(20)].join(", ")
                )
            };
            names
                .iter()
                .position(|known| known == name)
                .map(|at| at as u16)
                .ok_or_else(|| TrainError::setting("one of --metapath", name, wanted()))
        };
        let mut walker = Walker::new(graph)
            .metapath(settings.metapath.iter().map(relation).collect::<Result<_>>()?);
        walker = if graph.weights().is_some() { walker.weighted()? } else { walker };
        walker = if settings.method == Method::Node2vec {
            walker.node2vec(settings.p, settings.q)?
        } else {
            walker
        };

        let (nodes, is_line) = (graph.node_count(), settings.method == Method::Line);
        let (mut inward, mut both) = (vec![0f64; nodes], vec![0f64; nodes]);
        for node in graph.nodes() {
            let weights = graph.in_weights(node)?;
            for (edge, source) in graph.in_neighbors(node)?.iter().enumerate() {
                let weight = weights.get(edge).map_or(1.0, |&weight| weight.into());
                inward[node.index()] += weight;
                both[source.index()] += weight;
            }
        }
        both.iter_mut().zip(&inward).for_each(|(both, inward)| *both = (*both + inward).powf(0.75));
        let length = 1 + if is_line { STAR } else { settings.walk_length };
        let total = if is_line { settings.samples.div_ceil(STAR) } else { nodes * settings.walks };
        Ok(Self {
            walker,
            noise: Alias::new(both).ok_or(TrainError::Missing("edges to learn from"))?,
            centres: is_line.then(|| Alias::new(inward)).flatten(),
            nodes,
            stride: ((nodes as f64 * 0.618) as usize..)
                .find(|&stride| gcd(stride, nodes) == 1)
                .unwrap_or(1),
            length,
            // A small run, too, needs enough chunks for its learning rate to fall.
            per_chunk: CHUNK.div_ceil(length).min(total.div_ceil(64)),
            total,
            key: Key::new(settings.seed).of(Purpose::Walks),
            // From a higher one, it would not begin to fall until the run is nearly over.
            rate: settings.lr.min(settings.parts()[0].highest_rate().into()),
        })
    }

    pub fn chunks(&self) -> usize {
        self.total.div_ceil(self.per_chunk)
    }

    /// The walks of `chunk`, and the noise that goes with them.
    fn chunk(&self, chunk: usize) -> Result<[Vec<NodeId>; 2]> {
        let (key, numbers) = (
            self.key.at(0).at(chunk as u64),
            chunk * self.per_chunk..self.total.min((chunk + 1) * self.per_chunk),
        );
        let start = |number: usize| match &self.centres {
            Some(centres) => centres.draw(key.at(0).at(number as u64)),
            None => {
                let shift = self.key.at(1).at((number / self.nodes) as u64).below(self.nodes as u64)
                    as usize;
                ((number % self.nodes * self.stride + shift) % self.nodes) as u32
            }
        };
        let starts = Vec::from_iter(numbers.map(start).map(NodeId::new));
        let (walks, draws) = if self.centres.is_some() {
            let hops = self.walker.walk(
                &Vec::from_iter(starts.iter().flat_map(|&centre| [centre; STAR])),
                1,
                key.at(1),
            )?;
            let star = |hops: &[NodeId]| {
                [hops[0]]
                    .into_iter()
                    .chain(hops[1..].iter().copied().step_by(2))
                    .collect::<Vec<_>>()
            };
            (hops.chunks(2 * STAR).flat_map(star).collect(), 4 * starts.len())
        } else {
            (self.walker.walk(&starts, self.length - 1, key.at(1))?, self.length * starts.len())
        };
        Ok([
            walks,
            (0..draws as u64)
                .map(|draw| NodeId::new(self.noise.draw(key.at(2).at(draw))))
                .collect(),
        ])
    }

    /// One batch of all `chunks`, of which there must be some.
    pub fn batch(&self, chunks: Range<usize>) -> Result<WalkBatch> {
        let [walks, noise] = match chunks.len() {
            1 => self.chunk(chunks.start)?,
            _ => {
                let all = chunks
                    .clone()
                    .into_par_iter()
                    .map(|chunk| self.chunk(chunk))
                    .collect::<Result<Vec<_>>>()?;
                [0, 1].map(|list| Vec::from_iter(all.iter().map(|lists| &lists[list][..])).concat())
            }
        };
        let rate = self.rate * (1.0 - chunks.start as f64 / self.chunks() as f64);
        Ok(WalkBatch::new(
            (walks, self.length),
            noise,
            self.key.at(2).at(chunks.start as u64),
            rate as f32,
        )?)
    }
}
