//! The relational graph convolution of Schlichtkrull and others (2018).

use super::over_batch;
use crate::ops::{self, EdgeNorm, Norms, Reduce};
use crate::relations::TypedEdges;
use crate::tch::{Device, Kind, Tensor};
use crate::{Block, Epilogue, Init, Layer, ModelError, Pass, Result};

/// How the relations' matrices are made of variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decomposition {
    /// Each has its own: `weight` is `[relations, in, out]`.
    Full,
    /// Each is a sum of this many: `weight` is `[bases, in, out]`, and `coefficients` `[relations, bases]`.
    Basis(usize),
    /// Each is block-diagonal: `weight` is `[relations, blocks, in / blocks, out / blocks]`.
    BlockDiagonal(usize),
}

/// The settings of a [`RelGraphConv`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RelGraphConvBuilder {
    inputs: usize,
    outputs: usize,
    relations: usize,
    decomposition: Decomposition,
    self_loop: bool,
    layer_norm: bool,
    one_hot: bool,
}

impl RelGraphConvBuilder {
    /// Sets how the matrices are made. The default is [`Decomposition::Full`].
    pub fn decomposition(self, decomposition: Decomposition) -> Self {
        Self { decomposition, ..self }
    }

    /// Whether each destination's own row is added, times `loop_weight`. It is by default.
    pub fn self_loop(self, self_loop: bool) -> Self {
        Self { self_loop, ..self }
    }

    /// Normalises each destination's sum of messages, with `norm_weight` and `norm_bias`.
    pub fn layer_norm(self, layer_norm: bool) -> Self {
        Self { layer_norm, ..self }
    }

    /// Makes it the paper's first layer, whose input is each node's one-hot vector. The product
    /// with a matrix is then a row of it, so the matrices become a learned table, and the layer is
    /// given that table's rows: for each relation or basis, and then the self loop, `outputs` columns.
    pub fn one_hot(self, one_hot: bool) -> Self {
        Self { one_hot, ..self }
    }

    /// The number of matrices in such a table.
    fn parts(&self) -> usize {
        let basis_weights = if let Decomposition::Basis(bases) = self.decomposition {
            bases
        } else {
            self.relations
        };
        basis_weights + usize::from(self.self_loop)
    }

    /// The number of columns that the layer's input must have.
    pub fn input_width(&self) -> usize {
        if self.one_hot { self.parts() * self.outputs } else { self.inputs }
    }

    /// Creates the layer's variables.
    pub fn build(self, init: &Init) -> Result<RelGraphConv> {
        let Self { inputs, outputs, relations, .. } = self;
        let (shape, bases) = match self.decomposition {
            Decomposition::Full => (vec![relations, inputs, outputs], None),
            Decomposition::Basis(bases @ 1..) => (vec![bases, inputs, outputs], Some(bases)),
            Decomposition::BlockDiagonal(blocks @ 1..)
                if !self.one_hot && inputs % blocks + outputs % blocks == 0 =>
            {
                (vec![relations, blocks, inputs / blocks, outputs / blocks], None)
            }
            other => {
                let wanted = format!(
                    "a basis or more, or a number of blocks that divides {inputs} and {outputs}"
                );
                return Err(ModelError::mismatch("the decomposition", other, wanted));
            }
        };
        let norm = || {
            Ok::<_, ModelError>((
                init.path().f_ones("norm_weight", &[outputs as i64])?,
                init.zeros("norm_bias", outputs)?,
            ))
        };
        Ok(RelGraphConv {
            settings: self,
            weight: (!self.one_hot).then(|| init.glorot_stack("weight", &shape)).transpose()?,
            coefficients: bases
                .map(|bases| init.glorot("coefficients", relations, bases))
                .transpose()?,
            loop_weight: (self.self_loop && !self.one_hot)
                .then(|| init.glorot("loop_weight", inputs, outputs))
                .transpose()?,
            norm: self.layer_norm.then(norm).transpose()?,
            bias: init.zeros("bias", outputs)?,
        })
    }
}

/// The R-GCN layer. A block without relations counts as all of relation 0.
#[derive(Debug)]
pub struct RelGraphConv {
    settings: RelGraphConvBuilder,
    weight: Option<Tensor>,
    coefficients: Option<Tensor>,
    loop_weight: Option<Tensor>,
    norm: Option<(Tensor, Tensor)>,
    bias: Tensor,
}

impl RelGraphConv {
    /// A layer from `inputs` columns to `outputs`, over edges of `relations` relations.
    pub fn builder(inputs: usize, outputs: usize, relations: usize) -> RelGraphConvBuilder {
        let decomposition = Decomposition::Full;
        RelGraphConvBuilder {
            inputs,
            outputs,
            relations,
            decomposition,
            self_loop: true,
            layer_norm: false,
            one_hot: false,
        }
    }

