//! From the cells of a column to features, in the same way on any later day.

use std::ops::Range;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Result;
use crate::error::listed;
use crate::sheet::Row;
use crate::sheet::cell::{self, is_blank};

/// Scaled values stop here, so that one wild value cannot swamp its neighbours.
pub(super) const LIMIT: f64 = 100.0;

/// How numbers are scaled, as fitted on the training rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Scale {
    pub centre: f64,
    pub spread: f64,
    /// What a blank stands for.
    pub mean: f64,
}

impl Scale {
    fn apply(self, value: f64) -> f32 {
        let value = if value.is_nan() { self.mean } else { value };
        ((value - self.centre) / self.spread).clamp(-LIMIT, LIMIT) as f32
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Encoder {
    /// With the reason.
    Ignored(String),
    /// A number, or a list of as many as there are scales; then perhaps a 1 for a blank.
    Numbers { scales: Vec<Scale>, is_list: bool, marks_blanks: bool },
    /// A 1 for each value that is present and known.
    Categories { values: IndexSet<String>, is_list: bool },
}

/// The numbers in `cell`, which holds a list; `None` if an item is no number.
pub(super) fn numbers_in(cell: &str) -> Option<Vec<f64>> {
    // NumPy 2 prints a number in a Python list as `np.float64(0.5)`.
    let number = |item: &str| {
        let inside =
            item.strip_prefix("np.").and_then(|rest| rest.split_once('(')?.1.strip_suffix(')'));
        cell::number(inside.unwrap_or(item), true)
    };
    cell::items(cell).iter().map(|item| number(item)).collect()
}

impl Encoder {
    pub fn width(&self) -> usize {
        match self {
            Self::Ignored(_) => 0,
            Self::Numbers { scales, marks_blanks, .. } => scales.len() + usize::from(*marks_blanks),
            Self::Categories { values, .. } => values.len(),
        }
    }

    /// Calls `put(feature, value)` for the features of `row`'s cell in `column` that may not be zero.
    pub fn encode(&self, row: &Row, column: usize, mut put: impl FnMut(usize, f32)) -> Result<()> {
        let cell = row.cells[column];
        let is_usable = |value: &f64| (*value as f32).is_finite() || value.is_nan();
        match self {
            Self::Ignored(_) => {}
            Self::Numbers { scales, is_list, marks_blanks } => {
                let (one, many);
                let values = if *is_list {
                    many = numbers_in(cell).filter(|all| [0, scales.len()].contains(&all.len()));
                    many.as_deref()
                } else {
                    one = row.number(column);
                    one.as_ref().map(std::slice::from_ref)
                };
                let values = values.filter(|all| all.iter().all(is_usable)).ok_or_else(|| {
                    let wanted = match is_list {
                        true => format!("a list of {} finite numbers, or blank", scales.len()),
                        false => "a finite number without units or grouping, or blank".into(),
                    };
                    row.refuse(
                        column,
                        &wanted,
                        "fix it, or name the column in --categorical or --ignore",
                    )
                })?;
                for (at, scale) in scales.iter().enumerate() {
                    put(at, scale.apply(values.get(at).copied().unwrap_or(f64::NAN)));
                }
                put(
                    scales.len(),
                    f32::from(*marks_blanks && values.iter().all(|value| value.is_nan())),
                );
            }
            Self::Categories { values, is_list: false } => {
                values.get_index_of(category(cell)).into_iter().for_each(|at| put(at, 1.0));
            }
            Self::Categories { values, .. } => {
                let items = cell::items(cell);
                let mut known = Vec::from_iter(
                    items.iter().filter_map(|item| values.get_index_of(category(item))),
                );
                known.sort_unstable();
                known.dedup();
                known.into_iter().for_each(|at| put(at, 1.0));
            }
        }
        Ok(())
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Ignored(reason) => format!("left out: {reason}"),
            Self::Numbers { scales, is_list, marks_blanks } => {
                let kind = match scales[..] {
                    _ if *is_list => format!("lists of {} numbers, scaled", scales.len()),
                    [Scale { centre: 0.0, spread: 1.0, .. }] => "numbers, kept as they are".into(),
                    _ => "numbers, scaled".into(),
                };
                kind + if *marks_blanks { "; blanks get the mean and a flag" } else { "" }
            }
            Self::Categories { values, is_list: false } => {
                format!("categorical, {} values", values.len())
            }
            Self::Categories { values, .. } => {
                format!("lists of categories, {} values", values.len())
            }
        }
    }
}

/// The category that `cell` names; empty for a blank. pandas writes 3 as `3.0` beside a blank.
pub(super) fn category(cell: &str) -> &str {
    let is_whole = |digits: &&str| digits.parse::<i64>().is_ok();
    if is_blank(cell) { "" } else { cell.strip_suffix(".0").filter(is_whole).unwrap_or(cell) }
}

/// The encoders of one type of node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct TypeEncoding {
    pub name: String,
    /// Of the node table and then of the feature table, each under its column's name.
    pub tables: [Vec<(String, Encoder)>; 2],
    /// The features that come from a matrix or a JSON file, after the tables'.
    pub given_width: usize,
}

/// All that was fitted to a data set's tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Encoding {
    pub(super) types: Vec<TypeEncoding>,
    /// The relations, in the order of their numbers.
    pub(super) relations: Vec<String>,
}

impl TypeEncoding {
    /// Each column that gives features, and which those are.
    pub fn spans(&self) -> impl Iterator<Item = (&str, &Encoder, Range<usize>)> {
        let used = self.tables.iter().flatten().filter(|(_, encoder)| encoder.width() > 0);
        used.scan(0, |end, (name, encoder)| {
            *end += encoder.width();
            Some((&**name, encoder, *end - encoder.width()..*end))
        })
    }
}

impl Encoding {
    /// A sentence for each reason for which columns were left out.
    pub fn left_out(&self) -> Vec<String> {
        let mut by_reason = indexmap::IndexMap::<_, Vec<_>>::new();
        for (name, encoder) in self.types.iter().flat_map(|own| own.tables.iter().flatten()) {
            if let Encoder::Ignored(reason) = encoder {
                by_reason.entry(reason).or_default().push(name);
            }
        }
        let sentence = |(reason, names): (_, Vec<_>)| {
            let plural = if names.len() > 1 { "s" } else { "" };
            format!("column{plural} {}: left out: {reason}", listed(&names))
        };
        by_reason.into_iter().map(sentence).collect()
    }

    pub fn recipe(&self) -> Vec<Value> {
        let step = |(name, encoder, _): (&str, &Encoder, _)| match encoder {
            Encoder::Numbers { scales, is_list, marks_blanks } => Some(json!({
                "column": name, "list": is_list, "scales": scales, "limit": LIMIT, "flags_blanks": marks_blanks,
            })),
            Encoder::Categories { values, is_list } => {
                Some(json!({ "column": name, "list": is_list, "categories": values }))
            }
            Encoder::Ignored(_) => None,
        };
        let of_type = |own: &TypeEncoding| {
            let steps = own.spans().filter_map(step).map(|mut step| {
                step["type"] = own.name.clone().into();
                step
            });
            Vec::from_iter(steps)
        };
        self.types.iter().flat_map(of_type).collect()
    }

    pub fn describe(&self) -> Vec<(String, String)> {
        let mut described = Vec::new();
        for own in &self.types {
            let prefix =
                if self.types.len() > 1 { format!("{}.", own.name) } else { String::new() };
            let columns = own.tables.iter().flatten();
            described.extend(
                columns.map(|(name, encoder)| (format!("{prefix}{name}"), encoder.describe())),
            );
        }
        described
    }
}
