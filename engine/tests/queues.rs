//! Which thread runs a queue's work.

mod support;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::thread::{self, ThreadId};
use std::time::Duration;

use davit_engine::*;
use support::mock::{INCREMENT, Mock};

/// A device that reports the thread of each command.
fn reporting() -> (Arc<Mock>, Receiver<ThreadId>) {
    let (sender, threads) = channel();
    (Mock::observed(move |_| sender.send(thread::current().id()).unwrap()), threads)
}

fn launch(queue: &Queue) {
    // SAFETY: without arguments the kernel touches no memory.
    unsafe { queue.launch(INCREMENT, Geometry::default(), std::iter::empty()) };
}

/// Whether the caller ran a launch that it waited for at once.
fn runs_here(queue: &Queue, threads: &Receiver<ThreadId>) -> bool {
    launch(queue);
    queue.synchronize().unwrap();
    threads.try_recv().unwrap() == thread::current().id()
}

#[test]
fn a_waiter_runs_the_work_unless_the_device_has_its_own_cores() {
    for has_own_cores in [false, true] {
        let (mock, threads) = reporting();
        mock.ledger().has_own_cores = has_own_cores;
        let queue = Queue::new(&mock.runtime().devices()[0]);
        assert_eq!((0..20_000).any(|_| runs_here(&queue, &threads)), !has_own_cores);
    }
}

#[test]
fn work_runs_although_the_expected_wait_never_comes() {
    let (mock, threads) = reporting();
    let runtime = mock.runtime();
    for is_dropped in [false, true] {
        let queue = Queue::new(&runtime.devices()[0]);
        while !runs_here(&queue, &threads) {}
        launch(&queue);
        let _kept = (!is_dropped).then_some(queue);
        let thread = threads.recv_timeout(Duration::from_secs(60)).unwrap();
        assert_ne!(thread, thread::current().id());
    }
}

#[test]
fn a_callback_never_runs_on_the_waiter() {
    let (mock, threads) = reporting();
    let (queue, waiter) = (Queue::new(&mock.runtime().devices()[0]), thread::current().id());
    while !runs_here(&queue, &threads) {}
    queue.call(move |_| match thread::current().id() == waiter {
        true => Err(Error::invalid("it ran on the waiter")),
        false => Ok(()),
    });
    assert_eq!(queue.synchronize(), Ok(()));
}
