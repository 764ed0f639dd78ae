//! In-order command queues, drained by their device's workers.
//!
//! 1. Submitting appends to the queue's *inbox*, under a mutex that only it uses.
//! 2. A queue is *active* from the submit that finds it idle until a worker finds the inbox
//!    empty. Both look under the mutex, so no step is overlooked. The submit that activates a
//!    queue starts it, and no other does: one worker at a time drains it ([`drain`]).
//! 3. A queue that comes to an unreached [`marker`] parks on it and frees its worker. It stays
//!    active, and whoever reaches the marker starts it again.
//! 4. After a failure, commands are skipped. Events and callbacks get the error instead. A
//!    synchronize takes the error, and the commands behind it run. Until then the device knows of
//!    it too, whether the queue is still [`busy`] or not.
//! 5. On a device with streams of its own, most steps are only passed on to one ([`flow`]).
//!
//! Lock order: the list of a [`legacy`] queue, an event, a queue's drain, its inbox, then a marker
//! or the lists of busy and failed queues.

mod busy;
mod deferred;
mod drain;
mod event;
mod flow;
mod legacy;
mod marker;
mod memory;
mod release;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

pub(crate) use busy::{Busy, Failed};
pub use event::{Event, Hold};
pub(crate) use flow::SharedStreams;
pub use legacy::Legacy;
use smallbox::{SmallBox, smallbox, space::S4};

use self::marker::{Marker, Markers};
use crate::addr::DeviceAddr;
use crate::backend::{Recording, StreamKind};
use crate::command::{Axis, Command, Geometry, KernelId, Value};
use crate::construct::{Arg, Construct, Operation};
use crate::device::{Device, Outbox, Place};
use crate::error::{Error, Result};
use crate::strided;
use crate::sync::{self, Mutex, MutexGuard, Padded, lock};
use crate::tool::Origin;

/// How many steps or values an inbox grows by when the host's heap is exhausted.
const SHORT_STEP: usize = 64;

/// Runs commands one after another, and beside those of every other queue. Any thread may
/// submit to it, and submitting never waits for work. Clones are the same queue. Work that is
/// pending when the last is dropped still runs.
///
/// [`Queue::scope`] offers the `unsafe` methods safely.
pub struct Queue(Arc<Shared>);

struct Shared {
    device: Arc<Device>,
    /// Whether it forwards to a stream, which is opened at its first use.
    streams: bool,
    kind: StreamKind,
    flow: OnceLock<flow::Flow>,
    /// Set if it takes turns with a legacy queue.
    turns: Option<legacy::Turns>,
    /// What tools know it by.
    number: OnceLock<u64>,
    /// How many [`Queue`]s there are.
    clones: AtomicUsize,
    inbox: Mutex<Inbox>,
    /// Raised when the inbox stops being empty, for a worker that lingers. Only a hint.
    has_mail: Padded<AtomicBool>,
    /// Raised when somebody may be about to wait for what is in the inbox. Only a hint.
    is_awaited: Padded<AtomicBool>,
    drain: Padded<Mutex<drain::Drain>>,
}

enum Step {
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
    Release(release::Release),
}

#[derive(Default)]
struct Inbox {
    steps: VecDeque<Step>,
    values: Vec<Value>,
    /// Steps that are here, or that the worker has not yet said are done.
    unfinished: usize,
    is_active: bool,
    /// Its key among the busy queues, while it is active or its stream has not landed, and the
    /// latest epoch in which they know that it has had work.
    membership: Option<(usize, u64)>,
    freed: memory::FreedBlocks,
    releases: release::Releases,
    /// Counts the commands that submitters forward.
    outbox: Outbox,
    /// The thread that is draining it.
    worker: Option<usize>,
    /// Times that the worker has emptied it since the last record or synchronize.
    streak: u32,
    error: Option<Error>,
    /// It has had work whose fate its device has not been told.
    is_untold: bool,
    reports: Markers,
    spare: drain::Spare,
}

impl Inbox {
    #[inline]
    fn push(&mut self, step: Step) {
        self.is_untold |= !matches!(step, Step::Record(_) | Step::Report(_) | Step::Release(_));
        if self.steps.len() == self.steps.capacity() {
            self.grow();
        }
        self.steps.push_back(step);
        self.unfinished += 1;
    }

