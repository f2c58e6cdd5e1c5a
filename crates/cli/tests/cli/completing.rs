//! Completing knowledge graphs.

use std::fs;

use libtest_mimic::Trial;

use crate::link_data::{COMPLETERS, ENTITIES, GENERATIONS, TRIPLES, family, number, predicted};
use crate::support::{Sandbox, assert_same_losses, table, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        a_parent_is_told_from_a_child,
        a_plain_graph_can_have_a_directed_score,
        the_reported_ranks_are_those_of_the_answers,
        ranks_shards_and_a_resume_change_nothing,
        a_bad_query_is_refused_by_its_line,
    ]
}

fn generation(id: &str) -> u64 {
    number(id) % GENERATIONS
}

fn a_parent_is_told_from_a_child() {
    let sandbox = family().file("q.csv", "head,relation,tail\ne3,parent_of,?\n?,parent_of,e3\n");
    // Chance is 0.11. TransE cannot fit the symmetric relation, and trying bends its rows.
    for (score, least) in [("", 0.9), ("--score rotate", 0.9), ("--score transe", 0.7)] {
        let report = sandbox.json(&format!("train {TRIPLES} {score} --out run --force"));
        let of_parents = report["relations"]["parent_of"]["hits@10"].as_f64();
        assert!(of_parents > Some(least), "{score}: {report}");
        let rows = predicted(&sandbox, "--queries q.csv --top-k 2");
        let found =
            Vec::from_iter(rows.iter().map(|row| [&row[0], &row[1]].map(|id| generation(id))));
        assert_eq!(found, [[3, 4], [3, 4], [2, 3], [2, 3]], "{score}");
        assert!(rows[0][0] == "e3" && rows[3][1] == "e3" && rows[3][3] == "parent_of");
    }
    sandbox.run("report run", 0);
    assert!(
        fs::read_to_string(sandbox.path("report.html")).unwrap().contains("<th>parent_of</th>")
    );
}

fn a_plain_graph_can_have_a_directed_score() {
    let triples = fs::read_to_string(family().path("triples.csv")).unwrap();
    let pairs = triples.lines().filter(|row| row.contains("parent_of"));
    let pairs = Vec::from_iter(pairs.map(|row| row.split_once(",parent_of,").unwrap()));
    let rows = |turn: usize| {
        table("src,dst", pairs.len() as u64, |at| {
            let ends: [&str; 2] = pairs[at as usize].into();
            format!("{},{}", ends[turn], ends[1 - turn])
        })
    };
    let sandbox = Sandbox::new().file("down.csv", rows(0)).file("up.csv", rows(1));
    sandbox.run("train --edges down.csv --task link --model rows --score bilinear --out run", 0);
    let [down, up] = ["down", "up"].map(|name| predicted(&sandbox, &format!("--pairs {name}.csv")));
    let score = |row: &Vec<String>| row[2].parse::<f32>().unwrap();
    let right = down.iter().zip(&up).filter(|(down, up)| score(down) > score(up)).count();
    assert!(right as f64 > 0.95 * pairs.len() as f64, "{right} of {}", pairs.len());
}

fn the_reported_ranks_are_those_of_the_answers() {
    let sandbox = family();
    let text = fs::read_to_string(sandbox.path("triples.csv")).unwrap();
    let part = |is_test: bool| {
        let rows = text.lines().skip(1).enumerate().filter(|(at, _)| (at % 20 == 0) == is_test);
        Vec::from_iter(rows.map(|(_, row)| Vec::from_iter(row.split(','))))
    };
    let (train, test) = (part(false), part(true));
    let file = |rows: &[Vec<&str>]| {
        table("head,relation,tail", rows.len() as u64, |at| rows[at as usize].join(","))
    };
    let sandbox = sandbox.file("triples.csv", file(&train)).file("test.csv", file(&test));
    let flags = "--test-edges test.csv --refit=false --epochs 4 --hidden 16 --out run";
    let report = sandbox.json(&format!("train {TRIPLES} {flags}"));
    for (name, asked) in [("mrr_heads", 0), ("mrr_tails", 2)] {
        let mut queries = test.clone();
        queries.iter_mut().for_each(|query| query[asked] = "?");
        fs::write(sandbox.path("q.csv"), file(&queries)).unwrap();
        let rows =
            predicted(&sandbox, &format!("--queries q.csv --top-k {ENTITIES} --include-held-out"));
        let score = |row: &Vec<String>| row[2].parse::<f32>().unwrap();
        let given = 1 - asked / 2;
        let lists =
            rows.chunk_by(|a, b| a[given] == b[given] && a[3] == b[3] && score(a) >= score(b));
        let reciprocal_rank = |(list, wanted): (&[Vec<String>], &Vec<&str>)| {
            let triples = list.iter().map(|row| vec![&row[0][..], &row[3], &row[1]]);
            let mut rivals = triples.filter(|triple| triple == wanted || !test.contains(triple));
            1.0 / (1 + rivals.position(|triple| triple == *wanted).unwrap()) as f64
        };
        let mrr = lists.zip(&test).map(reciprocal_rank).sum::<f64>() / test.len() as f64;
        assert!((report["scores"][name].as_f64().unwrap() - mrr).abs() < 1e-9, "{mrr}: {report}");
    }
}

fn ranks_shards_and_a_resume_change_nothing() {
    let sandbox = family();
    for flags in COMPLETERS {
        let train = format!(
            "train {TRIPLES} --hidden 8 --batch-size 130 --embedding-scale 0.1 --lr-schedule constant {flags}"
        );
        let one = sandbox.json(&format!("{train} --epochs 2"));
        sandbox.run(&format!("{train} --epochs 1 --ranks 2 --out run --force"), 0);
        let three =
            sandbox.json("train --out run --resume --epochs 2 --ranks 3 --shard embeddings");
        assert_same_losses(&three, &one);
        let [one, three] = [one, three].map(|report| report["test"].as_f64().unwrap());
        assert!((one - three).abs() < 0.01, "{flags}: {three} is not {one}");
    }
}

fn a_bad_query_is_refused_by_its_line() {
    let sandbox = family();
    sandbox.run(&format!("train {TRIPLES} --hidden 4 --epochs 1 --out run"), 0);
    for row in ["?,knows,?", "e1,knows,e2", "e1,hates,?", "nobody,knows,?", "e1,?,e2"] {
        fs::write(sandbox.path("q.csv"), format!("head,relation,tail\ne1,knows,?\n{row}\n"))
            .unwrap();
        sandbox.refuses("predict run --queries q.csv --out o.csv", 1, "q.csv:3");
    }
    sandbox.refuses(&format!("train {TRIPLES} --model rows --hidden 5"), 2, "even");
}
