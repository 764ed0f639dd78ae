//! A kernel's entry, which stops whenever a thread asks for something. There are two kinds.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use corosensei::{CoroutineResult, Yielder};
use davit_engine::Result;

use super::abi::{Continuation, Coroutine, Entry, Frame, Start};
use crate::cpu::scheduler::Stack;

/// What CUDA lets a thread have.
const STACK_BYTES: usize = 512 << 10;

pub(super) trait Fibre: Sized + 'static {
    type Code: Copy;
    /// The memory that it runs in.
    type Room;

    /// `number` tells it from the others of its block.
    fn room(number: usize) -> Result<Self::Room>;

    /// Runs to the first request. If there is none, the room comes back.
    ///
    /// # Safety
    /// The code is sound to run from `start`, for as long as the fibre lives.
    unsafe fn begin(room: Self::Room, code: Self::Code, start: &Start) -> Result<Self, Self::Room>;

    /// Answers the last request, and says whether there is another.
    ///
    /// # Safety
    /// It has not ended.
    unsafe fn resume(&mut self, answer: u64) -> bool;

    /// Abandons it, if it has not ended.
    fn into_room(self) -> Self::Room;
}

/// The usual kind, which the compiler has cut into steps.
pub(super) struct Stackless(Continuation, Box<Frame>);

impl Fibre for Stackless {
    type Code = Coroutine;
    type Room = Box<Frame>;

    fn room(_: usize) -> Result<Box<Frame>> {
        Ok(Box::new(Frame([MaybeUninit::uninit(); _])))
    }

    #[inline]
    unsafe fn begin(
        mut frame: Box<Frame>,
        code: Coroutine,
        start: &Start,
    ) -> Result<Self, Box<Frame>> {
        // SAFETY: the kernel's code is sound to run for this thread of this block.
        match unsafe { code(start, &raw mut *frame) } {
            Some(next) => Ok(Self(next, frame)),
            None => Err(frame),
        }
    }

    #[inline]
    unsafe fn resume(&mut self, answer: u64) -> bool {
        // SAFETY: the frame is as the last step left it, and that step named this one.
        unsafe { (self.0.0)(&raw mut *self.1, answer) }.map(|next| self.0 = next).is_some()
    }

    fn into_room(self) -> Box<Frame> {
        self.1
    }
}

/// One that can wait at any depth of calls.
pub(super) struct Stackful(corosensei::Coroutine<u64, (), (), Stack>);

/// # Safety
/// `runtime` is the one that the calling fibre was started with.
unsafe extern "C" fn wait(runtime: *const c_void) -> u64 {
    // SAFETY: `runtime` is the yielder that this fibre was started with, which outlives it.
    unsafe { &*runtime.cast::<Yielder<u64, ()>>() }.suspend(())
}

impl Fibre for Stackful {
    type Code = Entry;
    type Room = Stack;

    fn room(number: usize) -> Result<Stack> {
        Stack::new(STACK_BYTES, number)
    }

    #[inline]
    unsafe fn begin(stack: Stack, entry: Entry, &start: &Start) -> Result<Self, Stack> {
        let mut fibre = Self(corosensei::Coroutine::with_stack(stack, move |line, _| {
            let runtime = std::ptr::from_ref(line).cast();
            // SAFETY: the kernel's code is sound to run for this thread of this block.
            unsafe { entry(&Start { runtime, wait: Some(wait), ..start }) }
        }));
        // SAFETY: it has only been made.
        if unsafe { fibre.resume(0) } { Ok(fibre) } else { Err(fibre.into_room()) }
    }

    #[inline]
    unsafe fn resume(&mut self, answer: u64) -> bool {
        self.0.resume(answer) == CoroutineResult::Yield(())
    }

    #[inline]
    fn into_room(mut self) -> Stack {
        // SAFETY: nothing on the stack needs dropping, and a kernel that fails ends where it is.
        unsafe { self.0.force_reset() };
        self.0.into_stack()
    }
}
