//! Graphs and features as arrays and sparse matrices, and published folders of tables.

use nhop_graph::{Split, Storage};

use crate::support::{Files, edges, features, ids, npy, npz};

const EDGES: &str = "0>1 0>2 2>1";

fn vector(values: &[f64]) -> Vec<u8> {
    npy("<i8", false, &format!("{},", values.len()), values)
}

/// The arrays of a matrix in compressed rows or columns.
fn compressed(
    prefix: &str,
    shape: [f64; 2],
    starts: &[f64],
    indices: &[f64],
    values: &[f64],
) -> Vec<(String, Vec<u8>)> {
    let arrays =
        [("shape", &shape[..]), ("indptr", starts), ("indices", indices), ("data", values)];
    arrays.map(|(name, values)| (format!("{prefix}{name}"), vector(values))).into()
}

fn archive(arrays: Vec<(String, Vec<u8>)>, more: &[(&str, Vec<u8>)]) -> Vec<u8> {
    npz(&Vec::from_iter(
        arrays.iter().map(|(name, bytes)| (&**name, bytes.clone())).chain(more.iter().cloned()),
    ))
}

fn rows(prefix: &str) -> Vec<(String, Vec<u8>)> {
    compressed(
        prefix,
        [3.0, 3.0],
        &[0.0, 2.0, 3.0, 4.0],
        &[1.0, 2.0, 0.0, 1.0],
        &[5.0, 6.0, 0.0, 7.0],
    )
}

fn coordinates(nodes: f64) -> Vec<u8> {
    let arrays = [
        ("row", &[0.0, 0.0, 2.0][..]),
        ("col", &[1.0, 2.0, 1.0]),
        ("data", &[5.0, 6.0, 7.0]),
        ("shape", &[nodes; 2]),
    ];
    npz(&arrays.map(|(name, values)| (name, vector(values))))
}

fn everything() -> Files {
    let mut csc = npy("|S3", false, "", &[]);
    csc.extend(b"csc");
    let bundle = [
        rows("adj_"),
        compressed("attr_", [3.0, 1e9], &[0.0, 1.0, 1.0, 2.0], &[7.0, 999_999_999.0], &[1.0, 2.0]),
    ]
    .concat();
    let names = |values: &[f64]| npy("<U1", false, &format!("{},", values.len()), values);
    let x = npy("<f4", false, "3, 1", &[0.5, 1.5, 2.5]);
    Files::new(&[
        ("csr.npz", archive(rows(""), &[])),
        (
            "csc.npz",
            archive(
                compressed("", [3.0; 2], &[0.0, 0.0, 2.0, 3.0], &[0.0, 2.0, 0.0], &[5.0, 7.0, 6.0]),
                &[("format", csc)],
            ),
        ),
        ("coo.npz", coordinates(3.0)),
        ("huge.npz", coordinates(4e9)),
        (
            "bundle.npz",
            archive(
                bundle,
                &[
                    ("labels", vector(&[1.0, 0.0, 1.0])),
                    ("class_names", names(&[97.0, 233.0])),
                    ("node_names", names(&[120.0, 121.0, 122.0])),
                ],
            ),
        ),
        ("two/reddit_graph.npz", coordinates(3.0)),
        (
            "two/reddit_data.npz",
            npz(&[
                ("feature", x.clone()),
                ("label", vector(&[1.0, 0.0, 1.0])),
                ("node_types", vector(&[3.0, 1.0, 2.0])),
            ]),
        ),
        ("columns.npy", npy("<i8", false, "2, 3", &[0.0, 0.0, 2.0, 1.0, 2.0, 1.0])),
        ("rows.npy", npy("<i4", false, "3, 2", &[0.0, 1.0, 0.0, 2.0, 2.0, 1.0])),
        ("x.npy", x),
        ("y.npy", vector(&[1.0, 0.0, 1.0])),
        (
            "m.mtx.gz",
            "%%MatrixMarket matrix coordinate real general\n%made\n3 3 3\n1 2 5\n1 3 6\n3 2 7e0\n"
                .into(),
        ),
        ("s.mtx", "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 3\n".into()),
        ("x.mtx", "%%MatrixMarket matrix array real general\n3 2\n1\n2\n3\n4\n0\n6\n".into()),
        (
            "short.mtx",
            "%%MatrixMarket matrix coordinate pattern general\n3 3 99999999999\n2 1\n".into(),
        ),
        ("names.csv", "id\nc\nb\na\n".into()),
        ("from1.csv", "1,2\n2,3\n".into()),
    ])
}

