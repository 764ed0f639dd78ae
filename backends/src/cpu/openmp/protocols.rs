//! The words through which a kernel's threads synchronise. Nothing here waits: a caller polls.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::atomic::{AtomicU32, AtomicU64};

/// A team's barrier. Its word counts the threads that have arrived, those that have left the region,
/// and the barriers that are over.
///
/// Each thread counts itself with release ordering. The last has acquired them all, and alone writes
/// the word until it has [released](Self::release) the others.
#[derive(Default)]
pub struct Barrier(AtomicU64);

const ARRIVED: u64 = 1;
const LEFT: u64 = 1 << 16;
const GENERATION: u64 = 1 << 32;

/// The state of a barrier just after a thread has counted itself.
#[derive(Clone, Copy)]
#[must_use]
pub struct Count(u64);

impl Count {
    pub fn arrived(self) -> u32 {
        (self.0 % LEFT) as u32
    }

    pub fn left(self) -> u32 {
        (self.0 % GENERATION / LEFT) as u32
    }

    pub fn generation(self) -> u32 {
        (self.0 / GENERATION) as u32
    }

    /// Whether that thread has to release those that wait, in a team of `size`.
    pub fn is_complete(self, size: u32) -> bool {
        self.arrived() > 0 && self.arrived() + self.left() == size
    }
}

impl Barrier {
    pub fn arrive(&self) -> Count {
        Count(self.0.fetch_add(ARRIVED, AcqRel) + ARRIVED)
    }

    /// Says that the thread will come to no further barrier.
    pub fn leave(&self) -> Count {
        Count(self.0.fetch_add(LEFT, AcqRel) + LEFT)
    }

    pub fn release(&self, complete: Count) {
        let next = (complete.0 - u64::from(complete.arrived())).wrapping_add(GENERATION);
        self.0.store(next, Release);
    }

    pub fn count(&self) -> Count {
        Count(self.0.load(Acquire))
    }

    /// Whether the barrier at which a thread `arrived` is over.
    pub fn is_over(&self, arrived: Count) -> bool {
        self.count().generation() != arrived.generation()
    }
}

/// Lets threads do something one after another, in the order of their tickets from zero.
#[derive(Default)]
pub struct Turn(AtomicU64);

impl Turn {
    pub fn has_come(&self, ticket: u64) -> bool {
        self.0.load(Acquire) == ticket
    }

    /// Ends the turn of `ticket`.
    pub fn pass(&self, ticket: u64) {
        self.0.store(ticket + 1, Release);
    }

    /// Starts again, while nobody is waiting.
    pub fn reset(&self) {
        self.0.store(0, Relaxed);
    }
}

/// The first word of an `omp_lock_t`, or of a critical section's name. It is its owner's number
/// while it is held. Any other value is free, such as one that the host's runtime has put there.
#[repr(transparent)]
pub struct Lock(pub AtomicU32);

/// The top bits of every owner's number.
const OWNED: u32 = 0xd << 28;

impl Lock {
    /// A number for an owner, from the low bits of `serial`.
    pub fn owner_number(serial: u32) -> u32 {
        OWNED | serial & (u32::MAX >> 4)
    }

    pub fn owner(&self) -> Option<u32> {
        Some(self.0.load(Relaxed)).filter(|&word| word == Self::owner_number(word))
    }

    pub fn try_acquire(&self, owner: u32) -> bool {
        let word = self.0.load(Relaxed);
        word != Self::owner_number(word)
            && self.0.compare_exchange(word, owner, Acquire, Relaxed).is_ok()
    }

    pub fn release(&self) {
        self.0.store(0, Release);
    }
}
