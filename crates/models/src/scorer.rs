//! From the rows of two nodes to the score of a link between them.
//!
//! One end and the relation give a *query*, and the other end a *key*. Every score but the perceptron's is the dot
//! product of those, so one matrix product scores many queries against many keys.

use std::f64::consts::PI;
use std::ops::Range;

use nhop_graph::{Dataset, Link, NodeId};
use serde::{Deserialize, Serialize};

use crate::tch::{Kind, Tensor};
use crate::{Init, ModelError, Result};

/// What a score by distance gives a distance of zero.
const MARGIN: f64 = 6.0;
/// Keeps roots and their gradients finite at zero.
const TINY: f64 = 1e-12;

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
    /// The cosine of the angle between the rows.
    Cosine,
    /// DistMult in complex numbers, whose real parts are the first half of a row (Trouillon and others, 2016).
    ComplEx,
    /// The squared distance from the source, turned by the relation, to the destination (Sun and others, 2019).
    RotatE,
    /// The squared distance from the source, moved by the relation, to the destination (Bordes and others, 2013).
    TransE,
    /// The dot product of the destination and a linear map of the source.
    Bilinear,
}

impl ScoreKind {
    /// Whether a link and its reverse can score differently.
    pub fn is_directed(self) -> bool {
        self.is_complex() || matches!(self, Self::TransE | Self::Bilinear)
    }

    /// Whether it takes a row for half as many complex numbers.
    pub fn is_complex(self) -> bool {
        matches!(self, Self::ComplEx | Self::RotatE)
    }

    fn is_distance(self) -> bool {
        matches!(self, Self::RotatE | Self::TransE)
    }
}

/// One of the two ends of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum End {
    /// Its head.
    Source,
    /// Its tail.
    Destination,
}

impl End {
    /// The destination, and then the source.
    pub const BOTH: [Self; 2] = [Self::Destination, Self::Source];

    /// The opposite end.
    #[must_use]
    pub fn other(self) -> Self {
        if self == Self::Source { Self::Destination } else { Self::Source }
    }

    /// The node of `link` at this end, and that at the other.
    pub fn of(self, link: Link) -> [NodeId; 2] {
        match self {
            Self::Source => [link.source, link.destination],
            Self::Destination => [link.destination, link.source],
        }
    }

    /// `link` with `node` at this end.
    pub fn with(self, link: Link, node: usize) -> Link {
        let node = NodeId::new(node as u32);
        match self {
            Self::Source => Link { source: node, ..link },
            Self::Destination => Link { destination: node, ..link },
        }
    }

    /// The nodes that could stand at this end of `link`: those of the same type.
    pub fn candidates(self, data: &Dataset, link: Link) -> Range<usize> {
        data.node_types()[data.type_of(self.of(link)[0])].range()
    }
}

/// Scores links. It computes wherever its inputs are.
#[derive(Debug)]
pub struct Scorer {
    kind: ScoreKind,
    relations: Option<Tensor>,
    /// The relations that ask for sources, if those are their own.
    reciprocals: Option<Tensor>,
    map: Option<Tensor>,
    perceptron: Option<[Tensor; 4]>,
    temperature: f64,
}

fn squared_lengths(rows: &Tensor) -> Result<Tensor> {
    Ok(rows.f_mul(rows)?.f_sum_dim_intlist(-1, true, Kind::Float)?)
}

fn halves(rows: &Tensor) -> Result<[Tensor; 2]> {
    let parts = rows.f_chunk(2, -1)?;
    parts.try_into().map_err(|_| ModelError::mismatch("the rows", rows.size(), "of an even width"))
}

/// The product of complex `rows` and `factors`, or if a source is `asked` for, their conjugates.
fn turned(rows: &Tensor, [real, imaginary]: [Tensor; 2], asked: End) -> Result<Tensor> {
    let ([x, y], sign) = (halves(rows)?, if asked == End::Source { -1.0 } else { 1.0 });
    let imaginary = imaginary.f_mul_scalar(sign)?;
    let parts = [
        x.f_mul(&real)?.f_sub(&y.f_mul(&imaginary)?)?,
        x.f_mul(&imaginary)?.f_add(&y.f_mul(&real)?)?,
    ];
    Ok(Tensor::f_cat(&parts, -1)?)
}

impl Scorer {
    /// [`dot`](Self::dot), to borrow.
    pub const DOT: &'static Self = &Self::dot();

