//! Letting a process fork while its workers are idle.
//!
//! A fork keeps none of the workers. An idle one holds nothing, so the child only has to forget it.
//! Every pool is locked across the fork, after a wait for its workers to finish their work. A pool
//! that is still busy leaves the child [stranded](crate::base::fork).

use std::cell::RefCell;
use std::sync::{Arc, Once, RwLockWriteGuard, Weak};
use std::time::{Duration, Instant};

use super::{Shared, State, Workers};
use crate::base::sync::{Mutex, MutexGuard, lock};
use crate::base::{fork, threads};

/// The longest wait. The work may itself be waiting for something that follows the fork.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

static POOLS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// What the forking thread holds. Each guard comes before its pool, so that it is dropped first.
struct Locked {
    pools: Vec<(MutexGuard<'static, State>, Arc<Shared>)>,
    _list: MutexGuard<'static, Vec<Weak<Shared>>>,
    _gate: RwLockWriteGuard<'static, ()>,
}

thread_local! {
    /// It has no destructor, so that a thread can fork to its last moment.
    static LOCKED: std::mem::ManuallyDrop<RefCell<Option<Locked>>> =
        const { std::mem::ManuallyDrop::new(RefCell::new(None)) };
}

pub(super) fn register(pool: &Arc<Shared>) {
    static HANDLERS: Once = Once::new();
    fork::install_handler();
    // SAFETY: the handlers take no argument, and the library is never unloaded.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
    let mut pools = lock(&POOLS);
    pools.retain(|pool| pool.strong_count() > 0);
    pools.push(Arc::downgrade(pool));
}

/// Every pool of the process.
pub(super) fn pools() -> Vec<Arc<Shared>> {
    lock(&POOLS).iter().filter_map(Weak::upgrade).collect()
}

impl State {
    fn is_idle(&self) -> bool {
        self.running == 0 && self.demand() == 0 && self.deferred.is_empty()
    }
}

impl Locked {
    fn new() -> Self {
        let (_gate, list) = (fork::lock(), lock(&POOLS));
        let hold = |pool: Arc<Shared>| {
            // SAFETY: the guard is stored beside a reference to its pool, and is dropped first.
            let guard = lock(&unsafe { &*Arc::as_ptr(&pool) }.state);
            (guard, pool)
        };
        Self {
            pools: list.iter().filter_map(Weak::upgrade).map(hold).collect(),
            _list: list,
            _gate,
        }
    }

    fn is_idle(&self) -> bool {
        self.pools.iter().all(|(state, _)| state.is_idle())
    }

    /// Whether the child can use its runtime if the fork waits, as far as can be told.
    fn is_worth_waiting(&self) -> bool {
        let is_stuck = |state: &State| !state.is_idle() && state.taken_at_fork == Some(state.taken);
        let running: usize = self.pools.iter().map(|(state, _)| state.running).sum();
        !Workers::is_any_worker()
            && threads::others_inside() <= running
            && !self.pools.iter().any(|(state, _)| is_stuck(state))
    }
}

extern "C" fn before_fork() {
    if fork::is_stranded() {
        return;
    }
    let (began, mut locked) = (Instant::now(), Locked::new());
    while !locked.is_idle() && locked.is_worth_waiting() {
        if began.elapsed() > LONGEST_WAIT {
            locked.pools.iter_mut().for_each(|(state, _)| state.taken_at_fork = Some(state.taken));
            break;
        }
        drop(locked);
        for pool in pools() {
            drop(pool.poll_deferred(lock(&pool.state), true));
        }
        std::thread::sleep(Duration::from_micros(100));
        locked = Locked::new();
    }
    LOCKED.with(|slot| slot.replace(Some(locked)));
}

extern "C" fn in_parent() {
    drop(LOCKED.with(|slot| slot.take()));
}

extern "C" fn in_child() {
    let Some(mut locked) = LOCKED.with(|slot| slot.take()) else { return };
    if !locked.is_idle() {
        return fork::strand();
    }
    for (state, _) in &mut locked.pools {
        let empty = State { executor: state.executor, ..State::default() };
        // Its handles name threads that this process does not have.
        std::mem::forget(std::mem::replace(&mut **state, empty));
    }
}
