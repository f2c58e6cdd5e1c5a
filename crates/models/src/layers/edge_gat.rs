//! Attention whose scores are computed edge by edge: GATv2, and GAT on edges with features or weights.

use super::gat::Ending;
use super::{GatBuilder, Sealed, over_batch};
use crate::tch::{Kind, Tensor};
use crate::{Block, Epilogue, Init, Layer, Pass, Result, Workload, ops};

#[derive(Debug)]
enum Scoring {
    /// The vectors of the source, the destination and perhaps the edge.
    Static([Tensor; 2], Option<Tensor>),
    Dynamic {
        source_bias: Tensor,
        destination_weight: Tensor,
        destination_bias: Tensor,
        attention: Tensor,
    },
}

/// An attention layer that reads its edges. Their features enter the scores through `edge_weight`, and the softmax
/// is weighted by their weights, in which a self loop has weight 1 and no features.
#[derive(Debug)]
pub struct EdgeGat {
    settings: GatBuilder,
    weight: Tensor,
    edge_weight: Option<Tensor>,
    scoring: Scoring,
    mean_weight: Option<Tensor>,
    ending: Ending,
}

impl EdgeGat {
    /// [`Gat`](crate::Gat), with its variables, for edges with so many `features`; and if that is not 0, `edge_attention`.
    pub fn new(init: &Init, settings: GatBuilder, features: usize) -> Result<Self> {
        let vectors = |name| init.glorot(name, settings.heads, settings.width);
        let ends = [vectors("source_attention")?, vectors("destination_attention")?];
        let of_edges = (features > 0).then(|| vectors("edge_attention")).transpose()?;
        Self::with(init, settings, features, Scoring::Static(ends, of_edges))
    }

    /// GATv2 (Brody, Alon and Yahav, 2022), in which a node's ranking of its neighbours depends on that node. Its
    /// variables are `weight`, `source_bias`, `destination_weight`, `destination_bias`, `attention` and `bias`.
    pub fn v2(init: &Init, settings: GatBuilder, features: usize) -> Result<Self> {
        let GatBuilder { inputs, heads, width, .. } = settings;
        let scoring = Scoring::Dynamic {
            source_bias: init.zeros("source_bias", heads * width)?,
            destination_weight: init.glorot("destination_weight", inputs, heads * width)?,
            destination_bias: init.zeros("destination_bias", heads * width)?,
            attention: init.glorot("attention", heads, width)?,
        };
        Self::with(init, settings, features, scoring)
    }

    fn with(init: &Init, settings: GatBuilder, features: usize, scoring: Scoring) -> Result<Self> {
        let columns = settings.heads * settings.width;
        Ok(Self {
            settings,
            weight: init.glorot("weight", settings.inputs, columns)?,
            edge_weight: (features > 0)
                .then(|| init.glorot("edge_weight", features, columns))
                .transpose()?,
            scoring,
            mean_weight: None,
            ending: settings.ending(init)?,
        })
    }

    /// Adds to each output the mean of its edges' features times `edge_mean_weight`. Without that, features only say
    /// which neighbours count, and a node cannot tell what all its edges have in common.
    pub fn adding_edge_means(self, init: &Init) -> Result<Self> {
        let make = |weight: &Tensor| {
            init.glorot("edge_mean_weight", weight.size()[0] as usize, self.settings.widths().1)
        };
        Ok(Self { mean_weight: self.edge_weight.as_ref().map(make).transpose()?, ..self })
    }

    fn by_head(&self, matrix: &Tensor) -> Result<Tensor> {
        Ok(matrix.f_unflatten(1, [self.settings.heads as i64, self.settings.width as i64])?)
    }

    /// `weight` with each head's `vectors` folded into it.
    fn folded(&self, weight: &Tensor, vectors: &Tensor) -> Result<Tensor> {
        Ok(self.by_head(weight)?.f_mul(vectors)?.f_sum_dim_intlist(2, false, Kind::Float)?)
    }

