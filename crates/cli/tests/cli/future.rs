//! No example sees what is at or after its own time.

use std::fs;

use libtest_mimic::Trial;
use nhop_graph::Key;

use crate::support::{Sandbox, assert_close, assert_same_losses, draw, losses, table, trials};
use crate::timed_data::{
    ACCOUNT_TABLE, CUSTOMER_TABLE, END, ORDERS, PAYMENTS, SHOP, TIMED_EDGES, TIMED_LINKS,
    TimedTable, day, timed_tables,
};

pub fn trials() -> Vec<Trial> {
    trials![
        rewriting_the_future_changes_no_prediction_for_a_pair,
        rewriting_the_future_changes_no_prediction_in_a_database,
        rewriting_what_is_held_out_changes_no_training,
        a_frozen_database_hides_later_rows_from_later_examples,
        an_edges_label_is_not_learned_from_the_future,
        without_times_an_edge_sees_neither_its_own_label_nor_its_twins,
        an_entitys_label_is_not_learned_from_the_future,
        a_link_is_not_learned_from_its_echo,
    ]
}

/// Puts `table` in `sandbox` as `version` has it from `cut` on: there, a third of the rows is gone, the rest have other
/// values and times, and new ones stand before all others, so that every number of a node or an edge shifts.
fn rewrite(sandbox: &Sandbox, table: &TimedTable, cut: u64, version: u64) {
    let key = Key::new(version).at(table.rows);
    let later = |at: u64| {
        let time = cut + key.at(at).below(2) * key.at(at).at(0).below(END - cut);
        (table.row)(at, time, version)
    };
    let old = (0..table.rows).filter_map(|at| match (table.time)(at) {
        time if time < cut => Some((table.row)(at, time, 0)),
        _ => (key.at(at).at(1).below(3) > 0).then(|| later(at)),
    });
    let new = (table.rows..table.rows + table.rows / 4).rev().map(later);
    let lines = [table.header.to_string()].into_iter().chain(new).chain(old);
    fs::write(sandbox.path(table.file), String::from_iter(lines.map(|line| line + "\n"))).unwrap();
}

/// The last column of what `run` predicts for `asked.csv`, on `data`.
fn answers(sandbox: &Sandbox, data: &str) -> Vec<Vec<f64>> {
    sandbox.run(&format!("predict run {data} --examples asked.csv --out answers.csv"), 0);
    let text = fs::read_to_string(sandbox.path("answers.csv")).unwrap();
    let last = |line: &str| vec![line.rsplit(',').next().unwrap().parse().unwrap()];
    text.lines().skip(1).map(last).collect()
}

/// For several cuts, the examples that `ask` makes for a time get the same answers whatever `tables` hold from then
/// on, and others if the rewriting starts earlier.
fn check_rewrites((train, data): (&str, &str), tables: &[TimedTable], ask: impl Fn(u64) -> String) {
    let sandbox = timed_tables();
    sandbox.run(&format!("train {train} --hidden 8 --epochs 1 --out run"), 0);
    for version in 1..4 {
        let cut = [0, 50, 128, 170][version as usize];
        fs::write(sandbox.path("asked.csv"), ask(cut)).unwrap();
        tables.iter().for_each(|table| fs::write(sandbox.path(table.file), table.text()).unwrap());
        let before = answers(&sandbox, data);
        tables.iter().for_each(|table| rewrite(&sandbox, table, cut, version));
        assert_close(&answers(&sandbox, data), &before);
        if version == 1 {
            tables.iter().for_each(|table| rewrite(&sandbox, table, cut - 10, version));
            let moved = answers(&sandbox, data).into_iter().zip(before);
            assert!(moved.filter(|(a, b)| (a[0] - b[0]).abs() > 1e-3).count() > 3, "{train}");
        }
    }
}

fn rewriting_the_future_changes_no_prediction_for_a_pair() {
    let ask = |time| {
        let pair = |at| format!("a{},a{},{time},7.25,c1", at % 26, draw(1, at, 26));
        table("src,dst,time,amount,channel", 52, pair)
    };
    let both = "--edges payments.csv --nodes accounts.csv";
    for (train, data) in [
        (format!("{TIMED_LINKS} --past uniform --fanouts 2,2"), "--edges payments.csv"),
        (TIMED_EDGES.into(), both),
        (
            format!(
                "{TIMED_EDGES} --past uniform --fanouts 3,2 --learned-rows=false --model gat --heads 2"
            ),
            both,
        ),
    ] {
        check_rewrites((&train, data), &[PAYMENTS, ACCOUNT_TABLE], ask);
    }
}

fn ask_of_customers(time: u64) -> String {
    table("customer_id,date", 30, |customer| format!("{customer},{}", day(time)))
}

fn rewriting_the_future_changes_no_prediction_in_a_database() {
    for flags in ["", "--past uniform --fanouts 2,2,3"] {
        let train = format!("{SHOP} {flags}");
        check_rewrites((&train, "--data shop"), &[ORDERS, CUSTOMER_TABLE], ask_of_customers);
    }
}

/// So scaling, vocabularies, counts and negatives come from the past alone.
fn rewriting_what_is_held_out_changes_no_training() {
    let sandbox = timed_tables();
    // Of 240 payments the first 168 train, whatever the others are.
    let payments = |version| {
        table(PAYMENTS.header, 240, |at| (PAYMENTS.row)(at, at, if at < 168 { 0 } else { version }))
    };
    let runs = [
        TIMED_LINKS,
        "--edges payments.csv --time time --edge-label fee --edge-features amount",
        SHOP,
    ];
    let [first, second] = [0, 5].map(|version| {
        fs::write(sandbox.path(PAYMENTS.file), payments(version)).unwrap();
        if version > 0 {
            // The last example that trains is of time 144.
            [ORDERS, CUSTOMER_TABLE]
                .iter()
                .for_each(|table| rewrite(&sandbox, table, 147, version));
        }
        runs.map(|data| sandbox.json(&format!("train {data} --hidden 8 --epochs 2")))
    });
    for (first, second) in first.iter().zip(&second) {
        assert_same_losses(second, first);
    }
}

