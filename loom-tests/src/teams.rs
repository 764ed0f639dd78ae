//! The words through which a kernel's threads synchronise. A write that one of them fails to order is
//! a reported race, and a barrier that nobody releases runs out of loom's branches.

#[path = "../../backends/src/cpu/openmp/protocols.rs"]
#[allow(dead_code, reason = "the back end uses the rest")]
mod protocols;

use std::sync::Arc;

use loom::sync::atomic;

use self::protocols::{Barrier, Count, Lock, Turn};
use crate::{Shadows, explore, race, spawn};

fn poll(is_over: impl Fn() -> bool) {
    while !is_over() {
        loom::thread::yield_now();
    }
}

/// Releases the barrier if `count` has completed it, and says whether it has.
fn release(barrier: &Barrier, count: Count, size: u32) -> bool {
    count.is_complete(size).then(|| barrier.release(count)).is_some()
}

fn pass(barrier: &Barrier, size: u32) {
    let count = barrier.arrive();
    if !release(barrier, count, size) {
        poll(|| barrier.is_over(count));
    }
}

#[test]
fn barriers_order_all_that_comes_before_and_after_them() {
    explore(3, || {
        let exchange = |(barrier, cells): &(Barrier, Shadows), own: usize| {
            cells.write(own);
            pass(barrier, 2);
            cells.read(1 - own);
            pass(barrier, 2);
            cells.write(own);
        };
        race(&Arc::default(), move |team| exchange(team, 0), |team| exchange(team, 1));
    });
}

#[test]
fn a_thread_that_leaves_a_cancelled_region_releases_the_others() {
    explore(2, || {
        let barrier = Arc::new(Barrier::default());
        let theirs = Arc::clone(&barrier);
        let leaver = spawn(move || _ = release(&theirs, theirs.leave(), 2));
        pass(&barrier, 2);
        pass(&barrier, 2);
        leaver.join().unwrap();
        assert_eq!((barrier.count().generation(), barrier.count().left()), (2, 1));
    });
}

#[test]
fn parts_of_a_reduction_are_added_one_after_another() {
    explore(3, || {
        let add = |(turn, result): &(Turn, Shadows), tickets: [u64; 2]| {
            for ticket in tickets {
                poll(|| turn.has_come(ticket));
                result.write(0);
                turn.pass(ticket);
            }
        };
        race(&Arc::default(), move |team| add(team, [1, 3]), |team| add(team, [0, 2]));
    });
}

#[test]
fn a_lock_has_one_owner_whatever_it_held_at_first() {
    explore(3, || {
        let enter = |(lock, data): &(Lock, Shadows), serial| {
            poll(|| lock.try_acquire(Lock::owner_number(serial)));
            data.write(0);
            lock.release();
        };
        let shared = Arc::new((Lock(atomic::AtomicU32::new(6)), Shadows::default()));
        race(&shared, move |it| enter(it, 1), |it| enter(it, 2));
    });
}
