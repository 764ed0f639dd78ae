//! Numbered parts of one piece of work, which threads claim.
//!
//! The parts are split into consecutive ranges, one for each thread that is expected. A thread
//! claims from its own range, in order, and then from the others. So a core tends to get the same
//! parts from one launch to the next, and finds their data in its cache.
//!
//! The owner of the work starts at the first range and goes through the others in order. The lowest
//! part that is left therefore always has a thread coming, and a part may wait for a lower one.

use std::sync::atomic::Ordering::Relaxed;

use crate::base::sync::{AtomicBool, AtomicUsize, Padded};

/// Hands out each number below a count once. It orders no other memory.
pub struct Parts(Box<[Padded<WorkRange>]>);

struct WorkRange {
    next: AtomicUsize,
    end: usize,
    is_taken: AtomicBool,
}

/// One thread's place among the ranges.
#[derive(Clone, Copy)]
pub struct Cursor {
    first: usize,
    finished: usize,
}

impl Cursor {
    /// Where the owner of the work starts.
    pub const OWNER: Self = Self { first: 0, finished: 0 };

    /// Whether it has left its own range for those of other threads.
    pub fn is_stealing(self) -> bool {
        self.finished > 0
    }
}

impl Parts {
    /// `count` parts for `threads` threads.
    pub fn new(count: usize, threads: usize) -> Self {
        let ranges = threads.clamp(1, count.max(1));
        let range = |index: usize| {
            Padded(WorkRange {
                next: AtomicUsize::new(count * index / ranges),
                end: count * (index + 1) / ranges,
                is_taken: AtomicBool::new(index == 0),
            })
        };
        Self((0..ranges).map(range).collect())
    }

    /// Where a helper starts: at a range that nobody has taken, if there is one. It first tries
    /// that of its rank, or else of its core.
    pub fn join(&self, rank: Option<usize>) -> Cursor {
        let core = || if cfg!(loom) { 0 } else { rustix::thread::sched_getcpu() };
        let first = rank.map_or_else(core, |rank| rank + 1);
        let mut ranges = (first..first + self.0.len()).map(|at| at % self.0.len());
        let free = ranges.find(|&at| at != 0 && !self.0[at].0.is_taken.swap(true, Relaxed));
        Cursor { first: free.unwrap_or(0), finished: 0 }
    }

    /// The next part of the cursor's present range. If there is none, the cursor moves on.
    pub fn claim_nearby(&self, cursor: &mut Cursor) -> Option<usize> {
        if self.is_exhausted(*cursor) {
            return None;
        }
        let WorkRange { next, end, .. } =
            &self.0[(cursor.first + cursor.finished) % self.0.len()].0;
        // The load keeps the cache line shared once the range is used up.
        if next.load(Relaxed) < *end {
            let part = next.fetch_add(1, Relaxed);
            if part < *end {
                return Some(part);
            }
        }
        if cursor.finished == 0 {
            // Otherwise looking through the other ranges takes one cache miss after another.
            self.0.iter().for_each(|range| crate::base::sync::prefetch(&range.0.next));
        }
        cursor.finished += 1;
        None
    }

    /// The next part of any range.
    pub fn claim(&self, cursor: &mut Cursor) -> Option<usize> {
        while !self.is_exhausted(*cursor) {
            if let Some(part) = self.claim_nearby(cursor) {
                return Some(part);
            }
        }
        None
    }

    /// Whether the cursor has found every range used up.
    pub fn is_exhausted(&self, cursor: Cursor) -> bool {
        cursor.finished == self.0.len()
    }
}
