//! The host threads that work for one device.
//!
//! No thread exists until there is a job. Up to one for each core starts as soon as a job finds
//! none free. Beyond that a job waits its turn, and a watcher adds a thread whenever the backlog
//! has not moved for a moment, so that a job that blocks starves nobody. A thread without work
//! polls briefly, then sleeps, and in the end exits.
//!
//! Everything is decided under one mutex. The invariant: each job in the backlog has a
//! searching worker to take it, or else the watcher is awake.

mod borrowed;
mod mask;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use rustix::thread::{CpuSet, sched_setaffinity};

use crate::error::{Error, Result};
use crate::sync::{self, Condvar, Mutex, MutexGuard, lock, thread};
use crate::threads::Presence;

/// How long the backlog may stand still before another thread is added.
const STALL: Duration = Duration::from_millis(1);
/// How long a thread sleeps without work before it exits.
const RETIREMENT: Duration = Duration::from_secs(10);

/// See [`Workers::keep_all_threads`].
static KEEPS_THREADS: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);

thread_local! {
    /// The pool that this thread works for.
    static EMPLOYER: std::cell::Cell<*const Shared> = const { std::cell::Cell::new(std::ptr::null()) };
}

/// Something for a worker to do. It must not panic.
pub(crate) trait Job: Send + Sync {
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
    state: Mutex<State>,
    /// The length of the backlog, for polling without the mutex. Only a hint.
    queued: std::sync::atomic::AtomicUsize,
    watcher: Condvar,
    /// Notified when a thread exits, or a stop is called off.
    stopped: Condvar,
}

#[derive(Default)]
struct State {
    backlog: VecDeque<Arc<dyn Job>>,
    /// Jobs ever taken from the backlog.
    taken: u64,
    live: usize,
    /// Workers that will look at the backlog before they sleep.
    searching: usize,
    /// The last to fall asleep is woken first, as its caches and its OpenMP team are warm.
    sleepers: Vec<Arc<Condvar>>,
    watcher: Watcher,
    /// Those that have been started, and had not finished when the last was.
    threads: Vec<thread::JoinHandle<()>>,
    /// Threads exit instead of sleeping.
    closed: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Watcher {
    #[default]
    Absent,
    Asleep,
    Awake,
}

impl Workers {
    /// A pool that has no thread yet.
    pub fn new(placement: Placement) -> Self {
        let (state, queued, watcher, stopped) = Default::default();
        Self(Arc::new(Shared { placement, state, queued, watcher, stopped }))
    }

    /// Where and how the workers run.
    pub fn placement(&self) -> &Placement {
        &self.0.placement
    }

    /// Whether the calling thread is one of these workers.
    pub fn is_current(&self) -> bool {
        EMPLOYER.get() == Arc::as_ptr(&self.0)
    }

    /// Whether a job is waiting for a worker. Only a hint.
    pub(crate) fn is_wanted(&self) -> bool {
        self.0.queued.load(Relaxed) > 0
    }

    /// From now on no worker of any pool exits, for a library that does not survive the exit of a
    /// thread that has called it.
    pub fn keep_all_threads() {
        if !KEEPS_THREADS.load(Relaxed) {
            KEEPS_THREADS.store(true, Relaxed);
        }
    }

