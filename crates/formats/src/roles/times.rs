//! A column that says when a row came to be, read exactly.

use std::path::Path;
use std::sync::Arc;

use nhop_graph::Clock;

use crate::container::sheet::time::{self, First};
use crate::container::sheet::{Cell, Row, Sheet, Value};
use crate::error::excerpt;
use crate::{FormatError, Import, Result};

/// A time as it was written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stamp {
    /// Its table has no times.
    Always,
    Blank,
    Whole(i64),
    Real(f64),
    /// In microseconds.
    Date(i64),
}

impl Stamp {
    fn of_seconds(seconds: f64) -> Self {
        Self::Date((seconds * 1e6).round() as i64)
    }

    fn of_number(number: f64) -> Option<Self> {
        let whole = number as i64;
        let is_whole = whole as f64 == number && whole.unsigned_abs() < 1 << 62;
        number.is_finite().then_some(if is_whole { Self::Whole(whole) } else { Self::Real(number) })
    }

    /// The value of a flag.
    pub fn parse(text: &str, date_format: Option<&str>) -> Option<Self> {
        let date =
            date_format.and_then(|format| time::stated(text, format)).or(time::parse(text, None));
        let number =
            || text.parse().ok().map(Self::Whole).or(text.parse().ok().and_then(Self::of_number));
        date.map(Self::of_seconds).or_else(number)
    }

    /// It on `clock`; `None` if one is of dates and the other of numbers. What falls between two whole numbers goes to
    /// the later, before which the same things lie.
    pub fn on(self, clock: Clock) -> Option<i64> {
        Some(match (self, clock) {
            (Self::Always, _) => Clock::ALWAYS,
            (Self::Blank, _) => Clock::NEVER,
            (Self::Date(time), Clock::Dates) | (Self::Whole(time), Clock::Whole) => time,
            (Self::Whole(time), Clock::Real) => Clock::from_real(time as f64),
            (Self::Real(time), Clock::Real) => Clock::from_real(time),
            (Self::Real(time), Clock::Whole) => time.ceil() as i64,
            _ => return None,
        })
    }
}

