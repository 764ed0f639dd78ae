//! The queues that have work, on all of a runtime's devices, and those whose work has failed.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};

use slab::Slab;

use super::deferred::Pending;
use super::{Event, Queue, Shared};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::sync::{AtomicU64, AtomicUsize, Mutex, Padded, lock};

/// A queue joins before the submit that activates it returns, and leaves once its last step
/// is known to be done.
#[derive(Default)]
pub(crate) struct Busy {
    pub(super) state: Mutex<State>,
    count: AtomicUsize,
    /// See [`deferred`](super::deferred). Written under the mutex.
    epoch: Padded<AtomicU64>,
}

#[derive(Default)]
pub(super) struct State {
    members: Slab<Member>,
    /// The keys of the members that have had work in this epoch.
    recent: Slab<usize>,
    pub pending: Pending,
}

struct Member {
    queue: Arc<Shared>,
    /// Its key in [`State::recent`].
    recent: Option<usize>,
}

impl State {
    fn make_recent(&mut self, key: usize) {
        self.members[key].recent.get_or_insert_with(|| self.recent.insert(key));
    }

    pub fn take_recent(&mut self) -> Vec<Arc<Shared>> {
        let take = |key: usize| {
            self.members[key].recent = None;
            Arc::clone(&self.members[key].queue)
        };
        self.recent.drain().map(take).collect()
    }
}

impl Busy {
    /// Returns the queue's key, and the epoch in which it now counts as having had work.
    pub(super) fn join(&self, queue: &Arc<Shared>) -> (usize, u64) {
        let mut state = lock(&self.state);
        let key = state.members.insert(Member { queue: Arc::clone(queue), recent: None });
        state.make_recent(key);
        self.count.store(state.members.len(), Release);
        (key, self.epoch())
    }

    /// Notes that a member has work in the current epoch, and returns that.
    pub(super) fn note_work(&self, key: usize) -> u64 {
        let mut state = lock(&self.state);
        state.make_recent(key);
        self.epoch()
    }

    pub(super) fn leave(&self, key: usize) {
        let mut state = lock(&self.state);
        if let Some(recent) = state.members.remove(key).recent {
            state.recent.remove(recent);
        }
        // Release pairs with `is_empty`: whoever reads zero comes after all the queues' work.
        self.count.store(state.members.len(), Release);
    }

    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.0.load(Relaxed)
    }

    pub(super) fn begin_epoch(&self, epoch: u64) {
        self.epoch.0.store(epoch, Relaxed);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.load(Acquire) == 0
    }

    fn snapshot(&self) -> Vec<Arc<Shared>> {
        lock(&self.state).members.iter().map(|(_, member)| Arc::clone(&member.queue)).collect()
    }
}

/// A device's queues that went idle after a failure which no synchronize has reported.
#[derive(Default)]
pub(crate) struct Failed(Mutex<Vec<(Weak<Shared>, Error)>>);

impl Failed {
    #[cold]
    pub(super) fn add(&self, queue: &Arc<Shared>, error: &Error) {
        let (mut all, mut dropped) = (lock(&self.0), 0);
        // Nobody can take the failure of a queue that is gone, so the first stands for them all.
        all.retain(|(other, _)| {
            dropped += usize::from(other.strong_count() == 0);
            other.as_ptr() != Arc::as_ptr(queue) && (dropped == 1 || other.strong_count() > 0)
        });
        all.push((Arc::downgrade(queue), error.clone()));
    }

    #[cold]
    pub(super) fn remove(&self, queue: &Shared) {
        lock(&self.0).retain(|(other, _)| !std::ptr::eq(other.as_ptr(), queue));
    }
}

impl Device {
    /// Waits for the work that is in any of its queues. Returns the first failure in the work
    /// submitted since the last call, unless its queue has been synchronized. It also stays with
    /// that queue.
    pub fn synchronize(&self) -> Result<()> {
        let mut events = Vec::new();
        for queue in self
            .busy
            .snapshot()
            .into_iter()
            .map(Queue::of)
            .filter(|queue| std::ptr::eq(&**queue.device(), self))
        {
            if queue.is_current() {
                return Err(Error::invalid("a device's own work cannot wait for that device"));
            }
            let (event, mut was_told) = (Event::untimed(), false);
            queue.record_and(&event, |inbox| {
                // A queue can stay busy for a while after a failure that the last call reported.
                was_told = !std::mem::take(&mut inbox.is_untold) && inbox.error.is_some();
            });
            events.push((queue, event, was_told));
        }
        let wait = |(queue, event, was_told): &(Queue, Event, bool)| {
            let result = self.waiting(|| event.synchronize());
            queue.0.release_finished();
            // That lets it leave the busy queues, if its stream has landed.
            let _ = queue.query();
            if *was_told { Ok(()) } else { result }
        };
        let waited: Vec<_> = events.iter().map(wait).collect();
        let earlier = std::mem::take(&mut *lock(&self.failed.0));
        earlier.into_iter().map(|(_, error)| Err(error)).chain(waited).collect()
    }
}
