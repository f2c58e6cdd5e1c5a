//! Drawing in proportion to weights, in constant time (Walker, 1977; Vose, 1991).

use crate::Key;

/// Draws positions in proportion to their weights.
#[derive(Clone, Debug)]
pub struct Alias {
    /// For each position, the chance in 2^32 that it stands for itself, and what it otherwise stands for.
    slots: Vec<[u32; 2]>,
}

impl Alias {
    /// `None` unless the weights are fewer than 2^32, none is negative, and their sum is positive and finite.
    pub fn new(mut weights: Vec<f64>) -> Option<Self> {
        let (total, count) = (weights.iter().sum::<f64>(), u32::try_from(weights.len()).ok()?);
        if !(total > 0.0 && total.is_finite()) || weights.iter().any(|&weight| weight < 0.0) {
            return None;
        }
        weights.iter_mut().for_each(|weight| *weight *= f64::from(count) / total);
        let (mut light, mut heavy): (Vec<_>, Vec<_>) =
            (0..count).partition(|&at| weights[at as usize] < 1.0);
        let mut slots = Vec::from_iter((0..count).map(|at| [u32::MAX, at]));
        while let (Some(underfull), Some(&other)) = (light.pop(), heavy.last()) {
            slots[underfull as usize] =
                [(weights[underfull as usize] * 2f64.powi(32)) as u32, other];
            weights[other as usize] -= 1.0 - weights[underfull as usize];
            light.extend(heavy.pop_if(|other| weights[*other as usize] < 1.0));
        }
        Some(Self { slots })
    }

    /// The position that `key` stands for.
    #[inline]
    pub fn draw(&self, key: Key) -> u32 {
        let at = key.below(self.slots.len() as u64) as usize;
        let [chance, other] = self.slots[at];
        if (key.bits() as u32) < chance { at as u32 } else { other }
    }
}
