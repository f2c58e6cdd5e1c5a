//! One random graph gives the same data set in every container and layout, whatever the habits of who saved it.

use nhop_graph::Dataset;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::support::{Files, describe, edges, npy, npz};
use crate::writers::{Table, Written, text, workbook, zipped};

const SPLITS: [&str; 3] = ["train", "valid", "test"];

/// Edges `src,dst`, and nodes `id,age,city,label,split`.
#[derive(Clone, Debug)]
struct Graph {
    edges: Table,
    nodes: Table,
}

/// The ids are numbers in no order, text, or if `is_numbered` may be the rows' numbers.
fn graphs(is_numbered: bool) -> impl Strategy<Value = Graph> {
    let node = (prop::option::weighted(0.9, 1..900), 0..3usize, 0..2usize);
    let pairs = prop::collection::vec(any::<[prop::sample::Index; 2]>(), 12..40);
    (prop::collection::vec(node, 12..30), pairs, any::<bool>()).prop_map(
        move |(nodes, pairs, is_text)| {
            let id = |row: usize| match 1000 + row * 37 % 101 {
                _ if is_numbered => json!(row),
                number if is_text => json!(format!("né{number}")),
                number => json!(number),
            };
            let rows = nodes.iter().enumerate().map(|(row, &(age, city, label))| {
                let age = age.or((row == 0).then_some(7)).map(|age| f64::from(age) + 0.25);
                json!([
                    id(row),
                    age,
                    (["Rome", "Oslo", "Köln"][city]),
                    (["no", "yes"][if row < 2 { row } else { label }]),
                    SPLITS[row % 3]
                ])
            });
            let pairs = pairs.iter().map(|pair| json!(pair.map(|end| id(end.index(nodes.len())))));
            Graph {
                edges: Table::new("src,dst", pairs),
                nodes: Table::new("id,age,city,label,split", rows),
            }
        },
    )
}

fn file(name: &str, bytes: impl Into<Vec<u8>>) -> (String, Vec<u8>) {
    (name.into(), bytes.into())
}

#[track_caller]
fn read(written: &Written, flags: &str) -> Dataset {
    Files::new(&Vec::from_iter(written.iter().map(|(name, bytes)| (&**name, bytes)))).read(flags)
}

impl Graph {
    fn as_csv(&self) -> Written {
        vec![
            file("edges.csv", self.edges.delimited(",")),
            file("nodes.csv", self.nodes.delimited(",")),
        ]
    }

    fn expected(&self) -> Dataset {
        read(&self.as_csv(), "edges=edges.csv nodes=nodes.csv label=label split-column=split")
    }

    /// The same graph with other columns, which no flag is to explain.
    fn with_habits(&self) -> Vec<Self> {
        let Self { edges, nodes } = self.clone();
        let mask = |split: &'static str| move |_, row: &[Value]| json!(u8::from(row[4] == split));
        let masks = SPLITS.iter().fold(nodes.clone(), |table, split| {
            table.with_column(5, &format!("{split}_mask"), mask(split))
        });
        let last = |table: &Table, name| {
            table
                .clone()
                .with_column(table.names.len(), name, |_, row| row[0].clone())
                .without_column(0)
        };
        let number = |row: usize, _: &[Value]| json!(row);
        let of_edges = [
            edges.with_names("From Node,To Node"),
            edges.with_names("txId1,txId2"),
            last(&edges, "src"),
            edges.clone().with_column(0, "Unnamed: 0", number),
            edges
                .with_names("payer,payee")
                .with_column(0, "transaction", |row, _| json!(format!("t{row}"))),
            edges
                .with_names("a,b")
                .with_column(0, "when", |row, _| json!(format!("2024-03-{:02}", 1 + row % 28))),
        ];
        let of_nodes = [
            masks.without_column(4),
            last(&nodes, "id"),
            nodes.clone().with_column(0, "index", number),
        ];
        let of_edges = of_edges.into_iter().map(|edges| Self { edges, ..self.clone() });
        of_edges.chain(of_nodes.into_iter().map(|nodes| Self { nodes, ..self.clone() })).collect()
    }

