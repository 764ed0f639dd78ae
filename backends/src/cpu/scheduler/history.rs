//! How long a group is likely to take, from its last runs. It decides only who runs the members.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// A time, in cycles of the time-stamp counter. Its rate, 2 to 4 GHz, need not be known any better.
pub(super) type Cycles = u64;

/// Work of this length is over before another core could be of use.
pub(super) const BRIEF: Cycles = 16_000;
/// How long a group that was thought brief runs alone. An interrupt seldom adds as much.
pub(super) const OVERDUE: Cycles = 8 * BRIEF;

#[inline]
pub(super) fn now() -> Cycles {
    // SAFETY: every x86-64 has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// The cycles for each unit of size, as the bits of an `f32`; zero before the first run.
#[derive(Default)]
pub struct History(AtomicU32);

impl History {
    #[inline]
    pub(super) fn predict(&self, size: u64) -> Option<Cycles> {
        let rate = f32::from_bits(self.0.load(Relaxed));
        (rate > 0.0).then(|| (rate * size.max(1) as f32) as Cycles)
    }

    /// One short run does not make a long kernel brief, since that mistake costs more than the opposite.
    /// Nor does one that is only a little long make a brief kernel long.
    #[inline]
    pub(super) fn record(&self, size: u64, took: Cycles) {
        let predicted = self.predict(size).unwrap_or(0);
        let took = if took < OVERDUE && predicted < BRIEF {
            took.min(predicted + BRIEF / 2)
        } else {
            took
        };
        let estimate = took.max(predicted.min(3 * BRIEF) / 2).max(1);
        // Many threads may be launching the same kernel, so small changes are not written.
        if estimate.abs_diff(predicted) > (predicted / 4).max(BRIEF / 16) || predicted == 0 {
            self.0.store((estimate as f32 / size.max(1) as f32).to_bits(), Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prediction_scales_with_the_size_and_forgets_slowly() {
        let history = History::default();
        assert_eq!(history.predict(4), None);
        history.record(4, 100 * BRIEF);
        assert_eq!(history.predict(8), Some(200 * BRIEF));
        history.record(4, 100);
        assert!(history.predict(4) > Some(BRIEF));
        history.record(4, 100);
        assert!(history.predict(4) < Some(BRIEF));
        history.record(4, 100);
        history.record(4, 2 * BRIEF);
        assert!(history.predict(4) < Some(BRIEF));
        history.record(4, 2 * BRIEF);
        assert!(history.predict(4) > Some(BRIEF));
    }
}
