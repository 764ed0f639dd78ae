//! The thread that gives back memory which has stopped being used.
//!
//! It starts when a pool, or the supply of the table's nodes, has much that is free. It then sweeps
//! every device once a second, and exits when none has needed it. A fork waits for a sweep that is
//! under way, and the child starts a thread of its own when it needs one.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::time::Duration;

use crate::mapping::Heap;
use crate::runtime::DeviceSet;
use crate::{reclaim, signal_mask, threads};

const PERIOD: Duration = Duration::from_secs(1);

static RUNTIMES: Mutex<Vec<Weak<DeviceSet>>> = Mutex::new(Vec::new());
static IS_RUNNING: AtomicBool = AtomicBool::new(false);

fn runtimes() -> MutexGuard<'static, Vec<Weak<DeviceSet>>> {
    RUNTIMES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn register(devices: &Arc<DeviceSet>) {
    if !cfg!(loom) {
        let mut all = runtimes();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(devices));
    }
}

/// Starts the thread, unless it is running. Never waits for a sweep.
#[inline]
pub(crate) fn start() {
    if !cfg!(any(loom, fuzzing)) && !IS_RUNNING.load(Relaxed) && !IS_RUNNING.swap(true, SeqCst) {
        spawn();
    }
}

#[cold]
fn spawn() {
    extern "C" fn in_child() {
        IS_RUNNING.store(false, Relaxed);
    }
    static HANDLER: Once = Once::new();
    // SAFETY: the handler only writes an atomic, and the library is never unloaded.
    HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    let _mask = signal_mask::Blocked::new();
    // If the system refuses a thread, the next call of `start` asks again.
    if std::thread::Builder::new().name("davit-sweeper".into()).spawn(run).is_err() {
        IS_RUNNING.store(false, SeqCst);
    }
}

fn run() {
    loop {
        std::thread::sleep(PERIOD);
        if threads::between_forks(sweep) {
            continue;
        }
        // A call of `start` during that sweep did nothing, so look once more after lowering the flag.
        IS_RUNNING.store(false, SeqCst);
        if !threads::between_forks(sweep) || IS_RUNNING.swap(true, SeqCst) {
            return;
        }
    }
}

/// Says whether anything needed it.
fn sweep() -> bool {
    // A driver may be taking itself apart.
    if threads::is_exiting() {
        return false;
    }
    let (mut heap, mut was_needed) = (Heap::default(), false);
    let all = runtimes().clone();
    for devices in all.iter().filter_map(Weak::upgrade) {
        devices.for_each(|device| was_needed |= device.pool.sweep(&mut heap));
    }
    drop(heap);
    reclaim::trim_nodes() | was_needed
}

/// Has the C library return the free pages inside its heap, which it otherwise keeps.
pub(crate) fn trim_host_heap() {
    // SAFETY: it changes no allocation.
    unsafe { libc::malloc_trim(0) };
}
