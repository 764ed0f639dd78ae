//! Splits leaves early, to reduce false sharing. A leaf is usually split only when two writers
//! collide in it. Now and then a removal splits it as if that had happened.

use super::leaf::LeafRead;
use super::node::TOP;
use super::{Span, Table};
use crate::raw::reclaim::Guard;

/// One removal in this many is looked into. Small in tests, like the distance that counts as far.
const SAMPLE: usize = if cfg!(debug_assertions) { 7 } else { 127 };
const FAR: usize = if cfg!(debug_assertions) { 1 << 8 } else { 1 << 20 };

/// One thread's sample of its removals.
#[derive(Default)]
pub(super) struct Sampler {
    removals: usize,
    /// The last span in the sample, until it is removed again.
    latest: Span,
}

impl<const W: usize> Table<W> {
    /// What the leaf of `span`, which is about to be removed, should be split from.
    #[inline]
    pub(super) fn crowding(
        &self,
        span: Span,
        guard: &Guard,
        sampler: &mut Sampler,
    ) -> Option<Span> {
        sampler.removals += 1;
        if span == sampler.latest {
            sampler.latest = Span::default();
            self.near_neighbour(span, guard)
        } else if sampler.removals.is_multiple_of(SAMPLE) {
            sampler.latest = span;
            self.far_neighbour(span, guard)
        } else {
            None
        }
    }

    /// A record beside `span`, on the side where its leaf has more. A range that keeps coming and
    /// going thus ends up with a leaf of its own, and its writes copy nothing.
    #[cold]
    fn near_neighbour(&self, span: Span, guard: &Guard) -> Option<Span> {
        let at = self.descend(span.begin, guard, None);
        let records = LeafRead::records(at.leaf)?;
        let index =
            if 2 * at.index >= records.len() { at.index.checked_sub(1)? } else { at.index + 1 };
        records.get(index).map(|record| record.span)
    }

    /// An address far from `span` that shares its leaf. Threads that only look there, as each does
    /// for the pointers on its stack, never lose a swap, yet miss the cache after each write.
    #[cold]
    fn far_neighbour(&self, span: Span, guard: &Guard) -> Option<Span> {
        let slot = |addr| std::ptr::from_ref(self.descend(addr, guard, None).slot);
        let probes =
            [span.end.checked_add(FAR).filter(|&addr| addr < TOP - 1), span.begin.checked_sub(FAR)];
        let begin = probes.into_iter().flatten().find(|&addr| slot(addr) == slot(span.begin))?;
        Some(Span { begin, end: begin + 1 })
    }
}
