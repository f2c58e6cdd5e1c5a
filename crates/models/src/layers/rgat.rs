//! Relational graph attention, as Hu and others (2021) use it on MAG240M.

use super::{Sealed, over_batch};
use crate::ops::{self, EdgeNorm, Reduce};
use crate::relations::{Segments, TypedEdges, sorted_by};
use crate::tch::{Device, Kind, Tensor};
use crate::{
    Activation, BatchNorm, Block, Epilogue, Gat, GatBuilder, Init, Layer, Pass, Result, cpu,
};

/// The RGAT layer: a [`Gat`] over each relation's edges, summed with `skip_weight` times the
/// destination's own row, and then batch norm. Relations have no bias: the norm cancels that of one
/// which reaches all nodes, and Adam would then follow rounding errors, which differ with the ranks.
#[derive(Debug)]
pub struct RelGat {
    relations: Vec<Gat>,
    attention: GatBuilder,
    skip_weight: Tensor,
    norm: BatchNorm,
}

impl RelGat {
    /// A layer over `relations` relations, the attention of each of which `attention` describes.
    pub fn new(init: &Init, relations: usize, attention: GatBuilder) -> Result<Self> {
        let one = |relation: usize| {
            attention.for_relation(relation).build(&init.sub("relations").sub(relation))
        };
        let (inputs, outputs) = attention.widths();
        Ok(Self {
            relations: (0..relations).map(one).collect::<Result<_>>()?,
            attention,
            skip_weight: init.glorot("skip_weight", inputs, outputs)?,
            norm: BatchNorm::new(&init.sub("norm"), outputs)?,
        })
    }

    /// The skip and each relation's attention, with the edges grouped by the host.
    fn grouped_on_host(&self, pass: &Pass, block: &Block, x: &Tensor) -> Result<Tensor> {
        let (count, x) = (self.relations.len(), &ops::source_rows(pass, block, x)?);
        let (sum, edges) = if pass.kernels().is_none() && self.attention.passes_lone_edges(pass) {
            // Among many relations, most edges are alone in theirs, and one product serves those and the skip.
            let [lone, rivals] =
                TypedEdges::of(block, count, &EdgeNorm::Mean, true)?.part_at_unit_norm();
            let all = Vec::from_iter(
                self.relations.iter().map(|gat| &gat.weight).chain([&self.skip_weight]),
            );
            let shape = [None, Some(1), Some(x.size()[1]), None];
            let weights = ops::floats(
                pass,
                "the relations' weights",
                &Tensor::f_stack(&all, 0)?.f_unsqueeze(1)?,
                &shape,
            )?;
            (ops::over_edges(lone, x, &weights)?, rivals)
        } else {
            (
                self.skip(pass, block, x)?.f_to_kind(Kind::Float)?,
                TypedEdges::of(block, count, &EdgeNorm::Sum, false)?,
            )
        };
        let segments = edges.segments();
        if segments.relations.is_empty() {
            return Ok(sum);
        }
        let is_in_place = !x.requires_grad() && self.reads_in_place(pass.device());
        let attend = |(relation, part, x): (usize, Block, Tensor)| {
            self.relations[relation].forward(
                pass,
                &part.to_device(pass.device())?,
                &x,
                &Epilogue::none(),
            )
        };
        let parts = by_relation((pass, block), &segments, x, is_in_place)?.into_iter().map(attend);
        let parts =
            Tensor::f_cat(&parts.collect::<Result<Vec<_>>>()?, 0)?.f_to_kind(Kind::Float)?;
        let (order, offsets) =
            sorted_by(0..segments.rows.len() as u32, &segments.rows, segments.row_count);
        Ok(sum.f_add(&sum_of_rows(pass, [&offsets, &order], &parts)?)?)
    }

    fn skip(&self, pass: &Pass, block: &Block, x: &Tensor) -> Result<Tensor> {
        ops::dense(pass, &block.own_rows(x)?, &self.skip_weight, None, &Epilogue::none())
    }
}

/// Row `i` is the sum of the rows of `x` that `rows[offsets[i]..offsets[i + 1]]` name.
fn sum_of_rows(pass: &Pass, [offsets, rows]: [&[u32]; 2], x: &Tensor) -> Result<Tensor> {
    let none = vec![0; offsets.len() - 1];
    let block =
        Block::over_table(offsets, rows, x.size()[0] as usize, &none, bytemuck::cast_slice(&none))?;
    ops::aggregate(pass, &block.to_device(pass.device())?, x, &Reduce::Sum)
}

