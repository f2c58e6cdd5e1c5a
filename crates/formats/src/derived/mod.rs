//! Encoders that act when a model is trained, on a data set that keeps its own values.

mod columns;
mod walks;

use std::env;

use nhop_graph::{Dataset, Features, GraphError, NodeType, Storage};
use serde::{Deserialize, Serialize};

use self::columns::{Cycle, Robust, vocabulary};
use crate::build::features::by_rows;
use crate::rescale::training_rows;
use crate::{FormatError, Notes, Result};

/// The most rows from which medians, and the share of zeros, are found.
const SAMPLE: usize = 1 << 16;

/// What was fitted to one type of node. Its features keep their places, and are followed by those of the tokens, the
/// cycles and the walks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Fitted {
    robust: Vec<Robust>,
    cycles: Vec<Cycle>,
    /// The columns that the tokens come from.
    texts: Vec<String>,
    vocabulary: Vec<u32>,
}

/// Turns a data set's features into those that a model reads: choose, [`fit`](Self::fit), and [`apply`](Self::apply).
/// Keep it with the run, to apply it to the data that is predicted on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[must_use]
pub struct Encoders {
    robust_scaling: bool,
    date_cycles: bool,
    text_tokens: bool,
    walk_steps: usize,
    sparse: bool,
    types: Vec<Fitted>,
}

fn sample(rows: Vec<usize>) -> Vec<usize> {
    let step = rows.len().div_ceil(SAMPLE).max(1);
    rows.into_iter().step_by(step).collect()
}

impl Encoders {
    /// Centres each measure on its median, scales it by its quartiles, and draws its tails in with `asinh`.
    pub fn robust_scaling(self, robust_scaling: bool) -> Self {
        Self { robust_scaling, ..self }
    }

    /// Adds each time's place in the day, the week and the year.
    pub fn date_cycles(self, date_cycles: bool) -> Self {
        Self { date_cycles, ..self }
    }

    /// Adds a feature for each hashed word that three training rows have, scaled so that a row's have length 1.
    pub fn text_tokens(self, text_tokens: bool) -> Self {
        Self { text_tokens, ..self }
    }

    /// Adds each node's degree, and the chances that a random walk is back after 1 to `steps` steps; 0 adds nothing.
    pub fn walk_steps(self, walk_steps: usize) -> Self {
        Self { walk_steps, ..self }
    }

    /// Keeps a wide table sparse if it is mostly zero, however it was stored. No value changes.
    pub fn sparse(self, sparse: bool) -> Self {
        Self { sparse, ..self }
    }

    /// Fits those that were chosen on the training rows of `data`; for a type of node that has none, on all.
    pub fn fit(self, data: &Dataset) -> Result<Self> {
        let notes = Notes::of(data)?;
        let fit = |node_type: &NodeType| -> Result<_> {
            let mut types = notes.encoding.iter().flat_map(|all| &all.types);
            let (encoding, mut fitted) =
                (types.find(|other| other.name == node_type.name()), Fitted::default());
            let rows = || {
                let rows = training_rows(data, node_type)?;
                Ok::<_, GraphError>(if rows.is_empty() {
                    (0..node_type.range().len()).collect()
                } else {
                    rows
                })
            };
            if let Some(table) = node_type.features().filter(|_| self.robust_scaling) {
                fitted.robust = Robust::fit(table, encoding, &sample(rows()?))?;
            }
            fitted.cycles =
                encoding.filter(|_| self.date_cycles).map(Cycle::fit).unwrap_or_default();
            if let Some(tokens) = node_type.tokens().filter(|_| self.text_tokens) {
                fitted.texts =
                    encoding.iter().flat_map(|all| all.texts()).map(String::from).collect();
                fitted.vocabulary = vocabulary(tokens, &rows()?)?;
            }
            Ok(fitted)
        };
        Ok(Self { types: data.node_types().iter().map(fit).collect::<Result<_>>()?, ..self })
    }

    /// Whether it leaves every value as it is.
    pub fn is_idle(&self) -> bool {
        self.walk_steps == 0 && self.types.iter().all(Fitted::is_idle)
    }

