//! Gathering and reducing each destination's neighbours.

use nhop_torch::{BackwardPass, Producer, record};

use super::{Norms, Reduce, floats, source_rows};
use crate::tch::Tensor;
use crate::{Block, Epilogue, Pass, Result, cpu};

impl Norms {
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
    let activation = Producer::<Epilogue>::of(&x).filter(|_| is_linear_on_gpu);
    let epilogue = activation.as_ref().map(|activation| activation.note().clone());
    super::check_dropout(
        pass,
        epilogue.as_ref().and_then(|noted| noted.dropout.as_ref()),
        x.size()[0],
    )?;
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
                    epilogue.as_ref().map(|epilogue| (back.saved(0), epilogue, back.needs(1)));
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
