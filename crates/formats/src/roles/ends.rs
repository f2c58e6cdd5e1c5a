//! Finding the two columns that are an edge's ends.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{IsKnown, counts_rows, distinct, has_fractions};
use crate::container::sheet::names::{self, Pair, has_word, simplified};
use crate::container::sheet::{Sheet, time};

/// Only so many columns are compared with each other.
const COMPARED: usize = 24;
/// Two columns that share this much of their values hold the same things.
const SHARED: f64 = 0.3;

/// What is known of the nodes at one end.
#[derive(Clone, Default)]
pub struct Side<'a> {
    pub is_known: Option<IsKnown<'a>>,
    /// The name of their type, and that of their column of ids.
    pub names: Vec<String>,
}

/// Why two columns were taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    Flags,
    Names,
    Values,
    /// They come first.
    None,
}

struct Columns<'a> {
    sheet: &'a Sheet,
    sides: &'a [Side<'a>; 2],
    /// Those that could hold ids, in order.
    plausible: Vec<usize>,
    values: Vec<HashSet<Cow<'a, str>>>,
}

/// Whether `column` holds something other than ids, going by its name and its first values.
fn is_implausible(sheet: &Sheet, column: usize) -> bool {
    let (name, mut cells) = (&sheet.names[column], sheet.sampled(column).take(20).peekable());
    has_word(name, &["relation", "predicate"])
        || ["year", "month", "step", "timestep"].contains(&&*simplified(name))
        || [names::is_relation_name, names::is_time_name, names::is_weight_name]
            .iter()
            .any(|test| test(name))
        || has_fractions(sheet, column)
        || (cells.peek().is_some() && cells.all(time::is_date))
}

impl Columns<'_> {
    fn values(&self, column: usize) -> &HashSet<Cow<'_, str>> {
        &self.values[self.plausible.iter().position(|&other| other == column).unwrap_or(0)]
    }

    /// The share of their values that two columns have in common.
    fn overlap(&self, [first, second]: [usize; 2]) -> f64 {
        let (first, second) = (self.values(first), self.values(second));
        let common = first.intersection(second).count();
        common as f64 / (first.len() + second.len() - common).max(1) as f64
    }

    /// The share of the values of `column` that are nodes at `end`.
    fn known(&self, column: usize, end: usize) -> Option<f64> {
        let (values, is_known) = (distinct(self.sheet, column), self.sides[end].is_known?);
        Some(
            values.iter().filter(|value| is_known(value)).count() as f64
                / values.len().max(1) as f64,
        )
    }

    fn pairs(&self) -> impl Iterator<Item = [usize; 2]> {
        let all = &self.plausible;
        (0..all.len())
            .flat_map(move |first| all[first + 1..].iter().map(move |&second| [all[first], second]))
    }

    /// `pair` in the order that its names give it, and how they belong together.
    fn named(&self, [first, second]: [usize; 2]) -> Option<([usize; 2], Pair)> {
        let named = |ends: [usize; 2]| {
            let pair = names::pair(&self.sheet.names[ends[0]], &self.sheet.names[ends[1]])
                .filter(|_| self.sheet.has_header())?;
            Some((if pair == Pair::Directed { ends } else { [first, second] }, pair))
        };
        named([first, second]).or_else(|| named([second, first]))
    }

    /// Whether `column` only tells the rows apart.
    fn is_row_id(&self, column: usize) -> bool {
        let name = &self.sheet.names[column];
        let is_named =
            names::is_counter_name(name) || ["id", "eid", "edgeid"].contains(&&*simplified(name));
        counts_rows(self.sheet, column)
            || (is_named && self.values(column).len() == self.sheet.sample.len())
    }

    /// A pair whose names or values speak for it more than for the `first` two columns.
    fn better_than(&self, first: [usize; 2]) -> Option<([usize; 2], Evidence)> {
        if let Some((ends, _)) = self.named(first) {
            return Some((ends, Evidence::Names));
        }
        // Two columns of a few codes share their values too.
        let fewest = |pair: [usize; 2]| {
            pair.map(|column| self.values(column).len()).into_iter().min().unwrap_or(0)
        };
        let is_rich = |pair: &[usize; 2]| 4 * fewest(*pair) >= fewest(first) && fewest(*pair) > 2;
        let (usual, is_counted) = (self.overlap(first), self.is_row_id(first[0]));
        let is_supported = |(ends, pair): &([usize; 2], Pair)| {
            *pair == Pair::UserItem
                || (is_rich(ends) && self.overlap(*ends) > usual)
                || (is_counted && usual == 0.0)
        };
        if let Some((ends, _)) = self.pairs().filter_map(|pair| self.named(pair)).find(is_supported)
        {
            return Some((ends, Evidence::Names));
        }
        let is_rival = |pair: &[usize; 2]| {
            let replaces_one = if is_counted {
                pair[0] != first[0]
            } else {
                usual == 0.0 && first.contains(&pair[0])
            };
            replaces_one && is_rich(pair) && self.overlap(*pair) >= SHARED.max(1.2 * usual)
        };
        self.pairs().find(is_rival).map(|pair| (pair, Evidence::Values))
    }

    /// `ends`, with a column that names no node replaced by the first that names some.
    fn matched(
        &self,
        mut ends: [usize; 2],
        fixed: [Option<usize>; 2],
        mut evidence: Evidence,
    ) -> ([usize; 2], Evidence) {
        for end in (0..2).filter(|&end| fixed[end].is_none()) {
            let others = [ends[end], ends[1 - end]];
            let is_rich = |column: usize| {
                4 * self.values(column).len() >= distinct(self.sheet, others[0]).len()
            };
            let fits = |&&column: &&usize| {
                !others.contains(&column) && self.known(column, end) >= Some(0.9) && is_rich(column)
            };
            if self.known(ends[end], end) == Some(0.0)
                && let Some(&column) = self.plausible.iter().find(fits)
            {
                (ends[end], evidence) = (column, Evidence::Values);
            }
        }
        let are_known = (0..2).all(|end| self.known(ends[end], end) >= Some(0.5));
        if evidence == Evidence::Values
            && fixed == [None; 2]
            && self.sides[0].names == self.sides[1].names
        {
            ends.sort_unstable();
        }
        (ends, if evidence == Evidence::None && are_known { Evidence::Values } else { evidence })
    }
}

