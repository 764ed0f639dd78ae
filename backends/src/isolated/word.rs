//! Waiting for a word that another process writes. The loom model of [`super::ring`] has its own.

pub use std::sync::atomic::AtomicU32 as Word;
use std::time::{Duration, Instant};

use davit_engine::backend::poll_briefly;
use rustix::thread::{Timespec, futex};

/// How soon a side that sleeps, and watches, notices that the other has died.
const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };

/// Polls for as long as a round trip takes between two cores. [`poll_briefly`] gives up at once on a core
/// that has lately been crowded, and each side would then sleep through every one.
fn spin(ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < Duration::from_micros(4) {
        if (0..16).inspect(|_| std::hint::spin_loop()).any(|_| ready()) {
            return true;
        }
    }
    false
}

/// Polls `ready` for a moment, and says whether it came true.
pub fn poll(ready: impl Fn() -> bool) -> bool {
    spin(&ready) || poll_briefly(ready)
}

/// Sleeps while `word` is `old`, or only for a nap. May return early.
pub fn sleep_on(word: &Word, old: u32, naps: bool) {
    let _ = futex::wait(word, futex::Flags::empty(), old, naps.then_some(&NAP));
}

/// Wakes the thread that sleeps on `word`.
pub fn wake(word: &Word) {
    let _ = futex::wake(word, futex::Flags::empty(), 1);
}