#[test]
fn every_form_of_matrix_gives_the_same_edges() {
    let files = everything();
    for source in ["csr.npz", "csc.npz", "coo.npz", "two"] {
        let data = files.read(&format!("source={source} weight=data"));
        assert_eq!(
            (&*edges(&data), &**data.graph().weights().unwrap()),
            (EDGES, &[5.0, 7.0, 6.0][..])
        );
    }
    for array in ["columns.npy", "rows.npy"] {
        let data = files.read(&format!("edges={array} features=x.npy labels=y.npy"));
        assert_eq!((edges(&data), features(&data).concat()), (EDGES.into(), vec![0.5, 1.5, 2.5]));
    }
    assert_eq!(edges(&files.read("edges=m.mtx.gz")), "1>2 1>3 3>2");
    assert_eq!(edges(&files.read("edges=csr.npz nodes=names.csv")), "a>b c>a c>b");
    let data = files.read("edges=s.mtx features=x.mtx");
    assert_eq!(
        (edges(&data), features(&data).concat()),
        ("1>2 2>1 3>3".into(), vec![1.0, 4.0, 2.0, 0.0, 3.0, 6.0])
    );
}

#[test]
fn archives_of_whole_data_sets_keep_their_names_and_splits() {
    let (data, reddit) = (everything().read("source=bundle.npz"), everything().read("source=two"));
    assert_eq!(
        (edges(&data), data.labels().unwrap().names().concat()),
        ("x>y x>z z>y".into(), "aé".into())
    );
    assert_eq!(
        (data.features().unwrap().width(), data.features().unwrap().storage()),
        (1_000_000_000, Storage::Sparse)
    );
    assert_eq!(Split::ALL.map(|split| reddit.splits().nodes(split)[0].get()), [1, 2, 0]);
}

#[test]
fn sizes_that_the_data_does_not_bear_out_are_refused() {
    let files = everything();
    files.refuses("edges=huge.npz", "claims 4000000000 rows, but holds only 3 entries");
    files.refuses("edges=short.mtx", "has 1 entries, but 99999999999 are needed");
    files.refuses("edges=from1.csv features=x.npy", "x.npy: has 3 rows, and none for the node `3`");
    files.refuses(
        "edges=coo.npz labels=from1.csv features=names.csv",
        "none of the ids in column 1",
    );
    files.refuses("edges=x.mtx", "is 3 by 2, but edges need a square matrix");
    for name in ["csc.npz", "bundle.npz", "s.mtx", "m.mtx.gz", "rows.npy"] {
        assert!(files.damage(name, &format!("source={name}"), 400) > 100, "{name}");
    }
}

#[test]
fn published_folders_are_recognised_by_their_file_names() {
    let files = Files::new(&[
        ("linqs/cora/README", "prose"),
        ("linqs/cora/cora.content", "35\t0\t1\tTheory\n7\t1\t1\tRules\n"),
        ("linqs/cora/cora.cites", "35\t7\n"),
        ("lists/bc_adjlist.txt", "5 6 7\n6 5\n"),
        ("lists/bc_labels.txt", "6 1 2\n5 2\n"),
        ("unclear/a_edges.csv", "1,2\n"),
        ("unclear/b_edges.csv", "1,2\n"),
    ]);
    let cora = files.read("source=linqs");
    assert_eq!(
        (edges(&cora), features(&cora).concat(), cora.labels().unwrap().names().len()),
        ("7>35".into(), vec![0.0, 1.0, 1.0, 1.0], 2)
    );
    let lists = files.read("source=lists");
    assert_eq!(
        (edges(&lists), ids(&lists).concat(), lists.labels().unwrap().class_sizes()),
        ("5>6 5>7 6>5".into(), "657".into(), vec![1, 2])
    );
    files.refuses("source=unclear", "could have its edges in any of a_edges.csv, b_edges.csv");
}
