//! One device's memory, pooled by size class.
//!
//! A block goes from a thread's [`Cache`] to its user and back, or from a core's if it is
//! [large](super::large). A cache that is empty or full turns
//! to the [`Depot`]. The depot bounds its idle memory by what has been live, and
//! [`supply`](super::supply) returns the rest to the back end: before the pool grows, when the
//! [`sweeper`](crate::base::sweeper) finds it unused, and before an allocation fails.
//!
//! A block that the program allocates by itself is *lent*: it is marked, so that a free by address
//! can be checked.
//!
//! A thread's cache has a lock only so that another thread can empty it. Its owner goes to the depot
//! meanwhile. Lock order: a cache, then the depot.

use std::sync::{Arc, OnceLock};

use super::cache::Cache;
use super::class::Class;
use super::depot::Depot;
use super::large::LargeCaches;
use super::slab::{Block, SlabRef};
use super::supply::{PoolSet, SWEEP};
use crate::base::sync::{Mutex, lock};
use crate::base::{Biased, Cause, DeviceAddr, MemoryKind, PerThread, Result};
use crate::hal::{Backend, PoolLimits};
use crate::raw::NodeCache;
use crate::raw::table::Table;

/// The bytes of large blocks that all the cores' caches may hold, for each of the device's cores.
const LARGE_ROOM_PER_CORE: usize = 16 << 20;

/// The block that holds some address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockInfo {
    /// The kind of its memory.
    pub kind: MemoryKind,
    /// Its first byte.
    pub begin: DeviceAddr,
    /// The bytes from that address to its end.
    pub room: usize,
}

pub(crate) struct Pool {
    pub(super) backend: Arc<dyn Backend>,
    /// Every slab, by device address.
    pub(super) slabs: Table,
    pub(super) caches: PerThread<Biased<Cache>>,
    pub(super) large: LargeCaches,
    pub(super) depot: Mutex<Depot>,
    /// Held for a sweep or a trim, so that a trim ends with the memory of both given back.
    pub(super) trimming: Mutex<()>,
    limits: PoolLimits,
    /// See [`Config::exact_blocks`](crate::Config::exact_blocks).
    pub(super) is_exact: bool,
    pub(super) shares_host_memory: OnceLock<bool>,
    /// The pools of its runtime, itself among them.
    pub(super) siblings: Arc<PoolSet>,
}

impl Pool {
    /// `limit` is [`Config::pool_limit`](crate::Config::pool_limit).
    pub fn new(
        backend: Arc<dyn Backend>,
        siblings: &Arc<PoolSet>,
        limit: Option<usize>,
        is_exact: bool,
    ) -> Arc<Self> {
        let limits = backend.pool_limits();
        let pool = Arc::new(Self {
            backend,
            slabs: Table::default(),
            caches: PerThread::default(),
            large: LargeCaches::default(),
            depot: Mutex::new(Depot::new(if is_exact { Some(0) } else { limit }, limits.idle)),
            trimming: Mutex::default(),
            limits,
            is_exact,
            shares_host_memory: OnceLock::new(),
            siblings: Arc::clone(siblings),
        });
        siblings.add(&pool);
        pool
    }

    /// Calls `body` on the thread's cache, unless that is being emptied.
    #[inline(always)]
    fn with_cache<R>(&self, nodes: &NodeCache, body: impl FnOnce(&mut Cache) -> R) -> Option<R> {
        // SAFETY: one thread at a time has a number, and no `body` comes back here.
        unsafe { self.caches.of(nodes.thread).try_own(body) }
    }

    /// Bytes that the pool has from the back end, in use or not.
    pub fn reserved(&self) -> usize {
        lock(&self.depot).reserved()
    }

