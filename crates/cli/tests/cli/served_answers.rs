//! What `nhop serve` answers equals what `nhop predict` makes of the tables with a request's rows in them.

use std::collections::BTreeSet;
use std::{fs, thread};

use libtest_mimic::Trial;
use nhop_graph::Features;
use serde_json::{Value, json};

use crate::link_data::{RATED, family, tastes};
use crate::request_data::{COLUMNS, amendment, people, serves_what_the_tables_predict};
use crate::served::{Served, amend, assert_same_rows, objects, predicted};
use crate::support::{Sandbox, assert_close, draw, graph_with_seeds, table, trials};
use crate::timed_data::{
    ACCOUNT_TABLE, END, PAYMENTS, SHOP, TIMED_EDGES, TIMED_LINKS, day, timed_tables,
};

/// Between them, every layer and every kind of input, and each way to read an edge.
const MODELS: [&str; 16] = [
    "--undirected --fanouts 3,3,3",
    "--fanouts 3,3 --text-tokens --date-cycles --robust-scaling --input-projection --norm layer --residual --head-layers 1",
    "--undirected --model gcn --fanouts 3,3,3",
    "--model gcn --weighted-messages --fanouts 3,3",
    "--undirected --model gcn --weighted --fanouts 2,2",
    "--undirected --model gat --heads 2 --edge-feats=false --fanouts 3,3 --feature-type f16",
    "--model gatv2 --heads 2 --both-directions --fanouts 3,3",
    "--undirected --model gin --norm batch --jumping-knowledge --fanouts 3,3,3,3",
    "--aggregator pool --edge-feats=false --sparse-input --fanouts 3,3",
    "--undirected --weighted --fanouts 0,2,2",
    "--model rgcn --edge-feats=false --reverse-relations --fanouts 3,3",
    "--model rgat --heads 2 --edge-feats=false --undirected --fanouts 3,3",
    "--model mlp",
    "--undirected --whole-graph --fanouts -1,-1",
    "--undirected --walk-encoding 1 --robust-scaling --fanouts 3,3",
    "--walk-encoding 1 --reverse-relations --sparse-input --fanouts 3,3",
];

pub fn trials() -> Vec<Trial> {
    let of_model = |(index, model): (u64, &'static str)| {
        Trial::test(format!("a served answer is that of the amended tables: {model}"), move || {
            serves_what_the_tables_predict(&people(), model, "", 1 + 2 * index..3 + 2 * index);
            Ok(())
        })
    };
    let others = trials![
        requests_that_are_batched_see_nothing_of_each_other,
        typed_rows_find_their_types_and_relations,
        features_that_came_as_arrays_are_given_as_lists,
        links_are_scored_and_listed_under_new_edges,
        a_new_user_is_given_recommendations,
        stored_and_new_graphs_are_predicted,
        examples_in_time_see_a_requests_events,
        edges_without_times_are_labelled,
        new_rows_of_a_database_follow_their_keys,
        a_few_ids_are_predicted_from_their_own_neighbourhood,
        examples_go_by_their_own_tables_headings,
        a_column_called_type_is_no_type_and_whole_floats_are_ids,
        codes_are_given_as_their_array_has_them,
    ];
    (0..).zip(MODELS).map(of_model).chain(others).collect()
}

fn ids(rows: &[Value]) -> Value {
    rows.iter().map(|row| row["id"].clone()).collect()
}

fn requests_that_are_batched_see_nothing_of_each_other() {
    let sandbox = people();
    sandbox.run(&format!("train --edges ties.csv --nodes people.csv --label kind {COLUMNS} --undirected --model gcn --hidden 8 --epochs 2 --out run"), 0);
    let server = Served::start(&sandbox, "run");
    let request = |version| {
        let mut request = if version == 0 { json!({}) } else { amendment(&sandbox, version) };
        request["ids"] = json!(["p0", "p1", "p30"]);
        (server.predict(&request), request)
    };
    let alone = Vec::from_iter((0..8).map(request));
    assert!(alone[1..].iter().all(|other| other.0 != alone[0].0));
    thread::scope(|scope| {
        for (expected, request) in &alone {
            scope.spawn(|| {
                for _ in 0..40 {
                    assert_same_rows(&server.predict(request), expected, "together");
                    server.refuses(json!({ "ids": ["p90"] }), 422, "no node has the id `p90`");
                }
            });
        }
    });
    assert!(server.metric("nhop_batch_size_sum") > server.metric("nhop_batch_size_count"));
}

