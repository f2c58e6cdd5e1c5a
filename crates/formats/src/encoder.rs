//! From the cells of a column to features, in the same way on any later day.

use std::ops::Range;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Result;
use crate::container::sheet::Row;
use crate::container::sheet::spelling::formatted;
use crate::container::sheet::time::{self, First};

/// Scaled values stop here, so that one wild value cannot swamp its neighbours.
pub const LIMIT: f64 = 100.0;

/// How numbers are scaled, as fitted on the training rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scale {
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
pub enum Encoder {
    /// With the reason.
    Ignored(String),
    /// A number, or a list of as many as there are scales; then perhaps a 1 for a blank.
    Numbers {
        scales: Vec<Scale>,
        is_list: bool,
        marks_blanks: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        spelling: Option<Spelling>,
    },
    /// A 1 for each value that is present and known.
    Categories { values: IndexSet<String>, is_list: bool },
    /// No features, but [`tokens`].
    Text,
}

/// The places that words are hashed to.
pub const TOKENS: usize = 1 << 14;

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// The place of each word of `text`, which is in the column `name`.
pub fn tokens(name: &str, text: &str) -> Vec<u32> {
    let place = |word| {
        let mut sum = flate2::Crc::new();
        sum.update(format!("{name} {word}").as_bytes());
        sum.sum() % TOKENS as u32
    };
    words(&text.to_lowercase()).map(place).collect()
}

/// How the numbers of a column are written, if not plainly.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Spelling {
    /// With what comes first in those that do not show it.
    Dates(Option<First>),
    /// With units or groups of digits, and this mark before the decimals.
    Formatted(char),
}

/// The number in `column`, or NaN for a blank.
#[inline]
pub fn number(row: &Row, column: usize, spelling: Option<Spelling>) -> Option<f64> {
    let blank = || row.number(column).filter(|number| number.is_nan());
    match (spelling, row.cell(column).as_str()) {
        (Some(Spelling::Dates(first)), text) => {
            row.time(column, first).or_else(blank).or((text == Some("NaT")).then_some(f64::NAN))
        }
        (Some(Spelling::Formatted(decimal)), Some(text)) => formatted(text, decimal).or_else(blank),
        _ => row.number(column),
    }
}

/// The columns of an array that hold categories, each with its values in ascending order.
pub type Codes = Vec<(usize, Vec<i64>)>;

impl Encoder {
    pub fn width(&self) -> usize {
        match self {
            Self::Ignored(_) | Self::Text => 0,
            Self::Numbers { scales, marks_blanks, .. } => scales.len() + usize::from(*marks_blanks),
            Self::Categories { values, .. } => values.len(),
        }
    }

