//! Free blocks that are too large for a thread's cache. Each core has a few, so a thousand threads
//! keep no more of them than can run at once, and share no lock while they run.

use super::class::Class;
use super::slab::Block;
use crate::base::MemoryKind;
use crate::base::sync::{Mutex, MutexGuard, OnceBox, Padded, lock};

/// The most bytes that one core may hold.
const LIMIT: usize = 32 << 20;
/// Cores with higher numbers share a cache with a lower one.
const CORES: usize = if cfg!(any(loom, miri)) { 1 } else { 256 };

pub(super) struct LargeCaches([OnceBox<Padded<Mutex<LargeBlocks>>>; CORES]);

impl Default for LargeCaches {
    fn default() -> Self {
        Self(std::array::from_fn(|_| OnceBox::default()))
    }
}

impl LargeCaches {
    /// The cache of the caller's core, unless a thread was preempted in it or is emptying it.
    pub fn try_own(&self) -> Option<MutexGuard<'_, LargeBlocks>> {
        let core = if cfg!(any(loom, miri)) { 0 } else { rustix::thread::sched_getcpu() };
        self.0[core.rem_euclid(CORES)].get_or_init(Padded::default).0.try_lock().ok()
    }

    /// Gives up every block, and the room for them.
    pub fn clear(&self, mut into: impl FnMut(Block)) {
        for cache in self.0.iter().filter_map(OnceBox::get) {
            std::mem::take(&mut *lock(&cache.0)).drain().for_each(&mut into);
        }
    }
}

/// A core gets room for a block only when the same size is asked for again, so that a size which is
/// used once stays available to all.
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
        is_repeated && self.room + size <= LIMIT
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
