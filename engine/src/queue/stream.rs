//! A queue that is also one of its device's own streams.
//!
//! Commands, records, waits and notifications are *forwarded* to the stream, and count as finished from
//! then on. While the queue is idle the submitter does that itself, so no worker is involved. A step
//! that needs the host goes to a worker, which first synchronizes the stream. The steps behind it are
//! forwarded by that worker. The queue counts as busy until the stream is known to be done.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::inbox::{Inbox, Step};
use super::marker::{Marker, Stamp};
use super::{Queue, QueueSet, Shared};
use crate::base::sync::{self, AtomicBool, AtomicU64, Mutex, lock};
use crate::base::{Command, Result, Value};
use crate::hal::{Recording, RestoreOrigin, Signal, Stream, Work};

pub(super) struct DeviceStream {
    stream: Box<dyn Stream>,
    /// Steps that have been forwarded, and how many of them are known to be done.
    forwarded: AtomicU64,
    finished: AtomicU64,
    /// How many it had at the last wait. Only a wait makes a GPU print its kernels' output.
    awaited: AtomicU64,
    /// Held by whoever makes the listed [releases](super::release). It comes before the inbox.
    pub releasing: Mutex<()>,
    /// A library has the stream's handle, and adds work that we do not see.
    is_shared: AtomicBool,
}

thread_local!(static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) });

/// Whether a stream is calling back on this thread. What it submits then is left to workers.
pub(super) fn is_in_callback() -> bool {
    IS_IN_CALLBACK.get()
}

impl DeviceStream {
    pub fn is_done(&self) -> bool {
        self.finished.load(Acquire) >= self.forwarded.load(Acquire)
    }

    /// Whether `ask` finds the stream done, unless `known` has counted all its steps. After a
    /// failure nothing is running on it.
    fn check(
        &self,
        known: &AtomicU64,
        ask: impl FnOnce(&dyn Stream) -> Result<bool>,
    ) -> Result<bool> {
        let forwarded = self.forwarded.load(Acquire);
        if known.load(Acquire) >= forwarded && !self.is_shared.load(Relaxed) {
            return Ok(true);
        }
        let outcome = ask(&*self.stream);
        if outcome != Ok(false) {
            for count in [&self.finished, known] {
                count.fetch_max(forwarded, AcqRel);
            }
        }
        outcome
    }

    fn forward<T>(&self, add: impl FnOnce(&dyn Stream) -> Result<T>) -> Result<T> {
        let result = add(&*self.stream);
        self.forwarded.fetch_add(1, AcqRel);
        result
    }
}

