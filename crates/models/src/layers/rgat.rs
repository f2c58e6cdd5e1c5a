//! Relational graph attention, as Hu and others (2021) use it on MAG240M.

use super::over_batch;
use crate::ops::{self, EdgeNorm};
use crate::relations::TypedEdges;
use crate::tch::{Kind, Tensor};
use crate::{Activation, BatchNorm, Block, Epilogue, Gat, GatBuilder, Init, Layer, Pass, Result};

/// The RGAT layer: a [`Gat`] over each relation's edges, summed with `skip_weight` times the
/// destination's own row, and then batch norm. Relations have no bias: the norm cancels that of one
/// which reaches all nodes, and Adam would then follow rounding errors, which differ with the ranks.
#[derive(Debug)]
pub struct RelGat {
    relations: Vec<Gat>,
    attention: GatBuilder,
    skip_weight: Tensor,
    norm: BatchNorm,
}

impl RelGat {
    /// A layer over `relations` relations, the attention of each of which `attention` describes.
    pub fn new(init: &Init, relations: usize, attention: GatBuilder) -> Result<Self> {
        let one = |relation: usize| {
            attention.for_relation(relation).build(&init.sub("relations").sub(relation))
        };
        let (inputs, outputs) = attention.widths();
        Ok(Self {
            relations: (0..relations).map(one).collect::<Result<_>>()?,
            attention,
            skip_weight: init.glorot("skip_weight", inputs, outputs)?,
            norm: BatchNorm::new(&init.sub("norm"), outputs)?,
        })
    }

    /// `sum` plus each relation's attention, with the edges grouped by the host.
    fn add_one_by_one(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        sum: Tensor,
    ) -> Result<Tensor> {
        let (segments, host) = (
            TypedEdges::of(block, self.relations.len(), &EdgeNorm::Sum, false)?.segments(),
            block.to_host()?,
        );
        let mut parts = Vec::new();
        for (relation, range) in &segments.relations {
            let (rows, ends) =
                (&segments.rows[range.clone()], &segments.offsets[range.start..=range.end]);
            let offsets = Vec::from_iter(ends.iter().map(|end| end - ends[0]));
            let sources = &segments.columns[ends[0] as usize..ends[rows.len()] as usize];
            let [own_rows, nodes] = [&host.own_rows, &host.nodes]
                .map(|all| Vec::from_iter(rows.iter().map(|&row| all[row as usize])));
            let part = Block::over_table(
                &offsets,
                sources,
                block.source_count(),
                &own_rows,
                bytemuck::cast_slice(&nodes),
            )?;
            parts.push(self.relations[*relation].forward(
                pass,
                &part.to_device(pass.device())?,
                x,
                &Epilogue::none(),
            )?);
        }
        if parts.is_empty() {
            return Ok(sum);
        }
        let rows =
            Tensor::f_from_slice(&Vec::from_iter(segments.rows.iter().map(|&row| i64::from(row))))?;
        let parts = Tensor::f_cat(&parts, 0)?.f_to_kind(Kind::Float)?;
        Ok(sum.f_index_add(0, &rows.f_to_device(pass.device())?, &parts)?)
    }
}

impl Layer for RelGat {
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
        let with_root =
            ops::dense(pass, &block.own_rows(x)?, &self.skip_weight, None, &Epilogue::none())?;
        let sum = match Gat::over_relations((&self.relations, self.attention), pass, block, x)? {
            Some(messages) => with_root.f_add(&messages)?,
            None => self.add_one_by_one(pass, block, x, with_root.f_to_kind(Kind::Float)?)?,
        };
        self.norm.forward(pass, block, &sum, epilogue)
    }

    fn is_replayable(&self) -> bool {
        self.attention.is_plain() && !self.relations.is_empty()
    }
}

/// A layer, then its activation and dropout, and then a perceptron with one hidden layer: `hidden_weight`,
/// batch norm, ReLU, dropout, `weight` and `bias`.
#[derive(Debug)]
pub struct MlpHead {
    layer: Box<dyn Layer>,
    activation: Activation,
    dropout: f64,
    hidden_weight: Tensor,
    norm: BatchNorm,
    weight: Tensor,
    bias: Tensor,
}

impl MlpHead {
    /// The dropout streams of a head, which no stack of layers reaches.
    const STREAMS: [u32; 2] = [1 << 16, (1 << 16) + 1];

    /// A head from the `width` columns of `layer` to `outputs`.
    pub fn new(
        init: &Init,
        layer: Box<dyn Layer>,
        [width, outputs]: [usize; 2],
        activation: Activation,
        dropout: f64,
    ) -> Result<Self> {
        Ok(Self {
            layer,
            activation,
            dropout,
            hidden_weight: init.glorot("hidden_weight", width, width)?,
            norm: BatchNorm::new(&init.sub("norm"), width)?,
            weight: init.glorot("weight", width, outputs)?,
            bias: init.zeros("bias", outputs)?,
        })
    }
}

impl Layer for MlpHead {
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
        let after = |activation, stream| {
            Epilogue::new(activation).drop_destinations(pass, block, self.dropout, stream)
        };
        let x = self.layer.forward(pass, block, x, &after(self.activation, Self::STREAMS[0])?)?;
        let x = ops::dense(pass, &x, &self.hidden_weight, None, &Epilogue::none())?;
        let x = self.norm.forward(pass, block, &x, &after(Activation::Relu, Self::STREAMS[1])?)?;
        ops::dense(pass, &x, &self.weight, Some(&self.bias), epilogue)
    }

    fn is_replayable(&self) -> bool {
        self.layer.is_replayable()
    }
}
