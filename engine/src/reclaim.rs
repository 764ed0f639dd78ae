//! Epoch-based reclamation that hands memory back to the thread that retired it.
//!
//! crossbeam-epoch runs a deferred closure on whichever thread notices that its grace period
//! is over. Freeing nodes there would send every writer through the other threads' allocator
//! arenas. So a [`Recycler`] keeps what it retires, and defers only a note that says how much
//! of it is safe to use again.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_epoch::{LocalHandle, default_collector};

use crate::sync::{AtomicUsize, thread};

/// Objects retired between two grace-period requests.
const BATCH: usize = if cfg!(loom) { 1 } else { 64 };
/// Objects kept for reuse.
const SPARE: usize = 4 * BATCH;
/// Objects awaiting their grace period at which a writer starts to yield.
const BACKLOG: usize = 512;

/// One thread's membership of the collector that every table shares.
pub struct Participant(LocalHandle);

/// While a guard lives, nothing that its thread can reach in a table is reused.
pub struct Guard(crossbeam_epoch::Guard);

impl Default for Participant {
    fn default() -> Self {
        Self(default_collector().register())
    }
}

impl Participant {
    /// Starts an access to the tables. Drop the guard before any copy, kernel or wait.
    #[inline]
    pub fn pin(&self) -> Guard {
        Guard(self.0.pin())
    }
}

impl Guard {
    /// Frees `object` once every thread that might be reading it has unpinned.
    ///
    /// # Safety
    /// `object` came from a `Box`, is unreachable for threads that pin from now on, and is
    /// retired once.
    pub(crate) unsafe fn defer_drop<T: Send + 'static>(&self, object: NonNull<T>) {
        // SAFETY: the caller's contract makes the closure the last owner, on any thread.
        unsafe { self.0.defer_unchecked(move || drop(Box::from_raw(object.as_ptr()))) }
    }

    /// Helps grace periods along.
    pub fn flush(&self) {
        self.0.flush();
    }
}

/// One thread's supply of `T`s that readers may still be looking at after they are unlinked.
pub struct Recycler<T: Default + Send + 'static> {
    spare: Vec<Box<T>>,
    /// Unlinked objects, oldest first. Each has a serial number, starting from `first`.
    retired: VecDeque<NonNull<T>>,
    first: usize,
    /// A grace period has been requested for the serial numbers below this.
    requested: usize,
    /// The grace period is over for the serial numbers below this.
    ripe: Arc<AtomicUsize>,
}

impl<T: Default + Send + 'static> Default for Recycler<T> {
    fn default() -> Self {
        let ripe = Arc::new(AtomicUsize::new(0));
        Self { spare: Vec::new(), retired: VecDeque::new(), first: 0, requested: 0, ripe }
    }
}

impl<T: Default + Send + 'static> Recycler<T> {
    /// An object that holds whatever its last user left in it.
    #[inline]
    pub(crate) fn take(&mut self) -> Box<T> {
        self.spare.pop().unwrap_or_default()
    }

    /// Takes back an object that no other thread has seen.
    #[inline]
    pub(crate) fn give(&mut self, object: Box<T>) {
        if self.spare.len() < SPARE {
            self.spare.push(object);
        }
    }

    /// Takes back an object that pinned threads may still be reading.
    ///
    /// # Safety
    /// As for [`Guard::defer_drop`].
    #[inline]
    pub(crate) unsafe fn retire(&mut self, object: NonNull<T>, guard: &Guard) {
        self.retired.push_back(object);
        if self.first + self.retired.len() - self.requested >= BATCH {
            self.request_grace_period(guard);
        }
    }

    #[cold]
    fn request_grace_period(&mut self, guard: &Guard) {
        self.requested = self.first + self.retired.len();
        let (ripe, requested) = (Arc::clone(&self.ripe), self.requested);
        // Release pairs with the load in `harvest`: it passes on the collector's proof that
        // every reader is done. A later batch being ripe implies that the earlier ones are.
        guard.0.defer(move || ripe.fetch_max(requested, Release));
        guard.flush();
        self.harvest();
    }

    fn harvest(&mut self) {
        let ripe = self.ripe.load(Acquire);
        while self.first < ripe
            && let Some(object) = self.retired.pop_front()
        {
            self.first += 1;
            // SAFETY: it came from a `Box` and its grace period is over, so we alone have it.
            self.give(unsafe { Box::from_raw(object.as_ptr()) });
        }
    }

    /// Call between operations, unpinned. Garbage piles up when a pinned thread has lost its
    /// core; offering it ours bounds the pile without ever waiting for that thread.
    #[inline]
    pub fn relieve(&mut self, participant: &Participant) {
        if self.retired.len() > BACKLOG {
            self.yield_to_readers(participant);
        }
    }

    #[cold]
    fn yield_to_readers(&mut self, participant: &Participant) {
        participant.pin().flush();
        self.harvest();
        if self.retired.len() > BACKLOG {
            thread::yield_now();
        }
    }

    /// How many retired objects have been found safe to reuse so far.
    pub fn reclaimed(&mut self) -> usize {
        self.harvest();
        self.first
    }
}

impl<T: Default + Send + 'static> Drop for Recycler<T> {
    fn drop(&mut self) {
        if self.retired.is_empty() {
            return;
        }
        let guard = Participant::default().pin();
        for object in self.retired.drain(..) {
            // SAFETY: `retire` was promised the same.
            unsafe { guard.defer_drop(object) };
        }
    }
}
