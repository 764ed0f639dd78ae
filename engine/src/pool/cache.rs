//! One thread's free blocks of one device.

use super::class::{CACHED_CLASSES, Class};
use super::slab::Block;
use crate::backend::MemoryKind;

/// The most that a cache holds, in bytes.
const LIMIT: usize = 4 << 20;

#[repr(align(64))]
pub(crate) struct Cache {
    /// By kind and class. The block used last is on top, since it may still be in a CPU cache.
    stacks: [[Vec<Block>; CACHED_CLASSES]; 3],
    bytes: usize,
}

impl Default for Cache {
    fn default() -> Self {
        Self { stacks: std::array::from_fn(|_| std::array::from_fn(|_| Vec::new())), bytes: 0 }
    }
}

impl Cache {
    #[inline]
    pub(super) fn pop(&mut self, kind: MemoryKind, class: Class) -> Option<Block> {
        let block = self.stacks[kind as usize][class.index()].pop()?;
        self.bytes -= class.size();
        Some(block)
    }

    /// Adds a block, and says whether the cache is now too full.
    #[inline]
    pub fn push(&mut self, block: Block) -> bool {
        self.bytes += block.class.size();
        self.stacks[block.kind as usize][block.class.index()].push(block);
        self.bytes > LIMIT
    }

    /// Gives up the older half of every stack, as often as it takes to be half empty.
    pub fn spill(&mut self, into: impl FnMut(Block)) {
        self.shrink_to(LIMIT / 2, into);
    }

    pub fn shrink_to(&mut self, bytes: usize, mut into: impl FnMut(Block)) {
        while self.bytes > bytes {
            for stack in self.stacks.iter_mut().flatten() {
                for block in stack.drain(..stack.len().div_ceil(2)) {
                    self.bytes -= block.class.size();
                    into(block);
                }
            }
        }
    }
}
