//! Masks on the messages of a block, through which any layer can be differentiated by its edges.

use super::{Block, id_tensor, select};
use crate::tch::{Kind, Tensor};
use crate::{ModelError, Result};

impl Block {
    /// The same edges, each of which sends its source's row times its own of `masks`. A self loop stays as it is. The
    /// built-in models heed that, at the price of a row for each edge; another calls [`masked`](Self::masked).
    pub fn with_edge_masks(&self, masks: &Tensor) -> Result<Self> {
        let (host, device) = (self.to_host()?, self.sources.device());
        let (count, edges) = (host.nodes.len() as u32, self.sources.numel());
        if masks.size() != [edges as i64] || host.sources.len() != edges || masks.device() != device
        {
            return Err(ModelError::BadBlock("it needs a mask for each edge, and no padding"));
        }
        let mut sources = Vec::with_capacity(edges);
        for (row, ends) in (0..).zip(host.offsets.windows(2)) {
            let is_loop = |edge: u32| host.sources[edge as usize] == host.own_rows[row as usize];
            sources.extend(
                (ends[0]..ends[1]).map(|edge| if is_loop(edge) { row } else { count + edge }),
            );
        }
        let rows = id_tensor(&[host.own_rows, host.sources].concat())?.f_to_device(device)?;
        let ones = Tensor::f_ones([i64::from(count)], (Kind::Float, device))?;
        let nodes = self.source_nodes.as_ref().map(|nodes| select(nodes, &rows)).transpose()?;
        Ok(Self {
            sources: id_tensor(&sources)?.f_to_device(device)?,
            own_rows: None,
            source_nodes: Some(nodes.unwrap_or_else(|| rows.shallow_clone())),
            source_count: count as usize + edges,
            uses: None,
            masks: Some([rows, Tensor::f_cat(&[&ones, masks], 0)?.f_unsqueeze(1)?]),
            ..self.clone()
        })
    }

    /// What a layer over this block takes, from the rows `x` of the sources that it had without [masks](Self::with_edge_masks).
    pub fn masked(&self, x: &Tensor) -> Result<Tensor> {
        Ok(match &self.masks {
            Some([rows, factors]) => x.f_index_select(0, rows)?.f_mul(factors)?,
            None => x.shallow_clone(),
        })
    }
}
