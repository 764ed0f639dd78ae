//! The OpenMP runtime that kernels call on a `cpu` device, in place of the host's libomp.
//!
//! An image's `imports` are bound to the functions here when it is loaded. They have libomp's
//! names and arguments, and find the calling OpenMP `thread` through the scheduler's context. A
//! league of `teams` and the threads of a `parallel` region are groups on the scheduler.
//!
//! Timing changes no result: the number of teams and threads follows from the launch, the device and
//! the kernel's code (`survey`), and a `reduction` combines its parts in a fixed order.

mod affinity;
mod allocators;
mod barrier;
pub mod dependences;
mod dispatch;
mod doacross;
pub mod flang;
mod gomp;
mod imports;
mod libc_calls;
mod locks;
mod loops;
mod monitoring;
mod native;
mod parallel;
mod protocols;
mod reduction;
mod routines;
mod settings;
mod survey;
pub mod task_block;
mod task_groups;
mod task_loops;
mod tasks;
mod teams;
mod thread;

use std::sync::atomic;

use davit_engine::{Geometry, HostAddr, Value};

pub(super) use self::gomp::find as find_gcc_s_routine;
pub(super) use self::imports::{find as find_routine, is_unknown_entry};
use self::monitoring::Monitor;
use self::parallel::Outlined;
pub use self::settings::Environment;
pub(super) use self::settings::Settings;
pub(super) use self::survey::{Calls, Survey};
use self::thread::{League, Run, Team, Thread};
use super::call::call;
use super::monitor::TeamKind;
use super::scheduler::{Context, History, Launch};

/// libomp's `ident_t`, which says where a construct is.
pub type Location = *const std::ffi::c_void;

/// A function of an image that calls this runtime.
pub(super) struct Kernel<'a> {
    pub symbol: &'a str,
    pub entry: HostAddr,
    /// What flang says of it, if flang compiled it.
    pub flang: Option<flang::Environment>,
    /// Whether gcc has. Its one argument is then the array of its words.
    pub is_gcc_s: bool,
    pub history: &'a History,
    pub survey: &'a Survey,
    pub settings: &'a Settings,
}

impl Kernel<'_> {
    /// Runs it on a new initial thread.
    ///
    /// # Safety
    /// It is sound to run in that shape with `args`.
    #[inline]
    pub unsafe fn run(
        &self,
        geometry: &Geometry,
        args: &[Value],
        launch: &Launch<'_>,
        context: &'static Context,
    ) {
        let Self { symbol, entry, history, survey, settings, .. } = *self;
        let words = &[args.first().map_or(0, |it| it.bits()), 0, 0, 0, 0, 0];
        let kernel = self.is_gcc_s.then_some(Outlined { entry: entry.0, words });
        let run =
            Run { launch, symbol, history, survey, settings, trips: geometry.trip_count, kernel };
        let league = League::ALONE;
        let monitor = launch.monitor.map(|it| Monitor::new(it, TeamKind::Initial));
        let team =
            Team::initial(&run, &league, 0, launch.scheduler.workers.cores(), monitor.as_ref());
        // The compiler sets a region's limit on the host's task. Other kernels have no shape.
        let is_limited = geometry.threads[0] > 0 && symbol.starts_with("__omp_offloading_");
        let mut icvs = settings.icvs().limited_to(if is_limited { geometry.threads[0] } else { 0 });
        if self.is_gcc_s {
            icvs.thread_limit = icvs.limited_to(geometry.threads[0]).thread_limit;
        }
        // SAFETY: the kernel is loaded, and sound to run in this shape with these arguments.
        // flang's kernels take only words.
        Thread::new(&team, 0, icvs, context).run(|thread| unsafe {
            match (self.flang, args) {
                (_, [Value::Team, args @ ..]) => thread.fork_native_teams(entry, args, geometry),
                (Some(flang), _) if flang.has_teams() => {
                    flang.fork_teams(thread, entry.0, args, geometry.teams[0]);
                }
                _ => context.call_closure(|| call(entry, args)),
            }
        });
    }
}
