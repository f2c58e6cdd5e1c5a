//! What a test on labels gives beside its score: the calibration, how true its probabilities are, and the worst errors.

use nhop_graph::{Dataset, LabelKind, Labels, NodeId};
use nhop_torch::tch::{Device, Kind, Tensor};

use crate::data::names::example_name;
use crate::metrics::{Cases, Cuts, argmax};
use crate::{Calibration, ClassWeights, Config, Mistake, Result};

/// About so many logits come to the host to be calibrated on, and as many to be plotted.
const LOGITS_READ: usize = 1 << 19;
const LEAST_READ: usize = 64;
const WORST: i64 = 20;

fn rows(outputs: &Tensor) -> Result<Vec<f32>> {
    Ok(nhop_torch::read_matrix(
        &outputs.f_to_device(Device::Cpu)?.f_contiguous()?,
        <[f32]>::to_vec,
    )?)
}

/// Evenly spaced ones of `examples`, whose `outputs` those are.
pub fn cases(labels: &Labels, examples: &[NodeId], outputs: &Tensor) -> Result<Option<Cases>> {
    let step = examples.len().div_ceil((LOGITS_READ / labels.outputs()).max(LEAST_READ)).max(1);
    let chosen = Vec::from_iter(examples.iter().copied().step_by(step));
    Ok(Cases::new(labels, &chosen, rows(&outputs.f_slice(0, 0, None, step as i64)?)?))
}

/// The class that probabilities and thresholds are about, of two.
pub fn about(config: &Config, labels: &Labels) -> usize {
    usize::from(labels.kind() != LabelKind::Class || config.positive != Some(labels.name(0)))
}

/// The calibration that the validation `cases` give, and for two classes their score by threshold.
pub fn calibrate(
    config: &Config,
    labels: &Labels,
    cases: &Cases,
) -> (Option<Calibration>, Vec<[f64; 2]>) {
    match cases.fit() {
        Some(fitted) if cases.is_binary() => {
            let positive = about(config, labels);
            let (cuts, are_weighted) = (
                Cuts::new(cases.rows(), config.metric, positive),
                config.class_weights != ClassWeights::None,
            );
            let at = [fitted.scale, fitted.shift];
            let (threshold, curve) =
                (cuts.choose(at, labels.name(positive), are_weighted), cuts.curve(at));
            (Some(Calibration { threshold: Some(threshold), ..fitted }), curve)
        }
        fitted => (fitted, Vec::new()),
    }
}

/// A label or a prediction as text, from the `row` of a class's number, of scores above `cut` for a yes, or of numbers.
fn in_words(labels: &Labels, row: &[f32], cut: f32) -> String {
    let words = match labels.kind() {
        LabelKind::Class => {
            vec![labels.name(if row.len() == 1 { row[0] as usize } else { argmax(row) })]
        }
        LabelKind::MultiLabel => (0..row.len())
            .filter(|&class| row[class] > cut)
            .map(|class| labels.name(class))
            .collect(),
        _ => row.iter().map(f32::to_string).collect(),
    };
    words.join(", ")
}

/// The `examples` that are furthest from their `targets`, by the `logits` of their probabilities and those `deciding`.
pub fn worst(
    (data, labels): (&Dataset, &Labels),
    examples: &[NodeId],
    [logits, deciding, targets]: [&Tensor; 3],
) -> Result<Vec<Mistake>> {
    let errors = match labels.kind() {
        LabelKind::Class => {
            let classes = targets.f_to_kind(Kind::Int64)?;
            let missed = logits
                .f_softmax(1, None)?
                .f_gather(1, &classes, false)?
                .f_neg()?
                .f_add_scalar(1.0)?;
            missed.f_masked_fill(&deciding.f_argmax(1, true)?.f_eq_tensor(&classes)?, 0.0)?
        }
        LabelKind::MultiLabel => {
            let gaps = logits.f_sigmoid()?.f_sub(targets)?.f_abs()?;
            gaps.f_masked_fill(&gaps.f_le(0.5)?, 0.0)?
        }
        _ => logits.f_sub(targets)?.f_abs()?,
    };
    let errors =
        errors.f_masked_fill(&errors.f_isfinite()?.f_logical_not()?, 0.0)?.f_amax(1, false)?;
    let (errors, places) = errors.f_topk(WORST.min(examples.len() as i64), 0, true, true)?;
    let predicted = rows(&deciding.f_index_select(0, &places)?)?;
    let places = Vec::<i64>::try_from(places.f_to_device(Device::Cpu)?)?;
    let found = places
        .into_iter()
        .zip(rows(&errors.f_unsqueeze(1)?)?)
        .zip(predicted.chunks(labels.outputs()));
    let mistake = |((place, error), predicted): ((i64, f32), &[f32])| {
        let example = examples[place as usize];
        Ok(Mistake {
            example: example_name(data, example)?,
            label: in_words(labels, labels.row(example), 0.5),
            prediction: in_words(labels, predicted, 0.0),
            error: error.into(),
        })
    };
    found.filter(|((_, error), _)| *error > 0.0).map(mistake).collect()
}
