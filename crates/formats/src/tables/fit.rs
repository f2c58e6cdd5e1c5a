//! Choosing each column's encoder: its kind from all rows, and its figures from the training rows.

use foldhash::HashMap;

use super::encoder::{Encoder, Scale, category, numbers_in};
use super::keyed::Keyed;
use crate::sheet::Row;
use crate::sheet::cell::{self, bracketed, is_blank, is_formatted_number, is_list};
use crate::{FormatError, Result};

/// A column with more categories than this keeps only those that occur twice.
const FEW_CATEGORIES: usize = 100;
/// With more than this, most of which occur once, it holds names rather than categories.
const NAMES: usize = 20;

const SHORTENED: &str = "arrays that were shortened with `...` when they were saved; save them with .tolist(), or as Parquet";

/// What a flag says of a column.
#[derive(Clone, Copy, Default)]
pub(super) struct Hint {
    pub categorical: bool,
    pub list: bool,
}

/// How many cells of a column look like what.
#[derive(Clone, Default)]
struct Tally {
    filled: usize,
    numbers: usize,
    /// Numbers that are whole and start with a zero, such as postcodes; and those that are not whole.
    padded: usize,
    points: usize,
    /// Numbers with a decimal comma, and those of them in which it might group thousands.
    commas: usize,
    groups: usize,
    lists: usize,
    /// Lists of numbers, those of them with a fraction, and their lengths.
    vectors: usize,
    fractions: usize,
    lengths: HashMap<usize, usize>,
    /// Arrays whose middle NumPy or torch has replaced by `...`.
    shortened: usize,
}

fn is_shortened(cell: &str) -> bool {
    let is_number = |item: &str| item.trim_matches(['[', ']', '(', ')']).parse::<f64>().is_ok();
    let is_gap = |letter: char| letter == ',' || letter.is_whitespace();
    cell.contains('[')
        && cell.split_once("...").is_some_and(|(_, rest)| rest.split(is_gap).any(is_number))
}

impl Tally {
    fn add(&mut self, row: &Row, column: usize) {
        let cell = row.cells[column];
        if is_blank(cell) {
            return;
        }
        self.filled += 1;
        if let Some(number) = row.number(column) {
            // `none` is a blank among numbers, and a value among categories.
            self.filled -= usize::from(number.is_nan());
            self.numbers += usize::from(!number.is_nan());
            self.padded += usize::from(matches!(cell.as_bytes(), [b'0', b'0'..=b'9', ..]));
            self.points += usize::from(cell.contains('.'));
            self.commas += usize::from(cell.contains(','));
            self.groups += usize::from(row.may_group(column));
            return;
        }
        self.shortened += usize::from(is_shortened(cell));
        let is_grouped = || {
            cell.split(',')
                .skip(1)
                .all(|part| part.split('.').next().is_some_and(|digits| digits.len() == 3))
        };
        let is_one_number =
            is_formatted_number(cell) && (cell.matches(',').count() < 2 || is_grouped());
        let may_be_numbers =
            is_list(cell) || cell.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        match (may_be_numbers && !is_one_number).then(|| numbers_in(cell)).flatten() {
            Some(numbers) if numbers.len() > 1 || is_list(cell) => {
                self.lists += 1;
                self.vectors += usize::from(bracketed(cell).is_some());
                self.fractions +=
                    usize::from(numbers.iter().any(|number| number.fract().abs() > 0.0));
                *self.lengths.entry(numbers.len()).or_default() += 1;
            }
            _ if is_one_number => self.numbers += 1,
            _ => self.lists += usize::from(is_list(cell)),
        }
    }

    fn merge(&mut self, other: Self) {
        macro_rules! add {
            ($($count:ident),*) => { $(self.$count += other.$count;)* };
        }
        add!(filled, numbers, padded, points, commas, groups, lists, vectors, fractions, shortened);
        other
            .lengths
            .into_iter()
            .for_each(|(length, count)| *self.lengths.entry(length).or_default() += count);
    }

