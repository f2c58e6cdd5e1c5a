//! What is fitted to the columns of one type of node, and what that makes of a row.

use std::f64::consts::TAU;

use nhop_graph::{Features, GraphError};
use serde::{Deserialize, Serialize};

use crate::encoder::{Encoder, Spelling, TOKENS, TypeEncoding};

/// An array of more columns than this is an embedding or a bag of words, and keeps its scale.
const MAX_MEASURES: usize = 64;
/// The distance between the quartiles of a standard normal variable.
const NORMAL_QUARTILES: f32 = 1.349;
const DAY: f64 = 86_400.0;
/// A day, a week and a year, in seconds.
const PERIODS: [f64; 3] = [DAY, 7.0 * DAY, 365.2425 * DAY];
/// A token is kept if so many training rows have it.
const LEAST_ROWS: u32 = 3;

/// Replaces a feature by `asinh((value - centre) / spread)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Robust {
    pub feature: usize,
    centre: f32,
    spread: f32,
}

impl Robust {
    /// For each feature of `table` that measures something, its median and spread in `rows`.
    pub fn fit(
        table: &Features,
        encoding: Option<&TypeEncoding>,
        rows: &[usize],
    ) -> Result<Vec<Self>, GraphError> {
        let spans = || encoding.into_iter().flat_map(TypeEncoding::spans);
        let given = spans().last().map_or(0, |column| column.2.end)..table.width();
        let numbers =
            spans().filter(|column| matches!(column.1, Encoder::Numbers { is_list: false, .. }));
        let features = numbers
            .map(|column| column.2.start)
            .chain(given.clone().take_while(|_| given.len() <= MAX_MEASURES));
        let mut columns =
            std::collections::BTreeMap::from_iter(features.map(|feature| (feature, Vec::new())));
        for &row in rows.iter().take(if columns.is_empty() { 0 } else { usize::MAX }) {
            table.for_nonzeros(row, |at, value| {
                columns.get_mut(&(at as usize)).into_iter().for_each(|all| all.push(value))
            })?;
        }
        let fit = |(feature, mut values): (usize, Vec<f32>)| {
            // Centring would fill in a column that is nearly all zeros.
            let is_sparse = 10 * values.len() <= rows.len();
            values.resize(rows.len().max(values.len()), 0.0);
            values.sort_unstable_by(f32::total_cmp);
            values.chunk_by(f32::eq).nth(2).filter(|_| !is_sparse)?;
            let [low, centre, high] =
                [1, 2, 3].map(|quarter| values[quarter * (values.len() - 1) / 4]);
            let deviation = values.iter().map(|value| f64::from(value - centre).abs()).sum::<f64>()
                / values.len() as f64;
            let spread =
                if high > low { (high - low) / NORMAL_QUARTILES } else { deviation as f32 };
            spread.is_normal().then_some(Self { feature, centre, spread })
        };
        Ok(columns.into_iter().filter_map(fit).collect())
    }

    pub fn apply(self, value: f32) -> f32 {
        ((f64::from(value) - f64::from(self.centre)) / f64::from(self.spread)).asinh() as f32
    }
}

/// Adds the sine and the cosine of a time's place in a period, or zeros for a blank.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cycle {
    pub feature: usize,
    /// The feature that marks its blanks.
    pub flag: Option<usize>,
    /// What turns the feature back into seconds.
    centre: f64,
    spread: f64,
    period: f64,
}

impl Cycle {
    /// For each column of times, the periods that its standard deviation covers a good part of.
    pub fn fit(encoding: &TypeEncoding) -> Vec<Self> {
        let mut cycles = Vec::new();
        for (_, encoder, span) in encoding.spans() {
            if let Encoder::Numbers {
                scales,
                marks_blanks,
                spelling: Some(Spelling::Dates(_)),
                ..
            } = encoder
            {
                let (feature, flag, scale) =
                    (span.start, marks_blanks.then_some(span.end - 1), scales[0]);
                let periods = PERIODS.into_iter().filter(|period| 4.0 * scale.spread >= *period);
                cycles.extend(periods.map(|period| Self {
                    feature,
                    flag,
                    centre: scale.centre,
                    spread: scale.spread,
                    period,
                }));
            }
        }
        cycles
    }

    pub fn apply(self, value: f32, is_blank: bool) -> [f32; 2] {
        let (sine, cosine) =
            (TAU * (f64::from(value) * self.spread + self.centre) / self.period).sin_cos();
        if is_blank { [0.0; 2] } else { [sine as f32, cosine as f32] }
    }
}

/// The `tokens` that enough of `rows` have, ascending.
pub fn vocabulary(tokens: &Features, rows: &[usize]) -> Result<Vec<u32>, GraphError> {
    let mut counts = vec![0; TOKENS];
    for &row in rows {
        tokens.for_nonzeros(row, |token, _| {
            counts.get_mut(token as usize).into_iter().for_each(|count| *count += 1)
        })?;
    }
    Ok((0..).zip(counts).filter(|entry| entry.1 >= LEAST_ROWS).map(|entry| entry.0).collect())
}
