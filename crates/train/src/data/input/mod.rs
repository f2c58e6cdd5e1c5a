//! The model's input, where that is more than rows of one table that the loader can fetch.
//!
//! Each type of node has a source of its own: its features, projected if the types' widths differ;
//! a [`bag`] for wide sparse ones; or a learned row for each node. With `--shard`, rows travel
//! between the ranks, so all ranks must make the same calls, even for no nodes.

mod bag;
mod device;
mod features;
mod labels;
mod parts;
mod row_ids;
mod table;

use nhop_graph::{Dataset, Features, Key, NodeId, NodeType, Purpose, SparseRows};
use nhop_models::ops::{self, RowStep};
use nhop_models::{Epilogue, Init, Pass};
use nhop_torch::tch::Tensor;

use self::bag::EmbeddingBag;
use self::device::OnDevice;
use self::features::FeatureRows;
use self::labels::LabelInput;
use self::row_ids::{NEW, RowIds};
pub(crate) use self::table::{Lookup, TableGradient};
use self::table::{Table, TableSpec};
use crate::architecture::{self, Output};
use crate::checkpoint::{Checkpoint, NamedTensor};
use crate::data::names::id_digest;
use crate::runtime::distinct;
use crate::runtime::placement::Nonzeros;
use crate::{Config, Result, TrainError, Worker};

#[derive(Debug)]
enum Source {
    /// With the projection, if there is one.
    Features(FeatureRows, Option<Tensor>),
    Bag(EmbeddingBag),
    /// A learned row for each node, and then perhaps its features; with the rows' ids if they are kept.
    Learned(Table, Option<FeatureRows>, Option<RowIds>),
    /// Zeros.
    Blank,
}

/// Gives the input rows of nodes.
#[derive(Debug)]
pub(crate) struct Input<'a> {
    worker: &'a Worker,
    /// One for each type of node, and perhaps a second for each that is added; none if the loader fetches the input.
    sources: Vec<Source>,
    labels: Option<LabelInput>,
    on_device: Option<OnDevice>,
    pub width: usize,
}

/// The width that the features of all types have, if they are to be used as they are.
pub(crate) fn plain_width(data: &Dataset, config: &Config) -> Option<usize> {
    let mut widths =
        data.node_types().iter().map(|node_type| node_type.features().map(Features::width));
    let first = widths.next()?.filter(|_| {
        config.node_feats
            && !config.sparse_input
            && !config.input_projection
            && !config.label_inputs
            && !config.one_hot
            && !config.rows_by_id
            && !config.is_timed()
            && !architecture::of(config.model).learns_rows_beside_features()
    });
    first.filter(|_| widths.all(|width| width == first))
}

/// Whether learned rows are added to what the features of `node_type` give.
fn adds_rows(config: &Config, node_type: &NodeType) -> bool {
    config.rows_by_id && config.features_of(node_type).is_some()
}

/// The width of the model's input, and at most how many values its learned tables have.
pub(crate) fn sizes(data: &Dataset, config: &Config, output: Output) -> (usize, usize) {
    let architecture = architecture::of(config.model);
    let width =
        plain_width(data, config).unwrap_or_else(|| architecture.input_width(config, data, output));
    let rows = |node_type: &NodeType| match config.features_of(node_type) {
        None if config.is_blank(node_type) => 0,
        None => node_type.range().len(),
        Some(table) if config.sparse_input => {
            table.sparse_rows().map_or(usize::MAX, SparseRows::nonzeros).min(table.width())
        }
        Some(_) if architecture.learns_rows_beside_features() => node_type.range().len(),
        Some(_) => 0,
    };
    let added = data
        .node_types()
        .iter()
        .filter(|nodes| adds_rows(config, nodes))
        .map(|nodes| nodes.range().len());
    (width, data.node_types().iter().map(rows).chain(added).sum::<usize>().saturating_mul(width))
}

/// The bytes that training takes for each of those: it, the optimiser's state, and the best epoch's.
pub(crate) fn bytes_to_train(config: &Config) -> usize {
    size_of::<f32>() * (2 + config.embedding_optimizer.state_names().len())
}

