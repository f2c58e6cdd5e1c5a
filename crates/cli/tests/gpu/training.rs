//! Training on GPUs gives the CPU's losses, in every mode.

use std::fs;
use std::path::Path;

use libtest_mimic::Trial;
use nhop_graph::{Features, GraphBuilder, LabelKind, NodeType, SparseRows, Split, Storage};
use serde_json::Value;

use crate::support::{
    BLOCK_MODELS, EDGE_MODELS, GRAPH_MODELS, SMALL_TABLES, Sandbox, TYPED_MODELS, WHOLE_MODELS,
    assert_close, assert_same_losses, draw, graph_with_seeds, losses, relabelled, rings_and_paths,
    small_tables, table, trials, typed_graph, with_edge_values,
};
use crate::{Target, on_both, on_targets};

/// 37 seeds, so the last batch of each epoch has one, and with several ranks some have none.
pub const TRAIN: &str =
    "train data --json --fanouts 3,4 --hidden 12 --dropout 0.3 --batch-size 12 --epochs 3";

pub fn trials() -> Vec<Trial> {
    let mut trials = on_targets![
        every_mode_gives_the_cpus_losses,
        every_model_gives_the_cpus_losses,
        fixed_means_give_the_cpus_losses,
        edges_and_whole_graphs_give_the_cpus_losses,
        a_search_on_a_gpu_starts_as_on_the_cpu,
        typed_graphs_give_the_cpus_losses,
        scoring_sees_the_graph_that_it_sees_on_the_cpu,
        graph_sets_give_the_cpus_losses,
        every_storage_of_features_gives_the_cpus_losses,
        lower_precisions_stay_close,
        every_kind_of_target_gives_the_cpus_losses,
        a_run_moves_between_devices,
        a_batch_far_larger_than_the_trials_is_sampled_again,
        a_deterministic_run_repeats_to_the_bit_across_a_resume,
        bench_runs_on_a_gpu
    ];
    trials.extend(on_both("two_gpus_give_the_cpus_losses", 2, two_gpus_give_the_cpus_losses));
    trials.extend(trials![refused_pinning_is_told_once_and_staged]);
    trials
}

pub(crate) fn sandbox(target: Target) -> Sandbox {
    target.hosting(Sandbox::with(&graph_with_seeds(37)))
}

/// Checks that `placement` changes nothing in a run with `flags`, and returns what that run told.
#[track_caller]
pub fn assert_like_the_cpu(sandbox: &Sandbox, flags: &str, placement: &str) -> String {
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let expected = parse(&sandbox.run(&format!("{TRAIN} {flags}"), 0).0);
    let (found, told) = sandbox.run(&format!("{TRAIN} {flags} {placement}"), 0);
    assert_same_losses(&parse(&found), &expected);
    let difference = parse(&found)["test"].as_f64().unwrap() - expected["test"].as_f64().unwrap();
    assert!(difference.abs() < 0.02, "{found} is not {expected}");
    told
}

fn scoring_sees_the_graph_that_it_sees_on_the_cpu(target: Target) {
    let edge = |at| format!("n{},n{},{}", at % 60, draw(1, at, 60), draw(2, at, 4).pow(3));
    let sandbox = target.hosting(small_tables().file("edges.csv", table("src,dst,w", 500, edge)));
    sandbox.run(&format!("import {SMALL_TABLES} --weight w --out data"), 0);
    for flags in ["--weighted", "--fanouts 0,3", "--folds 3 --inductive --epochs 1"] {
        assert_like_the_cpu(&sandbox, flags, "--gpu 0");
    }
    sandbox.run(&format!("{TRAIN} --weighted --fanouts 2,0 --out run"), 0);
    let [cpu, gpu] = ["", "--gpu 0 --mode cuda-cuda"].map(|placement| {
        sandbox.run(&format!("predict run --out rows.csv {placement}"), 0);
        let text = fs::read_to_string(sandbox.path("rows.csv")).unwrap();
        let last = |line: &str| vec![line.rsplit(',').next().unwrap().parse().unwrap()];
        Vec::from_iter(text.lines().skip(1).map(last))
    });
    assert_close(&gpu, &cpu);
}

