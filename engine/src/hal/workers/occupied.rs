//! Keeping the threads that share one piece of work on different cores.
//!
//! The idle threads of the host's OpenMP runtime spin for a fifth of a second, so Linux may see no
//! free core, and wake a helper on its owner's. The two would then take turns beside a core that only
//! spins. So a helper that finds its core occupied moves to one that is not.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

/// A bit for each core.
pub(super) struct Occupied([AtomicU64; CpuSet::MAX_CPU / 64]);

impl Occupied {
    pub fn by_caller() -> Self {
        let mut bits = [const { AtomicU64::new(0) }; _];
        let core = sched_getcpu();
        bits.get_mut(core / 64).into_iter().for_each(|word| *word.get_mut() = 1 << (core % 64));
        Self(bits)
    }

    /// Says whether the core was free.
    pub fn take(&self, core: usize) -> bool {
        let bit = 1 << (core % 64);
        self.0.get(core / 64).is_none_or(|word| word.fetch_or(bit, Relaxed) & bit == 0)
    }

    /// Gives the calling worker one of its `cores` to itself, if any is left. It is not bound to that.
    pub fn join(&self, cores: &CpuSet) {
        let here = sched_getcpu();
        if cfg!(loom) || self.take(here) {
            return;
        }
        let others = (here..CpuSet::MAX_CPU).chain(0..here);
        if let Some(core) = others.filter(|&core| cores.is_set(core)).find(|&core| self.take(core))
        {
            let mut only = CpuSet::new();
            only.set(core);
            // If either fails, the cores have been taken from the process.
            let _ = sched_setaffinity(None, &only).and(sched_setaffinity(None, cores));
        }
    }
}
