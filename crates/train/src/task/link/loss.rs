//! The losses of a batch of links. Each counts a link twice, as the logistic one does with its negatives.

use std::ops::Range;

use nhop_graph::Dataset;
use nhop_models::ops::{self, Rivals};
use nhop_models::{End, Pass, Scorer};
use nhop_torch::tch::{Kind, Tensor};

use crate::data::links::{Field, LinkDraws};
use crate::task::Loss;
use crate::task::known::edge_counts;
use crate::{Config, LinkLoss, Result, Worker};

/// Added to a score, it takes that out of a softmax.
const NO_RIVAL: f32 = -1e9;

/// The sum of each row's mean, over the rows that are `counted`.
fn total(values: &Tensor, counted: &Tensor) -> Result<Tensor> {
    let sum = values.f_mul(counted)?.f_sum(Kind::Float)?;
    let width = values.size()[1];
    Ok(if width == 1 { sum } else { sum.f_div_scalar(width as f64)? })
}

/// From each link's score and a row of its negatives', the logistic loss, in which those together count as much as it
/// does; and by the same weights, how many scores are on the right side of zero. `counted` is a column.
pub(crate) fn contrast([real, made]: [&Tensor; 2], counted: &Tensor) -> Result<Loss> {
    let both = |real: Tensor, made: Tensor| total(&real.f_add(&made)?, counted);
    let loss = Loss::sum(both(real.f_neg()?.f_softplus()?, made.f_softplus()?)?);
    Ok(loss.with_hits(both(real.f_gt(0.0)?.f_to_kind(Kind::Float)?, made.f_le(0.0)?)?))
}

/// What a softmax adds to the score of each node in its pool, so that the pool stands for all nodes. A node without
/// any edge is no rival, since training knows nothing against it.
fn shifts(data: &Dataset, config: &Config, draws: &LinkDraws) -> Result<Vec<f32>> {
    let (among, offsets) = (draws.pooled(data), data.graph().offsets());
    let edges = offsets[among.end] - offsets[among.start];
    let is_by_degree = config.negatives_by_degree && !draws.pools_all(data) && edges > 0;
    let shift = |(node, count): (usize, u32)| {
        let chance = match is_by_degree && config.popularity_correction {
            true => (offsets[node + 1] - offsets[node]).max(1) as f64 / edges as f64,
            false => (among.len() as f64).recip(),
        };
        if count == 0 { NO_RIVAL } else { -(chance * draws.pool(data) as f64).ln() as f32 }
    };
    Ok(edge_counts(data)?.into_iter().enumerate().map(shift).collect())
}

/// The fields of a batch's slots.
struct Slots {
    /// Of the pools: a row for each field.
    pool: Tensor,
    /// For each field, a row for each link, with a column for its source, its destination and each negative.
    links: Tensor,
}

impl Slots {
    fn at(&self, field: Field, end: End) -> Result<Tensor> {
        Ok(self.links.f_get(field as i64)?.f_select(1, (end == End::Destination).into())?)
    }

    fn of_negatives(&self, field: Field) -> Result<Tensor> {
        Ok(self.links.f_get(field as i64)?.f_slice(1, 2, None, 1)?)
    }

    /// The `fields` of the ends `asked`, as the rows of a matrix: those of one end for all links, and then of the next.
    fn of_ends(&self, fields: Range<i64>, asked: &[End]) -> Result<Tensor> {
        let fields = self.links.f_slice(0, fields.start, fields.end, 1)?;
        let each = asked.iter().map(|&end| fields.f_select(2, (end == End::Destination).into()));
        Ok(Tensor::f_cat(&each.collect::<Result<Vec<_>, _>>()?, 1)?)
    }
}

pub(super) struct LinkObjective {
    loss: LinkLoss,
    n3: f64,
    ends: &'static [End],
    pools: i64,
    /// The slots of all pools, and of each link.
    pool: i64,
    each: i64,
    pass: Pass,
    shifts: Option<Tensor>,
    /// Whether a query's own node is a rival beside the pool. It scores high wherever a relation is symmetric, and is
    /// seldom drawn.
    adds_own_node: bool,
    /// Whether a link's score depends on the end that is asked for.
    has_reciprocals: bool,
}

