//! Encoders that act when a model is trained, on a data set that keeps its own values.

mod columns;
mod rows;
mod walks;

use std::collections::BTreeSet;
use std::env;

use nhop_graph::{Dataset, Features, Graph, GraphError, NodeId, NodeType, Storage};
use serde::{Deserialize, Serialize};

use self::columns::{Cycle, Robust, vocabulary};
pub(crate) use self::rows::{Raw, some_rows};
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

    /// Whether a node's features depend on the edges around it.
    pub(crate) fn reads_graph(&self) -> bool {
        self.walk_steps > 0
    }

    /// How many hops of those edges.
    pub(crate) fn reach(&self) -> usize {
        self.walk_steps
    }

    /// The features that the model reads of `rows`, which are some or all of the `stored` type at position `index`;
    /// `None` if those are their own. Walks are taken from those nodes of that graph.
    pub(crate) fn encode(
        &self,
        (index, stored): (usize, &NodeType),
        rows: &NodeType,
        walked: Option<(&Graph, &[NodeId])>,
    ) -> Result<Option<Features>> {
        let walked = walked.filter(|_| self.reads_graph());
        let walks = walked
            .map(|(graph, nodes)| walks::encode(graph, nodes, self.walk_steps))
            .transpose()?;
        let dense =
            stored.features().filter(|table| self.sparse && table.storage() != Storage::Sparse);
        let (thins, each) = (
            dense.map(Features::is_mostly_zero).transpose()? == Some(true),
            walks.as_ref().map_or(0, |_| 1 + self.walk_steps),
        );
        let fitted = self.types.get(index).filter(|fitted| thins || each > 0 || !fitted.is_idle());
        fitted
            .map(|fitted| fitted.apply(rows, (&walks.unwrap_or_default(), each), thins))
            .transpose()
    }

    /// `data` with the features that the model reads.
    pub fn apply(&self, data: Dataset) -> Result<Dataset> {
        let mut types = data.node_types().to_vec();
        for (index, all) in types.iter_mut().enumerate() {
            let nodes = Vec::from_iter(all.nodes().take_while(|_| self.reads_graph()));
            if let Some(table) = self.encode((index, all), all, Some((data.graph(), &nodes)))? {
                *all = all.clone().with_features(table)?;
            }
        }
        Ok(data.with_node_types(types)?)
    }

    /// As [`apply`](Self::apply), in a time that follows `nodes` and not the data. Only those, and the
    /// [rows that stand for a table](Features::spaced_rows), are sure to have their features; others may have zeros.
    pub fn apply_to(&self, data: Dataset, nodes: &[NodeId]) -> Result<Dataset> {
        let mut types = data.node_types().to_vec();
        for (index, all) in types.iter_mut().enumerate() {
            let (range, is_idle) = (all.range(), self.types.get(index).is_none_or(Fitted::is_idle));
            if is_idle && !self.reads_graph() && !self.sparse {
                continue;
            }
            let own = nodes
                .iter()
                .filter(|node| range.contains(&node.index()))
                .map(|node| node.index() - range.start);
            let places =
                Vec::from_iter(BTreeSet::from_iter(own.chain(Features::spaced_rows(range.len()))));
            let rows = places.iter().map(|&row| Raw::of(all, row)).collect::<Result<Vec<_>>>()?;
            let nodes =
                Vec::from_iter(places.iter().map(|row| NodeId::new((range.start + row) as u32)));
            let rows = some_rows(all, &Vec::from_iter(&rows))?;
            if let Some(table) = self.encode((index, all), &rows, Some((data.graph(), &nodes)))? {
                *all = all.clone().with_features(table.spread(&places, range.len())?)?;
            }
        }
        Ok(data.with_node_types(types)?)
    }

    /// Of the model's `feature` of a type that has `own` features: the one of those that it is made of, or else what is.
    pub(crate) fn origin(
        &self,
        node_type: usize,
        own: usize,
        feature: usize,
    ) -> Result<usize, String> {
        let Some((fitted, further)) = self.types.get(node_type).zip(feature.checked_sub(own))
        else {
            return Ok(feature);
        };
        let Some(further) = further.checked_sub(fitted.vocabulary.len()) else {
            return Err(fitted.texts.join(", "));
        };
        fitted.cycles.get(further / 2).map(|cycle| cycle.feature).ok_or("(random walks)".into())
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
        let read = Vec::from_iter(BTreeSet::from_iter(read));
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
