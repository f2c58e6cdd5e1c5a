//! The bytes and operations of each work at the sizes of the benchmark, and the least time that they
//! allow on an H100. These are bounds from arithmetic: nothing here is timed.

const MEMORY_BYTES_PER_S: f64 = 3.35e12;
/// PCIe 5.0 x16, in one direction.
const BUS_BYTES_PER_S: f64 = 63e9;
const F32_FLOPS: f64 = 67e12;
const BF16_FLOPS: f64 = 989e12;

const NODES: f64 = 2.45e6;
const EDGES: f64 = 124e6;
const WIDTHS: [f64; 4] = [100.0, 256.0, 256.0, 47.0];
const GRAPH_SET_WIDTHS: [f64; 4] = [3.0, 64.0, 64.0, 64.0];
const RELATIONS: u32 = 16;
/// Of an id, and of an f32.
const WORD: f64 = 4.0;
/// Adam reads a weight, its gradient and two moments, and writes three of them.
const ADAM_BYTES: f64 = 7.0 * WORD;

#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    Step,
    /// An exact validation between epochs, with its score.
    Inference,
    /// `nhop bench --what infer` from start to end, which brings all nodes' outputs to the host.
    Prediction,
    SkipGram,
    Gatne,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Layer {
    Sage,
    Gcn,
    Pool,
    Gat,
    Rgcn,
    Rgat,
    Gin,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    Features,
    Projected,
    Learned,
    /// Learned rows take the place of the first layer's product.
    OneHot,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Batch {
    Neighbors,
    Labor,
    AllOfFirstHop,
    /// Each node of the last hop reads its own row and its mean.
    FixedMeans,
    PerRelation,
    Links,
    Graphs,
    /// In time, no node is shared.
    Trees,
}

/// What decides a work's cost, beside its task, precision, ranks and mode.
#[derive(Clone, Copy)]
pub struct Shape {
    layer: Layer,
    input: Input,
    batch: Batch,
    /// The hidden layers of an inference are kept on the host.
    is_streamed: bool,
}

/// For one GPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bound {
    pub device_bytes: f64,
    pub bus_bytes: f64,
    pub operations: f64,
    pub seconds: f64,
}

impl Batch {
    /// The distinct nodes from the seeds outward, and the edges of each hop: means of four batches
    /// of 1,024, by `nhop bench --what sample` on `products`. For graphs, 32 of `graph-set`.
    fn sizes(self) -> ([f64; 4], [f64; 3]) {
        match self {
            Self::Neighbors => ([1024.0, 10.6e3, 99.6e3, 649e3], [9.68e3, 105e3, 989e3]),
            Self::Labor => ([1024.0, 10.5e3, 79.6e3, 374e3], [9.68e3, 104e3, 789e3]),
            Self::AllOfFirstHop => ([1024.0, 52.1e3, 381e3, 1396e3], [53.3e3, 517e3, 3779e3]),
            Self::FixedMeans => ([1024.0, 10.6e3, 99.6e3, 199e3], [9.68e3, 105e3, 0.0]),
            Self::PerRelation => ([1024.0, 18.2e3, 343e3, 1836e3], [17.4e3, 456e3, 8225e3]),
            // As three times the seeds: both ends of a link, and a negative.
            Self::Links => ([3072.0, 31.2e3, 263e3, 1188e3], [29e3, 309e3, 2609e3]),
            Self::Trees => ([1024.0, 11.3e3, 114e3, 1138e3], [10.2e3, 113e3, 1137e3]),
            Self::Graphs => ([1250.0; 4], [4600.0; 3]),
        }
    }
}

/// How many relations are expected among `edges` edges, at the generator's Zipf frequencies.
fn relations_among(edges: f64) -> f64 {
    let shares = (1..=RELATIONS).map(|rank| 1.0 / f64::from(rank));
    let total: f64 = shares.clone().sum();
    shares.map(|share| 1.0 - (1.0 - share / total).powf(edges)).sum()
}

impl Shape {
    pub const fn of(layer: Layer) -> Self {
        Self { layer, input: Input::Features, batch: Batch::Neighbors, is_streamed: false }
    }

    pub const fn input(self, input: Input) -> Self {
        Self { input, ..self }
    }

    pub const fn batch(self, batch: Batch) -> Self {
        Self { batch, ..self }
    }

    pub const fn streamed(self) -> Self {
        Self { is_streamed: true, ..self }
    }

    /// A layer's weights, and the multiply-adds of its products going forward.
    fn products(self, [from, to]: [f64; 2], [sources, targets, edges]: [f64; 3]) -> [f64; 2] {
        let matrix = from * to;
        match self.layer {
            Layer::Gcn | Layer::Gat => [matrix, targets * matrix],
            Layer::Sage => [2.0 * matrix, 2.0 * targets * matrix],
            Layer::Pool => {
                [2.0 * matrix + from * from, 2.0 * targets * matrix + sources * from * from]
            }
            Layer::Gin => [matrix + to * to, targets * (matrix + to * to)],
            Layer::Rgcn | Layer::Rgat => [
                f64::from(RELATIONS + 1) * matrix,
                targets * (1.0 + relations_among(edges / targets)) * matrix,
            ],
        }
    }

