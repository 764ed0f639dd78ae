//! The source line of a construct, for messages and tools.

use std::ffi::CStr;

use davit_common::printable;
use davit_engine::Result;
use davit_engine::interface::Operation;
use davit_engine::tool::Site;
use davit_tools::{Memo, sites};

use super::abi::Ident;
use crate::boundary::boundary;
use crate::labels::{DECLARED, split};
use crate::process::die;

/// The file, function and line of a construct. `None` if it has no text, and `Some(None)` if that
/// says nothing.
///
/// # Safety
/// `location` is null or valid.
unsafe fn read(location: *const Ident) -> Option<Option<Site>> {
    // SAFETY: the location is null or the compiler's, with a terminated string.
    let source =
        unsafe { CStr::from_ptr(location.as_ref().filter(|at| !at.source.is_null())?.source) };
    Some(split(&source.to_string_lossy(), true).map(|(file, function, line)| Site {
        // flang gives the right line, in this file.
        file: match (file == "FIRModule").then(sites::caller).filter(|it| it.line > 0) {
            Some(caller) => caller.file.clone(),
            None => printable(file),
        },
        line: line.parse().unwrap_or(0),
        function: printable(function),
        code: 0,
    }))
}

/// A message, after `main.c:12: in step: `, or after how to get that if it has no line itself.
///
/// # Safety
/// `location` is null or valid.
#[cold]
unsafe fn locate(location: *const Ident, message: String) -> String {
    // SAFETY: the location is null or the compiler's, with a terminated string.
    match unsafe { read(location) } {
        Some(Some(site)) => format!("{site}: in {}: {message}", site.function),
        Some(None) if !message.contains(DECLARED) => {
            format!("(compile with -g1 for names and lines) {message}")
        }
        _ => message,
    }
}

/// Where a construct is, for tools. Without a line from the compiler, the call stack has to tell.
///
/// # Safety
/// `location` is null or valid.
#[inline]
pub unsafe fn site(location: *const Ident, operation: Option<&Operation>) -> &'static Site {
    static STATED: Memo<Option<Site>> = Memo::new();
    static LAUNCHES: Memo<&Site> = Memo::new();
    // SAFETY: the location is null or the compiler's, with a terminated string.
    let state =
        || unsafe { read(location) }?.map(|it| Site { file: sites::shorten(&it.file), ..it });
    match (STATED.get(location.addr(), state), operation) {
        (Some(site), _) => site,
        (_, Some(Operation::Launch(kernel, _))) => LAUNCHES.get(kernel.0, sites::caller),
        _ => sites::caller(),
    }
}

/// The boundary of a call that cannot report failure, and that the program cannot go on without.
///
/// # Safety
/// `location` is null or valid.
#[inline(always)]
pub unsafe fn or_die<T>(location: *const Ident, body: impl FnOnce() -> Result<T>) -> T {
    // SAFETY: the location is null or the compiler's.
    boundary(|error| die(unsafe { locate(location, error.to_string()) }), body)
}
