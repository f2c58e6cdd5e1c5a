//! One small graph in every layout, clean, as users save it, and damaged.

use std::fs;

use nhop_formats::Import;
use nhop_graph::{Dataset, Key, LabelKind, Split};
use tempfile::TempDir;

use crate::support::{npy, npz, put};

const EXPECTED: &str = "in [[3], [0], [0, 1], []] x [0.5, 1.0, -2.0, 0.0, 3.0, 4.0, 0.0, 0.25] \
                        y [1.0, 0.0, NaN, 2.0] splits [[0], [1], [3]]";
const FEATURES: [f64; 8] = [0.5, 1.0, -2.0, 0.0, 3.0, 4.0, 0.0, 0.25];
const EDGES: [f64; 8] = [0.0, 1.0, 0.0, 3.0, 1.0, 2.0, 2.0, 0.0];

fn describe(data: &Dataset) -> String {
    let ids =
        |nodes: &[nhop_graph::NodeId]| nodes.iter().map(|node| node.get()).collect::<Vec<_>>();
    let graph = data.graph();
    let edges: Vec<_> = graph.nodes().map(|v| ids(graph.in_neighbors(v).unwrap())).collect();
    let labels: Vec<_> = graph.nodes().map(|v| data.labels().unwrap().row(v)[0]).collect();
    let splits = Split::ALL.map(|split| ids(data.splits().nodes(split)));
    format!(
        "in {edges:?} x {:?} y {labels:?} splits {splits:?}",
        &**data.features().unwrap().values().unwrap()
    )
}

fn outcome(root: &TempDir) -> String {
    Import::new(root.path()).read().map_or_else(|error| error.to_string(), |data| describe(&data))
}

fn with_ogb_split() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (split, node) in [("train", "0\n"), ("valid", "1\n"), ("test", "3\n")] {
        put(root.path(), &format!("split/time/{split}.csv.gz"), node);
    }
    root
}

fn ogb_csv() -> TempDir {
    let root = with_ogb_split();
    put(root.path(), "raw/edge.csv.gz", "0,1\n1,2\n0,2\n3,0\n");
    put(root.path(), "raw/node-feat.csv.gz", "0.5,1\n-2,0\n3,4\n0,0.25\n");
    put(root.path(), "raw/node-label.csv.gz", "1\n0\n\"\"\n2\n");
    put(root.path(), "raw/num-node-list.csv.gz", "4\n");
    put(root.path(), "raw/num-edge-list.csv.gz", "4\n");
    root
}

fn ogb_binary() -> TempDir {
    let root = with_ogb_split();
    let members = [
        ("edge_index", npy("<i8", false, "2, 4", &EDGES)),
        ("num_nodes_list", npy("<i8", false, "1,", &[4.0])),
        ("num_edges_list", npy("<i8", false, "1,", &[4.0])),
        ("node_feat", npy("<f2", false, "4, 2", &FEATURES)),
    ];
    put(root.path(), "raw/data.npz", npz(&members));
    let labels = npy("<f4", false, "4, 1", &[1.0, 0.0, f64::NAN, 2.0]);
    put(root.path(), "raw/node-label.npz", npz(&[("node_label", labels)]));
    root
}

fn graphbolt() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let mut yaml = "dataset_name: tiny\nunknown: 1\n\
        graph: {nodes: [{num: 4}], edges: [{format: numpy, path: edges.npy}]}\n\
        feature_data: [{domain: node, name: feat, format: numpy, path: feat.npy, in_memory: false}]\n\
        tasks:\n- name: classify\n  num_classes: 5\n"
        .to_string();
    for (set, node, label) in [("train", 0.0, 1.0), ("validation", 1.0, 0.0), ("test", 3.0, 2.0)] {
        yaml += &format!("  {set}_set:\n  - data:\n");
        for (name, value) in [("seeds", node), ("labels", label)] {
            yaml += &format!("    - {{name: {name}, format: numpy, path: {set}_{name}.npy}}\n");
            put(root.path(), &format!("{set}_{name}.npy"), npy("<i8", false, "1,", &[value]));
        }
    }
    put(root.path(), "metadata.yaml", yaml);
    put(root.path(), "edges.npy", npy("<i4", false, "2, 4", &EDGES));
    put(root.path(), "feat.npy", npy("<f4", false, "4, 2", &FEATURES));
    root
}

#[test]
fn every_layout_gives_the_same_data_set() {
    for root in [ogb_csv(), ogb_binary(), graphbolt()] {
        assert_eq!(outcome(&root), EXPECTED);
    }
    assert_eq!(Import::new(graphbolt().path()).read().unwrap().labels().unwrap().outputs(), 5);
}

