//! Features that the training thread reads itself: from this host, or from the rank that owns them.

use nhop_graph::{Features, NodeType, Storage};
use nhop_torch::tch::{Kind, Tensor};

use crate::runtime::placement::hottest;
use crate::runtime::{Route, Shard, distinct, read_rows};
use crate::{Result, Worker};

/// Unless `--cache-size` says otherwise, each rank keeps one in this many rows of a sharded table.
const CACHED_SHARE: usize = 50;

#[derive(Debug)]
pub(super) struct FeatureRows {
    table: Features,
    shard: Shard,
    /// On a GPU, this rank's share of a dense table, in its stored precision.
    on_gpu: Option<Tensor>,
    /// The rows that are most often needed, ascending, and their values.
    cache: Option<(Vec<u32>, Tensor)>,
}

impl FeatureRows {
    pub fn new(worker: &Worker, node_type: &NodeType, table: &Features) -> Result<Self> {
        let shard = Shard::new(worker, table.rows(), worker.sharding.features);
        let mut rows = Self { table: table.clone(), shard, on_gpu: None, cache: None };
        if !rows.shard.is_sharded {
            return Ok(rows);
        }
        // A share that would take half the GPU's free memory stays on the host.
        let most = if worker.gpu().is_some() && worker.sharding.may_upload {
            worker.room()? / 2 * worker.group().size()
        } else {
            0
        };
        if let Some(bytes) = table.bytes().filter(|bytes| bytes.len() < most) {
            let (row, share) = (bytes.len() / table.rows().max(1), &rows.shard.held);
            let share = &bytes[share.start * row..share.end * row];

            let kind = match table.storage() {
                Storage::F16 => Kind::Half,
                Storage::Bf16 => Kind::BFloat16,
                _ => Kind::Float,
            };
            // SAFETY: the tensor is only read, and the rows start where a value of `kind` does.
            let view = unsafe {
                nhop_torch::borrowed_tensor(
                    bytes.clone(),
                    share.as_ptr().expose_provenance(),
                    share.len(),
                    kind,
                    nhop_torch::tch::Device::Cpu,
                )
            }?;
            rows.on_gpu = Some(
                view.f_view([rows.shard.held.len() as i64, table.width() as i64])?
                    .f_to_device(worker.device())?,
            );
        }
        let all_rows = worker
            .data()
            .node_types()
            .iter()
            .filter_map(NodeType::features)
            .map(|table| table.rows() * table.width() * 4);
        let share_of = |bytes: usize| {
            (bytes as f64 / all_rows.sum::<usize>() as f64 * table.rows() as f64) as usize
        };
        let count = worker.sharding.cache_bytes.map_or(table.rows() / CACHED_SHARE, share_of);
        worker.check_room(
            "the cache of features",
            count.min(table.rows()) * table.width() * 4,
            "lower --cache-size",
        )?;
        let mut hot = hottest(worker.data().training_graph(), node_type.range(), count)?;
        hot.sort_unstable();
        let values = rows.fetch(worker, &hot)?;
        Ok(Self { cache: Some((hot, values)), ..rows })
    }

    fn read(&self, worker: &Worker, rows: &[u32]) -> Result<Tensor> {
        if let Some(on_gpu) = &self.on_gpu {
            return Ok(on_gpu.f_index_select(0, &worker.indices(rows)?)?.f_to_kind(Kind::Float)?);
        }
        let place = |index: usize| (&self.table, self.shard.held.start + rows[index] as usize);
        let mut outcome = Ok(());
        let fill =
            |out: &mut [f32]| outcome = read_rows(rows.len(), place, worker.streams_features, out);
        // SAFETY: every row is written, or the matrix is dropped unread.
        let values = unsafe { nhop_torch::overwrite_matrix(rows.len(), self.table.width(), fill) }?;
        outcome.and_then(|()| worker.upload(values))
    }

    /// The features in `rows`, in f32 on the computing device. All ranks must call it.
    pub fn fetch(&self, worker: &Worker, rows: &[u32]) -> Result<Tensor> {
        if !self.shard.is_sharded {
            return self.read(worker, rows);
        }
        let hot = self.cache.as_ref().map_or(&[][..], |(hot, _)| hot);
        let (mut hits, mut misses) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
        for (position, &row) in (0..).zip(rows) {
            let (list, source) =
                hot.binary_search(&row).map_or((&mut misses, row), |slot| (&mut hits, slot as u32));
            list[0].push(position);
            list[1].push(source);
        }
        let wanted;
        (wanted, misses[1]) = distinct(&misses[1]);
        let route = Route::new(worker, &self.shard, &wanted)?;
        let fetched = route.to_askers(worker, &self.read(worker, &route.named)?)?;
        let mut values = Tensor::f_empty(
            [rows.len() as i64, self.table.width() as i64],
            (Kind::Float, worker.device()),
        )?;
        for ([positions, sources], from) in [(misses, &fetched)]
            .into_iter()
            .chain(self.cache.as_ref().map(|cache| (hits, &cache.1)))
        {
            let _ = values.f_index_copy_(
                0,
                &worker.indices(&positions)?,
                &from.f_index_select(0, &worker.indices(&sources)?)?,
            )?;
        }
        Ok(values)
    }
}
