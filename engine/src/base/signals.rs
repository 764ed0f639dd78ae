//! Signals and Davit's threads.
//!
//! The program's are kept away from them. It may be waiting for one with `sigwait`, or count on a
//! handler's interrupting a thread of its own. Faults have a stack to be handled on.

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

/// While it lasts, the thread can handle a fault even if its own stack is what has run out.
pub struct HandlerStack(*mut libc::c_void);

impl HandlerStack {
    const SIZE: usize = 512 << 10;

    /// `None` if the thread has one, or there is no room.
    pub fn new() -> Option<Self> {
        let (rights, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK,
        );
        // SAFETY: zeros are a record of a stack. The memory is new, and lasts until the thread has given it up.
        unsafe {
            let mut old: libc::stack_t = zeroed();
            if cfg!(any(loom, miri))
                || libc::sigaltstack(null_mut(), &mut old) != 0
                || old.ss_flags != libc::SS_DISABLE
            {
                return None;
            }
            let ss_sp = Some(libc::mmap(null_mut(), Self::SIZE, rights, flags, -1, 0))
                .filter(|&it| it != libc::MAP_FAILED)?;
            libc::sigaltstack(
                &libc::stack_t { ss_sp, ss_flags: 0, ss_size: Self::SIZE },
                null_mut(),
            );
            Some(Self(ss_sp))
        }
    }
}

impl Drop for HandlerStack {
    fn drop(&mut self) {
        let none = libc::stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        // SAFETY: it cannot leave its thread, which gives the memory up unless it is using it.
        unsafe {
            if libc::sigaltstack(&none, null_mut()) == 0 {
                libc::munmap(self.0, Self::SIZE);
            }
        }
    }
}
