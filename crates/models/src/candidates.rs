//! Exact answers to queries among all the nodes that could stand at a link's end.

use crate::cpu::PackedKeys;
use crate::tch::{self, Device, Kind, Tensor};
use crate::{ModelError, Pass, Result, Scorer};

/// About how many values libtorch holds at a time, on the host and on a GPU.
const PART: [usize; 2] = [1 << 22, 1 << 26];

/// The nodes that answer queries, numbered from 0. Memory never holds all queries by all of them.
pub struct Candidates<'a> {
    scorer: &'a Scorer,
    keys: Tensor,
    /// Set if the CPU's kernels rank. Otherwise libtorch does, where the keys are.
    packed: Option<PackedKeys>,
}

fn to_host<T: tch::kind::Element + Copy>(values: &Tensor) -> Result<Vec<T>> {
    Ok(Vec::try_from(values.f_reshape([-1])?.f_to_device(Device::Cpu)?)?)
}

impl<'a> Candidates<'a> {
    /// The nodes with `rows`, which are on the host or on the device of `pass`.
    pub fn new(pass: &Pass, scorer: &'a Scorer, rows: &Tensor) -> Result<Self> {
        let keys = tch::no_grad(|| scorer.keys(rows))?.f_to_kind(Kind::Float)?.f_contiguous()?;
        if keys.size2()?.1 == 0 || u32::try_from(keys.size2()?.0).is_err() {
            return Err(ModelError::mismatch(
                "the candidates",
                keys.size(),
                "fewer than 2^32 rows",
            ));
        }
        let is_on_gpu = pass.kernels().is_some() && keys.device() == pass.device();
        let is_packed = scorer.is_dot_product() && !is_on_gpu && keys.device() == Device::Cpu;
        Ok(Self { scorer, packed: is_packed.then(|| PackedKeys::new(&keys)), keys })
    }

    fn count(&self) -> usize {
        self.keys.size()[0] as usize
    }

    fn checked(&self, queries: &Tensor, skipped: &[&[u32]]) -> Result<Tensor> {
        if queries.size() != [skipped.len() as i64, self.keys.size()[1]] {
            let wanted = "one row as wide as a key for each list of skipped candidates";
            return Err(ModelError::mismatch("the queries", queries.size(), wanted));
        }
        let is_bad = |list: &&&[u32]| {
            !list.is_sorted_by(|a, b| a < b)
                || list.last().is_some_and(|&last| last as usize >= self.count())
        };
        if let Some(list) = skipped.iter().find(is_bad) {
            return Err(ModelError::mismatch(
                "a skipped candidate",
                list.last(),
                "one, after lower ones",
            ));
        }
        Ok(queries
            .f_detach()?
            .f_to_device(self.keys.device())?
            .f_to_kind(Kind::Float)?
            .f_contiguous()?)
    }

    /// Calls `visit(scores, own)` for a few `queries` at a time, with their scores for all candidates, in which those
    /// `skipped` are minus infinity; and with the scores of their `targets`, if they have any.
    fn in_parts(
        &self,
        (queries, skipped): (&Tensor, &[&[u32]]),
        targets: &[u32],
        mut visit: impl FnMut(Tensor, Tensor) -> Result<()>,
    ) -> Result<()> {
        let (device, _no_grad) = (self.keys.device(), tch::no_grad_guard());
        let at_once = (PART[usize::from(device.is_cuda())] / self.scorer.values_per_score()).max(1);
        let (rows, blocks) =
            (at_once.div_ceil(self.count()), self.keys.f_split(at_once as i64, 0)?);
        for (skipped, first) in skipped.chunks(rows).zip((0..).step_by(rows)) {
            let queries = queries.f_narrow(0, first as i64, skipped.len() as i64)?;
            let products = blocks.iter().map(|keys| self.scorer.products(&queries, keys));
            let mut scores = products.collect::<Result<Vec<_>>>()?;
            let scores =
                if scores.len() == 1 { scores.swap_remove(0) } else { Tensor::f_cat(&scores, 1)? };
            let place = |row: usize, key: u32| (row * self.count() + key as usize) as i64;
            let own = targets.iter().skip(first).take(skipped.len()).enumerate();
            let mut places = Vec::from_iter(own.map(|(row, &key)| place(row, key)));
            let count = places.len() as i64;
            for (row, keys) in skipped.iter().enumerate() {
                places.extend(keys.iter().map(|&key| place(row, key)));
            }
            let places = Tensor::f_from_slice(&places)?.f_to_device(device)?;
            let places = places.f_split_with_sizes([count, places.size()[0] - count], 0)?;
            let own = scores.f_take(&places[0])?.f_unsqueeze(1)?;
            let _ = scores.f_view([-1])?.f_index_fill_(0, &places[1], f64::NEG_INFINITY)?;
            visit(scores, own)?;
        }
        Ok(())
    }

