//! A flag that is raised once and that threads can sleep on.

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

use crate::sync::{self, AtomicU64};

const OPEN: u64 = 1;
const SLEEPERS: u64 = 2;

/// What happened before [`Latch::open`] is visible to a thread that finds it open.
#[derive(Default)]
pub(crate) struct Latch(AtomicU64);

impl Latch {
    pub fn open(&self) {
        if self.0.swap(OPEN, AcqRel) & SLEEPERS != 0 {
            sync::wake_all(&self.0);
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.0.load(Acquire) & OPEN != 0
    }

    pub fn wait(&self) {
        if !sync::linger(|| self.is_open()) {
            while !self.sleep(None) {}
        }
    }

    /// Sleeps once, for no longer than `limit`, and says whether the latch is open.
    pub fn sleep(&self, limit: Option<Duration>) -> bool {
        if self.0.fetch_or(SLEEPERS, AcqRel) & OPEN == 0 {
            sync::sleep_on(&self.0, SLEEPERS, limit);
        }
        self.is_open()
    }
}