fn every_mode_gives_the_cpus_losses(target: Target) {
    for (placement, plan, steps) in [
        ("", "--mode cuda-cuda: the fastest, and it fits", "replayed as a CUDA graph"),
        ("--eager", "--mode cuda-cuda", "eagerly: --eager"),
        (
            "--mode pinned-cuda --cache-size 8000",
            "--mode pinned-cuda with 100 rows cached",
            "replayed",
        ),
        ("--mode pinned-cuda --cache-size 0", "--mode pinned-cuda: as", "replayed"),
        ("--mode cpu-cuda --num-workers 3", "--mode cpu-cuda", "eagerly: CPU threads sample"),
        ("--num-workers 2", "--graph-device cpu --data-device gpu", "eagerly"),
        ("--graph-device cpu --data-device uva", "--graph-device cpu --data-device uva", "eagerly"),
        ("--graph-device uva", "--graph-device uva --data-device gpu", "replayed"),
    ] {
        let told = assert_like_the_cpu(&sandbox(target), "", &format!("--gpu 0 {placement}"));
        assert!(told.contains(plan) && told.contains(steps), "{told}");
    }
}

fn fixed_means_give_the_cpus_losses(target: Target) {
    for (placement, steps) in [
        ("", "replayed"),
        ("--mode pinned-cuda --cache-size 0", "replayed"),
        ("--mode cpu-cuda --memory-budget 1MiB", "eagerly"),
    ] {
        let told = assert_like_the_cpu(
            &sandbox(target),
            "--fanouts 3,-1",
            &format!("--gpu 0 {placement}"),
        );
        assert!(told.contains(steps) && told.contains("computed once"), "{told}");
    }
}

fn every_model_gives_the_cpus_losses(target: Target) {
    for flags in [
        "--aggregator pool --input-dropout 0.2",
        "--aggregator gcn --replace",
        "--aggregator max --sampler labor",
        "--model gcn --inductive --class-weights balanced",
        "--model gat --heads 2 --attention-dropout 0.3",
        "--model gin --activation elu",
    ]
    .into_iter()
    .chain(BLOCK_MODELS)
    {
        assert!(
            assert_like_the_cpu(&sandbox(target), flags, "--gpu 0")
                .contains("replayed as a CUDA graph")
        );
    }
    let told = assert_like_the_cpu(&sandbox(target), "--fanouts -1,2", "--gpu 0");
    assert!(told.contains("replayed as a CUDA graph"), "{told}");
}

fn edges_and_whole_graphs_give_the_cpus_losses(target: Target) {
    let sandbox = target.hosting(Sandbox::with(&with_edge_values(graph_with_seeds(37), true)));
    let modes = ["cuda-cuda", "pinned-cuda", "cuda-cuda", "cuda-cuda", "cuda-cuda", "cpu-cuda"];
    let whole = (WHOLE_MODELS[0], "cpu-cuda");
    for (flags, mode) in
        EDGE_MODELS.into_iter().chain(WHOLE_MODELS).zip(modes.into_iter().cycle()).chain([whole])
    {
        let told = assert_like_the_cpu(
            &sandbox,
            &format!("{flags} --epochs 2"),
            &format!("--gpu 0 --mode {mode}"),
        );
        assert_eq!(told.contains("replayed as a CUDA graph"), mode != "cpu-cuda", "{told}");
    }
}

fn a_search_on_a_gpu_starts_as_on_the_cpu(target: Target) {
    let sandbox = sandbox(target);
    let [cpu, gpu] = ["", "--gpu 0"].map(|placement| {
        let report = sandbox.json(&format!("tune data --trials 3 --fanouts 3,4 --hidden 12 --epochs 2 --out run --force {placement}"));
        Vec::from_iter((0..3).map(|trial| report["trials"][trial]["valid"].as_f64().unwrap()))
    });
    assert!(
        cpu.iter().zip(&gpu).all(|(cpu, gpu)| (cpu - gpu).abs() < 0.02),
        "{gpu:?} is not {cpu:?}"
    );
}

fn typed_graphs_give_the_cpus_losses(target: Target) {
    let sandbox = target.hosting(Sandbox::with(&typed_graph()));
    for (flags, placement) in
        TYPED_MODELS.iter().zip(["--mode cpu-cuda", "--mode pinned-cuda"].iter().cycle())
    {
        for placement in ["--mode cuda-cuda", placement] {
            let flags = format!("{flags} --epochs 2 --batch-size 5");
            let told = assert_like_the_cpu(&sandbox, &flags, &format!("--gpu 0 {placement}"));
            assert_eq!(
                told.contains("replayed as a CUDA graph"),
                placement != "--mode cpu-cuda",
                "{told}"
            );
        }
    }
}

