//! libgomp's entry points, for the regions that gcc has compiled. They only translate.
//!
//! What needs no thread's state stays libgomp's: the allocators, and the `error` directive.

mod loops;
mod reductions;
mod tasks;

use std::ffi::c_void;
use std::ptr::null;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

pub(super) use self::loops::Place;
use super::imports::{self, table};
use super::parallel::Outlined;
use super::protocols::Lock;
use super::survey::Calls;
use super::thread::{Request, Thread};
use super::{barrier, locks, routines, task_groups};

/// A construct's body, which takes its data.
type Body = unsafe extern "C" fn(*mut c_void);

/// As [`imports::find`], for a copy of gcc's program.
pub fn find(name: &str) -> Option<(usize, Calls)> {
    let Some(name) = name.strip_prefix("GOMP_") else {
        return match name {
            "acc_on_device" => table! { name; "acc_on_device" => is_on_device; },
            "acc_on_device_h_" => table! { name; "acc_on_device_h_" => is_on_device_by_reference; },
            // gfortran passes the event itself.
            "omp_fulfill_event_" => imports::find("omp_fulfill_event"),
            _ if name.contains("alloc") || name == "omp_free" => None,
            // Such a routine reads the low half of its argument.
            _ if name.starts_with("omp_set_") => imports::find(&name.replace("_8_", "_")),
            _ => imports::find(name),
        };
    };
    loops::find(name).or_else(|| {
        table! { name;
            "teams4" => teams, LEAGUE;
            "parallel" => parallel;
            "parallel_reductions" => reductions::parallel, TASKS;
            "barrier" => barrier::barrier, BARRIER;
            "barrier_cancel" => barrier::cancel_barrier, BARRIER;
            "cancel" => cancel;
            "cancellation_point" => cancellation_point;
            "single_start" => barrier::single;
            "single_copy_start" => begin_broadcast, BARRIER;
            "single_copy_end" => end_broadcast, BARRIER;
            "critical_start" => acquire::<0>;
            "critical_end" => release::<0>;
            "atomic_start" => acquire::<1>;
            "atomic_end" => release::<1>;
            "critical_name_start" => locks::set;
            "critical_name_end" => locks::unset;

            "task" => tasks::start, TASKS;
            "taskloop" => tasks::run_loop::<true>, TASKS;
            "taskloop_ull" => tasks::run_loop::<false>, TASKS;
            "taskwait" => super::tasks::wait;
            "taskwait_depend" | "taskwait_depend_nowait" => tasks::wait_for_dependences;
            "taskyield" => super::tasks::give_way;
            "taskgroup_start" => task_groups::begin;
            "taskgroup_end" => task_groups::end;
            "taskgroup_reduction_register" => reductions::register;
            "taskgroup_reduction_unregister" => reductions::unregister;
            "task_reduction_remap" => reductions::remap;
            "scope_start" => reductions::begin_shared;
            "workshare_task_reduction_unregister" => reductions::end_shared, BARRIER;

            "target_ext" => target;
            "target_data_ext" | "target_end_data" | "target_update_ext" | "target_enter_exit_data" => routines::zero;
        }
    })
}

extern "C" fn is_on_device(kind: i32) -> i32 {
    const NOT_HOST: i32 = 4;
    (kind == NOT_HOST).into()
}

extern "C" fn is_on_device_by_reference(kind: &i32) -> i32 {
    is_on_device(*kind)
}

/// Says whether to run the body of `teams` once more. gcc expects every team to run the whole kernel, as
/// on a GPU. So the first to come here starts the kernel again for each team, and skips the body itself.
extern "C" fn teams(_least: u32, most: u32, limit: u32, is_first: bool) -> bool {
    let thread = Thread::current();
    match thread.team.run.kernel.filter(|_| is_first && !thread.team.league.is_forked) {
        Some(kernel) => {
            thread.request.set(Request { teams: most, threads: 0 });
            // SAFETY: all that precedes the construct in a region may run once for each team.
            unsafe { thread.fork_teams(kernel, false) };
            thread.stop_if_failed();
            false
        }
        None => {
            // gcc's programs cannot count on a GPU's many threads, so the limit asks for none.
            let icvs = &mut thread.task.borrow_mut().icvs;
            icvs.thread_limit = icvs.limited_to(limit).thread_limit;
            is_first
        }
    }
}

unsafe extern "C" fn parallel(body: Body, data: *mut c_void, threads: u32) {
    let thread = Thread::current();
    thread.request.set(Request { teams: 0, threads });
    // SAFETY: the compiler passes a region and its data.
    unsafe {
        thread.fork(Outlined {
            entry: body as usize,
            words: &[data.expose_provenance() as u64, 0, 0, 0, 0, 0],
        })
    };
    thread.stop_if_failed();
}

/// A parallel region whose threads each run `body`.
fn parallel_with(threads: u32, body: &(dyn Fn(&Thread<'_>) + Sync)) {
    unsafe extern "C" fn call(body: *mut c_void) {
        // SAFETY: it is the reference below, which outlasts the region.
        unsafe { (*body.cast::<&dyn Fn(&Thread<'_>)>())(Thread::current()) }
    }
    let mut body: &dyn Fn(&Thread<'_>) = body;
    // SAFETY: the function takes that data.
    unsafe { parallel(call, (&raw mut body).cast(), threads) }
}

/// A `target` construct inside a kernel runs where it is.
unsafe extern "C" fn target(device: i32, body: Body, items: usize, addresses: *mut c_void) {
    const HOST: i32 = -2;
    if device == HOST && items > 0 {
        Thread::current().fail(format_args!("`device(ancestor: 1)` is not supported"));
    }
    // SAFETY: the compiler passes a region and its items' addresses.
    unsafe { body(addresses) }
}

/// libomp's number for a kind of construct. gcc has a bit for each, in the same order.
fn cancelled_kind(bit: u32) -> i32 {
    bit.trailing_zeros() as i32 + 1
}

extern "C" fn cancellation_point(which: u32) -> i32 {
    barrier::cancellation_point(null(), 0, cancelled_kind(which))
}

extern "C" fn cancel(which: u32, cancels: bool) -> i32 {
    if cancels {
        barrier::cancel(null(), 0, cancelled_kind(which))
    } else {
        cancellation_point(which)
    }
}

/// Null for the thread that is to run the `single`, and for the others what that then passes on.
extern "C" fn begin_broadcast() -> usize {
    if barrier::single(null(), 0) != 0 {
        return 0;
    }
    Thread::current().barrier();
    Thread::current().team.rare().broadcast.load(Relaxed)
}

extern "C" fn end_broadcast(data: usize) {
    Thread::current().team.rare().broadcast.store(data, Relaxed);
    Thread::current().barrier();
}

/// That of `critical` with no name, and that of updates which have no atomic instruction.
static LOCKS: [Lock; 2] = [const { Lock(AtomicU32::new(0)) }; _];

extern "C" fn acquire<const WHICH: usize>() {
    locks::set(&LOCKS[WHICH]);
}

extern "C" fn release<const WHICH: usize>() {
    locks::unset(&LOCKS[WHICH]);
}
