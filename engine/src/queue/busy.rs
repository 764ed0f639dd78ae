//! The queues that have work, on all of a runtime's devices, and those whose work has failed.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};

use slab::Slab;

use super::{Event, Queue, Shared};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::sync::{AtomicUsize, Mutex, lock};

/// A queue joins before the submit that activates it returns, and leaves once its last step
/// is known to be done.
#[derive(Default)]
pub(crate) struct Busy {
    queues: Mutex<Slab<Arc<Shared>>>,
    count: AtomicUsize,
}

impl Busy {
    pub(super) fn join(&self, queue: &Arc<Shared>) -> usize {
        let mut queues = lock(&self.queues);
        self.count.store(queues.len() + 1, Release);
        queues.insert(Arc::clone(queue))
    }

    pub(super) fn leave(&self, key: usize) {
        let mut queues = lock(&self.queues);
        queues.remove(key);
        // Release pairs with `is_empty`: whoever reads zero comes after all the queues' work.
        self.count.store(queues.len(), Release);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.load(Acquire) == 0
    }

    fn snapshot(&self) -> Vec<Arc<Shared>> {
        lock(&self.queues).iter().map(|(_, queue)| Arc::clone(queue)).collect()
    }

    /// Drops `resource` once everything submitted so far is done. Does not wait.
    pub fn drop_later(&self, resource: impl Send + Sync + 'static) {
        let resource = Arc::new(resource);
        self.snapshot().iter().for_each(|queue| queue.keep(Arc::clone(&resource) as _));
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
            let (event, mut was_told) = (Event::default(), false);
            queue.record_and(&event, |inbox| {
                // A queue can stay busy for a while after a failure that the last call reported.
                was_told = !std::mem::take(&mut inbox.is_untold) && inbox.error.is_some();
            });
            events.push((queue, event, was_told));
        }
        let wait = |(queue, event, was_told): &(Queue, Event, bool)| {
            let result = self.waiting(|| event.synchronize());
            // That lets it leave the busy queues, if its stream has landed.
            let _ = queue.query();
            if *was_told { Ok(()) } else { result }
        };
        let waited: Vec<_> = events.iter().map(wait).collect();
        let earlier = std::mem::take(&mut *lock(&self.failed.0));
        earlier.into_iter().map(|(_, error)| Err(error)).chain(waited).collect()
    }
}