    /// Calls `put(feature, value)` for the features of `row`'s cell in `column` that may not be zero.
    pub fn encode(&self, row: &Row, column: usize, mut put: impl FnMut(usize, f32)) -> Result<()> {
        let cell = row.cell(column);
        let is_usable = |value: &f64| (*value as f32).is_finite() || value.is_nan();
        match self {
            Self::Ignored(_) | Self::Text => {}
            Self::Numbers { scales, is_list, marks_blanks, spelling } => {
                let (one, many);
                let values = if *is_list {
                    many = cell.numbers().filter(|all| [0, scales.len()].contains(&all.len()));
                    many.as_deref()
                } else {
                    one = number(row, column, *spelling);
                    one.as_ref().map(std::slice::from_ref)
                };
                let values = values.filter(|all| all.iter().all(is_usable)).ok_or_else(|| {
                    let wanted = match is_list {
                        true => format!("a list of {} finite numbers, or blank", scales.len()),
                        false if matches!(spelling, Some(Spelling::Dates(_))) => {
                            "a date like the column's others or as --date-format says, or blank"
                                .into()
                        }
                        false => {
                            "a finite number written like the column's others, or blank".into()
                        }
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
                cell.categories(false, &mut |name| {
                    values.get_index_of(name).into_iter().for_each(|at| put(at, 1.0))
                });
            }
            Self::Categories { values, .. } => {
                let mut known = Vec::new();
                cell.categories(true, &mut |name| known.extend(values.get_index_of(name)));
                known.sort_unstable();
                known.dedup();
                known.into_iter().for_each(|at| put(at, 1.0));
            }
        }
        Ok(())
    }

    /// What another program must do with the column `name` to get the same features.
    pub fn step(&self, name: &str, date_format: Option<&str>) -> Option<Value> {
        match self {
            Self::Numbers { scales, is_list, marks_blanks, spelling } => {
                let mut step = json!({
                    "column": name, "list": is_list, "scales": scales, "limit": LIMIT, "flags_blanks": marks_blanks,
                });
                match *spelling {
                    Some(Spelling::Dates(first)) => {
                        step["dates"] = date_format
                            .into_iter()
                            .chain(time::formats(first).map(|format| format as &str))
                            .collect()
                    }
                    Some(Spelling::Formatted(decimal)) => {
                        step["decimal"] = decimal.to_string().into()
                    }
                    None => {}
                }
                Some(step)
            }
            Self::Categories { values, is_list } => {
                Some(json!({ "column": name, "list": is_list, "categories": values }))
            }
            Self::Ignored(_) | Self::Text => None,
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Ignored(reason) => format!("left out: {reason}"),
            Self::Text => "text, kept as hashed words for --text-tokens".into(),
            Self::Numbers { scales, is_list, marks_blanks, spelling } => {
                let kind = match scales[..] {
                    _ if *is_list => format!("lists of {} numbers, scaled", scales.len()),
                    _ if matches!(spelling, Some(Spelling::Dates(_))) => {
                        "times, as seconds, scaled".into()
                    }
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

/// The encoders of one type of node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TypeEncoding {
    pub name: String,
    /// Of the node table and then of the feature table, each under its column's name.
    pub tables: [Vec<(String, Encoder)>; 2],
    /// The features that come from a matrix or a JSON file, after the tables'.
    pub given_width: usize,
}

impl TypeEncoding {
    /// The number of features that it makes.
    pub fn width(&self) -> usize {
        self.given_width
            + self.tables.iter().flatten().map(|(_, encoder)| encoder.width()).sum::<usize>()
    }
}

/// All that was fitted to a data set's tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Encoding {
    pub types: Vec<TypeEncoding>,
    /// The relations, in the order of their numbers.
    pub relations: Vec<String>,
    /// The edges' columns of features.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edges: Vec<(String, Encoder)>,
    /// The kind and the names of the edges' labels, which are inputs too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edge_labels: Option<(nhop_graph::LabelKind, Vec<String>)>,
}

impl TypeEncoding {
    /// The names of the columns of text.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.tables
            .iter()
            .flatten()
            .filter(|column| column.1 == Encoder::Text)
            .map(|column| &*column.0)
    }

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
    pub fn recipe(&self, date_format: Option<&str>) -> Vec<Value> {
        let step = |(name, encoder, _): (&str, &Encoder, _)| encoder.step(name, date_format);
        let of_type = |nodes: &TypeEncoding| {
            let steps = nodes.spans().filter_map(step).map(|mut step| {
                step["type"] = nodes.name.clone().into();
                step
            });
            Vec::from_iter(steps)
        };
        self.types.iter().flat_map(of_type).collect()
    }

    pub fn describe(&self) -> Vec<(String, String)> {
        let mut described = Vec::new();
        for nodes in &self.types {
            let prefix =
                if self.types.len() > 1 { format!("{}.", nodes.name) } else { String::new() };
            let columns = nodes.tables.iter().flatten();
            described.extend(
                columns.map(|(name, encoder)| (format!("{prefix}{name}"), encoder.describe())),
            );
        }
        let edges =
            self.edges.iter().map(|(name, encoder)| (format!("edges.{name}"), encoder.describe()));
        described.into_iter().chain(edges).collect()
    }
}
