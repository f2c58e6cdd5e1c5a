//! Why a model predicts what it does: integrated gradients (Sundararajan and others, 2017) over masks on the edges'
//! messages, and over the features from their means. `docs/explaining.md` says why that method.

mod edges;
mod features;
mod subject;

use nhop_graph::{Key, LabelKind, Purpose, Request, UserEdge};
use nhop_torch::tch::Tensor;

use self::subject::Subject;
use super::responder::{Answer, Responder};
use crate::metrics::argmax;
use crate::{Result, TrainError};

/// How often edges are drawn at random, to compare the top ones with.
const DRAWS: u64 = 5;

/// What a feature is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Feature {
    /// The position of a type of node, and that among its features.
    OfNodes(usize, u32),
    /// The position among the edges' features.
    OfEdges(u32),
}

/// What something adds to the score that is explained. Below zero, it speaks against it.
pub type Effect<T> = (T, f32);

/// How far a score moves when edges are really taken away.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fidelity {
    /// How many are: the top ones, but at most half of all.
    pub edges: usize,
    /// Without the most important.
    pub top: f32,
    /// On average, without as many random ones.
    pub random: f32,
}

/// What [`Responder::explain`] finds.
#[derive(Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// What is explained.
    pub answer: Answer,
    /// The class, or the position among several numbers; 0 for a link.
    pub output: usize,
    /// Its log-odds, the number itself, or the link's score. Effects are in its unit.
    pub score: f32,
    /// From the largest effect, of either sign.
    pub edges: Vec<Effect<UserEdge>>,
    /// How many hops those come from: all, unless the further ones have too many edges.
    pub hops: usize,
    /// Each summed over the neighbourhood, in the order of their positions.
    pub features: Vec<Effect<Feature>>,
    /// If there are edges.
    pub fidelity: Option<Fidelity>,
    /// The edges that the neighbourhood has, summed over the layers.
    pub size: usize,
}

impl Responder<'_, '_> {
    fn answer_one(&self, request: &Request) -> Result<Answer> {
        self.answer(std::slice::from_ref(request)).swap_remove(0)
    }

    /// The class that is predicted, the likeliest of several, or the first number.
    fn predicted(answer: &Answer) -> Result<usize> {
        let Answer::Predictions(predictions) = answer else { return Ok(0) };
        let (predicted, probabilities) = predictions.rows(0, 1)?;
        Ok(match predictions.kind() {
            LabelKind::Class => predicted[0] as usize,
            LabelKind::MultiLabel => argmax(&probabilities),
            _ => 0,
        })
    }

    /// For each row of `outputs`, the score of number `output`.
    fn score(&self, outputs: &Tensor, output: usize) -> Result<Tensor> {
        let calibrated = self.predictor.calibration.as_ref().map(|fitted| fitted.logits(outputs));
        let logits = calibrated.unwrap_or(Ok(outputs.shallow_clone()))?;
        let own = logits.f_select(1, output as i64)?;
        if self.predictor.kind != LabelKind::Class || logits.size()[1] == 1 {
            return Ok(own);
        }
        let others = logits.f_index_fill(
            1,
            &self.gnn.worker.indices(&[output as u32])?.f_to_device(logits.device())?,
            f64::NEG_INFINITY,
        )?;
        Ok(own.f_sub(&others.f_logsumexp(1, false)?)?)
    }

    fn score_of(&self, answer: &Answer, output: usize) -> Result<f32> {
        Ok(match answer {
            Answer::Predictions(predictions) => {
                self.score(predictions.outputs(), output)?.f_double_value(&[0])? as f32
            }
            Answer::Scores(scores) => scores[0],
            Answer::Lists(_) => f32::NAN,
        })
    }

    fn fidelity(&self, request: &Request, found: &Explanation, top: usize) -> Result<Fidelity> {
        let (edges, mut all) = (
            top.min(found.edges.len().div_ceil(2)),
            Vec::from_iter(found.edges.iter().map(|edge| edge.0)),
        );
        let mut requests = vec![request.clone().without(all[..edges].iter().copied())];
        all.sort_unstable();
        for draw in 0..DRAWS {
            Key::new(draw).of(Purpose::Evaluation).shuffle(&mut all);
            requests.push(request.clone().without(all[..edges].iter().copied()));
        }
        let moved = |answer: Result<Answer>| {
            Ok((self.score_of(&answer?, found.output)? - found.score).abs())
        };
        let moves = self.answer(&requests).into_iter().map(moved).collect::<Result<Vec<_>>>()?;
        Ok(Fidelity { edges, top: moves[0], random: moves[1..].iter().sum::<f32>() / DRAWS as f32 })
    }

    /// Explains the answer to `request`, which asks about one node, graph, example or link: the score of `output`, or
    /// else of what is predicted. Its fidelity is that of the `top` edges; with 0, only the features are explained.
    pub fn explain(
        &self,
        request: &Request,
        output: Option<usize>,
        top: usize,
    ) -> Result<Explanation> {
        let view = request.on(self.gnn.worker.data())?;
        let (subject, answer) = (Subject::new(self, &view)?, self.answer_one(request)?);
        let outputs = if self.links.is_some() { 1 } else { self.gnn.output.width };
        let output = output.map_or_else(|| Self::predicted(&answer), Ok)?;
        if output >= outputs {
            return Err(TrainError::setting(
                "the output to explain",
                output,
                format!("below {outputs}"),
            ));
        }
        let score = |outputs: &Tensor| {
            subject.link_scores(outputs)?.map_or_else(|| self.score(outputs, output), Ok)
        };
        let (edges, hops) =
            if top > 0 { edges::effects(&subject, &score)? } else { Default::default() };
        let mut found = Explanation {
            score: self.score_of(&answer, output)?,
            features: features::effects(&subject, &score)?,
            size: subject.size,
            answer,
            output,
            edges,
            hops,
            fidelity: None,
        };
        if !found.edges.is_empty() {
            found.fidelity = Some(self.fidelity(request, &found, top)?);
        }
        Ok(found)
    }
}