    /// A block of at least `size` bytes. `align` is a power of two up to a page.
    #[inline(always)]
    pub fn allocate(
        &self,
        kind: MemoryKind,
        (size, align): (usize, usize),
        nodes: &mut NodeCache,
    ) -> Result<Block> {
        let align = align.max(self.limits.align);
        if let Some(class) = Class::of(size, align)
            && let Some(Some(block)) = self.with_cache(nodes, |cache| cache.pop(kind, class))
        {
            return Ok(block);
        }
        self.refill(kind, (size, align), nodes)
    }

    #[cold]
    fn refill(
        &self,
        kind: MemoryKind,
        (size, align): (usize, usize),
        nodes: &mut NodeCache,
    ) -> Result<Block> {
        let exhausted = || Cause::OutOfMemory { kind, bytes: size, item: None };
        let class = Class::of(size, align).ok_or_else(exhausted)?;
        let class = class.rounded_at_most(size, self.limits.grain);
        let shape @ (class, _) = match self.is_exact {
            true => Class::exact(size, align).ok_or_else(exhausted)?,
            false => (class, class.slab_layout()),
        };
        if !class.is_cached()
            && let Some(block) = self.take_cached_large(kind, class)
        {
            return Ok(block);
        }
        let (slab, free) = self.find_slab(kind, shape, nodes)?.ok_or_else(exhausted)?;
        if class.is_cached() {
            self.cache_all_but_first(slab, free, nodes);
        }
        Ok(slab.block(free.trailing_zeros() as usize))
    }

    /// A block from the core's cache. After a miss, that gets room for such a block. If it may have no
    /// more, its other blocks go to the depot, where they can be joined to serve this request.
    fn take_cached_large(&self, kind: MemoryKind, class: Class) -> Option<Block> {
        let mut cache = self.large.try_own()?;
        if let Some(block) = cache.pop(kind, class) {
            return Some(block);
        }
        let (size, most) = (class.size(), LARGE_ROOM_PER_CORE * self.backend.workers().cores());
        let mut depot = lock(&self.depot);
        if cache.note_miss(size) && depot.grant_large_room(size, most) {
            cache.widen(size);
        } else {
            cache.drain().for_each(|block| depot.put(block));
        }
        if depot.needs_sweeping() {
            SWEEP.request();
        }
        None
    }

    /// `free` is the mask of the blocks of `slab` that the caller has.
    fn cache_all_but_first(&self, slab: SlabRef, free: u64, nodes: &mut NodeCache) {
        let (class, first, mut added) = (slab.get().class, free.trailing_zeros() as usize, 0);
        let others = (first + 1..class.blocks()).rev().filter(|index| free >> index & 1 != 0);
        let mut others = others.map(|index| slab.block(index));
        let refused = self.with_cache(nodes, |cache| {
            added = cache.widen(class, free.count_ones() as usize);
            others.find_map(|block| cache.push(block).err())
        });
        for block in refused.flatten().into_iter().chain(others) {
            self.free(block, nodes);
        }
        if added > 0 {
            self.change_depot(nodes, |depot| depot.widen_caches(added));
        }
    }

    /// Changes the depot, and releases any memory that it then has too much of.
    fn change_depot(&self, nodes: &mut NodeCache, change: impl FnOnce(&mut Depot)) {
        let mut depot = lock(&self.depot);
        change(&mut depot);
        let (surplus, needs_sweeping) = (depot.surplus_after_free(), depot.needs_sweeping());
        drop(depot);
        if let Some(surplus) = surplus {
            self.release(surplus, nodes);
        }
        if needs_sweeping {
            SWEEP.request();
        }
    }

    /// Takes back a block whose last command is done.
    #[inline]
    pub fn free(&self, block: Block, nodes: &mut NodeCache) {
        let mut block = Some(block);
        self.with_cache(nodes, |cache| {
            block = block.take().and_then(|block| cache.push(block).err())
        });
        if let Some(block) = block {
            self.overflow(block, nodes);
        }
    }

