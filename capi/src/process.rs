//! The one runtime that all the interfaces share, and how it speaks to the user.

use std::ffi::{CStr, OsStr, c_void};
use std::fmt::Display;
use std::ops::{Deref, DerefMut};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock};

use davit_backends::Settings;
pub use davit_backends::{printable, say};
use davit_engine::{Error, Program, Registry, Result, Runtime, Workers, host_heap, threads};

use crate::diagnostics;
use crate::thread_sanitizer::ThreadSanitizer;

#[global_allocator]
static HEAP: host_heap::WithReserve = host_heap::WithReserve;

/// Programs register before `main`, when no driver may be called. They wait here for the runtime,
/// whose devices depend on them.
pub static REGISTRY: LazyLock<Arc<Registry>> = LazyLock::new(Arc::default);
/// The installed tree that this library is in, by whatever link it was loaded.
static PREFIX: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let library = path_of_object_at(start as *const c_void)?.canonicalize().ok()?;
    Some(library.ancestors().nth(2)?.into())
});
static RUNTIME: OnceLock<Runtime> = OnceLock::new();

/// The process's runtime. It is never dropped, so offloading works until the process ends.
#[inline]
pub fn runtime() -> Result<&'static Runtime> {
    #[cold]
    fn first() -> Result<&'static Runtime> {
        threads::inside(|| threads::with_room(start))
    }
    RUNTIME.get().map_or_else(first, Ok)
}

/// At load time, so that no fork can come before it.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn constructor() {
        // SAFETY: the handler only reads and writes atomics, and the library is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(threads::note_fork)) };
        crate::openmp::create_key();
        // `exit` runs no key's destructor, so this one tells of a `pthread_exit` in `main`.
        extern "C" fn after_main(_: *mut c_void) {
            threads::inside(Workers::retire_promptly);
        }
        if rustix::thread::gettid() == rustix::process::getpid()
            && let Some(hook) = threads::ExitHook::new(after_main)
        {
            hook.arm();
        }
    }
    constructor
};

fn start() -> Result<&'static Runtime> {
    // Made outside the lock, because loading a driver takes the system loader's.
    let made = Settings::from_env().and_then(|mut settings| {
        let start_tools = diagnostics::prepare(&mut settings)?;
        settings.libomptarget = Some(c"libdavit.so");
        settings.prefix = PREFIX.clone();
        Ok((settings.runtime_for(Arc::clone(&REGISTRY))?, start_tools))
    });
    let (runtime, start_tools) = made.map_err(|error| Error::invalid(error.to_string()))?;
    let thread_sanitizer = ThreadSanitizer::find();
    static STARTING: Mutex<()> = Mutex::new(());
    let _starting = lock(&STARTING);
    if RUNTIME.get().is_none() {
        thread_sanitizer.map_or(Ok(()), |it| it.start(&runtime))?;
        start_tools(&runtime)?;
    }
    Ok(RUNTIME.get_or_init(|| runtime))
}

/// Adds a program to the registry.
///
/// # Safety
/// Its images are part of the program that is running.
pub unsafe fn register(program: &Arc<Program>) {
    if program.has_image(davit_backends::cuda::is_for_nvidia) {
        crate::driver_shutdown::postpone();
    }
    // SAFETY: the process has chosen to run that code.
    unsafe { REGISTRY.add(program) };
}

/// Takes a program out of the registry, and off every device.
///
/// # Safety
/// Nothing is using its kernels or globals.
pub unsafe fn unregister(program: &Arc<Program>) {
    REGISTRY.remove(program);
    // SAFETY: the caller's contract. A runtime that starts later will not find it.
    RUNTIME.get().inspect(|runtime| unsafe { runtime.unload(program) });
}

/// A mutex's guard, which also keeps its thread inside for the sake of a fork.
pub struct Locked<'a, T> {
    guard: MutexGuard<'a, T>,
    _inside: threads::Inside,
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

/// Locks `mutex`. No critical section here can panic halfway through a change.
pub fn lock<T>(mutex: &Mutex<T>) -> Locked<'_, T> {
    if threads::is_stranded() {
        die(threads::stranded());
    }
    let _inside = threads::enter();
    Locked { guard: davit_backends::lock(mutex), _inside }
}

/// The boundary against panics and forks, for a call that takes no lock outside a context.
#[inline(always)]
pub fn guarded_lightly<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    if threads::is_stranded() {
        return Err(threads::stranded());
    }
    catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| Err(Error::system("go on", "Davit has a bug, which is printed above")))
}

/// The same, for any call.
#[inline(always)]
pub fn guarded<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    guarded_lightly(
        #[inline(always)]
        || threads::inside(body),
    )
}

/// The boundary of a routine that [`guarded_lightly`] would do for.
#[inline(always)]
pub fn or_report_lightly<T>(routine: &str, failure: T, body: impl FnOnce() -> Result<T>) -> T {
    guarded_lightly(body).unwrap_or_else(|error| {
        say(format_args!("error: {routine}: {error}"));
        failure
    })
}

/// The boundary of any routine. It says why it failed, which its result alone cannot.
#[inline(always)]
pub fn or_report<T>(routine: &str, failure: T, body: impl FnOnce() -> Result<T>) -> T {
    or_report_lightly(routine, failure, || threads::inside(body))
}

/// Prints an error and ends the process with status 1.
///
/// The program's buffered output is written first. Its exit handlers do not run: they could
/// offload, or wait for threads that are waiting for the construct that failed.
#[cold]
pub fn die(message: impl Display) -> ! {
    say(format_args!("error: {message}"));
    diagnostics::cut_short();
    // SAFETY: the process ends here.
    unsafe {
        davit_backends::flush_without_locks();
        libc::_exit(1)
    }
}

fn path_of_object_at(addr: *const c_void) -> Option<PathBuf> {
    // SAFETY: `dladdr` takes any address, and on success fills in a terminated path.
    unsafe {
        let mut info = std::mem::zeroed();
        (libc::dladdr(addr, &mut info) != 0)
            .then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

/// The path of the loaded object that holds `addr`, for a message.
pub fn object_at(addr: *const c_void) -> Option<String> {
    path_of_object_at(addr).map(|path| printable(&path.to_string_lossy()))
}

/// Prints a line to the program's stdout, in order with what it has printed itself.
pub fn print(message: impl Display) {
    let line = std::ffi::CString::new(message.to_string()).unwrap_or_default();
    // SAFETY: the string is terminated.
    unsafe { libc::puts(line.as_ptr()) };
}

/// Whether we were called by `exit`, rather than by `dlclose`.
///
/// Objects unregister through `atexit`, which serves both. At exit their destructors, and other
/// threads, may go on offloading, so nothing may be unloaded. Only the call stack tells.
pub fn is_exiting() -> bool {
    let mut frames = [std::ptr::null_mut(); 24];
    // SAFETY: the buffer has that many elements.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) };
    let verdict = frames[..depth as usize].iter().find_map(|frame| {
        // SAFETY: `dladdr` takes any address; a return address may be just past its function.
        // On success the name is null or terminated.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            let is_named = libc::dladdr(frame.wrapping_byte_sub(1), &mut info) != 0
                && !info.dli_sname.is_null();
            match is_named.then(|| CStr::from_ptr(info.dli_sname).to_bytes())? {
                b"exit" => Some(true),
                b"dlclose" => Some(false),
                _ => None,
            }
        }
    });
    verdict == Some(true)
}
