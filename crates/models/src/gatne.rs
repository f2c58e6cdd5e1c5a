//! GATNE (Cen and others, 2019): a vector for each node and relation of a multiplex graph.

use crate::ops::{self, EdgeNorm};
use crate::tch::{Kind, Tensor};
use crate::{Block, Epilogue, Init, Model, ModelError, Pass, Result};

/// A node's vector for a relation is its base vector plus a map of its neighbours' edge vectors, which
/// are averaged within each relation and then mixed by attention. It has length one.
///
/// It takes one block. An input row is a node's context vector, and then either its base vector and an
/// edge vector for each relation (GATNE-T), or features that give those (GATNE-I). An output row is the
/// vector for each relation, and then the context vector.
#[derive(Debug)]
pub struct Gatne {
    /// From features to the base vector and to the edge vectors.
    projections: Option<[Tensor; 2]>,
    keys: Tensor,
    queries: Tensor,
    maps: Tensor,
}

impl Gatne {
    /// A model of vectors of `width` values and edge vectors of `edge_width`, which with `features` is GATNE-I.
    pub fn new(
        init: &Init,
        relations: usize,
        [width, edge_width]: [usize; 2],
        features: Option<usize>,
    ) -> Result<Self> {
        let project = |features| {
            Ok::<_, ModelError>([
                init.glorot("base_weight", features, width)?,
                init.glorot("edge_weight", features, relations * edge_width)?,
            ])
        };
        Ok(Self {
            projections: features.map(project).transpose()?,
            keys: init.glorot_stack("keys", &[relations, edge_width, 2 * edge_width])?,
            queries: init.glorot_stack("queries", &[relations, 2 * edge_width, 1])?,
            maps: init.glorot_stack("maps", &[relations, edge_width, width])?,
        })
    }
}

impl Model for Gatne {
    fn forward(&self, pass: &Pass, blocks: &[Block], x: &Tensor) -> Result<Tensor> {
        let [block] = blocks else {
            return Err(ModelError::mismatch("the number of fanouts", blocks.len(), 1));
        };
        let ((relations, edge_width, width), rows) =
            (self.maps.size3()?, block.destination_count() as i64);
        let (context, rest) = (x.f_narrow(1, 0, width)?, x.size()[1] - width);
        let (base, edges) = match &self.projections {
            Some([for_base, for_edges]) => {
                let (features, plain) = (x.f_narrow(1, width, rest)?.f_detach()?, Epilogue::none());
                (
                    ops::dense(pass, &block.own_rows(&features)?, for_base, None, &plain)?,
                    ops::dense(pass, &features, for_edges, None, &plain)?,
                )
            }
            None => (
                block.own_rows(&x.f_narrow(1, width, width)?)?,
                x.f_narrow(1, 2 * width, rest - width)?,
            ),
        };
        // Each relation's matrix passes that relation's edge vector, and nothing else.
        let eye = |size| Tensor::f_eye(size, (Kind::Float, pass.device()));
        let choices =
            eye(relations)?.f_view([relations, relations, 1, 1])?.f_mul(&eye(edge_width)?)?;
        let means = ops::relational(pass, block, &edges, &choices, &EdgeNorm::Mean, false)?;
        let scores = means
            .f_view([rows * relations, edge_width])?
            .f_matmul(&self.keys)?
            .f_tanh()?
            .f_bmm(&self.queries)?;
        let weights = scores.f_view([relations, rows, relations, 1])?.f_softmax(2, Kind::Float)?;
        let mixed = weights
            .f_mul(&means.f_view([rows, relations, edge_width])?)?
            .f_sum_dim_intlist(2, false, Kind::Float)?;
        let vectors = mixed.f_bmm(&self.maps)?.f_add(&base)?;
        let lengths = vectors.f_norm_scalaropt_dim(2, [2], true)?.f_clamp_min(1e-12)?;
        let mut parts = vectors.f_mul(&lengths.f_reciprocal()?)?.f_unbind(0)?;
        parts.push(block.own_rows(&context)?);
        Ok(Tensor::f_cat(&parts, 1)?)
    }
}
