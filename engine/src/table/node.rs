//! The tree's nodes and the tagged words that link them. The rules cited are in [`super`].

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::SeqCst;

use super::search::rank;
use super::{Record, Span};
use crate::reclaim::{Guard, NodeBox};
use crate::sync::{self, AtomicUsize, Tracked};

/// Fills the unused keys of a node. No span reaches this address.
pub(super) const TOP: usize = usize::MAX;

/// The content of a slot: a child or nothing, and the frozen mark.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Link(usize);

impl Link {
    const FROZEN: usize = 1;
    /// The child is a spread node. Saying so here spares a descent a dependent load.
    const SPREAD: usize = 2;
    /// An empty leaf.
    pub const EMPTY: Self = Self(0);

    pub fn to<T>(node: NodeBox<T>) -> Self {
        Self(node.into_raw().as_ptr().expose_provenance())
    }

    #[inline]
    pub fn is_frozen(self) -> bool {
        self.0 & Self::FROZEN != 0
    }

    #[inline]
    pub fn thawed(self) -> Self {
        Self(self.0 & !Self::FROZEN)
    }

    #[inline]
    pub fn pointer<T>(self) -> Option<NonNull<T>> {
        NonNull::new(ptr::with_exposed_provenance_mut(self.0 & !(Self::FROZEN | Self::SPREAD)))
    }

    /// # Safety
    /// The link was read from a bottom node under `guard`.
    #[inline]
    pub unsafe fn leaf<const W: usize>(self, _guard: &Guard) -> Option<&Leaf<W>> {
        // SAFETY: rule 5 keeps the leaf alive, and rule 1 immutable.
        self.pointer().map(|leaf| unsafe { leaf.as_ref() })
    }

    /// # Safety
    /// The link was read from the root slot, or a node above the bottom, under `guard`.
    #[inline]
    pub unsafe fn inner<const W: usize>(self, _guard: &Guard) -> &Inner<W> {
        // SAFETY: such links are never empty, and rule 5 keeps the node alive.
        unsafe { self.pointer().unwrap_unchecked().as_ref() }
    }
}

/// An atomic [`Link`]. Every access is `SeqCst`: the linearization argument orders accesses
/// to different slots, and on x86-64 and AArch64 these loads and swaps cost nothing extra.
pub(super) struct Slot(AtomicUsize);

impl Slot {
    pub fn new(link: Link) -> Self {
        Self(AtomicUsize::new(link.0))
    }

    #[inline]
    pub fn load(&self) -> Link {
        Link(self.0.load(SeqCst))
    }

    /// Replaces `old`, unless the slot is frozen or holds something else.
    #[inline]
    pub fn swap(&self, old: Link, new: Link) -> Result<(), Link> {
        self.0.compare_exchange(old.thawed().0, new.0, SeqCst, SeqCst).map(drop).map_err(Link)
    }

    /// Fixes the slot's child for good, and returns it.
    pub fn freeze(&self) -> Link {
        Link(self.0.fetch_or(Link::FROZEN, SeqCst)).thawed()
    }
}

/// A child, and the address at which its next sibling's territory starts.
#[derive(Clone, Copy)]
pub(super) struct Child {
    pub fence: usize,
    pub link: Link,
}

/// Words from one slot of a spread node to the next.
const PITCH: usize = if cfg!(loom) { 1 } else { 8 };

/// A node whose children are leaves if its height is 1, and inner nodes otherwise.
///
/// Its slots lie side by side, so that a look-up fetches them along with the fences. Once records
/// are removed below it, writers are likely to keep coming, and its replacement is *spread*: each
/// slot has a cache line, so that writers to different leaves do not disturb each other.
#[repr(C, align(64))]
pub(super) struct Inner<const W: usize> {
    /// The last child's fence is [`TOP`]: the ancestors know where it ends.
    pub fences: [usize; W],
    slots: [[Slot; W]; PITCH],
    len: usize,
    pub height: usize,
    is_spread: bool,
    tracked: Tracked,
}

impl<const W: usize> Inner<W> {
    /// Makes a node.
    pub fn link(height: usize, is_spread: bool, children: &[Child]) -> Link {
        let len = children.len();
        assert!((1..=W).contains(&len));
        let mut node = NodeBox::new(Self {
            fences: std::array::from_fn(|i| if i + 1 < len { children[i].fence } else { TOP }),
            slots: std::array::from_fn(|_| std::array::from_fn(|_| Slot::new(Link::EMPTY))),
            len,
            height,
            is_spread,
            tracked: Tracked::default(),
        });
        let slots =
            node.slots.as_flattened_mut().iter_mut().step_by(if is_spread { PITCH } else { 1 });
        slots.zip(children).for_each(|(slot, child)| *slot = Slot::new(child.link));
        Link(Link::to(node).0 | if is_spread { Link::SPREAD } else { 0 })
    }

