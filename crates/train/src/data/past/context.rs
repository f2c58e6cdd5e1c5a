//! What a model is told of each row of a tree, and of each pair: all that its past says, as numbers.

use std::borrow::Cow;
use std::sync::LazyLock;

use nhop_cuda::{Grid, args};
use nhop_graph::{Clock, Events, History, LabelKind, NodeId};
use nhop_models::Accelerator;
use nhop_sampler::cuda::GpuTrees;
use nhop_sampler::{Fanout, Pasts, Trees};
use nhop_torch::tch::{Kind, Tensor};

use crate::runtime::placement::{GpuHistory, PROGRAM};
use crate::{Config, Result};

/// An age is seen on this many scales, each a quarter of the one before.
const SCALES: usize = 12;
/// A row's rank among the latest is seen on these.
const RANKS: [f32; 3] = [1.0, 4.0, 16.0];
/// Relations beyond this many share their columns.
const RELATIONS: usize = 64;
/// Labels with more classes than this are no inputs.
const CLASSES: usize = 256;
/// A pair's features go by this many of its latest events, and of each end's in each relation.
const RECENT: usize = 32;

/// A pair of nodes that is to get an output.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pair {
    /// The positions of its ends among the seeds.
    pub seeds: [u32; 2],
    pub relation: u32,
    /// The example whose own features it has.
    pub example: Option<NodeId>,
}

/// Whether the row of `node` may be seen at `now`. An example's `own` may be of that very time.
pub(super) fn shows_row(history: &History, (node, now): (NodeId, i64), own: bool) -> bool {
    let since = history.node_time(node);
    since < now || (own && since == now && since <= history.until().unwrap_or(Clock::NEVER - 1))
}

/// Turns a history into a model's inputs, as a run's settings say.
#[derive(Clone, Debug)]
pub(crate) struct Context {
    history: History,
    scales: [f32; SCALES],
    time_scale: f64,
    centre_and_spread: [f32; 2],
    /// Not for the network without the graph.
    sees_edges: bool,
    own_row: bool,
    relations: usize,
    features: usize,
    labels: usize,
}

/// A count, on a scale that keeps it near 1.
fn compressed(count: f32) -> f32 {
    count.ln_1p() / 3.0
}

/// That of the counts that nearly all rows have.
static SMALL_COUNTS: LazyLock<[f32; 1024]> =
    LazyLock::new(|| std::array::from_fn(|count| compressed(count as f32)));

/// Takes the first `count` values off `row`.
fn take<'a>(row: &mut &'a mut [f32], count: usize) -> &'a mut [f32] {
    row.split_off_mut(..count).unwrap_or_default()
}

impl Context {
    pub fn new(history: &History, config: &Config) -> Self {
        let (events, mut scale) = (history.events(), 4.0);
        let outputs = events.labels().map_or(0, |labels| labels.outputs());
        Self {
            history: history.clone(),
            scales: [(); SCALES].map(|()| {
                scale /= 4.0;
                scale
            }),
            time_scale: config.time_scale,
            centre_and_spread: [config.label_centre, config.label_spread].map(|value| value as f32),
            sees_edges: config.fanouts[0] != Fanout::AtMost(0),
            own_row: config.own_row,
            relations: history.timeline().relation_count().min(RELATIONS),
            features: events
                .features()
                .filter(|_| config.edge_feats)
                .map_or(0, |table| table.width()),
            labels: if (1..=CLASSES).contains(&outputs) { outputs + 1 } else { 0 },
        }
    }

    /// The columns of a row: its edge's age, rank, relation, features and label, and its own counts of edges.
    pub fn row_width(&self) -> usize {
        SCALES + RANKS.len() + 2 * self.relations + self.features + self.labels
    }

    /// Where its edge's features start among those.
    pub fn first_feature(&self) -> usize {
        self.row_width() - self.labels - self.features
    }

    /// The columns at each end of a pair: see [`of_end`](Self::of_end).
    pub fn pair_width(&self) -> usize {
        self.features + self.relations + 4 + 3 * SCALES + self.labels
    }

    /// Adds to `code`, for each scale, a number that falls from 1 to 0 as the age passes it.
    #[inline]
    fn add_age(&self, [now, then]: [i64; 2], code: &mut [f32]) {
        let age = (self.history.clock().age(now, then).max(0.0) / self.time_scale) as f32;
        code.iter_mut().zip(self.scales).for_each(|(sum, scale)| *sum += scale / (scale + age));
    }