impl LinkObjective {
    pub fn new(worker: &Worker, config: &Config) -> Result<Self> {
        let (data, draws) = (worker.data(), LinkDraws::new(config));
        let upload = || worker.upload(Tensor::f_from_slice(&shifts(data, config, &draws)?)?);
        Ok(Self {
            loss: config.loss,
            n3: config.n3,
            ends: draws.ends(),
            pools: draws.pools(data) as i64,
            pool: (draws.pools(data) * draws.pool(data)) as i64,
            each: 2 + draws.own_negatives() as i64,
            pass: worker.pass()?.precision(config.precision),
            shifts: (draws.pool(data) > 0).then(upload).transpose()?,
            adds_own_node: config.score.is_directed()
                && !draws.pools_all(data)
                && !config.recommend,
            has_reciprocals: config.reciprocals && !config.recommend,
        })
    }

    pub fn has_hits(&self) -> bool {
        self.loss != LinkLoss::Softmax
    }

    /// For each query, the logarithm of the summed exponentials of its scores against its pool. The pools have `keys`.
    fn rivalry(
        &self,
        slots: &Slots,
        queries: &Tensor,
        keys: &Tensor,
        shifts: &Tensor,
    ) -> Result<Tensor> {
        let nodes = slots.pool.f_get(Field::Node as i64)?;
        let rules =
            slots.of_ends(Field::Node as i64..Field::Count as i64 + 1, self.ends)?.f_tr()?;
        let shifts = shifts.f_index_select(
            0,
            &nodes.f_to_kind(Kind::Int64)?.f_bitwise_and(i64::from(u32::MAX))?,
        )?;
        if self.pools == 1 {
            return Ok(ops::log_sum_exp(
                &self.pass,
                queries,
                keys,
                &Rivals::new([&nodes, &shifts], &rules)?,
            )?);
        }
        let count = slots.links.size()[1];
        let sizes = Vec::from_iter(
            (0..self.pools).map(|pool| (count + self.pools - 1 - pool) / self.pools),
        )
        .repeat(self.ends.len());
        let (queries, rules) = (
            queries.f_split_with_sizes(&sizes, 0)?,
            rules.f_contiguous()?.f_split_with_sizes(&sizes, 0)?,
        );
        let (keys, nodes, shifts) = (
            keys.f_chunk(self.pools, 0)?,
            nodes.f_chunk(self.pools, 0)?,
            shifts.f_chunk(self.pools, 0)?,
        );
        let against_pool = |((queries, rules), pool): ((&Tensor, &Tensor), usize)| {
            ops::log_sum_exp(
                &self.pass,
                queries,
                &keys[pool],
                &Rivals::new([&nodes[pool], &shifts[pool]], rules)?,
            )
        };
        let each = queries.iter().zip(&rules).zip((0..keys.len()).cycle()).map(against_pool);
        Ok(Tensor::f_cat(&each.collect::<Result<Vec<_>, _>>()?, 0)?)
    }

    /// The slots of `targets`, with the links of each pool next to each other.
    fn slots(&self, targets: &Tensor) -> Result<Slots> {
        let (fields, count) = (targets.size()[0], (targets.size()[1] - self.pool) / self.each);
        let mut links =
            targets.f_slice(1, self.pool, None, 1)?.f_view([fields, count, self.each])?;
        if self.pool > 0 && self.pools > 1 {
            let each = (0..self.pools).map(|pool| links.f_slice(1, pool, None, self.pools));
            links = Tensor::f_cat(&each.collect::<Result<Vec<_>, _>>()?, 1)?;
        }
        Ok(Slots { pool: targets.f_narrow(1, 0, self.pool)?, links })
    }