    #[inline(always)]
    pub fn keys(&self) -> &[usize; W] {
        self.tracked.read();
        &self.fences
    }

    /// In a large table the node is cold, and the miss on a slot would follow that on the keys.
    #[inline(always)]
    pub fn prefetch(&self) {
        sync::prefetch(&self.slots[0]);
    }

    /// The index of the child whose territory holds `addr`, which is below [`TOP`].
    #[inline(always)]
    pub fn index_of(&self, addr: usize) -> usize {
        rank(self.keys(), addr)
    }

    #[inline(always)]
    pub fn is_spread(&self) -> bool {
        self.is_spread
    }

    /// `link` is the one that led to this node.
    #[inline(always)]
    pub fn slot(&self, link: Link, index: usize) -> &Slot {
        &self.slots.as_flattened()[if link.0 & Link::SPREAD == 0 { index } else { index * PITCH }]
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.tracked.read();
        self.slots
            .as_flattened()
            .iter()
            .step_by(if self.is_spread { PITCH } else { 1 })
            .take(self.len)
    }
}

/// Up to `W` records in address order. A linked leaf is never empty and never changes.
#[repr(C, align(64))]
pub struct Leaf<const W: usize> {
    /// [`TOP`] beyond the last record, where `rest` means nothing.
    ends: [usize; W],
    /// The begin and value of each record, together because a hit needs both.
    rest: [(usize, usize); W],
    tracked: Tracked,
}

impl<const W: usize> Default for Leaf<W> {
    fn default() -> Self {
        Self { ends: [TOP; W], rest: [(TOP, 0); W], tracked: Tracked::default() }
    }
}

impl<const W: usize> Leaf<W> {
    #[inline(always)]
    pub(super) fn record(&self, index: usize) -> Record {
        let (begin, value) = self.rest[index];
        Record { span: Span { begin, end: self.ends[index] }, value }
    }

    #[inline(always)]
    fn set(&mut self, index: usize, record: Record) {
        self.ends[index] = record.span.end;
        self.rest[index] = (record.span.begin, record.value);
    }

    #[inline(always)]
    pub(super) fn keys(&self) -> &[usize; W] {
        self.tracked.read();
        &self.ends
    }

    /// As [`Inner::prefetch`].
    #[inline(always)]
    pub(super) fn prefetch(&self) {
        sync::prefetch(&self.rest);
    }

    pub(super) fn records(&self) -> impl Iterator<Item = Record> {
        self.tracked.read();
        (0..W).map(|index| self.record(index)).take_while(|record| record.span.end != TOP)
    }

    #[inline]
    pub(super) fn has_more_than(&self, count: usize) -> bool {
        self.ends[count] != TOP
    }

    pub(super) fn fill(&mut self, records: &[Record]) {
        self.tracked.write();
        self.ends = [TOP; W];
        records.iter().enumerate().for_each(|(index, &record)| self.set(index, record));
    }

    /// Becomes `old`, which has room, with `record` added as number `at`.
    #[inline]
    pub(super) fn fill_with(&mut self, old: &Self, at: usize, record: Record) {
        self.start_from(old, at);
        self.set(at, record);
        (at..W - 1)
            .take_while(|&index| old.ends[index] != TOP)
            .for_each(|index| self.set(index + 1, old.record(index)));
    }

    /// Becomes `old` without its record number `at`.
    #[inline]
    pub(super) fn fill_without(&mut self, old: &Self, at: usize) {
        self.start_from(old, at);
        let mut index = at;
        while index + 1 < W && old.ends[index + 1] != TOP {
            self.set(index, old.record(index + 1));
            index += 1;
        }
        self.ends[index] = TOP;
    }

    /// Copies all of `old`'s keys and its first `count` records. Lines beyond the last record
    /// are never touched, and a thread's own leaves are often nearly empty.
    #[inline(always)]
    fn start_from(&mut self, old: &Self, count: usize) {
        self.tracked.write();
        self.ends = old.ends;
        self.rest[..count].copy_from_slice(&old.rest[..count]);
    }
}
