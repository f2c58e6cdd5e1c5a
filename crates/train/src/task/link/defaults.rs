//! The settings for links. The manual's pages on links, recommending and knowledge graphs say what they were chosen on.

use nhop_graph::{Dataset, Split};
use nhop_models::{Aggregator, End, ScoreKind};
use nhop_sampler::Fanout;

use crate::{Config, LinkLoss, LrSchedule, Metric, ModelKind, TableOptimizer};

/// From this many training links, batches are larger.
const MANY_LINKS: usize = 20_000;

/// Whether the links of `data` are those of users and items, and are to be ranked among all of those.
fn is_for_recommending(data: &Dataset) -> bool {
    data.is_bipartite(data.links(Split::Train)) && data.non_links(Split::Test).is_empty()
}

fn has_features(data: &Dataset) -> bool {
    data.node_types().iter().any(|nodes| nodes.features().is_some())
}

pub(super) fn model(data: &Dataset) -> ModelKind {
    match data.graph().relations() {
        _ if is_for_recommending(data) => ModelKind::LightGcn,
        Some(_) if !has_features(data) => ModelKind::Rows,
        _ => ModelKind::Sage,
    }
}

pub(super) fn settings(data: &Dataset, config: Config) -> Config {
    let plain = for_encoders(data, config);
    let config = match plain.model {
        ModelKind::Rows if !is_for_recommending(data) && data.graph().relations().is_some() => {
            for_triples(data, plain)
        }
        ModelKind::Rows | ModelKind::LightGcn => by_cosine(data, plain),
        _ => plain,
    };
    match is_for_recommending(data) {
        true => Config {
            recommend: true,
            metric: Metric::Recall,
            hits_k: 20,
            eval_negatives: 0,
            ..config
        },
        false => config,
    }
}

fn for_encoders(data: &Dataset, config: Config) -> Config {
    let links = data.links(Split::Train).len();
    // About a thousand steps on a small graph, and a few epochs on a large one.
    let batch_size = if links < MANY_LINKS { 256 } else { 1024 };
    let plain = Config {
        hidden: 128,
        fanouts: vec![Fanout::AtMost(10); 2],
        batch_size,
        epochs: (1000 * batch_size / links.max(1)).clamp(3, 60),
        dropout: 0.2,
        lr: 0.001,
        patience: 5,
        metric: Metric::RocAuc,
        given_negatives: !data.non_links(Split::Test).is_empty(),
        ..config
    };
    let plain = match has_features(data) {
        false => Config { embedding_scale: 0.3, embedding_lr: 0.01, lr: 0.003, ..plain },
        true => Config { aggregator: Aggregator::Gcn, ..plain },
    };
    if data.graph().relations().is_none() {
        return plain;
    }
    let (score, metric) = (ScoreKind::DistMult, Metric::Mrr);
    Config { score, metric, eval_negatives: 0, negatives: 10, patience: 10, lr: 0.01, ..plain }
}

fn by_cosine(data: &Dataset, plain: Config) -> Config {
    let links = data.links(Split::Train).len();
    let items =
        data.links(Split::Train).first().map(|&link| End::Destination.candidates(data, link));
    let is_large = links >= 10 * MANY_LINKS;
    // More items need sharper scores: 0.18 for 4,500, and 0.1 for 41,000.
    let temperature = 1.6 * (items.map_or(1, |items| items.len()) as f64).powf(-0.26);
    Config {
        score: ScoreKind::Cosine,
        loss: LinkLoss::Softmax,
        temperature: (100.0 * temperature.clamp(0.08, 0.2)).round() / 100.0,
        negatives: 512,
        popularity_prior: if is_large && is_for_recommending(data) { 0.3 } else { 0.0 },
        hidden: if is_large { 128 } else { 256 },
        fanouts: vec![Fanout::All; 2],
        whole_graph: plain.model == ModelKind::LightGcn,
        batch_size: (links / 24).clamp(256, 1 << 15).next_power_of_two(),
        epochs: if links < MANY_LINKS { 50 } else { 16 },
        patience: 5,
        embedding_scale: 0.1,
        embedding_lr: if is_large { 0.03 } else { 0.02 },
        lr: 0.01,
        lr_schedule: LrSchedule::Cosine,
        ..plain
    }
}

fn for_triples(data: &Dataset, plain: Config) -> Config {
    let links = data.links(Split::Train).len();
    // An entity with fewer triples is held down harder: 0.1 with two, and 0.03 with twenty.
    let n3 = 0.145 * (data.graph().node_count() as f64 / links.max(1) as f64).sqrt();
    Config {
        score: ScoreKind::ComplEx,
        loss: LinkLoss::Softmax,
        reciprocals: true,
        n3: (1000.0 * n3.clamp(0.01, 0.1)).round() / 1000.0,
        negatives: 1024,
        hidden: 256,
        batch_size: if links < MANY_LINKS { 128 } else { 512 },
        epochs: if links < MANY_LINKS { 40 } else { 16 },
        lr_schedule: LrSchedule::Linear,
        patience: 5,
        embedding_scale: 0.01,
        embedding_optimizer: TableOptimizer::Adagrad,
        embedding_lr: 0.3,
        lr: 0.01,
        ..plain
    }
}
