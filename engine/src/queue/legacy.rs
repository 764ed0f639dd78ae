//! CUDA's legacy default stream: a queue that takes turns with its *blocking* queues. Work in
//! either waits for what was submitted to the other before it. Blocking queues do not wait for each
//! other, and a side that has had no new work costs the other one load.
//!
//! 1. A submitter first follows the other side, then submits, and only then announces its work.
//! 2. The legacy queue announces by raising its *edition*. A blocking queue notes an edition only
//!    after it has queued the wait for it.
//! 3. A blocking queue announces by joining a list. The legacy queue empties that under its lock,
//!    and lowers `is_behind` only after it has queued the waits.
//! 4. A queue is taken off the list before it is followed. A submit that the wait misses locked the
//!    inbox later, so it sees that and joins again.
//!
//! A wait is always for an earlier point in real time, so there is no cycle.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};

use super::{Event, Queue, Shared};
use crate::backend::StreamKind;
use crate::device::Device;
use crate::sync::{AtomicBool, AtomicU64, Mutex, lock};

/// A legacy queue.
pub struct Legacy {
    queue: Queue,
    edition: AtomicU64,
    /// The blocking queues with work that it has not followed.
    list: Mutex<Vec<Weak<Shared>>>,
    is_behind: AtomicBool,
}

/// A blocking queue's side.
pub(super) struct Turns {
    legacy: Arc<Legacy>,
    followed: AtomicU64,
    is_listed: AtomicBool,
}

impl Legacy {
    /// One with no blocking queues yet.
    pub fn new(device: &Arc<Device>) -> Arc<Self> {
        let (edition, list, is_behind) = Default::default();
        Arc::new(Self {
            queue: Queue::with(device, StreamKind::Default, None),
            edition,
            list,
            is_behind,
        })
    }

    /// The queue itself. What is submitted to it directly takes no turns.
    #[inline]
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// A new queue whose [`Queue::in_turn`] takes turns with this one.
    pub fn blocking_queue(self: &Arc<Self>) -> Queue {
        let (device, (followed, is_listed)) = (self.queue.device(), Default::default());
        let turns = Turns { legacy: Arc::clone(self), followed, is_listed };
        Queue::with(device, StreamKind::Blocking, Some(turns))
    }

    /// Lets `submit` add work, after that of the blocking queues and before their next.
    #[inline]
    pub fn in_turn<R>(&self, submit: impl FnOnce(&Queue) -> R) -> R {
        let result = submit(self.catch_up());
        self.edition.fetch_add(1, Release);
        result
    }

    /// Makes the queue wait for the work that its blocking queues have now.
    #[inline]
    pub fn catch_up(&self) -> &Queue {
        if self.is_behind.load(Acquire) {
            let mut list = lock(&self.list);
            for other in list.drain(..).filter_map(|other| other.upgrade()) {
                other.turns.as_ref().inspect(|turns| turns.is_listed.store(false, Relaxed));
                self.queue.follow(&Queue::of(other));
            }
            self.is_behind.store(false, Release);
        }
        &self.queue
    }
}

impl Queue {
    /// Whether it was made by [`Legacy::blocking_queue`].
    pub fn is_blocking(&self) -> bool {
        self.0.turns.is_some()
    }

    /// Lets `submit` add work, in turn with the legacy queue if this is a blocking one.
    #[inline]
    pub fn in_turn<R>(&self, submit: impl FnOnce(&Self) -> R) -> R {
        let Some(Turns { legacy, followed, is_listed }) = &self.0.turns else {
            return submit(self);
        };
        let edition = legacy.edition.load(Acquire);
        if followed.load(Acquire) < edition {
            self.follow(&legacy.queue);
            followed.fetch_max(edition, Release);
        }
        let result = submit(self);
        if !is_listed.load(Acquire) {
            let mut list = lock(&legacy.list);
            if list.len() == list.capacity() {
                list.retain(|other| other.strong_count() > 0);
            }
            legacy.is_behind.store(true, Relaxed);
            if !is_listed.swap(true, Release) {
                list.push(Arc::downgrade(&self.0));
            }
        }
        result
    }

    /// Makes later commands wait for the work that `other` has now.
    fn follow(&self, other: &Self) {
        // A device's own streams take turns with whatever they have been given.
        let is_behind = match other.0.streams {
            true => lock(&other.0.inbox).unfinished > 0,
            false => other.query() == Ok(false),
        };
        if is_behind {
            let event = Event::untimed();
            other.record(&event);
            self.wait_for(&event);
        }
    }
}
