//! Pins that last from one call to the next, so that a busy thread's guards need no fence.
//!
//! Pinning takes a full fence, which costs as much as the rest of a look-up. So a thread that pins
//! many times in one era takes a *standing* pin, and its guards only borrow that, as the owner of a
//! [`Biased`] lock. A standing pin holds up grace periods like any other, and ends in two ways:
//!
//! - The thread drops it at its first guard in a later era.
//! - If the thread is idle or blocked, one that needs a grace period *revokes* it, as a visitor.
//!   That fails while a guard borrows it.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_epoch::Guard;

use super::handle::Handle;
use crate::base::Biased;

/// The guards in one era after which a thread takes a standing pin.
const PATIENCE: usize = if cfg!(loom) { 0 } else { 8 };
/// No era has this number.
const NONE: usize = usize::MAX;

/// One thread's standing pin. Only that thread calls any method but [`Self::revoke`].
pub(super) struct Standing {
    pin: Biased<Pin>,
    /// The era in which the pin was taken, or [`NONE`]. It is written under the lock.
    era: AtomicUsize,
    /// How many guards borrow it.
    borrows: Cell<usize>,
    /// The era of the last guard that did not, and how many such there have been in that era.
    misses: Cell<(usize, usize)>,
}

// SAFETY: only the owning thread touches the cells.
unsafe impl Sync for Standing {}

/// It has a participant of its own, because crossbeam's must not be used by two threads at once.
#[derive(Default)]
struct Pin {
    guard: Option<Guard>,
    participant: Option<Handle>,
}

// SAFETY: the two fields are the only ways to the participant, which therefore moves with them.
unsafe impl Send for Pin {}

impl Default for Standing {
    fn default() -> Self {
        let (pin, borrows, misses) = Default::default();
        Self { pin, era: NONE.into(), borrows, misses }
    }
}

impl Standing {
    /// Whether a standing pin is cheaper than a plain one on this system.
    pub fn is_useful(&self) -> bool {
        cfg!(loom) || self.pin.is_asymmetric()
    }

    /// Borrows the pin until [`Self::give_back`], if there is one that was taken in `era`.
    #[inline(always)]
    pub fn borrow(&self, era: usize) -> bool {
        self.borrows.set(self.borrows.get() + 1);
        // SAFETY: this thread is the only owner. Its borrows only read the pin, and there is none of
        // any era while it changes.
        unsafe {
            let has_pin = self.pin.acquire() && self.era.load(Relaxed) == era;
            if !has_pin {
                self.give_back();
            }
            has_pin
        }
    }

    /// # Safety
    /// It ends one borrow.
    #[inline(always)]
    pub unsafe fn give_back(&self) {
        self.borrows.set(self.borrows.get() - 1);
        if self.borrows.get() == 0 {
            // SAFETY: every borrow has acquired the lock, and this was the last.
            unsafe { self.pin.release() };
        }
    }

    /// Notes that a borrow has failed. Drops any older pin, and takes one if that is due.
    pub fn note_miss(&self, era: usize, register: fn() -> Handle) {
        let (last, count) = self.misses.get();
        let count = if last == era { count + 1 } else { 0 };
        self.misses.set((era, count));
        self.change(|pin| {
            pin.guard = None;
            if (PATIENCE..).contains(&count) {
                pin.guard = Some(pin.participant.get_or_insert_with(register).pin());
                self.misses.set((era, 0));
            }
            self.era.store(if pin.guard.is_some() { era } else { NONE }, Relaxed);
        });
    }

    /// Drops the pin and its participant, unless it is borrowed or being revoked.
    pub fn end(&self) {
        self.change(|pin| *pin = Pin::default());
    }

    fn change(&self, body: impl FnOnce(&mut Pin)) {
        if self.borrows.get() == 0 {
            // Crossbeam may run deferred closures in `body`. Their pins must not borrow this one,
            // nor release the lock.
            self.borrows.set(1);
            let body = |pin: &mut Pin| {
                self.era.store(NONE, Relaxed);
                body(pin);
            };
            // SAFETY: this thread is the only owner, and with no borrow it is not inside.
            unsafe { self.pin.try_own(body) };
            self.borrows.set(0);
        }
    }

    /// # Safety
    /// The caller has borrowed the pin, and keeps it for as long as the reference.
    pub unsafe fn guard(&self) -> &Guard {
        // SAFETY: a borrower owns the lock, and nothing changes the pin while there is one.
        unsafe { self.pin.owned() }.guard.as_ref().expect("only a pin that exists is borrowed")
    }

    /// Drops the pin if it is from before the era `oldest`, and no guard borrows it.
    pub fn revoke(&self, oldest: usize) {
        if self.era.load(Relaxed) < oldest && !self.pin.is_owned() {
            // If a sandbox has come to forbid `membarrier`, the pin lasts until the thread's next call.
            let _ = self.pin.try_visit(|pin| {
                pin.guard = None;
                self.era.store(NONE, Relaxed);
            });
        }
    }
}
