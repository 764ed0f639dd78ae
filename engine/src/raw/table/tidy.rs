//! Unlinking the bottom nodes that removals have emptied, but not at once.
//!
//! A program that maps and unmaps the same few dozen ranges in a loop would otherwise build and
//! tear down a node in every round. So each thread leaves the last few that it emptied in place.
//!
//! Finding out whether a node is empty reads the slots that other threads write. So a thread does
//! that only when it has moved on to another node.

use super::node::{Inner, Link};
use super::rebuild::Change;
use super::{Local, Span, Table};
use crate::raw::reclaim::Guard;

/// Nodes that one thread may leave empty.
const KEPT: usize = if cfg!(loom) { 1 } else { 4 };

/// An address in each of those nodes, with its table's serial number.
#[derive(Default)]
pub(super) struct Spent {
    places: [Option<(usize, usize)>; KEPT],
    oldest: usize,
    /// For a few tables, the last leaf that it emptied. That node has not been examined.
    latest: [Option<Emptied>; 8],
}

#[derive(Clone, Copy)]
struct Emptied {
    table: usize,
    addr: usize,
    /// The bottom node's address, and the era in which no other node can have it.
    node: (usize, usize),
}

impl<const W: usize> Table<W> {
    fn is_spent(&self, bottom: &Inner<W>) -> bool {
        let is_root = self.root.load().pointer() == Some(bottom.into());
        !is_root && bottom.slots().all(|slot| slot.load() == Link::EMPTY)
    }

    /// Call after emptying the leaf for `addr`, in `bottom`.
    #[inline]
    pub(super) fn tidy(&self, bottom: &Inner<W>, addr: usize, guard: &Guard, local: &mut Local<W>) {
        let node = (std::ptr::from_ref(bottom).addr(), guard.era());
        let (latest, now) = (&mut local.spent.latest, Emptied { table: self.serial, addr, node });
        match latest[self.serial % latest.len()].get_or_insert(now) {
            // A model has too few steps to move on.
            earlier if earlier.table == self.serial && !cfg!(loom) => {
                let earlier = std::mem::replace(earlier, now);
                if earlier.node != node && earlier.addr != addr {
                    let left = self.descend(earlier.addr, guard, None).bottom;
                    if !std::ptr::eq(left, bottom) {
                        self.examine(left, earlier.addr, guard, local);
                    }
                }
            }
            _ => self.examine(bottom, addr, guard, local),
        }
    }

    /// If the node for `addr` is empty, keeps it in place of an older one, and unlinks that.
    #[inline(never)]
    fn examine(&self, bottom: &Inner<W>, addr: usize, guard: &Guard, local: &mut Local<W>) {
        let node_at = |addr| self.descend(addr, guard, None).bottom;
        let is_here = |&(table, addr): &(usize, usize)| {
            table == self.serial && std::ptr::eq(node_at(addr), bottom)
        };
        let Spent { places, oldest, .. } = &mut local.spent;
        if !self.is_spent(bottom) || places.iter().flatten().any(is_here) {
            return;
        }
        *oldest = if *oldest + 1 == KEPT { 0 } else { *oldest + 1 };
        let begin = match places[*oldest] {
            // That table is out of reach, so its node keeps the place.
            Some((table, _)) if table != self.serial => addr,
            _ => match places[*oldest].replace((self.serial, addr)) {
                Some((_, older)) => older,
                None => return,
            },
        };
        // An attempt fails only if another write has taken effect.
        while self.is_spent(node_at(begin))
            && !self
                .rebuild(Change::Tidy(Span { begin, end: begin + 1 }), None, guard, local)
                .is_done()
        {}
    }
}
