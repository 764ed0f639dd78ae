//! Workers. A shared part that is done twice, or that the caller does not wait for, is a reported
//! race, and a job that nobody takes is a reported deadlock.

use davit_engine::{Backend, Placement, Workers};
use loom::cell::UnsafeCell;

use crate::explore;
use crate::mock::Mock;

#[derive(Default)]
struct Count(UnsafeCell<u8>);

// SAFETY: loom fails the model on any access that is not ordered.
unsafe impl Sync for Count {}

#[test]
fn each_shared_part_is_done_once_before_the_caller_goes_on() {
    explore(3, || {
        let (mock, counts) = (Mock::new(), <[Count; 3]>::default());
        // SAFETY: as for `Sync`.
        let work = |part: usize| counts[part].0.with_mut(|count| unsafe { *count += 1 });
        mock.workers().share(counts.len(), 1, &work);
        // SAFETY: as for `Sync`.
        assert!(counts.iter().all(|count| count.0.with(|count| unsafe { *count }) == 1));
        mock.workers().stop();
    });
}

#[test]
fn the_watcher_adds_a_worker_when_the_only_one_is_blocked() {
    explore(1, || {
        let mut cores = rustix::thread::CpuSet::new();
        cores.set(0);
        let (workers, count) = (Workers::new(Placement { cores, stack: 0 }), Count::default());
        let counted = &count;
        // SAFETY: as for `Sync`.
        let mut inner = move || counted.0.with_mut(|count| unsafe { *count += 1 });
        workers.run(&mut || workers.run(&mut inner).unwrap()).unwrap();
        // SAFETY: as for `Sync`.
        assert_eq!(count.0.with(|count| unsafe { *count }), 1);
        workers.stop();
    });
}