    /// A scorer of rows of `width` columns. A perceptron, too, tells several `relations` apart.
    pub fn new(init: &Init, kind: ScoreKind, width: usize, relations: usize) -> Result<Self> {
        if kind.is_complex() && !width.is_multiple_of(2) {
            return Err(ModelError::mismatch("the width of complex rows", width, "even"));
        }
        let has_relations = match kind {
            ScoreKind::Dot | ScoreKind::Cosine => false,
            ScoreKind::Mlp | ScoreKind::Bilinear => relations > 1,
            _ => true,
        };
        let perceptron = || -> Result<_> {
            Ok([
                init.glorot("hidden_weight", width, width)?,
                init.zeros("hidden_bias", width)?,
                init.glorot("weight", width, 1)?,
                init.zeros("bias", 1)?,
            ])
        };
        let columns = if kind == ScoreKind::RotatE { width / 2 } else { width };
        Ok(Self {
            kind,
            relations: has_relations
                .then(|| init.glorot("relations", relations, columns))
                .transpose()?,
            map: (kind == ScoreKind::Bilinear)
                .then(|| init.glorot("map", width, width))
                .transpose()?,
            perceptron: (kind == ScoreKind::Mlp).then(perceptron).transpose()?,
            ..Self::dot()
        })
    }

    /// The dot product, which has no weights.
    pub const fn dot() -> Self {
        Self {
            kind: ScoreKind::Dot,
            relations: None,
            reciprocals: None,
            map: None,
            perceptron: None,
            temperature: 1.0,
        }
    }

    /// Gives each relation a second one, the variable `reciprocals`, that asks for sources (Lacroix and others, 2018).
    pub fn with_reciprocals(self, init: &Init) -> Result<Self> {
        let like = |relations: &Tensor| {
            let (rows, columns) = relations.size2()?;
            init.glorot("reciprocals", rows as usize, columns as usize)
        };
        Ok(Self { reciprocals: self.relations.as_ref().map(like).transpose()?, ..self })
    }

