//! Starting a kernel outside any team, as cheaply as the kernel allows.
//!
//! A kernel launched from a host parallel region or a task must not see that team or task. A
//! worker thread is outside them, but going there and back costs microseconds, and a kernel
//! can only tell where it is by calling the OpenMP runtime. So it starts on the calling thread,
//! on a stack of its own. If it reaches a gate ([`super::thunks`]) the stack moves to a worker,
//! and the call goes on from there. Until then the kernel has learnt nothing about its thread
//! from OpenMP, and the thread that it leaves is blocked until it is done.

use std::cell::Cell;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use davit_engine::{Error, HostAddr, Result, Workers};

type Query = unsafe extern "C" fn() -> i32;

/// The host runtime's routines that say whether a thread is in a team or a task.
#[derive(Clone, Copy)]
pub(super) struct Teams {
    level: Query,
    in_explicit_task: Option<Query>,
}

impl Teams {
    /// `None` if the process has no OpenMP runtime.
    ///
    /// # Safety
    /// `resolve` finds OpenMP's routines, in a library that is never unloaded.
    pub unsafe fn new(resolve: impl Fn(&str) -> Option<HostAddr>) -> Option<Self> {
        let query = |name| {
            resolve(name)
                // SAFETY: the caller's contract; both take nothing and return an `int`.
                .map(|addr| unsafe { std::mem::transmute::<*mut (), Query>(addr.as_ptr()) })
        };
        Some(Self {
            level: query("omp_get_level")?,
            in_explicit_task: query("omp_in_explicit_task"),
        })
    }

    #[inline]
    fn enclose_caller(self) -> bool {
        davit_engine::threads::yield_to_exit();
        // SAFETY: any thread may call them at any time.
        unsafe { (self.level)() > 0 || self.in_explicit_task.is_some_and(|query| query() != 0) }
    }
}

/// Whether calling the import `name` can be the first thing that shows a kernel its team.
/// libomp's other `__kmpc_` entries take a thread number, which comes from one of these.
pub(super) fn can_tell_its_team(name: &str) -> bool {
    [
        "omp_",
        "ompc_",
        "kmp_",
        "GOMP_",
        "__kmpc_global_",
        "__kmpc_bound_",
        "__kmpc_fork_",
        "__kmpc_in_parallel",
    ]
    .iter()
    .any(|prefix| name.starts_with(prefix))
}

/// Where an image's kernels run.
#[derive(Clone, Copy)]
pub(super) enum Policy {
    /// They never call an OpenMP runtime.
    OnCaller,
    /// All their calls pass a gate.
    HandOverAtGate(Teams),
    /// They might call it through another library.
    HandOverAtStart(Teams),
    /// The device has cores of its own.
    OnWorker,
}

thread_local! {
    /// Set while this thread runs a kernel that has to move if it reaches a gate.
    static MOVABLE: Cell<*const Yielder<(), ()>> = const { Cell::new(std::ptr::null()) };
    static SPARE_STACK: Cell<Option<DefaultStack>> = const { Cell::new(None) };
}

impl Policy {
    #[inline]
    pub fn run(self, workers: &Workers, mut kernel: impl FnMut() + Send) -> Result<()> {
        match self {
            Self::HandOverAtGate(teams) if teams.enclose_caller() => {
                run_movable(workers, &mut kernel)
            }
            Self::HandOverAtStart(teams) if teams.enclose_caller() => workers.run(&mut kernel),
            Self::OnWorker if !workers.is_current() => workers.run(&mut kernel),
            _ => {
                kernel();
                Ok(())
            }
        }
    }
}

/// A suspended kernel on its way to a worker.
struct Moving(Coroutine<(), (), ()>);

// SAFETY: the stack holds the kernel's frames, a closure that is `Send`, and `gate`, which
// keeps nothing of its thread's across the move.
unsafe impl Send for Moving {}

impl Moving {
    fn finish(&mut self) {
        self.0.resume(());
    }
}

fn run_movable(workers: &Workers, kernel: &mut (dyn FnMut() + Send)) -> Result<()> {
    let stack = match SPARE_STACK.try_with(Cell::take) {
        Ok(Some(stack)) => stack,
        _ => DefaultStack::new(workers.placement().stack)
            .map_err(|error| Error::system("allocate a kernel's stack", error))?,
    };
    let body = |yielder: &Yielder<(), ()>, ()| {
        MOVABLE.set(yielder);
        kernel();
    };
    let outer = MOVABLE.get();
    // SAFETY: the coroutine is finished or reset before this function returns, so what it
    // borrows outlives it.
    let mut moving = Moving(unsafe { Coroutine::with_stack_unchecked(stack, body) });
    let reached_gate = moving.0.resume(()) == CoroutineResult::Yield(());
    MOVABLE.set(outer);
    let result = if reached_gate { workers.run(&mut || moving.finish()) } else { Ok(()) };
    if !moving.0.done() {
        // SAFETY: no worker could be had. The kernel is abandoned with nothing of ours to drop.
        unsafe { moving.0.force_reset() };
    }
    let _ = SPARE_STACK.try_with(|spare| spare.set(Some(moving.0.into_stack())));
    result
}

/// Called by every gate. Returns on a worker if the kernel had to move.
pub(super) extern "C" fn gate() {
    // SAFETY: the pointer is set only while this thread runs on that coroutine's stack.
    if let Some(yielder) = unsafe { MOVABLE.get().as_ref() } {
        yielder.suspend(());
    }
}
