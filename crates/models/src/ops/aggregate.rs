//! Gathering and reducing each destination's neighbours.

use nhop_torch::{BackwardPass, Producer, record};

use super::product::Product;
use super::{Norms, Reduce, check_device, checked, floats, source_rows};
use crate::tch::{Kind, Tensor};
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

/// Each destination's own row of `x`, and then its node's row of `table`, which gets no gradient.
pub(crate) fn own_rows_beside(
    pass: &Pass,
    block: &Block,
    x: &Tensor,
    table: &Tensor,
) -> Result<Tensor> {
    check_device(pass, "the neighbours' means", table)?;
    if pass.kernels().is_some() || x.requires_grad() || x.kind() != Kind::Float {
        let own = block.own_rows(x)?;
        return Ok(Tensor::f_cat(&[&own, &block.of_destinations(table)?.f_type_as(&own)?], 1)?);
    }
    cpu::own_rows_beside(
        block,
        &source_rows(pass, block, x)?,
        &floats(pass, "the neighbours' means", table, &[None, None])?,
    )
}

fn run(
    pass: &Pass,
    block: &Block,
    x: &Tensor,
    reduce: &Reduce,
    beside_self: bool,
) -> Result<Tensor> {
    let is_linear = !matches!(reduce, Reduce::Max);
    // A stored layer is read as it is.
    let x = if x.kind() == Kind::BFloat16 && is_linear && !x.requires_grad() {
        check_device(pass, "the block", &block.offsets)?;
        checked(
            pass,
            "the input of a layer",
            x,
            x.kind(),
            &[Some(block.source_count as i64), None],
        )?
    } else {
        source_rows(pass, block, x)?
    };
    let reduce = &match reduce {
        Reduce::Scaled(norms) => Reduce::Scaled(norms.checked(pass, block)?),
        other => other.clone(),
    };
    let (output, winners) = match pass.kernels() {
        Some(gpu) => gpu.aggregate(block, &x, reduce, beside_self)?,
        None => cpu::aggregate(block, &x, reduce, beside_self)?,
    };
    // A sampled layer's input is its largest matrix. If its own rows come along, it has no other use.
    let is_sampled = beside_self && block.source_count >= 2 * block.destination_count();
    if let Some(dense) = (is_linear && is_sampled).then(|| Producer::<Product>::of(&x)).flatten() {
        let (Product { x, weight, epilogue }, block, reduce) =
            (dense.note().clone(), block.clone(), reduce.clone());
        return Ok(dense.record_through(output, move |back| {
            let (above, tensors) =
                ((&block, back.gradient(), &reduce, beside_self), [&x, &weight, back.saved(0)]);
            Ok(cpu::dense_backward_below_aggregate(above, tensors, &epilogue, back.needs(0))?
                .into())
        })?);
    }
    let activation = Producer::<Epilogue>::of(&x).filter(|_| is_linear && pass.kernels().is_some());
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
