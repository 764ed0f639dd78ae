//! Finding the leaf for an address.
//!
//! Searching a node is a chain of dependent steps. But programs name the same addresses again and
//! again, so a thread keeps the *trail* of each: the index that it took at every level. Checking
//! an index is off the critical path, which leaves one load for each level. A trail holds no
//! pointer, and is checked against whatever nodes are there now, so a wrong one costs only time.

use std::cell::Cell;

use super::node::{Inner, Leaf, Link, Slot, TOP};
use super::search::{is_rank, rank};
use super::{Record, Table};
use crate::reclaim::Guard;

const TRAILS: usize = 128;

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
    pub leaf: Option<&'g Leaf<W>>,
    /// The place in the leaf of the first record that ends after the address.
    pub index: usize,
    /// The leaf's territory reaches at least this far.
    pub fence: usize,
}

impl<const W: usize> Position<'_, W> {
    /// The first record in the leaf that ends after `addr`, which the descent was for.
    #[inline(always)]
    pub fn next(&self, addr: usize) -> Option<Record> {
        Some(self.leaf?.record(self.index))
            .filter(|record| addr < record.span.end && record.span.end != TOP)
    }
}

impl<const W: usize> Table<W> {
    /// Descends by the indices that `choose` gives for each node's keys, unless it gives up.
    #[inline(always)]
    fn walk<'g>(
        &'g self,
        guard: &'g Guard,
        is_cold: bool,
        mut choose: impl FnMut(&[usize; W]) -> Option<usize>,
    ) -> Option<Position<'g, W>> {
        let mut link = self.root.load();
        // SAFETY: read from the root slot, under `guard`.
        let mut node = unsafe { link.inner::<W>(guard) };
        let mut fence = TOP;
        // Counting down spares each lower node the cache line that holds its height.
        let mut height = node.height;
        loop {
            if is_cold {
                node.prefetch();
            }
            let index = choose(node.keys())?;
            let slot = node.slot(link, index);
            link = slot.load();
            fence = fence.min(node.fences[index]);
            height -= 1;
            if height == 0 {
                // SAFETY: `node` is a bottom node, read under `guard`.
                let leaf = unsafe { link.leaf(guard) };
                leaf.filter(|_| is_cold).inspect(|leaf| leaf.prefetch());
                let index = leaf.map_or(Some(0), |leaf| choose(leaf.keys()))?;
                return Some(Position { bottom: node, slot, link, leaf, index, fence });
            }
            // SAFETY: `node` is above the bottom, read under `guard`.
            node = unsafe { link.inner(guard) };
        }
    }

    /// Descends to `addr` by searching, and shows `note` each index.
    #[inline(always)]
    fn search<'g>(
        &'g self,
        addr: usize,
        guard: &'g Guard,
        mut note: impl FnMut(usize),
    ) -> Position<'g, W> {
        let addr = addr.min(TOP - 1);
        let found = self.walk(
            guard,
            true,
            #[inline(always)]
            |keys| Some(rank(keys, addr)).inspect(|&index| note(index)),
        );
        found.expect("a search never gives up")
    }

    #[inline(always)]
    pub(super) fn descend<'g>(
        &'g self,
        addr: usize,
        guard: &'g Guard,
        trails: Option<&Trails>,
    ) -> Position<'g, W> {
        let Some(trails) = trails else { return self.search(addr, guard, |_| ()) };
        let trail = &trails.0[addr.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - TRAILS.ilog2())];
        let mut rest = trail.get();
        let followed = self.walk(
            guard,
            false,
            #[inline(always)]
            |keys| {
                let index = (rest % 16) as usize % W;
                rest /= 16;
                is_rank(keys, addr, index).then_some(index)
            },
        );
        if let Some(position) = followed {
            return position;
        }
        let (mut taken, mut weight) = (0u32, 1u32);
        let position = self.search(addr, guard, |index| {
            taken |= weight.wrapping_mul(index as u32);
            weight = weight.wrapping_mul(16);
        });
        trail.set(taken);
        position
    }
}
