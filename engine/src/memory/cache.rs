//! One thread's free blocks of one device.

use std::sync::Arc;

use super::class::{CACHED_CLASSES, Class};
use super::slab::{Block, Slab, SlabRef};
use crate::base::sync::bucket;
use crate::base::{DeviceAddr, MemoryKind};

/// What a cache may hold at first, and at most, in bytes. The limit grows as the cache runs dry, so
/// a thread that only frees, as workers do, keeps little from those that allocate.
const FIRST_LIMIT: usize = 16 << 10;
const LAST_LIMIT: usize = 4 << 20;
const HINT_SETS: usize = 128;

#[repr(align(64))]
pub(crate) struct Cache {
    /// By [`bin`]. The block used last is on top, since it may still be in a CPU cache.
    stacks: [Vec<Block>; 3 * CACHED_CLASSES],
    bytes: usize,
    limit: usize,
    /// An address has a set of two, the newer first.
    hints: [[Option<Hint>; 2]; HINT_SETS],
}

/// A block that the program has freed on this thread before, so that the next free of it needs no
/// look-up. Its slab may be gone by then, in which case no block of the slab is marked as lent.
struct Hint {
    addr: DeviceAddr,
    slab: Arc<Slab>,
    index: u8,
    kind: MemoryKind,
    bin: u8,
    size: u32,
}

/// Which stack blocks go on; out of range if they are not cached.
#[inline]
pub(super) fn bin(kind: MemoryKind, class: Class) -> usize {
    3 * class.index() + kind as usize
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            stacks: [const { Vec::new() }; _],
            bytes: 0,
            limit: FIRST_LIMIT,
            hints: [const { [None, None] }; _],
        }
    }
}

impl Cache {
    #[inline]
    pub(super) fn pop(&mut self, kind: MemoryKind, class: Class) -> Option<Block> {
        let block = self.stacks.get_mut(bin(kind, class))?.pop()?;
        self.bytes -= class.size();
        Some(block)
    }

    /// Makes room for blocks that have had to be fetched, and says how many bytes that has added.
    pub(super) fn widen(&mut self, class: Class, blocks: usize) -> usize {
        let more = (LAST_LIMIT - self.limit).min(blocks * class.size());
        self.limit += more;
        more
    }

    /// Adds a block, unless there is no room for it.
    #[inline]
    pub(super) fn push(&mut self, block: Block) -> Result<(), Block> {
        self.push_on(block.bin, block.class.size(), block)
    }

    #[inline(always)]
    fn push_on(&mut self, bin: usize, size: usize, block: Block) -> Result<(), Block> {
        let bytes = self.bytes + size;
        let Some(stack) = self.stacks.get_mut(bin).filter(|_| bytes <= self.limit) else {
            return Err(block);
        };
        stack.push(block);
        self.bytes = bytes;
        Ok(())
    }

    pub(super) fn remember(&mut self, block: &Block) {
        if let (Ok(bin), Ok(size)) = (block.bin.try_into(), block.class.size().try_into()) {
            let (addr, slab, index, kind) =
                (block.addr, block.slab.share(), block.index() as u8, block.kind);
            let [newer, older] = &mut self.hints[bucket(addr.0, HINT_SETS)];
            *older = newer.replace(Hint { addr, slab, index, kind, bin, size });
        }
    }

    /// Takes back a block that is remembered, of that kind, and lent; then as [`Self::push`].
    #[inline(always)]
    pub(super) fn free_again(
        &mut self,
        addr: DeviceAddr,
        kind: Option<MemoryKind>,
    ) -> Option<Result<(), Block>> {
        let is_it = |hint: &&Hint| hint.addr == addr && kind.is_none_or(|kind| kind == hint.kind);
        let hint = self.hints[bucket(addr.0, HINT_SETS)]
            .iter()
            .flatten()
            .find(is_it)
            .filter(|hint| hint.slab.reclaim(hint.index.into()))?;
        let block = Block { addr, slab: SlabRef::of(Arc::as_ptr(&hint.slab)) };
        Some(self.push_on(hint.bin.into(), hint.size as usize, block))
    }

    /// Gives up the older half of every stack, as often as it takes to be half empty.
    pub(super) fn spill(&mut self, into: impl FnMut(Block)) {
        self.shrink_to(self.limit / 2, into);
    }

    /// Gives up every block, and the room for them.
    pub(super) fn clear(&mut self, into: impl FnMut(Block)) {
        self.shrink_to(0, into);
        self.limit = FIRST_LIMIT;
    }

    fn shrink_to(&mut self, bytes: usize, mut into: impl FnMut(Block)) {
        while self.bytes > bytes {
            for stack in &mut self.stacks {
                for block in stack.drain(..stack.len().div_ceil(2)) {
                    self.bytes -= block.class.size();
                    into(block);
                }
            }
        }
    }
}
