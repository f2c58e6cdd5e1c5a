//! What the user asked for, and its contradictions.

use super::{Location, Pipeline, Place};
use crate::{Result, TrainError};

/// The placement flags, as given.
#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    pub gpus: Vec<usize>,
    /// Lets ranks share a GPU, which is only of use for testing NCCL with one.
    pub share_gpus: bool,
    pub mode: Option<Location>,
    pub graph: Option<Location>,
    pub features: Option<Location>,
    pub cache_bytes: Option<usize>,
    pub eager: bool,
    pub sampling_threads: usize,
    pub pipeline: Pipeline,
    pub shard_embeddings: bool,
    pub shard_features: bool,
    /// The rest is known once the data is. The input is learned or projected, so the loader fetches none.
    pub has_own_input: bool,
    /// That input needs no tables of features from the job, or has the host read them.
    pub places_no_features: bool,
    /// Why only the host can read the features.
    pub host_features: Option<&'static str>,
    /// The task's batches are made on the host.
    pub host_sampling: bool,
    /// Its examples each see their own past.
    pub is_in_time: bool,
}

/// The tables that the ranks divide among them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sharding {
    pub embeddings: bool,
    pub features: bool,
    /// Whether a share of the features may be copied to a GPU.
    pub may_upload: bool,
    pub cache_bytes: Option<usize>,
}

/// A location that something asks for, and a description of that something.
pub(super) type Demand = (Location, String);

fn refuse<T>(first: &str, second: &str, why: &str, remedy: &str) -> Result<T> {
    Err(TrainError::Contradiction(format!("{first} contradicts {second}: {why}; {remedy}")))
}

/// The one location that all `demands` agree on, if there are any.
fn agreed(
    demands: Vec<Demand>,
    why: impl Fn(Location) -> &'static str,
    remedy: &str,
) -> Result<Option<Demand>> {
    match demands.iter().find(|(location, _)| *location != demands[0].0) {
        Some((location, second)) => refuse(second, &demands[0].1, why(*location), remedy),
        None => Ok(demands.into_iter().next()),
    }
}

impl Request {
    pub fn sharding(&self, ranks: usize) -> Sharding {
        let features = self.shard_features && (ranks > 1 || !self.gpus.is_empty());
        let may_upload =
            self.features.or(self.mode).is_none_or(|location| location == Location::Device);
        Sharding {
            embeddings: self.shard_embeddings,
            features,
            may_upload,
            cache_bytes: self.cache_bytes,
        }
    }

    /// Finds every contradiction. Needs neither the data nor a GPU.
    pub fn check(&self, ranks: Option<usize>) -> Result<()> {
        let list = self.gpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        let repeated =
            (0..self.gpus.len()).find(|&index| self.gpus[..index].contains(&self.gpus[index]));
        if let Some(index) = repeated.filter(|_| !self.share_gpus) {
            let gpu = self.gpus[index];
            return Err(TrainError::Contradiction(format!(
                "--gpu {list} names GPU {gpu} twice; name each GPU once"
            )));
        }
        if let Some(ranks) =
            ranks.filter(|&ranks| !self.gpus.is_empty() && ranks != self.gpus.len())
        {
            let (first, second) = (format!("--ranks {ranks}"), format!("--gpu {list}"));
            return refuse(&first, &second, "there is one rank for each GPU", "leave out --ranks");
        }
        if self.gpus.is_empty() {
            return self.check_without_gpu();
        }
        let parts: Vec<_> = self.pipeline.parts().collect();
        if let Some([(first, _), (second, _)]) =
            parts.array_windows().find(|[a, b]| (a.1, b.1) == (Place::Device, Place::Host))
        {
            let why = "it reads on the host what the other has written on the GPU";
            return refuse(second, first, why, "put the host's stages first");
        }
        self.demands().map(drop)
    }

