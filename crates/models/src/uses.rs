//! The uses of each source row of a block, so that a backward pass on the CPU can sum per row without locks.

use std::sync::OnceLock;

/// One use of a source row: along an edge, or as a destination's own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    destination: u32,
    edge: u32,
}

impl Use {
    const OWN: u32 = u32::MAX;

    #[inline(always)]
    pub fn destination(self) -> usize {
        self.destination as usize
    }

    /// The edge, or `None` for the destination's own row.
    #[inline(always)]
    pub fn edge(self) -> Option<usize> {
        (self.edge != Self::OWN).then_some(self.edge as usize)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Uses {
    offsets: Vec<u32>,
    uses: Vec<Use>,
    destinations: OnceLock<[Vec<u32>; 2]>,
}

impl Uses {
    /// For the block that has these lists, and `rows` sources.
    pub fn new(ends: &[u32], sources: &[u32], own_rows: Option<&[u32]>, rows: usize) -> Self {
        let destinations = 0..ends.len() as u32 - 1;
        let own_row =
            |destination: u32| own_rows.map_or(destination, |all| all[destination as usize]);
        let mut offsets = vec![0; rows + 2];
        sources.iter().for_each(|&source| offsets[source as usize + 2] += 1);
        destinations
            .clone()
            .for_each(|destination| offsets[own_row(destination) as usize + 2] += 1);
        (2..offsets.len()).for_each(|row| offsets[row] += offsets[row - 1]);

        let mut uses = vec![Use { destination: 0, edge: 0 }; sources.len() + destinations.len()];
        let mut add = |row: u32, destination, edge| {
            let next = &mut offsets[row as usize + 1];
            uses[*next as usize] = Use { destination, edge };
            *next += 1;
        };
        for destination in destinations {
            add(own_row(destination), destination, Use::OWN);
            for edge in ends[destination as usize]..ends[destination as usize + 1] {
                add(sources[edge as usize], destination, edge);
            }
        }
        Self { offsets, uses, destinations: OnceLock::new() }
    }

    /// Where each row's edges start, and their destinations.
    pub fn destinations(&self) -> [&[u32]; 2] {
        let lists = self.destinations.get_or_init(|| {
            let (mut ends, mut all) = (vec![0], Vec::with_capacity(self.uses.len()));
            for row in 0..self.offsets.len() - 2 {
                all.extend(
                    self.of(row).iter().filter_map(|used| used.edge().and(Some(used.destination))),
                );
                ends.push(all.len() as u32);
            }
            [ends, all]
        });
        lists.each_ref().map(Vec::as_slice)
    }

    #[inline(always)]
    pub fn of(&self, row: usize) -> &[Use] {
        &self.uses[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }
}
