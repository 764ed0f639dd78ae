//! The thread that gives back memory which has stopped being used.
//!
//! It starts when a pool, or the supply of the table's nodes, has much that is free. It then runs
//! every [`Task`] once a second, and exits when none has needed it. A fork waits for a sweep that is
//! under way, and the child starts a thread of its own when it needs one.

use std::sync::{Once, OnceLock};

use super::fork::ForkDetector;

/// The tasks that have ever been requested: the pools' and the nodes'.
static TASKS: [OnceLock<fn() -> bool>; 2] = [const { OnceLock::new() }; _];
/// Claimed while the thread runs.
#[cfg_attr(any(loom, fuzzing, miri), allow(dead_code, reason = "those start no sweeper"))]
static RUNNING: ForkDetector = ForkDetector::new();

/// One kind of memory to sweep.
pub(crate) struct Task {
    /// Says whether it had, or still has, something to give back.
    sweep: fn() -> bool,
    listed: Once,
}

impl Task {
    pub const fn new(sweep: fn() -> bool) -> Self {
        Self { sweep, listed: Once::new() }
    }

    /// Has the thread run this task, and starts it if need be. Never waits for a sweep.
    #[inline]
    pub fn request(&self) {
        self.listed.call_once(|| assert!(TASKS.iter().any(|slot| slot.set(self.sweep).is_ok())));
        #[cfg(not(any(loom, fuzzing, miri)))]
        if !RUNNING.is_claimed() && RUNNING.claim() {
            thread::spawn();
        }
    }
}

#[cfg(not(any(loom, fuzzing, miri)))]
mod thread {
    use std::time::Duration;

    use super::{RUNNING, TASKS};
    use crate::base::{fork, signals, threads};

    const PERIOD: Duration = Duration::from_secs(1);

    #[cold]
    pub fn spawn() {
        let _mask = signals::Blocked::new();
        // If the system refuses a thread, the next request asks again.
        if std::thread::Builder::new().name("davit-sweeper".into()).spawn(run).is_err() {
            RUNNING.release();
        }
    }

    fn run() {
        loop {
            std::thread::sleep(PERIOD);
            if sweep() {
                continue;
            }
            // A request during that sweep did nothing, so look once more after lowering the flag.
            RUNNING.release();
            if !sweep() || !RUNNING.claim() {
                return;
            }
        }
    }

    /// Says whether any task needed it.
    fn sweep() -> bool {
        let run_all = || TASKS.iter().filter_map(|task| task.get()).filter(|sweep| sweep()).count();
        // During an exit, a driver may be shutting down.
        fork::between_forks(|| threads::unless_exiting(run_all)) > Some(0)
    }
}

/// Has the C library return the free pages inside its heap, which it otherwise keeps.
pub(crate) fn trim_host_heap() {
    if !cfg!(miri) {
        // SAFETY: it changes no allocation.
        unsafe { libc::malloc_trim(0) };
    }
}
