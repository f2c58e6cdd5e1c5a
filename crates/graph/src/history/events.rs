//! Edges as the rows that they came in.

use nhop_shm::Array;

use super::Clock;
use crate::{Features, GraphError, Labels, Link};

/// Links in their table's order, repeats kept, each perhaps with a time, features and a label. Cloning copies none.
#[derive(Clone, Debug, Default)]
pub struct Events {
    /// In threes.
    pub(crate) links: Array<u32>,
    pub(crate) times: Option<Array<i64>>,
    pub(crate) features: Option<Features>,
    pub(crate) labels: Option<Labels>,
}

impl Events {
    /// `links`, which have no times yet.
    pub fn new(links: Vec<Link>) -> Result<Self, GraphError> {
        if links.len() >= u32::MAX as usize {
            let (what, value) = ("the number of timed or labelled edges".into(), links.len());
            return Err(GraphError::Value { what, value: value as f64, allowed: "below 2^32" });
        }
        Ok(Self { links: bytemuck::cast_vec(links).into(), ..Self::default() })
    }

    /// Gives each a time.
    pub fn with_times(self, times: Vec<i64>) -> Result<Self, GraphError> {
        GraphError::check_length("times", times.len(), self.count())?;
        Ok(Self { times: Some(times.into()), ..self })
    }

    /// Gives each a row of `width` finite values. A width of 0 gives none.
    pub fn with_features(self, rows: Vec<f32>, width: usize) -> Result<Self, GraphError> {
        GraphError::check_length("edge feature values", rows.len(), self.count() * width)?;
        Ok(Self { features: (width > 0).then(|| Features::new(rows, width)).transpose()?, ..self })
    }

    /// Gives each a row of `labels`, which later examples may see.
    pub fn with_labels(self, labels: impl Into<Option<Labels>>) -> Result<Self, GraphError> {
        let labels = labels.into();
        let rows = labels.as_ref().map_or(self.count(), Labels::rows);
        GraphError::check_length("rows of the edges' labels", rows, self.count())?;
        Ok(Self { labels, ..self })
    }

    /// Their number.
    pub fn count(&self) -> usize {
        self.links.len() / 3
    }

    /// Their ends and relations.
    #[inline]
    pub fn links(&self) -> &[Link] {
        bytemuck::cast_slice(&self.links)
    }

    /// The time of number `event`; [`Clock::ALWAYS`] if they have none.
    ///
    /// # Panics
    /// If they have times, and there is no such event.
    #[inline]
    pub fn time(&self, event: usize) -> i64 {
        self.times.as_ref().map_or(Clock::ALWAYS, |all| all[event])
    }

    /// Whether they have times.
    pub fn are_timed(&self) -> bool {
        self.times.is_some()
    }

    /// Their features, if any.
    pub fn features(&self) -> Option<&Features> {
        self.features.as_ref()
    }

    /// Their labels, if any. An event's number stands where a node's otherwise does.
    pub fn labels(&self) -> Option<&Labels> {
        self.labels.as_ref()
    }
}
