//! A kernel's entry on a stack of its own, which stops whenever a thread asks for something.

use std::ffi::c_void;
use std::ptr::NonNull;

use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::abi::{Entry, Start};
use super::stacks::Stack;

/// The arguments of [`Ask`](super::abi::Ask).
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Request {
    pub question: u8,
    pub lane: u8,
    pub thread: u16,
    pub block_x: u32,
    pub detail: u32,
    pub value: u64,
}

type Line = Yielder<u64, NonNull<Request>>;

pub(super) struct Fibre(Coroutine<u64, NonNull<Request>, (), Stack>);

/// # Safety
/// `runtime` is the one that the calling fibre was started with.
pub(super) unsafe extern "C" fn ask(
    runtime: *const c_void,
    question: u32,
    thread: u32,
    block_x: u32,
    detail: u32,
    value: u64,
) -> u64 {
    let [question, lane, ..] = question.to_le_bytes();
    let request = Request { question, lane, thread: thread as u16, block_x, detail, value };
    // SAFETY: the caller's contract.
    unsafe { &*runtime.cast::<Line>() }.suspend(NonNull::from(&request))
}

impl Fibre {
    /// # Safety
    /// The entry is sound to run from `start`, for as long as the fibre lives.
    #[inline]
    pub unsafe fn new(stack: Stack, entry: Entry, mut start: Start) -> Self {
        Self(Coroutine::with_stack(stack, move |line: &Line, _| {
            start.runtime = std::ptr::from_ref(line).cast();
            // SAFETY: the caller's contract.
            unsafe { entry(&start) }
        }))
    }

    /// Answers the last request, if there was one, and runs to the next or to the end.
    #[inline(always)]
    pub fn resume(&mut self, answer: u64) -> Option<&Request> {
        match self.0.resume(answer) {
            // SAFETY: it is on the fibre's stack, which stands still while `self` is borrowed.
            CoroutineResult::Yield(request) => Some(unsafe { request.as_ref() }),
            CoroutineResult::Return(()) => None,
        }
    }

    /// Abandons it, if it has not ended.
    #[inline]
    pub fn into_stack(mut self) -> Stack {
        // SAFETY: nothing on the stack needs dropping, and a kernel that fails ends where it is.
        unsafe { self.0.force_reset() };
        self.0.into_stack()
    }
}
