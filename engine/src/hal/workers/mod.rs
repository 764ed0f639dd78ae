//! The host threads that work for one device.
//!
//! No thread exists until there is work: a job, or an offer to help another thread ([`helpers`]). Up
//! to one for each core starts as soon as work finds none free. Beyond that the work waits its turn,
//! and the [`watcher`] adds threads for those that are blocked. A thread without work polls briefly,
//! then sleeps, and in the end exits.
//!
//! Everything is decided under one mutex. The invariant: each job in the backlog, and each place
//! in an offer, has a searching worker to take it, or else the watcher is awake.

mod borrowed;
mod deferred;
#[cfg(not(loom))]
mod fork;
mod helpers;
mod occupied;
mod parts;
mod standby;
mod watcher;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use rustix::thread::{CpuSet, Pid, gettid, sched_setaffinity};
use smallvec::SmallVec;

pub(crate) use self::deferred::DeferredJob;
pub use self::helpers::Helpers;
use self::helpers::Offer;
pub use self::parts::{Cursor, Parts};
pub use self::watcher::Executor;
use self::watcher::Watcher;
use crate::base::sync::{self, Condvar, Mutex, MutexGuard, Padded, lock, thread};
use crate::base::{Error, Result, race_detector, signals, threads};

/// How long a thread sleeps without work before it exits.
const RETIREMENT: Duration = Duration::from_secs(10);

/// See [`Workers::keep_all_threads`].
static KEEPS_THREADS: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);

/// See [`Workers::retire_promptly`].
static RETIRES_PROMPTLY: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
const PROMPT_RETIREMENT: Duration = Duration::from_millis(100);

fn keeps_threads() -> bool {
    KEEPS_THREADS.load(Relaxed) && !RETIRES_PROMPTLY.load(Relaxed)
}

thread_local! {
    /// The pool that this thread works for.
    static CURRENT_POOL: std::cell::Cell<*const Shared> = const { std::cell::Cell::new(std::ptr::null()) };
}

/// Something for a worker to do. A panic ends the job, and not the worker.
pub trait Job: Send + Sync {
    /// Does it.
    fn run(self: Arc<Self>);
}

/// Where and how a device's workers run.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The cores that each may use. The whole set, because a kernel's team inherits it.
    pub cores: CpuSet,
    /// The size of each one's stack, in bytes.
    pub stack: usize,
}

/// A pool of threads. Dropping it lets them exit once the backlog is done.
pub struct Workers(Arc<Shared>);

struct Shared {
    placement: Placement,
    /// How many cores that has.
    cores: usize,
    state: Mutex<State>,
    /// [`State::demand`], for polling without the mutex. Only a hint.
    queued: Padded<std::sync::atomic::AtomicUsize>,
    standby: standby::Standby,
    watcher: Condvar,
    /// Notified when a thread exits, or a stop is called off.
    stopped: Condvar,
}

#[derive(Default)]
struct State {
    backlog: VecDeque<Arc<dyn Job>>,
    offers: VecDeque<Arc<Offer>>,
    /// The places that those have left.
    places: usize,
    /// The jobs that the watcher polls.
    deferred: Vec<Arc<dyn DeferredJob>>,
    /// Jobs and places ever taken.
    taken: u64,
    live: usize,
    /// The system's numbers for those, the oldest first.
    ids: Vec<Pid>,
    /// Threads that are working or ending, and so may hold locks.
    running: usize,
    /// What `taken` was when a fork last gave up waiting for those.
    #[cfg(not(loom))]
    taken_at_fork: Option<u64>,
    executor: Executor,
    /// Workers that will look at the backlog before they sleep.
    searching: usize,
    /// The last to fall asleep is woken first, as its caches are warm.
    sleepers: Vec<Arc<Condvar>>,
    watcher: Watcher,
    /// Those that have been started, and had not finished when the last was.
    threads: Vec<thread::JoinHandle<()>>,
    /// Threads exit instead of sleeping.
    closed: bool,
}

impl State {
    /// The workers that there is work for.
    fn demand(&self) -> usize {
        self.backlog.len() + self.places
    }
}

impl Workers {
    /// A pool that has no thread yet.
    pub fn new(placement: Placement) -> Self {
        let (state, queued, watcher, stopped) = Default::default();
        let cores = (placement.cores.count() as usize).max(1);
        let standby = standby::Standby::new(&placement.cores);
        let pool = Arc::new(Shared { placement, cores, state, queued, standby, watcher, stopped });
        #[cfg(not(loom))]
        fork::register(&pool);
        Self(pool)
    }

    /// How many cores the workers have.
    #[inline]
    pub fn cores(&self) -> usize {
        self.0.cores
    }

