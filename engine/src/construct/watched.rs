//! A construct on a device that has tools. It takes the ordinary steps, and tells of each.
//!
//! Entries are announced and filled item by item, and copied back in reverse. That is the order of
//! LLVM's runtime, which tools were written against.

use std::ops::Range;

use super::Run;
use super::claim::Purpose;
use super::describe::{Arg, Construct, Item, MapFlags, Operation};
use super::plan::Claim;
use crate::addr::{DeviceAddr, HostAddr};
use crate::command::Route;
use crate::device::Device;
use crate::error::Result;
use crate::mapping::{Heap, Mapping, Storage};
use crate::tool::{Change, Interests, Use};

impl Claim {
    #[inline(always)]
    fn use_for(&self, item: &Item, is_argument: bool) -> Use {
        let storage = self.user.state().storage();
        Use { item: *item, mapping: *self.user, storage, is_new: self.created, is_argument }
    }
}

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
        Some(self.plan.claim_of(index)?.use_for(&self.construct.items[index], false))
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
        let Some(claim) = self.plan.claim_of(index) else { return Ok(()) };
        let item = &self.construct.items[index];
        let is_whole = self.construct.sections.is_empty() && claim.user.attachments().is_empty();
        if is_whole
            && claim.user.state().storage() != Storage::InPlace
            && !item.range.is_empty()
            && claim.user.range.contains(item.range)
            && self.plan.outbox.batch.commands.is_empty()
        {
            let copy = super::steps::transfer(&claim.user, item.range, route);
            let found = claim.use_for(item, false);
            // SAFETY: as for any copy of an item.
            return unsafe { self.device.copy_observed(&mut self.plan.outbox, copy, &found) };
        }
        let found = claim.use_for(item, false);
        self.plan.outbox.uses.splice(.., [found]);
        self.emit_copy::<true>(index, route)
    }

    fn describe_launch(&mut self) {
        let (Construct { items, args, .. }, mut place) = (self.construct, 0);
        let mut uses = std::mem::take(&mut self.plan.outbox.uses);
        uses.clear();
        for (index, item) in items.iter().enumerate() {
            // Interfaces list arguments in the order of their items.
            let (first, mut is_argument) = (place, false);
            while let Some(arg) = args.get(place) {
                match *arg {
                    Arg::Mapped { item, .. } if item > index => break,
                    Arg::Mapped { .. } => is_argument = true,
                    _ => {}
                }
                place += 1;
            }
            match self.plan.claim_of(index) {
                Some(claim) => uses.push(claim.use_for(item, is_argument)),
                None => self.pass_stand_ins(item, first..place),
            }
        }
        let buffers = self.plan.buffers.iter().enumerate();
        uses.extend(buffers.map(|(index, &(_, buffer))| self.private_use(index, buffer)));
        self.plan.outbox.uses = uses;
    }

    /// Lets the warden replace those of the arguments that point into an item with no entry.
    fn pass_stand_ins(&mut self, item: &Item, places: Range<usize>) {
        let Some(warden) = self.device.config.warden else { return };
        for place in places {
            if let Arg::Mapped { base, .. } = self.construct.args[place]
                && let Some(addr) = warden.stand_in(&self.device.scene(), item, base)
            {
                self.plan.outbox.batch.values[place] = crate::Value::Word(addr.0 as u64);
            }
        }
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
