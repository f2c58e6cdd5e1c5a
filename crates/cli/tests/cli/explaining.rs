//! `nhop explain`, and the columns in a report.

use std::collections::BTreeSet;
use std::fs;

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::link_data::{RATED, family, tastes};
use crate::request_data::{COLUMNS, people};
use crate::served::{Served, assert_same_rows, objects, predicted};
use crate::support::{
    SMALL_TABLES, Sandbox, TYPED_MODELS, draw, small_tables, table, trials, typed_graph,
};
use crate::timed_data::{SHOP, TIMED_EDGES, day, timed_tables};

pub fn trials() -> Vec<Trial> {
    trials![
        planted_motifs_and_the_deciding_column_are_found,
        effects_add_up_and_fidelity_is_what_the_tables_give,
        every_model_explains_what_it_predicts_under_the_tables_names,
        links_are_explained,
        an_example_in_time_is_explained_by_its_past_alone,
        the_server_explains_as_the_command_does_and_new_rows_too,
        the_page_keeps_ids_as_text_and_loads_nothing,
        what_cannot_be_explained_is_refused,
    ]
}

fn explained(sandbox: &Sandbox, flags: &str) -> Vec<Value> {
    sandbox.json(&format!("explain run {flags}"))["explanations"].as_array().unwrap().clone()
}

fn listed<'a>(explanation: &'a Value, key: &str) -> &'a [Value] {
    explanation[key].as_array().unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

pub fn ends(edge: &Value) -> [String; 2] {
    ["source", "target"].map(|end| edge[end].as_str().unwrap().into())
}

/// The ROC-AUC with which the importance of all edges of `explanations` tells those that are `marked`.
pub fn edge_auc(explanations: &[Value], is_marked: impl Fn([String; 2]) -> bool) -> f64 {
    let edges = explanations.iter().flat_map(|one| listed(one, "edges"));
    let (marked, others): (Vec<_>, Vec<_>) = edges.partition(|edge| is_marked(ends(edge)));
    let [marked, others] = [marked, others]
        .map(|edges| Vec::from_iter(edges.iter().map(|edge| number(&edge["importance"]))));
    let wins = marked.iter().map(|&one| {
        others
            .iter()
            .map(|&other| f64::from(one > other) + f64::from(one == other) / 2.0)
            .sum::<f64>()
    });
    wins.sum::<f64>() / (marked.len() * others.len()) as f64
}

/// Random trees of `n` nodes, each with a ring of `r` nodes hung on it. A graph is toxic if the ring's nodes are charged;
/// otherwise as many of the tree's are. The other columns are noise.
fn planted_motifs_and_the_deciding_column_are_found() {
    const TREE: u64 = 20;
    let (graphs, name) =
        (300, |node: u64| if node < TREE { format!("n{node}") } else { format!("r{node}") });
    let edge = |at: u64| {
        let (graph, node) = (at / 25, 1 + at % 25);
        let [from, to] = match node {
            ..=TREE => [node, draw(1, at, node)],
            25 => [TREE, 24],
            _ => [node, node - 1],
        };
        format!("g{graph},{},{}", name(from), name(to))
    };
    let node = |at: u64| {
        let (graph, node) = (at / 25, at % 25);
        let is_charged =
            if graph % 2 == 1 { node >= TREE } else { node < TREE && node % 4 == graph / 2 % 4 };
        format!(
            "g{graph},{},{}.5,{}.{},c{},{}.5",
            name(node),
            draw(2, at, 9),
            3 * u64::from(is_charged),
            1 + draw(3, at, 9),
            draw(4, at, 3),
            draw(5, at, 99)
        )
    };
    let sandbox = Sandbox::new()
        .file("edges.csv", table("graph,src,dst", 25 * graphs, edge))
        .file("nodes.csv", table("graph,id,mass,charge,colour,age", 25 * graphs, node))
        .file("labels.csv", table("graph,toxic", graphs, |graph| format!("g{graph},{}", graph % 2)))
        .file("toxic.txt", table("id", 40, |at| format!("g{}", 2 * at + 1)));
    let report = sandbox.json("train --edges edges.csv --nodes nodes.csv --labels labels.csv --graph graph --undirected --walk-encoding 0 --out run");
    assert!(number(&report["test"]) > 0.95, "{}", report["test"]);
    let all = explained(&sandbox, "--ids-file toxic.txt --top 100");
    let auc = edge_auc(&all, |ends| ends.iter().all(|end| end.starts_with('r')));
    assert!(auc >= 0.95, "{auc}");
    assert!(all.iter().all(|one| one["features"][0]["column"] == "charge"
        && number(&one["features"][0]["effect"]) > 0.0));
    let mean = |key: &str| {
        explained(&sandbox, "--ids-file toxic.txt --top 5")
            .iter()
            .map(|one| number(&one["fidelity"][key]))
            .sum::<f64>()
    };
    assert!(mean("top") > 2.0 * mean("random"));
    assert_eq!(sandbox.json("report run --out report.html")["columns"][0][0]["column"], "charge");
    assert!(
        fs::read_to_string(sandbox.path("report.html")).unwrap().contains("Columns that matter")
    );
    fs::remove_file(sandbox.path("nodes.csv")).unwrap();
    assert_eq!(sandbox.json("report run --out report.html")["columns"][0], Value::Null);
    assert!(fs::read_to_string(sandbox.path("report.html")).unwrap().contains("Not known: "));
}

