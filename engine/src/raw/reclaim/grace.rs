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

use crossbeam_epoch::Collector;

use super::handle::Handle;
use super::standing::Standing;
use crate::base::PerThread;
use crate::base::sync::{AtomicUsize, Mutex, Padded, lock, shared_static, thread};
use crate::base::threads::ThreadId;

struct Grace {
    collector: Collector,
    /// The last ticket for which the epoch was advanced. Only a hint, like `participants`.
    advanced_for: Padded<std::sync::atomic::AtomicUsize>,
    participants: std::sync::atomic::AtomicUsize,
    /// Every ticket up to this one is over.
    finished: std::sync::Arc<AtomicUsize>,
    brake: Mutex<Brake>,
    standing: PerThread<Standing>,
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
        Grace { collector, advanced_for, participants, finished, brake, standing: PerThread::default() }
    };
}

/// One thread's membership of the collector that every table shares.
pub struct Participant {
    handle: Handle,
    standing: Option<&'static Standing>,
}

/// While a guard lives, nothing that its thread can reach in a table is reused.
pub struct Guard(Pin);

enum Pin {
    Own(crossbeam_epoch::Guard),
    Borrowed(&'static Standing),
}

fn register() -> Handle {
    let handle = Handle::register(&GRACE.collector);
    if !cfg!(loom)
        && let Ok(mut brake) = GRACE.brake.try_lock()
    {
        *brake = Brake::new(&GRACE.collector);
        // Threads that only read leave garbage too: their own records, when they end.
        brake.advance();
    }
    handle
}

/// One that fences for every guard.
impl Default for Participant {
    fn default() -> Self {
        GRACE.participants.fetch_add(1, Relaxed);
        Self { handle: register(), standing: None }
    }
}

impl Drop for Participant {
    fn drop(&mut self) {
        self.standing.map(Standing::end);
        GRACE.participants.fetch_sub(1, Relaxed);
    }
}

impl Participant {
    /// One that uses the calling thread's [standing pin](super::standing).
    pub fn with_standing_pin() -> Self {
        let mut participant = Self::default();
        participant.standing =
            Some(GRACE.standing.of(ThreadId::current())).filter(|it| it.is_useful());
        participant
    }

    /// Starts an access to the tables. Drop the guard before any copy, kernel or wait.
    #[inline(always)]
    pub fn pin(&self) -> Guard {
        match self.standing {
            Some(standing) if standing.borrow(ISSUED.0.load(Relaxed)) => {
                Guard(Pin::Borrowed(standing))
            }
            _ => Guard(Pin::Own(self.pin_with_fence())),
        }
    }

    #[inline(never)]
    fn pin_with_fence(&self) -> crossbeam_epoch::Guard {
        if let Some(standing) = self.standing {
            standing.note_miss(ISSUED.0.load(Relaxed), register);
        }
        self.handle.pin()
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        if let Pin::Borrowed(standing) = self.0 {
            // SAFETY: the guard stands for one borrow, and cannot be sent to another thread.
            unsafe { standing.give_back() }
        }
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
        // SAFETY: the collector calls it only after that grace period, when it is sound. A borrowed
        // pin is ours for as long as `self`.
        unsafe {
            match &self.0 {
                Pin::Own(guard) => guard.defer_unchecked(dispose),
                Pin::Borrowed(standing) => standing.guard().defer_unchecked(dispose),
            }
        }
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
    // Busy threads drop their standing pins unasked, within an advance or two.
    if cfg!(loom) || issued > finished.load(Relaxed) + 3 * interval() {
        let oldest = if cfg!(loom) { issued } else { issued - interval() };
        GRACE.standing.iter().for_each(|standing| standing.revoke(oldest));
    }
    // Release pairs with `finished`: it passes on the collector's proof that readers are done.
    brake.0.defer(move || finished.fetch_max(issued, Release));
    brake.advance();
}

/// The last ticket whose grace period is over.
pub(super) fn finished() -> usize {
    GRACE.finished.load(Acquire)
}