#[test]
fn files_as_users_save_them_read_as_clean_ones() {
    let utf16: Vec<_> =
        "\u{feff}0\t1\r\n1\t2\r\n0\t2\r\n3\t0".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [(_, &[u8]); 7] = [
        ("raw/edge.csv.gz", "\u{feff}0,1\r\n1,2\r\n\r\n0,2\r\n,\r\n3,0".as_bytes()),
        ("raw/edge.csv.gz", b"My edges\nSource;Target\n0;1\n1;2\n0;2\n3;0\n"),
        ("raw/edge.csv.gz", b"# 4 edges\n  0   1\n  1   2\n  0   2\n  3.0 0\n"),
        ("raw/edge.csv.gz", b"0,1,\n1,2,\n0,2,\n3,0,\n"),
        ("raw/edge.csv.gz", &utf16),
        ("raw/node-feat.csv.gz", b"0,5;1\n-2;0\n3;4\n\"0\"; 0,25\n"),
        ("raw/node-label.csv.gz", b"label\n1.0\n0.0\nNA\n2.0\n"),
    ];
    for (name, bytes) in variants {
        let root = ogb_csv();
        put(root.path(), name, bytes);
        assert_eq!(outcome(&root), EXPECTED, "{}", String::from_utf8_lossy(bytes));
    }
    let root = graphbolt();
    put(
        root.path(),
        "feat.npy",
        npy(">f8", true, "4, 2", &[0.5, -2.0, 3.0, 0.0, 1.0, 0.0, 4.0, 0.25]),
    );
    assert_eq!(outcome(&root), EXPECTED);
}

#[test]
fn bad_files_are_named_with_the_place_and_the_cause() {
    type Layout = fn() -> TempDir;
    let cases: [(Layout, _, Vec<u8>, _); 10] = [
        (ogb_csv, "raw/edge.csv.gz", "0,1\n1,9\n".into(), "edge.csv.gz:2: column 2 holds `9`"),
        (ogb_csv, "raw/edge.csv.gz", "0,1\n1,2,3\n".into(), "edge.csv.gz:2: has 3 columns"),
        (ogb_csv, "raw/edge.csv.gz", "#REF!,1\n".into(), "edge.csv.gz:1: column 1 holds `#REF!`"),
        (ogb_csv, "raw/edge.csv.gz", "0,1\n".into(), "edge.csv.gz: has 1 rows, but 4"),
        (ogb_csv, "raw/node-feat.csv.gz", "1,1\n1,inf\n".into(), "node-feat.csv.gz:2: column 2"),
        (
            ogb_csv,
            "raw/num-node-list.csv.gz",
            "5e9\n".into(),
            "num-node-list.csv.gz: 5000000000 nodes",
        ),
        (
            ogb_csv,
            "split/time/test.csv.gz",
            "2\n".into(),
            "time: node 2 is in the test split but has no label",
        ),
        (ogb_csv, "split/time/test.csv.gz", "0\n".into(), "time: node 0 is in both"),
        (
            graphbolt,
            "edges.npy",
            npy("<i4", false, "2, 1", &[0.0, -1.0]),
            "edges.npy: value 1 is -1",
        ),
        (
            graphbolt,
            "feat.npy",
            npy("<f4", false, "4, 99999999999", &[]),
            "feat.npy: not a readable",
        ),
    ];
    for (layout, name, bytes, wanted) in cases {
        let root = layout();
        put(root.path(), name, bytes);
        assert!(outcome(&root).contains(wanted), "{}", outcome(&root));
    }
}

#[test]
fn the_shape_of_labels_decides_their_kind() {
    for (labels, kind) in [
        ("1,0\n0,0\n1,1\n0,1\n", LabelKind::MultiLabel),
        ("1\n-2\n0.5\n3\n", LabelKind::Regression),
    ] {
        let root = ogb_csv();
        put(root.path(), "raw/node-label.csv.gz", labels);
        assert_eq!(Import::new(root.path()).read().unwrap().labels().unwrap().kind(), kind);
    }
}

#[test]
fn undirected_is_the_same_before_and_after_saving() {
    let root = ogb_csv();
    let saved = root.path().join("saved");
    Import::new(root.path()).read().unwrap().save(&saved).unwrap();
    for source in [root.path(), &saved] {
        let data = Import::new(source).undirected(true).read().unwrap();
        assert!(describe(&data).starts_with("in [[1, 2, 3], [0, 2], [0, 1], [0]]"));
    }
}

#[test]
fn random_damage_never_panics() {
    let files = [
        (ogb_csv(), "raw/edge.csv.gz"),
        (ogb_binary(), "raw/data.npz"),
        (graphbolt(), "edges.npy"),
        (graphbolt(), "metadata.yaml"),
        (graphbolt(), "train_labels.npy"),
    ];
    for (root, name) in files {
        let path = root.path().join(name);
        let original = fs::read(&path).unwrap();
        let refused = (0..200).map(Key::new).filter(|key| {
            let mut bytes = original.clone();
            bytes[key.at(0).below(original.len() as u64) as usize] = key.at(1).bits() as u8;
            fs::write(&path, bytes).unwrap();
            Import::new(root.path()).read().is_err()
        });
        assert!(refused.count() > 50, "{name}");
    }
}

#[test]
fn weights_come_from_an_edge_feature_and_must_not_be_negative() {
    let root = ogb_csv();
    let read =
        || Import::new(root.path()).weight("edge-feat").read().map_err(|error| error.to_string());
    assert!(read().unwrap_err().contains("has no edge feature `edge-feat`"));
    put(root.path(), "raw/edge-feat.csv.gz", "1\n2\n0\n4\n");
    assert_eq!(**read().unwrap().graph().weights().unwrap(), [4.0, 1.0, 0.0, 2.0]);
    for (text, message) in [
        ("1\n-2\n0\n4\n", "edge-feat.csv.gz: the weight of edge 1 is -2"),
        ("1\n2\nnan\n4\n", "edge-feat.csv.gz:3:"),
    ] {
        put(root.path(), "raw/edge-feat.csv.gz", text);
        assert!(read().unwrap_err().contains(message));
    }
}