fn effects_add_up_and_fidelity_is_what_the_tables_give() {
    let sandbox = small_tables();
    let train = |flags: &str| {
        sandbox.run(&format!("train {SMALL_TABLES} --hidden 8 --epochs 5 --robust-scaling=false {flags} --out run --force"), 0)
    };
    train("--model gcn --fanouts 3,3");
    let one = &explained(&sandbox, "--ids n4 --top 3")[0];
    let top = BTreeSet::from_iter(
        listed(one, "edges")
            .iter()
            .map(ends)
            .flat_map(|[a, b]| [format!("{a},{b}"), format!("{b},{a}")]),
    );
    let edges = fs::read_to_string(sandbox.path("edges.csv")).unwrap();
    fs::write(
        sandbox.path("fewer.csv"),
        Vec::from_iter(edges.lines().filter(|line| !top.contains(*line))).join("\n"),
    )
    .unwrap();
    let value = |flags: &str| {
        number(
            &explained(
                &sandbox,
                &format!("--ids n4 --class {} {flags}", one["prediction"].as_str().unwrap()),
            )[0]["explained"]["value"],
        )
    };
    let moved = (value("") - value("--edges fewer.csv --nodes nodes.csv")).abs();
    assert!(
        (moved - number(&one["fidelity"]["top"])).abs() < 1e-4 && moved > 1e-3,
        "{moved} {one}"
    );
    let other = &explained(
        &sandbox,
        &format!(
            "--ids n4 --top 3 --class {}",
            if one["prediction"] == "odd" { "even" } else { "odd" }
        ),
    )[0];
    assert!(
        (number(&one["edges"][0]["effect"]) + number(&other["edges"][0]["effect"])).abs() < 1e-5
    );

    // A sum of messages without any is that of no edges, so all effects together are the difference to that.
    train("--aggregator sum --fanouts 3,3 --norm none");
    let one = &explained(&sandbox, "--ids n4 --top 1000 --class odd")[0];
    fs::write(sandbox.path("none.csv"), "src,dst\nn1,n3\n").unwrap();
    let alone = &explained(&sandbox, "--ids n4 --class odd --edges none.csv --nodes nodes.csv")[0];
    let sum = |key| listed(one, "edges").iter().map(|edge| number(&edge[key])).sum::<f64>();
    let difference = number(&one["explained"]["value"]) - number(&alone["explained"]["value"]);
    assert!(
        (sum("effect") - difference).abs() < 0.05 * difference.abs()
            && (sum("importance") - 1.0).abs() < 1e-4,
        "{difference} {one}"
    );
    assert_eq!((listed(alone, "edges").len(), &alone["fidelity"]), (0, &Value::Null));
}

