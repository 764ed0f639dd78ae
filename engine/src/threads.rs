//! What the engine needs of its callers' threads: enough stack, and a safe fork and exit.
//!
//! A fork leaves one thread. Whatever the others held, a lock or an entry or a queue, would be held
//! for good. So a thread is counted before it can hold anything, until it ends, and a child whose
//! parent had counted any other is *stranded*: it must not use a runtime. Idle workers are excused.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use crate::error::{Cause, Error};
use crate::sync::thread_token;

/// The stack that a rare and large step is sure of, and that it is given if it has less.
const ROOM: usize = 256 << 10;
const NEW_STACK: usize = 8 << 20;

static COUNTED: AtomicUsize = AtomicUsize::new(0);
/// The thread that is ending the process, or zero.
static EXITING: AtomicUsize = AtomicUsize::new(0);
static IS_STRANDED: AtomicBool = AtomicBool::new(false);

thread_local!(static OWN: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

/// Counts the calling thread while it lives. A thread does not strand its own children.
pub(crate) struct OwnPresence(());

impl Default for OwnPresence {
    fn default() -> Self {
        OWN.set(OWN.get() + 1);
        COUNTED.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for OwnPresence {
    fn drop(&mut self) {
        OWN.set(OWN.get() - 1);
        COUNTED.fetch_sub(1, SeqCst);
    }
}

/// How often the calling thread is counted.
pub(crate) fn own() -> usize {
    OWN.get()
}

/// How often other threads are.
pub(crate) fn others() -> usize {
    COUNTED.load(SeqCst) - OWN.get()
}

/// Stops counting idle workers, for the time of a fork.
#[cfg(not(loom))]
pub(crate) fn excuse(presences: usize) {
    COUNTED.fetch_sub(presences, SeqCst);
}

/// Undoes [`excuse`].
#[cfg(not(loom))]
pub(crate) fn recount(presences: usize) {
    COUNTED.fetch_add(presences, SeqCst);
}

/// Says that this child must not use a runtime.
pub(crate) fn strand() {
    IS_STRANDED.store(true, Relaxed);
}

/// Counts the calling thread. An interface calls it before it takes a lock of its own, or makes a
/// call that does not use the thread's [`Context`](crate::Context).
#[inline]
pub fn enrol() {
    if !is_enrolled() {
        crate::Context::with(|_| ());
    }
}

/// Whether the calling thread is counted, as it is from its first use of a context.
#[inline(always)]
pub fn is_enrolled() -> bool {
    OWN.get() != 0
}

/// Call it first thing in a forked child, as from `pthread_atfork`.
pub extern "C" fn note_fork() {
    if others() > 0 {
        strand();
    }
}

/// Whether this is a child that must not use a runtime.
#[inline(always)]
pub fn is_stranded() -> bool {
    IS_STRANDED.load(Relaxed)
}

/// What to tell such a child.
#[cold]
pub fn stranded() -> Error {
    let message = "this process was forked while other threads were using Davit, so it cannot. Fork \
        before they start, or after they have ended and the queues' work is done, or \
        start the child with exec";
    Cause::Unsupported(message.into()).into()
}

/// Says that the calling thread is ending the process, and is about to run libraries' destructors.
pub fn note_exit() {
    if EXITING.swap(thread_token(), SeqCst) == 0 && others() > 0 {
        // For those that have just passed `yield_to_exit`.
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Whether [`note_exit`] has been called lately.
pub(crate) fn is_exiting() -> bool {
    EXITING.load(Relaxed) != 0
}

/// Call it before entering a library that does not survive its own destructor, as libomp does not.
/// During an exit it holds any other thread until the process has gone. If that takes long, some
/// destructor must be waiting for them, and they go on.
#[inline(always)]
pub fn yield_to_exit() {
    #[cold]
    fn wait() {
        if EXITING.load(Relaxed) != thread_token() {
            std::thread::sleep(Duration::from_secs(1));
            EXITING.store(0, Relaxed);
        }
    }
    if EXITING.load(Relaxed) != 0 {
        wait();
    }
}

/// Calls `body`, on a stack of its own if the thread's is small. For steps such as a first use.
pub fn with_room<R>(body: impl FnOnce() -> R) -> R {
    // Out of line, or its frame would be part of the caller's.
    #[inline(never)]
    fn call<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
    if cfg!(loom) { body() } else { stacker::maybe_grow(ROOM, NEW_STACK, || call(body)) }
}

/// The bytes of stack that the thread has left, if that is known.
pub fn stack_left() -> Option<usize> {
    stacker::remaining_stack()
}
