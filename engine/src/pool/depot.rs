//! The free blocks that no thread has cached. Threads come here, under a lock, a slab's worth
//! at a time.

use std::collections::BTreeMap;

use super::class::Class;
use super::slab::{Block, SlabRef};
use crate::addr::DeviceAddr;
use crate::backend::MemoryKind;

type Key = (MemoryKind, Class, DeviceAddr);

/// A slab with at least one block in the depot.
struct Stock {
    slab: SlabRef,
    /// A bit for each of those blocks.
    free: u64,
    /// Its key in [`Depot::idle`], if all its blocks are here.
    idle_since: Option<u64>,
}

#[derive(Default)]
pub(super) struct Depot {
    stock: BTreeMap<Key, Stock>,
    /// The slabs that could go back to the back end, longest idle first.
    idle: BTreeMap<u64, Key>,
    idle_bytes: usize,
    clock: u64,
    /// The most idle bytes to keep.
    limit: usize,
    /// How many slabs of each class the limit has cost, if it may be raised to make that good.
    evicted: Option<BTreeMap<(MemoryKind, Class), usize>>,
}

/// The mask of all the blocks in a slab.
pub(super) fn all_blocks(class: Class) -> u64 {
    u64::MAX >> (64 - class.blocks())
}

impl Depot {
    pub fn new(limit: usize, grows: bool) -> Self {
        Self { limit, evicted: grows.then(BTreeMap::new), ..Self::default() }
    }

    /// Takes all the free blocks of one slab, so that no other thread will share its record.
    pub fn take(&mut self, kind: MemoryKind, class: Class) -> Option<(SlabRef, u64)> {
        let keys = (kind, class, DeviceAddr(0))..=(kind, class, DeviceAddr(usize::MAX));
        if let Some((&key, _)) = self.stock.range(keys).next() {
            return self.remove(key);
        }
        // The program goes round a loop that needs more than the limit.
        let evicted = self.evicted.as_mut()?.get_mut(&(kind, class))?;
        *evicted = evicted.checked_sub(1)?;
        self.limit = self.limit.saturating_add(class.slab_layout().size());
        None
    }

    fn remove(&mut self, key: Key) -> Option<(SlabRef, u64)> {
        let stock = self.stock.remove(&key)?;
        if let Some(since) = stock.idle_since {
            self.idle.remove(&since);
            self.idle_bytes -= key.1.slab_layout().size();
        }
        Some((stock.slab, stock.free))
    }

    pub fn put(&mut self, block: Block) {
        let key = (block.kind, block.class, block.base);
        let new = Stock { slab: block.slab, free: 0, idle_since: None };
        let stock = self.stock.entry(key).or_insert(new);
        stock.free |= block.bit();
        if stock.free == all_blocks(block.class) {
            self.clock += 1;
            stock.idle_since = Some(self.clock);
            self.idle.insert(self.clock, key);
            self.idle_bytes += block.class.slab_layout().size();
        }
    }

    /// Gives up the idle slabs that are past the limit.
    pub fn surplus(&mut self) -> Vec<SlabRef> {
        let slabs = self.take_idle(self.limit);
        if let Some(evicted) = &mut self.evicted {
            for slab in &slabs {
                *evicted.entry((slab.get().kind, slab.get().class)).or_default() += 1;
            }
        }
        slabs
    }

    /// Gives up idle slabs until no more than `limit` bytes of them remain.
    pub fn take_idle(&mut self, limit: usize) -> Vec<SlabRef> {
        let oldest = || {
            let key = *self.idle.first_key_value().filter(|_| self.idle_bytes > limit)?.1;
            Some(self.remove(key)?.0)
        };
        std::iter::from_fn(oldest).collect()
    }
}
