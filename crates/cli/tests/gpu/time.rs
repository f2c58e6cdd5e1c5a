//! Sampling and training in time give what they give on the CPU.

use bytemuck::cast_slice;
use libtest_mimic::Trial;
use nhop_cuda::Buffer;
use nhop_graph::{Clock, Events, History, Key, Link};
use nhop_sampler::Fanout::{All, AtMost};
use nhop_sampler::cuda::{GpuTimedSampler, GpuTimeline};
use nhop_sampler::{Sampling, TimedSampler};

use crate::support::{Sandbox, assert_same_losses, draw};
use crate::timed_data::{SHOP, TIMED_RUNS, timed_tables};
use crate::{Target, on_both, on_targets};

pub fn trials() -> Vec<Trial> {
    let mut trials =
        on_targets![kernel_timed_sampler_equals_the_cpus, runs_in_time_give_the_cpus_losses];
    trials.extend(on_both(
        "two_gpus_in_time_give_the_cpus_losses",
        2,
        two_gpus_in_time_give_the_cpus_losses,
    ));
    trials
}

/// Node 0 is a hub, many nodes have one edge or none, times are tied, below zero and past 32 bits.
fn history() -> History {
    let end =
        |stream, at| draw(stream, at, 1200).saturating_sub(draw(stream + 1, at, 2) * 1200) as u32;
    let links = (0..1500).map(|at| Link::new(end(1, at), end(3, at), draw(5, at, 3) as u32));
    let times = (0..1500).map(|at| (draw(6, at, 200) as i64 - 50) << 33);
    let events = Events::new(links.collect()).unwrap().with_times(times.collect()).unwrap();
    History::builder(1300, events, Clock::Whole).relations(3).build().unwrap()
}

fn kernel_timed_sampler_equals_the_cpus(target: Target) {
    let (history, stream) = (history(), target.open().stream().unwrap());
    let timeline = GpuTimeline::upload(&stream, history.timeline()).unwrap();
    let seeds = Vec::from_iter([0, 0, 0, 7, 7, 1299, u32::MAX].into_iter().chain(100..130));
    let nows = Vec::from_iter((0..seeds.len() as i64).map(|at| (160 - 7 * (at % 31)) << 33));
    let (names, key) = (Vec::from_iter(500..500 + seeds.len() as u32), Key::new(9));
    let fanouts = [
        &[AtMost(3), AtMost(2), AtMost(1)][..],
        &[AtMost(32)],
        &[AtMost(33)],
        &[AtMost(0), AtMost(1)],
        &[All],
    ];
    let mut drawn = 0;
    for (fanouts, latest) in fanouts.into_iter().flat_map(|all| [(all, false), (all, true)]) {
        let sampling = Sampling::new(fanouts).latest(latest);
        let mut cpu = TimedSampler::new(history.timeline(), sampling.clone()).unwrap();
        let mut gpu = GpuTimedSampler::new(&stream, &timeline, sampling.clone()).unwrap();
        for count in [seeds.len(), 0] {
            let trees = cpu.sample(cast_slice(&seeds[..count]), &nows[..count], key).unwrap();
            let rows = |depth| trees.rows_at(depth).end;
            let hops = (1..=trees.hops()).flat_map(|depth| [rows(depth) - count, rows(depth)]);
            let sizes = Vec::from_iter([count].into_iter().chain(hops));
            let given = [
                cast_slice::<_, u8>(&seeds[..count]),
                cast_slice(&nows[..count]),
                cast_slice(&names[..count]),
            ]
            .map(|list| stream.upload(list).unwrap());
            let (key, reported) = (
                stream.upload(&[key.bits()]).unwrap(),
                stream.upload(&vec![0u32; sizes.len()]).unwrap(),
            );
            let mut sample = |room: &[usize]| {
                let arena = stream.gpu().allocate::<u8>(gpu.bytes_for(room)).unwrap();
                let (whole, given) =
                    (gpu.lay_out(&arena, room, room), given.each_ref().map(Buffer::span));
                // SAFETY: there is room for the seeds, and all buffers outlive the download.
                unsafe { gpu.sample_into(&whole, given, key.span(), &reported) }.unwrap();
                let reported = stream.download::<u32>(&reported).unwrap();
                (
                    whole,
                    Vec::from_iter(reported[..sizes.len() - 1].iter().map(|&size| size as usize)),
                )
            };
            // Without room, the first hop is still measured, and nothing is overrun.
            assert_eq!(sample(&vec![count + 1; sizes.len()]).1[..2], sizes[1..3]);
            let (found, reported) = sample(&Vec::from_iter(sizes.iter().map(|size| size + 5)));
            assert_eq!(reported, sizes[1..], "{sampling:?}");
            let starts =
                |list: &Buffer, real: &[u8]| stream.download::<u8>(list).unwrap().starts_with(real);
            let all = &found.blocks[trees.hops()];
            let is_same =
                starts(&found.nodes, cast_slice(&[trees.nodes(), &[History::UNKNOWN; 5]].concat()))
                    && starts(&found.nows, cast_slice(trees.nows()))
                    && starts(&found.edges, cast_slice(trees.edges()))
                    && starts(&found.relations, cast_slice(trees.relations()))
                    && starts(&found.ranks, cast_slice(trees.ranks()))
                    && starts(&all.nodes, cast_slice(&trees.names(&names)));
            assert!(is_same, "{sampling:?}");
            for (hop, block) in found.blocks[..trees.hops()].iter().enumerate() {
                let bands = &trees.bands()[..rows(hop + 1) - count];
                assert!(starts(block.relations.as_ref().unwrap(), cast_slice(bands)));
                let real = &trees.offsets()[..=rows(hop)];
                assert_eq!(
                    stream.download::<u32>(&block.offsets).unwrap(),
                    [real, &[real[rows(hop)]; 5]].concat()
                );
                assert!(starts(
                    &block.sources,
                    cast_slice(&Vec::from_iter(count as u32..rows(hop + 1) as u32))
                ));
            }
            drawn += trees.edges().len();
        }
    }
    assert!(drawn > 3000, "{drawn}");
}