    /// Doubling could take more than the [reserve](crate::host_heap) has. A short step usually fits,
    /// and submitters are refused from then on.
    #[cold]
    fn grow(&mut self) {
        if self.steps.try_reserve(1).is_err() {
            self.steps.reserve_exact(SHORT_STEP);
        }
    }
}

impl Shared {
    /// Lets `fill` add steps. If that activates the queue (rule 2), the caller starts it.
    #[inline]
    #[must_use]
    fn append(self: &Arc<Self>, fill: impl FnOnce(&mut Inbox)) -> bool {
        let mut inbox = lock(&self.inbox);
        let was_empty = inbox.steps.is_empty();
        fill(&mut inbox);
        if self.streams && !inbox.is_active {
            self.forward_now(&mut inbox);
        }
        if was_empty {
            self.has_mail.0.store(true, Relaxed);
        }
        let activates = !inbox.is_active && inbox.unfinished > 0;
        if !inbox.is_active {
            inbox.is_active = activates;
            self.update_busy(&mut inbox);
        }
        activates
    }

    /// Joins or leaves the busy queues, as its state calls for.
    fn update_busy(self: &Arc<Self>, inbox: &mut Inbox) {
        let is_streaming = |flow: &flow::Flow| inbox.releases.has_job || !flow.has_landed();
        if inbox.is_active || self.flow.get().is_some_and(is_streaming) {
            inbox.membership.get_or_insert_with(|| self.device.busy.join(self));
            return;
        }
        // First, so that a synchronize of the device finds it in one list or the other.
        if let Some(error) = &inbox.error
            && std::mem::take(&mut inbox.is_untold)
        {
            self.device.failed.add(self, error);
        }
        if let Some((key, _)) = inbox.membership.take() {
            self.device.busy.leave(key);
        }
    }

    /// Rule 4.
    fn take_error(&self, inbox: &mut Inbox) -> Result<()> {
        inbox.error.take().map_or(Ok(()), |error| {
            self.device.failed.remove(self);
            Err(error)
        })
    }

    /// Takes in what the stream of an idle queue has reported.
    fn hear(self: &Arc<Self>, report: Result<()>) -> MutexGuard<'_, Inbox> {
        let mut inbox = lock(&self.inbox);
        if let Err(error) = report {
            inbox.error.get_or_insert(error);
        }
        self.update_busy(&mut inbox);
        inbox
    }

    #[inline]
    fn start_if(self: &Arc<Self>, is_due: bool) {
        if is_due {
            self.start();
        }
    }

    #[inline]
    fn submit_with(self: &Arc<Self>, fill: impl FnOnce(&mut Inbox)) {
        self.start_if(self.append(fill));
    }

    /// Whether anything that has been submitted may still be running.
    fn has_work(&self, inbox: &mut Inbox) -> bool {
        inbox.unfinished > 0
            || self.streams && flow::is_in_callback()
            || self.poll().map_err(|error| _ = inbox.error.get_or_insert(error)) == Ok(false)
    }

    /// As [`Self::submit_with`], for steps that may use memory. Tools are shown them.
    #[inline]
    fn submit_work(self: &Arc<Self>, fill: impl FnOnce(&mut Inbox)) {
        let origin = self.device.is_watched().then(|| self.issue_ticket());
        self.submit_with(|inbox| {
            if let Some(origin) = origin {
                inbox.push(Step::Origin(origin));
            }
            fill(inbox);
            // Rule 1 of `deferred`. Joining the busy queues has the same effect.
            if let Some((key, epoch)) = &mut inbox.membership
                && *epoch != self.device.busy.epoch()
            {
                *epoch = self.device.busy.note_work(*key);
            }
        });
    }

    #[cold]
    fn issue_ticket(&self) -> Box<Origin> {
        static QUEUES: AtomicU64 = AtomicU64::new(1);
        let queue = *self.number.get_or_init(|| QUEUES.fetch_add(1, Relaxed));
        self.device.issue_ticket(std::num::NonZero::new(queue))
    }

    #[inline]
    fn submit(self: &Arc<Self>, step: Step) {
        self.submit_with(|inbox| inbox.push(step));
    }
}

