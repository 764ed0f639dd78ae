//! Work that runs as an OpenMP task: `nowait` constructs and the asynchronous routines.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use davit_engine::{Construct, Context, Device, Error, Operation, Result};

use super::abi::{self, Dependence};
use super::constructs::Call;
use super::libomp::{Task, libomp};
use crate::process::{die, guarded};

/// Carries out a construct.
///
/// # Safety
/// As for [`Device::run`].
#[inline(always)]
pub unsafe fn run(
    _call: Call,
    device: &Arc<Device>,
    operation: &Operation,
    construct: &mut Construct,
    context: &mut Context,
) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe { device.run(operation, construct, context) }
}

/// Has libomp run `work` as a target task with these dependences. By then its routine has
/// returned, so a failure ends the program.
///
/// # Safety
/// `dependences` points to `count` valid `omp_depend_t`s.
pub unsafe fn spawn<F>(
    routine: &'static str,
    count: i32,
    dependences: *const *const Dependence,
    work: F,
) -> Result<()>
where
    F: FnOnce() -> Result<()> + Send + 'static,
{
    unsafe extern "C" fn entry<F: FnOnce() -> Result<()>>(_thread: i32, task: *mut Task) -> i32 {
        // SAFETY: `spawn` stored this, and libomp runs a task once.
        let (routine, work) = unsafe { (*task).shareds.cast::<(&str, F)>().read_unaligned() };
        guarded(work).unwrap_or_else(|error| die(format_args!("{routine}: {error}")));
        0
    }

    // SAFETY: the caller's contract.
    let objects = unsafe { abi::slice(dependences, count) };
    // SAFETY: the caller's contract.
    let list: Option<Vec<Dependence>> =
        objects.iter().map(|object| unsafe { object.as_ref() }.copied()).collect();
    let mut list = list.filter(|list| usize::try_from(count) == Ok(list.len()));
    let list =
        list.as_mut().ok_or_else(|| Error::invalid("its list of depend objects is not valid"))?;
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
        (libomp.start_task)(null(), thread, task, count, list.as_mut_ptr(), 0, null_mut());
    }
    Ok(())
}
