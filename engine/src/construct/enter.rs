//! Steps 2 and 3: filling new entries and attaching pointers.

use super::Run;
use super::claim::Purpose;
use super::describe::{Attach, Item, MapFlags};
use super::plan::{Claim, Patch, Plan};
use crate::addr::DeviceAddr;
use crate::command::{Command, Route, Transfer};
use crate::error::Result;
use crate::mapping::{POINTER, Phase, User};
use crate::tool::Use;

impl Run<'_> {
    /// Maps the items. On success every claimed entry is settled.
    pub(super) fn enter(&mut self) -> Result<()> {
        loop {
            self.claim(Purpose::Enter)?;
            self.fill()?;
            if self.wait_for(Phase::Filled) {
                break;
            }
        }
        let Plan { has_unsettled, flags, patches, .. } = &*self.plan;
        if *has_unsettled || flags.contains(MapFlags::ALWAYS) || !patches.is_empty() {
            self.settle()
        } else {
            Ok(())
        }
    }

    /// Queues the copies into entries that were there already.
    pub(super) fn emit_refreshes(&mut self) -> Result<()> {
        for (index, item) in self.construct.items.iter().enumerate() {
            if item.flags.contains(MapFlags::TO | MapFlags::ALWAYS)
                && self.plan.claim_of(index).is_some_and(|claim| !claim.created)
            {
                self.copy(index, Route::ToDevice)?;
            }
        }
        Ok(())
    }

    /// What is left to do once every entry is filled.
    #[inline(never)]
    fn settle(&mut self) -> Result<()> {
        self.emit_refreshes()?;
        self.attach()?;
        self.advance_own(Phase::Settled);
        // A filled entry is never aborted, so there is no need to claim again.
        for claim in self.plan.claims.iter_mut().filter(|claim| claim.phase < Phase::Settled) {
            claim.user.wait_for(Phase::Settled);
            claim.phase = Phase::Settled;
        }
        Ok(())
    }

    /// Queues the copies of the items with `flag` whose entries we have created and not filled.
    /// Tools do not come this way.
    #[inline(always)]
    pub(super) fn copy_new(&mut self, flag: MapFlags, route: Route) -> Result<()> {
        for (index, item) in self.construct.items.iter().enumerate() {
            if item.flags.contains(flag)
                && self.plan.claim_of(index).is_some_and(Claim::is_unfilled)
            {
                self.emit_copy::<false>(index, route)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn emit_fills(&mut self) -> Result<()> {
        if self.device.is_watched() {
            return self.fill_item_by_item();
        }
        for claim in self.plan.claims.iter_mut().filter(|claim| claim.is_unfilled()) {
            self.device.backend.host_mapped(claim.user.range);
            claim.is_announced = true;
        }
        self.copy_new(MapFlags::TO, Route::ToDevice)
    }

    /// Copies in the entries that this pass created.
    #[inline(always)]
    fn fill(&mut self) -> Result<()> {
        if !self.plan.has_created {
            return Ok(());
        }
        self.emit_fills()?;
        self.flush()?;
        // Another pass may find pointers to attach that this one did not.
        let is_filled = |claim: &Claim| claim.created || claim.phase >= Phase::Filled;
        let is_final = !self.plan.has_unsettled || self.plan.claims.iter().all(is_filled);
        self.advance_own(if is_final && self.plan.patches.is_empty() {
            Phase::Settled
        } else {
            Phase::Filled
        });
        Ok(())
    }

    #[inline(always)]
    pub(super) fn advance_own(&mut self, phase: Phase) {
        for claim in
            self.plan.claims.iter_mut().filter(|claim| claim.created && claim.phase < phase)
        {
            claim.user.advance(phase);
            claim.phase = phase;
        }
    }

    /// Writes the pointers that are due, after whatever copies are queued.
    #[inline]
    pub(super) fn attach(&mut self) -> Result<()> {
        if self.plan.patches.is_empty() {
            return self.flush();
        }
        self.emit_patches()?;
        self.flush()?;
        self.note_patches();
        Ok(())
    }

    pub(super) fn emit_patches(&mut self) -> Result<()> {
        let Plan { claims, patches, outbox, .. } = &mut *self.plan;
        let attaches = &self.construct.attaches;
        patches.retain(|patch| {
            let (entry, offset) = patch.place(claims, attaches);
            patch.is_due || entry.attachments().value(offset) != patch.value
        });
        for patch in patches.iter() {
            let (entry, offset) = patch.place(claims, attaches);
            if patch.has_pointee {
                entry.attachments().mark(offset, entry.range.len());
            }
            if self.device.is_watched() {
                let Attach { pointer, pointee, .. } = attaches[patch.attach];
                let (item, storage) =
                    (Item::new(pointer, MapFlags::empty()), entry.state().storage());
                let found =
                    Use { item, mapping: **entry, storage, is_new: false, is_argument: false };
                outbox.uses.splice(.., [found]);
                self.device.note_attach(entry.device.offset(offset), pointee, self.heap);
            }
            for command in
                attach_commands(&attaches[patch.attach], entry.device.offset(offset), patch.value)
            {
                // SAFETY: the pointer lies in an entry that we use, and `Device::run`'s caller
                // says that its host bytes are readable.
                unsafe { self.device.emit(outbox, command)? };
            }
        }
        Ok(())
    }

    /// Remembers the values, once they have been written.
    pub(super) fn note_patches(&self) {
        for patch in &self.plan.patches {
            let (entry, offset) = patch.place(&self.plan.claims, &self.construct.attaches);
            entry.attachments().set_value(offset, patch.value);
        }
    }
}

impl Patch {
    /// The entry that holds the pointer, and its offset there.
    fn place<'c>(&self, claims: &'c [Claim], attaches: &[Attach]) -> (&'c User, usize) {
        let entry = &claims[self.claim].user;
        (entry, attaches[self.attach].pointer.begin().0 - entry.range.begin().0)
    }
}

/// The commands that store `value` at `to`, and a descriptor's other fields behind it.
pub(super) fn attach_commands(
    attach: &Attach,
    to: DeviceAddr,
    value: DeviceAddr,
) -> impl Iterator<Item = Command> {
    let tail = Transfer {
        route: Route::ToDevice,
        to: to.0 + POINTER,
        from: attach.pointer.begin().0 + POINTER,
        len: attach.pointer.len() - POINTER,
    };
    std::iter::once(Command::Attach { to, value })
        .chain((tail.len > 0).then_some(Command::Copy(tail)))
}
