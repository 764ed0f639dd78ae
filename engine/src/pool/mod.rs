//! One device's memory, pooled by size class.
//!
//! A block goes from a thread's [`Cache`] to its user and back. Caches trade with the
//! [`Depot`] when they run dry or overflow. The depot bounds its idle memory by what has been
//! live, and [`supply`] returns the rest to the back end: before the pool grows, when the
//! [`sweeper`](crate::sweeper) finds it unused, and before an allocation fails.
//!
//! Each cache has a lock only so that another thread can empty it; its owner goes
//! around it meanwhile. Lock order: the list of caches, a cache, the depot.

mod cache;
mod class;
mod depot;
mod slab;
pub(crate) mod stagger;
mod supply;

use std::sync::Arc;

pub use class::{MAX_ALIGN, PAGE};
pub(crate) use slab::Block;
pub use slab::SlabRef;

use self::{cache::Cache, class::Class, depot::Depot};
use crate::addr::DeviceAddr;
use crate::backend::{Backend, MemoryKind, PoolLimits};
use crate::biased::Biased;
use crate::error::{Cause, Result};
use crate::mapping::Heap;
use crate::roster::{Roster, Seats};
use crate::runtime::{Config, DeviceSet};
use crate::sweeper;
use crate::sync::{Mutex, lock};
use crate::table::Table;

/// One thread's cache for each pool that it has used.
pub(crate) type Caches = Seats<Biased<Cache>>;

/// The block that holds some address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    /// Who can reach it.
    pub kind: MemoryKind,
    /// Its first byte.
    pub begin: DeviceAddr,
    /// The bytes from that address to its end.
    pub room: usize,
}

pub(crate) struct Pool {
    backend: Arc<dyn Backend>,
    /// Every slab, by device address.
    slabs: Table,
    caches: Roster<Biased<Cache>>,
    depot: Mutex<Depot>,
    /// Held for a sweep or a trim, so that a trim ends with the memory of both given back.
    trimming: Mutex<()>,
    limits: PoolLimits,
    /// See [`Config::exact_blocks`].
    is_exact: bool,
    /// Those of its runtime, its own among them.
    devices: Arc<DeviceSet>,
}

impl Pool {
    pub fn new(backend: Arc<dyn Backend>, devices: Arc<DeviceSet>, config: &Config) -> Self {
        let (slabs, caches, is_exact) = (Table::default(), Roster::default(), config.exact_blocks);
        let (limits, trimming) = (backend.pool_limits(), Mutex::default());
        let limit = if is_exact { Some(0) } else { config.pool_limit };
        let depot = Mutex::new(Depot::new(limit, limits.idle));
        Self { backend, slabs, caches, depot, trimming, limits, is_exact, devices }
    }

    /// Calls `body` on the thread's cache, unless that is being emptied.
    #[inline(always)]
    fn with_cache<R>(&self, caches: &mut Caches, body: impl FnOnce(&mut Cache) -> R) -> Option<R> {
        // SAFETY: a cache is in one `Caches` at a time, and we have borrowed that.
        unsafe { self.caches.own(caches).try_own(body) }
    }

    /// Bytes that the pool has from the back end, in use or not.
    pub fn reserved(&self) -> usize {
        lock(&self.depot).reserved()
    }

    /// A block of at least `size` bytes. `align` is a power of two up to [`MAX_ALIGN`].
    #[inline(always)]
    pub fn allocate(
        &self,
        kind: MemoryKind,
        (size, align): (usize, usize),
        caches: &mut Caches,
        heap: &mut Heap,
    ) -> Result<Block> {
        let align = align.max(self.limits.align);
        let exhausted = || Cause::OutOfMemory { kind, bytes: size, item: None }.into();
        let Some(class) = Class::of(size, align) else { return Err(exhausted()) };
        if let Some(Some(block)) = self.with_cache(caches, |cache| cache.pop(kind, class)) {
            return Ok(block);
        }
        self.refill(kind, (size, align), caches, heap)?.ok_or_else(exhausted)
    }

    #[cold]
    fn refill(
        &self,
        kind: MemoryKind,
        (size, align): (usize, usize),
        caches: &mut Caches,
        heap: &mut Heap,
    ) -> Result<Option<Block>> {
        let shape = match self.is_exact {
            true => Class::exact(size, align),
            false => Class::of(size, align)
                .map(|class| class.rounded_at_most(size, self.limits.grain))
                .map(|class| (class, class.slab_layout())),
        };
        let Some(shape @ (class, _)) = shape else { return Ok(None) };
        let Some((slab, free)) = self.find_slab(kind, shape, heap)? else { return Ok(None) };
        if class.is_cached() {
            self.cache_all_but_first(slab, free, caches, heap);
        }
        Ok(Some(slab.block(free.trailing_zeros() as usize)))
    }

