//! LightGCN (He and others, 2020), and plain rows, which are LightGCN without hops.

use nhop_graph::Dataset;
use nhop_models::{LightGcn, Model, NormKind};
use nhop_sampler::Fanout;

use super::{Architecture, EdgeSupport, ModelSpec, Output};
use crate::{Config, ModelKind, Result, TaskKind, TrainError};

pub(super) struct WithoutWeights;

impl Architecture for WithoutWeights {
    fn model(&self, ModelSpec { config, .. }: &ModelSpec) -> Result<Box<dyn Model>> {
        let hops = if config.model == ModelKind::Rows { 0 } else { config.fanouts.len() };
        Ok(Box::new(LightGcn::new(hops).input_dropout(config.input_dropout)))
    }

    fn check(&self, config: &Config) -> Result<()> {
        let has_parts = config.norm != NormKind::None
            || config.residual
            || config.head_layers + config.feed_forward > 0;
        let refusals = [
            (config.task != TaskKind::Link || config.is_timed(), "are for --task link"),
            (
                has_parts,
                "have no weights, so leave out --norm, --residual, --feed-forward and --head-layers",
            ),
            (
                ![0, config.hidden].contains(&config.embedding_width),
                "keep their input's width, so give only --hidden",
            ),
            (
                !config.rows_by_id && !config.sparse_input && !config.input_projection,
                "need --rows-by-id or --input-projection",
            ),
        ];
        if let Some((_, problem)) = refusals.into_iter().find(|refusal| refusal.0) {
            return Err(TrainError::Contradiction(format!(
                "--model lightgcn and --model rows {problem}"
            )));
        }
        if config.model == ModelKind::Rows && config.fanouts != [Fanout::AtMost(0)] {
            let problem = "--model rows reads no neighbours; leave out --fanouts and --num-layers, or choose another model";
            return Err(TrainError::Contradiction(problem.into()));
        }
        Ok(())
    }

    fn edge_support(&self, config: &Config) -> EdgeSupport {
        EdgeSupport { weights: config.model == ModelKind::LightGcn, ..EdgeSupport::default() }
    }

    fn defaults(&self, config: Config, _data: &Dataset) -> Config {
        let fanouts =
            if config.model == ModelKind::Rows { vec![Fanout::AtMost(0)] } else { config.fanouts };
        Config {
            fanouts,
            rows_by_id: true,
            input_projection: !config.sparse_input,
            hide_links: false,
            ..config
        }
    }

    fn input_width(&self, config: &Config, _data: &Dataset, _output: Output) -> usize {
        config.hidden
    }
}
