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
const HINTS: usize = 256;
/// The most bytes of large blocks that a cache may hold.
const LARGE_LIMIT: usize = 32 << 20;

#[repr(align(64))]
pub(crate) struct Cache {
    /// By [`bin`]. The block used last is on top, since it may still be in a CPU cache.
    stacks: [Vec<Block>; 3 * CACHED_CLASSES],
    bytes: usize,
    limit: usize,
    hints: [Option<Hint>; HINTS],
    pub(super) large: LargeBlocks,
}

/// Blocks that are too large for the stacks. A thread gets room for one only when it asks for the
/// same size again, so that a size which is used once stays available to all threads.
#[derive(Default)]
pub(super) struct LargeBlocks {
    blocks: Vec<Block>,
    /// The bytes that it may hold, and that it does.
    room: usize,
    bytes: usize,
    /// The sizes that it last had no block for, the latest first.
    misses: [usize; 8],
}

impl LargeBlocks {
    pub fn pop(&mut self, kind: MemoryKind, class: Class) -> Option<Block> {
        let classes = class..=class.largest_substitute();
        let at =
            self.blocks.iter().rposition(|it| it.kind == kind && classes.contains(&it.class))?;
        self.bytes -= self.blocks[at].size();
        Some(self.blocks.remove(at))
    }

    /// Adds a block, unless there is no room for it.
    pub fn push(&mut self, block: Block) -> Result<(), Block> {
        if self.bytes + block.size() > self.room {
            return Err(block);
        }
        self.bytes += block.size();
        self.blocks.push(block);
        Ok(())
    }

    /// Notes that it had no block of this size, and says whether it should get room for one.
    pub fn note_miss(&mut self, size: usize) -> bool {
        let is_repeated = self.misses.contains(&size);
        self.misses.rotate_right(1);
        self.misses[0] = size;
        is_repeated && self.room + size <= LARGE_LIMIT
    }

    pub fn widen(&mut self, bytes: usize) {
        self.room += bytes;
    }

    /// Gives up its blocks, and keeps the room.
    pub fn drain(&mut self) -> impl Iterator<Item = Block> {
        self.bytes = 0;
        self.blocks.drain(..)
    }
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
            hints: [const { None }; _],
            large: LargeBlocks::default(),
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

    #[inline]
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
                (block.addr, block.slab.share(), block.index, block.kind);
            self.hints[bucket(addr.0, HINTS)] = Some(Hint { addr, slab, index, kind, bin, size });
        }
    }

    /// Takes back a block that is remembered, of that kind, and lent; then as [`Self::push`].
    #[inline]
    pub(super) fn free_again(
        &mut self,
        addr: DeviceAddr,
        kind: Option<MemoryKind>,
    ) -> Option<Result<(), Block>> {
        let is_it = |hint: &&Hint| hint.addr == addr && kind.is_none_or(|kind| kind == hint.kind);
        let hint = self.hints[bucket(addr.0, HINTS)]
            .as_ref()
            .filter(is_it)
            .filter(|hint| hint.slab.reclaim(hint.index))?;
        let block = Block { addr, slab: SlabRef::of(Arc::as_ptr(&hint.slab)), index: hint.index };
        Some(self.push_on(hint.bin.into(), hint.size as usize, block))
    }

    /// Gives up the older half of every stack, as often as it takes to be half empty.
    pub(super) fn spill(&mut self, into: impl FnMut(Block)) {
        self.shrink_to(self.limit / 2, into);
    }

    /// Gives up every block, and the room for them.
    pub(super) fn clear(&mut self, mut into: impl FnMut(Block)) {
        std::mem::take(&mut self.large).drain().for_each(&mut into);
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
