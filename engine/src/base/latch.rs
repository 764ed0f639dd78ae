//! A flag that is raised once and that threads can sleep on.

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

use crate::base::sync::{self, AtomicU64};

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

    /// Waits until it is open, but not for much longer than `limit`.
    pub fn wait(&self, limit: Option<Duration>) {
        if self.is_open() || sync::poll_briefly(|| self.is_open()) {
            return;
        }
        while self.0.fetch_or(SLEEPERS, AcqRel) & OPEN == 0 {
            sync::sleep_on(&self.0, SLEEPERS, limit);
            if limit.is_some() {
                return;
            }
        }
    }
}
