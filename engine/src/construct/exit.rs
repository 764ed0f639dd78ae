//! Step 5, and what takes its place after a failure: releasing, copying back and unlinking.

use super::describe::Operands;
use super::executor::Executor;
use super::plan::Claim;
use crate::base::{MapFlags, Result, Storage};
use crate::hal::{Change, Observer};
use crate::mapping::{Contents, Counts, EntryRef, Phase, Released};
use crate::memory::Block;

impl<C: Operands, O: Observer> Executor<'_, C, O> {
    /// Releases the claimed counts and copies back what that calls for.
    #[inline(always)]
    pub fn exit(&mut self) -> Result<()> {
        // Usually an entry stays mapped and nothing is copied, and one atomic step ends its claim.
        // From the back, so that the claims that are left keep their numbers.
        while let Some(last) = self.plan.claims.last()
            && !last.always_copies_back
            && !last.created
            // SAFETY: if that succeeds, the claim is dropped and its entry never used again.
            && unsafe { last.entry.release_and_leave(last.counts, last.deleted) }
        {
            self.plan.claims.pop();
        }
        if self.plan.claims.is_empty() { Ok(()) } else { self.release(MapFlags::ALWAYS) }
    }

    /// Releases every claim. A `from` item is copied back after the last reference, or in any case if
    /// it has one of the `eager` flags.
    #[inline(never)]
    fn release(&mut self, eager: MapFlags) -> Result<()> {
        for claim in self.plan.claims.iter_mut().filter(|claim| claim.counts != Counts::NONE) {
            let copies_back =
                claim.copies_back && claim.entry.state().storage() != Storage::InPlace;
            let released = claim.entry.release(claim.counts, claim.deleted, copies_back);
            (claim.counts, claim.is_last) = (Counts::NONE, released == Released::LastReference);
        }
        if !self.plan.flags.contains(MapFlags::FROM) {
            return Ok(());
        }
        self.add_copies_back(|item, claim| {
            claim.copies_back && (claim.is_last || item.flags.intersects(eager))
        })?;
        self.flush()
    }

    /// Ends the entries that we created and have not filled. Their waiters claim again.
    pub fn abort_unfilled(&mut self) {
        for claim in self.plan.claims.iter_mut().rev().filter(|claim| claim.is_unfilled()) {
            // SAFETY: we created the entry in this device's mappings.
            unsafe { self.device.mappings.unlink(&claim.entry, &mut self.thread.cache) };
            (claim.phase, claim.counts) = (Phase::Gone, Counts::NONE);
            if claim.is_announced {
                self.observer
                    .note_entry(|| Change::Unmap(&claim.entry, claim.entry.state().storage()));
                self.device.backend.host_unmapped(claim.entry.range);
            }
        }
    }

    /// Takes back what a failed construct did to the table.
    #[cold]
    pub fn undo(&mut self, took_counts: bool) {
        self.thread.batch.clear();
        self.abort_unfilled();
        self.advance_own(Phase::Settled);
        if took_counts {
            for claim in &mut self.plan.claims {
                claim.deleted = Counts::NONE;
                claim.copies_back &= !claim.created;
            }
            // While we held a count, another thread may have released its own and left the copy
            // back to us. The error that brought us here is the one to report.
            let _ = self.release(MapFlags::empty());
        }
    }

    /// Unlinks the entries that we ended, and drops every claim and private buffer.
    #[inline(always)]
    pub fn finish(&mut self) {
        while let Some(Claim { entry, is_last, .. }) = self.plan.claims.pop() {
            if is_last {
                self.unlink(&entry);
            }
            self.leave(entry);
        }
        if !self.construct.privates().is_empty() {
            self.free_privates();
        }
        if self.plan.has_created {
            self.thread.cache.collect();
        }
        self.plan.reset();
    }

    #[inline(never)]
    fn unlink(&mut self, entry: &EntryRef) {
        // SAFETY: we claimed the entry in this device's mappings.
        unsafe { self.device.mappings.unlink(entry, &mut self.thread.cache) };
        self.observer.note_entry(|| Change::Unmap(entry, entry.state().storage()));
        self.device.backend.host_unmapped(entry.range);
        self.thread.cache.collect();
    }

    /// Stops using an entry, and frees its device copy if it is dead and we were its last user.
    #[inline(always)]
    pub fn leave(&mut self, entry: EntryRef) {
        // SAFETY: we unlink an entry that we end before we come here, and our commands on it are
        // done. A dead entry's block belongs to its last user.
        unsafe {
            if let Some(contents) = self.device.mappings.leave(entry, &mut self.thread.cache) {
                self.free_copy(contents);
            }
        }
    }

    /// # Safety
    /// We own the mapping's block, if it has one.
    pub unsafe fn free_copy(&mut self, Contents { mapping, slab }: Contents) {
        if let Some(slab) = slab {
            // SAFETY: we own the block, and the device copy lies inside it.
            let block = unsafe { Block::containing(mapping.device, slab) };
            self.device.give_block(block, &mut self.thread.cache.nodes);
        }
    }
}