impl Shared {
    fn attribute<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.device.record_error(error))
    }

    /// Opens the stream if need be. The queue is one that streams.
    fn open(&self) -> Result<&DeviceStream> {
        if let Some(open) = self.stream.get() {
            return Ok(open);
        }
        let usual = || self.device.backend.open_stream();
        let stream = self.attribute(self.open_stream.as_ref().map_or_else(usual, |open| open()))?;
        let (forwarded, finished, awaited, releasing, is_shared) = Default::default();
        Ok(self.stream.get_or_init(|| DeviceStream {
            stream,
            forwarded,
            finished,
            awaited,
            releasing,
            is_shared,
        }))
    }

    /// Waits for whatever has been forwarded.
    #[inline]
    pub(super) fn synchronize_stream(&self) -> Result<()> {
        let Some(open) = self.stream.get() else { return Ok(()) };
        self.attribute(open.check(&open.awaited, |stream| stream.synchronize().map(|()| true)))
            .map(drop)
    }

    /// Whether that is done.
    pub(super) fn query_stream(&self) -> Result<bool> {
        self.stream.get().map_or(Ok(true), |open| {
            self.attribute(open.check(&open.finished, |stream| stream.query()))
        })
    }

    pub(super) fn forward_command(&self, command: &Command, values: &[Value]) -> Result<()> {
        self.device.threads.own().count(command);
        let open = self.open()?;
        // SAFETY: whoever submitted the command keeps its memory and kernel valid until it is done.
        let start =
            || self.attribute(open.forward(|stream| unsafe { stream.start(command, values) }));
        if !self.device.has_tools() {
            return start();
        }
        self.synchronize_stream()?;
        let work = Work::Command(command, command.args(values), &[]);
        self.device.observer().observe(&work, || start().and_then(|()| self.synchronize_stream()))
    }

    /// What stands for all that has been forwarded so far.
    pub(super) fn forward_record(&self, recording: &Recording) -> Result<Arc<dyn Signal>> {
        self.attribute(self.open()?.forward(|stream| stream.record(recording)))
    }

    fn forward_notify(&self, callback: Arc<dyn Fn(Result<()>) + Send + Sync>) -> Result<()> {
        let device = Arc::clone(&self.device);
        let call = move |so_far: Result<()>| {
            IS_IN_CALLBACK.set(true);
            sync::contain_panic(|| callback(so_far.map_err(|error| device.record_error(error))));
            IS_IN_CALLBACK.set(false);
        };
        self.open()?.forward(|stream| stream.call(Box::new(call)))
    }

    /// Makes the stream wait for `stamp`, and says whether it could.
    pub(super) fn forward_wait(&self, stamp: &Stamp) -> Result<bool> {
        match stamp {
            Stamp::Time(_) => Ok(true),
            Stamp::Signal(_) if !self.streams => Ok(false),
            Stamp::Signal(signal) => {
                self.attribute(self.open()?.forward(|stream| stream.wait_for(&**signal)))
            }
        }
    }

    /// Forwards the steps of an idle queue, up to the first that needs a worker.
    pub(super) fn forward_now(self: &Arc<Self>, inbox: &mut Inbox) {
        if is_in_callback() {
            return;
        }
        let _origin = self.device.has_tools().then(RestoreOrigin::current);
        while let Some(step) = inbox.steps.front() {
            let result = match (step, &inbox.error) {
                (Step::Command(_), Some(_)) => Ok(true),
                (Step::Command(command), None) => match self.open() {
                    // A library's next call must find the command there, even if that means a wait.
                    Ok(open) if open.is_shared.load(Relaxed) || open.stream.is_prompt(command) => {
                        self.forward_command(command, &inbox.values).map(|()| true)
                    }
                    other => other.map(|_| false),
                },
                // Tools have every command waited for, which is a worker's job. But see above.
                (Step::Origin(origin), _) => {
                    // `_origin` restores the thread's own.
                    std::mem::forget(origin.enter());
                    Ok(matches!(inbox.steps.get(1), Some(Step::Command(_) | Step::Notify(_)))
                        && self.stream.get().is_some_and(|open| open.is_shared.load(Relaxed)))
                }
                (Step::Record(marker), error) => {
                    let outcome = error.clone().map_or_else(
                        || self.forward_record(&marker.recording).map(Stamp::Signal),
                        Err,
                    );
                    // Its event is still locked, so no queue has parked on it.
                    drop(marker.reach(outcome.clone()));
                    outcome.map(|_| true)
                }
                (Step::Wait(marker), _) => {
                    marker.outcome().map_or(Ok(false), |stamp| self.forward_wait(&stamp?))
                }
                // If the stream refuses it, a worker tells the callback why.
                (Step::Notify(callback), None) => {
                    Ok(self.forward_notify(Arc::clone(callback)).is_ok())
                }
                (Step::Release(release), _) => Ok(self.forward_release(release.clone(), inbox)),
                _ => Ok(false),
            };
            match result {
                Ok(false) => return,
                Ok(true) => {}
                Err(error) => _ = inbox.error.get_or_insert(error),
            }
            inbox.steps.pop_front();
            inbox.unfinished -= 1;
        }
        inbox.values.clear();
    }
}

impl Queue {
    /// The vendor's handle of the stream behind it, if there is one. Work that a library adds
    /// there is in order with the commands that have been forwarded, and is waited for with them.
    pub fn share_stream(&self) -> Result<Option<usize>> {
        let share = |open: &DeviceStream| {
            QueueSet::of(self.device()).add_stream(open.stream.handle(), &self.0);
            let _inbox = lock(&self.0.inbox);
            open.is_shared.store(true, Relaxed);
            open.stream.handle()
        };
        self.0.streams.then(|| self.0.open().map(share)).transpose()
    }

    /// Lets `submit` add work that is ordered as if it were in `foreign`. That is a library's stream,
    /// which may be destroyed as soon as this returns.
    pub fn in_place_of<R>(&self, foreign: &dyn Stream, submit: impl FnOnce(&Self) -> R) -> R {
        self.0.submit(Step::Wait(Marker::of(foreign.record(&Recording::Untimed))));
        let (result, end) = (submit(self), Arc::<Marker>::default());
        self.0.submit(Step::Record(Arc::clone(&end)));
        // The marker is reached when the work has been forwarded.
        if let Some(Ok(Stamp::Signal(signal))) = end.wait(None)
            && let Err(error) = foreign.wait_for(&*signal)
        {
            self.0.submit(Step::Wait(Marker::of(Err(error))));
        }
        result
    }
}
