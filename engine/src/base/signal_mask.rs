//! Keeping the program's signals away from Davit's threads. It may be waiting for one with `sigwait`, or
//! count on a handler's interrupting a thread of its own.

use std::mem::zeroed;
use std::ptr::null_mut;

/// Those that a thread raises for itself, and those of profilers.
const OWN: [i32; 9] = [
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGPIPE,
    libc::SIGPROF,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGTRAP,
];

/// While it lasts the thread blocks all others, and so do the threads that it starts.
pub(crate) struct Blocked(libc::sigset_t);

impl Blocked {
    pub fn new() -> Self {
        // SAFETY: zeros are a set, and these calls only fill in the sets.
        unsafe {
            let (mut new, mut old) = (zeroed(), zeroed());
            libc::sigfillset(&mut new);
            OWN.iter().for_each(|&signal| _ = libc::sigdelset(&mut new, signal));
            libc::pthread_sigmask(libc::SIG_SETMASK, &new, &mut old);
            Self(old)
        }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // SAFETY: it is the set that the thread had.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, null_mut()) };
    }
}
