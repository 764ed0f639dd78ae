//! The tree's nodes and the tagged words that link them. The rules cited are in [`super`].

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::SeqCst;

use super::{Record, Span};
use crate::reclaim::{Guard, NodeBox};
use crate::sync::{self, AtomicUsize, Padded, Tracked};

/// Fills the unused keys of a node. No span reaches this address.
pub(super) const TOP: usize = usize::MAX;

/// How many of `keys`, which are sorted, are at most `addr`. The last key is not examined,
/// so the answer is always an index.
#[inline(always)]
fn rank<const W: usize>(keys: &[usize; W], addr: usize) -> usize {
    let below = |i: usize| usize::from(keys[i] <= addr);
    if W == 16 {
        // Two rounds of three independent comparisons, and no branch to mispredict.
        let group = 4 * (below(3) + below(7) + below(11));
        group + below(group) + below(group + 1) + below(group + 2)
    } else {
        (0..W - 1).map(below).sum()
    }
}

/// The content of a slot: a child or nothing, and the frozen mark.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Link(usize);

impl Link {
    const FROZEN: usize = 1;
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
        NonNull::new(ptr::with_exposed_provenance_mut(self.thawed().0))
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

/// An atomic [`Link`], alone on its cache line so that writers to different leaves do not
/// disturb each other. Every access is `SeqCst`: the linearization argument orders accesses
/// to different slots, and on x86-64 and AArch64 these loads and swaps cost nothing extra.
pub(super) struct Slot(Padded<AtomicUsize>);

impl Slot {
    pub fn new(link: Link) -> Self {
        Self(Padded(AtomicUsize::new(link.0)))
    }

    #[inline]
    pub fn load(&self) -> Link {
        Link(self.0.0.load(SeqCst))
    }

    /// Replaces `old`, unless the slot is frozen or holds something else.
    #[inline]
    pub fn swap(&self, old: Link, new: Link) -> Result<(), Link> {
        self.0.0.compare_exchange(old.thawed().0, new.0, SeqCst, SeqCst).map(drop).map_err(Link)
    }

    /// Fixes the slot's child for good, and returns it.
    pub fn freeze(&self) -> Link {
        Link(self.0.0.fetch_or(Link::FROZEN, SeqCst)).thawed()
    }
}

/// A child, and the address at which its next sibling's territory starts.
#[derive(Clone, Copy)]
pub(super) struct Child {
    pub fence: usize,
    pub link: Link,
}

/// A node whose children are leaves if its height is 1, and inner nodes otherwise.
#[repr(C)]
pub(super) struct Inner<const W: usize> {
    /// The last child's fence is [`TOP`]: the ancestors know where it ends.
    pub fences: [usize; W],
    slots: [Slot; W],
    len: usize,
    pub height: usize,
    tracked: Tracked,
}

impl<const W: usize> Inner<W> {
    pub fn new(height: usize, children: &[Child]) -> NodeBox<Self> {
        let len = children.len();
        assert!((1..=W).contains(&len));
        NodeBox::new(Self {
            fences: std::array::from_fn(|i| if i + 1 < len { children[i].fence } else { TOP }),
            slots: std::array::from_fn(|i| {
                Slot::new(children.get(i).map_or(Link::EMPTY, |child| child.link))
            }),
            len,
            height,
            tracked: Tracked::default(),
        })
    }

    /// The index of the child whose territory holds `addr`, which is below [`TOP`].
    #[inline(always)]
    pub fn index_of(&self, addr: usize) -> usize {
        self.tracked.read();
        rank(&self.fences, addr)
    }

    #[inline(always)]
    pub fn slot(&self, index: usize) -> &Slot {
        &self.slots[index]
    }

    pub fn slots(&self) -> &[Slot] {
        self.tracked.read();
        &self.slots[..self.len]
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
    fn record(&self, index: usize) -> Record {
        let (begin, value) = self.rest[index];
        Record { span: Span { begin, end: self.ends[index] }, value }
    }

    #[inline(always)]
    fn set(&mut self, index: usize, record: Record) {
        self.ends[index] = record.span.end;
        self.rest[index] = (record.span.begin, record.value);
    }

    /// The first record that ends after `addr`, and its index.
    #[inline(always)]
    pub(super) fn seek(&self, addr: usize) -> Option<(usize, Record)> {
        self.tracked.read();
        // In a large table the leaf is cold, and these misses would follow that of the keys.
        sync::prefetch(&self.rest);
        let index = rank(&self.ends, addr);
        let record = self.record(index);
        (addr < record.span.end && record.span.end != TOP).then_some((index, record))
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

    /// Becomes `old`, which has room, with `record` added.
    #[inline]
    pub(super) fn fill_with(&mut self, old: &Self, record: Record) {
        let at = self.start_from(old, rank(&old.ends, record.span.begin));
        self.set(at, record);
        (at..W - 1).take_while(|&index| old.ends[index] != TOP).for_each(|index| self.set(index + 1, old.record(index)));
    }

    /// Becomes `old` without its record number `at`.
    #[inline]
    pub(super) fn fill_without(&mut self, old: &Self, at: usize) {
        let mut index = self.start_from(old, at);
        while index + 1 < W && old.ends[index + 1] != TOP {
            self.set(index, old.record(index + 1));
            index += 1;
        }
        self.ends[index] = TOP;
    }

    /// Copies all of `old`'s keys and its first `count` records. Lines beyond the last record
    /// are never touched, and a thread's own leaves are often nearly empty.
    #[inline(always)]
    fn start_from(&mut self, old: &Self, count: usize) -> usize {
        self.tracked.write();
        self.ends = old.ends;
        self.rest[..count].copy_from_slice(&old.rest[..count]);
        count
    }
}
