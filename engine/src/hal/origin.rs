//! The place in the program that work comes from. It follows the work through a queue.

use std::cell::Cell;
use std::fmt;
use std::num::NonZero;

/// A line of the program.
#[derive(Debug, Default)]
pub struct Site {
    /// The source file, or else the object file. Empty if neither is known.
    pub file: String,
    /// Zero if it is not known.
    pub line: u32,
    /// Empty if it is not known.
    pub function: String,
    /// The address that a call from there returns to, or zero.
    pub code: usize,
}

impl Site {
    /// One of which nothing is known.
    pub fn unknown() -> &'static Self {
        static UNKNOWN: Site =
            Site { file: String::new(), line: 0, function: String::new(), code: 0 };
        &UNKNOWN
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 if self.file.is_empty() => f.write_str("an unknown line"),
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}

/// One submission of work that runs later. Both numbers count from 1, over the whole process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Submission {
    /// The queue's. A task of an interface's own is in none.
    pub queue: Option<NonZero<u64>>,
    /// The submission's.
    pub number: u64,
}

/// The call in the program that led to some work.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// Where it was made.
    pub site: &'static Site,
    /// Set if it left the work to be done later.
    pub submission: Option<Submission>,
}

thread_local!(static CURRENT: Cell<Option<Origin>> = const { Cell::new(None) });

/// Gives the thread back the origin that it had.
pub struct RestoreOrigin(Option<Origin>);

impl RestoreOrigin {
    pub(crate) fn current() -> Self {
        Self(CURRENT.get())
    }
}

impl Drop for RestoreOrigin {
    #[inline]
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

impl Origin {
    #[inline]
    pub(crate) fn current(locate: fn() -> &'static Site) -> Self {
        CURRENT.get().unwrap_or_else(|| Self { site: locate(), submission: None })
    }

    /// Whether the calling thread is doing work that was submitted earlier. Only known if there are tools.
    pub fn is_queued() -> bool {
        CURRENT.get().is_some_and(|it| it.submission.is_some())
    }

    /// Makes it the thread's, until the result or an older one is dropped.
    #[inline]
    pub(crate) fn enter(self) -> RestoreOrigin {
        RestoreOrigin(CURRENT.replace(Some(self)))
    }

    /// Attributes all that `body` does to it.
    #[inline]
    pub fn within<R>(self, body: impl FnOnce() -> R) -> R {
        let _outer = self.enter();
        body()
    }
}

/// Attributes the thread's work to `site`, until the result is dropped. An interface that is told where
/// its calls come from uses this, in place of [`Config::locate`](crate::Config::locate).
#[inline]
#[must_use]
pub fn enter_site(site: &'static Site) -> RestoreOrigin {
    Origin { site, submission: CURRENT.get().and_then(|it| it.submission) }.enter()
}
