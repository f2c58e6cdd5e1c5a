//! Choosing the fastest placement that fits.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Location::{self, Device, Host, Pinned};
use super::Request;
use crate::{Result, TrainError};

/// What a run needs of a GPU's memory, in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub nodes: usize,
    pub graph: usize,
    /// A row of features as f32; all dense ones as they are stored; and all sparse ones.
    pub row: usize,
    pub table: usize,
    pub sparse: usize,
    /// An estimate for one step.
    pub working: usize,
    /// The ring's slots, if loading threads fetch the features; and the sampler's, if it fetches them ahead.
    pub staged: usize,
    pub fetched: usize,
}

/// Where a run on GPUs keeps its data, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub(crate) graph: Location,
    /// `None` if none are used, the training thread reads them from the host, or they come from a store of the user's own.
    pub(crate) features: Option<Location>,
    pub(crate) cached_rows: usize,
    pub(crate) eager: bool,
    #[serde(default)]
    pub(crate) is_in_time: bool,
    reason: String,
}

fn gib(bytes: usize) -> String {
    format!("{:.2} GiB", bytes as f64 / f64::from(1 << 30))
}

impl Plan {
    /// Moves what is to be pinned into shared memory.
    pub(crate) fn prepare(&self, data: &mut nhop_graph::Dataset) -> Result<()> {
        if self.graph == Location::Pinned {
            data.move_graph_to_shared_memory()?;
        }
        if self.features == Some(Location::Pinned) {
            data.move_features_to_shared_memory()?;
        }
        Ok(())
    }

    /// The fastest placement that `request` allows and that fits in `free` bytes.
    pub(crate) fn choose(request: &Request, sizes: Sizes, free: usize) -> Result<Self> {
        let [graph_demand, feature_demand] = request.demands()?;
        let own_store = request.pipeline.store.is_some() || request.places_no_features;
        let cache = request.cache_bytes.map(|bytes| (bytes / sizes.row.max(1)).min(sizes.nodes));
        // The sampler's table and the cache's index each take four bytes a node.
        let needs = |(graph, features): (Location, Location), cached: usize| {
            let for_graph = [0, 4 * sizes.nodes, 4 * sizes.nodes + sizes.graph][graph as usize];
            let for_cache = if cached > 0 { cached * sizes.row + 4 * sizes.nodes } else { 0 };
            let for_features = match features {
                _ if own_store => 0,
                Host => sizes.staged,
                Pinned => for_cache + sizes.sparse + if graph == Host { 0 } else { sizes.fetched },
                Device => sizes.table + sizes.sparse,
            };
            sizes.working + for_graph + for_features
        };
        let fastest_first = [
            (Device, Device),
            (Device, Pinned),
            (Pinned, Device),
            (Pinned, Pinned),
            (Host, Device),
            (Host, Host),
            (Host, Pinned),
        ];
        let allowed: Vec<_> = (fastest_first.into_iter())
            .filter(|(graph, _)| !(request.is_in_time && *graph == Pinned))
            .filter(|(graph, _)| graph_demand.as_ref().is_none_or(|demand| demand.0 == *graph))
            .filter(|(_, features)| {
                feature_demand.as_ref().is_none_or(|demand| demand.0 == *features)
            })
            .collect();
        let mut askers: Vec<_> =
            [graph_demand, feature_demand].into_iter().flatten().map(|(_, who)| who).collect();
        askers.dedup();

        let Some(&chosen) = allowed.iter().find(|&&pair| needs(pair, cache.unwrap_or(0)) <= free)
        else {
            let least =
                allowed.iter().map(|&pair| needs(pair, cache.unwrap_or(0))).min().unwrap_or(0);
            let remedy = match [Pinned, Host]
                .into_iter()
                .skip(request.is_in_time.into())
                .find(|&both| needs((both, both), 0) <= free)
            {
                Some(_) if cache.is_some_and(|rows| rows > 0) => "lower --cache-size".into(),
                Some(both) => format!("use --mode {} instead", both.mode()),
                None => "lower --batch-size, --fanouts or --hidden".into(),
            };
            let what = if askers.is_empty() { "one step".into() } else { askers.join(" with ") };
            return Err(TrainError::DoesNotFit(format!(
                "{what} needs about {} of GPU memory, but {} are free; {remedy}",
                gib(least),
                gib(free)
            )));
        };

        // Unless told, half of what is left caches features; the rest covers errors of estimate.
        let spare = (free.saturating_sub(needs(chosen, 1)) / 2 / sizes.row.max(1)).min(sizes.nodes);
        let has_cache =
            chosen.1 == Pinned && !own_store && !request.has_own_input && sizes.table > 0;
        let cached_rows = if has_cache { cache.unwrap_or(spare) } else { 0 };
        // An input of the model's own is read by whoever samples.
        let is_placed = !(own_store || (request.has_own_input && chosen.0 == Host));
        let cause = match (askers.is_empty(), chosen == allowed[0]) {
            (false, true) => format!("as {} asks", askers.join(" with ")),
            (_, true) => "the fastest, and it fits".into(),
            (_, false) => format!(
                "the fastest that fits; the next faster needs about {}",
                gib(needs(
                    allowed[allowed.iter().take_while(|&&pair| pair != chosen).count() - 1],
                    0
                ))
            ),
        };
        let reason =
            format!("{cause} (about {} of {} free)", gib(needs(chosen, cached_rows)), gib(free));
        Ok(Self {
            graph: chosen.0,
            features: is_placed.then_some(chosen.1),
            cached_rows,
            eager: request.eager,
            is_in_time: request.is_in_time,
            reason,
        })
    }

