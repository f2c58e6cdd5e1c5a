//! What is traced. `budgets.txt` says in which modes.

pub use super::bound::Task;
use super::bound::{self, Batch, Bound, Input, Layer, Shape};
use super::data::Data::{
    self, Database, EdgeFeatures, Events, GraphSet, Multiplex, NodeTypes, Plain, Ratings,
    Relations, SparseFeatures,
};
use super::log::Part;

/// What keeps a run to the plain network, whatever the defaults for its data are.
const PLAIN: &str = "--config plain.toml";
const NETWORK: &str = "--fanouts 10,10,10 --hidden 256 --batch-size 64";
/// Many small chunks, so that a wait for each would show. The batches that a loader copies ahead are
/// small, so that they hardly count.
const INFERENCE: &str = "--fanouts 1,1,1 --hidden 256 --batch-size 64 --eval-batch-size 128";

pub struct Work {
    pub name: &'static str,
    pub task: Task,
    pub data: Data,
    /// They win over the task's own.
    pub flags: &'static str,
    pub shape: Shape,
}

const fn step(name: &'static str, data: Data, flags: &'static str, shape: Shape) -> Work {
    Work { name, task: Task::Step, data, flags, shape }
}

const fn infer(name: &'static str, data: Data, flags: &'static str, shape: Shape) -> Work {
    Work { task: Task::Inference, ..step(name, data, flags, shape) }
}

const fn other(name: &'static str, task: Task, data: Data, flags: &'static str) -> Work {
    Work { task, ..step(name, data, flags, SAGE) }
}

const SAGE: Shape = Shape::of(Layer::Sage);
const GCN: Shape = Shape::of(Layer::Gcn);
const POOL: Shape = Shape::of(Layer::Pool);
const GAT: Shape = Shape::of(Layer::Gat);
const RGCN: Shape = Shape::of(Layer::Rgcn);
const RGAT: Shape = Shape::of(Layer::Rgat);
const GIN: Shape = Shape::of(Layer::Gin);
const IN_TIME: Shape = RGCN.input(Input::Projected).batch(Batch::Trees);
const LINKS: Shape = SAGE.batch(Batch::Links);
const LEARNED: Shape = SAGE.input(Input::Learned);

