//! The GPU's sampler of subgraphs equals the CPU's, bit for bit.

use std::sync::Arc;

use libtest_mimic::Trial;
use nhop_cuda::{Buffer, Emulation, Gpu, Stream};
use nhop_sampler::Fanout::{self, All, AtMost};
use nhop_sampler::cuda::GpuSubgraphSampler;
use nhop_sampler::{HeteroGraph, Key, Seeds, SubgraphSampler, SubgraphSampling, TypedEdges};

use crate::{Target, on_targets};

const NODES: [usize; 4] = [300, 40, 5, 0];
/// The types of their ends, and their number. Two share their sources, one is sorted and one is empty.
const EDGE_TYPES: [([usize; 2], u64); 5] =
    [([0, 0], 2000), ([1, 0], 500), ([0, 1], 1800), ([1, 2], 0), ([0, 2], 50)];

pub fn trials() -> Vec<Trial> {
    let mut trials = on_targets![kernel_subgraphs_equal_the_cpus];
    trials.push(Trial::test("emulated::a_subgraph_waits_once_in_each_hop", || {
        waits_once_in_each_hop();
        Ok(())
    }));
    trials
}

fn graph(is_weighted: bool) -> Arc<HeteroGraph> {
    let mut graph = HeteroGraph::new(NODES.into()).unwrap();
    for (place, (types, count)) in EDGE_TYPES.into_iter().enumerate() {
        let key = Key::new(place as u64);
        let [sources, mut destinations] = [0, 1].map(|end| {
            let draw = |edge| key.at(end as u64).at(edge).below(NODES[types[end]] as u64) as i64;
            Vec::from_iter((0..count).map(draw))
        });
        if place == 1 {
            destinations.sort();
        }
        let weights = Vec::from_iter((0..count).map(|edge| key.at(2).at(edge).below(4) as f32));
        let edges = TypedEdges::new(types, [&sources, &destinations]);
        graph.add(edges.weights(is_weighted.then_some(&weights))).unwrap();
    }
    graph.into()
}

fn sampling(fanouts: &[Fanout]) -> SubgraphSampling {
    let mut lists = vec![fanouts.to_vec(); EDGE_TYPES.len()];
    lists[1].reverse();
    SubgraphSampling::new(fanouts.len(), lists)
}

fn compare(streams: &[Stream; 2], graph: &Arc<HeteroGraph>, sampling: &SubgraphSampling) {
    let mut cpu = SubgraphSampler::new(graph.clone(), sampling.clone()).unwrap();
    let mut gpu = GpuSubgraphSampler::new(&streams[0], graph, sampling).unwrap();
    let batches: [&[&[i64]]; 4] = [&[&[7, 299, 7, 0]], &[&[], &[39]], &[], &[&[1], &[2, 3], &[4]]];
    for (step, nodes) in batches.into_iter().enumerate() {
        let (seeds, stream) =
            (Seeds::new(&NODES, nodes, Key::new(step as u64)).unwrap(), &streams[step % 2]);
        let (expected, sizes) = (cpu.sample(&seeds).unwrap(), gpu.sample(stream, &seeds).unwrap());
        let list = |hops: &Vec<usize>| stream.gpu().allocate::<u64>(hops.iter().sum()).unwrap();
        let nodes = Vec::from_iter(sizes.nodes.iter().map(list));
        let edges = Vec::from_iter(sizes.edges.iter().map(|hops| [hops; 3].map(list)));
        let of_edges = Vec::from_iter(edges.iter().map(|lists| lists.each_ref().map(Buffer::span)));
        // SAFETY: the sample has succeeded, and the buffers outlive the downloads.
        unsafe { gpu.list(&Vec::from_iter(nodes.iter().map(Buffer::span)), &of_edges) }.unwrap();

        let read = |list: &Buffer| stream.download::<u64>(list).unwrap();
        let wide = |rows: &[u32]| Vec::from_iter(rows.iter().map(|&row| u64::from(row)));
        for ((expected, hops), ids) in expected.nodes.iter().zip(&sizes.nodes).zip(&nodes) {
            assert_eq!(*hops, expected.per_hop, "{sampling:?}, batch {step}");
            assert_eq!(
                read(ids),
                wide(bytemuck::cast_slice(&expected.ids)),
                "{sampling:?}, batch {step}"
            );
        }
        for ((expected, hops), lists) in expected.edges.iter().zip(&sizes.edges).zip(&edges) {
            let wanted =
                [wide(&expected.sources), wide(&expected.destinations), expected.ids.clone()];
            assert_eq!(*hops, expected.per_hop, "{sampling:?}, batch {step}");
            assert_eq!(lists.each_ref().map(read), wanted, "{sampling:?}, batch {step}");
        }
    }
}

fn kernel_subgraphs_equal_the_cpus(target: Target) {
    let accelerator = target.open();
    let streams = [(); 2].map(|()| accelerator.gpu().new_stream().unwrap());
    for graph in [false, true].map(graph) {
        for (fanouts, replace) in [
            (&[AtMost(3), AtMost(2), AtMost(2)][..], false),
            (&[AtMost(35), AtMost(0)], false),
            (&[All, AtMost(2)], true),
            (&[], false),
        ] {
            compare(&streams, &graph, &sampling(fanouts).replace(replace));
        }
    }
}

fn waits_once_in_each_hop() {
    let (gpu, graph) = (Gpu::emulate(Emulation::default()), graph(false));
    let (stream, seeds) =
        (gpu.new_stream().unwrap(), Seeds::new(&NODES, &[&[1, 2]], Key::new(0)).unwrap());
    let mut sampler = GpuSubgraphSampler::new(&stream, &graph, &sampling(&[AtMost(2); 3])).unwrap();
    sampler.sample(&stream, &seeds).unwrap();
    gpu.take_trace();
    sampler.sample(&stream, &seeds).unwrap();
    let trace = gpu.take_trace().unwrap();
    let waits = Vec::from_iter(trace.iter().filter(|call| call.starts_with("wait")));
    assert_eq!(waits, ["wait: synchronize"; 3]);
}
