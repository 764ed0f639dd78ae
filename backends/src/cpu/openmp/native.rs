//! Launches of the native API that call a C function once for each team of a shape.

use std::alloc::Layout;

use davit_engine::backend::TeamInfo;
use davit_engine::{Error, Geometry, HostAddr, Value};
use smallvec::SmallVec;

use super::survey::{Calls, Reach};
use super::thread::{Request, Thread};
use crate::cpu::call::call;

/// That of each team's scratch memory.
const ALIGNMENT: usize = 64;

impl Thread<'_> {
    /// Runs the function as a league, so that it can also use OpenMP inside its team.
    ///
    /// # Safety
    /// It takes the address of a [`TeamInfo`] and then `args`, and is sound to call with them.
    pub(super) unsafe fn fork_native_teams(
        &self,
        entry: HostAddr,
        args: &[Value],
        shape: &Geometry,
    ) {
        let launch = self.team.run.launch;
        let has_count = shape.teams != [0; 3];
        let count = if has_count { shape.teams } else { [self.team.cores, 1, 1] }.map(|n| n.max(1));
        let all = count.iter().try_fold(1i32, |all, &n| all.checked_mul(n.try_into().ok()?));
        let Some(all) = all else {
            let problem = format!("a launch can have 2^31 - 1 teams, and not {count:?}");
            return launch.fail(Error::invalid(problem));
        };
        let scratch =
            Layout::from_size_align(shape.shared_bytes as usize, ALIGNMENT).expect("it is small");
        self.request.set(Request { teams: all as u32, threads: 0 });
        self.fork_league(Reach { all: Calls::LEAGUE, own: Calls::empty() }, false, |thread| {
            let ([x, y, _], number) = (count, thread.team.league_number);
            // SAFETY: the size is not zero.
            let shared = (scratch.size() > 0).then(|| unsafe { std::alloc::alloc(scratch) });
            if shared.is_some_and(|it| it.is_null()) {
                return launch
                    .fail(Error::system("give a team its shared memory", "there is too little"));
            }
            let info = TeamInfo {
                struct_size: size_of::<TeamInfo>(),
                index: [number % x, number / x % y, number / x / y],
                count,
                threads: shape.threads,
                shared: shared.unwrap_or_default().cast(),
            };
            let first = Value::Word((&raw const info).expose_provenance() as u64);
            let args: SmallVec<[_; 16]> = [first].iter().chain(args).copied().collect();
            // SAFETY: the function is sound to call with these words, and the memory is from above.
            unsafe {
                thread.context.call_closure(|| call(entry, &args));
                if let Some(it) = shared {
                    std::alloc::dealloc(it, scratch);
                }
            }
        });
    }
}
