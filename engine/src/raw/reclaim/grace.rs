//! Grace periods, by ticket, on top of crossbeam-epoch.
//!
//! A thread takes a ticket after it has unlinked some objects. Now and then one ticket holder
//! defers a note that says which tickets exist, and advances the epoch. When the note has run, no
//! thread is still pinned from before those tickets.
//!
//! Left alone, crossbeam has every thread scan all the others, and write the global epoch, once in
//! 128 pins. With a thousand threads that costs more than the look-ups. So one participant, the
//! *brake*, stays pinned, and is moved only by a thread that needs a grace period. It is kept first
//! in crossbeam's list, where it ends every other scan at once. Only speed depends on that order.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_epoch::{Collector, LocalHandle};

use crate::base::sync::{AtomicUsize, Mutex, Padded, lock, shared_static, thread};

struct Grace {
    collector: Collector,
    /// The last ticket for which the epoch was advanced. Only a hint, like `participants`.
    advanced_for: Padded<std::sync::atomic::AtomicUsize>,
    participants: std::sync::atomic::AtomicUsize,
    /// Every ticket up to this one is over.
    finished: std::sync::Arc<AtomicUsize>,
    brake: Mutex<Brake>,
}

struct Brake(crossbeam_epoch::Guard);

// SAFETY: the guard is the only way to its participant, which therefore moves with it.
unsafe impl Send for Brake {}

impl Brake {
    fn new(collector: &Collector) -> Self {
        Self(collector.register().pin())
    }

    /// Advances the epoch twice. That runs what has been deferred, unless a thread is still pinned.
    fn advance(&mut self) {
        for _ in 0..2 {
            self.0.repin();
            self.0.flush();
        }
    }
}

shared_static! {
    /// Tickets issued.
    const ISSUED: Padded<AtomicUsize> = Padded(AtomicUsize::new(0));
}

shared_static! {
    static GRACE: Grace = {
        let collector = Collector::new();
        let (brake, (advanced_for, participants, finished)) = (Mutex::new(Brake::new(&collector)), Default::default());
        Grace { collector, advanced_for, participants, finished, brake }
    };
}

/// One thread's membership of the collector that every table shares.
pub struct Participant(LocalHandle);

/// While a guard lives, nothing that its thread can reach in a table is reused.
pub struct Guard(crossbeam_epoch::Guard);

impl Default for Participant {
    fn default() -> Self {
        let handle = GRACE.collector.register();
        GRACE.participants.fetch_add(1, Relaxed);
        if !cfg!(loom)
            && let Ok(mut brake) = GRACE.brake.try_lock()
        {
            *brake = Brake::new(&GRACE.collector);
            // Threads that only read leave garbage too: their own records, when they end.
            brake.advance();
        }
        Self(handle)
    }
}

impl Drop for Participant {
    fn drop(&mut self) {
        GRACE.participants.fetch_sub(1, Relaxed);
    }
}

impl Participant {
    /// Starts an access to the tables. Drop the guard before any copy, kernel or wait.
    #[inline]
    pub fn pin(&self) -> Guard {
        Guard(self.0.pin())
    }
}

impl Guard {
    /// Changes between the unlinking of an object and the start of its grace period. So what was
    /// linked after one reading is kept by any guard that reads the same.
    #[inline]
    pub(crate) fn era(&self) -> usize {
        // If this misses a ticket, the pin's fence came before that of the advance which follows it.
        ISSUED.0.load(Acquire)
    }

    /// Calls `dispose`, on any thread, once every thread that is pinned now has unpinned.
    ///
    /// # Safety
    /// It is sound to call then.
    pub(crate) unsafe fn defer(&self, dispose: impl FnOnce()) {
        // SAFETY: the collector calls it only after that grace period, when it is sound.
        unsafe { self.0.defer_unchecked(dispose) }
    }
}

/// As [`Guard::defer`], for a thread that is ending. It may wait.
///
/// # Safety
/// As for that.
pub(super) unsafe fn defer_at_exit(dispose: impl FnOnce()) {
    ticket();
    let brake = lock(&GRACE.brake);
    // SAFETY: the collector calls it only after a grace period, when it is sound.
    unsafe { brake.0.defer_unchecked(dispose) };
}

/// Tickets from one advance of the epoch to the next. Advancing the epoch reads one cache line
/// per thread, so it is done less often the more threads there are.
fn interval() -> usize {
    if cfg!(loom) { 1 } else { 2 + GRACE.participants.load(Relaxed) / 4 }
}

/// A ticket that is [`finished`] once the objects that the caller has unlinked are unreachable.
/// Taking tickets is also what makes [`Guard::defer`] come true.
pub(crate) fn ticket() -> usize {
    // Release orders the unlinking before the note of whoever reads this count.
    let ticket = ISSUED.0.fetch_add(1, AcqRel) + 1;
    if ticket >= GRACE.advanced_for.0.load(Relaxed) + interval() {
        advance_epoch();
    }
    ticket
}

/// For a caller with much garbage: offers its core to a pinned thread that may have lost its own.
/// Other writers that get it meanwhile advance the epoch; if there are few, the caller has to.
pub(super) fn yield_for(ticket: usize) {
    thread::yield_now();
    if ISSUED.0.load(Relaxed) < ticket + interval() {
        advance_epoch();
    }
}

fn advance_epoch() {
    let Ok(mut brake) = GRACE.brake.try_lock() else { return };
    let (issued, finished) = (ISSUED.0.load(Acquire), std::sync::Arc::clone(&GRACE.finished));
    GRACE.advanced_for.0.store(issued, Relaxed);
    // Release pairs with `finished`: it passes on the collector's proof that readers are done.
    brake.0.defer(move || finished.fetch_max(issued, Release));
    brake.advance();
}

/// The last ticket whose grace period is over.
pub(super) fn finished() -> usize {
    GRACE.finished.load(Acquire)
}
