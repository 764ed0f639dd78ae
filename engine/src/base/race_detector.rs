//! Telling a race detector how the runtime orders threads.
//!
//! ThreadSanitizer sees the program's accesses, but none of the runtime's atomics and futexes. So each
//! place where one thread's work comes before another's is announced. No critical section of the
//! runtime touches the program's data, so a lock is announced once, as it is taken.

use std::sync::OnceLock;

/// What came before a call of `release` is ordered before what follows a later `acquire`, if both
/// are given the same address.
#[derive(Clone, Copy)]
pub struct Annotations {
    /// The later side.
    pub acquire: extern "C" fn(usize),
    /// The earlier side.
    pub release: extern "C" fn(usize),
}

static ANNOTATIONS: OnceLock<Annotations> = OnceLock::new();

/// Starts to announce. Only the first call has any effect.
pub fn install(annotations: Annotations) {
    ANNOTATIONS.get_or_init(|| annotations);
}

/// Orders the calling thread after all that have named this object, and before all that will.
#[inline]
pub fn synchronize_on<T>(object: *const T) {
    #[cold]
    fn announce(Annotations { acquire, release }: &Annotations, address: usize) {
        acquire(address);
        release(address);
    }
    if let Some(annotations) = ANNOTATIONS.get() {
        announce(annotations, object.addr());
    }
}
