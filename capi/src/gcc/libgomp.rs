//! The interface's calls into libgomp, which stays the host's runtime.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use davit_engine::{Error, Result};

/// The host's number in a construct.
pub const HOST: i32 = -2;

/// A region, which takes the array of its arguments.
pub type Region = unsafe extern "C" fn(*const usize);
/// A construct's `depend` clauses, or null.
pub type Depend = *const usize;

type Target = unsafe extern "C" fn(
    i32,
    Region,
    usize,
    *const usize,
    *const usize,
    *const u16,
    u32,
    Depend,
    *const usize,
);
type Task = unsafe extern "C" fn(
    unsafe extern "C" fn(*mut c_void),
    *mut c_void,
    usize,
    usize,
    usize,
    bool,
    u32,
    Depend,
    i32,
    usize,
);

pub struct Libgomp {
    pub device_count: extern "C" fn() -> i32,
    pub default_device: extern "C" fn() -> i32,
    pub set_default_device: extern "C" fn(i32),
    /// Unregisters one of OpenACC's callbacks, or registers it.
    pub change_tools: [unsafe extern "C" fn(i32, usize, i32); 2],
    pub tell_tools: unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_void),
    pub property_text: extern "C" fn(i32, i32, i32) -> *const c_char,
    pub target: Target,
    pub task: Task,
    pub wait_for_dependences: unsafe extern "C" fn(Depend),
    /// Whether a region gets null for a pointer to what is not mapped, as in OpenMP 5.0 and until gcc 14.
    pub nullifies: bool,
}

/// libgomp's own function of that name.
pub fn find(name: &CStr, version: &CStr) -> Result<*mut c_void> {
    // SAFETY: the strings are terminated, and `RTLD_NOLOAD` runs no code. The handle is kept, so that the
    // address stays valid.
    let addr = unsafe {
        let library = libc::dlopen(c"libgomp.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlvsym(
            if library.is_null() { libc::RTLD_NEXT } else { library },
            name.as_ptr(),
            version.as_ptr(),
        )
    };
    if addr.is_null() {
        Err(Error::invalid(format!("the program's libgomp has no {}", name.to_string_lossy())))
    } else {
        Ok(addr)
    }
}

#[inline]
pub fn libgomp() -> Result<&'static Libgomp> {
    static FOUND: OnceLock<Libgomp> = OnceLock::new();
    #[cold]
    #[allow(clippy::missing_transmute_annotations, reason = "the fields have the types")]
    fn resolve() -> Result<&'static Libgomp> {
        use std::mem::transmute;
        // SAFETY: each field has the type of libgomp's function of that name.
        let found = unsafe {
            Libgomp {
                device_count: transmute(find(c"omp_get_num_devices", c"OMP_4.0")?),
                default_device: transmute(find(c"omp_get_default_device", c"OMP_4.0")?),
                set_default_device: transmute(find(c"omp_set_default_device", c"OMP_4.0")?),
                change_tools: transmute([
                    find(c"acc_prof_unregister", c"OACC_2.5.1")?,
                    find(c"acc_prof_register", c"OACC_2.5.1")?,
                ]),
                tell_tools: transmute(find(
                    c"GOMP_PLUGIN_goacc_profiling_dispatch",
                    c"GOMP_PLUGIN_1.3",
                )?),
                property_text: transmute(find(c"acc_get_property_string", c"OACC_2.6")?),
                target: transmute(find(c"GOMP_target_ext", c"GOMP_4.5")?),
                task: transmute(find(c"GOMP_task", c"GOMP_2.0")?),
                wait_for_dependences: transmute(find(c"GOMP_taskwait_depend", c"GOMP_5.0")?),
                nullifies: find(c"GOMP_target_map_indirect_ptr", c"GOMP_5.1.2").is_err(),
            }
        };
        // Resolved outside the cell, because that takes the system loader's lock.
        Ok(FOUND.get_or_init(|| found))
    }
    FOUND.get().map_or_else(resolve, Ok)
}
