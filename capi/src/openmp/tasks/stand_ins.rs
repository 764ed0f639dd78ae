//! Empty tasks of libomp's, through which it and Davit wait for each other.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use davit_backends::cpu::openmp::task_block::{Record, flags};
use smallvec::SmallVec;

use crate::openmp::abi::Dependence;
use crate::openmp::libomp::{Libomp, libomp};

/// A child of the present task that is not complete until this is dropped, on any thread. Whatever
/// waits for that task's children, such as a barrier, therefore waits for the holder.
pub struct StandIn(AtomicPtr<c_void>);

pub extern "C" fn nothing(_: i32, _: *mut Record) -> i32 {
    0
}

fn host() -> &'static Libomp {
    libomp().expect("the caller has libomp")
}

/// # Safety
/// The task is new, and the caller has that number.
unsafe fn start(thread: i32, task: *mut Record, dependences: &[Dependence]) {
    // libomp changes the list.
    let mut list = SmallVec::<[_; 4]>::from_slice(dependences);
    // SAFETY: the caller's contract.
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
    /// # Safety
    /// The caller has that number.
    pub unsafe fn new(thread: i32, dependences: &[Dependence]) -> Self {
        let flags = flags::TIED | flags::UNDEFERRED | flags::DETACHABLE;
        // SAFETY: this is the sequence that the compiler emits for a task with a `detach` clause.
        unsafe {
            let task = (host().new_task)(null(), thread, flags, size_of::<Record>(), 0, nothing);
            let event = (host().detach)(null(), thread, task);
            start(thread, task, dependences);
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

/// Has libomp call `then` once the host's tasks that these dependences name are complete. That is
/// usually before this returns.
///
/// # Safety
/// The caller has that number.
pub unsafe fn after_host_tasks<F: FnOnce() + Send + 'static>(
    thread: i32,
    dependences: &[Dependence],
    then: F,
) {
    unsafe extern "C" fn finish<F: FnOnce()>(_: i32, task: *mut Record) -> i32 {
        // SAFETY: it is the closure from below, and libomp calls a task's destructors once.
        unsafe { (*task).shareds.cast::<F>().read_unaligned()() };
        0
    }
    let flags = flags::TIED | flags::UNDEFERRED | flags::DESTRUCTORS;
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

/// Lets libomp free the stand-ins with this dependence, which are complete or about to be. It does that
/// only where a thread waits, and a program need never do so.
///
/// # Safety
/// The caller has that number.
pub unsafe fn collect(thread: i32, mut dependence: Dependence) {
    // SAFETY: the caller's contract.
    unsafe {
        (host().wait_for_dependences_51)(null(), thread, 1, &mut dependence, 0, null_mut(), 0)
    };
}
