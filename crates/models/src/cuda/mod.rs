//! The operators' kernels for the GPU. Arguments have been checked by [`ops`](crate::ops).

mod attention;
mod relational;

use nhop_cuda::{Arg, Grid, Program, Span, args};

use crate::finish::Dropout;
use crate::ops::{AdamStep, Reduce, RowStep};
use crate::tch::{Kind, Tensor};
use crate::{Accelerator, Block, Finish, Result};

/// The operators' kernels.
pub static PROGRAM: Program = Program::new(
    "models",
    &[
        nhop_sampler::cuda::RANDOM_SOURCE,
        include_str!("common.cuh"),
        include_str!("aggregate.cu"),
        include_str!("attention.cu"),
        include_str!("relational.cu"),
        include_str!("activate.cu"),
        include_str!("adam.cu"),
        include_str!("skip_gram.cu"),
    ],
);

/// Launches kernels for one pass. New activations are of `kind`.
#[derive(Clone, Copy)]
pub(crate) struct Kernels<'a> {
    pub gpu: &'a Accelerator,
    pub kind: Kind,
}

fn is_bf16(tensor: &Tensor) -> bool {
    tensor.kind() == Kind::BFloat16
}

fn shape(matrix: &Tensor) -> Result<(usize, usize)> {
    Ok(matrix.size2().map(|(rows, columns)| (rows as usize, columns as usize))?)
}

