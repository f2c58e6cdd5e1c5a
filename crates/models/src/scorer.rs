//! From the rows of two nodes to the score of a link between them. Every score is symmetric.

use serde::{Deserialize, Serialize};

use crate::tch::{Kind, Tensor};
use crate::{Init, Result};

/// How a link is scored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ScoreKind {
    /// The dot product.
    Dot,
    /// A perceptron on the product of the rows, column by column.
    Mlp,
    /// The dot product, with a weight for each relation and column (Yang and others, 2015).
    DistMult,
}

/// Scores links. It computes wherever its inputs are.
#[derive(Debug)]
pub struct Scorer {
    relations: Option<Tensor>,
    perceptron: Option<[Tensor; 4]>,
}

impl Scorer {
    /// A scorer of rows of `width` columns. A perceptron, too, tells several `relations` apart.
    pub fn new(init: &Init, kind: ScoreKind, width: usize, relations: usize) -> Result<Self> {
        let has_relations =
            kind == ScoreKind::DistMult || (kind == ScoreKind::Mlp && relations > 1);
        let perceptron = || -> Result<_> {
            Ok([
                init.glorot("hidden_weight", width, width)?,
                init.zeros("hidden_bias", width)?,
                init.glorot("weight", width, 1)?,
                init.zeros("bias", 1)?,
            ])
        };
        Ok(Self {
            relations: has_relations
                .then(|| init.glorot("relations", relations, width))
                .transpose()?,
            perceptron: (kind == ScoreKind::Mlp).then(perceptron).transpose()?,
        })
    }

    /// The dot product, which has no weights.
    pub fn dot() -> Self {
        Self { relations: None, perceptron: None }
    }

    fn queries(&self, rows: &Tensor, relations: &Tensor) -> Result<Tensor> {
        let Some(table) = &self.relations else { return Ok(rows.shallow_clone()) };
        Ok(rows.f_mul(&table.f_to_device(rows.device())?.f_index_select(0, relations)?)?)
    }

    fn conclude(&self, products: &Tensor) -> Result<Tensor> {
        let Some(all) = &self.perceptron else {
            return Ok(products.f_sum_dim_intlist(-1, false, Kind::Float)?);
        };
        let variable = |index: usize| all[index].f_to_device(products.device());
        Ok(products
            .f_matmul(&variable(0)?)?
            .f_add(&variable(1)?)?
            .f_relu()?
            .f_matmul(&variable(2)?)?
            .f_add(&variable(3)?)?
            .f_squeeze_dim(-1)?)
    }

    /// The score of each of `links`, an i64 matrix in which a row is two rows of `x` and a relation.
    pub fn links(&self, x: &Tensor, links: &Tensor) -> Result<Tensor> {
        let rows = |end| x.f_index_select(0, &links.f_select(1, end)?);
        self.conclude(&self.queries(&rows(0)?, &links.f_select(1, 2)?)?.f_mul(&rows(1)?)?)
    }

    /// The scores of each of `rows`, in its own of `relations`, against all `candidates`.
    pub fn against(
        &self,
        rows: &Tensor,
        relations: &Tensor,
        candidates: &Tensor,
    ) -> Result<Tensor> {
        let queries = self.queries(rows, relations)?;
        match self.perceptron {
            Some(_) => self.conclude(&queries.f_unsqueeze(1)?.f_mul(candidates)?),
            None => Ok(queries.f_mm(&candidates.f_tr()?)?),
        }
    }

    /// The values that [`against`](Self::against) needs for each score.
    pub fn values_per_score(&self) -> usize {
        self.perceptron.as_ref().map_or(1, |all| all[1].numel())
    }
}