    /// The layouts that hold both tables, and the source in each.
    fn in_every_layout(&self) -> Vec<(&str, Written)> {
        let Self { edges, nodes } = self;
        let [[node_rows, node_keys], [edge_rows, edge_keys]] =
            [nodes.graphml("node", &["id"]), edges.graphml("edge", &["source", "target"])];
        let graphml = format!(
            r#"<graphml>{node_keys}{edge_keys}<graph edgedefault="directed">{node_rows}{edge_rows}</graph></graphml>"#
        );
        let node_link = format!(
            r#"{{"directed": true, "graph": {{}}, "nodes": [{}], "links": [{}]}}"#,
            nodes.objects().join(", "),
            edges.with_names("source,target").objects().join(", ")
        );
        let csv = |name, table: &Table, names| file(name, table.with_names(names).delimited(","));
        let meta =
            "dataset_name: g\nedge_data:\n- file_name: a.csv\nnode_data:\n- file_name: b.csv\n";
        vec![
            ("g.graphml", vec![file("g.graphml", graphml)]),
            ("g.json", vec![file("g.json", node_link)]),
            (
                "g.xlsx",
                vec![file(
                    "g.xlsx",
                    workbook(&[("Nodes", nodes.sheet()), ("Edges", edges.sheet())]),
                )],
            ),
            ("g.zip", vec![file("g.zip", zipped(&self.as_csv()))]),
            ("", self.as_csv()),
            (
                "",
                self.as_csv()
                    .into_iter()
                    .map(|(name, bytes)| (format!("raw/{name}"), bytes))
                    .collect(),
            ),
            (
                "",
                vec![
                    file("meta.yaml", meta),
                    csv("a.csv", edges, "src_id,dst_id"),
                    csv("b.csv", nodes, "node_id,age,city,label,split"),
                ],
            ),
            (
                "",
                vec![
                    csv("a.csv", edges, ":START_ID,:END_ID"),
                    csv("b.csv", nodes, "key:ID,age:float,city,label,split"),
                ],
            ),
        ]
    }

    /// The forms of edges whose ends are the numbers of rows.
    fn numbered_edges(&self) -> Written {
        let (rows, count, nodes) = (&self.edges.rows, self.edges.rows.len(), self.nodes.rows.len());
        let end = |end: usize| Vec::from_iter(rows.iter().map(|row| row[end].as_f64().unwrap()));
        let line = |end: usize| Vec::from_iter(rows.iter().map(|row| text(&row[end]))).join(",");
        let lists = (0..nodes).map(|node| {
            let after = rows.iter().filter(|row| row[0] == node).map(|row| format!(" {}", row[1]));
            format!("{node}{}\n", String::from_iter(after))
        });
        let vector = |values: &[f64]| npy("<i4", false, &format!("{},", values.len()), values);
        let coo = [
            ("row", vector(&end(0))),
            ("col", vector(&end(1))),
            ("data", vector(&vec![1.0; count])),
            ("shape", vector(&[nodes as f64; 2])),
        ];
        vec![
            file("edge_index.csv", format!("{}\n{}\n", line(0), line(1))),
            file(
                "edge_index.npy",
                npy("<i8", false, &format!("2, {count}"), &[end(0), end(1)].concat()),
            ),
            file("g.adjlist", String::from_iter(lists)),
            file(
                "g.edgelist",
                String::from_iter(rows.iter().map(|row| format!("{} {} {{}}\n", row[0], row[1]))),
            ),
            file(
                "floats.txt",
                String::from_iter(rows.iter().map(|row| format!("{}.0 {}.0\n", row[0], row[1]))),
            ),
            file("coo.npz", npz(&coo)),
        ]
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, cases: 12, max_shrink_iters: 0, ..Default::default() })]

    #[test]
    fn every_container_and_habit_gives_the_same_data_set(graph in graphs(false), turn in 0..64usize) {
        let expected = describe(&graph.expected());
        for saved in graph.with_habits().iter().chain([&graph]) {
            let nodes = saved.nodes.in_every_container("n").into_iter().cycle().skip(turn);
            for ((edges, of_edges), (nodes, of_nodes)) in saved.edges.in_every_container("e").into_iter().zip(nodes) {
                let flags = format!("edges={edges} nodes={nodes} label=label");
                let found = describe(&read(&[of_edges, of_nodes].concat(), &flags));
                prop_assert_eq!(&found, &expected, "{} {:?} {:?}", flags, saved.edges.names, saved.nodes.names);
            }
        }
    }

    #[test]
    fn every_layout_gives_the_same_data_set(graph in graphs(false)) {
        let expected = describe(&graph.expected());
        for (source, written) in graph.in_every_layout() {
            let found = describe(&read(&written, &format!("source={source} label=label")));
            prop_assert_eq!(&found, &expected, "{}", written[0].0);
        }
    }

    #[test]
    fn every_form_of_numbered_edges_gives_the_same_graph(graph in graphs(true)) {
        let expected = edges(&graph.expected());
        for written in graph.numbered_edges() {
            let flags = format!("edges={} nodes=nodes.csv label=label", written.0);
            prop_assert_eq!(&edges(&read(&[graph.as_csv(), vec![written]].concat(), &flags)), &expected, "{}", flags);
        }
    }
}
