//! One thread's free blocks of one device.

use std::sync::Arc;

use super::class::{CACHED_CLASSES, Class};
use super::slab::{Block, Slab};
use crate::addr::DeviceAddr;
use crate::backend::MemoryKind;

/// The most that a cache holds, in bytes.
const LIMIT: usize = 4 << 20;
const HINTS: usize = 256;

#[repr(align(64))]
pub(crate) struct Cache {
    /// By [`bin`]. The block used last is on top, since it may still be in a CPU cache.
    stacks: [Vec<Block>; 3 * CACHED_CLASSES],
    bytes: usize,
    /// The slabs of addresses that were freed here, to spare the next free its look-up. A slab
    /// may be gone, and then has no block to take back.
    hints: [Option<Arc<Slab>>; HINTS],
}

/// Which stack blocks go on; out of range if they are not cached.
#[inline]
pub(super) fn bin(kind: MemoryKind, class: Class) -> usize {
    3 * class.index() + kind as usize
}

impl Default for Cache {
    fn default() -> Self {
        Self { stacks: [const { Vec::new() }; _], bytes: 0, hints: [const { None }; _] }
    }
}

impl Cache {
    #[inline(always)]
    pub(super) fn pop(&mut self, kind: MemoryKind, class: Class) -> Option<Block> {
        let block = self.stacks.get_mut(bin(kind, class))?.pop()?;
        self.bytes -= class.size();
        Some(block)
    }

    /// Adds a block, unless there is no room for it.
    #[inline(always)]
    pub(super) fn push(&mut self, block: Block) -> Result<(), Block> {
        let bytes = self.bytes + block.class.size();
        let Some(stack) = self.stacks.get_mut(block.bin).filter(|_| bytes <= LIMIT) else {
            return Err(block);
        };
        stack.push(block);
        self.bytes = bytes;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn hint(&mut self, addr: DeviceAddr) -> &mut Option<Arc<Slab>> {
        &mut self.hints[addr.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - HINTS.ilog2())]
    }

    /// Gives up the older half of every stack, as often as it takes to be half empty.
    pub(super) fn spill(&mut self, into: impl FnMut(Block)) {
        self.shrink_to(LIMIT / 2, into);
    }

    pub(super) fn shrink_to(&mut self, bytes: usize, mut into: impl FnMut(Block)) {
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
