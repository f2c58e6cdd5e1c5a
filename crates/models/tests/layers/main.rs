//! Layers and operators against DGL's and PyG's values, and against plain libtorch.

mod dense_reference;
mod golden;
mod links;
mod operators;
mod relational;

use nhop_graph::Key;
use nhop_models::tch::{Kind, Tensor};

/// Seeded values in `[-1, 1)` that gradients are taken for.
fn random(seed: u64, shape: &[i64]) -> Tensor {
    let count = shape.iter().product::<i64>() as u64;
    let values: Vec<_> =
        (0..count).map(|index| 2.0 * Key::new(seed).at(index).unit() - 1.0).collect();
    Tensor::from_slice(&values).view(shape).set_requires_grad(true)
}

#[track_caller]
fn assert_close(what: &str, found: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(found.size(), expected.size(), "{what}");
    let [found, expected] = [found, expected].map(|tensor| tensor.to_kind(Kind::Double));
    let error = (&found - &expected).abs() / (expected.abs() + 1.0);
    assert!(
        error.le(tolerance).all().int64_value(&[]) == 1,
        "{what} is off by {}",
        error.max().double_value(&[])
    );
}
