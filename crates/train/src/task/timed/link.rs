//! `--task link` on timed edges: who meets whom next.

use std::sync::{Arc, OnceLock};

use nhop_graph::{Dataset, History, Key, NodeId, Purpose, Split, Splits};
use nhop_models::Init;
use nhop_torch::tch::{Device, Tensor};

use super::defaults;
use crate::data::past::history;
use crate::task::link::contrast;
use crate::task::{Evaluation, Head, Loss, Task, TestScores};
use crate::{Config, Examples, Metric, ModelKind, Result, TrainError, Worker, metrics};

/// For each type of node, those that are the destination of some event, ascending.
#[derive(Debug)]
struct Destinations(Vec<Vec<NodeId>>);

impl Destinations {
    /// Those of the `events` of `data`.
    fn of(data: &Dataset, history: &History, events: impl Iterator<Item = usize>) -> Self {
        let (links, mut is_met) =
            (history.events().links(), vec![false; data.graph().node_count()]);
        events.for_each(|event| is_met[links[event].destination.index()] = true);
        let met = |nodes: &nhop_graph::NodeType| {
            nodes.nodes().filter(|node| is_met[node.index()]).collect()
        };
        Self(data.node_types().iter().map(met).collect())
    }

    /// The destination of `event`, and then `count` of the same type, as `key` draws them. One may be the same.
    fn after(
        &self,
        (data, history): (&Dataset, &History),
        event: NodeId,
        (count, key): (usize, Key),
    ) -> Result<impl Iterator<Item = NodeId>> {
        let real = history.example(event)?.link.destination;
        let (among, key) = (&self.0[data.type_of(real)], key.at(event.get().into()));
        let draw = move |index| {
            among.get(key.at(index as u64).below(among.len() as u64) as usize).copied()
        };
        Ok([real].into_iter().chain((0..count).map(move |index| draw(index).unwrap_or(real))))
    }
}

/// Each event with `negatives` after it. Those that train get them from the destinations of such events, and new ones
/// in each step. Those that are scored get them from all destinations, and the same in any run.
fn with_negatives(config: &Config, negatives: usize, trains: bool) -> Examples {
    let destinations = Arc::new(OnceLock::new());
    Examples::asking(config, move |share, questions| {
        let (data, history) = (share.data(), history(share.data())?);
        let destinations = destinations.get_or_init(|| match trains {
            true => Destinations::of(
                data,
                history,
                data.splits().nodes(Split::Train).iter().map(|event| event.index()),
            ),
            false => Destinations::of(data, history, 0..history.events().count()),
        });
        let key = if trains {
            share.key().of(Purpose::Negatives)
        } else {
            Key::new(0).of(Purpose::Evaluation)
        };
        for &event in share.examples() {
            questions.add_pairs(
                history,
                event,
                destinations.after((data, history), event, (negatives, key))?,
            )?;
        }
        Ok(())
    })
}

pub(in crate::task) struct TimedLinks;

impl Task for TimedLinks {
    fn examples(&self, config: &Config) -> Examples {
        with_negatives(config, config.negatives, true)
    }

    fn splits(&self, data: &Dataset) -> Result<Splits> {
        Ok(data.splits().clone())
    }

    fn head(&self, _init: &Init, _worker: &Worker, config: &Config) -> Result<Box<dyn Head>> {
        Ok(Box::new(TimedLinkHead {
            negatives: config.negatives,
            scored: with_negatives(config, config.eval_negatives, false),
        }))
    }

    fn output_width(&self, _data: &Dataset, _config: &Config) -> usize {
        1
    }

    fn check(&self, config: &Config) -> Result<()> {
        if config.eval_negatives == 0 {
            return Err(TrainError::setting("--eval-negatives", 0, "at least 1 for timed links"));
        }
        super::check(config)
    }

    fn check_data(&self, data: &Dataset, config: &Config) -> Result<()> {
        let history = history(data)?;
        if !history.examples_are_events() || data.splits().nodes(Split::Train).is_empty() {
            return Err(TrainError::Missing(
                "timed links to train on; give a table of them with --edges and --time, or for a database name --examples, --entity and --label",
            ));
        }
        match config.metric {
            Metric::PrAuc | Metric::RocAuc | Metric::Mrr | Metric::Hits => Ok(()),
            other => Err(TrainError::setting(
                "--metric",
                other,
                "pr_auc, roc_auc, mrr or hits for timed links",
            )),
        }
    }