/// `time` as a user would write it.
pub fn time_text(clock: Clock, time: i64) -> String {
    match clock {
        Clock::Dates => time::to_text(time as f64 / 1e6),
        Clock::Real => Clock::to_real(time).to_string(),
        _ => time.to_string(),
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TimeColumn {
    pub at: usize,
    first: Option<First>,
}

impl TimeColumn {
    /// The column `at`. Its first rows must show whether the day or the month comes first.
    pub fn new(import: &Import, sheet: &Sheet, at: usize) -> Result<Self> {
        let unclear = Vec::from_iter(
            sheet
                .sampled(at)
                .filter(|cell| time::parse(cell, None).is_none() && time::is_date(cell)),
        );
        let fits =
            |first: &First| unclear.iter().all(|cell| time::parse(cell, Some(*first)).is_some());
        match (Vec::from_iter(First::ALL.into_iter().filter(fits)).as_slice(), unclear.first()) {
            (_, None) => Ok(Self { at, first: None }),
            _ if import.date_format.is_some() => Ok(Self { at, first: None }),
            (&[first], _) => Ok(Self { at, first: Some(first) }),
            (_, Some(cell)) => Err(FormatError::table(
                sheet.path(),
                format!(
                    "in column `{}`, dates such as `{}` do not show whether the day or the month comes first, and the wrong reading would mix past and future",
                    sheet.name(at),
                    excerpt(cell)
                ),
                "pass --date-format %d/%m/%Y or --date-format %m/%d/%Y",
            )),
        }
    }

    /// The column `at`, whose dates can be read only one way, or as a flag says.
    pub fn plain(at: usize) -> Self {
        Self { at, first: None }
    }

    /// The first of the columns that `--time` names which `sheet` has. A number means a column only if it `may_count`.
    pub fn named(import: &Import, sheet: &Sheet, may_count: bool) -> Result<Option<Self>> {
        let mut names = import.time.iter().filter(|name| may_count || name.parse::<i64>().is_err());
        names.find_map(|name| sheet.find(name)).map(|at| Self::new(import, sheet, at)).transpose()
    }

    /// The time of `row`, of which `survey` takes note.
    #[inline]
    pub fn read(self, row: &Row, survey: &mut Survey) -> Result<Stamp> {
        let cell = row.cell(self.at);
        let date = || row.time(self.at, self.first).map(Stamp::of_seconds);
        let number = || {
            let whole = match cell {
                Cell::Value(Value::Int(whole)) => Some(*whole),
                Cell::Value(Value::Bool(_)) => return None,
                _ => cell.as_str().and_then(|text| text.parse().ok()),
            };
            let whole = whole.filter(|whole| ![Clock::ALWAYS, Clock::NEVER].contains(whole));
            whole.map(Stamp::Whole).or_else(|| Stamp::of_number(row.number(self.at)?))
        };
        let stamp = match () {
            () if cell.is_missing() || cell.as_str() == Some("NaT") => Some(Stamp::Blank),
            () if row.has_date_format() => date().or_else(number),
            () => number().or_else(date),
        };
        let wanted =
            "a date or a number, without which it is unknown which examples may see the row";
        let stamp =
            stamp.ok_or_else(|| row.refuse(self.at, wanted, "fix it, or pass --date-format"))?;
        survey.note(stamp, cell, row);
        Ok(stamp)
    }

    /// As [`read`](Self::read), for a row that is of no use without a time.
    pub fn require(self, row: &Row, survey: &mut Survey) -> Result<Stamp> {
        match self.read(row, survey)? {
            Stamp::Blank => Err(row.refuse(
                self.at,
                "a time, without which the row has no place between past and future",
                "fill it in, or remove the row",
            )),
            stamp => Ok(stamp),
        }
    }
}

/// The ways in which times are written.
#[derive(Clone, Copy)]
enum Kind {
    Blank,
    Whole,
    /// More than a float holds exactly.
    LargeWhole,
    Real,
    /// From a file that has types.
    Date,
    Zoned,
    Local,
}

/// Where each kind of time was first met.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    firsts: [Option<(Arc<Path>, u64)>; 7],
    blanks: usize,
}

impl Survey {
    #[inline]
    fn note(&mut self, stamp: Stamp, cell: Cell, row: &Row) {
        let kind = match (stamp, cell.as_str()) {
            (Stamp::Whole(whole), _) if whole.unsigned_abs() > 1 << 53 => Kind::LargeWhole,
            (Stamp::Whole(_), _) => Kind::Whole,
            (Stamp::Real(_), _) => Kind::Real,
            (Stamp::Date(_), None) => Kind::Date,
            (Stamp::Date(_), Some(text)) if time::has_zone(text) => Kind::Zoned,
            (Stamp::Date(_), _) => Kind::Local,
            _ => Kind::Blank,
        };
        self.blanks += usize::from(stamp == Stamp::Blank);
        self.firsts[kind as usize].get_or_insert_with(|| (Arc::clone(row.path()), row.line));
    }

    /// Adds what `later` found.
    pub fn merge(&mut self, later: Self) {
        self.blanks += later.blanks;
        for (first, other) in self.firsts.iter_mut().zip(later.firsts) {
            *first = first.take().or(other);
        }
    }

    fn first_of(&self, kinds: &[Kind]) -> Option<&(Arc<Path>, u64)> {
        kinds.iter().find_map(|&kind| self.firsts[kind as usize].as_ref())
    }

    /// Warns of the rows that have had no time so far, and forgets them.
    pub fn warn_of_blanks(&mut self, import: &Import) {
        if let Some((path, line)) = self.firsts[Kind::Blank as usize].take() {
            import.remark(format!(
                "warning: {}:{line}: has no time, like {} rows in all; since they may lie in the future, no example sees them",
                path.display(),
                std::mem::take(&mut self.blanks)
            ));
        }
    }

    /// The clock that holds all the times exactly, if there were any.
    pub fn clock(&self, import: &Import) -> Result<Option<Clock>> {
        let place = |(path, line): &(Arc<Path>, u64)| format!("{}:{line}", path.display());
        let [dates, numbers, large, real, zoned, local] = [
            &[Kind::Date, Kind::Zoned, Kind::Local][..],
            &[Kind::Whole, Kind::LargeWhole, Kind::Real],
            &[Kind::LargeWhole],
            &[Kind::Real],
            &[Kind::Zoned],
            &[Kind::Local],
        ]
        .map(|kinds| self.first_of(kinds));
        if let Some(((path, line), date)) = numbers.zip(dates) {
            let problem = format!(
                "its time is a number, and that of {} a date, so they cannot be put in order",
                place(date)
            );
            return Err(FormatError::line(path, *line, problem, "write all times in one way"));
        }
        if let Some(((path, line), large)) = real.zip(large) {
            let problem = format!(
                "its time has a fraction, and that of {} too many digits to be kept exactly beside it",
                place(large)
            );
            return Err(FormatError::line(
                path,
                *line,
                problem,
                "write all times as whole numbers",
            ));
        }
        if let Some((local, zoned)) = local.zip(zoned) {
            import.remark(format!(
                "warning: {}: its time has no zone, while that of {} has one; those without are taken to be in UTC, and if they are not, examples see hours into the future; give all times a zone, or none",
                place(local),
                place(zoned)
            ));
        }
        Ok([(dates, Clock::Dates), (real, Clock::Real), (numbers, Clock::Whole)]
            .into_iter()
            .find_map(|(met, clock)| met.map(|_| clock)))
    }

    /// The error for times that do not fit the data's `clock`.
    pub fn mismatch(&self, clock: Clock) -> FormatError {
        let problem = format!(
            "its time cannot be compared with those of the data, which are {}",
            kind_of(clock)
        );
        match self.firsts[1..].iter().flatten().next() {
            Some((path, line)) => FormatError::line(path, *line, problem, "write it as they are"),
            None => FormatError::Options(problem),
        }
    }
}

pub fn kind_of(clock: Clock) -> &'static str {
    if clock == Clock::Dates { "dates" } else { "numbers" }
}

/// `stamps` on the `clock` that their survey gave.
pub fn on_clock(stamps: &[Stamp], clock: Clock) -> Vec<i64> {
    stamps.iter().map(|stamp| stamp.on(clock).unwrap_or(Clock::NEVER)).collect()
}