    /// Divides every score by `temperature`.
    #[must_use]
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature, ..self }
    }

    /// Whether a score is the dot product of [`queries`](Self::queries) and [`keys`](Self::keys).
    pub fn is_dot_product(&self) -> bool {
        self.perceptron.is_none()
    }

    fn table(&self, asked: End) -> Option<&Tensor> {
        self.reciprocals.as_ref().filter(|_| asked == End::Source).or(self.relations.as_ref())
    }

    fn cooled(&self, scores: Tensor) -> Result<Tensor> {
        Ok(if self.temperature == 1.0 { scores } else { scores.f_div_scalar(self.temperature)? })
    }

    /// What asks for the end `asked` of links in `relations` (i64), whose other ends have `rows`.
    pub fn queries(&self, rows: &Tensor, relations: &Tensor, asked: End) -> Result<Tensor> {
        let own = |table: &Tensor| table.f_to_device(rows.device())?.f_index_select(0, relations);
        let own = self.table(asked).map(own).transpose()?;
        let weighted =
            |rows: &Tensor| own.as_ref().map_or(Ok(rows.shallow_clone()), |own| rows.f_mul(own));
        let map = self.map.as_ref().map(|map| map.f_to_device(rows.device())).transpose()?;
        let mut queries = match (self.kind, &own, map) {
            (ScoreKind::Cosine, ..) => self.keys(rows)?,
            (ScoreKind::ComplEx, Some(own), _) => turned(rows, halves(own)?, asked)?,
            (ScoreKind::RotatE, Some(own), _) => {
                let angles = own.f_mul_scalar(PI)?;
                turned(rows, [angles.f_cos()?, angles.f_sin()?], asked)?
            }
            (ScoreKind::TransE, Some(own), _) if asked == End::Source => rows.f_sub(own)?,
            (ScoreKind::TransE, Some(own), _) => rows.f_add(own)?,
            (.., Some(map)) if asked == End::Source => weighted(rows)?.f_matmul(&map.f_tr()?)?,
            (.., Some(map)) => weighted(&rows.f_matmul(&map)?)?,
            _ => weighted(rows)?,
        };
        if self.kind.is_distance() {
            // `MARGIN - |q - k|^2` is `[2q, -1, MARGIN - |q|^2]` times `[k, |k|^2, 1]`.
            let rest = squared_lengths(&queries)?.f_neg()?.f_add_scalar(MARGIN)?;
            queries =
                Tensor::f_cat(&[queries.f_mul_scalar(2.0)?, rest.f_full_like(-1.0)?, rest], -1)?;
        }
        if self.is_dot_product() { self.cooled(queries) } else { Ok(queries) }
    }

    /// What queries are multiplied by, for the nodes with `rows`.
    pub fn keys(&self, rows: &Tensor) -> Result<Tensor> {
        Ok(match self.kind {
            ScoreKind::Cosine => {
                rows.f_mul(&squared_lengths(rows)?.f_add_scalar(TINY)?.f_rsqrt()?)?
            }
            kind if kind.is_distance() => {
                let squares = squared_lengths(rows)?;
                Tensor::f_cat(&[rows, &squares, &squares.f_ones_like()?], -1)?
            }
            _ => rows.shallow_clone(),
        })
    }

    /// The score of each of `queries` with the key in the same place.
    pub fn pairs(&self, queries: &Tensor, keys: &Tensor) -> Result<Tensor> {
        let products = queries.f_mul(keys)?;
        let Some(all) = &self.perceptron else {
            return Ok(products.f_sum_dim_intlist(-1, false, Kind::Float)?);
        };
        let variable = |index: usize| all[index].f_to_device(products.device());
        let hidden = products.f_matmul(&variable(0)?)?.f_add(&variable(1)?)?.f_relu()?;
        self.cooled(hidden.f_matmul(&variable(2)?)?.f_add(&variable(3)?)?.f_squeeze_dim(-1)?)
    }

    /// The score of each of `links`, an i64 matrix in which a row is two rows of `x` and a relation.
    pub fn links(&self, x: &Tensor, links: &Tensor) -> Result<Tensor> {
        self.links_asking(x, links, End::Destination)
    }

    /// As [`links`](Self::links), as answers to the queries for their ends `asked`. Only reciprocals make a difference.
    pub fn links_asking(&self, x: &Tensor, links: &Tensor, asked: End) -> Result<Tensor> {
        let rows = |end: bool| x.f_index_select(0, &links.f_select(1, end.into())?);
        let queries = self.queries(&rows(asked == End::Source)?, &links.f_select(1, 2)?, asked)?;
        self.pairs(&queries, &self.keys(&rows(asked != End::Source)?)?)
    }

    /// The scores of all `queries` against all `keys`.
    pub(crate) fn products(&self, queries: &Tensor, keys: &Tensor) -> Result<Tensor> {
        match self.perceptron {
            Some(_) => self.pairs(&queries.f_unsqueeze(1)?, keys),
            None => Ok(queries.f_mm(&keys.f_tr()?)?),
        }
    }

    /// The scores of each of `rows`, in its own of `relations`, against all `candidates` for its destination.
    pub fn against(
        &self,
        rows: &Tensor,
        relations: &Tensor,
        candidates: &Tensor,
    ) -> Result<Tensor> {
        self.products(&self.queries(rows, relations, End::Destination)?, &self.keys(candidates)?)
    }

    /// The values that [`against`](Self::against) needs for each score.
    pub fn values_per_score(&self) -> usize {
        self.perceptron.as_ref().map_or(1, |all| all[1].numel())
    }

    /// For each of `rows`, the sum of the cubes of its numbers' magnitudes: its part of the N3 penalty.
    pub fn cubes(&self, rows: &Tensor) -> Result<Tensor> {
        let mut squares = rows.f_mul(rows)?;
        if self.kind.is_complex() {
            let [real, imaginary] = halves(&squares)?;
            squares = real.f_add(&imaginary)?;
        }
        let cubes = squares.f_mul(&squares.f_add_scalar(TINY)?.f_sqrt()?)?;
        Ok(cubes.f_sum_dim_intlist(-1, false, Kind::Float)?)
    }

    /// Those of the `relations` that ask for the ends `asked`. A rotation has none.
    pub fn cubes_of_relations(&self, relations: &Tensor, asked: End) -> Result<Tensor> {
        Ok(match self.table(asked).filter(|_| self.kind != ScoreKind::RotatE) {
            Some(table) => self.cubes(table)?.f_index_select(0, relations)?,
            None => Tensor::f_zeros(relations.size(), (Kind::Float, relations.device()))?,
        })
    }
}
