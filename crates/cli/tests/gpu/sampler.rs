//! The GPU's sampler equals the CPU's, bit for bit.

use std::os::unix::fs::FileExt;
use std::path::Path;

use libtest_mimic::Trial;
use nhop_cuda::Stream;
use nhop_graph::{Array, Communities, Graph, GraphBuilder, Key, NodeId};
use nhop_sampler::Fanout::{All, AtMost};
use nhop_sampler::cuda::{GpuGraph, GpuSampler, PADDING};
use nhop_sampler::{Sampler, Sampling};

use crate::{Target, on_targets};

pub fn trials() -> Vec<Trial> {
    on_targets![
        kernel_sampler_equals_the_cpus,
        kernel_labor_and_weights_equal_the_cpus,
        kernel_sampler_draws_relations_as_the_cpu_does,
        kernel_sampler_handles_hubs_and_edgeless_graphs,
        kernel_sampler_reads_a_pinned_graph,
        kernel_tensors_never_write_to_pinned_memory,
        kernel_sampler_reads_offsets_past_32_bits
    ]
}

/// Samples each of `batches` on both devices, each time with the same two samplers.
fn compare(
    stream: &Stream,
    graph: &Graph,
    resident: &GpuGraph,
    sampling: &Sampling,
    batches: &[&[u32]],
) {
    let mut cpu = Sampler::new(graph, sampling.clone()).unwrap();
    let mut gpu = GpuSampler::new(stream, resident, sampling.clone()).unwrap();
    for (step, seeds) in batches.iter().enumerate() {
        let key = Key::new(step as u64);
        let expected = cpu.sample(bytemuck::cast_slice(seeds), key).unwrap();
        let padded = stream.upload(&[seeds, &[PADDING; 2][..step % 2 * 2]].concat()).unwrap();
        let key = stream.upload(&[key.bits()]).unwrap();
        // SAFETY: the seeds are nodes followed by padding, and both buffers outlive the downloads.
        let hops = unsafe { gpu.sample(padded.span(), key.span()) }.unwrap();

        let relabelled = expected.blocks().iter().map(|block| {
            (block.offsets(), bytemuck::cast_slice(block.sources()), block.source_count())
        });
        let last = expected
            .last_hop()
            .map(|block| (block.offsets(), bytemuck::cast_slice::<_, u32>(block.sources()), 0));
        let relations = expected
            .blocks()
            .iter()
            .map(|block| block.relations())
            .chain(expected.last_hop().map(|block| block.relations()));
        for (hop, relations) in hops.iter().zip(relations) {
            let found =
                hop.relations.as_ref().map(|buffer| stream.download::<u16>(buffer).unwrap());
            assert_eq!(
                found.as_deref().zip(relations).map(|(found, real)| &found[..real.len()]),
                relations,
                "{sampling:?}"
            );
        }
        let ids = expected.blocks().iter().map(|block| block.edge_ids());
        for (hop, ids) in
            hops.iter().zip(ids.chain(expected.last_hop().map(|block| block.edge_ids())))
        {
            let found = hop.edge_ids.as_ref().map(|buffer| stream.download::<u64>(buffer).unwrap());
            assert_eq!(
                found.as_deref().zip(ids).map(|(found, real)| &found[..real.len()]),
                ids,
                "{sampling:?}"
            );
        }
        assert_eq!(hops.len(), sampling.fanouts().len());
        for (hop, (offsets, sources, source_count)) in hops.iter().zip(relabelled.chain(last)) {
            let ids = |buffer| stream.download::<u32>(buffer).unwrap();
            let assert_padded = |mut found: Vec<u32>, real: &[u32], padding: u32| {
                assert!(
                    found.split_off(real.len()).iter().all(|&id| id == padding) && found == real,
                    "{sampling:?}, batch {step}"
                );
            };
            let nodes: &[u32] = bytemuck::cast_slice(expected.nodes());
            assert_padded(ids(&hop.offsets), offsets, sources.len() as u32);
            assert_padded(ids(&hop.nodes), &nodes[..offsets.len() - 1], PADDING);
            assert!(ids(&hop.sources).starts_with(sources), "{sampling:?}, batch {step}");
            assert_padded(
                hop.source_nodes.as_ref().map(ids).unwrap_or_default(),
                &nodes[..source_count],
                PADDING,
            );
        }
    }
}