impl<'a> Input<'a> {
    /// An input to train; or with `trained`, one that is about to be loaded from there.
    pub fn new(
        worker: &'a Worker,
        config: &Config,
        (init, output): (&Init, Output),
        trained: Option<&Checkpoint>,
    ) -> Result<Self> {
        let (data, store) = (worker.data(), worker.pipeline.store.as_ref());
        let plain = store.map(|store| store.width()).or(plain_width(data, config));
        if let Some(width) =
            plain.filter(|_| !config.label_inputs && (store.is_some() || !worker.sharding.features))
        {
            return Ok(Self { worker, sources: Vec::new(), labels: None, on_device: None, width });
        }
        if let Some((part, _)) = worker.pipeline.parts().next() {
            let why = "needs features of one width for every node, unsharded and not learned";
            return Err(TrainError::Contradiction(format!("{part} {why}; leave it out")));
        }
        let (width, values) = sizes(data, config, output);
        let bytes = values.saturating_mul(if trained.is_none() {
            bytes_to_train(config)
        } else {
            size_of::<f32>()
        });
        let remedy = "use --shard embeddings, a smaller --embedding-width or --bases, or --embedding-optimizer adagrad";
        worker.check_room(
            "the learned tables",
            bytes / if worker.sharding.embeddings { worker.group().size() } else { 1 },
            remedy,
        )?;
        let optimizer = Some(config.embedding_optimizer).filter(|_| trained.is_none());
        let source = |(index, node_type): (usize, &NodeType)| {
            let (name, key) = (
                format!("input.{index}"),
                Key::new(config.seed).of(Purpose::Table).at(index as u64),
            );

            let is_added = index >= data.node_types().len();
            let features = config.features_of(node_type).filter(|_| !is_added);
            let beside =
                features.filter(|_| architecture::of(config.model).learns_rows_beside_features());
            Ok(match features.filter(|_| beside.is_none()) {
                None if config.is_blank(node_type)
                    || (is_added && !adds_rows(config, node_type)) =>
                {
                    Source::Blank
                }
                None => {
                    let ids = config
                        .rows_by_id
                        .then(|| RowIds::new(&name, node_type, trained))
                        .transpose()?;
                    let (rows, width) = (
                        ids.as_ref().map_or(node_type.range().len(), RowIds::count),
                        width - beside.map_or(0, Features::width),
                    );
                    let bound = config.embedding_scale as f32;
                    let spec = TableSpec {
                        name: format!("{name}.rows"),
                        rows,
                        width,
                        bound,
                        key,
                        numbers: None,
                    };
                    let beside =
                        beside.map(|features| FeatureRows::new(worker, node_type, features));
                    Source::Learned(Table::new(worker, spec, optimizer)?, beside.transpose()?, ids)
                }
                Some(features) if config.sparse_input => {
                    let columns = match trained {
                        Some(checkpoint) => checkpoint.ids(&format!("{name}.columns"))?,
                        None => bag::used_columns(features)?,
                    };
                    let (rows, numbers) = (columns.len(), Some(&columns[..]));
                    let spec = TableSpec {
                        name: format!("{name}.rows"),
                        rows,
                        width,
                        bound: (6.0 / (rows + width) as f32).sqrt(),
                        key,
                        numbers,
                    };
                    Source::Bag(EmbeddingBag {
                        features: features.clone(),
                        table: Table::new(worker, spec, optimizer)?,
                        columns,
                    })
                }
                Some(features) => {
                    let weight = plain.is_none().then(|| {
                        init.sub("input").sub(index).glorot("weight", features.width(), width)
                    });
                    Source::Features(
                        FeatureRows::new(worker, node_type, features)?,
                        weight.transpose()?,
                    )
                }
            })
        };
        let rounds =
            1 + usize::from(data.node_types().iter().any(|nodes| adds_rows(config, nodes)));
        let sources = (0..rounds)
            .flat_map(|_| data.node_types())
            .enumerate()
            .map(source)
            .collect::<Result<_>>()?;
        let labels = config
            .label_inputs
            .then(|| LabelInput::new(worker, init, width, trained))
            .transpose()?;
        let input = Self { worker, sources, labels, on_device: None, width };
        Ok(Self { on_device: input.move_to_device()?, ..input })
    }

    /// Whether the GPU can make the input for nodes that only it knows.
    pub fn is_on_device(&self) -> bool {
        self.on_device.is_some()
    }

    /// Each node's values in the bags on the device, if there are any.
    pub fn nonzeros(&self) -> Option<&Nonzeros> {
        self.on_device.as_ref()?.nonzeros.as_ref()
    }

