//! A lock-free set of address ranges that never overlap: a freeze-and-copy B+tree.
//!
//! `docs/table.md` argues that it is lock-free and linearizable. The rules:
//!
//! 1. Leaves never change while linked. In an inner node only the slots do.
//! 2. A node's *territory* is the addresses whose descent leads to it. Every record lies
//!    inside its leaf's territory, so one leaf decides whether a range within it is free.
//! 3. A slot may be *frozen*, for good. Every slot of a node is frozen before the node is
//!    unlinked or its territory shrinks. The root slot is never frozen. So an unfrozen slot
//!    belongs to a linked node, whose territory includes all that it ever did.
//! 4. Every write takes effect at one compare-and-swap of an unfrozen slot. Most replace one
//!    leaf. The others (`rebuild`) freeze the nodes that they must replace, copy them with
//!    the change applied, and swap the nearest unfrozen slot above. Readers ignore the marks.
//! 5. The thread whose swap unlinks a node takes it back. While a thread that might have reached
//!    it stays pinned, the node is not freed and no equal link is made, which rules out ABA. An
//!    inner node waits that long; a leaf is used again at once, under another link.

mod crowding;
mod descent;
mod leaf;
mod node;
mod rebuild;
mod search;
mod tidy;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub use descent::Fingers;
use descent::Position;
use leaf::{Leaf, LeafBuilder, LeafRead};
use node::{Child, Inner, Link, Slot, TOP};
use rebuild::{Change, Outcome};

pub use crate::base::Span;
use crate::raw::reclaim::{Guard, NodeBox, Participant, Recycler};

/// Records in a leaf, and children of an inner node. Tiny under loom, so that models split.
pub const WIDTH: usize = if cfg!(loom) { 3 } else { 16 };

/// What a [`Table`] holds: a span that is not empty, and a word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// The addresses.
    pub span: Span,
    /// What they stand for.
    pub value: usize,
}

/// What one thread keeps for its work on tables, whichever they are.
#[derive(Default)]
pub struct Local<const W: usize = WIDTH> {
    leaves: Recycler<Leaf<W>>,
    inners: Recycler<Inner<W>>,
    sampler: crowding::Sampler,
    spent: tidy::Spent,
    /// Where its recent look-ups ended.
    pub fingers: Fingers,
}

impl<const W: usize> Local<W> {
    /// See [`Recycler::collect`].
    #[inline]
    pub fn collect(&mut self) {
        self.leaves.collect();
        self.inners.collect();
    }

    /// How many nodes have been through a grace period so far.
    pub fn reclaimed(&self) -> usize {
        self.leaves.reclaimed() + self.inners.reclaimed()
    }
}

/// A set of [`Record`]s whose spans do not overlap. No operation takes a lock or waits.
pub struct Table<const W: usize = WIDTH> {
    root: Slot,
    /// A number that no other table has had.
    serial: usize,
}

impl<const W: usize> Default for Table<W> {
    fn default() -> Self {
        const { assert!(W >= 3) };
        search::choose();
        static SERIALS: AtomicUsize = AtomicUsize::new(1);
        Self { root: Slot::new(Self::empty_root()), serial: SERIALS.fetch_add(1, Relaxed) }
    }
}

impl<const W: usize> Table<W> {
    fn empty_root() -> Link {
        Inner::<W>::link(
            1,
            true,
            &[Child { fence: TOP, link: Link::EMPTY }],
            &mut Recycler::default(),
        )
    }

    /// The record that holds `addr`. Give `fingers` if the address is likely to come again.
    #[inline(always)]
    pub fn get(&self, addr: usize, guard: &Guard, fingers: Option<&Fingers>) -> Option<Record> {
        self.descend(addr, guard, fingers).next.filter(|record| record.span.begin <= addr)
    }

    /// The lowest record that overlaps `span`, which must not be empty.
    ///
    /// Unless a record holds `span.begin` this may read several leaves, one after another.
    /// The answer was in the table during the call, and no record that was there throughout
    /// is passed over.
    #[inline(always)]
    pub fn first_in(&self, span: Span, guard: &Guard, fingers: Option<&Fingers>) -> Option<Record> {
        let mut addr = span.begin;
        loop {
            let at = self.descend(addr, guard, fingers);
            if let Some(record) = at.next {
                return (record.span.begin < span.end).then_some(record);
            }
            if at.fence >= span.end {
                return None;
            }
            addr = at.fence;
        }
    }

    /// The records in address order, each found as by [`Self::first_in`].
    pub fn iter(&self, guard: &Guard) -> impl Iterator<Item = Record> {
        let from = |begin| self.first_in(Span { begin, end: TOP }, guard, None);
        std::iter::successors(from(0), move |last| from(last.span.end))
    }

