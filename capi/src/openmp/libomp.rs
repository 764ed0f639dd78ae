//! The interface's calls into the host OpenMP runtime.

use std::ffi::c_void;

pub use davit_backends::libomp::find;

use super::abi::{Dependence, Ident};

/// The start of libomp's record of a task.
#[repr(C)]
pub struct Task {
    pub shareds: *mut c_void,
    _rest: [usize; 4],
}

pub type TaskEntry = unsafe extern "C" fn(i32, *mut Task) -> i32;

davit_backends::libomp_table! {
    default_device = c"omp_get_default_device": extern "C" fn() -> i32;
    team_size = c"omp_get_num_threads": extern "C" fn() -> i32;
    level = c"omp_get_level": extern "C" fn() -> i32;
    wall_time = c"omp_get_wtime": extern "C" fn() -> f64;
    in_final = c"omp_in_final": extern "C" fn() -> i32;
    pause = c"__kmpc_pause_resource": extern "C" fn(i32) -> i32;
    thread_number = c"__kmpc_global_thread_num": unsafe extern "C" fn(*const Ident) -> i32;
    has_task_team = c"__kmpc_omp_has_task_team": unsafe extern "C" fn(i32) -> bool;
    async_handle = c"__kmpc_omp_get_target_async_handle_ptr": unsafe extern "C" fn(i32) -> *mut *mut c_void;
    new_target_task = c"__kmpc_omp_target_task_alloc":
        unsafe extern "C" fn(*const Ident, i32, i32, usize, usize, TaskEntry, i64) -> *mut Task;
    start_task = c"__kmpc_omp_task_with_deps":
        unsafe extern "C" fn(*const Ident, i32, *mut Task, i32, *mut Dependence, i32, *mut Dependence) -> i32;
    wait_for_children = c"__kmpc_omp_taskwait": unsafe extern "C" fn(*const Ident, i32) -> i32;
    wait_for_dependences = c"__kmpc_omp_wait_deps":
        unsafe extern "C" fn(*const Ident, i32, i32, *mut Dependence, i32, *mut Dependence);
}

/// `None` while the process has no libomp.
#[inline(always)]
pub fn libomp() -> Option<&'static Libomp> {
    davit_engine::threads::yield_to_exit();
    Libomp::get()
}
