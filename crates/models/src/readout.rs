//! From the nodes of whole graphs to an output for each graph.

use serde::{Deserialize, Serialize};

use crate::block::first_rows;
use crate::ops::{self, Reduce};
use crate::tch::Tensor;
use crate::virtual_node::{VirtualNode, to_nodes};
use crate::{Activation, Block, Epilogue, Init, Layer, Linear, Model, ModelError, Pass, Result};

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

/// How a [`GraphNetwork`] gets its outputs.
#[derive(Debug)]
enum Ending {
    /// A map for the input and for each layer.
    Readouts(Vec<(Tensor, Tensor)>),
    Head(Vec<Linear>),
}

/// Layers over the nodes of whole graphs, and an output for each graph. After a block for each layer, it takes one
/// that gathers the nodes into graphs.
#[derive(Debug)]
pub struct GraphNetwork {
    layers: Vec<Box<dyn Layer>>,
    /// One between each two layers, or none.
    virtual_nodes: Vec<VirtualNode>,
    ending: Ending,
    activation: Activation,
    readout: Readout,
    dropout: f64,
    input_dropout: f64,
}

impl GraphNetwork {
    /// The dropout streams of the virtual nodes and of the head, which those of the layers do not reach.
    const VIRTUAL_STREAMS: u32 = 1 << 10;
    const HEAD_STREAMS: u32 = 1 << 11;

    /// The input and every layer's output are read out, mapped linearly (`readouts.N.weight`), dropped out and summed.
    /// The first of `layers` takes `inputs` columns, and each gives `hidden`.
    pub fn new(
        init: &Init,
        layers: Vec<Box<dyn Layer>>,
        [inputs, hidden, outputs]: [usize; 3],
        how: (Activation, Readout, f64),
    ) -> Result<Self> {
        let map = |index: usize| {
            let init = init.sub("readouts").sub(index);
            // Sums grow with the graph, so the maps start small.
            let weight =
                init.glorot("weight", if index == 0 { inputs } else { hidden }, outputs)?;
            let _ = weight.f_detach()?.f_mul_scalar_(0.1)?;
            Ok((weight, init.zeros("bias", outputs)?))
        };
        let maps = (0..=layers.len()).map(map).collect::<Result<_>>()?;
        Ok(Self::with(layers, Ending::Readouts(maps), how))
    }

    /// Dropout follows each layer, and only the last is read out, into `depth` linear layers (`head.N.weight`).
    pub fn with_head(
        init: &Init,
        layers: Vec<Box<dyn Layer>>,
        [hidden, depth, outputs]: [usize; 3],
        how: (Activation, Readout, f64),
    ) -> Result<Self> {
        let linear = |at| {
            Linear::new(
                &init.sub("head").sub(at),
                hidden,
                if at + 1 < depth { hidden } else { outputs },
            )
        };
        let head = (0..depth.max(1)).map(linear).collect::<Result<_>>()?;
        Ok(Self::with(layers, Ending::Head(head), how))
    }

    fn with(
        layers: Vec<Box<dyn Layer>>,
        ending: Ending,
        (activation, readout, dropout): (Activation, Readout, f64),
    ) -> Self {
        Self {
            layers,
            virtual_nodes: Vec::new(),
            ending,
            activation,
            readout,
            dropout,
            input_dropout: 0.0,
        }
    }

    /// Sets the rate of dropout on the features.
    #[must_use]
    pub fn input_dropout(self, input_dropout: f64) -> Self {
        Self { input_dropout, ..self }
    }

    /// Gives each graph a node of `width` columns that hears from all the others between the layers, and answers them.
    pub fn with_virtual_node(self, init: &Init, width: usize) -> Result<Self> {
        let each = (1..self.layers.len())
            .map(|index| VirtualNode::new(&init.sub("virtual_nodes").sub(index - 1), width));
        Ok(Self { virtual_nodes: each.collect::<Result<_>>()?, ..self })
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
        let read =
            |x: &Tensor| self.readout.apply(pass, graphs, &first_rows(x, graphs.source_count())?);
        let dropped = |activation, block, stream: u32| {
            Epilogue::new(activation).drop_destinations(pass, block, self.dropout, stream)
        };
        let mut sum = None::<Tensor>;
        let mut add_readout = |index: usize, x: &Tensor| -> Result<()> {
            let Ending::Readouts(maps) = &self.ending else { return Ok(()) };
            let epilogue = dropped(Activation::Identity, graphs, index as u32)?;
            let part =
                ops::dense(pass, &read(x)?, &maps[index].0, Some(&maps[index].1), &epilogue)?;
            sum = Some(sum.take().map_or(Ok(part.shallow_clone()), |sum| sum.f_add(&part))?);
            Ok(())
        };
        let (first, stream) = (blocks.first().unwrap_or(graphs), self.layers.len() as u32 + 1);
        let noise = Epilogue::none().drop_sources(pass, first, self.input_dropout, stream)?;
        let mut x = ops::activate(pass, x, None, &noise)?;
        add_readout(0, &x)?;
        let (back, mut state) =
            (self.virtual_nodes.first().map(|_| to_nodes(graphs)).transpose()?, None);
        for (index, (layer, block)) in self.layers.iter().zip(blocks).enumerate() {
            let epilogue = match self.ending {
                Ending::Readouts(_) => Epilogue::new(self.activation),
                Ending::Head(_) => dropped(self.activation, block, index as u32)?,
            };
            x = layer.forward(pass, block, &block.masked(&x)?, &epilogue)?;
            add_readout(index + 1, &x)?;
            if let Some((node, back)) = self.virtual_nodes.get(index).zip(back.as_ref()) {
                let epilogue =
                    dropped(self.activation, graphs, Self::VIRTUAL_STREAMS + index as u32)?;
                x = node.exchange(pass, [graphs, back], &x, &mut state, &epilogue)?;
            }
        }
        let Ending::Head(head) = &self.ending else { return Ok(sum.unwrap_or(x)) };
        (0..).zip(head).try_fold(read(&x)?, |x, (at, linear)| {
            let epilogue = match at as usize + 1 < head.len() {
                true => dropped(self.activation, graphs, Self::HEAD_STREAMS + at)?,
                false => Epilogue::none(),
            };
            linear.apply(pass, &x, &epilogue)
        })
    }

    fn is_replayable(&self) -> bool {
        self.layers.iter().all(|layer| layer.is_replayable())
    }

    fn needs_degrees(&self) -> bool {
        self.layers.iter().any(|layer| layer.needs_degrees())
    }
}
