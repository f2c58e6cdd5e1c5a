//! What is particular to each container: its types, its parts, its limits, and damage to it.

use std::sync::Arc;

use arrow_array::types::{Float64Type, Int32Type};
use arrow_array::{
    ArrayRef, Date32Array, Int8Array, Int32Array, ListArray, RecordBatch, StringArray, StructArray,
};
use serde_json::json;

use crate::support::{Files, describe, edges, features, ids, reports};
use crate::writers::{Table, compressed, parquet, workbook, zipped};

const EDGES: &[u8] = b"src,dst\na,b\nb,c\n";

fn people() -> Table {
    Table::new("id,x,y", [json!(["a", 1.5, "p"]), json!(["b", null, "q"]), json!(["c", 4.5, "p"])])
}

fn with_nodes(columns: Vec<(&str, ArrayRef)>) -> Files {
    let ids: ArrayRef = Arc::new(StringArray::from(vec!["a", "b", "c"]));
    let batch = RecordBatch::try_from_iter([("id", ids)].into_iter().chain(columns)).unwrap();
    Files::new(&[("e.csv", EDGES), ("n.parquet", &parquet(&batch))])
}

#[test]
fn typed_tables_keep_their_types_and_nulls() {
    let countries = Arc::new(StringArray::from(vec![Some("NA"), None, Some("DE")]));
    let days = Arc::new(Date32Array::from(vec![10, 20, 30]));
    let data = with_nodes(vec![("country", countries), ("born", days)])
        .read("edges=e.csv nodes=n.parquet");
    assert_eq!(features(&data), [[0.0, 1.0, -1.225], [0.0, 0.0, 0.0], [1.0, 0.0, 1.225]]);
    reports(&data, "column born: times");
}

#[test]
fn sparks_vectors_are_numbers_whether_dense_or_sparse() {
    let indices = ListArray::from_iter_primitive::<Int32Type, _, _>([
        None,
        Some(vec![Some(2)]),
        Some(vec![]),
    ]);
    let values =
        [vec![1.0, 0.0, 1.0], vec![1.0], vec![]].map(|row| Some(row.into_iter().map(Some)));
    let parts: Vec<(_, ArrayRef)> = vec![
        ("type", Arc::new(Int8Array::from(vec![1, 0, 0]))),
        ("size", Arc::new(Int32Array::from(vec![None, Some(3), Some(3)]))),
        ("indices", Arc::new(indices)),
        ("values", Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(values))),
    ];
    let files = with_nodes(vec![("features", Arc::new(StructArray::try_from(parts).unwrap()))]);
    assert_eq!(
        features(&files.read("edges=e.csv nodes=n.parquet")),
        [[1.0, 0.0, 1.0], [0.0, 0.0, 1.0], [0.0; 3]]
    );
}

#[test]
fn a_partitions_folder_gives_its_column() {
    let part = |from, to| parquet(&Table::new("src,dst", [json!([from, to])]).batch());
    let files = Files::new(&[
        ("e/kind=likes/part-0.parquet", part("a", "b")),
        ("e/kind=is%20in/part-0.parquet", part("b", "c")),
    ]);
    assert_eq!(edges(&files.read("edges=e relation=kind")), "a-likes>b b-is in>c");
}

