//! The first layer's mean over all neighbours, where no step changes it.

use nhop_models::{NeighborMean, Network};
use nhop_sampler::Sampling;

use super::Gnn;
use crate::Result;
use crate::infer::{Keep, Subject, infer};
use crate::progress::Observer;

const MEANS: &str = "averaging the neighbours";

impl Gnn<'_> {
    /// Computes the first layer's means, if they are fixed and every rank has room for them. All ranks must call it.
    pub fn find_means(&self, watch: Observer) -> Result<()> {
        let (worker, graph) = (self.worker, self.worker.data().graph());
        if !self.has_fixed_means || self.means.get().is_some() {
            return Ok(());
        }
        let bytes = graph.node_count() * self.input.width * size_of::<f32>();
        if worker.gpu().is_some() && worker.group().any(bytes > worker.room()? / 2)? {
            return Ok(());
        }
        let network = Network::new(vec![Box::new(NeighborMean)]);
        let subject = Subject {
            input: &self.input,
            network: &network,
            graphs: std::slice::from_ref(graph),
            clusters: &self.clusters,
            means: None,
        };
        let (nodes, watch) =
            (Vec::from_iter(graph.nodes()), &mut |done, total| watch(MEANS, done, total));
        let means = infer(worker, subject, &self.config, &nodes, Keep::None, watch)?.outputs;
        let _ = self.means.set(means.f_to_device(worker.device())?);
        Ok(())
    }

    /// How training samples.
    pub fn sampling(&self) -> Sampling {
        self.means
            .get()
            .map_or_else(|| self.config.sampling(), |_| self.config.sampling_above_means())
    }
}
