//! The block around each layer, the optimiser that deep networks need, and runs from several seeds.

use libtest_mimic::Trial;

use crate::reproducibility::assert_ranks_agree;
use crate::support::{
    BLOCK_MODELS, SMALL_TABLES, Sandbox, assert_close, assert_same_losses, graph_with_seeds,
    losses, rings_and_paths, small_tables, trials, typed_graph,
};

pub fn trials() -> Vec<Trial> {
    trials![
        ranks_agree_on_every_part_of_the_block,
        a_run_with_blocks_resumes_and_predicts_in_any_chunks,
        blocks_serve_every_task_and_layer,
        sixteen_layers_learn_in_blocks,
        warming_up_and_clipping_hold_the_first_steps_back,
        a_perceptron_ignores_the_edges,
        several_runs_give_the_mean_and_spread_of_their_seeds,
    ]
}

fn ranks_agree_on_every_part_of_the_block() {
    for flags in BLOCK_MODELS {
        assert_ranks_agree(24, &format!("--batch-size 8 --epochs 3 --hidden 16 {flags}"), &[3]);
    }
}

fn a_run_with_blocks_resumes_and_predicts_in_any_chunks() {
    let sandbox = Sandbox::with(&graph_with_seeds(100));
    for flags in &BLOCK_MODELS[..3] {
        let train = format!("train data --hidden 8 --fanouts 3,3,3 {flags}");
        sandbox.run(&format!("{train} --epochs 1 --out run --force"), 0);
        let resumed = sandbox.json("train --out run --resume --epochs 3 --eval-batch-size 4096");
        assert_eq!(resumed, sandbox.json(&format!("{train} --epochs 3")), "{flags}");
        assert_close(
            &sandbox.predict("run --ranks 2 --memory-budget 1MiB").1,
            &sandbox.predict("run").1,
        );
    }
}

fn blocks_serve_every_task_and_layer() {
    let block = "--norm batch --residual --feed-forward 1 --hidden 8 --epochs 2";
    for (data, flags) in [
        (
            graph_with_seeds(20),
            "--task link --model gcn --jumping-knowledge --edge-split 0.05,0.02,0.05",
        ),
        (rings_and_paths(), "--input-projection"),
        (typed_graph(), "--model rgcn --one-hot --num-layers 1 --head-layers 1"),
        (typed_graph(), "--model rgat --heads 2 --jumping-knowledge"),
    ] {
        let sandbox = Sandbox::with(&data);
        let train = |ranks| sandbox.json(&format!("train data {block} {flags} --ranks {ranks}"));
        assert_same_losses(&train(2), &train(1));
    }
}

fn sixteen_layers_learn_in_blocks() {
    let sandbox = Sandbox::with(&graph_with_seeds(300));
    let deep =
        "train data --num-layers 16 --fanouts 3 --hidden 32 --dropout 0.1 --epochs 30 --lr 0.01";
    let bare = "--input-projection=false --norm none --residual=false --head-layers 0";
    let [plain, in_blocks] = [bare, "--jumping-knowledge"].map(|flags| {
        sandbox.json(&format!("{deep} --robust-scaling=false {flags}"))["valid"].as_f64().unwrap()
    });
    assert!(in_blocks > 0.7 && in_blocks > plain + 0.1, "{in_blocks} against {plain}");
}

fn warming_up_and_clipping_hold_the_first_steps_back() {
    let sandbox = Sandbox::with(&graph_with_seeds(100));
    let train = |flags: &str| {
        sandbox.json(&format!("train data --batch-size 100 --epochs 2 --weight-decay 0 {flags}"))
    };
    // An epoch is one step, so the second loss shows the first step alone.
    assert_eq!(losses(&train("--lr 0.04 --warmup-epochs 4")), losses(&train("--lr 0.01")));
    assert_eq!(train("--clip-norm 1000000"), train(""));
    // Adam's step does not depend on the gradient's size, until that falls below its epsilon.
    assert_same_losses(&train("--clip-norm 0.000000000000001"), &train("--lr 0"));
}

fn a_perceptron_ignores_the_edges() {
    let sandbox = small_tables().file("other.csv", "src,dst\nn1,n2\n");
    let train = |tables: &str| sandbox.json(&format!("train {tables} --model mlp --epochs 3"));
    assert_eq!(train(SMALL_TABLES), train(&SMALL_TABLES.replace("edges.csv", "other.csv")));
}

fn several_runs_give_the_mean_and_spread_of_their_seeds() {
    let (sandbox, train) =
        (Sandbox::with(&graph_with_seeds(100)), "train data --epochs 1 --hidden 8");
    let [first, second] = [5, 6]
        .map(|seed| sandbox.json(&format!("{train} --seed {seed}"))["test"].as_f64().unwrap());
    let both = sandbox.json(&format!("{train} --seed 5 --runs 2 --ranks 2"));
    let [mean, spread] = ["test", "test_std"].map(|key| both[key].as_f64().unwrap());
    assert!(first != second && both["runs"] == serde_json::json!([first, second]), "{both}");
    assert_close(
        &[vec![mean, spread]],
        &[vec![(first + second) / 2.0, (first - second).abs() / 2f64.sqrt()]],
    );
    assert!(
        sandbox.run(&format!("{train} --runs 2 --folds 3"), 0).0.contains("of 2 runs of 3 folds")
    );
    sandbox.refuses(&format!("{train} --runs 2 --out run"), 2, "leave out --out");
}