fn typed_rows_find_their_types_and_relations() {
    let paper = |at| format!("{at},{}.5,k{}", draw(1, at, 20), at % 2);
    let pair = |stream, bounds: [u64; 2]| {
        move |at| format!("{},{}", draw(stream, at, bounds[0]), draw(stream + 1, at, bounds[1]))
    };
    let sandbox = Sandbox::new()
        .file("papers.csv", table("paper_id,year,topic", 40, paper))
        .file(
            "authors.csv",
            table("author_id,height,town", 20, |at| format!("{at},{at}.5,t{}", at % 3)),
        )
        .file("writes.csv", table("author_id,paper_id", 70, pair(2, [20, 40])))
        .file("cites.csv", table("src,dst", 60, pair(4, [40, 40])));
    let tables = |suffix: &str| {
        format!(
            "--nodes paper=papers{suffix}.csv --nodes author=authors{suffix}.csv --edges author:writes:paper=writes{suffix}.csv --edges paper:cites:paper=cites{suffix}.csv"
        )
    };
    sandbox.run(
        &format!("train {} --label topic --model rgcn --hidden 8 --epochs 2 --out run", tables("")),
        0,
    );
    let new = [
        ("papers", "paper_id,year,topic\n40,3.5,"),
        ("authors", "author_id,height,town\n20,1.5,t1\n3,0.5,t2"),
        ("writes", "author_id,paper_id\n20,40\n3,40\n20,7"),
        ("cites", "src,dst\n40,3"),
    ];
    for (at, (name, rows)) in new.into_iter().enumerate() {
        amend(&sandbox, [&format!("{name}.csv"), &format!("{name}2.csv")], rows, at < 2);
    }
    let (expected, rows, server) = (
        predicted(&sandbox, &tables("2")),
        new.map(|table| objects(table.1)),
        Served::start(&sandbox, "run"),
    );
    let request =
        json!({ "ids": ids(&expected), "nodes": rows[..2].concat(), "edges": rows[2..].concat() });
    assert_same_rows(&server.predict(&request), &expected, "typed");
    server.refuses(
        json!({ "ids": [1], "edges": [{ "source": 1, "target": 2 }] }),
        422,
        "could be in several relations",
    );
    server.refuses(json!({ "ids": [1], "nodes": [{ "id": 77 }] }), 422, "does not show its type");
    let [named, headed] = [
        json!({ "source": 1, "target": 2, "relation": "writes" }),
        json!({ "paper_id": 2, "author_id": 1 }),
    ];
    let [named, headed] =
        [named, headed].map(|edge| server.predict(&json!({ "ids": [2], "edges": [edge] })));
    assert!(named == headed && named != server.predict(&json!({ "ids": [2] })));
}

fn features_that_came_as_arrays_are_given_as_lists() {
    let data = graph_with_seeds(50);
    let (sandbox, node) = (Sandbox::with(&data), nhop_graph::NodeId::new(7));
    sandbox.run("train data --fanouts 3 --hidden 8 --epochs 2 --out run", 0);
    let (server, features) =
        (Served::start(&sandbox, "run"), &data.features().unwrap().values().unwrap()[140..160]);
    let edges = data
        .graph()
        .in_neighbors(node)
        .unwrap()
        .iter()
        .map(|source| json!({ "src": source.get(), "dst": "twin" }));
    let twin = json!({ "ids": ["twin"], "nodes": [{ "id": "twin", "features": features }], "edges": Value::from_iter(edges) });
    let mut expected = predicted(&sandbox, "--ids 7");
    expected[0]["id"] = "twin".into();
    assert_same_rows(&server.predict(&twin), &expected, "arrays");
    server.refuses(
        json!({ "ids": [1], "nodes": [{ "id": "new", "features": [1, 2] }] }),
        422,
        "a list of 20 finite numbers",
    );
    server.refuses(
        json!({ "ids": ["new"], "nodes": [{ "id": "new", "features": vec![1e300; 20] }] }),
        422,
        "finite",
    );
}

