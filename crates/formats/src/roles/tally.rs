//! What the cells of a column look like, and what kind of column that makes it.

use foldhash::HashMap;

use crate::container::sheet::spelling::{
    UNITS, bracketed, formatted, is_formatted_number, is_list,
};
use crate::container::sheet::time::First;
use crate::container::sheet::{Cell, Row, Value};
use crate::encoder::Spelling;

/// What a flag says of a column.
#[derive(Clone, Copy, Default)]
pub struct Hint {
    pub categorical: bool,
    pub list: bool,
}

pub enum Kind {
    Numbers(Option<Spelling>),
    /// Of this length.
    Vectors(usize),
    Categories {
        is_list: bool,
    },
    /// With the reason.
    Nothing(&'static str),
}

/// Why a column cannot be read safely, and the remedy.
pub type Doubt = (&'static str, String);

/// Defines [`Tally`], whose counts add up.
macro_rules! tally {
    ($($(#[$doc:meta])* $count:ident,)*) => {
        #[derive(Clone, Default)]
        pub struct Tally {
            $($(#[$doc])* $count: usize,)*
            /// How many cells are dates, for each thing that may come first in one.
            dates: [usize; 3],
            /// How many lists of numbers have each length.
            lengths: HashMap<usize, usize>,
            /// A bit for each unit that numbers have.
            units: u8,
            sum: f64,
            /// The number in the last row.
            last: f64,
        }

        impl Tally {
            pub fn merge(&mut self, other: Self) {
                $(self.$count += other.$count;)*
                (0..3).for_each(|first| self.dates[first] += other.dates[first]);
                other.lengths.into_iter().for_each(|(length, count)| *self.lengths.entry(length).or_default() += count);
                (self.units, self.sum) = (self.units | other.units, self.sum + other.sum);
                self.last = if other.rows > 0 { other.last } else { self.last };
            }
        }
    };
}

tally! {
    rows,
    filled,
    numbers,
    /// Numbers that are whole and start with a zero, such as postcodes.
    padded,
    /// Plain numbers with a point.
    points,
    /// Numbers with a comma, and those of them in which it might group thousands.
    commas,
    groups,
    /// Numbers that can be read only once their marks are understood.
    marked,
    /// Numbers in which only a point can mark decimals, only a comma can, or either with different results.
    only_point,
    only_comma,
    either,
    /// Dates that can be read only one way, and those that can be read in several.
    clear_dates,
    unclear_dates,
    lists,
    /// Lists of numbers that have brackets, bars, a fraction, or a number twice.
    bracketed,
    barred,
    fractions,
    repeats,
    /// Arrays whose middle NumPy or torch has replaced by `...`.
    shortened,
}

fn is_shortened(cell: &str) -> bool {
    let is_number = |item: &str| item.trim_matches(['[', ']', '(', ')']).parse::<f64>().is_ok();
    let is_gap = |letter: char| letter == ',' || letter.is_whitespace();
    cell.contains('[')
        && cell.split_once("...").is_some_and(|(_, rest)| rest.split(is_gap).any(is_number))
}

impl Tally {
    pub fn add(&mut self, row: &Row, column: usize) {
        let cell = row.cell(column);
        (self.rows, self.last) = (self.rows + 1, 0.0);
        if cell.is_missing() {
            return;
        }
        self.filled += 1;
        let (text, number) = (cell.as_str().unwrap_or_default(), row.number(column));
        // Looking for dates is slow, so it stops in a column that starts without any.
        let may_be_date = (number.is_none() || row.has_date_format())
            && (self.filled < 64 || self.dates != [0; 3]);
        if may_be_date && self.add_date(row, column) {
            return;
        }
        if let Some(number) = number.filter(|_| !text.contains(',')) {
            return self.add_plain(number, text);
        }
        let is_number = self.add_marked(row, column, number);
        let is_list = matches!(cell, Cell::Value(Value::List(_))) || is_list(text);
        self.shortened += usize::from(is_shortened(text));
        let may_be_numbers =
            is_list || text.starts_with(|c: char| c == '-' || c == '.' || c.is_ascii_digit());
        match may_be_numbers.then(|| cell.numbers()).flatten() {
            Some(mut numbers) if numbers.len() > 1 || is_list => {
                self.lists += usize::from(!is_number);
                self.bracketed += usize::from(text.is_empty() || bracketed(text).is_some());
                self.barred += usize::from(text.contains('|'));
                self.fractions += usize::from(
                    !is_number && numbers.iter().any(|number| number.fract().abs() > 0.0),
                );
                *self.lengths.entry(numbers.len()).or_default() += 1;
                if self.barred > 0 {
                    numbers.sort_unstable_by(f64::total_cmp);
                    self.repeats += usize::from(numbers.windows(2).any(|pair| pair[0] == pair[1]));
                }
            }
            _ => self.lists += usize::from(is_list),
        }
    }

    fn add_date(&mut self, row: &Row, column: usize) -> bool {
        let clear = row.time(column, None);
        let readings = First::ALL.map(|first| clear.or_else(|| row.time(column, Some(first))));
        (0..3).for_each(|first| self.dates[first] += usize::from(readings[first].is_some()));
        let Some(one) = readings.into_iter().flatten().next() else { return false };
        self.clear_dates += usize::from(clear.is_some());
        self.unclear_dates += usize::from(readings.into_iter().flatten().any(|other| other != one));
        true
    }

    fn add_plain(&mut self, number: f64, text: &str) {
        // `none` is a blank among numbers, and a value among categories.
        if number.is_nan() {
            self.filled -= 1;
            return;
        }
        (self.numbers, self.sum, self.last) = (self.numbers + 1, self.sum + number, number);
        self.padded += usize::from(matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]));
        if text.contains('.') {
            self.points += 1;
            if self.only_point == 0 && self.points < 64 {
                self.only_point += usize::from(formatted(text, ',').is_none());
            }
        }
    }

    /// Counts a cell that is no plain number, if it is one with commas or units.
    fn add_marked(&mut self, row: &Row, column: usize, number: Option<f64>) -> bool {
        let text = row.cell(column).as_str().unwrap_or_default();
        let is_grouped = || {
            is_formatted_number(text)
                || (text.matches('.').count() > 1 && formatted(text, ',').is_some())
        };
        let [with_point, with_comma] =
            if is_grouped() { ['.', ','].map(|mark| formatted(text, mark)) } else { [None; 2] };
        let Some(value) = number.or(with_point).or(with_comma) else { return false };
        (self.numbers, self.sum, self.last) = (self.numbers + 1, self.sum + value, value);
        self.commas += usize::from(text.contains(','));
        self.groups += usize::from(row.may_group(column));
        self.marked += usize::from(number.is_none());
        self.only_point += usize::from(with_point.is_some() && with_comma.is_none());
        self.only_comma += usize::from(with_point.is_none() && with_comma.is_some());
        self.either += usize::from(with_point.zip(with_comma).is_some_and(|(a, b)| a != b));
        self.units |=
            UNITS.iter().position(|&unit| text.contains(unit)).map_or(0, |unit| 1 << unit);
        true
    }

    /// Whether the last row has the sum of the others; `None` if the column cannot show that.
    pub fn ends_with_total(&self) -> Option<bool> {
        let can_show = self.numbers > 4 && self.last.abs() > 1.0;
        can_show.then(|| (self.sum - 2.0 * self.last).abs() <= 1e-4 * self.last.abs())
    }

    fn dates(&self) -> Result<Option<First>, Doubt> {
        let most = self.dates.into_iter().max().unwrap_or(0);
        let fitting = Vec::from_iter(
            First::ALL.into_iter().filter(|&first| self.dates[first as usize] == most),
        );
        match fitting[..] {
            _ if self.clear_dates == most => Ok(None),
            [first, second, ..] if self.unclear_dates > 0 => {
                let [first, second] = [first, second].map(|first| first.formats()[0]);
                Err((
                    "the dates can be read in more than one way",
                    format!(
                        "give their format, as in --date-format {first} or {second}, with %y for a year of two digits"
                    ),
                ))
            }
            _ => Ok(fitting.first().copied()),
        }
    }

    /// The mark before the decimals, unless the numbers are plain. `stated` is what a flag says.
    fn decimal(&self, stated: Option<char>) -> Result<Option<char>, Doubt> {
        let is_plain = self.marked == 0
            && (self.commas == 0 || (self.points == 0 && self.groups < self.commas));
        let may_be_pairs = self.commas == self.filled
            && self.marked > 0
            && self.units == 0
            && self.lengths.get(&2) == Some(&self.filled)
            && self.only_point == 0;
        let doubt = |problem| {
            Err((problem, "say which marks decimals with --decimal . or --decimal ,; or name the column in --list".into()))
        };
        match (stated, self.only_point > 0, self.only_comma > 0) {
            _ if self.units.count_ones() > 1 => Err((
                "the numbers have different units",
                "convert them to one, or name the column in --ignore".into(),
            )),
            (Some(','), false, _) | (Some('.'), _, false)
                if self.marked + self.commas + self.points > 0 =>
            {
                Ok(stated)
            }
            _ if is_plain => Ok(None),
            (_, true, false) => Ok(Some('.')),
            _ if may_be_pairs => {
                doubt("a comma could mark decimals, group thousands or part two numbers")
            }
            (_, false, true) if self.points == 0 || self.marked > 0 => Ok(Some(',')),
            (_, false, false) if self.either + self.points == 0 || self.commas == 0 => {
                Ok(Some('.'))
            }
            _ => doubt("a comma or point could group thousands or mark decimals"),
        }
    }

    pub fn kind(&self, hint: Hint, decimal: Option<char>) -> Result<Kind, Doubt> {
        let (length, count) = self
            .lengths
            .iter()
            .max_by_key(|&(length, count)| (count, length))
            .map_or((0, 0), |(length, count)| (*length, *count));
        // Tags between bars may happen to be numbers, and as many in each row, but they do not repeat.
        let are_tags = self.barred > 0 && self.repeats == 0;
        let is_even =
            count == self.filled && !are_tags && (self.numbers < self.filled || hint.list);
        let is_list = hint.list || (self.lists > 0 && 20 * self.lists >= self.filled);
        let is_code = self.padded > 0 && self.points + self.commas == 0;
        Ok(match () {
            () if hint.categorical => Kind::Categories { is_list },
            () if 2 * self.shortened > self.filled => Kind::Nothing(
                "arrays that were shortened with `...` when they were saved; save them with .tolist(), or as Parquet",
            ),
            () if length > 0 && (is_even || (is_list && 2 * self.fractions > self.filled)) => {
                Kind::Vectors(length)
            }
            () if hint.list => Kind::Categories { is_list },
            () if self.dates.iter().any(|&dates| 2 * dates > self.filled) => {
                Kind::Numbers(Some(Spelling::Dates(self.dates()?)))
            }
            () if 2 * self.numbers > self.filled
                && !is_code
                && self.bracketed == 0
                && (self.lists == 0 || 2 * (self.numbers - self.marked) > self.filled) =>
            {
                Kind::Numbers(self.decimal(decimal)?.map(Spelling::Formatted))
            }
            () => Kind::Categories { is_list },
        })
    }
}