fn graph_sets_give_the_cpus_losses(target: Target) {
    let sandbox = target.hosting(Sandbox::with(&rings_and_paths()));
    let modes = ["cuda-cuda", "cpu-cuda", "pinned-cuda", "cuda-cuda", "cuda-cuda"];
    let whole = GRAPH_MODELS.map(|flags| format!("--fanouts -1,-1 --batch-size 4 {flags}"));
    for (flags, mode) in GRAPH_MODELS
        .into_iter()
        .zip(modes)
        .chain(whole.iter().map(|flags| &flags[..]).zip(modes).take(3))
    {
        let told = assert_like_the_cpu(&sandbox, flags, &format!("--gpu 0 --mode {mode}"));
        assert_eq!(told.contains("replayed as a CUDA graph"), mode != "cpu-cuda", "{told}");
    }
}

fn every_storage_of_features_gives_the_cpus_losses(target: Target) {
    for (flags, placement) in
        [("--feature-type f16", "--mode cuda-cuda"), ("--feature-type bf16", "--cache-size 8000")]
    {
        assert!(
            assert_like_the_cpu(&sandbox(target), flags, &format!("--gpu 0 {placement}"))
                .contains("replayed as a CUDA graph")
        );
    }
    let rows = SparseRows::new(
        Vec::from_iter(0..=600),
        Vec::from_iter((0..600).map(|node| node % 24)),
        vec![1.0; 600],
        300,
    );
    let sandbox = target.hosting(Sandbox::with(
        &graph_with_seeds(37).with_features(Features::from_sparse(rows.unwrap()).unwrap()).unwrap(),
    ));
    for (flags, mode) in [("", "cuda-cuda"), ("", "pinned-cuda"), ("--sparse-input", "cuda-cuda")] {
        assert!(
            assert_like_the_cpu(&sandbox, flags, &format!("--gpu 0 --mode {mode}"))
                .contains("replayed as a CUDA graph")
        );
    }
    let data = graph_with_seeds(37);
    let part = |name, rows: std::ops::Range<usize>, storage| {
        let read =
            |row: usize, out: &mut [f32]| data.features().unwrap().read(rows.start + row, out);
        let table = Features::compute([rows.len(), 20], storage, Path::new(""), read).unwrap();
        NodeType::new(name, rows.len()).with_features(table).unwrap()
    };
    let types = vec![part("first", 0..250, Storage::F32), part("second", 250..600, Storage::F16)];
    let sandbox = target.hosting(Sandbox::with(&data.clone().with_node_types(types).unwrap()));
    for placement in ["--gpu 0", "--gpu 0 --cache-size 8000"] {
        assert!(assert_like_the_cpu(&sandbox, "", placement).contains("replayed as a CUDA graph"));
    }
}

fn every_kind_of_target_gives_the_cpus_losses(target: Target) {
    for kind in [LabelKind::MultiLabel, LabelKind::Regression] {
        let sandbox = target.hosting(Sandbox::with(&relabelled(graph_with_seeds(37), kind)));
        assert!(assert_like_the_cpu(&sandbox, "--log-every 4", "--gpu 0").contains("peak GPU"));
    }
}

fn a_run_moves_between_devices(target: Target) {
    let sandbox = sandbox(target);
    let train = |flags| {
        serde_json::from_str::<Value>(
            &sandbox.run(&format!("{TRAIN} --model gat --heads 2 {flags}"), 0).0,
        )
        .unwrap()
    };
    train("--epochs 1 --out run");
    train("--epochs 2 --out run --resume --gpu 0");
    assert_same_losses(&train("--out run --resume"), &train(""));
    let (_, expected) = sandbox.predict("run --embeddings");
    assert_close(&sandbox.predict("run --embeddings --gpu 0").1, &expected);
}

