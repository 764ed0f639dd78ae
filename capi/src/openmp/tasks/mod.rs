//! Target tasks: `nowait` constructs and the asynchronous routines.
//!
//! The compiler asks libomp for such a task. libomp would run it on one of eight hidden threads, which
//! all spin while any is pending, on the cores that the kernels need. So Davit takes over the
//! program's calls for tasks ([`interpose`], [`entries`]), orders target tasks itself and runs them on
//! the device's workers ([`family`]). libomp learns what it needs to from empty tasks ([`stand_ins`]).
//!
//! Target tasks stay libomp's under an OMPT tool, which expects libomp's events for them, and in an
//! object with task reductions, whose state is libomp's. They then block one of its hidden threads.

mod entries;
mod family;
mod stand_ins;

use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use davit_backends::cpu::openmp::task_block::{Record, flags};
use davit_engine::backend::Workers;
use davit_engine::{Error, Result};
use davit_tools::{Object, interpose};

pub use self::family::default_device_of_task;
use super::abi::{self, Dependence};
use super::libomp::{Libomp, libomp};
use super::ompt;
use crate::boundary::boundary;
use crate::process::die;

/// The imports by which an object makes target tasks, or has Davit make them.
const MAKES_TASKS: [&CStr; 6] = [
    c"__kmpc_omp_target_task_alloc",
    c"omp_target_memcpy_async",
    c"omp_target_memcpy_rect_async",
    c"omp_target_memset_async",
    c"__tgt_interop_init",
    c"__tgt_interop_get",
];

/// Whether all the process's calls for tasks come to [`entries`].
static IS_INTERPOSED: AtomicBool = AtomicBool::new(false);

/// libomp, for a call that has come in its place or that follows one.
fn host() -> &'static Libomp {
    libomp().expect("the caller has libomp")
}

/// Takes over target tasks, if this object has any. Its constructor is running.
pub fn prepare(object: &Object) {
    if !object.imports_any(&MAKES_TASKS) {
        return;
    }
    let Some(libomp) = libomp().filter(|_| !ompt::is_active()) else { return keep_workers() };
    if object.imports_any(&[c"__kmpc_task_reduction_get_th_data"]) {
        entries::exclude(object.addresses());
    }
    // SAFETY: each replacement does all that its original does. The loader is waiting for us.
    if !IS_INTERPOSED.load(Relaxed) && unsafe { interpose::replace(&entries::replacements(libomp)) }
    {
        IS_INTERPOSED.store(true, Relaxed);
    }
    if !IS_INTERPOSED.load(Relaxed) {
        keep_workers();
    }
}

/// Call it before libomp gets a target task. When any thread that has called libomp exits, libomp ends
/// its hidden threads, and the next such task crashes. A worker may have called it for a kernel.
fn keep_workers() {
    Workers::keep_all_threads();
}

/// The dependences that `count` depend objects stand for.
///
/// # Safety
/// `objects` is null or points to that many `omp_depend_t`s.
pub unsafe fn depend_objects(
    objects: *const *const Dependence,
    count: i32,
) -> Result<Vec<Dependence>> {
    if let Some(other) = super::libomp::other_runtime() {
        // SAFETY: the objects are that runtime's, since it is the only one.
        unsafe { (other.await_objects)(count, objects.cast()) };
        return Ok(Vec::new());
    }
    // SAFETY: the list has `count` depend objects, each null or valid.
    let list: Option<Vec<_>> = unsafe {
        abi::slice(objects, count).iter().map(|object| object.as_ref().copied()).collect()
    };
    list.filter(|list| usize::try_from(count) == Ok(list.len()))
        .ok_or_else(|| Error::invalid("its list of depend objects is not valid"))
}

/// Waits, as an included task would, until these dependences are met.
pub fn wait_for(dependences: &mut [Dependence]) {
    if let Some(libomp) = libomp().filter(|_| !dependences.is_empty()) {
        let (count, list) = (dependences.len() as i32, dependences.as_mut_ptr());
        // SAFETY: this is the call that the compiler emits, with a valid list.
        unsafe {
            let thread = (libomp.thread_number)(null());
            entries::wait_for_dependences(null(), thread, count, list, 0, null_mut());
        }
    }
}

/// Lets the exiting thread's tasks finish. Outside a parallel region libomp waits for them too, but
/// only once it has ended the threads that run some of them, and so for ever.
pub fn finish_at_exit() {
    // A kernel that ends the program cannot wait for its own task.
    if family::abandon_running_task() {
        return;
    }
    let Some(libomp) = libomp().filter(|libomp| (libomp.level)() == 0) else { return };
    // SAFETY: any thread may make these calls.
    unsafe { entries::wait_for_children(null(), (libomp.thread_number)(null())) };
}

/// Runs `work` as a target task with these dependences, for one of those devices. By then its
/// routine has returned, so a failure ends the program.
pub fn spawn<F>(
    routine: &'static str,
    devices: &[i32],
    dependences: &mut [Dependence],
    work: F,
) -> Result<()>
where
    F: FnOnce() -> Result<()> + Send + 'static,
{
    unsafe extern "C" fn entry<F: FnOnce() -> Result<()>>(_thread: i32, task: *mut Record) -> i32 {
        // SAFETY: `spawn` stored this, and a task's routine is called once.
        let (routine, work) = unsafe { (*task).shareds.cast::<(&str, F)>().read_unaligned() };
        boundary(|error| die(format_args!("{routine}: {error}")), work);
        0
    }

    let Some(libomp) = libomp() else { return work() };
    // The host is -1, or comes last.
    let device = devices.iter().filter(|&&it| it >= 0).min().map_or(0, |&it| it.into());
    let (sizes, count) = ((size_of::<Record>(), size_of::<(&str, F)>()), dependences.len() as i32);
    // SAFETY: this is the sequence that the compiler emits for a task, which has the bytes that we
    // ask for behind `shareds`.
    unsafe {
        let thread = (libomp.thread_number)(null());
        let task = entries::new_target_task(
            null(),
            thread,
            flags::TIED,
            sizes.0,
            sizes.1,
            entry::<F>,
            device,
        );
        (*task).shareds.cast::<(&str, F)>().write_unaligned((routine, work));
        entries::start_with_dependences(
            null(),
            thread,
            task,
            count,
            dependences.as_mut_ptr(),
            0,
            null_mut(),
        );
    }
    Ok(())
}

versioned! {
    /// libomp polls a task that has left it a handle. A construct leaves none: it ends with its routine.
    fn __tgt_target_nowait_query(handle: Option<&mut *mut c_void>) {
        handle.into_iter().for_each(|handle| *handle = null_mut());
    }
}