    fn default_model(&self) -> ModelKind {
        ModelKind::Rgcn
    }

    fn defaults(&self, data: &Dataset, config: Config) -> Config {
        Config { metric: Metric::PrAuc, eval_negatives: 1, ..defaults::common(data, config) }
    }

    fn pairs_per_example(&self, config: &Config) -> usize {
        1 + config.negatives
    }
}

struct TimedLinkHead {
    negatives: usize,
    scored: Examples,
}

/// The score of each event and then of its negatives, `each` in all.
struct Scores {
    all: Vec<f32>,
    each: usize,
}

impl Scores {
    /// The areas go by each event's first negative. A tie in a ranking counts half.
    fn metric(&self, metric: Metric, hits_k: usize) -> Option<f64> {
        let rows = || self.all.chunks_exact(self.each);
        let marked =
            || rows().flat_map(|row| [(row[0].into(), 1.0), (row[1].into(), 0.0)]).collect();
        let rank = |row: &[f32]| {
            let ahead =
                row[1..].iter().map(|&made| f64::from(made > row[0]) + f64::from(made >= row[0]));
            1.0 + ahead.sum::<f64>() / 2.0
        };
        match metric {
            Metric::Mrr => metrics::mean(rows().map(|row| rank(row).recip())),
            Metric::Hits => metrics::mean(rows().map(|row| f64::from(rank(row) <= hits_k as f64))),
            Metric::RocAuc => metrics::roc_auc(marked()),
            _ => metrics::ranking_scores(marked()).map(|[_, precision, _]| precision),
        }
    }
}

impl TimedLinkHead {
    fn scores(&self, model: &mut Evaluation, split: Split) -> Result<Scores> {
        let each = 1 + model.gnn.config.eval_negatives;
        let outputs = model.gnn.sampled_outputs(
            (model.examples(split), &self.scored, each),
            true,
            model.watch,
        )?;
        model.worker().group().finish_gpu_sums()?;
        Ok(Scores { all: Vec::try_from(outputs.f_to_device(Device::Cpu)?.f_view([-1])?)?, each })
    }
}

/// Those of EdgeBank (Poursafaei and others, 2022), for which a pair is real if it has met before.
fn by_memory(data: &Dataset, events: &[NodeId], negatives: usize) -> Result<Scores> {
    let (history, mut all) = (history(data)?, Vec::new());
    let destinations = Destinations::of(data, history, 0..history.events().count());
    for &event in events {
        let (example, key) = (history.example(event)?, Key::new(0).of(Purpose::Evaluation));
        let has_met =
            |end| f32::from(!history.between([example.link.source, end], example.now).is_empty());
        all.extend(destinations.after((data, history), event, (negatives, key))?.map(has_met));
    }
    Ok(Scores { all, each: 1 + negatives })
}

impl Head for TimedLinkHead {
    fn loss(&self, outputs: &Tensor, targets: &Tensor) -> Result<Loss> {
        let each = 1 + self.negatives as i64;
        let scores = outputs.f_view([outputs.size()[0] / each, each])?;
        let [real, made] = [scores.f_narrow(1, 0, 1)?, scores.f_narrow(1, 1, each - 1)?];
        contrast([&real, &made], &targets.f_isnan()?.f_logical_not()?)
    }

    fn weights(&self, examples: &[NodeId]) -> (f64, Option<f64>) {
        let twice = 2.0 * examples.len() as f64;
        (twice, Some(twice))
    }

    fn score(&self, model: &mut Evaluation, split: Split) -> Result<Option<f64>> {
        let config = &model.gnn.config;
        Ok(self.scores(model, split)?.metric(config.metric, config.hits_k))
    }

    fn test(&self, model: &mut Evaluation) -> Result<TestScores> {
        let (scores, config) = (self.scores(model, Split::Test)?, &model.gnn.config);
        let score = |metric| scores.metric(metric, config.hits_k);
        let ranked = |metric| score(metric).filter(|_| config.eval_negatives > 1);
        let baseline =
            by_memory(model.worker().data(), model.examples(Split::Test), config.eval_negatives)?;
        Ok(TestScores::new(score(config.metric))
            .with("pr_auc", score(Metric::PrAuc))
            .with("roc_auc", score(Metric::RocAuc))
            .with("mrr", ranked(Metric::Mrr))
            .with(&format!("hits@{}", config.hits_k), ranked(Metric::Hits))
            .with_baseline("having met before", baseline.metric(config.metric, config.hits_k)))
    }
}