fn compare_uploaded(target: Target, graph: &Graph, samplings: &[Sampling], batches: &[&[u32]]) {
    let stream = target.open().stream().unwrap();
    let resident = GpuGraph::upload(&stream, graph).unwrap();
    for sampling in samplings {
        compare(&stream, graph, &resident, sampling, batches);
        compare(&stream, graph, &resident, &sampling.clone().edge_ids(true), &batches[..1]);
    }
}

fn kernel_sampler_equals_the_cpus(target: Target) {
    let data = Communities::new(3001).degree(30).generate(0).unwrap();
    let many: Vec<_> = (0..77).map(|index| index * 37).collect();
    let samplings = [
        Sampling::new([AtMost(7), AtMost(5)]),
        Sampling::new([AtMost(3), AtMost(0), AtMost(4)]).relabel_last_hop(false),
        Sampling::new([AtMost(2), AtMost(35)]).replace(true),
        Sampling::new([AtMost(31)]),
        Sampling::new([AtMost(32)]),
        Sampling::new([AtMost(33)]),
        Sampling::new([All, AtMost(2)]).replace(true),
    ];
    compare_uploaded(
        target,
        data.graph(),
        &samplings,
        &[&many, &[5, 0, 5, 5, 3000], &[], &[], &[1]],
    );
}

fn kernel_labor_and_weights_equal_the_cpus(target: Target) {
    // Node 0 is a hub, edges repeat, a quarter of the weights are zero, and so are all of node 1's.
    let draw = |part, bound| {
        Vec::from_iter((0..9000).map(|edge| Key::new(part).at(edge).below(bound) as u32))
    };
    let (sources, destinations) = (
        draw(0, 300),
        Vec::from_iter(draw(1, 400).into_iter().map(|node| node.saturating_sub(100))),
    );
    let weight = |(level, &to): (u32, &u32)| {
        if to == 1 { 0.0 } else { [0.0, 1e-40, 0.37, 1e4][level as usize] }
    };
    let weights: Vec<_> = draw(2, 4).into_iter().zip(&destinations).map(weight).collect();
    let graph = GraphBuilder::new(300, &sources, &destinations).weights(&weights).build().unwrap();
    let two_hops = Sampling::new([AtMost(17), AtMost(3)]);
    let samplings = [
        two_hops.clone().labor(true),
        two_hops.clone().labor(true).share_across_hops(true).relabel_last_hop(false),
        two_hops.clone().labor(true).weighted(true),
        two_hops.clone().weighted(true),
        two_hops.weighted(true).replace(true),
        Sampling::new([All]).weighted(true),
        Sampling::new([AtMost(0), AtMost(40)]).labor(true),
    ];
    compare_uploaded(target, &graph, &samplings, &[&[9, 0, 1, 299, 9], &[], &[2]]);
}

fn kernel_sampler_draws_relations_as_the_cpu_does(target: Target) {
    let draw = |part, bound| {
        Vec::from_iter((0..6000).map(|edge| Key::new(part).at(edge).below(bound) as u32))
    };
    let (sources, destinations) = (
        draw(0, 100),
        Vec::from_iter(draw(1, 130).into_iter().map(|node| node.saturating_sub(31))),
    );
    let relations = Vec::from_iter(draw(2, 30).into_iter().map(|level| level.isqrt() as u16));
    let weights = Vec::from_iter(draw(3, 3).into_iter().map(|level| level as f32));
    let builder = GraphBuilder::new(100, &sources, &destinations).weights(&weights);
    let graph = builder.relations(&relations, vec![String::new(); 7]).build().unwrap();
    let each = Sampling::new([AtMost(40), AtMost(2)]).per_relation(true);
    let samplings = [
        each.clone().per_relation(false),
        each.clone().per_relation(false).labor(true),
        each.clone().relabel_last_hop(false),
        each.clone().replace(true),
        each.clone().labor(true),
        each.weighted(true),
    ];
    compare_uploaded(target, &graph, &samplings, &[&[9, 0, 99], &[], &[2]]);
}