    /// For each of `queries`, its `count` best candidates and their scores, best first. It leaves out those that its
    /// ascending list has `skipped`, and any whose score is not a number.
    pub fn best(
        &self,
        queries: &Tensor,
        skipped: &[&[u32]],
        count: usize,
    ) -> Result<Vec<Vec<(u32, f32)>>> {
        let (queries, count) = (self.checked(queries, skipped)?, count.min(self.count()));
        let mut found = Vec::new();
        match &self.packed {
            _ if count == 0 => found.resize(skipped.len(), Vec::new()),
            Some(packed) => found = packed.best(&queries, skipped, count),
            None => self.in_parts((&queries, skipped), &[], |scores, _| {
                let scores = scores.f_masked_fill(&scores.f_isnan()?, f64::NEG_INFINITY)?;
                let (scores, keys) = scores.f_topk(count as i64, 1, true, true)?;
                let (scores, keys) = (to_host::<f32>(&scores)?, to_host::<i64>(&keys)?);
                found.extend(keys.chunks(count).zip(scores.chunks(count)).map(|(keys, scores)| {
                    let all = keys.iter().map(|&key| key as u32).zip(scores.iter().copied());
                    all.filter(|entry| entry.1 > f32::NEG_INFINITY).collect()
                }));
                Ok(())
            })?,
        }
        Ok(found)
    }

    /// For each of `queries`, the rank from 1 of its own of `targets` among the candidates that it has not `skipped`.
    /// Its list must hold that target. One that ties with `n` others ranks behind half of them, and one whose score is
    /// not a number behind all.
    pub fn ranks(&self, queries: &Tensor, skipped: &[&[u32]], targets: &[u32]) -> Result<Vec<f64>> {
        let (queries, mut counts) = (self.checked(queries, skipped)?, Vec::new());
        let is_skipped = |(target, list): (_, &&[u32])| list.binary_search(target).is_ok();
        if targets.len() != skipped.len() || !targets.iter().zip(skipped).all(is_skipped) {
            return Err(ModelError::mismatch(
                "the targets",
                targets.len(),
                "one in each query's list",
            ));
        }
        match &self.packed {
            _ if targets.is_empty() => {}
            Some(packed) => counts = packed.count_behind([&queries, &self.keys], targets, skipped),
            None => self.in_parts((&queries, skipped), targets, |scores, own| {
                let count = |flags: Tensor| flags.f_sum_dim_intlist(1, false, Kind::Int64);
                let both = [count(scores.f_lt_tensor(&own)?)?, count(scores.f_eq_tensor(&own)?)?];
                let both = to_host::<i64>(&Tensor::f_stack(&both, 1)?)?;
                counts.extend(
                    both.as_chunks::<2>().0.iter().map(|pair| pair.map(|count| count as u32)),
                );
                Ok(())
            })?,
        }
        let rank = |([below, level], skipped): ([u32; 2], &&[u32])| {
            let ahead = self.count() as f64 - f64::from(below) - f64::from(level) / 2.0;
            1.0 + ahead.min((self.count() - skipped.len()) as f64)
        };
        Ok(counts.into_iter().zip(skipped).map(rank).collect())
    }
}
