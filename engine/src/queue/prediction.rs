//! Letting a thread that submits and then waits at once run the work itself.
//!
//! That saves two hand-overs between threads, and takes no lock that other queues use. But a submit
//! cannot know that a wait follows. So each queue predicts that from its history, and *defers* the
//! work instead of waking a worker. The prediction is wrong, and a worker is woken after all, if:
//!
//! - many commands, or any step but a command or a construct, are submitted;
//! - the queue is polled;
//! - or the workers' watcher finds the work still there, a millisecond or two later.
//!
//! It is also wrong if the wait comes late, since the work could have run meanwhile. After each
//! mistake the queue uses workers for a number of waits, which grows while mistakes are frequent.

use std::sync::Arc;

use super::Shared;
use super::inbox::{Activity, Inbox};
use crate::base::clock;
use crate::base::sync::{MutexGuard, lock};
use crate::hal::workers::DeferredJob;

/// The most steps that are deferred.
const MOST_STEPS: usize = 16;
/// A wait is late after this many of the processor's ticks: about as long as waking a worker takes.
const LATE: u64 = 1 << 14;
/// The most waits that one mistake is remembered for.
const MOST_PENALTY: u32 = 1024;

#[derive(Default)]
pub(super) struct Prediction {
    /// False on a device with streams or with cores of its own.
    is_allowed: bool,
    /// The waits that have to come before work is deferred.
    waits_left: u32,
    /// What that becomes at the next mistake.
    penalty: u32,
    /// When the present work was deferred.
    since: u64,
    /// Whether the watcher has the queue, and whether work has been deferred since its last poll.
    is_watched: bool,
    has_deferred: bool,
}

impl Prediction {
    pub fn new(is_allowed: bool) -> Self {
        Self { is_allowed, waits_left: if cfg!(loom) { 1 } else { 2 }, ..Self::default() }
    }

    #[inline]
    pub fn expects_wait(&self) -> bool {
        self.is_allowed && self.waits_left == 0
    }

    #[inline]
    pub fn note_wait(&mut self) {
        self.waits_left = self.waits_left.saturating_sub(1);
    }

    fn note_mistake(&mut self) {
        self.waits_left = self.penalty;
        self.penalty = (4 * self.penalty + 2).min(MOST_PENALTY);
    }

    /// A waiter has come for the deferred work.
    #[inline]
    pub fn note_arrival(&mut self) {
        if clock::ticks().wrapping_sub(self.since) > LATE {
            self.note_mistake();
        } else {
            self.penalty -= self.penalty.div_ceil(8);
        }
    }
}

impl Shared {
    /// Whether to leave the inbox's steps to a waiter. No thread is draining them.
    #[inline]
    pub(super) fn defers(self: &Arc<Self>, inbox: &mut Inbox) -> bool {
        let fits = !inbox.needs_worker && inbox.steps.len() <= MOST_STEPS;
        let prediction = &mut inbox.prediction;
        if inbox.activity == Activity::Deferred {
            if !fits {
                prediction.note_mistake();
            }
            return fits;
        }
        if !fits || !prediction.expects_wait() {
            return false;
        }
        if !prediction.is_watched {
            prediction.is_watched =
                self.device.backend.workers().watch_deferred(Arc::clone(self) as _);
        }
        (prediction.since, prediction.has_deferred) = (clock::ticks(), true);
        prediction.is_watched
    }

    /// Hands the work to a worker, if it has been deferred.
    pub(super) fn start_deferred(self: &Arc<Self>, mut inbox: MutexGuard<'_, Inbox>) {
        if inbox.activity == Activity::Deferred {
            inbox.prediction.note_mistake();
            inbox.activity = Activity::Active;
            drop(inbox);
            self.start();
        }
    }
}

impl DeferredJob for Shared {
    fn poll(self: Arc<Self>, is_last: bool) -> bool {
        // A submitter that has lost its core must not hold up the watcher.
        let inbox =
            if is_last || cfg!(loom) { Ok(lock(&self.inbox)) } else { self.inbox.try_lock() };
        let Ok(mut inbox) = inbox else { return true };
        if std::mem::take(&mut inbox.prediction.has_deferred) && !is_last {
            return true;
        }
        inbox.prediction.is_watched = false;
        self.start_deferred(inbox);
        false
    }
}
