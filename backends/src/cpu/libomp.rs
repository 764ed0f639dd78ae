//! The device's calls into libomp.

use std::ffi::{CStr, c_char, c_void};

/// libomp's `ident_t`, which says where a construct is.
pub type Location = *const c_void;

#[repr(C)]
struct Ident([i32; 4], *const c_char);

const SOURCE: &CStr = c";unknown;unknown;0;0;;";
pub const NOWHERE: Location = std::ptr::from_ref(&Ident([0, 2, 0, 0], SOURCE.as_ptr())).cast();

type Query = unsafe extern "C" fn() -> i32;
type Task = unsafe extern "C" fn(*mut i32, *mut i32, *const c_void);

crate::libomp_table! {
    thread = c"omp_get_thread_num": Query;
    threads = c"omp_get_num_threads": Query;
    most_threads = c"omp_get_max_threads": Query;
    team = c"omp_get_team_num": Query;
    teams = c"omp_get_num_teams": Query;
    most_teams = c"omp_get_max_teams": Query;
    thread_number = c"__kmpc_global_thread_num": unsafe extern "C" fn(Location) -> i32;
    push_threads = c"__kmpc_push_num_threads": unsafe extern "C" fn(Location, i32, i32);
    push_binding = c"__kmpc_push_proc_bind": unsafe extern "C" fn(Location, i32, i32);
    push_teams = c"__kmpc_push_num_teams": unsafe extern "C" fn(Location, i32, i32, i32);
    fork = c"__kmpc_fork_call": unsafe extern "C" fn(Location, i32, Task, ...);
    fork_teams = c"__kmpc_fork_teams": unsafe extern "C" fn(Location, i32, Task, ...);
    new_task = c"__kmpc_omp_task_alloc": unsafe extern "C" fn(Location, i32, i32, usize, usize, usize) -> *mut c_void;
    enter_task = c"__kmpc_omp_task_begin_if0": unsafe extern "C" fn(Location, i32, *mut c_void);
    leave_task = c"__kmpc_omp_task_complete_if0": unsafe extern "C" fn(Location, i32, *mut c_void);
    limit_threads = c"__kmpc_set_thread_limit": unsafe extern "C" fn(Location, i32, i32);
    barrier = c"__kmpc_barrier": unsafe extern "C" fn(Location, i32);
    enter_critical = c"__kmpc_critical": unsafe extern "C" fn(Location, i32, *mut c_void);
    leave_critical = c"__kmpc_end_critical": unsafe extern "C" fn(Location, i32, *mut c_void);
}

/// For an image of flang's, which has loaded it.
pub fn libomp() -> &'static Libomp {
    Libomp::get().expect("flang's kernels are linked with LLVM's libomp")
}

/// Runs a target region that has no teams under its `thread_limit`.
///
/// The compiler sets that limit on the host's task, which a kernel does not run in. libomp cannot
/// take one off again, so the kernel gets a task of its own.
#[cold]
pub fn with_thread_limit(limit: u32, kernel: impl FnOnce()) {
    const TIED: i32 = 1;
    const TASK_BYTES: usize = 5 * size_of::<usize>();
    let Some(libomp) = Libomp::get() else { return kernel() };
    super::handover::gate();
    // SAFETY: these are libomp's calls for an undeferred task, which needs no entry.
    unsafe {
        let thread = (libomp.thread_number)(NOWHERE);
        let task = (libomp.new_task)(NOWHERE, thread, TIED, TASK_BYTES, 0, 0);
        (libomp.enter_task)(NOWHERE, thread, task);
        (libomp.limit_threads)(NOWHERE, thread, limit.try_into().unwrap_or(i32::MAX));
        kernel();
        (libomp.leave_task)(NOWHERE, thread, task);
    }
}
