//! Finding the leaf for an address. The rules cited are in [`super`].
//!
//! A descent is a chain of dependent loads, as long as the tree is high. But programs name the
//! same addresses again and again, and one write names its address several times. So a thread
//! keeps a *finger* on the bottom slot that each led to, and goes straight back there. It may:
//!
//! - if no ticket has been taken since, for then the node has not been reused, and cannot be while
//!   the thread is pinned ([`Guard::era`]);
//! - and if the slot is not frozen, for then it is linked and has all its old territory (rule 3).

use std::cell::Cell;
use std::ptr;

use super::leaf::LeafRead;
use super::node::{Inner, Link, Slot, TOP};
use super::{Record, Table};
use crate::base::sync;
use crate::raw::reclaim::Guard;

/// One under loom, whose executions must not depend on where things were allocated.
const FINGERS: usize = if cfg!(loom) { 1 } else { 128 };

/// One thread's fingers, by a hash of the address.
pub struct Fingers([Cell<Finger>; FINGERS]);

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Finger {
    addr: usize,
    /// The table's [`Table::serial`], which is never zero.
    table: usize,
    era: usize,
    bottom: usize,
    slot: usize,
    fence: usize,
    /// The address's place in the leaf. Checking it is off the critical path; a search is not.
    index: usize,
}

impl Default for Fingers {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Cell::default()))
    }
}

/// Where a descent ended.
pub(super) struct Position<'g, const W: usize> {
    pub bottom: &'g Inner<W>,
    pub slot: &'g Slot,
    pub link: Link,
    pub leaf: Option<LeafRead<'g, W>>,
    /// The place in the leaf of the first record that ends after the address.
    pub index: usize,
    /// That record, which was in the table during the descent.
    pub next: Option<Record>,
    /// The leaf's territory reaches at least this far.
    pub fence: usize,
}

impl<'g, const W: usize> Position<'g, W> {
    /// Reads the leaf in a bottom slot. `None` if it is reused under us.
    ///
    /// # Safety
    /// The link was read from `bottom` under `guard`, which was linked at some moment since the pin.
    #[inline(always)]
    unsafe fn read(
        (bottom, slot, link, fence): (&'g Inner<W>, &'g Slot, Link, usize),
        addr: usize,
        guard: &'g Guard,
        rank: impl FnOnce(LeafRead<'g, W>) -> usize,
    ) -> Option<Self> {
        // SAFETY: the link was read from a bottom node under `guard`.
        let leaf = unsafe { LeafRead::of(link, guard) };
        let mut found = Self { bottom, slot, link, leaf, index: 0, next: None, fence };
        let Some(leaf) = leaf else { return Some(found) };
        found.index = rank(leaf);
        found.next = Some(leaf.record(found.index))
            .filter(|next| addr < next.span.end && next.span.end != TOP);
        leaf.is_valid().then_some(found)
    }
}

impl<const W: usize> Table<W> {
    #[inline(always)]
    fn search<'g>(&'g self, addr: usize, guard: &'g Guard) -> Option<Position<'g, W>> {
        let mut link = self.root.load();
        // SAFETY: read from the root slot, under `guard`.
        let mut node = unsafe { link.inner::<W>(guard) };
        let mut fence = TOP;
        // Counting down spares each lower node the cache line that holds its height.
        let mut height = node.height;
        let is_cold = height > 3;
        loop {
            if is_cold {
                node.prefetch();
            }
            let index = node.index_of(addr);
            let slot = node.slot(link, index);
            link = slot.load();
            fence = fence.min(node.fences.get(index));
            height -= 1;
            if height == 0 {
                let rank = |leaf: LeafRead<'g, W>| {
                    if is_cold {
                        leaf.prefetch();
                    }
                    leaf.keys().rank(addr)
                };
                // SAFETY: `node` is a bottom node, read under `guard`.
                return unsafe { Position::read((node, slot, link, fence), addr, guard, rank) };
            }
            // SAFETY: `node` is above the bottom, read under `guard`.
            node = unsafe { link.inner(guard) };
        }
    }

    #[inline(always)]
    fn follow<'g>(
        &'g self,
        finger: Finger,
        (addr, era): (usize, usize),
        guard: &'g Guard,
    ) -> Option<Position<'g, W>> {
        if (finger.addr ^ addr) | (finger.table ^ self.serial) | (finger.era ^ era) != 0 {
            return None;
        }
        let rank = |leaf: LeafRead<'g, W>| match finger.index % W {
            index if leaf.keys().is_rank(addr, index) => index,
            _ => leaf.keys().rank(addr),
        };
        // SAFETY: the node was this table's in this era, so it lasts as long as `guard`.
        unsafe {
            let bottom = &*ptr::with_exposed_provenance::<Inner<W>>(finger.bottom);
            let slot: &Slot = &*ptr::with_exposed_provenance(finger.slot);
            let link = bottom.load(slot);
            if link.is_frozen() {
                return None;
            }
            Position::read((bottom, slot, link, finger.fence), addr, guard, rank)
        }
    }

    #[inline(always)]
    pub(super) fn descend<'g>(
        &'g self,
        addr: usize,
        guard: &'g Guard,
        fingers: Option<&Fingers>,
    ) -> Position<'g, W> {
        let addr = addr.min(TOP - 1);
        let finger = fingers.map(|all| (&all.0[sync::bucket(addr, FINGERS)], guard.era()));
        if let Some((finger, era)) = finger
            && let Some(position) = self.follow(finger.get(), (addr, era), guard)
        {
            return position;
        }
        loop {
            // It fails only if a write has taken effect since it began.
            let Some(found) = self.search(addr, guard) else { continue };
            if let Some((finger, era)) = finger {
                finger.set(Finger {
                    addr,
                    table: self.serial,
                    era,
                    bottom: ptr::from_ref(found.bottom).expose_provenance(),
                    slot: ptr::from_ref(found.slot).expose_provenance(),
                    fence: found.fence,
                    index: found.index,
                });
            }
            return found;
        }
    }
}