    /// A layer reads each source's row once and writes each target's. Going back, it reads the
    /// targets' gradients and what its weights multiplied, and writes the sources' gradients.
    fn step(self, value: f64, is_on_host: bool) -> Bound {
        let ((nodes, edges), mut sum) = (self.batch.sizes(), Bound::default());
        let mut widths = if self.batch == Batch::Graphs { GRAPH_SET_WIDTHS } else { WIDTHS };
        let (features, inputs) = (widths[0], nodes[3]);
        if self.input != Input::Features {
            widths[0] = widths[1];
        }
        if self.batch == Batch::Links {
            widths[3] = widths[2];
        }
        let mut fetched = WORD * edges.iter().sum::<f64>();
        match self.input {
            Input::Features => fetched += inputs * features * WORD,
            Input::Projected => {
                fetched += inputs * features * WORD;
                sum.operations += 4.0 * inputs * features * widths[0];
            }
            Input::Learned | Input::OneHot => sum.device_bytes += inputs * widths[0] * ADAM_BYTES,
        }
        *if is_on_host { &mut sum.bus_bytes } else { &mut sum.device_bytes } += fetched;

        for (layer, hop) in (0..3).rev().enumerate() {
            let (from, to) = (widths[layer], widths[layer + 1]);
            let (sources, targets, edges) = (nodes[hop + 1], nodes[hop], edges[hop]);
            let [weights, products] = match (layer, self.input) {
                (0, Input::OneHot) => [0.0; 2],
                _ => self.products([from, to], [sources, targets, edges]),
            };
            // Plain features need no gradient, and their one read is counted above.
            let goes_back = f64::from(layer > 0 || self.input != Input::Features);
            sum.device_bytes += weights * ADAM_BYTES
                + targets * (from + 2.0 * to) * value
                + goes_back * 2.0 * (sources * from * value + edges * WORD);
            sum.operations +=
                (2.0 + goes_back) * 2.0 * products + (1.0 + goes_back) * edges * from.min(to);
        }
        sum
    }

    /// Over all nodes. A layer's table is many times the cache, so each edge reads a row, on the
    /// narrower side of the product.
    fn inference(self, value: f64, is_on_host: bool) -> Bound {
        let mut sum = Bound::default();
        for pair in WIDTHS.windows(2) {
            let (from, to, narrower) = (pair[0], pair[1], pair[0].min(pair[1]));
            sum.device_bytes += EDGES * (WORD + narrower * value) + NODES * (from + to) * value;
            sum.operations +=
                2.0 * self.products([from, to], [NODES, NODES, EDGES])[1] + EDGES * narrower;
        }
        if is_on_host {
            sum.bus_bytes += (EDGES + NODES * WIDTHS[0]) * WORD;
        }
        if self.is_streamed {
            sum.bus_bytes += NODES * (WIDTHS[1] + WIDTHS[2]) * value;
        }
        sum
    }
}

/// Each visit reads and writes its node's input row, and the context rows of that node and of five
/// negatives. Those six meet the ten inputs of a mean window, in a product and two updates.
fn skip_gram() -> Bound {
    let (visits, width) = (16_384.0 * 41.0, 128.0);
    Bound {
        device_bytes: visits * 7.0 * width * 2.0 * WORD,
        bus_bytes: visits * WORD,
        operations: visits * 6.0 * 10.0 * 3.0 * 2.0 * width,
        ..Bound::default()
    }
}

/// A walk's inputs meet its own contexts and its negatives' in one product, and two more going back.
fn gatne() -> Bound {
    let (walks, inputs, contexts, width) = (512.0, 10.0, 15.0, 200.0);
    Bound {
        device_bytes: walks * (inputs + contexts) * width * ADAM_BYTES,
        bus_bytes: walks * contexts * WORD,
        operations: walks * inputs * contexts * 3.0 * 2.0 * width,
        ..Bound::default()
    }
}

pub fn of(task: Task, shape: &Shape, is_bf16: bool, ranks: usize, mode: &str) -> Bound {
    let (value, flops) = if is_bf16 { (2.0, BF16_FLOPS) } else { (WORD, F32_FLOPS) };
    let whole = match task {
        Task::Step => shape.step(value, mode != "cuda-cuda"),
        Task::Inference | Task::Prediction => shape.inference(value, mode != "cuda-cuda"),
        Task::SkipGram => skip_gram(),
        Task::Gatne => gatne(),
    };
    let [device_bytes, bus_bytes, operations] =
        [whole.device_bytes, whole.bus_bytes, whole.operations].map(|all| all / ranks as f64);
    let seconds = (device_bytes / MEMORY_BYTES_PER_S)
        .max(bus_bytes / BUS_BYTES_PER_S)
        .max(operations / flops);
    Bound { device_bytes, bus_bytes, operations, seconds }
}

#[cfg(test)]
mod tests {

    use crate::gpu_trace::work::WORK;

    #[test]
    fn sage_inference_has_the_bound_that_is_worked_out_by_hand() {
        let work = WORK.iter().find(|work| work.name == "sage inference").unwrap();
        let is_near = |found: f64, expected: f64| (found / expected - 1.0).abs() < 1e-3;
        // 124 M x 4 x (3 + 100 + 256 + 47) bytes for the edges, and 2.45 M x 4 x 1,171 for the nodes.
        assert!(is_near(work.bound("cuda-cuda").seconds, 212.85e9 / 3.35e12));
        // 4 x 2.45 M x 103,168 for the products, and 124 M x 403 for the sums.
        assert!(is_near(work.bound("cuda-cuda").operations, 1.061e12));
        assert!(is_near(work.bound("pinned-cuda").bus_bytes, 1.476e9));
    }
}