    /// Finds a place for a block that the cache's stacks did not take, and makes room for the next.
    #[cold]
    fn overflow(&self, block: Block, nodes: &mut NodeCache) {
        let refused = if block.class.is_cached() {
            self.with_cache(nodes, |cache| cache.spill(|block| lock(&self.depot).put(block)));
            Some(block)
        } else if let Some(mut cache) = self.large.try_own() {
            cache.push(block).err()
        } else {
            Some(block)
        };
        if let Some(block) = refused {
            self.change_depot(nodes, |depot| depot.put(block));
        }
    }

    /// [`Self::reclaim`] and [`Self::free`].
    #[inline(always)]
    pub fn free_lent(
        &self,
        addr: DeviceAddr,
        kind: Option<MemoryKind>,
        nodes: &mut NodeCache,
    ) -> Result<()> {
        let hinted = self.with_cache(nodes, |cache| cache.free_again(addr, kind));
        match hinted.flatten() {
            Some(Ok(())) => {}
            Some(Err(block)) => self.overflow(block, nodes),
            None => self.free_unhinted(addr, kind, nodes)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn free_unhinted(
        &self,
        addr: DeviceAddr,
        kind: Option<MemoryKind>,
        nodes: &mut NodeCache,
    ) -> Result<()> {
        let block = self.reclaim(addr, kind, nodes)?;
        if block.addr == addr {
            self.with_cache(nodes, |cache| cache.remember(&block));
        }
        self.free(block, nodes);
        Ok(())
    }

    /// The block that was lent at `addr`, if it is of that kind.
    pub fn reclaim(
        &self,
        addr: DeviceAddr,
        kind: Option<MemoryKind>,
        nodes: &NodeCache,
    ) -> Result<Block> {
        let guard = nodes.pin();
        let Some(record) = self.slabs.get(addr.0, &guard, None) else {
            return Err(Cause::ForeignFree(addr).into());
        };
        // SAFETY: the guard keeps the slab until we own one of its blocks.
        let slab = unsafe { SlabRef::from_record(record) };
        let actual = slab.get().kind;
        if let Some(given) = kind.filter(|&given| given != actual) {
            return Err(Cause::WrongKind { addr, given, actual }.into());
        }
        match slab.block(slab.get().index_of(addr)) {
            block if block.addr.offset(block.offset(block.index())) != addr => {
                Err(Cause::ForeignFree(addr).into())
            }
            block if block.reclaim(block.index()) => Ok(block),
            _ => Err(Cause::DoubleFree(addr).into()),
        }
    }

    /// What the pool has at `addr`.
    #[inline]
    pub fn find(&self, addr: DeviceAddr, nodes: &NodeCache) -> Option<BlockInfo> {
        let guard = nodes.pin();
        // SAFETY: used only under the guard.
        let slab = unsafe { SlabRef::from_record(self.slabs.get(addr.0, &guard, None)?) };
        let (slab, index) = (slab.get(), slab.get().index_of(addr));
        let offset = slab.offset(index);
        let size = slab.tracked_size(index).unwrap_or(slab.class.size() - offset);
        let begin = slab.base.offset(index * slab.class.size() + offset);
        let room = size.saturating_sub(addr.0.wrapping_sub(begin.0));
        Some(BlockInfo { kind: slab.kind, begin, room })
    }

    /// The tracked blocks that the program has.
    pub fn tracked(&self, nodes: &NodeCache) -> Vec<DeviceAddr> {
        let guard = nodes.pin();
        let in_slab = |record| {
            // SAFETY: used only under the guard.
            let slab = unsafe { SlabRef::from_record(record) };
            let is_lent = move |&index: &usize| slab.get().tracked_size(index) > Some(0);
            let addr = move |index| slab.block(index).addr.offset(slab.get().offset(index));
            (0..slab.get().class.blocks()).filter(is_lent).map(addr)
        };
        self.slabs.iter(&guard).flat_map(in_slab).collect()
    }
}
