//! Builds a graph in memory, once, then trains on it on two ranks that share that one copy.
//!
//! Run it with `cargo xtask cargo run --release --example ranks`.

use nhop_graph::{Dataset, Features, GraphBuilder, Key, Labels, Splits};
use nhop_train::{Config, Event, Job, ModelKind, Report, TrainError, Trainer, Worker};

const NODES: u32 = 4000;
const ARCS: u32 = 4;

/// A ring cut into arcs. A node's features hint at its arc; its neighbours' make it clear.
fn prepare() -> Result<(Dataset, Config), TrainError> {
    println!("building the graph in process {}", std::process::id());
    let (sources, destinations): (Vec<_>, Vec<_>) =
        (0..NODES).flat_map(|node| (1..=5).map(move |gap| (node, (node + gap) % NODES))).unzip();
    let graph =
        GraphBuilder::new(NODES as usize, &sources, &destinations).undirected(true).build()?;

    let arc = |node: u32| node * ARCS / NODES;
    let hint = |index: u32| {
        f32::from(arc(index / ARCS) == index % ARCS) + 3.0 * (Key::new(index.into()).unit() - 0.5)
    };
    let features = Features::new((0..NODES * ARCS).map(hint).collect::<Vec<_>>(), ARCS as usize)?;
    let labels = Labels::classes((0..NODES).map(|node| arc(node) as i32))?;
    let splits = Splits::random(&labels, [0.6, 0.2, 0.2], 0);
    let data =
        Dataset::new(graph).with_features(features)?.with_labels(labels)?.with_splits(splits)?;

    let mut config = Config::for_data(&data, ModelKind::Sage);
    config.epochs = 5;
    Ok((data, config))
}

fn train(worker: &Worker, config: Config) -> Result<Report, TrainError> {
    println!("rank {} is process {}", worker.group().rank(), std::process::id());
    Trainer::new(worker, &config)?.fit(|event| {
        if let Event::Epoch(record) = event {
            println!("epoch {}: loss {:.3}", record.epoch, record.train_loss);
        }
    })
}

fn main() -> Result<(), TrainError> {
    let report = Job::new().ranks(2).run(prepare, train)?;
    println!("test accuracy {:.3}", report.test.unwrap_or(f64::NAN));
    Ok(())
}
