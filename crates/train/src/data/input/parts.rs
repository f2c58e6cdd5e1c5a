//! The input as a sum of two parts: a linear map of a node's features, and what is learned of the node itself.

use nhop_graph::{Features, NodeId};
use nhop_models::{Epilogue, Pass, ops};
use nhop_torch::tch::{Kind, Tensor};

use super::{Input, Source};
use crate::Result;
use crate::runtime::read_rows;

impl Input<'_> {
    pub fn zeros(&self, rows: usize) -> Result<Tensor> {
        Ok(Tensor::f_zeros([rows as i64, self.width as i64], (Kind::Float, self.worker.device()))?)
    }

    /// Whether that map leaves the features of the type at position `node_type` as they are.
    pub fn is_plain(&self, node_type: usize) -> bool {
        matches!(self.sources.get(node_type), None | Some(Source::Features(_, None)))
    }

    /// The first part, for nodes of that type with the rows of `table`.
    pub fn of_features(&self, pass: &Pass, node_type: usize, table: &Features) -> Result<Tensor> {
        let dense = || {
            let mut values = vec![0.0; table.rows() * table.width()];
            read_rows(table.rows(), |row| (table, row), false, &mut values)?;
            let shape = [table.rows(), table.width()].map(|len| len as i64);
            self.worker.upload(Tensor::f_from_slice(&values)?.f_view(shape)?)
        };
        let rows = match self.sources.get(node_type) {
            None | Some(Source::Features(_, None)) => dense()?,
            Some(Source::Features(_, Some(weight))) => {
                ops::dense(pass, &dense()?, weight, None, &Epilogue::none())?
            }
            Some(Source::Bag(bag)) => {
                bag.project(self.worker, pass, (table, &Vec::from_iter(0..table.rows() as u32)))?.0
            }
            Some(Source::Learned(..) | Source::Blank) => self.zeros(table.rows())?,
        };
        Ok(rows.f_to_kind(Kind::Float)?)
    }

    /// The second part, for `nodes`.
    pub fn without_features(&self, pass: &Pass, nodes: &[NodeId]) -> Result<Tensor> {
        match self.is_loaded() {
            true => self.zeros(nodes.len()),
            false => Ok(self.sum_of_sources(pass, nodes, false)?.0.f_to_kind(Kind::Float)?),
        }
    }
}
