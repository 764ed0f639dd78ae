//! The submitter's side of a queue. The rules cited are in [`super`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use smallbox::SmallBox;
use smallbox::space::S4;

use super::marker::{Marker, Markers};
use super::memory::FreedBlocks;
use super::prediction::Prediction;
use super::release::{Release, Releases};
use super::set::QueueSet;
use super::{Shared, stream};
use crate::base::sync::{MutexGuard, lock};
use crate::base::{Command, Error, Operation, Result, Value};
use crate::construct::Construct;
use crate::hal::{Origin, waits};

/// How many steps or values an inbox grows by when the host's heap is exhausted.
pub(super) const SMALL_GROWTH: usize = 64;

/// Empty constructs, whose buffers go back to submitters.
pub(super) type SpareConstructs = Vec<Box<(Operation, Construct)>>;

pub(super) enum Step {
    /// A launch's arguments are in the `values` beside the step's list.
    Command(Command),
    Construct(Box<(Operation, Construct)>),
    Call(SmallBox<dyn FnMut(Result<()>) -> Result<()> + Send, S4>),
    /// A call that cannot fail, and that a stream can therefore make.
    Notify(Arc<dyn Fn(Result<()>) + Send + Sync>),
    Record(Arc<Marker>),
    Wait(Arc<Marker>),
    /// Hands the queue's error to a thread that synchronizes.
    Report(Arc<Marker>),
    /// Where the next step comes from, for tools.
    Origin(Box<Origin>),
    Release(Release),
}

/// Rules 2 and 6.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Activity {
    #[default]
    Idle,
    Deferred,
    Active,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub steps: VecDeque<Step>,
    pub values: Vec<Value>,
    /// Steps that are here, or that the draining thread has not yet said are done.
    pub unfinished: usize,
    pub activity: Activity,
    pub prediction: Prediction,
    /// Whether it has had a step that only a worker can take, since it was last idle.
    pub needs_worker: bool,
    /// The thread that is draining it.
    pub drainer: Option<usize>,
    /// Times that a worker has emptied it since the last record or synchronize.
    pub streak: u32,
    pub error: Option<Error>,
    /// Has work whose result `Device::synchronize` has not reported.
    pub has_unreported_work: bool,
    /// Its key in the device's set of queues.
    pub key: Option<usize>,
    /// The latest epoch of deferred drops in which it is known to have had work.
    epoch: Option<u64>,
    pub freed: FreedBlocks,
    pub releases: Releases,
    pub reports: Markers,
    pub spare: SpareConstructs,
}

impl Inbox {
    pub fn new(may_defer: bool) -> Self {
        Self { prediction: Prediction::new(may_defer), ..Self::default() }
    }

    #[inline]
    pub fn push(&mut self, step: Step) {
        self.has_unreported_work |=
            !matches!(step, Step::Record(_) | Step::Report(_) | Step::Release(_));
        self.needs_worker |=
            !matches!(step, Step::Command(_) | Step::Construct(_) | Step::Origin(_));
        if self.steps.len() == self.steps.capacity() {
            self.grow();
        }
        self.steps.push_back(step);
        self.unfinished += 1;
    }

    /// Doubling could take more than the [reserve](crate::base::host_heap) has. A small growth usually
    /// fits, and submitters are refused from then on.
    #[cold]
    fn grow(&mut self) {
        if self.steps.try_reserve(1).is_err() {
            self.steps.reserve_exact(SMALL_GROWTH);
        }
    }

    /// Notes that a thread is about to wait for the queue.
    #[inline]
    pub fn note_wait(&mut self) {
        self.streak = 0;
        self.prediction.note_wait();
    }
}

impl Shared {
    /// Lets `fill` add steps. If that activates the queue (rule 2), the caller starts it.
    #[inline]
    #[must_use]
    pub(super) fn append(self: &Arc<Self>, fill: impl FnOnce(&mut Inbox)) -> bool {
        let mut inbox = lock(&self.inbox);
        let was_empty = inbox.steps.is_empty();
        fill(&mut inbox);
        if inbox.activity != Activity::Active {
            return self.wake(&mut inbox);
        }
        if was_empty {
            self.has_steps.0.store(true, Relaxed);
        }
        false
    }