impl Clone for Queue {
    fn clone(&self) -> Self {
        Self::of(Arc::clone(&self.0))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // Nobody else would see its stream land.
        if self.0.clones.fetch_sub(1, AcqRel) == 1 && self.0.streams {
            self.keep(());
        }
    }
}

impl Queue {
    /// A new queue. It has no thread of its own, and costs only memory while it is idle.
    pub fn new(device: &Arc<Device>) -> Self {
        Self::with(device, StreamKind::Independent, None)
    }

    fn with(device: &Arc<Device>, kind: StreamKind, turns: Option<legacy::Turns>) -> Self {
        let streams = device.properties().has_streams;
        let (flow, clones, inbox, has_mail, is_awaited, drain) = Default::default();
        let device = Arc::clone(device);
        Self::of(Arc::new(Shared {
            device,
            streams,
            kind,
            flow,
            turns,
            number: OnceLock::new(),
            clones,
            inbox,
            has_mail,
            is_awaited,
            drain,
        }))
    }

    fn of(shared: Arc<Shared>) -> Self {
        shared.clones.fetch_add(1, Relaxed);
        Self(shared)
    }

    /// The device whose workers drain it.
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
            return Ok(false);
        }
        if self.0.streams {
            drop(inbox);
            match self.0.poll() {
                Ok(false) => return Ok(false),
                over => inbox = self.0.hear(over.map(drop)),
            }
        }
        inbox.error.clone().map_or(Ok(true), Err)
    }

    /// Waits for the work submitted so far. Returns the first failure since the last call,
    /// after which the queue runs commands again.
    pub fn synchronize(&self) -> Result<()> {
        let mut inbox = lock(&self.0.inbox);
        inbox.streak = 0;
        if inbox.unfinished == 0 {
            if self.0.streams {
                drop(inbox);
                let report = self.0.land();
                self.0.release_finished();
                inbox = self.0.hear(report);
            }
            return self.0.take_error(&mut inbox);
        }
        if self.is_draining(&inbox) {
            return Err(Error::invalid("a queue's own work cannot wait for that queue"));
        }
        let marker = inbox.reports.fresh(Recording::Untimed);
        inbox.push(Step::Report(Arc::clone(&marker)));
        self.0.has_mail.0.store(true, Relaxed);
        self.0.is_awaited.0.store(true, Relaxed);
        drop(inbox);
        let outcome = self.device().waiting(|| marker.wait(None).expect("the wait had no limit"));
        self.0.release_finished();
        outcome.map(drop)
    }

    fn is_draining(&self, inbox: &Inbox) -> bool {
        inbox.worker == Some(sync::thread_token())
    }

    /// Whether the caller is a callback or kernel of this queue.
    pub(crate) fn is_current(&self) -> bool {
        self.is_draining(&lock(&self.0.inbox))
    }

    /// Has a worker call `callback` when the work before it is over, with how that went. Later
    /// commands wait for it, and fail if it does.
    #[inline]
    pub fn call(&self, callback: impl FnOnce(Result<()>) -> Result<()> + Send + 'static) {
        let mut callback = Some(callback);
        let once = move |so_far| callback.take().map_or(Ok(()), |callback| callback(so_far));
        self.0.submit_work(|inbox| inbox.push(Step::Call(smallbox!(once))));
    }

    /// As [`Self::call`], for a callback that cannot fail. If the queue has a stream, it is in order
    /// with a library's work there too. It may then submit work, but must not otherwise use a device.
    pub fn notify(&self, callback: impl Fn(Result<()>) + Send + Sync + 'static) {
        self.0.submit_work(|inbox| inbox.push(Step::Notify(Arc::new(callback))));
    }

    /// Whether such a copy is a command of the queue's device, rather than a worker's job.
    pub fn is_own_copy(&self, to: Place<'_>, from: Place<'_>) -> bool {
        self.device().transfer(to, from, 0).is_some()
    }

    /// Submits [`Place::copy_from`]. Either end may be on any device.
    ///
    /// # Safety
    /// As for that, until the copy is done.
    #[inline]
    pub unsafe fn copy(
        &self,
        to: Place<'_>,
        from: Place<'_>,
        len: usize,
        axes: &[Axis],
    ) -> Result<()> {
        if !to.check_copy(from, len, axes)? {
            return Ok(());
        }
        let mut result = Ok(());
        if let Some(first) = self.device().transfer(to, from, len) {
            self.0.submit_work(|inbox| {
                result = strided::commands(first, axes, |command| {
                    inbox.push(Step::Command(command));
                    Ok(())
                });
            });
        } else {
            let (to, from, axes) = (to.detach(), from.detach(), axes.to_vec());
            self.call(move |so_far| {
                // SAFETY: the caller's contract.
                so_far.and_then(|()| unsafe { to.place().copy_from(from.place(), len, &axes) })
            });
        }
        result
    }

    /// Submits [`Place::fill`].
    ///
    /// # Safety
    /// As for that, until the fill is done.
    #[inline]
    pub unsafe fn fill(&self, to: Place<'_>, byte: u8, len: usize) -> Result<()> {
        to.check(Some(len))?;
        if len > 0 && to.is_on(self.device()) {
            let fill = Command::Fill { to: DeviceAddr(to.addr()), len, byte };
            self.0.submit_work(|inbox| inbox.push(Step::Command(fill)));
        } else {
            let to = to.detach();
            // SAFETY: the caller's contract.
            self.call(move |so_far| so_far.and_then(|()| unsafe { to.place().fill(byte, len) }));
        }
        Ok(())
    }

    /// Submits a fill of `len` bytes in each of `rows`, whose stride is that of a destination.
    ///
    /// # Safety
    /// As for [`Self::fill`].
    pub unsafe fn fill_rows(&self, to: Place<'_>, byte: u8, len: usize, rows: Axis) -> Result<()> {
        let extent = strided::extent(len, &[rows], |axis| axis.to_stride);
        to.check(extent)?;
        let are_apart = rows.count > 1 && (1..=rows.to_stride).contains(&len);
        if are_apart && self.0.streams && to.is_on(self.device()) {
            let fill = Command::FillRows { to: DeviceAddr(to.addr()), len, byte, rows };
            self.0.submit_work(|inbox| inbox.push(Step::Command(fill)));
            return Ok(());
        }
        // SAFETY: the caller vouches for each row.
        (0..rows.count)
            .try_for_each(|row| unsafe { self.fill(to.offset(row * rows.to_stride), byte, len) })
    }

    /// Submits a launch that maps nothing.
    ///
    /// # Safety
    /// Until it is done, the kernel is loaded on this device and sound to run with `args`.
    #[inline]
    pub unsafe fn launch(
        &self,
        kernel: KernelId,
        geometry: Geometry,
        args: impl Iterator<Item = Value>,
    ) {
        self.0.submit_work(|inbox| {
            let first = inbox.values.len();
            let count = args.size_hint().1.unwrap_or(SHORT_STEP);
            if inbox.values.try_reserve(count).is_err() {
                inbox.values.reserve_exact(count + SHORT_STEP);
            }
            inbox.values.extend(args);
            let args = first..inbox.values.len();
            inbox.push(Step::Command(Command::Launch { kernel, geometry, args }));
        });
    }

    /// Submits [`Device::run`], and leaves `construct` empty. The table changes when it runs.
    ///
    /// # Safety
    /// As for that, until the construct is done.
    pub unsafe fn run(&self, operation: &Operation, construct: &mut Construct) {
        // With nothing to map it is a plain command, which the back end takes with others.
        if let Operation::Launch(kernel, geometry) = *operation
            && construct.is_bare()
        {
            let args = construct.args.drain(..).filter_map(Arg::value);
            // SAFETY: the caller's contract.
            return unsafe { self.launch(kernel, geometry, args) };
        }
        self.0.submit_work(|inbox| {
            let mut job =
                inbox.spare.pop().unwrap_or_else(|| Box::new((*operation, Construct::default())));
            job.0 = *operation;
            std::mem::swap(&mut job.1, construct);
            inbox.push(Step::Construct(job));
        });
    }
}
