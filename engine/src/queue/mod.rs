//! In-order command queues.
//!
//! 1. Submitting appends to the queue's *inbox*, under a mutex that only it uses.
//! 2. A queue is *active* from the submit that finds it idle until the thread that [drains](drain)
//!    it finds the inbox empty. Both look under the mutex, so no step is overlooked. The submit that
//!    activates a queue hands it to a worker, and no other does: one thread at a time drains it.
//! 3. A queue that comes to an unreached [`marker`] parks on it and frees its worker. It stays
//!    active, and whoever reaches the marker starts it again.
//! 4. After a failure, commands are skipped. Events and callbacks get the error instead. A
//!    synchronize takes the error, and the commands behind it run. Until then the device's [`set`]
//!    of queues knows of it too.
//! 5. On a device with streams of its own, most steps are only passed on to a [`stream`].
//! 6. If the submitter is expected to wait at once, the queue is *deferred* instead of activated,
//!    and the waiter drains it ([`prediction`]).
//!
//! Lock order: an event, a queue's drain, its inbox, then a marker, the device's set or its workers.

mod drain;
mod event;
mod inbox;
mod marker;
mod memory;
mod place;
mod prediction;
mod release;
mod set;
mod stream;
mod submit;

use std::any::Any;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};

pub use event::{Event, Hold};
pub(crate) use memory::Freed;
pub use place::Place;
pub(crate) use set::QueueSet;

use self::inbox::{Activity, Inbox, Step};
use crate::base::sync::{self, Mutex, Padded, lock};
use crate::base::{Error, Result};
use crate::device::Device;
use crate::hal::{Recording, Stream, Work, waits};

/// Runs commands one after another, and beside those of every other queue. Any thread may
/// submit to it, and submitting never waits for work. Clones are the same queue. Work that is
/// pending when the last is dropped still runs.
///
/// [`Queue::scope`] offers the `unsafe` methods safely.
pub struct Queue(Arc<Shared>);

/// Refers to a [`Queue`] without keeping it alive.
pub struct WeakQueue(Weak<Shared>);

type OpenStream = Box<dyn Fn() -> Result<Box<dyn Stream>> + Send + Sync>;

struct Shared {
    device: Arc<Device>,
    /// Whether it forwards to a stream, which is opened at its first use.
    streams: bool,
    /// How to open that, if not in the back end's usual way.
    open_stream: Option<OpenStream>,
    stream: OnceLock<stream::DeviceStream>,
    /// What an interface keeps with it.
    extension: OnceLock<Box<dyn Any + Send + Sync>>,
    /// What tools know it by.
    number: OnceLock<u64>,
    /// How many [`Queue`]s there are.
    clones: AtomicUsize,
    inbox: Mutex<Inbox>,
    /// Raised when the inbox stops being empty, for a worker that is polling. Only a hint.
    has_steps: Padded<AtomicBool>,
    /// Raised when somebody may be about to wait for what is in the inbox. Only a hint.
    is_awaited: Padded<AtomicBool>,
    drain: Padded<Mutex<drain::Drain>>,
}

impl Clone for Queue {
    fn clone(&self) -> Self {
        Self::of(Arc::clone(&self.0))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // That keeps it alive, and among the device's queues, until its stream is done.
        if self.0.clones.fetch_sub(1, AcqRel) == 1 && self.0.streams {
            self.keep(());
        }
    }
}

impl WeakQueue {
    /// The queue, if it has a handle or work left.
    pub fn upgrade(&self) -> Option<Queue> {
        self.0.upgrade().map(Queue::of)
    }

    /// Whether it has neither.
    pub fn is_gone(&self) -> bool {
        self.0.strong_count() == 0
    }
}

impl Queue {
    /// A new queue. It has no thread of its own, and costs only memory while it is idle.
    pub fn new(device: &Arc<Device>) -> Self {
        Self::build(device, None)
    }

    fn build(device: &Arc<Device>, open_stream: Option<OpenStream>) -> Self {
        let streams = device.properties().has_streams;
        Self::of(Arc::new(Shared {
            device: Arc::clone(device),
            streams,
            open_stream,
            stream: OnceLock::new(),
            extension: OnceLock::new(),
            number: OnceLock::new(),
            clones: AtomicUsize::new(0),
            inbox: Mutex::new(Inbox::new(!streams && !device.backend.has_own_cores())),
            has_steps: Padded::default(),
            is_awaited: Padded::default(),
            drain: Padded::default(),
        }))
    }