fn every_model_explains_what_it_predicts_under_the_tables_names() {
    let sandbox = people();
    let written = objects(&fs::read_to_string(sandbox.path("ties.csv")).unwrap());
    for (model, columns) in [
        (
            "--undirected --text-tokens --date-cycles --sparse-input",
            "age amount bio channel joined town",
        ),
        (
            "--model gat --heads 2 --edge-feats=false --text-tokens=false --input-projection",
            "age joined town",
        ),
        (
            "--model gatv2 --heads 2 --both-directions --weighted-messages --text-tokens=false --walk-encoding 2",
            "(random walks) age amount channel joined town",
        ),
    ] {
        sandbox.run(&format!("train --edges ties.csv --nodes people.csv --label kind {COLUMNS} --hidden 8 --epochs 2 --fanouts 3,3 {model} --out run --force"), 0);
        let all = explained(&sandbox, "--ids p0,p7 --top 1000");
        assert_same_rows(&all, &predicted(&sandbox, "--ids p0,p7"), model);
        let is_written = |[from, to]: [String; 2]| {
            written.iter().any(|row| row["who"] == from && row["whom"] == to)
        };
        let edges = listed(&all[0], "edges");
        assert!(edges.len() > 10 && edges.iter().map(ends).all(is_written), "{model}");
        assert!(edges.is_sorted_by(|a, b| number(&a["importance"]) >= number(&b["importance"])));
        let found = BTreeSet::from_iter(
            listed(&all[0], "features").iter().map(|row| row["column"].as_str().unwrap()),
        );
        assert_eq!(Vec::from_iter(found).join(" "), columns);
    }
    let sandbox = Sandbox::with(&typed_graph());
    for model in [0, 2, 4].map(|at| TYPED_MODELS[at]) {
        sandbox.run(
            &format!("train data --hidden 8 --epochs 1 --fanouts 2,2 {model} --out run --force"),
            0,
        );
        let all = explained(&sandbox, "--ids 3 --top 1000");
        assert_same_rows(&all, &predicted(&sandbox, "--ids 3"), model);
        let is_authors = |edge: &Value| {
            [&edge["source_type"], &edge["source"], &edge["relation"], &edge["target"]]
                == ["author", "3", "writes", "3"]
        };
        assert!(
            listed(&all[0], "edges").iter().any(|edge| is_authors(edge) && edge["effect"] != 0.0),
            "{model}"
        );
    }
}

fn links_are_explained() {
    let sandbox = tastes().file("pairs.csv", "user,item\nu1,i7\n");
    sandbox.run(&format!("train {RATED} --hidden 8 --epochs 3 --out run"), 0);
    let all = explained(&sandbox, "--ids u1 --to i7");
    assert_eq!(all, explained(&sandbox, "--pairs pairs.csv"));
    assert_same_rows(&all, &predicted(&sandbox, "--pairs pairs.csv"), "a pair");
    assert!(
        listed(&all[0], "edges")
            .iter()
            .map(ends)
            .all(|[from, to]| from.starts_with('u') && to.starts_with('i'))
    );
    let triples = family();
    triples.run(
        "train --edges triples.csv --task link --model rgcn --hidden 8 --epochs 1 --out run",
        0,
    );
    for to in ["", "--to e2"] {
        assert_eq!(
            explained(&triples, &format!("--ids e1 --link-relation knows {to}"))[0]["relation"],
            "knows"
        );
    }
    let best = explained(&sandbox, "--ids u1");
    assert_same_rows(&best, &predicted(&sandbox, "--ids u1 --top-k 1"), "the best link");
    assert!(number(&best[0]["fidelity"]["top"]) > number(&best[0]["fidelity"]["random"]));
}

fn an_example_in_time_is_explained_by_its_past_alone() {
    let sandbox = timed_tables()
        .file("pairs.csv", "src,dst,time,amount,channel\na1,a2,90,700.5,c1\n")
        .file("asked.csv", format!("customer_id,date\n2,{}\n", day(90)));
    sandbox.run(&format!("train {TIMED_EDGES} --hidden 8 --epochs 2 --out run"), 0);
    let all = explained(&sandbox, "--pairs pairs.csv --top 1000");
    assert_same_rows(&all, &predicted(&sandbox, "--pairs pairs.csv"), "an edge");
    let payments = fs::read_to_string(sandbox.path("payments.csv")).unwrap();
    let is_past = |edge: &Value| {
        let time = edge["time"].as_str().unwrap();
        payments.contains(&format!("\n{},{time},", ends(edge).join(",")))
            && time.parse::<u64>().unwrap() < 90
    };
    assert!(listed(&all[0], "edges").len() > 5 && listed(&all[0], "edges").iter().all(is_past));
    assert!(
        all[0]["features"][0]["column"] == "amount" && number(&all[0]["fidelity"]["top"]) > 0.0,
        "{}",
        all[0]["features"]
    );

    sandbox.run(&format!("train {SHOP} --hidden 8 --epochs 2 --out run --force"), 0);
    let all = explained(&sandbox, &format!("--ids 2 --at {} --top 1000", day(90)));
    assert_eq!(all, explained(&sandbox, "--examples asked.csv --top 1000"));
    assert_same_rows(&all, &predicted(&sandbox, "--examples asked.csv"), "a customer");
    assert!(listed(&all[0], "edges").iter().all(|edge| edge["source_type"] == "orders"));
    assert!(
        listed(&all[0], "features")
            .iter()
            .any(|row| row["table"] == "orders" && row["column"] == "total")
    );
}

