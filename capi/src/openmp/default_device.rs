//! OpenMP's default device, which libomp keeps for each task.
//!
//! libomp forgets a thread in a pthread key's destructor, and crashes if that thread asks it again.
//! The program's own destructors may come later and offload. So a key that is made when the library
//! loads, and is therefore destroyed before theirs, tells when to use the last answer instead.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null;
use std::sync::{Mutex, OnceLock};

use davit_backends::Settings;
use davit_engine::threads::ExitHook;

use super::libomp::{Libomp, libomp};
use crate::process::lock;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    New,
    Asked,
    Ending,
}

thread_local! {
    static PHASE: Cell<Phase> = const { Cell::new(Phase::New) };
    static LAST_ANSWER: Cell<i32> = const { Cell::new(0) };
}

static KEY: OnceLock<Option<ExitHook>> = OnceLock::new();

/// Call it when the library loads.
pub fn create_key() {
    extern "C" fn at_thread_exit(_: *mut c_void) {
        PHASE.set(Phase::Ending);
    }
    KEY.get_or_init(|| ExitHook::new(at_thread_exit));
}

/// The calling task's default device, or the environment's if there is no libomp to ask.
#[inline(always)]
pub fn default_device() -> i32 {
    match libomp() {
        Some(libomp) if PHASE.get() == Phase::Asked => ask(libomp),
        libomp => ask_carefully(libomp),
    }
}

#[inline(always)]
fn ask(libomp: &Libomp) -> i32 {
    let number = (libomp.default_device)();
    LAST_ANSWER.set(number);
    number
}

#[cold]
#[inline(never)]
fn ask_carefully(libomp: Option<&Libomp>) -> i32 {
    // libomp registers a thread at its first call, under a ticket lock whose waiters spin and yield.
    // With more threads than cores, each turn of that lock waits for a round of the scheduler. So new
    // threads ask one at a time, and the others sleep.
    static DOOR: Mutex<()> = Mutex::new(());
    let from_environment = || {
        let parse = |text: &str| text.parse().map_err(|_| "it must be a device's number".into());
        Settings::read_or_warn("OMP_DEFAULT_DEVICE", parse).unwrap_or(0)
    };
    let Some(libomp) = libomp else { return from_environment() };
    let _alone = lock(&DOOR);
    match (is_known_to(libomp), PHASE.get()) {
        (true, Phase::Ending) => ask(libomp),
        (true, _) => {
            KEY.get().copied().flatten().map(ExitHook::arm);
            PHASE.set(Phase::Asked);
            ask(libomp)
        }
        (false, Phase::New) => from_environment(),
        (false, _) => LAST_ANSWER.get(),
    }
}

/// Whether libomp has the calling thread, which it registers if it has never had it.
fn is_known_to(libomp: &Libomp) -> bool {
    /// glibc's `PTHREAD_KEYS_MAX`.
    const KEYS: libc::pthread_key_t = 1024;
    // SAFETY: libomp only reads the number if it has given one out, and glibc takes any key.
    unsafe {
        // Its key holds the thread's number plus one, until the key's destructor has run.
        let value = (libomp.thread_number)(null()) as usize + 1;
        (0..KEYS).any(|key| libc::pthread_getspecific(key).addr() == value)
    }
}
