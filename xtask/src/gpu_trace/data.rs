//! The small data sets that the traced runs read. They have the widths of `products`, so that
//! weights and collectives have their real sizes.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::workspace::output;

const NODES: u64 = 4096;
const EDGES: u64 = 4 * NODES;
const FEATURES: u64 = 100;
const CLASSES: u64 = 47;
const RELATIONS: u64 = 16;
const SPARSE_COLUMNS: u64 = 1000;
const GRAPHS: u64 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Data {
    Plain,
    Relations,
    /// Directed, with weights too.
    EdgeFeatures,
    SparseFeatures,
    /// Papers and venues, whose features differ in width.
    NodeTypes,
    GraphSet,
    /// Two relations, and no features.
    Multiplex,
    /// Users and items, without features.
    Ratings,
    /// Timed edges with a feature and a label.
    Events,
    /// Customers and their timed orders, with examples.
    Database,
}

/// The `index`th number below `count` of a fixed sequence for each `purpose`.
fn draw(purpose: u64, index: u64, count: u64) -> u64 {
    let mixed = (index << 8 | purpose).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) % count
}

fn table(header: &str, rows: u64, row: impl Fn(u64) -> String) -> String {
    (0..rows).fold(format!("{header}\n"), |text, index| text + &row(index) + "\n")
}

fn nodes(width: u64, has_labels: bool) -> String {
    let header = String::from_iter((0..width).map(|column| format!(",x{column}")));
    table(&format!("id{}{header}", if has_labels { ",y" } else { "" }), NODES, |node| {
        let label = if has_labels { format!(",c{}", node % CLASSES) } else { String::new() };
        let values = (0..width).map(|column| format!(",{}.5", draw(0, node * width + column, 9)));
        format!("{node}{label}{}", String::from_iter(values))
    })
}

fn edges(relations: u64) -> String {
    table("src,dst,kind,w", EDGES, |edge| {
        format!("{},{},r{},2", draw(1, edge, NODES), edge % NODES, draw(2, edge, relations))
    })
}

impl Data {
    /// The name of its folder.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Its tables by name, and the flags that import them.
    fn source(self) -> (Vec<(&'static str, String)>, &'static str) {
        let labelled = || vec![("e.csv", edges(RELATIONS)), ("n.csv", nodes(FEATURES, true))];
        match self {
            Self::Plain => (labelled(), "--edges e.csv --nodes n.csv --label y --undirected"),
            Self::Relations => {
                (labelled(), "--edges e.csv --nodes n.csv --label y --undirected --relation kind")
            }
            Self::EdgeFeatures => (
                labelled(),
                "--edges e.csv --nodes n.csv --label y --edge-features kind --weight w",
            ),
            Self::SparseFeatures => {
                let words = table("id,y,words", NODES, |node| {
                    let word = |at| format!("w{}", draw(3, 8 * node + at, SPARSE_COLUMNS));
                    format!(
                        "{node},c{},{}",
                        node % CLASSES,
                        Vec::from_iter((0..8).map(word)).join("|")
                    )
                });
                (
                    vec![("e.csv", edges(1)), ("n.csv", words)],
                    "--edges e.csv --nodes n.csv --label y --undirected --list words --categorical words",
                )
            }
            Self::NodeTypes => (
                [labelled(), vec![("v.csv", nodes(FEATURES / 4, false))]].concat(),
                "--nodes paper=n.csv venue=v.csv --label y --reverse-relations \
                 --edges paper:cites:paper=e.csv venue:prints:paper=e.csv",
            ),
            Self::GraphSet => {
                let size = |graph| 3 + draw(4, graph, 20);
                let rings = table("graph,src,dst", GRAPHS, |graph| {
                    let edge = |node| format!("g{graph},{node},{}", (node + 1) % size(graph));
                    Vec::from_iter((0..size(graph)).map(edge)).join("\n")
                });
                let labels = table("graph,y", GRAPHS, |graph| format!("g{graph},c{}", graph % 2));
                (
                    vec![("e.csv", rings), ("l.csv", labels)],
                    "--edges e.csv --labels l.csv --graph graph --label y --undirected",
                )
            }
            Self::Events => {
                let event = |at| {
                    format!(
                        "{},{},{at},{}.5,{}",
                        draw(1, at, 512),
                        draw(2, at, 512),
                        at % 7,
                        draw(3, at, 2)
                    )
                };
                (
                    vec![("e.csv", table("src,dst,time,amount,y", NODES, event))],
                    "--edges e.csv --time time --edge-features amount --edge-label y",
                )
            }
            Self::Database => {
                let time = |at| 1_700_000_000 + at;
                let order = |at| format!("{at},{},{},{}.5", draw(1, at, NODES), time(at), at % 7);
                let example = |at| format!("{at},{},{}", time(EDGES / 2 + at), at % 2);
                let tables = vec![
                    ("customers.csv", nodes(FEATURES / 4, false)),
                    ("orders.csv", table("id,customer_id,created,total", EDGES, order)),
                    ("asked.csv", table("id,time,y", NODES, example)),
                ];
                (tables, ". --examples asked.csv --entity customers --label y")
            }
            Self::Ratings => (vec![("e.csv", edges(1))], "--edges e.csv --bipartite"),
            Self::Multiplex => {
                (vec![("e.csv", edges(2))], "--edges e.csv --relation kind --undirected")
            }
        }
    }

    /// Has `nhop` import it into `folder`.
    pub fn make(self, nhop: &Path, folder: &Path) -> Result<()> {
        let ((tables, flags), scratch) = (self.source(), tempfile::tempdir_in(folder)?);
        for (name, text) in tables {
            fs::write(scratch.path().join(name), text)?;
        }
        // Only a run's own settings have this key, and those leave nothing to the defaults for deeper networks.
        fs::write(folder.join("plain.toml"), "edge-width = 10\n")?;
        let mut import = Command::new(nhop);
        import.current_dir(&scratch).arg("import").args(flags.split_whitespace());
        output(import.arg("--out").arg(folder.join(self.name()))).map(drop)
    }
}
