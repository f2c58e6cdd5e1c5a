//! Runs in time: on timed links, labelled edges and databases.

use std::fs;

use libtest_mimic::Trial;
use serde_json::json;

use crate::support::{Sandbox, assert_same_losses, draw, table, trials};
use crate::timed_data::{SHOP, TIMED_EDGES, TIMED_LINKS, TIMED_RUNS, timed_tables};

pub fn trials() -> Vec<Trial> {
    trials![
        every_task_in_time_agrees_on_ranks_and_resumes,
        a_stored_history_trains_as_its_tables_do,
        earlier_labels_and_own_features_teach_an_edges_label,
        an_example_at_its_entitys_own_time_sees_that_row,
        predictions_give_the_reported_score,
        new_examples_keep_their_ids_and_times,
        an_inferred_schema_can_be_edited_and_given_back,
        a_search_and_repeated_runs_work_in_time,
        what_would_show_the_future_is_refused,
    ]
}

const SMALL: &str = "--hidden 8 --batch-size 25 --lr-schedule constant";

fn lines(sandbox: &Sandbox, name: &str) -> Vec<Vec<String>> {
    let text = fs::read_to_string(sandbox.path(name)).unwrap();
    text.lines().map(|line| line.split(',').map(String::from).collect()).collect()
}

fn every_task_in_time_agrees_on_ranks_and_resumes() {
    let sandbox = timed_tables();
    for (data, flags) in TIMED_RUNS {
        let train = format!("train {data} {flags} {SMALL}");
        let alone = sandbox.json(&format!("{train} --epochs 2"));
        let shared = sandbox.json(&format!("{train} --epochs 2 --ranks 3"));
        assert_same_losses(&shared, &alone);
        let [first, second] = [&alone, &shared].map(|report| report["test"].as_f64().unwrap());
        assert!((first - second).abs() < 1e-3, "{train}: {first} {second}");
        sandbox.run(&format!("{train} --epochs 1 --out run --force"), 0);
        assert_eq!(sandbox.json("train --out run --resume --epochs 2"), alone, "{train}");
    }
}

fn a_stored_history_trains_as_its_tables_do() {
    let sandbox = timed_tables();
    for data in ["--edges payments.csv --time time", TIMED_EDGES, SHOP] {
        sandbox.run(&format!("import {data} --out data --force"), 0);
        let [direct, stored] =
            [data, "data"].map(|data| sandbox.json(&format!("train {data} {SMALL} --epochs 2")));
        assert_same_losses(&stored, &direct);
        assert_eq!(stored["test"], direct["test"]);
    }
    // The examples may also come later.
    sandbox.run("import shop --out data --force", 0);
    let told =
        sandbox.run(&format!("train {} {SMALL} --epochs 1", SHOP.replacen("shop", "data", 1)), 0).1;
    assert!(told.contains("52 train, 11 valid, 12 test"), "{told}");
}

/// An order is large by its own `total`, which is known when it is placed.
fn an_example_at_its_entitys_own_time_sees_that_row() {
    let sandbox = timed_tables();
    let orders = lines(&sandbox, "shop/orders.csv");
    let large = |at: u64| {
        let row = &orders[at as usize + 1];
        format!("{},{},{}", row[0], row[3], u8::from(row[4].parse::<f64>().unwrap() > 35.0))
    };
    let sandbox = sandbox.file("large.csv", table("order_id,date,large", 300, large));
    let [seen, hidden] = ["", "--own-row=false"].map(|flag| {
        let train = format!("train shop --examples large.csv --entity orders --label large {flag}");
        sandbox.json(&format!("{train} --hidden 16 --fanouts 1 --epochs 8"))["test"]
            .as_f64()
            .unwrap()
    });
    assert!(seen > 0.95 && hidden == 0.5, "{seen} {hidden}");
}

/// A rating is its film's quality, which only earlier ratings tell, and a tenth of the edge's own `mood`.
fn earlier_labels_and_own_features_teach_an_edges_label() {
    let rating = |at| {
        let (film, mood) = (draw(1, at, 30), draw(2, at, 10));
        let stars = draw(3, film, 5) as f64 + mood as f64 / 10.0 + 100.05;
        format!("u{},f{film},{at},{mood}.5,{stars}", draw(4, at, 200))
    };
    let sandbox = Sandbox::new().file("e.csv", table("src,dst,time,mood,stars", 1500, rating));
    let error = |flags: &str| {
        let train =
            format!("train --edges e.csv --edge-label stars --hidden 32 --dropout 0 {flags}");
        sandbox.json(&train)["test"].as_f64().unwrap()
    };
    assert!(error("--time time --edge-features mood") < 0.15);
    assert!(error("--edge-features mood") < 0.2);
    assert!((0.25..0.4).contains(&error("--time time")));
    assert!(error("--time time --edge-features mood --model mlp") > 1.0);
}

