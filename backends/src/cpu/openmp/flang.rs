//! What flang's kernels need. flang compiles for a CPU as it does for a GPU: it expects every team to
//! run the whole kernel, and calls the entry points of a GPU's device runtime.

use std::ffi::c_void;

use davit_engine::Value;

use super::Location;
pub use super::loops::Index;
use super::loops::Share;
use super::parallel::{Outlined, Words, fork_with};
use super::thread::{Request, Thread};

/// What a kernel's name ends with, to name its [`Environment`].
pub(crate) const ENVIRONMENT_SUFFIX: &str = "_kernel_environment";
/// The mode of a kernel whose work is all in one parallel region.
const SPMD: u8 = 2;

/// What the compiler says of a kernel.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Environment {
    _flags: [u8; 2],
    mode: u8,
    _threads: [i32; 2],
    /// Negative if it has no `teams` construct.
    least_teams: i32,
}

/// One iteration of a loop.
pub type Body<T> = unsafe extern "C" fn(T, *mut c_void);

impl Environment {
    pub(super) fn has_teams(self) -> bool {
        self.least_teams >= 0
    }

    /// Runs the kernel once for each team.
    ///
    /// # Safety
    /// The function at `entry` is this one's, and is sound to call with `args`.
    pub(super) unsafe fn fork_teams(
        self,
        thread: &Thread<'_>,
        entry: usize,
        args: &[Value],
        teams: u32,
    ) {
        // A call takes at least six words.
        let words = &args.iter().map(|arg| arg.bits()).chain([0; 6]).collect::<Words>();
        thread.request.set(Request { teams: (teams as i32).max(0) as u32, threads: 0 });
        // SAFETY: the function is sound to call with these words.
        unsafe { thread.fork_teams(Outlined { entry, words }, self.mode == SPMD) }
    }
}

/// `__kmpc_target_init`. No thread is kept waiting for parallel regions, so each caller goes on to
/// the kernel's body.
pub extern "C" fn target_init(_: *const c_void, _: *const c_void) -> i32 {
    -1
}

/// `__kmpc_parallel_60`. `threads` is negative where there is no clause.
///
/// # Safety
/// The arguments are the compiler's.
#[allow(clippy::too_many_arguments, reason = "they are LLVM's")]
pub unsafe extern "C" fn parallel(
    _: Location,
    _: i32,
    condition: i32,
    threads: i32,
    _binding: i32,
    entry: usize,
    _wrapper: usize,
    args: *const u64,
    count: usize,
) {
    // SAFETY: the compiler passes its outlined body, with the data and arguments that this takes.
    unsafe {
        let args = if count == 0 { &[] } else { std::slice::from_raw_parts(args, count) };
        fork_with(entry, args, if condition == 0 { 1 } else { threads });
    }
}

/// Runs the caller's part of a loop, which is shared at two levels with a chunk for each.
///
/// # Safety
/// The body is the compiler's, with its data.
unsafe fn run<T: Index>(body: Body<T>, data: *mut c_void, trips: T, levels: [(Share, u64); 2]) {
    let [(team, team_chunk), (thread, thread_chunk)] = levels;
    for run in team.chunks(0..trips.widen(), team_chunk) {
        // SAFETY: the body is the compiler's, and takes this data and an iteration.
        thread
            .chunks(run, thread_chunk)
            .flatten()
            .for_each(|at| unsafe { body(T::narrow(at), data) });
    }
}

/// `__kmpc_for_static_loop_*`.
///
/// # Safety
/// The arguments are the compiler's.
pub unsafe extern "C" fn for_loop<T: Index>(
    _: Location,
    body: Body<T>,
    data: *mut c_void,
    trips: T,
    _threads: T,
    chunk: T,
) {
    let levels = [(Share::ALL, 0), (Thread::current().share_of_team(), chunk.widen())];
    // SAFETY: the compiler passes its outlined body, with the data and arguments that this takes.
    unsafe { run(body, data, trips, levels) }
}

/// `__kmpc_distribute_static_loop_*`.
///
/// # Safety
/// The arguments are the compiler's.
pub unsafe extern "C" fn distribute_loop<T: Index>(
    _: Location,
    body: Body<T>,
    data: *mut c_void,
    trips: T,
    chunk: T,
) {
    let levels = [(Thread::current().share_of_league(), chunk.widen()), (Share::ALL, 0)];
    // SAFETY: the compiler passes its outlined body, with the data and arguments that this takes.
    unsafe { run(body, data, trips, levels) }
}

/// `__kmpc_distribute_for_static_loop_*`.
///
/// # Safety
/// The arguments are the compiler's.
pub unsafe extern "C" fn composite_loop<T: Index>(
    _: Location,
    body: Body<T>,
    data: *mut c_void,
    trips: T,
    _threads: T,
    team_chunk: T,
    thread_chunk: T,
) {
    let thread = Thread::current();
    let levels = [
        (thread.share_of_league(), team_chunk.widen()),
        (thread.share_of_team(), thread_chunk.widen()),
    ];
    // SAFETY: the compiler passes its outlined body, with the data and arguments that this takes.
    unsafe { run(body, data, trips, levels) }
}
