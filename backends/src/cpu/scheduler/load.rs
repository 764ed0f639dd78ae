//! How many of a device's cores are free to help with a launch. It is only an estimate.
//!
//! A core is taken while it runs a long group. It is also taken by a thread of the program's that has
//! launched a kernel a moment ago, and is now likely to be at work on the host before its next.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::Context;
use super::history::Cycles;

/// Launchers are counted in periods of this many cycles, about half a millisecond.
pub(super) const PERIOD: Cycles = 1 << 20;

#[derive(Default)]
pub(super) struct Load {
    /// Threads that are running a long group, or have been called to.
    busy: AtomicUsize,
    /// A [`Launchers`].
    launchers: AtomicU64,
}

/// The threads that have started a group in a period, and in the one before it.
#[derive(Clone, Copy)]
struct Launchers {
    period: u32,
    counts: [u16; 2],
}

impl Launchers {
    /// What `bits` come to in `period`.
    fn at(bits: u64, period: u32) -> Self {
        let counts = [(bits >> 16) as u16, bits as u16];
        // Another thread may have read the clock a little later.
        match period.wrapping_sub((bits >> 32) as u32) as i32 {
            -1..=0 => Self { period: (bits >> 32) as u32, counts },
            1 => Self { period, counts: [0, counts[0]] },
            _ => Self { period, counts: [0; 2] },
        }
    }

    fn bits(self) -> u64 {
        u64::from(self.period) << 32 | u64::from(self.counts[0]) << 16 | u64::from(self.counts[1])
    }
}

fn period(now: Cycles) -> u32 {
    (now / PERIOD) as u32
}

impl Load {
    /// Counts the calling thread, once in each period, if `is_program_s` says so.
    #[inline]
    pub fn note_launch(&self, now: Cycles, context: &Context, is_program_s: impl FnOnce() -> bool) {
        if context.period.replace(period(now)) != period(now) && is_program_s() {
            self.count_launcher(now);
        }
    }

    #[cold]
    fn count_launcher(&self, now: Cycles) {
        let _ = self.launchers.fetch_update(Relaxed, Relaxed, |bits| {
            let mut launchers = Launchers::at(bits, period(now));
            launchers.counts[0] = launchers.counts[0].saturating_add(1);
            Some(launchers.bits())
        });
    }

    pub fn occupy(&self, threads: usize) {
        self.busy.fetch_add(threads, Relaxed);
    }

    pub fn vacate(&self, threads: usize) {
        self.busy.fetch_sub(threads, Relaxed);
    }

    /// The program's threads that have launched a kernel a moment ago.
    pub fn launchers(&self, now: Cycles) -> usize {
        let [recent, earlier] = Launchers::at(self.launchers.load(Relaxed), period(now)).counts;
        recent.max(earlier).into()
    }

    /// The cores that are taken, by the caller too.
    pub fn taken(&self, now: Cycles) -> usize {
        self.busy.load(Relaxed).max(self.launchers(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launchers_count_for_two_periods() {
        let load = Load::default();
        (0..3).for_each(|_| load.count_launcher(10 * PERIOD));
        load.occupy(1);
        assert_eq!([10, 11, 12].map(|at| load.taken(at * PERIOD)), [3, 3, 1]);
    }
}
