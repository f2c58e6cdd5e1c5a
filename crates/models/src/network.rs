//! Models: what the training loop calls.

use crate::layers::Sealed;
use crate::tch::{Device, Tensor};
use crate::{Activation, Block, Epilogue, Layer, ModelError, Pass, Result, ops};

/// Maps the features of a sampled neighbourhood to one output row per seed.
pub trait Model {
    /// `blocks` has one block per hop, input layer first; `x` has a row per source of the first.
    fn forward(&self, pass: &Pass, blocks: &[Block], x: &Tensor) -> Result<Tensor>;

    /// Whether the model touches only those rows of `x` that its first block names. If so, and it
    /// [may read shared memory](#method.may_read_shared_memory), it is given the whole feature table, and no rows are copied.
    fn reads_table_in_place(&self, _device: Device) -> bool {
        false
    }

    /// Whether a pass can be recorded as a CUDA graph: it queues the same work for inputs of the
    /// same shape, never reads a value back, and lets no padding row affect a real one.
    fn is_replayable(&self) -> bool {
        false
    }

    /// Whether the model needs [`Pass::with_degrees`].
    fn needs_degrees(&self) -> bool {
        false
    }

    /// The model as a stack of layers, if it is one. Only such a model can be evaluated exactly.
    fn as_network(&self) -> Option<&Network> {
        None
    }

    /// As for a [`Layer`].
    #[doc(hidden)]
    fn never_writes_input(&self, _: Sealed) -> bool {
        false
    }
}

impl dyn Model + '_ {
    /// Whether it is known never to write to its input, as a [`Network`] that starts with a built-in layer is.
    pub fn may_read_shared_memory(&self) -> bool {
        self.never_writes_input(Sealed)
    }
}

/// Layers with an activation and dropout between them.
#[derive(Debug)]
#[must_use]
pub struct Network {
    layers: Vec<Box<dyn Layer>>,
    activation: Activation,
    dropout: f64,
    input_dropout: f64,
}

impl Network {
    /// `layers`, input layer first, with ReLU between them.
    pub fn new(layers: Vec<Box<dyn Layer>>) -> Self {
        Self { layers, activation: Activation::Relu, dropout: 0.0, input_dropout: 0.0 }
    }

    /// Sets the activation between layers.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Sets the rate of dropout between layers.
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }

    /// Sets the rate of dropout on the features.
    pub fn input_dropout(self, input_dropout: f64) -> Self {
        Self { input_dropout, ..self }
    }

    /// The layers, input layer first.
    pub fn layers(&self) -> &[Box<dyn Layer>] {
        &self.layers
    }

    /// What follows layer `index`.
    pub fn epilogue(&self, pass: &Pass, block: &Block, index: usize) -> Result<Epilogue> {
        if index + 1 == self.layers.len() {
            return Ok(Epilogue::none());
        }
        Epilogue::new(self.activation).drop_destinations(
            pass,
            block,
            self.dropout,
            index as u32 + 1,
        )
    }
}

impl Model for Network {
    fn forward(&self, pass: &Pass, blocks: &[Block], x: &Tensor) -> Result<Tensor> {
        if blocks.len() != self.layers.len() || blocks.is_empty() {
            let wanted = format!("{}, one per layer", self.layers.len());
            return Err(ModelError::mismatch("the number of fanouts", blocks.len(), wanted));
        }
        let noise = Epilogue::none().drop_sources(pass, &blocks[0], self.input_dropout, 0)?;
        let mut x = ops::activate(pass, x, None, &noise)?;
        for (index, (layer, block)) in self.layers.iter().zip(blocks).enumerate() {
            x = layer.forward(
                pass,
                block,
                &block.masked(&x)?,
                &self.epilogue(pass, block, index)?,
            )?;
        }
        Ok(x)
    }

    fn never_writes_input(&self, _: Sealed) -> bool {
        self.layers.first().is_some_and(|layer| layer.may_read_shared_memory())
    }

    fn needs_degrees(&self) -> bool {
        self.layers.iter().any(|layer| layer.needs_degrees())
    }

    fn as_network(&self) -> Option<&Network> {
        Some(self)
    }

    fn is_replayable(&self) -> bool {
        self.layers.iter().all(|layer| layer.is_replayable())
    }

    fn reads_table_in_place(&self, device: Device) -> bool {
        self.input_dropout == 0.0
            && self.layers.first().is_some_and(|layer| layer.reads_in_place(device))
    }
}
