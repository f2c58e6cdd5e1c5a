//! Collectives on GPUs, by a non-blocking NCCL communicator that can always be aborted.
//!
//! The types are cudarc's, but the functions are looked up here: cudarc's loader does not try
//! `libnccl.so.2`, the only name that NVIDIA's wheel has.

use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, ptr, thread};

use cudarc::nccl::sys::{ncclComm_t, ncclConfig_t, ncclDataType_t, ncclRedOp_t, ncclUniqueId};
use nhop_cuda::{Event, Span, Stream};

use crate::heartbeat::Heartbeat;
use crate::{DistError, LIVE_DEADLINE};

type Result<T> = std::result::Result<T, DistError>;
/// `ncclResult_t` as a number, because later releases add values to it.
type Status = c_int;

const SUCCESS: Status = 0;
const IN_PROGRESS: Status = 7;
/// The release whose `ncclConfig_t` is used; torch 2.11 depends on it.
const HEADER_VERSION: u32 = 22_809;
/// How many sums the host may queue before the first has run.
const RUN_AHEAD: usize = 2;

/// `ncclSend` and `ncclRecv`.
type Transfer =
    unsafe extern "C" fn(*mut c_void, usize, ncclDataType_t, c_int, ncclComm_t, usize) -> Status;

#[derive(Debug)]
pub(crate) struct Library {
    version: unsafe extern "C" fn(*mut c_int) -> Status,
    describe: unsafe extern "C" fn(Status) -> *const c_char,
    unique_id: unsafe extern "C" fn(*mut ncclUniqueId) -> Status,
    init: unsafe extern "C" fn(
        *mut ncclComm_t,
        c_int,
        ncclUniqueId,
        c_int,
        *mut ncclConfig_t,
    ) -> Status,
    all_reduce: unsafe extern "C" fn(
        *const c_void,
        *mut c_void,
        usize,
        ncclDataType_t,
        ncclRedOp_t,
        ncclComm_t,
        usize,
    ) -> Status,
    group_start: unsafe extern "C" fn() -> Status,
    group_end: unsafe extern "C" fn() -> Status,
    send: Transfer,
    receive: Transfer,
    status: unsafe extern "C" fn(ncclComm_t, *mut Status) -> Status,
    abort: unsafe extern "C" fn(ncclComm_t) -> Status,
}

impl Library {
    pub fn load() -> Result<&'static Self> {
        static LOADED: OnceLock<std::result::Result<Library, String>> = OnceLock::new();
        let in_wheel = || {
            Some(nhop_torch::cuda::wheel_folder("nccl").join("libnccl.so.2"))
                .filter(|path| path.exists())
        };
        let load = || -> std::result::Result<Self, libloading::Error> {
            let name = env::var_os("NHOP_NCCL").or_else(|| in_wheel().map(Into::into));
            // SAFETY: NCCL's initialisers have no preconditions, the library is never unloaded, and
            // the fields have the types that `nccl.h` gives these functions.
            unsafe {
                let library = Box::leak(Box::new(libloading::Library::new(
                    name.unwrap_or("libnccl.so.2".into()),
                )?));
                Ok(Self {
                    version: *library.get(b"ncclGetVersion")?,
                    describe: *library.get(b"ncclGetErrorString")?,
                    unique_id: *library.get(b"ncclGetUniqueId")?,
                    init: *library.get(b"ncclCommInitRankConfig")?,
                    all_reduce: *library.get(b"ncclAllReduce")?,
                    group_start: *library.get(b"ncclGroupStart")?,
                    group_end: *library.get(b"ncclGroupEnd")?,
                    send: *library.get(b"ncclSend")?,
                    receive: *library.get(b"ncclRecv")?,
                    status: *library.get(b"ncclCommGetAsyncError")?,
                    abort: *library.get(b"ncclCommAbort")?,
                })
            }
        };
        let cause = |error: libloading::Error| {
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
        };
        LOADED
            .get_or_init(|| load().map_err(cause))
            .as_ref()
            .map_err(|cause| DistError::NoNccl(cause.clone()))
    }

    /// Whether the call has finished, as opposed to being in progress.
    fn check(&self, status: Status) -> Result<bool> {
        if matches!(status, SUCCESS | IN_PROGRESS) {
            return Ok(status == SUCCESS);
        }
        // SAFETY: NCCL gives a static C string for any status.
        Err(DistError::Nccl(
            unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy().into(),
        ))
    }

    pub fn unique_id(&self) -> Result<[u8; 128]> {
        let mut id = ncclUniqueId { internal: [0; 128] };
        // SAFETY: the pointer is valid for writing.
        self.check(unsafe { (self.unique_id)(&mut id) }).map(|_| id.internal.map(|byte| byte as u8))
    }
}

/// The version of the NCCL that would be used, such as `2.28.9`.
pub fn nccl_version() -> Result<String> {
    let (library, mut code) = (Library::load()?, 0);
    // SAFETY: the pointer is valid for writing.
    library.check(unsafe { (library.version)(&mut code) })?;
    Ok(format!("{}.{}.{}", code / 10_000, code / 100 % 100, code % 100))
}

/// Dropping it aborts the communicator, which frees it without waiting for any other rank.
#[derive(Debug)]
pub(crate) struct Communicator {
    library: &'static Library,
    /// Boxed, because NCCL's own thread may write it while the communicator starts.
    raw: Box<ncclComm_t>,
    stream: Stream,
    /// The ends of the sums that may not have run yet, oldest first.
    queued: VecDeque<Event>,
}

// SAFETY: NCCL lets any thread use a communicator, one at a time, which `&mut` or a lock ensures.
unsafe impl Send for Communicator {}