    /// The scores, from what [`project`](Layer::project) gives.
    fn scores(&self, pass: &Pass, block: &Block, projected: &[Tensor]) -> Result<Tensor> {
        let (own, none) = (block.own_rows(&projected[1])?, &Epilogue::none());
        let scores = match &self.scoring {
            Scoring::Static([_, as_destination], of_edges) => {
                let own = ops::dense(
                    pass,
                    &own,
                    &self.folded(&self.weight, as_destination)?,
                    None,
                    none,
                )?;
                let of_edges = self.edge_weight.as_ref().zip(of_edges.as_ref());
                let weight =
                    of_edges.map(|(weight, vectors)| self.folded(weight, vectors)).transpose()?;
                let ones =
                    Tensor::f_ones([self.settings.heads as i64, 1], (Kind::Float, pass.device()))?;
                ops::edge_scores(pass, block, [&projected[2], &own], weight.as_ref(), &ones)?
            }
            Scoring::Dynamic { destination_weight, destination_bias, attention, .. } => {
                let own = ops::dense(pass, &own, destination_weight, Some(destination_bias), none)?;
                ops::edge_scores(
                    pass,
                    block,
                    [&projected[0], &own],
                    self.edge_weight.as_ref(),
                    attention,
                )?
            }
        };
        let Some(weights) = &block.edge_weights else { return Ok(scores) };
        let logarithms =
            weights.f_log()?.f_constant_pad_nd([0, block.destination_count() as i64])?;
        Ok(scores.f_add(&logarithms.f_unsqueeze(1)?)?)
    }
}

impl Layer for EdgeGat {
    fn forward(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        if x.dim() == 3 {
            return over_batch(pass, block, x, epilogue, |block, x| {
                self.forward(pass, block, x, &Epilogue::none())
            });
        }
        self.combine(pass, block, &self.project(pass, &block.nodes, x)?, epilogue)
    }

    fn never_writes_input(&self, _: Sealed) -> bool {
        true
    }

    fn is_replayable(&self) -> bool {
        true
    }

    /// Always, so that each source is multiplied once.
    fn should_project(&self, _: Workload) -> bool {
        true
    }

    /// What neighbours send, `x` itself, and for GAT each row's scores as a source.
    fn project(&self, pass: &Pass, _: &Tensor, x: &Tensor) -> Result<Vec<Tensor>> {
        let times = |weight: &Tensor, bias| ops::dense(pass, x, weight, bias, &Epilogue::none());
        Ok(match &self.scoring {
            Scoring::Static([as_source, _], _) => vec![
                times(&self.weight, None)?,
                x.shallow_clone(),
                times(&self.folded(&self.weight, as_source)?, None)?,
            ],
            Scoring::Dynamic { source_bias, .. } => {
                vec![times(&self.weight, Some(source_bias))?, x.shallow_clone()]
            }
        })
    }

    fn combine(
        &self,
        pass: &Pass,
        block: &Block,
        projected: &[Tensor],
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        let (scores, how) =
            (self.scores(pass, block, projected)?, self.settings.attention(pass, block)?);
        let mut summed = ops::attention(pass, block, &projected[0], &scores, &how.by_edge(true))?;
        if self.settings.average {
            summed = self.by_head(&summed)?.f_mean_dim(1, false, None)?;
        }
        if let Some(weight) = &self.mean_weight {
            let mut features = ops::edge_features(block, weight.size()[0])?.shallow_clone();
            if let Some(weights) = &block.edge_weights {
                features = features.f_mul(&weights.f_unsqueeze(1)?)?;
            }
            let factors = ops::mean_factors(pass, block)?.f_unsqueeze(1)?;
            let means = ops::sum_over_edges(pass, block, &features)?.f_mul(&factors)?;
            summed = summed.f_add(&ops::dense(pass, &means, weight, None, &Epilogue::none())?)?;
        }
        self.ending.apply(pass, block, Some(&projected[1]), summed, epilogue)
    }
}
