//! What a run needs of a GPU's memory.

use nhop_graph::{Dataset, NodeType, Split};
use nhop_models::NormKind;

use crate::data::edges::EdgeValues;
use crate::data::loader::{BatchSource, Shape};
use crate::data::past::Context;
use crate::data::whole_graph::COPIES_OF_ACTIVATIONS;
use crate::runtime::placement::{GpuHistory, Sizes};
use crate::{Config, Result, Schedule, architecture};

/// For cuBLAS, NCCL, loaded kernels and the allocator's slack.
const RESERVE: usize = 1 << 30;
/// The batches that are sampled to learn their sizes, and how much larger than those a later one may be.
const TRIALS: usize = 4;
const MARGIN: f64 = 1.25;
/// The batches that are on a GPU at once: being sampled, resting, due, and being computed.
const SLOTS: usize = 4;

/// The largest of a few batches of `config`'s task, with a margin; `None` if there is nothing to train on.
fn largest_batch(data: &Dataset, config: &Config, ranks: usize) -> Result<Option<Shape>> {
    if config.check().and_then(|()| config.check_data(data)).is_err() {
        return Ok(None);
    }
    if config.trains_whole() {
        let (nodes, edges) = (data.graph().node_count(), data.graph().edge_count());
        return Ok(Some(Shape(
            [vec![nodes], [edges, nodes].repeat(config.fanouts.len()), vec![0]].concat(),
        )));
    }
    let splits = config.built_in_task().splits(data)?;
    let schedule = &Schedule::shuffled(splits.nodes(Split::Train), config.batch_size, config.seed);
    let source = BatchSource {
        data,
        schedule,
        examples: &config.built_in_task().examples(config),
        sampling: &if config.has_fixed_means(data) {
            config.sampling_above_means()
        } else {
            config.sampling()
        },
        ranks,
    };
    let largest = source.trial(TRIALS, None)?.into_iter().reduce(|a, b| a.max(&b));
    Ok(largest
        .map(|shape| Shape(shape.0.iter().map(|&size| (size as f64 * MARGIN) as usize).collect())))
}

/// The scores that a rank's softmax over shared negatives holds.
pub(super) fn scores_in_step(data: &Dataset, config: &Config, ranks: usize) -> usize {
    let links = config.batch_size.min(data.links(Split::Train).len()).div_ceil(ranks);
    let draws = config.built_in_task().examples(config).links;
    draws.map_or(0, |draws| links * draws.ends().len() * draws.pool(data))
}

/// For an input of `width` columns, on `ranks` ranks that each have `loaders` loading threads.
pub(super) fn sizes(
    data: &Dataset,
    width: usize,
    config: Option<&Config>,
    [ranks, loaders]: [usize; 2],
) -> Result<Sizes> {
    let (graph, nodes) = (data.training_graph(), data.graph().node_count());
    let per_edge = 4 + graph.weights().map_or(0, |_| 4) + graph.relations().map_or(0, |_| 2);
    let (mut working, mut input) = (RESERVE, 0);
    if let Some(config) = config
        && let Some(shape) = largest_batch(data, config, ranks)?
    {
        let widest = config.hidden.max(width);
        // Each further matrix in a block has a gradient and a temporary.
        let parts = [config.norm != NormKind::None, config.residual, config.jumping_knowledge];
        let further = parts.iter().filter(|&&part| part).count() + 2 * config.feed_forward;
        let copies = (COPIES_OF_ACTIVATIONS + 3 * further) << usize::from(config.both_directions);
        let of_edge = 4 * EdgeValues::count(graph, config);
        working += of_edge * graph.edge_count()
            + usize::from(config.has_fixed_means(data)) * 4 * nodes * width;
        for hop in 0..shape.hops() {
            working += copies * 4 * shape.rows(hop) * widest;
            let inputs = if hop + 1 == shape.hops() { width } else { config.hidden };
            working += shape.edges(hop)
                * (SLOTS * (per_edge + of_edge.min(8))
                    + of_edge
                    + 4 * architecture::of(config.model).values_per_edge(config, inputs));
        }
        working += scores_in_step(data, config, ranks) * 2 * size_of::<f32>();
        input = 4 * shape.rows(shape.hops()) * width;
        if let Some(history) = data.history() {
            // Every row of a tree is encoded, from a context that each waiting batch holds.
            let context = SLOTS * Context::new(history, config).row_width();
            // On the GPU, each type's features are gathered and projected for all rows.
            let tables = data.node_types().iter().filter_map(|nodes| config.features_of(nodes));
            let gathered =
                tables.filter(|_| !config.sparse_input).map(|table| table.width() + 2 * width);
            working += 4
                * shape.rows(shape.hops())
                * (context + copies * widest + gathered.sum::<usize>());
        }
    }
    let tables = || data.node_types().iter().filter_map(NodeType::features);
    let sparse = tables().filter_map(|table| table.sparse_rows());
    Ok(Sizes {
        nodes,
        graph: (data.history().filter(|_| config.is_none_or(Config::is_timed)))
            .map_or(8 * (nodes + 1) + per_edge * graph.edge_count(), GpuHistory::bytes),
        row: 4 * width,
        table: tables().filter_map(|table| table.bytes()).map(|bytes| bytes.len()).sum(),
        sparse: sparse.map(|rows| 8 * (rows.count() + rows.nonzeros())).sum(),
        working: working + input,
        // Each thread holds a batch, and a few more are with the GPU.
        staged: input * (loaders + 5),
        fetched: input * (SLOTS - 1),
    })
}

#[cfg(test)]
mod tests {
    use nhop_graph::{Communities, GraphBuilder, Labels, NodeId, Splits};
    use nhop_sampler::Fanout;

    use super::*;
    use crate::{ModelKind, TaskKind};

    #[test]
    fn a_link_counts_for_both_its_ends_and_its_negatives() {
        let data = Communities::new(50_000).generate(0).unwrap();
        let links = data.clone().for_links(Some([1.0, 0.0, 0.0]), 0, true).unwrap();
        let seeds = |data: &Dataset, task| {
            let config = Config::for_task(data, task, ModelKind::Sage);
            let config = Config { batch_size: 64, negatives: 5, shared_negatives: false, ..config };
            largest_batch(data, &config, 1).unwrap().unwrap().rows(0)
        };
        assert_eq!(seeds(&data, TaskKind::Node), 80);
        assert!((6 * 80..=7 * 80).contains(&seeds(&links, TaskKind::Link)));
    }

    #[test]
    fn a_batch_of_graphs_counts_for_their_edges_and_not_the_whole_sets() {
        let (sources, destinations): (Vec<_>, Vec<_>) =
            (0..9000).map(|node| (node, node / 9 * 9)).unzip();
        let homes = Vec::from_iter((0..9000).map(|node| node / 9));
        let data = Dataset::new(GraphBuilder::new(9000, &sources, &destinations).build().unwrap());
        let data = data.with_graph_set(&homes, 1000, None).unwrap().with_degree_features().unwrap();
        let data =
            data.with_labels(Labels::classes((0..1000).map(|graph| graph % 2)).unwrap()).unwrap();
        let data = data
            .with_splits(Splits::new((0..1000).map(NodeId::new).collect(), vec![], vec![]))
            .unwrap();
        let config = Config::for_task(&data, TaskKind::Graph, ModelKind::Gin);
        let config = Config { batch_size: 8, fanouts: vec![Fanout::All; 2], ..config };
        assert_eq!(largest_batch(&data, &config, 2).unwrap().unwrap().0[..5], [45; 5]);
    }
}