#[test]
fn json_features_may_come_in_parts() {
    let files = Files::new(&[
        ("e.csv", EDGES),
        ("f/1.json", br#"{"a": [0], "c": [1, 2]}"#),
        ("f/2.json", br#"{"b": []}"#),
    ]);
    let data = files.read("edges=e.csv features=f");
    assert_eq!(
        (ids(&data).concat(), features(&data)),
        ("acb".into(), vec![vec![1.0, 0.0, 0.0], vec![0.0, 1.0, 1.0], vec![0.0; 3]])
    );
}

#[test]
fn a_workbook_of_several_sheets_needs_a_choice() {
    let sheet = |from, to| Table::new("src,dst", [json!([from, to])]).sheet();
    let files = Files::new(&[(
        "b.xlsx",
        workbook(&[
            ("2023", sheet("a", "b")),
            ("Later", sheet("b", "c")),
            ("People", people().sheet()),
        ]),
    )]);
    files.refuses(
        "edges=b.xlsx",
        "has several sheets: 2023, Later, People; choose one with --sheet",
    );
    files.refuses("edges=b.xlsx sheet=2025", "has no sheet `2025`");
    let data = files.read("edges=b.xlsx sheet=later,nodes=People");
    assert_eq!((edges(&data), ids(&data).concat()), ("b>c".into(), "abc".into()));
}

#[test]
fn an_encoding_is_named_and_never_guessed() {
    let files = Files::new(&[("e.csv", b"src,dst\nJos\xe9,\x80\n")]);
    files.refuses("edges=e.csv", "--encoding");
    files.refuses("edges=e.csv encoding=klingon", "--encoding does not know");
    for name in ["windows-1252", "cp1252", "latin_1"] {
        assert_eq!(edges(&files.read(&format!("edges=e.csv encoding={name}"))), "José>€");
    }
}

#[test]
fn a_graph_file_says_whether_it_is_directed() {
    let files = Files::new(&[
        (
            "g.graphml",
            r#"<graphml><graph edgedefault="undirected"><edge source="a&amp;" target="b"/><node id="a&amp;"/><node id="b"/></graph></graphml>"#,
        ),
        (
            "g.json",
            r#"{"directed": false, "nodes": [{"id": "a&"}, {"id": "b"}], "edges": [{"source": "a&", "target": "b"}]}"#,
        ),
    ]);
    for name in ["g.graphml", "g.json"] {
        assert_eq!(edges(&files.read(&format!("source={name}"))), "a&>b b>a&");
    }
}

#[test]
fn other_formats_are_refused_by_name_with_their_conversion() {
    for (name, bytes, message) in [
        ("g.gexf", &b"<?xml version='1.0'?><gexf></gexf>"[..], "read_gexf"),
        ("g.gml", b"graph [\n node [ id 1 ]\n]", "read_gml"),
        ("g.net", b"*Vertices 2\n1 a\n", "read_pajek"),
        ("g.mat", b"MATLAB 5.0 MAT-file\0\0", "loadmat"),
        ("g.bin", b"\x80\x04cos\nsystem\n", "a Python pickle"),
        ("g.db", b"SQLite format 3\0", "a SQLite database"),
    ] {
        Files::new(&[(name, bytes)]).refuses(&format!("edges={name}"), message);
    }
    let part = parquet(&people().batch());
    Files::new(&[("t/_delta_log/0.json", &b"{}"[..]), ("t/part-0.parquet", &part)])
        .refuses("edges=t", "Delta");
}

#[test]
fn xml_defines_no_entities_and_fetches_nothing() {
    let files = Files::new(&[("secret.txt", "hidden")]);
    let entity = format!(
        r#"<!DOCTYPE graphml [<!ENTITY e SYSTEM "file://{}">]>"#,
        files.path("secret.txt").display()
    );
    let graph = r#"<graphml><graph><node id="a"><data key="k">&e;</data></node><edge source="a" target="a"/></graph></graphml>"#;
    for (text, message) in
        [(entity + graph, "defines entities"), (graph.into(), "an entity of its own")]
    {
        std::fs::write(files.path("g.graphml"), text).unwrap();
        files.refuses("source=g.graphml", message);
    }
}

#[test]
fn what_expands_past_its_limit_is_refused() {
    // Frames that follow each other are one stream.
    let repeated = |start: &str, more: &str| {
        [
            compressed("zst", start.as_bytes()),
            compressed("zst", more.repeat((1 << 20) / more.len()).as_bytes()).repeat(300),
        ]
        .concat()
    };
    let mut book = workbook(&[("Sheet1", people().sheet())]);
    let entry = book.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    book[entry + 24..][..4].copy_from_slice(&2_000_000_000u32.to_le_bytes());
    let files = Files::new(&[
        ("g.graphml.zst", repeated("<graphml><graph>", "<node id='a'/>")),
        ("g.json.zst", repeated("[", r#"{"src": 1, "dst": 2}, "#)),
        ("g.xlsx", book),
    ]);
    for name in ["g.graphml.zst", "g.json.zst", "g.xlsx"] {
        files.refuses(&format!("edges={name}"), "expands beyond the limit of 256 MiB");
    }
}

#[test]
fn an_archive_of_parts_is_one_table() {
    let files = Files::new(&[
        ("e.csv", EDGES),
        (
            "e.zip",
            &zipped(&[
                ("e/part-0.csv", "src,dst\na,b\n"),
                ("e/part-1.csv", "src,dst\nb,c\n"),
                ("__MACOSX/._e", "x"),
            ]),
        ),
    ]);
    assert_eq!(files.outcome("edges=e.zip"), describe(&files.read("edges=e.csv")));
}

#[test]
fn damage_to_any_container_never_panics() {
    let cells = |row| {
        json!([
            (["a", "b", "c"][row]),
            format!("2024-0{}-13 10:30", row + 1),
            format!("${row}.5"),
            format!("{row} 0.5"),
            "train"
        ])
    };
    for (name, written) in
        Table::new("id,born,price,vector,split", (0..3).map(cells)).in_every_container("n")
    {
        let files = Files::new(&Vec::from_iter(
            written.iter().map(|(name, bytes)| (&**name, &bytes[..])).chain([("e.csv", EDGES)]),
        ));
        assert!(
            files.damage(&written[0].0, &format!("edges=e.csv nodes={name}"), 250) > 25,
            "{name}"
        );
    }
    let [nodes, keys] = people().graphml("node", &["id"]);
    for (name, text) in [
        (
            "g.graphml",
            format!(
                r#"<graphml>{keys}<graph edgedefault="directed">{nodes}<edge source="a" target="b" directed="false"/></graph></graphml>"#
            ),
        ),
        (
            "g.json",
            format!(
                r#"{{"directed": true, "nodes": [{}], "links": [{{"source": "a", "target": "b"}}]}}"#,
                people().objects().join(",")
            ),
        ),
        (
            "g.edgelist",
            "a b {'weight': 1.5, 'kind': 'x, \\'y'}\nb c {}\nc a {'at': [1, 2]}\n".into(),
        ),
        ("edge_index.csv", ",0,1,2,3,4\n0,0,1,2,3,4\n1,1,2,3,4,0\n".into()),
        ("train2id.txt", "3\n0 1 0\n1 2 1\n2 0 0\n".into()),
    ] {
        assert!(
            Files::new(&[(name, text)]).damage(name, &format!("edges={name}"), 800) > 80,
            "{name}"
        );
    }
}

#[test]
fn the_index_of_pandas_split_form_holds_the_ids() {
    let split = br#"{"columns": ["x"], "index": ["c", "a", "b"], "data": [[1.5], [2.5], [2.5]]}"#;
    let files = Files::new(&[("e.csv", EDGES), ("n.json", split)]);
    assert_eq!(ids(&files.read("edges=e.csv nodes=n.json")).concat(), "cab");
}

#[test]
fn edges_in_lists_of_json_are_read_or_refused_by_name() {
    let expected = "0>1 0>2 1>2 2>0 3>0";
    for text in [
        "[[0, 0, 1, 2, 3], [1, 2, 2, 0, 0]]",
        r#"{"edge_index": [[0, 0, 1, 2, 3], [1, 2, 2, 0, 0]]}"#,
        r#"{"0": [1, 2], "1": [2], "2": [0], "3": [0]}"#,
        r#"{"src": [0, 0, 1, 2, 3], "dst": [1, 2, 2, 0, 0]}"#,
    ] {
        assert_eq!(
            edges(&Files::new(&[("e.json", text)]).read("edges=e.json")),
            expected,
            "{text}"
        );
    }
    for text in [
        r#"{"nodes": [{"id": 0}], "adjacency": [[{"id": 0}]]}"#,
        r#"{"elements": {"nodes": [], "edges": []}}"#,
    ] {
        Files::new(&[("g.json", text)]).refuses("source=g.json", "networkx.node_link_data");
    }
}

#[test]
fn an_attribute_of_graphml_may_be_called_id() {
    let text = r#"<graphml><key id="k" for="node" attr.name="id" attr.type="double"/><graph edgedefault="directed">
        <node id="a"><data key="k">0.5</data></node><node id="b"><data key="k">2.5</data></node>
        <edge source="a" target="b"/></graph></graphml>"#;
    let data = Files::new(&[("g.graphml", text)]).read("source=g.graphml");
    assert_eq!((edges(&data), features(&data)), ("a>b".into(), vec![vec![-1.0], vec![1.0]]));
}
