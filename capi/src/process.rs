//! The one runtime that all the interfaces share, and how it speaks to the user.

use std::fmt::Display;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use davit_backends::Settings;
use davit_engine::{Error, Result, Runtime};

/// The process's runtime. It is never dropped, so offloading works until the process ends.
#[inline]
pub fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();
    RUNTIME.get_or_init(start).as_ref().map_err(Error::clone)
}

#[cold]
fn start() -> Result<Runtime> {
    let runtime = Settings::from_env().and_then(|mut settings| {
        settings.config.describe = crate::openmp::describe_label;
        settings.libomptarget = Some(c"libdavit.so");
        settings.runtime()
    });
    runtime.map_err(|error| Error::invalid(error.to_string()))
}

/// The panic boundary.
#[inline(always)]
pub fn guarded<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| Err(Error::system("go on", "Davit has a bug, which is printed above")))
}

/// Prints one line to stderr, in one write so that threads do not interleave.
#[cold]
pub fn say(message: impl Display) {
    // There is nowhere to report that stderr is closed.
    let _ = std::io::stderr().write_all(format!("davit: {message}\n").as_bytes());
}

/// Prints an error and ends the process with status 1.
///
/// The program's buffered output is written first. Its exit handlers do not run: they could
/// offload, or wait for threads that are waiting for the construct that failed.
#[cold]
pub fn die(message: impl Display) -> ! {
    unsafe extern "C" {
        fn fcloseall() -> i32;
    }
    say(format_args!("error: {message}"));
    // SAFETY: glibc's `fcloseall` flushes as `exit` does, without waiting for a stream's lock.
    unsafe {
        fcloseall();
        libc::_exit(1)
    }
}

/// Prints a line to the program's stdout, in order with what it has printed itself.
pub fn print(message: impl Display) {
    let line = std::ffi::CString::new(message.to_string()).unwrap_or_default();
    // SAFETY: the string is terminated.
    unsafe { libc::puts(line.as_ptr()) };
}
