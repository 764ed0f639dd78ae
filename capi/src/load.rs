//! What the library does when it is loaded.

use std::ffi::c_void;

use davit_engine::backend::{Workers, fork, threads};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = constructor;

extern "C" fn constructor() {
    // Now, so that no fork can come before it.
    fork::install_handler();
    davit_engine::interface::register_membarrier();
    crate::openmp::create_key();
    _ = crate::openmp::OTHER_RUNTIME.set(crate::gcc::LIBGOMP);
    davit_tools::Options::prepare();
    // `exit` runs no key's destructor, so this one tells of a `pthread_exit` in `main`.
    extern "C" fn after_main(_: *mut c_void) {
        let _inside = threads::enter();
        Workers::retire_promptly();
    }
    if rustix::thread::gettid() == rustix::process::getpid()
        && let Some(hook) = threads::ExitHook::new(after_main)
    {
        hook.arm();
    }
}

/// Registers the destructor of one of this library's thread-locals, in place of glibc's function. That
/// one aborts if the heap is exhausted, where this has the reserve to fall back on.
///
/// # Safety
/// The destructor is sound to call with `value` when the thread ends.
#[cfg(not(fuzzing))]
unsafe extern "C" fn at_thread_exit(
    destructor: unsafe extern "C" fn(*mut c_void),
    value: *mut c_void,
    _object: *mut c_void,
) -> i32 {
    // SAFETY: the thread is ending then, and its thread-locals still have their memory.
    threads::at_exit(move || unsafe { destructor(value) });
    0
}

// The symbol is hidden, so the program's own thread-locals still go to glibc.
#[cfg(not(fuzzing))]
std::arch::global_asm!(
    ".weak __cxa_thread_atexit_impl",
    ".hidden __cxa_thread_atexit_impl",
    "__cxa_thread_atexit_impl: jmp {}",
    sym at_thread_exit,
);
