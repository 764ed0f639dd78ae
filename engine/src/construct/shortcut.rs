//! The commonest construct of all: one item, in a settled entry that stays mapped. It needs no
//! plan, and an interface need not even build a [`Construct`](super::Construct) for it.

use super::describe::{Item, MapFlags, Operation};
use super::plan::transfer;
use crate::command::{Command, Route};
use crate::context::Context;
use crate::device::Device;
use crate::error::Result;
use crate::mapping::Storage;

impl Device {
    /// Does what [`Self::run`] would with this one item, if that is only to move a count or to
    /// copy it. Otherwise it changes nothing, and returns false. Nothing is created, so the
    /// construct may also have pointers to attach [`When::New`](super::When::New).
    ///
    /// # Safety
    /// As for [`Self::run`].
    #[inline(always)]
    pub unsafe fn try_shortcut(
        &self,
        operation: &Operation,
        item: &Item,
        context: &mut Context,
    ) -> Result<bool> {
        self.load_programs(context)?;
        let guard = context.heap.pin();
        let Some(entry) = self.mappings.containing(item.range, &guard, &context.heap) else {
            return Ok(false);
        };
        let route = match operation {
            _ if item.flags.intersects(MapFlags::ALWAYS | MapFlags::DELETE) => return Ok(false),
            Operation::Enter => return Ok(entry.count(item.counts())),
            Operation::Exit => return Ok(entry.uncount(item.counts())),
            Operation::Update => match item.flags & (MapFlags::TO | MapFlags::FROM) {
                MapFlags::TO => Route::ToDevice,
                MapFlags::FROM => Route::ToHost,
                _ => return Ok(false),
            },
            _ => return Ok(false),
        };
        let Some(user) = entry.use_settled() else { return Ok(false) };
        drop(guard);
        let Context { heap, caches, plan, .. } = context;
        let is_plain = user.attachments().is_empty() && user.state().storage() != Storage::InPlace;
        // SAFETY: the host bytes are the caller's, and the device bytes those of an entry that we
        // use until the copy is done. We do not end it.
        unsafe {
            let mut result = Ok(());
            if is_plain {
                let copy = Command::Copy(transfer(&user, item.range, route));
                result =
                    self.emit(&mut plan.outbox, copy).and_then(|()| self.flush(&mut plan.outbox));
            }
            self.leave(user, caches, heap);
            result.map(|()| is_plain)
        }
    }
}