/// Holds the scores of `pairs`, and the lists of their first ends, to those that `nhop predict` has on `tables`.
fn assert_same_links(
    sandbox: &Sandbox,
    (tables, list_flags): (&str, &str),
    mut request: Value,
    pairs: &str,
) {
    fs::write(sandbox.path("pairs.csv"), pairs).unwrap();
    let (server, scores) =
        (Served::start(sandbox, "run"), predicted(sandbox, &format!("{tables} --pairs pairs.csv")));
    request["pairs"] = objects(pairs).into();
    assert_same_rows(&server.predict(&request), &scores, tables);
    let sources = Vec::from_iter(scores.iter().map(|row| row["id"].as_str().unwrap()));
    (request["pairs"], request["ids"], request["top_k"]) = (Value::Null, json!(sources), json!(4));
    if let Some((_, relation)) = list_flags.split_once(' ') {
        request["relation"] = relation.into();
    }
    let lists =
        predicted(sandbox, &format!("{tables} --ids {} --top-k 4 {list_flags}", sources.join(",")));
    assert_same_rows(&server.predict(&request), &lists, tables);
}

fn links_are_scored_and_listed_under_new_edges() {
    let sandbox = people();
    for (version, model) in [(3, "--undirected --score mlp"), (5, "--score bilinear --model gcn")] {
        sandbox.run(&format!("train --edges ties.csv --nodes people.csv --src who --dst whom --task link --hidden 8 --epochs 2 --fanouts 3,3 {model} --out run --force"), 0);
        let tables = ("--edges ties2.csv --nodes people2.csv", "");
        assert_same_links(
            &sandbox,
            tables,
            amendment(&sandbox, version),
            "src,dst\np90,p0\np0,p90\np5,p5\np41,p17\n",
        );
    }
    let (sandbox, new) = (family(), "head,relation,tail\ne1,knows,e7\ne2,parent_of,e1");
    sandbox.run(
        "train --edges triples.csv --task link --model rgcn --hidden 8 --epochs 2 --out run",
        0,
    );
    amend(&sandbox, ["triples.csv", "triples2.csv"], new, false);
    let pairs = "head,relation,tail\ne1,knows,e3\ne4,parent_of,e1\n";
    assert_same_links(
        &sandbox,
        ("--edges triples2.csv", "--link-relation knows"),
        json!({ "edges": objects(new) }),
        pairs,
    );
}

fn a_new_user_is_given_recommendations() {
    let (sandbox, new) = (tastes(), "user,item,time\nnew,i1,5\nnew,i5,5\nu3,i2,5\nnew,fresh,5");
    sandbox
        .run(&format!("train {RATED} --hidden 8 --epochs 2 --popularity-prior 0.5 --out run"), 0);
    amend(&sandbox, ["ratings.csv", "ratings2.csv"], new, false);
    assert_same_links(
        &sandbox,
        ("--edges ratings2.csv", ""),
        json!({ "edges": objects(new) }),
        "user,item\nnew,i9\nu3,fresh\nu8,i1\n",
    );
    let (_, answer) = Served::start(&sandbox, "run")
        .post("/predict", json!({ "ids": ["stranger", "u1"], "top_k": 3 }));
    assert_same_rows(
        answer["predictions"].as_array().unwrap(),
        &predicted(&sandbox, "--ids stranger,u1 --top-k 3"),
        "unknown",
    );
    assert!(answer["warnings"][0].as_str().unwrap().contains("stranger"));
}