    /// `data` with the features that the model reads.
    pub fn apply(&self, data: Dataset) -> Result<Dataset> {
        let walks = (self.walk_steps > 0)
            .then(|| walks::encode(data.graph(), self.walk_steps))
            .transpose()?;
        let (each, mut types) =
            (walks.as_ref().map_or(0, |_| 1 + self.walk_steps), data.node_types().to_vec());
        for (node_type, fitted) in types.iter_mut().zip(&self.types) {
            let walks =
                walks.as_ref().map_or(&[][..], |all| &all[each * node_type.range().start..]);
            let dense = node_type
                .features()
                .filter(|table| self.sparse && table.storage() != Storage::Sparse);
            let thins = dense.map(Features::is_mostly_zero).transpose()? == Some(true);
            if thins || each > 0 || !fitted.is_idle() {
                *node_type = node_type.clone().with_features(fitted.apply(
                    node_type,
                    (walks, each),
                    thins,
                )?)?;
            }
        }
        Ok(data.with_node_types(types)?)
    }
}

impl Fitted {
    fn is_idle(&self) -> bool {
        self.robust.is_empty() && self.cycles.is_empty() && self.vocabulary.is_empty()
    }

    /// The features of `node_type`, whose `walks` are `each` values wide. With `thins`, a dense table may become sparse.
    fn apply(
        &self,
        node_type: &NodeType,
        (walks, each): (&[f32], usize),
        thins: bool,
    ) -> Result<Features> {
        let (table, tokens) =
            (node_type.features(), node_type.tokens().filter(|_| !self.vocabulary.is_empty()));
        let own = table.map_or(0, Features::width);
        let read =
            self.cycles.iter().flat_map(|cycle| [cycle.feature].into_iter().chain(cycle.flag));
        let read = read.chain(self.robust.iter().map(|robust| robust.feature));
        let read = Vec::from_iter(std::collections::BTreeSet::from_iter(read));
        if read.last().is_some_and(|&last| last >= own)
            || tokens.is_none() != self.vocabulary.is_empty()
        {
            let name = node_type.name();
            return Err(FormatError::Options(format!(
                "the run's encoders read features or text that no {name} has in this data; give data with the same features"
            )));
        }
        let row = |row: usize, put: &mut dyn FnMut(u32, f32)| -> Result<(), GraphError> {
            let (mut values, mut words) = (vec![0.0; read.len()], Vec::new());
            table.iter().try_for_each(|table| {
                table.for_nonzeros(row, |at, value| match read.binary_search(&(at as usize)) {
                    Ok(place) => values[place] += value,
                    Err(_) => put(at, value),
                })
            })?;
            tokens.iter().try_for_each(|tokens| {
                tokens.for_nonzeros(row, |token, _| {
                    words.extend(self.vocabulary.binary_search(&token))
                })
            })?;
            let mut put = |at: usize, value: f32| {
                if value != 0.0 {
                    put(at as u32, value)
                }
            };
            for (&at, &value) in read.iter().zip(&values) {
                let robust = self.robust.binary_search_by_key(&at, |robust| robust.feature);
                put(at, robust.map_or(value, |place| self.robust[place].apply(value)));
            }
            words.iter().for_each(|word| put(own + word, (words.len() as f32).sqrt().recip()));
            let value = |feature| values[read.partition_point(|&other| other < feature)];
            let cycles = self.cycles.iter().flat_map(|cycle| {
                cycle.apply(value(cycle.feature), cycle.flag.is_some_and(|flag| value(flag) != 0.0))
            });
            let rest = cycles.chain(walks[row * each..][..each].iter().copied());
            (own + self.vocabulary.len()..).zip(rest).for_each(|(at, value)| put(at, value));
            Ok(())
        };
        let shape =
            [node_type.range().len(), own + self.vocabulary.len() + 2 * self.cycles.len() + each];
        let storage = table.map_or(Storage::F32, Features::storage);
        if thins || tokens.is_some() || storage == Storage::Sparse {
            return by_rows(shape, |node, put| Ok(row(node, put)?));
        }
        Ok(Features::compute(shape, storage, &env::temp_dir(), |node, values| {
            values.fill(0.0);
            row(node, &mut |at, value| values[at as usize] = value)
        })?)
    }
}