impl Communicator {
    /// Starts connecting; [`settle`](Self::settle) waits for that. The GPU of `stream` must be this
    /// thread's current one.
    pub fn start(
        library: &'static Library,
        id: [u8; 128],
        rank: usize,
        size: usize,
        stream: &Stream,
    ) -> Result<Self> {
        // `NCCL_CONFIG_INITIALIZER`, but for `blocking`.
        let unset = c_int::MIN;
        let mut config = ncclConfig_t {
            size: size_of::<ncclConfig_t>(),
            magic: 0xcafe_beef,
            version: HEADER_VERSION,
            blocking: 0,
            cgaClusterSize: unset,
            minCTAs: unset,
            maxCTAs: unset,
            netName: ptr::null(),
            splitShare: unset,
            trafficClass: unset,
            commName: ptr::null(),
            collnetEnable: unset,
            CTAPolicy: unset,
            shrinkShare: unset,
            nvlsCTAs: unset,
            nChannelsPerNetPeer: unset,
            nvlinkCentricSched: unset,
        };
        let mut this = Self {
            library,
            raw: Box::new(ptr::null_mut()),
            stream: stream.clone(),
            queued: VecDeque::new(),
        };
        let id = ncclUniqueId { internal: id.map(|byte| byte as c_char) };
        // SAFETY: `raw` outlives the communicator, and NCCL copies the configuration.
        library.check(unsafe {
            (library.init)(&mut *this.raw, size as c_int, id, rank as c_int, &mut config)
        })?;
        Ok(this)
    }

    /// Whether NCCL has finished the last call. Fails if the communicator has broken.
    fn is_idle(&self) -> Result<bool> {
        let mut status = SUCCESS;
        // SAFETY: the communicator is alive, and the pointer is valid for writing.
        self.library.check(unsafe { (self.library.status)(*self.raw, &mut status) })?;
        self.library.check(status)
    }

    /// Waits until the last call has been queued; no other may be made before that.
    pub fn settle(&self, heartbeat: &Heartbeat) -> Result<()> {
        poll(heartbeat, || self.is_idle())
    }

    /// Waits until at most `left` sums have yet to run.
    pub fn drain(&mut self, left: usize, heartbeat: &Heartbeat) -> Result<()> {
        while self.queued.len() > left {
            poll(heartbeat, || Ok(self.is_idle()? && self.queued[0].is_reached()?))?;
            self.queued.pop_front();
        }
        Ok(())
    }

    /// # Safety
    /// `span` must be `f32` values on the stream's GPU that stay valid until the sum has run.
    pub unsafe fn sum(
        &mut self,
        span: Span,
        stream: Option<&Stream>,
        heartbeat: &Heartbeat,
    ) -> Result<()> {
        let stream = stream.unwrap_or(&self.stream).clone();
        let (values, count) = (span.address() as *mut c_void, span.bytes() / size_of::<f32>());
        let (kind, sum) = (ncclDataType_t::ncclFloat32, ncclRedOp_t::ncclSum);
        // SAFETY: the communicator is alive and idle, and the caller vouches for the memory.
        self.library.check(unsafe {
            (self.library.all_reduce)(values, values, count, kind, sum, *self.raw, stream.raw())
        })?;
        self.enqueued(&stream, heartbeat)
    }

    /// Sends part `i` of `from` to rank `i`, and receives part `i` of `to` from it.
    ///
    /// # Safety
    /// The spans must be on the stream's GPU, and stay valid until the exchange has run.
    pub unsafe fn exchange(
        &mut self,
        from: &[Span],
        to: &[Span],
        heartbeat: &Heartbeat,
    ) -> Result<()> {
        let library = self.library;
        // SAFETY: it takes no arguments, and the group is ended below whatever fails in it.
        library.check(unsafe { (library.group_start)() })?;
        let transfers = [(library.send, from), (library.receive, to)].into_iter();
        let mut transfers = transfers
            .flat_map(|(call, spans)| (0..).zip(spans).map(move |(rank, span)| (call, rank, span)));
        let queued = transfers.try_for_each(|(call, rank, span)| {
            let (values, count) = (span.address() as *mut c_void, span.bytes());
            if count > 0 {
                // SAFETY: the communicator is alive and idle, and the caller vouches for the memory.
                library.check(unsafe {
                    call(
                        values,
                        count,
                        ncclDataType_t::ncclUint8,
                        rank,
                        *self.raw,
                        self.stream.raw(),
                    )
                })?;
            }
            Ok(())
        });
        // SAFETY: this thread started the group.
        queued.and(library.check(unsafe { (library.group_end)() }))?;
        self.enqueued(&self.stream.clone(), heartbeat)
    }

    fn enqueued(&mut self, stream: &Stream, heartbeat: &Heartbeat) -> Result<()> {
        self.settle(heartbeat)?;
        self.queued.push_back(stream.record()?);
        self.drain(RUN_AHEAD, heartbeat)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            // SAFETY: the communicator is non-blocking, no call on it is under way on this side,
            // and it is not used again.
            unsafe { (self.library.abort)(*self.raw) };
        }
    }
}

/// Asks `ready` until it says yes: eagerly at first, since a step takes about a millisecond.
fn poll(heartbeat: &Heartbeat, mut ready: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    heartbeat.wait(|patience| {
        let until = Instant::now() + patience;
        while !ready()? {
            match start.elapsed() {
                waited if waited > LIVE_DEADLINE => return Err(DistError::Stuck(LIVE_DEADLINE)),
                _ if Instant::now() > until => return Ok(false),
                waited if waited < Duration::from_millis(20) => thread::yield_now(),
                _ => thread::sleep(Duration::from_millis(1)),
            }
        }
        Ok(true)
    })
}
