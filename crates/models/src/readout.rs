//! From the nodes of whole graphs to an output for each graph.

use serde::{Deserialize, Serialize};

use crate::block::first_rows;
use crate::ops::{self, Reduce};
use crate::tch::Tensor;
use crate::{Activation, Block, Epilogue, Init, Layer, Model, ModelError, Pass, Result};

/// How a graph's rows become one. A graph without nodes gives zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Readout {
    Sum,
    Mean,
    Max,
}

impl Readout {
    /// A row for each graph of `graphs`, which [`Block::of_graphs`] makes, from the rows of `x`.
    pub fn apply(self, pass: &Pass, graphs: &Block, x: &Tensor) -> Result<Tensor> {
        ops::aggregate(pass, graphs, x, &[Reduce::Sum, Reduce::Mean, Reduce::Max][self as usize])
    }
}

/// Layers whose input and every output are read out, mapped linearly (`readouts.N.weight`), dropped out
/// and summed. After a block for each layer, it takes one that gathers the nodes into graphs.
#[derive(Debug)]
pub struct GraphNetwork {
    layers: Vec<Box<dyn Layer>>,
    maps: Vec<(Tensor, Tensor)>,
    activation: Activation,
    readout: Readout,
    dropout: f64,
    input_dropout: f64,
}

impl GraphNetwork {
    /// The first of `layers` takes `inputs` columns, and each gives `hidden`.
    pub fn new(
        init: &Init,
        layers: Vec<Box<dyn Layer>>,
        [inputs, hidden, outputs]: [usize; 3],
        (activation, readout, dropout): (Activation, Readout, f64),
    ) -> Result<Self> {
        let map = |index: usize| {
            let init = init.sub("readouts").sub(index);
            // Sums grow with the graph, so the maps start small.
            let weight =
                init.glorot("weight", if index == 0 { inputs } else { hidden }, outputs)?;
            let _ = weight.f_detach()?.f_mul_scalar_(0.1)?;
            Ok((weight, init.zeros("bias", outputs)?))
        };
        Ok(Self {
            maps: (0..=layers.len()).map(map).collect::<Result<_>>()?,
            layers,
            activation,
            readout,
            dropout,
            input_dropout: 0.0,
        })
    }

    /// Sets the rate of dropout on the features.
    #[must_use]
    pub fn input_dropout(self, input_dropout: f64) -> Self {
        Self { input_dropout, ..self }
    }
}

impl Model for GraphNetwork {
    fn forward(&self, pass: &Pass, blocks: &[Block], x: &Tensor) -> Result<Tensor> {
        let Some((graphs, blocks)) =
            blocks.split_last().filter(|(_, blocks)| blocks.len() == self.layers.len())
        else {
            return Err(ModelError::mismatch(
                "the number of blocks",
                blocks.len(),
                "one per layer, and one of graphs",
            ));
        };
        let output = |index: usize, x: &Tensor| {
            let read = self.readout.apply(pass, graphs, &first_rows(x, graphs.source_count())?)?;
            let epilogue =
                Epilogue::none().drop_destinations(pass, graphs, self.dropout, index as u32)?;
            ops::dense(pass, &read, &self.maps[index].0, Some(&self.maps[index].1), &epilogue)
        };
        let (first, stream) = (blocks.first().unwrap_or(graphs), self.maps.len() as u32);
        let noise = Epilogue::none().drop_sources(pass, first, self.input_dropout, stream)?;
        let mut x = ops::activate(pass, x, None, &noise)?;
        let mut sum = output(0, &x)?;
        for (index, (layer, block)) in self.layers.iter().zip(blocks).enumerate() {
            x = layer.forward(pass, block, &x, &Epilogue::new(self.activation))?;
            sum = sum.f_add(&output(index + 1, &x)?)?;
        }
        Ok(sum)
    }

    fn is_replayable(&self) -> bool {
        self.layers.iter().all(|layer| layer.is_replayable())
    }

    fn needs_degrees(&self) -> bool {
        self.layers.iter().any(|layer| layer.needs_degrees())
    }
}
