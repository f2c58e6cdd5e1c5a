//! What the loop can be asked for: targets, stopping, schedules, and the scripts' flags.

use libtest_mimic::Trial;
use nhop_graph::{Features, LabelKind, Split};

use crate::support::{Sandbox, assert_same_losses, graph_with_seeds, losses, relabelled, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        several_classes_per_node_and_numbers_are_learned,
        inductive_training_sees_only_training_nodes,
        patience_stops_early_and_epochs_alone_do_not,
        a_schedule_lowers_the_learning_rate,
        class_weights_change_what_is_predicted,
        the_scripts_flags_come_to_ours,
    ]
}

fn several_classes_per_node_and_numbers_are_learned() {
    for (kind, metric, header) in [
        (
            LabelKind::MultiLabel,
            "micro_f1",
            "id,prediction_0,prediction_1,probability_0,probability_1",
        ),
        (LabelKind::Regression, "rmse", "id,prediction_0,prediction_1"),
    ] {
        let sandbox = Sandbox::with(&relabelled(graph_with_seeds(300), kind));
        let train = |flags| {
            sandbox.json(&format!("train data --hidden 32 --dropout 0.1 --lr 0.01 {flags}"))
        };
        let report = train("--epochs 30 --out run");
        let test = report["test"].as_f64().unwrap();
        assert!(
            report["metric"] == metric && if metric == "rmse" { test < 0.4 } else { test > 0.9 },
            "{report}"
        );
        assert_same_losses(&train("--epochs 3 --ranks 3"), &train("--epochs 3"));
        assert_eq!(sandbox.predict("run").0, header);
        let wrong = if metric == "rmse" { "roc_auc" } else { "mae" };
        sandbox.refuses(
            &format!("train data --metric {wrong}"),
            2,
            &format!("--metric is {wrong}"),
        );
    }
}

fn inductive_training_sees_only_training_nodes() {
    let data = graph_with_seeds(300);
    let sandbox = Sandbox::with(&data);
    let mut values = vec![9.0; 600 * 20];
    for &node in data.splits().nodes(Split::Train).iter() {
        data.features()
            .unwrap()
            .read(node.index(), &mut values[node.index() * 20..][..20])
            .unwrap();
    }
    data.with_features(Features::new(values, 20).unwrap())
        .unwrap()
        .save(sandbox.path("spoiled"))
        .unwrap();

    let train = |flags| sandbox.json(&format!("train {flags} --model gcn --epochs 3"));
    let (clean, spoiled) = (train("data --inductive"), train("spoiled --inductive"));
    assert!(losses(&clean) == losses(&spoiled) && clean["test"] != spoiled["test"]);
    assert_ne!(losses(&train("data")), losses(&train("spoiled")));
    let together = train("data --inductive --ranks 2");
    assert_same_losses(&together, &clean);
    assert_eq!(together["test"], clean["test"]);
}

fn patience_stops_early_and_epochs_alone_do_not() {
    let sandbox = Sandbox::with(&graph_with_seeds(30));
    let stopped = sandbox.json("train data --epochs 200 --patience 3");
    assert_eq!(stopped["best_epoch"], losses(&stopped).len() - 3);
    assert_eq!(losses(&sandbox.json("train data --epochs 200")).len(), 200);
    let at_best = sandbox.json(&format!("train data --epochs {}", stopped["best_epoch"]));
    assert_eq!((&at_best["valid"], &at_best["test"]), (&stopped["valid"], &stopped["test"]));
}

fn a_schedule_lowers_the_learning_rate() {
    let sandbox = Sandbox::with(&graph_with_seeds(30));
    let train = |schedule| {
        losses(&sandbox.json(&format!(
            "train data --epochs 4 --lr 0.01 --lr-schedule {schedule} --out {schedule}"
        )))
    };
    let (constant, linear) = (train("constant"), train("linear"));
    assert!(constant[..2] == linear[..2] && constant[2] != linear[2]);
    assert!(
        std::fs::read_to_string(sandbox.path("linear/metrics.jsonl"))
            .unwrap()
            .contains(r#""lr":0.0025,"#)
    );
}

fn class_weights_change_what_is_predicted() {
    let sandbox = Sandbox::with(&graph_with_seeds(100));
    let train = |flags| {
        sandbox.json(&format!(
            "train data --epochs 5 --batch-size 25 --class-weights 0,0,0,1,0,0,0,0.01 {flags}"
        ))
    };
    assert_same_losses(&train("--ranks 3"), &train("--out run --eval-every 5"));
    assert!(sandbox.predict("run").1.iter().filter(|row| row[1] == 3.0).count() > 550);
    sandbox.refuses("train data --class-weights 1,2", 2, "--class-weights is 2, but must be 8");
}

fn the_scripts_flags_come_to_ours() {
    let sandbox = Sandbox::with(&graph_with_seeds(40));
    let told = |flags: &str| {
        sandbox.run(&format!("train --dataset data --gpu -1 --num-epochs 2 {flags}"), 0).1
    };
    let pyg = told(
        "--model gat --num-hidden 5 --num-heads 3 --sample-size 4,2 --train-batch-size 8 --ranks 2 --log-every 2",
    );
    for part in [
        "--hidden 15",
        "--heads 3",
        "--output-heads 3",
        "--fanouts 4,2",
        "--batch-size 16",
        "--epochs 2",
        "step      6  loss",
        "seeds/s",
    ] {
        assert!(pyg.contains(part), "{part} is not in {pyg}");
    }
    assert!(
        told("--fan-out 5,10,15 --num-layers 3 --num-hidden 7")
            .contains("--hidden 7 --activation relu")
    );
    assert!(told("--fan-out 5,10,15").contains("--fanouts 15,10,5"));
    assert!(told("--fanouts 4 --num-layers 3").contains("--fanouts 4,4,4"));
    sandbox.refuses(
        "train absent --fanouts 4,4 --num-layers 3",
        2,
        "--num-layers is 3, but there are 2 fanouts",
    );
    sandbox.refuses(
        "train absent --model gat --hidden 10 --heads 4",
        2,
        "a multiple of the 4 heads",
    );
    sandbox.refuses("train absent --sampler labor --replace", 2, "LABOR draws without replacement");
    sandbox.refuses("train data --weighted", 1, "the graph has none");
}
