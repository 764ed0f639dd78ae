//! CUDA's legacy default stream: a queue that takes turns with its *blocking* queues. Work in
//! either waits for what was submitted to the other before it. Blocking queues do not wait for each
//! other, and a side that has had no new work costs the other one load.
//!
//! 1. A submitter first follows the other side, then submits, and only then announces its work.
//! 2. The legacy queue announces by raising its *version*. A blocking queue notes an version only
//!    after it has queued the wait for it.
//! 3. A blocking queue announces by joining a list. The legacy queue empties that under its lock,
//!    and lowers `is_behind` only after it has queued the waits.
//! 4. A queue is taken off the list before it is followed. A submit that the wait misses locked the
//!    inbox later, so it sees that and joins again.
//!
//! A wait is always for an earlier point in real time, so there is no cycle.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use davit_engine::interface::WeakQueue;
use davit_engine::interface::sync::{AtomicBool, AtomicU64, Mutex, lock};
use davit_engine::{Event, Queue};

/// A legacy queue.
pub struct Legacy {
    queue: Queue,
    version: AtomicU64,
    /// The blocking queues with work that it has not followed.
    list: Mutex<Vec<WeakQueue>>,
    is_behind: AtomicBool,
}

/// What a blocking queue has as its extension.
struct Blocking {
    legacy: Arc<Legacy>,
    followed: AtomicU64,
    is_listed: AtomicBool,
}

impl Legacy {
    /// Makes `queue` a legacy queue, with no blocking queues yet.
    pub fn new(queue: Queue) -> Arc<Self> {
        let (version, list, is_behind) = Default::default();
        Arc::new(Self { queue, version, list, is_behind })
    }

    /// The queue itself. What is submitted to it directly takes no turns.
    #[inline]
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Has [`in_turn`] order the work of a new queue with this one's.
    pub fn make_blocking(self: &Arc<Self>, queue: &Queue) {
        let (followed, is_listed) = Default::default();
        queue.set_extension(Blocking { legacy: Arc::clone(self), followed, is_listed });
    }

    /// Lets `submit` add work, after that of the blocking queues and before their next.
    #[inline]
    pub fn in_turn<R>(&self, submit: impl FnOnce(&Queue) -> R) -> R {
        let result = submit(self.catch_up());
        self.version.fetch_add(1, Release);
        result
    }

    /// Makes the queue wait for the work that its blocking queues have now.
    #[inline]
    pub fn catch_up(&self) -> &Queue {
        if self.is_behind.load(Acquire) {
            let mut list = lock(&self.list);
            for other in list.drain(..).filter_map(|other| other.upgrade()) {
                if let Some(Blocking { is_listed, .. }) = other.extension() {
                    is_listed.store(false, Relaxed);
                }
                follow(&self.queue, &other);
            }
            self.is_behind.store(false, Release);
        }
        &self.queue
    }
}

pub fn is_blocking(queue: &Queue) -> bool {
    queue.extension::<Blocking>().is_some()
}

/// Lets `submit` add work, in turn with the legacy queue if this is a blocking one.
#[inline]
pub fn in_turn<R>(queue: &Queue, submit: impl FnOnce(&Queue) -> R) -> R {
    let Some(Blocking { legacy, followed, is_listed }) = queue.extension() else {
        return submit(queue);
    };
    let version = legacy.version.load(Acquire);
    if followed.load(Acquire) < version {
        follow(queue, &legacy.queue);
        followed.fetch_max(version, Release);
    }
    let result = submit(queue);
    if !is_listed.load(Acquire) {
        let mut list = lock(&legacy.list);
        if list.len() == list.capacity() {
            list.retain(|other| !other.is_gone());
        }
        legacy.is_behind.store(true, Relaxed);
        if !is_listed.swap(true, Release) {
            list.push(queue.downgrade());
        }
    }
    result
}

/// Makes the later commands of `queue` wait for the work that `other` has now. What has been passed on
/// to a GPU's stream is ordered by the driver.
fn follow(queue: &Queue, other: &Queue) {
    if other.has_backlog() {
        let event = Event::untimed();
        other.record(&event);
        queue.wait_for(&event);
    }
}