    /// Empty figures of the kind that the column needs.
    fn figures(&self, hint: Hint) -> Figures {
        let is_list = hint.list || (self.lists > 0 && 20 * self.lists >= self.filled);
        let is_code = self.padded > 0 && self.points + self.commas == 0;
        let length = self
            .lengths
            .iter()
            .max_by_key(|&(length, count)| (count, length))
            .map_or(0, |entry| *entry.0);
        let is_vector = 2 * self.fractions > self.filled
            || (self.vectors == self.filled && self.lengths.len() == 1);
        let numbers = |length, is_list| Figures::Numbers {
            moments: vec![Moments::default(); length],
            is_list,
            blanks: 0,
        };
        match () {
            () if hint.categorical => Figures::Categories { counts: HashMap::default(), is_list },
            () if is_list && is_vector && length > 0 => numbers(length, true),
            () if 2 * self.numbers > self.filled && !is_code && !hint.list && self.vectors == 0 => {
                numbers(1, false)
            }
            () => Figures::Categories { counts: HashMap::default(), is_list },
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Moments {
    count: f64,
    mean: f64,
    /// The sum of squared differences from the mean.
    squares: f64,
    zeros: f64,
    ones: f64,
    largest: f64,
}

impl Moments {
    fn add(&mut self, value: f64) {
        if (value as f32).is_finite() {
            let (zeros, ones) = (f64::from(value == 0.0), f64::from(value == 1.0));
            self.merge(Self {
                count: 1.0,
                mean: value,
                squares: 0.0,
                zeros,
                ones,
                largest: value.abs(),
            });
        }
    }

    fn merge(&mut self, other: Self) {
        let (count, gap) = (self.count + other.count, other.mean - self.mean);
        let share = other.count / count.max(1.0);
        *self = Self {
            count,
            mean: self.mean + gap * share,
            squares: self.squares + other.squares + gap * gap * self.count * share,
            zeros: self.zeros + other.zeros,
            ones: self.ones + other.ones,
            largest: self.largest.max(other.largest),
        };
    }

    fn scale(&self) -> Scale {
        // Rounded, so that how the file happened to be cut into blocks leaves no trace.
        let deviation = f64::from((self.squares / self.count.max(1.0)).sqrt() as f32);
        let mean = if deviation < 1e-4 * self.mean.abs() {
            self.mean
        } else {
            f64::from(self.mean as f32)
        };
        let (centre, spread) = match () {
            () if self.zeros + self.ones == self.count => (0.0, 1.0),
            // Centring would fill in a column that is nearly all zeros.
            () if self.zeros >= 0.9 * self.count => (0.0, self.largest),
            () => (mean, if deviation > 0.0 { deviation } else { mean.abs().max(1.0) }),
        };
        Scale { centre, spread, mean }
    }
}

#[derive(Clone)]
enum Figures {
    Numbers { moments: Vec<Moments>, is_list: bool, blanks: usize },
    Categories { counts: HashMap<String, usize>, is_list: bool },
}

impl Figures {
    /// Cells that do not fit are left for the encoder to refuse.
    fn add(&mut self, row: &Row, column: usize) {
        let cell = row.cells[column];
        match self {
            Self::Numbers { moments, is_list: false, blanks } => {
                let number = row.number(column).unwrap_or(f64::NAN);
                *blanks += usize::from(number.is_nan());
                moments[0].add(number);
            }
            Self::Numbers { moments, blanks, .. } => {
                let numbers = numbers_in(cell).unwrap_or_default();
                *blanks += usize::from(numbers.is_empty());
                moments.iter_mut().zip(numbers).for_each(|(moments, number)| moments.add(number));
            }
            Self::Categories { counts, is_list } => {
                let items = if *is_list { cell::items(cell) } else { vec![cell.into()] };
                for value in
                    items.iter().map(|item| category(item)).filter(|value| !value.is_empty())
                {
                    *counts.entry(value.into()).or_default() += 1;
                }
            }
        }
    }

    fn merge(&mut self, other: Self) {
        match (self, other) {
            (
                Self::Numbers { moments, blanks, .. },
                Self::Numbers { moments: more, blanks: others, .. },
            ) => {
                moments.iter_mut().zip(more).for_each(|(moments, more)| moments.merge(more));
                *blanks += others;
            }
            (Self::Categories { counts, .. }, Self::Categories { counts: more, .. }) => {
                more.into_iter()
                    .for_each(|(value, count)| *counts.entry(value).or_default() += count);
            }
            _ => {}
        }
    }

    fn into_encoder(self, hint: Hint) -> Encoder {
        let (mut counts, is_list) = match self {
            Self::Numbers { moments, is_list, blanks } => {
                let scales = moments.iter().map(Moments::scale).collect();
                return Encoder::Numbers { scales, is_list, marks_blanks: blanks > 0 };
            }
            Self::Categories { counts, is_list } => (counts, is_list),
        };
        let single = counts.values().filter(|&&count| count == 1).count();
        if !hint.categorical && counts.len() > NAMES && 2 * single > counts.values().sum() {
            return Encoder::Ignored("names or free text, since few values repeat".into());
        }
        if counts.len() > FEW_CATEGORIES && !hint.categorical {
            counts.retain(|_, count| *count > 1);
        }
        let mut values: indexmap::IndexSet<_> = counts.into_keys().collect();
        values.sort_unstable();
        match values.is_empty() {
            true => Encoder::Ignored("empty in all training rows".into()),
            false => Encoder::Categories { values, is_list },
        }
    }
}

/// Folds each of `columns`, in the rows that `counts`, into a copy of its entry in `empty`.
fn fold<T: Clone + Send + Sync>(
    table: &Keyed,
    (columns, empty): (&[(usize, Hint)], Vec<T>),
    counts: impl Fn(&Row) -> bool + Sync,
    add: fn(&mut T, &Row, usize),
    merge: fn(&mut T, T),
) -> Result<Vec<T>> {
    let mut totals = empty.clone();
    let add_row = |sums: &mut Vec<T>, row: &Row| {
        if counts(row) {
            sums.iter_mut().zip(columns).for_each(|(sum, &(column, _))| add(sum, row, column));
        }
        Ok(())
    };
    table.scan(
        || empty.clone(),
        add_row,
        |blocks| {
            for sums in blocks {
                totals.iter_mut().zip(sums).for_each(|(total, sum)| merge(total, sum));
            }
            Ok(())
        },
    )?;
    Ok(totals)
}

/// An encoder for each of `columns`. `trains` says whether a row is of a training node.
pub(super) fn fit(
    table: &Keyed,
    columns: &[(usize, Hint)],
    trains: impl Fn(&Row) -> bool + Sync,
) -> Result<Vec<Encoder>> {
    if columns.is_empty() {
        return Ok(Vec::new());
    }
    let empty = vec![Tally::default(); columns.len()];
    let tallies = fold(table, (columns, empty), |_| true, Tally::add, Tally::merge)?;
    let mut empty = Vec::new();
    for (tally, &(column, hint)) in tallies.iter().zip(columns) {
        let figures = tally.figures(hint);
        let may_group = tally.groups == tally.commas;
        if matches!(figures, Figures::Numbers { .. })
            && tally.commas > 0
            && (tally.points > 0 || may_group)
        {
            let name = &table.sheet.names[column];
            let problem = format!(
                "in column `{name}`, a comma or point could group thousands or mark decimals"
            );
            return Err(FormatError::table(
                table.sheet.path(),
                problem,
                "save the numbers without grouping",
            ));
        }
        empty.push(figures);
    }
    let figures = fold(table, (columns, empty), trains, Figures::add, Figures::merge)?;
    let encoder = |((figures, tally), &(_, hint)): ((Figures, &Tally), &(usize, Hint))| match 2
        * tally.shortened
        > tally.filled
        && !hint.categorical
    {
        true => Encoder::Ignored(SHORTENED.into()),
        false => figures.into_encoder(hint),
    };
    Ok(figures.into_iter().zip(&tallies).zip(columns).map(encoder).collect())
}
