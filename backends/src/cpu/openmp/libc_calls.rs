//! The system libraries' calls in which one of a kernel's threads can wait for another. The two may
//! share a system thread, which the libraries know nothing of.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

use libc::{pthread_mutex_t, timespec};

use super::protocols::Lock;
use super::thread::Thread;
use crate::cpu::scheduler::{Context, Status};

/// Lets the neighbours run, for a thread that may be waiting for one.
fn give_way() {
    if Context::get().is_in_group() {
        Context::get().poll();
        Thread::current().stop_if_failed();
    }
}

pub(super) extern "C" fn sched_yield() -> i32 {
    give_way();
    std::thread::yield_now();
    0
}

pub(super) extern "C" fn sleep(seconds: u32) -> u32 {
    give_way();
    // SAFETY: it takes any number.
    unsafe { libc::sleep(seconds) }
}

pub(super) extern "C" fn usleep(microseconds: u32) -> i32 {
    give_way();
    // SAFETY: it takes any number.
    unsafe { libc::usleep(microseconds) }
}

pub(super) unsafe extern "C" fn nanosleep(time: *const timespec, left: *mut timespec) -> i32 {
    give_way();
    // SAFETY: the arguments are the program's, for this function.
    unsafe { libc::nanosleep(time, left) }
}

/// Counts the mutex that a call with this `status` has taken or given up. Its owner keeps the system
/// thread meanwhile, since a neighbour that asked for it would block them both.
fn count(status: i32, change: i32) -> i32 {
    let holds = &Context::get().holds;
    if status == 0 {
        holds.set(holds.get().saturating_add_signed(change));
    }
    status
}

pub(super) unsafe extern "C" fn lock_mutex(mutex: *mut pthread_mutex_t) -> i32 {
    // SAFETY: the argument is the program's, for this function.
    count(unsafe { libc::pthread_mutex_lock(mutex) }, 1)
}

pub(super) unsafe extern "C" fn try_mutex(mutex: *mut pthread_mutex_t) -> i32 {
    // SAFETY: the argument is the program's, for this function.
    count(unsafe { libc::pthread_mutex_trylock(mutex) }, 1)
}

pub(super) unsafe extern "C" fn unlock_mutex(mutex: *mut pthread_mutex_t) -> i32 {
    // SAFETY: the argument is the program's, for this function.
    count(unsafe { libc::pthread_mutex_unlock(mutex) }, -1)
}

/// What guards a C++ function's static variable. Compiled code reads only the first byte.
#[repr(C)]
pub(super) struct Guard {
    is_initialized: AtomicU8,
    lock: Lock,
}

/// Says whether the caller has to initialise the variable.
pub(super) extern "C" fn acquire_guard(guard: &Guard) -> i32 {
    let is_done = || guard.is_initialized.load(Acquire) != 0;
    Thread::current()
        .wait(Status::Blocked, || is_done() || guard.lock.try_acquire(Lock::owner_number(0)));
    // Once it is done nobody looks at the lock.
    (!is_done()).into()
}

pub(super) extern "C" fn release_guard(guard: &Guard) {
    guard.is_initialized.store(1, Release);
}

pub(super) extern "C" fn abort_guard(guard: &Guard) {
    guard.lock.release();
}
