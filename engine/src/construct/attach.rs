//! Attaching pointers: finding those that are due in step 1, and writing them in step 3.

use super::claim::{Attempt, Pin, pinned};
use super::describe::Operands;
use super::executor::Executor;
use super::plan::{Claim, Patch};
use crate::base::{
    Attach, Command, DeviceAddr, HostAddr, Item, MapFlags, POINTER, Result, Route, Storage,
    Transfer, When,
};
use crate::device::Submitter;
use crate::hal::{Change, MappedItem, Observer};
use crate::mapping::{Counts, Found};
use crate::raw::reclaim::Guard;

/// The host's value of the pointer.
///
/// # Safety
/// It is one of a running construct's pointers, which the caller of `Device::run` keeps readable.
pub(super) unsafe fn host_value(attach: &Attach) -> HostAddr {
    // SAFETY: the pointer is readable, though it may be in a packed structure.
    HostAddr(unsafe { attach.pointer.begin().as_ptr::<usize>().read_unaligned() })
}

impl Patch {
    /// The claim on the entry that holds the pointer, and the pointer's offset there.
    fn place<'c>(&self, claims: &'c [Claim], attaches: &[Attach]) -> (&'c Claim, usize) {
        let claim = &claims[self.claim];
        (claim, attaches[self.attach].pointer.begin().0 - claim.entry.range.begin().0)
    }
}

impl<C: Operands, O: Observer> Executor<'_, C, O> {
    /// Works out which pointers may need attaching, and claims the entries that hold them.
    #[inline(never)]
    pub fn claim_attaches(&mut self, pin: &mut Pin) -> Result<()> {
        self.plan.patches.clear();
        for (index, attach) in self.construct.attaches().iter().enumerate() {
            if self.plan.has_created || attach.when != When::New {
                let (mappings, cache) = (&self.device.mappings, &self.thread.cache);
                let guard = pinned(pin, cache);
                if let Some(holder) = mappings.containing(attach.pointer, guard, cache) {
                    self.claim_attach(index, holder, guard)?;
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn claim_attach(&mut self, index: usize, holder: Found<'_>, guard: &Guard) -> Result<()> {
        let attach = &self.construct.attaches()[index];
        // In place, the device's pointer is the host's, which must keep its value.
        if holder.state().storage() == Storage::InPlace || attach.pointer.len() < POINTER {
            return Ok(());
        }
        // SAFETY: the pointer is this construct's.
        let base = unsafe { host_value(attach) };
        let pointee =
            self.device.mappings.find_pointee(attach.pointee, guard, &mut self.thread.cache);
        let is_new = |entry| self.plan.claim_on(entry).is_some_and(|n| self.plan.claims[n].created);
        let nullifies = attach.when == When::AlwaysOrNull;
        let is_due = attach.when == When::Always
            || nullifies
            || is_new(holder)
            || pointee.is_some_and(|(entry, _)| is_new(entry));
        if !is_due && attach.when == When::New {
            return Ok(());
        }
        // Null is the same on both sides. Any other pointer to unmapped memory is left as it is,
        // unless that is bytes which nothing has filled, and which could be copied back.
        if pointee.is_none() && base != HostAddr(0) && !is_new(holder) && !nullifies {
            return Ok(());
        }
        let item = Item::new(attach.pointer, MapFlags::empty());
        match self.retain(holder, Counts::NONE).ok_or_else(|| self.overflow(&item))? {
            Attempt::Claimed(claim) => {
                let value = pointee
                    .map_or(DeviceAddr(if nullifies { 0 } else { base.0 }), |(_, it)| {
                        it.translate(base)
                    });
                let has_pointee = pointee.is_some() || nullifies;
                self.plan.patches.push(Patch { attach: index, claim, value, is_due, has_pointee });
            }
            Attempt::Leaving(entry) => self.leave(entry),
            _ => {}
        }
        Ok(())
    }

    /// Writes the pointers that are due, after whatever copies have been added.
    pub fn attach(&mut self) -> Result<()> {
        self.add_patches()?;
        self.flush()?;
        self.record_patches();
        Ok(())
    }

    /// Adds the writes of the pointers that are due, or that do not have their value yet.
    pub fn add_patches(&mut self) -> Result<()> {
        let (attaches, plan) = (self.construct.attaches(), &mut *self.plan);
        plan.patches.retain(|patch| {
            let (claim, offset) = patch.place(&plan.claims, attaches);
            patch.is_due || claim.entry.attachments().value(offset) != patch.value
        });
        for index in 0..self.plan.patches.len() {
            let patch = &self.plan.patches[index];
            let (attach, (claim, offset)) =
                (&attaches[patch.attach], patch.place(&self.plan.claims, attaches));
            if patch.has_pointee {
                claim.entry.attachments().mark(offset, claim.entry.range.len());
            }
            let pointer = Item::new(attach.pointer, MapFlags::empty());
            let describe = || MappedItem { is_new: false, ..claim.describe(&pointer, false) };
            let described = self.observer.is_active().then(describe);
            let (to, value) = (claim.entry.device.offset(offset), patch.value);
            // SAFETY: the pointer lies in an entry that we have claimed.
            unsafe { self.add_pointer(attach, to, value, described.as_slice())? };
        }
        Ok(())
    }

    /// Adds the commands that store `value` at `to`, and a descriptor's other fields behind it.
    ///
    /// # Safety
    /// The device has room for the pointer or descriptor at `to`, until the next flush.
    pub unsafe fn add_pointer(
        &mut self,
        attach: &Attach,
        to: DeviceAddr,
        value: DeviceAddr,
        items: &[MappedItem],
    ) -> Result<()> {
        if self.observer.is_active() {
            let cache = &mut self.thread.cache;
            let pointee = self
                .device
                .mappings
                .find_pointee(attach.pointee, &cache.pin(), cache)
                .map(|it| it.1);
            if let Some(mapping) = &pointee {
                self.observer.note(|| Change::Attach(to, mapping));
            }
        }
        let (from, len) = (attach.pointer.begin().0 + POINTER, attach.pointer.len() - POINTER);
        let mut submitter = Submitter::new(self.device, self.thread, self.observer);
        // SAFETY: the device has the room, and the caller of `Device::run` keeps the host's readable.
        unsafe {
            submitter.add(Command::Attach { to, value }, items)?;
            if len > 0 {
                submitter.copy(
                    Transfer { route: Route::ToDevice, to: to.0 + POINTER, from, len },
                    items,
                )?;
            }
        }
        Ok(())
    }

    /// Remembers the pointers' values, once they have been written.
    pub fn record_patches(&self) {
        for patch in &self.plan.patches {
            let (claim, offset) = patch.place(&self.plan.claims, self.construct.attaches());
            claim.entry.attachments().set_value(offset, patch.value);
        }
    }
}
