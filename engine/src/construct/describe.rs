//! What a construct asks for.

use crate::addr::{HostAddr, HostRange};
use crate::command::{Axis, Geometry, KernelId, Value};
use crate::error::{Error, Result};
use crate::mapping::Counts;
use crate::pool::MAX_ALIGN;

bitflags::bitflags! {
    /// An item's copy policy and count policy.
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
        const IMPLICIT = 1 << 9;
        /// Make a device copy even where data is otherwise used in place.
        const CLOSE = 1 << 10;
        /// Fail unless the item is mapped already.
        const PRESENT = 1 << 12;
        /// Move the hold count instead of the ordinary one.
        const HOLD = 1 << 13;
    }
}

impl MapFlags {
    /// The bits from here up are the logarithm of an alignment.
    const ALIGNMENT_SHIFT: u32 = 28;

    /// Also asks that a new device copy be aligned to `bytes`: 0, or a power of two up to a page.
    /// If its original is, it keeps its place in the page.
    pub fn aligned(self, bytes: usize) -> Result<Self> {
        if bytes > MAX_ALIGN || bytes.count_ones() > 1 {
            let problem = format!("an alignment is a power of two up to {MAX_ALIGN}, not {bytes}");
            return Err(Error::invalid(problem));
        }
        Ok(self | Self::from_bits_retain(bytes.max(1).ilog2() << Self::ALIGNMENT_SHIFT))
    }

    #[inline(always)]
    pub(super) fn alignment(self) -> usize {
        MAX_ALIGN.min(1 << (self.bits() >> Self::ALIGNMENT_SHIFT))
    }
}

/// Stands for an item's name. The engine only stores it, and asks
/// [`Config::describe`](crate::Config::describe) what it means when a message needs that.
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

    /// The count that the item moves.
    #[inline]
    pub(super) fn counts(&self) -> Counts {
        let hold = self.flags.contains(MapFlags::HOLD);
        Counts { dynamic: !hold, hold }
    }
}

/// When a pointer is attached, given that it and its pointee are both mapped. A null pointer is written
/// on the same conditions. In a new entry, so is the host's value of one whose pointee is not mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// If this construct created either entry.
    New,
    /// Then, and also if the value differs from the one last attached.
    NewOrChanged,
    /// Regardless.
    Always,
}

/// Makes the device copy of a pointer point into the device copy of what it points to.
#[derive(Clone, Copy, Debug)]
pub struct Attach {
    /// The pointer. If longer than one it is a descriptor that starts with the pointer, and
    /// the rest is copied along.
    pub pointer: HostRange,
    /// A mapped address in the pointee: `&p[2]` for `map(p[2:4])`.
    pub pointee: HostAddr,
    /// On what condition.
    pub when: When,
}

/// A buffer that one launch has to itself.
#[derive(Clone, Debug)]
pub struct Private {
    /// The original. It is copied in if the flags have [`MapFlags::TO`].
    pub item: Item,
    /// Pointers inside it to translate, whatever their [`When`].
    pub pointers: Vec<Attach>,
}

/// Where a kernel argument comes from.
#[derive(Clone, Copy, Debug)]
pub enum Arg {
    /// It is passed as it is.
    Value(Value),
    /// `base`, translated by the entry of item number `item`; untranslated if it has none.
    Mapped {
        /// An index into [`Construct::items`].
        item: usize,
        /// The address to translate.
        base: HostAddr,
    },
    /// The base of one of [`Construct::privates`], translated into its buffer.
    Private(usize),
}

impl Arg {
    #[inline]
    pub(crate) fn value(self) -> Option<Value> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }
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
    /// Attach the pointers, and move no count. The items serve to insist on mappings.
    Attach,
    /// Map them, run a kernel, and unmap them.
    Launch(KernelId, Geometry),
}

/// The operands of an [`Operation`].
#[derive(Clone, Debug, Default)]
pub struct Construct {
    /// The ranges, in any order.
    pub items: Vec<Item>,
    /// The pointers to attach on entry.
    pub attaches: Vec<Attach>,
    /// A launch's arguments.
    pub args: Vec<Arg>,
    /// A launch's private buffers.
    pub privates: Vec<Private>,
    /// The items of an update that are not contiguous, by rising index.
    pub(super) sections: Vec<(usize, Section)>,
}

/// Which bytes of an item's range to copy: `run` bytes from each point of a grid.
#[derive(Clone, Debug)]
pub(super) struct Section {
    pub run: usize,
    pub axes: Vec<Axis>,
}

impl Construct {
    /// Adds an item to update that is `first` repeated along `axes`: a count and a stride in
    /// bytes for each, outermost first. `None` if that would wrap around the address space.
    #[must_use]
    pub fn push_section(&mut self, first: Item, axes: &[(usize, usize)]) -> Option<()> {
        let axis = |&(count, stride)| Axis { count, to_stride: stride, from_stride: stride };
        let section = Section { run: first.range.len(), axes: axes.iter().map(axis).collect() };
        let extent = crate::strided::extent(section.run, &section.axes, |axis| axis.to_stride)?;
        if extent > 0 {
            let range = HostRange::new(first.range.begin(), extent)?;
            self.sections.push((self.items.len(), section));
            self.items.push(Item { range, ..first });
        }
        Some(())
    }

    /// Whether it has nothing but arguments that are passed as they are.
    #[inline]
    pub(crate) fn is_bare(&self) -> bool {
        self.items.is_empty()
            && self.attaches.is_empty()
            && self.args.iter().all(|arg| arg.value().is_some())
    }

    /// Empties it for reuse.
    #[inline]
    pub fn clear(&mut self) {
        super::plan::reuse(&mut self.items);
        super::plan::reuse(&mut self.attaches);
        self.args.clear();
        if !self.privates.is_empty() || !self.sections.is_empty() {
            self.clear_rarities();
        }
    }

    #[inline(never)]
    fn clear_rarities(&mut self) {
        self.privates.clear();
        self.sections.clear();
    }
}
