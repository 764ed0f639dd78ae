//! What the host's code imports after `davit cc --check`. [`davit_common::instrumentation::symbol`] has the contract.

#![allow(non_upper_case_globals, reason = "each keeps its C spelling")]

use std::arch::naked_asm;
use std::sync::atomic::AtomicU16;

#[unsafe(no_mangle)]
static __davit_check_pages: &AtomicU16 = &davit_tools::PAGES[0];

#[unsafe(no_mangle)]
extern "C" fn __davit_check_host() {
    davit_tools::announce();
}

#[unsafe(no_mangle)]
extern "C" fn __davit_check_waited() {
    davit_tools::waited();
}

extern "C" fn access<const IS_WRITE: bool>(address: usize, len: usize, caller: usize) {
    davit_tools::access(address..address.saturating_add(len), IS_WRITE, caller);
}

// These two add their return address to the arguments.

#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn __davit_check_read(address: usize, len: usize) {
    naked_asm!("mov rdx, [rsp]", "jmp {}", sym access::<false>)
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn __davit_check_write(address: usize, len: usize) {
    naked_asm!("mov rdx, [rsp]", "jmp {}", sym access::<true>)
}
