//! The state of a running kernel: its league, each team, and each thread.
//!
//! All of it lives on the stacks of the calls that made it. A team and a league are shared among
//! cores. A thread's state is touched only by that thread.

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt::Arguments;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use davit_common::say;
use davit_engine::{Cause, Fault};

use super::dispatch::{Construct, Constructs, Loop};
use super::monitoring::Monitor;
use super::parallel::Outlined;
use super::protocols::{Barrier, Turn};
use super::settings::{Environment, Icvs, Settings};
use super::survey::{Calls, Survey};
use super::tasks::{Frame, Pool};
use crate::cpu::scheduler::{Code, Context, History, Launch, Scheduler, StackSizes, Status};
use crate::host;

/// One launch of a kernel.
pub(super) struct Run<'a> {
    pub launch: &'a Launch<'a>,
    pub symbol: &'a str,
    pub history: &'a History,
    pub survey: &'a Survey,
    pub settings: &'a Settings,
    /// The iterations of its `distribute` loop, if the host has counted them.
    pub trips: u64,
    /// The kernel itself, if gcc has compiled it.
    pub kernel: Option<Outlined<'a>>,
}

pub(super) struct League {
    pub count: u32,
    /// The team that may add to the league's reductions, if the teams take turns.
    pub turn: Option<Turn>,
    /// Whether its reductions are made from inside a parallel region, as flang's are.
    pub reduces_in_threads: bool,
    /// Whether it is that of a `teams` construct.
    pub is_forked: bool,
}

/// The threads of a parallel region, or an initial thread alone.
pub(super) struct Team<'a> {
    pub run: &'a Run<'a>,
    pub league: &'a League,
    /// That of its initial team, in the league.
    pub league_number: u32,
    pub size: u32,
    /// The team and the number of the thread that forked it.
    pub parent: Option<(&'a Team<'a>, u32)>,
    pub level: u32,
    pub active_level: u32,
    /// The cores that its threads may be spread over.
    pub cores: u32,
    pub calls: Calls,
    pub monitor: Option<&'a Monitor>,
    pub barrier: Barrier,
    /// Counts the parts that have been added to reductions since the last barrier.
    pub turn: Turn,
    /// `single` constructs that have found their thread.
    pub singles: AtomicU64,
    pub is_cancelled: AtomicBool,
    /// Whether the loop or the sections since the last barrier have been cancelled.
    pub is_loop_cancelled: AtomicBool,
    rare: OnceLock<Box<RareInTeam>>,
}

/// The state of constructs that most teams never meet.
#[derive(Default)]
pub(super) struct RareInTeam {
    /// The values that `copyprivate` broadcasts.
    pub broadcast: AtomicUsize,
    pub constructs: Constructs,
    pub tasks: Arc<Pool>,
    /// The owners of locks that wait at the barrier, each with that barrier's generation.
    pub holders: Mutex<Vec<(u32, u32)>>,
}

/// What the clauses of the next `teams` or `parallel` construct ask for. Zero is no request.
#[derive(Clone, Copy, Default)]
pub(super) struct Request {
    pub teams: u32,
    pub threads: u32,
}

/// The chunks of a `distribute` loop that a team is running.
#[derive(Clone, Copy, Default)]
pub(super) struct Chunks {
    pub first: u64,
    /// Zero outside such a loop.
    pub len: u64,
    pub stride: u64,
    /// The last iteration of the whole loop.
    pub last: u64,
}

pub(super) struct Thread<'a> {
    pub context: &'static Context,
    pub team: &'a Team<'a>,
    pub number: u32,
    /// The task that it is running.
    pub task: RefCell<Frame>,
    pub request: Cell<Request>,
    pub chunks: Cell<Chunks>,
    /// Its reductions since the last barrier, and its `single` constructs.
    pub reductions: Cell<u64>,
    pub singles: Cell<u64>,
    /// The locks that it holds.
    pub locks: Cell<u32>,
    pub flushes: Cell<u8>,
    rare: OnceCell<Box<RefCell<Rare>>>,
}

/// The state of constructs that most threads never meet.
#[derive(Default)]
pub(super) struct Rare {
    /// The shared [`Construct`]s that it has joined.
    pub joined: u64,
    pub dispatch: Option<Loop>,
    pub doacross: Option<Arc<Construct>>,
    pub gomp: super::gomp::Place,
    /// The tasks that its present one has interrupted.
    pub suspended: Vec<Frame>,
}

impl League {
    /// That of a kernel outside any `teams` construct.
    #[allow(clippy::declare_interior_mutable_const, reason = "each use is a league of its own")]
    pub const ALONE: Self =
        Self { count: 1, turn: None, reduces_in_threads: false, is_forked: false };
}

impl<'a> Team<'a> {
    #[inline]
    pub fn initial(
        run: &'a Run<'a>,
        league: &'a League,
        number: u32,
        cores: usize,
        monitor: Option<&'a Monitor>,
    ) -> Self {
        Self {
            run,
            league,
            league_number: number,
            size: 1,
            parent: None,
            level: 0,
            active_level: 0,
            cores: cores as u32,
            calls: Calls::empty(),
            monitor,
            barrier: Barrier::default(),
            turn: Turn::default(),
            singles: AtomicU64::new(0),
            is_cancelled: AtomicBool::new(false),
            is_loop_cancelled: AtomicBool::new(false),
            rare: OnceLock::new(),
        }
    }

