//! Running a queue's steps, on a worker or on a thread that waits. The rules cited are in [`super`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Shared;
use super::inbox::{Activity, Inbox, SpareConstructs, Step};
use super::marker::{Marker, Stamp};
use crate::base::sync::{self, MutexGuard, lock};
use crate::base::{Cause, Command, Error, Result, Value};
use crate::construct::Context;
use crate::device::Submitter;
use crate::hal::workers::Job;
use crate::hal::{RestoreOrigin, Work, waits};

/// The most steps, and spare constructs, that an idle queue keeps room for.
const ROOM: usize = 4096;

/// The steps that have been taken from the inbox. They wait here while the queue is parked.
#[derive(Default)]
pub(super) struct Drain {
    steps: VecDeque<Step>,
    values: Vec<Value>,
    /// Steps begun since the inbox was last told.
    done: usize,
    /// The draining thread's copy of the inbox's error.
    error: Option<Error>,
    spare: SpareConstructs,
}

impl Drain {
    fn take_from(&mut self, inbox: &mut Inbox) {
        self.values.clear();
        std::mem::swap(&mut self.steps, &mut inbox.steps);
        std::mem::swap(&mut self.values, &mut inbox.values);
    }

    /// Keeps the first error (rule 4).
    #[inline]
    fn note(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.error.get_or_insert(error);
        }
    }

    fn result_so_far(&self) -> Result<()> {
        self.error.clone().map_or(Ok(()), Err)
    }
}

/// A panic, in a callback or a tool, fails the queue rather than leaving its waiters asleep.
fn attempt(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let panicked = || Err(Cause::Aborted("work on the queue panicked".into()).into());
    sync::contain_panic(work).unwrap_or_else(panicked)
}

impl Shared {
    /// Has a worker drain the queue. The caller has just activated it, or reached the marker
    /// that it was parked on.
    pub(super) fn start(self: &Arc<Self>) {
        if let Err(error) = self.device.backend.workers().dispatch(Arc::clone(self) as _) {
            // With no worker the commands fail, here, so that nobody waits for them for ever.
            lock(&self.inbox).error.get_or_insert(error);
            Arc::clone(self).run();
        }
    }

    /// Runs the deferred steps on this thread (rule 6), and then calls `finish` on the inbox. Returns
    /// `None` if it has had to leave them to a worker.
    #[inline]
    pub(super) fn run_deferred<R>(
        self: &Arc<Self>,
        mut inbox: MutexGuard<'_, Inbox>,
        finish: impl FnOnce(&Self, &mut Inbox) -> R,
    ) -> Option<R> {
        // The last worker may still be on its way out. Waiting for it here would break the lock order.
        let Ok(mut drain) = self.drain.0.try_lock() else {
            self.start_deferred(inbox);
            return None;
        };
        inbox.prediction.note_arrival();
        (inbox.activity, inbox.drainer) = (Activity::Active, Some(sync::thread_token()));
        drain.take_from(&mut inbox);
        drain.error = inbox.error.clone();
        drop(inbox);
        // Commands and constructs never park the queue.
        self.device.observer().observe(&Work::Wait, || self.advance(&mut drain));
        let mut inbox = self.report_progress(&mut drain);
        let result = finish(self, &mut inbox);
        if inbox.steps.is_empty() {
            self.make_idle(&mut inbox);
        } else {
            inbox.drainer = None;
            drop((inbox, drain));
            self.start();
        }
        Some(result)
    }

