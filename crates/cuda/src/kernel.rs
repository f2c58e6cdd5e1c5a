//! Kernel source, and the description of a launch.

use crate::Span;

/// Threads per block, as `BLOCK` in the prelude.
pub(crate) const BLOCK: usize = 256;

/// CUDA C++ source that is compiled when one of its kernels is first launched.
///
/// A prelude defines `u16`, `u32`, `u64`, `KERNEL`, `DEVICE`, `BLOCK`, `WARP`, `ALL_LANES`, `NONE`,
/// `thread_index()`, `warp_index()`, `lane_index()` and `warp_sum()`.
#[derive(Debug)]
pub struct Program {
    pub(crate) name: &'static str,
    parts: &'static [&'static str],
}

impl Program {
    /// The program made of `parts`, in order. Keep it in a `static`.
    pub const fn new(name: &'static str, parts: &'static [&'static str]) -> Self {
        Self { name, parts }
    }

    pub(crate) fn source(&self) -> String {
        [&[include_str!("prelude.cuh")], self.parts].concat().join("\n")
    }

    /// The names of the kernels.
    pub fn kernels(&self) -> impl Iterator<Item = &'static str> {
        let lines = self.parts.iter().flat_map(|part| part.lines());
        lines.filter_map(|line| line.trim_start().strip_prefix("KERNEL ")?.split('(').next())
    }

    /// Tells programs apart within this process.
    pub(crate) fn id(&'static self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

/// How many blocks a launch has. It may have more threads than were asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub(crate) blocks: usize,
}

impl Grid {
    /// This many blocks.
    pub fn blocks(blocks: usize) -> Self {
        Self { blocks }
    }

    /// At least this many threads.
    pub fn threads(count: usize) -> Self {
        Self::blocks(count.div_ceil(BLOCK))
    }

    /// At least this many warps.
    pub fn warps(count: usize) -> Self {
        Self::blocks(count.div_ceil(BLOCK / 32))
    }
}

/// A kernel's argument.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Arg {
    Pointer(Span),
    U32(u32),
    U64(u64),
    F32(f32),
}

impl Arg {
    /// The value in the low bytes, where a little-endian machine reads it whatever its size.
    pub(crate) fn bits(&self) -> u64 {
        match *self {
            Self::Pointer(span) => span.address(),
            Self::U32(value) => value.into(),
            Self::U64(value) => value,
            Self::F32(value) => value.to_bits().into(),
        }
    }
}

macro_rules! conversions {
    ($($type:ty => $convert:expr),* $(,)?) => {
        $(impl From<$type> for Arg {
            fn from(value: $type) -> Self {
                $convert(value)
            }
        })*
    };
}

conversions! {
    Span => Self::Pointer,
    Option<Span> => |span: Option<Span>| Self::Pointer(span.unwrap_or_default()),
    bool => |flag: bool| Self::U32(flag.into()),
    u32 => Self::U32,
    u64 => Self::U64,
    usize => |count| Self::U64(count as u64),
    f32 => Self::F32,
}

/// A list of [`Arg`]s. A `usize` is a `u64`, a `bool` a `u32`, and `None` a null pointer.
#[macro_export]
macro_rules! args {
    ($($value:expr),* $(,)?) => { &[$($crate::Arg::from($value)),*] };
}
