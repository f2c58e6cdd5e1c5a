//! Scaling features again, for other training rows than those that their encoders were fitted on.

use std::env;

use nhop_graph::{Clock, Dataset, Features, GraphError, NodeType, Split, Storage};

use crate::Notes;
use crate::build::history::rows_until;
use crate::container::array::matrix::sparse_features;
use crate::encoder::{Encoder, LIMIT};

/// A feature that was scaled.
#[derive(Clone, Copy)]
struct Scaled {
    at: usize,
    /// Otherwise it was only divided by its largest size.
    is_centred: bool,
    /// The feature that marks its blanks.
    flag: Option<usize>,
}

impl Scaled {
    fn value(self, row: &[f32]) -> Option<f64> {
        self.flag.is_none_or(|flag| row[flag] == 0.0).then(|| row[self.at].into())
    }
}

/// `table` with its `scaled` features fitted to the rows `training`.
fn rescale(
    table: &Features,
    scaled: &[Scaled],
    training: &[usize],
) -> Result<Features, GraphError> {
    // The count, sum, sum of squares and largest size. The values are near 1 already, so nothing cancels.
    let (mut sums, mut row) = (vec![[0.0f64; 4]; scaled.len()], vec![0.0; table.width()]);
    for &index in training {
        table.read(index, &mut row)?;
        for (feature, [count, sum, squares, largest]) in scaled.iter().zip(&mut sums) {
            if let Some(value) = feature.value(&row) {
                (*count, *sum, *squares) = (*count + 1.0, *sum + value, *squares + value * value);
                *largest = largest.max(value.abs());
            }
        }
    }
    let fit = |(feature, [count, sum, squares, largest]): (&Scaled, [f64; 4])| {
        let mean = sum / count.max(1.0);
        let deviation = (squares / count.max(1.0) - mean * mean).max(0.0).sqrt();
        let (centre, spread) = if feature.is_centred { (mean, deviation) } else { (0.0, largest) };
        (*feature, [mean, centre, if spread > 1e-6 { spread } else { 1.0 }])
    };
    let fitted = Vec::from_iter(scaled.iter().zip(sums).map(fit));
    let fill = |index: usize, row: &mut [f32]| {
        table.read(index, row)?;
        for &(feature, [mean, centre, spread]) in &fitted {
            let value = (feature.value(row).unwrap_or(mean) - centre) / spread;
            row[feature.at] = value.clamp(-LIMIT, LIMIT) as f32;
        }
        Ok(())
    };
    let shape = [table.rows(), table.width()];
    if table.storage() != Storage::Sparse {
        return Features::compute(shape, table.storage(), &env::temp_dir(), fill);
    }
    let mut entries = Vec::new();
    for index in 0..shape[0] {
        fill(index, &mut row)?;
        let values = (0..).zip(&row).filter(|(_, value)| **value != 0.0);
        entries.extend(values.map(|(at, &value)| (index as u32, at, value)));
    }
    sparse_features(shape, || entries.iter().copied())
}

/// The rows of `node_type` that are training nodes of `data`, or in its training graphs; with a history, those that
/// exist when training ends.
pub(crate) fn training_rows(
    data: &Dataset,
    node_type: &NodeType,
) -> Result<Vec<usize>, GraphError> {
    if let Some(history) = data.history() {
        return Ok(rows_until(history, node_type, data.end_of_training().unwrap_or(Clock::NEVER)));
    }
    let mut training = data.splits().nodes(Split::Train).to_vec();
    if let Some(set) = data.graph_set() {
        let nodes = training.iter().map(|&graph| set.nodes(graph));
        training = nodes.collect::<Result<Vec<_>, _>>()?.concat();
    }
    let rows = training.iter().filter(|node| node_type.range().contains(&node.index()));
    Ok(rows.map(|node| node.index() - node_type.range().start).collect())
}

impl Notes {
    fn scaled(&self, node_type: &NodeType) -> Vec<Scaled> {
        let standardised = |at| Scaled { at, is_centred: true, flag: None };
        let mut scaled = Vec::from_iter(self.standardised.clone().map(standardised));
        let types = self.encoding.iter().flat_map(|all| &all.types);
        for (_, encoder, span) in
            types.filter(|other| other.name == node_type.name()).flat_map(|fitted| fitted.spans())
        {
            if let Encoder::Numbers { scales, marks_blanks, .. } = encoder {
                let flag = marks_blanks.then_some(span.end - 1);
                let changed = span
                    .zip(scales)
                    .filter(|(_, scale)| [scale.centre, scale.spread] != [0.0, 1.0]);
                scaled.extend(changed.map(|(at, scale)| Scaled {
                    at,
                    is_centred: scale.centre == scale.mean,
                    flag,
                }));
            }
        }
        scaled
    }

    /// `data`, whose notes these are, with its scaled columns fitted to the rows that train in it now. A type of
    /// node of which none train keeps its features.
    pub fn rescale(&self, data: Dataset) -> Result<Dataset, GraphError> {
        let refit = |node_type: &NodeType| {
            let (rows, scaled) = (training_rows(&data, node_type)?, self.scaled(node_type));
            let fits = |table: &&Features| {
                scaled.iter().all(|feature| feature.flag.unwrap_or(feature.at) < table.width())
            };
            match node_type
                .features()
                .filter(fits)
                .filter(|_| !rows.is_empty() && !scaled.is_empty())
            {
                Some(table) => node_type.clone().with_features(rescale(table, &scaled, &rows)?),
                None => Ok(node_type.clone()),
            }
        };
        let types = data.node_types().iter().map(refit).collect::<Result<_, _>>()?;
        data.with_node_types(types)
    }
}
