//! Step 5, and what takes its place after a failure: releasing, copying back and unlinking.

use super::executor::Executor;
use super::plan::Claim;
use crate::base::{MapFlags, Result};
use crate::device::{Device, EventContext};
use crate::hal::Change;
use crate::mapping::{Counts, EntryRef, Phase, Released, ThreadCache};

impl Executor<'_> {
    /// Releases every claim. A `from` item is copied back after the last reference, or in any case if
    /// it has one of the `eager` flags.
    #[inline(always)]
    pub fn exit(&mut self, eager: MapFlags) -> Result<()> {
        let mut have_all_left = true;
        for claim in &mut self.plan.claims {
            let counts = std::mem::take(&mut claim.counts);
            if counts != Counts::NONE {
                // SAFETY: the claim keeps the outcome, and its entry is not used after `Left`.
                claim.released = unsafe { claim.entry.release(counts, claim.deleted, claim.flags) };
            }
            have_all_left &= claim.released == Released::Left;
        }
        if have_all_left {
            self.plan.claims.clear();
        } else if self.plan.flags.contains(MapFlags::FROM) {
            self.add_copies_back(|item, claim| {
                claim.released == Released::LastReference || item.flags.intersects(eager)
            })?;
        }
        self.flush()
    }

    /// Ends the entries that we created and have not filled. Their waiters claim again.
    pub fn abort_unfilled(&mut self) {
        for claim in self.plan.claims.iter_mut().filter(|claim| claim.is_unfilled()) {
            claim.entry.advance(Phase::Gone);
            claim.flags -= MapFlags::FROM;
            (claim.phase, claim.counts) = (Phase::Gone, Counts::NONE);
            claim.released = Released::LastReference;
        }
    }

    /// Takes back what a failed construct did to the table.
    #[cold]
    pub fn undo(&mut self) {
        self.abort_unfilled();
        self.advance_own(Phase::Settled);
        for claim in &mut self.plan.claims {
            claim.deleted = Counts::NONE;
            if claim.created {
                claim.flags -= MapFlags::FROM;
            }
        }
        // While we held a count, another thread may have released its own and left the copy
        // back to us. The error that brought us here is the one to report.
        let _ = self.exit(MapFlags::empty());
    }
}

impl Claim {
    /// Stops using the entry, and unlinks it if we have ended it.
    #[inline(always)]
    pub fn give_up(self, observer: &EventContext<'_>, cache: &mut ThreadCache) {
        let (Self { entry, released, flags, is_unannounced, .. }, device) = (self, observer.device);
        let is_last = released == Released::LastReference;
        let is_private = flags.contains(MapFlags::PRIVATE);
        if is_last && !is_private {
            // SAFETY: we claimed the entry in this device's mappings.
            unsafe { device.mappings.unlink(&entry, cache) };
        }
        if (is_last || is_private) && !is_unannounced {
            observer.note(|| Change::Unmap(&entry, entry.state().storage()));
            device.backend.host_unmapped(entry.range);
        }
        if released != Released::Left {
            leave(device, entry, cache);
        }
    }
}

/// Stops using an entry, and frees its device copy if it is dead and we were its last user.
#[inline(always)]
pub(super) fn leave(device: &Device, entry: EntryRef, cache: &mut ThreadCache) {
    // SAFETY: an entry that we end is unlinked before we come here.
    if let Some(block) = unsafe { cache.leave(entry) } {
        device.give_block(block, &mut cache.nodes);
    }
}