fn a_batch_far_larger_than_the_trials_is_sampled_again(target: Target) {
    // A ring, in which one of the 37 seeds has every node as a neighbour. Some seed puts it after the trials.
    let data = graph_with_seeds(37);
    let hub = data.splits().nodes(Split::Train)[0].get();
    let (sources, destinations): (Vec<_>, Vec<_>) =
        (0..600).flat_map(|node| [(node, (node + 1) % 600), (node, hub)]).unzip();
    let graph = GraphBuilder::new(600, &sources, &destinations).build().unwrap();
    let sandbox = target.hosting(Sandbox::with(&data.with_graph(graph).unwrap()));
    for (seed, mode) in [(0, "cuda-cuda"), (1, "pinned-cuda"), (2, "cuda-cuda")] {
        let flags = format!("--fanouts -1,-1 --batch-size 1 --epochs 1 --lr 0.001 --seed {seed}");
        assert!(
            assert_like_the_cpu(&sandbox, &flags, &format!("--gpu 0 --mode {mode}"))
                .contains("replayed as a CUDA graph")
        );
    }
}

fn a_deterministic_run_repeats_to_the_bit_across_a_resume(target: Target) {
    for (data, flags) in [
        (graph_with_seeds(37), "--fanouts 12,12"),
        (graph_with_seeds(37), "--task link --edge-split 0.005,0.02,0.05 --model gat --heads 2"),
        (typed_graph(), "--model rgcn --batch-size 5"),
        (typed_graph(), "--model rgat --heads 2 --sparse-input --batch-size 5"),
        (rings_and_paths(), "--fanouts -1,-1 --batch-size 4"),
    ] {
        let sandbox = target.hosting(Sandbox::with(&data));
        let train = |more: &str| {
            sandbox.run(&format!("{TRAIN} {flags} --lr-schedule constant --gpu 0 {more}"), 0).0
        };
        let whole = train("--deterministic --epochs 2 --out whole");
        train("--deterministic --epochs 1 --out parts");
        assert_eq!(train("--epochs 2 --out parts --resume"), whole, "{flags}");
        let weights = |run: &str| {
            let file = fs::read(sandbox.path(run).join("checkpoint.safetensors")).unwrap();
            let tensors = safetensors::SafeTensors::deserialize(&file).unwrap().tensors();
            std::collections::BTreeMap::from_iter(
                tensors.into_iter().map(|(name, view)| (name, view.data().to_vec())),
            )
        };
        assert!(weights("whole") == weights("parts"), "{flags}");
    }
}

fn two_gpus_give_the_cpus_losses(target: Target) {
    for mode in ["cuda-cuda", "pinned-cuda", "cpu-cuda"] {
        assert!(
            assert_like_the_cpu(&sandbox(target), "", &format!("--gpu 1,0 --mode {mode}"))
                .contains("on 2 x")
        );
    }
    assert_like_the_cpu(&sandbox(target), WHOLE_MODELS[1], "--gpu 0,1");
}

fn lower_precisions_stay_close(target: Target) {
    let run = |precision| {
        let (report, told) =
            sandbox(target).run(&format!("{TRAIN} --gpu 0 --precision {precision}"), 0);
        assert!(told.contains(&format!("--precision {precision}")), "{told}");
        losses(&serde_json::from_str(&report).unwrap())
    };
    let [single, tf32, bf16] = ["f32", "tf32", "bf16"].map(run);
    assert!(
        [&tf32, &bf16]
            .iter()
            .all(|low| low.iter().zip(&single).all(|(a, b)| (a - b).abs() < 0.03 * b))
            && bf16 != single
    );
}

fn refused_pinning_is_told_once_and_staged() {
    let sandbox = sandbox(Target::Emulated).env("NHOP_EMULATOR", "pinning=0");
    let told = assert_like_the_cpu(&sandbox, "", "--gpu 0,1 --mode pinned-cuda");
    assert!(
        told.matches("pinning was refused").count() == 1 && told.contains("--mode cpu-cuda"),
        "{told}"
    );
}

fn bench_runs_on_a_gpu(target: Target) {
    let bench = |flags| {
        sandbox(target).json(&format!(
            "bench --data data --batch-size 8 --fanouts 3,3 --hidden 8 --steps 4 {flags}"
        ))
    };
    let (cpu, gpu, sampled) =
        (bench(""), bench("--device cuda"), bench("--device cuda --what sample"));
    for key in ["sampled_edges", "input_nodes"] {
        assert!(cpu[key] == gpu[key] && cpu[key] == sampled[key], "{key}");
    }
    let difference = gpu["final_loss"].as_f64().unwrap() - cpu["final_loss"].as_f64().unwrap();
    assert!(
        difference.abs() < 1e-3 && gpu["peak_gpu_mib"].is_u64() && gpu["gpu"].is_string(),
        "{gpu}"
    );
}
