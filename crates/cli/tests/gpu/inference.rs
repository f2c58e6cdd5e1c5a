//! Exact inference on a GPU gives the CPU's predictions, wherever its layers are kept.

use libtest_mimic::Trial;
use nhop_graph::{Communities, LabelKind, Labels};
use nhop_torch::tch::Tensor;
use serde_json::Value;

use crate::support::{Sandbox, assert_close, graph_with_seeds, relabelled, typed_graph};
use crate::training::TRAIN;
use crate::{Target, on_targets};

pub fn trials() -> Vec<Trial> {
    on_targets![
        layers_that_are_kept_chunked_or_streamed_give_the_cpus_predictions,
        a_run_is_calibrated_scored_again_and_started_from_as_on_the_cpu,
        typed_graphs_get_the_cpus_predictions,
        a_large_result_reaches_the_host_whole,
        scores_reduced_on_the_gpu_are_the_cpus,
        eval_fanouts_score_by_sampling_and_say_so
    ]
}

fn layers_that_are_kept_chunked_or_streamed_give_the_cpus_predictions(target: Target) {
    // A table of 32 columns takes 384,000 bytes, and four must fit for layers to stay on the device.
    let data = Communities::new(3000).degree(4).features(20).generate(1).unwrap();
    let sandbox = target.hosting(Sandbox::with(&data));
    for model in
        ["--model sage", "--model gat --heads 2", "--norm layer --residual --jumping-knowledge"]
    {
        sandbox.run(
            &format!("train data --fanouts 3,3 --hidden 32 --epochs 1 {model} --out run --force"),
            0,
        );
        for (asked, placement) in [
            ("", ""),
            ("--embeddings", "--mode pinned-cuda --memory-budget 1600000"),
            ("", "--mode cpu-cuda --memory-budget 1600000"),
            ("--embeddings", "--memory-budget 1MiB"),
            ("--ids 7,2999,7 --embeddings", ""),
        ] {
            let (_, expected) = sandbox.predict(&format!("run {asked}"));
            assert_close(
                &sandbox.predict(&format!("run {asked} --gpu 0 {placement}")).1,
                &expected,
            );
        }
    }
}

fn a_large_result_reaches_the_host_whole(target: Target) {
    let data = Communities::new(4200).degree(2).features(4).generate(1).unwrap();
    let sandbox = target.hosting(Sandbox::with(&data));
    sandbox.run("train data --fanouts 1,1 --hidden 2048 --batch-size 4096 --epochs 1 --out run", 0);
    let [cpu, gpu] = [-1, 0].map(|gpu| {
        sandbox.run(&format!("predict run --embeddings --gpu {gpu} --out rows.npy"), 0);
        let bytes = std::fs::read(sandbox.path("rows.npy")).unwrap();
        let values = &bytes[1 + bytes.iter().position(|&byte| byte == b'\n').unwrap()..];
        Tensor::from_slice(&Vec::from_iter(
            values.as_chunks().0.iter().copied().map(f64::from_le_bytes),
        ))
    });
    assert!(cpu.numel() > 1 << 23 && gpu.allclose(&cpu, 1e-4, 1e-4, false));
}

fn typed_graphs_get_the_cpus_predictions(target: Target) {
    let sandbox = target.hosting(Sandbox::with(&typed_graph()));
    for model in ["--model rgcn --bases 2", "--model rgat --heads 2 --sparse-input"] {
        sandbox.run(&format!("{TRAIN} --epochs 1 {model} --out run --force"), 0);
        let (_, expected) = sandbox.predict("run");
        for mode in ["cuda-cuda", "cpu-cuda"] {
            assert_close(&sandbox.predict(&format!("run --gpu 0 --mode {mode}")).1, &expected);
        }
    }
}

fn scores_reduced_on_the_gpu_are_the_cpus(target: Target) {
    let relabel = |kind| relabelled(graph_with_seeds(37), kind);
    for (data, metric) in [
        (graph_with_seeds(37), "macro_f1"),
        (graph_with_seeds(37), "roc_auc"),
        (relabel(LabelKind::MultiLabel), "pr_auc"),
        (relabel(LabelKind::Regression), "mae"),
    ] {
        let sandbox = target.hosting(Sandbox::with(&data));
        let [cpu, gpu] = [-1, 0].map(|gpu| {
            let told = sandbox
                .run(
                    &format!("{TRAIN} --epochs 1 --deterministic --metric {metric} --gpu {gpu}"),
                    0,
                )
                .0;
            serde_json::from_str::<Value>(&told).unwrap()["test"].as_f64().unwrap()
        });
        assert!((cpu - gpu).abs() < 1e-4, "{metric}: {gpu} is not {cpu}");
    }
}

fn eval_fanouts_score_by_sampling_and_say_so(target: Target) {
    let sandbox = target.hosting(Sandbox::with(&graph_with_seeds(37)));
    let train = "train data --fanouts 3,4 --hidden 12 --epochs 1 --batch-size 200 --metric roc_auc";
    let score = |flags: &str| sandbox.json(&format!("{train} {flags}"))["test"].as_f64().unwrap();
    let (exact, sampled) = (score(""), score("--eval-fanouts 1,1"));
    assert!((sampled - exact).abs() > 1e-3);
    assert!((score("--eval-fanouts -1,-1 --gpu 0") - exact).abs() < 1e-4);
    assert!((score("--eval-fanouts 1,1 --gpu 0") - sampled).abs() < 1e-4);

    let saying = "from samples with --eval-fanouts 2,2, not by exact inference";
    assert!(sandbox.run(&format!("{train} --eval-fanouts 2,2 --out run"), 0).0.contains(saying));
    assert!(sandbox.run("predict run --out rows.csv --gpu 0", 0).1.contains(saying));
    sandbox.refuses(&format!("{train} --eval-fanouts 2"), 2, "2, one for each layer");
    sandbox.run(&format!("{train} --out exact"), 0);
    sandbox.refuses("train --out exact --resume --eval-fanouts 2,2", 2, "was trained with none");
}

fn a_run_is_calibrated_scored_again_and_started_from_as_on_the_cpu(target: Target) {
    let data = Communities::new(400).degree(4).features(20).generate(1).unwrap();
    let signs =
        data.features().unwrap().values().unwrap().chunks(20).map(|row| (row[0] > 0.0).into());
    let sandbox = target.hosting(Sandbox::with(
        &data.clone().with_labels(Labels::classes(signs).unwrap()).unwrap(),
    ));
    let flags = "--split 0.2,0.4,0.4 --fanouts 2,2 --hidden 8 --epochs 2 --lr 0.05 --metric pr_auc";
    sandbox.run(&format!("train data {flags} --learned-rows --out run"), 0);
    for (command, keys) in [
        ("evaluate run", ["/test", "/worst/0/error", "/baseline"]),
        ("train --init run", ["/test", "/calibration/scale", "/calibration/threshold/probability"]),
    ] {
        let [found, expected] = ["--gpu 0", ""].map(|placement| {
            let report = sandbox.json(&format!("{command} {placement}"));
            [keys.map(|key| report.pointer(key).unwrap().as_f64().unwrap()).to_vec()]
        });
        assert_close(&found, &expected);
    }
}
