//! What a job hands to each rank.

use nhop_graph::{Dataset, SharedDataset};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Config, Plan, Result, TrainError};

/// What a job's preparation hands to every rank beside the data.
pub trait Settings: Serialize + DeserializeOwned {
    /// The training that will be done, which says whether to hide edges from it and how
    /// much of a GPU's memory it needs.
    fn config(&self) -> Option<&Config> {
        None
    }

    /// What the hosts of a job must agree on: the training's settings if there are any, and else everything.
    fn terms(&self) -> serde_json::Result<Value> {
        self.config().map_or_else(|| serde_json::to_value(self), serde_json::to_value)
    }
}

impl Settings for () {}

impl Settings for Config {
    fn config(&self) -> Option<&Config> {
        Some(self)
    }
}

impl<T: Serialize + DeserializeOwned> Settings for (T, Config) {
    fn config(&self) -> Option<&Config> {
        Some(&self.1)
    }
}

/// What a rank starts from. `D` is the data, or a handle to it.
#[derive(Serialize, Deserialize)]
pub(crate) struct RankInput<D, S> {
    pub call_site: String,
    pub data: D,
    pub plan: Option<Plan>,
    pub settings: S,
}

impl<S: Serialize> RankInput<Dataset, S> {
    /// What other processes on this host need of them, while they live.
    pub fn share(&mut self) -> Result<Value> {
        let (call_site, plan) = (self.call_site.clone(), self.plan.clone());
        Ok(serde_json::to_value(RankInput {
            call_site,
            data: self.data.share()?,
            plan,
            settings: &self.settings,
        })?)
    }
}

impl<S> RankInput<SharedDataset, S> {
    pub fn accept(self, call_site: &str) -> Result<RankInput<Dataset, S>> {
        if self.call_site != call_site {
            return Err(TrainError::WrongJob {
                started: self.call_site,
                reached: call_site.into(),
            });
        }
        Ok(RankInput {
            data: self.data.attach()?,
            call_site: self.call_site,
            plan: self.plan,
            settings: self.settings,
        })
    }
}
