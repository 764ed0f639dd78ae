//! Dropping a resource when the queued work that may use it is done.
//!
//! Work may use a resource if it was submitted during the resource's life. Time is counted in
//! *epochs*, so that neither a submit nor a drop has to visit every queue:
//!
//! 1. A queue's first work in an epoch puts it among the *recent* queues. The submitter reads the
//!    epoch under the queue's mutex. Its later submits in that epoch write nothing that is shared.
//! 2. A drop ends the epoch if there are such queues, and gives each a step that holds the epoch
//!    *pending*. Work that comes after that step has seen the new epoch, so rule 1 covers it.
//! 3. A resource waits on the latest pending epoch. When that is over it moves to the one before,
//!    until there is none left from its birth on.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};

use crate::base::sync::{AtomicBool, AtomicU64, Mutex, Padded, lock};

/// A queue, as far as this module knows it.
pub(crate) trait WorkSource: Send + Sync {
    /// Holds on to `resource` until the work that has been submitted so far is done.
    fn keep(self: Arc<Self>, resource: Arc<dyn Send + Sync>);
}

/// The state that all of a runtime's devices share.
#[derive(Default)]
pub(crate) struct DeferredDrops {
    state: Padded<Mutex<State>>,
    /// Written under the mutex, like `has_work`.
    epoch: AtomicU64,
    /// Whether any queue is recent, or any epoch pending.
    has_work: AtomicBool,
}

#[derive(Default)]
struct State {
    recent: Vec<Weak<dyn WorkSource>>,
    /// Resources by the epoch that they wait on, the youngest on top.
    pending: BTreeMap<u64, BinaryHeap<Waiter>>,
}

struct Waiter {
    birth: u64,
    _resource: Box<dyn Send>,
}

impl Ord for Waiter {
    fn cmp(&self, other: &Self) -> Ordering {
        self.birth.cmp(&other.birth)
    }
}

impl PartialOrd for Waiter {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Waiter {
    fn eq(&self, other: &Self) -> bool {
        self.birth == other.birth
    }
}

impl Eq for Waiter {}

/// An epoch is pending while this lives.
struct EpochHold {
    drops: Arc<DeferredDrops>,
    epoch: u64,
}

impl DeferredDrops {
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    /// False if all the work that has been submitted is known to be done.
    #[inline]
    pub fn has_work(&self) -> bool {
        // Pairs with the store in `EpochHold::drop`: whoever reads false comes after all that work.
        self.has_work.load(Acquire)
    }

    /// Notes that a queue has work in the current epoch, and returns that epoch (rule 1).
    #[cold]
    pub fn note_work(&self, queue: Weak<dyn WorkSource>) -> u64 {
        let recent = &mut lock(&self.state.0).recent;
        if recent.len() == recent.capacity() {
            recent.retain(|other| other.strong_count() > 0);
            recent.reserve(recent.len());
        }
        recent.push(queue);
        self.has_work.store(true, Relaxed);
        self.epoch()
    }

    /// Drops `resource` once the work submitted from the epoch `birth` until now is done. Does not
    /// wait.
    pub fn drop_after_work(self: &Arc<Self>, birth: u64, resource: impl Send + 'static) {
        let mut state = lock(&self.state.0);
        let (recent, epoch) = (std::mem::take(&mut state.recent), self.epoch());
        if !recent.is_empty() {
            state.pending.insert(epoch, BinaryHeap::new());
            self.epoch.store(epoch + 1, Relaxed);
        }
        let Some(mut latest) = state.pending.last_entry().filter(|it| *it.key() >= birth) else {
            // The resource's destructor may use queues.
            drop(state);
            return drop(resource);
        };
        latest.get_mut().push(Waiter { birth, _resource: Box::new(resource) });
        drop(state);
        if !recent.is_empty() {
            let hold = Arc::new(EpochHold { drops: Arc::clone(self), epoch });
            for queue in recent.iter().filter_map(Weak::upgrade) {
                queue.keep(Arc::clone(&hold) as _);
            }
        }
    }
}

impl Drop for EpochHold {
    fn drop(&mut self) {
        let mut state = lock(&self.drops.state.0);
        let mut waiters = state.pending.remove(&self.epoch).unwrap_or_default();
        let mut younger = Vec::new();
        if let Some((&earlier, its_waiters)) = state.pending.range_mut(..self.epoch).next_back() {
            while waiters.peek().is_some_and(|waiter| waiter.birth > earlier) {
                younger.extend(waiters.pop());
            }
            its_waiters.append(&mut waiters);
        }
        self.drops.has_work.store(!state.recent.is_empty() || !state.pending.is_empty(), Release);
        // The resources' destructors may use queues.
        drop(state);
    }
}
