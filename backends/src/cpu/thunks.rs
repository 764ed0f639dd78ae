//! Functions that return a device's number, to stand in for an image's imports. They are assembled
//! ahead of time, so that no memory is ever both writable and executable.

use std::arch::global_asm;

use davit_engine::HostAddr;

use crate::MAX_DEVICES;

const STRIDE: usize = 8;

unsafe extern "C" {
    safe static davit_cpu_constants: [[u8; STRIDE]; MAX_DEVICES];
}

global_asm!(
    ".pushsection .text.davit_cpu_thunks, \"ax\", @progbits",
    ".globl davit_cpu_constants",
    ".hidden davit_cpu_constants",
    ".balign {stride}",
    "davit_cpu_constants:",
    ".set .Ldavit_index, 0",
    ".rept {constants}",
    "movl $.Ldavit_index, %eax",
    "ret",
    ".balign {stride}",
    ".set .Ldavit_index, .Ldavit_index + 1",
    ".endr",
    ".popsection",
    stride = const STRIDE,
    constants = const MAX_DEVICES,
    options(att_syntax),
);

/// A function that returns the `int` `value`.
pub(super) fn constant(value: usize) -> Option<HostAddr> {
    davit_cpu_constants.get(value).map(|code| HostAddr::of(code))
}
