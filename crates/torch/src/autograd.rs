//! Operators with a backward pass of their own.

use std::cell::RefCell;
use std::error::Error;
use std::ffi::{CString, c_char, c_void};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use tch::Tensor;
use torch_sys::C_tensor;

use crate::{Status, TorchError, drop_boxed};

type Callback = unsafe extern "C" fn(
    *mut c_void,
    *mut C_tensor,
    *const *mut C_tensor,
    *const bool,
    *mut *mut C_tensor,
) -> *const c_char;

unsafe extern "C" {
    fn nhop_record(
        output: *const C_tensor,
        inputs: *const *const C_tensor,
        input_count: usize,
        saved: *const *const C_tensor,
        saved_count: usize,
        closure: *mut c_void,
        backward: Callback,
        drop: unsafe extern "C" fn(*mut c_void),
    ) -> Status;
    fn nhop_gradients(
        loss: *const C_tensor,
        inputs: *const *const C_tensor,
        count: usize,
        results: *mut *mut C_tensor,
    ) -> Status;
}

/// What a backward closure is given.
#[derive(Debug)]
pub struct BackwardPass<'a> {
    gradient: Tensor,
    saved: Vec<Tensor>,
    needed: &'a [bool],
}

impl BackwardPass<'_> {
    /// The gradient of the output, contiguous.
    pub fn gradient(&self) -> &Tensor {
        &self.gradient
    }

    /// The tensor that was saved in position `index`.
    pub fn saved(&self, index: usize) -> &Tensor {
        &self.saved[index]
    }

    /// Whether anything needs the gradient of input `index`.
    pub fn needs(&self, index: usize) -> bool {
        self.needed.get(index).is_some_and(|&needed| needed)
    }
}

type Gradients = Result<Vec<Option<Tensor>>, Box<dyn Error + Send + Sync>>;

struct Closure {
    input_count: usize,
    saved_count: usize,
    backward: Box<dyn Fn(&BackwardPass) -> Gradients + Send>,
}

fn pointers(tensors: &[&Tensor]) -> Vec<*const C_tensor> {
    tensors.iter().map(|tensor| tensor.as_ptr()).collect()
}

/// Tells autograd that `output`, computed out of its sight, depends on `inputs`.
///
/// `backward` returns a gradient or `None` for each input. List the inputs and the output that it
/// reads in `saved` rather than capturing them: autograd then frees them early and notices if they
/// are changed in place. An error or panic in `backward` fails the backward pass.
pub fn record(
    output: Tensor,
    inputs: &[&Tensor],
    saved: &[&Tensor],
    backward: impl Fn(&BackwardPass) -> Gradients + Send + 'static,
) -> Result<Tensor, TorchError> {
    let (inputs, saved) = (pointers(inputs), pointers(saved));
    let (input_count, saved_count) = (inputs.len(), saved.len());
    let closure = Box::new(Closure { input_count, saved_count, backward: Box::new(backward) });
    // SAFETY: the tensors outlive the call and the counts match the lists. The shim owns the
    // closure from here on, calls it under a lock, and drops it once.
    unsafe {
        nhop_record(
            output.as_ptr(),
            inputs.as_ptr(),
            input_count,
            saved.as_ptr(),
            saved_count,
            Box::into_raw(closure).cast(),
            call_backward,
            drop_boxed::<Closure>,
        )
    }
    .check()?;
    Ok(output)
}

/// # Safety
/// `closure` must be a `Closure`, and the lists must have the lengths that it records.
unsafe extern "C" fn call_backward(
    closure: *mut c_void,
    gradient: *mut C_tensor,
    saved: *const *mut C_tensor,
    needed: *const bool,
    results: *mut *mut C_tensor,
) -> *const c_char {
    thread_local!(static MESSAGE: RefCell<CString> = RefCell::default());
    let run = || -> Result<(), Box<dyn Error + Send + Sync>> {
        // SAFETY: guaranteed by the caller. A recorded operator has an input, so `needed` and
        // `results` are not null; `saved` is read only if it has elements.
        let (closure, pass, results) = unsafe {
            let closure = &*closure.cast::<Closure>();
            let saved = (0..closure.saved_count).map(|i| Tensor::clone_from_ptr(*saved.add(i)));
            let pass = BackwardPass {
                gradient: Tensor::clone_from_ptr(gradient),
                saved: saved.collect(),
                needed: slice::from_raw_parts(needed, closure.input_count),
            };
            (closure, pass, slice::from_raw_parts_mut(results, closure.input_count))
        };
        for (result, gradient) in results.iter_mut().zip((closure.backward)(&pass)?) {
            *result = gradient.map_or(ptr::null_mut(), |kept| ManuallyDrop::new(kept).as_mut_ptr());
        }
        Ok(())
    };
    let message = match catch_unwind(AssertUnwindSafe(run)) {
        Ok(Ok(())) => return ptr::null(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "a backward pass panicked".into(),
    };
    MESSAGE.set(CString::new(message).unwrap_or_default());
    MESSAGE.with_borrow(|message| message.as_ptr())
}

/// The gradient of `loss` for each of `inputs`, or `None` where it does not depend on one.
pub fn gradients(loss: &Tensor, inputs: &[&Tensor]) -> Result<Vec<Option<Tensor>>, TorchError> {
    let (inputs, mut results) = (pointers(inputs), vec![ptr::null_mut(); inputs.len()]);
    // SAFETY: the tensors outlive the call, and both lists have the length given.
    unsafe { nhop_gradients(loss.as_ptr(), inputs.as_ptr(), inputs.len(), results.as_mut_ptr()) }
        .check()?;
    // SAFETY: a result that is not null is a new tensor that nothing else owns.
    let own =
        |result: *mut C_tensor| (!result.is_null()).then(|| unsafe { Tensor::from_ptr(result) });
    Ok(results.into_iter().map(own).collect())
}
