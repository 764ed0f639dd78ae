//! The terms of a `map` clause: what is asked for, and the mapping that results.

use crate::base::{
    DeviceAddr, Error, Geometry, HostAddr, HostRange, KernelId, PAGE, Result, Route, Transfer,
};

bitflags::bitflags! {
    /// When an item is copied, and how it changes its mapping's reference count.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct MapFlags: u32 {
        /// Copy to the device if this construct creates the entry.
        const TO = 1;
        /// Copy to the host if this construct releases the entry's last reference.
        const FROM = 1 << 1;
        /// Copy whatever the count.
        const ALWAYS = 1 << 2;
        /// On release, zero the count instead of lowering it.
        const DELETE = 1 << 3;
        /// An entry that covers only part of the item will do.
        const IMPLICIT = 1 << 4;
        /// Make a device copy even where data is otherwise used in place.
        const CLOSE = 1 << 5;
        /// Fail unless the item is mapped already.
        const PRESENT = 1 << 6;
        /// Move the hold count instead of the ordinary one.
        const HOLD = 1 << 7;
        /// Give a launch a copy of its own, which is in no table, as for `firstprivate`.
        #[doc(hidden)]
        const PRIVATE = 1 << 8;
    }
}

impl MapFlags {
    /// The bits from here up are the logarithm of an alignment.
    const ALIGNMENT_SHIFT: u32 = 28;

    /// Also asks that a new device copy be aligned to `bytes`: 0, or a power of two up to a page.
    /// If the host data is so aligned too, the copy gets the same offset within its page.
    pub fn aligned(self, bytes: usize) -> Result<Self> {
        if bytes > PAGE || bytes.count_ones() > 1 {
            let problem = format!("an alignment is a power of two up to {PAGE}, not {bytes}");
            return Err(Error::invalid(problem));
        }
        Ok(self | Self::from_bits_retain(bytes.max(1).ilog2() << Self::ALIGNMENT_SHIFT))
    }

    #[inline]
    pub(crate) fn alignment(self) -> usize {
        PAGE.min(1 << (self.bits() >> Self::ALIGNMENT_SHIFT))
    }
}

/// An interface's handle for the name of an item. The engine only stores it. When a message needs
/// the name, [`Config::describe`](crate::Config::describe) looks it up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label(pub usize);

/// A host range to map, unmap or update.
///
/// An empty range never creates an entry. It refers to the one that a pointer to its address
/// would refer to, if there is one.
#[derive(Clone, Copy, Debug)]
pub struct Item {
    /// The bytes: `&p[2]` up to `&p[6]` for `map(p[2:4])`.
    pub range: HostRange,
    /// The address through which the program reaches them: `p`.
    pub base: HostAddr,
    /// What to copy and count.
    pub flags: MapFlags,
    /// Its name.
    pub label: Label,
}

impl Item {
    /// An unnamed item that is its own base.
    #[inline]
    pub fn new(range: HostRange, flags: MapFlags) -> Self {
        Self { range, base: range.begin(), flags, label: Label::default() }
    }

    /// Whether it has [`MapFlags::PRIVATE`].
    #[inline]
    pub fn is_private(&self) -> bool {
        self.flags.contains(MapFlags::PRIVATE)
    }
}

/// When a pointer is attached, given that it and its pointee are both mapped. A null pointer is written
/// on the same conditions. In a new entry, so is the host's value of one whose pointee is not mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// If this construct created either entry, or might have if constructs ran one at a time.
    New,
    /// If it created either, or if the value differs from the one last attached.
    NewOrChanged,
    /// Every time.
    Always,
    /// The same, and as null if its pointee is not mapped.
    AlwaysOrNull,
    /// Every time, in the private copy of the item with this index.
    Private(usize),
}

/// Makes the device copy of a pointer point into the device copy of what it points to.
#[derive(Clone, Copy, Debug)]
pub struct Attach {
    /// The pointer. If longer than one it is a descriptor that starts with the pointer, and
    /// the rest is copied along.
    pub pointer: HostRange,
    /// A mapped address in the pointee: `&p[2]` for `map(p[2:4])`.
    pub pointee: HostAddr,
    /// When to attach it.
    pub when: When,
}

/// What to do with a construct's items.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Operation {
    /// Map them.
    Enter,
    /// Unmap them.
    Exit,
    /// Copy those that are mapped, and move no count.
    Update,
    /// Attach the pointers, and move no count. The items only serve to require mappings.
    Attach,
    /// Map them, run a kernel, and unmap them.
    Launch(KernelId, Geometry),
}

/// Where an entry's device copy lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// In a block from the device's pool.
    Pooled,
    /// At its host address: there is no second copy.
    InPlace,
    /// In a loaded image. The entry has no counts and lasts until the image is unloaded.
    Global,
    /// In memory that the program supplied. The entry has no counts.
    Associated,
}

/// A host range and its device copy. It does not change while the range is mapped.
#[derive(Clone, Copy, Default)]
pub struct Mapping {
    /// The host bytes.
    pub range: HostRange,
    /// The base of the item that created the mapping: `p` in `map(p[2:4])`.
    pub base: HostAddr,
    /// The device address that corresponds to the first byte.
    pub device: DeviceAddr,
    /// The name of that item.
    pub label: Label,
}

impl Mapping {
    /// The device address that corresponds to `addr`, which may lie outside the range.
    #[inline]
    pub fn translate(&self, addr: HostAddr) -> DeviceAddr {
        self.device.offset(addr.0.wrapping_sub(self.range.begin().0))
    }

    /// The copy of some of its bytes, in either direction.
    #[inline]
    pub(crate) fn transfer(&self, range: HostRange, route: Route) -> Transfer {
        let (host, device) = (range.begin().0, self.translate(range.begin()).0);
        let (to, from) = if route == Route::ToDevice { (device, host) } else { (host, device) };
        Transfer { route, to, from, len: range.len() }
    }
}