fn the_server_explains_as_the_command_does_and_new_rows_too() {
    let sandbox =
        small_tables().file("new.csv", "src,dst\nx,n1\nn2,x\n").file("row.csv", "id,age\nx,70\n");
    sandbox.run(&format!("train {SMALL_TABLES} --hidden 8 --fanouts 3,3 --epochs 2 --out run"), 0);
    let server = Served::start(&sandbox, "run");
    let new = json!({ "ids": ["x"], "top": 4, "nodes": [{ "id": "x", "age": 70 }], "edges": objects("src,dst\nx,n1\nn2,x") });
    for (request, flags) in [
        (json!({ "ids": ["n4"], "top": 4 }), "--ids n4"),
        (new, "--ids x --add --edges new.csv --nodes row.csv"),
    ] {
        let (found, expected) = (
            &server.post("/explain", request).1["explanations"][0],
            &explained(&sandbox, &format!("{flags} --top 4"))[0],
        );
        let effects = |one: &Value, key| {
            Vec::from_iter(listed(one, key).iter().map(|row| json!({ "effect": row["effect"], "ends": row.get("source").map(|_| BTreeSet::from(ends(row))) })))
        };
        // An added row moves the means that features are held against, and a request's does not.
        ["edges", "features"][..1 + usize::from(!flags.contains("--add"))]
            .iter()
            .for_each(|key| assert_same_rows(&effects(found, key), &effects(expected, key), flags));
        assert_same_rows(&[found["fidelity"].clone()], &[expected["fidelity"].clone()], flags);
    }
    assert_eq!(server.post("/explain", json!({ "ids": vec!["n1"; 17] })).0, 422);
    assert_eq!(server.post("/explain", json!({ "ids": ["n1"], "class": "prime" })).0, 422);
}

fn the_page_keeps_ids_as_text_and_loads_nothing() {
    let (sandbox, id) = (small_tables(), "<img/src=//a.test/onerror=alert(1)>");
    for file in ["edges.csv", "nodes.csv"] {
        let text = fs::read_to_string(sandbox.path(file)).unwrap().replace("age", "</td><script>");
        fs::write(sandbox.path(file), text.replace("n59", id)).unwrap();
    }
    sandbox.run(&format!("train {SMALL_TABLES} --hidden 8 --fanouts 3,3 --epochs 2 --out run"), 0);
    let said = sandbox.run(&format!("explain run --ids {id},n2 --out why.html"), 0).0;
    assert!(said.starts_with(id) && said.contains("Without the top 10 of its"), "{said}");
    let page = fs::read_to_string(sandbox.path("why.html")).unwrap();
    assert!(
        page.contains("&lt;img/src")
            && page.contains("&lt;script&gt;")
            && page.matches("<svg").count() == 2
    );
    assert!(["<img", "<script", "<link", "href", "url("].iter().all(|text| !page.contains(text)));
    let widths = page
        .split("stroke-width=\"")
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap().parse::<f64>().unwrap());
    assert_eq!((widths.clone().fold(0.0, f64::max), widths.fold(9.0, f64::min)), (8.5, 1.0));
}

fn what_cannot_be_explained_is_refused() {
    let sandbox = small_tables();
    sandbox.run(&format!("train {SMALL_TABLES} --hidden 8 --fanouts 3,3 --epochs 1 --out run"), 0);
    for (flags, status, cause) in [
        ("", 2, "say what to explain"),
        ("--ids nobody", 2, "no node has the id `nobody`"),
        ("--ids n1 --to n2", 2, "are for a run on links"),
        ("--ids n1 --at 5", 2, "--at is for a run in time"),
        ("--ids n1 --class prime", 2, "only `even`, `odd`"),
        ("--ids n1 --max-edges 5", 1, "limit of 5 edges"),
        ("--ids n1 --out nodes.csv", 2, "nodes.csv"),
    ] {
        sandbox.refuses(&format!("explain run {flags}"), status, cause);
    }
}
