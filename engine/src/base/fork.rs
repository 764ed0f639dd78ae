//! Detecting a fork, and deciding whether the child can go on.
//!
//! A fork leaves one thread. Whatever the others held, a lock or an entry or a queue, would be held
//! for good. A thread holds such things only while it is [inside](super::threads::enter) a call, and
//! says so in a word of its own. The child reads its copies of those words. If any other thread was
//! inside, the child is *stranded*: it must not use a runtime.
//!
//! Other threads run on while the system copies the memory, but each stops at its first write to a
//! page that has been copied. So the child sees each thread's writes up to some point, and no later.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Once, PoisonError, RwLock};

use super::{Cause, Error, threads};

/// Grows at each fork, in the child. It is never zero.
static GENERATION: AtomicU32 = AtomicU32::new(1);
static IS_STRANDED: AtomicBool = AtomicBool::new(false);
static GATE: RwLock<()> = RwLock::new(());

/// Starts to detect forks. Only the first call has any effect.
pub fn install_handler() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
        if threads::forget_others() {
            strand();
        }
    }
    static HANDLER: Once = Once::new();
    // SAFETY: the handler only reads and writes atomics, and the library is never unloaded.
    HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// Remembers which process started something that a fork does not keep, such as a driver or a thread.
#[derive(Default)]
pub struct ForkDetector(AtomicU32);

impl ForkDetector {
    /// One for something that has not been started.
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Notes that this process has started it. Returns false if it had already.
    pub fn claim(&self) -> bool {
        install_handler();
        let generation = GENERATION.load(Relaxed);
        self.0.swap(generation, std::sync::atomic::Ordering::SeqCst) != generation
    }

    /// Whether this process has started it.
    #[inline]
    pub(super) fn is_claimed(&self) -> bool {
        self.0.load(Relaxed) == GENERATION.load(Relaxed)
    }

    /// Notes that it has stopped.
    #[cfg(not(any(loom, fuzzing, miri)))]
    pub(super) fn release(&self) {
        self.0.store(0, std::sync::atomic::Ordering::SeqCst);
    }

    /// Whether it was started by another process, from which this one was forked.
    #[inline]
    pub fn has_forked(&self) -> bool {
        self.0.load(Relaxed) != 0 && !self.is_claimed()
    }
}

/// Calls `body` when no fork is under way, and makes any fork wait for it. It is for work that the
/// program has not asked for, and so cannot keep apart from its forks.
pub(crate) fn between_forks<R>(body: impl FnOnce() -> R) -> R {
    let _shared = GATE.read().unwrap_or_else(PoisonError::into_inner);
    body()
}

/// The forking thread's side of [`between_forks`].
#[cfg(not(loom))]
pub(crate) fn lock() -> std::sync::RwLockWriteGuard<'static, ()> {
    GATE.write().unwrap_or_else(PoisonError::into_inner)
}

/// Notes that this child must not use a runtime.
pub(crate) fn strand() {
    IS_STRANDED.store(true, Relaxed);
}

/// Whether this is a child that must not use a runtime.
#[inline]
pub fn is_stranded() -> bool {
    IS_STRANDED.load(Relaxed)
}

/// The error for such a child.
#[cold]
pub fn stranded() -> Error {
    let message = "this process was forked while other threads were using Davit, so it cannot. Fork \
        when none is in a call or a construct and the queues' work is done, or \
        start the child with exec";
    Cause::Unsupported(message.into()).into()
}
