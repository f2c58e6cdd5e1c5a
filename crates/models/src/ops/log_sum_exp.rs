//! The denominator of a softmax over keys that all queries share.

use nhop_torch::record;

use super::{Rivals, checked, floats};
use crate::tch::{Kind, Tensor};
use crate::{Pass, Precision, Result, cpu};

/// `a @ b` on a GPU, in the precision of `pass`.
fn product(pass: &Pass, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let kind = if pass.precision == Precision::Bf16 { Kind::BFloat16 } else { Kind::Float };
    Ok(a.f_to_kind(kind)?.f_mm(&b.f_to_kind(kind)?)?.f_to_kind(Kind::Float)?)
}

/// For each of `queries`, `log(sum(exp(query . key + shift)))` over the `keys` that are its `rivals`. Without any, it
/// is far below every score, and has no gradient. A CPU computes it in f32 whatever the precision.
pub fn log_sum_exp(
    pass: &Pass,
    queries: &Tensor,
    keys: &Tensor,
    rivals: &Rivals,
) -> Result<Tensor> {
    let keys = floats(pass, "the keys", keys, &[None, None])?;
    let (count, width) = keys.size2()?;
    let queries = floats(pass, "the queries", queries, &[None, Some(width)])?;
    let rules = [Some(queries.size()[0]), Some(3)];
    let rivals = Rivals {
        shifts: floats(pass, "the keys' shifts", &rivals.shifts, &[Some(count)])?,
        nodes: checked(pass, "the keys' nodes", &rivals.nodes, Kind::Int, &[Some(count)])?,
        rules: checked(pass, "the queries' rules", &rivals.rules, Kind::Int, &rules)?,
    };
    let [moments, exponentials, means] = match pass.kernels() {
        Some(gpu) => {
            let keys = keys.f_detach()?;
            let mut scores = product(pass, &queries.f_detach()?, &keys.f_tr()?)?.f_contiguous()?;
            let moments = gpu.exponentiate(&mut scores, &rivals)?;
            let means = product(pass, &scores, &keys)?;
            [moments, scores, means]
        }
        None => cpu::exponentials(&queries, &keys, &rivals)?,
    };
    let (sums, pass) = (moments.f_select(1, 1)?, pass.clone());
    let output = sums.f_log()?.f_add(&moments.f_select(1, 0)?)?;
    Ok(record(
        output,
        &[&queries, &keys],
        &[&queries, &exponentials, &means, &sums],
        move |back| {
            let factors = back.gradient().f_div(back.saved(3))?.f_unsqueeze(1)?;
            let (scaled, exponentials) = (back.saved(0).f_mul(&factors)?, back.saved(1));
            let for_keys = match pass.kernels() {
                Some(_) => product(&pass, &exponentials.f_tr()?, &scaled)?,
                None => {
                    cpu::transposed_product(exponentials, count as usize, &scaled.f_contiguous()?)?
                }
            };
            Ok(vec![Some(back.saved(2).f_mul(&factors)?), Some(for_keys)])
        },
    )?)
}
