//! Where to draw the nodes of a small graph: so that their distances are nearly those along its edges. This is stress
//! minimised by stochastic gradient descent (Zheng, Pawar and Goodman, 2019), the same each time.

use nhop_graph::Key;

const ROUNDS: usize = 60;

/// The length of the shortest way between every two nodes. Those without one are a little further than any others.
fn distances(count: usize, edges: &[[usize; 2]]) -> Vec<Vec<f64>> {
    let mut all = vec![vec![f64::INFINITY; count]; count];
    edges.iter().for_each(|&[from, to]| (all[from][to], all[to][from]) = (1.0, 1.0));
    for via in 0..count {
        let onward = all[via].clone();
        for row in &mut all {
            let first = row[via];
            row.iter_mut().zip(&onward).for_each(|(known, rest)| *known = known.min(first + rest));
        }
    }
    let far = 1.0
        + all.iter().flatten().copied().filter(|length| length.is_finite()).fold(1.0, f64::max)
            / 2.0;
    all.iter_mut().flatten().filter(|length| length.is_infinite()).for_each(|length| *length = far);
    all
}

/// A point in the unit square for each of `count` nodes.
pub fn place(count: usize, edges: &[[usize; 2]]) -> Vec<[f64; 2]> {
    let (wanted, key) = (distances(count, edges), Key::new(0));
    let mut points = Vec::from_iter(
        (0..count as u64)
            .map(|node| [0, 1].map(|axis| key.at(node).at(axis).below(1 << 20) as f64 * 1e-6)),
    );
    let mut pairs = Vec::from_iter((0..count).flat_map(|a| (0..a).map(move |b| (a, b))));
    let longest = pairs.iter().map(|&(a, b)| wanted[a][b]).fold(1.0, f64::max);
    for round in 0..ROUNDS {
        let rate = longest.powi(2) * (0.02 / longest.powi(2)).powf(round as f64 / ROUNDS as f64);
        key.at(round as u64).shuffle(&mut pairs);
        for &(a, b) in &pairs {
            let apart = [0, 1].map(|axis| points[a][axis] - points[b][axis]);
            let length = apart[0].hypot(apart[1]).max(1e-9);
            let step =
                (rate / wanted[a][b].powi(2)).min(1.0) * (length - wanted[a][b]) / (2.0 * length);
            for (axis, apart) in apart.into_iter().enumerate() {
                points[a][axis] -= step * apart;
                points[b][axis] += step * apart;
            }
        }
    }
    let along = |axis: usize| points.iter().map(move |point| point[axis]);
    let bounds = [0, 1]
        .map(|axis| [along(axis).fold(f64::MAX, f64::min), along(axis).fold(f64::MIN, f64::max)]);
    let size = bounds.iter().map(|[low, high]| high - low).fold(2.0, f64::max);
    points
        .iter()
        .map(|point| {
            [0, 1]
                .map(|axis| 0.5 + (point[axis] - (bounds[axis][0] + bounds[axis][1]) / 2.0) / size)
        })
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_ring_is_drawn_round_and_within_the_square() {
        let points = super::place(12, &Vec::from_iter((0..12).map(|node| [node, (node + 1) % 12])));
        let radii = points.iter().map(|point| (point[0] - 0.5).hypot(point[1] - 0.5));
        assert!(radii.clone().all(|radius| (0.45..0.55).contains(&radius)), "{points:?}");
        assert!(points.iter().flatten().all(|share| (-1e-9..1.0 + 1e-9).contains(share)));
        assert_eq!(super::place(1, &[]), [[0.5; 2]]);
    }
}
