//! Questions about a device's mappings, and the entries that no construct counts.

use super::Device;
use crate::addr::{DeviceAddr, HostAddr, HostRange};
use crate::construct::Label;
use crate::context::Context;
use crate::error::{Cause, Error, Result, Subject};
use crate::mapping::{Counts, Heap, Mapping, Phase, Retained, State, Storage, User};
use crate::pool::{Block, Caches};
use crate::tool::Change;

/// A snapshot of one entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappingInfo {
    /// The host range, and its name.
    pub subject: Subject,
    /// The device address of its first byte.
    pub device: DeviceAddr,
    /// Where the device copy lives.
    pub storage: Storage,
    /// The ordinary reference count.
    pub references: u64,
    /// The hold count.
    pub holds: u64,
}

impl std::fmt::Display for MappingInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { subject, device, storage, references, holds } = self;
        write!(f, "{subject} is at {device}: ")?;
        match storage {
            Storage::Global => f.write_str("a global of an image"),
            Storage::Associated => f.write_str("associated by the program"),
            Storage::Pooled | Storage::InPlace => {
                write!(f, "{references} references, {holds} holds")
            }
        }
    }
}

impl Device {
    /// Whether the byte at `addr` is mapped.
    #[inline(always)]
    pub fn is_present(&self, addr: HostAddr) -> Result<bool> {
        Context::with(
            #[inline(always)]
            |context| {
                self.load_programs(context)?;
                Ok(self.mappings.holds(addr, &context.heap.pin()))
            },
        )
    }

    /// The device address of the byte at `addr`, if it is mapped.
    pub fn translate(&self, addr: HostAddr) -> Result<Option<DeviceAddr>> {
        Context::with(|context| {
            self.load_programs(context)?;
            let guard = context.heap.pin();
            let found = self.mappings.find_mapping(HostRange::at(addr), &guard, &mut context.heap);
            let Some((_, mapping)) = found else { return Ok(None) };
            drop(guard);
            self.note(|| Change::Expose(&mapping));
            Ok(Some(mapping.translate(addr)))
        })
    }

    /// The address and size of the device's copy of the registered variable at `addr`.
    pub fn global(&self, addr: HostAddr) -> Result<Option<(DeviceAddr, usize)>> {
        Context::with(|context| {
            self.load_programs(context)?;
            let guard = context.heap.pin();
            let found = self.mappings.find_mapping(HostRange::at(addr), &guard, &mut context.heap);
            Ok(found.and_then(|(entry, Mapping { range, device, .. })| {
                let is_it = range.begin() == addr && entry.state().storage() == Storage::Global;
                is_it.then_some((device, range.len()))
            }))
        })
    }

    /// The device value of a pointer `base`, through which the program reaches `begin`.
    /// Unlike [`Self::translate`], it may point below the mapped section.
    pub fn translate_pointer(
        &self,
        base: HostAddr,
        begin: HostAddr,
        context: &mut Context,
    ) -> Option<DeviceAddr> {
        let guard = context.heap.pin();
        let (_, mapping) = self.mappings.find_pointee(begin, &guard, &mut context.heap)?;
        drop(guard);
        self.note(|| Change::Expose(&mapping));
        Some(mapping.translate(base))
    }

    /// A snapshot of each entry that is alive.
    pub(super) fn entries(&self) -> Vec<(Mapping, State)> {
        Context::with(|context| {
            let guard = context.heap.pin();
            let all = self
                .mappings
                .iter(&guard)
                .filter_map(|entry| Some((entry.mapping()?, entry.state())));
            all.filter(|(_, state)| state.phase() != Phase::Gone).collect()
        })
    }

    /// The entries, in address order.
    pub fn mappings(&self) -> Vec<MappingInfo> {
        self.entries().into_iter().map(|(mapping, state)| self.describe(&mapping, state)).collect()
    }

    /// The first entry that overlaps `range`. It loads no program.
    pub fn mapping_in(&self, range: HostRange) -> Option<Mapping> {
        Context::with(|Context { heap, .. }| {
            self.mappings.find_mapping(range, &heap.pin(), heap).map(|(_, mapping)| mapping)
        })
    }

    /// The entry that holds the byte at `addr`, and the base of the item that created it.
    pub fn mapping_at(&self, addr: HostAddr) -> Result<Option<(MappingInfo, HostAddr)>> {
        Context::with(|context| {
            self.load_programs(context)?;
            let guard = context.heap.pin();
            let found = self.mappings.find_mapping(HostRange::at(addr), &guard, &mut context.heap);
            Ok(found.map(|(entry, mapping)| (self.describe(&mapping, entry.state()), mapping.base)))
        })
    }

