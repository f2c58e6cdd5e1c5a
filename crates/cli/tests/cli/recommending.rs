//! Recommending items to users.

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use libtest_mimic::Trial;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::link_data::{
    ITEMS, RATED, RATINGS, RECOMMENDERS, TASTES, USERS, number, predicted, rated, tastes,
};
use crate::support::{Sandbox, assert_same_losses, draw, losses, signal, table, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        ratings_alone_give_each_users_top_ten,
        the_reported_scores_are_those_of_the_lists,
        a_prior_adds_to_each_score_by_its_items_edges,
        random_ratings_cannot_be_predicted,
        three_ranks_recommend_as_one_does,
        each_users_latest_ratings_test,
        a_split_by_time_holds_out_the_latest_of_all,
        a_refit_trains_as_long_as_the_cut_chose_and_resumes,
        features_and_friends_serve_those_without_ratings,
        rows_follow_their_ids_into_other_data,
        users_who_need_a_treatment_are_counted,
    ]
}

const GIVEN_SPLIT: &str = "--edges train.csv --test-edges test.csv --bipartite --task link";

fn score(report: &Value, name: &str) -> f64 {
    report["scores"][name].as_f64().unwrap_or_else(|| panic!("no {name} in {report}"))
}

/// The share of `rows` whose item is to their user's taste.
fn share_to_taste(rows: &[Vec<String>]) -> f64 {
    let is_liked = |row: &&Vec<String>| number(&row[0]) % TASTES == number(&row[1]) % TASTES;
    rows.iter().filter(is_liked).count() as f64 / rows.len() as f64
}

fn ratings_alone_give_each_users_top_ten() {
    let sandbox = tastes();
    let report = sandbox.json(&format!("train {RATED} --out run"));
    assert!(report["metric"] == "recall" && report["baseline_name"] == "popularity", "{report}");
    assert!(score(&report, "recall") > 0.95 && report["baseline"].as_f64() < Some(0.5), "{report}");
    let rows = predicted(&sandbox, "");
    assert_eq!(rows.len() as u64, 10 * USERS);
    for list in rows.chunks(10) {
        let seen = Vec::from_iter((0..RATINGS).map(|turn| rated(number(&list[0][0]), turn)));
        assert!(list.iter().all(|row| row[0] == list[0][0] && !seen.contains(&number(&row[1]))));
        assert!(list.is_sorted_by_key(|row| -row[2].parse::<f32>().unwrap()));
    }
    assert!(share_to_taste(&rows) > 0.95);
    assert_eq!(predicted(&sandbox, "--ranks 3"), rows);
}

fn the_reported_scores_are_those_of_the_lists() {
    let sandbox = tastes();
    let report = sandbox.json(&format!("train {GIVEN_SPLIT} --hits-k 5 --epochs 3 --out run"));
    let rows = predicted(&sandbox, "--top-k 5 --include-held-out=test");
    let (gain, mut sums) = (|place: usize| 1.0 / (place as f64 + 2.0).log2(), [0.0; 4]);
    for list in rows.chunks(5) {
        let wanted = [8, 9].map(|turn| rated(number(&list[0][0]), turn));
        let hits = Vec::from_iter((0..5).filter(|&at| wanted.contains(&number(&list[at][1]))));
        sums[0] += hits.len() as f64 / 2.0;
        sums[1] += hits.iter().copied().map(gain).sum::<f64>() / (gain(0) + gain(1));
        sums[2] += f64::from(!hits.is_empty());
        sums[3] += hits.first().map_or(0.0, |&at| 1.0 / (at as f64 + 1.0));
    }
    for (name, sum) in ["recall", "ndcg", "hits@5", "mrr"].into_iter().zip(sums) {
        assert!(sum > 0.0 && (score(&report, name) - sum / USERS as f64).abs() < 1e-9, "{name}");
    }
    let listed = HashSet::<&String>::from_iter(rows.iter().map(|row| &row[1]));
    assert_eq!(score(&report, "coverage"), listed.len() as f64 / ITEMS as f64);
}

