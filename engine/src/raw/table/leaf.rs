//! Leaves, which are reused the moment that they are unlinked. The rules cited are in [`super`].
//!
//! Every write replaces a leaf. If each had to wait for a grace period, one thread that lost its
//! core while pinned would make the others stream through memory. So a leaf has a *generation*,
//! which links to it repeat, and works as a sequence lock that nobody waits for: a reader checks
//! the generation after it has read, and starts again if the leaf has moved on. Only a leaf that
//! has used up its generations goes through a grace period, so a pinned thread never meets the
//! same link twice with different contents.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use smallvec::SmallVec;

use super::node::{Link, TOP};
use super::search::Keys;
use super::{Record, Span};
use crate::base::sync::{self, AtomicUsize, Witness, fence};
use crate::raw::reclaim::{Guard, NodeBox, Recycler};

/// A leaf's last generation before a grace period. Small in tests, so that they reach it.
const LAST: usize = if cfg!(loom) {
    1
} else if cfg!(debug_assertions) {
    0xf
} else {
    Link::TAGS - 1
};

/// Loom would take too long over every field. The witness stands for them.
type Field = std::sync::atomic::AtomicUsize;

/// Up to `W` records in address order. A linked leaf is never empty and never changes.
#[repr(C, align(64))]
pub struct Leaf<const W: usize> {
    /// [`TOP`] beyond the last record, where `rest` means nothing.
    ends: Keys<W>,
    generation: AtomicUsize,
    /// The begin and value of each record, together because a hit needs both.
    rest: [[Field; 2]; W],
    witness: Witness,
}

/// A leaf as a link showed it. What is read from it means nothing until [`Self::is_valid`].
#[derive(Clone, Copy)]
pub(super) struct LeafRead<'g, const W: usize> {
    leaf: &'g Leaf<W>,
    generation: usize,
}

/// A leaf that is being filled. Readers of its earlier generations may still be looking.
pub(super) struct LeafBuilder<const W: usize>(NodeBox<Leaf<W>>);

pub(super) type Records = SmallVec<[Record; 17]>;

impl<const W: usize> Default for Leaf<W> {
    fn default() -> Self {
        let (generation, witness) = (AtomicUsize::new(LAST), Witness::default());
        Self {
            ends: Keys::new(|_| TOP),
            generation,
            rest: std::array::from_fn(|_| Default::default()),
            witness,
        }
    }
}

impl<const W: usize> Leaf<W> {
    #[inline]
    fn record(&self, index: usize) -> Record {
        let [begin, value] = &self.rest[index];
        Record {
            span: Span { begin: begin.load(Relaxed), end: self.ends.get(index) },
            value: value.load(Relaxed),
        }
    }

    fn records(&self) -> Records {
        (0..W).map(|index| self.record(index)).take_while(|record| record.span.end != TOP).collect()
    }

    /// Takes back the leaf at `link`, if there is one.
    ///
    /// # Safety
    /// The caller has unlinked it (rule 5), or made it and never linked it.
    #[inline(always)]
    pub(super) unsafe fn recycle(link: Link, leaves: &mut Recycler<Self>) {
        let Some(leaf) = link.pointer() else { return };
        // SAFETY: no slot links to the leaf, and we own it. A spare leaf is written only through atomics, and is not
        // freed without a grace period.
        unsafe {
            if link.tag() == LAST {
                leaves.retire(leaf)
            } else {
                leaves.give(NodeBox::from_raw(leaf))
            }
        }
    }
}

impl<'g, const W: usize> LeafRead<'g, W> {
    /// # Safety
    /// The link was read from a bottom node under `guard`.
    #[inline]
    pub unsafe fn of(link: Link, _guard: &'g Guard) -> Option<Self> {
        // SAFETY: rule 5 keeps it a leaf, and all its fields are atomic.
        link.pointer().map(|leaf| Self { leaf: unsafe { leaf.as_ref() }, generation: link.tag() })
    }

    /// Whether everything read so far is what the leaf held when it was linked.
    #[inline]
    pub fn is_valid(self) -> bool {
        let witnessed = self.leaf.witness.read();
        // Pairs with the fence in `LeafBuilder::new`: who saw a newer field sees a newer generation.
        fence(Acquire);
        let is_valid = self.leaf.generation.load(Relaxed) == self.generation;
        debug_assert!(!is_valid || witnessed.is_none_or(|witnessed| witnessed == self.generation));
        is_valid
    }

    #[inline]
    pub fn keys(self) -> &'g Keys<W> {
        &self.leaf.ends
    }

    /// In a large table the leaf is cold, and the miss on a record would follow that on the keys.
    #[inline]
    pub fn prefetch(self) {
        sync::prefetch(std::ptr::from_ref(&self.leaf.generation).cast::<[[u8; 64]; 5]>());
    }

    #[inline]
    pub fn record(self, index: usize) -> Record {
        self.leaf.record(index)
    }

    #[inline]
    pub fn has_more_than(self, count: usize) -> bool {
        self.leaf.ends.get(count) != TOP
    }

    /// The records of a leaf, which may be empty; `None` if it has been reused.
    pub fn records(leaf: Option<Self>) -> Option<Records> {
        leaf.map_or(Some(Records::new()), |seen| {
            Some(seen.leaf.records()).filter(|_| seen.is_valid())
        })
    }
}

impl<const W: usize> LeafBuilder<W> {
    /// An empty leaf.
    #[inline]
    pub fn new(leaves: &mut Recycler<Leaf<W>>) -> Self {
        let leaf = leaves.take();
        let generation = (leaf.generation.load(Relaxed) + 1) & LAST;
        leaf.generation.store(generation, Relaxed);
        fence(Release);
        leaf.witness.write(generation);
        (0..W).for_each(|index| leaf.ends.set(index, TOP));
        Self(leaf)
    }

    #[inline]
    pub fn set(&self, index: usize, record: Record) {
        self.0.ends.set(index, record.span.end);
        self.0.rest[index][0].store(record.span.begin, Relaxed);
        self.0.rest[index][1].store(record.value, Relaxed);
    }

    /// Copies `old`'s records. From number `at` on, they move up by one, or else down over it.
    #[inline]
    pub fn copy(&self, old: LeafRead<'_, W>, at: usize, makes_room: bool) {
        for index in 0..at {
            self.set(index, old.record(index));
        }
        for index in at..W - 1 {
            let (to, from) = if makes_room { (index + 1, index) } else { (index, index + 1) };
            match old.record(from) {
                record if record.span.end == TOP => break,
                record => self.set(to, record),
            }
        }
    }

    #[inline]
    pub fn into_link(self) -> Link {
        let generation = self.0.generation.load(Relaxed);
        Link::to(self.0).tagged(generation)
    }
}
