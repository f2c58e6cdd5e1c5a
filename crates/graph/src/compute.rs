//! Tables of features that are computed row by row, on disk if they are large.

use std::io::Write;
use std::path::Path;

use bytemuck::Pod;
use half::{bf16, f16};
use nhop_shm::Array;
use rayon::prelude::*;

use crate::features::Values;
use crate::{Dataset, Features, Graph, GraphError, NodeId, NodeType, SparseRows, Storage};

/// Values that are computed at a time. A table of more goes to a file.
const PART: usize = 1 << 22;

type Result<T> = std::result::Result<T, GraphError>;

fn compute<T: Pod + Send + Sync + Into<f64>>(
    [rows, width]: [usize; 2],
    folder: &Path,
    (narrow, allowed): (fn(f32) -> T, &'static str),
    fill: impl Fn(usize, &mut [f32]) -> Result<()> + Sync,
) -> Result<Array<T>> {
    let part = |first: usize, count: usize| {
        let mut values = vec![T::zeroed(); count * width];
        let row = |wide: &mut Vec<f32>, (index, out): (usize, &mut [T])| {
            fill(first + index, wide)?;
            out.iter_mut().zip(&*wide).for_each(|(out, &value)| *out = narrow(value));
            out.iter().position(|&value| !value.into().is_finite()).map_or(Ok(()), |column| {
                let what = format!("feature {column} of node {}", first + index);
                Err(GraphError::Value { what, value: wide[column].into(), allowed })
            })
        };
        let outcomes = values.par_chunks_mut(width).enumerate().map_init(|| vec![0.0; width], row);
        outcomes.find_map_first(Result::err).map_or(Ok(values), Err)
    };
    let step = PART.div_ceil(width);
    if rows <= step {
        return part(0, rows).map(Array::from);
    }
    let mut file = tempfile::tempfile_in(folder).map_err(GraphError::io(folder))?;
    for first in (0..rows).step_by(step) {
        file.write_all(bytemuck::cast_slice(&part(first, step.min(rows - first))?))
            .map_err(GraphError::io(folder))?;
    }
    Ok(Array::map(file, folder, 0, rows * width)?)
}

impl Features {
    /// A dense table of `shape`, each row of which `fill(row, out)` sets. A large one is kept in a file
    /// without a name in `folder`. A value that `storage` cannot hold is an error.
    pub fn compute(
        shape: [usize; 2],
        storage: Storage,
        folder: &Path,
        fill: impl Fn(usize, &mut [f32]) -> Result<()> + Sync,
    ) -> Result<Self> {
        GraphError::check_length("features in a row", shape[1], shape[1].max(1))?;
        let values = match storage {
            Storage::F16 => {
                let allowed = "within ±65504 to be kept as f16; use --feature-type bf16 or f32";
                Values::F16(compute(shape, folder, (f16::from_f32, allowed), fill)?)
            }
            Storage::Bf16 => {
                Values::Bf16(compute(shape, folder, (bf16::from_f32, "finite in bf16"), fill)?)
            }
            _ => Values::F32(compute(shape, folder, (|value| value, "finite"), fill)?),
        };
        Ok(Self { values, width: shape[1] })
    }

    /// A table of `count` rows that has these at `places`, and otherwise zeros, which take no time and little memory.
    ///
    /// # Panics
    /// Unless `places` ascend, are below `count`, and are one for each row.
    pub fn spread(&self, places: &[usize], count: usize) -> Result<Self> {
        fn dense<T: Pod + Send + Sync>(
            rows: &[T],
            width: usize,
            places: &[usize],
            count: usize,
        ) -> Result<Array<T>> {
            let bytes = count as u128 * (width * size_of::<T>()) as u128;
            // Not on huge pages, of which each row would have one cleared.
            let mut all = bytemuck::try_zeroed_vec(count * width)
                .map_err(|()| nhop_shm::ShmError::OutOfMemory { bytes })?;
            for (row, place) in rows.chunks(width).zip(places) {
                all[place * width..][..width].copy_from_slice(row);
            }
            Ok(all.into())
        }
        assert!(places.len() == self.rows() && places.is_sorted_by(|a, b| a < b));
        let values = match &self.values {
            Values::F32(rows) => Values::F32(dense(rows, self.width, places, count)?),
            Values::F16(rows) => Values::F16(dense(rows, self.width, places, count)?),
            Values::Bf16(rows) => Values::Bf16(dense(rows, self.width, places, count)?),
            Values::Sparse(rows) => {
                let mut offsets = Vec::with_capacity(count + 1);
                for (&place, &start) in places.iter().chain([&count]).zip(rows.offsets.iter()) {
                    offsets.resize(place + 1, start);
                }
                Values::Sparse(SparseRows { offsets: offsets.into(), ..rows.clone() })
            }
        };
        Ok(Self { values, width: self.width })
    }
}

impl Dataset {
    /// The data set with its dense features kept as `storage`. See [`Features::compute`].
    pub fn with_storage(mut self, storage: Storage, folder: &Path) -> Result<Self> {
        for table in self.node_types.iter_mut().filter_map(|node_type| node_type.features.as_mut())
        {
            if ![storage, Storage::Sparse].contains(&table.storage()) {
                *table =
                    Features::compute([table.rows(), table.width], storage, folder, |row, out| {
                        table.read(row, out)
                    })?;
            }
        }
        Ok(self)
    }

    /// Gives each type without features the mean of its neighbours' features, along edges in either
    /// direction: first the types next to one that has some, then those next to them, and so on.
    /// A node without such neighbours gets zeros. See [`Features::compute`].
    pub fn with_mean_features(mut self, folder: &Path) -> Result<Self> {
        let lacks = |node_type: &NodeType| node_type.features.is_none();
        if !self.node_types.iter().any(lacks) {
            return Ok(self);
        }
        let graph = if self.graph.has_reverse_relations() {
            self.graph.clone()
        } else {
            self.graph.undirected()?
        };
        loop {
            let mut made = Vec::new();
            for (index, node_type) in
                self.node_types.iter().enumerate().filter(|(_, node_type)| lacks(node_type))
            {
                made.extend(
                    self.mean_of_neighbors(&graph, node_type, folder)?.map(|table| (index, table)),
                );
            }
            if made.is_empty() {
                return Ok(self);
            }
            made.into_iter()
                .for_each(|(index, table)| self.node_types[index].features = Some(table));
        }
    }

    /// The means for `node_type`, over the neighbours whose features are as wide as the first ones found.
    fn mean_of_neighbors(
        &self,
        graph: &Graph,
        node_type: &NodeType,
        folder: &Path,
    ) -> Result<Option<Features>> {
        let row_of = |node: &NodeId| {
            let theirs = &self.node_types[self.type_of(*node)];
            Some((theirs.features()?, node.index() - theirs.first))
        };
        let first = node_type.nodes().find_map(|node| {
            graph.in_neighbors(node).map(|all| all.iter().find_map(row_of)).transpose()
        });
        let Some((like, _)) = first.transpose()? else { return Ok(None) };
        let mean = |row: usize, out: &mut [f32]| {
            let neighbors = graph.in_neighbors(NodeId::new((node_type.first + row) as u32))?;
            let rows =
                neighbors.iter().filter_map(row_of).filter(|(table, _)| table.width == like.width);
            let (mut sums, count) = (vec![0.0; like.width], rows.clone().count().max(1));
            rows.clone().for_each(|(table, row)| table.read_ahead(row));
            for (table, row) in rows {
                table.read(row, out)?;
                sums.iter_mut().zip(&*out).for_each(|(sum, &value)| *sum += f64::from(value));
            }
            out.iter_mut().zip(sums).for_each(|(out, sum)| *out = (sum / count as f64) as f32);
            Ok(())
        };
        Features::compute([node_type.count, like.width], like.storage(), folder, mean).map(Some)
    }
}