    pub fn has_tables(&self) -> bool {
        self.tables().next().is_some()
    }

    /// Whether the loader fetches the input, so that there is nothing to do here.
    pub fn is_loaded(&self) -> bool {
        self.sources.is_empty()
    }

    /// A row for each of `nodes`, zeros for padding; and what was read of each learned table.
    pub fn rows(&self, pass: &Pass, nodes: &[NodeId]) -> Result<(Tensor, Vec<Lookup>)> {
        self.sum_of_sources(pass, nodes, true)
    }

    /// The same, in which the features count only if it `has_features`.
    fn sum_of_sources(
        &self,
        pass: &Pass,
        nodes: &[NodeId],
        has_features: bool,
    ) -> Result<(Tensor, Vec<Lookup>)> {
        let (mut lookups, mut x) = (Vec::new(), None::<Tensor>);
        for sources in self.sources.chunks(self.worker.data().node_types().len()) {
            let part = self.rows_from((sources, has_features), pass, nodes, &mut lookups)?;
            x = Some(x.map_or(Ok(part.shallow_clone()), |x| x.f_add(&part))?);
        }
        let x = x.ok_or(TrainError::Missing("input of its own"))?;
        let ids = || self.worker.upload(Tensor::f_from_slice::<i32>(bytemuck::cast_slice(nodes))?);
        Ok((self.with_labels(pass, x, ids)?, lookups))
    }

    /// What one of `sources` for each type gives for `nodes`.
    fn rows_from(
        &self,
        (sources, has_features): (&[Source], bool),
        pass: &Pass,
        nodes: &[NodeId],
        lookups: &mut Vec<Lookup>,
    ) -> Result<Tensor> {
        let (worker, data) = (self.worker, self.worker.data());
        let is_real = |node: &&NodeId| node.index() < data.graph().node_count();
        let mut by_type = vec![Vec::new(); sources.len()];
        for &node in nodes.iter().filter(is_real) {
            let index = data.type_of(node);
            by_type[index].push((node.index() - data.node_types()[index].range().start) as u32);
        }
        // Each type gives a matrix, and where in all of them together each of its nodes is.
        let (mut parts, mut places, mut first) = (Vec::new(), Vec::new(), 0);
        for (source, rows) in sources.iter().zip(&by_type) {
            let mut positions = Vec::from_iter(0..rows.len() as u32);
            let part = match source {
                Source::Blank => self.zeros(rows.len())?,
                Source::Features(..) | Source::Bag(_) if !has_features => self.zeros(rows.len())?,
                Source::Features(table, None) => table.fetch(worker, rows)?,
                Source::Features(table, Some(weight)) => {
                    ops::dense(pass, &table.fetch(worker, rows)?, weight, None, &Epilogue::none())?
                }
                Source::Bag(bag) => {
                    let (part, lookup) = bag.project(worker, pass, (&bag.features, rows))?;
                    lookups.push(lookup);
                    part
                }
                Source::Learned(table, beside, ids) => {
                    let found = ids.as_ref().and_then(|ids| ids.rows.as_ref());
                    let found =
                        found.map(|all| Vec::from_iter(rows.iter().map(|&row| all[row as usize])));
                    let mut wanted;
                    (wanted, positions) = distinct(found.as_ref().unwrap_or(rows));
                    let has_new = wanted.pop_if(|row| *row == NEW).is_some();
                    let features =
                        beside.as_ref().map(|table| table.fetch(worker, &wanted)).transpose()?;
                    lookups.push(table.look_up(worker, wanted)?);
                    let mut learned = lookups[lookups.len() - 1].values.shallow_clone();
                    if has_new {
                        learned = learned.f_constant_pad_nd([0, 0, 0, 1])?;
                    }
                    features.map_or(Ok(learned.shallow_clone()), |features| {
                        Tensor::f_cat(&[learned, features], 1)
                    })?
                }
            };
            places.push(positions.into_iter().map(move |position| first + position));
            first += part.size()[0] as u32;
            parts.push(part);
        }
        let place =
            |node| Some(node).filter(is_real).and_then(|&node| places[data.type_of(node)].next());
        let order = Vec::from_iter(nodes.iter().map(place).map(|place| place.unwrap_or(first)));
        if order.contains(&first) {
            parts.push(Tensor::f_zeros([1, self.width as i64], (parts[0].kind(), pass.device()))?);
        }
        let all = if parts.len() == 1 { parts.swap_remove(0) } else { Tensor::f_cat(&parts, 0)? };
        let is_in_order = order.iter().copied().eq(0..all.size()[0] as u32);
        Ok(if is_in_order { all } else { all.f_index_select(0, &worker.indices(&order)?)? })
    }

