//! The signals that end a process, [`faults`] among them, and those that the checker's traps raise. The program's own
//! handlers still get every signal that is not a trap's.

mod faults;
mod postpone;

use std::ffi::c_void;
use std::mem::{transmute, zeroed};
use std::ptr::{null, null_mut};
use std::sync::Once;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use davit_common::Sanitizer;
use davit_engine::backend::signals::HandlerStack;
use libc::{SIG_DFL, SIG_IGN, sigaction, siginfo_t};

use crate::{Ending, check};

/// The signals of a thread's own making.
const FAULTS: [i32; 6] =
    [libc::SIGSEGV, libc::SIGTRAP, libc::SIGBUS, libc::SIGABRT, libc::SIGFPE, libc::SIGILL];
const REQUESTS: [i32; 5] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGPIPE];
/// Seconds that the reports may take. The signal may have come while a lock that they need is held.
const PATIENCE: u32 = 5;

/// By signal, the action that ours has replaced. Each is leaked.
static REPLACED: [AtomicPtr<sigaction>; 32] = [const { AtomicPtr::new(null_mut()) }; _];

fn action_of(signal: i32) -> sigaction {
    // SAFETY: zeros are an action, and the call only writes to it.
    unsafe {
        let mut action = zeroed();
        sigaction(signal, null(), &mut action);
        action
    }
}

/// Puts our handler in front, unless it is there or `yields_to` what is.
fn catch(signal: i32, yields_to: impl Fn(usize) -> bool) {
    let handler = on_signal as *const () as usize;
    // SAFETY: the handler takes the arguments that the flags promise.
    unsafe {
        let old = action_of(signal);
        if old.sa_sigaction != handler && !yields_to(old.sa_sigaction) {
            REPLACED[signal as usize].store(Box::leak(Box::new(old)), Release);
            let stack = if signal == libc::SIGSEGV {
                libc::SA_ONSTACK
            } else {
                old.sa_flags & libc::SA_ONSTACK
            };
            let sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | stack;
            sigaction(signal, &sigaction { sa_sigaction: handler, sa_flags, ..old }, null_mut());
        }
    }
}

/// Has a fault in a kernel or a copy explained, with or without tools. A sanitizer does that itself.
pub fn catch_faults() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        if Sanitizer::of_process().is_none() {
            std::mem::forget(
                (rustix::thread::gettid() == rustix::process::getpid()).then(HandlerStack::new),
            );
            faults::EXPLAINED.iter().for_each(|&signal| catch(signal, |old| old == SIG_IGN));
        }
    });
}

/// Has the tools finish before a signal ends the process.
pub fn catch_endings() {
    postpone::prepare();
    FAULTS.iter().for_each(|&signal| catch(signal, |old| old == SIG_IGN));
    REQUESTS.iter().for_each(|&signal| catch(signal, |old| old != SIG_DFL));
}

/// Makes sure that traps come here, whatever handlers the program has set since.
pub fn catch_traps() {
    FAULTS[..2].iter().for_each(|&signal| catch(signal, |_| false));
}

/// The process is ending, and is not to hang on the way.
fn limit_time() {
    // SAFETY: the default action takes no handler.
    unsafe {
        libc::signal(libc::SIGALRM, SIG_DFL);
        libc::alarm(PATIENCE);
    }
}

unsafe extern "C" fn on_signal(signal: i32, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the system passes these, and the action is one that it gave us.
    unsafe {
        let errno = *libc::__errno_location();
        if !check::answer_signal(signal, &*info, &mut *context.cast()) {
            let old = &*REPLACED[signal as usize].load(Acquire);
            faults::explain(&*info, &*context.cast(), old.sa_sigaction != SIG_DFL);
            pass_on(old, signal, info, context);
        }
        *libc::__errno_location() = errno;
    }
}

/// # Safety
/// The arguments are those of a signal that is being handled.
unsafe fn pass_on(old: &sigaction, signal: i32, info: *mut siginfo_t, context: *mut c_void) {
    type Handler = unsafe extern "C" fn(i32, *mut siginfo_t, *mut c_void);
    // A handler that has replaced ours, and then been replaced by it, may pass the signal back.
    thread_local!(static PASSING: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
    let depth = (&raw const signal).addr();
    // SAFETY: the arguments are those of the signal that is being handled. A handler that takes one
    // argument ignores the others.
    unsafe {
        let is_passed_back = PASSING.get() > depth && PASSING.get() < context.addr();
        if !matches!(old.sa_sigaction, SIG_DFL | SIG_IGN) && !is_passed_back {
            crate::salvage();
            if old.sa_flags & libc::SA_RESETHAND != 0 {
                libc::signal(signal, SIG_DFL);
            }
            let outer = PASSING.replace(depth);
            transmute::<usize, Handler>(old.sa_sigaction)(signal, info, context);
            PASSING.set(outer);
            // A handler that has stepped aside expects the signal to come again, and to be the last.
            if action_of(signal).sa_sigaction != SIG_DFL {
                crate::resume();
            }
            return;
        }
        if REQUESTS.contains(&signal) && postpone::postpone(&*info, &*context.cast()) {
            return;
        }
        libc::signal(signal, SIG_DFL);
        limit_time();
        crate::finish(Ending::Abrupt);
        // It is blocked until we return, so a core dump shows where it came from.
        libc::raise(signal);
    }
}