    /// `outputs` has a row for each seed.
    pub fn loss(&self, scorer: &Scorer, outputs: &Tensor, targets: &Tensor) -> Result<Loss> {
        let slots = self.slots(targets)?;
        let count = slots.links.size()[1];
        // One gather, whose gradient is then one scatter.
        let places = [
            slots.at(Field::Row, End::Source)?,
            slots.at(Field::Row, End::Destination)?,
            slots.pool.f_get(Field::Row as i64)?,
            slots.of_negatives(Field::Row)?.f_reshape([-1])?,
        ];
        let rows =
            outputs.f_index_select(0, &Tensor::f_cat(&places, 0)?.f_to_kind(Kind::Int64)?)?;
        let rows =
            rows.f_split_with_sizes([count, count, self.pool + count * (self.each - 2)], 0)?;
        let at = |end: End| &rows[usize::from(end == End::Destination)];
        let relations = slots.at(Field::Tag, End::Source)?.f_to_kind(Kind::Int64)?;
        let counted = slots.at(Field::Node, End::Source)?.f_ne(-1)?.f_unsqueeze(1)?;
        let for_ends = |of: &dyn Fn(End) -> Result<Tensor>| -> Result<Tensor> {
            let mut each = self.ends.iter().map(|&end| of(end)).collect::<Result<Vec<_>>>()?;
            Ok(if each.len() == 1 { each.swap_remove(0) } else { Tensor::f_cat(&each, 0)? })
        };
        // With a value for each query, a row for each link.
        let by_link = |values: &Tensor| values.f_view([self.ends.len() as i64, count])?.f_tr();
        let each =
            self.ends.iter().map(|&asked| scorer.queries(at(asked.other()), &relations, asked));
        let each = each.collect::<Result<Vec<_>, _>>()?;
        let query = |asked: End| &each[usize::from(asked == End::Source)];
        let queries = for_ends(&|asked| Ok(query(asked).shallow_clone()))?;
        let real = |asked: End| Ok(scorer.pairs(query(asked), &scorer.keys(at(asked))?)?);
        let keys = scorer.keys(&rows[2])?;
        let mut loss = if let Some(shifts) = &self.shifts {
            let mut rivalry = self.rivalry(&slots, &queries, &keys, shifts)?;
            if self.adds_own_node {
                let own = scorer
                    .pairs(&queries, &for_ends(&|asked| Ok(scorer.keys(at(asked.other()))?))?)?;
                let both = |field| {
                    Ok::<_, crate::TrainError>(
                        slots
                            .at(field, End::Source)?
                            .f_eq_tensor(&slots.at(field, End::Destination)?)?,
                    )
                };
                let is_no_rival =
                    both(Field::Node)?.f_logical_or(&both(Field::First)?.f_logical_not()?)?;
                let own = own.f_masked_fill(
                    &is_no_rival.f_repeat([self.ends.len() as i64])?,
                    f64::from(NO_RIVAL),
                )?;
                rivalry = rivalry.f_logaddexp(&own)?;
            }
            Loss::sum(
                total(&by_link(&rivalry.f_sub(&for_ends(&real)?)?.f_softplus()?)?, &counted)?
                    .f_mul_scalar(2.0)?,
            )
        } else {
            // Each negative answers the query for the end that it replaces.
            let own = Tensor::f_arange(count, (Kind::Int64, outputs.device()))?.f_unsqueeze(1)?;
            let shape = [count, self.each - 2];
            let asking = match self.ends {
                [_] => own.f_expand(shape, false)?,
                _ => slots.of_negatives(Field::Tag)?.f_mul_scalar(count)?.f_add(&own)?,
            };
            let asking = asking.f_reshape([-1])?;
            let made = scorer.pairs(&queries.f_index_select(0, &asking)?, &keys)?.f_view(shape)?;
            let real = match self.has_reciprocals {
                true => for_ends(&real)?.f_index_select(0, &asking)?.f_view(shape)?,
                false => real(End::Destination)?.f_unsqueeze(1)?,
            };
            if self.loss == LinkLoss::Bpr {
                let twice = |values: Tensor| {
                    Ok::<_, crate::TrainError>(total(&values, &counted)?.f_mul_scalar(2.0)?)
                };
                Loss::sum(twice(made.f_sub(&real)?.f_softplus()?)?)
                    .with_hits(twice(real.f_gt_tensor(&made)?)?)
            } else {
                contrast([&real, &made], &counted)?
            }
        };
        if self.n3 > 0.0 {
            let of_relations =
                by_link(&for_ends(&|asked| Ok(scorer.cubes_of_relations(&relations, asked)?))?)?;
            let of_nodes =
                scorer.cubes(&rows[0])?.f_add(&scorer.cubes(&rows[1])?)?.f_unsqueeze(1)?;
            let penalty = total(&of_relations.f_add(&of_nodes)?, &counted)?;
            loss.sum = loss.sum.f_add(&penalty.f_mul_scalar(2.0 * self.n3)?)?;
        }
        Ok(loss)
    }
}