    fn check_without_gpu(&self) -> Result<()> {
        let off_host = |flag: &str, location: Option<Location>| {
            location
                .filter(|&location| location != Location::Host)
                .map(|location| format!("{flag} {location}"))
        };
        let needs = [
            self.mode.map(|mode| format!("--mode {}", mode.mode())),
            off_host("--graph-device", self.graph),
            off_host("--data-device", self.features),
            self.cache_bytes.filter(|_| !self.shard_features).map(|_| "--cache-size".into()),
            self.pipeline.parts().find(|(_, place)| *place == Place::Device).map(|(name, _)| name),
        ];
        match needs.into_iter().flatten().next() {
            Some(what) => Err(TrainError::Contradiction(format!(
                "{what} needs a GPU; add --gpu 0, or leave it out"
            ))),
            None => Ok(()),
        }
    }

    /// Where the graph and the features must be, if anything says so.
    pub(super) fn demands(&self) -> Result<[Option<Demand>; 2]> {
        let stated = |flag: &str, location: Option<Location>| {
            let mode = self.mode.map(|mode| (mode, format!("--mode {}", mode.mode())));
            mode.into_iter()
                .chain(location.map(|location| (location, format!("{flag} {location}"))))
                .collect::<Vec<_>>()
        };
        let (mut graph, mut features) =
            (stated("--graph-device", self.graph), stated("--data-device", self.features));
        let on_host = self
            .pipeline
            .parts()
            .find(|(_, place)| *place == Place::Host)
            .map(|(name, _)| (Location::Host, name));

        if let Some(store) = &self.pipeline.store {
            let flag =
                self.features.map(|_| "--data-device").or(self.cache_bytes.map(|_| "--cache-size"));
            if let Some(flag) = flag {
                let why = "that store takes the place of the feature table";
                return refuse(
                    flag,
                    &format!("the feature store `{}`", store.name()),
                    why,
                    "leave the flag out",
                );
            }
            features.clear();
        } else if self.has_own_input && self.cache_bytes.is_some() && !self.shard_features {
            let (input, why) = ("an input that is learned or projected", "its rows are not cached");
            return refuse("--cache-size", input, why, "add --shard features, or leave it out");
        } else if self.places_no_features || self.shard_features {
            let is_off_host = self.features.is_some_and(|location| location != Location::Host);
            if is_off_host && !self.shard_features {
                let (input, why) = ("this run's input", "it reads no table of features from there");
                return refuse(
                    "--data-device",
                    input,
                    why,
                    "add --shard features, or leave it out",
                );
            }
            features.clear();
        } else {
            features.extend(on_host.clone());
            features.extend(
                self.host_features.map(|what| (Location::Host, format!("a data set with {what}"))),
            );
            features.extend(self.cache_bytes.map(|_| (Location::Pinned, "--cache-size".into())));
        }
        let why = |location| match location {
            Location::Host => "it needs the features in host memory",
            Location::Pinned => "it needs features that are pinned in host memory",
            Location::Device => "it needs the features on the GPU",
        };
        let features = agreed(features, why, "leave out one of them")?;

        // Nodes that the GPU samples never return to the host.
        graph.extend(
            on_host.or(features.clone().filter(|(location, _)| *location == Location::Host)),
        );
        graph.extend(
            self.host_sampling.then(|| (Location::Host, "a task that samples on the host".into())),
        );
        if let Some((_, flag)) =
            graph.iter().find(|(at, _)| self.is_in_time && *at == Location::Pinned)
        {
            let why = "its searches would each cross the bus many times";
            return refuse(flag, "a run in time", why, "use --mode cuda-cuda or --mode cpu-cuda");
        }
        if self.sampling_threads > 0 {
            graph.push((Location::Host, format!("--num-workers {}", self.sampling_threads)));
        }
        let why = |location| match location {
            Location::Host => "it needs CPU threads to sample, but the other has the GPU sample",
            _ => "they put the graph in different places",
        };
        Ok([agreed(graph, why, "leave out one of them, or use --mode cpu-cuda")?, features])
    }
}