    /// `free` is the mask of the blocks of `slab` that the caller has.
    fn cache_all_but_first(&self, slab: SlabRef, free: u64, caches: &mut Caches, heap: &mut Heap) {
        let (class, first, mut added) = (slab.get().class, free.trailing_zeros() as usize, 0);
        let others = (first + 1..class.blocks()).rev().filter(|index| free >> index & 1 != 0);
        let mut others = others.map(|index| slab.block(index));
        let refused = self.with_cache(caches, |cache| {
            added = cache.widen(class, free.count_ones() as usize);
            others.find_map(|block| cache.push(block).err())
        });
        for block in refused.flatten().into_iter().chain(others) {
            self.free(block, caches, heap);
        }
        if added > 0 {
            self.change_depot(heap, |depot| depot.widen_caches(added));
        }
    }

    /// Makes a change that may leave the depot with too much, and sees to that.
    fn change_depot(&self, heap: &mut Heap, change: impl FnOnce(&mut Depot)) {
        let mut depot = lock(&self.depot);
        change(&mut depot);
        let (surplus, needs_sweeping) = (depot.surplus_after_free(), depot.needs_sweeping());
        drop(depot);
        if let Some(surplus) = surplus {
            self.release(surplus, heap);
        }
        if needs_sweeping {
            sweeper::start();
        }
    }

    /// Takes back a block whose last command is done.
    #[inline(always)]
    pub fn free(&self, block: Block, caches: &mut Caches, heap: &mut Heap) {
        let mut block = Some(block);
        self.with_cache(caches, |cache| {
            block = block.take().and_then(|block| cache.push(block).err())
        });
        if let Some(block) = block {
            self.overflow(block, caches, heap);
        }
    }

    /// Gives the depot a block that its cache did not take, and makes room for the next.
    #[cold]
    fn overflow(&self, block: Block, caches: &mut Caches, heap: &mut Heap) {
        if block.class.is_cached() {
            self.with_cache(caches, |cache| cache.spill(|block| lock(&self.depot).put(block)));
        }
        self.change_depot(heap, |depot| depot.put(block));
    }

    /// [`Self::reclaim`] and [`Self::free`].
    #[inline(always)]
    pub fn free_lent(
        &self,
        addr: DeviceAddr,
        kind: Option<MemoryKind>,
        caches: &mut Caches,
        heap: &mut Heap,
    ) -> Result<()> {
        let hinted = self.with_cache(
            caches,
            #[inline(always)]
            |cache| cache.free_again(addr, kind),
        );
        match hinted.flatten() {
            Some(Ok(())) => {}
            Some(Err(block)) => self.overflow(block, caches, heap),
            None => self.free_unhinted(addr, kind, caches, heap)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn free_unhinted(
        &self,
        addr: DeviceAddr,
        kind: Option<MemoryKind>,
        caches: &mut Caches,
        heap: &mut Heap,
    ) -> Result<()> {
        let block = self.reclaim(addr, kind, heap)?;
        if block.addr == addr {
            self.with_cache(caches, |cache| cache.remember(&block));
        }
        self.free(block, caches, heap);
        Ok(())
    }

    /// The block that was lent at `addr`, if it is of that kind.
    pub fn reclaim(
        &self,
        addr: DeviceAddr,
        kind: Option<MemoryKind>,
        heap: &Heap,
    ) -> Result<Block> {
        let guard = heap.pin();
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
            block if block.addr.offset(block.offset(block.index.into())) != addr => {
                Err(Cause::ForeignFree(addr).into())
            }
            block if block.reclaim(block.index) => Ok(block),
            _ => Err(Cause::DoubleFree(addr).into()),
        }
    }

    /// What the pool has at `addr`.
    #[inline]
    pub fn find(&self, addr: DeviceAddr, heap: &Heap) -> Option<Found> {
        let guard = heap.pin();
        // SAFETY: used only under the guard.
        let slab = unsafe { SlabRef::from_record(self.slabs.get(addr.0, &guard, None)?) };
        let (slab, index) = (slab.get(), slab.get().index_of(addr));
        let offset = slab.offset(index);
        let size = slab.tracked_size(index).unwrap_or(slab.class.size() - offset);
        let begin = slab.base.offset(index * slab.class.size() + offset);
        let room = size.saturating_sub(addr.0.wrapping_sub(begin.0));
        Some(Found { kind: slab.kind, begin, room })
    }

    /// The tracked blocks that the program has.
    pub fn tracked(&self, heap: &Heap) -> Vec<DeviceAddr> {
        let guard = heap.pin();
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
