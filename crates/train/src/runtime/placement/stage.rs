//! Users' own parts of the loader.

use std::fmt::Debug;
use std::sync::Arc;

use nhop_graph::Dataset;
use nhop_torch::tch::{Device, Tensor};

use crate::{Result, TrainError};

/// Where a part of the loader reads its inputs and writes its result.
///
/// A batch moves from the host to the device at most once, and nhop makes that copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// In host memory, on a loading thread.
    Host,
    /// On the rank's GPU, on the training thread.
    Device,
}

type Outcome = std::result::Result<Tensor, Box<dyn std::error::Error + Send + Sync>>;

/// A source of node features, in place of the data set's table.
pub trait FeatureStore: Debug + Send + Sync {
    /// What messages call it.
    fn name(&self) -> &str;

    /// Where it takes ids and gives rows.
    fn place(&self) -> Place;

    /// The number of features per node.
    fn width(&self) -> usize;

    /// An f32 row for each of `nodes`, a vector of i64 ids.
    fn fetch(&self, data: &Dataset, nodes: &Tensor) -> Outcome;
}

/// A step between fetching a batch's features and the model, in training and evaluation alike.
pub trait Stage: Debug + Send + Sync {
    /// What messages call it.
    fn name(&self) -> &str;

    /// Where it takes and gives features.
    fn place(&self) -> Place;

    /// New features of the same shape. Row `i` is of node `nodes[i]`, and must not depend on other
    /// rows, which differ from rank to rank.
    fn apply(&self, nodes: &Tensor, features: Tensor) -> Outcome;
}

/// A job's own store and stages, in order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pipeline {
    pub store: Option<Arc<dyn FeatureStore>>,
    pub stages: Vec<Arc<dyn Stage>>,
}

impl Pipeline {
    /// A description of each part, and its place.
    pub fn parts(&self) -> impl Iterator<Item = (String, Place)> {
        let store = self
            .store
            .iter()
            .map(|store| (format!("the feature store `{}`", store.name()), store.place()));
        store.chain(
            self.stages
                .iter()
                .map(|stage| (format!("the stage `{}`", stage.name()), stage.place())),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.store.is_none() && self.stages.is_empty()
    }

    pub fn has_part_on(&self, place: Place) -> bool {
        self.parts().any(|(_, declared)| declared == place)
    }

    /// The width of the model's input.
    pub fn width(&self, data: &Dataset) -> Option<usize> {
        self.store
            .as_ref()
            .map(|store| store.width())
            .or(data.node_types()[0].features().map(|table| table.width()))
    }

    /// Runs the parts that work at `place`, where `nodes` and any `features` so far are.
    pub fn run(
        &self,
        place: Place,
        data: &Dataset,
        nodes: &Tensor,
        mut features: Option<Tensor>,
    ) -> Result<Option<Tensor>> {
        let shape = [nodes.numel(), self.width(data).unwrap_or(0)].map(|len| len as i64);
        if let Some(store) = self.store.as_ref().filter(|store| store.place() == place) {
            features =
                Some(checked(store.name(), store.fetch(data, nodes), shape, nodes.device())?);
        }
        for stage in self.stages.iter().filter(|stage| stage.place() == place) {
            let apply = |features| {
                checked(stage.name(), stage.apply(nodes, features), shape, nodes.device())
            };
            features = features.map(apply).transpose()?;
        }
        Ok(features)
    }
}

/// Holds a part to what it declared.
fn checked(name: &str, outcome: Outcome, shape: [i64; 2], device: Device) -> Result<Tensor> {
    let failed = |cause: String| TrainError::Stage { name: name.into(), cause };
    let rows = outcome.map_err(|error| failed(error.to_string()))?;
    if rows.size() != shape || rows.device() != device {
        let (found, on) = (rows.size(), rows.device());
        return Err(failed(format!(
            "it gave {found:?} on {on:?}, not {shape:?} on {device:?} as it declared"
        )));
    }
    Ok(rows.f_to_kind(nhop_torch::tch::Kind::Float)?.f_contiguous()?)
}