    /// Sees to the steps of a queue that no thread is draining. Says whether it has activated it.
    fn wake(self: &Arc<Self>, inbox: &mut Inbox) -> bool {
        if inbox.unfinished == 0 {
            return false;
        }
        if inbox.key.is_none() {
            inbox.key = Some(QueueSet::of(&self.device).add(self));
        }
        if self.streams {
            self.forward_now(inbox);
            if inbox.unfinished == 0 {
                self.publish_failure(inbox);
                return false;
            }
        }
        inbox.activity = if self.defers(inbox) { Activity::Deferred } else { Activity::Active };
        inbox.activity == Activity::Active
    }

    #[inline]
    pub(super) fn submit_with(self: &Arc<Self>, fill: impl FnOnce(&mut Inbox)) {
        if self.append(fill) {
            self.start();
        }
    }

    pub(super) fn submit(self: &Arc<Self>, step: Step) {
        self.submit_with(|inbox| inbox.push(step));
    }

    /// As [`Self::submit_with`], for steps that may use memory. Tools are shown them.
    #[inline]
    pub(super) fn submit_work(self: &Arc<Self>, fill: impl FnOnce(&mut Inbox)) {
        let origin = if self.device.has_tools() { self.report_submission() } else { None };
        let has_tools = origin.is_some();
        self.submit_with(|inbox| {
            if let Some(origin) = origin {
                inbox.push(Step::Origin(origin));
            }
            fill(inbox);
            self.note_epoch(inbox);
        });
        if has_tools {
            self.let_finish();
        }
    }

    #[cold]
    fn let_finish(self: &Arc<Self>) {
        waits::let_finish(|| {
            let inbox = lock(&self.inbox);
            let is_over = inbox.unfinished == 0;
            self.start_deferred(inbox);
            is_over
        });
    }

    /// Makes the frees that follow wait for the work that the queue has now.
    #[inline]
    pub(super) fn note_epoch(self: &Arc<Self>, inbox: &mut Inbox) {
        let deferred = &self.device.deferred;
        if inbox.epoch != Some(deferred.epoch()) {
            inbox.epoch = Some(deferred.note_work(Arc::downgrade(self) as _));
        }
    }

    #[cold]
    fn report_submission(&self) -> Option<Box<Origin>> {
        static QUEUES: AtomicU64 = AtomicU64::new(1);
        let queue = *self.number.get_or_init(|| QUEUES.fetch_add(1, Relaxed));
        self.device.observer().note_submission(std::num::NonZero::new(queue))
    }

    /// Whether it has steps to run, or a stream that is not known to be done.
    pub(super) fn is_busy(&self, inbox: &Inbox) -> bool {
        let is_streaming =
            |stream: &stream::DeviceStream| inbox.releases.has_job || !stream.is_done();
        inbox.activity != Activity::Idle || self.stream.get().is_some_and(is_streaming)
    }

    /// Whether anything that has been submitted may still be running. It asks the stream.
    pub(super) fn has_work(&self, inbox: &mut Inbox) -> bool {
        if inbox.unfinished > 0 || self.streams && stream::is_in_callback() {
            return true;
        }
        match self.query_stream() {
            Ok(is_done) => !is_done,
            Err(error) => {
                inbox.error.get_or_insert(error);
                false
            }
        }
    }

    /// If the queue has come to rest after a failure, leaves that with the device (rule 4). The queue
    /// itself may be gone by the time that the device is synchronized.
    #[inline]
    pub(super) fn publish_failure(self: &Arc<Self>, inbox: &mut Inbox) {
        if let Some(error) = &inbox.error
            && !self.is_busy(inbox)
            && std::mem::take(&mut inbox.has_unreported_work)
        {
            QueueSet::of(&self.device).add_failure(self, error);
        }
    }

    /// Rule 4.
    #[inline]
    pub(super) fn take_error(&self, inbox: &mut Inbox) -> Result<()> {
        waits::note_wait();
        inbox.error.take().map_or(Ok(()), |error| {
            QueueSet::of(&self.device).remove_failure(self);
            Err(error)
        })
    }

    /// Records what the stream of an idle queue has reported.
    pub(super) fn note_stream_result(
        self: &Arc<Self>,
        result: Result<()>,
    ) -> MutexGuard<'_, Inbox> {
        let mut inbox = lock(&self.inbox);
        if let Err(error) = result {
            inbox.error.get_or_insert(error);
        }
        self.publish_failure(&mut inbox);
        inbox
    }
}