fn kernel_sampler_handles_hubs_and_edgeless_graphs(target: Target) {
    let leaves: Vec<_> = (1..=70_001).collect();
    let star = GraphBuilder::new(70_002, &leaves, &vec![0; leaves.len()]).build().unwrap();
    let samplings = [
        Sampling::new([AtMost(300), AtMost(1)]),
        Sampling::new([All]),
        Sampling::new([AtMost(3); 2]).replace(true),
    ];
    compare_uploaded(target, &star, &samplings, &[&[7, 0], &[0]]);
    compare_uploaded(
        target,
        &GraphBuilder::new(3, &[], &[]).build().unwrap(),
        &samplings,
        &[&[2, 0], &[1]],
    );
}

fn kernel_sampler_reads_a_pinned_graph(target: Target) {
    let (gpu, mut data) = (target.open(), Communities::new(500).generate(0).unwrap());
    data.move_graph_to_shared_memory().unwrap();
    let pinned = GpuGraph::pin(gpu.gpu(), data.graph()).unwrap();
    compare(
        &gpu.stream().unwrap(),
        data.graph(),
        &pinned,
        &Sampling::new([AtMost(4); 2]),
        &[&[1, 2, 499]],
    );
}

/// `tail` after `skipped` zeros, which take no memory.
pub fn after_a_hole<T: bytemuck::Pod + Send + Sync>(skipped: usize, tail: &[T]) -> Array<T> {
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(bytemuck::cast_slice(tail), (skipped * size_of::<T>()) as u64).unwrap();
    Array::map(file, Path::new("sparse"), 0, skipped + tail.len()).unwrap()
}

fn kernel_sampler_reads_offsets_past_32_bits(target: Target) {
    const SKIPPED: usize = (1 << 32) - 100;
    let (gpu, data) = (target.open(), Communities::new(200).generate(0).unwrap());
    let (stream, graph) = (gpu.stream().unwrap(), data.graph());
    let offsets: Vec<_> = graph.offsets().iter().map(|offset| offset + SKIPPED as u64).collect();
    let end = SKIPPED + graph.edge_count();
    let sources = match target {
        Target::Emulated => {
            gpu.gpu().pin(after_a_hole::<NodeId>(SKIPPED, graph.sources())).unwrap()
        }
        Target::Real => {
            let (all, tail) =
                (gpu.gpu().allocate::<u32>(end).unwrap(), stream.upload(graph.sources()).unwrap());
            // SAFETY: both are device buffers, which outlive the work queued on them.
            unsafe { stream.copy(all.span().part::<u32>(SKIPPED..end), tail.span()) }.unwrap();
            all
        }
    };
    // SAFETY: the offsets rise within `sources`, over a copy of the graph's edges.
    let shifted =
        unsafe { GpuGraph::from_buffers(stream.upload(&offsets).unwrap(), sources, &offsets) }
            .unwrap();
    compare(&stream, graph, &shifted, &Sampling::new([AtMost(4), All]), &[&[0, 150, 199]]);
}

fn kernel_tensors_never_write_to_pinned_memory(target: Target) {
    let (gpu, shared) = (target.open(), std::sync::Arc::<[f32]>::from(vec![1.0; 4096]));
    let pinned = gpu.gpu().pin(shared.clone()).unwrap();
    let mut tensor = gpu.tensor(&pinned, nhop_models::tch::Kind::Float).unwrap();
    assert_eq!(tensor.multiply_scalar_(2.0).sum(None).double_value(&[]), 8192.0);
    assert!(shared.iter().all(|&value| value == 1.0));
}
