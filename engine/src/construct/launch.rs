//! Step 4: a kernel's private buffers and arguments.

use super::Run;
use super::describe::{Arg, MapFlags, Private};
use super::enter::attach_commands;
use crate::addr::{DeviceAddr, HostAddr};
use crate::command::{Command, Geometry, KernelId, Route, Transfer, Value};
use crate::error::{Error, Result};
use crate::mapping::POINTER;
use crate::tool::Change;

impl Run<'_> {
    #[inline]
    pub(super) fn emit_launch(&mut self, kernel: KernelId, geometry: &Geometry) -> Result<()> {
        for private in &self.construct.privates {
            self.prepare(private)?;
        }
        for arg in &self.construct.args {
            let value = match *arg {
                Arg::Value(value) => value,
                Arg::Mapped { item, base } => {
                    let addr =
                        self.plan.claim_of(item).map_or(base.0, |c| c.user.translate(base).0);
                    Value::Word(addr as u64)
                }
                Arg::Private(index) => {
                    let Some(Private { item, .. }) = self.construct.privates.get(index) else {
                        return Err(Error::invalid("a kernel argument names no private buffer"));
                    };
                    let offset = item.base.0.wrapping_sub(item.range.begin().0);
                    Value::Word(self.plan.buffers[index].1.offset(offset).0 as u64)
                }
            };
            self.plan.outbox.batch.values.push(value);
        }
        let args = 0..self.plan.outbox.batch.values.len();
        self.plan.outbox.batch.commands.push(Command::Launch { kernel, geometry: *geometry, args });
        Ok(())
    }

    /// Frees the last of the private buffers.
    #[inline(never)]
    pub(super) fn free_private(&mut self) {
        let Some((block, buffer)) = self.plan.buffers.pop() else { return };
        let found = self.private_use(self.plan.buffers.len(), buffer);
        self.device.note_entry(|| Change::Unmap(&found.mapping, found.storage));
        self.device.give_block(block, self.caches, self.heap);
    }

    /// Allocates and fills a private buffer.
    fn prepare(&mut self, Private { item, pointers }: &Private) -> Result<()> {
        let (block, buffer) = self.device.allocate_copy(item, self.caches, self.heap)?;
        if self.device.is_watched() {
            let found = self.private_use(self.plan.buffers.len(), buffer);
            self.device.note_entry(|| Change::Map(&found.mapping, found.storage));
            self.plan.outbox.uses.splice(.., [found]);
        }
        self.plan.buffers.push((block, buffer));
        let (from, len) = (item.range.begin().0, item.range.len());
        let fill = Command::Copy(Transfer { route: Route::ToDevice, to: buffer.0, from, len });
        if item.flags.contains(MapFlags::TO) && len > 0 {
            // SAFETY: the buffer is ours until `finish`, and the original is an item.
            unsafe { self.device.emit(&mut self.plan.outbox, fill)? };
        }
        let is_inside = |attach: &&super::Attach| {
            item.range.contains(attach.pointer) && attach.pointer.len() >= POINTER
        };
        for attach in pointers.iter().filter(is_inside) {
            // SAFETY: `Device::run`'s caller says that pointers to attach are readable.
            let base = unsafe { attach.pointer.begin().as_ptr::<usize>().read_unaligned() };
            let guard = self.heap.pin();
            let pointee = self.device.mappings.find_pointee(attach.pointee, &guard, self.heap);
            let value =
                pointee.map_or(DeviceAddr(base), |(_, mapping)| mapping.translate(HostAddr(base)));
            drop(guard);
            let place = buffer.offset(attach.pointer.begin().0 - from);
            if self.device.is_watched() {
                self.device.note_attach(place, attach.pointee, self.heap);
            }
            for command in attach_commands(attach, place, value) {
                // SAFETY: as for the fill, which covers these bytes.
                unsafe { self.device.emit(&mut self.plan.outbox, command)? };
            }
        }
        Ok(())
    }
}
