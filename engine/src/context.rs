//! Everything that a thread keeps between calls, behind one thread-local access.
//!
//! A `thread_local!` with a destructor is gone before `atexit` handlers and ELF destructors
//! run, and those may offload. So the slot has none, and [`threads`] cleans up with a pthread key.

use std::cell::Cell;
use std::ptr::{NonNull, null_mut};

use crate::arena::Owned;
use crate::construct::{Construct, Plan};
use crate::interop::Implicit;
use crate::mapping::Heap;
use crate::pool::Caches;
use crate::program::loaded::RecentKernels;
use crate::queue::Queue;
use crate::threads::{self, with_room};

/// The calling thread's caches and scratch space.
#[derive(Default)]
pub struct Context {
    pub(crate) heap: Heap,
    pub(crate) caches: Caches,
    pub(crate) plan: Plan,
    pub(crate) kernels: RecentKernels,
    /// The thread's own queues, by device number.
    pub(crate) queues: Vec<(usize, Owned<Queue>)>,
    pub(crate) implicit: Vec<Implicit>,
}

#[derive(Default)]
struct Frame {
    context: Context,
    construct: Construct,
    /// A kernel that runs on its caller's thread may call in again, and needs a frame too.
    next: *mut Frame,
}

thread_local! {
    /// The frames that are not in use. One whose call panics is leaked, in whatever state it is.
    static FREE: Cell<*mut Frame> = const { Cell::new(null_mut()) };
}

/// Drops what the calling thread keeps, as its exit would.
pub(crate) fn release() {
    while let Some(frame) = NonNull::new(FREE.get()) {
        // SAFETY: it came from a `Box`, and is not in use.
        let frame = unsafe { Box::from_raw(frame.as_ptr()) };
        FREE.set(frame.next);
    }
}

#[cold]
fn new_frame() -> NonNull<Frame> {
    Box::leak(with_room(Box::<Frame>::default)).into()
}

#[inline(always)]
fn with_frame<R>(body: impl FnOnce(&mut Frame) -> R) -> R {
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
