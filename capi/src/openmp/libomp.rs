//! The interface's calls into the host OpenMP runtime.

use std::ffi::c_void;
use std::sync::OnceLock;

use davit_backends::cpu::openmp::task_block::{Record, Routine};
pub use davit_backends::libomp::find;
use davit_engine::Result;

use super::abi::{Dependence, Ident};

davit_backends::libomp_table! {
    default_device = c"omp_get_default_device": extern "C" fn() -> i32;
    level = c"omp_get_level": extern "C" fn() -> i32;
    wall_time = c"omp_get_wtime": extern "C" fn() -> f64;
    in_explicit_task = c"omp_in_explicit_task": extern "C" fn() -> i32;
    in_final = c"omp_in_final": extern "C" fn() -> i32;
    pause = c"__kmpc_pause_resource": extern "C" fn(i32) -> i32;
    thread_number = c"__kmpc_global_thread_num": unsafe extern "C" fn(*const Ident) -> i32;
    async_handle = c"__kmpc_omp_get_target_async_handle_ptr": unsafe extern "C" fn(i32) -> *mut c_void;
    set_thread_limit = c"__kmpc_set_thread_limit": unsafe extern "C" fn(*const Ident, i32, i32);
    new_task = c"__kmpc_omp_task_alloc":
        unsafe extern "C" fn(*const Ident, i32, i32, usize, usize, Routine) -> *mut Record;
    new_target_task = c"__kmpc_omp_target_task_alloc":
        unsafe extern "C" fn(*const Ident, i32, i32, usize, usize, Routine, i64) -> *mut Record;
    detach = c"__kmpc_task_allow_completion_event":
        unsafe extern "C" fn(*const Ident, i32, *mut Record) -> *mut c_void;
    fulfil = c"omp_fulfill_event": unsafe extern "C" fn(*mut c_void);
    start = c"__kmpc_omp_task": unsafe extern "C" fn(*const Ident, i32, *mut Record) -> i32;
    start_with_dependences = c"__kmpc_omp_task_with_deps":
        unsafe extern "C" fn(*const Ident, i32, *mut Record, i32, *mut Dependence, i32, *mut Dependence) -> i32;
    begin_undeferred = c"__kmpc_omp_task_begin_if0": unsafe extern "C" fn(*const Ident, i32, *mut Record);
    end_undeferred = c"__kmpc_omp_task_complete_if0": unsafe extern "C" fn(*const Ident, i32, *mut Record);
    begin_group = c"__kmpc_taskgroup": unsafe extern "C" fn(*const Ident, i32);
    end_group = c"__kmpc_end_taskgroup": unsafe extern "C" fn(*const Ident, i32);
    wait_for_children = c"__kmpc_omp_taskwait": unsafe extern "C" fn(*const Ident, i32) -> i32;
    wait_for_dependences = c"__kmpc_omp_wait_deps":
        unsafe extern "C" fn(*const Ident, i32, i32, *mut Dependence, i32, *mut Dependence);
    wait_for_dependences_51 = c"__kmpc_omp_taskwait_deps_51":
        unsafe extern "C" fn(*const Ident, i32, i32, *mut Dependence, i32, *mut Dependence, i32);
}

/// `None` while the process has no libomp.
#[inline]
pub fn libomp() -> Option<&'static Libomp> {
    Libomp::get()
}

/// What the routines need of another host runtime. Its programs reach them if they link this library.
pub struct OtherRuntime {
    pub is_loaded: fn() -> bool,
    /// Whether its constructs use our devices.
    pub offers_devices: fn() -> Result<bool>,
    /// Waits for the tasks that so many of its depend objects name.
    pub await_objects: unsafe fn(i32, *const [usize; 2]),
}

pub static OTHER_RUNTIME: OnceLock<OtherRuntime> = OnceLock::new();

/// `None` unless the process has that one, and no libomp.
pub fn other_runtime() -> Option<&'static OtherRuntime> {
    OTHER_RUNTIME.get().filter(|other| libomp().is_none() && (other.is_loaded)())
}
