//! Dropping a resource when the queued work that may use it is done.
//!
//! Work may use a resource if it was submitted during the resource's life. Time is counted in
//! *epochs*, so that neither a submit nor a drop has to visit every queue:
//!
//! 1. A queue's first work in an epoch puts it among the *recent* queues. The submitter reads the
//!    epoch under the inbox's mutex.
//! 2. A drop ends the epoch if there are such queues, and gives each a step that holds the epoch
//!    *pending*. Work that comes after that step has seen the new epoch, so rule 1 covers it.
//! 3. A resource waits on the latest pending epoch. When that is over it moves to the one before,
//!    until there is none left from its birth on.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use super::Busy;
use crate::sync::lock;

/// Resources by the epoch that they wait on, the youngest on top.
#[derive(Default)]
pub(super) struct Pending(BTreeMap<u64, BinaryHeap<Waiter>>);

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
    busy: Arc<Busy>,
    epoch: u64,
}

impl Busy {
    /// Drops `resource` once the work submitted from the epoch `birth` until now is done. Does not
    /// wait.
    pub fn drop_after_work(self: &Arc<Self>, birth: u64, resource: impl Send + 'static) {
        let mut state = lock(&self.state);
        let (recent, epoch) = (state.take_recent(), self.epoch());
        if !recent.is_empty() {
            state.pending.0.insert(epoch, BinaryHeap::new());
            self.begin_epoch(epoch + 1);
        }
        let Some(mut latest) = state.pending.0.last_entry().filter(|it| *it.key() >= birth) else {
            // The resource's destructor may use queues.
            drop(state);
            return drop(resource);
        };
        latest.get_mut().push(Waiter { birth, _resource: Box::new(resource) });
        drop(state);
        if !recent.is_empty() {
            let hold = Arc::new(EpochHold { busy: Arc::clone(self), epoch });
            recent.iter().for_each(|queue| queue.keep(Arc::clone(&hold) as _));
        }
    }
}

impl Drop for EpochHold {
    fn drop(&mut self) {
        let mut state = lock(&self.busy.state);
        let mut waiters = state.pending.0.remove(&self.epoch).unwrap_or_default();
        let mut younger = Vec::new();
        if let Some((&earlier, its_waiters)) = state.pending.0.range_mut(..self.epoch).next_back() {
            while waiters.peek().is_some_and(|waiter| waiter.birth > earlier) {
                younger.extend(waiters.pop());
            }
            its_waiters.append(&mut waiters);
        }
        // The resources' destructors may use queues.
        drop(state);
    }
}
