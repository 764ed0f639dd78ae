//! Calling helpers without the pool's mutex, when one piece of shared work follows another.
//!
//! With many cores, workers that all came for the mutex at once would take longer than a short kernel
//! does. So a worker that has helped *stands by* for a moment, at the slot of the core that it is on.
//!
//! 1. Only that worker takes its slot from vacant to waiting, and back.
//! 2. An owner counts a helper in, and then changes a waiting slot to its offer, with release ordering.
//! 3. Whoever takes an offer out of a slot has that count and a reference: the worker, to help, or the
//!    owner, to withdraw it.
//!
//! Slots are tried in order from the owner's core, so a core gets the same rank each time, and finds its data in its cache.
//! To the pool, a worker that stands by is running.

use std::ptr::{self, null_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::thread::{CpuSet, sched_getcpu};

use super::helpers::Offer;
use crate::base::sync::{self, AtomicPtr, Padded};

const VACANT: *mut Offer = null_mut();
const WAITING: *mut Offer = ptr::dangling_mut();

/// A slot for each core, in order.
pub(super) struct Standby(Box<[Padded<Slot>]>);

pub(super) struct Slot {
    core: usize,
    state: AtomicPtr<Offer>,
    /// Its place among the helpers that the owner has invited. Only a hint.
    rank: std::sync::atomic::AtomicUsize,
}

impl Standby {
    pub fn new(cores: &CpuSet) -> Self {
        let slot = |core| Padded(Slot { core, state: AtomicPtr::new(VACANT), rank: 0.into() });
        let all = (0..CpuSet::MAX_CPU).filter(|&core| cores.is_set(core));
        Self(all.take(cores.count() as usize).map(slot).collect())
    }

    /// Makes the calling worker wait at its core's slot, unless another does (rule 1).
    pub fn occupy(&self) -> Option<&Slot> {
        let core = if cfg!(loom) { 0 } else { sched_getcpu() };
        let slot = &self.0[self.0.binary_search_by_key(&core, |it| it.0.core).ok()?].0;
        slot.state.compare_exchange(VACANT, WAITING, Relaxed, Relaxed).is_ok().then_some(slot)
    }

    /// Gives the offer to up to `count` workers on other cores than the caller's. Says to how many.
    pub fn invite(&self, offer: &Arc<Offer>, count: usize) -> usize {
        let here = if cfg!(loom) { usize::MAX } else { sched_getcpu() };
        let is_waiting = |slot: &&Slot| slot.core != here && slot.state.load(Relaxed) == WAITING;
        // First all the reads and counts, which no helper disturbs yet.
        let (before, after) = self.0.split_at(self.0.partition_point(|it| it.0.core < here));
        let slots = after.iter().chain(before).map(|it| &it.0).filter(is_waiting).take(count);
        let invitations: smallvec::SmallVec<[_; 32]> =
            slots.map(|slot| (slot, offer.count_in(slot.core))).collect();
        let mut invited = 0;
        for (slot, counted) in invitations {
            let counted = Arc::into_raw(counted).cast_mut();
            slot.rank.store(invited, Relaxed);
            match slot.state.compare_exchange(WAITING, counted, Release, Relaxed) {
                Ok(_) => invited += 1,
                // SAFETY: the reference has gone nowhere.
                Err(_) => unsafe { Arc::from_raw(counted) }.count_out(),
            }
        }
        invited
    }

    /// Takes the offer back from the workers that have not come for it (rule 3).
    pub fn withdraw(&self, offer: &Arc<Offer>) {
        let posted = Arc::as_ptr(offer).cast_mut();
        for Padded(slot) in &self.0 {
            if slot.state.load(Relaxed) == posted
                && slot.state.compare_exchange(posted, WAITING, Relaxed, Relaxed).is_ok()
            {
                // SAFETY: the slot held a reference from `invite`, which is now ours.
                unsafe { Arc::from_raw(posted) }.count_out();
            }
        }
    }
}

impl Slot {
    /// Waits for a moment, or until `is_wanted` elsewhere, and vacates the slot. Returns any offer that
    /// has come, in which the caller is counted, and the caller's rank.
    pub fn wait(&self, is_wanted: impl Fn() -> bool) -> Option<(Arc<Offer>, usize)> {
        let is_called = || self.state.load(Relaxed) != WAITING || is_wanted();
        let _ = sync::spin_longer(is_called) || sync::poll_briefly(is_called);
        let found = self.state.swap(VACANT, Acquire);
        // SAFETY: anything else in an occupied slot is a reference from `invite`, which is now ours.
        (found != WAITING).then(|| (unsafe { Arc::from_raw(found) }, self.rank.load(Relaxed)))
    }
}
