//! The clock of events. Many are shorter than two calls of `Instant::now`, so it reads the processor's
//! counter. The `quanta` crate takes up to 200 ms to find its rate, while every thread would wait.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// A stretch of time, by [`now`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    /// Its start.
    pub began: u64,
    /// Its length.
    pub nanos: u64,
}

/// How long the counter is compared with the system's clock. That gives its rate to some 20 in a million.
const CALIBRATION: Duration = Duration::from_micros(500);

static CLOCK: LazyLock<Clock> = LazyLock::new(|| Clock::new(counter::is_steady()));

/// Nanoseconds since this was first called, on the clock of every [`Interval`].
#[inline]
pub fn now() -> u64 {
    CLOCK.read()
}

/// Calls `body`, and says when that was.
#[inline]
pub(crate) fn time<R>(body: impl FnOnce() -> R) -> (R, Interval) {
    let clock = &*CLOCK;
    let began = clock.read();
    let result = body();
    let ended = clock.read();
    (result, Interval { began, nanos: ended.saturating_sub(began) })
}

/// The processor's counter, which ticks a few times in a nanosecond. It needs no calibration, and
/// is good enough for a heuristic.
#[inline]
pub(crate) fn ticks() -> u64 {
    counter::read()
}

enum Clock {
    /// `rate` is the nanoseconds in 2³² ticks.
    Counter {
        zero: u64,
        rate: u64,
    },
    System(Instant),
}

impl Clock {
    fn new(has_counter: bool) -> Self {
        if !has_counter {
            return Self::System(Instant::now());
        }
        let (zero, start) = both();
        while start.elapsed() < CALIBRATION {}
        let (ticks, end) = both();
        let rate = ((end - start).as_nanos() << 32).checked_div(ticks.saturating_sub(zero).into());
        rate.map_or(Self::System(start), |rate| Self::Counter { zero, rate: rate as u64 })
    }

    #[inline]
    fn read(&self) -> u64 {
        match *self {
            Self::Counter { zero, rate } => {
                ((u128::from(counter::read().saturating_sub(zero)) * u128::from(rate)) >> 32) as u64
            }
            Self::System(ref start) => since(start),
        }
    }
}

#[cold]
fn since(start: &Instant) -> u64 {
    start.elapsed().as_nanos() as u64
}

/// The counter and the system's clock at one moment: the closest of several pairs, since a thread may
/// lose its core between the two.
fn both() -> (u64, Instant) {
    let pairs = [(); 16].map(|()| {
        let (before, instant, after) = (counter::read(), Instant::now(), counter::read());
        (after.wrapping_sub(before), before, instant)
    });
    let (gap, before, instant) = pairs.into_iter().fold(pairs[0], Ord::min);
    (before.wrapping_add(gap / 2), instant)
}

#[cfg(all(target_arch = "x86_64", not(any(loom, miri))))]
mod counter {
    use std::arch::x86_64::{__cpuid, _rdtsc};

    /// Whether it runs at one rate in every power state.
    #[allow(unused_unsafe, reason = "the oldest Rust that builds Davit needs it")]
    pub fn is_steady() -> bool {
        const POWER: u32 = 0x8000_0007;
        // SAFETY: every x86-64 processor has the instruction.
        unsafe { __cpuid(0x8000_0000).eax >= POWER && __cpuid(POWER).edx & (1 << 8) != 0 }
    }

    #[inline]
    pub fn read() -> u64 {
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        unsafe { _rdtsc() }
    }
}

#[cfg(any(not(target_arch = "x86_64"), loom, miri))]
mod counter {
    pub fn is_steady() -> bool {
        false
    }

    pub fn read() -> u64 {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_system_s_time() {
        for clock in [counter::is_steady(), false].map(Clock::new) {
            let (before, began, after) = (Instant::now(), clock.read(), Instant::now());
            std::thread::sleep(Duration::from_millis(50));
            let (least, took, most) = (after.elapsed(), clock.read() - began, before.elapsed());
            let bounds = least.mul_f64(0.99)..most.mul_f64(1.01);
            assert!(bounds.contains(&Duration::from_nanos(took)), "{took} ns, not in {bounds:?}");
        }
    }
}
