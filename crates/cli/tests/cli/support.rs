//! Running the binary, and data to run it on.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nhop_graph::{
    Communities, Dataset, Features, GraphBuilder, Key, LabelKind, Labels, NodeType, Split, Splits,
    Storage,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Names the binary to test, in place of the one that cargo built.
const BINARY: &str = "NHOP_TEST_BINARY";

/// The functions named, as tests.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        vec![$(libtest_mimic::Trial::test(stringify!($test), || {
            $test();
            Ok(())
        })),*]
    };
}
pub(crate) use trials;

/// A folder to run in, and the whole environment of what runs there.
pub struct Sandbox(TempDir, Vec<(&'static str, OsString)>);

impl Sandbox {
    pub fn new() -> Self {
        // A bundle on another machine finds libtorch and the driver through this variable.
        Self(tempfile::tempdir().unwrap(), Vec::new())
            .inheriting(if env::var_os(BINARY).is_some() { &["LD_LIBRARY_PATH"] } else { &[] })
    }

    pub fn env(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.1.push((name, value.into()));
        self
    }

    pub fn inheriting(self, names: &[&'static str]) -> Self {
        let set = names.iter().filter_map(|&name| Some((name, env::var_os(name)?)));
        set.fold(self, |sandbox, (name, value)| sandbox.env(name, value))
    }

    /// A sandbox with `data` saved as `data`.
    pub fn with(data: &Dataset) -> Self {
        let sandbox = Self::new();
        data.save(sandbox.path("data")).unwrap();
        sandbox
    }

    pub fn file(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn confine(&self, mut command: Command) -> Command {
        command.env_clear().envs(self.1.iter().cloned()).current_dir(self.0.path());
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.confine(Command::new(
            env::var_os(BINARY).unwrap_or(env!("CARGO_BIN_EXE_nhop").into()),
        ));
        command.args(arguments.split_whitespace());
        command
    }

    /// As [`command`](Self::command), where no file may pass `blocks` of 512 bytes.
    pub fn command_on_a_small_disk(&self, blocks: u64, arguments: &str) -> Command {
        let (nhop, mut shell) = (self.command(arguments), self.confine(Command::new("/bin/sh")));
        shell.args(["-c", &format!(r#"ulimit -f {blocks}; exec "$@""#), "sh"]);
        shell.arg(nhop.get_program()).args(nhop.get_args());
        shell
    }

    /// Every file under it with its contents, and every link with its target.
    pub fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut found, mut folders) = (BTreeMap::new(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.path(&folder)).unwrap().map(Result::unwrap) {
                let (name, kind) = (folder.join(entry.file_name()), entry.file_type().unwrap());
                folders.extend(kind.is_dir().then(|| name.clone()));
                let target = || {
                    fs::read_link(entry.path())
                        .unwrap_or_default()
                        .into_os_string()
                        .into_encoded_bytes()
                };
                found.insert(
                    name,
                    if kind.is_file() { fs::read(entry.path()).unwrap() } else { target() },
                );
            }
        }
        found
    }

    /// The standard output and error of a run that ends with `status`.
    #[track_caller]
    pub fn run(&self, arguments: &str, status: i32) -> (String, String) {
        let Output { status: found, stdout, stderr } = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(found.code(), Some(status), "nhop {arguments}\n{stderr}");
        (stdout, stderr)
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("--json {arguments}"), 0).0).unwrap()
    }

    /// The header and the rows of a CSV file of numbers.
    pub fn rows(&self, name: &str) -> (String, Vec<Vec<f64>>) {
        let text = fs::read_to_string(self.path(name)).unwrap();
        let rows = text
            .lines()
            .skip(1)
            .map(|line| line.split(',').map(|cell| cell.parse().unwrap()).collect());
        (text.lines().next().unwrap().into(), rows.collect())
    }

    #[track_caller]
    pub fn predict(&self, arguments: &str) -> (String, Vec<Vec<f64>>) {
        self.run(&format!("predict {arguments} --out rows.csv"), 0);
        self.rows("rows.csv")
    }

    #[track_caller]
    pub fn refuses(&self, arguments: &str, status: i32, message: &str) {
        let (stdout, stderr) = self.run(arguments, status);
        assert!(stdout.is_empty() && stderr.contains(message), "nhop {arguments}\n{stderr}");
    }
}

/// A table of `rows` lines under `header`.
pub fn table(header: &str, rows: u64, row: impl Fn(u64) -> String) -> String {
    (0..rows).fold(format!("{header}\n"), |text, index| text + &row(index) + "\n")
}

/// Number `index` of the sequence `stream`, below `bound`.
pub fn draw(stream: u64, index: u64, bound: u64) -> u64 {
    Key::new(stream).at(index).below(bound)
}

/// `edges.csv` and `nodes.csv` of 60 nodes, whose `age` and neighbours each say something of their `kind`.
pub fn small_tables() -> Sandbox {
    let edge = |at| format!("n{},n{}", at % 60, (at + 2 * draw(1, at, 9) + 2) % 60);
    let node = |at| {
        format!(
            "n{at},{},{}",
            20 + 9 * (at % 2) + draw(2, at, 20),
            ["even", "odd"][at as usize % 2]
        )
    };
    Sandbox::new()
        .file("edges.csv", table("src,dst", 150, edge))
        .file("nodes.csv", table("id,age,kind", 60, node))
}

pub const SMALL_TABLES: &str = "--edges edges.csv --nodes nodes.csv --label kind --undirected";

/// A small graph with `seeds` training nodes.
pub fn graph_with_seeds(seeds: usize) -> Dataset {
    let data = Communities::new(600).features(20).generate(1).unwrap();
    let [train, valid, test] = Split::ALL.map(|split| data.splits().nodes(split).to_vec());
    data.with_splits(Splits::new(train[..seeds].to_vec(), valid, test)).unwrap()
}

/// `data` with two targets of `kind` that follow from the features; some second ones are missing.
pub fn relabelled(data: Dataset, kind: LabelKind) -> Dataset {
    let target =
        |value: f32| if kind == LabelKind::MultiLabel { f32::from(value > 0.0) } else { value };
    let rows = data.features().unwrap().values().unwrap().chunks(20);
    let values =
        rows.flat_map(|row| [target(row[0]), if row[2] > 1.0 { f32::NAN } else { target(row[1]) }]);
    let labels = Labels::new(kind, values.collect(), 2).unwrap();
    data.with_labels(labels).unwrap()
}

#[track_caller]
pub fn assert_close(found: &[Vec<f64>], expected: &[Vec<f64>]) {
    assert!(found.iter().map(Vec::len).eq(expected.iter().map(Vec::len)) && !found.is_empty());
    for (found, expected) in found.iter().zip(expected) {
        assert!(
            found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4),
            "{found:?} is not {expected:?}"
        );
    }
}

pub fn losses(report: &Value) -> Vec<f64> {
    serde_json::from_value(report["train_loss"].clone()).unwrap()
}

#[track_caller]
pub fn assert_same_losses(found: &Value, expected: &Value) {
    let (found, expected) = (losses(found), losses(expected));
    let close = found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= 1e-4 * b.abs());
    assert!(
        close && found.len() == expected.len() && !found.is_empty(),
        "{found:?} is not {expected:?}"
    );
}

/// A job that has finished an epoch and has very many more to go.
pub struct Running {
    pub launcher: Child,
    stderr: Lines<BufReader<ChildStderr>>,
    pub ranks: Vec<u32>,
}

impl Running {
    pub fn start(sandbox: &Sandbox, flags: &str) -> Self {
        let mut command = sandbox.command(&format!("train data --epochs 1000000 {flags}"));
        let mut launcher = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stderr = BufReader::new(launcher.stderr.take().unwrap()).lines();
        assert!(stderr.any(|line| line.unwrap().starts_with("epoch")));
        let parent = format!("\nPPid:\t{}\n", launcher.id());
        let all = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let mut ranks: Vec<u32> = all.filter(|&id| about(id, "status").contains(&parent)).collect();
        ranks.sort_by_key(|&id| {
            about(id, "environ").split('\0').find(|v| v.starts_with("RANK=")).map(String::from)
        });
        Self { launcher, stderr, ranks }
    }

    /// The exit status and the last line, once the launcher and every rank are gone.
    pub fn end(mut self) -> (Option<i32>, String) {
        let deadline = Instant::now() + Duration::from_secs(10);
        let mut last = String::new();
        for line in self.stderr.by_ref() {
            assert!(Instant::now() < deadline, "the job goes on");
            last = line.unwrap();
        }
        let status = self.launcher.wait().unwrap().code();
        // A zombie that waits to be reaped holds no memory or file.
        while self.ranks.iter().any(|&id| !about(id, "maps").is_empty()) {
            assert!(Instant::now() < deadline, "a rank is left");
            thread::sleep(Duration::from_millis(10));
        }
        (status, last)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.launcher.kill();
        let _ = self.launcher.wait();
    }
}

pub fn about(process: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default()
}

pub fn signal(process: u32, signal: Signal) {
    kill_process(Pid::from_raw(process as i32).unwrap(), signal).unwrap();
}

/// Flags that between them use every model and kind of input on [`typed_graph`].
pub const TYPED_MODELS: [&str; 7] = [
    "--model rgcn --layer-norm --per-relation=false",
    "--model rgcn --blocks 2 --sampler labor --embedding-optimizer adagrad",
    "--model rgcn --one-hot",
    "--model rgcn --one-hot --bases 2",
    "--model rgat --heads 2 --attention-dropout 0.2",
    "--model sage --sparse-input",
    "--model gat --heads 2 --node-feats false",
];

/// Papers with 20 features, authors with none, venues with 3 in f16, a type without nodes, and one
/// that no edge reaches. One relation is empty, and one has a single edge, into a training node.
pub fn typed_graph() -> Dataset {
    let papers = Communities::new(200).features(20).generate(1).unwrap();
    let [train, valid, test] = Split::ALL.map(|split| papers.splits().nodes(split).to_vec());
    let mut edges = vec![(250, train[0].get(), 3)];
    for paper in papers.graph().nodes() {
        edges.extend(
            papers
                .graph()
                .in_neighbors(paper)
                .unwrap()
                .iter()
                .map(|cited| (cited.get(), paper.get(), 0)),
        );
        edges.extend([
            (200 + paper.get() % 40, paper.get(), 1),
            (240 + paper.get() % 10, paper.get(), 2),
        ]);
    }
    let (sources, destinations, relations): (Vec<_>, Vec<_>, Vec<_>) = edges.into_iter().collect();
    let names = ["cites", "writes", "prints", "praises", "owns"].map(String::from).into();
    let graph = GraphBuilder::new(260, &sources, &destinations)
        .relations(&relations, names)
        .build()
        .unwrap();
    let venue = |row: usize, out: &mut [f32]| {
        out.copy_from_slice(&[row as f32 / 8.0, -0.5, 1e-6]);
        Ok(())
    };
    let types = vec![
        NodeType::new("paper", 200).with_features(papers.features().cloned()).unwrap(),
        NodeType::new("author", 40),
        NodeType::new("nobody", 0),
        NodeType::new("venue", 11)
            .with_features(Features::compute([11, 3], Storage::F16, Path::new(""), venue).unwrap())
            .unwrap(),
        NodeType::new("hermit", 9),
    ];
    let data = Dataset::new(graph).with_node_types(types).unwrap();
    let data = data.with_labels(papers.labels().unwrap().clone().among(0, 260).unwrap()).unwrap();
    data.with_splits(Splits::new(train[..13].to_vec(), valid, test)).unwrap()
}

/// Flags that between them use every way to draw negatives and score links.
pub const LINK_MODELS: [&str; 3] = [
    "--negatives 2 --filter-negatives",
    "--model gat --heads 2 --score mlp --shared-negatives --sampler labor",
    "--model gin --score distmult --negatives-by-degree --node-feats false",
];

/// Flags that between them use every part of the block around a layer, and of the optimiser.
pub const BLOCK_MODELS: [&str; 4] = [
    "--input-projection --norm layer --residual --head-layers 1 --clip-norm 0.1 --warmup-epochs 1",
    "--norm batch --residual --feed-forward 2 --jumping-knowledge --head-layers 2",
    "--model gat --heads 2 --residual --jumping-knowledge --optimizer adamw --weight-decay 0.5",
    "--model mlp --norm layer --feed-forward 1",
];

/// `data` with three features and a weight, at times 0, on each edge. Edges from a node to a later one are dropped
/// if it is to be `directed`.
pub fn with_edge_values(data: Dataset, directed: bool) -> Dataset {
    let graph = data.graph();
    let edges = graph.nodes().flat_map(|node| {
        graph.in_neighbors(node).unwrap().iter().map(move |source| (source.get(), node.get()))
    });
    let (sources, destinations): (Vec<_>, Vec<_>) =
        edges.filter(|(source, node)| !directed || source >= node).unzip();
    let values = |stream, each| {
        Vec::from_iter((0..each * sources.len() as u64).map(|at| draw(stream, at, 5) as f32 / 2.0))
    };
    let (features, weights) = (values(1, 3), values(2, 1));
    let graph = GraphBuilder::new(graph.node_count(), &sources, &destinations)
        .features(&features, 3)
        .weights(&weights);
    let graph = graph.build().unwrap();
    data.with_graph(graph).unwrap()
}

/// Flags that between them use every way to read an edge of [`with_edge_values`].
pub const EDGE_MODELS: [&str; 7] = [
    "--aggregator sum --sampler labor",
    "--weighted-messages --both-directions --norm batch",
    "--model gin --weighted-messages",
    "--model gat --heads 2 --weighted-messages --attention-dropout 0.2",
    "--model gatv2 --heads 2 --both-directions --self-loops=false",
    "--model gcn --weighted-messages",
    "--aggregator gcn --weighted-messages --label-inputs --walk-encoding 3",
];

/// Flags that between them train a whole graph on every kind of input.
pub const WHOLE_MODELS: [&str; 3] = [
    "--whole-graph --fanouts -1,-1 --norm batch --input-dropout 0.2",
    "--whole-graph --fanouts -1,-1 --model gat --heads 2 --sparse-input --label-inputs",
    "--whole-graph --fanouts -1,-1 --model gcn --node-feats false",
];

/// Flags that between them use every readout.
pub const GRAPH_MODELS: [&str; 5] = [
    "",
    "--readout max --model gcn",
    "--readout mean --model gat --heads 2",
    "--model sage --fanouts 1,2",
    "--model sage --virtual-node --head-layers 2 --residual --walk-encoding 4",
];

/// 24 graphs of 3 to 14 nodes, of which the odd ones are rings. 13 train.
pub fn rings_and_paths() -> Dataset {
    let (mut homes, mut edges) = (Vec::new(), Vec::new());
    for graph in 0..24 {
        let (first, size) = (homes.len() as u32, 3 + graph / 2);
        edges.extend(
            (0..size - 1 + graph % 2).map(|node| (first + node, first + (node + 1) % size)),
        );
        homes.resize((first + size) as usize, graph);
    }
    let (sources, destinations): (Vec<_>, Vec<_>) = edges.into_iter().unzip();
    let data = Dataset::new(
        GraphBuilder::new(homes.len(), &sources, &destinations).undirected(true).build().unwrap(),
    );
    let data = data.with_graph_set(&homes, 24, None).unwrap().with_degree_features().unwrap();
    let [train, valid, test] =
        [0..13, 13..18, 18..24].map(|graphs| graphs.map(nhop_graph::NodeId::new).collect());
    data.with_labels(Labels::classes((0..24).map(|graph| graph % 2)).unwrap())
        .unwrap()
        .with_splits(Splits::new(train, valid, test))
        .unwrap()
}

pub const EMBED: &str = "embed data --dim 20 --out v.npy";

/// Nodes of four classes, by their number modulo four. Each is joined to node 4, to the first of its class
/// and to one more of those, so that a walk is at one of five hubs a third of the time.
pub fn hubs(nodes: u32) -> Dataset {
    let mate =
        |node: u32| Key::new(0).at(node.into()).below((nodes / 4).into()) as u32 * 4 + node % 4;
    let (sources, destinations): (Vec<_>, Vec<_>) =
        (5..nodes).flat_map(|node| [(node, 4), (node, node % 4), (node, mate(node))]).unzip();
    let graph = GraphBuilder::new(nodes as usize, &sources, &destinations).undirected(true);
    let labels = Labels::classes((0..nodes as i32).map(|node| node % 4)).unwrap();
    let splits = Splits::random(&labels, [0.5, 0.0, 0.5], 0);
    Dataset::new(graph.build().unwrap()).with_labels(labels).unwrap().with_splits(splits).unwrap()
}

/// GATNE's files, for 40 nodes with features. Relation 1 joins those alike modulo 2, and relation 2 those in the same half.
pub fn multiplex() -> Sandbox {
    let pairs = |part: fn(u32) -> bool| {
        (1..3).flat_map(move |kind| {
            (0..40).flat_map(move |a| {
                (0..a).filter(move |b| part((a * 7 + b * 3) % 11)).map(move |b| (kind, a, b))
            })
        })
    };
    let is_link =
        |(kind, a, b): (u32, u32, u32)| if kind == 1 { a % 2 == b % 2 } else { a / 20 == b / 20 };
    let train = pairs(|part| part > 1)
        .filter(|&pair| is_link(pair))
        .map(|(kind, a, b)| format!("{kind} {a} {b}\n"));
    let marked =
        |part| {
            String::from_iter(pairs(part).map(|(kind, a, b)| {
                format!("{kind} {a} {b} {}\n", u8::from(is_link((kind, a, b))))
            }))
        };
    let features = (0..40).map(|node| format!("{node} {} {} 0.5 \n", node % 2, node / 20));
    let sandbox = Sandbox::new()
        .file("train.txt", String::from_iter(train))
        .file("feature.txt", format!("40 3\n{}", String::from_iter(features)));
    sandbox.file("valid.txt", marked(|part| part == 0)).file("test.txt", marked(|part| part == 1))
}
