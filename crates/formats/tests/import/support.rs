//! Files to import, and what became of them as text.

use std::fs;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use flate2::write::GzEncoder;
use nhop_formats::Import;
use nhop_graph::{Dataset, Key, NodeId, Split};
use tempfile::TempDir;
use zip::write::SimpleFileOptions;

pub fn put(root: &Path, name: &str, bytes: impl AsRef<[u8]>) {
    let path = root.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    if name.ends_with(".gz") {
        let mut file = GzEncoder::new(fs::File::create(path).unwrap(), Default::default());
        file.write_all(bytes.as_ref()).unwrap();
    } else {
        fs::write(path, bytes).unwrap();
    }
}

pub fn npy(dtype: &str, fortran: bool, shape: &str, values: &[f64]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let text = format!("{{'descr': '{dtype}', 'fortran_order': {order}, 'shape': ({shape}), }}");
    let mut bytes = [b"\x93NUMPY\x01\x00\x76\x00", format!("{text:117}\n").as_bytes()].concat();
    bytes.extend(values.iter().flat_map(|&value| match dtype {
        "<i4" => (value as i32).to_le_bytes().to_vec(),
        "<i8" => (value as i64).to_le_bytes().to_vec(),
        "<U1" => (value as u32).to_le_bytes().to_vec(),
        "<f2" => half::f16::from_f64(value).to_le_bytes().to_vec(),
        "<f4" => (value as f32).to_le_bytes().to_vec(),
        _ => value.to_be_bytes().to_vec(),
    }));
    bytes
}

pub fn npz(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (key, bytes) in members {
        zip.start_file(format!("{key}.npy"), SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// A folder of files.
pub struct Files(TempDir);

impl Files {
    pub fn new<B: AsRef<[u8]>>(files: &[(&str, B)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, bytes)| put(folder.path(), name, bytes));
        Self(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The import that `flags` describe, as in `edges=e.csv label=y undirected`.
    pub fn import(&self, flags: &str) -> Import {
        let entry = |flag: &str| {
            let (key, value) = flag.split_once('=').unwrap_or((flag, ""));
            let value = match key {
                "source" | "schema" => serde_json::json!(self.path(value)),
                "edges" | "valid-edges" | "test-edges" | "nodes" | "labels" | "features"
                | "examples" => {
                    let part = |part: &str| {
                        part.rsplit_once('=').map_or(self.path(part), |(name, file)| {
                            format!("{name}={}", self.path(file).display()).into()
                        })
                    };
                    serde_json::json!(Vec::from_iter(value.split(',').map(part)))
                }
                "label" | "columns" | "ignore" | "categorical" | "list" | "header"
                | "no-header" | "missing-label" | "sheet" | "src" | "dst" | "time" => {
                    value.split(',').collect()
                }
                _ if value.is_empty() => true.into(),
                _ => value.into(),
            };
            (key.to_string(), value)
        };
        serde_json::from_value(flags.split_whitespace().map(entry).collect()).unwrap()
    }

    #[track_caller]
    pub fn read(&self, flags: &str) -> Dataset {
        self.import(flags).read().unwrap_or_else(|error| panic!("{flags}: {error}"))
    }

    /// The data set as text, or the error.
    pub fn outcome(&self, flags: &str) -> String {
        self.import(flags).read().map_or_else(|error| error.to_string(), |data| describe(&data))
    }

    #[track_caller]
    pub fn refuses(&self, flags: &str, message: &str) {
        let outcome = self.outcome(flags);
        assert!(outcome.contains(message), "{flags}: {outcome}");
    }

    /// How many of `count` seeded damages to the file `name` are refused. None may panic.
    pub fn damage(&self, name: &str, flags: &str, count: u64) -> usize {
        let original = fs::read(self.path(name)).unwrap();
        let is_refused = |key: &Key| {
            let (mut bytes, at) =
                (original.clone(), key.at(0).below(original.len() as u64) as usize);
            match key.at(1).below(4) {
                0 => bytes.truncate(at),
                1 => bytes.insert(at, b"\",\n\r[9-e#\xff"[key.at(2).below(10) as usize]),
                2 => drop(bytes.remove(at)),
                _ => bytes[at] = key.at(2).bits() as u8,
            }
            fs::write(self.path(name), bytes).unwrap();
            self.import(flags).read().is_err()
        };
        let refused = (0..count).map(Key::new).filter(is_refused).count();
        fs::write(self.path(name), original).unwrap();
        refused
    }
}

pub fn id(data: &Dataset, node: NodeId) -> String {
    data.node_types()[data.type_of(node)].id(node).unwrap().into()
}

pub fn ids(data: &Dataset) -> Vec<String> {
    data.graph().nodes().map(|node| id(data, node)).collect()
}

/// Each edge as `source>destination`, or `source-relation>destination`, sorted.
pub fn edges(data: &Dataset) -> String {
    let (graph, mut edges) = (data.graph(), Vec::new());
    for node in graph.nodes() {
        for (index, &source) in graph.in_neighbors(node).unwrap().iter().enumerate() {
            let relation = graph
                .in_relations(node)
                .unwrap()
                .get(index)
                .map(|&number| &graph.relation_names()[number as usize]);
            let relation = relation.map(|name| format!("-{name}")).unwrap_or_default();
            edges.push(format!("{}{relation}>{}", id(data, source), id(data, node)));
        }
    }
    edges.sort();
    edges.join(" ")
}

/// Each node's features, to three decimals.
pub fn features(data: &Dataset) -> Vec<Vec<f32>> {
    let row = |node: NodeId| {
        let node_type = &data.node_types()[data.type_of(node)];
        let Some(table) = node_type.features() else { return Vec::new() };
        let mut row = vec![0.0; table.width()];
        table.read(node.index() - node_type.range().start, &mut row).unwrap();
        row.iter().map(|value| (value * 1e3).round() / 1e3 + 0.0).collect()
    };
    data.graph().nodes().map(row).collect()
}

pub fn describe(data: &Dataset) -> String {
    let labels = data.labels().map(|labels| {
        (labels.names(), Vec::from_iter(data.graph().nodes().map(|node| labels.row(node))))
    });
    let splits = Split::ALL
        .map(|split| Vec::from_iter(data.splits().nodes(split).iter().map(|&node| id(data, node))));
    format!("{:?} {} x {:?} y {labels:?} {splits:?}", ids(data), edges(data), features(data))
}

/// All that the import of `data` reported, a line each.
pub fn report(data: &Dataset) -> String {
    nhop_formats::Notes::of(data).unwrap().news().join("\n")
}

#[track_caller]
pub fn reports(data: &Dataset, message: &str) {
    assert!(report(data).contains(message), "{}", report(data));
}

/// The ids of the nodes in each split.
pub fn split_ids(data: &Dataset) -> [String; 3] {
    Split::ALL.map(|split| {
        Vec::from_iter(data.splits().nodes(split).iter().map(|&node| id(data, node))).join(" ")
    })
}

/// The links that `split` holds out, each as `source>destination`.
pub fn links(data: &Dataset, split: Split) -> String {
    let links = data
        .links(split)
        .iter()
        .map(|link| format!("{}>{}", id(data, link.source), id(data, link.destination)));
    Vec::from_iter(links).join(" ")
}

/// Each type's name and number of nodes.
pub fn types(data: &Dataset) -> String {
    let types = data
        .node_types()
        .iter()
        .map(|node_type| format!("{} {}", node_type.range().len(), node_type.name()));
    Vec::from_iter(types).join(", ")
}