/// Each relation that has segments, its block, and that block's input. Unless it reads `x` in place, that holds only the
/// rows that it needs, or each relation's gradient would be as large as `x`.
fn by_relation(
    (pass, block): (&Pass, &Block),
    segments: &Segments,
    x: &Tensor,
    is_in_place: bool,
) -> Result<Vec<(usize, Block, Tensor)>> {
    let (host, mut parts, mut needed) = (block.to_host()?, Vec::new(), Vec::<u32>::new());
    let mut places = vec![0; if is_in_place { 0 } else { block.source_count() }];
    for (relation, range) in &segments.relations {
        let (rows, ends, first) = (
            &segments.rows[range.clone()],
            &segments.offsets[range.start..=range.end],
            needed.len(),
        );
        let mut place = |row: u32| {
            let Some(place) = places.get_mut(row as usize) else { return row };
            if *place <= first {
                needed.push(row);
                *place = needed.len();
            }
            (*place - first - 1) as u32
        };
        let own_rows = Vec::from_iter(rows.iter().map(|&row| place(host.own_rows[row as usize])));
        let terms = &segments.terms[ends[0] as usize..ends[rows.len()] as usize];
        let sources = Vec::from_iter(terms.iter().map(|term| place(term.0)));
        let offsets = Vec::from_iter(ends.iter().map(|end| end - ends[0]));
        let nodes = Vec::from_iter(rows.iter().map(|&row| host.nodes[row as usize]));
        let count = if is_in_place { block.source_count() } else { needed.len() - first };
        parts.push((
            *relation,
            Block::over_table(&offsets, &sources, count, &own_rows, bytemuck::cast_slice(&nodes))?,
        ));
    }
    let inputs = if is_in_place {
        parts.iter().map(|_| x.shallow_clone()).collect()
    } else {
        let counts = Vec::from_iter(parts.iter().map(|(_, part)| part.source_count() as i64));
        sum_of_rows(pass, [&Vec::from_iter(0..=needed.len() as u32), &needed], x)?
            .f_split_with_sizes(counts, 0)?
    };
    Ok(parts.into_iter().zip(inputs).map(|((relation, part), x)| (relation, part, x)).collect())
}

impl Layer for RelGat {
    fn forward(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        if x.dim() == 3 {
            return over_batch(pass, block, x, epilogue, |block, x| {
                self.forward(pass, block, x, &Epilogue::none())
            });
        }
        let sum = match Gat::over_relations((&self.relations, self.attention), pass, block, x)? {
            Some(messages) => self.skip(pass, block, x)?.f_add(&messages)?,
            None => self.grouped_on_host(pass, block, x)?,
        };
        self.norm.forward(pass, block, &sum, epilogue)
    }

    fn never_writes_input(&self, _: Sealed) -> bool {
        true
    }

    fn reads_in_place(&self, device: Device) -> bool {
        device == Device::Cpu && cpu::scores_by_vectors(self.attention.widths().0)
    }

    fn is_replayable(&self) -> bool {
        self.attention.is_plain() && !self.relations.is_empty()
    }
}

/// A layer, then its activation and dropout, and then a perceptron with one hidden layer: `hidden_weight`,
/// batch norm, ReLU, dropout, `weight` and `bias`.
#[derive(Debug)]
pub struct MlpHead {
    layer: Box<dyn Layer>,
    activation: Activation,
    dropout: f64,
    hidden_weight: Tensor,
    norm: BatchNorm,
    weight: Tensor,
    bias: Tensor,
}

impl MlpHead {
    /// The dropout streams of a head, which no stack of layers reaches.
    const STREAMS: [u32; 2] = [1 << 16, (1 << 16) + 1];

    /// A head from the `width` columns of `layer` to `outputs`.
    pub fn new(
        init: &Init,
        layer: Box<dyn Layer>,
        [width, outputs]: [usize; 2],
        activation: Activation,
        dropout: f64,
    ) -> Result<Self> {
        Ok(Self {
            layer,
            activation,
            dropout,
            hidden_weight: init.glorot("hidden_weight", width, width)?,
            norm: BatchNorm::new(&init.sub("norm"), width)?,
            weight: init.glorot("weight", width, outputs)?,
            bias: init.zeros("bias", outputs)?,
        })
    }
}

impl Layer for MlpHead {
    fn forward(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        if x.dim() == 3 {
            return over_batch(pass, block, x, epilogue, |block, x| {
                self.forward(pass, block, x, &Epilogue::none())
            });
        }
        let after = |activation, stream| {
            Epilogue::new(activation).drop_destinations(pass, block, self.dropout, stream)
        };
        let x = self.layer.forward(pass, block, x, &after(self.activation, Self::STREAMS[0])?)?;
        let x = ops::dense(pass, &x, &self.hidden_weight, None, &Epilogue::none())?;
        let x = self.norm.forward(pass, block, &x, &after(Activation::Relu, Self::STREAMS[1])?)?;
        ops::dense(pass, &x, &self.weight, Some(&self.bias), epilogue)
    }

    fn reads_in_place(&self, device: Device) -> bool {
        self.layer.reads_in_place(device)
    }

    fn is_replayable(&self) -> bool {
        self.layer.is_replayable()
    }
}
