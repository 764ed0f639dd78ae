//! The one runtime that all the interfaces share, and how it speaks to the user.

use std::ffi::OsStr;
use std::fmt::Display;
use std::ops::{Deref, DerefMut};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock};

use davit_backends::Settings;
use davit_engine::backend::stack::with_large_stack;
use davit_engine::backend::{Program, Registry, fork, threads};
use davit_engine::interface::host_heap;
use davit_engine::{Error, Result, Runtime};
use davit_tools::Object;
pub use davit_tools::die;

use crate::diagnostics;
use crate::thread_sanitizer::ThreadSanitizer;

#[global_allocator]
static HEAP: host_heap::WithReserve = host_heap::WithReserve;

/// Programs register before `main`, when no driver may be called. They wait here for the runtime,
/// whose devices depend on them.
pub static REGISTRY: LazyLock<Arc<Registry>> = LazyLock::new(Arc::default);
/// The installed tree that this library is in, by whatever link it was loaded.
static PREFIX: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let path = Object::holding((start as *const ()).addr())?.path;
    let library = std::fs::canonicalize(OsStr::from_bytes(path.as_bytes())).ok()?;
    Some(library.ancestors().nth(2)?.into())
});
static RUNTIME: OnceLock<Runtime> = OnceLock::new();

/// The process's runtime. It is never dropped, so offloading works until the process ends.
#[inline]
pub fn runtime() -> Result<&'static Runtime> {
    #[cold]
    fn first() -> Result<&'static Runtime> {
        let _inside = threads::enter();
        with_large_stack(start)
    }
    RUNTIME.get().map_or_else(first, Ok)
}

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
    // A runtime that starts later will not find it.
    if let Some(runtime) = RUNTIME.get() {
        // SAFETY: nothing is using its kernels or globals.
        unsafe { runtime.unload(program) };
    }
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
    if fork::is_stranded() {
        die(fork::stranded());
    }
    let _inside = threads::enter();
    Locked { guard: davit_backends::lock(mutex), _inside }
}

/// Prints a line to the program's stdout, in order with what it has printed itself.
pub fn print(message: impl Display) {
    let line = std::ffi::CString::new(message.to_string()).unwrap_or_default();
    // SAFETY: the string is terminated.
    unsafe { libc::puts(line.as_ptr()) };
}
