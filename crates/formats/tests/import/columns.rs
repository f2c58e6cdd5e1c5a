//! From columns to features, labels and splits.

use std::sync::Arc;

use nhop_formats::Notes;
use nhop_graph::{LabelKind, NodeId, Split, Storage};
use parquet::data_type::{DoubleType, FloatType, Int64Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::support::{Files, describe, features, ids};

const NODES: &str = "id,age,flag,city,tags,vector,part,y\n\
    a,10,TRUE,Rome,x|z,\"[1, 5]\",train,no\n\
    b,30,false,Oslo,z,\"[3, 5]\",train,yes\n\
    c,,TRUE,,,,Train,no\n\
    d,1020,false,Bern,w|x,\"[4, 10]\",test,yes\n\
    e,20,false,Oslo,z,\"[2, 5]\",test,\n";
const FLAGS: &str = "edges=e.csv nodes=n.csv label=y split-column=part no-validation";

fn files(nodes: &str) -> Files {
    Files::new(&[("e.csv", "src,dst\na,b\nb,f\n"), ("n.csv", nodes)])
}

#[test]
fn encoders_are_fitted_on_the_training_rows() {
    let data = files(NODES).read(FLAGS);
    // age and its blank; flag; Oslo, Rome; x, z; the vector and its blank.
    let expected = [
        [-1.0, 0.0, 1.0, 0.0, 1.0, 1.0, 1.0, -1.0, 0.0, 0.0],
        [1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0],
        [0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0],
        [100.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 2.0, 1.0, 0.0],
        [0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0],
        [0.0; 10],
    ];
    assert_eq!(features(&data), expected);
    assert_eq!(data.labels().unwrap().names(), ["no", "yes"]);
    assert_eq!(**data.splits().nodes(Split::Test), [NodeId::new(3)]);
    let notes = Notes::of(&data).unwrap();
    assert_eq!(notes.columns()[2], ("city".into(), "categorical, 2 values".into()));
    assert!(notes.remarks().join("\n").contains("1 nodes, such as `f`, appear only in edges"));
}

#[test]
fn tomorrows_tables_get_todays_encoders() {
    let notes = Notes::of(&files(NODES).read(FLAGS)).unwrap();
    let tomorrow =
        files("ID,new,vector,Tags,city,flag,age\nb,7,[3 5],z|q,Oslo,0,30\nnew,7,,,Lima,1,40\n");
    let data = tomorrow.import("edges=e.csv nodes=n.csv").like(&notes).read().unwrap();
    assert_eq!(features(&data)[0], features(&files(NODES).read(FLAGS))[1]);
    assert_eq!(features(&data)[1], [2.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0]);
    let lacking = files("id,age\na,1\n");
    let error = lacking.import("edges=e.csv nodes=n.csv").like(&notes).read().unwrap_err();
    assert!(error.to_string().contains("has no column `flag` for the model's features"));
}

#[test]
fn names_are_left_out_and_wide_lists_stay_sparse() {
    let rows = (0..3000).map(|row| {
        format!(
            "{},person {row},0{},t{}|t{}\n",
            ["a".into(), row.to_string()][row.min(1)],
            row % 3,
            row % 1500,
            row % 7
        )
    });
    let files = files(&format!("id,name,zip,tags\n{}", String::from_iter(rows)));
    let data = files.read("edges=e.csv nodes=n.csv");
    let guesses =
        Vec::from_iter(Notes::of(&data).unwrap().columns().into_iter().map(|column| column.1));
    assert_eq!(
        guesses,
        [
            "left out: names or free text, since few values repeat",
            "categorical, 3 values",
            "lists of categories, 1500 values"
        ]
    );
    assert_eq!(data.features().unwrap().storage(), Storage::Sparse);
    assert_eq!(files.read("edges=e.csv nodes=n.csv columns=zip").features().unwrap().width(), 3);
}

#[test]
fn labels_are_classes_sets_or_numbers() {
    for (cells, flags, kind, names, first) in [
        (["10", "-1", "9.0"], "", LabelKind::Class, "-1 9 10", &[2.0][..]),
        (["b|a", "c", "a"], "", LabelKind::MultiLabel, "a b c", &[1.0, 1.0, 0.0]),
        (["1.5", "NA", "2"], "", LabelKind::Regression, "y", &[1.5]),
        (["[0 1]", "[1 0]", "[1 1]"], "", LabelKind::MultiLabel, "y_0 y_1", &[0.0, 1.0]),
        (["3", "1", "2"], "label-kind=regression", LabelKind::Regression, "y", &[3.0]),
    ] {
        let [a, b, c] = cells;
        let data = files(&format!("id,y\na,{a}\nb,{b}\nc,{c}\n"))
            .read(&format!("edges=e.csv nodes=n.csv label=y {flags}"));
        let labels = data.labels().unwrap();
        assert_eq!(
            (labels.kind(), &*labels.names().join(" "), labels.row(NodeId::new(0))),
            (kind, names, first)
        );
    }
    files("id,y\na,1.5\nb,2.5\nc,oops\n")
        .refuses("edges=e.csv nodes=n.csv label=y", "n.csv:4: column 2 (y) holds `oops`");
}

#[test]
fn separate_files_are_joined_by_id() {
    let files = Files::new(&[
        ("e.csv", "src,dst\n1,2\n2,3\n"),
        ("n.csv", "id,u,page_type\n1,0,a\n2,1,b\n3,0,a\n"),
        ("x.csv", "id,v\n3,1\n1,1\n"),
        ("x.json", r#"{"3": [2, 2], "1": [0]}"#),
        ("y.csv", "id,name,page_type\n2,Bo,b\n1,Al,a\n"),
        ("pairs.csv", "1,5\n1,6\n2,5\n"),
        ("lists.txt", "1 5 6\n2 5\n"),
    ]);
    let data = files.read("edges=e.csv nodes=n.csv features=x.csv labels=y.csv");
    assert_eq!(features(&data), [[0.0, 1.0], [1.0, 0.0], [0.0, 1.0]]);
    assert_eq!(data.labels().unwrap().row(NodeId::new(1)), [1.0]);
    let data = files.read("edges=e.csv features=x.json");
    assert_eq!(
        (ids(&data).concat(), features(&data).concat()),
        ("312".into(), vec![0., 0., 1., 1., 0., 0., 0., 0., 0.])
    );
    assert_eq!(
        describe(&files.read("edges=e.csv labels=pairs.csv label-kind=multi-label")),
        files.outcome("edges=e.csv labels=lists.txt")
    );
    files.refuses("edges=e.csv labels=pairs.csv", "--label-kind multi-label");
    assert!(files.damage("x.json", "edges=e.csv features=x.json", 300) > 100);
}

#[test]
fn a_random_split_is_seeded_and_keeps_each_class_in_proportion() {
    let rows = String::from_iter((0..100).map(|row| format!("{row},{}\n", row % 10 == 0)));
    let files = files(&format!("id,y\na,\n{rows}"));
    let split =
        |seed| files.import("edges=e.csv nodes=n.csv label=y").split_seed(seed).read().unwrap();
    let data = split(0);
    let rare = |part| {
        data.splits()
            .nodes(part)
            .iter()
            .filter(|&&node| data.labels().unwrap().row(node) == [1.0])
            .count()
    };
    assert_eq!(
        Split::ALL.map(|part| (data.splits().nodes(part).len(), rare(part))),
        [(60, 6), (20, 2), (20, 2)]
    );
    assert!(describe(&data) == describe(&split(0)) && describe(&data) != describe(&split(1)));
}

#[test]
fn parquet_reads_as_the_same_table_in_csv() {
    let files = Files::new(&[
        ("e.csv", "1,9007199254740993\n"),
        ("n.csv", "id,x,v\n1,0.5,\"[1.5,2]\"\n9007199254740993,,\"[3,4]\"\n"),
    ]);
    let schema = "message m { required int64 id; optional double x; required group v (LIST) { repeated group list { required float element; } } }";
    let (file, schema) = (
        std::fs::File::create(files.path("n.parquet")).unwrap(),
        parse_message_type(schema).unwrap(),
    );
    let mut writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::default()).unwrap();
    let mut rows = writer.next_row_group().unwrap();
    macro_rules! column {
        ($type:ty, $values:expr, $defined:expr, $repeated:expr) => {
            let mut column = rows.next_column().unwrap().unwrap();
            column.typed::<$type>().write_batch($values, $defined, $repeated).unwrap();
            column.close().unwrap();
        };
    }
    column!(Int64Type, &[1, (1 << 53) + 1], None, None);
    column!(DoubleType, &[0.5], Some(&[1, 0]), None);
    column!(FloatType, &[1.5, 2.0, 3.0, 4.0], Some(&[1; 4]), Some(&[0, 1, 0, 1]));
    rows.close().unwrap();
    writer.close().unwrap();
    assert_eq!(
        files.outcome("edges=e.csv nodes=n.parquet"),
        describe(&files.read("edges=e.csv nodes=n.csv"))
    );
}