fn predictions_give_the_reported_score() {
    let sandbox = timed_tables();
    let train = "train --edges payments.csv --time time --edge-label fee --metric mae";
    let report = sandbox.json(&format!("{train} {SMALL} --epochs 2 --out run"));
    // The test set is the latest 15 %, and is asked for here as if it were new.
    let mut payments = lines(&sandbox, "payments.csv");
    let header = payments.remove(0).join(",");
    payments.sort_by_key(|row| row[2].parse::<u64>().unwrap());
    sandbox.run("predict run --only test --out own.csv", 0);
    let own = lines(&sandbox, "own.csv");
    let test = payments.split_off(payments.len() + 1 - own.len());
    assert!((30..=36).contains(&test.len()) && test[0][2] != payments[payments.len() - 1][2]);
    let sandbox = sandbox
        .file("new.csv", table(&header, test.len() as u64, |at| test[at as usize].join(",")));
    sandbox.run("predict run --examples new.csv --out out.csv --ranks 2", 0);
    let found = lines(&sandbox, "out.csv");
    assert_eq!(found[0], ["id", "target", "time", "prediction"]);
    let number = |cell: &String| cell.parse::<f64>().unwrap();
    let errors = found[1..].iter().zip(&test).map(|(found, row)| {
        assert_eq!(found[..3], row[..3]);
        (number(&found[3]) - number(&row[6])).abs()
    });
    let error = errors.sum::<f64>() / test.len() as f64;
    assert!((error - report["test"].as_f64().unwrap()).abs() < 1e-4, "{error} {report}");
}

fn new_examples_keep_their_ids_and_times() {
    let sandbox = timed_tables()
        .file(
            "new.csv",
            "date;customer_id\n2024-09-01;3\n2024-02-01 08:30:00;3\n2024-09-01;=nobody\n",
        )
        .file("pairs.csv", "src,dst\na1,a2\n");
    sandbox.run(&format!("train {SHOP} {SMALL} --epochs 1 --out run"), 0);
    let told = sandbox.run("predict run --examples new.csv --out out.csv", 0).1;
    assert!(told.contains("new.csv:4: `customers` has no row `=nobody`"), "{told}");
    let rows = lines(&sandbox, "out.csv");
    assert_eq!(rows[0], ["id", "time", "prediction", "probability_0", "probability_1"]);
    assert!(rows[1][..2] == ["3", "2024-09-01"] && rows[2][1].contains("08:30"), "{rows:?}");
    assert!(rows[1][4] != rows[2][4] && !rows[3][0].starts_with('='), "{rows:?}");

    sandbox.run(&format!("train {TIMED_LINKS} {SMALL} --epochs 1 --out links"), 0);
    let told = sandbox.run("predict links --pairs pairs.csv --out out.csv", 0).1;
    assert!(told.contains("come after all that the data has"), "{told}");
    assert_eq!(lines(&sandbox, "out.csv")[0], ["id", "target", "score"]);

    let sandbox = sandbox.file("later.csv", "src,dst,time,fraud\na1,a2,5,maybe\na2,a1,6,1\n");
    sandbox.run(&format!("train --edges payments.csv --time time --edge-label fraud {SMALL} --epochs 1 --out edges"), 0);
    let told =
        sandbox.run("predict edges --edges later.csv --examples pairs.csv --out out.csv", 0).1;
    assert!(told.contains("does not know the edges' labels maybe"), "{told}");
}

fn an_inferred_schema_can_be_edited_and_given_back() {
    let sandbox = timed_tables();
    let report = sandbox.json("import shop --out data");
    let mut schema = report["schema"].clone();
    let keys = json!({ "customer_id": "customers", "product_id": "products" });
    assert_eq!(
        schema["tables"]["orders"],
        json!({ "primary_key": "order_id", "time": "created", "foreign_keys": keys })
    );
    assert_eq!(report["foreign_keys"].as_array().unwrap().len(), 2);
    schema["tables"]["orders"]["foreign_keys"] = json!({ "customer_id": "customers" });
    let sandbox = sandbox.file("edited.json", schema.to_string());
    assert_eq!(sandbox.json("import shop --schema edited.json --out other")["schema"], schema);
}

fn a_search_and_repeated_runs_work_in_time() {
    let sandbox = timed_tables();
    let report = sandbox.json(&format!("tune {SHOP} --trials 8 --epochs 1 --hidden 8 --out run"));
    assert!(report["trials"].as_array().unwrap().iter().all(|trial| trial["valid"].is_f64()));
    sandbox.run("report run", 0);
    let told = sandbox.run(&format!("train {TIMED_LINKS} {SMALL} --epochs 1 --runs 2"), 0);
    assert!((told.0 + &told.1).contains("2 runs"));
}

fn what_would_show_the_future_is_refused() {
    let sandbox = timed_tables();
    for flag in ["--norm batch", "--label-inputs", "--walk-encoding 3", "--folds 3", "--model gcn"]
    {
        let name = flag.split(' ').next().unwrap();
        sandbox.refuses(&format!("train {SHOP} {flag}"), 2, name);
    }
    sandbox.refuses("train --edges payments.csv --task edge", 1, "--edge-label");
    sandbox.run(&format!("train {SHOP} {SMALL} --epochs 1 --out run"), 0);
    sandbox.refuses("predict run --ids 3 --out out.csv", 2, "--examples");
    sandbox.refuses("predict run --embeddings --out out.csv", 2, "--embeddings");
}