fn a_frozen_database_hides_later_rows_from_later_examples() {
    let sandbox = timed_tables().file("asked.csv", ask_of_customers(190));
    sandbox.run(&format!("train {SHOP} --until {} --hidden 8 --epochs 1 --out run", day(160)), 0);
    let before = answers(&sandbox, "");
    [ORDERS, CUSTOMER_TABLE].iter().for_each(|table| rewrite(&sandbox, table, 161, 1));
    assert_close(&answers(&sandbox, ""), &before);
    fs::rename(sandbox.path("shop"), sandbox.path("newer")).unwrap();
    assert_close(&answers(&sandbox, &format!("--data newer --until {}", day(160))), &before);
    assert_ne!(answers(&sandbox, "--data newer"), before);
}

/// `score` is at chance if what gives the answer away comes at or after the example's time, and high if just before.
#[track_caller]
fn assert_only_the_past_tells(score: impl Fn(i64) -> f64) {
    let [before, at_once, after] = [-1, 0, 1].map(score);
    let is_chance = |score: f64| (score - 0.5).abs() < 0.1;
    assert!(before > 0.9 && is_chance(at_once) && is_chance(after), "{before} {at_once} {after}");
}

const QUICK: &str = "--split 0.5,0.1,0.4 --hidden 16 --epochs 4 --lr 0.01 --metric roc_auc";

fn test_score(sandbox: &Sandbox, data: &str) -> f64 {
    sandbox.json(&format!("train {data} {QUICK}"))["test"].as_f64().unwrap()
}

/// Each payment has a twin, whose feature is the payment's label.
fn an_edges_label_is_not_learned_from_the_future() {
    assert_only_the_past_tells(|delay| {
        let payment = |at| {
            let (ends, label) =
                (format!("{},{}", draw(1, at, 40), draw(2, at, 40)), draw(3, at, 2));
            let time = 10 * at as i64;
            format!("{ends},{time},0.5,{label}\n{ends},{},{label},", time + delay)
        };
        let sandbox = Sandbox::new().file("e.csv", table("src,dst,time,hint,fraud", 1000, payment));
        test_score(&sandbox, "--edges e.csv --time time --edge-label fraud --edge-features hint")
    });
}

/// Every edge is listed twice, the second time perhaps the other way round, and its label is random.
fn without_times_an_edge_sees_neither_its_own_label_nor_its_twins() {
    for (flags, turn) in [("", 0), ("--undirected", 1)] {
        let edges = table("src,dst,sign", 800, |at| {
            let (ends, sign) = ([draw(1, at, 300), draw(2, at, 300)], draw(3, at, 2));
            format!("{},{},{sign}\n{},{},{sign}", ends[0], ends[1], ends[turn], ends[1 - turn])
        });
        let asked = format!("src,dst\n{},{}\n", draw(1, 7, 300), draw(2, 7, 300));
        let sandbox = Sandbox::new().file("e.csv", edges).file("asked.csv", asked);
        let report = sandbox
            .json(&format!("train --edges e.csv --edge-label sign {flags} {QUICK} --out run"));
        assert!((report["test"].as_f64().unwrap() - 0.5).abs() < 0.1, "{report}");
        assert!(losses(&report)[3] > 0.5, "{report}");
        sandbox.run("predict run --out all.csv", 0);
        assert_close(&answers(&sandbox, ""), &[sandbox.rows("all.csv").1[14][4..].into()]);
    }
}

/// A customer who leaves has a row among the cancellations.
fn an_entitys_label_is_not_learned_from_the_future() {
    assert_only_the_past_tells(|delay| {
        let (sandbox, time) = (Sandbox::new(), |customer| 1_700_000_000 + 10 * customer as i64);
        fs::create_dir(sandbox.path("db")).unwrap();
        let leavers = Vec::from_iter((0..1000).filter(|&customer| draw(1, customer, 2) == 1));
        let cancellation = |at: u64| {
            format!("{at},{},{}", leavers[at as usize], time(leavers[at as usize]) + delay)
        };
        let sandbox = sandbox
            .file(
                "db/customers.csv",
                table("id,age", 1000, |at| format!("{at},{}", draw(2, at, 60))),
            )
            .file(
                "db/cancellations.csv",
                table("id,customer_id,created", leavers.len() as u64, cancellation),
            )
            .file(
                "left.csv",
                table("id,time,left", 1000, |at| format!("{at},{},{}", time(at), draw(1, at, 2))),
            );
        test_score(&sandbox, "db --examples left.csv --entity customers --label left")
    });
}

/// Random pairs meet, and meet again the other way round. Only an answer that comes later can be foreseen.
fn a_link_is_not_learned_from_its_echo() {
    let [at_once, later] = [0, 1].map(|delay| {
        let meeting = |at| {
            let (first, second) = (draw(1, at, 100), draw(2, at, 100));
            format!("{first},{second},{}\n{second},{first},{}", 10 * at, 10 * at + delay)
        };
        let sandbox = Sandbox::new().file("e.csv", table("src,dst,time", 600, meeting));
        test_score(&sandbox, "--edges e.csv --time time --task link")
    });
    assert!((at_once - 0.5).abs() < 0.07 && later > 0.68, "{at_once} {later}");
}
