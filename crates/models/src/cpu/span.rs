//! A few columns of a row at a time, so that all of a kernel's steps happen in registers.
//!
//! The compiler's own loops are made for long rows, and take several times as long on one of 32 values.

use std::array;
use std::ops::{Add, Mul, Sub};

/// `N` columns, from this one on.
#[derive(Clone, Copy)]
pub(super) struct Span<const N: usize>(pub usize);

/// A value for each of them.
#[derive(Clone, Copy)]
pub(super) struct Values<const N: usize>([f32; N]);

impl<const N: usize> Span<N> {
    #[inline(always)]
    pub fn of(self, row: &[f32]) -> Values<N> {
        Values(*row[self.0..].first_chunk().expect("the span is within the row"))
    }

    #[inline(always)]
    pub fn each(self, value: impl Fn(usize) -> f32) -> Values<N> {
        Values(array::from_fn(
            #[inline(always)]
            |lane| value(self.0 + lane),
        ))
    }

    #[inline(always)]
    pub fn set(self, row: &mut [f32], values: Values<N>) {
        *row[self.0..].first_chunk_mut().expect("the span is within the row") = values.0;
    }

    #[inline(always)]
    pub fn add(self, row: &mut [f32], values: Values<N>) {
        self.set(row, self.of(row) + values);
    }
}

impl<const N: usize> Values<N> {
    #[inline(always)]
    pub fn map(self, change: impl Fn(f32) -> f32) -> Self {
        self.zip(
            self,
            #[inline(always)]
            |value, _| change(value),
        )
    }

    #[inline(always)]
    pub fn zip(mut self, other: Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        for lane in 0..N {
            self.0[lane] = combine(self.0[lane], other.0[lane]);
        }
        self
    }
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl<const N: usize> $name for Values<N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip(other, f32::$method)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul);

impl<const N: usize> Mul<f32> for Values<N> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f32) -> Self {
        self * Self([factor; N])
    }
}

/// Evaluates `$work` for spans that cover so many `$columns`.
macro_rules! for_spans {
    ($span:ident in $columns:expr => $work:expr) => {{
        let (mut first, columns) = (0, $columns);
        for_spans!(@ first columns [16 4 1] $span => $work);
    }};
    (@ $first:ident $columns:ident [$($width:literal)*] $span:ident => $work:expr) => {$(
        while $columns - $first >= $width {
            let $span = $crate::cpu::span::Span::<$width>($first);
            $work;
            $first += $width;
        }
    )*};
}
pub(super) use for_spans;
