//! Graphs with types of node and relations.

use nhop_formats::Notes;
use nhop_graph::{Dataset, Split, Storage};

use crate::support::{Files, describe, edges, features, id, npy};

const EDGES: &str = "0-author:writes:paper>0 0-author:writes:paper>1 1-paper:cites:paper>2";

/// A name, and the number of nodes and of features.
type Kind<'a> = (&'a str, usize, usize);

fn summary(data: &Dataset) -> (String, Vec<Kind<'_>>, [String; 3]) {
    let types = data.node_types().iter().map(|node_type| {
        (
            node_type.name(),
            node_type.range().len(),
            node_type.features().map_or(0, |table| table.width()),
        )
    });
    let splits = Split::ALL
        .map(|split| data.splits().nodes(split).iter().map(|&node| id(data, node)).collect());
    assert_eq!(data.labelled_type().name(), "paper");
    (edges(data), types.collect(), splits)
}

fn layouts() -> Files {
    let yaml = "graph:\n  nodes: [{type: author, num: 1}, {type: paper, num: 3}]\n  edges:\n  \
        - {type: 'author:writes:paper', format: csv, path: w.csv}\n  - {type: 'paper:cites:paper', format: csv, path: c.csv}\n\
        feature_data:\n- {domain: node, type: paper, name: feat, format: csv, path: x.csv}\n- {domain: node, type: paper, name: label, format: csv, path: y.csv}\n\
        tasks:\n- train_set: [{type: paper, data: [{name: seeds, format: csv, path: 0.csv}]}]\n  \
        validation_set: [{type: paper, data: [{name: seeds, format: csv, path: 1.csv}]}]\n  \
        test_set: [{type: paper, data: [{name: seeds, format: csv, path: 2.csv}]}]\n";
    let (writes, cites, x, y) = ("0,0\n0,1\n", "1,2\n", "1\n2\n6\n", "0\n1\n0\n");
    Files::new(&[
        ("ogb/raw/num-node-dict.csv.gz", "author,paper\n1,3\n"),
        ("ogb/raw/triplet-type-list.csv.gz", "author,writes,paper\npaper,cites,paper\n"),
        ("ogb/raw/relations/author___writes___paper/edge.csv.gz", writes),
        ("ogb/raw/relations/author___writes___paper/num-edge-list.csv.gz", "2\n"),
        ("ogb/raw/relations/paper___cites___paper/edge.csv.gz", cites),
        ("ogb/raw/relations/paper___cites___paper/num-edge-list.csv.gz", "1\n"),
        ("ogb/raw/node-feat/paper/node-feat.csv.gz", x),
        ("ogb/raw/node-label/paper/node-label.csv.gz", y),
        ("ogb/split/time/paper/train.csv.gz", "0\n"),
        ("ogb/split/time/paper/valid.csv.gz", "1\n"),
        ("ogb/split/time/paper/test.csv.gz", "2\n"),
        ("gb/metadata.yaml", yaml),
        ("gb/w.csv", writes),
        ("gb/c.csv", cites),
        ("gb/x.csv", x),
        ("gb/y.csv", y),
        ("gb/0.csv", "0\n"),
        ("gb/1.csv", "1\n"),
        ("gb/2.csv", "2\n"),
        ("authors.csv", "id\n0\n"),
        ("papers.csv", "id,x,y,part\n0,1,a,train\n1,2,b,valid\n2,6,a,test\n"),
        (
            "nodes.csv",
            "kind,id,x,y,part\nauthor,0,,,\npaper,0,1,a,train\npaper,1,2,b,valid\npaper,2,6,a,test\n",
        ),
        (
            "edges.csv",
            "s,a,how,t,b\nauthor,0,writes,paper,0\nauthor,0,writes,paper,1\npaper,1,cites,paper,2\n",
        ),
        ("none.csv", "src,dst\n"),
    ])
}

const FILES: &str = "edges=author:writes:paper=gb/w.csv,paper:cites:paper=gb/c.csv nodes=author=authors.csv,paper=papers.csv label=y split=part";
const COLUMNS: &str = "edges=edges.csv nodes=nodes.csv node-type=kind src-type=s dst-type=t relation=how label=y split=part";

#[test]
fn every_typed_layout_gives_the_same_graph() {
    let files = layouts();
    for flags in ["source=ogb", "source=gb", FILES, COLUMNS] {
        let data = files.read(flags);
        data.save_over(files.path("saved")).unwrap();
        assert_eq!(
            summary(&data),
            (
                EDGES.into(),
                vec![("author", 1, 0), ("paper", 3, 1)],
                ["0", "1", "2"].map(String::from)
            ),
            "{flags}"
        );
        assert_eq!(describe(&files.read("source=saved")), describe(&data));
    }
    files.refuses(
        "edges=edges.csv nodes=nodes.csv node-type=kind src=a dst=b",
        "edges.csv:2: more than one type has a node `0`",
    );
    for (name, flags) in [
        ("edges.csv", COLUMNS),
        ("nodes.csv", COLUMNS),
        ("gb/metadata.yaml", "source=gb"),
        ("gb/w.csv", "source=gb"),
    ] {
        assert!(files.damage(name, flags, 300) > 50, "{name}");
    }
}

