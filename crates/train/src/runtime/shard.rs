//! Rows of a table that the ranks divide among them, on their way to and from their owners.

use std::ops::Range;

use nhop_torch::tch::Tensor;

use crate::{Result, Worker};

/// The rows of a table that one rank holds: a consecutive share, or all of them.
#[derive(Clone, Debug)]
pub(crate) struct Shard {
    pub rows: usize,
    pub held: Range<usize>,
    pub is_sharded: bool,
}

impl Shard {
    pub fn new(worker: &Worker, rows: usize, sharded: bool) -> Self {
        let (rank, ranks) = (worker.group().rank(), worker.group().size());
        let is_sharded = sharded && ranks > 1;
        Self { rows, held: if is_sharded { share(rows, rank, ranks) } else { 0..rows }, is_sharded }
    }
}

/// Which rows this rank has sent word of to which ranks, and they to it.
#[derive(Debug)]
pub(crate) struct Route {
    sent: Vec<usize>,
    received: Vec<usize>,
    /// The rows that the ranks named, in their order, counted from this rank's first.
    pub named: Vec<u32>,
    /// Every rank was told of every row.
    is_broadcast: bool,
}

impl Route {
    /// Names `rows`, which ascend, to the ranks that hold them. All ranks must call it.
    pub fn new(worker: &Worker, shard: &Shard, rows: &[u32]) -> Result<Self> {
        let (ranks, is_broadcast) = (worker.group().size(), !shard.is_sharded);
        let before = |row: usize| rows.partition_point(|&listed| (listed as usize) < row);
        let to_owner = |rank| share(shard.rows, rank, ranks);
        let sent: Vec<_> = (0..ranks)
            .map(|rank| {
                if is_broadcast {
                    rows.len()
                } else {
                    before(to_owner(rank).end) - before(to_owner(rank).start)
                }
            })
            .collect();
        let (mut named, received) =
            worker.group().trade(&rows.repeat(if is_broadcast { ranks } else { 1 }), &sent)?;
        named.iter_mut().for_each(|row| *row -= shard.held.start as u32);
        Ok(Self { sent, received, named, is_broadcast })
    }

    /// The part of `named` that came from each rank.
    pub fn parts(&self) -> impl Iterator<Item = Range<usize>> {
        self.received.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count)..*end))
    }

    /// From a value for each of this rank's rows, those for the rows named to it.
    pub fn to_holders(&self, worker: &Worker, values: &Tensor) -> Result<Tensor> {
        let copies = if self.is_broadcast { self.sent.len() as i64 } else { 1 };
        let values =
            if copies > 1 { values.f_repeat([copies, 1])? } else { values.shallow_clone() };
        worker.collectives().all_to_all(&values, &self.sent, &self.received)
    }

    /// From a value for each of the rows named to this rank, those for its own.
    pub fn to_askers(&self, worker: &Worker, values: &Tensor) -> Result<Tensor> {
        worker.collectives().all_to_all(values, &self.received, &self.sent)
    }
}

/// The distinct values among `items`, ascending, and the position of each item among them.
pub(crate) fn distinct(items: &[u32]) -> (Vec<u32>, Vec<u32>) {
    let mut order =
        Vec::from_iter((0..).zip(items).map(|(at, &item): (u64, _)| u64::from(item) << 32 | at));
    order.sort_unstable();
    let (mut values, mut positions) = (Vec::new(), vec![0; items.len()]);
    for entry in order {
        if values.last() != Some(&((entry >> 32) as u32)) {
            values.push((entry >> 32) as u32);
        }
        positions[entry as u32 as usize] = values.len() as u32 - 1;
    }
    (values, positions)
}

/// The part of `len` items that falls to `rank` of `ranks`. Parts differ by at most one.
pub(crate) fn share(len: usize, rank: usize, ranks: usize) -> Range<usize> {
    (len * rank).div_ceil(ranks)..(len * (rank + 1)).div_ceil(ranks)
}
