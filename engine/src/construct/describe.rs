//! A construct's operands, as an interface describes them.

use crate::base::{Attach, Axis, HostAddr, HostRange, Item, Private, Value, strided};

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

/// The operands of an [`Operation`](crate::base::Operation).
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
        let extent = strided::extent(section.run, &section.axes, |axis| axis.to_stride)?;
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

    /// The section of the item with this index, if it is not contiguous.
    pub(super) fn section(&self, item: usize) -> Option<&Section> {
        let at = self.sections.binary_search_by_key(&item, |(index, _)| *index).ok()?;
        Some(&self.sections[at].1)
    }

    /// Empties it for reuse.
    #[inline]
    pub fn clear(&mut self) {
        if self.is_large() || !self.privates.is_empty() || !self.sections.is_empty() {
            self.clear_slowly();
        }
        self.items.clear();
        self.attaches.clear();
        self.args.clear();
    }

    /// Whether its buffers, or those of its plan, may be too large to allocate or to keep.
    #[inline]
    pub(super) fn is_large(&self) -> bool {
        self.items.len() + self.attaches.len() > LARGE
    }

    #[inline(never)]
    fn clear_slowly(&mut self) {
        self.privates.clear();
        self.sections.clear();
        release_if_huge(&mut self.items);
        release_if_huge(&mut self.attaches);
    }
}

/// A construct with more items and pointers than this reserves its memory before it starts.
const LARGE: usize = 4096;

/// Frees a scratch buffer that one huge construct has grown.
pub(super) fn release_if_huge<T>(buffer: &mut Vec<T>) {
    if buffer.capacity() > 16 * LARGE {
        *buffer = Vec::new();
    }
}
