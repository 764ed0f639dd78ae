//! What an instrumented image calls, and how the runtime tells the [monitor](crate::cpu::monitor) of its teams.

use std::cell::UnsafeCell;
use std::sync::Arc;

use davit_common::instrumentation::{Site, flag};

use super::thread::Thread;
use crate::cpu::monitor::{LaunchMonitor, Synchronization, TeamKind, TeamMonitor};

/// The fewest teams and threads that a loop is shared among, unless the program says otherwise. A
/// race shows only between iterations that have different threads. Odd numbers cut a loop unevenly.
pub(super) const TEAMS: u32 = 13;
pub(super) const THREADS: u32 = 3;
/// A thread's handle has its number from this bit up, and below it the address of its team's monitor.
const NUMBER_SHIFT: u32 = 48;

/// The monitor of one team of a league, and of the teams that it forks.
pub(super) struct Monitor(UnsafeCell<Box<dyn TeamMonitor>>);

// SAFETY: the threads of a monitored team have one core, so only the system thread that made this uses
// it. That changes fibres only in the image's code or in a wait, and never in a call of the monitor.
unsafe impl Sync for Monitor {}

impl Monitor {
    #[cold]
    pub fn new(launch: &Arc<dyn LaunchMonitor>, team: TeamKind) -> Self {
        let mut monitor = Arc::clone(launch).team_monitor();
        monitor.begin(team);
        Self(monitor.into())
    }
}

impl Thread<'_> {
    /// Its number, or that of its ancestor, in the outermost team that has several threads. The threads
    /// of nested teams are not told apart.
    fn monitored_number(&self) -> u32 {
        let line = std::iter::successors(Some((self.team, self.number)), |(team, _)| team.parent);
        line.filter(|(team, _)| team.size > 1).last().map_or(0, |(_, number)| number)
    }

    #[inline]
    pub(super) fn tell_monitor(&self, how: Synchronization) {
        #[cold]
        fn tell(thread: &Thread<'_>, Monitor(monitor): &Monitor, how: Synchronization) {
            // SAFETY: see `Monitor`.
            unsafe { (*monitor.get()).synchronize(thread.monitored_number(), how) };
        }
        if let Some(monitor) = self.team.monitor {
            tell(self, monitor, how);
        }
    }
}

/// Zero if the launch is not monitored.
pub(super) extern "C" fn handle() -> usize {
    let thread = Thread::current();
    let pack = |monitor: &Monitor| {
        std::ptr::from_ref(monitor).expose_provenance()
            | (thread.monitored_number() as usize) << NUMBER_SHIFT
    };
    thread.team.monitor.map_or(0, pack)
}

pub(super) unsafe extern "C" fn event(handle: usize, site: &Site, address: u64, operand: u64) {
    let monitor = std::ptr::with_exposed_provenance::<Monitor>(handle % (1 << NUMBER_SHIFT));
    // SAFETY: a function uses its handle only during its own call, which its team outlasts. See also `Monitor`.
    unsafe {
        let Some(Monitor(monitor)) = monitor.as_ref() else { return };
        (*monitor.get()).event((handle >> NUMBER_SHIFT) as u32, site, address, operand);
    }
    // A spin is now mostly in the monitor, where no timer can interrupt it.
    if site.flags & flag::ACQUIRES != 0 {
        Thread::current().note_poll();
    }
}