    /// Waits until the workers have finished their jobs and ended. A new job calls that off.
    pub fn stop(&self) {
        if KEEPS_THREADS.load(Relaxed) {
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
    pub(crate) fn dispatch(&self, job: Arc<dyn Job>) -> Result<()> {
        let mut state = lock(&self.0.state);
        if std::mem::take(&mut state.closed) {
            self.0.stopped.notify_all();
        }
        let mut sleeper = None;
        if state.backlog.len() >= state.searching {
            sleeper = self.0.recruit(&mut state)?;
        }
        state.backlog.push_back(job);
        self.0.queued.store(state.backlog.len(), Relaxed);
        drop(state);
        if let Some(sleeper) = sleeper {
            sleeper.notify_one();
        }
        Ok(())
    }
}

impl Shared {
    fn close(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        state.closed = true;
        state.sleepers.iter().for_each(|sleeper| sleeper.notify_one());
        self.watcher.notify_one();
        state
    }

    /// Finds one more searching worker, or leaves that to the watcher. The caller notifies the
    /// condition variable that comes back.
    fn recruit(self: &Arc<Self>, state: &mut State) -> Result<Option<Arc<Condvar>>> {
        if let Some(sleeper) = state.sleepers.pop() {
            state.searching += 1;
            return Ok(Some(sleeper));
        }
        if state.live < (self.placement.cores.count() as usize).max(1) {
            match self.add_worker(state) {
                Ok(()) => return Ok(None),
                Err(error) if state.live == 0 => return Err(error),
                Err(_) => {}
            }
        }
        // Loom has room for few threads, so only a model with one core gets a watcher.
        if cfg!(loom) && self.placement.cores.count() > 1 {
            return Ok(None);
        }
        let watcher = state.watcher;
        match watcher {
            // Without a watcher the job still runs, when one of the workers comes free.
            Watcher::Absent if self.spawn("davit-watcher", Self::watch, state).is_err() => {
                return Ok(None);
            }
            Watcher::Asleep => self.watcher.notify_one(),
            Watcher::Absent | Watcher::Awake => {}
        }
        state.watcher = Watcher::Awake;
        Ok(None)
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
        let (presence, _mask) = (Presence::new(), mask::Blocked::new());
        let spawned = builder.spawn(move || {
            let _presence = presence;
            if !cfg!(loom) {
                EMPLOYER.set(Arc::as_ptr(&shared));
                // If those cores have been taken from the process, the inherited ones will do.
                let _ = sched_setaffinity(None, &shared.placement.cores);
            }
            body(&shared);
        });
        let thread = spawned.map_err(|error| Error::system("start a worker thread", error))?;
        #[cfg(not(loom))]
        state.threads.retain(|other| !other.is_finished());
        state.threads.extend((!cfg!(loom)).then_some(thread));
        Ok(())
    }

    fn work(self: &Arc<Self>) {
        let bell = Arc::new(Condvar::new());
        let mut state = lock(&self.state);
        let mut has_lingered = false;
        loop {
            if let Some(job) = state.backlog.pop_front() {
                self.queued.store(state.backlog.len(), Relaxed);
                state.taken += 1;
                state.searching -= 1;
                drop(state);
                job.run();
                state = lock(&self.state);
                state.searching += 1;
                has_lingered = false;
            } else if !has_lingered && !cfg!(loom) {
                drop(state);
                has_lingered = !sync::linger(|| self.queued.load(Relaxed) > 0);
                state = lock(&self.state);
            } else {
                state.searching -= 1;
                state.sleepers.push(Arc::clone(&bell));
                let place =
                    |state: &State| state.sleepers.iter().rposition(|b| Arc::ptr_eq(b, &bell));
                state = nap(&bell, state, RETIREMENT, |state| place(state).is_none());
                while KEEPS_THREADS.load(Relaxed) && place(&state).is_some() {
                    state = bell.wait(state).unwrap_or_else(PoisonError::into_inner);
                }
                if let Some(place) = place(&state) {
                    state.sleepers.remove(place);
                    state.live -= 1;
                    self.stopped.notify_all();
                    return;
                }
            }
        }
    }

    fn watch(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        while state.watcher == Watcher::Awake {
            let taken = state.taken;
            drop(state);
            sync::sleep(STALL);
            state = lock(&self.state);
            if state.backlog.len() <= state.searching {
                state.watcher = Watcher::Asleep;
                state = nap(&self.watcher, state, RETIREMENT, |s| s.watcher == Watcher::Awake);
            } else if state.taken == taken && state.searching == 0 {
                // If the system refuses a thread, the next round asks again.
                let _ = self.add_worker(&mut state);
            }
        }
        state.watcher = Watcher::Absent;
        self.stopped.notify_all();
    }
}

/// Sleeps until `called`, the pool closes, or `limit` passes without a notification.
fn nap<'a>(
    bell: &Condvar,
    mut state: MutexGuard<'a, State>,
    limit: Duration,
    called: impl Fn(&State) -> bool,
) -> MutexGuard<'a, State> {
    while !called(&state) && !state.closed {
        let (held, wait) = bell.wait_timeout(state, limit).unwrap_or_else(PoisonError::into_inner);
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
