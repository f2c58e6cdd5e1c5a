//! What is timed.

/// One piece of work: the flags for all, and each program's own best ones. `CORES` stands for the
/// number of cores.
pub struct Work {
    pub name: &'static str,
    /// The ratio that nhop aims at, or 0.
    pub goal: f64,
    pub flags: &'static str,
    pub contenders: &'static [(&'static str, &'static str)],
}

impl Work {
    /// The graph that it is timed on in place of `graph`.
    pub fn graph(&self, graph: &str) -> String {
        match graph {
            _ if self.flags.contains("--task graph") => "graph-set".into(),
            // On `products`, the peers' inference needs over 20 GiB.
            "products" if self.flags.contains("infer") => "medium".into(),
            "medium" if self.flags.contains("infer") => "small".into(),
            _ if self.flags.contains("--model rgat") => format!("{graph}-100"),
            _ => graph.into(),
        }
    }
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
pub const WORK: &[Work] = &[
    Work {
        name: "Neighbour sampling",
        goal: 14.0,
        flags: "--what sample --steps 40 --warmup 6",
        contenders: SAMPLING,
    },
    Work {
        name: "LABOR sampling",
        goal: 6.0,
        flags: "--what sample --sampler labor --steps 40 --warmup 6",
        contenders: LABOR,
    },
    Work {
        name: "Walks",
        goal: 6.0,
        flags: "--what walk --batch-size 16384",
        contenders: PLAIN.split_at(2).0,
    },
    Work { name: "SAGE step", goal: 3.3, flags: "--model sage --steps 10", contenders: SAGE },
    Work {
        name: "SAGE step, no dropout",
        goal: 1.7,
        flags: "--model sage --steps 10 --dropout 0",
        contenders: SAGE,
    },
    Work {
        name: "SAGE step, in blocks",
        goal: 0.0,
        flags: "--model sage --steps 5 --warmup 2",
        contenders: &[
            ("nhop", "--input-projection --norm batch --residual --head-layers 1"),
            ("dgl", "--blocks"),
            ("pyg", "--blocks --adj sparse"),
        ],
    },
    Work {
        name: "GAT step",
        goal: 8.0,
        flags: "--model gat --steps 3 --warmup 2",
        contenders: PLAIN,
    },
    Work {
        name: "R-GCN step",
        goal: 5.0,
        flags: "--model rgcn --steps 3 --warmup 2",
        contenders: PLAIN,
    },
    Work {
        name: "RGAT step",
        goal: 4.0,
        flags: "--model rgat --steps 2 --warmup 2",
        contenders: PLAIN,
    },
    Work {
        name: "Link step",
        goal: 5.0,
        flags: "--task link --steps 8 --warmup 2",
        contenders: PLAIN.split_at(2).0,
    },
    Work {
        name: "GIN epoch",
        goal: 4.0,
        flags: "--task graph --model gin --fanouts=-1,-1,-1 --hidden 64 --batch-size 32 --steps 125 --warmup 20",
        contenders: &[
            ("nhop", ""),
            ("dgl", ""),
            ("dgl", "--workers 1 --threads 1"),
            ("pyg", ""),
            ("pyg", "--workers 1 --threads 1"),
        ],
    },
    Work { name: "SAGE inference", goal: 2.0, flags: "--what infer", contenders: INFERENCE },
    Work {
        name: "SAGE inference, layers in bf16",
        goal: 3.0,
        flags: "--what infer",
        contenders: &[("nhop", "--batch-size 0 --bf16-layers"), INFERENCE[1], INFERENCE[2]],
    },
];
