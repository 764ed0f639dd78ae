//! A device's own OpenMP settings. OpenMP keeps such things for each thread, so once a device has any,
//! its kernels run on its workers, and each is set up first.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use davit_engine::backend::{TeamSetting, TeamSettings};
use davit_engine::{Cause, HostAddr, Result, Workers};
use libloading::os::unix::{Library, RTLD_NOW};

use crate::lock;

type Get = unsafe extern "C" fn() -> i32;
type Set = unsafe extern "C" fn(i32);

/// One OpenMP runtime's routines.
#[derive(Clone, Copy)]
pub(super) struct Routines {
    get: [Get; 3],
    set: [Set; 3],
    get_schedule: unsafe extern "C" fn(&mut u32, &mut i32),
    set_schedule: unsafe extern "C" fn(u32, i32),
}

#[derive(Default)]
pub(super) struct Choices {
    /// No two are of one kind.
    made: Mutex<Vec<TeamSetting>>,
    /// Written under the mutex. A later kernel has been ordered after that.
    has_any: AtomicBool,
}

impl Routines {
    /// # Safety
    /// `resolve` finds OpenMP's routines, in a library that is never unloaded.
    pub unsafe fn new(resolve: impl Fn(&str) -> Option<HostAddr>) -> Option<Self> {
        /// # Safety
        /// `T` is the type of a pointer to that function.
        unsafe fn cast<T>(addr: Option<HostAddr>) -> Option<T> {
            // SAFETY: the caller's contract.
            addr.map(|addr| unsafe { std::mem::transmute_copy(&addr.as_ptr::<()>()) })
        }
        let find = |name| resolve(&format!("omp_{name}"));
        // SAFETY: the caller's contract, and these are the signatures in the specification.
        unsafe {
            Some(Self {
                get: [
                    cast(find("get_max_threads"))?,
                    cast(find("get_dynamic"))?,
                    cast(find("get_max_active_levels"))?,
                ],
                set: [
                    cast(find("set_num_threads"))?,
                    cast(find("set_dynamic"))?,
                    cast(find("set_max_active_levels"))?,
                ],
                get_schedule: cast(find("get_schedule"))?,
                set_schedule: cast(find("set_schedule"))?,
            })
        }
    }

    /// Those of the process's runtime. If it has none, one is loaded for good.
    fn of_process() -> Option<Self> {
        let open = |name, flags| {
            // SAFETY: an OpenMP runtime is sound to load.
            unsafe { Library::open(Some(name), RTLD_NOW | flags) }.ok()
        };
        let attempts = [libc::RTLD_NOLOAD, 0]
            .into_iter()
            .flat_map(|flags| ["libomp.so.5", "libgomp.so.1"].map(|name| (name, flags)));
        let mut libraries = [Library::this()]
            .into_iter()
            .chain(attempts.filter_map(|(name, flags)| open(name, flags)));
        libraries.find_map(|library| {
            // SAFETY: the library stays.
            let routines = unsafe { Self::new(|name| super::image::find(&library, name)) };
            library.into_raw();
            routines
        })
    }
}

impl Choices {
    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// Gives them to the calling thread.
    pub fn apply(&self, Routines { set: [threads, dynamic, levels], set_schedule, .. }: &Routines) {
        // SAFETY: any thread may call them.
        lock(&self.made).iter().for_each(|choice| unsafe {
            match *choice {
                TeamSetting::Threads(count) => threads(count),
                TeamSetting::Dynamic(yes) => dynamic(yes.into()),
                TeamSetting::Nested(yes) => levels(if yes { 255 } else { 1 }),
                TeamSetting::Schedule(kind, chunk) => set_schedule(kind, chunk),
            }
        });
    }

    pub fn change(&self, change: Option<TeamSetting>, workers: &Workers) -> Result<TeamSettings> {
        let missing = || Cause::Unsupported("there is no OpenMP runtime, libomp or libgomp".into());
        let routines = Routines::of_process().ok_or_else(missing)?;
        if let Some(change) = change {
            let mut made = lock(&self.made);
            made.retain(|old| std::mem::discriminant(old) != std::mem::discriminant(&change));
            made.push(change);
            self.has_any.store(true, Relaxed);
        }
        let (mut answers, mut schedule) = ([0; 3], (0, 0));
        // SAFETY: any thread may call them.
        workers.run(&mut || unsafe {
            self.apply(&routines);
            answers = routines.get.map(|get| get());
            (routines.get_schedule)(&mut schedule.0, &mut schedule.1);
        })?;
        let [threads, dynamic, levels] = answers;
        Ok(TeamSettings { threads, is_dynamic: dynamic != 0, is_nested: levels > 1, schedule })
    }
}
