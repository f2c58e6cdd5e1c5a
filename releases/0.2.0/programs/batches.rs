//! Builds a graph from petgraph, iterates a loader in this process, and reads its batches.
//!
//! Run it with `cargo xtask cargo run --release --example batches`.

use nhop_graph::{Dataset, Features, Graph};
use nhop_sampler::{Fanout, Sampling};
use nhop_train::{Inputs, Job, Loader, Schedule, TrainError};
use petgraph::graph::UnGraph;

const NODES: u32 = 12;

fn main() -> Result<(), TrainError> {
    // A ring. From two slices of node numbers, it would be `GraphBuilder::new(count, sources, destinations)`.
    let ring = UnGraph::<(), ()>::from_edges((0..NODES).map(|node| (node, (node + 1) % NODES)));
    let features = Features::new(Vec::from_iter((0..NODES).map(|node| node as f32 / 10.0)), 1)?;
    let data = Dataset::new(Graph::from_petgraph(&ring)?).with_features(features)?;

    let worker = Job::new().worker(data, &())?;
    let graph = worker.data().graph();
    let schedule = Schedule::shuffled(&Vec::from_iter(graph.nodes()).into(), 4, 0);
    let steps = 0..schedule.steps_per_epoch();
    let sampling = Sampling::new([Fanout::AtMost(1), Fanout::All]).edge_ids(true);
    for batch in Loader::new(&worker, schedule, sampling, Inputs::Gathered)?.batches(steps)? {
        let batch = batch?;
        let tensors = batch.tensors()?;
        println!("seeds {:?}, features {:?}", batch.examples(), tensors.features());
        for block in tensors.blocks() {
            // As in PyG, the edges are between rows, and `source_nodes` says which node each row is.
            let sources = block.source_nodes()?.index_select(0, &block.edge_index()?.get(0));
            let ids = block.edge_ids()?.map_or(Ok(Vec::new()), Vec::<i64>::try_from)?;
            let in_graph = Vec::<i64>::from_iter(
                ids.iter().map(|&id| i64::from(graph.sources()[id as usize].get())),
            );
            assert_eq!(Vec::<i64>::try_from(sources)?, in_graph);
            println!("  edges {ids:?} lead to {} nodes", block.destination_count());
        }
    }
    Ok(())
}
