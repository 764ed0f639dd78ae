//! Step 4: a kernel's private buffers and arguments.

use smallvec::SmallVec;

use super::Arg;
use super::attach::host_value;
use super::describe::Operands;
use super::executor::Executor;
use crate::base::{
    DeviceAddr, Error, Geometry, HostAddr, Item, KernelId, MapFlags, Mapping, POINTER, Result,
    Route, Storage, Value,
};
use crate::device::{EventContext, Submitter};
use crate::hal::{Change, Interests, MappedItem, Observer};

impl<C: Operands, O: Observer> Executor<'_, C, O> {
    /// Adds the launch, after the copies into its private buffers.
    #[inline(always)]
    pub fn add_launch(&mut self, launch: (KernelId, Geometry)) -> Result<()> {
        for index in 0..self.construct.privates().len() {
            self.add_private(index)?;
        }
        for arg in self.construct.args() {
            let value = match *arg {
                Arg::Value(value) => value,
                Arg::Mapped { item, base } => Value::Word(self.translate(item, base).0 as u64),
                Arg::Private(index) => {
                    let no_buffer = || Error::invalid("a kernel argument names no private buffer");
                    self.plan.buffers.get(index).ok_or_else(no_buffer)?;
                    let MappedItem { mapping, .. } = self.describe_private(index);
                    Value::Word(mapping.translate(mapping.base).0 as u64)
                }
            };
            self.thread.batch.values.push(value);
        }
        let items = self.observer.wants(Interests::ENTRIES).then(|| self.describe_launch());
        let items = items.as_deref().unwrap_or_default();
        // SAFETY: the caller of `Device::run` vouches for the kernel, and its arguments lead into
        // entries and buffers that we keep until after the flush.
        unsafe { Submitter::new(self.device, self.thread, self.observer).launch(launch, 0, items) }
    }

    /// The device's value of a pointer into an item. If that has no entry, it is the host's value.
    #[inline]
    fn translate(&self, item: usize, base: HostAddr) -> DeviceAddr {
        if let Some(claim) = self.plan.claim_of(item) {
            return claim.entry.translate(base);
        }
        let hook = self.device.config.allocator_hook.filter(|_| self.observer.is_active());
        let substitute = hook.and_then(|hook| {
            hook.substitute(
                &EventContext::new(self.device),
                self.construct.items().get(item)?,
                base,
            )
        });
        substitute.unwrap_or(DeviceAddr(base.0))
    }

    /// Allocates a private buffer, and adds the commands that fill it.
    #[inline(never)]
    fn add_private(&mut self, index: usize) -> Result<()> {
        let private = &self.construct.privates()[index];
        let buffer = self.allocate_copy(&private.item, &mut None)?;
        self.plan.buffers.push(buffer);
        let described @ MappedItem { item, mapping, .. } = self.describe_private(index);
        self.observer.note_entry(|| Change::Map(&mapping, Storage::Pooled));
        if item.flags.contains(MapFlags::TO) && !item.range.is_empty() {
            let fill = mapping.transfer(item.range, Route::ToDevice);
            // SAFETY: the buffer is ours until `finish`, and the original is one of the construct's.
            unsafe {
                Submitter::new(self.device, self.thread, self.observer).copy(fill, &[described])?
            };
        }
        for attach in &private.pointers {
            if !item.range.contains(attach.pointer) || attach.pointer.len() < POINTER {
                continue;
            }
            // SAFETY: the pointer is this construct's.
            let (base, cache) = (unsafe { host_value(attach) }, &mut self.thread.cache);
            let pointee = self
                .device
                .mappings
                .find_pointee(attach.pointee, &cache.pin(), cache)
                .map(|it| it.1);
            let value = pointee.map_or(DeviceAddr(base.0), |pointee| pointee.translate(base));
            // SAFETY: the pointer lies inside the buffer.
            unsafe {
                self.add_pointer(
                    attach,
                    mapping.translate(attach.pointer.begin()),
                    value,
                    &[described],
                )?
            };
        }
        Ok(())
    }

    #[inline(never)]
    pub fn free_privates(&mut self) {
        while let Some(last) = self.plan.buffers.len().checked_sub(1) {
            let MappedItem { mapping, .. } = self.describe_private(last);
            self.observer.note_entry(|| Change::Unmap(&mapping, Storage::Pooled));
            let (block, _) = self.plan.buffers.swap_remove(last);
            self.device.give_block(block, &mut self.thread.cache.nodes);
        }
    }

    /// A private buffer that has been allocated, as if it were a mapping.
    fn describe_private(&self, index: usize) -> MappedItem {
        let item @ Item { range, base, label, .. } = self.construct.privates()[index].item;
        let mapping = Mapping { range, base, device: self.plan.buffers[index].1, label };
        MappedItem { item, mapping, storage: Storage::Pooled, is_new: true, is_argument: true }
    }

    /// The items and buffers that the kernel can reach, for tools.
    fn describe_launch(&self) -> SmallVec<[MappedItem; 8]> {
        let mapped =
            |arg: &Arg| if let Arg::Mapped { item, .. } = *arg { Some(item) } else { None };
        // Interfaces list arguments in the order of their items.
        let mut arguments = self.construct.args().iter().filter_map(mapped).peekable();
        let items = self.construct.items().iter().enumerate().filter_map(|(index, item)| {
            let mut is_argument = false;
            while arguments.next_if(|&item| item <= index).is_some() {
                is_argument = true;
            }
            Some(self.plan.claim_of(index)?.describe(item, is_argument))
        });
        items
            .chain((0..self.plan.buffers.len()).map(|index| self.describe_private(index)))
            .collect()
    }
}
