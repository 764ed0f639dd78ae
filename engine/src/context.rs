//! Everything that a thread keeps between calls, behind one thread-local access.
//!
//! A `thread_local!` with a destructor is gone before `atexit` handlers and ELF destructors
//! run, and those may offload. So the slot has none, and a pthread key cleans up instead. If a
//! later key destructor calls in, it gets a new context, and glibc runs ours again.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use crate::arena::Owned;
use crate::construct::{Construct, Plan};
use crate::interop::Implicit;
use crate::mapping::Heap;
use crate::pool::Caches;
use crate::queue::Queue;

/// The calling thread's caches and scratch space.
#[derive(Default)]
pub struct Context {
    pub(crate) heap: Heap,
    pub(crate) caches: Caches,
    pub(crate) plan: Plan,
    /// The thread's own queues, by device number.
    pub(crate) queues: Vec<(usize, Owned<Queue>)>,
    pub(crate) implicit: Vec<Implicit>,
}

#[derive(Default)]
struct Frame {
    context: Context,
    construct: Construct,
    /// A kernel that runs on its caller's thread may call in again, and needs a frame too.
    next: Option<Box<Frame>>,
}

thread_local! {
    /// The frames that are not in use.
    static FRAMES: ManuallyDrop<Cell<Option<Box<Frame>>>> = const { ManuallyDrop::new(Cell::new(None)) };
}

#[cold]
fn new_frame() -> Box<Frame> {
    extern "C" fn at_thread_exit(_: *mut c_void) {
        drop(FRAMES.with(|frames| frames.take()));
    }
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let key = KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `key` is writable, and the destructor has the required signature.
        (unsafe { libc::pthread_key_create(&mut key, Some(at_thread_exit)) } == 0).then_some(key)
    });
    if let Some(key) = *key {
        // SAFETY: the key is valid. The value only has to be non-null for the destructor to run.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    }
    Box::default()
}

#[inline(always)]
fn with_frame<R>(body: impl FnOnce(&mut Frame) -> R) -> R {
    if cfg!(loom) {
        // Its threads share one set of thread-locals.
        return body(&mut Frame::default());
    }
    FRAMES.with(|frames| {
        let mut frame = frames.take().unwrap_or_else(new_frame);
        if frame.next.is_some() {
            frames.set(frame.next.take());
        }
        let result = body(&mut frame);
        if let Some(others) = frames.take() {
            frame.next = Some(others);
        }
        std::mem::forget(frames.replace(Some(frame)));
        result
    })
}

impl Context {
    /// Calls `body` with this thread's context.
    #[inline(always)]
    pub fn with<R>(body: impl FnOnce(&mut Self) -> R) -> R {
        with_frame(|frame| body(&mut frame.context))
    }

    /// Also lends `body` an empty construct whose buffers are reused from call to call.
    #[inline(always)]
    pub fn with_construct<R>(body: impl FnOnce(&mut Construct, &mut Self) -> R) -> R {
        with_frame(|frame| {
            let result = body(&mut frame.construct, &mut frame.context);
            frame.construct.clear();
            result
        })
    }
}