fn runs_in_time_give_the_cpus_losses(target: Target) {
    let sandbox = target.hosting(timed_tables());
    let others = [
        (TIMED_RUNS[0], "--mode cpu-cuda"),
        (TIMED_RUNS[1], "--eager"),
        (TIMED_RUNS[2], "--mode cpu-cuda"),
        ((SHOP, "--sparse-input --input-dropout 0.2 --fanouts 3,1"), "--mode cuda-cuda"),
    ];
    for ((data, flags), placement) in TIMED_RUNS.map(|run| (run, "")).into_iter().chain(others) {
        let told = assert_like_the_cpu(
            &sandbox,
            &format!("{data} {flags}"),
            &format!("--gpu 0 {placement}"),
        );
        assert_eq!(
            told.contains("replayed as a CUDA graph"),
            !placement.contains("cpu") && placement != "--eager",
            "{told}"
        );
    }
    sandbox.refuses(&format!("train {SHOP} --gpu 0 --mode pinned-cuda"), 2, "a run in time");
}

fn assert_like_the_cpu(sandbox: &Sandbox, flags: &str, placement: &str) -> String {
    let train = format!("train {flags} --hidden 8 --batch-size 26 --epochs 2");
    let (found, told) = sandbox.run(&format!("{train} --json {placement}"), 0);
    let (gpu, cpu) = (serde_json::from_str(&found).unwrap(), sandbox.json(&train));
    assert_same_losses(&gpu, &cpu);
    let difference = gpu["test"].as_f64().unwrap() - cpu["test"].as_f64().unwrap();
    assert!(difference.abs() < 0.02, "{gpu} is not {cpu}");
    told
}

/// The last step of an epoch is not full.
fn two_gpus_in_time_give_the_cpus_losses(target: Target) {
    let sandbox = target.hosting(timed_tables());
    for (data, flags) in [TIMED_RUNS[2], TIMED_RUNS[4]] {
        assert_like_the_cpu(&sandbox, &format!("{data} {flags}"), "--gpu 0,1");
    }
}