    /// The relations' matrices, as the operator takes them; `None` if they are only to be selected.
    fn matrices(&self, device: Device) -> Result<Option<Tensor>> {
        let RelGraphConvBuilder { inputs, outputs, self_loop, .. } = self.settings;
        Ok(Some(match (&self.weight, &self.coefficients) {
            (Some(blocks), None) if blocks.dim() == 4 => return Ok(Some(blocks.shallow_clone())),
            (Some(full), None) => full.f_unsqueeze(1)?,
            (Some(bases), Some(mix)) => {
                mix.f_mm(&bases.f_flatten(1, 2)?)?.f_view([-1, 1, inputs as i64, outputs as i64])?
            }
            // Each matrix adds up the parts of a row, by its coefficients.
            (None, Some(mix)) => {
                let mix =
                    mix.f_constant_pad_nd([0, self_loop.into()])?.f_unsqueeze(2)?.f_unsqueeze(3)?;
                mix.f_mul(&Tensor::f_eye(outputs as i64, (Kind::Float, device))?)?
                    .f_flatten(1, 2)?
                    .f_unsqueeze(1)?
            }
            (None, None) => return Ok(None),
        }))
    }

    /// The sum over each destination's edges of the part of the source's row for the edge's relation.
    fn select(&self, pass: &Pass, block: &Block, x: &Tensor, norm: &EdgeNorm) -> Result<Tensor> {
        let (relations, parts) = (self.settings.relations, self.settings.parts());
        let (rows, count) = (block.destination_count(), block.source_count() * parts);
        let x = x.f_reshape([count as i64, self.settings.outputs as i64])?;
        if let Some(gpu) = pass.kernels() {
            ops::check_device(pass, "the block", &block.offsets)?;
            let segments = gpu.segments(block, (relations, false), true)?;
            return ops::segments::select_parts(pass, block, segments, (&x, parts), norm);
        }
        let edges = TypedEdges::of(block, relations, norm, false)?;
        if count > i32::MAX as usize {
            return Err(ModelError::mismatch(
                "the number of sources times relations",
                count,
                "below 2^31; use bases",
            ));
        }
        let sources = Vec::from_iter(
            edges
                .columns
                .iter()
                .zip(&edges.relations)
                .map(|(column, relation)| column * parts as u32 + relation),
        );
        let selected = Block::over_table(
            &block.to_host()?.offsets,
            &sources,
            count,
            &vec![0; rows],
            &vec![Default::default(); rows],
        )?;
        let norms = Norms::of_edges(&selected, &Tensor::f_from_slice(&edges.norms)?)?;
        ops::aggregate(pass, &selected, &x, &Reduce::Scaled(norms))
    }

    /// As [`forward`](Layer::forward), which takes the mean for each relation, with another `norm`.
    pub fn forward_with(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        norm: &EdgeNorm,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        if let [batch, _, _] = x.size()[..] {
            let repeated = match norm {
                EdgeNorm::Given(norms) => Some(EdgeNorm::Given(
                    norms.f_narrow(0, 0, block.count_edges()? as i64)?.f_repeat([batch])?,
                )),
                _ => None,
            };
            let layer = |block: &Block, x: &Tensor| {
                self.forward_with(
                    pass,
                    block,
                    x,
                    repeated.as_ref().unwrap_or(norm),
                    &Epilogue::none(),
                )
            };
            return over_batch(pass, block, x, epilogue, layer);
        }
        let matrices = self.matrices(pass.device())?;
        // Where it can, the self loop runs as one more relation.
        let joined = self
            .loop_weight
            .as_ref()
            .zip(matrices.as_ref())
            .filter(|(_, all)| all.size()[1] == 1 && self.norm.is_none());
        let mut sum = match (joined, &matrices) {
            (Some((self_weight, all)), _) => {
                let all = Tensor::f_cat(&[all, &self_weight.f_unsqueeze(0)?.f_unsqueeze(0)?], 0)?;
                return ops::activate(
                    pass,
                    &ops::relational(pass, block, x, &all, norm, true)?,
                    Some(&self.bias),
                    epilogue,
                );
            }
            (None, Some(all)) => ops::relational(pass, block, x, all, norm, false)?,
            (None, None) => self.select(pass, block, x, norm)?.f_to_kind(Kind::Float)?,
        };
        let outputs = self.settings.outputs as i64;
        if let Some((weight, bias)) = &self.norm {
            sum = sum.f_layer_norm([outputs], Some(weight), Some(bias), 1e-5, false)?;
        }
        if let Some(weight) = &self.loop_weight {
            sum = sum.f_add(&ops::dense(
                pass,
                &block.own_rows(x)?,
                weight,
                None,
                &Epilogue::none(),
            )?)?;
        } else if self.settings.self_loop {
            sum =
                sum.f_add(&block.own_rows(&x.f_narrow(1, x.size2()?.1 - outputs, outputs)?)?)?;
        }
        ops::activate(pass, &sum, Some(&self.bias), epilogue)
    }
}

impl Layer for RelGraphConv {
    fn forward(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        self.forward_with(pass, block, x, &EdgeNorm::Mean, epilogue)
    }

    fn never_writes_input(&self, _: super::Sealed) -> bool {
        true
    }

    fn reads_in_place(&self, _device: Device) -> bool {
        !self.settings.one_hot
    }

    fn is_replayable(&self) -> bool {
        true
    }
}
