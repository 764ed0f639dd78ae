//! Loop nests whose iterations wait for certain others: `ordered` with `doacross` or `depend`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Location;
use super::dispatch::Construct;
use super::thread::Thread;
use crate::cpu::monitor::Synchronization;
use crate::cpu::scheduler::Status;

/// One loop of the nest. clang counts each from zero in steps of one.
#[repr(C)]
pub(super) struct Dimension {
    _first: i64,
    trips: i64,
    _step: i64,
}

#[derive(Default)]
pub(super) struct Doacross {
    trips: Box<[u64]>,
    /// A bit for each iteration that has posted.
    posted: Box<[AtomicU64]>,
}

impl Doacross {
    /// The word and the bit of an iteration, unless it is outside the nest.
    ///
    /// # Safety
    /// The vector has an index for each loop.
    unsafe fn place(&self, vector: *const u64) -> Option<(&AtomicU64, u64)> {
        // SAFETY: the vector has an index for each loop.
        let vector = unsafe { std::slice::from_raw_parts(vector, self.trips.len()) };
        let step = |outer: u64, (&index, &trips)| (index < trips).then(|| outer * trips + index);
        let number = vector.iter().zip(&self.trips).try_fold(0, step)?;
        Some((&self.posted[number as usize / 64], 1 << (number % 64)))
    }
}

fn current() -> Option<Arc<Construct>> {
    Thread::current().rare().borrow().doacross.clone()
}

pub(super) unsafe extern "C" fn init(_: Location, _: i32, count: i32, loops: *const Dimension) {
    let thread = Thread::current();
    // One thread runs the iterations in their order.
    if thread.team.size > 1 {
        // SAFETY: the compiler passes that many.
        let loops = unsafe { std::slice::from_raw_parts(loops, count as usize) };
        let trips: Box<[_]> = loops.iter().map(|it| it.trips.max(0) as u64).collect();
        let words = trips.iter().product::<u64>().div_ceil(64);
        let posted = || (0..words).map(|_| AtomicU64::new(0)).collect();
        let construct = thread.join(|| Construct::with(Doacross { trips, posted: posted() }));
        thread.rare().borrow_mut().doacross = Some(construct);
    }
}

pub(super) unsafe extern "C" fn wait(_: Location, _: i32, vector: *const u64) {
    let Some(construct) = current() else { return };
    // SAFETY: the compiler passes an index for each loop.
    if let Some((word, bit)) = unsafe { construct.doacross.place(vector) } {
        Thread::current().wait(Status::Blocked, || word.load(Acquire) & bit != 0);
        Thread::current().tell_monitor(Synchronization::Acquire);
    }
}

pub(super) unsafe extern "C" fn post(_: Location, _: i32, vector: *const u64) {
    let Some(construct) = current() else { return };
    // SAFETY: the compiler passes an index for each loop.
    if let Some((word, bit)) = unsafe { construct.doacross.place(vector) } {
        Thread::current().tell_monitor(Synchronization::Release);
        word.fetch_or(bit, Release);
    }
}

pub(super) extern "C" fn finish(_: Location, _: i32) {
    Thread::current().rare().borrow_mut().doacross = None;
}
