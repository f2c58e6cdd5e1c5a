//! What each feature adds to a score, as all nodes' go from their means to their own. An edge's features cannot be
//! differentiated by, so each is set to its mean in turn.

use std::collections::BTreeMap;

use nhop_graph::{Features, History, Subject as About};
use nhop_torch::tch::{self, Device, Tensor};

use super::Feature;
use super::subject::{FEW_STEPS, Score, Subject};
use crate::Result;
use crate::data::past::Context;
use crate::request::inputs;

/// The means of `table` that are not zero.
fn means(table: &Features) -> Result<Vec<(u32, f32)>> {
    let (rows, mut sums) = (Features::spaced_rows(table.rows()), BTreeMap::new());
    let share = (rows.len() as f32).recip();
    for row in rows {
        table.for_nonzeros(row, |at, value| *sums.entry(at).or_default() += value * share)?;
    }
    Ok(sums.into_iter().collect())
}

/// The nodes of one type that has features.
struct Group<'g> {
    node_type: usize,
    table: &'g Features,
    means: Vec<(u32, f32)>,
    /// Their rows of the input.
    rows: Vec<u32>,
}

impl Group<'_> {
    /// Calls `visit(feature, value)` for those of the node in `row` that are not zero.
    fn read(&self, subject: &Subject, row: u32, mut visit: impl FnMut(u32, f32)) -> Result<()> {
        let node = subject.nodes[row as usize];
        if let Some(given) = subject.view.new_features(node) {
            given.iter().for_each(|&(at, value)| visit(at, value));
            return Ok(());
        }
        let first = subject.gnn.worker.data().node_types()[self.node_type].range().start;
        Ok(self.table.for_nonzeros(node.index() - first, visit)?)
    }

    /// The effects of its features, from the mean `gradient` of the input.
    fn effects(&self, subject: &Subject, gradient: &[f32]) -> Result<Vec<(Feature, f32)>> {
        let (input, width) = (&subject.gnn.input, subject.gnn.input.width);
        let mut places = foldhash::HashMap::from_iter(self.means.iter().map(|mean| (mean.0, 0)));
        self.rows.iter().try_for_each(|&row| {
            self.read(subject, row, |at, _| *places.entry(at).or_default() = 0)
        })?;
        let mut used = Vec::from_iter(places.keys().copied());
        used.sort_unstable();
        places.extend(used.iter().copied().zip(0usize..));
        // The input is linear in the features, so a one-hot row gives a feature's weights.
        let weights = || -> Result<_> {
            let ones =
                Features::from_nonzeros(used.iter().map(|&at| [(at, 1.0)]), self.table.width())?;
            let rows = input.of_features(&subject.gnn.pass, self.node_type, &ones)?;
            Ok(nhop_torch::read_matrix(&rows.f_to_device(Device::Cpu)?, <[f32]>::to_vec)?)
        };
        let weights =
            (!input.is_plain(self.node_type) && !used.is_empty()).then(weights).transpose()?;
        let (mut effects, mut total) = (vec![0.0; used.len()], vec![0.0; width]);
        let mut add = |at: u32, value: f32, gradient: &[f32]| {
            let place = places[&at];
            let dot = |all: &Vec<f32>| {
                all[place * width..].iter().zip(gradient).map(|(a, b)| a * b).sum()
            };
            let slope = weights.as_ref().map_or_else(|| gradient[at as usize], dot);
            effects[place] += f64::from(value * slope);
        };
        for &row in &self.rows {
            let gradient = &gradient[row as usize * width..][..width];
            total.iter_mut().zip(gradient).for_each(|(sum, value)| *sum += value);
            self.read(subject, row, |at, value| add(at, value, gradient))?;
        }
        self.means.iter().for_each(|&(at, mean)| add(at, -mean, &total));
        Ok(used
            .iter()
            .zip(effects)
            .map(|(&at, effect)| (Feature::OfNodes(self.node_type, at), effect as f32))
            .collect())
    }
}

