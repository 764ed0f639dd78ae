//! The calls into the host OpenMP runtime. They are found at run time, so that the library
//! loads without one.

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;

use super::abi::{Dependence, Ident};

/// The start of libomp's record of a task.
#[repr(C)]
pub struct Task {
    pub shareds: *mut c_void,
    _rest: [usize; 4],
}

pub type TaskEntry = unsafe extern "C" fn(i32, *mut Task) -> i32;

pub fn find(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the strings are terminated, and `RTLD_NOLOAD` runs no code. The handle is kept,
    // so that the addresses stay valid.
    unsafe {
        // If a plug-in brought libomp in privately, the default scope does not have it.
        let private = libc::dlopen(c"libomp.so.5".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        [libc::RTLD_DEFAULT, private]
            .into_iter()
            .map(|scope| libc::dlsym(scope, name.as_ptr()))
            .find(|addr| !addr.is_null())
    }
}

macro_rules! entries {
    ($($field:ident = $name:literal: $type:ty;)*) => {
        pub struct Libomp {
            $(pub $field: $type,)*
        }

        #[cold]
        fn resolve() -> Option<Libomp> {
            davit_engine::threads::enrol();
            // SAFETY: these are the signatures that libomp gives those names.
            unsafe { Some(Libomp { $($field: std::mem::transmute::<*mut c_void, $type>(find($name)?),)* }) }
        }
    };
}

entries! {
    default_device = c"omp_get_default_device": extern "C" fn() -> i32;
    team_size = c"omp_get_num_threads": extern "C" fn() -> i32;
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
    wait_for_dependences = c"__kmpc_omp_wait_deps":
        unsafe extern "C" fn(*const Ident, i32, i32, *mut Dependence, i32, *mut Dependence);
}

/// `None` while the process has no libomp.
#[inline(always)]
pub fn libomp() -> Option<&'static Libomp> {
    static FOUND: OnceLock<Libomp> = OnceLock::new();
    davit_engine::threads::yield_to_exit();
    // Resolved outside the cell, because that takes the system loader's lock.
    FOUND.get().or_else(|| resolve().map(|found| FOUND.get_or_init(|| found)))
}
