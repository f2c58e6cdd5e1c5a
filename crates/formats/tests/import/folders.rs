//! The layouts in which other projects publish their data, each read with no flag.

use nhop_graph::Split;

use crate::support::{Files, edges, features, ids, links, npy, npz, reports, split_ids, types};

#[test]
fn openke_has_a_count_on_top_and_the_relation_last() {
    let files = Files::new(&[
        ("train2id.txt", "2\n0 1 1\n1 2 0\n"),
        ("test2id.txt", "1\n2 0 1\n"),
        ("entity2id.txt", "3\nx 0\ny 1\nz 2\n"),
    ]);
    let data = files.read("source=");
    assert_eq!([edges(&data), links(&data, Split::Test)], ["0-1>1 1-0>2", "2>0"]);
    reports(&data, "files not used: entity2id.txt");
}

#[test]
fn lightgcns_lists_are_of_users_and_items() {
    let data =
        Files::new(&[("train.txt", "0 0 1 2\n1 2\n"), ("test.txt", "0 3\n1\n")]).read("source=");
    assert_eq!([types(&data), links(&data, Split::Test)], ["2 user, 4 item", "0>3"]);
    assert_eq!(data.graph().edge_count(), 4);
}

#[test]
fn a_matrix_of_users_and_items_is_bipartite() {
    let files = Files::new(&[(
        "r.mtx",
        "%%MatrixMarket matrix coordinate real general\n2 3 2\n1 3 4.5\n2 1 1\n",
    )]);
    files.refuses("edges=r.mtx", "--bipartite");
    let data = files.read("edges=r.mtx bipartite weight=data");
    assert_eq!(
        [types(&data), edges(&data)],
        ["2 user, 3 item", "1-user:edge:item>3 2-user:edge:item>1"]
    );
}

#[test]
fn neo4j_exports_one_file_or_one_for_each_kind() {
    let apoc = Files::new(&[(
        "all.csv",
        "_id,_labels,age,_start,_end,_type\n0,:P,30,,,\n1,:P,40,,,\n,,,0,1,KNOWS\n",
    )]);
    assert_eq!(edges(&apoc.read("source=all.csv")), "0-KNOWS>1");
    let bulk = Files::new(&[
        ("actors.csv", "id:ID(Actor),born:int\n1,1960\n"),
        ("films.csv", "id:ID(Film),stars:float\n1,4.5\n2,3\n"),
        ("roles.csv", ":START_ID(Actor),role,:END_ID(Film),:TYPE\n1,Neo,2,ACTED_IN\n"),
    ]);
    let data = bulk.read("source=");
    assert_eq!([types(&data), edges(&data)], ["1 Actor, 2 Film", "1-Actor:ACTED_IN:Film>2"]);
    Files::new(&[("roles_header.csv", ":START_ID,:END_ID\n"), ("roles.csv", "1,2\n")])
        .refuses("source=", "separate headers");
}

#[test]
fn of_several_splits_the_first_is_taken_and_named() {
    let masks = |first: usize| {
        npy(
            "<i4",
            false,
            "2, 3",
            &Vec::from_iter((0..6).map(|at| f64::from(at % 3 == (first + at / 3) % 3))),
        )
    };
    let arrays = [
        ("edges", npy("<i8", false, "3, 2", &[0.0, 1.0, 1.0, 2.0, 0.0, 2.0])),
        ("node_features", npy("<f4", false, "3, 1", &[0.5, 1.0, 2.0])),
        ("node_labels", npy("<i8", false, "3,", &[0.0, 1.0, 0.0])),
        ("train_masks", masks(0)),
        ("val_masks", masks(1)),
        ("test_masks", masks(2)),
    ];
    let files = Files::new(&[("g.npz", npz(&arrays))]);
    let data = files.read("source=g.npz");
    assert_eq!(
        (split_ids(&data), data.graph().edge_count()),
        (["0", "1", "2"].map(String::from), 6)
    );
    reports(&data, "--split");
    assert_eq!(split_ids(&files.read("source=g.npz split=1")), ["1", "2", "0"]);
    files.refuses("source=g.npz split=2", "--split");
}

#[test]
fn ogbs_molecules_have_codes_bonds_both_ways_and_blank_labels() {
    let files = Files::new(&[
        ("raw/edge.csv.gz", "0,1\n1,0\n"),
        ("raw/edge-feat.csv.gz", "0,0,1\n1,0,0\n"),
        (
            "raw/node-feat.csv.gz",
            "5,0,4,5,3,0,2,0,0\n7,0,4,5,3,0,2,0,0\n5,0,4,5,3,0,2,0,0\n6,0,4,5,3,0,2,0,1\n",
        ),
        ("raw/num-node-list.csv.gz", "2\n2\n"),
        ("raw/num-edge-list.csv.gz", "1\n1\n"),
        ("raw/graph-label.csv.gz", "1,\n,0\n"),
        ("mapping/mol.csv.gz", "a,b,smiles\n1,,CO\n,0,CN\n"),
    ]);
    let data = files.read("source=");
    assert_eq!(edges(&data), "0>1 1>0 2>3 3>2");
    assert_eq!(
        Vec::from_iter(features(&data).iter().map(|row| row[..3].to_vec())),
        [[1.0, 0.0, 0.0], [0.0, 0.0, 1.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    );
    let labels = data.labels().unwrap().row(nhop_graph::NodeId::new(0));
    assert!(labels[0] == 1.0 && labels[1].is_nan(), "{labels:?}");
    assert_eq!(data.graph().edge_features().unwrap().width(), 13);
}

#[test]
fn nodes_of_held_out_links_alone_keep_the_numbers_of_the_first_release() {
    let files = Files::new(&[
        ("train.txt", "a\tr\tb\nb\tr\tc\n"),
        ("valid.txt", "a\tr\tv\n"),
        ("test.txt", "a\tr\tt\n"),
    ]);
    assert_eq!(ids(&files.read("source=")).concat(), "abctv");
}
