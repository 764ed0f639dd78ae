//! Step 5, and its stand-in after a failure: releasing, copying back and letting go.

use super::Run;
use super::describe::MapFlags;
use super::plan::Claim;
use crate::command::Route;
use crate::error::Result;
use crate::mapping::{Counts, Phase, Released, Storage, User};
use crate::tool::Change;

impl Run<'_> {
    /// Releases the claimed counts and copies back what that calls for.
    #[inline]
    pub(super) fn exit(&mut self) -> Result<()> {
        // Usually an entry stays mapped and nothing is copied, and one step lets go of it. From
        // the back, so that the claims that are left keep their numbers.
        while let Some(claim) = self.plan.claims.pop_if(|c| !c.always_copies_back && !c.created) {
            if let Err(user) = claim.user.release_and_leave(claim.counts, claim.deleted) {
                self.plan.claims.push(Claim { user, ..claim });
                break;
            }
        }
        if self.plan.claims.is_empty() {
            return Ok(());
        }
        let result = self.release(|claim| claim.copies_back, MapFlags::ALWAYS);
        self.plan.claims.iter_mut().for_each(|claim| claim.counts = Counts::NONE);
        result
    }

    /// Releases every claim, and copies back from those that `copy` picks: all the `from`
    /// items after a last reference, and otherwise those with any of the `eager` flags.
    #[inline(always)]
    fn release(&mut self, copy: impl Fn(&Claim) -> bool, eager: MapFlags) -> Result<()> {
        for claim in self.plan.claims.iter_mut().filter(|claim| claim.counts != Counts::NONE) {
            let copies_back = copy(claim) && claim.user.state().storage() != Storage::InPlace;
            let released = claim.user.release(claim.counts, claim.deleted, copies_back);
            claim.is_last = released == Released::LastReference;
        }
        let is_due = |run: &Self, index: usize| {
            let (flags, target) = (run.construct.items[index].flags, run.plan.targets.get(index));
            flags.contains(MapFlags::FROM)
                && target
                    .and_then(|&claim| run.plan.claims.get(claim? as usize))
                    .is_some_and(|claim| copy(claim) && (claim.is_last || flags.intersects(eager)))
        };
        if self.device.is_watched() {
            return self.copy_back_in_reverse(is_due);
        }
        for index in 0..self.construct.items.len() {
            if is_due(self, index) {
                self.emit_copy::<false>(index, Route::ToHost)?;
            }
        }
        self.flush()
    }

    /// Ends the entries that we created and have not filled. Their waiters claim again.
    pub(super) fn abort_unfilled(&mut self) {
        for claim in self.plan.claims.iter_mut().filter(|claim| claim.is_unfilled()) {
            // SAFETY: the entry is this device's.
            unsafe { self.device.mappings.unlink(&claim.user, self.heap) };
            (claim.phase, claim.counts) = (Phase::Gone, Counts::NONE);
            if claim.is_announced {
                self.device.note_entry(|| Change::Unmap(&claim.user, claim.user.state().storage()));
                self.device.backend.host_unmapped(claim.user.range);
            }
        }
    }

    /// Takes back what a failed construct did to the table.
    #[cold]
    pub(super) fn undo(&mut self, took_counts: bool) {
        self.plan.outbox.batch.commands.clear();
        self.plan.outbox.batch.values.clear();
        self.abort_unfilled();
        self.advance_own(Phase::Settled);
        if took_counts {
            self.plan.claims.iter_mut().for_each(|claim| claim.deleted = Counts::NONE);
            // While we held a count, another thread may have released its own and left the copy
            // back to us. The error that brought us here is the one to report.
            let _ = self.release(|claim| claim.copies_back && !claim.created, MapFlags::empty());
        }
    }

    /// Unlinks the entries that died, and lets go of everything.
    #[inline(always)]
    pub(super) fn finish(&mut self) {
        while let Some(claim) = self.plan.claims.pop() {
            if claim.is_last {
                // SAFETY: the entry is this device's, we ended it, and our commands are done.
                unsafe { self.device.end(claim.user, self.caches, self.heap) };
            } else {
                self.leave(claim.user);
            }
        }
        while !self.plan.buffers.is_empty() {
            self.free_private();
        }
        self.plan.reset();
        self.heap.relieve();
    }

    /// Stops using an entry, which we have unlinked if we ended it.
    #[inline]
    pub(super) fn leave(&mut self, user: User) {
        // SAFETY: the callers that end an entry unlink it first, and our commands are done.
        unsafe { self.device.leave(user, self.caches, self.heap) }
    }
}