    /// Has CPU threads read whatever was to be pinned, and stage the copies.
    pub(crate) fn without_pinning(&mut self, cause: &str) {
        if self.features == Some(Pinned) {
            (self.graph, self.features, self.cached_rows) = (Host, Some(Host), 0);
        } else if self.graph == Pinned {
            self.graph = Host;
        }
        self.reason = format!("pinning was refused ({cause}), so copies are staged");
    }

    /// Where the graph is. Unless that is [`Location::Host`], the GPU samples.
    pub fn graph(&self) -> Location {
        self.graph
    }

    /// Where the data set's features are, if they are used.
    pub fn features(&self) -> Option<Location> {
        self.features
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.features {
            Some(features) if features == self.graph => write!(f, "--mode {}", features.mode())?,
            Some(features) => write!(f, "--graph-device {} --data-device {features}", self.graph)?,
            None => write!(f, "--graph-device {}", self.graph)?,
        }
        if self.cached_rows > 0 {
            write!(f, " with {} rows cached", self.cached_rows)?;
        }
        write!(f, ": {}", self.reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A graph of 1,000 bytes and features of 4,000; the two indices take 40 each.
    const SIZES: Sizes = Sizes {
        nodes: 10,
        graph: 1000,
        row: 400,
        table: 4000,
        sparse: 0,
        working: 100,
        staged: 20,
        fetched: 0,
    };

    fn choose(request: Request, free: usize) -> Result<(Location, Location, usize), String> {
        let plan = Plan::choose(&request, SIZES, free).map_err(|error| error.to_string())?;
        Ok((plan.graph, plan.features.unwrap(), plan.cached_rows))
    }

    #[test]
    fn the_default_is_the_fastest_that_fits() {
        let default = |free| choose(Request::default(), free);
        assert_eq!(default(5140), Ok((Device, Device, 0)));
        assert_eq!(default(5139), Ok((Device, Pinned, 4)));
        assert_eq!(default(1139), Ok((Pinned, Pinned, 0)));
        assert_eq!(default(139), Ok((Host, Host, 0)));
        assert_eq!(default(119), Ok((Host, Pinned, 0)));
        assert!(default(99).unwrap_err().ends_with("lower --batch-size, --fanouts or --hidden"));
    }

    #[test]
    fn sampling_threads_keep_the_graph_on_the_host() {
        let with_workers =
            |free| choose(Request { sampling_threads: 2, ..Request::default() }, free);
        assert_eq!(
            (with_workers(9000), with_workers(2000)),
            (Ok((Host, Device, 0)), Ok((Host, Host, 0)))
        );
    }

    #[test]
    fn a_request_that_cannot_fit_names_one_that_does() {
        let refusal =
            choose(Request { mode: Some(Device), ..Request::default() }, 2000).unwrap_err();
        assert!(
            refusal.starts_with("--mode cuda-cuda needs")
                && refusal.ends_with("use --mode pinned-cuda instead")
        );
        let cached = |free| choose(Request { cache_bytes: Some(1300), ..Request::default() }, free);
        assert_eq!(cached(9000), Ok((Device, Pinned, 3)));
        assert!(cached(1000).unwrap_err().ends_with("lower --cache-size"));
    }
}
