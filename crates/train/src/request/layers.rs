//! Computing the plans of several requests together, a layer at a time. Their blocks lie side by side and share no row.

use foldhash::HashMap;
use nhop_graph::{Amended, NodeId};
use nhop_models::Network;
use nhop_shm::prefetch;
use nhop_torch::tch::{Kind, Tensor};
use rayon::prelude::*;

use super::hop::Hop;
use super::inputs::{self, Part, overwrite};
use crate::gnn::Gnn;
use crate::{Result, TrainError};

/// The rows that a thread copies at a time, and how many ahead it prefetches.
const PIECE: usize = 2048;
const AHEAD: usize = 4;

/// The rows that one request has computed, and the nodes whose outputs it wants.
pub(super) struct Planned<'p> {
    pub view: &'p Amended<'p>,
    pub hops: &'p [Hop],
    pub targets: &'p [NodeId],
}

/// The `rows` of the host's `table`. They lie far apart, so each is asked for well before it is copied.
fn stored_rows(table: &Tensor, rows: &[usize]) -> Result<Tensor> {
    let width = table.size2()?.1 as usize;
    let copy = |all: &[f32]| {
        let copy_piece = |(out, rows): (&mut [f32], &[usize])| {
            for (at, out) in out.chunks_exact_mut(width).enumerate() {
                rows.get(at + AHEAD)
                    .into_iter()
                    .for_each(|later| prefetch(all, later * width, width));
                out.copy_from_slice(&all[rows[at] * width..][..width]);
            }
        };
        let fill = |out: &mut [f32]| {
            out.par_chunks_mut(PIECE * width).zip(rows.par_chunks(PIECE)).for_each(copy_piece)
        };
        // SAFETY: every row is written.
        unsafe { nhop_torch::overwrite_matrix(rows.len(), width, fill) }
    };
    // SAFETY: nothing writes to a stored layer.
    Ok(unsafe { nhop_torch::view_matrix(table, copy) }??)
}

/// What layer `index` has given for each of `wanted`: its row of `computed` if it has one, and else that of `stored`.
fn gather(
    gnn: &Gnn,
    (plans, index): (&[Planned], usize),
    wanted: &[Part],
    [computed, stored]: [Option<&Tensor>; 2],
) -> Result<Tensor> {
    let (mut nodes, mut places, mut rows, mut first) = (Vec::new(), Vec::new(), Vec::new(), 0u32);
    for (plan, (_, wanted)) in plans.iter().zip(wanted) {
        let own = HashMap::from_iter(plan.hops[index].destinations().iter().zip(first..));
        first += own.len() as u32;
        for node in *wanted {
            let row = own.get(node);
            places.extend(row.map(|_| nodes.len() as u32));
            rows.extend(row);
            nodes.push(row.map_or(node.index(), |_| 0));
        }
    }
    let new = computed
        .map(|all| Ok::<_, TrainError>(all.f_index_select(0, &gnn.worker.indices(&rows)?)?));
    match (new.transpose()?, stored) {
        (Some(new), _) if places.len() == nodes.len() => Ok(new),
        (new, Some(stored)) => {
            let x = gnn.worker.upload(stored_rows(stored, &nodes)?)?;
            new.map_or(Ok(x.shallow_clone()), |new| overwrite(gnn, x, &places, &new))
        }
        _ => Err(TrainError::Missing("stored layer")),
    }
}

/// The outputs of all targets, one plan after another. `stored` has each layer's for the stored graph, or is empty.
pub(super) fn outputs(
    gnn: &Gnn,
    (network, stored): (&Network, &[Tensor]),
    plans: &[Planned],
) -> Result<Tensor> {
    let mut computed = None::<Tensor>;
    for (index, layer) in network.layers().iter().enumerate() {
        let hops = || plans.iter().map(|plan| &plan.hops[index]);
        if hops().all(|hop| hop.sources.is_empty()) {
            computed = None;
            continue;
        }
        let sources =
            Vec::from_iter(plans.iter().map(|plan| (plan.view, &plan.hops[index].sources[..])));
        let x = match index.checked_sub(1) {
            None => inputs::of(gnn, &sources)?,
            Some(below) => {
                gather(gnn, (plans, below), &sources, [computed.as_ref(), stored.get(below)])?
            }
        };
        let block = Hop::block(hops(), (gnn.worker.data().graph(), &gnn.config))?;
        let (block, pass) =
            (gnn.worker.upload_block(block, Vec::new())?.0, inputs::pass(gnn, &sources)?);
        let output = layer.forward(&pass, &block, &x, &network.epilogue(&pass, &block, index)?)?;
        computed = Some(output.f_to_kind(Kind::Float)?);
    }
    let targets = Vec::from_iter(plans.iter().map(|plan| (plan.view, plan.targets)));
    gather(gnn, (plans, network.layers().len() - 1), &targets, [computed.as_ref(), stored.last()])
}
