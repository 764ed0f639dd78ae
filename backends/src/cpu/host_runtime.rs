//! Kernels that use the host's OpenMP runtime: those of a library that gcc has built, and those that call a
//! threaded library.
//!
//! That runtime keeps its state for each system thread. So such a kernel runs on a worker if its
//! caller is in a team or a task, or if the device has settings of its own.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

use davit_engine::HostAddr;
use libloading::os::unix::{Library, RTLD_LAZY};

use super::image::{find, stem};
use crate::cpu::TeamSetting;

/// Libraries whose own functions start no team.
const RUNTIMES: [&str; 5] = ["libomp", "libiomp5", "libgomp", "libomptarget", "libdavit"];

type Query = unsafe extern "C" fn() -> i32;
type Set = unsafe extern "C" fn(i32);

/// The routines of one OpenMP runtime, which stays loaded as long as the image that needs it.
#[derive(Clone, Copy)]
pub(super) struct HostRuntime {
    level: Query,
    in_explicit_task: Option<Query>,
    set_threads: Set,
    set_dynamic: Set,
    set_levels: Set,
    set_schedule: unsafe extern "C" fn(u32, i32),
}

/// A library that is loaded already, unless it is one of the [`RUNTIMES`].
fn other_library(path: &[u8]) -> Option<Library> {
    let name = String::from_utf8_lossy(path.rsplit(|&byte| byte == b'/').next()?);
    let path = Some(OsStr::from_bytes(path)).filter(|_| !RUNTIMES.contains(&stem(&name)))?;
    // SAFETY: with this flag no code is run.
    unsafe { Library::open(Some(path), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
}

impl HostRuntime {
    /// The one that `library` is linked with.
    pub fn of(library: &Library) -> Option<Self> {
        /// # Safety
        /// `T` is the type of a pointer to that function.
        unsafe fn cast<T>(addr: Option<HostAddr>) -> Option<T> {
            // SAFETY: the type is that of a pointer to the function that was looked up.
            addr.map(|addr| unsafe { std::mem::transmute_copy(&addr.as_ptr::<()>()) })
        }
        // SAFETY: these are the signatures in the specification.
        unsafe {
            Some(Self {
                level: cast(find(library, "omp_get_level"))?,
                in_explicit_task: cast(find(library, "omp_in_explicit_task")),
                set_threads: cast(find(library, "omp_set_num_threads"))?,
                set_dynamic: cast(find(library, "omp_set_dynamic"))?,
                set_levels: cast(find(library, "omp_set_max_active_levels"))?,
                set_schedule: cast(find(library, "omp_set_schedule"))?,
            })
        }
    }

    /// The one behind any library that an image calls. clang links an image with all of its program's
    /// libraries, so those that it only `needs` do not count.
    pub fn behind<'a>(
        image: &Library,
        mut needs: impl Iterator<Item = &'a str>,
        mut imports: impl Iterator<Item = &'a str>,
    ) -> Option<Self> {
        let of_path = |path: &[u8]| Self::of(&other_library(path)?);
        needs.find_map(|name| of_path(name.as_bytes()))?;
        imports.find_map(|name| {
            // SAFETY: `dladdr` takes any address, and on success fills in a terminated path.
            unsafe {
                let mut info = std::mem::zeroed();
                let is_known = libc::dladdr(find(image, name)?.as_ptr(), &mut info) != 0;
                is_known.then(|| of_path(CStr::from_ptr(info.dli_fname).to_bytes()))?
            }
        })
    }

    /// Whether the calling thread is in one of its teams or tasks.
    pub fn encloses_caller(&self) -> bool {
        // SAFETY: any thread may call them, until the runtime's destructor runs.
        let ask = || unsafe {
            (self.level)() > 0 || self.in_explicit_task.is_some_and(|query| query() != 0)
        };
        davit_engine::backend::threads::unless_exiting(ask).unwrap_or(false)
    }

    /// Gives the calling thread one of the device's settings.
    pub fn apply(&self, setting: TeamSetting) {
        // SAFETY: any thread may call them.
        unsafe {
            match setting {
                TeamSetting::Threads(count) => (self.set_threads)(count),
                TeamSetting::Dynamic(yes) => (self.set_dynamic)(yes.into()),
                TeamSetting::Nested(yes) => (self.set_levels)(if yes { 255 } else { 1 }),
                TeamSetting::Schedule(kind, chunk) => (self.set_schedule)(kind, chunk),
            }
        }
    }
}
