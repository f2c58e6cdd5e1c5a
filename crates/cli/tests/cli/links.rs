//! Predicting links.

use std::collections::HashSet;
use std::fs;

use libtest_mimic::Trial;
use nhop_graph::{Dataset, GraphBuilder, Key};

use crate::support::{
    LINK_MODELS, Sandbox, assert_same_losses, graph_with_seeds, trials, typed_graph,
};

pub fn trials() -> Vec<Trial> {
    trials![
        three_ranks_give_the_link_losses_of_one,
        a_random_graph_cannot_be_predicted,
        scored_links_are_hidden_from_their_batch,
        a_complete_graph_has_no_negatives,
        links_are_predicted_under_their_own_ids,
        a_pairs_header_says_which_column_is_which,
        a_link_run_resumes,
    ]
}

/// About 40 links train, in batches that leave some ranks one link or none.
const TRAIN: &str = "train data --task link --edge-split 0.01,0.02,0.02 --fanouts 3,2 --hidden 8 --batch-size 13 --epochs 3 --lr 0.003";

fn three_ranks_give_the_link_losses_of_one() {
    let typed = [
        "--model rgcn --negatives 3",
        "--model rgcn --score mlp --shared-negatives --batch-size 2 --epochs 1",
    ];
    for (data, models) in [(graph_with_seeds(20), &LINK_MODELS[..]), (typed_graph(), &typed[..])] {
        let sandbox = Sandbox::with(&data);
        for flags in models {
            let [one, three] =
                [1, 3].map(|ranks| sandbox.json(&format!("{TRAIN} {flags} --ranks {ranks}")));
            assert_same_losses(&three, &one);
            for name in ["roc_auc", "mrr"] {
                let [one, three] =
                    [&one, &three].map(|report| report["scores"][name].as_f64().unwrap());
                assert!((one - three).abs() < 0.01, "{flags}: {name} is {three}, not {one}");
            }
        }
    }
}

fn undirected(nodes: usize, pairs: impl Iterator<Item = (u32, u32)>) -> Sandbox {
    let (sources, destinations): (Vec<_>, Vec<_>) = pairs.unzip();
    Sandbox::with(&Dataset::new(
        GraphBuilder::new(nodes, &sources, &destinations).undirected(true).build().unwrap(),
    ))
}

fn a_random_graph_cannot_be_predicted() {
    let node = |draw| Key::new(3).at(draw).below(1000) as u32;
    let sandbox = undirected(1000, (0..8000).map(|edge| (node(2 * edge), node(2 * edge + 1))));
    let report =
        sandbox.json("train data --task link --hidden 32 --epochs 5 --edge-split 0.7,0.05,0.25");
    assert!(
        (report["test"].as_f64().unwrap() - 0.5).abs() < 0.04 && report["metric"] == "roc_auc",
        "{report}"
    );
}

fn scored_links_are_hidden_from_their_batch() {
    // Each node has one partner and random features, so only their own link could show that two belong together.
    let data = graph_with_seeds(20);
    let (sources, destinations): (Vec<_>, Vec<_>) =
        (0..300).map(|pair| (2 * pair, 2 * pair + 1)).unzip();
    let graph = GraphBuilder::new(600, &sources, &destinations).undirected(true).build().unwrap();
    let noise = Vec::from_iter(
        (0..data.graph().node_count() as u64 * 4)
            .map(|value| Key::new(5).at(value).unit() * 4.0 - 2.0),
    );
    let sandbox = Sandbox::with(
        &Dataset::new(graph).with_features(nhop_graph::Features::new(noise, 4).unwrap()).unwrap(),
    );
    let last_loss = |flags| {
        let train = "train data --task link --edge-split 1,0,0 --fanouts -1 --hidden 4 --dropout 0 --lr 0.03 --epochs 60";
        *crate::support::losses(&sandbox.json(&format!("{train} {flags}"))).last().unwrap()
    };
    assert!(last_loss("--hide-links=false") < 0.55);
    assert!(last_loss("--ranks 2") > 0.65);
}

