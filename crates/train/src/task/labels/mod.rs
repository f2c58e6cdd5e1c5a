//! Predicting the data's labels, whether they are of nodes or of graphs.

mod diagnosis;
mod loss;

use nhop_graph::{Array, Dataset, LabelKind, Labels, NodeId, Split};
use nhop_torch::tch::{Kind, Tensor};

pub(super) use self::loss::LabelLoss;
use super::{Evaluation, Head, Loss, TestScores};
use crate::metrics::{self, DeviceAnswers};
use crate::{Breakdown, Calibration, ClassWeights, Config, Metric, Result, TrainError, Worker};

/// The rarer of two classes that have names. Of two numbers, the second is positive by convention.
fn rarer_of_two(labels: &Labels) -> Option<String> {
    let [first, second] = labels.names() else { return None };
    let are_numbers = [first, second].iter().all(|name| name.parse::<f64>().is_ok());
    let sizes =
        (labels.kind() == LabelKind::Class && !are_numbers).then(|| labels.class_sizes())?;
    Some(if sizes[0] < sizes[1] { first } else { second }.clone())
}

/// `config` with the metric that suits the labels of `data`.
pub(super) fn defaults(data: &Dataset, config: Config) -> Config {
    let metric = match data.labels().map(Labels::kind) {
        Some(LabelKind::MultiLabel) => Metric::MicroF1,
        Some(LabelKind::Regression) => Metric::Rmse,
        _ => Metric::Accuracy,
    };
    Config { metric, positive: data.labels().and_then(rarer_of_two), ..config }
}

/// The class that a score of two is about; `None` if the score is about no one class.
fn positive_class(config: &Config, labels: &Labels) -> Result<Option<usize>> {
    if !matches!(config.metric, Metric::RocAuc | Metric::PrAuc) {
        return Ok(None);
    }
    let is_binary = labels.kind() == LabelKind::Class && labels.outputs() == 2;
    let Some(wanted) = &config.positive else { return Ok(is_binary.then_some(1)) };
    if !is_binary {
        return Err(TrainError::setting(
            "--positive",
            wanted,
            "left out, unless there are two classes",
        ));
    }
    let names = [0, 1].map(|class| labels.name(class));
    let found = names.iter().position(|name| name == wanted);
    found.map(Some).ok_or_else(|| TrainError::setting("--positive", wanted, names.join(" or ")))
}

pub(super) fn check_data(data: &Dataset, config: &Config) -> Result<()> {
    let labels = data.labels().ok_or(TrainError::Missing(
        "labels to train on; import it with --label COLUMN or --labels FILE",
    ))?;
    if data.splits().nodes(Split::Train).is_empty() {
        return Err(TrainError::Missing("training nodes; pass --split 0.6,0.2,0.2"));
    }
    config.metric.check(labels.kind())?;
    positive_class(config, labels)?;
    match &config.class_weights {
        ClassWeights::None => Ok(()),
        _ if labels.kind() == LabelKind::Regression => {
            Err(TrainError::setting("--class-weights", "given", "left out for numeric targets"))
        }
        ClassWeights::Given(weights) if weights.len() != labels.outputs() => Err(
            TrainError::setting("the number of --class-weights", weights.len(), labels.outputs()),
        ),
        ClassWeights::Given(weights)
            if labels.kind() == LabelKind::Class && weights.iter().all(|&weight| weight == 0.0) =>
        {
            Err(TrainError::setting("--class-weights", "all 0", "above 0 for some class"))
        }
        _ => Ok(()),
    }
}

/// The model's outputs are the predictions themselves. It has no loss on data without labels.
struct LabelHead(Option<LabelLoss>);

pub(super) fn head(worker: &Worker, config: &Config) -> Result<Box<dyn Head>> {
    let train = worker.data().splits().nodes(Split::Train);
    let loss = |labels| LabelLoss::new(labels, train, &config.class_weights, worker.device());
    let loss = worker.data().labels().map(loss).transpose()?;
    Ok(Box::new(LabelHead(loss.map(|loss| loss.absolute(config.absolute_loss)))))
}

impl Head for LabelHead {
    fn loss(&self, outputs: &Tensor, targets: &Tensor) -> Result<Loss> {
        let (sum, hits) = self
            .0
            .as_ref()
            .ok_or(TrainError::Missing("labels"))?
            .loss_and_hits(outputs, targets)?;
        Ok(Loss::sum(sum).with_hits(hits))
    }

    fn weights(&self, examples: &[NodeId]) -> (f64, Option<f64>) {
        let Some(loss) = &self.0 else { return (0.0, None) };
        let (weight, count) = loss.weight_and_count(examples);
        (weight, loss.has_hits().then_some(count))
    }

    fn score(&self, model: &mut Evaluation, split: Split) -> Result<Option<f64>> {
        self.score_examples(model, model.examples(split))
    }

    fn test(&self, model: &mut Evaluation) -> Result<TestScores> {
        test(model)
    }

    fn score_examples(
        &self,
        model: &mut Evaluation,
        examples: &Array<NodeId>,
    ) -> Result<Option<f64>> {
        labels_of(model.worker(), examples)?;
        if examples.is_empty() {
            return Ok(None);
        }
        let outputs = outputs(model, examples)?;
        Ok(score(model, (examples, &outputs), false)?.0)
    }
}

fn labels_of<'a>(worker: &'a Worker, examples: &[NodeId]) -> Result<&'a Labels> {
    let labels = worker.data().labels().ok_or(TrainError::Missing("labels"))?;
    let are_labelled = examples
        .iter()
        .all(|&example| example.index() < labels.rows() && labels.is_labelled(example));
    are_labelled
        .then_some(labels)
        .ok_or(TrainError::Missing("label for an example that is to be scored"))
}