    fn of(shared: Arc<Shared>) -> Self {
        shared.clones.fetch_add(1, Relaxed);
        Self(shared)
    }

    /// The device that it runs on.
    #[inline]
    pub fn device(&self) -> &Arc<Device> {
        &self.0.device
    }

    /// Refuses work that is meant for another device.
    #[inline]
    pub fn check_device(&self, device: &Device) -> Result<()> {
        if std::ptr::eq(&**self.device(), device) {
            return Ok(());
        }
        let message = format!("the queue belongs to device {}", self.device().number());
        Err(Error::invalid(message).on(device.number()))
    }

    /// Whether all its work is done. An error stays to be reported by [`Self::synchronize`].
    pub fn query(&self) -> Result<bool> {
        let mut inbox = lock(&self.0.inbox);
        if inbox.unfinished > 0 {
            // The caller polls, so it will not run the work itself.
            self.0.start_deferred(inbox);
            return Ok(false);
        }
        if self.0.streams {
            drop(inbox);
            match self.0.query_stream() {
                Ok(false) => return Ok(false),
                over => inbox = self.0.note_stream_result(over.map(drop)),
            }
        }
        waits::note_wait();
        inbox.error.clone().map_or(Ok(true), Err)
    }

    /// Waits for the work submitted so far. Returns the first failure since the last call,
    /// after which the queue runs commands again.
    ///
    /// Commands that were submitted just before may run on the calling thread. Callbacks never do.
    pub fn synchronize(&self) -> Result<()> {
        let mut inbox = lock(&self.0.inbox);
        inbox.note_wait();
        if inbox.activity == Activity::Deferred {
            match self.0.run_deferred(inbox, Shared::take_error) {
                Some(result) => return result,
                None => inbox = lock(&self.0.inbox),
            }
        }
        if inbox.unfinished == 0 {
            if self.0.streams {
                drop(inbox);
                let result = self.0.synchronize_stream();
                self.0.release_finished();
                inbox = self.0.note_stream_result(result);
            }
            return self.0.take_error(&mut inbox);
        }
        if inbox.drainer == Some(sync::thread_token()) {
            return Err(Error::invalid("a queue's own work cannot wait for that queue"));
        }
        let marker = inbox.reports.fresh(Recording::Untimed);
        inbox.push(Step::Report(Arc::clone(&marker)));
        self.0.has_steps.0.store(true, Relaxed);
        self.0.is_awaited.0.store(true, Relaxed);
        // Another thread may have deferred more work meanwhile.
        self.0.start_deferred(inbox);
        let wait = || marker.wait(None).expect("the wait had no limit");
        let outcome = self.device().observer().observe(&Work::Wait, wait);
        self.0.release_finished();
        outcome.map(drop)
    }

    /// Whether the caller is a callback or kernel of this queue.
    pub(crate) fn is_current(&self) -> bool {
        lock(&self.0.inbox).drainer == Some(sync::thread_token())
    }
}

/// What interfaces need in order to build their own kinds of stream.
#[cfg(feature = "interfaces")]
impl Queue {
    /// As [`Self::new`]. If the device has streams, `open` makes the queue's when it is first needed.
    pub fn with_stream(
        device: &Arc<Device>,
        open: impl Fn() -> Result<Box<dyn Stream>> + Send + Sync + 'static,
    ) -> Self {
        Self::build(device, Some(Box::new(open)))
    }

    /// Keeps `value` with the queue, unless it has an extension already.
    pub fn set_extension(&self, value: impl Any + Send + Sync) {
        self.0.extension.get_or_init(|| Box::new(value));
    }

    /// Its extension, if it has one of that type.
    #[inline]
    pub fn extension<T: Any>(&self) -> Option<&T> {
        self.0.extension.get()?.downcast_ref()
    }

    /// A reference that does not keep it alive.
    pub fn downgrade(&self) -> WeakQueue {
        WeakQueue(Arc::downgrade(&self.0))
    }

    /// Whether it has steps that have neither run nor been passed on to a stream. Unlike
    /// [`Self::query`], asking does not count as polling.
    pub fn has_backlog(&self) -> bool {
        lock(&self.0.inbox).unfinished > 0
    }
}
