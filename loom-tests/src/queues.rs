//! Queues, their workers, events and interop objects. A lost wake-up is a reported deadlock,
//! and steps that are not ordered race on the journal.

use std::sync::Arc;

use davit_engine::backend::*;
use davit_engine::interop::{Interop, Request};
use davit_engine::*;
use loom::cell::UnsafeCell;

use crate::legacy::{self, Legacy};
use crate::mock::{INCREMENT, Mock};
use crate::{explore, race};

#[derive(Default)]
struct Journal(UnsafeCell<Vec<u8>>);

// SAFETY: loom fails the model on any access that is not ordered.
unsafe impl Sync for Journal {}

impl Journal {
    fn write(&self, entry: u8) {
        // SAFETY: as for `Sync`.
        self.0.with_mut(|entries| unsafe { (*entries).push(entry) });
    }

    fn read(&self) -> Vec<u8> {
        // SAFETY: as for `Sync`.
        self.0.with(|entries| unsafe { (*entries).clone() })
    }
}

struct World {
    runtime: Runtime,
    journal: Arc<Journal>,
    queue: Queue,
}

impl World {
    fn submit(&self, queue: &Queue, entry: u8) {
        let journal = Arc::clone(&self.journal);
        queue.call(move |so_far| so_far.map(|()| journal.write(entry)));
    }
}

fn model(preemptions: usize, body: fn(&Arc<World>)) {
    explore(preemptions, move || {
        let mock = Mock::new();
        let runtime = mock.runtime();
        let queue = Queue::new(&runtime.devices()[0]);
        let world = Arc::new(World { runtime, journal: Arc::default(), queue });
        body(&world);
        mock.workers().stop();
    });
}

#[test]
fn a_submit_wakes_a_worker_that_is_going_to_sleep() {
    model(3, |world| {
        for entry in [1, 2] {
            world.submit(&world.queue, entry);
            world.queue.synchronize().unwrap();
            assert_eq!(
                (world.journal.read().last(), world.queue.query()),
                (Some(&entry), Ok(true))
            );
        }
    });
}

/// Only a pool of one core has a watcher under loom. It races the waiter for the first launch.
#[test]
fn deferred_work_runs_once_whether_or_not_its_submitter_waits() {
    explore(1, || {
        let (journal, (sender, ran)) = (Arc::<Journal>::default(), loom::sync::mpsc::channel());
        let (written, sender) = (Arc::clone(&journal), std::sync::Mutex::new(sender));
        let mock = Mock::on_cores(1, move |_| {
            written.write(1);
            sender.lock().unwrap().send(()).unwrap();
        });
        let queue = Queue::new(&mock.runtime().devices()[0]);
        // SAFETY: without arguments the kernel touches no memory.
        let launch = || unsafe { queue.launch(INCREMENT, Geometry::default(), std::iter::empty()) };
        // From this wait on, the queue expects one after each submit.
        queue.synchronize().unwrap();
        launch();
        queue.synchronize().unwrap();
        assert_eq!(journal.read(), [1]);
        launch();
        (0..2).for_each(|_| ran.recv().unwrap());
        assert_eq!(journal.read(), [1, 1]);
        mock.workers().stop();
    });
}

#[test]
fn two_threads_submit_to_one_queue() {
    model(2, |world| {
        race(world, |world| world.submit(&world.queue, 1), |world| world.submit(&world.queue, 2));
        world.queue.synchronize().unwrap();
        assert_eq!(world.journal.read().iter().sum::<u8>(), 3);
    });
}

#[test]
fn a_wait_follows_its_record_although_the_event_is_destroyed() {
    model(2, |world| {
        let (other, event) = (Queue::new(world.queue.device()), Event::default());
        world.submit(&world.queue, 1);
        world.queue.record(&event);
        other.wait_for(&event);
        drop(event);
        world.submit(&other, 2);
        other.synchronize().unwrap();
        assert_eq!(world.journal.read(), [1, 2]);
    });
}

