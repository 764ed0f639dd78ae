//! What flang's kernels need. flang compiles for a CPU as it does for a GPU: it expects every team
//! to run the whole kernel, and leaves loops and `parallel` to the device's runtime. Here that is
//! libomp.

mod loops;

use std::ffi::c_void;

use davit_engine::{Geometry, HostAddr, Value};

pub use self::loops::{Body, Count, share_loop};
use super::call::call;
pub use super::libomp::Location;
use super::libomp::{self, libomp};

/// What a kernel's name ends with, to name its [`Environment`].
pub(super) const ENVIRONMENT_SUFFIX: &str = "_kernel_environment";

/// What the compiler says of a kernel.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Environment {
    _flags: [u8; 2],
    mode: u8,
    _threads: [i32; 2],
    _least_teams: i32,
    /// Negative for a `target parallel`, which has no teams.
    most_teams: i32,
}

/// All the kernel's work is in one parallel region.
const SPMD: u8 = 2;

/// A function and its arguments, for the threads of a fork.
struct Errand<'a>(HostAddr, &'a [Value]);

impl Environment {
    /// Runs a kernel once for each team.
    ///
    /// # Safety
    /// It is this one's, and is sound to run with `args`.
    pub unsafe fn run(self, entry: HostAddr, geometry: &Geometry, args: &[Value]) {
        unsafe extern "C" fn team(_: *mut i32, _: *mut i32, errand: *const c_void) {
            // SAFETY: it is the errand below, which outlives the fork.
            unsafe {
                let &Errand(entry, args) = &*errand.cast();
                call(entry, args);
            }
        }
        let ([asked, ..], [threads, ..]) = (geometry.teams, geometry.threads);
        // SAFETY: the caller's contract, and these are libomp's calls for a `teams` construct.
        unsafe {
            if self.most_teams < 0 || (asked, threads) == (1, 0) {
                return match threads {
                    0 => call(entry, args),
                    _ => libomp::with_thread_limit(threads, || call(entry, args)),
                };
            }
            super::handover::gate();
            let libomp = libomp();
            let teams = match (asked as i32, (libomp.most_teams)()) {
                (0, 0) if self.mode == SPMD => 1,
                // Its loop may be shared among teams only.
                (0, 0) => ((libomp.most_threads)() / (threads as i32).max(1)).max(1),
                (0, most) | (most, _) => most,
            };
            let (here, errand) = (libomp::NOWHERE, Errand(entry, args));
            (libomp.push_teams)(here, (libomp.thread_number)(here), teams, threads as i32);
            (libomp.fork_teams)(here, 1, team, &raw const errand);
        }
    }
}

/// A `parallel` construct. `threads` and `binding` are negative where there is no clause.
///
/// # Safety
/// The arguments are the compiler's.
pub unsafe fn parallel(
    (location, thread): (Location, i32),
    (threads, binding): (i32, i32),
    body: HostAddr,
    args: &[u64],
) {
    unsafe extern "C" fn member(global: *mut i32, local: *mut i32, errand: *const c_void) {
        // SAFETY: it is the pair below, which outlives the fork. The body takes the two numbers first.
        unsafe {
            let &(body, args) = &*errand.cast::<(HostAddr, &[u64])>();
            let numbers = [global, local].map(|number| HostAddr::of(number).0 as u64);
            let all = numbers.iter().chain(args).map(|&word| Value::Word(word));
            call(body, &all.collect::<smallvec::SmallVec<[_; 4]>>());
        }
    }
    let (libomp, errand) = (libomp(), (body, args));
    // SAFETY: the caller's contract, and these are libomp's calls for the construct.
    unsafe {
        if threads > 0 {
            (libomp.push_threads)(location, thread, threads);
        }
        if binding >= 0 {
            (libomp.push_binding)(location, thread, binding);
        }
        (libomp.fork)(location, 1, member, &raw const errand);
    }
}

/// What takes the place of an import in an image with such kernels.
///
/// flang reduces over teams from inside their parallel regions, where libomp would order only the
/// threads of one team. So each thread adds its part in a critical section that all teams share.
pub(super) fn replacement(name: &str) -> Option<HostAddr> {
    type Lock = *mut c_void;
    unsafe extern "C" fn begin(
        at: Location,
        thread: i32,
        _: i32,
        _: usize,
        _: usize,
        _: usize,
        lock: Lock,
    ) -> i32 {
        const COMBINE_PLAINLY: i32 = 1;
        // SAFETY: the arguments are the compiler's, and it calls `end` next.
        unsafe { (libomp().enter_critical)(at, thread, lock) };
        COMBINE_PLAINLY
    }
    unsafe extern "C" fn end<const WAITS: bool>(at: Location, thread: i32, lock: Lock) {
        // SAFETY: the arguments are those of `begin`, which the whole team calls.
        unsafe {
            (libomp().leave_critical)(at, thread, lock);
            if WAITS {
                (libomp().barrier)(at, thread);
            }
        }
    }
    Some(HostAddr::of(match name {
        "__kmpc_reduce" | "__kmpc_reduce_nowait" => begin as *const (),
        "__kmpc_end_reduce" => end::<true> as *const (),
        "__kmpc_end_reduce_nowait" => end::<false> as *const (),
        _ => return None,
    }))
}
