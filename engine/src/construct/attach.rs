//! Attaching pointers: finding those that are due in step 1, and writing them in step 3.
//!
//! A pointer is due if the construct has created its entry or its pointee's. But a construct claims and
//! releases its entries one by one. So it can find both there, when another has just unmapped one of them
//! and a third has mapped that again by itself. One of the two is then kept only by constructs that are
//! still running, and in that case a pointer is also written if it does not have its value.

use super::executor::Executor;
use super::plan::{Claim, Patch, Plan};
use crate::base::{
    Attach, Command, DeviceAddr, HostAddr, HostRange, Item, MapFlags, Operation, POINTER, Result,
    Route, Storage, When,
};
use crate::hal::Change;
use crate::mapping::{Counts, Found};
use crate::raw::reclaim::Guard;

impl Executor<'_> {
    /// Works out which pointers may need attaching, and claims the entries that hold them.
    #[inline(always)]
    pub fn claim_attaches(&mut self) -> Result<()> {
        let (mappings, attaches) = (&self.device.mappings, self.attaches);
        if attaches.is_empty() || matches!(self.operation, Operation::Exit | Operation::Update) {
            return Ok(());
        }
        let Plan { has_created, claims, .. } = &*self.plan;
        let may_have_new = *has_created || claims.len() > 1 && claims.iter().any(Claim::may_be_new);
        let guard = self.cache.pin();
        for attach in attaches.iter().filter(|attach| may_have_new || attach.when != When::New) {
            let holder = match attach.when {
                When::Private(item) => self.plan.claim_of(item).map(|it| it.entry.found(&guard)),
                _ => mappings.containing(attach.pointer, &guard, self.cache),
            };
            if let Some(holder) = holder.filter(|holder| holder.range.contains(attach.pointer)) {
                self.claim_attach(attach, holder, &guard)?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn claim_attach(&mut self, attach: &Attach, holder: Found<'_>, guard: &Guard) -> Result<()> {
        let Attach { pointer, when, .. } = *attach;
        // In place, the device's pointer is the host's, which must keep its value.
        if holder.state().storage() == Storage::InPlace || pointer.len() < POINTER {
            return Ok(());
        }
        // SAFETY: the caller of `Device::run` keeps the pointer readable. It may be in a packed structure.
        let base = HostAddr(unsafe { pointer.begin().as_ptr::<usize>().read_unaligned() });
        let pointee = self.device.mappings.find_pointee(attach.pointee, guard, self.cache);
        let (claimed, nullifies) = (self.plan.claim_on(holder), when == When::AlwaysOrNull);
        let ends = [claimed, pointee.and_then(|(entry, _)| self.plan.claim_on(entry))];
        let ends = ends.map(|number| number.map(|number| &self.plan.claims[number]));
        let [is_holder_new, is_pointee_new] = ends.map(|claim| claim.is_some_and(|it| it.created));
        let is_due =
            matches!(when, When::Always | When::AlwaysOrNull) || is_holder_new || is_pointee_new;
        let may_be_due = || matches!(ends, [Some(a), Some(b)] if a.may_be_new() || b.may_be_new());
        let value = match pointee {
            _ if !is_due && when == When::New && !may_be_due() => return Ok(()),
            Some((_, mapping)) => mapping.translate(base),
            // Null is the same on both sides. Any other pointer to unmapped memory is left as it is,
            // unless that is bytes which nothing has filled, and which could be copied back.
            None if nullifies || base == HostAddr(0) => DeviceAddr(0),
            None if is_holder_new => DeviceAddr(base.0),
            None => return Ok(()),
        };
        let claim = match claimed.map_or_else(|| self.plan.claim(holder, Counts::NONE), Ok) {
            Ok(claim) => claim,
            Err(refusal) => return self.accept(refusal, &pointer_item(pointer)),
        };
        let offset = pointer.begin().0 - holder.range.begin().0;
        let pointee = pointee.map(|(_, mapping)| mapping);
        let becomes_attached =
            (pointee.is_some() || nullifies) && !matches!(when, When::Private(_));
        let patch = Patch { pointer, claim, offset, value, pointee, is_due, becomes_attached };
        self.plan.patches.push(patch);
        Ok(())
    }

    /// Adds the writes of the pointers that are due, or that do not have their value yet.
    pub fn add_patches(&mut self) -> Result<()> {
        let (claims, patches) = (&self.plan.claims, &mut self.plan.patches);
        patches.retain(|it| {
            it.is_due || claims[it.claim].entry.attachments().value(it.offset) != it.value
        });
        for patch @ &Patch { pointer, offset, value, .. } in &*patches {
            let (entry, item) = (&claims[patch.claim].entry, pointer_item(pointer));
            let to = entry.device.offset(offset);
            if patch.becomes_attached {
                entry.attachments().mark(offset, entry.range.len());
            }
            if let Some(pointee) = &patch.pointee {
                self.observer.note(|| Change::Attach(to, pointee));
            }
            let described = self.observer.is_active().then(|| entry.describe(&item));
            // SAFETY: the pointer lies in an entry that we have claimed, and the caller of
            // `Device::run` keeps the host's readable.
            unsafe {
                self.commands.add(Command::Attach { to, value }, described.as_slice())?;
                // A descriptor has other fields behind its pointer.
                if pointer.len() > POINTER {
                    let rest = entry.transfer(pointer, Route::ToDevice).skip(POINTER);
                    self.commands.add(Command::Copy(rest), described.as_slice())?;
                }
            }
        }
        Ok(())
    }

    /// Remembers the pointers' values, once they have been written.
    pub fn record_patches(&self) {
        for patch in &self.plan.patches {
            self.plan.claims[patch.claim].entry.attachments().set_value(patch.offset, patch.value);
        }
    }
}

fn pointer_item(pointer: HostRange) -> Item {
    Item::new(pointer, MapFlags::empty())
}
