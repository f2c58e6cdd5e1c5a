//! Reused buffers, and tensors over memory that libtorch does not own.

use std::ffi::c_void;
use std::ptr;
use std::sync::Once;

use bytemuck::Pod;
use nhop_shm::Array;
use tch::{Device, Kind, Tensor};
use torch_sys::C_tensor;

use crate::{Status, TorchError, drop_boxed};

unsafe extern "C" {
    safe fn nhop_reuse_buffers();
    safe fn nhop_release_buffers();
    fn nhop_borrow(
        start: *mut c_void,
        bytes: i64,
        gpu: i32,
        owner: *mut c_void,
        drop: unsafe extern "C" fn(*mut c_void),
        result: *mut *mut C_tensor,
    ) -> Status;
}

/// From now on, the memory of large CPU tensors is kept for the next ones, on huge pages. At most
/// twice the peak in use is held.
pub fn reuse_buffers() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| nhop_reuse_buffers());
}

/// Returns the idle memory of [`reuse_buffers`] to the system.
pub fn release_buffers() {
    nhop_release_buffers();
}

/// A vector of `kind` over `bytes` bytes at `start`, which keeps `owner` alive.
///
/// # Safety
/// The memory must be on `device`, aligned for `kind`, and valid for as long as `owner` lives.
pub unsafe fn borrowed_tensor<O: Send + 'static>(
    owner: O,
    start: usize,
    bytes: usize,
    kind: Kind,
    device: Device,
) -> Result<Tensor, TorchError> {
    if bytes == 0 {
        return Ok(Tensor::f_empty([0], (kind, device))?);
    }
    let gpu = if let Device::Cuda(index) = device { index as i32 } else { -1 };
    let (owner, mut result) = (Box::into_raw(Box::new(owner)).cast(), ptr::null_mut());
    // SAFETY: the caller vouches for the memory. The shim drops `owner` once, and on success
    // `result` is a new tensor that nothing else owns.
    let bytes = unsafe {
        nhop_borrow(start as _, bytes as i64, gpu, owner, drop_boxed::<O>, &mut result).check()?;
        Tensor::from_ptr(result)
    };
    Ok(bytes.f_view_dtype(kind)?)
}

/// `array` as a CPU vector of `kind`, without a copy.
///
/// # Safety
/// Nothing may write to the tensor or its views, and `kind` must be no wider than `T`.
pub unsafe fn array_tensor<T: Pod + Send + Sync>(
    array: &Array<T>,
    kind: Kind,
) -> Result<Tensor, TorchError> {
    let (start, bytes) = (array.as_ptr().expose_provenance(), size_of_val(&**array));
    // SAFETY: the clone keeps the memory alive, and the caller vouches for the rest.
    unsafe { borrowed_tensor(array.clone(), start, bytes, kind, Device::Cpu) }
}

/// A new f32 matrix on the CPU, which starts as zeros and is given to `fill`.
pub fn fill_matrix(
    rows: usize,
    columns: usize,
    fill: impl FnOnce(&mut [f32]),
) -> Result<Tensor, TorchError> {
    let zeroed = |values: &mut [f32]| {
        values.fill(0.0);
        fill(values);
    };
    // SAFETY: every value is written first.
    unsafe { overwrite_matrix(rows, columns, zeroed) }
}

/// As [`fill_matrix`], without the zeros.
///
/// # Safety
/// `fill` must read no value that it has not written, and nor may the result's user.
pub unsafe fn overwrite_matrix(
    rows: usize,
    columns: usize,
    fill: impl FnOnce(&mut [f32]),
) -> Result<Tensor, TorchError> {
    let matrix = Tensor::f_empty([rows as i64, columns as i64], (Kind::Float, Device::Cpu))?;
    if matrix.numel() > 0 {
        // SAFETY: the matrix is that many floats in host memory, and nothing else has it yet.
        fill(unsafe { std::slice::from_raw_parts_mut(matrix.data_ptr().cast(), matrix.numel()) });
    }
    Ok(matrix)
}

/// Calls `read` with a copy of the values of `matrix`, as f32.
pub fn read_matrix<T>(matrix: &Tensor, read: impl FnOnce(&[f32]) -> T) -> Result<T, TorchError> {
    let mut copy = Tensor::f_empty(matrix.size(), (Kind::Float, Device::Cpu))?;
    copy.f_copy_(&matrix.f_detach()?)?;
    // SAFETY: nothing else has the copy.
    unsafe { view_matrix(&copy, read) }
}

/// As [`read_matrix`], without a copy if the matrix is contiguous f32 on the CPU.
///
/// # Safety
/// Nothing may write to, resize or replace the matrix's storage meanwhile.
pub unsafe fn view_matrix<T>(
    matrix: &Tensor,
    read: impl FnOnce(&[f32]) -> T,
) -> Result<T, TorchError> {
    let matrix = matrix.f_to_device(Device::Cpu)?.f_to_kind(Kind::Float)?.f_contiguous()?;
    Ok(read(match matrix.numel() {
        0 => &[],
        // SAFETY: the matrix is that many floats in host memory, which the caller leaves alone.
        len => unsafe { std::slice::from_raw_parts(matrix.data_ptr().cast(), len) },
    }))
}
