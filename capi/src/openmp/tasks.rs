//! Work that runs as an OpenMP task: `nowait` constructs and the asynchronous routines.
//!
//! A task becomes asynchronous by leaving a handle with libomp. libomp then calls
//! `__tgt_target_nowait_query`, from any of its threads, until we clear it.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use davit_engine::arena::Handle;
use davit_engine::{Construct, Context, Device, Error, Operation, Queue, Result, Workers, tool};

use super::abi::{self, Dependence};
use super::constructs::Call;
use super::libomp::{Task, libomp};
use super::{names, ompt, or_die};
use crate::process::{die, guarded, runtime};

/// Where the calling thread's task keeps its handle, if it may outlive its routine.
fn handle_slot() -> Option<&'static mut *mut c_void> {
    let libomp = libomp()?;
    // When any thread that has called libomp exits, libomp ends its hidden helper threads, and the
    // next target task crashes. A worker may have called it for a kernel.
    Workers::keep_all_threads();
    // SAFETY: any thread may make these calls. The slot is the running task's own, and callers
    // are done with it before they return to libomp.
    unsafe {
        let thread = (libomp.thread_number)(null());
        // An included task has to be over when its routine returns.
        let may_outlive = (libomp.has_task_team)(thread) && (libomp.in_final)() == 0;
        may_outlive.then(|| (libomp.async_handle)(thread).as_mut())?.filter(|slot| slot.is_null())
    }
}

fn detach(slot: &mut *mut c_void, pending: Handle) {
    *slot = std::ptr::without_provenance_mut(pending.0 as usize);
}

fn poll(slot: &mut *mut c_void) {
    let pending = Handle(slot.addr() as u64);
    let outcome =
        guarded(|| Ok(runtime()?.pending().poll(pending))).unwrap_or_else(|error| Err((error, 0)));
    let (outcome, location) =
        outcome.map_or_else(|(error, location)| (Err(error), location), |done| (Ok(done), 0));
    // SAFETY: it is the location that `start` was given, whose construct is not over yet.
    if unsafe { or_die(std::ptr::with_exposed_provenance(location), || outcome) } {
        *slot = null_mut();
    }
}

/// Makes the running task last until the work that `submit` queues is done.
pub fn finish_on_queue(
    device: &Arc<Device>,
    location: usize,
    submit: impl FnOnce(&Queue),
) -> Result<()> {
    let Some(slot) = handle_slot() else {
        let queue = Queue::new(device);
        submit(&queue);
        return queue.synchronize();
    };
    runtime()?.pending().start(device, location, submit).map(|pending| detach(slot, pending))
}

/// Carries out a construct; a `nowait` one, where possible, after this returns.
///
/// # Safety
/// As for [`Device::run`], until the construct's task is over.
#[inline(always)]
pub unsafe fn run(
    call: Call,
    device: &Arc<Device>,
    operation: &Operation,
    construct: &mut Construct,
    context: &mut Context,
) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe {
        match device.is_watched() {
            false => start(call, device, operation, construct, context),
            true => run_watched(call, device, operation, construct, context),
        }
    }
}

/// # Safety
/// As for [`run`].
#[cold]
unsafe fn run_watched(
    call: Call,
    device: &Arc<Device>,
    operation: &Operation,
    construct: &mut Construct,
    context: &mut Context,
) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe {
        tool::at(names::site(call.location, operation), || match call.nowait && ompt::is_active() {
            // A tool expects the construct's events from its task.
            true => device.run(operation, construct, context),
            false => start(call, device, operation, construct, context),
        })
    }
}

/// # Safety
/// As for [`run`].
#[inline(always)]
unsafe fn start(
    call: Call,
    device: &Arc<Device>,
    operation: &Operation,
    construct: &mut Construct,
    context: &mut Context,
) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe {
        if call.nowait
            && let Some(slot) = handle_slot()
        {
            return run_detached(slot, call, device, (operation, construct), context);
        }
        device.run(operation, construct, context)
    }
}

/// # Safety
/// As for [`run`].
#[inline(never)]
unsafe fn run_detached(
    slot: &mut *mut c_void,
    call: Call,
    device: &Arc<Device>,
    work: (&Operation, &mut Construct),
    context: &mut Context,
) -> Result<()> {
    // Most of the threads that run these tasks stay free to start and finish others.
    let may_detain =
        libomp().map_or(0, |libomp| ((libomp.team_size)() as usize).saturating_sub(1) / 2);
    let (pending, location) = (runtime()?.pending(), call.location.expose_provenance());
    // SAFETY: the caller's contract.
    if let Some(pending) = unsafe { pending.run(device, work, location, may_detain, context)? } {
        detach(slot, pending);
    }
    Ok(())
}

/// The dependences that `count` depend objects stand for.
///
/// # Safety
/// `objects` is null or points to that many `omp_depend_t`s.
pub unsafe fn depend_objects(
    objects: *const *const Dependence,
    count: i32,
) -> Result<Vec<Dependence>> {
    // SAFETY: the caller's contract.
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
            (libomp.wait_for_dependences)(
                null(),
                (libomp.thread_number)(null()),
                count,
                list,
                0,
                null_mut(),
            )
        }
    }
}

/// Lets the exiting thread's tasks finish. Outside a parallel region libomp waits for them too, but
/// only once it has ended the threads that ask us about them, and so for ever.
pub fn finish_at_exit() {
    let Some(libomp) = libomp().filter(|libomp| (libomp.level)() == 0) else { return };
    // SAFETY: any thread may make these calls.
    unsafe { (libomp.wait_for_children)(null(), (libomp.thread_number)(null())) };
}

/// Has libomp run `work` as a target task with these dependences. By then its routine has
/// returned, so a failure ends the program.
pub fn spawn<F>(routine: &'static str, dependences: &mut [Dependence], work: F) -> Result<()>
where
    F: FnOnce() -> Result<()> + Send + 'static,
{
    unsafe extern "C" fn entry<F: FnOnce() -> Result<()>>(_thread: i32, task: *mut Task) -> i32 {
        // SAFETY: `spawn` stored this, and libomp calls a task's routine once.
        let (routine, work) = unsafe { (*task).shareds.cast::<(&str, F)>().read_unaligned() };
        guarded(work).unwrap_or_else(|error| die(format_args!("{routine}: {error}")));
        0
    }

    let Some(libomp) = libomp() else { return work() };
    const TIED: i32 = 1;
    // SAFETY: this is the sequence that the compiler emits for a task. libomp reserves the
    // bytes that we ask for behind `shareds`.
    unsafe {
        let thread = (libomp.thread_number)(null());
        let task = (libomp.new_target_task)(
            null(),
            thread,
            TIED,
            size_of::<Task>(),
            size_of::<(&str, F)>(),
            entry::<F>,
            -1,
        );
        (*task).shareds.cast::<(&str, F)>().write_unaligned((routine, work));
        (libomp.start_task)(
            null(),
            thread,
            task,
            dependences.len() as i32,
            dependences.as_mut_ptr(),
            0,
            null_mut(),
        );
    }
    Ok(())
}

versioned! {
    fn __tgt_target_nowait_query(slot: Option<&mut *mut c_void>) {
        if let Some(slot) = slot.filter(|slot| !slot.is_null()) {
            poll(slot);
        }
    }
}