/// Two other columns than `ends` that share their values, and have the names of ends or far more values.
pub fn rival(sheet: &Sheet, ends: [usize; 2]) -> Option<[usize; 2]> {
    let others = (0..sheet.names.len().min(COMPARED)).filter(|at| !ends.contains(at));
    let plausible =
        Vec::from_iter(others.filter(|&at| {
            sheet.has_header() && !is_implausible(sheet, at) && !counts_rows(sheet, at)
        }));
    if plausible.len() < 2 {
        return None;
    }
    let values = plausible.iter().map(|&column| distinct(sheet, column)).collect();
    let columns = Columns { sheet, sides: &Default::default(), plausible, values };
    let most = ends.map(|end| distinct(sheet, end).len()).into_iter().max().unwrap_or(0);
    let is_rival = |&pair: &[usize; 2]| {
        let fewest = pair.map(|column| columns.values(column).len()).into_iter().min().unwrap_or(0);
        let is_directed = columns.named(pair).is_some_and(|(_, pair)| pair == Pair::Directed);
        columns.overlap(pair) >= SHARED
            && (fewest >= 3 * most || (is_directed && 8 * fewest > most && fewest > 8))
    };
    columns.pairs().find(is_rival)
}

/// The ends among the `free` columns, of which flags have `chosen` some. `None` if there are too few.
pub fn find(
    sheet: &Sheet,
    free: &[usize],
    chosen: [Option<usize>; 2],
    sides: &[Side; 2],
) -> Option<([usize; 2], Evidence)> {
    if let [Some(source), Some(destination)] = chosen {
        return Some(([source, destination], Evidence::Flags));
    }
    let called = |test: &dyn Fn(&str) -> bool| {
        free.iter().copied().find(|&at| sheet.has_header() && test(&sheet.names[at]))
    };
    let usual = [names::is_source_name, names::is_destination_name]
        .map(|test| sheet.names.iter().position(|name| test(name)));
    let of_type = |end: usize| {
        let things = Vec::from_iter(
            sides[end]
                .names
                .iter()
                .map(|name| names::thing(name))
                .filter(|thing| !thing.is_empty()),
        );
        called(&|name| things.contains(&names::thing(name)))
            .filter(|_| sides[0].names.first() != sides[1].names.first())
    };
    let named = |end: usize| {
        usual[end].filter(|at| !usual.contains(&None) && free.contains(at)).or_else(|| of_type(end))
    };
    let mut fixed = [0, 1].map(|end| chosen[end].or_else(|| named(end)));
    fixed[1] = fixed[1].filter(|_| fixed[0] != fixed[1]);

    let free = Vec::from_iter(
        free.iter().copied().filter(|&at| !fixed.contains(&Some(at))).take(COMPARED),
    );
    let mut plausible =
        Vec::from_iter(free.iter().copied().filter(|&at| !is_implausible(sheet, at)));
    if plausible.len() < fixed.iter().filter(|end| end.is_none()).count() {
        plausible = free;
    }
    let values = plausible.iter().map(|&column| distinct(sheet, column)).collect();
    let columns = Columns { sheet, sides, plausible, values };
    let mut next = columns.plausible.iter().copied();
    let first = [fixed[0].or_else(|| next.next())?, fixed[1].or_else(|| next.next())?];
    let (ends, evidence) = match fixed {
        [None, None] => {
            let is_shared = columns.overlap(first) >= SHARED;
            columns
                .better_than(first)
                .unwrap_or((first, if is_shared { Evidence::Values } else { Evidence::None }))
        }
        // One end that its name gives leaves the other open, and names can mislead.
        _ => (first, if fixed.contains(&None) { Evidence::None } else { Evidence::Names }),
    };
    let are_all_strangers = (0..2).all(|end| columns.known(ends[end], end) == Some(0.0));
    Some(columns.matched(ends, if are_all_strangers { chosen } else { fixed }, evidence))
}
