//! A queue that is also one of its device's own streams.
//!
//! Commands, records, waits and notifications are *forwarded* to the stream, and count as finished from then on.
//! While the queue is idle the submitter does that itself, so no worker is involved. A step that
//! needs the host goes to a worker, which first waits for the stream to *land*; the steps behind
//! it are forwarded by that worker. The queue stays among the busy ones until it is seen to land.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::marker::{Marker, Stamp};
use super::{Inbox, Queue, Shared, Step};
use crate::backend::{Recording, Signal, Stream};
use crate::command::{Command, Value};
use crate::device::Device;
use crate::error::Result;
use crate::sync::{self, AtomicBool, AtomicU64, Mutex, lock};
use crate::tool::Work;

pub(super) struct Flow {
    stream: Box<dyn Stream>,
    /// Steps that have been forwarded, and how many of them are known to be done.
    forwarded: AtomicU64,
    landed: AtomicU64,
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

/// A device's queues whose streams libraries have, by the vendor's handle.
#[derive(Default)]
pub(crate) struct SharedStreams(Mutex<FxHashMap<usize, Weak<Shared>>>);

impl Flow {
    pub fn has_landed(&self) -> bool {
        self.landed.load(Acquire) >= self.forwarded.load(Acquire)
    }

    /// Whether `check` finds the stream done, unless `known` has counted all its steps. After a
    /// failure nothing is running on it.
    fn settle(
        &self,
        known: &AtomicU64,
        check: impl FnOnce(&dyn Stream) -> Result<bool>,
    ) -> Result<bool> {
        let forwarded = self.forwarded.load(Acquire);
        if known.load(Acquire) >= forwarded && !self.is_shared.load(Relaxed) {
            return Ok(true);
        }
        let outcome = check(&*self.stream);
        if outcome != Ok(false) {
            for count in [&self.landed, known] {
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
    fn blame<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.device.blame(error))
    }

    /// Opens the stream if need be. The queue is one that streams.
    fn open(&self) -> Result<&Flow> {
        if let Some(flow) = self.flow.get() {
            return Ok(flow);
        }
        let stream = self.blame(self.device.backend.open_stream(self.kind))?;
        let (forwarded, landed, awaited, releasing, is_shared) = Default::default();
        Ok(self.flow.get_or_init(|| Flow {
            stream,
            forwarded,
            landed,
            awaited,
            releasing,
            is_shared,
        }))
    }

    /// Waits for whatever has been forwarded.
    #[inline]
    pub(super) fn land(&self) -> Result<()> {
        let Some(flow) = self.flow.get() else { return Ok(()) };
        self.blame(flow.settle(&flow.awaited, |stream| stream.synchronize().map(|()| true)))
            .map(drop)
    }

    /// Whether that is done.
    pub(super) fn poll(&self) -> Result<bool> {
        self.flow
            .get()
            .map_or(Ok(true), |flow| self.blame(flow.settle(&flow.landed, |stream| stream.query())))
    }

    pub(super) fn forward_command(
        &self,
        command: &Command,
        values: &[Value],
        outbox: &mut crate::device::Outbox,
    ) -> Result<()> {
        self.device.count(command, outbox);
        let flow = self.open()?;
        // SAFETY: whoever submitted the command vouched for it.
        let start = || self.blame(flow.forward(|stream| unsafe { stream.start(command, values) }));
        if !self.device.is_watched() {
            return start();
        }
        self.land()?;
        let work = Work::Command(command, command.args(values), &[]);
        self.device.observe(&work, || start().and_then(|()| self.land()))
    }

    /// What stands for all that has been forwarded so far.
    pub(super) fn forward_record(&self, wish: &Recording) -> Result<Arc<dyn Signal>> {
        self.blame(self.open()?.forward(|stream| stream.record(wish)))
    }

    fn forward_notify(&self, callback: Arc<dyn Fn(Result<()>) + Send + Sync>) -> Result<()> {
        let device = Arc::clone(&self.device);
        let call = move |so_far: Result<()>| {
            IS_IN_CALLBACK.set(true);
            sync::contain_panic(|| callback(so_far.map_err(|error| device.blame(error))));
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
                self.blame(self.open()?.forward(|stream| stream.wait_for(&**signal)))
            }
        }
    }

    /// Forwards the steps of an idle queue, up to the first that needs a worker.
    pub(super) fn forward_now(self: &Arc<Self>, inbox: &mut Inbox) {
        if is_in_callback() {
            return;
        }
        while let Some(step) = inbox.steps.front() {
            let result = match (step, &inbox.error) {
                (Step::Command(_), Some(_)) => Ok(true),
                (Step::Command(command), None) => match self.open() {
                    // A library's next call must find the command there, even if that means a wait.
                    Ok(flow) if flow.is_shared.load(Relaxed) || flow.stream.is_prompt(command) => {
                        self.forward_command(command, &inbox.values, &mut inbox.outbox)
                            .map(|()| true)
                    }
                    other => other.map(|_| false),
                },
                // Tools have every command waited for, which is a worker's job. But see above.
                (Step::Origin(_), _) => {
                    Ok(matches!(inbox.steps.get(1), Some(Step::Command(_) | Step::Notify(_)))
                        && self.flow.get().is_some_and(|flow| flow.is_shared.load(Relaxed)))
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
        let share = |flow: &Flow| {
            let mut all = lock(&self.0.device.shared_streams.0);
            if all.len() == all.capacity() {
                all.retain(|_, queue| queue.strong_count() > 0);
            }
            all.insert(flow.stream.handle(), Arc::downgrade(&self.0));
            let _inbox = lock(&self.0.inbox);
            flow.is_shared.store(true, Relaxed);
            flow.stream.handle()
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

impl Device {
    /// The queue that [`Queue::share_stream`] gave this handle for, if it has not been dropped.
    pub fn queue_of_stream(&self, stream: usize) -> Option<Queue> {
        let queue = lock(&self.shared_streams.0).get(&stream)?.upgrade();
        queue.filter(|queue| queue.clones.load(Relaxed) > 0).map(Queue::of)
    }
}
