//! What a system thread knows of the member that it is running, and how that member waits.
//!
//! Every wait polls: it tests its condition, lets the thread's other members run, and tests again.
//! So nobody has to be woken, and a condition can be anything that another thread writes.

use std::cell::Cell;
use std::ptr::null;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;
use std::time::{Duration, Instant};

use super::fibres::Runner;
use super::{Code, preempt};
use crate::cpu::floats::Controls;

/// A thread whose members all wait polls for this long, and then sleeps between polls.
const POLLING: Duration = Duration::from_micros(100);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);
/// See [`Context::poll`].
const LONGEST_POLLING: Duration = Duration::from_millis(5);

/// Why a member lets others run. Of several, the greatest stands for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    /// It waits for a member of its own group, or for one that has started.
    Blocked,
    /// Its team waits for its turn, so the core is free for another.
    Queued,
    /// It has had a whole time slice, and seems to be computing.
    Preempted,
    /// It polls memory, perhaps for a member that has not started.
    Spinning,
    /// It has got somewhere since it last ran.
    Progress,
}

/// What changes from one member to the next.
#[derive(Clone, Copy)]
pub(super) struct Member {
    code: *const Code,
    runner: *const Runner<'static>,
    client: *const (),
    landing: usize,
    holds: u32,
}

/// A system thread's state. It cannot be sent to another, and it has no destructor.
pub struct Context {
    code: Cell<*const Code>,
    runner: Cell<*const Runner<'static>>,
    /// For the runtime that the kernel calls. It is null when a member starts on a new stack.
    pub client: Cell<*const ()>,
    /// See [`Self::call`].
    pub(super) landing: Cell<usize>,
    /// The system's locks that the member holds. It is not interrupted while it has any.
    pub holds: Cell<u32>,
    pub(super) fibres: Cell<usize>,
    /// Counts the members that have been started or resumed.
    pub(super) switches: Cell<u32>,
    /// The last in which it has been counted in a [`Load`](super::load::Load).
    pub(super) period: Cell<u32>,
    idle_since: Cell<Option<Instant>>,
    polling_since: Cell<Option<Instant>>,
    pub(super) timers: preempt::State,
}

/// What the system and its libraries keep for each thread, and fibres therefore have to exchange.
struct ThreadState {
    errno: (*mut i32, i32),
    exceptions: Option<(*mut [usize; 2], [usize; 2])>,
    floats: Option<Controls>,
}

impl ThreadState {
    #[inline]
    fn take(code: Option<&Code>) -> Self {
        // SAFETY: both functions return the address of the calling thread's own variable. An
        // exception record of zeros says that none is being handled.
        unsafe {
            let errno = libc::__errno_location();
            let exceptions = code.and_then(|code| code.exceptions).map(|find| find());
            Self {
                errno: (errno, *errno),
                exceptions: exceptions.map(|place| (place, place.replace([0; 2]))),
                floats: code.is_some_and(|code| code.changes_floats).then(Controls::current),
            }
        }
    }

    #[inline]
    fn put_back(self) {
        if let Some(floats) = &self.floats {
            floats.apply();
        }
        // SAFETY: a member never changes its system thread, so the addresses are still its own.
        unsafe {
            *self.errno.0 = self.errno.1;
            if let Some((place, value)) = self.exceptions {
                *place = value;
            }
        }
    }
}