#[test]
fn tomorrows_types_and_relations_keep_their_numbers() {
    let (files, flags) = (layouts(), "edges=paper:cites:paper=gb/c.csv nodes=paper=papers.csv");
    let today = files.read(&format!("{FILES} reverse-relations"));
    let tomorrow = files.import(flags).like(&Notes::of(&today).unwrap()).read().unwrap();
    assert_eq!(tomorrow.graph().relation_names(), today.graph().relation_names());
    assert_eq!(
        (edges(&tomorrow), tomorrow.node_types()[0].range().len()),
        ("1-paper:cites:paper>2 2-rev_paper:cites:paper>1".into(), 0)
    );
    crate::support::put(&files.path(""), "iris.csv", "s,src,t,dst\ns:A,1,s:B,2\n");
    let flags = "edges=iris.csv src-type=s dst-type=t";
    let notes = Notes::of(&files.read(flags)).unwrap();
    assert!(
        notes.encodes_as(&Notes::of(&files.import(flags).like(&notes).read().unwrap()).unwrap())
    );
    assert_eq!(
        files.read("edges=a:r:b=gb/w.csv,b:r:c=none.csv").graph().relation_names(),
        ["a:r:b", "b:r:c"]
    );
}

#[test]
fn mag240ms_authors_and_institutions_get_means_in_f16() {
    let pairs = |values: &[f64]| npy("<i8", false, &format!("2, {}", values.len() / 2), values);
    let files = Files::new(&[
        ("processed/paper/node_feat.npy", npy("<f2", false, "4, 1", &[1.0, 2.0, 6.0, 9.0])),
        ("processed/paper/node_label.npy", npy(">f8", false, "4,", &[0.0, 1.0, -1.0, f64::NAN])),
        (
            "processed/paper/node_year.npy",
            npy("<i8", false, "4,", &[2018.0, 2019.0, 2020.0, 1990.0]),
        ),
        ("processed/paper___cites___paper/edge_index.npy", pairs(&[1.0, 0.0])),
        (
            "processed/author___writes___paper/edge_index.npy",
            pairs(&[0.0, 0.0, 2.0, 0.0, 1.0, 2.0]),
        ),
        (
            "processed/author___affiliated_with___institution/edge_index.npy",
            pairs(&[0.0, 2.0, 0.0, 0.0]),
        ),
    ]);
    let data = files.read("source=");
    assert_eq!(features(&data).concat(), [1.0, 2.0, 6.0, 9.0, 1.5, 0.0, 6.0, 3.75]);
    assert!(
        data.node_types()
            .iter()
            .all(|node_type| node_type.features().unwrap().storage() == Storage::F16)
    );
    assert_eq!(
        (summary(&data).2, data.graph().relation_count()),
        (["0", "1", ""].map(String::from), 6)
    );
}

#[test]
fn a_value_that_f16_cannot_hold_is_refused() {
    let files = Files::new(&[
        ("e.csv", b"0,1\n".to_vec()),
        ("x.npy", npy("<f4", false, "2, 1", &[0.5, 65536.0])),
    ]);
    files.refuses(
        "edges=e.csv features=x.npy feature-type=f16",
        "feature 0 of node 1 is 65536, but must be within ±65504",
    );
    files.read("edges=e.csv features=x.npy feature-type=bf16").save(files.path("saved")).unwrap();
    let saved = files.read("source=saved");
    assert_eq!(
        (features(&saved).concat(), saved.features().unwrap().storage()),
        (vec![0.5, 65536.0], Storage::Bf16)
    );
}

#[test]
fn triples_and_rdf_give_relations_and_a_fifth_is_held_out() {
    let people = |range: std::ops::Range<u32>| {
        String::from_iter(
            range.map(|person| format!("{person}.0\tu:{person}\tu:group{}\r\n", person % 2)),
        )
    };
    let triples = String::from_iter(
        (0..12).map(|person| format!("<u:{person}> <u:name> \"A \\\"b\\\"\"@en .\n")),
    );
    let files = Files::new(&[
        ("kg/train.txt", "007\tlikes\t7\n7\thates\tx\n".into()),
        ("named.csv", "head,relation,tail\n007,likes,7\n7,hates,x\n".into()),
        ("rdf/graph.nt.gz", triples + "\n_:b <u:of> <u:group1> .\n"),
        ("rdf/trainingSet.tsv", format!("id\tperson\tlabel_group\r\n{}", people(0..10))),
        ("rdf/testSet.tsv", format!("id\tperson\tlabel_group\r\n{}", people(10..12))),
        ("bad.nt", "<u:a> <u:b> <u:c> .\n<u:a> oops .\n".into()),
    ]);
    ["source=kg", "edges=named.csv"]
        .iter()
        .for_each(|flags| assert_eq!(edges(&files.read(flags)), "007-likes>7 7-hates>x"));
    let sizes = |data: Dataset| Split::ALL.map(|split| data.splits().nodes(split).len());
    let data = files.read("source=rdf");
    assert!(
        edges(&data).starts_with("_:b-u:of>u:group1 u:0-u:name>\"A \\\"b\\\"\"@en"),
        "{}",
        edges(&data)
    );
    data.save(files.path("saved")).unwrap();
    assert_eq!((data.graph().node_count(), sizes(data)), (15, [8, 2, 2]));
    ["rdf", "saved"].iter().for_each(|source| {
        assert_eq!(sizes(files.read(&format!("source={source} no-validation"))), [10, 0, 2])
    });
    files.refuses("edges=bad.nt", "bad.nt:2:");
}