    fn describe(&self, mapping: &Mapping, state: State) -> MappingInfo {
        MappingInfo {
            subject: self.subject(mapping.range, mapping.label),
            device: mapping.device,
            storage: state.storage(),
            references: state.dynamic(),
            holds: state.hold(),
        }
    }

    /// Maps `range` to memory that the caller supplies, until [`Self::disassociate`]. Doing
    /// the same again has no effect.
    ///
    /// # Safety
    /// `addr` is the start of as many bytes of this device's memory, which outlive the mapping.
    pub unsafe fn associate(&self, range: HostRange, addr: DeviceAddr) -> Result<()> {
        if range.is_empty() {
            return Err(Error::invalid("cannot associate zero bytes").on(self.number));
        }
        crate::host_heap::check()?;
        Context::with(|context| {
            self.load_programs(context)?;
            match self.pin_range(range, addr, Storage::Associated, context) {
                Err(other) if (other.range, other.device) != (range, addr) => {
                    let (item, existing) = (
                        self.subject(range, Label::default()),
                        self.subject(other.range, other.label),
                    );
                    let message =
                        format!("cannot associate {item}: it overlaps the mapping of {existing}");
                    Err(Error::invalid(message).on(self.number))
                }
                Err(_) => Ok(()),
                Ok(mapping) => {
                    self.note_entry(|| Change::Map(&mapping, Storage::Associated));
                    Ok(())
                }
            }
        })
    }

    /// Ends the association that starts at `addr`.
    pub fn disassociate(&self, addr: HostAddr) -> Result<()> {
        if Context::with(|context| self.unpin_range(addr, Storage::Associated, context)) {
            return Ok(());
        }
        Err(Error::from(Cause::NotAssociated(addr)).on(self.number))
    }

    /// Adds an entry without counts, or returns the mapping that is in the way.
    pub(crate) fn pin_range(
        &self,
        range: HostRange,
        device: DeviceAddr,
        storage: Storage,
        Context { heap, caches, .. }: &mut Context,
    ) -> Result<Mapping, Mapping> {
        let mapping = Mapping { range, base: range.begin(), device, ..Mapping::default() };
        loop {
            let guard = heap.pin();
            if let Some((_, other)) = self.mappings.find_mapping(range, &guard, heap) {
                return Err(other);
            }
            if let Some(user) =
                self.mappings.insert(mapping, (storage, Phase::Settled, Counts::NONE), &guard, heap)
            {
                drop(guard);
                // SAFETY: we did not end the entry, and issued no command.
                unsafe { self.leave(user, caches, heap) };
                return Ok(mapping);
            }
        }
    }

    /// Removes the entry of that storage that starts at `addr`, and says whether there was one.
    pub(crate) fn unpin_range(
        &self,
        addr: HostAddr,
        storage: Storage,
        Context { heap, caches, .. }: &mut Context,
    ) -> bool {
        let guard = heap.pin();
        let entry = self.mappings.find(HostRange::at(addr), &guard, heap);
        let entry =
            entry.filter(|entry| entry.range.begin() == addr && entry.state().storage() == storage);
        let Some(Retained::Claimed(user, _)) = entry.map(|entry| entry.retain(Counts::NONE)) else {
            return false;
        };
        drop(guard);
        let ended = user.advance(Phase::Gone);
        if ended {
            self.note_entry(|| Change::Unmap(&user, storage));
        }
        // SAFETY: the entry is this device's, and we unlink it before we leave.
        unsafe {
            self.mappings.unlink(&user, heap);
            self.leave(user, caches, heap);
        }
        ended
    }

    /// Stops using an entry, and frees its device copy if we were the last.
    ///
    /// # Safety
    /// The entry is this device's, the caller's commands on it are done, and if the caller
    /// ended it, it has unlinked it.
    #[inline(always)]
    pub(crate) unsafe fn leave(&self, user: User, caches: &mut Caches, heap: &mut Heap) {
        // SAFETY: the caller's contract. A dead entry's block is its last user's.
        unsafe {
            if let Some(mapping) = self.mappings.leave(user, heap) {
                self.free_copy(&mapping, caches, heap);
            }
        }
    }

    /// # Safety
    /// The caller owns the mapping's block, if it has one.
    #[inline(never)]
    pub(crate) unsafe fn free_copy(&self, mapping: &Mapping, caches: &mut Caches, heap: &mut Heap) {
        if let Some(slab) = mapping.slab {
            // SAFETY: the caller's contract.
            self.give_block(unsafe { Block::containing(mapping.device, slab) }, caches, heap);
        }
    }
}
