//! Everything that a thread keeps between calls, behind one thread-local access.

use std::cell::Cell;
use std::ptr::{NonNull, null_mut};

use super::Construct;
use super::plan::Plan;
use crate::base::stack::with_large_stack;
use crate::base::threads;
use crate::device::ThreadState;

/// The calling thread's caches and scratch space.
#[derive(Default)]
pub struct Context {
    pub(crate) thread: ThreadState,
    pub(super) plan: Plan,
}

#[derive(Default)]
pub(super) struct Frame {
    pub context: Context,
    pub construct: Construct,
    /// A kernel that runs on its caller's thread may call in again, and needs a frame too.
    next: *mut Frame,
}

thread_local! {
    /// The frames that are not in use. One whose call panics is leaked, in whatever state it is.
    static FREE: Cell<*mut Frame> = const { Cell::new(null_mut()) };
}

#[cold]
fn new_frame() -> NonNull<Frame> {
    threads::at_exit(|| {
        if let Some(frame) = NonNull::new(FREE.get()) {
            // SAFETY: it came from a `Box`, and is on the list, so it is not in use.
            let frame = unsafe { Box::from_raw(frame.as_ptr()) };
            FREE.set(frame.next);
        }
    });
    Box::leak(with_large_stack(Box::<Frame>::default)).into()
}

#[inline(always)]
pub(super) fn with_frame<R>(body: impl FnOnce(&mut Frame) -> R) -> R {
    if cfg!(loom) {
        // Its threads share one set of thread-locals.
        return body(&mut Frame::default());
    }
    let _inside = threads::enter();
    // SAFETY: the slot has no destructor, so it lasts as long as this thread.
    let free = unsafe { &*FREE.with(std::ptr::from_ref) };
    let frame = NonNull::new(free.get()).unwrap_or_else(new_frame).as_ptr();
    // SAFETY: a frame is on the list or lent to one call, and only this thread's calls.
    unsafe {
        free.set((*frame).next);
        let result = body(&mut *frame);
        (*frame).next = free.replace(frame);
        result
    }
}

impl Context {
    /// Calls `body` with this thread's context.
    #[inline(always)]
    pub fn with<R>(body: impl FnOnce(&mut Self) -> R) -> R {
        with_frame(
            #[inline(always)]
            |frame| body(&mut frame.context),
        )
    }

    /// Also lends `body` an empty construct whose buffers are reused from call to call.
    #[inline(always)]
    pub fn with_construct<R>(body: impl FnOnce(&mut Construct, &mut Self) -> R) -> R {
        with_frame(
            #[inline(always)]
            |frame| {
                let result = body(&mut frame.construct, &mut frame.context);
                frame.construct.clear();
                result
            },
        )
    }
}