    /// Tells the inbox how far the drain has come.
    #[inline]
    fn report_progress(&self, drain: &mut Drain) -> MutexGuard<'_, Inbox> {
        let mut inbox = lock(&self.inbox);
        inbox.unfinished -= std::mem::take(&mut drain.done);
        inbox.error = drain.error.clone();
        if !drain.spare.is_empty() {
            inbox.spare.append(&mut drain.spare);
        }
        inbox
    }

    /// Runs the steps that have been taken. Returns false if the queue has parked (rule 3).
    fn advance(self: &Arc<Self>, drain: &mut Drain) -> bool {
        let _origin = RestoreOrigin::current();
        while let Some(step) = drain.steps.pop_front() {
            if !matches!(step, Step::Command(_) | Step::Record(_) | Step::Wait(_) | Step::Origin(_))
            {
                drain.note(self.synchronize_stream());
            }
            if matches!(step, Step::Call(_) | Step::Notify(_)) {
                waits::note_wait();
            }
            match step {
                Step::Command(_) if drain.error.is_some() => {}
                Step::Command(command) if self.streams => {
                    drain.note(attempt(|| self.forward_command(&command, &drain.values)));
                }
                Step::Command(first) => {
                    let result = attempt(|| self.run_commands(first, drain));
                    drain.note(result);
                }
                Step::Construct(mut job) => {
                    if drain.error.is_none() {
                        // SAFETY: whoever submitted the construct keeps its memory and kernel valid.
                        let run =
                            |context: &mut _| unsafe { self.device.run(&job.0, &job.1, context) };
                        drain.note(attempt(|| Context::with(run)));
                    }
                    job.1.clear();
                    drain.spare.push(job);
                }
                Step::Call(mut callback) => drain.note(attempt(|| callback(drain.result_so_far()))),
                Step::Notify(callback) => drain.note(attempt(|| {
                    callback(drain.result_so_far());
                    Ok(())
                })),
                Step::Wait(marker) => {
                    let Some(outcome) = marker.outcome_or_park(self) else {
                        drain.steps.push_front(Step::Wait(marker));
                        self.report_progress(drain).drainer = None;
                        return false;
                    };
                    drain.note(outcome.and_then(|stamp| match self.forward_wait(&stamp)? {
                        true => Ok(()),
                        false => stamp.is_done(true).map(drop),
                    }));
                }
                Step::Record(ref marker) | Step::Report(ref marker) => {
                    drain.done += 1;
                    self.reach(marker, matches!(step, Step::Report(_)), drain);
                    continue;
                }
                // `_origin` restores the thread's own.
                Step::Origin(origin) => std::mem::forget(origin.enter()),
                Step::Release(release) => self.release(release),
            }
            drain.done += 1;
        }
        true
    }

    /// Runs `first` and the commands that directly follow it, in as few batches as possible.
    fn run_commands(&self, first: Command, drain: &mut Drain) -> Result<()> {
        let mut command = first;
        let add_all = |commands: &mut Submitter<'_>| loop {
            if let Command::Launch { args, .. } = &mut command {
                let values = &mut commands.batch.values;
                values.extend_from_slice(&drain.values[args.clone()]);
                *args = values.len() - args.len()..values.len();
            }
            // SAFETY: whoever submitted the command keeps its memory and kernel valid.
            unsafe { commands.add(command, &[])? };
            let Some(Step::Command(next)) = drain.steps.front() else { return Ok(()) };
            command = next.clone();
            drain.steps.pop_front();
            drain.done += 1;
        };
        // SAFETY: they stay valid until the commands are done.
        Context::with(|context| unsafe { context.thread.submit(&self.device, add_all) })
    }

    /// The inbox is locked meanwhile, so the queue and the marker never disagree about whether
    /// the work is done.
    fn reach(&self, marker: &Marker, takes_error: bool, drain: &mut Drain) {
        let mut stamp = None;
        if self.streams && !takes_error && drain.error.is_none() {
            let recorded = self.forward_record(&marker.recording);
            drain.note(recorded.map(|signal| stamp = Some(Stamp::Signal(signal))));
        }
        let mut inbox = self.report_progress(drain);
        let outcome = drain.result_so_far().map(|()| stamp.unwrap_or_else(Stamp::now));
        if takes_error {
            (_, drain.error) = (self.take_error(&mut inbox), None);
        }
        let parked = marker.reach(outcome);
        drop(inbox);
        parked.iter().for_each(Self::start);
    }

    /// Gives more steps a moment to arrive. If they find the worker still here, they need no dispatch.
    fn poll_for_steps<'a>(&'a self, inbox: MutexGuard<'a, Inbox>) -> MutexGuard<'a, Inbox> {
        let is_empty = inbox.steps.is_empty();
        // Taking a long series of steps one by one would cost their submitter a cache miss for each.
        let is_series = inbox.streak > 4 && inbox.steps.len() < 64;
        if !is_series && (!is_empty || inbox.prediction.expects_wait()) {
            return inbox;
        }
        self.has_steps.0.store(!is_empty, Relaxed);
        self.is_awaited.0.store(false, Relaxed);
        drop(inbox);
        let workers = self.device.backend.workers();
        if is_series {
            sync::spin_longer(|| self.is_awaited.0.load(Relaxed) || workers.is_wanted());
        }
        sync::poll_briefly(|| self.has_steps.0.load(Relaxed) || workers.is_wanted());
        lock(&self.inbox)
    }

    /// Rule 2.
    #[inline]
    fn make_idle(self: &Arc<Self>, inbox: &mut Inbox) {
        (inbox.activity, inbox.drainer, inbox.needs_worker) = (Activity::Idle, None, false);
        self.publish_failure(inbox);
    }
}

impl Job for Shared {
    fn run(self: Arc<Self>) {
        // A worker that parked the queue may still be on its way out.
        let drain = &mut *lock(&self.drain.0);
        let mut inbox = lock(&self.inbox);
        inbox.drainer = Some(sync::thread_token());
        loop {
            if drain.steps.is_empty() {
                inbox = self.poll_for_steps(inbox);
                if inbox.steps.is_empty() {
                    break;
                }
                inbox.streak = inbox.streak.saturating_add(1);
                drain.take_from(&mut inbox);
            }
            drain.error = inbox.error.clone();
            drop(inbox);
            if !self.advance(drain) {
                return;
            }
            // If all was done at the last marker, a synchronize may have taken the error since.
            inbox = if drain.done > 0 { self.report_progress(drain) } else { lock(&self.inbox) };
        }
        self.make_idle(&mut inbox);
        inbox.spare.truncate(ROOM);
        inbox.steps.shrink_to(ROOM);
        drain.steps.shrink_to(ROOM);
        inbox.values.shrink_to(8 * ROOM);
        drain.values.shrink_to(8 * ROOM);
    }
}
