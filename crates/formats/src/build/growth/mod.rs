//! New rows and edges on top of a data set.
//!
//! They are read as any tables are, with the data set's encoders and with its ids already entered, so its nodes keep
//! their order within their type. Each part of the result is then completed from the data set.

mod edges;
mod labels;

use nhop_graph::{Dataset, Link, NodeId, Split};

use super::held_out::HeldOut;
use super::nodes::Nodes;
use crate::Import;

/// A data set, and where its nodes are now that their types have grown.
pub struct Growth<'a> {
    import: &'a Import,
    data: &'a Dataset,
    /// By type.
    shifts: Vec<u32>,
    node_count: usize,
}

impl<'a> Growth<'a> {
    /// If `import` adds to a data set, whose types have become the first of `types`.
    pub fn of(import: &'a Import, types: &[Nodes]) -> Option<Self> {
        let (data, mut node_count, mut shifts) = (&*import.base.as_ref()?.data, 0, Vec::new());
        for (index, nodes) in types.iter().enumerate() {
            let stored = data.node_types().get(index);
            shifts.extend(stored.map(|stored| (node_count - stored.range().start) as u32));
            node_count += nodes.ids.count();
        }
        Some(Self { import, data, shifts, node_count })
    }

    fn place(&self, node: NodeId) -> NodeId {
        NodeId::new(node.get() + self.shifts[self.data.type_of(node)])
    }

    /// Puts the data set's held-out links before the new ones.
    pub fn hold_out(&self, held_out: &mut HeldOut) {
        let moved = |link: &Link| Link {
            source: self.place(link.source),
            destination: self.place(link.destination),
            ..*link
        };
        for (at, split) in [Split::Valid, Split::Test].into_iter().enumerate() {
            held_out.links[at].splice(..0, self.data.links(split).iter().map(moved));
            held_out.non_links[at].splice(..0, self.data.non_links(split).iter().map(moved));
        }
    }
}
