//! Gathering and reducing each destination's neighbours.

use nhop_torch::{BackwardPass, Producer, record};

use super::{floats, source_rows};
use crate::tch::{Kind, Tensor};
use crate::{Block, Finish, Pass, Result, cpu};

/// How a destination's neighbours are combined. No neighbours give zeros.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Reduce {
    /// Their mean.
    Mean,
    /// The mean of them and the destination itself.
    MeanWithSelf,
    /// Their sum.
    Sum,
    /// Their maximum, column by column.
    Max,
    /// Their sum and the destination itself, each scaled.
    Scaled(Norms),
}

/// The constant factors of [`Reduce::Scaled`].
#[derive(Debug)]
pub struct Norms {
    pub(crate) sources: Option<Tensor>,
    /// Two per destination.
    pub(crate) destinations: Tensor,
    pub(crate) edges: Option<Tensor>,
}

impl Norms {
    /// Scales source row `u` by `sources[u]`, wherever it is used. Destination `v` then gets
    /// `neighbors[v]` times the sum of its neighbours, plus `own[v]` times its own row.
    pub fn new(sources: Option<&Tensor>, neighbors: &Tensor, own: &Tensor) -> Result<Self> {
        let destinations = Tensor::f_stack(&[neighbors, own], 1)?.f_detach()?;
        Ok(Self { sources: sources.map(Tensor::f_detach).transpose()?, destinations, edges: None })
    }

    /// A plain sum for each destination of `block`, of what passes along edge `e` times `edges[e]`.
    pub fn of_edges(block: &Block, edges: &Tensor) -> Result<Self> {
        let ones =
            Tensor::f_ones([block.destination_count() as i64], (Kind::Float, edges.device()))?;
        Self::new(None, &ones, &ones.f_zeros_like()?)?.edges(edges)
    }

    /// Also scales what passes along edge `e` by `edges[e]`.
    pub fn edges(self, edges: &Tensor) -> Result<Self> {
        Ok(Self { edges: Some(edges.f_detach()?), ..self })
    }

    fn checked(&self, pass: &Pass, block: &Block) -> Result<Self> {
        let [sources, destinations] =
            [block.source_count, block.destination_count()].map(|len| Some(len as i64));
        Ok(Self {
            sources: self
                .sources
                .as_ref()
                .map(|norms| floats(pass, "the sources' norms", norms, &[sources]))
                .transpose()?,
            destinations: floats(
                pass,
                "the destinations' norms",
                &self.destinations,
                &[destinations, Some(2)],
            )?,
            edges: self
                .edges
                .as_ref()
                .map(|norms| {
                    floats(pass, "the edges' norms", norms, &[Some(block.sources.numel() as i64)])
                })
                .transpose()?,
        })
    }
}

impl Clone for Norms {
    fn clone(&self) -> Self {
        Self {
            sources: self.sources.as_ref().map(Tensor::shallow_clone),
            destinations: self.destinations.shallow_clone(),
            edges: self.edges.as_ref().map(Tensor::shallow_clone),
        }
    }
}

impl Reduce {
    pub(crate) fn norms(&self) -> Option<&Norms> {
        if let Self::Scaled(norms) = self { Some(norms) } else { None }
    }
}

/// For each destination of `block`, its neighbours' rows of `x` reduced to one.
pub fn aggregate(pass: &Pass, block: &Block, x: &Tensor, reduce: &Reduce) -> Result<Tensor> {
    run(pass, block, x, reduce, false)
}

/// As [`aggregate`], twice as wide: each result follows the destination's own row.
pub fn aggregate_beside_self(
    pass: &Pass,
    block: &Block,
    x: &Tensor,
    reduce: &Reduce,
) -> Result<Tensor> {
    run(pass, block, x, reduce, true)
}

fn run(
    pass: &Pass,
    block: &Block,
    x: &Tensor,
    reduce: &Reduce,
    beside_self: bool,
) -> Result<Tensor> {
    let x = source_rows(pass, block, x)?;
    let reduce = &match reduce {
        Reduce::Scaled(norms) => Reduce::Scaled(norms.checked(pass, block)?),
        other => other.clone(),
    };
    let (output, winners) = match pass.kernels() {
        Some(gpu) => gpu.aggregate(block, &x, reduce, beside_self)?,
        None => cpu::aggregate(block, &x, reduce, beside_self)?,
    };
    let is_linear_on_gpu = pass.kernels().is_some() && !matches!(reduce, Reduce::Max);
    let activation = Producer::<Finish>::of(&x).filter(|_| is_linear_on_gpu);
    let finish = activation.as_ref().map(|activation| activation.note().clone());
    let (pass, block, reduce, kind) = (pass.clone(), block.clone(), reduce.clone(), x.kind());
    let backward = move |back: &BackwardPass| {
        let gradient = back.gradient();
        let for_x = match (pass.kernels(), &winners) {
            (None, _) => {
                cpu::aggregate_backward(&block, gradient, &reduce, beside_self, winners.as_ref())?
            }
            (Some(gpu), Some(winners)) => {
                gpu.max_backward(&block, [gradient, winners], beside_self, kind)?
            }
            (Some(gpu), None) => {
                let activated =
                    finish.as_ref().map(|finish| (back.saved(0), finish, back.needs(1)));
                return Ok(gpu.aggregate_backward(
                    &block,
                    gradient,
                    (&reduce, beside_self),
                    kind,
                    activated,
                )?);
            }
        };
        Ok(vec![Some(for_x)])
    };
    Ok(match activation {
        Some(activation) => activation.record_through(output, backward)?,
        None => record(output, &[&x], &[], backward)?,
    })
}