    /// The team of a parallel region that `thread` has met.
    #[inline]
    pub fn forked_by(thread: &Thread<'a>, size: u32, cores: u32, calls: Calls) -> Self {
        let outer = thread.team;
        Self {
            size,
            parent: Some((outer, thread.number)),
            level: outer.level + 1,
            active_level: outer.active_level + u32::from(size > 1),
            calls,
            ..Self::initial(
                outer.run,
                outer.league,
                outer.league_number,
                cores as usize,
                outer.monitor,
            )
        }
    }

    pub fn rare(&self) -> &RareInTeam {
        self.rare.get_or_init(Box::default)
    }

    /// Its explicit tasks, unless it is sure to have none.
    #[inline]
    pub fn tasks(&self) -> Option<&Pool> {
        self.rare.get().map(|rare| &*rare.tasks)
    }

    /// Whether its threads can run at the same time.
    pub fn is_spread(&self) -> bool {
        self.size > 1 && self.cores > 1
    }
}

impl<'a> Thread<'a> {
    #[inline]
    pub fn new(team: &'a Team<'a>, number: u32, icvs: Icvs, context: &'static Context) -> Self {
        Self {
            context,
            team,
            number,
            task: RefCell::new(Frame::implicit(icvs)),
            request: Cell::default(),
            chunks: Cell::default(),
            reductions: Cell::new(0),
            singles: Cell::new(0),
            locks: Cell::new(0),
            flushes: Cell::new(0),
            rare: OnceCell::new(),
        }
    }

    /// The one that has called the runtime. The result is for the time of that call.
    #[inline]
    pub fn current() -> &'a Self {
        let context = Context::get();
        // SAFETY: the pointer is set only while that thread runs, on this system thread.
        unsafe { context.client.get().cast::<Self>().as_ref() }.unwrap_or_else(|| stray(context))
    }

    /// Runs its implicit task, to the end of its region.
    #[inline]
    pub fn run(&self, body: impl FnOnce(&Self)) {
        let outer = self.context.client.replace(std::ptr::from_ref(self).cast());
        body(self);
        if self.team.size > 1 || self.team.tasks().is_some() {
            self.context.call_closure(|| self.leave_region());
        }
        self.context.client.set(outer);
    }

    #[inline]
    pub fn icvs(&self) -> Icvs {
        self.task.borrow().icvs
    }

    pub fn rare(&self) -> &RefCell<Rare> {
        self.rare.get_or_init(Box::default)
    }

    /// Waits until `is_over`. If the launch fails meanwhile, this does not return.
    #[inline]
    pub fn wait(&self, status: Status, mut is_over: impl FnMut() -> bool) {
        if !is_over() {
            let launch = self.team.run.launch;
            self.context.wait(status, || launch.has_failed() || is_over());
            self.stop_if_failed();
        }
    }

    #[inline]
    pub fn stop_if_failed(&self) {
        if self.team.run.launch.has_failed() {
            self.stop();
        }
    }

    /// Fails the launch.
    #[cold]
    pub fn fail(&self, problem: Arguments<'_>) -> ! {
        let Team { run, league, league_number, .. } = self.team;
        let place = if league.count > 1 { format!(" in team {league_number}") } else { "".into() };
        let message =
            format!("{} failed{place}: {problem}", davit_common::kernel_title(run.symbol));
        run.launch.fail(Cause::Fault(Fault::Other, message).into());
        self.stop()
    }

    #[cold]
    fn stop(&self) -> ! {
        // SAFETY: the frames in between are the kernel's, and this runtime's entry points. Those that
        // have made a thread or a team stop only once that is gone.
        unsafe { self.context.abandon() };
        // Outside a kernel there is nobody to give an error to.
        if let Some(error) = self.team.run.launch.error() {
            say(format_args!("error: {error}"));
        }
        std::process::abort()
    }
}

/// The state of a system thread that calls the runtime outside any kernel: from an image's
/// constructor, or after a kernel has started it. Its teams have one core.
#[cold]
fn stray<'a>(context: &'static Context) -> &'a Thread<'a> {
    static PARTS: LazyLock<(Scheduler, Code, Survey, Settings, History)> = LazyLock::new(|| {
        let scheduler = Scheduler::new(host::cores(), StackSizes::new(None, host::stack_size()));
        let settings = Settings::new(Environment::default(), 1);
        (scheduler, Code::default(), Survey::default(), settings, History::default())
    });
    static LAUNCH: LazyLock<Launch<'_>> = LazyLock::new(|| Launch::new(&PARTS.0, &PARTS.1));
    static RUN: LazyLock<Run<'_>> = LazyLock::new(|| {
        let (_, _, survey, settings, history) = &*PARTS;
        Run {
            launch: &LAUNCH,
            symbol: "outside any launch",
            history,
            survey,
            settings,
            trips: 0,
            kernel: None,
        }
    });
    static LEAGUE: League = League::ALONE;

    /// The thread comes first, so that it is dropped before its team.
    type State = (Box<Thread<'static>>, Box<Team<'static>>);
    thread_local!(static STATE: OnceCell<State> = const { OnceCell::new() });
    let make = || {
        let team = Box::new(Team::initial(&RUN, &LEAGUE, 0, 1, None));
        let boxed = &raw const *team;
        // SAFETY: the team stays in its box, which is kept beside the thread.
        let thread = Thread::new(unsafe { &*boxed }, 0, RUN.settings.icvs(), context);
        (Box::new(thread), team)
    };
    let kept = STATE.try_with(|state| &raw const *state.get_or_init(make).0);
    // SAFETY: the state lasts until the system thread's destructors run. After those it is leaked.
    unsafe { &*kept.unwrap_or_else(|_| &raw const *Box::leak(Box::new(make())).0).cast() }
}
