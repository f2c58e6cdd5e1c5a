//! Held-out links and sets of graphs.

use nhop_graph::{Dataset, Link, NodeId, Split};

use crate::support::Files;

fn sizes(data: &Dataset) -> Vec<usize> {
    let set = data.graph_set().unwrap();
    Vec::from_iter(
        (0..set.count() as u32).map(|graph| set.nodes(NodeId::new(graph)).unwrap().len()),
    )
}

const TU: [(&str, &str); 5] = [
    ("s/S_A.txt", "1, 2\n2, 1\n3, 4\n4, 3\n4, 5\n5, 4\n"),
    ("s/S_graph_indicator.txt", "1\n1\n2\n2\n2\n3\n"),
    ("s/S_graph_labels.txt", "1\n-1\n1\n"),
    ("s/S_node_labels.txt", "7\n2\n2\n7\n7\n2\n"),
    ("s/README.txt", "text"),
];

#[test]
fn tu_sets_have_one_hot_labels_or_degrees_and_survive_saving() {
    let files = Files::new(&TU);
    files.import("source=s").read().unwrap().save(files.path("saved")).unwrap();
    let data = Dataset::open(files.path("saved")).unwrap();
    assert_eq!((sizes(&data), data.graph().edge_count()), (vec![2, 3, 1], 6));
    assert_eq!(data.features().unwrap().values().unwrap()[..4], [0.0, 1.0, 1.0, 0.0]);
    assert_eq!(data.labels().unwrap().row(NodeId::new(1)), [0.0]);
    assert_eq!(
        Files::new(&TU[..3]).import("source=s").read().unwrap().features().unwrap().width(),
        64
    );
}

#[test]
fn damaged_tu_sets_are_refused() {
    for (file, text, message) in [
        (0, "0, 1\n", "count from 1"),
        (0, "2, 3\n", "that of its neighbours"),
        (0, "1, 9\n", "S_A.txt"),
        (1, "1\n1\n2\n2\n2\n4000000000\n", "6 nodes in"),
        (2, "1\n", "S_graph_labels.txt"),
    ] {
        let mut files = TU;
        files[file].1 = text;
        let error = Files::new(&files).import("source=s").read().unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn ogbg_numbers_each_graphs_nodes_from_zero() {
    let mut files = [
        ("g/raw/edge.csv.gz", "0,1\n0,2\n1,2\n"),
        ("g/raw/num-node-list.csv.gz", "2\n3\n1\n"),
        ("g/raw/num-edge-list.csv.gz", "1\n2\n0\n"),
        ("g/raw/graph-label.csv.gz", "0\n1\n0\n"),
        ("g/split/scaffold/train.csv.gz", "1\n"),
        ("g/split/scaffold/valid.csv.gz", "0\n"),
        ("g/split/scaffold/test.csv.gz", "2\n"),
    ];
    let data = Files::new(&files).import("source=g").read().unwrap();
    assert_eq!(
        (sizes(&data), &data.splits().nodes(Split::Test)[..]),
        (vec![2, 3, 1], &[NodeId::new(2)][..])
    );
    assert!(data.graph().contains(Link::new(3, 4, 0)).unwrap());
    files[0].1 = "0,2\n0,2\n1,2\n";
    assert!(
        Files::new(&files).import("source=g").read().unwrap_err().to_string().contains("graph 0")
    );
}

#[test]
fn held_out_links_are_read_and_leave_the_graph_with_their_reverses() {
    let files = Files::new(&[
        (
            "e.csv",
            "src,dst,part\n0,1,train\n1,2,Valid\n2,1,train\n2,3,test\n3,2,test\n2,3,valid\n0,3,\n",
        ),
        ("t/train.txt", "0\tr\t1\n3\tr\t0\n"),
        ("t/valid.txt", "1\tr\t2\n"),
        ("t/test.txt", "2\tr\t3\n"),
        ("l/raw/edge.csv.gz", "0,1\n0,3\n1,2\n"),
        ("l/raw/num-node-list.csv.gz", "4\n"),
        ("l/raw/num-edge-list.csv.gz", "3\n"),
        ("l/split/time/train.csv.gz", "0,1\n0,3\n"),
        ("l/split/time/valid.csv.gz", "1,2\n"),
        ("l/split/time/test.csv.gz", "2,3\n"),
    ]);
    for flags in
        ["edges=e.csv edge-split-column=part undirected", "source=t", "source=l undirected"]
    {
        files.import(flags).read().unwrap().save(files.path(&flags[..8])).unwrap();
        let data =
            Dataset::open(files.path(&flags[..8])).unwrap().for_links(None, 0, false).unwrap();
        let id = |node| data.node_types()[0].id(node).unwrap().to_string();
        let ends = |split| {
            Vec::from_iter(
                data.links(split).iter().map(|link| id(link.source) + &id(link.destination)),
            )
        };
        assert_eq!([ends(Split::Valid), ends(Split::Test)], [["12"], ["23"]], "{flags}");
        let edges = if flags.ends_with("undirected") { 4 } else { 2 };
        assert_eq!((data.links(Split::Train).len(), data.graph().edge_count()), (2, edges));
    }
}
