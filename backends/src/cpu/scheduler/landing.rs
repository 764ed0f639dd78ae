//! Calling a kernel's function so that it can be abandoned.
//!
//! A member of a launch that has failed must not go on, and its frames cannot be unwound: clang ends
//! the program when an exception leaves a parallel region. So the call leaves a *landing*, the stack
//! pointer from which it can return at once, as `setjmp` does.

use std::arch::naked_asm;

use super::Context;

/// The registers that carry a call's first integer arguments.
const REGISTERS: usize = 6;

/// Calls `entry` with `count` words, of which there are at least six.
#[unsafe(naked)]
unsafe extern "C" fn call(entry: usize, words: *const u64, count: usize, landing: *mut usize) {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "sub rsp, 48",
        "mov [rbp - 8], rbx",
        "mov [rbp - 16], r12",
        "mov [rbp - 24], r13",
        "mov [rbp - 32], r14",
        "mov [rbp - 40], r15",
        "mov [rcx], rbp",
        "mov r11, rdi",
        "mov r10, rsi",
        "cmp rdx, {registers}",
        "jbe 3f",
        // An odd number of words on the stack needs padding.
        "test dl, 1",
        "jz 2f",
        "push rax",
        "2:",
        "push qword ptr [r10 + 8 * rdx - 8]",
        "dec rdx",
        "cmp rdx, {registers}",
        "ja 2b",
        "3:",
        "mov rdi, [r10]",
        "mov rsi, [r10 + 8]",
        "mov rdx, [r10 + 16]",
        "mov rcx, [r10 + 24]",
        "mov r8, [r10 + 32]",
        "mov r9, [r10 + 40]",
        "call r11",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        registers = const REGISTERS,
    )
}

/// Returns from the [`call`] that left this landing.
#[unsafe(naked)]
unsafe extern "C" fn land(landing: usize) -> ! {
    naked_asm!(
        "mov rbp, rdi",
        "mov rbx, [rbp - 8]",
        "mov r12, [rbp - 16]",
        "mov r13, [rbp - 24]",
        "mov r14, [rbp - 32]",
        "mov r15, [rbp - 40]",
        "leave",
        "ret",
    )
}

impl Context {
    /// Calls the function at `entry`. It returns early if that calls [`Self::abandon`].
    ///
    /// # Safety
    /// The function takes some of the first `words`, and is sound to call with them.
    #[inline]
    pub unsafe fn call(&self, entry: usize, words: &[u64]) {
        assert!(words.len() >= REGISTERS);
        let outer = self.landing.get();
        // SAFETY: the caller pops the arguments in this ABI, so a function may be given too many.
        unsafe { call(entry, words.as_ptr(), words.len(), self.landing.as_ptr()) };
        self.landing.set(outer);
    }

    /// The same, for a closure.
    #[inline]
    pub fn call_closure<F: FnMut()>(&self, mut body: F) {
        extern "C" fn entry<F: FnMut()>(body: &mut F) {
            body();
        }
        let closure = (&raw mut body).expose_provenance() as u64;
        // SAFETY: the entry takes the closure's address.
        unsafe { self.call(entry::<F> as *const () as usize, &[closure, 0, 0, 0, 0, 0]) }
    }

    /// Returns from the present member's innermost [`Self::call`], if it is in one.
    ///
    /// # Safety
    /// Nothing relies on the destructors of the frames in between. What they own is leaked.
    pub unsafe fn abandon(&self) {
        if self.landing.get() != 0 {
            // SAFETY: that call has not returned, and its frame is on this stack.
            unsafe { land(self.landing.get()) }
        }
    }
}
