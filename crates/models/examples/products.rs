//! The CPU's matrix product against MKL's and oneDNN's, as libtorch calls them. Prints rows for `docs/performance.md`.

use std::time::Instant;

use nhop_models::tch::{self, Device, Kind, Tensor};
use nhop_models::{Epilogue, ModelError, Pass, ops};

/// The rows, inputs and outputs of a sampled first and second layer, a whole graph's layer, and a set of graphs'.
const SHAPES: [[i64; 3]; 4] =
    [[100_000, 200, 256], [10_000, 512, 256], [10_000, 64, 32], [1250, 64, 64]];
const ROUNDS: usize = 5;

/// The operations a second of `product`, which does so many, once the other threads have stopped spinning.
fn rate(
    operations: f64,
    product: &dyn Fn() -> Result<Tensor, ModelError>,
) -> Result<f64, ModelError> {
    let mut last = 0.0;
    for _warm_up_and_timed in 0..2 {
        let (start, mut done) = (Instant::now(), 0.0);
        while start.elapsed().as_millis() < 100 {
            drop(product()?);
            done += operations;
        }
        last = done / start.elapsed().as_secs_f64();
    }
    Ok(last)
}

fn main() -> Result<(), ModelError> {
    nhop_torch::reuse_buffers();
    let (_no_grad, pass) = (tch::no_grad_guard(), Pass::inference());
    for [rows, inputs, outputs] in SHAPES {
        let random = |shape: [i64; 2]| Tensor::f_randn(shape, (Kind::Float, Device::Cpu));
        let (x, weight) = (random([rows, inputs])?, random([inputs, outputs])?);
        let converted =
            (x.f_to_mkldnn(Kind::Float)?, weight.f_tr()?.f_contiguous()?.f_to_mkldnn(Kind::Float)?);
        let products: [&dyn Fn() -> Result<Tensor, ModelError>; 3] = [
            &|| ops::dense(&pass, &x, &weight, None, &Epilogue::none()),
            &|| Ok(x.f_mm(&weight)?),
            &|| Ok(converted.0.f_mkldnn_linear::<Tensor>(&converted.1, None)?),
        ];
        let mut rates = [[0.0; ROUNDS]; 3];
        for round in 0..ROUNDS {
            for (rates, product) in rates.iter_mut().zip(products) {
                rates[round] = rate(2e-9 * (rows * inputs * outputs) as f64, product)?;
            }
        }
        let [own, mkl, one_dnn] = rates.map(|mut rates| {
            rates.sort_by(f64::total_cmp);
            rates[ROUNDS / 2]
        });
        let ratio = own / mkl.max(one_dnn);
        println!(
            "| Product of {rows} by {inputs} by {outputs} | {own:.0} | {mkl:.0} | {one_dnn:.0} | {ratio:.2}x |"
        );
    }
    Ok(())
}
