//! The one boundary between C and the engine, which no panic crosses.
//!
//! It turns a panic, or a call in a stranded child, into an error. Each interface then has a policy for
//! errors: the native API and CUDA's return a code, a construct ends the program, and a routine that
//! has no way to explain itself prints the error.

use std::panic::{AssertUnwindSafe, catch_unwind};

use davit_common::say;
use davit_engine::backend::{fork, threads};
use davit_engine::{Error, Result};

/// Calls `body` with the thread marked as inside a call, and gives any error to `on_failure`.
#[inline(always)]
pub fn boundary<T>(on_failure: impl FnOnce(Error) -> T, body: impl FnOnce() -> Result<T>) -> T {
    if fork::is_stranded() {
        return on_failure(fork::stranded());
    }
    let inside = threads::enter();
    let outcome = catch_unwind(AssertUnwindSafe(body));
    drop(inside);
    match outcome {
        Ok(Ok(value)) => value,
        Ok(Err(error)) => on_failure(error),
        Err(_) => on_failure(Error::system("go on", "Davit has a bug, which is printed above")),
    }
}

/// The boundary, with the policy of printing the error and returning `failure`.
#[inline]
pub fn or_report<T>(routine: &str, failure: T, body: impl FnOnce() -> Result<T>) -> T {
    let report = |error| {
        say(format_args!("error: {routine}: {error}"));
        failure
    };
    boundary(report, body)
}
