//! Leaving word of a fault for the host.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::isolated::ring::Crash;

const FAULTS: [i32; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP];

static CRASH: OnceLock<&Crash> = OnceLock::new();
thread_local!(static LANE: Cell<u32> = const { Cell::new(0) });

/// The place of `code` in its image, if it is in one.
fn offset_in_image(code: *mut c_void) -> Option<usize> {
    // SAFETY: `dladdr` takes any address, and on success fills in a terminated path.
    unsafe {
        let mut info = std::mem::zeroed();
        (libc::dladdr(code, &mut info) != 0
            && crate::cpu::is_image(CStr::from_ptr(info.dli_fname).to_bytes()))
        .then(|| code.addr() - info.dli_fbase.addr())
    }
}

/// Much of this is not safe in a handler. So the facts go first, and an alarm ends a deadlock.
unsafe extern "C" fn on_fault(signal: i32, info: &libc::siginfo_t, context: &libc::ucontext_t) {
    static IS_DYING: AtomicBool = AtomicBool::new(false);
    // SAFETY: the buffer has that many elements, and the process ends here.
    unsafe {
        if let Some(crash) = CRASH.get().filter(|_| !IS_DYING.swap(true, Relaxed)) {
            libc::alarm(2);
            crash.channel.store(LANE.get(), Relaxed);
            crash.address.store(info.si_addr().addr() as u64, Relaxed);
            crash.signal.store(signal as u32, Relaxed);
            let offset = offset_in_image(context.uc_mcontext.gregs[libc::REG_RIP as usize] as _)
                .or_else(|| {
                    let mut frames = [null_mut(); 32];
                    let depth = libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) as usize;
                    frames[..depth]
                        .iter()
                        .find_map(|after| offset_in_image(after.wrapping_byte_sub(1)))
                });
            crash.offset.store(offset.unwrap_or(0) as u64, Relaxed);
            crate::host::flush_without_locks();
            libc::_exit(128 + signal);
        }
        loop {
            libc::pause();
        }
    }
}

pub fn catch(crash: &'static Crash) {
    CRASH.get_or_init(|| crash);
    // SAFETY: the handler takes the arguments that the flags promise. The first backtrace loads
    // the unwinder.
    unsafe {
        libc::backtrace([null_mut()].as_mut_ptr(), 1);
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        FAULTS.iter().for_each(|&signal| _ = libc::sigaction(signal, &action, null_mut()));
        // The host may have been ignoring it.
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
    }
}

/// Makes the calling thread, which never ends, the one of a channel.
pub fn adopt_thread(channel: usize) {
    LANE.set(channel as u32 + 1);
    std::mem::forget(davit_engine::backend::signals::HandlerStack::new());
}
