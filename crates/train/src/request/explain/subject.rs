//! All that one prediction rests on, and the mean gradient along a path of changes to that.

use nhop_graph::{Amended, NodeId, Question, UserEdge};
use nhop_models::Block;
use nhop_torch::tch::{self, Device, Kind, Tensor};

use crate::gnn::Gnn;
use crate::request::hop::Allowance;
use crate::request::past::Past;
use crate::request::plan;
use crate::request::responder::Responder;
use crate::request::scene::{Scene, hops_of_graph};
use crate::{Result, TrainError};

/// The points on a path in a neighbourhood of more than `LARGE` edges, and the fewest in any.
pub(super) const FEW_STEPS: usize = 8;
/// Also about the most edges that the copies of a smaller one have together.
const LARGE: usize = 1 << 15;

/// From the model's outputs for some copies of the scene, a score for each.
pub(super) type Score<'s> = &'s dyn Fn(&Tensor) -> Result<Tensor>;

pub(super) struct Subject<'s, 'p, 'a> {
    responder: &'s Responder<'p, 'a>,
    pub gnn: &'p Gnn<'a>,
    pub view: &'s Amended<'s>,
    pub scene: Scene,
    /// That of each row of the input.
    pub nodes: Vec<NodeId>,
    /// For each layer, the position of its block, and what the edges there are to the user.
    pub layers: Vec<(usize, Vec<UserEdge>)>,
    pub size: usize,
}

impl<'s, 'p, 'a> Subject<'s, 'p, 'a> {
    pub fn new(responder: &'s Responder<'p, 'a>, view: &'s Amended<'s>) -> Result<Self> {
        let (gnn, question, _no_grad) =
            (responder.gnn, view.request().question(), tch::no_grad_guard());
        responder.check(question)?;
        if question.count() > 1 || matches!(question, Question::BestLinks { .. }) {
            let problem = "an explanation is of one node, graph, example or link";
            return Err(TrainError::Contradiction(problem.into()));
        }
        let mut allowance = Allowance::new(responder.max_edges);
        let (scene, nodes, layers) = if let Question::Examples(examples) = question {
            let mut past = Past::new(gnn, view, examples, &mut allowance)?;
            let ((scene, nodes), edges) = (past.scene(gnn, view)?, past.user_edges()?);
            let layer = |at: usize| Ok((at, edges[..scene.blocks[at].count_edges()?].to_vec()));
            let layers = (1..=gnn.config.fanouts.len()).map(layer).collect::<Result<_>>()?;
            (scene, nodes, layers)
        } else {
            let hops = match question {
                Question::Graphs(graphs) => hops_of_graph(gnn, view, &graphs[0], &mut allowance)?,
                _ => plan::hops((view, &gnn.config), &question.nodes(), None, &mut allowance)?,
            };
            let layers = hops.iter().map(|hop| hop.user_edges(view)).enumerate().collect();
            (Scene::of_hops(gnn, &[(view, &hops)])?, hops[0].sources.clone(), layers)
        };
        Ok(Self { responder, gnn, view, scene, nodes, layers, size: allowance.spent })
    }

    /// If it is a link in a static graph, its score in each copy, from the `outputs` of its distinct ends.
    pub fn link_scores(&self, outputs: &Tensor) -> Result<Option<Tensor>> {
        let (Question::Links(asked), Some(links)) =
            (self.view.request().question(), &self.responder.links)
        else {
            return Ok(None);
        };
        let rows = match asked[0].source == asked[0].destination {
            true => outputs.f_repeat_interleave_self_int(2, 0, None)?,
            false => outputs.shallow_clone(),
        };
        links.scores(self.view, &asked.repeat(rows.size()[0] as usize / 2), rows).map(Some)
    }

    /// How many of so many variants are computed at once: a power of two.
    pub fn copies(&self, variants: usize) -> usize {
        1 << (LARGE / self.size.max(1)).min(variants).max(1).ilog2()
    }

    /// So many `copies` of the blocks and of the input, side by side.
    pub fn repeated(&self, copies: usize) -> Result<(Vec<Block>, Tensor)> {
        let blocks = self.scene.blocks.iter().map(|block| block.repeated(copies));
        Ok((blocks.collect::<Result<_, _>>()?, self.scene.x.f_repeat([copies as i64, 1])?))
    }

    /// On the host, the mean gradient of the `score` by a variable, as that goes from `start` to `end` in `steps`.
    /// `outputs(blocks, x, values)` is given copies of the scene, and a stack with a value for each.
    pub fn mean_gradient(
        &self,
        ([start, end], steps): ([&Tensor; 2], usize),
        score: Score,
        outputs: impl Fn(&[Block], &Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let steps = if self.size > LARGE { FEW_STEPS } else { steps };
        let (copies, mut sum) = (self.copies(steps), start.f_zeros_like()?);
        let (blocks, x) = self.repeated(copies)?;
        for first in (0..steps).step_by(copies) {
            let point = |step: usize| start.f_lerp(end, (step as f64 + 0.5) / steps as f64);
            let points = (first..first + copies).map(point).collect::<Result<Vec<_>, _>>()?;
            let values = Tensor::f_stack(&points, 0)?.f_detach()?.f_requires_grad_(true)?;
            let gradients = tch::with_grad(|| {
                let total = score(&outputs(&blocks, &x, &values)?)?.f_sum(Kind::Float)?;
                Ok::<_, TrainError>(Tensor::f_run_backward(&[total], &[&values], false, false)?)
            })?;
            sum = sum.f_add(&gradients[0].f_sum_dim_intlist(0, false, Kind::Float)?)?;
        }
        Ok(sum.f_div_scalar(steps as f64)?.f_to_device(Device::Cpu)?)
    }
}
