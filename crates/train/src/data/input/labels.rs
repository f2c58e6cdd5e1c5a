//! The training labels as a part of the input (Shi and others, 2021).

use nhop_graph::{LabelKind, NodeId, Split};
use nhop_models::{Epilogue, Init, Pass, ops};
use nhop_torch::tch::{Kind, Tensor};

use crate::checkpoint::{Checkpoint, NamedTensor};
use crate::{Result, TrainError, Worker};

const NODES: &str = "input.labels.nodes";
const VALUES: &str = "input.labels.values";

#[derive(Debug)]
pub(super) struct LabelInput {
    /// The training nodes, ascending.
    nodes: Tensor,
    /// For each node its row of `values`, and 0 if its label is not to be seen.
    rows: Tensor,
    /// The same, except that the nodes of a batch are hidden during its step. A recorded step reads it here.
    visible: Tensor,
    values: Tensor,
    weight: Tensor,
}

/// The training nodes; and a row of zeros, and then each one's classes or standardised numbers.
fn training_labels(worker: &Worker) -> Result<(Vec<u32>, Tensor)> {
    let data = worker.data();
    let labels = data.labels().ok_or(TrainError::Missing("labels"))?;
    let train = Vec::from_iter(std::collections::BTreeSet::from_iter(
        data.splits().nodes(Split::Train).iter().copied(),
    ));
    let bytes = size_of::<f32>() * train.len() * labels.outputs();
    worker.check_room("the labels as inputs", 2 * bytes, "leave out --label-inputs")?;
    let given = Vec::from_iter(train.iter().flat_map(|&node| labels.row(node)).copied());
    let given =
        Tensor::f_from_slice(&given)?.f_view([train.len() as i64, labels.columns() as i64])?;
    let values = match labels.kind() {
        LabelKind::Class => {
            let zeros = Tensor::f_zeros(
                [train.len() as i64, labels.outputs() as i64],
                (Kind::Float, given.device()),
            )?;
            zeros.f_scatter_value(1, &given.f_to_kind(Kind::Int64)?, 1.0)?
        }
        LabelKind::MultiLabel => given.f_mul_scalar(2.0)?.f_sub_scalar(1.0)?,
        _ => {
            let centred = given.f_sub(&given.f_nanmean(0, true, None)?)?;
            centred.f_div(
                &centred.f_square()?.f_nanmean(0, true, None)?.f_sqrt()?.f_clamp_min(1e-30)?,
            )?
        }
    };
    let values = values.f_masked_fill(&values.f_isnan()?, 0.0)?.f_constant_pad_nd([0, 0, 1, 0])?;
    Ok((bytemuck::cast_vec(train), values))
}

impl LabelInput {
    /// For an input of `width` columns. With `trained`, the labels are that run's, and not the data's.
    pub fn new(
        worker: &Worker,
        init: &Init,
        width: usize,
        trained: Option<&Checkpoint>,
    ) -> Result<Self> {
        let (nodes, values) = match trained {
            Some(checkpoint) => (checkpoint.ids(NODES)?, checkpoint.tensor(VALUES)?),
            None => training_labels(worker)?,
        };
        let mut rows = vec![0; worker.data().graph().node_count()];
        for (row, &node) in (1..values.size2()?.0 as i32).zip(&nodes) {
            *rows
                .get_mut(node as usize)
                .ok_or(TrainError::Missing("node for a label of the run"))? = row;
        }
        let rows = Tensor::f_from_slice(&rows)?;
        let (rows, values) =
            (rows.f_to_device(worker.device())?, values.f_to_device(worker.device())?);
        let weight =
            init.sub("input").sub("labels").glorot("weight", values.size2()?.1 as usize, width)?;
        Ok(Self {
            nodes: Tensor::f_from_slice::<i32>(bytemuck::cast_slice(&nodes))?,
            visible: rows.copy(),
            rows,
            values,
            weight,
        })
    }

    /// Shows all training labels but those of `hidden`.
    pub fn hide(&self, worker: &Worker, hidden: &[NodeId]) -> Result<()> {
        let mut visible = self.visible.shallow_clone();
        visible.f_copy_(&self.rows)?;
        if !hidden.is_empty() {
            let _ = visible.f_index_fill_(0, &worker.indices(bytemuck::cast_slice(hidden))?, 0)?;
        }
        Ok(())
    }

    /// What is added to the input of `nodes`, which are `i32` on the device and may have padding.
    pub fn project(&self, pass: &Pass, nodes: &Tensor) -> Result<Tensor> {
        let nodes = nodes.f_to_kind(Kind::Int64)?.f_bitwise_and(i64::from(u32::MAX))?;
        let rows =
            self.visible.f_index_select(0, &nodes.f_clamp_max(self.visible.numel() as i64 - 1)?)?;
        Ok(ops::dense(
            pass,
            &self.values.f_index_select(0, &rows)?,
            &self.weight,
            None,
            &Epilogue::none(),
        )?)
    }

    pub fn stored(&self) -> [NamedTensor; 2] {
        [(NODES, &self.nodes), (VALUES, &self.values)]
            .map(|(name, values)| NamedTensor::whole(name.into(), values.shallow_clone()).fixed())
    }
}