    /// Says where kernels compute, so that the pool can tell which workers are only waiting.
    pub fn set_executor(&self, executor: Executor) {
        lock(&self.0.state).executor = executor;
    }

    /// Where and how the workers run.
    pub fn placement(&self) -> &Placement {
        &self.0.placement
    }

    /// Whether the calling thread is one of these workers.
    pub fn is_current(&self) -> bool {
        CURRENT_POOL.get() == Arc::as_ptr(&self.0)
    }

    /// Whether any work is waiting for a worker. Only a hint.
    pub fn is_wanted(&self) -> bool {
        self.0.queued.0.load(Relaxed) > 0
    }

    /// From now on no worker of any pool exits, for a library that does not survive the exit of a
    /// thread that has called it.
    pub fn keep_all_threads() {
        if !KEEPS_THREADS.load(Relaxed) {
            KEEPS_THREADS.store(true, Relaxed);
        }
    }

    /// From now on the idle threads of every pool exit at once, even if they were to be kept. A
    /// process whose main thread has ended lives until its last thread does.
    #[cfg(not(loom))]
    pub fn retire_promptly() {
        RETIRES_PROMPTLY.store(true, Relaxed);
        for pool in fork::pools() {
            let state = lock(&pool.state);
            state.sleepers.iter().for_each(|sleeper| sleeper.notify_one());
            pool.watcher.notify_one();
        }
    }

    /// Whether the caller is a worker of any pool.
    pub fn is_any_worker() -> bool {
        !CURRENT_POOL.get().is_null()
    }

