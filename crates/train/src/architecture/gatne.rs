//! GATNE (Cen and others, 2019), which gives a node a vector for each relation.

use nhop_graph::{Dataset, Features};
use nhop_models::{Gatne, Model};

use super::{Architecture, ModelSpec, Output};
use crate::{Config, Result, TaskKind, TrainError};

pub(super) struct Multiplex;

impl Architecture for Multiplex {
    fn model(&self, spec: &ModelSpec) -> Result<Box<dyn Model>> {
        let Config { hidden, edge_width, node_feats, .. } = *spec.config;
        let features = node_feats.then(|| spec.inputs - hidden);
        Ok(Box::new(Gatne::new(
            spec.init,
            spec.graph.relation_count(),
            [hidden, edge_width],
            features,
        )?))
    }

    fn check(&self, config: &Config) -> Result<()> {
        if config.task == TaskKind::Walk {
            return Ok(());
        }
        Err(TrainError::Contradiction("GATNE learns only from walks".into()))
    }

    fn input_width(&self, config: &Config, data: &Dataset, _output: Output) -> usize {
        let learned = config.hidden + data.graph().relation_count() * config.edge_width;
        config.hidden
            + data.features().filter(|_| config.node_feats).map_or(learned, Features::width)
    }

    fn learns_rows_beside_features(&self) -> bool {
        true
    }
}
