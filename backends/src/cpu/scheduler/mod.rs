//! Runs the *members* of a group on a device's cores: a kernel's teams, a team's threads or a grid's
//! blocks.
//!
//! - The caller starts, and runs members one after another. It calls for workers only if the group
//!   is likely to take long, or has done so ([`History`]), and only for cores that are free.
//! - A member stays on the system thread that started it. When it has to wait, that thread runs
//!   others on [`fibres`].
//! - A timer ([`preempt`]) gets the thread back from a member that spins.
//!
//! Which core runs a member, and when, depends on timing. Nothing that a kernel can compute with does.

mod context;
mod fibres;
mod history;
mod landing;
mod load;
mod preempt;
mod stacks;
mod supply;
mod switch;

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock};

use davit_engine::backend::{Placement, Workers};
use davit_engine::{Error, Result};

pub use self::context::{Context, Status};
use self::fibres::Runner;
pub use self::history::History;
use self::load::Load;
use self::stacks::StackPool;
pub use self::stacks::{Stack, StackSizes};
use self::supply::{Shared, Supply};
use super::floats::Controls;
use super::monitor::LaunchMonitor;

/// One device's scheduler.
pub struct Scheduler {
    pub workers: Workers,
    stacks: StackPool,
    load: Arc<Load>,
}

/// What the scheduler has to know of an image.
#[derive(Default)]
pub struct Code {
    /// Its instructions. A member is only ever interrupted there, where it holds no library's lock.
    pub text: Range<usize>,
    /// See [`floats::may_change`](super::floats::may_change).
    pub changes_floats: bool,
    /// If it catches C++ exceptions.
    pub exceptions: Option<Exceptions>,
}

/// `__cxa_get_globals`, which finds the record of those that a thread is handling.
pub type Exceptions = unsafe extern "C" fn() -> *mut [usize; 2];

/// One run of a kernel.
pub struct Launch<'a> {
    pub scheduler: &'a Scheduler,
    code: &'a Code,
    pub monitor: Option<&'a Arc<dyn LaunchMonitor>>,
    error: OnceLock<Error>,
    has_failed: AtomicBool,
}

/// What a group's members are, which says when one may start while another waits on the same core.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Members {
    /// Never. The body is given many at a time.
    Blocks,
    /// When one says that it [spins](Context::spin). They are handed out singly and in order.
    WaitingBlocks,
    /// When one spins, or is [`Status::Queued`].
    Teams,
    /// The same. They are handed out in about their order, since they take turns in that.
    OrderedTeams,
    /// Whenever one waits.
    Threads,
}

/// Members that are numbered from zero.
pub struct Group<'a> {
    pub members: Members,
    pub count: u64,
    /// The most cores that it may use.
    pub cores: usize,
    pub history: &'a History,
    /// A measure of its work, by which the history of other runs is scaled.
    pub size: u64,
    /// Runs some members. Unless they are [`Members::Blocks`], that is exactly one.
    pub body: &'a (dyn Fn(Range<u64>, &'static Context) + Sync),
}

impl Scheduler {
    pub fn new(cores: rustix::thread::CpuSet, sizes: StackSizes) -> Self {
        /// That of all the devices which have all the cores.
        static COMMON: LazyLock<Arc<Load>> = LazyLock::new(Arc::default);
        Self {
            workers: Workers::new(Placement { cores, stack: sizes.for_worker() }),
            stacks: StackPool::new(sizes),
            load: if cores == crate::host::cores() { Arc::clone(&COMMON) } else { Arc::default() },
        }
    }

    /// Calls a kernel here, on a larger stack if need be.
    #[inline]
    pub fn on_ample_stack(&self, kernel: impl FnOnce() -> Result<()>) -> Result<()> {
        self.stacks.on_ample_stack(kernel)
    }

    /// Calls `kernel`, which may run groups, and returns the first error of the launch.
    #[inline]
    pub fn launch(
        &self,
        code: &Code,
        monitor: Option<&Arc<dyn LaunchMonitor>>,
        kernel: impl FnOnce(&Launch<'_>, &'static Context),
    ) -> Result<()> {
        let (launch, context) = (Launch { monitor, ..Launch::new(self, code) }, Context::get());
        let outer = context.enter(code);
        kernel(&launch, context);
        context.restore(outer);
        if context.is_in_group() {
            // A member has launched it, and its timer may have stopped meanwhile.
            preempt::arm(context);
        }
        launch.error.into_inner().map_or(Ok(()), Err)
    }

    /// Frees the stacks that it keeps for fibres.
    pub fn trim(&self) {
        self.stacks.trim();
    }
}

impl<'a> Launch<'a> {
    pub fn new(scheduler: &'a Scheduler, code: &'a Code) -> Self {
        Self {
            scheduler,
            code,
            monitor: None,
            error: OnceLock::new(),
            has_failed: AtomicBool::new(false),
        }
    }

    /// Ends the launch: no more members start, and those that wait are abandoned.
    #[cold]
    pub fn fail(&self, error: Error) {
        let _ = self.error.set(error);
        self.has_failed.store(true, Relaxed);
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    pub fn error(&self) -> Option<&Error> {
        self.error.get()
    }

    /// Runs a group of at least one member to its end.
    #[inline]
    pub fn run(&self, group: &Group<'_>, context: &'static Context) {
        if group.count == 1 {
            (group.body)(0..1, context);
        } else {
            self.run_several(group, context);
        }
    }

    fn run_several(&self, group: &Group<'_>, context: &'static Context) {
        let shared = OnceLock::<Shared>::new();
        let help = |rank| {
            let (shared, context) = (shared.get().expect("it is set first"), Context::get());
            let (outer, _own) = (context.enter(self.code), Controls::preserve());
            shared.floats.apply();
            Runner::new(self, group, context, Supply::for_helper(self, group, shared, rank)).run();
            context.restore(outer);
        };
        self.scheduler.workers.with_helpers(&help, |helpers| {
            Runner::new(
                self,
                group,
                context,
                Supply::for_owner(self, group, context, &shared, helpers),
            )
            .run();
            // Other members on this thread may hold a lock that a helper needs.
            if context.is_in_group() {
                context.wait(Status::Blocked, || helpers.have_left());
            }
        });
    }
}
