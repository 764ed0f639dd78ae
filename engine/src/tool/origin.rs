//! The place in the program that work comes from. It follows the work through a queue.

use std::cell::Cell;
use std::fmt;
use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Change;
use crate::Device;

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
pub struct Ticket {
    /// The queue's. A task of an interface's own is in none.
    pub queue: Option<NonZero<u64>>,
    /// The submission's.
    pub number: u64,
}

/// A call of the program's.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// Where it was made.
    pub site: &'static Site,
    /// Set if it left the work to be done later.
    pub ticket: Option<Ticket>,
}

thread_local!(static CURRENT: Cell<Option<Origin>> = const { Cell::new(None) });

/// Gives the thread back the origin that it had.
pub(crate) struct Restore(Option<Origin>);

impl Restore {
    pub fn current() -> Self {
        Self(CURRENT.get())
    }
}

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

impl Origin {
    #[inline]
    pub(crate) fn current(locate: fn() -> &'static Site) -> Self {
        CURRENT.get().unwrap_or_else(|| Self { site: locate(), ticket: None })
    }

    /// The thread's, if it is inside a call that has one.
    #[inline(always)]
    pub(crate) fn known() -> Option<Self> {
        CURRENT.get()
    }

    /// Makes it the thread's, until the result or an older one is dropped.
    #[inline]
    pub(crate) fn enter(self) -> Restore {
        Restore(CURRENT.replace(Some(self)))
    }

    /// Puts all that `body` does down to it.
    #[inline]
    pub fn within<R>(self, body: impl FnOnce() -> R) -> R {
        let _outer = self.enter();
        body()
    }
}

impl Device {
    /// Tells the tools of a submission, to the queue with this number if to any. The result is the
    /// origin of its work.
    #[cold]
    pub fn issue_ticket(&self, queue: Option<NonZero<u64>>) -> Box<Origin> {
        static TICKETS: AtomicU64 = AtomicU64::new(1);
        let mut scene = self.scene();
        scene.origin.ticket = Some(Ticket { queue, number: TICKETS.fetch_add(1, Relaxed) });
        scene.tell(&Change::Submit);
        Box::new(scene.origin)
    }
}

/// Puts all that `body` does down to `site`. An interface that is told where its calls come from
/// uses this, in place of [`Config::locate`](crate::Config::locate).
#[inline]
pub fn at<R>(site: &'static Site, body: impl FnOnce() -> R) -> R {
    Origin { site, ticket: CURRENT.get().and_then(|it| it.ticket) }.within(body)
}
