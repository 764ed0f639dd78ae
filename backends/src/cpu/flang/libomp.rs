//! The calls into libomp, which every image of flang's needs and has therefore loaded.

use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;

use libloading::os::unix::Library;

/// libomp's `ident_t`, which says where a construct is.
pub type Location = *const c_void;

#[repr(C)]
struct Ident([i32; 4], *const c_char);

const SOURCE: &CStr = c";unknown;unknown;0;0;;";
pub const NOWHERE: Location = std::ptr::from_ref(&Ident([0, 2, 0, 0], SOURCE.as_ptr())).cast();

type Query = unsafe extern "C" fn() -> i32;
type Task = unsafe extern "C" fn(*mut i32, *mut i32, *const c_void);

macro_rules! entries {
    ($($field:ident = $name:literal: $type:ty;)*) => {
        pub struct Libomp {
            $(pub $field: $type,)*
        }

        fn resolve() -> Result<Libomp, libloading::Error> {
            // SAFETY: it is loaded already and stays so, and these are its signatures.
            unsafe {
                let library = std::mem::ManuallyDrop::new(Library::new("libomp.so.5")?);
                Ok(Libomp { $($field: *library.get($name)?,)* })
            }
        }
    };
}

entries! {
    thread = "omp_get_thread_num": Query;
    threads = "omp_get_num_threads": Query;
    most_threads = "omp_get_max_threads": Query;
    team = "omp_get_team_num": Query;
    teams = "omp_get_num_teams": Query;
    most_teams = "omp_get_max_teams": Query;
    thread_number = "__kmpc_global_thread_num": unsafe extern "C" fn(Location) -> i32;
    push_threads = "__kmpc_push_num_threads": unsafe extern "C" fn(Location, i32, i32);
    push_binding = "__kmpc_push_proc_bind": unsafe extern "C" fn(Location, i32, i32);
    push_teams = "__kmpc_push_num_teams": unsafe extern "C" fn(Location, i32, i32, i32);
    fork = "__kmpc_fork_call": unsafe extern "C" fn(Location, i32, Task, ...);
    fork_teams = "__kmpc_fork_teams": unsafe extern "C" fn(Location, i32, Task, ...);
    barrier = "__kmpc_barrier": unsafe extern "C" fn(Location, i32);
    enter_critical = "__kmpc_critical": unsafe extern "C" fn(Location, i32, *mut c_void);
    leave_critical = "__kmpc_end_critical": unsafe extern "C" fn(Location, i32, *mut c_void);
}

pub fn libomp() -> &'static Libomp {
    static FOUND: LazyLock<Libomp> =
        LazyLock::new(|| resolve().expect("flang's kernels are linked with LLVM's libomp"));
    &FOUND
}
