//! Before the first step, the hosts of a job compare what each has prepared.

use nhop_dist::{DistError, Group};
use nhop_graph::Dataset;
use serde_json::{Map, Value, json};

use crate::{Job, Result, Settings};

impl Job {
    /// What must be the same on all hosts, under the names that a message gives it.
    fn terms(&self, data: &Dataset, settings: &impl Settings) -> Result<Map<String, Value>> {
        let request = &self.request;
        let mut terms = Map::from_iter([
            ("the use of --gpu".into(), json!(!request.gpus.is_empty())),
            ("--shard embeddings".into(), json!(request.shard_embeddings)),
            ("--shard features".into(), json!(request.shard_features)),
            ("--mode".into(), json!([request.mode, request.graph, request.features])),
        ]);
        match settings.terms()? {
            Value::Object(all) => {
                terms.extend(all.into_iter().map(|(key, value)| (format!("--{key}"), value)))
            }
            other => terms.extend([("the job's settings".into(), other)]),
        }
        // A host of sharded features need not have the others' rows, and a huge table would take too long.
        let reads_features = !request.shard_features
            && !data
                .node_types()
                .iter()
                .filter_map(|node_type| node_type.features()?.bytes())
                .any(|bytes| bytes.len() > 1 << 34);
        terms.extend(
            data.digests(reads_features)?
                .into_iter()
                .map(|(name, digest)| (format!("the data's `{name}`"), digest.into())),
        );
        Ok(terms)
    }

    /// Only a host's first rank reads its arguments, so the others must have the same. All ranks must call it.
    pub(crate) fn compare_arguments(group: &Group) -> Result<()> {
        let arguments = Vec::from_iter(
            std::env::args_os().skip(1).map(|text| text.to_string_lossy().into_owned()),
        );
        let (rank, leader) = (group.rank(), group.local_leader());
        if group.gather(&arguments)?[leader] == arguments {
            return Ok(());
        }
        let problem = format!(
            "ranks {leader} and {rank} are one job on one host, but have different arguments; give them the same, or start a job for each"
        );
        Err(DistError::Mismatch(problem).into())
    }

    /// Refuses the first difference from rank 0. All ranks must call it, the first of each host with `prepared`.
    pub(crate) fn agree(
        &self,
        group: &Group,
        prepared: Option<(&Dataset, &impl Settings)>,
    ) -> Result<()> {
        if group.local_size() == group.size() {
            return Ok(());
        }
        let all = group
            .gather(&prepared.map(|(data, settings)| self.terms(data, settings)).transpose()?)?;
        let Some(first) = &all[0] else { return Ok(()) };
        for (rank, theirs) in
            all.iter().enumerate().filter_map(|(rank, theirs)| Some((rank, theirs.as_ref()?)))
        {
            if let Some(name) =
                first.keys().chain(theirs.keys()).find(|&name| first.get(name) != theirs.get(name))
            {
                let [theirs, first] = [theirs, first].map(|terms| {
                    terms
                        .get(name)
                        .map_or("missing".into(), |value| format!("{:.100}", value.to_string()))
                });
                let problem = format!(
                    "{name} is {theirs} on the host of rank {rank}, but {first} on that of rank 0; give all hosts the same command and data"
                );
                return Err(DistError::Mismatch(problem).into());
            }
        }
        Ok(())
    }
}