    /// A 1 if the label of `event` is known, and then its classes or its standardised numbers.
    #[inline]
    fn set_label(&self, events: &Events, event: u32, out: &mut [f32]) {
        let Some((labels, [known, values @ ..])) = events.labels().map(|all| (all, out)) else {
            return;
        };
        let [centre, spread] = self.centre_and_spread;
        for (at, &value) in labels.row(NodeId::new(event)).iter().enumerate() {
            match labels.kind() {
                _ if value.is_nan() => continue,
                LabelKind::Class => values[value as usize] = 1.0,
                LabelKind::Regression => values[at] = ((value - centre) / spread).asinh(),
                _ => values[at] = value,
            }
            *known = 1.0;
        }
    }

    /// Overwrites `out` with a row for each of `trees`.
    pub fn of_rows(&self, trees: &Trees, pasts: &mut Pasts, out: &mut [f32]) -> Result<()> {
        let (timeline, events) = (self.history.timeline(), self.history.events());
        let (times, numbers, seeds) =
            (&**timeline.times(), &**timeline.events(), trees.rows_at(0).len());
        let counted = if self.sees_edges { trees.nodes() } else { &[] };
        let mut pasts = pasts.find(timeline, counted, trees.nows()).iter().peekable();
        for (at, mut row) in out.chunks_exact_mut(self.row_width()).enumerate() {
            row.fill(0.0);
            let (node, now) = (trees.nodes()[at], trees.nows()[at]);
            let (age, counts) = (take(&mut row, SCALES), take(&mut row, self.relations));
            while let Some(past) = pasts.next_if(|past| past.row == at) {
                let count = past.edges.len();
                counts[usize::from(past.relation) % RELATIONS] +=
                    SMALL_COUNTS.get(count).copied().unwrap_or_else(|| compressed(count as f32));
            }
            let Some(edge) = at.checked_sub(seeds) else {
                if shows_row(&self.history, (node, now), self.own_row) {
                    self.add_age([now, self.history.node_time(node)], age);
                }
                continue;
            };
            let (position, rank) = (trees.edges()[edge] as usize, trees.ranks()[edge] as f32);
            self.add_age([now, times[position]], age);
            take(&mut row, RANKS.len()).copy_from_slice(&RANKS.map(|scale| scale / (scale + rank)));
            take(&mut row, self.relations)[usize::from(trees.relations()[edge]) % RELATIONS] = 1.0;
            if let Some(table) = events.features().filter(|_| self.features > 0) {
                table.read(numbers[position] as usize, take(&mut row, self.features))?;
            }
            self.set_label(events, numbers[position], row);
        }
        Ok(())
    }

    /// Queues [`of_rows`](Self::of_rows) on `gpu`, as `context.cu` has it. Also gives the node of each row,
    /// and padding where that may not be [shown](shows_row).
    ///
    /// # Safety
    /// `placed` must be this history, and `trees` drawn from it when the work runs.
    pub unsafe fn of_rows_on_gpu(
        &self,
        gpu: &Accelerator,
        placed: &GpuHistory,
        trees: &GpuTrees,
    ) -> Result<[Tensor; 2]> {
        let (rows, labels) =
            (trees.nodes.span().bytes() / size_of::<u32>(), self.history.events().labels());
        let out =
            Tensor::f_empty([rows as i64, self.row_width() as i64], (Kind::Float, gpu.device()))?;
        let shown = Tensor::f_empty([rows as i64], (Kind::Int, gpu.device()))?;
        let until = self.history.until().unwrap_or(Clock::NEVER - 1);
        let lists =
            [&trees.ends, &trees.nodes, &trees.nows, &trees.edges, &trees.relations, &trees.ranks];
        let clock: u32 = match self.history.clock() {
            Clock::Dates => 0,
            Clock::Whole => 1,
            Clock::Real => 2,
            _ => 3,
        };
        let label_kind: u32 = match labels.map(|all| all.kind()) {
            Some(LabelKind::Class) => 0,
            Some(LabelKind::Regression) => 1,
            _ => 2,
        };
        let args = [
            &placed.timeline.arguments()[..],
            &lists.map(|list| list.span().into()),
            args![rows, placed.node_times.span(), clock, self.time_scale.to_bits()],
            args![
                self.sees_edges,
                self.relations as u32,
                placed.features.span(),
                self.features as u32
            ],
            args![placed.labels.span(), labels.map_or(0, |all| all.columns() as u32), label_kind],
            &self.centre_and_spread.map(Into::into),
            args![
                self.own_row,
                until as u64,
                gpu.span(&shown),
                self.row_width() as u32,
                gpu.span(&out)
            ],
        ];
        // SAFETY: both results have a row for each of the trees', and the caller vouches for the rest.
        unsafe {
            gpu.stream()?.launch(&PROGRAM, "describe_rows", Grid::warps(rows), &args.concat())
        }?;
        Ok([out, shown])
    }

