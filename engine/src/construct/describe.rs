//! A construct's operands, as an interface describes them.

use crate::base::{Attach, Axis, HostAddr, HostRange, Item, Value, strided};

/// A construct with more items and pointers than this reserves its memory before it starts.
pub(super) const LARGE: usize = 4096;
/// Scratch buffers that have grown past this many elements are not kept for the next construct.
pub(super) const HUGE: usize = 16 * LARGE;

/// Where a kernel argument comes from.
#[derive(Clone, Copy, Debug)]
pub enum Arg {
    /// It is passed as it is.
    Value(Value),
    /// `base`, translated by the entry of item number `item`; untranslated if it has none.
    Mapped {
        /// An index into the construct's items.
        item: usize,
        /// The address to translate.
        base: HostAddr,
    },
}

impl Arg {
    #[inline]
    pub(crate) fn value(self) -> Option<Value> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }
}

/// The operands of an [`Operation`](crate::base::Operation).
#[derive(Clone, Debug, Default)]
pub struct Construct {
    /// The ranges, in any order.
    pub items: Vec<Item>,
    /// The pointers to attach on entry.
    pub attaches: Vec<Attach>,
    /// A launch's arguments.
    pub args: Vec<Arg>,
    /// By item, up to the last item of an update that is not contiguous.
    pub(super) sections: Vec<Option<Section>>,
}

/// Which bytes of an item's range to copy: `run` bytes from each point of a grid.
#[derive(Clone, Debug)]
pub(super) struct Section {
    pub run: usize,
    pub axes: Vec<Axis>,
}

impl Construct {
    /// Adds an item, and returns the argument that stands for its base.
    #[inline]
    pub fn push(&mut self, item: Item) -> Arg {
        self.items.push(item);
        Arg::Mapped { item: self.items.len() - 1, base: item.base }
    }

    /// Adds an item to update that is `first` repeated along `axes`: a count and a stride in
    /// bytes for each, outermost first. `None` if that would wrap around the address space.
    #[must_use]
    pub fn push_section(&mut self, first: Item, axes: &[(usize, usize)]) -> Option<()> {
        let axis = |&(count, stride)| Axis { count, to_stride: stride, from_stride: stride };
        let section = Section { run: first.range.len(), axes: axes.iter().map(axis).collect() };
        let extent = strided::extent(section.run, &section.axes, |axis| axis.to_stride)?;
        if extent > 0 {
            let range = HostRange::new(first.range.begin(), extent)?;
            self.sections.resize(self.items.len(), None);
            self.sections.push(Some(section));
            self.items.push(Item { range, ..first });
        }
        Some(())
    }

    /// Whether it has nothing but arguments that are passed as they are.
    #[inline]
    pub(crate) fn is_bare(&self) -> bool {
        self.items.len() + self.attaches.len() == 0
            && self.args.iter().all(|arg| arg.value().is_some())
    }

    /// Empties it for reuse.
    #[inline]
    pub fn clear(&mut self) {
        if self.items.len() + self.attaches.len() > HUGE {
            *self = Self::default();
        }
        self.items.clear();
        self.attaches.clear();
        self.args.clear();
        self.sections.clear();
    }
}