fn stored_and_new_graphs_are_predicted() {
    let bond = |at| format!("m{},a{},a{},{}", at / 5, at % 5, draw(1, at, 5), 1 + draw(2, at, 2));
    let sandbox = Sandbox::new()
        .file("bonds.csv", table("molecule,one,other,order", 150, bond))
        .file(
            "atoms.csv",
            table("molecule,atom,mass", 150, |at| {
                format!("m{},a{},{}.5", at / 5, at % 5, draw(3, at, 30))
            }),
        )
        .file("labels.csv", table("molecule,toxic", 30, |at| format!("m{at},{}", at % 2)));
    let (bonds, atoms) = (
        "molecule,one,other,order\nx,a,b,1\nx,b,c,2\nx,c,a,1\ny,a,b,1",
        "molecule,atom,mass\nx,a,1.5\nx,b,9\nx,c,4\ny,a,3\ny,b,3\ny,c,8",
    );
    amend(&sandbox, ["bonds.csv", "bonds2.csv"], bonds, false);
    amend(&sandbox, ["atoms.csv", "atoms2.csv"], atoms, false);
    for (nodes, model) in [
        ("--nodes atoms{}.csv --id atom", "--virtual-node --walk-encoding 3"),
        ("", "--model gcn --walk-encoding 0"),
    ] {
        let tables = |suffix| format!("--edges bonds{suffix}.csv {}", nodes.replace("{}", suffix));
        let flags = "--labels labels.csv --graph molecule --src one --dst other --edge-features order --undirected";
        sandbox.run(
            &format!(
                "train {} {flags} --hidden 8 --epochs 2 {model} --out run --force",
                tables("")
            ),
            0,
        );
        let (server, expected) = (
            Served::start(&sandbox, "run"),
            predicted(&sandbox, &format!("{} --ids m4,x,y", tables("2"))),
        );
        let mut request = json!({ "ids": ["m4", "x", "y"], "edges": objects(bonds), "nodes": objects(atoms)[..6 * usize::from(!nodes.is_empty())] });
        assert_same_rows(&server.predict(&request), &expected, model);
        request["ids"] = Value::Null;
        assert_same_rows(&server.predict(&request), &expected[1..], model);
    }
}

fn examples_in_time_see_a_requests_events() {
    let (sandbox, times) = (timed_tables(), [30, 120, END + 5, END + 9]);
    let payments = table(PAYMENTS.header, 12, |at| (PAYMENTS.row)(at, times[at as usize % 4], 1))
        + "a24,a3,100,4.25,c0,1,0.5\n";
    let accounts = table(ACCOUNT_TABLE.header, 1, |_| (ACCOUNT_TABLE.row)(24, 90, 1));
    amend(&sandbox, ["payments.csv", "payments2.csv"], &payments, false);
    amend(&sandbox, ["accounts.csv", "accounts2.csv"], &accounts, true);
    let pairs = table("src,dst,time,amount,channel", 9, |at| {
        format!("a{},a{},{},7.5,c1", 24 - at, at, [60, 150, END + 7][at as usize % 3])
    });
    let (sandbox, untimed) =
        (sandbox.file("pairs.csv", &pairs), "src,dst,amount,channel\na24,a3,1.5,c0\n");
    let (sandbox, both) =
        (sandbox.file("untimed.csv", untimed), "--edges payments2.csv --nodes accounts2.csv");
    for (data, model, tables) in [
        (TIMED_EDGES, "--fanouts 4,3", both),
        (TIMED_EDGES, "--past uniform --fanouts 3,2 --model gat --heads 2 --undirected", both),
        (TIMED_LINKS, "--edge-features amount", "--edges payments2.csv"),
    ] {
        sandbox.run(&format!("train {data} --hidden 8 --epochs 1 {model} --out run --force"), 0);
        let (server, nodes) = (
            Served::start(&sandbox, "run"),
            objects(&accounts)[..usize::from(tables == both)].to_vec(),
        );
        assert_same_rows(
            &server.predict(&json!({ "pairs": objects(&pairs) })),
            &predicted(&sandbox, "--pairs pairs.csv"),
            model,
        );
        for (file, asked) in [("pairs.csv", &*pairs), ("untimed.csv", untimed)] {
            let request =
                json!({ "pairs": objects(asked), "edges": objects(&payments), "nodes": nodes });
            assert_same_rows(
                &server.predict(&request),
                &predicted(&sandbox, &format!("{tables} --pairs {file}")),
                model,
            );
        }
        server.refuses(
            json!({ "pairs": objects(untimed), "edges": objects(untimed) }),
            422,
            "has no `time`",
        );
    }
    sandbox.run("train --edges payments.csv --nodes accounts.csv --time time --label risk --hidden 8 --epochs 1 --out run --force", 0);
    let expected = predicted(&sandbox, both);
    let request =
        json!({ "ids": ids(&expected), "edges": objects(&payments), "nodes": objects(&accounts) });
    assert_same_rows(&Served::start(&sandbox, "run").predict(&request), &expected, "nodes in time");
}

