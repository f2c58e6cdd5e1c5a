//! Choosing each column's encoder: its kind from all rows, and its figures from the training rows.

use foldhash::HashMap;
use unicode_normalization::UnicodeNormalization;

use super::keyed::Keyed;
use super::tally::{Hint, Kind, Tally};
use crate::container::sheet::Row;
use crate::encoder::{self, Encoder, Scale, Spelling};
use crate::error::excerpt;
use crate::{FormatError, Import, Result};

/// A column with more categories than this keeps only those that occur twice.
const FEW_CATEGORIES: usize = 100;
/// With more than this, most of which occur once, it holds names rather than categories.
const NAMES: usize = 20;
/// Unless they have this many words on average, which makes them text.
const TEXT_WORDS: usize = 3;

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
    Numbers { moments: Vec<Moments>, is_list: bool, blanks: usize, spelling: Option<Spelling> },
    Categories { counts: HashMap<String, usize>, is_list: bool },
    Nothing(&'static str),
}

impl Figures {
    fn new(kind: Kind) -> Self {
        let numbers = |length, is_list, spelling| Self::Numbers {
            moments: vec![Moments::default(); length],
            is_list,
            blanks: 0,
            spelling,
        };
        match kind {
            Kind::Numbers(spelling) => numbers(1, false, spelling),
            Kind::Vectors(length) => numbers(length, true, None),
            Kind::Categories { is_list } => {
                Self::Categories { counts: HashMap::default(), is_list }
            }
            Kind::Nothing(reason) => Self::Nothing(reason),
        }
    }

    /// Cells that do not fit are left for the encoder to refuse.
    fn add(&mut self, row: &Row, column: usize) {
        match self {
            Self::Numbers { moments, is_list: false, blanks, spelling } => {
                let number = encoder::number(row, column, *spelling).unwrap_or(f64::NAN);
                *blanks += usize::from(number.is_nan());
                moments[0].add(number);
            }
            Self::Numbers { moments, blanks, .. } => {
                let numbers = row.cell(column).numbers().unwrap_or_default();
                *blanks += usize::from(numbers.is_empty());
                moments.iter_mut().zip(numbers).for_each(|(moments, number)| moments.add(number));
            }
            Self::Categories { counts, is_list } => {
                row.cell(column).categories(*is_list, &mut |value| {
                    *counts.entry(value.into()).or_default() += 1
                });
            }
            Self::Nothing(_) => {}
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
            Self::Nothing(reason) => return Encoder::Ignored(reason.into()),
            Self::Numbers { moments, is_list, blanks, spelling } => {
                let scales = moments.iter().map(Moments::scale).collect();
                return Encoder::Numbers { scales, is_list, marks_blanks: blanks > 0, spelling };
            }
            Self::Categories { counts, is_list } => (counts, is_list),
        };
        let single = counts.values().filter(|&&count| count == 1).count();
        if !hint.categorical && counts.len() > NAMES && 2 * single > counts.values().sum() {
            let words: usize = counts.keys().map(|value| encoder::words(value).count()).sum();
            return match words >= TEXT_WORDS * counts.len() {
                true => Encoder::Text,
                false => Encoder::Ignored("names or free text, since few values repeat".into()),
            };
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

/// `value` without what case, blanks and Unicode's ways to compose letters add to it.
pub fn plain(value: &str) -> String {
    value.nfkc().flat_map(char::to_lowercase).filter(|c| !c.is_whitespace()).collect()
}

/// Two of `values` that are the same when [`plain`].
pub fn variants<'a>(values: impl IntoIterator<Item = &'a String>) -> Option<[String; 2]> {
    let (mut values, mut seen) = (Vec::from_iter(values), HashMap::default());
    values.sort_unstable();
    values.into_iter().find_map(|value| {
        seen.insert(plain(value), value).map(|first| [first, value].map(|value| excerpt(value)))
    })
}

/// An encoder for each column of `table` that is to be a feature. `trains` says whether a row is of a training node.
pub fn fit(
    import: &Import,
    table: &Keyed,
    trains: impl Fn(&Row) -> bool + Sync,
) -> Result<Vec<(String, Encoder)>> {
    let [chosen, ignored, categorical, lists] =
        [&import.columns, &import.ignore, &import.categorical, &import.list]
            .map(|names| table.columns_called(names));
    let is_wanted =
        |at: &usize| (import.columns.is_empty() || chosen.contains(at)) && !ignored.contains(at);
    let hinted =
        |at| (at, Hint { categorical: categorical.contains(&at), list: lists.contains(&at) });
    let (sheet, columns) = (
        &table.sheet,
        Vec::from_iter(table.free_columns().into_iter().filter(is_wanted).map(hinted)),
    );
    sheet.check_distinct(columns.iter().map(|column| column.0))?;
    if columns.is_empty() {
        return Ok(Vec::new());
    }
    let tallies = fold(
        table,
        (&columns, vec![Tally::default(); columns.len()]),
        |_| true,
        Tally::add,
        Tally::merge,
    )?;
    let totals = Vec::from_iter(tallies.iter().filter_map(Tally::ends_with_total));
    if totals.contains(&true)
        && 2 * totals.iter().filter(|&&is_total| is_total).count() >= totals.len()
    {
        import.remark(format!("warning: the last row of the {} holds the totals of the rows above it, and is read as a node; remove it", table.role.name()));
    }
    let empty = tallies.iter().zip(&columns).map(|(tally, &(at, hint))| {
        let refuse = |(problem, remedy)| {
            FormatError::table(
                sheet.path(),
                format!("in column `{}`, {problem}", sheet.name(at)),
                remedy,
            )
        };
        tally.kind(hint, import.decimal).map(Figures::new).map_err(refuse)
    });
    let empty: Vec<_> = empty.collect::<Result<_>>()?;

    let figures = fold(table, (&columns, empty), trains, Figures::add, Figures::merge)?;
    let encoders = Vec::from_iter(
        figures.into_iter().zip(&columns).map(|(figures, column)| figures.into_encoder(column.1)),
    );
    warn_of_variants(import, table, &columns, &encoders)?;
    Ok(columns.iter().map(|&(at, _)| sheet.names[at].clone()).zip(encoders).collect())
}

/// Looks for variants among the categories of all rows, since one is as wrong in a row that tests as in one that trains.
fn warn_of_variants(
    import: &Import,
    table: &Keyed,
    columns: &[(usize, Hint)],
    encoders: &[Encoder],
) -> Result<()> {
    let counter = |(column, encoder): (&(usize, Hint), &Encoder)| match *encoder {
        Encoder::Categories { is_list, .. } => {
            Some((*column, Figures::new(Kind::Categories { is_list })))
        }
        _ => None,
    };
    let (columns, empty): (Vec<_>, Vec<_>) =
        columns.iter().zip(encoders).filter_map(counter).unzip();
    if columns.is_empty() {
        return Ok(());
    }
    for (figures, (at, _)) in
        fold(table, (&columns, empty), |_| true, Figures::add, Figures::merge)?.iter().zip(&columns)
    {
        if let Figures::Categories { counts, .. } = figures
            && let Some([first, second]) = variants(counts.keys())
        {
            import.remark(format!(
                "warning: in column {}, `{first}` and `{second}` are two categories that differ only in case, blanks or \
                 Unicode form; spell them alike",
                table.sheet.name(*at)
            ));
        }
    }
    Ok(())
}
