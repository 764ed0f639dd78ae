//! Empty tasks of libomp's, through which it and Davit wait for each other.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use davit_backends::cpu::openmp::task_block::{Record, flags};
use smallvec::SmallVec;

use super::host;
use crate::openmp::abi::Dependence;

/// A child of the present task that is not complete until this is dropped, on any thread. Whatever
/// waits for that task's children, such as a barrier, therefore waits for the holder.
pub struct StandIn(AtomicPtr<c_void>);

pub extern "C" fn nothing(_: i32, _: *mut Record) -> i32 {
    0
}

/// # Safety
/// The task is new, and the caller has that number.
unsafe fn start(thread: i32, task: *mut Record, dependences: &[Dependence]) {
    let mut list: SmallVec<[_; 4]> = dependences.iter().map(|it| it.in_order()).collect();
    // SAFETY: the task is new, and `thread` is the caller's number.
    unsafe {
        (host().start_with_dependences)(
            null(),
            thread,
            task,
            list.len() as i32,
            list.as_mut_ptr(),
            0,
            null_mut(),
        )
    };
}

impl StandIn {
    /// One that writes `token`, as its dependence says. No other that is incomplete may have that.
    ///
    /// # Safety
    /// The caller has that number.
    pub unsafe fn new(thread: i32, token: usize) -> Self {
        // libomp queues its completion for any thread of the team. Were it tied, a thread in a
        // `taskwait` could not take another's from before its own, and two could block each other.
        let flags = flags::UNDEFERRED | flags::DETACHABLE;
        // SAFETY: this is the sequence that the compiler emits for a task with a `detach` clause.
        unsafe {
            let task = (host().new_task)(null(), thread, flags, size_of::<Record>(), 0, nothing);
            let event = (host().detach)(null(), thread, task);
            start(thread, task, &[Dependence::inout(token)]);
            // A barrier does not wait for that completion, which would then outlive its team's queues.
            // It does wait for a task that the completion releases.
            after_host_tasks(thread, &[Dependence::input(token)], false, || ());
            Self(event.into())
        }
    }

    /// Completes it early.
    pub fn complete(&self) {
        let event = self.0.swap(null_mut(), Relaxed);
        if !event.is_null() {
            // SAFETY: the event is fulfilled once, which any thread may do.
            unsafe { (host().fulfil)(event) };
        }
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.complete();
    }
}

/// Has libomp call `then` once the host's tasks that these dependences name are complete: at once,
/// or if it `is_deferred`, when a thread of the team has nothing else to do.
///
/// # Safety
/// The caller has that number.
pub unsafe fn after_host_tasks<F>(
    thread: i32,
    dependences: &[Dependence],
    is_deferred: bool,
    then: F,
) where
    F: FnOnce() + Send + 'static,
{
    unsafe extern "C" fn finish<F: FnOnce()>(_: i32, task: *mut Record) -> i32 {
        // SAFETY: it is the closure from below, and libomp calls a task's destructors once.
        unsafe { (*task).shareds.cast::<F>().read_unaligned()() };
        0
    }
    let flags = flags::TIED | flags::DESTRUCTORS | if is_deferred { 0 } else { flags::UNDEFERRED };
    // SAFETY: this is the sequence that the compiler emits for a task, which has room for the closure.
    unsafe {
        let task =
            (host().new_task)(null(), thread, flags, size_of::<Record>(), size_of::<F>(), nothing);
        (*task).shareds.cast::<F>().write_unaligned(then);
        // Unlike its routine, they also run if the task is cancelled.
        (*task).destructors = Some(finish::<F>);
        start(thread, task, dependences);
    }
}

/// Lets libomp free the stand-ins with this token, which are complete or about to be. It does that
/// only where a thread waits, and a program need never do so.
///
/// # Safety
/// The caller has that number.
pub unsafe fn collect(thread: i32, token: usize) {
    let mut dependence = Dependence::inout(token);
    // SAFETY: `thread` is the caller's number in libomp.
    unsafe {
        (host().wait_for_dependences_51)(null(), thread, 1, &mut dependence, 0, null_mut(), 0)
    };
}
