//! For a tool that finds a program using data which queued work may still be using.
//!
//! Once it [follows waits](follow_waits), submitters let their work finish, so that the tool has seen
//! what that uses. Every way of learning that work is over is then counted. Until the count changes,
//! the program cannot know that the work is done.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use super::Origin;

static IS_FOLLOWED: AtomicBool = AtomicBool::new(false);
static WAITS: AtomicU64 = AtomicU64::new(0);
/// The microseconds that a submitter waits. Work may be waiting for its submitter, so each time that
/// they run out they are quartered.
static PATIENCE: AtomicU64 = AtomicU64::new(2_000_000);

/// Turns all this on, for good.
pub fn follow_waits() {
    IS_FOLLOWED.store(true, Relaxed);
}

/// The calling thread may have learnt that some queued work is over.
#[inline]
pub fn note_wait() {
    if IS_FOLLOWED.load(Relaxed) {
        WAITS.fetch_add(1, AcqRel);
    }
}

/// Counts the calls of [`note_wait`].
pub fn waits() -> u64 {
    WAITS.load(Acquire)
}

/// Gives work that the calling thread has just submitted the time to finish, if waits are followed.
#[inline]
pub fn let_finish(is_over: impl FnMut() -> bool) {
    #[cold]
    fn poll(mut is_over: impl FnMut() -> bool) {
        let (start, patience) = (Instant::now(), PATIENCE.load(Relaxed));
        while !Origin::is_queued() && !is_over() {
            match start.elapsed() {
                time if time.as_micros() >= patience.into() => {
                    return PATIENCE.store(patience / 4, Relaxed);
                }
                time if time < Duration::from_micros(200) => std::thread::yield_now(),
                time => std::thread::sleep(time.min(Duration::from_millis(8)) / 8),
            }
        }
    }
    if IS_FOLLOWED.load(Relaxed) {
        poll(is_over);
    }
}
