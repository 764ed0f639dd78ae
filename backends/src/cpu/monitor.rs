//! How the checker follows a launch of a kernel that `davit cc --check` has instrumented.
//!
//! The kernel reports its accesses, and the device adds how its threads synchronise. A *team* is one
//! of OpenMP's or a block of CUDA's. While it is monitored, all its threads run on one system thread.

use std::ops::Range;
use std::sync::Arc;

use davit_common::instrumentation::{Lanes, Site};

/// Gives the monitor of the launch that the calling thread is making, if that has one.
pub type FindMonitor = fn() -> Option<Arc<dyn LaunchMonitor>>;

/// Follows one launch.
pub trait LaunchMonitor: Send + Sync {
    /// One for the calling thread, which may run several teams with it in turn.
    fn team_monitor(self: Arc<Self>) -> Box<dyn TeamMonitor>;
}

/// Follows a team.
pub trait TeamMonitor {
    /// A team starts, and any earlier one has ended.
    fn begin(&mut self, team: TeamKind);

    /// One thread has an event.
    ///
    /// # Safety
    /// The arguments are those of instrumented code, whose image outlives the launch.
    unsafe fn event(&mut self, thread: u32, site: &Site, address: u64, operand: u64);

    /// Some lanes of a warp have one together.
    ///
    /// # Safety
    /// As for [`Self::event`].
    unsafe fn warp_event(&mut self, site: &Site, lanes: &Lanes);

    /// A thread has synchronised through the runtime.
    fn synchronize(&mut self, thread: u32, how: Synchronization);
}

/// Which team it is.
pub enum TeamKind {
    /// The thread that runs an OpenMP kernel outside any `teams` construct, and the teams that it forks alone.
    Initial,
    /// The team with this number in a league.
    League(u32),
    /// A block of CUDA's.
    Block {
        /// `blockIdx`.
        index: [u32; 3],
        /// `blockDim`.
        size: [u32; 3],
        /// The addresses of its shared memory.
        shared: Range<usize>,
        /// The last bytes of that, which the launch has asked for.
        dynamic_bytes: usize,
    },
}

/// What a thread has done.
#[derive(Clone, Copy)]
pub enum Synchronization {
    /// It has completed a barrier of the team, or is about to fork or has joined its threads.
    Team,
    /// It has passed a barrier of the grid, or is about to fork or has joined the league.
    Launch,
    /// It has taken the lock at this address.
    Lock(usize),
    /// It is about to give that up.
    Unlock(usize),
    /// It has otherwise waited for a thread of its team.
    Acquire,
    /// It is about to let such a one go on.
    Release,
    /// It has flushed, for the threads of every team.
    Fence,
    /// It begins to add its part to a reduction, or has done so.
    Reducing(bool),
}
