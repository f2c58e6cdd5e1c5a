//! The features, weights and directions of edges.

use libtest_mimic::Trial;

use crate::support::{
    EDGE_MODELS, Sandbox, assert_close, assert_same_losses, draw, graph_with_seeds,
    rings_and_paths, table, trials, with_edge_values,
};

pub fn trials() -> Vec<Trial> {
    trials![
        models_that_read_edges_agree_on_ranks_and_resume,
        sampled_and_exact_scores_read_the_same_edges,
        only_the_edges_can_teach_these_labels,
        weights_of_one_change_nothing,
        a_virtual_node_agrees_on_ranks,
        what_a_model_cannot_read_is_refused,
    ]
}

fn sandbox() -> Sandbox {
    Sandbox::with(&with_edge_values(graph_with_seeds(25), true))
}

fn models_that_read_edges_agree_on_ranks_and_resume() {
    let sandbox = sandbox();
    for flags in EDGE_MODELS {
        let train = format!("train data --hidden 8 --fanouts 3,3 --batch-size 8 {flags}");
        let alone = sandbox.json(&format!("{train} --epochs 2"));
        assert_same_losses(&sandbox.json(&format!("{train} --epochs 2 --ranks 3")), &alone);
        sandbox.run(&format!("{train} --epochs 1 --out run --force"), 0);
        assert_eq!(sandbox.json("train --out run --resume --epochs 2"), alone, "{flags}");
        assert_close(&sandbox.predict("run --memory-budget 1MiB").1, &sandbox.predict("run").1);
    }
}

fn sampled_and_exact_scores_read_the_same_edges() {
    let sandbox = sandbox();
    for flags in EDGE_MODELS {
        let [exact, sampled] = ["", "--eval-fanouts -1,-1"].map(|how| {
            sandbox.run(&format!("train data --hidden 8 --epochs 1 --batch-size 8 {flags} {how} --out run --force"), 0);
            sandbox.predict("run").1
        });
        assert_close(&sampled, &exact);
    }
}

/// Nodes with one useless feature, of which the odd ones get `red` edges of weight 3, and send two edges more.
fn telling_edges() -> Sandbox {
    let edge = |at: u64| {
        let (node, other) = (at % 200, draw(1, at, 200));
        format!("{other},{node},{},{}", ["blue", "red"][node as usize % 2], 1 + 2 * (node % 2))
    };
    let sent = |at: u64| format!("{},{}", at % 100 * 2 + 1, 200 + at % 7);
    Sandbox::new()
        .file("edges.csv", table("src,dst,colour,w", 600, edge))
        .file("sent.csv", table("src,dst", 200, sent))
        .file("nodes.csv", table("id,one,y", 200, |node| format!("{node},1,{}", node % 2)))
}

fn only_the_edges_can_teach_these_labels() {
    let sandbox = telling_edges();
    let valid = |flags: &str| {
        let train = format!(
            "train --nodes nodes.csv --label y --hidden 16 --epochs 15 --lr 0.02 --dropout 0 {flags}"
        );
        sandbox.json(&train)["valid"].as_f64().unwrap()
    };
    for model in ["sage", "gat", "gatv2", "gin"] {
        assert!(
            valid(&format!("--edges edges.csv --edge-features colour --model {model}")) > 0.95,
            "{model}"
        );
    }
    assert!(valid("--edges edges.csv --edge-features colour --edge-feats=false") < 0.7);
    assert!(
        valid("--edges edges.csv --weight w --aggregator sum --num-layers 1 --weighted-messages")
            > 0.95
    );
    assert!(valid("--edges edges.csv --weight w --aggregator sum --num-layers 1") < 0.7);
    assert!(valid("--edges sent.csv --both-directions") > 0.95);
    assert!(valid("--edges sent.csv") < 0.7);
}

fn weights_of_one_change_nothing() {
    let edge = |at| format!("{},{},1", draw(1, at, 200), at % 190);
    let sandbox = telling_edges().file("edges.csv", table("src,dst,w", 500, edge));
    for flags in ["", "--aggregator gcn", "--model gcn", "--model gat", "--model gin"] {
        let train = format!(
            "train --edges edges.csv --weight w --nodes nodes.csv --label y --node-feats false --hidden 8 --epochs 2 {flags}"
        );
        assert_same_losses(
            &sandbox.json(&format!("{train} --weighted-messages")),
            &sandbox.json(&train),
        );
    }
}

fn a_virtual_node_agrees_on_ranks() {
    let sandbox = Sandbox::with(&with_edge_values(rings_and_paths(), false));
    let train = |flags| {
        sandbox.json(&format!(
            "train data --hidden 8 --epochs 2 --batch-size 4 --head-layers 1 {flags}"
        ))
    };
    let with_node = train("--virtual-node");
    assert_same_losses(&train("--virtual-node --ranks 3"), &with_node);
    assert_ne!(with_node["train_loss"], train("")["train_loss"]);
}

fn what_a_model_cannot_read_is_refused() {
    let sandbox = telling_edges();
    let train = "train --edges edges.csv --nodes nodes.csv --label y --epochs 1";
    sandbox.refuses(
        &format!("{train} --edge-features colour --edge-feats --model gcn"),
        2,
        "--edge-feats",
    );
    sandbox.refuses(
        &format!("{train} --weight w --weighted-messages --aggregator max"),
        2,
        "--weighted-messages",
    );
    sandbox.refuses(&format!("{train} --weighted-messages"), 1, "--weight COLUMN");
    sandbox.refuses(&format!("{train} --both-directions --undirected"), 1, "not with --undirected");
    sandbox.refuses(&format!("{train} --edge-features color"), 1, "--edge-features");
    sandbox.run(&format!("{train} --edge-features colour --out run"), 0);
    sandbox.refuses("predict run --edges sent.csv --nodes nodes.csv --out p.csv", 1, "colour");
}
