//! Where data starts in its block.

use super::pool::Pool;
use super::slab::Block;
use crate::base::sync::bucket;
use crate::base::{DeviceAddr, Item, MemoryKind, PAGE};

/// Shorter data is not [staggered](Pool::staggers).
const STAGGER_ABOVE: usize = 1 << 20;
/// The alignment that staggering keeps.
const STAGGER_STEP: usize = 256;
/// The most that data is moved. A copy to just ahead of its source's place in a page would make
/// its loads wait for its stores, so the ends of the page are left out.
const STAGGER_ROOM: usize = 13 * STAGGER_STEP;

/// A request for device memory.
#[derive(Clone, Copy, Debug)]
pub struct BlockRequest {
    /// The kind of memory.
    pub kind: MemoryKind,
    /// Its size.
    pub len: usize,
    /// A power of two, up to a page.
    pub align: usize,
    /// How far past a multiple of that it has to start.
    pub padding: usize,
}

impl BlockRequest {
    /// For memory that the program allocates. Tracked memory has CUDA's alignment.
    #[inline]
    pub(crate) fn for_program(kind: MemoryKind, len: usize, is_tracked: bool) -> Self {
        Self { kind, len, align: if is_tracked { 256 } else { 64 }, padding: 0 }
    }

    /// For the device copy of `item`, which keeps the alignment of its first byte. It also keeps
    /// that of its base, as far as an object that fits in the item could need it: `s.b` in
    /// `map(s.a, s.b)` may be more aligned than `s.a`.
    #[inline]
    pub(crate) fn for_item(item: &Item) -> Self {
        let align_of = |addr: usize| 1usize << (addr | PAGE).trailing_zeros();
        let (begin, len) = (item.range.begin().0, item.range.len());
        let (align, padding) = match item.flags.alignment() {
            1 => {
                let largest_object = 1 << len.max(1).ilog2();
                let align = align_of(begin).max(align_of(item.base.0).min(largest_object));
                (align, begin & (align - 1))
            }
            asked if asked <= align_of(begin) => (PAGE, begin % PAGE),
            asked => (asked, 0),
        };
        Self { kind: MemoryKind::Device, len, align, padding }
    }
}

impl Pool {
    /// Whether such data starts some way into its block.
    ///
    /// Large blocks start a page, and `malloc`'s start in its first line. On a device that has the
    /// host's caches, the same elements of every array would then compete for the same cache sets.
    /// An odd number of steps gives each array other sets than its host copy.
    #[inline]
    fn staggers(&self, request: BlockRequest) -> bool {
        request.len > STAGGER_ABOVE
            && request.align <= STAGGER_STEP
            && !self.is_exact
            && *self.shares_host_memory.get_or_init(|| self.backend.properties().shares_host_memory)
    }

    /// The bytes that a block needs to have for `request`.
    #[inline]
    pub fn block_size_for(&self, request: BlockRequest) -> usize {
        let stagger = if self.staggers(request) { STAGGER_ROOM } else { 0 };
        request.len.saturating_add(request.padding + stagger)
    }

    /// Where the data starts in such a block.
    #[inline]
    pub fn start_in(&self, block: &Block, request: BlockRequest) -> DeviceAddr {
        let stagger = match self.staggers(request) {
            true => STAGGER_ROOM - 2 * STAGGER_STEP * bucket(block.addr.0, 6),
            false => 0,
        };
        block.addr.offset(request.padding + stagger)
    }
}
