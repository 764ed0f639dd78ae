//! Access to what each thread records, by that thread and by one that reports, perhaps in a signal's
//! handler.

use std::time::Duration;

use davit_engine::tool::Biased;

/// Calls `body` on a value of the thread's own, once no visitor has it. In a forked child a visitor
/// would never leave, and nothing is recorded there anyway.
///
/// # Safety
/// The value is part of the calling thread's own, and `body` does not come back to it.
#[inline]
pub unsafe fn as_owner<T>(value: &Biased<T>, mut body: impl FnMut(&mut T)) {
    // SAFETY: only this thread uses the value as its owner, and it does not re-enter.
    while unsafe { value.try_own(|it| body(it)) }.is_none() && crate::is_running() {
        std::thread::yield_now();
    }
}

/// Calls `body` on any thread's value, if it can be had.
pub fn as_visitor<T, R>(value: &Biased<T>, mut body: impl FnMut(&mut T) -> R) -> Option<R> {
    let refused =
        |error: &_| crate::say(format_args!("warning: a thread's events are lost: {error}"));
    retry(|| value.try_visit(&mut body).transpose())?.inspect_err(refused).ok()
}

/// Whether somebody is in the middle of changing the value.
pub fn is_in_use<T>(value: &Biased<T>) -> bool {
    matches!(value.try_visit(|_| ()), Ok(None))
}

/// Repeats an attempt to take a lock, but not for ever: a signal may have interrupted its holder.
pub fn retry<R>(mut attempt: impl FnMut() -> Option<R>) -> Option<R> {
    (0..500).find_map(|_| {
        attempt().or_else(|| {
            std::thread::sleep(Duration::from_millis(1));
            None
        })
    })
}
