//! Working under ThreadSanitizer, in a program that was built with it.
//!
//! It intercepts this library's calls of `malloc` and `memcpy`, but cannot see the atomics that order
//! them, and would report races. So those calls are hidden from it. A tool then shows it the copies
//! that the program has asked for, and the order of the commands on each mapping. The engine
//! announces the rest of the order.

use std::ffi::{CStr, c_void};
use std::mem::transmute;
use std::sync::{Arc, OnceLock};

use davit_common::Sanitizer;
use davit_engine::backend::race_detector::Annotations;
use davit_engine::backend::{Command, Route, Transfer, race_detector, strided};
use davit_engine::tool::{EventContext, Interests, Interval, Tool, Work};
use davit_engine::{HostAddr, Result, Runtime};
use davit_tools::{Object, interpose::Replacement};

/// The functions that touch the library's own data. None takes more than three words.
const HIDDEN: [&CStr; 11] = [
    c"malloc",
    c"calloc",
    c"realloc",
    c"posix_memalign",
    c"free",
    c"memcpy",
    c"memmove",
    c"memset",
    c"memcmp",
    c"bcmp",
    c"strlen",
];

type Function = unsafe extern "C" fn(usize, usize, usize) -> usize;
type Access = extern "C" fn(usize, usize);

/// Its runtime's functions.
#[derive(Clone, Copy)]
pub struct ThreadSanitizer {
    order: Annotations,
    begin_ignoring: extern "C" fn(),
    end_ignoring: extern "C" fn(),
    read: Access,
    write: Access,
    /// Its versions of the [`HIDDEN`] functions.
    originals: [Function; HIDDEN.len()],
}

static RUNNING: OnceLock<ThreadSanitizer> = OnceLock::new();

unsafe extern "C" fn hidden<const INDEX: usize>(a: usize, b: usize, c: usize) -> usize {
    let it = RUNNING.get().expect("it was set before any call came here");
    (it.begin_ignoring)();
    // SAFETY: the arguments are those of a call of the original, which ignores any it lacks.
    let result = unsafe { it.originals[INDEX](a, b, c) };
    (it.end_ignoring)();
    result
}

impl ThreadSanitizer {
    /// `None` unless the process has it. It takes the system loader's lock.
    pub fn find() -> Option<Self> {
        /// # Safety
        /// `T` is the type of a pointer to that function.
        unsafe fn function<T>(name: &CStr) -> Option<T> {
            // SAFETY: a function pointer is an address.
            Sanitizer::function(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
        }
        // SAFETY: those are their types in the sanitizer's interface, and see `HIDDEN`.
        unsafe {
            let order = Annotations {
                acquire: function(c"__tsan_acquire")?,
                release: function(c"__tsan_release")?,
            };
            let originals: Option<Vec<_>> = HIDDEN.into_iter().map(Sanitizer::function).collect();
            let originals: [*mut c_void; HIDDEN.len()] = originals?.try_into().ok()?;
            Some(Self {
                order,
                begin_ignoring: function(c"__tsan_ignore_thread_begin")?,
                end_ignoring: function(c"__tsan_ignore_thread_end")?,
                read: function(c"__tsan_read_range")?,
                write: function(c"__tsan_write_range")?,
                originals: originals.map(|it| transmute::<*mut c_void, Function>(it)),
            })
        }
    }

    /// Call it before the runtime is used.
    pub fn start(self, runtime: &Runtime) -> Result<()> {
        macro_rules! replacements {
            ($($index:literal)*) => {[$(Replacement {
                name: HIDDEN[$index],
                original: self.originals[$index] as usize,
                new: hidden::<$index> as Function as usize,
            }),*]};
        }
        RUNNING.get_or_init(|| self);
        race_detector::install(self.order);
        let replacements: [_; HIDDEN.len()] = replacements!(0 1 2 3 4 5 6 7 8 9 10);
        if let Some(library) = Object::holding(HostAddr::of(&RUNNING).0) {
            // SAFETY: each replacement calls its original.
            unsafe { library.rebind(&replacements) };
        }
        davit_tools::add_to_all_devices(runtime, Arc::new(self))
    }

    /// Shows it the bytes that a command reads and writes, as far as they are in this process.
    fn show_accesses(&self, context: &EventContext<'_>, command: &Command) {
        let is_device_here = context.device.properties().shares_host_memory;
        if let Some((first, axes)) = command.runs() {
            let mut show = |Transfer { route, to, from, len }| {
                if is_device_here || route == Route::ToDevice {
                    (self.read)(from, len);
                }
                if is_device_here || route == Route::ToHost {
                    (self.write)(to, len);
                }
                Ok(())
            };
            // Showing cannot fail.
            let _ = strided::for_each_run(first, axes, &mut show);
        } else if let (&Command::Fill { to, len, .. }, true) = (command, is_device_here) {
            (self.write)(to.0, len);
        }
    }
}

impl Tool for ThreadSanitizer {
    fn interests(&self) -> Interests {
        Interests::ENTRIES
    }

    fn begin(&self, context: &EventContext<'_>, work: &Work<'_>) {
        if let Work::Command(command, _, uses) = work {
            uses.iter().for_each(|it| (self.order.acquire)(it.mapping.range.begin().0));
            self.show_accesses(context, command);
        }
    }

    fn end(&self, _: &EventContext<'_>, work: &Work<'_>, _: Interval) {
        if let Work::Command(_, _, uses) = work {
            uses.iter().for_each(|it| (self.order.release)(it.mapping.range.begin().0));
        }
    }
}