fn edges_without_times_are_labelled() {
    let pairs = "src,dst,channel\na1,a2,c0\na7,a3,c1\nnobody,a3,c1\n";
    let sandbox = timed_tables().file("pairs.csv", pairs);
    sandbox.run("train --edges payments.csv --edge-label fee --relation channel --hidden 8 --epochs 1 --out run", 0);
    let (server, mut request) =
        (Served::start(&sandbox, "run"), json!({ "pairs": objects(pairs) }));
    let before = server.predict(&request);
    assert_same_rows(&before, &predicted(&sandbox, "--pairs pairs.csv"), "labelled edges");
    request["edges"] = json!([{ "src": "a1", "dst": "a9", "channel": "c0", "fee": 900 }]);
    assert_ne!(server.predict(&request)[0], before[0]);
    request["edges"][0]["dst"] = "a2".into();
    server.refuses(request, 422, "would see itself");
}

fn new_rows_of_a_database_follow_their_keys() {
    let examples = format!("customer_id,date\n30,{0}\n2,{0}\n2,{1}\n", day(END + 9), day(50));
    let sandbox = timed_tables().file("asked.csv", &examples);
    sandbox.run(&format!("train {SHOP} --hidden 8 --epochs 1 --out run"), 0);
    let server = Served::start(&sandbox, "run");
    let customers = format!("customer_id,created,age,town\n30,{},33,t1", day(END));
    let orders = format!(
        "order_id,customer_id,product_id,created,total\n300,30,1,{0},9.5\n301,2,,{0},70.5",
        day(END + 2)
    );
    amend(&sandbox, ["shop/customers.csv"; 2], &customers, true);
    amend(&sandbox, ["shop/orders.csv"; 2], &orders, true);
    let rows = [objects(&customers), objects(&orders)].concat();
    let mut request = json!({ "examples": objects(&examples), "nodes": rows });
    assert_same_rows(
        &server.predict(&request),
        &predicted(&sandbox, "--examples asked.csv"),
        "a database",
    );
    request["nodes"] = objects(&orders).into();
    server.refuses(request, 422, "no row of customers");
}

fn a_few_ids_are_predicted_from_their_own_neighbourhood() {
    let node = |at| {
        format!(
            "{at},{}.5,{},{}",
            draw(1, at, 50).pow(2),
            Vec::from_iter((0..8).map(|word| format!("w{}", draw(at, word, 40)))).join(" "),
            at % 2
        )
    };
    let sandbox = Sandbox::new()
        .file("nodes.csv", table("id,age,bio,kind", 3000, node))
        .file("edges.csv", table("src,dst", 3000, |at| format!("{at},{}", draw(2, at, 3000))));
    for model in
        ["--robust-scaling --walk-encoding 3 --feature-type f16", "--text-tokens --sparse-input"]
    {
        sandbox.run(&format!("train --edges edges.csv --nodes nodes.csv --label kind --undirected --fanouts 3,3 --hidden 8 --epochs 1 {model} --out run --force"), 0);
        let all = sandbox.predict("run").1;
        assert_close(
            &sandbox.predict("run --ids 2999,7,1").1,
            &[2999, 7, 1].map(|id| all[id].clone()),
        );
    }
}

