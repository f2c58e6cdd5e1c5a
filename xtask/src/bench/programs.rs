//! Running nhop and the peers, and reading their figures.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::workspace::output;

/// The allocator and settings with which both peers are fastest.
pub const JEMALLOC: [(&str, &str); 2] = [
    ("LD_PRELOAD", "libjemalloc.so.2"),
    ("MALLOC_CONF", "oversize_threshold:0,dirty_decay_ms:-1,muzzy_decay_ms:-1,thp:always"),
];
/// nhop with all its threads on one core, as a program to [measure](Programs::measure).
pub const ON_ONE_CORE: &str = "nhop on one core";

#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub ms: f64,
    pub peak_mib: f64,
    pub sampled_edges: f64,
    /// Of nhop alone: what it does in a second, and what the hardware can. Each is arithmetic, and then gathered bytes.
    pub rates: [[f64; 2]; 2],
}

/// The run with the median time; the slower of two.
pub fn median(mut runs: Vec<Figures>) -> Figures {
    runs.sort_by(|a, b| a.ms.total_cmp(&b.ms));
    runs[runs.len() / 2]
}

#[derive(Clone)]
pub struct Programs {
    pub nhop: PathBuf,
    pub scripts: PathBuf,
    pub peers: PathBuf,
    pub cores: usize,
    pub rounds: u32,
}

impl Programs {
    pub fn python(&self, environment: &str, script: &str) -> Command {
        let mut python = Command::new(self.peers.join(environment).join("bin/python"));
        python.arg("-B").arg(self.scripts.join(script));
        python.env_remove("OPENBLAS_CORETYPE").env_remove("OPENBLAS_L2_SIZE");
        python
    }

    /// Installs `environment`, unless it is there.
    pub fn set_up(&self, environment: &str) -> Result<()> {
        output(
            Command::new("bash")
                .arg(self.scripts.join("setup.sh"))
                .arg(&self.peers)
                .arg(environment),
        )
        .map(drop)
    }

    /// The rows from a script that times nhop and its own peer on `data`.
    pub fn by_script(&self, environment: &str, script: &str, data: &Path) -> Result<String> {
        self.set_up(environment)?;
        let has_jemalloc = environment == "ranking"
            || ["bench_serve.py", "bench_explain.py", "bench_run.py"].contains(&script);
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

    pub fn measure(&self, program: &str, graph: &str, flags: &str) -> Result<Figures> {
        let mut command = match program {
            "nhop" => Command::new(&self.nhop),
            ON_ONE_CORE => Command::new("taskset"),
            peer => self.python(peer, &format!("bench_{peer}.py")),
        };
        match program {
            "nhop" => command.arg("bench"),
            ON_ONE_CORE => command.args(["--cpu-list", "0"]).arg(&self.nhop).arg("bench"),
            _ => command.envs(JEMALLOC),
        };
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

    pub fn generate(&self, graph: &str) -> Result<()> {
        let folder = self.peers.join(graph);
        if graph == "graph-set" {
            output(self.python("pyg", "graph_set.py").arg(folder))?;
        } else if !folder.join("metadata.yaml").exists() {
            // A name such as `medium-100` is that graph with so many relations.
            let (preset, relations) = graph.split_once('-').unwrap_or((graph, "16"));
            let mut make = self.python("pyg", "make_graph.py");
            if preset != graph {
                self.generate(preset)?;
                make.arg("--like").arg(self.peers.join(preset));
            }
            output(make.arg(preset).arg(folder).args(["--relations", relations]))?;
        }
        // DGL converts a graph on its first run.
        if graph != "graph-set" && !self.peers.join(graph).join("preprocessed").exists() {
            self.measure("dgl", graph, "--steps 1 --warmup 1")?;
        }
        Ok(())
    }
}
