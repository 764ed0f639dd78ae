//! Loom models that compile the shipped engine. `make test-loom` runs them; without
//! `--cfg loom` this crate is empty.
#![cfg(all(loom, test))]

mod arenas;
mod constructs;
#[path = "../../capi/src/cuda/legacy.rs"]
#[allow(dead_code, reason = "the interface uses the rest")]
mod legacy;
mod memory;
#[path = "../../engine/tests/support/mock.rs"]
#[allow(dead_code, reason = "the engine's tests use the rest")]
mod mock;
mod queues;
mod rings;
mod streams;
mod table;
mod teams;
mod workers;

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex};

/// A loom cell for each address, so that uses of one that are not ordered are a reported race.
#[derive(Default)]
struct Shadows(Mutex<HashMap<usize, loom::cell::UnsafeCell<()>>>);

// SAFETY: the cells hold no data.
unsafe impl Sync for Shadows {}

impl Shadows {
    fn read(&self, addr: usize) {
        self.0.lock().unwrap().entry(addr).or_default().with(|_| ());
    }

    fn write(&self, addr: usize) {
        self.0.lock().unwrap().entry(addr).or_default().with_mut(|_| ());
    }
}

/// Runs `model` under every schedule with up to `preemptions` forced switches. There is no time
/// limit, which would end a model as a silent pass.
fn explore(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    // Unwinding through the engine's destructors in a failed execution can hang. Loom wraps the
    // hook that it first finds, to hide panics of its own, so ours is set once and before that.
    static HOOK: std::sync::Once = std::sync::Once::new();
    HOOK.call_once(|| {
        std::panic::set_hook(Box::new(|panic| {
            let _ = writeln!(std::io::stderr(), "{:?} {panic}", std::thread::current().name());
            std::process::exit(101);
        }));
    });
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(Some(preemptions));
    builder.max_branches = 100_000;
    let model = Arc::new(model);
    // Loom's own first thread has too small a stack for the collector's bags.
    builder.check(move || {
        let model = Arc::clone(&model);
        spawn(move || model()).join().unwrap();
    });
}

fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 16).spawn(body).unwrap()
}

/// Runs `first` and `second` at once.
fn race<S: Send + Sync + 'static, A: Send + 'static, B>(
    shared: &Arc<S>,
    first: impl FnOnce(&S) -> A + Send + 'static,
    second: impl FnOnce(&S) -> B,
) -> (A, B) {
    let theirs = Arc::clone(shared);
    let other = spawn(move || first(&theirs));
    let ours = second(shared);
    (other.join().unwrap(), ours)
}