/// The model's outputs for `examples` in f32, wherever it leaves them.
fn outputs(model: &mut Evaluation, examples: &Array<NodeId>) -> Result<Tensor> {
    let outputs = model.gnn.infer(examples, (model.is_exact, false), model.watch)?.outputs;
    model.worker().group().finish_gpu_sums()?;
    Ok(outputs.f_to_kind(Kind::Float)?)
}

/// The labels of `examples`, beside their `outputs`.
fn targets(
    worker: &Worker,
    labels: &Labels,
    examples: &[NodeId],
    outputs: &Tensor,
) -> Result<Tensor> {
    let targets = Vec::from_iter(examples.iter().flat_map(|&example| labels.row(example)).copied());
    let targets = Tensor::f_from_slice(&targets)?.f_view([examples.len() as i64, -1])?;
    if outputs.device() == worker.device() { worker.upload(targets) } else { Ok(targets) }
}

/// The score of the `outputs` for `examples`, and `with_breakdown` their results by class.
fn score(
    model: &Evaluation,
    (examples, outputs): (&[NodeId], &Tensor),
    with_breakdown: bool,
) -> Result<(Option<f64>, Option<Breakdown>)> {
    let (worker, config) = (model.worker(), &model.gnn.config);
    let labels = labels_of(worker, &[])?;
    let (metric, positive) = (config.metric, positive_class(config, labels)?);
    if worker.gpu().is_some() && outputs.device() == worker.device() {
        let targets = targets(worker, labels, examples, outputs)?;
        let answers = DeviceAnswers { labels, positive, outputs: outputs.shallow_clone(), targets };
        return Ok((
            answers.score(metric)?,
            with_breakdown.then(|| answers.breakdown()).transpose()?,
        ));
    }
    let score = |outputs: &[f32]| {
        let breakdown = with_breakdown.then(|| metrics::breakdown(labels, examples, outputs));
        (metric.score((labels, positive), examples, outputs), breakdown)
    };
    // SAFETY: scoring touches no tensor.
    Ok(unsafe { nhop_torch::view_matrix(outputs, score) }?)
}

/// The outputs for the examples of `valid` and of `test`. Exact inference shares most of its work between the two.
fn outputs_of_both(
    model: &mut Evaluation,
    [valid, test]: [&Array<NodeId>; 2],
) -> Result<[Option<Tensor>; 2]> {
    if model.gnn.model.as_network().is_none() || !model.gnn.config.eval_fanouts.is_empty() {
        let [valid, test] =
            [valid, test].map(|part| (!part.is_empty()).then(|| outputs(model, part)).transpose());
        return Ok([valid?, test?]);
    }
    let both = Array::from([&valid[..], test].concat());
    let all = (!both.is_empty()).then(|| outputs(model, &both)).transpose()?;
    let [valid, test] = [(0, valid.len()), (valid.len(), test.len())].map(|(first, count)| {
        all.as_ref()
            .filter(|_| count > 0)
            .map(|all| all.f_narrow(0, first as i64, count as i64))
            .transpose()
    });
    Ok([valid?, test?])
}

/// Calibrates on the examples that validate, and then scores those that test as they would be predicted.
fn test(model: &mut Evaluation) -> Result<TestScores> {
    let (worker, config, test) = (model.worker(), &model.gnn.config, model.examples(Split::Test));
    let (labels, none) = (labels_of(worker, test)?, Array::default());
    let calibrates = model.calibration.is_none() && labels.kind() != LabelKind::Regression;
    let valid = if calibrates { model.examples(Split::Valid) } else { &none };
    let [of_valid, of_test] = outputs_of_both(model, [valid, test])?;
    let cases =
        of_valid.map(|outputs| diagnosis::cases(labels, valid, &outputs)).transpose()?.flatten();
    let (fitted, thresholds) =
        cases.map(|cases| diagnosis::calibrate(config, labels, &cases)).unwrap_or_default();
    let calibration = fitted.or(model.calibration.cloned());
    let Some(outputs) = of_test else {
        return Ok(TestScores { calibration, ..TestScores::default() });
    };

    let [logits, deciding] = [Calibration::logits, Calibration::deciding].map(|apply| {
        calibration.as_ref().map_or(Ok(outputs.shallow_clone()), |fitted| apply(fitted, &outputs))
    });
    let (logits, deciding, targets) =
        (logits?, deciding?, targets(worker, labels, test, &outputs)?);
    let (main, breakdown) = score(model, (test, &deciding), true)?;
    let (cases, about) =
        (diagnosis::cases(labels, test, &outputs)?, diagnosis::about(config, labels));
    let reliability = cases
        .map(|cases| [calibration.as_ref(), None].map(|fitted| cases.reliability(fitted, about)));
    let (positive, train) = (positive_class(config, labels)?, model.examples(Split::Train));
    Ok(TestScores {
        breakdown: Breakdown {
            reliability: reliability.unwrap_or_default(),
            thresholds,
            worst: diagnosis::worst((worker.data(), labels), test, [&logits, &deciding, &targets])?,
            ..breakdown.unwrap_or_default()
        },
        calibration,
        positive: positive.map(|class| labels.name(class)),
        baseline: metrics::baseline(config.metric, (labels, positive), [train, test])
            .filter(|_| !train.is_empty()),
        ..TestScores::new(main)
    })
}
