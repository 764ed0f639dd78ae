//! A lock that nobody waits for. Unlocking is a plain store, so it costs half of a mutex.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicUsize, Tracked};

/// A value that one thread mostly has to itself.
#[derive(Default)]
pub struct TryLock<T> {
    is_held: AtomicUsize,
    value: UnsafeCell<T>,
    tracked: Tracked,
}

// SAFETY: one thread at a time reaches the value.
unsafe impl<T: Send> Sync for TryLock<T> {}

impl<T> TryLock<T> {
    /// Calls `body`, unless another thread is in its own.
    #[inline(always)]
    pub fn try_with<R>(&self, body: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.is_held.compare_exchange(0, 1, Acquire, Relaxed).ok()?;
        scopeguard::defer! { self.is_held.store(0, Release) }
        self.tracked.write();
        // SAFETY: we hold the lock.
        Some(body(unsafe { &mut *self.value.get() }))
    }
}