fn a_prior_adds_to_each_score_by_its_items_edges() {
    let sandbox = tastes();
    let [without, with] = [0.0, 0.5].map(|prior| {
        let flags =
            format!("--edge-split 1,0,0 --epochs 1 --popularity-prior {prior} --out run --force");
        sandbox.run(&format!("train {RATED} {flags}"), 0);
        let best = predicted(&sandbox, "--ids u0 --top-k 1").remove(0);
        fs::write(sandbox.path("pairs.csv"), format!("user,item\nu0,i0\nu0,{}\n", best[1]))
            .unwrap();
        let pairs = predicted(&sandbox, "--pairs pairs.csv");
        let [first, paired, listed] =
            [&pairs[0], &pairs[1], &best].map(|row| row[2].parse::<f32>().unwrap());
        assert!((paired - listed).abs() < 1e-4, "{paired} is not {listed}");
        first
    });
    // Each rating is an edge in both directions.
    let edges = (0..USERS * RATINGS).filter(|at| rated(at / RATINGS, at % RATINGS) == 0).count();
    assert!(
        (with - without - 0.5 * (1.0 + 2.0 * edges as f32).ln()).abs() < 1e-4,
        "{with}, {without}"
    );
}

fn random_ratings_cannot_be_predicted() {
    let rating = |at| format!("u{},i{}", draw(1, at, 400), draw(2, at, 200));
    let sandbox = Sandbox::new().file("ratings.csv", table("user,item", 8000, rating));
    for split in ["--edge-split 0.7,0.1,0.2", "--per-user"] {
        let recall = score(&sandbox.json(&format!("train {RATED} {split} --epochs 5")), "recall");
        // 20 of about 185 items that a user has not seen.
        assert!((recall - 0.108).abs() < 0.03, "{split}: {recall}");
    }
}

fn three_ranks_recommend_as_one_does() {
    let sandbox = tastes();
    for flags in RECOMMENDERS {
        let train = format!("train {RATED} --hidden 8 --batch-size 130 --epochs 2 {flags}");
        let [one, three] = [1, 3].map(|ranks| sandbox.json(&format!("{train} --ranks {ranks}")));
        assert_same_losses(&three, &one);
        for name in ["recall", "ndcg", "coverage"] {
            assert!((score(&one, name) - score(&three, name)).abs() < 0.02, "{flags}: {name}");
        }
    }
}

/// The links that a list of `run` leaves out unless it is to have those that test.
fn tested(sandbox: &Sandbox) -> HashSet<[u64; 2]> {
    let [with, without] = ["--include-held-out=test", ""].map(|flag| {
        let rows = predicted(sandbox, &format!("--top-k {ITEMS} {flag}"));
        HashSet::from_iter(rows.iter().map(|row| [number(&row[0]), number(&row[1])]))
    });
    &with - &without
}

fn of_turns(turns: [u64; 2]) -> HashSet<[u64; 2]> {
    (0..USERS).flat_map(|user| turns.map(|turn| [user, rated(user, turn)])).collect()
}

fn each_users_latest_ratings_test() {
    // Each user is done before the next begins, so that a split of all by time would differ.
    let rating = |at| format!("u{},i{},{at}", at / RATINGS, rated(at / RATINGS, at % RATINGS));
    let sandbox = Sandbox::new().file("r.csv", table("user,item,time", USERS * RATINGS, rating));
    let report = sandbox.json("train --edges r.csv --bipartite --time time --per-user --out run");
    assert!(report["refitted"] == true && score(&report, "recall") > 0.95, "{report}");
    assert_eq!(tested(&sandbox), of_turns([8, 9]));
}

fn a_split_by_time_holds_out_the_latest_of_all() {
    let sandbox = tastes();
    let flags = "--time time --metric ndcg --edge-split 0.7,0.1,0.2 --epochs 1 --out run";
    let (score, told) = sandbox.run(&format!("train {RATED} {flags}"), 0);
    // Messages pass both ways along the 840 links that train.
    assert!(score.starts_with("test ndcg") && told.contains(" 1680 edges"), "{score}{told}");
    assert_eq!(tested(&sandbox), of_turns([8, 9]));
}

