//! A construct's operands, as an interface describes them.

use crate::base::{Attach, Axis, HostAddr, HostRange, Item, Private, Value, strided};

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
    /// The base of one of the construct's private buffers, translated into that buffer.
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

    #[inline(never)]
    fn clear_slowly(&mut self) {
        self.privates.clear();
        self.sections.clear();
        release_if_huge(&mut self.items);
        release_if_huge(&mut self.attaches);
    }
}

/// A construct of one item, with at most one pointer to attach. The executor is compiled for it too,
/// and its loops then vanish.
pub(super) struct OneItem(pub Item, pub Option<Attach>);

/// What the executor reads of a construct.
pub(super) trait Operands {
    fn items(&self) -> &[Item];

    fn attaches(&self) -> &[Attach];

    #[inline]
    fn args(&self) -> &[Arg] {
        &[]
    }

    #[inline]
    fn privates(&self) -> &[Private] {
        &[]
    }

    /// The items of an update that are not contiguous, by rising index.
    #[inline]
    fn sections(&self) -> &[(usize, Section)] {
        &[]
    }

    /// Whether its buffers, or those of its plan, may be too large to allocate or to keep.
    #[inline]
    fn is_large(&self) -> bool {
        self.items().len() + self.attaches().len() > LARGE
    }
}

impl Operands for OneItem {
    #[inline]
    fn items(&self) -> &[Item] {
        std::slice::from_ref(&self.0)
    }

    #[inline]
    fn attaches(&self) -> &[Attach] {
        self.1.as_slice()
    }
}

impl Operands for Construct {
    #[inline]
    fn items(&self) -> &[Item] {
        &self.items
    }

    #[inline]
    fn attaches(&self) -> &[Attach] {
        &self.attaches
    }

    #[inline]
    fn args(&self) -> &[Arg] {
        &self.args
    }

    #[inline]
    fn privates(&self) -> &[Private] {
        &self.privates
    }

    #[inline]
    fn sections(&self) -> &[(usize, Section)] {
        &self.sections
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
