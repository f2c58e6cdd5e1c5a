//! Errors and ownership across the C++ boundary.

use nhop_shm::Array;
use nhop_torch::tch::{Device, Kind, Tensor};
use nhop_torch::{array_tensor, gradients, record, reuse_buffers};

fn variable() -> Tensor {
    Tensor::from_slice(&[2f32]).set_requires_grad(true)
}

#[test]
fn an_error_or_panic_in_backward_fails_the_pass() {
    let x = variable();
    let failing = record(x.detach() * 1, &[&x], &[], |_| Err("no gradient today".into())).unwrap();
    assert!(gradients(&failing, &[&x]).unwrap_err().to_string().contains("no gradient today"));
    let panicking = record(x.detach() * 1, &[&x], &[], |_| panic!("oh no")).unwrap();
    assert!(gradients(&panicking, &[&x]).unwrap_err().to_string().contains("panicked"));
}

#[test]
fn changing_a_saved_tensor_is_noticed() {
    let (x, mut factor) = (variable(), Tensor::from_slice(&[5f32]));
    let y = record(x.detach() * &factor, &[&x], &[&factor], |pass| {
        Ok(vec![Some(pass.gradient() * pass.saved(0))])
    });
    factor += 1;
    assert!(gradients(&y.unwrap(), &[&x]).unwrap_err().to_string().contains("inplace"));
}

#[test]
fn an_unused_input_has_no_gradient() {
    let (x, unused) = (variable(), variable());
    let found = gradients(&(&x * 3), &[&x, &unused]).unwrap();
    assert_eq!(
        found.iter().map(|g| g.as_ref().map(|g| g.double_value(&[0]))).collect::<Vec<_>>(),
        [Some(3.0), None]
    );
}

#[test]
fn a_tensor_keeps_its_array_alive() {
    // SAFETY: the tensor is only read, as `f32`.
    let tensor = unsafe { array_tensor(&Array::from(vec![1f32; 1 << 20]), Kind::Float) }.unwrap();
    assert_eq!(tensor.sum(None).double_value(&[]), f64::from(1 << 20));
}

#[test]
fn a_large_buffer_is_reused_for_a_slightly_larger_one() {
    reuse_buffers();
    let _ = Tensor::full([5_000_000], 7, (Kind::Float, Device::Cpu));
    assert_eq!(
        Tensor::empty([5_100_000], (Kind::Float, Device::Cpu)).double_value(&[4_000_000]),
        7.0
    );
}

#[test]
fn matrices_are_lent_only_as_values_that_are_set_and_stay_so() {
    reuse_buffers();
    drop(Tensor::ones([512, 512], (Kind::Float, Device::Cpu)));
    let check_zeros = |values: &mut [f32]| assert!(values.iter().all(|&value| value == 0.0));
    let matrix = nhop_torch::fill_matrix(512, 512, check_zeros).unwrap();
    let read_after_write = |values: &[f32]| {
        let _ = matrix.shallow_clone().fill_(7.0).resize_([4096, 4096]);
        values[0]
    };
    assert_eq!(nhop_torch::read_matrix(&matrix, read_after_write).unwrap(), 0.0);
}
