//! From requests to their answers.

use nhop_graph::{Amended, Graph, History, NodeId, Question, Request};
use nhop_torch::tch::{self, Device, Tensor};

use super::hop::{Allowance, Hop};
use super::layers::{self, Planned};
use super::links::{Links, Lists, changed_counts};
use super::past::Past;
use super::plan::{self, Changes};
use super::scene::{Scene, hops_of_graph};
use crate::gnn::Gnn;
use crate::{Event, Predictions, Predictor, Result, TrainError};

/// What a [`Responder`] finds.
#[derive(Debug)]
#[non_exhaustive]
pub enum Answer {
    /// For nodes, graphs and examples in time.
    Predictions(Predictions),
    /// For links.
    Scores(Vec<f32>),
    /// For each source, its best new destinations and their scores, best first.
    Lists(Vec<Vec<(NodeId, f32)>>),
}

/// Answers [`Request`]s exactly, as if their changes had been made to the data. Its cost follows the neighbourhood
/// that a request touches.
///
/// ```no_run
/// # use nhop_graph::{EdgeRow, Link, Question, Request};
/// # fn score(worker: &nhop_train::Worker, run: &nhop_train::Run) -> Result<(), nhop_train::TrainError> {
/// let predictor = nhop_train::Predictor::open(worker, run)?;
/// let responder = nhop_train::Responder::new(&predictor)?.storing_layers(|_event| {})?;
/// let mut request = Request::new(worker.data());
/// let new = request.add_node(0);
/// request.add_edge(EdgeRow::new(Link::new(7, new.get(), 0)));
/// let answers = responder.answer(&[request.asking(Question::Nodes(vec![new]))]);
/// # Ok(()) }
/// ```
#[must_use]
pub struct Responder<'p, 'a> {
    pub(super) predictor: &'p Predictor<'a>,
    pub(super) gnn: &'p Gnn<'a>,
    pub(super) links: Option<Links<'p, 'a>>,
    pub(super) max_edges: usize,
    /// Each layer's output for every stored node, on the host; and the graph turned round.
    stored: Option<(Vec<Tensor>, Graph)>,
}

/// What is to be computed for one request.
enum Work {
    /// The outputs of the targets, of which the last so many are the changed candidates for its lists.
    Rows { hops: Vec<Hop>, targets: Vec<NodeId>, changed: usize },
    /// The hops of each.
    Graphs(Vec<Vec<Hop>>),
    /// Unless the request changes nothing.
    Examples(Option<Box<Past>>),
}

struct Prepared<'r> {
    place: usize,
    view: Amended<'r>,
    work: Work,
    edges: usize,
}

impl<'p, 'a> Responder<'p, 'a> {
    /// The default of [`max_edges`](Self::max_edges).
    pub const MAX_EDGES: usize = 1 << 20;

    /// One that computes each request's whole neighbourhood. The predictor's worker must be alone.
    pub fn new(predictor: &'p Predictor<'a>) -> Result<Self> {
        let gnn = &predictor.gnn;
        let problem = match () {
            () if gnn.worker.group().size() > 1 => {
                "requests are answered by one rank; leave out --ranks"
            }
            () if !gnn.worker.pipeline.is_empty() => {
                "a request's rows cannot pass through stages or a feature store"
            }
            () if gnn.model.as_network().is_none() && !gnn.output.has_own_ending() => {
                "this model answers no requests; write its vectors with `nhop predict --embeddings`"
            }
            () => {
                let links = predictor.head.scorer().map(|scorer| Links::new(gnn, scorer));
                return Ok(Self {
                    predictor,
                    gnn,
                    links,
                    max_edges: Self::MAX_EDGES,
                    stored: None,
                });
            }
        };
        Err(TrainError::Contradiction(problem.into()))
    }

    /// Refuses a request that needs more edges read, summed over the layers. Memory follows this.
    pub fn max_edges(self, max_edges: usize) -> Self {
        Self { max_edges: max_edges.min(i32::MAX as usize / 2), ..self }
    }

