//! From a job's request and the size of its data to a plan for its GPUs.

use nhop_cuda::Gpu;
use nhop_graph::Dataset;

use super::host_room::check_host_room;
use super::sizes::sizes;
use crate::data::input;
use crate::runtime::memory;
use crate::{Config, Job, Plan, Result, Worker};

impl Job {
    /// Places `data` for the GPU with the least room, and moves what is to be pinned into shared
    /// memory. `None` for a job on the CPU.
    pub(crate) fn place(
        &self,
        data: &mut Dataset,
        config: Option<&Config>,
    ) -> Result<Option<Plan>> {
        let ranks = self.total_ranks.unwrap_or(self.rank_count());
        if let Some(config) = config {
            let room = memory::limit() / self.rank_count();
            check_host_room(data, config, (ranks, room), self.request.gpus.is_empty())?;
        }
        let free = self.request.gpus.iter().map(|&gpu| Ok(Gpu::open(gpu)?.info()?.free_bytes));
        let Some(free) = free.collect::<Result<Vec<_>>>()?.into_iter().min() else {
            return Ok(None);
        };
        let loaders = Some(self.request.sampling_threads).filter(|&threads| threads > 0);
        let loaders = loaders.unwrap_or(Worker::threads_feeding_a_gpu(self.thread_count()));
        let (mut request, usual) = (self.request.clone(), Config::default());
        let plain = input::plain_width(data, config.unwrap_or(&usual));
        let (config_or_usual, streams) = (config.unwrap_or(&usual), Self::streams_features(data));
        let mut tables =
            data.node_types().iter().filter_map(|node_type| config_or_usual.features_of(node_type));
        let task = config_or_usual.built_in_task();
        request.has_own_input = plain.is_none();
        request.host_sampling = task.examples(config_or_usual).are_sampled_on_host();
        request.is_in_time = config.map_or(data.history().is_some(), Config::is_timed);
        let is_read_otherwise = streams || request.host_sampling || config_or_usual.sparse_input;
        request.places_no_features = request.shard_features
            || (plain.is_none() && (is_read_otherwise || tables.next().is_none()));
        request.host_features = streams.then_some("features that are larger than memory");
        let output =
            task.output(data, config_or_usual, data.labels().map_or(1, |labels| labels.outputs()));
        let (width, values) =
            config.map_or((plain.unwrap_or(0), 0), |config| input::sizes(data, config, output));
        let (width, values) =
            request.pipeline.store.as_ref().map_or((width, values), |store| (store.width(), 0));
        let mut sizes = sizes(data, width, config, [ranks, loaders])?;
        if config_or_usual.sparse_input && !request.host_sampling {
            // At most a column and a value for each of those that are dense.
            sizes.working += sizes.sparse + 2 * sizes.table;
        }
        let tables = values.saturating_mul(config.map_or(0, input::bytes_to_train));
        // Tables that cannot fit at all are refused by name once the ranks run.
        sizes.working += Some(tables / if request.shard_embeddings { ranks } else { 1 })
            .filter(|&bytes| bytes < free)
            .unwrap_or(0);
        if config_or_usual.folds > 0 || config_or_usual.refits_on(data) {
            // A fold or a cut may have a graph and features of its own.
            sizes.working += sizes.graph + sizes.table + sizes.sparse;
        }
        let plan = Plan::choose(&request, sizes, free)?;
        plan.prepare(data)?;
        Ok(Some(plan))
    }
}