fn a_complete_graph_has_no_negatives() {
    let sandbox = undirected(12, (0..12).flat_map(|a| (0..a).map(move |b| (a, b))));
    let train = "train data --task link --filter-negatives --epochs 2";
    for ranks in [1, 2] {
        sandbox.refuses(
            &format!("{train} --edge-split 1,0,0 --ranks {ranks}"),
            1,
            "has no negative",
        );
    }
    // Training may take held-out links for negatives, but scoring has none.
    let report = sandbox.json(train);
    assert!(report["test"].is_null() && report["links_without_negatives"] == 7, "{report}");
}

fn links_are_predicted_under_their_own_ids() {
    // Two cliques, each of which lacks one link.
    let pairs = ["a", "b"].into_iter().flat_map(|side| {
        (0..9).flat_map(move |a| (0..a).map(move |b| format!("{side}0{a},{side}0{b}")))
    });
    let known =
        Vec::from_iter(pairs.filter(|pair| !pair.ends_with("01,a00") && !pair.ends_with("01,b00")));
    let sandbox = Sandbox::new()
        .file("e.csv", format!("src,dst\n{}\n", known.join("\n")))
        .file("p.csv", "src,dst\na00,a01\na00,b03\n")
        .file("bad.csv", "src,dst\na00,a01\na00,c\n");
    sandbox.run("train --edges e.csv --undirected --task link --edge-split 1,0,0 --hidden 8 --epochs 40 --out run", 0);
    let predict = |flags: &str| {
        sandbox.run(&format!("predict run {flags} --out o.csv"), 0);
        let text = fs::read_to_string(sandbox.path("o.csv")).unwrap();
        Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split(',').map(String::from))))
    };
    let scored = predict("--pairs p.csv");
    assert_eq!(
        (&scored[0], &scored[2][..2]),
        (
            &["id", "target", "score"].map(String::from).to_vec(),
            &["a00", "b03"].map(String::from)[..]
        )
    );
    assert!(scored[1][2].parse::<f32>().unwrap() > scored[2][2].parse::<f32>().unwrap());

    let (best, known) = (predict("--top-k 2 --ranks 2"), HashSet::<String>::from_iter(known));
    assert_eq!(best.len(), 1 + 18 * 2);
    assert!(best[1..].iter().all(|row| row[0] != row[1]
        && !known.contains(&row[..2].join(","))
        && !known.contains(&format!("{},{}", row[1], row[0]))));
    assert_eq!(best.iter().find(|row| row[0] == "b00").unwrap()[1], "b01");

    let embeddings = predict("--embeddings");
    assert_eq!((embeddings.len(), embeddings[1].len()), (19, 9));
    sandbox.refuses("predict run --pairs bad.csv --out o.csv", 1, "bad.csv:3");
}

fn a_pairs_header_says_which_column_is_which() {
    let rows = String::from_iter((0..60).map(|at| format!("{},{}\n", at % 10, at / 6)));
    let sandbox = Sandbox::new()
        .file("e.csv", format!("src,dst\n{rows}"))
        .file("swapped.csv", "item,user\n2,1\n")
        .file("wide.csv", "pair,a,b\n1,5,6\n")
        .file("named.csv", "dst,src,relation\n2,1,user:buys:item\n");
    sandbox
        .run("train --edges user:buys:item=e.csv --task link --epochs 1 --hidden 4 --out run", 0);
    let predict = |flags: &str| {
        sandbox.run(&format!("predict run {flags} --out o.csv"), 0);
        fs::read_to_string(sandbox.path("o.csv")).unwrap()
    };
    assert!(predict("--pairs swapped.csv").contains("\n1,2,"));
    assert_eq!(predict("--pairs named.csv"), predict("--pairs swapped.csv"));
    assert_eq!(
        ["\nuser:", "\nitem:"].map(|start| predict("--embeddings").matches(start).count()),
        [10, 10]
    );
    sandbox.refuses("predict run --pairs wide.csv --out o.csv", 1, "wide.csv");
    sandbox.refuses("predict run --pairs swapped.csv --out swapped.csv", 2, "is also an input");
    sandbox.refuses("embed e.csv --out e.csv", 2, "is also an input");
}

fn a_link_run_resumes() {
    let sandbox = Sandbox::with(&graph_with_seeds(20));
    sandbox.json(&format!("{TRAIN} --score mlp --epochs 1 --out run"));
    assert_same_losses(
        &sandbox.json("train --out run --resume --epochs 3 --ranks 2"),
        &sandbox.json(&format!("{TRAIN} --score mlp")),
    );
}
