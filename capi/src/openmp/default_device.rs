//! OpenMP's default device, which libomp keeps for each task.
//!
//! libomp forgets a thread in a pthread key's destructor, and crashes if that thread calls it again. The
//! program's own destructors may come later and offload. So a key that is made when the library loads,
//! and is therefore destroyed first, puts libomp's destructor off until the C library's last round.
//! Whatever comes even later gets the last answer. So does a thread that offloads while another is
//! ending the process, since libomp does not survive its own destructor.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null;
use std::sync::{Mutex, OnceLock};

use davit_common::variables;
use davit_engine::backend::threads;
use davit_engine::backend::threads::ExitHook;
use libc::pthread_key_t;

use super::libomp::{Libomp, libomp};
use crate::process::lock;

/// glibc's `PTHREAD_KEYS_MAX` and `PTHREAD_DESTRUCTOR_ITERATIONS`.
const KEYS: pthread_key_t = 1024;
const ROUNDS: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    New,
    Asked,
    /// Its keys' destructors have begun this round.
    Ending(u32),
}

struct ThreadState {
    phase: Cell<Phase>,
    /// It is kept at each call, because libomp's own threads cannot ask once they are ending.
    last_answer: Cell<i32>,
}

thread_local! {
    static STATE: ThreadState =
        const { ThreadState { phase: Cell::new(Phase::New), last_answer: Cell::new(0) } };
    /// The value that has been taken from libomp's key for the time being.
    static POSTPONED: Cell<Option<(pthread_key_t, *mut c_void)>> = const { Cell::new(None) };
}

static KEY: OnceLock<Option<ExitHook>> = OnceLock::new();

/// Call it when the library loads.
pub fn create_key() {
    KEY.get_or_init(|| ExitHook::new(at_thread_exit));
}

fn arm() {
    if let Some(Some(key)) = KEY.get() {
        key.arm();
    }
}

extern "C" fn at_thread_exit(_: *mut c_void) {
    let round = STATE.with(|ThreadState { phase, .. }| {
        let round = if let Phase::Ending(last) = phase.get() { last + 1 } else { 1 };
        phase.set(Phase::Ending(round));
        round
    });
    // SAFETY: the key is libomp's, and gets its own value back. Its calls do not need that value.
    unsafe {
        if round == 1
            && let Some(&[key]) =
                threads::unless_exiting(|| libomp().map(possible_keys)).flatten().as_deref()
        {
            POSTPONED.set(Some((key, libc::pthread_getspecific(key))));
            libc::pthread_setspecific(key, null());
        }
        match POSTPONED.get() {
            Some(_) if round < ROUNDS => arm(),
            _ => _ = POSTPONED.take().map(|(key, value)| libc::pthread_setspecific(key, value)),
        }
    }
}

/// The calling task's default device, or the environment's if there is no libomp to ask.
#[inline(always)]
pub fn default_device() -> i32 {
    // SAFETY: the state has no destructor, so it lasts as long as this thread.
    let state = unsafe { &*STATE.with(std::ptr::from_ref) };
    let ask = || match libomp() {
        Some(libomp) if state.phase.get() == Phase::Asked => ask(libomp, state),
        libomp => ask_carefully(libomp, state),
    };
    threads::unless_exiting(ask).unwrap_or_else(|| without_libomp(state))
}

#[cold]
fn without_libomp(state: &ThreadState) -> i32 {
    if state.phase.get() != Phase::New {
        return state.last_answer.get();
    }
    let parse = |text: &str| text.parse().map_err(|_| "it must be a device's number".into());
    variables::OMP_DEFAULT_DEVICE.read_or_warn(parse).unwrap_or(0)
}

#[inline]
fn ask(libomp: &Libomp, state: &ThreadState) -> i32 {
    let number = (libomp.default_device)();
    state.last_answer.set(number);
    number
}

#[cold]
#[inline(never)]
fn ask_carefully(libomp: Option<&Libomp>, state: &ThreadState) -> i32 {
    // libomp registers a thread at its first call, under a ticket lock whose waiters spin and yield.
    // With more threads than cores, each turn of that lock waits for a round of the scheduler. So new
    // threads ask one at a time, and the others sleep.
    static REGISTERING: Mutex<()> = Mutex::new(());
    let Some(libomp) = libomp else { return without_libomp(state) };
    let _alone = lock(&REGISTERING);
    let is_known = POSTPONED.get().is_some() || !possible_keys(libomp).is_empty();
    match (is_known, state.phase.get()) {
        (true, Phase::Ending(_)) => ask(libomp, state),
        (true, _) => {
            arm();
            state.phase.set(Phase::Asked);
            ask(libomp, state)
        }
        (false, _) => without_libomp(state),
    }
}

/// The keys that may be libomp's, which holds the thread's number plus one until its destructor has run.
/// libomp registers the thread, if it has never had it.
fn possible_keys(libomp: &Libomp) -> Vec<pthread_key_t> {
    // SAFETY: libomp only reads the number if it has given one out, and glibc takes any key.
    unsafe {
        let value = (libomp.thread_number)(null()) as usize + 1;
        (0..KEYS).filter(|&key| libc::pthread_getspecific(key).addr() == value).collect()
    }
}
