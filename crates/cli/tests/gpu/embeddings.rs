//! Skip-gram and GATNE on a GPU.

use std::sync::atomic::AtomicU64;

use libtest_mimic::Trial;
use nhop_cuda::Ring;
use nhop_graph::{Key, NodeId};
use nhop_models::{SkipGram, WalkBatch, WalkQueue};
use nhop_sampler::Walker;

use crate::support::{Sandbox, multiplex};
use crate::{Target, on_targets};

pub fn trials() -> Vec<Trial> {
    on_targets![
        kernel_skip_gram_takes_the_plain_step,
        queued_batchs_are_learned_in_a_few_buffers,
        gpus_and_cpu_workers_embed_together,
        gatne_gives_the_cpus_score
    ]
}

/// `found` is closer to `expected` than `share` of the way there from `start`.
#[track_caller]
pub fn assert_moved_alike(start: &[f32], found: &[f32], expected: &[f32], share: f32) {
    let distance =
        |a: &[f32]| a.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
    assert!(
        distance(found) < share * distance(start),
        "{} of {}",
        distance(found),
        distance(start)
    );
}

fn kernel_skip_gram_takes_the_plain_step(target: Target) {
    let stream = target.open().stream().unwrap();
    let table = Vec::from_iter((0..80 * 80).map(|at| Key::new(1).at(at).unit() - 0.5));
    let mut walk = Vec::from_iter((0..36).map(NodeId::new));
    walk.push(Walker::END);
    let run = |how: SkipGram, noise: Vec<NodeId>| {
        let batch = WalkBatch::new((walk.clone(), 37), noise, Key::new(2), 0.002).unwrap();
        let cells = Vec::from_iter(
            table.as_chunks::<2>().0.iter().map(|&pair| AtomicU64::new(bytemuck::cast(pair))),
        );
        how.train(&cells, &batch).unwrap();
        let buffer = stream.upload(&table).unwrap();
        how.train_on(&stream, &buffer, &batch).unwrap();
        [
            cells
                .into_iter()
                .flat_map(|cell| bytemuck::cast::<_, [f32; 2]>(cell.into_inner()))
                .collect(),
            stream.download::<f32>(&buffer).unwrap(),
        ]
    };

    // A star around node 0, against node 50.
    let (how, mut expected) = (SkipGram::new(40, 2).roles(0, 1), table.clone());
    for (input, (context, label)) in
        (1..36).flat_map(|node| [(40, 1.0), (50 * 80 + 40, 0.0)].map(|pair| (node * 80, pair)))
    {
        let score: f32 = (0..40).map(|at| table[input + at] * table[context + at]).sum();
        let step = 0.002 * (label - 1.0 / (1.0 + (-score).exp()));
        for at in 0..40 {
            expected[input + at] += step * table[context + at];
            expected[context + at] += step * table[input + at];
        }
    }
    run(how.negatives(1), vec![NodeId::new(50)])
        .iter()
        .for_each(|found| assert_moved_alike(&table, found, &expected, 0.01));
    // On the CPU, a negative that a window draws twice moves once.
    let [cpu, gpu] = run(how.window(3).negatives(7), (40..80).map(NodeId::new).collect());
    assert_moved_alike(&table, &gpu[..36 * 80], &cpu[..36 * 80], 0.02);
}

fn queued_batchs_are_learned_in_a_few_buffers(target: Target) {
    // Vectors of more values than a warp takes at once, in two parts, on walks that share no row.
    let parts = [SkipGram::new(136, 3).window(2), SkipGram::new(136, 3).roles(1, 2).negatives(1)];
    let table = Vec::from_iter((0..160 * 408).map(|at| 0.2 * (Key::new(1).at(at).unit() - 0.5)));
    let batches = (0..40).map(|index| {
        let [a, b, c, noise] = [0, 1, 2, 3].map(|at| NodeId::new(4 * index + at));
        WalkBatch::new((vec![a, b, c], 3), vec![noise], Key::new(index.into()), 0.002).unwrap()
    });
    let cells = Vec::from_iter(
        table.as_chunks::<2>().0.iter().map(|&pair| AtomicU64::new(bytemuck::cast(pair))),
    );
    let stream = target.open().stream().unwrap();
    let (ring, buffer) = (Ring::new(stream.gpu()).unwrap(), stream.upload(&table).unwrap());
    let queue = WalkQueue::new(&parts, &buffer, &stream, &ring).unwrap();
    for batch in batches {
        parts.iter().for_each(|part| part.train(&cells, &batch).unwrap());
        queue.push(&batch).unwrap();
    }
    let expected = Vec::from_iter(
        cells.into_iter().flat_map(|cell| bytemuck::cast::<_, [f32; 2]>(cell.into_inner())),
    );
    assert_moved_alike(&table, &stream.download(&buffer).unwrap(), &expected, 0.02);
    assert!((1..=6).contains(&ring.idle_slots()), "{} slots", ring.idle_slots());

    let stray =
        WalkBatch::new((vec![NodeId::new(160); 2], 2), vec![NodeId::new(0)], Key::new(0), 0.1);
    assert!(queue.push(&stray.unwrap()).unwrap_err().to_string().contains("below 160"));
}

fn gpus_and_cpu_workers_embed_together(target: Target) {
    let pairs = (0..24)
        .flat_map(|a| (0..a).filter(move |b| a % 2 == b % 2).map(move |b| format!("{a},{b}\n")));
    let sandbox = target
        .hosting(Sandbox::new().file("e.csv", format!("src,dst\n{}", String::from_iter(pairs))));
    let several = (target == Target::Emulated || crate::real_gpus() > 1).then_some("--gpu 0,1");
    for placement in ["--gpu 0", "--gpu 0 --cpu-workers 1", "--gpu 0 --shard embeddings"]
        .into_iter()
        .chain(several)
    {
        let embed = "embed e.csv --dim 8 --walks 6 --walk-length 6 --window 2 --lr 0.2 --edge-split 0.8,0,0.2 --out v.npy";
        assert!(
            sandbox.json(&format!("{embed} {placement}"))["roc_auc"].as_f64() > Some(0.95),
            "{placement}"
        );
    }
}

fn gatne_gives_the_cpus_score(target: Target) {
    let sandbox = target.hosting(multiplex());
    let score = |gpu| {
        sandbox.json(&format!(
            "embed . --method gatne --dim 8 --epochs 1 --batch-size 30 --out v.npy --gpu {gpu}"
        ))["pr_auc"]
            .as_f64()
            .unwrap()
    };
    assert!((score(0) - score(-1)).abs() < 1e-3);
}
