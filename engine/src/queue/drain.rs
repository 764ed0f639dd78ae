//! The worker's side of a queue. The rules cited are in [`super`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::marker::{Marker, Stamp};
use super::{Inbox, Shared, Step};
use crate::command::{Command, Value};
use crate::construct::{Construct, Operation};
use crate::context::Context;
use crate::device::Outbox;
use crate::error::{Cause, Error, Result};
use crate::sync::{self, MutexGuard, lock};
use crate::tool::Restore;
use crate::workers::Job;

/// The most steps, and spare constructs, that an idle queue keeps room for.
const ROOM: usize = 4096;

/// Empty constructs, whose buffers go back to submitters.
pub(super) type Spare = Vec<Box<(Operation, Construct)>>;

/// The steps that have been taken from the inbox. They wait here while the queue is parked.
#[derive(Default)]
pub(super) struct Drain {
    steps: VecDeque<Step>,
    values: Vec<Value>,
    /// Consecutive commands go to the back end together.
    outbox: Outbox,
    /// Steps begun since the inbox was last told.
    done: usize,
    /// The worker's copy of the inbox's error.
    error: Option<Error>,
    spare: Spare,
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

    /// Finishes the commands that have been begun, and tells the inbox how far we are.
    fn settle(&self, drain: &mut Drain) -> MutexGuard<'_, Inbox> {
        self.flush(drain);
        let mut inbox = lock(&self.inbox);
        inbox.unfinished -= std::mem::take(&mut drain.done);
        inbox.error = drain.error.clone();
        inbox.spare.append(&mut drain.spare);
        inbox
    }

    fn flush(&self, drain: &mut Drain) {
        // SAFETY: whoever submitted each command vouched for it.
        let result = attempt(|| unsafe { self.device.flush(&mut drain.outbox) });
        if result.is_err() {
            // After a panic they would run later, when their memory may be gone.
            drain.outbox.batch.commands.clear();
        }
        drain.note(result);
    }

    /// The inbox is locked meanwhile, so the queue and the marker never disagree about whether
    /// the work is done.
    fn reach(&self, marker: &Marker, takes_error: bool, drain: &mut Drain) {
        let forwards = self.streams && !takes_error && drain.error.is_none();
        let forwarded = forwards.then(|| self.forward_record(&marker.recording).map(Stamp::Signal));
        let stamp = forwarded.and_then(|stamp| stamp.map_err(|error| drain.note(Err(error))).ok());
        let mut inbox = self.settle(drain);
        let outcome = drain.error.clone().map_or_else(|| Ok(stamp.unwrap_or_else(Stamp::now)), Err);
        if takes_error {
            (_, drain.error) = (self.take_error(&mut inbox), None);
        }
        let parked = marker.reach(outcome);
        drop(inbox);
        parked.iter().for_each(Self::start);
    }

    /// Runs the steps that have been taken. Returns false if the queue has parked (rule 3).
    fn advance(self: &Arc<Self>, drain: &mut Drain) -> bool {
        while let Some(step) = drain.steps.pop_front() {
            if !matches!(step, Step::Command(_)) {
                self.flush(drain);
            }
            if !matches!(step, Step::Command(_) | Step::Record(_) | Step::Wait(_) | Step::Origin(_))
            {
                drain.note(self.land());
            }
            match step {
                Step::Command(_) if drain.error.is_some() => {}
                Step::Command(command) if self.streams => {
                    let result = attempt(|| {
                        self.forward_command(&command, &drain.values, &mut drain.outbox)
                    });
                    drain.note(result);
                }
                Step::Command(command) => drain.add(command),
                Step::Construct(mut job) => {
                    if drain.error.is_none() {
                        drain.attempt(|| {
                            // SAFETY: whoever submitted the construct vouched for it.
                            Context::with(|context| unsafe {
                                self.device.run(&job.0, &job.1, context)
                            })
                        });
                    }
                    job.1.clear();
                    drain.spare.push(job);
                }
                Step::Call(mut callback) => {
                    let so_far = drain.error.clone().map_or(Ok(()), Err);
                    drain.attempt(|| callback(so_far));
                }
                Step::Notify(callback) => {
                    let so_far = drain.error.clone().map_or(Ok(()), Err);
                    drain.attempt(|| {
                        callback(so_far);
                        Ok(())
                    });
                }
                Step::Wait(marker) => {
                    let Some(outcome) = marker.outcome_or_park(self) else {
                        drain.steps.push_front(Step::Wait(marker));
                        self.settle(drain).worker = None;
                        return false;
                    };
                    drain.note(outcome.and_then(|stamp| {
                        if self.forward_wait(&stamp)? {
                            Ok(())
                        } else {
                            stamp.is_done(true).map(drop)
                        }
                    }));
                }
                Step::Record(ref marker) | Step::Report(ref marker) => {
                    drain.done += 1;
                    self.reach(marker, matches!(step, Step::Report(_)), drain);
                    continue;
                }
                // `run` restores the worker's own.
                Step::Origin(origin) => std::mem::forget(origin.enter()),
                Step::Release(release) => self.release(release),
            }
            drain.done += 1;
            if drain.outbox.is_full() {
                self.flush(drain);
            }
        }
        true
    }
}

