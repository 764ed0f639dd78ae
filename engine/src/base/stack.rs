//! Running on callers' threads, whose stacks may be small.

/// The stack that a rare and large step is sure of, and that it is given if it has less.
const LEAST: usize = 256 << 10;
const NEW_STACK: usize = 8 << 20;

/// Calls `body`, on a new stack if the thread's is nearly full. For steps such as a first use.
pub fn with_large_stack<R>(body: impl FnOnce() -> R) -> R {
    // Out of line, or its frame would be part of the caller's.
    #[inline(never)]
    fn call<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
    if cfg!(any(loom, miri)) {
        body()
    } else {
        stacker::maybe_grow(LEAST, NEW_STACK, || call(body))
    }
}

/// The bytes of stack that the thread has left, if that is known.
pub fn remaining() -> Option<usize> {
    stacker::remaining_stack()
}