impl Context {
    /// The calling thread's.
    #[inline]
    pub fn get() -> &'static Self {
        thread_local! {
            static CONTEXT: Context = const {
                Context {
                    code: Cell::new(null()),
                    runner: Cell::new(null()),
                    client: Cell::new(null()),
                    landing: Cell::new(0),
                    holds: Cell::new(0),
                    fibres: Cell::new(0),
                    switches: Cell::new(0),
                    period: Cell::new(0),
                    idle_since: Cell::new(None),
                    polling_since: Cell::new(None),
                    timers: preempt::State::new(),
                }
            };
        }
        // SAFETY: it lasts as long as the thread, and a reference cannot leave the thread.
        unsafe { &*CONTEXT.with(std::ptr::from_ref) }
    }

    #[inline]
    fn save(&self) -> Member {
        let Self { code, runner, client, landing, holds, .. } = self;
        Member {
            code: code.get(),
            runner: runner.get(),
            client: client.get(),
            landing: landing.get(),
            holds: holds.get(),
        }
    }

    #[inline]
    pub(super) fn restore(&self, member: Member) {
        self.code.set(member.code);
        self.runner.set(member.runner);
        self.client.set(member.client);
        self.landing.set(member.landing);
        self.holds.set(member.holds);
        // The timer's handler runs on this thread, and reads them.
        compiler_fence(SeqCst);
    }

    /// Begins a launch, which has nothing to do with any that the thread is in already.
    #[inline]
    pub(super) fn enter(&self, code: &Code) -> Member {
        let outer = self.save();
        self.restore(Member { code, runner: null(), client: null(), landing: 0, holds: 0 });
        outer
    }

    #[inline]
    pub(super) fn set_runner(&self, runner: &Runner<'_>) -> Member {
        let outer = self.save();
        self.restore(Member { runner: std::ptr::from_ref(runner).cast(), ..outer });
        outer
    }

    pub(super) fn begin_fibre(&self, runner: &Runner<'_>) {
        let (code, runner) = (self.code.get(), std::ptr::from_ref(runner).cast());
        self.restore(Member { code, runner, client: null(), landing: 0, holds: 0 });
    }

    /// # Safety
    /// The result is used only while the present member runs.
    #[inline]
    pub(super) unsafe fn runner<'a>(&self) -> Option<&'a Runner<'a>> {
        // SAFETY: a runner outlives its members.
        unsafe { self.runner.get().cast::<Runner<'a>>().as_ref() }
    }

    #[inline]
    pub(super) fn code(&self) -> Option<&Code> {
        // SAFETY: the pointer is set only during a launch, which borrows the code.
        unsafe { self.code.get().as_ref() }
    }

    pub fn is_in_launch(&self) -> bool {
        !self.code.get().is_null()
    }

    /// Whether the caller is one of several members.
    #[inline]
    pub fn is_in_group(&self) -> bool {
        !self.runner.get().is_null()
    }

    #[inline]
    pub(super) fn note_switch(&self) {
        self.switches.set(self.switches.get().wrapping_add(1));
    }

    #[inline]
    pub(super) fn note_progress(&self) {
        self.note_switch();
        self.idle_since.set(None);
        self.polling_since.set(None);
    }

    /// Lets the thread's other members run once.
    pub fn pause(&self, status: Status) {
        let (member, thread) = (self.save(), ThreadState::take(self.code()));
        // SAFETY: the present member makes this call.
        let runner = unsafe { self.runner() };
        if let Some(status) = runner.map_or(Some(status), |runner| runner.pause(status)) {
            self.react(status);
        }
        thread.put_back();
        self.restore(member);
    }

    /// Gives up the core if the thread as a whole has got nowhere.
    #[inline(never)]
    fn react(&self, status: Status) {
        match status {
            Status::Blocked | Status::Queued => self.idle(),
            Status::Spinning => std::thread::yield_now(),
            Status::Preempted | Status::Progress => self.idle_since.set(None),
        }
    }

    /// Lets the others run, for a member that has made a call which a spin might make. If it keeps
    /// doing so, it is taken to be one.
    pub fn poll(&self) {
        // SAFETY: the present member makes this call.
        let Some(runner) = unsafe { self.runner() }.filter(|_| self.holds.get() == 0) else {
            return;
        };
        runner.seek_help();
        self.pause(self.suspect_spin_after(LONGEST_POLLING));
    }

    /// Lets the others run and start, for a member that is waiting for one of them.
    pub fn spin(&self) {
        // SAFETY: the present member makes this call.
        unsafe { self.runner() }.into_iter().for_each(Runner::seek_help);
        self.pause(Status::Spinning);
    }

    /// The status of a member that shows no sign of waiting. Whenever the thread has started no other
    /// for `limit`, it is taken to be spinning all the same.
    pub(super) fn suspect_spin_after(&self, limit: Duration) -> Status {
        let now = Instant::now();
        let since = self.polling_since.get().unwrap_or(now);
        let is_spin = now - since > limit;
        self.polling_since.set((!is_spin).then_some(since));
        if is_spin { Status::Spinning } else { Status::Preempted }
    }

    /// Returns when `is_over` does. `status` is `Blocked` or `Queued`.
    #[inline]
    pub fn wait(&self, status: Status, mut is_over: impl FnMut() -> bool) {
        let mut report = if status == Status::Blocked { Status::Progress } else { status };
        while !is_over() {
            self.pause(std::mem::replace(&mut report, status));
        }
        self.idle_since.set(None);
    }

    /// The sleeps grow with the wait, which they therefore lengthen by a small fraction.
    fn idle(&self) {
        let now = Instant::now();
        let since = self.idle_since.get().unwrap_or(now);
        self.idle_since.set(Some(since));
        match now - since {
            waited if waited < POLLING / 50 => (0..4).for_each(|_| std::hint::spin_loop()),
            waited if waited < POLLING => std::thread::yield_now(),
            waited => std::thread::sleep(LONGEST_SLEEP.min(waited / 16)),
        }
    }
}