impl Job for Shared {
    fn run(self: Arc<Self>) {
        let _origin = Restore::current();
        // A worker that parked the queue may still be on its way out.
        let drain = &mut *lock(&self.drain.0);
        let mut inbox = lock(&self.inbox);
        inbox.worker = Some(sync::thread_token());
        loop {
            if drain.steps.is_empty() {
                inbox = self.await_mail(inbox);
                if inbox.steps.is_empty() {
                    return self.retire(&mut inbox, drain);
                }
                inbox.streak = inbox.streak.saturating_add(1);
                drain.values.clear();
                std::mem::swap(&mut drain.steps, &mut inbox.steps);
                std::mem::swap(&mut drain.values, &mut inbox.values);
            }
            drain.error = inbox.error.clone();
            drop(inbox);
            if !self.advance(drain) {
                return;
            }
            self.flush(drain);
            // If all was done at the last marker, a synchronize may have taken the error since.
            inbox = if drain.done > 0 { self.settle(drain) } else { lock(&self.inbox) };
        }
    }
}

impl Shared {
    /// Gives more steps a moment to arrive. Finding us here saves them a dispatch.
    fn await_mail<'a>(&'a self, inbox: MutexGuard<'a, Inbox>) -> MutexGuard<'a, Inbox> {
        // Taking a stream of steps one by one would cost its submitter a cache miss for each.
        let (is_empty, is_trickle) =
            (inbox.steps.is_empty(), inbox.streak > 4 && inbox.steps.len() < 64);
        if !is_empty && !is_trickle {
            return inbox;
        }
        self.has_mail.0.store(!is_empty, Relaxed);
        self.is_awaited.0.store(false, Relaxed);
        drop(inbox);
        let workers = self.device.backend.workers();
        if is_trickle {
            sync::spin_longer(|| self.is_awaited.0.load(Relaxed) || workers.is_wanted());
        }
        sync::linger(|| self.has_mail.0.load(Relaxed) || workers.is_wanted());
        lock(&self.inbox)
    }

    /// Makes the queue idle (rule 2).
    fn retire(self: &Arc<Self>, inbox: &mut Inbox, drain: &mut Drain) {
        inbox.worker = None;
        inbox.is_active = false;
        self.update_busy(inbox);
        inbox.spare.truncate(ROOM);
        [&mut inbox.steps, &mut drain.steps].into_iter().for_each(|steps| steps.shrink_to(ROOM));
        [&mut inbox.values, &mut drain.values]
            .into_iter()
            .for_each(|values| values.shrink_to(8 * ROOM));
    }
}

/// A panic, in a callback or a tool, fails the queue rather than leaving its waiters asleep.
fn attempt(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let panicked = || Err(Cause::Aborted("work on the queue panicked".into()).into());
    sync::contain_panic(work).unwrap_or_else(panicked)
}

impl Drain {
    /// Keeps the first error (rule 4).
    fn note(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.error.get_or_insert(error);
        }
    }

    fn attempt(&mut self, work: impl FnOnce() -> Result<()>) {
        self.note(attempt(work));
    }

    fn add(&mut self, mut command: Command) {
        let batch = &mut self.outbox.batch;
        if let Command::Launch { args, .. } = &mut command {
            let first = batch.values.len();
            batch.values.extend_from_slice(&self.values[args.clone()]);
            *args = first..batch.values.len();
        }
        batch.commands.push(command);
    }
}
