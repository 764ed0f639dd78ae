//! Letting a process fork while its workers are idle.
//!
//! A fork keeps none of the workers. An idle one holds nothing, so the child only has to forget it.
//! Every pool is locked across the fork, after a short wait for its workers to become idle. A pool
//! that is still busy leaves the child [stranded](crate::threads).

use std::cell::RefCell;
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use super::{Shared, State};
use crate::sync::{Mutex, MutexGuard, lock};
use crate::threads;

/// Ample for a worker that has finished its work, and has yet to say so.
const PATIENCE: Duration = Duration::from_millis(50);

static POOLS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// What the forking thread holds. Each guard comes before its pool, so that it is dropped first.
struct Locked {
    pools: Vec<(MutexGuard<'static, State>, Arc<Shared>)>,
    _list: MutexGuard<'static, Vec<Weak<Shared>>>,
}

thread_local! {
    /// It has no destructor, so that a thread can fork to its last moment.
    static LOCKED: std::mem::ManuallyDrop<RefCell<Option<Locked>>> =
        const { std::mem::ManuallyDrop::new(RefCell::new(None)) };
}

pub(super) fn register(pool: &Arc<Shared>) {
    static HANDLERS: Once = Once::new();
    // SAFETY: the handlers take no argument, and the library is never unloaded.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
    let mut pools = lock(&POOLS);
    pools.retain(|pool| pool.strong_count() > 0);
    pools.push(Arc::downgrade(pool));
}

impl State {
    fn is_idle(&self) -> bool {
        self.running == 0 && self.demand() == 0
    }
}

impl Locked {
    fn new() -> Self {
        let list = lock(&POOLS);
        let hold = |pool: Arc<Shared>| {
            // SAFETY: the guard is stored beside a reference to its pool, and is dropped first.
            let guard = lock(&unsafe { &*Arc::as_ptr(&pool) }.state);
            (guard, pool)
        };
        Self { pools: list.iter().filter_map(Weak::upgrade).map(hold).collect(), _list: list }
    }

    fn is_idle(&self) -> bool {
        self.pools.iter().all(|(state, _)| state.is_idle())
    }

    fn idle_presences(&self) -> usize {
        self.pools.iter().map(|(state, _)| state.idle_presences).sum()
    }
}

extern "C" fn before_fork() {
    if threads::is_stranded() {
        return;
    }
    let (began, mut locked) = (Instant::now(), Locked::new());
    // With other threads of the program's around, the child is stranded whatever the workers do.
    let is_hopeless = |locked: &Locked| {
        let running: usize = locked.pools.iter().map(|(state, _)| state.running).sum();
        threads::others() > locked.idle_presences() + running
    };
    while !locked.is_idle() && !is_hopeless(&locked) && began.elapsed() < PATIENCE {
        drop(locked);
        std::thread::sleep(Duration::from_micros(100));
        locked = Locked::new();
    }
    threads::excuse(locked.idle_presences());
    LOCKED.with(|slot| slot.replace(Some(locked)));
}

extern "C" fn in_parent() {
    if let Some(locked) = LOCKED.with(|slot| slot.take()) {
        threads::recount(locked.idle_presences());
    }
}

extern "C" fn in_child() {
    let Some(mut locked) = LOCKED.with(|slot| slot.take()) else { return };
    if !locked.is_idle() {
        return threads::strand();
    }
    for (state, _) in &mut locked.pools {
        let empty = State { executor: state.executor, ..State::default() };
        // Its handles name threads that this process does not have.
        std::mem::forget(std::mem::replace(&mut **state, empty));
    }
}
