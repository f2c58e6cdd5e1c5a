//! Owners of libtorch's `TCPStore` and `ProcessGroupGloo`. `nhop-dist` builds its group on them.

use std::ffi::{CStr, CString, c_char, c_void};
use std::net::{IpAddr, TcpListener};
use std::os::fd::IntoRawFd;
use std::ptr;
use std::sync::Mutex;
use std::time::Duration;

use tch::Tensor;
use torch_sys::C_tensor;

use crate::{Status, TorchError};

type Raw = *mut c_void;

unsafe extern "C" {
    fn nhop_store_connect(
        host: *const c_char,
        port: u16,
        listener: i32,
        timeout: i64,
        result: *mut Raw,
    ) -> Status;
    fn nhop_store_add(store: Raw, key: *const c_char, amount: i64, result: *mut i64) -> Status;
    fn nhop_store_below(store: Raw, prefix: *const c_char, result: *mut Raw) -> Status;
    fn nhop_store_set(store: Raw, key: *const c_char, value: *const c_char) -> Status;
    fn nhop_store_get(store: Raw, key: *const c_char, result: *mut *mut c_char) -> Status;
    fn free(pointer: *mut c_void);
    fn nhop_store_free(store: Raw);
    fn nhop_gloo_connect(
        store: Raw,
        rank: i32,
        size: i32,
        place: *const c_char,
        is_interface: bool,
        timeout: i64,
        result: *mut Raw,
    ) -> Status;
    fn nhop_gloo_sum(gloo: Raw, tensor: *const C_tensor, result: *mut Raw) -> Status;
    fn nhop_gloo_broadcast(
        gloo: Raw,
        tensor: *const C_tensor,
        root: i32,
        result: *mut Raw,
    ) -> Status;
    fn nhop_gloo_all_to_all(
        gloo: Raw,
        input: *const C_tensor,
        sent: *const i64,
        output: *const C_tensor,
        received: *const i64,
        result: *mut Raw,
    ) -> Status;
    fn nhop_gloo_free(gloo: Raw);
    fn nhop_work_wait(work: Raw, timeout: i64, done: *mut bool) -> Status;
    fn nhop_work_free(work: Raw);
}

/// A C++ object and the function that deletes it.
#[derive(Debug)]
struct Owned(Raw, unsafe extern "C" fn(Raw));

// SAFETY: c10d's stores, backends and work items may be used and destroyed on any thread.
unsafe impl Send for Owned {}

impl Owned {
    fn new(
        free: unsafe extern "C" fn(Raw),
        create: impl FnOnce(*mut Raw) -> Status,
    ) -> Result<Self, TorchError> {
        let mut raw = ptr::null_mut();
        create(&mut raw).check().map(|()| Self(raw, free))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the pointer was made together with this deleter, and is not used again.
        unsafe { (self.1)(self.0) }
    }
}

fn c_text(text: &str) -> Result<CString, TorchError> {
    CString::new(text).map_err(|error| TorchError(error.to_string()))
}

/// At least 1, because c10d takes 0 for no limit.
fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis().clamp(1, i32::MAX as u128) as i64
}

/// A connection to the key-value store at which ranks meet.
#[derive(Debug)]
pub struct Store(Owned);

impl Store {
    /// Connects to the store at `address`. Given the `listener` of that address, also serves it.
    pub fn connect(
        address: (&str, u16),
        listener: Option<TcpListener>,
        timeout: Duration,
    ) -> Result<Self, TorchError> {
        let (host, listener) = (c_text(address.0)?, listener.map_or(-1, IntoRawFd::into_raw_fd));
        // SAFETY: `host` outlives the call, and the store takes over the descriptor.
        let connect = |result| unsafe {
            nhop_store_connect(host.as_ptr(), address.1, listener, milliseconds(timeout), result)
        };
        Owned::new(nhop_store_free, connect).map(Self)
    }

    /// The same connection, with `prefix` before every key.
    pub fn below(&self, prefix: &str) -> Result<Self, TorchError> {
        let prefix = c_text(prefix)?;
        // SAFETY: the store and `prefix` outlive the call; the result keeps its own hold on the store.
        Owned::new(nhop_store_free, |result| unsafe {
            nhop_store_below(self.0.0, prefix.as_ptr(), result)
        })
        .map(Self)
    }

    /// Sets `key`.
    pub fn set(&self, key: &str, value: &str) -> Result<(), TorchError> {
        let (key, value) = (c_text(key)?, c_text(value)?);
        // SAFETY: the store is alive, and the texts outlive the call.
        unsafe { nhop_store_set(self.0.0, key.as_ptr(), value.as_ptr()) }.check()
    }

    /// The value of `key`, if it is set. Does not wait for it.
    pub fn get(&self, key: &str) -> Result<Option<String>, TorchError> {
        let (key, mut text) = (c_text(key)?, ptr::null_mut());
        // SAFETY: the store is alive, and the other pointers outlive the call.
        unsafe { nhop_store_get(self.0.0, key.as_ptr(), &mut text) }.check()?;
        // SAFETY: unless it is null, it is a C string from `strdup` that nothing else owns.
        Ok((!text.is_null()).then(|| unsafe {
            let value = CStr::from_ptr(text).to_string_lossy().into_owned();
            free(text.cast());
            value
        }))
    }

