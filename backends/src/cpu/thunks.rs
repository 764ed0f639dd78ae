//! Small functions that stand in for an image's imports. They are assembled ahead of time, so
//! that no memory is ever both writable and executable.

use std::arch::global_asm;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use davit_engine::HostAddr;

use crate::MAX_DEVICES;

/// Room for every entry point that OpenMP has, several times over.
const GATES: usize = 512;
const STRIDE: usize = 16;

/// Where each gate leads. Set once, before its address is handed out.
static TARGETS: [AtomicUsize; GATES] = [const { AtomicUsize::new(0) }; GATES];

unsafe extern "C" {
    safe static davit_cpu_constants: [[u8; STRIDE]; MAX_DEVICES];
    safe static davit_cpu_gates: [[u8; STRIDE]; GATES];
}

// A gate loads its target into r11, which no call uses, saves every register that can hold an
// argument (rax counts a variadic call's vector ones), calls `handover::gate`, and jumps on.
global_asm!(
    ".pushsection .text.davit_cpu_thunks, \"ax\", @progbits",
    ".globl davit_cpu_constants, davit_cpu_gates",
    ".hidden davit_cpu_constants, davit_cpu_gates",
    ".balign {stride}",
    "davit_cpu_constants:",
    ".set .Ldavit_index, 0",
    ".rept {constants}",
    "movl $.Ldavit_index, %eax",
    "ret",
    ".balign {stride}",
    ".set .Ldavit_index, .Ldavit_index + 1",
    ".endr",
    "davit_cpu_gates:",
    ".cfi_startproc",
    ".set .Ldavit_index, 0",
    ".rept {gates}",
    "movq {targets} + 8 * .Ldavit_index(%rip), %r11",
    "jmp 2f",
    ".balign {stride}",
    ".set .Ldavit_index, .Ldavit_index + 1",
    ".endr",
    "2:",
    ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax, r11",
    "pushq %\\register",
    ".cfi_adjust_cfa_offset 8",
    ".endr",
    "subq $136, %rsp",
    ".cfi_adjust_cfa_offset 136",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
    "movaps %xmm\\n, 16 * \\n(%rsp)",
    ".endr",
    "call {gate}",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
    "movaps 16 * \\n(%rsp), %xmm\\n",
    ".endr",
    "addq $136, %rsp",
    ".cfi_adjust_cfa_offset -136",
    ".irp register, r11, rax, r9, r8, rcx, rdx, rsi, rdi",
    "popq %\\register",
    ".cfi_adjust_cfa_offset -8",
    ".endr",
    "jmp *%r11",
    ".cfi_endproc",
    ".popsection",
    stride = const STRIDE,
    constants = const MAX_DEVICES,
    gates = const GATES,
    targets = sym TARGETS,
    gate = sym super::handover::gate,
    options(att_syntax),
);

/// A function that returns the `int` `value`.
pub(super) fn constant(value: usize) -> Option<HostAddr> {
    davit_cpu_constants.get(value).map(|code| HostAddr::of(code))
}

/// A function that calls `handover::gate` and then behaves as `target`.
pub(super) fn gate(target: HostAddr) -> Option<HostAddr> {
    let is_ours = |slot: &AtomicUsize| match slot.compare_exchange(0, target.0, AcqRel, Acquire) {
        Ok(_) => true,
        Err(taken) => taken == target.0,
    };
    TARGETS.iter().position(is_ours).map(|index| HostAddr::of(&davit_cpu_gates[index]))
}