    /// Waits until the workers have finished their jobs and ended. A new job calls that off.
    pub fn stop(&self) {
        if keeps_threads() {
            return;
        }
        let mut state = self.0.close();
        while state.closed && !self.is_current() {
            if state.live == 0 && state.watcher == Watcher::Absent {
                // They may have destructors left to run, which would strand a forked child.
                let ending = std::mem::take(&mut state.threads);
                drop(state);
                return ending.into_iter().for_each(|thread| _ = thread.join());
            }
            state = self.0.stopped.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Has a worker run `job`. Fails only if there is none and none can be started.
    pub fn dispatch(&self, job: Arc<dyn Job>) -> Result<()> {
        self.0.post(1, |state| state.backlog.push_back(job))
    }

    /// The same, for a job that a running worker is expected to come free for. It wakes no other,
    /// unless it is still waiting after a moment.
    pub fn dispatch_soon(&self, job: Arc<dyn Job>) -> Result<()> {
        let mut state = lock(&self.0.state);
        if state.closed || state.demand() >= state.searching && !self.0.wake_watcher(&mut state) {
            drop(state);
            return self.dispatch(job);
        }
        state.backlog.push_back(job);
        self.0.publish_demand(&state);
        Ok(())
    }
}

impl Shared {
    /// Finds workers for what `add` puts in the state, which is work for `count` of them.
    fn post(self: &Arc<Self>, count: usize, add: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = lock(&self.state);
        if std::mem::take(&mut state.closed) {
            self.stopped.notify_all();
        }
        let mut sleepers = SmallVec::<[_; 4]>::new();
        for _ in 0..(state.demand() + count).saturating_sub(state.searching).min(count) {
            sleepers.extend(self.find_worker(&mut state)?);
        }
        add(&mut state);
        self.publish_demand(&state);
        drop(state);
        for sleeper in sleepers {
            sleeper.notify_one();
        }
        Ok(())
    }

    fn publish_demand(&self, state: &State) {
        self.queued.0.store(state.demand(), Relaxed);
    }

    fn close(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        state.closed = true;
        state.sleepers.iter().for_each(|sleeper| sleeper.notify_one());
        self.watcher.notify_one();
        state
    }

    /// Finds one more searching worker, or leaves that to the watcher. The caller notifies the
    /// condition variable that comes back.
    fn find_worker(self: &Arc<Self>, state: &mut State) -> Result<Option<Arc<Condvar>>> {
        if let Some(sleeper) = state.sleepers.pop() {
            state.searching += 1;
            return Ok(Some(sleeper));
        }
        if state.live < self.cores {
            match self.add_worker(state) {
                Ok(()) => return Ok(None),
                Err(error) if state.live == 0 => return Err(error),
                Err(_) => {}
            }
        }
        // Without a watcher the job still runs, when one of the workers comes free.
        self.wake_watcher(state);
        Ok(None)
    }

    /// Says whether it is awake now.
    fn wake_watcher(self: &Arc<Self>, state: &mut State) -> bool {
        // Loom has room for few threads, so only a model with one core gets a watcher.
        if cfg!(loom) && self.cores > 1 {
            return false;
        }
        let watcher = state.watcher;
        match watcher {
            Watcher::Absent if self.spawn("davit-watcher", Self::watch, state).is_err() => {
                return false;
            }
            Watcher::Asleep => self.watcher.notify_one(),
            Watcher::Absent | Watcher::Awake => {}
        }
        state.watcher = Watcher::Awake;
        true
    }

    fn add_worker(self: &Arc<Self>, state: &mut State) -> Result<()> {
        self.spawn("davit-worker", Self::work, state)?;
        state.live += 1;
        state.searching += 1;
        Ok(())
    }

    fn spawn(self: &Arc<Self>, name: &str, body: fn(&Arc<Self>), state: &mut State) -> Result<()> {
        let shared = Arc::clone(self);
        let builder = thread::Builder::new().name(name.into());
        let builder = if cfg!(loom) { builder } else { builder.stack_size(self.placement.stack) };
        let _mask = signals::Blocked::new();
        let spawned = builder.spawn(move || {
            if !cfg!(loom) {
                CURRENT_POOL.set(Arc::as_ptr(&shared));
                // If those cores have been taken from the process, the inherited ones will do.
                let _ = sched_setaffinity(None, &shared.placement.cores);
            }
            let _stack = signals::HandlerStack::new();
            body(&shared);
        });
        let thread = spawned.map_err(|error| Error::system("start a worker thread", error))?;
        #[cfg(not(loom))]
        state.threads.retain(|other| !other.is_finished());
        state.threads.extend((!cfg!(loom)).then_some(thread));
        Ok(())
    }

    fn work(self: &Arc<Self>) {
        let (wakeup, id) = (Arc::new(Condvar::new()), gettid());
        let mut state = lock(&self.state);
        state.ids.push(id);
        let mut has_polled = false;
        loop {
            if let Some(job) = state.backlog.pop_front() {
                state = self.perform(state, || _ = sync::contain_panic(|| job.run()));
                has_polled = false;
            } else if let Some(offer) = state.take_offer() {
                state = self.perform(state, move || self.accept(offer));
                has_polled = false;
            } else if !has_polled && !cfg!(loom) && state.searching < self.cores.max(2) {
                // Never on all the cores, since the thread that brings more work needs one.
                drop(state);
                has_polled = !sync::poll_briefly(|| self.queued.0.load(Relaxed) > 0);
                state = lock(&self.state);
            } else {
                state.searching -= 1;
                state.sleepers.push(Arc::clone(&wakeup));
                let place =
                    |state: &State| state.sleepers.iter().rposition(|b| Arc::ptr_eq(b, &wakeup));
                state = sleep_until(&wakeup, state, |state| place(state).is_none());
                while keeps_threads() && place(&state).is_some() {
                    state = wakeup.wait(state).unwrap_or_else(PoisonError::into_inner);
                }
                if let Some(place) = place(&state) {
                    state.sleepers.remove(place);
                    state.live -= 1;
                    state.ids.retain(|&other| other != id);
                    self.stopped.notify_all();
                    return drop(self.unlocked(state, threads::run_exit_actions));
                }
                has_polled = false;
            }
        }
    }

    /// Does work that the calling worker has just taken.
    fn perform<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        work: impl FnOnce(),
    ) -> MutexGuard<'a, State> {
        // The worker may have had the mutex back from a condition variable.
        race_detector::synchronize_on(&self.state);
        self.publish_demand(&state);
        state.taken += 1;
        state.searching -= 1;
        let mut state = self.unlocked(state, work);
        state.searching += 1;
        state
    }

    /// Calls `body` without the mutex, as a thread that is not idle.
    fn unlocked<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        body: impl FnOnce(),
    ) -> MutexGuard<'a, State> {
        state.running += 1;
        drop(state);
        body();
        let mut state = lock(&self.state);
        state.running -= 1;
        state
    }
}

/// Sleeps until `called`, the pool closes, or it is time to exit.
fn sleep_until<'a>(
    wakeup: &Condvar,
    mut state: MutexGuard<'a, State>,
    called: impl Fn(&State) -> bool,
) -> MutexGuard<'a, State> {
    while !called(&state) && !state.closed {
        let limit = if RETIRES_PROMPTLY.load(Relaxed) { PROMPT_RETIREMENT } else { RETIREMENT };
        let (held, wait) =
            wakeup.wait_timeout(state, limit).unwrap_or_else(PoisonError::into_inner);
        state = held;
        if wait.timed_out() {
            break;
        }
    }
    state
}

impl Drop for Workers {
    fn drop(&mut self) {
        drop(self.0.close());
    }
}
