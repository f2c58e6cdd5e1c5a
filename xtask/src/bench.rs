//! nhop beside DGL and PyTorch Geometric, in turn, on the same graph.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::workspace::{Workspace, cache, output};

/// The allocator and settings with which both peers are fastest.
const JEMALLOC: [(&str, &str); 2] = [
    ("LD_PRELOAD", "libjemalloc.so.2"),
    ("MALLOC_CONF", "oversize_threshold:0,dirty_decay_ms:-1,muzzy_decay_ms:-1,thp:always"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The generated graph
    #[arg(long, default_value = "medium", value_parser = ["small", "medium", "products"])]
    graph: String,
    /// Turns that each program gets
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Only the rows whose name contains this
    #[arg(long, default_value = "")]
    only: String,
    /// A folder with BlogCatalog's edges.csv and group-edges.csv, for DeepWalk against gensim
    #[arg(long, value_name = "DIR")]
    blogcatalog: Option<PathBuf>,
}

/// One piece of work: the flags for all, and each program's own best ones. `CORES` stands for the
/// number of cores.
struct Work {
    name: &'static str,
    flags: &'static str,
    contenders: &'static [(&'static str, &'static str)],
}

const SAMPLING: &[(&str, &str)] = &[
    ("nhop", ""),
    ("dgl", "--workers CORES --threads 1"),
    ("dgl", ""),
    ("pyg", "--workers CORES --threads 1"),
];
const SAGE: &[(&str, &str)] = &[("nhop", ""), ("dgl", ""), ("pyg", "--adj sparse")];
const LABOR: &[(&str, &str)] = SAMPLING.split_at(3).0;
const PLAIN: &[(&str, &str)] = &[("nhop", ""), ("dgl", ""), ("pyg", "")];
const INFERENCE: &[(&str, &str)] = &[
    ("nhop", "--batch-size 0"),
    ("dgl", "--batch-size 0"),
    ("pyg", "--batch-size 16384 --adj sparse"),
];
const WORK: &[Work] = &[
    Work {
        name: "neighbour sampling",
        flags: "--what sample --steps 40 --warmup 6",
        contenders: SAMPLING,
    },
    Work {
        name: "LABOR sampling",
        flags: "--what sample --sampler labor --steps 40 --warmup 6",
        contenders: LABOR,
    },
    Work {
        name: "walks",
        flags: "--what walk --batch-size 16384",
        contenders: PLAIN.split_at(2).0,
    },
    Work { name: "SAGE step", flags: "--model sage --steps 10", contenders: SAGE },
    Work {
        name: "SAGE step, no dropout",
        flags: "--model sage --steps 10 --dropout 0",
        contenders: SAGE,
    },
    Work { name: "GAT step", flags: "--model gat --steps 3 --warmup 2", contenders: PLAIN },
    Work { name: "R-GCN step", flags: "--model rgcn --steps 3 --warmup 2", contenders: PLAIN },
    Work {
        name: "link step",
        flags: "--task link --steps 4 --warmup 2",
        contenders: PLAIN.split_at(2).0,
    },
    Work {
        name: "GIN epoch",
        flags: "--task graph --model gin --fanouts=-1,-1,-1 --hidden 64 --batch-size 32 --steps 125 --warmup 20",
        contenders: &[
            ("nhop", ""),
            ("dgl", ""),
            ("dgl", "--workers 1 --threads 1"),
            ("pyg", ""),
            ("pyg", "--workers 1 --threads 1"),
        ],
    },
    Work { name: "SAGE inference", flags: "--what infer", contenders: INFERENCE },
];

/// Milliseconds of work, peak MiB, and seconds to the first batch.
type Figures = [f64; 3];

struct Programs {
    nhop: PathBuf,
    scripts: PathBuf,
    peers: PathBuf,
    data: PathBuf,
    cores: usize,
}

impl Programs {
    fn python(&self, environment: &str, script: &str) -> Command {
        let mut python = Command::new(self.peers.join(environment).join("bin/python"));
        python.arg("-B").arg(self.scripts.join(script));
        python.env_remove("OPENBLAS_CORETYPE").env_remove("OPENBLAS_L2_SIZE");
        python
    }

    fn measure(&self, program: &str, flags: &str) -> Result<Figures> {
        let mut command = Command::new(&self.nhop);
        command.arg("bench");
        if program != "nhop" {
            command = self.python(program, &format!("bench_{program}.py"));
            command.envs(JEMALLOC);
        }
        let flags = flags.replace("CORES", &self.cores.to_string());
        let is_epoch = flags.contains("--task graph");
        let data = if is_epoch { &self.peers.join("graph-set") } else { &self.data };
        let line = output(command.arg("--data").arg(data).args(flags.split_whitespace()))?;
        let report: Value =
            serde_json::from_str(&line).with_context(|| format!("{program} printed {line}"))?;
        let figure =
            |key: &str| report[key].as_f64().with_context(|| format!("{program} gave no {key}"));
        let batches = report["config"]["steps"].as_f64().filter(|_| is_epoch).unwrap_or(1.0);
        let seconds =
            figure("seconds").or_else(|_| figure("batches_per_s").map(|rate| batches / rate))?;
        let figures = [1e3 * seconds, figure("peak_rss_mib")?, figure("first_batch_s")?];
        eprintln!("{program} {flags}: {figures:.1?}");
        Ok(figures)
    }

    fn prepare(&self, graph: &str) -> Result<()> {
        let preloaded = output(Command::new("cat").arg("/proc/self/maps").envs(JEMALLOC))?;
        ensure!(
            preloaded.contains("jemalloc"),
            "the peers need jemalloc to be at their best; install libjemalloc2"
        );

        if !self.data.join("metadata.yaml").exists() {
            output(
                self.python("pyg", "make_graph.py")
                    .arg(graph)
                    .arg(&self.data)
                    .args(["--relations", "16"]),
            )?;
        }
        output(self.python("pyg", "graph_set.py").arg(self.peers.join("graph-set")))?;
        // DGL converts the graph on its first run, and every program's files get into the cache.
        for (program, flags) in SAGE {
            self.measure(program, &format!("--steps 1 --warmup 1 {flags}"))?;
        }
        Ok(())
    }

    /// The median figures of each contender, which take turns.
    fn compare(&self, work: &Work, rounds: u32) -> Result<Vec<Figures>> {
        let mut runs = vec![Vec::new(); work.contenders.len()];
        for _ in 0..rounds {
            for ((program, flags), runs) in work.contenders.iter().zip(&mut runs) {
                runs.push(self.measure(program, &format!("{} {flags}", work.flags))?);
            }
        }
        let median = |runs: &[Figures], index: usize| {
            let mut values: Vec<_> = runs.iter().map(|figures| figures[index]).collect();
            values.sort_by(f64::total_cmp);
            (values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0
        };
        Ok(runs.iter().map(|runs| [0, 1, 2].map(|index| median(runs, index))).collect())
    }
}

fn row(work: &Work, figures: &[Figures]) -> Result<String> {
    let fastest = |wanted: &dyn Fn(&str) -> bool| {
        let own = work.contenders.iter().zip(figures).filter(|((program, _), _)| wanted(program));
        own.map(|(_, figures)| *figures).min_by(|a, b| a[0].total_cmp(&b[0]))
    };
    let [ms, mib, first] = fastest(&|program| program == "nhop").context("nhop did not run")?;
    let [peer_ms, peer_mib, peer_first] =
        fastest(&|program| program != "nhop").context("no peer ran")?;
    let [dgl, pyg] = ["dgl", "pyg"].map(|peer| {
        fastest(&|program| program == peer).map_or("-".into(), |f| format!("{:.0}", f[0]))
    });
    Ok(format!(
        "| {} | {ms:.1} | {dgl} | {pyg} | **{:.2}x** | {mib:.0} / {peer_mib:.0} = {:.2} | {first:.2} / {peer_first:.2} = {:.2} |",
        work.name,
        peer_ms / ms,
        mib / peer_mib,
        first / peer_first,
    ))
}

pub fn run(workspace: &Workspace, args: &Args) -> Result<()> {
    let chosen: Vec<_> = WORK.iter().filter(|work| work.name.contains(&args.only)).collect();
    let [imports, embeds] = ["import", "DeepWalk"].map(|name| name.contains(&args.only));
    ensure!(imports || embeds || !chosen.is_empty(), "no row's name contains `{}`", args.only);
    let peers = cache("gnn-peers")?;
    let programs = Programs {
        nhop: workspace.build()?,
        scripts: workspace.root.join("bench/peers"),
        data: peers.join(&args.graph),
        peers,
        cores: std::thread::available_parallelism()?.get(),
    };
    eprintln!("Setting up the peers in {} (5 GB the first time).", programs.peers.display());
    output(Command::new("bash").arg(programs.scripts.join("setup.sh")).arg(&programs.peers))?;
    if imports {
        let mut script = programs.python("tables", "bench_import.py");
        script.arg(programs.peers.join("edges")).arg("--nhop").arg(&programs.nhop);
        crate::workspace::run(script.arg("--rounds").arg(args.rounds.to_string()))?;
    }
    if let Some(data) = args.blogcatalog.as_ref().filter(|_| embeds) {
        let mut script = programs.python("gensim", "bench_gensim.py");
        script.arg(data).arg("--nhop").arg(&programs.nhop);
        crate::workspace::run(script.arg("--rounds").arg(args.rounds.to_string()))?;
    } else if embeds {
        eprintln!("DeepWalk is skipped: it needs --blogcatalog.");
    }
    if chosen.is_empty() {
        return Ok(());
    }
    programs.prepare(&args.graph)?;
    let rows: Result<Vec<_>> =
        chosen.iter().map(|work| row(work, &programs.compare(work, args.rounds)?)).collect();

    let cpu = fs::read_to_string("/proc/cpuinfo")?;
    let field = |name| {
        cpu.lines()
            .filter_map(|line| line.split_once(':'))
            .find(|(key, _)| key.trim() == name)
            .map_or("?", |(_, value)| value.trim())
    };
    println!(
        "{} (family {}), {} cores; `{}`; medians of {} alternating runs; ratios to the faster peer\n",
        field("model name"),
        field("cpu family"),
        programs.cores,
        args.graph,
        args.rounds,
    );
    println!(
        "| Work | nhop ms | DGL ms | PyG ms | Speed | Peak MiB | First batch s |\n|---|---|---|---|---|---|---|"
    );
    println!("{}", rows?.join("\n"));
    Ok(())
}