fn of_nodes(subject: &Subject, score: Score) -> Result<Vec<(Feature, f32)>> {
    let (gnn, view, mut groups) = (subject.gnn, subject.view, Vec::new());
    for (node_type, all) in gnn.worker.data().node_types().iter().enumerate() {
        let own = (0..)
            .zip(&subject.nodes)
            .filter(|(_, node)| **node != History::UNKNOWN && view.type_of(**node) == node_type);
        let rows = Vec::from_iter(own.map(|(row, _)| row));
        if let Some(table) = gnn.config.features_of(all).filter(|_| !rows.is_empty()) {
            groups.push(Group { node_type, table, means: means(table)?, rows });
        }
    }
    if groups.is_empty() {
        return Ok(Vec::new());
    }
    let mut start = inputs::without_features(gnn, &[(view, &subject.nodes)])?;
    for Group { node_type, table, means, rows } in &groups {
        let mean = gnn.input.of_features(
            &gnn.pass,
            *node_type,
            &Features::from_nonzeros([means], table.width())?,
        )?;
        let _ = start.f_index_add_(
            0,
            &gnn.worker.indices(rows)?,
            &mean.f_expand([rows.len() as i64, -1], false)?,
        )?;
    }
    let gradient =
        subject.mean_gradient(([&start, &subject.scene.x], FEW_STEPS), score, |blocks, _, x| {
            subject.scene.outputs_with(gnn, blocks, &x.f_flatten(0, 1)?)
        })?;
    let effects = |gradient: &[f32]| {
        groups.iter().map(|group| group.effects(subject, gradient)).collect::<Result<Vec<_>>>()
    };
    Ok(nhop_torch::read_matrix(&gradient, effects)??.concat())
}

fn of_edges(subject: &Subject, score: Score) -> Result<Vec<(Feature, f32)>> {
    let (gnn, data) = (subject.gnn, subject.gnn.worker.data());
    let table =
        data.history().map_or(data.graph().edge_features(), |history| history.events().features());
    let Some(table) = table.filter(|_| gnn.config.edge_feats) else { return Ok(Vec::new()) };
    // The blocks that have them, each with the first row and the first column that do.
    let places = match data.history() {
        None => Vec::from_iter(subject.layers.iter().map(|layer| (layer.0, 0, 0))),
        Some(history) => {
            let are_pairs = history.subject() == About::Pair;
            let of_rows =
                (0, 1 + i64::from(are_pairs), Context::new(history, &gnn.config).first_feature());
            [of_rows]
                .into_iter()
                .chain(are_pairs.then_some((subject.scene.blocks.len() - 1, 0, 0)))
                .collect()
        }
    };
    let (means, copies) = (BTreeMap::from_iter(means(table)?), subject.copies(table.width()));
    let ((blocks, x), mut effects) = (subject.repeated(copies)?, Vec::new());
    let whole = score(&subject.scene.outputs(gnn)?)?;
    for features in Vec::from_iter(0..table.width() as u32).chunks(copies) {
        let mut blocks = blocks.clone();
        for &(at, first_row, first_column) in &places {
            let Some(values) = blocks[at].edge_features().map(Tensor::copy) else { continue };
            let rows = values.size()[0] / copies as i64;
            for (copy, &feature) in (0..).zip(features) {
                let own = values.f_narrow(0, copy * rows + first_row, rows - first_row)?;
                let mean = f64::from(means.get(&feature).copied().unwrap_or(0.0));
                let _ = own.f_select(1, first_column as i64 + i64::from(feature))?.f_fill_(mean)?;
            }
            blocks[at] = blocks[at].clone().with_edge_features(&values)?;
        }
        let moves = whole.f_sub(&score(&subject.scene.outputs_with(gnn, &blocks, &x)?)?)?;
        let moves = Vec::<f32>::try_from(moves.f_to_device(Device::Cpu)?)?;
        effects.extend(features.iter().map(|&at| Feature::OfEdges(at)).zip(moves));
    }
    Ok(effects)
}

pub(super) fn effects(subject: &Subject, score: Score) -> Result<Vec<(Feature, f32)>> {
    let _no_grad = tch::no_grad_guard();
    Ok([of_nodes(subject, score)?, of_edges(subject, score)?].concat())
}
