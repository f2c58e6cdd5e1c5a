//! Skip-gram with thousands of walks at once, on a graph with hubs.
//!
//! The emulator runs blocks one after another, so its walks never see stale vectors. [`Model`] does the
//! kernel's arithmetic with all walks in step, which is as stale as a GPU can be. One test holds the kernel
//! to the model, and another runs the model at an H100's concurrency.

use std::array;

use libtest_mimic::Trial;
use nhop_graph::{Key, NodeId};
use nhop_models::{SkipGram, WalkBatch};
use nhop_sampler::Walker;

use crate::embeddings::assert_moved_alike;
use crate::support::{Sandbox, hubs, trials};
use crate::{Target, on_targets};

const WIDTH: usize = 16;
const NEGATIVES: usize = 5;
/// The warps that an H100 can hold.
const WARPS: usize = 8448;

pub fn trials() -> Vec<Trial> {
    let mut trials = on_targets![
        kernel_skip_gram_bounds_a_hubs_step_as_its_model_does,
        a_gpu_embeds_a_graph_with_hubs_as_well_as_the_cpu
    ];
    trials.extend(trials![only_the_bound_keeps_hubs_in_place_among_8448_walks]);
    trials
}

/// Each node's input and context.
type Table = Vec<[[f32; WIDTH]; 2]>;

#[derive(Clone, Copy)]
struct Model {
    /// The nodes in every walk.
    length: usize,
    window: usize,
    /// The most that the rates of a vector's simultaneous pairs add up to.
    bound: f32,
}

impl Model {
    fn kernel(length: usize, window: usize) -> (Self, SkipGram) {
        let how = SkipGram::new(WIDTH, 2).roles(0, 1).window(window).negatives(NEGATIVES);
        (Self { length, window, bound: how.highest_rate() * (1 + NEGATIVES) as f32 }, how)
    }

    /// The mean number of pairs that each vector is in at a time.
    fn crowds(self, rows: usize, walks: &[NodeId], noise: &[NodeId]) -> Vec<[f32; 2]> {
        let (mut crowds, length) = (vec![[0.0; 2]; rows], self.length as f32);
        let (group, inputs) =
            (1.0 + NEGATIVES as f32, (length - 1.0).min(self.window as f32 + 1.0));
        for (at, node) in walks.iter().enumerate() {
            let [input, context] = &mut crowds[node.index()];
            match (self.window, at % self.length) {
                (0, 0) => *context += length - 1.0,
                (0, _) => *input += group,
                _ => {
                    (*input, *context) =
                        (*input + group * inputs / length, *context + inputs / length)
                }
            }
        }
        let inputs = if self.window == 0 { length - 1.0 } else { inputs };
        let draws = (walks.len() / self.length * NEGATIVES) as f32 / noise.len() as f32;
        noise.iter().for_each(|node| crowds[node.index()][1] += draws * inputs);
        crowds
    }

    /// All walks take their first window from the same table, then their second, and so on.
    fn learn(self, table: &mut Table, walks: &[NodeId], noise: &[NodeId], key: Key, rate: f32) {
        let crowds = self.crowds(table.len(), walks, noise);
        let rate_of = |node: usize, role: usize, own_pairs: usize| {
            rate.min(self.bound / (crowds[node][role] + own_pairs as f32))
        };
        for position in 0..if self.window == 0 { 1 } else { self.length } {
            let stale = table.clone();
            for (index, walk) in (0..).zip(walks.chunks(self.length)) {
                let (key, centre) = (key.at(index).at(position as u64), walk[position].index());
                let reach = if self.window == 0 {
                    self.length
                } else {
                    1 + key.below(self.window as u64) as usize
                };
                let window = position.saturating_sub(reach)..self.length.min(position + reach + 1);
                let negatives = (1..=NEGATIVES as u64)
                    .map(|draw| noise[key.at(draw).below(noise.len() as u64) as usize].index())
                    .filter(|&node| node != centre);
                for (context, label) in negatives.map(|node| (node, 0.0)).chain([(centre, 1.0)]) {
                    for input in
                        window.clone().filter(|&at| at != position).map(|at| walk[at].index())
                    {
                        let (x, c) = (&stale[input][0], &stale[context][1]);
                        let error = label - 1.0 / (1.0 + (-dot(x, c)).exp());
                        add(&mut table[input][0], error * rate_of(input, 0, 1 + NEGATIVES), c);
                        add(
                            &mut table[context][1],
                            error * rate_of(context, 1, window.len() - 1),
                            x,
                        );
                    }
                }
            }
        }
    }
}