#[rustfmt::skip]
pub const WORK: &[Work] = &[
    step("sage step", Plain, "", SAGE),
    step("gat step", Plain, "--model gat --heads 4", GAT),
    step("rgcn step", Relations, "--model rgcn --per-relation=false", RGCN),
    step("rgat step", Relations, "--model rgat --heads 4 --per-relation=false", RGAT),
    step("gin step", GraphSet, "--model gin --fanouts -1,-1,-1 --hidden 64 --batch-size 32", GIN.batch(Batch::Graphs)),
    infer("sage inference", Plain, "", SAGE),

    step("gcn step", Plain, "--model gcn", GCN),
    step("sage step, pool", Plain, "--aggregator pool", POOL),
    step("sage step, block", Plain, "--input-projection --norm layer --residual --head-layers 1 --clip-norm 1", SAGE),
    step("sage step, batch norm", Plain, "--norm batch --residual --feed-forward 2 --jumping-knowledge", SAGE),
    step("sage step, edge features", EdgeFeatures, "--edge-feats --input-projection", SAGE),
    step("sage step, weights, both ways", EdgeFeatures, "--weighted-messages --both-directions --aggregator sum", SAGE),
    step("sage step, label inputs", Plain, "--label-inputs", SAGE),
    step("sage step, whole graph", Plain, "--whole-graph --fanouts -1,-1,-1", SAGE),
    step("gatv2 step", EdgeFeatures, "--model gatv2 --heads 4 --edge-feats", GAT),
    step("gin step, virtual node", GraphSet, "--model gin --fanouts -1,-1,-1 --hidden 64 --batch-size 32 --virtual-node --head-layers 1", GIN.batch(Batch::Graphs)),
    step("sage step, max", Plain, "--aggregator max", SAGE),
    step("sage step, labor", Plain, "--sampler labor", SAGE.batch(Batch::Labor)),
    step("sage step, fanout -1", Plain, "--fanouts -1,10,10", SAGE.batch(Batch::AllOfFirstHop)),
    step("sage step, fixed means", Plain, "--fanouts 10,10,-1", SAGE.batch(Batch::FixedMeans)),
    step("sage step, bf16", Plain, "--precision bf16", SAGE),
    step("sage step, eager", Plain, "--eager", SAGE),
    step("sage step, no cache", Plain, "--cache-size 0", SAGE),
    step("sage step, deterministic", Plain, "--deterministic", SAGE),
    step("sage step, learned inputs", Plain, "--node-feats false", LEARNED),
    step("sage step, sparse input", SparseFeatures, "--sparse-input", SAGE.input(Input::Projected)),
    step("sage step, sparse features", SparseFeatures, "--sparse-input=false", SAGE),
    step("sage step, graphs", GraphSet, "--model sage --fanouts 3,3,3 --hidden 64 --batch-size 32", SAGE.batch(Batch::Graphs)),
    step("sage step, links", Plain, "--task link --batch-size 384", LINKS),
    step("sage step, links, bpr", Plain, "--task link --batch-size 384 --loss bpr --filter-negatives --negatives-by-degree", LINKS),
    step("lightgcn step", Ratings, "--task link --model lightgcn --fanouts -1,-1 --hidden 64 --batch-size 512 --negatives 256 --links-per-pool 128", LINKS.input(Input::Learned)),
    step("rows step, triples", Relations, "--task link --model rows --node-feats false --fanouts 0 --batch-size 384", LINKS.input(Input::OneHot)),
    step("rgcn step, triples", Relations, "--task link --model rgcn --per-relation=false --batch-size 384 --score rotate --loss softmax --negatives 256", RGCN.batch(Batch::Links)),
    step("gat step, bf16", Plain, "--model gat --heads 4 --precision bf16", GAT),
    step("gat step, deterministic", Plain, "--model gat --heads 4 --deterministic", GAT),
    step("rgcn step, bases", Relations, "--model rgcn --per-relation=false --bases 4", RGCN),
    step("rgcn step, per relation", Relations, "--model rgcn --per-relation --fanouts 2,2,2", RGCN.batch(Batch::PerRelation)),
    step("rgcn step, node types", NodeTypes, "--model rgcn --per-relation=false", RGCN.input(Input::Projected)),
    step("rgcn step, one-hot", Relations, "--model rgcn --per-relation=false --one-hot --hidden 16", RGCN.input(Input::OneHot)),
    step("gin step, nodes", Plain, "--model gin", GIN),
    step("timed step, edges", Events, "--task edge --fanouts 10,10 --past uniform --hidden 64", IN_TIME),
    step("timed step, links", Events, "--task link --fanouts 20 --hidden 64", IN_TIME),
    step("timed step, database", Database, "--fanouts 20,2 --hidden 64", IN_TIME),
    step("timed step, two ranks", Database, "--fanouts 20,2 --hidden 64 --gpu 0,1", IN_TIME),
    other("skip-gram step", Task::SkipGram, Plain, ""),
    other("gatne step", Task::Gatne, Multiplex, ""),

    step("sage step, two ranks", Plain, "--gpu 0,1", SAGE),
    step("rgcn step, two ranks", Relations, "--model rgcn --per-relation=false --gpu 0,1", RGCN),
    step("gin step, two ranks", GraphSet, "--model gin --fanouts -1,-1,-1 --hidden 64 --batch-size 32 --gpu 0,1", GIN.batch(Batch::Graphs)),
    step("sage step, sharded features", Plain, "--gpu 0,1 --shard features", SAGE),
    step("sage step, sharded embeddings", Plain, "--gpu 0,1 --node-feats false --shard embeddings", LEARNED),

    infer("sage inference, bf16", Plain, "--precision bf16", SAGE),
    infer("sage inference, streamed", Plain, "--memory-budget 1MiB", SAGE.streamed()),
    infer("sage inference, two ranks", Plain, "--gpu 0,1", SAGE),
    other("sage inference, whole program", Task::Prediction, Plain, ""),
    infer("sage inference, block", Plain, "--input-projection --norm layer --residual --jumping-knowledge", SAGE),
    infer("lightgcn inference, lists", Ratings, "--task link --model lightgcn --fanouts -1,-1 --hidden 64 --batch-size 1024 --negatives 64", LEARNED),
    infer("gat inference, edge features", EdgeFeatures, "--model gat --heads 4 --edge-feats", GAT),
    infer("gat inference", Plain, "--model gat --heads 4", GAT),
    infer("rgcn inference", Relations, "--model rgcn --per-relation=false", RGCN),
];

impl Work {
    pub fn bound(&self, mode: &str) -> Bound {
        let is_bf16 = self.flags.contains("--precision bf16");
        bound::of(self.task, &self.shape, is_bf16, self.ranks(), mode)
    }

    pub fn part(&self) -> Part {
        // LightGCN has no weights but the rows of users and of items.
        let update =
            if self.flags.contains("--model lightgcn") { ("update_rows", 2) } else { ("adam", 1) };
        match self.task {
            Task::Step | Task::Gatne => Part::Step(update),
            Task::SkipGram => Part::Step(("skip_gram", 1)),
            Task::Inference => Part::Validation(update),
            Task::Prediction => Part::Whole,
        }
    }

    pub fn ranks(&self) -> usize {
        if self.flags.contains("--gpu 0,1") { 2 } else { 1 }
    }

    /// The arguments of `nhop`, in a folder that holds the data.
    pub fn arguments(&self, mode: &str) -> Vec<String> {
        let data = self.data.name();
        let embed = format!("embed {data} --no-score --out {}.npy", self.name.replace(' ', "-"));
        let (command, usual) = match self.task {
            Task::Step => {
                (format!("train {data}"), format!("{PLAIN} {NETWORK} --epochs 1 --mode {mode}"))
            }
            Task::Inference => (
                format!("train {data}"),
                format!("{PLAIN} {INFERENCE} --epochs 3 --eval-every 2 --mode {mode}"),
            ),
            Task::Prediction => {
                (format!("bench --what infer --data {data}"), format!("{NETWORK} --mode {mode}"))
            }
            Task::SkipGram => (embed, "--walks 6".into()),
            Task::Gatne => (embed, "--method gatne --epochs 1 --batch-size 128".into()),
        };
        let usual = format!("{usual} --gpu 0 --threads 1");
        let listed = Vec::from_iter(self.flags.split_whitespace());
        let usual = Vec::from_iter(usual.split_whitespace());
        let usual = usual.chunks(2).filter(|flag| !listed.contains(&flag[0])).flatten().copied();
        command.split(' ').chain(usual).chain(listed.iter().copied()).map(String::from).collect()
    }
}
