//! nhop beside DGL and PyTorch Geometric, in turn, on the same graph.

mod compare;
mod page;
mod programs;
mod scaling;
mod work;

use std::path::PathBuf;
use std::process::Command;
use std::{fs, thread};

use anyhow::{Result, ensure};

use self::programs::{JEMALLOC, Programs};
use self::work::WORK;
use crate::dist;
use crate::workspace::{Workspace, cache, output};

#[derive(clap::Args)]
pub struct Args {
    /// The generated graphs; the chart is of the first
    #[arg(long, default_value = "products,medium", value_delimiter = ',', value_parser = ["small", "medium", "products"])]
    graph: Vec<String>,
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
    /// A folder with the .npz files of Amazon Photo, tolokers and minesweeper in it, for whole runs on those
    #[arg(long, value_name = "DIR")]
    real: Option<PathBuf>,
    /// TU's Mutagenicity with PGExplainer's marks, for explanations against GNNExplainer
    #[arg(long, value_name = "DIR")]
    mutagenicity: Option<PathBuf>,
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
    // Where a turn takes a minute or more, each side gets one.
    let once = Programs { rounds: 1, ..programs.clone() };
    eprintln!("Setting up the peers in {} (5 GB the first time).", programs.peers.display());
    ["dgl", "pyg"].iter().try_for_each(|peer| programs.set_up(peer))?;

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
    add("Whole run", &|| {
        programs.generate("medium")?;
        if let Some(data) = &args.real {
            output(programs.python("pyg", "real_graphs.py").arg(data).arg(&programs.peers))?;
        }
        programs.by_script("pyg", "bench_run.py", &programs.peers)
    })?;
    for work in WORK {
        let mut graphs = Vec::from_iter(args.graph.iter().map(|graph| work.graph(graph)));
        graphs.dedup();
        for (at, graph) in graphs.iter().enumerate() {
            add(work.name, &|| programs.compare(work, graph, at == 0))?;
        }
    }
    for graph in &args.graph {
        add("Two ranks", &|| programs.two_ranks(graph))?;
        add("Serial share", &|| programs.serial_share(graph))?;
    }
    for (name, flags, goal) in [
        ("Ten times the graph: hops", "--what sample --steps 100", 1.3),
        ("Ten times the graph: steps", "--steps 10", 1.5),
    ] {
        add(name, &|| programs.ten_times(name, flags, goal))?;
    }
    add("Product", &|| {
        output(workspace.cargo_on_all("build").args(["--example", "products"]))?;
        output(&mut Command::new(workspace.target.join("release/examples/products")))
    })?;
    add("PyG's loader", &|| {
        let (site, mut script) = (tempfile::tempdir()?, programs.python("pyg", "bench_loader.py"));
        programs.generate("medium")?;
        dist::install_loaders(workspace, site.path())?;
        script.envs(JEMALLOC).env("PYTHONPATH", site.path()).arg(programs.peers.join("medium"));
        output(script.arg("--rounds").arg(once.rounds.to_string()))
    })?;
    add("Serving", &|| {
        ["medium", "tenth", "products"].iter().try_for_each(|graph| programs.generate(graph))?;
        programs.by_script("pyg", "bench_serve.py", &programs.peers)
    })?;
    add("Explaining", &|| match &args.mutagenicity {
        Some(data) => once.by_script("pyg", "bench_explain.py", data),
        None => Ok("Explaining is skipped: it needs --mutagenicity.\n".into()),
    })?;
    add("Import", &|| once.by_script("tables", "bench_import.py", &programs.peers.join("edges")))?;
    add("Timed sampling", &|| {
        programs.by_script("pyg", "bench_time.py", &programs.peers.join("events"))
    })?;
    add("Epoch on rel-f1", &|| match &args.rel_f1 {
        Some(data) => programs.by_script("pyg", "bench_relational.py", data),
        None => Ok("The epoch on rel-f1 is skipped: it needs --rel-f1.\n".into()),
    })?;
    add("A database", &|| {
        once.by_script("tables", "bench_database.py", &programs.peers.join("shops"))
    })?;
    for (name, script) in [("Gowalla", "bench_recommend.py"), ("FB15k-237", "bench_triples.py")] {
        add(name, &|| match &args.ranking {
            Some(data) => once.by_script("ranking", script, &data.join(name.to_lowercase())),
            None => Ok(format!("{name} is skipped: it needs --ranking.\n")),
        })?;
    }
    add("DeepWalk", &|| match &args.blogcatalog {
        Some(data) => once.by_script("gensim", "bench_gensim.py", data),
        None => Ok("DeepWalk is skipped: it needs --blogcatalog.\n".into()),
    })?;
    ensure!(has_run, "no row's name contains `{}`", args.only.join("` or `"));
    Ok(())
}
