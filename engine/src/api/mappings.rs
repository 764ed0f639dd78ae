//! Questions about a device's mappings, and associating host memory with the program's own.

use crate::base::{
    Cause, DeviceAddr, Error, HostAddr, HostRange, Label, Mapping, Result, Storage, Subject,
    host_heap,
};
use crate::construct::Context;
use crate::device::{Device, modules};
use crate::hal::Change;
use crate::mapping::{Phase, State, ThreadCache};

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
    /// Calls `body` once the globals of the registered programs are mapped.
    #[inline]
    fn with_table<R>(&self, body: impl FnOnce(&mut ThreadCache) -> R) -> Result<R> {
        Context::with(|Context { thread, .. }| {
            modules::map_globals(self, thread)?;
            Ok(body(&mut thread.cache))
        })
    }

    /// The first entry that overlaps `range`, or that holds its address if it is empty.
    fn find_entry(&self, range: HostRange, cache: &mut ThreadCache) -> Option<(Mapping, State)> {
        let guard = cache.pin();
        let (entry, mapping) = self.mappings.find_mapping(range, &guard, cache)?;
        Some((mapping, entry.state()))
    }

    /// Whether the byte at `addr` is mapped.
    #[inline]
    pub fn is_present(&self, addr: HostAddr) -> Result<bool> {
        self.with_table(|cache| self.mappings.holds(addr, &cache.pin()))
    }

    /// The device address of the byte at `addr`, if it is mapped.
    pub fn translate(&self, addr: HostAddr) -> Result<Option<DeviceAddr>> {
        let found = self.with_table(|cache| self.find_entry(HostRange::at(addr), cache))?;
        Ok(found.map(|(mapping, _)| self.expose(&mapping, addr)))
    }

    /// The device value of a pointer `base`, through which the program reaches `begin`.
    /// Unlike [`Self::translate`], it may point below the mapped section.
    #[cfg(feature = "interfaces")]
    pub fn translate_pointer(
        &self,
        base: HostAddr,
        begin: HostAddr,
        context: &mut Context,
    ) -> Option<DeviceAddr> {
        let cache = &mut context.thread.cache;
        let (_, mapping) = self.mappings.find_pointee(begin, &cache.pin(), cache)?;
        Some(self.expose(&mapping, base))
    }

    /// Translates an address for the program, and tells the tools that it has it.
    fn expose(&self, mapping: &Mapping, addr: HostAddr) -> DeviceAddr {
        self.observer().note(|| Change::Expose(mapping));
        mapping.translate(addr)
    }

    /// The address and size of the device's copy of the registered variable at `addr`.
    pub fn global(&self, addr: HostAddr) -> Result<Option<(DeviceAddr, usize)>> {
        let found = self.with_table(|cache| self.find_entry(HostRange::at(addr), cache))?;
        let global = found
            .filter(|(it, state)| it.range.begin() == addr && state.storage() == Storage::Global);
        Ok(global.map(|(mapping, _)| (mapping.device, mapping.range.len())))
    }

    /// A snapshot of each entry that is alive.
    pub(super) fn entries(&self) -> Vec<(Mapping, State)> {
        Context::with(|context| {
            let guard = context.thread.cache.pin();
            let all = self.mappings.iter(&guard).filter_map(|it| Some((it.mapping()?, it.state())));
            all.filter(|(_, state)| state.phase() != Phase::Gone).collect()
        })
    }

    /// The entries, in address order.
    pub fn mappings(&self) -> Vec<MappingInfo> {
        self.entries().into_iter().map(|(mapping, state)| self.describe(&mapping, state)).collect()
    }

    /// The first entry that overlaps `range`. It loads no program.
    #[cfg(feature = "interfaces")]
    pub fn mapping_in(&self, range: HostRange) -> Option<Mapping> {
        Some(Context::with(|context| self.find_entry(range, &mut context.thread.cache))?.0)
    }

    /// The entry that holds the byte at `addr`, and the base of the item that created it.
    pub fn mapping_at(&self, addr: HostAddr) -> Result<Option<(MappingInfo, HostAddr)>> {
        let found = self.with_table(|cache| self.find_entry(HostRange::at(addr), cache))?;
        Ok(found.map(|(mapping, state)| (self.describe(&mapping, state), mapping.base)))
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
        let invalid = |message: String| Err(Error::invalid(message).on(self.number()));
        if range.is_empty() {
            return invalid("cannot associate zero bytes".into());
        }
        host_heap::check()?;
        let mapping = Mapping { range, base: range.begin(), device: addr, label: Label::default() };
        match self.with_table(|cache| {
            self.mappings.insert_uncounted(mapping, Storage::Associated, cache)
        })? {
            Ok(()) => self.observer().note(|| Change::Map(&mapping, Storage::Associated)),
            Err(other) if (other.range, other.device) == (range, addr) => {}
            Err(other) => {
                let item = self.subject(range, mapping.label);
                let existing = self.subject(other.range, other.label);
                return invalid(format!(
                    "cannot associate {item}: it overlaps the mapping of {existing}"
                ));
            }
        }
        Ok(())
    }

    /// Ends the association that starts at `addr`.
    pub fn disassociate(&self, addr: HostAddr) -> Result<()> {
        let removed = Context::with(|context| {
            self.mappings.remove_uncounted(addr, Storage::Associated, &mut context.thread.cache)
        });
        let mapping =
            removed.ok_or_else(|| Error::from(Cause::NotAssociated(addr)).on(self.number()))?;
        self.observer().note(|| Change::Unmap(&mapping, Storage::Associated));
        Ok(())
    }
}
