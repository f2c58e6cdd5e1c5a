//! Bias, activation and dropout on one row at a time.

use nhop_graph::Key;

use super::host::{Matrix, build_rows, read};
use super::span::{Span, Values, for_spans};
use crate::epilogue::Dropout;
use crate::tch::Tensor;
use crate::{Activation, Epilogue, Result};

/// A [`Dropout`] on the host.
#[derive(Clone, Copy)]
pub(super) struct Mask<'a> {
    key: Key,
    nodes: Option<&'a [u32]>,
    threshold: u32,
    scale: f32,
}

impl<'a> Mask<'a> {
    pub fn of(dropout: &'a Dropout) -> Self {
        let step = Key::from_bits(read(&dropout.key)[0]);
        Self {
            key: step.of(dropout.purpose).at(dropout.stream.into()),
            nodes: dropout.nodes.as_ref().map(read),
            threshold: dropout.threshold,
            scale: dropout.scale,
        }
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> RowMask {
        let key = self.key.at(self.nodes.map_or(row as u64, |nodes| nodes[row].into()));
        RowMask { key, threshold: self.threshold, scale: self.scale }
    }
}

#[derive(Clone, Copy)]
pub(super) struct RowMask {
    key: Key,
    threshold: u32,
    scale: f32,
}

impl RowMask {
    /// What `column` is multiplied by.
    #[inline(always)]
    pub fn factor(self, column: usize) -> f32 {
        if self.key.hash(column as u32) >= self.threshold { self.scale } else { 0.0 }
    }
}

/// `e^x` for `x <= 0`, to about two units in the last place, in a form that vectorises.
#[inline(always)]
pub(crate) fn exp_of_negative(x: f32) -> f32 {
    const ROUND: f32 = 12_582_912.0;
    let x = if x < -87.0 { -87.0 } else { x };
    let shifted = x * std::f32::consts::LOG2_E + ROUND;
    let power = shifted - ROUND;
    let r = x - power * 0.693_359_4 + power * 2.121_944_4e-4;
    let series = [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0]
        .iter()
        .fold(1.0 / 5040.0, |sum, f: &f32| sum * r + 1.0 / f);
    series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

/// A [`Epilogue`] on the host.
#[derive(Clone, Copy)]
pub(super) struct RowFinish<'a> {
    bias: Option<&'a [f32]>,
    activation: Activation,
    mask: Option<Mask<'a>>,
}

impl<'a> RowFinish<'a> {
    pub fn new(bias: Option<&'a Tensor>, epilogue: &'a Epilogue) -> Self {
        Self {
            bias: bias.map(read),
            activation: epilogue.activation,
            mask: epilogue.dropout.as_ref().map(Mask::of),
        }
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> SpanFinish {
        let mask = self.mask.map(
            #[inline(always)]
            |mask| mask.row(index),
        );
        SpanFinish { activation: self.activation, mask }
    }

    #[inline(always)]
    pub fn forward(&self, index: usize, row: &mut [f32]) {
        let (finish, bias) = (self.row(index), self.bias);
        for_spans!(at in row.len() => {
            let sum = bias.map_or(at.of(row), |bias| at.of(row) + at.of(bias));
            at.set(row, finish.forward(at, sum))
        });
    }

    /// Sets `row` to the gradient before the activation, from the gradient and the output after it.
    #[inline(always)]
    pub fn backward(&self, index: usize, gradient: &[f32], output: &[f32], row: &mut [f32]) {
        let finish = self.row(index);
        for_spans!(at in row.len() => at.set(row, finish.backward(at, at.of(gradient), at.of(output))));
    }
}

/// The activation and dropout of one row.
#[derive(Clone, Copy)]
pub(super) struct SpanFinish {
    activation: Activation,
    mask: Option<RowMask>,
}

impl SpanFinish {
    #[inline(always)]
    pub fn forward<const N: usize>(self, at: Span<N>, x: Values<N>) -> Values<N> {
        // Both keep a NaN, so that the loss shows it.
        let activated = match self.activation {
            Activation::Identity => x,
            Activation::Relu => x.map(|x| if x < 0.0 { 0.0 } else { x }),
            Activation::Elu => x.map(
                #[inline(always)]
                |x| {
                    let below = exp_of_negative(x.min(0.0)) - 1.0;
                    if x < 0.0 { below } else { x }
                },
            ),
        };
        self.masked(at, activated)
    }

    #[inline(always)]
    fn masked<const N: usize>(self, at: Span<N>, x: Values<N>) -> Values<N> {
        let Some(mask) = self.mask else { return x };
        x * at.each(
            #[inline(always)]
            |column| mask.factor(column),
        )
    }

    /// The gradient before the activation, from the `gradient` and the `output` after it.
    #[inline(always)]
    pub fn backward<const N: usize>(
        self,
        at: Span<N>,
        gradient: Values<N>,
        output: Values<N>,
    ) -> Values<N> {
        let scale = self.mask.map_or(1.0, |mask| mask.scale);
        match self.activation {
            // A positive output was kept, so the mask is not needed.
            Activation::Relu => gradient.zip(output, |g, y| if y > 0.0 { g * scale } else { 0.0 }),
            Activation::Elu => self.masked(at, gradient * output.map(|y| y.min(0.0) / scale + 1.0)),
            Activation::Identity => self.masked(at, gradient),
        }
    }
}

pub(crate) fn activate(x: &Tensor, bias: Option<&Tensor>, epilogue: &Epilogue) -> Result<Tensor> {
    let (x, epilogue) = (Matrix::of(x), RowFinish::new(bias, epilogue));
    build_rows(
        x.rows,
        x.columns,
        #[inline(always)]
        |index, row| {
            row.copy_from_slice(x.row(index));
            epilogue.forward(index, row);
        },
    )
}

pub(crate) fn activate_backward(
    gradient: &Tensor,
    output: &Tensor,
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let (gradient, output, epilogue) =
        (Matrix::of(gradient), Matrix::of(output), RowFinish::new(None, epilogue));
    build_rows(
        output.rows,
        output.columns,
        #[inline(always)]
        |index, row| epilogue.backward(index, gradient.row(index), output.row(index), row),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_exponential_is_accurate() {
        for x in (0..87_000).map(|step| step as f32 * -1e-3) {
            let error = f64::from(super::exp_of_negative(x)) / f64::from(x).exp() - 1.0;
            assert!(error.abs() < 3e-7, "{error} at {x}");
        }
    }
}