fn a_refit_trains_as_long_as_the_cut_chose_and_resumes() {
    let sandbox = tastes();
    let train = format!(
        "train {GIVEN_SPLIT} --hidden 8 --batch-size 8 --hits-k 8 --epochs 6 --lr-schedule constant"
    );
    let whole = sandbox.json(&train);
    let chosen = whole["best_epoch"].as_u64().unwrap();
    assert!(whole["refitted"] == true && whole["valid"].is_f64() && chosen > 1, "{whole}");
    let plain = sandbox.json(&format!("{train} --refit=false --epochs {chosen}"));
    assert!(losses(&whole).ends_with(&losses(&plain)) && plain["test"] == whole["test"]);
    for (run, cue) in [("first", "epoch"), ("second", "a tenth of the training links")] {
        let mut command = sandbox.command(&format!("{train} --out {run}"));
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut told = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(told.any(|line| line.unwrap().starts_with(cue)));
        signal(child.id(), Signal::INT);
        told.for_each(drop);
        child.wait().unwrap();
        let resumed = sandbox.json(&format!("train --out {run} --resume"));
        assert_eq!([&resumed["test"], &resumed["valid"]], [&whole["test"], &whole["valid"]]);
        assert_eq!(losses(&resumed), losses(&whole));
    }
}

const TYPED: &str = "--task link --out run --force --edges user:rates:item=ratings.csv";

fn features_and_friends_serve_those_without_ratings() {
    let (sandbox, new) = (tastes(), "--ids u120,u121,u122,u123");
    sandbox.run(&format!("train {TYPED} --nodes user=users.csv item=items.csv"), 0);
    assert!(share_to_taste(&predicted(&sandbox, new)) > 0.95);
    // Eleven items are left that are to a user's taste, and nobody has rated one of them.
    let rows = predicted(&sandbox, "--top-k 11");
    let unrated = Vec::from_iter(rows.into_iter().filter(|row| number(&row[1]) >= ITEMS));
    assert!(unrated.len() as u64 > USERS / 2 && share_to_taste(&unrated) > 0.95);

    let told = sandbox.run(&format!("train {TYPED} user:knows:user=friends.csv"), 0).1;
    assert!(told.contains("predicting the relation user:rates:item"), "{told}");
    assert!(share_to_taste(&predicted(&sandbox, new)) > 0.9);
}

fn rows_follow_their_ids_into_other_data() {
    let sandbox = tastes();
    sandbox.run(&format!("train {RATED} --out run"), 0);
    let ratings = fs::read_to_string(sandbox.path("ratings.csv")).unwrap();
    let (header, rows) = ratings.split_once('\n').unwrap();
    let newcomer = String::from_iter([1, 5, 9].map(|item| format!("u1001,i{item},1\n")));
    let backwards = String::from_iter(rows.lines().rev().flat_map(|row| [row, "\n"]));
    let sandbox = sandbox.file("later.csv", format!("{header}\n{newcomer}{backwards}"));
    let rows = predicted(&sandbox, "--edges later.csv --ids u1001,u2,u7 --top-k 5");
    assert_eq!((rows.len(), share_to_taste(&rows)), (15, 1.0));
}

fn users_who_need_a_treatment_are_counted() {
    // `all` has seen everything and `new` nothing. Only the test has `rare`.
    let sandbox = Sandbox::new()
        .file("train.csv", "user,item\nall,a\nall,b\nall,c\nx,a\nx,b\ny,a\n")
        .file("test.csv", "user,item\nnew,a\nx,c\ny,rare\n");
    let (stdout, told) = sandbox.run(&format!("--json train {GIVEN_SPLIT} --out run"), 0);
    let report: Value = serde_json::from_str(&stdout).unwrap();
    let counts = json!({"unknown_users": 1, "empty_lists": 0, "short_lists": 3, "links_with_unseen_ends": 2});
    assert_eq!((&report["counts"], score(&report, "recall")), (&counts, 1.0));
    assert!(told.contains("1 test users have no edge to learn from"), "{told}");
    sandbox.run("report run", 0);
    assert!(fs::read_to_string(sandbox.path("report.html")).unwrap().contains("1 test users have"));

    let (_, told) = sandbox.run("predict run --ids all,nobody --top-k 3 --out lists.csv", 0);
    assert!(told.contains("`nobody`") && told.contains("1 of the lists are shorter"), "{told}");
    let rows = predicted(&sandbox, "--ids all,nobody --top-k 3");
    let pairs = Vec::from_iter(rows.iter().map(|row| row[..2].join(" ")));
    assert_eq!(pairs, ["all rare", "nobody a", "nobody b", "nobody c"]);

    sandbox.run(
        "train --edges train.csv --bipartite --task link --edge-split 1,0,0 --out run --force",
        0,
    );
    assert!(predicted(&sandbox, "--ids all").is_empty());
}
