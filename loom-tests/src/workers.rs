//! Workers. A shared part that is done twice, or that the caller does not wait for, is a reported
//! race, and a job that nobody takes is a reported deadlock.

use std::sync::Arc;

use davit_engine::Backend;
use davit_engine::backend::{Job, Placement, Workers};
use loom::cell::UnsafeCell;
use loom::sync::mpsc::{Sender, channel};

use crate::explore;
use crate::mock::Mock;

#[derive(Default)]
struct Count(UnsafeCell<u8>);

// SAFETY: loom fails the model on any access that is not ordered.
unsafe impl Sync for Count {}

impl Count {
    fn add(&self) {
        // SAFETY: as for `Sync`.
        self.0.with_mut(|count| unsafe { *count += 1 });
    }
}

/// Only such a pool has a watcher under loom.
fn on_one_core() -> Workers {
    let mut cores = rustix::thread::CpuSet::new();
    cores.set(0);
    Workers::new(Placement { cores, stack: 0 })
}

#[test]
fn each_shared_part_is_done_once_before_the_caller_goes_on() {
    explore(3, || {
        let (mock, counts) = (Mock::new(), <[Count; 3]>::default());
        let work = |part: usize| counts[part].add();
        mock.workers().share(counts.len(), 1, &work);
        // SAFETY: as for `Sync`.
        assert!(counts.iter().all(|count| count.0.with(|count| unsafe { *count }) == 1));
        mock.workers().stop();
    });
}

#[test]
fn the_watcher_adds_a_worker_when_the_only_one_is_blocked() {
    explore(1, || {
        let (workers, count) = (on_one_core(), Count::default());
        let counted = &count;
        let mut inner = move || counted.add();
        workers.run(&mut || workers.run(&mut inner).unwrap()).unwrap();
        // SAFETY: as for `Sync`.
        assert_eq!(count.0.with(|count| unsafe { *count }), 1);
        workers.stop();
    });
}

#[test]
fn no_helper_comes_after_its_owner_has_gone_on() {
    explore(3, || {
        let (mock, count) = (Mock::new(), Count::default());
        // It orders nothing. It makes loom try the helper's start before the owner's end.
        let steps = loom::sync::atomic::AtomicUsize::new(0);
        let step = || steps.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let help = |_| {
            step();
            count.add();
        };
        mock.workers().with_helpers(&help, |helpers| {
            helpers.call(1);
            step();
        });
        count.add();
        mock.workers().stop();
    });
}

#[test]
fn a_job_that_wakes_no_worker_still_gets_one() {
    struct Report(std::sync::Mutex<Sender<()>>);
    impl Job for Report {
        fn run(self: Arc<Self>) {
            self.0.lock().unwrap().send(()).unwrap();
        }
    }
    explore(1, || {
        let (workers, (sender, done)) = (on_one_core(), channel());
        workers.dispatch_soon(Arc::new(Report(sender.into()))).unwrap();
        done.recv().unwrap();
        workers.stop();
    });
}

#[test]
fn a_helper_that_stands_by_sees_the_next_offer_whole_or_not_at_all() {
    explore(3, || {
        let (mock, count) = (Mock::new(), Count::default());
        let steps = loom::sync::atomic::AtomicUsize::new(0);
        let step = || steps.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let help = |_| {
            step();
            count.add();
        };
        for _ in 0..2 {
            mock.workers().with_helpers(&help, |helpers| {
                helpers.call(1);
                step();
            });
            count.add();
        }
        mock.workers().stop();
    });
}
