//! The small values that name things: a node, a link and a split.

use std::fmt;

use bytemuck::{Pod, Zeroable};

/// `u32::MAX` itself is kept for padding.
pub(crate) const MAX_NODES: usize = u32::MAX as usize;
pub(crate) const MAX_RELATIONS: usize = u16::MAX as usize;
pub(crate) const MAX_CLASSES: usize = 1 << 20;

/// A node of a graph, as opposed to a row of a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct NodeId(u32);

impl NodeId {
    /// The node numbered `id`.
    #[inline]
    pub const fn new(id: u32) -> Self {
        Self(id)
    }

    /// The node's number.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }

    /// The node's position in per-node arrays.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An edge that may or may not exist.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Link {
    /// Where it starts.
    pub source: NodeId,
    /// Where it ends.
    pub destination: NodeId,
    /// Its relation; 0 in a graph without any.
    pub relation: u32,
}

impl Link {
    /// The link from node number `source` to `destination`.
    pub fn new(source: u32, destination: u32, relation: u32) -> Self {
        Self { source: NodeId::new(source), destination: NodeId::new(destination), relation }
    }

    /// The link the other way, in the same relation.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source, ..self }
    }
}

/// One of the three parts of [`Splits`](crate::Splits).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Split {
    Train,
    Valid,
    Test,
}

impl Split {
    /// All three, in the usual order.
    pub const ALL: [Self; 3] = [Self::Train, Self::Valid, Self::Test];
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["train", "valid", "test"][*self as usize])
    }
}