impl Kernels<'_> {
    fn launch(self, kernel: &'static str, grid: Grid, args: &[&[Arg]]) -> Result<()> {
        // SAFETY: `ops` has checked the shapes and `Block` the indices, and the callers in this
        // module size the outputs. libtorch reuses a tensor's memory only in this stream's order.
        Ok(unsafe { self.gpu.stream()?.launch(&PROGRAM, kernel, grid, &args.concat()) }?)
    }

    fn span(self, tensor: &Tensor) -> Span {
        self.gpu.span(tensor)
    }

    fn optional(self, tensor: Option<&Tensor>) -> Span {
        tensor.map(|tensor| self.span(tensor)).unwrap_or_default()
    }

    /// A pointer and its bf16 flag.
    fn matrix(self, tensor: &Tensor) -> [Arg; 2] {
        *args![self.span(tensor), is_bf16(tensor)]
    }

    /// `BLOCK_PARAMETERS`.
    fn block(self, block: &Block) -> [Arg; 4] {
        *args![
            self.span(&block.offsets),
            self.span(&block.sources),
            self.optional(block.own_rows.as_ref()),
            block.destination_count()
        ]
    }

    /// `REDUCE_PARAMETERS`.
    fn reduce(self, reduce: &Reduce) -> [Arg; 4] {
        let code: u32 = match reduce {
            Reduce::Mean | Reduce::Scaled(_) => 0,
            Reduce::MeanWithSelf => 1,
            Reduce::Max => 2,
            Reduce::Sum => 3,
        };
        let norms = reduce.norms();
        *args![
            code,
            self.optional(norms.and_then(|norms| norms.sources.as_ref())),
            self.optional(norms.map(|norms| &norms.destinations)),
            self.optional(norms.and_then(|norms| norms.edges.as_ref()))
        ]
    }

    /// `MASK_PARAMETERS`.
    fn mask(self, dropout: Option<&Dropout>) -> [Arg; 6] {
        match dropout {
            Some(Dropout { key, purpose, stream, nodes, threshold, scale }) => *args![
                self.span(key),
                *purpose as u32,
                *stream,
                self.optional(nodes.as_ref()),
                *threshold,
                *scale
            ],
            None => *args![None, 0u32, 0u32, None, 0u32, 1.0],
        }
    }

    fn allocate(self, rows: usize, columns: usize, kind: Kind) -> Result<Tensor> {
        Ok(Tensor::f_empty([rows as i64, columns as i64], (kind, self.gpu.device()))?)
    }

    fn zeros(self, rows: usize, columns: usize) -> Result<Tensor> {
        Ok(self.allocate(rows, columns, Kind::Float)?.f_zero_()?)
    }

    pub fn aggregate(
        self,
        block: &Block,
        x: &Tensor,
        reduce: &Reduce,
        beside_self: bool,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let (rows, width) = (block.destination_count(), shape(x)?.1);
        let skip = if beside_self { width } else { 0 };
        let output = self.allocate(rows, skip + width, self.kind)?;
        let winners = matches!(reduce, Reduce::Max)
            .then(|| self.allocate(rows, width, Kind::Int))
            .transpose()?;
        let (kernel, how) = match &winners {
            Some(winners) => ("aggregate_max", args![self.span(winners)].to_vec()),
            None => ("aggregate_sum", self.reduce(reduce).to_vec()),
        };
        self.launch(
            kernel,
            Grid::warps(rows),
            &[&self.block(block), &self.matrix(x), args![width, skip], &how, &self.matrix(&output)],
        )?;
        Ok((output, winners))
    }

    pub fn aggregate_backward(
        self,
        block: &Block,
        gradient: &Tensor,
        reduce: &Reduce,
        beside_self: bool,
        winners: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (rows, columns) = shape(gradient)?;
        let skip = if beside_self { columns / 2 } else { 0 };
        let for_x = self.zeros(block.source_count, columns - skip)?;
        let (widths, rest) =
            (args![columns - skip, skip], args![self.optional(winners), self.span(&for_x)]);
        self.launch(
            "aggregate_backward",
            Grid::warps(rows),
            &[&self.block(block), &self.matrix(gradient), widths, &self.reduce(reduce), rest],
        )?;
        Ok(for_x)
    }

    pub fn activate(self, x: &Tensor, bias: Option<&Tensor>, finish: &Finish) -> Result<Tensor> {
        let (rows, width) = shape(x)?;
        let output = self.allocate(rows, width, self.kind)?;
        let how = args![rows, width, self.optional(bias), finish.activation as u32];
        self.launch(
            "activate",
            Grid::warps(rows),
            &[&self.matrix(x), how, &self.mask(finish.dropout.as_ref()), &self.matrix(&output)],
        )?;
        Ok(output)
    }

    pub fn activate_backward(
        self,
        gradient: &Tensor,
        output: &Tensor,
        finish: &Finish,
    ) -> Result<Tensor> {
        let (rows, width) = shape(output)?;
        let (gradient, for_x) =
            (gradient.f_type_as(output)?, self.allocate(rows, width, output.kind())?);
        let how = args![
            self.span(&gradient),
            self.span(output),
            is_bf16(output),
            rows,
            width,
            finish.activation as u32
        ];
        self.launch(
            "activate_backward",
            Grid::warps(rows),
            &[how, &self.mask(finish.dropout.as_ref()), args![self.span(&for_x)]],
        )?;
        Ok(for_x)
    }

    /// `STEP_PARAMETERS`.
    fn step(self, step: AdamStep) -> [Arg; 7] {
        let ([beta1, beta2], epsilon) = (AdamStep::BETAS, AdamStep::EPSILON);
        let AdamStep { gradient_scale, weight_decay, step_size, variance_scale } = step;
        *args![gradient_scale, weight_decay, beta1, beta2, epsilon, step_size, variance_scale]
    }

    pub fn adam(self, state: &Tensor, gradient: &Tensor, step: AdamStep) -> Result<()> {
        let count = gradient.numel();
        self.launch(
            "adam",
            Grid::threads(count),
            &[args![self.span(state), self.span(gradient), count], &self.step(step)],
        )
    }

    pub fn update_rows(
        self,
        state: &Tensor,
        rows: &Tensor,
        gradient: &Tensor,
        step: RowStep,
    ) -> Result<()> {
        let (count, values) = (state.numel() / state.size()[0] as usize, gradient.numel());
        let table = args![
            self.span(state),
            count,
            self.span(rows),
            self.span(gradient),
            values,
            shape(gradient)?.1,
            step.is_adagrad
        ];
        self.launch("update_rows", Grid::threads(values), &[table, &self.step(step.constants)])
    }
}