#[test]
fn a_record_against_a_wait_and_a_destroy() {
    model(2, |world| {
        let handle = world.runtime.events().insert(Event::default()).unwrap();
        // On the same queue, so a wait that got ahead of its record would never end.
        let wait = move |world: &World| {
            world.queue.wait_for(&world.runtime.events().remove(handle).unwrap())
        };
        let _ = race(world, wait, |world| {
            world.runtime.events().get(handle).map(|event| world.queue.record(&event))
        });
        assert_eq!(world.queue.synchronize(), Ok(()));
    });
}

#[test]
fn a_device_tells_of_a_failure_once_whether_its_queue_is_busy_or_idle() {
    model(3, |world| {
        world.queue.call(|_| Err(Error::invalid("as the model intends")));
        let device = world.queue.device();
        assert!(device.synchronize().is_err());
        assert_eq!(device.synchronize(), Ok(()));
        assert!(world.queue.synchronize().is_err());
    });
}

#[test]
fn a_failure_is_reported_once() {
    model(2, |world| {
        world.queue.call(|_| Err(Error::invalid("as the model intends")));
        let (a, b) =
            race(world, |world| world.queue.synchronize(), |world| world.queue.synchronize());
        assert_ne!(a.is_ok(), b.is_ok());
    });
}

#[test]
fn a_callback_against_a_release_runs_once_or_is_refused() {
    model(2, |world| {
        let request = Request { has_queue: true, preferences: &[] };
        let interop = Interop::new(&world.runtime, world.queue.device(), request).unwrap();
        world.submit(interop.queue().unwrap(), 1);
        let handle = world.runtime.interops().insert(interop).unwrap();
        let add = move |world: &World| {
            let journal = Arc::clone(&world.journal);
            world.runtime.interops().get(handle)?.on_completion(move || journal.write(2))
        };
        let release =
            |world: &World| world.runtime.release_interop(handle).map(|()| world.journal.read());
        let (added, seen) = race(world, add, release);
        assert_eq!(seen, Ok(if added.is_ok() { vec![1, 2] } else { vec![1] }));
    });
}

#[test]
fn a_legacy_queue_and_a_blocking_one_take_turns() {
    model(2, |world| {
        let legacy = Legacy::new(world.queue.clone());
        let blocking = Queue::new(world.queue.device());
        legacy.make_blocking(&blocking);
        legacy::in_turn(&blocking, |queue| world.submit(queue, 1));
        legacy.in_turn(|queue| world.submit(queue, 2));
        legacy::in_turn(&blocking, |queue| world.submit(queue, 3));
        blocking.synchronize().unwrap();
        assert_eq!(world.journal.read(), [1, 2, 3]);
    });
}

#[test]
fn a_submit_that_a_legacy_queue_misses_is_followed_later() {
    model(2, |world| {
        let legacy = Legacy::new(world.queue.clone());
        let (blocking, other) = (Queue::new(world.queue.device()), Arc::clone(&legacy));
        legacy.make_blocking(&blocking);
        legacy::in_turn(&blocking, |_| {});
        race(
            world,
            move |_| _ = other.catch_up(),
            |world| legacy::in_turn(&blocking, |queue| world.submit(queue, 1)),
        );
        legacy.catch_up().synchronize().unwrap();
        assert_eq!(world.journal.read(), [1]);
    });
}

/// The free ends an epoch while the queue is given more work, whose own block is freed after it.
#[test]
fn a_block_is_not_reused_before_the_work_that_was_given_it() {
    model(2, |world| {
        let device = Arc::clone(world.queue.device());
        let allocate = move || device.allocate(MemoryKind::Device, 64).unwrap();
        // SAFETY: no work uses any memory.
        let free =
            |world: &World, addr| unsafe { world.queue.device().free_after_queues(addr) }.unwrap();
        let (first, hold) = (allocate(), world.queue.hold());
        world.submit(&world.queue, 0);
        let (_, second) = race(
            world,
            move |world| free(world, first),
            |world| {
                let second = allocate();
                world.submit(&world.queue, 1);
                free(world, second);
                second
            },
        );
        assert_ne!(allocate(), second);
        drop(hold);
        world.queue.synchronize().unwrap();
    });
}
