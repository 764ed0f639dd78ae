//! The end of the process, for Davit's own tools.

use std::ffi::c_void;

use davit_tools::Ending;

/// The status of a program that would have succeeded, but for the checker's findings.
const FINDINGS: i32 = 1;

/// The loader runs destructors from one of the exit handlers, and they may still unmap things. A
/// handler that is added meanwhile runs after them all.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = {
    extern "C" fn last(status: i32, _: *mut c_void) {
        if davit_tools::finish(Ending::Exit) && status & 0xff == 0 {
            // SAFETY: glibc goes on with the handlers that are left, and uses the new status.
            unsafe { libc::exit(FINDINGS) };
        }
    }
    extern "C" fn destructor() {
        unsafe extern "C" {
            fn on_exit(handler: extern "C" fn(i32, *mut c_void), data: *mut c_void) -> i32;
        }
        if davit_tools::is_running() {
            // SAFETY: the library is never unloaded.
            unsafe { on_exit(last, std::ptr::null_mut()) };
        }
    }
    destructor
};
