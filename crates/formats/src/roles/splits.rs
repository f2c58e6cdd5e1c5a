//! Columns that put each row in a split: one that names it, or a mask for each.

use nhop_graph::Split;

use crate::container::sheet::names::words;
use crate::container::sheet::spelling::{is_blank, number};
use crate::container::sheet::{Row, Sheet};
use crate::{Import, Result, SplitChoice};

pub fn split_named(word: &str) -> Option<Split> {
    match &*word.to_lowercase() {
        "train" | "training" => Some(Split::Train),
        "val" | "valid" | "validation" | "dev" => Some(Split::Valid),
        "test" | "testing" => Some(Split::Test),
        _ => None,
    }
}

fn is_no_split(word: &str) -> bool {
    is_blank(word)
        || ["none", "unlabeled", "unlabelled", "unused"]
            .iter()
            .any(|none| word.eq_ignore_ascii_case(none))
}

fn split_of(row: &Row, column: usize) -> Result<Option<Split>> {
    let word = row.cell(column).text();
    match split_named(&word) {
        None if !is_no_split(&word) => Err(row.refuse(
            column,
            "train, valid, test or blank",
            "fix it; if the column is no split, name it in --ignore or --categorical",
        )),
        split => Ok(split),
    }
}

/// Whether `column` holds the names of splits, going by its first values and its name.
fn names_splits(sheet: &Sheet, column: usize) -> bool {
    let has = |split| sheet.sampled(column).any(|word| split_named(word) == Some(split));
    let is_named = || {
        words(&sheet.names[column])
            .iter()
            .any(|word| ["split", "set", "part", "partition", "fold"].contains(&word.as_str()))
    };
    let are_all_known =
        sheet.sampled(column).all(|word| is_no_split(word) || split_named(word).is_some());
    let parts = Split::ALL.into_iter().filter(|&split| has(split)).count();
    // A split with a word that nhop does not know, or with codes, is still one, and is refused at that cell.
    let has_codes = || {
        words(&sheet.names[column]) == ["split"]
            && sheet.sampled(column).all(|code| ["-1", "0", "1", "2", "3"].contains(&code))
            && super::distinct(sheet, column).len() > 2
    };
    match are_all_known {
        true => parts > usize::from(!is_named()),
        false => (is_named() && has(Split::Train)) || has_codes(),
    }
}

/// The column that a flag names for the split.
pub fn split_column(import: &Import) -> Option<&String> {
    match &import.split {
        Some(SplitChoice::Named(name)) => import.split_column.as_ref().or(Some(name)),
        _ => import.split_column.as_ref(),
    }
}

/// A column of flags, with a name such as `train_mask`, `is_test` or `val_mask_3`.
struct Mask {
    column: usize,
    split: Split,
    /// Which of several splits it is of.
    number: String,
    says_mask: bool,
}

impl Mask {
    fn of(sheet: &Sheet, column: usize) -> Option<Self> {
        let mut words = words(&sheet.names[column]);
        let number = words.pop_if(|word| word.parse::<u32>().is_ok()).unwrap_or_default();
        let says_mask = words.iter().any(|word| word.starts_with("mask"));
        words
            .retain(|word| !["mask", "masks", "is", "in", "set", "split"].contains(&word.as_str()));
        let [word] = &words[..] else { return None };
        let split = split_named(word)?;
        let is_flag = |cell| {
            self::number(cell, false)
                .is_some_and(|value| value.is_nan() || value == 0.0 || value == 1.0)
        };
        sheet.sampled(column).all(is_flag).then_some(Self { column, split, number, says_mask })
    }
}

#[derive(Clone, Default)]
pub struct SplitColumns {
    names: Option<usize>,
    masks: Vec<(usize, Split)>,
    /// Those of other splits, which are no features either.
    pub others: Vec<usize>,
}

impl SplitColumns {
    /// Finds them among the `free` columns of `sheet`.
    pub fn find(import: &Import, sheet: &Sheet, free: &[usize]) -> Self {
        let flagged = split_column(import);
        let names = flagged.and_then(|name| sheet.find(name));
        let is_feature = |at: usize| {
            let mut fitted =
                import.fitted.iter().flat_map(|all| &all.types).flat_map(|nodes| nodes.spans());
            fitted.any(|(name, ..)| name == sheet.names[at])
                || [&import.ignore, &import.columns, &import.categorical]
                    .into_iter()
                    .flatten()
                    .any(|name| sheet.find(name) == Some(at))
        };
        if import.as_first_release || !sheet.has_header() {
            return Self { names, ..Self::default() };
        }
        let mut masks = Vec::from_iter(
            free.iter()
                .filter_map(|&at| Mask::of(sheet, at))
                .filter(|mask| !is_feature(mask.column)),
        );
        // One column called `test` may be anything.
        if !masks.iter().any(|mask| mask.says_mask || mask.split != masks[0].split) {
            masks.clear();
        }
        let named = Vec::from_iter(
            free.iter().copied().filter(|&at| names_splits(sheet, at) && !is_feature(at)),
        );
        let wanted = match flagged {
            Some(name) => masks
                .iter()
                .find(|mask| mask.number == *name)
                .or(masks.iter().find(|mask| Some(mask.column) == names)),
            None => masks.iter().find(|mask| mask.split == Split::Train),
        };
        let chosen = Vec::from_iter(
            masks
                .iter()
                .filter(|mask| wanted.is_some_and(|wanted| wanted.number == mask.number))
                .map(|mask| (mask.column, mask.split)),
        );
        let names = names
            .or(named.first().copied().filter(|_| flagged.is_none()))
            .filter(|_| chosen.is_empty());
        let mut found = Self { names, masks: chosen, others: Vec::new() };
        let all = masks.iter().map(|mask| mask.column).chain(named);
        found.others = all.filter(|&at| !found.columns().contains(&at)).collect();
        found
    }

    /// The columns of `sheet` that hold a split, if no flag speaks of any.
    pub fn unflagged(sheet: &Sheet) -> Vec<usize> {
        let found = Self::find(&Import::default(), sheet, &Vec::from_iter(0..sheet.names.len()));
        [found.columns(), found.others].concat()
    }

    /// `column`; or if that is a mask, it and the others of its split.
    pub fn around(sheet: &Sheet, column: usize) -> Self {
        let Some(chosen) = Mask::of(sheet, column) else {
            return Self { names: Some(column), ..Self::default() };
        };
        let masks = (0..sheet.names.len()).filter_map(|at| Mask::of(sheet, at));
        let masks = masks.filter(|mask| mask.number == chosen.number);
        Self { masks: masks.map(|mask| (mask.column, mask.split)).collect(), ..Self::default() }
    }

    pub fn columns(&self) -> Vec<usize> {
        self.masks.iter().map(|mask| mask.0).chain(self.names).collect()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.names.is_none() && self.masks.is_empty()
    }

    /// The split that `row` is in.
    pub fn of(&self, row: &Row) -> Result<Option<Split>> {
        let mut found = self.names.map(|column| split_of(row, column)).transpose()?.flatten();
        for &(column, split) in &self.masks {
            match row.number(column) {
                Some(1.0) if found.replace(split).is_some() => {
                    return Err(row.refuse(
                        column,
                        "false, since another mask has this row",
                        "put each row in one split",
                    ));
                }
                Some(value) if value == 0.0 || value == 1.0 || value.is_nan() => {}
                _ => return Err(row.refuse(column, "true, false, 1 or 0", "fix it")),
            }
        }
        Ok(found)
    }
}