    /// `x` and what the labels of its `nodes` add, if they are inputs.
    fn with_labels(
        &self,
        pass: &Pass,
        x: Tensor,
        nodes: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        let Some(labels) = &self.labels else { return Ok(x) };
        Ok(x.f_add(&labels.project(pass, &nodes()?)?)?)
    }

    /// If labels are inputs, shows all but those of `hidden` from now on.
    pub fn hide_labels(&self, hidden: &[NodeId]) -> Result<()> {
        self.labels.iter().try_for_each(|labels| labels.hide(self.worker, hidden))
    }

    fn tables(&self) -> impl Iterator<Item = &Table> {
        self.sources.iter().filter_map(|source| match source {
            Source::Bag(EmbeddingBag { table, .. }) | Source::Learned(table, ..) => Some(table),
            Source::Features(..) | Source::Blank => None,
        })
    }

    /// From the `gradients` of the values of `lookups`, that of each table.
    pub fn gradients(
        &self,
        pass: &Pass,
        lookups: Vec<Lookup>,
        gradients: Vec<Tensor>,
    ) -> Result<Vec<TableGradient>> {
        (self.tables().zip(lookups).zip(gradients))
            .map(|((table, lookup), gradient)| {
                table.gradient(self.worker, pass, lookup.read, gradient)
            })
            .collect()
    }

    /// Moves the rows of each table that were looked up, along their gradients.
    pub fn update(
        &mut self,
        pass: &Pass,
        gradients: &[TableGradient],
        step: RowStep,
    ) -> Result<()> {
        let tables = self.sources.iter_mut().filter_map(|source| match source {
            Source::Bag(EmbeddingBag { table, .. }) | Source::Learned(table, ..) => Some(table),
            Source::Features(..) | Source::Blank => None,
        });
        tables
            .zip(gradients)
            .try_for_each(|(table, gradient)| table.update(self.worker, pass, gradient, step))
    }

    /// Each table's weights, and their copy from the best epoch.
    pub fn weights_and_best(&self) -> Result<Vec<[Tensor; 2]>> {
        self.tables().filter_map(|table| table.weights_and_best().transpose()).collect()
    }

    /// Takes the learned rows that `checkpoint` has. `ids` lists the digests of whose they were, for each type of node.
    pub fn start_from(&self, checkpoint: &Checkpoint, ids: &[Vec<u64>]) -> Result<()> {
        let types = self.worker.data().node_types();
        for (index, source) in self.sources.iter().enumerate() {
            let (nodes, then) = (&types[index % types.len()], ids.get(index % types.len()));
            match source {
                Source::Learned(table, ..) => {
                    let now = nodes
                        .nodes()
                        .map(|node| id_digest(nodes, node))
                        .collect::<Result<Vec<_>>>()?;
                    table.start_from(checkpoint, [then.map_or(&[], Vec::as_slice), &now])?;
                }
                Source::Bag(bag) => {
                    let then = checkpoint.ids(&format!("input.{index}.columns"))?;
                    bag.table.start_from(checkpoint, [&then, &bag.columns])?;
                }
                Source::Features(..) | Source::Blank => {}
            }
        }
        Ok(())
    }

    /// What a checkpoint holds of the input, apart from its projections.
    pub fn stored(&self) -> Result<Vec<NamedTensor>> {
        let mut stored = Vec::from_iter(self.labels.iter().flat_map(LabelInput::stored));
        for (index, source) in self.sources.iter().enumerate() {
            if let Source::Learned(.., Some(ids)) = source {
                stored.push(ids.stored()?);
            }
            if let Source::Bag(bag) = source {
                let columns = Tensor::f_from_slice::<i32>(bytemuck::cast_slice(&bag.columns))?;
                stored.push(NamedTensor::whole(format!("input.{index}.columns"), columns).fixed());
            }
        }
        self.tables().try_for_each(|table| table.stored().map(|tensors| stored.extend(tensors)))?;
        Ok(stored)
    }
}
