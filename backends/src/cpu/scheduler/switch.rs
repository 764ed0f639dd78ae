//! Going from one stack straight to another.
//!
//! At a barrier every thread of a team stops in the same chain of calls. If one fibre's call of
//! [`switch`] returns in the next fibre, the processor predicts each return of that chain. A coroutine
//! library goes through the scheduler's stack in between, which mispredicts them all and takes three
//! times as long.

use std::arch::naked_asm;

use corosensei::stack::Stack as _;

use super::stacks::Stack;

/// Where a stack that is not running has left the registers that a call preserves.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct Saved(usize);

/// The first function on a new stack, with two words of its own.
pub(super) type Entry = unsafe extern "C" fn(usize, u64) -> !;

impl Saved {
    /// Makes a stack that calls `entry` when it is switched to.
    pub fn start(stack: &mut Stack, entry: Entry, (first, second): (usize, u64)) -> Self {
        // In the order in which `switch` takes them: r15, r14, r13, r12, rbx, rbp and where to return.
        let frame = [0, entry as usize, second as usize, first, 0, 0, begin as *const () as usize];
        let top = stack.base().get() - size_of_val(&frame);
        // SAFETY: the stack is not in use, and its base is aligned.
        unsafe { crate::host::at::<[usize; 7]>(top).write(frame) };
        Self(top)
    }

    /// Starts to fetch the frames that it returns through.
    #[inline]
    pub fn prefetch(self) {
        davit_engine::backend::prefetch(crate::host::at::<[u8; 512]>(self.0));
    }
}

#[unsafe(naked)]
unsafe extern "C" fn begin() -> ! {
    naked_asm!(
        ".cfi_startproc",
        // A backtrace ends here.
        ".cfi_undefined rip",
        "mov rdi, r12",
        "mov rsi, r13",
        "call r14",
        "ud2",
        ".cfi_endproc",
    )
}

/// Leaves the caller's place in `from`, and goes on at `to`. It returns when something switches back.
///
/// # Safety
/// `to` is from [`Saved::start`] or from this function, on this thread, and has not been used since.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn switch(from: *mut Saved, to: Saved) {
    naked_asm!(
        ".cfi_startproc",
        ".irp register, rbp, rbx, r12, r13, r14, r15",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_rel_offset \\register, 0",
        ".endr",
        "mov [rdi], rsp",
        "mov rsp, rsi",
        ".irp register, r15, r14, r13, r12, rbx, rbp",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".cfi_restore \\register",
        ".endr",
        "ret",
        ".cfi_endproc",
    )
}
