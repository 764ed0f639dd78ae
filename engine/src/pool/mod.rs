//! One device's memory, pooled by size class.
//!
//! A block goes from a thread's [`Cache`] to its user and back. Caches trade with the
//! [`Depot`] when they run dry or overflow, and the depot returns wholly idle slabs to the back
//! end once it has too many. Before an allocation fails, all of that is handed back.
//!
//! Each cache has a lock only so that a thread that is out of memory can empty it; its owner goes
//! around it meanwhile. Lock order: the list of caches, a cache, the depot.

mod cache;
mod class;
mod depot;
mod slab;
pub(crate) mod stagger;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub use class::MAX_ALIGN;
pub(crate) use slab::Block;
pub use slab::SlabRef;

use self::{cache::Cache, class::Class, depot::Depot};
use crate::addr::DeviceAddr;
use crate::backend::{Backend, MemoryKind};
use crate::biased::Biased;
use crate::error::{Cause, Result};
use crate::mapping::Heap;
use crate::roster::{Roster, Seats};
use crate::runtime::Config;
use crate::sync::{Mutex, lock, thread};
use crate::table::Table;
use crate::threads::with_room;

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
    reserved: AtomicUsize,
}

impl Pool {
    pub fn new(backend: Arc<dyn Backend>, config: &Config) -> Self {
        let (slabs, caches, reserved) = Default::default();
        let depot = Mutex::new(Depot::new(config.pool_limit, config.pool_grows));
        Self { backend, slabs, caches, depot, reserved }
    }

    /// Calls `body` on the thread's cache, unless that is being emptied.
    #[inline(always)]
    fn with_cache<R>(&self, caches: &mut Caches, body: impl FnOnce(&mut Cache) -> R) -> Option<R> {
        // SAFETY: a cache is in one `Caches` at a time, and we have borrowed that.
        unsafe { self.caches.own(caches).try_own(body) }
    }

    /// Bytes that the pool has from the back end, in use or not.
    pub fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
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
        let exhausted = || Cause::OutOfMemory { kind, bytes: size, item: None }.into();
        let Some(class) = Class::of(size, align) else { return Err(exhausted()) };
        if let Some(Some(block)) = self.with_cache(caches, |cache| cache.pop(kind, class)) {
            return Ok(block);
        }
        self.refill(kind, class, caches, heap)?.ok_or_else(exhausted)
    }

    #[cold]
    fn refill(
        &self,
        kind: MemoryKind,
        class: Class,
        caches: &mut Caches,
        heap: &mut Heap,
    ) -> Result<Option<Block>> {
        let mut found = self.find_slab(kind, class, heap)?;
        if found.is_none() {
            self.trim(heap);
            found = self.find_slab(kind, class, heap)?;
        }
        let Some((slab, free)) = found else { return Ok(None) };
        let first = free.trailing_zeros() as usize;
        let others = (first + 1..class.blocks()).rev().filter(|index| free >> index & 1 != 0);
        let mut others = others.map(|index| slab.block(index));
        let refused = self.with_cache(caches, |cache| {
            cache.widen(class, free.count_ones() as usize);
            others.find_map(|block| cache.push(block).err())
        });
        refused
            .flatten()
            .into_iter()
            .chain(others)
            .for_each(|block| self.free(block, caches, heap));
        Ok(Some(slab.block(first)))
    }

    /// A slab, and the mask of the blocks in it that are now ours.
    fn find_slab(
        &self,
        kind: MemoryKind,
        class: Class,
        heap: &mut Heap,
    ) -> Result<Option<(SlabRef, u64)>> {
        if let Some(found) = lock(&self.depot).take(kind, class) {
            return Ok(Some(found));
        }
        // This may be what starts the device.
        let made = with_room(|| self.backend.allocate(kind, class.slab_layout()))?;
        let Some(base) = made else { return Ok(None) };
        let slab = SlabRef::new(base, class, kind);
        let inserted = self.slabs.insert(slab.record(), &heap.pin(), &mut heap.local);
        inserted.expect("a back end's allocations do not overlap");
        heap.relieve();
        self.reserved.fetch_add(class.slab_layout().size(), Relaxed);
        Ok(Some((slab, depot::all_blocks(class))))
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
        let put = |block| lock(&self.depot).put(block);
        if block.class.is_cached() {
            self.with_cache(caches, |cache| cache.spill(put));
        }
        put(block);
        let surplus = lock(&self.depot).surplus();
        self.release(surplus, heap);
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

    /// Returns every slab with no block in use to the back end.
    pub fn trim(&self, heap: &mut Heap) {
        self.caches.for_each(|cache| {
            let empty =
                |cache: &mut Cache| cache.shrink_to(0, |block| lock(&self.depot).put(block));
            while let Ok(None) = cache.try_visit(empty) {
                thread::yield_now();
            }
        });
        let idle = lock(&self.depot).take_idle(0);
        self.release(idle, heap);
    }

    #[cold]
    fn release(&self, slabs: Vec<SlabRef>, heap: &mut Heap) {
        for slab in slabs {
            let (kind, base, layout) =
                (slab.get().kind, slab.get().base, slab.get().class.slab_layout());
            let guard = heap.pin();
            // Out of the table first: the back end may hand the address out again at once.
            self.slabs.remove(slab.record(), &guard, &mut heap.local);
            // SAFETY: we have just unlinked it, and none of its blocks is out.
            unsafe { guard.defer(move || slab.release()) };
            drop(guard);
            crate::reclaim::ticket();
            heap.relieve();
            // SAFETY: these are the allocation's arguments, and all its blocks are free.
            unsafe { self.backend.free(kind, base, layout) };
            self.reserved.fetch_sub(layout.size(), Relaxed);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let guard = Heap::default().pin();
        for record in self.slabs.iter(&guard) {
            // SAFETY: the device is going, so no command uses its memory and nothing will
            // look at a block again.
            unsafe {
                let slab = SlabRef::from_record(record);
                self.backend.free(slab.get().kind, slab.get().base, slab.get().class.slab_layout());
                slab.release();
            }
        }
    }
}
