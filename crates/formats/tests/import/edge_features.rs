//! The features of edges, from tables and from layouts.

use nhop_formats::{Import, Notes};
use nhop_graph::{Dataset, Graph};

use crate::support::{Files, npy, npz};

/// Each edge's source, destination and features.
fn rows(graph: &Graph) -> Vec<(u32, u32, Vec<f32>)> {
    let edges =
        graph.nodes().flat_map(|node| graph.in_edges(node).unwrap().map(move |edge| (edge, node)));
    edges
        .map(|(edge, node)| {
            (
                graph.sources()[edge].get(),
                node.get(),
                graph.features_of_edges(edge..edge + 1).into(),
            )
        })
        .collect()
}

const EDGES: &str = "km,src,dst,kind\n3,a,b,7\n1,b,c,9\n3,b,a,7\n1,c,b,7\n";

fn import(files: &Files, flags: &str) -> Import {
    files.import(flags).edge_features(["kind", "km"]).categorical(["kind"])
}

#[test]
fn columns_stay_with_their_edges_through_every_change_to_the_graph() {
    let files = Files::new(&[("e.csv", EDGES)]);
    let data = import(&files, "edges=e.csv").read().unwrap();
    let [far, near, other] = [vec![1.0, 1.0, 0.0], vec![-1.0, 1.0, 0.0], vec![-1.0, 0.0, 1.0]];
    assert_eq!(
        rows(data.graph()),
        [(1, 0, far.clone()), (0, 1, far.clone()), (2, 1, near.clone()), (1, 2, other.clone())]
    );

    data.save(files.path("data")).unwrap();
    assert_eq!(rows(Dataset::open(files.path("data")).unwrap().graph()), rows(data.graph()));
    // The two edges between a and b say the same, and merge. Those between b and c do not.
    let undirected = rows(import(&files, "edges=e.csv undirected").read().unwrap().graph());
    assert_eq!(undirected, rows(&data.graph().undirected().unwrap()));
    assert!(
        undirected.len() == 6
            && undirected.contains(&(1, 2, near))
            && undirected.contains(&(2, 1, other.clone()))
    );
    assert!(rows(&data.graph().with_reverse_relations().unwrap()).contains(&(2, 1, other.clone())));
    assert_eq!(rows(&data.graph().with_edges(|edge| edge == 3).unwrap()), [(1, 2, other)]);
}

#[test]
fn tomorrows_edges_are_encoded_as_todays_were() {
    let files = Files::new(&[("e.csv", EDGES), ("new.csv", "src;dst;KIND;km\nx;y;8;5\n")]);
    let notes = Notes::of(&import(&files, "edges=e.csv").read().unwrap()).unwrap();
    assert_eq!(
        rows(files.import("edges=new.csv").like(&notes).read().unwrap().graph()),
        [(0, 1, vec![3.0, 0.0, 0.0])]
    );
}

#[test]
fn edges_that_are_held_out_fit_nothing_and_a_table_without_the_column_gives_zeros() {
    let files = Files::new(&[
        ("e.csv", "src,dst,km,part\na,b,1,train\nb,c,900,test\nc,a,3,train\n"),
        ("f.csv", "src,dst\nb,a\n"),
    ]);
    let split =
        files.import("edges=e.csv edge-split-column=part").edge_features(["km"]).read().unwrap();
    assert_eq!(rows(split.graph()), [(2, 0, vec![1.0]), (0, 1, vec![-1.0])]);
    let typed = files
        .import("edges=knows=f.csv,pays=e.csv edge-split-column=part")
        .edge_features(["km"])
        .read()
        .unwrap();
    assert_eq!(
        Vec::from_iter(rows(typed.graph()).into_iter().map(|edge| edge.2[0])),
        [-1.0, 0.0, 1.0]
    );
}

#[test]
fn layouts_give_their_own_unless_none_are_wanted() {
    let files = Files::new(&[
        ("tu/X_A.txt", "1, 2\n2, 1\n2, 3\n3, 2\n"),
        ("tu/X_graph_indicator.txt", "1\n1\n1\n"),
        ("tu/X_edge_labels.txt", "4\n4\n0\n0\n"),
        ("ogb/raw/edge.csv", "0,1\n"),
        ("ogb/raw/edge-feat.csv", "3,0,1\n"),
        ("ogb/raw/node-feat.csv", "5,0,4,5,3,0,2,0,0\n6,0,4,5,3,0,2,0,0\n"),
        ("ogb/raw/num-node-list.csv", "2\n"),
        ("ogb/raw/num-edge-list.csv", "1\n"),
        ("ogb/raw/graph-label.csv", "0.5\n"),
    ]);
    let kinds = Vec::from_iter(
        rows(files.import("source=tu").read().unwrap().graph()).into_iter().map(|edge| edge.2[1]),
    );
    assert_eq!(kinds, [1.0, 1.0, 0.0, 0.0]);
    let bond = Vec::from_iter((0..13).map(|at| f32::from([3, 5, 12].contains(&at))));
    assert_eq!(
        rows(files.import("source=ogb").read().unwrap().graph()),
        [(1, 0, bond.clone()), (0, 1, bond)]
    );
    for source in ["source=tu", "source=ogb"] {
        for import in [
            files.import(source).edge_features(["none"]),
            files.import(source).splitting_as_first_release(),
        ] {
            assert!(import.read().unwrap().graph().edge_features().is_none());
        }
    }
}

#[test]
fn a_layouts_own_that_cannot_be_read_are_only_warned_of() {
    let files = Files::new(&[
        ("X_A.txt", "1, 2\n"),
        ("X_graph_indicator.txt", "1\n1\n"),
        ("X_edge_labels.txt", "4, 5\n"),
    ]);
    let data = Import::new(files.path("")).read().unwrap();
    let is_told =
        Notes::of(&data).unwrap().remarks().iter().any(|remark| remark.contains("get no features"));
    assert!(is_told && data.graph().edge_features().is_none());
}

#[test]
fn an_array_goes_by_its_name() {
    let arrays = [
        ("edge_index", npy("<i8", false, "2, 3", &[2.0, 0.0, 1.0, 1.0, 1.0, 0.0])),
        ("x", npy("<f4", false, "3, 1", &[0.0; 3])),
        ("edge_attr", npy("<f4", false, "3, 2", &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])),
    ];
    let files = Files::new(&[("g.npz", npz(&arrays))]);
    let data = files.import("source=g.npz").edge_features(["edge_attr"]).read().unwrap();
    assert_eq!(data.graph().features_of_edges(0..3), [5.0, 6.0, 3.0, 4.0, 1.0, 2.0]);
    assert!(
        files
            .import("source=g.npz")
            .edge_features(["bonds"])
            .read()
            .unwrap_err()
            .to_string()
            .contains("no edge feature `bonds`")
    );
}

#[test]
fn names_and_too_many_categories_are_refused() {
    let names = String::from_iter((0..2000).map(|edge| format!("{edge},{},n{edge}\n", edge + 1)));
    let files = Files::new(&[("e.csv", format!("src,dst,name\n{names}"))]);
    let import = files.import("edges=e.csv").edge_features(["name"]);
    assert!(import.read().unwrap_err().to_string().contains("neither numbers nor categories"));
    assert!(import.categorical(["name"]).read().unwrap_err().to_string().contains("limit of 1024"));
}
