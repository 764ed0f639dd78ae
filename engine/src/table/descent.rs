//! Finding the leaf for an address.
//!
//! Searching a node is a chain of dependent steps. But programs name the same addresses again and
//! again, so a thread keeps the *trail* of each: the index that it took at every level. Checking
//! an index is off the critical path, which leaves one load for each level. A trail holds no
//! pointer, and is checked against whatever nodes are there now, so a wrong one costs only time.

use std::cell::Cell;

use super::leaf::Glimpse;
use super::node::{Inner, Link, Slot, TOP};
use super::search::Keys;
use super::{Record, Table};
use crate::reclaim::Guard;
use crate::sync;

/// One under loom, whose executions must not depend on where things were allocated.
const TRAILS: usize = if cfg!(loom) { 1 } else { 128 };

/// One thread's trails, by a hash of the address. Four bits for each level, the root's lowest.
pub struct Trails([Cell<u32>; TRAILS]);

impl Default for Trails {
    fn default() -> Self {
        Self([const { Cell::new(0) }; _])
    }
}

/// Where a descent ended.
pub(super) struct Position<'g, const W: usize> {
    pub bottom: &'g Inner<W>,
    pub slot: &'g Slot,
    pub link: Link,
    pub leaf: Option<Glimpse<'g, W>>,
    /// The place in the leaf of the first record that ends after the address.
    pub index: usize,
    /// That record, which was in the table during the descent.
    pub next: Option<Record>,
    /// The leaf's territory reaches at least this far.
    pub fence: usize,
}

impl<const W: usize> Table<W> {
    /// Descends by the indices that `choose` gives for each node's keys, unless it gives up or
    /// the leaf is reused under us.
    #[inline(always)]
    fn walk<'g>(
        &'g self,
        addr: usize,
        guard: &'g Guard,
        may_be_cold: bool,
        mut choose: impl FnMut(&Keys<W>) -> Option<usize>,
    ) -> Option<Position<'g, W>> {
        let mut link = self.root.load();
        // SAFETY: read from the root slot, under `guard`.
        let mut node = unsafe { link.inner::<W>(guard) };
        let mut fence = TOP;
        // Counting down spares each lower node the cache line that holds its height.
        let mut height = node.height;
        let is_cold = may_be_cold && height > 3;
        loop {
            if is_cold {
                node.prefetch();
            }
            let index = choose(node.keys())?;
            let slot = node.slot(link, index);
            link = slot.load();
            fence = fence.min(node.fences.get(index));
            height -= 1;
            if height == 0 {
                // SAFETY: `node` is a bottom node, read under `guard`.
                let leaf = unsafe { Glimpse::of(link, guard) };
                let mut found =
                    Position { bottom: node, slot, link, leaf, index: 0, next: None, fence };
                let Some(leaf) = leaf else { return Some(found) };
                if is_cold {
                    leaf.prefetch();
                }
                found.index = choose(leaf.keys())?;
                found.next = Some(leaf.record(found.index))
                    .filter(|next| addr < next.span.end && next.span.end != TOP);
                return leaf.is_valid().then_some(found);
            }
            // SAFETY: `node` is above the bottom, read under `guard`.
            node = unsafe { link.inner(guard) };
        }
    }

    #[inline(always)]
    pub(super) fn descend<'g>(
        &'g self,
        addr: usize,
        guard: &'g Guard,
        trails: Option<&Trails>,
    ) -> Position<'g, W> {
        let addr = addr.min(TOP - 1);
        let trail = trails.map(|trails| &trails.0[sync::bucket(addr, TRAILS)]);
        if let Some(mut rest) = trail.map(Cell::get)
            && let Some(position) = self.walk(
                addr,
                guard,
                false,
                #[inline(always)]
                |keys| {
                    let index = (rest % 16) as usize % W;
                    rest /= 16;
                    keys.is_rank(addr, index).then_some(index)
                },
            )
        {
            return position;
        }
        loop {
            let (mut taken, mut weight) = (0u32, 1u32);
            let found = self.walk(
                addr,
                guard,
                true,
                #[inline(always)]
                |keys| {
                    let index = keys.rank(addr);
                    taken |= weight.wrapping_mul(index as u32);
                    weight = weight.wrapping_mul(16);
                    Some(index)
                },
            );
            // Otherwise a write has taken effect since we began.
            if let Some(position) = found {
                trail.inspect(|trail| trail.set(taken));
                return position;
            }
        }
    }
}
