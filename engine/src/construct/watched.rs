//! A construct on a device that has tools. It takes the ordinary steps, and tells of each.
//!
//! Entries are announced and filled item by item, and copied back in reverse. That is the order of
//! LLVM's runtime, which tools were written against.

use super::Run;
use super::claim::Purpose;
use super::describe::{Arg, Item, MapFlags, Operation};
use crate::addr::{DeviceAddr, HostAddr};
use crate::command::Route;
use crate::device::Device;
use crate::error::Result;
use crate::mapping::{Heap, Mapping, Storage};
use crate::tool::{Change, Interests, Use};

impl Run<'_> {
    pub(super) fn watched(&mut self, operation: &Operation) -> Result<()> {
        match operation {
            Operation::Enter | Operation::Launch(..) => self.enter()?,
            Operation::Exit => self.claim_settled(Purpose::Exit)?,
            Operation::Update => self.claim_settled(Purpose::Update)?,
            Operation::Attach => return self.attach_only(),
        }
        if self.device.has_interest(Interests::ITEMS) {
            self.tell_of_items(operation);
        }
        match operation {
            Operation::Exit => self.exit(),
            Operation::Update => self.copy_updates(),
            Operation::Launch(kernel, geometry) => {
                self.emit_launch(*kernel, geometry)?;
                if self.device.has_interest(Interests::ENTRIES) {
                    self.describe_launch();
                } else {
                    self.plan.outbox.uses.clear();
                }
                self.flush()?;
                self.exit()
            }
            _ => Ok(()),
        }
    }

    fn tell_of_items(&self, operation: &Operation) {
        let scene = self.device.scene();
        for (index, item) in self.construct.items.iter().enumerate() {
            match &self.use_of(index) {
                Some(found) => scene.tell(&Change::Hit(operation, found)),
                None => scene.tell(&Change::Miss(operation, item)),
            }
        }
    }

    #[inline(always)]
    fn use_of(&self, index: usize) -> Option<Use> {
        let (claim, item) = (self.plan.claim_of(index)?, self.construct.items[index]);
        let (mapping, storage) = (*claim.user, claim.user.state().storage());
        Some(Use { item, mapping, storage, is_new: claim.created, is_argument: false })
    }

    /// That of a private buffer which has been allocated.
    pub(super) fn private_use(&self, index: usize, device: DeviceAddr) -> Use {
        let item @ Item { range, base, label, .. } = self.construct.privates[index].item;
        let mapping = Mapping { range, base, device, label, slab: None };
        Use { item, mapping, storage: Storage::Pooled, is_new: true, is_argument: true }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn copy_watched(&mut self, index: usize, route: Route) -> Result<()> {
        let (Some(found), Some(claim)) = (self.use_of(index), self.plan.claim_of(index)) else {
            return Ok(());
        };
        let range = found.item.range;
        let is_whole = self.construct.sections.is_empty() && claim.user.attachments().is_empty();
        if is_whole
            && found.storage != Storage::InPlace
            && !range.is_empty()
            && found.mapping.range.contains(range)
            && self.plan.outbox.batch.commands.is_empty()
        {
            let copy = super::steps::transfer(&found.mapping, range, route);
            // SAFETY: as for any copy of an item.
            return unsafe { self.device.copy_observed(&mut self.plan.outbox, copy, &found) };
        }
        self.plan.outbox.uses.splice(.., [found]);
        self.emit_copy::<true>(index, route)
    }

    fn describe_launch(&mut self) {
        let mut uses = std::mem::take(&mut self.plan.outbox.uses);
        uses.clear();
        let mut args = self.construct.args.iter().enumerate().peekable();
        for (index, item) in self.construct.items.iter().enumerate() {
            // Interfaces list arguments in the order of their items.
            let (found, mut is_argument) = (self.use_of(index), false);
            let is_due =
                |(_, arg): &(_, &Arg)| !matches!(**arg, Arg::Mapped { item, .. } if item > index);
            while let Some((place, arg)) = args.next_if(is_due) {
                let &Arg::Mapped { base, .. } = arg else { continue };
                is_argument = true;
                if let (None, Some(warden)) = (found, self.device.config.warden)
                    && let Some(addr) = warden.stand_in(&self.device.scene(), item, base)
                {
                    self.plan.outbox.batch.values[place] = crate::Value::Word(addr.0 as u64);
                }
            }
            uses.extend(found.map(|found| Use { is_argument, ..found }));
        }
        let buffers = self.plan.buffers.iter().enumerate();
        uses.extend(buffers.map(|(index, &(_, buffer))| self.private_use(index, buffer)));
        self.plan.outbox.uses = uses;
    }

    #[cold]
    #[inline(never)]
    pub(super) fn copy_back_in_reverse(
        &mut self,
        is_due: impl Fn(&Self, usize) -> bool,
    ) -> Result<()> {
        for index in (0..self.construct.items.len()).rev() {
            if is_due(self, index) {
                self.copy_watched(index, Route::ToHost)?;
            }
        }
        self.flush()
    }

    #[cold]
    pub(super) fn fill_item_by_item(&mut self) -> Result<()> {
        for (index, item) in self.construct.items.iter().enumerate() {
            let claim = self.plan.targets[index].map(|claim| &mut self.plan.claims[claim as usize]);
            let Some(claim) = claim.filter(|claim| claim.is_unfilled()) else { continue };
            if !std::mem::replace(&mut claim.is_announced, true) {
                self.device.backend.host_mapped(claim.user.range);
                self.device.note_entry(|| Change::Map(&claim.user, claim.user.state().storage()));
            }
            if item.flags.contains(MapFlags::TO) {
                self.copy(index, Route::ToDevice)?;
            }
        }
        Ok(())
    }
}

impl Device {
    /// Tells that the device's pointer at `place` leads to the entry of `pointee`.
    #[cold]
    pub(super) fn note_attach(&self, place: DeviceAddr, pointee: HostAddr, heap: &mut Heap) {
        let found = self.mappings.find_pointee(pointee, &heap.pin(), heap).map(|found| found.1);
        found.inspect(|mapping| self.note(|| Change::Attach(place, mapping)));
    }
}