    /// Adds `record`, or returns a record that overlaps it, in one atomic step.
    ///
    /// # Panics
    /// If the record's span is empty, or ends at `usize::MAX`.
    pub fn insert(
        &self,
        record: Record,
        guard: &Guard,
        local: &mut Local<W>,
    ) -> Result<(), Record> {
        let span = record.span;
        assert!(span.begin < span.end && span.end < TOP, "a record's span is impossible");
        let mut rival = None;
        loop {
            let at = self.descend(span.begin, guard, Some(&local.fingers));
            if let Some(next) = at.next.filter(|next| next.span.begin < span.end) {
                return Err(next);
            }
            let fits = span.end <= at.fence && !at.leaf.is_some_and(|l| l.has_more_than(W - 1));
            if fits && rival.is_none() && !at.link.is_frozen() {
                let builder = LeafBuilder::new(&mut local.leaves);
                if let Some(old) = at.leaf {
                    builder.copy(old, at.index, true);
                }
                builder.set(at.index, record);
                match at.replace(builder.into_link(), span, guard, local) {
                    Ok(()) => return Ok(()),
                    Err(other) => rival = other,
                }
            } else {
                match self.rebuild(Change::Insert(record), rival.take(), guard, local) {
                    Outcome::Done => return Ok(()),
                    Outcome::Overlaps(other) => return Err(other),
                    Outcome::Stale => {}
                }
            }
        }
    }

    /// Removes `record`, and says whether it was there.
    pub fn remove(&self, record: Record, guard: &Guard, local: &mut Local<W>) -> bool {
        let begin = record.span.begin;
        let mut rival = self.crowding(record.span, guard, &mut local.sampler);
        loop {
            let at = self.descend(begin, guard, Some(&local.fingers));
            let Some(old) = at.leaf.filter(|_| at.next == Some(record)) else {
                return false;
            };
            let is_last = !old.has_more_than(1);
            if rival.is_none() && !at.link.is_frozen() && at.bottom.is_spread() {
                let mut link = Link::EMPTY;
                if !is_last {
                    let builder = LeafBuilder::new(&mut local.leaves);
                    builder.copy(old, at.index, false);
                    link = builder.into_link();
                }
                match at.replace(link, record.span, guard, local) {
                    Ok(()) if is_last => {
                        self.tidy(at.bottom, begin, guard, local);
                        return true;
                    }
                    Ok(()) => return true,
                    Err(other) => rival = other,
                }
            } else if self.rebuild(Change::Remove(record), rival.take(), guard, local).is_done() {
                return true;
            }
        }
    }

    /// Frees the subtree at `link`.
    ///
    /// # Safety
    /// The caller owns the subtree, whose top has this height (0 for a leaf).
    unsafe fn free(link: Link, height: usize) {
        if height == 0 {
            // SAFETY: the caller owns the leaf, which came from a `NodeBox`.
            drop(link.pointer::<Leaf<W>>().map(|leaf| unsafe { NodeBox::from_raw(leaf) }));
        } else if let Some(node) = link.pointer::<Inner<W>>() {
            // SAFETY: the caller owns the node, which came from a `NodeBox`.
            for slot in unsafe { NodeBox::from_raw(node) }.slots() {
                // SAFETY: and so its children, which are one level lower.
                unsafe { Self::free(slot.load(), height - 1) };
            }
        }
    }
}

impl<const W: usize> Position<'_, W> {
    /// Swaps the leaf for `new`, which nobody has seen and which changes `ours`. The old leaf may
    /// have been reused while it was copied, but then it is no longer in the slot. If another
    /// writer got there first, the error is the span that it changed, where that is known.
    #[inline(always)]
    fn replace(
        &self,
        new: Link,
        ours: Span,
        guard: &Guard,
        local: &mut Local<W>,
    ) -> Result<(), Option<Span>> {
        let is_copy_whole = self.leaf.is_none_or(LeafRead::is_valid);
        let (unused, result) = match self.slot.swap(self.link, new) {
            Ok(()) => (self.link, Ok(())),
            // SAFETY: one is our own, and the other is from the bottom node's slot, under `guard`.
            Err(winner) => (
                new,
                Err(unsafe {
                    rival::<W>(LeafRead::of(new, guard), LeafRead::of(winner, guard), ours)
                }
                .filter(|_| is_copy_whole)),
            ),
        };
        // SAFETY: our swap unlinked it, or failed to link it.
        unsafe { Leaf::recycle(unused, &mut local.leaves) };
        result
    }
}

/// A span other than `ours` that only one of two leaves has.
#[cold]
fn rival<const W: usize>(
    a: Option<LeafRead<'_, W>>,
    b: Option<LeafRead<'_, W>>,
    ours: Span,
) -> Option<Span> {
    let (a, b) = (LeafRead::records(a)?, LeafRead::records(b)?);
    let differing = a.iter().chain(&b).filter(|record| a.contains(record) != b.contains(record));
    differing.map(|record| record.span).find(|span| span.begin != ours.begin)
}

impl<const W: usize> Drop for Table<W> {
    fn drop(&mut self) {
        let (link, guard) = (self.root.load(), Participant::default().pin());
        // SAFETY: the table owns what is linked, and `&mut self` excludes its readers. But a leaf
        // may have been in another table, whose readers need their grace period.
        unsafe {
            let height = link.inner::<W>(&guard).height;
            guard.defer(move || Self::free(link, height));
        }
    }
}
