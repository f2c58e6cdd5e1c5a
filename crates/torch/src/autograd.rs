//! Operators with a backward pass of their own.

use std::any::Any;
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
        bypass: bool,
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
        watched: usize,
        context: *mut c_void,
        ready: unsafe extern "C" fn(*mut c_void, usize, *mut C_tensor) -> *const c_char,
        results: *mut *mut C_tensor,
    ) -> Status;
    fn nhop_visit_closure(
        tensor: *const C_tensor,
        context: *mut c_void,
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void),
    );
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

type Failure = Box<dyn Error + Send + Sync>;
type Gradients = Result<Vec<Option<Tensor>>, Failure>;

struct Closure {
    input_count: usize,
    saved_count: usize,
    backward: Box<dyn Fn(&BackwardPass) -> Gradients + Send>,
    note: Box<dyn Any + Send>,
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
    record_with_note(output, inputs, saved, (), backward)
}

/// As [`record`], and leaves a `note` by which an operator that takes `output` can do this one's backward
/// pass within its own: see [`Producer`].
pub fn record_with_note(
    output: Tensor,
    inputs: &[&Tensor],
    saved: &[&Tensor],
    note: impl Any + Send,
    backward: impl Fn(&BackwardPass) -> Gradients + Send + 'static,
) -> Result<Tensor, TorchError> {
    let (input_count, saved_count) = (inputs.len(), saved.len());
    let (backward, note) = (Box::new(backward), Box::new(note));
    attach(output, (inputs, false), saved, Closure { input_count, saved_count, backward, note })
}

fn attach(
    output: Tensor,
    (inputs, bypass): (&[&Tensor], bool),
    saved: &[&Tensor],
    closure: Closure,
) -> Result<Tensor, TorchError> {
    let (inputs, saved) = (pointers(inputs), pointers(saved));
    // SAFETY: the tensors outlive the call and the counts match the lists. The shim owns the
    // closure from here on, calls it under a lock, and drops it once.
    unsafe {
        nhop_record(
            output.as_ptr(),
            inputs.as_ptr(),
            if bypass { closure.input_count } else { inputs.len() },
            bypass,
            saved.as_ptr(),
            saved.len(),
            Box::into_raw(Box::new(closure)).cast(),
            call_backward,
            drop_boxed::<Closure>,
        )
    }
    .check()?;
    Ok(output)
}

/// The operator that made a tensor, and the note of type `T` that it left.
#[derive(Debug)]
pub struct Producer<'a, T> {
    made: &'a Tensor,
    input_count: usize,
    note: T,
}

impl<'a, T: Any + Clone> Producer<'a, T> {
    /// `None` unless such an operator made `tensor`, which has not been changed since.
    pub fn of(tensor: &'a Tensor) -> Option<Self> {
        /// # Safety
        /// `found` must be an `Option<(usize, T)>`, and `closure` a `Closure`.
        unsafe extern "C" fn visit<T: Any + Clone>(found: *mut c_void, closure: *mut c_void) {
            // SAFETY: guaranteed by the caller.
            let (found, closure) =
                unsafe { (&mut *found.cast::<Option<(usize, T)>>(), &*closure.cast::<Closure>()) };
            *found =
                closure.note.downcast_ref().map(|note: &T| (closure.input_count, note.clone()));
        }
        let mut found = None::<(usize, T)>;
        // SAFETY: both outlive the call, and the shim passes a closure of `attach`'s under its lock.
        unsafe { nhop_visit_closure(tensor.as_ptr(), (&raw mut found).cast(), visit::<T>) };
        found.map(|(input_count, note)| Self { made: tensor, input_count, note })
    }

    /// What it left.
    pub fn note(&self) -> &T {
        &self.note
    }

    /// As [`record`], for an `output` that depends only on this operator's, which is saved first. `backward`
    /// returns the gradients of this operator's inputs. Other uses of its output still go through it.
    pub fn record_through(
        &self,
        output: Tensor,
        backward: impl Fn(&BackwardPass) -> Gradients + Send + 'static,
    ) -> Result<Tensor, TorchError> {
        let (backward, note) = (Box::new(backward), Box::new(()));
        let closure = Closure { input_count: self.input_count, saved_count: 1, backward, note };
        // The count of gradients is checked again by the shim, in case `made` has changed since.
        attach(output, (&[self.made], true), &[self.made], closure)
    }
}

/// Runs `work` so that no panic reaches C++. Returns null, or a message that lives until the thread's next call.
fn guarded(work: impl FnOnce() -> Result<(), Failure>) -> *const c_char {
    thread_local!(static MESSAGE: RefCell<CString> = RefCell::default());
    let message = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return ptr::null(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "a backward pass panicked".into(),
    };
    MESSAGE.set(CString::new(message).unwrap_or_default());
    MESSAGE.with_borrow(|message| message.as_ptr())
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
    guarded(|| {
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
    })
}

/// The gradient of `loss` for each of `inputs`, or `None` where it does not depend on one.
pub fn gradients(loss: &Tensor, inputs: &[&Tensor]) -> Result<Vec<Option<Tensor>>, TorchError> {
    watched_gradients(loss, inputs, 0, &mut |_, _| Ok(()))
}

/// Told an input's position and its gradient.
type Ready<'a> = &'a mut dyn FnMut(usize, &Tensor) -> Result<(), Failure>;

/// As [`gradients`]. `ready` gets those of the first `watched` inputs, which must be leaves, as soon as each
/// is whole, while the others are still to come.
pub fn watched_gradients(
    loss: &Tensor,
    inputs: &[&Tensor],
    watched: usize,
    ready: Ready,
) -> Result<Vec<Option<Tensor>>, TorchError> {
    /// # Safety
    /// `ready` must be a `RefCell<Ready>`, and `gradient` a tensor.
    unsafe extern "C" fn tell(
        ready: *mut c_void,
        input: usize,
        gradient: *mut C_tensor,
    ) -> *const c_char {
        // SAFETY: guaranteed by the caller.
        let (ready, gradient) =
            unsafe { (&*ready.cast::<RefCell<Ready>>(), Tensor::clone_from_ptr(gradient)) };
        // A backward pass that it starts itself would call it again.
        guarded(|| ready.try_borrow_mut()?(input, &gradient))
    }
    let mut ready = RefCell::new(ready);
    let (inputs, mut results) = (pointers(inputs), vec![ptr::null_mut(); inputs.len()]);
    // SAFETY: the tensors outlive the call, and both lists have the length given. `ready` is called
    // only during the call, and on this thread.
    unsafe {
        nhop_gradients(
            loss.as_ptr(),
            inputs.as_ptr(),
            inputs.len(),
            watched.min(inputs.len()),
            (&raw mut ready).cast(),
            tell,
            results.as_mut_ptr(),
        )
    }
    .check()?;
    // SAFETY: a result that is not null is a new tensor that nothing else owns.
    let detached =
        |result: *mut C_tensor| (!result.is_null()).then(|| unsafe { Tensor::from_ptr(result) });
    Ok(results.into_iter().map(detached).collect())
}
