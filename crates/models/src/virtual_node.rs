//! A further node in each graph of a set, joined to all the others (Gilmer and others, 2017).

use crate::ops::{self, Reduce};
use crate::tch::{Kind, Tensor};
use crate::{Block, Epilogue, Init, Linear, Pass, Result};

/// What the virtual node does between two layers: it adds `linear(activation(norm(linear(sum))))` of its graph's rows
/// to its state, and that state to each of those rows.
#[derive(Debug)]
pub(crate) struct VirtualNode {
    maps: [Linear; 2],
    norm: [Tensor; 2],
}

/// The block that takes each of `graphs` to its nodes. Padding gets the last graph.
pub(crate) fn to_nodes(graphs: &Block) -> Result<Block> {
    let (rows, count) = (graphs.source_count() as i64, graphs.destination_count());
    let offsets = Tensor::f_arange(rows + 1, (Kind::Int, graphs.offsets.device()))?;
    let (nodes, ends) =
        (offsets.f_narrow(0, 0, rows)?, graphs.offsets.f_narrow(0, 1, count as i64)?);
    let homes = nodes
        .f_searchsorted::<Tensor>(&ends, true, true, "right", None)?
        .f_clamp_max(count as i64 - 1)?;
    // SAFETY: each row has one edge, from a graph below `count`. There are no rows without a graph.
    let block =
        unsafe { Block::from_tensors([offsets, homes.shallow_clone(), nodes], count, None) };
    Ok(Block { own_rows: Some(homes), max_degree: 1, ..block })
}

impl VirtualNode {
    pub fn new(init: &Init, width: usize) -> Result<Self> {
        let norm = init.sub("norm");
        Ok(Self {
            maps: [
                Linear::new(&init.sub(0), width, width)?,
                Linear::new(&init.sub(1), width, width)?,
            ],
            norm: [norm.path().f_ones("weight", &[width as i64])?, norm.zeros("bias", width)?],
        })
    }

    /// The nodes' rows `x` after the exchange. `blocks` lead from them to their graphs, and back.
    pub fn exchange(
        &self,
        pass: &Pass,
        [to_graphs, to_nodes]: [&Block; 2],
        x: &Tensor,
        state: &mut Option<Tensor>,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        let (sums, none) = (ops::aggregate(pass, to_graphs, x, &Reduce::Sum)?, &Epilogue::none());
        let hidden = self.maps[0].apply(pass, &sums, none)?;
        let hidden = ops::layer_norm(pass, &hidden, self.norm.each_ref(), epilogue, None)?;
        let change = self.maps[1].apply(pass, &hidden, none)?;
        let new = state.take().map_or(Ok(change.shallow_clone()), |old| old.f_add(&change))?;
        Ok(x.f_add(&ops::aggregate(pass, to_nodes, state.insert(new), &Reduce::Sum)?)?)
    }
}