    /// Computes each layer's output for the stored graph, once. A request then has only the rows computed that it
    /// changes and reads. Whole graphs and examples in time have nothing to store.
    pub fn storing_layers(self, observe: impl FnMut(Event)) -> Result<Self> {
        if self.gnn.model.as_network().is_none() {
            return Ok(self);
        }
        let layers = self.gnn.layers_of_all(&mut self.predictor.watch(observe))?;
        nhop_torch::release_buffers();
        // A request's operators are too small for libtorch's threads.
        tch::set_num_threads(1);
        Ok(Self { stored: Some((layers, self.gnn.worker.data().graph().reversed()?)), ..self })
    }

    /// Refuses a `question` of another kind than the model's.
    pub(super) fn check(&self, question: &Question) -> Result<()> {
        let (fits, wanted) = match self.gnn.output {
            output if output.in_time.is_some() => {
                (matches!(question, Question::Examples(_)), "examples in time")
            }
            output if output.is_per_graph => {
                (matches!(question, Question::Graphs(_)), "whole graphs")
            }
            _ if self.links.is_none() => (matches!(question, Question::Nodes(_)), "nodes"),
            _ if self.stored.is_none() => {
                (matches!(question, Question::Links(_)), "links, unless its layers are stored")
            }
            _ => (matches!(question, Question::Links(_) | Question::BestLinks { .. }), "links"),
        };
        match fits && question.count() > 0 {
            true => Ok(()),
            false => Err(TrainError::Contradiction(format!(
                "this model must be asked about one or more {wanted}"
            ))),
        }
    }

    fn prepare<'r>(&'r self, place: usize, request: &'r Request) -> Result<Prepared<'r>> {
        let (gnn, data) = (self.gnn, self.gnn.worker.data());
        self.check(request.question())?;
        let (view, mut allowance) = (request.on(data)?, Allowance::new(self.max_edges));
        let work = match request.question() {
            Question::Graphs(graphs) => {
                let hops =
                    graphs.iter().map(|nodes| hops_of_graph(gnn, &view, nodes, &mut allowance));
                Work::Graphs(hops.collect::<Result<_>>()?)
            }
            Question::Examples(examples) => {
                let past = Past::new(gnn, &view, examples, &mut allowance)?;
                Work::Examples((!request.changes_nothing()).then(|| past.into()))
            }
            question => {
                let reads_degrees = gnn.model.needs_degrees();
                let mut changes = self
                    .stored
                    .as_ref()
                    .map(|stored| Changes::new(&view, &stored.1, reads_degrees));
                let (mut targets, mut changed) = (question.nodes(), Vec::new());
                if let (&Question::BestLinks { node_type, .. }, Some(changes)) =
                    (question, &mut changes)
                {
                    changed = changes.everywhere(gnn.config.fanouts.len(), &mut allowance)?;
                    changed.extend(changed_counts(&view, data.graph())?.into_keys());
                    changed.retain(|&node| view.type_of(node) == node_type);
                    changed.sort_unstable();
                    changed.dedup();
                    targets.retain(|&node| node != History::UNKNOWN);
                    targets.extend(&changed);
                }
                let hops = plan::hops((&view, &gnn.config), &targets, changes, &mut allowance)?;
                Work::Rows { hops, targets, changed: changed.len() }
            }
        };
        Ok(Prepared { place, view, work, edges: allowance.spent })
    }

