//! Epoch-based reclamation that hands memory back to the thread that retired it.
//!
//! crossbeam-epoch runs a deferred closure on whichever thread notices that its grace period is
//! over. Freeing nodes there would pass every node between cores. So a [`Recycler`] keeps what it
//! retires, and only asks `grace` when it is safe to use again.

mod boxed;
mod grace;
mod handle;
#[cfg(not(any(fuzzing, miri)))]
mod nodes;
mod standing;

use std::collections::VecDeque;
use std::ptr::NonNull;

pub(crate) use boxed::{NodeBox, trim as trim_nodes};
pub(crate) use grace::ticket;
pub use grace::{Guard, Participant};
#[cfg(loom)]
pub use nodes::Nodes;

use crate::base::sync;

/// One thread's supply of `T`s that readers may still be looking at after they are unlinked.
/// None is freed before a grace period.
pub struct Recycler<T: Default + Send + 'static> {
    spare: Vec<NodeBox<T>>,
    /// The most spares. It grows as they run out, so a thread that only unlinks keeps few.
    room: usize,
    /// Unlinked objects, oldest first.
    retired: VecDeque<NonNull<T>>,
    /// For runs of those: a ticket, and how many it covers.
    tickets: VecDeque<(usize, usize)>,
    /// The newest, which have no ticket yet.
    unticketed: usize,
    /// The number of those at which `collect` has work.
    due: usize,
    reclaimed: usize,
}

impl<T: Default + Send + 'static> Default for Recycler<T> {
    fn default() -> Self {
        let (spare, retired, tickets) = Default::default();
        Self {
            spare,
            room: Self::BACKLOG / 8,
            retired,
            tickets,
            unticketed: 0,
            due: Self::BATCH,
            reclaimed: 0,
        }
    }
}

impl<T: Default + Send + 'static> Recycler<T> {
    /// Objects retired between two tickets.
    const BATCH: usize = if cfg!(loom) { 1 } else { (8 << 10) / size_of::<T>() };
    /// Objects awaiting their grace period at which a writer starts to yield.
    const BACKLOG: usize = if cfg!(loom) { 64 } else { 8 * Self::BATCH };
    /// The most objects that are ever kept for reuse.
    const SPARE: usize = 2 * Self::BACKLOG;
    /// New objects made together. If threads' objects alternated in memory, each core's prefetcher
    /// would keep taking lines that the other is about to write.
    const RUN: usize = Self::BATCH.div_ceil(4);

    /// An object that holds whatever its last user left in it.
    #[inline]
    pub(crate) fn take(&mut self) -> NodeBox<T> {
        let object = self.spare.pop().unwrap_or_else(|| self.make());
        // Among many threads, the next one has long left the cache.
        if let Some(next) = self.spare.last() {
            sync::prefetch((&raw const **next).cast::<u8>());
        }
        object
    }

    #[cold]
    fn make(&mut self) -> NodeBox<T> {
        self.room = Self::SPARE.min(self.room + Self::RUN);
        self.spare.extend((1..Self::RUN).map(|_| NodeBox::new(T::default())));
        NodeBox::new(T::default())
    }

    /// Takes back an unlinked object that can be used again at once.
    #[inline]
    pub(crate) fn give(&mut self, object: NodeBox<T>) {
        if self.spare.len() < self.room {
            self.spare.push(object);
        } else {
            // SAFETY: we owned it.
            unsafe { self.retire(object.into_raw()) }
        }
    }

    /// Takes back an object that pinned threads may still be reading.
    ///
    /// # Safety
    /// It came from a [`NodeBox`], is unreachable for threads that pin from now on, and is
    /// retired once.
    #[inline]
    pub(crate) unsafe fn retire(&mut self, object: NonNull<T>) {
        self.retired.push_back(object);
        self.unticketed += 1;
    }

    /// Call between operations, unpinned: nothing is reclaimed otherwise.
    #[inline]
    pub fn collect(&mut self) {
        if self.unticketed >= self.due {
            self.reclaim();
        }
    }

    #[cold]
    fn reclaim(&mut self) {
        let ticket = grace::ticket();
        self.tickets.push_back((ticket, std::mem::take(&mut self.unticketed)));
        self.reuse_finished();
        // Garbage piles up when a pinned thread has lost its core. Offering it ours slows the
        // pile without ever waiting for that thread: after each batch, and then at each object.
        if self.retired.len() > Self::BACKLOG {
            grace::yield_for(ticket);
            self.reuse_finished();
        }
        self.due = if self.retired.len() > 2 * Self::BACKLOG { 1 } else { Self::BATCH };
    }

    fn reuse_finished(&mut self) {
        let finished = grace::finished();
        while let Some(&(ticket, count)) = self.tickets.front()
            && ticket <= finished
        {
            self.tickets.pop_front();
            self.reclaimed += count;
            for object in self.retired.drain(..count) {
                // SAFETY: it came from a `NodeBox` and its grace period is over.
                let object = unsafe { NodeBox::from_raw(object) };
                if self.spare.len() < self.room {
                    self.spare.push(object);
                }
            }
        }
    }

    /// How many retired objects have been found safe to reuse so far.
    pub fn reclaimed(&self) -> usize {
        self.reclaimed
    }
}

impl<T: Default + Send + 'static> Drop for Recycler<T> {
    fn drop(&mut self) {
        let mut all = std::mem::take(&mut self.retired);
        all.extend(self.spare.drain(..).map(NodeBox::into_raw));
        if !all.is_empty() {
            // SAFETY: as `retire` was promised, the closure is their last owner; `T` is `Send`.
            unsafe {
                grace::defer_at_exit(|| {
                    all.into_iter().for_each(|object| drop(NodeBox::from_raw(object)))
                })
            }
        }
    }
}