fn dot(a: &[f32; WIDTH], b: &[f32; WIDTH]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(to: &mut [f32; WIDTH], factor: f32, vector: &[f32; WIDTH]) {
    to.iter_mut().zip(vector).for_each(|(to, value)| *to += factor * value);
}

/// Small vectors in `role`, and zeros in the other.
fn initial(rows: usize, role: usize) -> Table {
    let value =
        |row: u64, at: usize| (Key::new(1).at(row).at(at as u64).unit() - 0.5) / WIDTH as f32;
    let row =
        |row| [0, 1].map(|vector| array::from_fn(|at| f32::from(vector == role) * value(row, at)));
    (0..rows as u64).map(row).collect()
}

fn kernel_skip_gram_bounds_a_hubs_step_as_its_model_does(target: Target) {
    const WALKS: u32 = 600;
    let (stream, key, rate) = (target.open().stream().unwrap(), Key::new(2), 0.004);
    // Node 0 is in every walk, and node 1 is a third of the noise. Other nodes come once, and hardly move.
    let noise =
        Vec::from_iter((0..6000).map(|at| NodeId::new(if at % 3 == 0 { 1 } else { 2000 + at })));
    for (window, place) in [(2, 1), (0, 0), (0, 2)] {
        let node = |at: u32| NodeId::new(if at % 3 == place { 0 } else { 2 + at });
        let (walks, (model, how)) =
            (Vec::from_iter((0..3 * WALKS).map(node)), Model::kernel(3, window));
        let batch = WalkBatch::new((walks.clone(), 3), noise.clone(), key, rate).unwrap();
        // A hub's vector that starts at zero moves alike in any order of the walks.
        let cases = [(0, 0, place > 0), (0, 1, place < 2), (1, 1, true)];
        for (hub, role, _) in cases.into_iter().filter(|(.., takes_part)| *takes_part) {
            let mut table = initial(8000, 1 - role);
            table[1][1] = [0.0; WIDTH];
            let buffer = stream.upload(&table).unwrap();
            how.train_on(&stream, &buffer, &batch).unwrap();
            let found: Table = stream.download(&buffer).unwrap();
            let mut unbounded = table.clone();
            Model { bound: f32::INFINITY, ..model }.learn(
                &mut unbounded,
                &walks,
                &noise,
                key,
                rate,
            );
            model.learn(&mut table, &walks, &noise, key, rate);
            let [found, expected, unbounded] =
                [found, table, unbounded].map(|table| table[hub][role]);
            assert_moved_alike(&[0.0; WIDTH], &found, &expected, 0.05);
            assert!(dot(&unbounded, &unbounded) > 4.0 * dot(&expected, &expected));
        }
    }
}

fn only_the_bound_keeps_hubs_in_place_among_8448_walks() {
    const LESSONS: u64 = 6;
    let (data, (model, _)) = (hubs(WARPS as u32), Model::kernel(21, 10));
    let (walker, starts) = (Walker::new(data.graph()), Vec::from_iter(data.graph().nodes()));
    let train = |model: Model, batches: u64, rate: f32| {
        let mut table = initial(WARPS, 0);
        for batch in 0..batches {
            let key = Key::new(batch);
            let walks = walker.walk(&starts, model.length - 1, key.at(0)).unwrap();
            let noise = [&starts[..], &walks[..WARPS / 4]].concat();
            let rate = rate * (1.0 - batch as f32 / batches as f32);
            model.learn(&mut table, &walks, &noise, key.at(1), rate);
        }
        table
    };
    let largest = |table: &Table| {
        let values = table.as_flattened().as_flattened().iter();
        values.map(|value| value.abs()).max_by(f32::total_cmp).unwrap()
    };
    assert!(
        largest(&train(Model { bound: f32::INFINITY, ..model }, 1, 0.025)).total_cmp(&1e3).is_gt()
    );
    for rate in [0.025, 1.0] {
        let table = train(model, LESSONS, rate);
        let mut means = [[0.0; WIDTH]; 4];
        (5..WARPS).for_each(|node| add(&mut means[node % 4], 4.0 / WARPS as f32, &table[node][0]));
        let is_nearest_its_class = |node: &usize| {
            let distance = |class: usize| {
                dot(&means[class], &means[class]) - 2.0 * dot(&means[class], &table[*node][0])
            };
            (0..4).all(|class| distance(node % 4) <= distance(class))
        };
        let right = (5..WARPS).filter(is_nearest_its_class).count();
        assert!(largest(&table) < 10.0 && right > WARPS * 9 / 10, "{right}, {}", largest(&table));
    }
}

fn a_gpu_embeds_a_graph_with_hubs_as_well_as_the_cpu(target: Target) {
    // A launch has a walk for each eight nodes, so a real GPU gets 16,384 at once.
    let (nodes, cases) = match target {
        Target::Real => (
            1 << 17,
            &[
                "--dim 32 --walks 5",
                "--dim 32 --walks 5 --lr 10",
                "--dim 32 --walks 5 --shard embeddings",
                "--dim 32 --method line --samples 30000000",
            ][..],
        ),
        Target::Emulated => {
            (64, &["--dim 8 --walks 16 --walk-length 6 --window 2 --lr 10 --threads 1"][..])
        }
    };
    let sandbox = target.hosting(Sandbox::with(&hubs(nodes)));
    for flags in cases {
        let [cpu, gpu] = [-1, 0].map(|gpu| {
            let report = sandbox.json(&format!("embed data --out v.npy {flags} --gpu {gpu}"));
            report["micro_f1"].as_f64().unwrap()
        });
        assert!(gpu > 0.9 && gpu > cpu - 0.05, "{flags}: {gpu} against {cpu}");
    }
}