    /// The latest neighbours of `node`, ascending, each with the time of its latest edge.
    fn recent(&self, node: NodeId, now: i64) -> Vec<(NodeId, i64)> {
        let (timeline, mut all) = (self.history.timeline(), Vec::new());
        for (_, past) in timeline.past(node, now).take_while(|_| self.sees_edges) {
            let edges = past.start.max(past.end.saturating_sub(RECENT))..past.end;
            all.extend(
                timeline.sources()[edges.clone()]
                    .iter()
                    .copied()
                    .zip(timeline.times()[edges].iter().copied()),
            );
        }
        all.sort_unstable_by_key(|&(node, time)| (node, std::cmp::Reverse(time)));
        all.dedup_by_key(|entry| entry.0);
        all
    }

    /// Of the events from one end to the other: whether there are any, their count, the latest one's age and label, and
    /// how many lie within each scale. And the neighbours that the ends have in `common`, with the latest age of one.
    fn of_end(
        &self,
        (ends, own): ([NodeId; 2], Option<NodeId>),
        now: i64,
        common: &[i64],
        mut out: &mut [f32],
    ) {
        let (events, mut past) =
            (self.history.events(), Cow::from(self.history.between(ends, now)));
        // An edge that has neither a time nor a label is seen by all, and so by itself.
        if let Some(own) =
            own.filter(|own| self.history.examples_are_events() && events.time(own.index()) < now)
        {
            past.to_mut().retain(|&event| event != own.get());
        }
        // Two ends without a past cannot be told from two that the data lacks.
        let is_loop = ends[0] == ends[1] && !common.is_empty();
        take(&mut out, 4).copy_from_slice(&[
            f32::from(is_loop),
            f32::from(!past.is_empty()),
            compressed(past.len() as f32),
            compressed(common.len() as f32),
        ]);
        let [met, latest, within] = [(); 3].map(|()| take(&mut out, SCALES));
        common.iter().max().into_iter().for_each(|&time| self.add_age([now, time], met));
        let Some(&last) = past.last() else { return };
        self.add_age([now, events.time(last as usize)], latest);
        for &event in past.iter().rev().take(RECENT) {
            self.add_age([now, events.time(event as usize)], within);
        }
        within.iter_mut().for_each(|count| *count = compressed(*count));
        self.set_label(events, last, out);
    }

    /// Fills `out`, which is zeros, with a row for each end of each of `pairs`, whose ends are among `seeds`.
    pub fn of_pairs(
        &self,
        (seeds, nows): (&[NodeId], &[i64]),
        pairs: &[Pair],
        out: &mut [f32],
    ) -> Result<()> {
        let recent =
            Vec::from_iter(seeds.iter().zip(nows).map(|(&seed, &now)| self.recent(seed, now)));
        let mut common = [Vec::new(), Vec::new()];
        for (pair, both) in pairs.iter().zip(out.chunks_exact_mut(2 * self.pair_width())) {
            let [source, destination] = pair.seeds.map(|seed| seed as usize);
            common.iter_mut().for_each(Vec::clear);
            let mut others = recent[destination].iter().peekable();
            for &(node, time) in &recent[source] {
                while others.next_if(|other| other.0 < node).is_some() {}
                if let Some(other) = others.next_if(|other| other.0 == node) {
                    common[0].push(time);
                    common[1].push(other.1);
                }
            }
            let mut ends = [source, destination].map(|seed| seeds[seed]);
            for (mut row, common) in both.chunks_exact_mut(self.pair_width()).zip(&common) {
                let own = take(&mut row, self.features);
                if let Some((table, example)) = self.history.example_features().zip(pair.example)
                    && table.width() == own.len()
                {
                    table.read(example.index(), own)?;
                }
                take(&mut row, self.relations)[pair.relation as usize % RELATIONS] = 1.0;
                if self.sees_edges {
                    self.of_end((ends, pair.example), nows[source], common, row);
                }
                ends.reverse();
            }
        }
        Ok(())
    }
}
