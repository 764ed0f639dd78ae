//! Telling a forked child from the process that started something.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Grows at each fork, in the child.
static GENERATION: AtomicU32 = AtomicU32::new(1);

/// The process that started something which a fork does not keep, such as a driver.
#[derive(Default)]
pub struct Starter(AtomicU32);

impl Starter {
    /// Nobody yet.
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Says that it is this process.
    pub fn claim(&self) {
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Relaxed);
        }
        if self.0.swap(GENERATION.load(Relaxed), Relaxed) == 0 {
            // SAFETY: the handler only counts.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
    }

    /// Whether it was another process, from which this one was forked.
    #[inline]
    pub fn is_ancestor(&self) -> bool {
        ![0, GENERATION.load(Relaxed)].contains(&self.0.load(Relaxed))
    }
}