fn examples_go_by_their_own_tables_headings() {
    let examples =
        table("holder,cutoff,late", 60, |at| format!("a{},{},{}", at % 20, 3 * at + 9, at % 2));
    let sandbox =
        timed_tables().file("examples.csv", examples).file("asked.csv", "holder,cutoff\na3,40\n");
    sandbox.run("import --edges payments.csv --time time --out data", 0);
    sandbox.run("train data --examples examples.csv --id holder --time cutoff --label late --hidden 8 --epochs 1 --out run", 0);
    let (server, expected) =
        (Served::start(&sandbox, "run"), predicted(&sandbox, "--examples asked.csv"));
    assert_same_rows(
        &server.predict(&json!({ "examples": [{ "holder": "a3", "cutoff": 40 }] })),
        &expected,
        "headings",
    );
    let (_, untimed) =
        server.post("/predict", json!({ "examples": [{ "holder": "a3", "cutof": 40 }] }));
    assert!(untimed["warnings"][0].as_str().unwrap().contains("after all events"), "{untimed}");
}

fn a_column_called_type_is_no_type_and_whole_floats_are_ids() {
    let account =
        |at| format!("{at},{},{at}.5,{}", ["company", "private"][at as usize % 2], draw(1, at, 2));
    let (new, edge) = ("id,type,age\n3,company,90", "src,dst\n3,7");
    let sandbox = Sandbox::new()
        .file("accounts.csv", table("id,type,age,late", 40, account))
        .file("companies.csv", table("id,size", 9, |at| format!("{at},{at}.5")))
        .file("pays.csv", table("src,dst", 60, |at| format!("{},{}", at % 40, draw(2, at, 7))))
        .file("new.csv", new)
        .file("edge.csv", edge);
    let tables = "--edges account:pays:company=pays.csv --nodes account=accounts.csv --nodes company=companies.csv";
    sandbox.run(&format!("train {tables} --label late --hidden 8 --epochs 1 --out run"), 0);
    let expected = predicted(
        &sandbox,
        "--add --nodes account=new.csv --edges account:pays:company=edge.csv --ids 3",
    );
    let server = Served::start(&sandbox, "run");
    let request =
        json!({ "ids": [3], "nodes": objects(new), "edges": [{ "src": "3.0", "dst": 7.0 }] });
    assert_same_rows(&server.predict(&request), &expected, "type");
    server.refuses(
        json!({ "ids": [3], "nodes": [{ "id": 3, "node_type": "acount" }] }),
        422,
        "none of the data's types",
    );
    let (_, idle) = server.post(
        "/predict",
        json!({ "ids": [3], "nodes": [{ "id": 3, "node_type": "account", "agee": 1 }] }),
    );
    assert!(
        idle["warnings"][0].as_str().unwrap().contains("no column that the model reads"),
        "{idle}"
    );
}

fn codes_are_given_as_their_array_has_them() {
    let codes =
        (0..600).flat_map(|node| [0.25 * node as f32, (node % 5) as f32, (node % 3 * 10) as f32]);
    let sandbox = Sandbox::with(
        &graph_with_seeds(50)
            .with_features(Features::new(Vec::from_iter(codes), 3).unwrap())
            .unwrap(),
    );
    sandbox.run("train data --categorical 2,3 --model mlp --hidden 8 --epochs 1 --out run", 0);
    let (server, expected) = (Served::start(&sandbox, "run"), predicted(&sandbox, "--ids 7"));
    let mut found =
        server.predict(&json!({ "ids": [1], "nodes": [{ "id": 1, "features": [1.75, 2, 10] }] }));
    found[0]["id"] = 7.into();
    assert_same_rows(&found, &expected, "codes");
    let (_, explained) = server.post("/explain", json!({ "ids": [7] }));
    let columns = explained["explanations"][0]["features"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["column"].as_str().unwrap());
    assert_eq!(
        BTreeSet::from_iter(columns),
        BTreeSet::from(["feature 0", "feature 1", "feature 2"])
    );
}