    /// Adds to the counter `key`, which starts at 0, and returns its new value.
    pub fn add(&self, key: &str, amount: i64) -> Result<i64, TorchError> {
        let (key, mut value) = (c_text(key)?, 0);
        // SAFETY: the store is alive, and the other pointers outlive the call.
        unsafe { nhop_store_add(self.0.0, key.as_ptr(), amount, &mut value) }.check()?;
        Ok(value)
    }
}

/// Collectives on CPU tensors. Dropping it waits for those under way.
#[derive(Debug)]
pub struct Gloo(Owned, usize);

impl Gloo {
    /// Connects to the other ranks over the network `interface` if one is named, and else from `address`.
    pub fn connect(
        store: &Store,
        rank: usize,
        size: usize,
        (interface, address): (Option<&str>, IpAddr),
        timeout: Duration,
    ) -> Result<Self, TorchError> {
        let (name, timeout) =
            (c_text(interface.unwrap_or(&address.to_string()))?, milliseconds(timeout));
        // SAFETY: the store and `name` outlive the call; the group keeps its own hold on the store.
        let connect = |result| unsafe {
            nhop_gloo_connect(
                store.0.0,
                rank as i32,
                size as i32,
                name.as_ptr(),
                interface.is_some(),
                timeout,
                result,
            )
        };
        Owned::new(nhop_gloo_free, connect).map(|owned| Self(owned, size))
    }

    /// Starts replacing `tensor` by its sum over all ranks.
    pub fn sum(&self, tensor: &mut Tensor) -> Result<Work, TorchError> {
        // SAFETY: the group and the tensor are alive; the work keeps its own hold on the tensor.
        Work::on_copy_of(tensor, |copy, result| unsafe {
            nhop_gloo_sum(self.0.0, copy.as_ptr(), result)
        })
    }

    /// Starts sending each rank in turn its count in `sent` of the rows of `input`, and filling
    /// `output` likewise with what they send.
    pub fn all_to_all(
        &self,
        (input, sent): (&Tensor, &[usize]),
        (output, received): (&mut Tensor, &[usize]),
    ) -> Result<Work, TorchError> {
        if [sent.len(), received.len()] != [self.1; 2] {
            return Err(TorchError("an all-to-all needs a count for each rank".into()));
        }
        let [sent, received] =
            [sent, received].map(|counts| Vec::from_iter(counts.iter().map(|&count| count as i64)));
        let input = private_copy(input)?;
        // SAFETY: as for `sum`; both lists have a count for each rank, and the shim copies them.
        Work::on_copy_of(output, |output, result| unsafe {
            nhop_gloo_all_to_all(
                self.0.0,
                input.as_ptr(),
                sent.as_ptr(),
                output.as_ptr(),
                received.as_ptr(),
                result,
            )
        })
    }

    /// Starts replacing `tensor` by that of rank `root`.
    pub fn broadcast(&self, tensor: &mut Tensor, root: usize) -> Result<Work, TorchError> {
        // SAFETY: as for `sum`.
        Work::on_copy_of(tensor, |copy, result| unsafe {
            nhop_gloo_broadcast(self.0.0, copy.as_ptr(), root as i32, result)
        })
    }
}

/// A contiguous copy on the CPU. Gloo's threads need one that nothing else can resize or free.
fn private_copy(tensor: &Tensor) -> Result<Tensor, TorchError> {
    let mut copy = Tensor::f_empty(tensor.size(), (tensor.f_kind()?, tch::Device::Cpu))?;
    Ok(copy.f_copy_(&tensor.f_detach()?).map(|()| copy)?)
}

/// A collective under way.
#[derive(Debug)]
pub struct Work(Owned, Mutex<Option<[Tensor; 2]>>);

impl Work {
    /// Has `start` begin to write to a copy of `tensor`, whose values [`wait`](Self::wait) brings back.
    fn on_copy_of(
        tensor: &Tensor,
        start: impl FnOnce(&Tensor, *mut Raw) -> Status,
    ) -> Result<Self, TorchError> {
        let (target, copy) = (tensor.f_detach()?, private_copy(tensor)?);
        let work = Owned::new(nhop_work_free, |result| start(&copy, result))?;
        Ok(Self(work, Mutex::new(Some([target, copy]))))
    }

    /// Waits at most `timeout`, and says whether the collective has finished.
    pub fn wait(&self, timeout: Duration) -> Result<bool, TorchError> {
        let mut done = false;
        // SAFETY: the work is alive, and `done` outlives the call.
        unsafe { nhop_work_wait(self.0.0, milliseconds(timeout), &mut done) }.check()?;
        if done
            && let Some([mut target, copy]) = self.1.lock().ok().and_then(|mut pair| pair.take())
        {
            target.f_copy_(&copy)?;
        }
        Ok(done)
    }
}