    /// The model's outputs for each of `group`, on the host.
    fn outputs(&self, group: &mut [Prepared]) -> Result<Vec<Tensor>> {
        let (gnn, mut plans, mut graphs, mut examples) =
            (self.gnn, Vec::new(), Vec::new(), Vec::new());
        // The rows that each has among those that are computed together, or else its own.
        let (mut counts, mut own, mut unchanged) = (Vec::new(), Vec::new(), None);
        for Prepared { view, work, .. } in group {
            let (view, mut count) = (&*view, view.request().question().count());
            own.push(None);
            match (work, view.request().question()) {
                (Work::Rows { hops, targets, .. }, _) => {
                    count = targets.len();
                    plans.push(Planned { view, hops, targets });
                }
                (Work::Graphs(all), _) => graphs.extend(all.iter().map(|hops| (view, &hops[..]))),
                (Work::Examples(Some(past)), _) => {
                    own[counts.len()] = Some(past.scene(gnn, view)?.0.outputs(gnn)?);
                    count = 0;
                }
                (_, Question::Examples(rows)) => {
                    examples.extend_from_slice(rows);
                    unchanged = Some(view);
                }
                _ => {}
            }
            counts.push(count as i64);
        }
        let together = match (gnn.model.as_network(), unchanged) {
            (Some(network), _) => {
                let stored = self.stored.as_ref().map_or(&[][..], |stored| &stored.0);
                layers::outputs(gnn, (network, stored), &plans)?
            }
            (_, Some(view)) => {
                Past::stored(gnn, view, &examples)?.scene(gnn, view)?.0.outputs(gnn)?
            }
            _ if graphs.is_empty() => gnn.input.zeros(0)?,
            _ => Scene::of_hops(gnn, &graphs)?.outputs(gnn)?,
        };
        let shares = together.f_to_device(Device::Cpu)?.f_split_with_sizes(counts, 0)?;
        let of_one = |(share, own): (Tensor, Option<Tensor>)| {
            Ok(own.unwrap_or(share).f_to_device(Device::Cpu)?)
        };
        shares.into_iter().zip(own).map(of_one).collect()
    }

    fn conclude(&self, Prepared { view, work, .. }: &Prepared, outputs: Tensor) -> Result<Answer> {
        if !nhop_torch::read_matrix(&outputs, |all| all.iter().all(|value| value.is_finite()))? {
            return Err(TrainError::Overflow);
        }
        Ok(match (view.request().question(), work, &self.links, &self.stored) {
            (Question::Links(asked), _, Some(links), _) => {
                Answer::Scores(Vec::try_from(links.scores(view, asked, outputs)?)?)
            }
            (
                &Question::BestLinks { ref sources, relation, node_type, count },
                Work::Rows { targets, changed, .. },
                Some(links),
                Some((layers, reversed)),
            ) => {
                let lists = Lists {
                    sources,
                    relation,
                    node_type,
                    count,
                    changed: &targets[targets.len() - changed..],
                };
                Answer::Lists(links.lists(
                    view,
                    &lists,
                    outputs,
                    (&layers[layers.len() - 1], reversed),
                )?)
            }
            _ => Answer::Predictions(self.predictor.predictions(outputs, None)),
        })
    }

    fn answer_together(&self, group: &mut [Prepared], answers: &mut Vec<(usize, Result<Answer>)>) {
        match self.outputs(group) {
            Ok(outputs) => answers.extend(
                group
                    .iter()
                    .zip(outputs)
                    .map(|(one, outputs)| (one.place, self.conclude(one, outputs))),
            ),
            Err(error) if group.len() == 1 => answers.push((group[0].place, Err(error))),
            Err(_) => group.chunks_mut(1).for_each(|alone| self.answer_together(alone, answers)),
        }
    }

    /// An answer for each of `requests`. They are computed together, and none sees another's changes or fails by them.
    pub fn answer(&self, requests: &[Request]) -> Vec<Result<Answer>> {
        let (mut answers, mut group, _no_grad) =
            (Vec::new(), Vec::<Prepared>::new(), tch::no_grad_guard());
        for (place, request) in requests.iter().enumerate() {
            match self.prepare(place, request) {
                Ok(next) => {
                    if next.edges + group.iter().map(|one| one.edges).sum::<usize>()
                        > self.max_edges
                    {
                        self.answer_together(&mut std::mem::take(&mut group), &mut answers);
                    }
                    group.push(next);
                }
                Err(error) => answers.push((place, Err(error))),
            }
        }
        if !group.is_empty() {
            self.answer_together(&mut group, &mut answers);
        }
        answers.sort_by_key(|answer| answer.0);
        answers.into_iter().map(|answer| answer.1).collect()
    }
}
