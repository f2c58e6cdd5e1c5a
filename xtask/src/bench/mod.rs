//! nhop beside DGL and PyTorch Geometric, in turn, on the same graph.

mod page;
mod work;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use self::work::{WORK, Work};
use crate::dist;
use crate::workspace::{Workspace, cache, output};

/// The allocator and settings with which both peers are fastest.
const JEMALLOC: [(&str, &str); 2] = [
    ("LD_PRELOAD", "libjemalloc.so.2"),
    ("MALLOC_CONF", "oversize_threshold:0,dirty_decay_ms:-1,muzzy_decay_ms:-1,thp:always"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The generated graph
    #[arg(long, default_value = "products", value_parser = ["small", "medium", "products"])]
    graph: String,
    /// Turns that each program gets
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Only the rows whose name contains one of these
    #[arg(long, default_value = "", value_delimiter = ',')]
    only: Vec<String>,
    /// Put the rows into docs/performance.md, and draw docs/speed.svg from that page
    #[arg(long)]
    record: bool,
    /// A folder with BlogCatalog's edges.csv and group-edges.csv, for DeepWalk against gensim
    #[arg(long, value_name = "DIR")]
    blogcatalog: Option<PathBuf>,
    /// A folder with RelBench's rel-f1 as `schema.json`, `db` and `tasks`, for an epoch against PyG
    #[arg(long, value_name = "DIR")]
    rel_f1: Option<PathBuf>,
    /// A folder with `gowalla` and `fb15k-237`, for the races against PyG, PyKEEN and FAISS
    #[arg(long, value_name = "DIR")]
    ranking: Option<PathBuf>,
    /// TU's Mutagenicity with PGExplainer's marks, for explanations against GNNExplainer
    #[arg(long, value_name = "DIR")]
    mutagenicity: Option<PathBuf>,
}

/// A peer's settings that take this many times as long as the fastest peer's sit out the later rounds.
const OUTCLASSED: f64 = 1.5;
/// On `products`, the peers' inference needs over 20 GiB.
const LARGEST_FOR_INFERENCE: &str = "medium";

#[derive(Clone, Copy, Debug, Default)]
struct Figures {
    ms: f64,
    peak_mib: f64,
    sampled_edges: f64,
    /// Of nhop alone: what it does in a second, and what the hardware can. Each is arithmetic, and then gathered bytes.
    rates: [[f64; 2]; 2],
}

/// The run with the median time; the slower of two.
fn median(mut runs: Vec<Figures>) -> Figures {
    runs.sort_by(|a, b| a.ms.total_cmp(&b.ms));
    runs[runs.len() / 2]
}

struct Programs {
    nhop: PathBuf,
    scripts: PathBuf,
    peers: PathBuf,
    cores: usize,
    rounds: u32,
}

impl Programs {
    fn python(&self, environment: &str, script: &str) -> Command {
        let mut python = Command::new(self.peers.join(environment).join("bin/python"));
        python.arg("-B").arg(self.scripts.join(script));
        python.env_remove("OPENBLAS_CORETYPE").env_remove("OPENBLAS_L2_SIZE");
        python
    }

    /// The rows from a script that times nhop and its own peer on `data`.
    fn by_script(&self, environment: &str, script: &str, data: &Path) -> Result<String> {
        let has_jemalloc =
            environment == "ranking" || ["bench_serve.py", "bench_explain.py"].contains(&script);
        let mut script = self.python(environment, script);
        output(
            script
                .envs(JEMALLOC.into_iter().filter(|_| has_jemalloc))
                .arg(data)
                .arg("--nhop")
                .arg(&self.nhop)
                .arg("--rounds")
                .arg(self.rounds.to_string()),
        )
    }

    fn measure(&self, program: &str, graph: &str, flags: &str) -> Result<Figures> {
        let mut command = Command::new(&self.nhop);
        command.arg("bench");
        if program != "nhop" {
            command = self.python(program, &format!("bench_{program}.py"));
            command.envs(JEMALLOC);
        }
        let flags = flags.replace("CORES", &self.cores.to_string());
        let line = output(
            command.arg("--data").arg(self.peers.join(graph)).args(flags.split_whitespace()),
        )?;
        let report: Value =
            serde_json::from_str(&line).with_context(|| format!("{program} printed {line}"))?;
        let figure =
            |key: &str| report[key].as_f64().with_context(|| format!("{program} gave no {key}"));
        let batches =
            report["config"]["steps"].as_f64().filter(|_| graph == "graph-set").unwrap_or(1.0);
        let seconds =
            figure("seconds").or_else(|_| figure("batches_per_s").map(|rate| batches / rate))?;
        let figures = Figures {
            ms: 1e3 * seconds,
            peak_mib: figure("peak_rss_mib")?,
            sampled_edges: figure("sampled_edges").unwrap_or_default(),
            rates: ["per_s", "limits_per_s"].map(|key| {
                ["flops", "gathered_bytes"]
                    .map(|kind| report[key][kind].as_f64().unwrap_or_default())
            }),
        };
        eprintln!("{program} {graph} {flags}: {figures:.1?}");
        Ok(figures)
    }

    fn generate(&self, graph: &str) -> Result<()> {
        let folder = self.peers.join(graph);
        if graph == "graph-set" {
            output(self.python("pyg", "graph_set.py").arg(folder))?;
        } else if !folder.join("metadata.yaml").exists() {
            output(
                self.python("pyg", "make_graph.py")
                    .arg(graph)
                    .arg(folder)
                    .args(["--relations", "16"]),
            )?;
            // DGL converts a graph on its first run.
            self.measure("dgl", graph, "--steps 1 --warmup 1")?;
        }
        Ok(())
    }

    /// The row for `work`, at which the contenders take turns.
    fn compare(&self, work: &Work, graph: &str) -> Result<String> {
        let graph = match graph {
            _ if work.flags.contains("--task graph") => "graph-set",
            "products" if work.flags.contains("infer") => LARGEST_FOR_INFERENCE,
            graph => graph,
        };
        self.generate(graph)?;
        let mut runs = vec![Vec::<Figures>::new(); work.contenders.len()];
        for _ in 0..self.rounds {
            let best = runs[1..]
                .iter()
                .flat_map(|runs| runs.first())
                .fold(f64::MAX, |best, run| run.ms.min(best));
            for (&(program, flags), runs) in work.contenders.iter().zip(&mut runs) {
                let limits = if program == "nhop" { "--limits" } else { "" };
                if program == "nhop"
                    || runs.first().is_none_or(|first| first.ms / OUTCLASSED < best)
                {
                    runs.push(self.measure(
                        program,
                        graph,
                        &format!("{} {flags} {limits}", work.flags),
                    )?);
                }
            }
        }
        let medians = Vec::from_iter(runs.into_iter().map(median));
        let fastest = |programs: &[&str]| {
            let ours = work
                .contenders
                .iter()
                .zip(&medians)
                .filter(|((program, _), _)| programs.contains(program));
            ours.map(|(_, figures)| figures).min_by(|a, b| a.ms.total_cmp(&b.ms))
        };
        let (ours, peer) = (medians[0], fastest(&["dgl", "pyg"]).context("no peer ran")?);
        let [dgl, pyg] = ["dgl", "pyg"]
            .map(|peer| fastest(&[peer]).map_or("-".into(), |timed| format!("{:.0}", timed.ms)));
        let [arithmetic, gathers] = [0, 1].map(|kind| match ours.rates.map(|rates| rates[kind]) {
            [0.0, _] => "-".into(),
            [done, limit] => format!("{:.0} % of {:.1}", 100.0 * done / limit, limit / 1e9),
        });
        Ok(format!(
            "| {} | `{graph}` | {:.1} | {dgl} | {pyg} | **{:.2}x** | {}x | {:.0} / {:.0} = {:.2} | {arithmetic} | {gathers} |\n",
            work.name,
            ours.ms,
            peer.ms / ours.ms,
            work.goal,
            ours.peak_mib,
            peer.peak_mib,
            ours.peak_mib / peer.peak_mib,
        ))
    }

    /// The medians of two measurements that take turns.
    fn in_turn(&self, measure: impl Fn(usize) -> Result<Figures>) -> Result<[Figures; 2]> {
        let mut runs = [Vec::new(), Vec::new()];
        (0..2 * self.rounds as usize)
            .try_for_each(|turn| measure(turn % 2).map(|run| runs[turn % 2].push(run)))?;
        Ok(runs.map(median))
    }

    /// Two ranks of one thread, against two unrelated runs at once with a rank's batch each.
    fn two_ranks(&self, graph: &str) -> Result<String> {
        self.generate(graph)?;
        let run =
            |flags: &str| self.measure("nhop", graph, &format!("--threads 1 --steps 25 {flags}"));
        let [ranks, apart] = self.in_turn(|which| {
            if which == 0 {
                return run("--ranks 2 --batch-size 2048");
            }
            let (first, second) = thread::scope(|scope| {
                let other = scope.spawn(|| run("--seed 1"));
                (run(""), other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            });
            Ok(Figures { ms: (first?.ms + second?.ms) / 2.0, ..Figures::default() })
        })?;
        Ok(format!(
            "| Two ranks | Two unrelated runs: {:.0} ms | {:.0} ms | {:.2}x the speed | 0.95x |\n",
            apart.ms,
            ranks.ms,
            apart.ms / ranks.ms
        ))
    }

    /// The time for each sampled edge on `products`, against a tenth of it.
    fn ten_times(&self, name: &str, flags: &str) -> Result<String> {
        let graphs = ["tenth", "products"];
        graphs.iter().try_for_each(|graph| self.generate(graph))?;
        let [small, large] = self
            .in_turn(|which| self.measure("nhop", graphs[which], flags))?
            .map(|run| 1e6 * run.ms / run.sampled_edges);
        Ok(format!(
            "| {name} | A tenth of it: {small:.1} ns an edge | {large:.1} ns | {:.2}x the time | 1.5x |\n",
            large / small
        ))
    }
}

pub fn run(workspace: &Workspace, args: &Args) -> Result<()> {
    let preloaded = output(Command::new("cat").arg("/proc/self/maps").envs(JEMALLOC))?;
    ensure!(
        preloaded.contains("jemalloc"),
        "the peers need jemalloc to be at their best; install libjemalloc2"
    );
    let programs = Programs {
        nhop: workspace.build()?,
        scripts: workspace.root.join("bench/peers"),
        peers: cache("gnn-peers")?,
        cores: thread::available_parallelism()?.get(),
        rounds: args.rounds,
    };
    eprintln!("Setting up the peers in {} (5 GB the first time).", programs.peers.display());
    output(Command::new("bash").arg(programs.scripts.join("setup.sh")).arg(&programs.peers))?;

    let cpu = fs::read_to_string("/proc/cpuinfo")?;
    let field = |name| {
        let mut fields = cpu.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map_or("?", |(_, value)| value.trim())
    };
    println!(
        "{} (family {}), {} cores; medians of {} alternating runs\n",
        field("model name"),
        field("cpu family"),
        programs.cores,
        args.rounds
    );
    println!(
        "| Work | Graph | nhop ms | DGL ms | PyG ms | Speed | Goal | Peak MiB | Of peak GFLOP/s | Of gathers' GB/s |"
    );
    let mut has_run = false;
    let mut add = |name: &str, measure: &dyn Fn() -> Result<String>| -> Result<()> {
        if !args.only.iter().any(|part| name.to_lowercase().contains(&part.to_lowercase())) {
            return Ok(());
        }
        let rows = measure()?;
        print!("{rows}");
        has_run = true;
        if args.record { page::record(&workspace.root.join("docs"), &rows) } else { Ok(()) }
    };
    WORK.iter().try_for_each(|work| add(work.name, &|| programs.compare(work, &args.graph)))?;
    add("Two ranks", &|| programs.two_ranks(&args.graph))?;
    for (name, flags) in [
        ("Ten times the graph: hops", "--what sample --steps 100"),
        ("Ten times the graph: steps", "--steps 10"),
    ] {
        add(name, &|| programs.ten_times(name, flags))?;
    }
    add("PyG's loader", &|| {
        let (site, mut script) = (tempfile::tempdir()?, programs.python("pyg", "bench_loader.py"));
        programs.generate("medium")?;
        dist::install_loaders(workspace, site.path())?;
        script.envs(JEMALLOC).env("PYTHONPATH", site.path()).arg(programs.peers.join("medium"));
        output(script.arg("--rounds").arg(args.rounds.to_string()))
    })?;
    add("Serving", &|| {
        ["medium", "tenth", "products"].iter().try_for_each(|graph| programs.generate(graph))?;
        programs.by_script("pyg", "bench_serve.py", &programs.peers)
    })?;
    add("Explaining", &|| match &args.mutagenicity {
        Some(data) => programs.by_script("pyg", "bench_explain.py", data),
        None => Ok("Explaining is skipped: it needs --mutagenicity.\n".into()),
    })?;
    add("Import", &|| {
        programs.by_script("tables", "bench_import.py", &programs.peers.join("edges"))
    })?;
    add("Timed sampling", &|| {
        programs.by_script("pyg", "bench_time.py", &programs.peers.join("events"))
    })?;
    add("Epoch on rel-f1", &|| match &args.rel_f1 {
        Some(data) => programs.by_script("pyg", "bench_relational.py", data),
        None => Ok("The epoch on rel-f1 is skipped: it needs --rel-f1.\n".into()),
    })?;
    add("A database", &|| {
        programs.by_script("tables", "bench_database.py", &programs.peers.join("shops"))
    })?;
    for (name, script) in [("Gowalla", "bench_recommend.py"), ("FB15k-237", "bench_triples.py")] {
        add(name, &|| match &args.ranking {
            Some(data) => programs.by_script("ranking", script, &data.join(name.to_lowercase())),
            None => Ok(format!("{name} is skipped: it needs --ranking.\n")),
        })?;
    }
    add("DeepWalk", &|| match &args.blogcatalog {
        Some(data) => programs.by_script("gensim", "bench_gensim.py", data),
        None => Ok("DeepWalk is skipped: it needs --blogcatalog.\n".into()),
    })?;
    ensure!(has_run, "no row's name contains `{}`", args.only.join("` or `"));
    Ok(())
}
