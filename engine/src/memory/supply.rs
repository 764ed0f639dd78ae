//! How a pool gets slabs from its back end, and gives them back.
//!
//! If the back end has [`Pages`], large blocks are cut from idle pages, and idle ones are broken
//! up and joined when nothing fits. So any idle memory serves a smaller request, and a small block
//! never keeps the rest of a large one from the system. Every other slab is one allocation.

use std::alloc::Layout;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::class::Class;
use super::depot::{SLACK, Surplus, all_blocks};
use super::pool::Pool;
use super::slab::SlabRef;
use crate::base::stack::with_large_stack;
use crate::base::sync::{lock, thread};
use crate::base::{DeviceAddr, MemoryKind, Result, host_heap, sweeper};
use crate::hal::Pages;
use crate::raw::NodeCache;

/// Every pool of the process.
static ALL: PoolSet = PoolSet(Mutex::new(Vec::new()));
pub(super) static SWEEP: sweeper::Task = sweeper::Task::new(|| {
    let mut nodes = NodeCache::default();
    ALL.members().iter().filter(|pool| pool.sweep(&mut nodes)).count() > 0
});

/// Some pools, which it does not keep alive.
#[derive(Default)]
pub(crate) struct PoolSet(Mutex<Vec<Weak<Pool>>>);

impl PoolSet {
    pub(super) fn add(&self, pool: &Arc<Pool>) {
        // A model's objects must not outlive its execution.
        for set in std::iter::once(self).chain((!cfg!(loom)).then_some(&ALL)) {
            let mut members = set.0.lock().unwrap_or_else(PoisonError::into_inner);
            members.retain(|other| other.strong_count() > 0);
            members.push(Arc::downgrade(pool));
        }
    }

    fn members(&self) -> Vec<Arc<Pool>> {
        let members = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        members.iter().filter_map(Weak::upgrade).collect()
    }
}

impl Pool {
    /// The source of such slabs, if they are made of pages.
    pub(super) fn pages_for(&self, class: Class) -> Option<&dyn Pages> {
        self.backend.pages().filter(|_| !class.is_cached() && !self.is_exact)
    }

    /// A slab, and the mask of the blocks in it that are now ours. `None` if the back end refuses
    /// one even after every device has given back its idle memory, which may be the same memory.
    pub(super) fn find_slab(
        &self,
        kind: MemoryKind,
        (class, layout): (Class, Layout),
        nodes: &mut NodeCache,
    ) -> Result<Option<(SlabRef, u64)>> {
        let attempt = |nodes: &mut NodeCache| {
            if let Some(found) = lock(&self.depot).take(kind, class) {
                return Ok(Some(found));
            }
            self.new_slab(kind, (class, layout), nodes)
        };
        if let Some(found) = attempt(nodes)? {
            return Ok(Some(found));
        }
        self.siblings.members().iter().for_each(|pool| pool.trim(nodes));
        host_heap::check()?;
        attempt(nodes)
    }

    fn new_slab(
        &self,
        kind: MemoryKind,
        (class, layout): (Class, Layout),
        nodes: &mut NodeCache,
    ) -> Result<Option<(SlabRef, u64)>> {
        if host_heap::check().is_err() {
            return Ok(None);
        }
        let mut base = self.pages_for(class).and_then(|_| self.reuse_pages(kind, class, nodes));
        if base.is_none() {
            let surplus = lock(&self.depot).surplus_before(layout.size());
            self.release(surplus, nodes);
            // This may be what starts the device.
            base = with_large_stack(|| match self.pages_for(class) {
                Some(pages) => pages.allocate(kind, layout.size()),
                None => self.backend.allocate(kind, layout),
            })?;
            lock(&self.depot).grow(base.map_or(0, |_| layout.size()));
        }
        let Some(base) = base else { return Ok(None) };
        let slab = SlabRef::new(base, (class, layout), kind);
        let inserted = self.slabs.insert(slab.record(), &nodes.pin(), &mut nodes.local);
        inserted.expect("a back end's allocations do not overlap");
        nodes.local.collect();
        Ok(Some((slab, all_blocks(class))))
    }

    /// Finds idle pages for a large block.
    fn reuse_pages(
        &self,
        kind: MemoryKind,
        class: Class,
        nodes: &mut NodeCache,
    ) -> Option<DeviceAddr> {
        let mut depot = lock(&self.depot);
        if let Some(base) = depot.take_pages(kind, class.size()) {
            return Some(base);
        }
        // Under the lock, so that other threads never find these bytes neither idle nor live.
        for slab in depot.take_large(kind) {
            let span = slab.record().span;
            self.forget(slab, nodes);
            depot.put_pages(kind, span.begin..span.end);
        }
        depot.take_pages(kind, class.size())
    }

    /// Drops the record of a slab that has left the depot whole. Its addresses can then be reused.
    fn forget(&self, slab: SlabRef, nodes: &mut NodeCache) {
        let guard = nodes.pin();
        self.slabs.remove(slab.record(), &guard, &mut nodes.local);
        // SAFETY: we have just unlinked it, and none of its blocks is out.
        unsafe { guard.defer(move || slab.release()) };
        drop(guard);
        crate::raw::reclaim::ticket();
    }

    #[cold]
    pub(super) fn release(&self, Surplus { slabs, pages }: Surplus, nodes: &mut NodeCache) {
        for slab in slabs {
            let it = slab.get();
            let (kind, base, shape) = (it.kind, it.base, (it.class, it.layout));
            self.forget(slab, nodes);
            nodes.local.collect();
            // SAFETY: that is the slab's memory, and all its blocks are free.
            unsafe { self.free_slab(kind, base, shape) };
        }
        for (kind, range) in pages {
            let source = self.backend.pages().expect("only it supplies pages");
            // SAFETY: they were idle, and have left the depot.
            unsafe { source.free(kind, DeviceAddr(range.start), range.len()) };
        }
    }

    /// # Safety
    /// The arguments are those of a slab that nothing uses any more.
    unsafe fn free_slab(
        &self,
        kind: MemoryKind,
        base: DeviceAddr,
        (class, layout): (Class, Layout),
    ) {
        // SAFETY: nothing uses it, and it goes back to where `new_slab` had it from.
        unsafe {
            match self.pages_for(class) {
                Some(pages) => pages.free(kind, base, layout.size()),
                None => self.backend.free(kind, base, layout),
            }
        }
    }

    fn empty_caches(&self) {
        lock(&self.depot).forget_caches();
        self.large.clear(|block| lock(&self.depot).put(block));
        for cache in self.caches.iter() {
            while let Ok(None) = cache.try_visit(|it| it.clear(|it| lock(&self.depot).put(it))) {
                thread::yield_now();
            }
        }
    }

    /// Returns all the memory that is not in use to the back end.
    pub fn trim(&self, nodes: &mut NodeCache) {
        let _alone = lock(&self.trimming);
        self.empty_caches();
        let surplus = lock(&self.depot).shrink_to(0);
        self.release(surplus, nodes);
    }

    /// Returns what has been idle since the last call, if there is much. Says whether there was.
    pub fn sweep(&self, nodes: &mut NodeCache) -> bool {
        let (_alone, would_wait) = (lock(&self.trimming), self.backend.would_free_wait());
        let mut depot = lock(&self.depot);
        if would_wait || !depot.needs_sweeping() {
            return depot.needs_sweeping();
        }
        let (surplus, are_caches_due) = (depot.sweep(), depot.are_caches_due());
        drop(depot);
        if are_caches_due {
            self.empty_caches();
        }
        let small = surplus.slabs.iter().map(SlabRef::get).filter(|slab| slab.class.is_cached());
        let is_heap_sparse = small.map(|slab| slab.layout.size()).sum::<usize>() > SLACK / 4;
        self.release(surplus, nodes);
        if is_heap_sparse {
            sweeper::trim_host_heap();
        }
        true
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let mut nodes = NodeCache::default();
        let surplus = lock(&self.depot).shrink_to(0);
        self.release(surplus, &mut nodes);
        for record in self.slabs.iter(&nodes.pin()) {
            // SAFETY: the device is going, so no command uses its memory and nothing will
            // look at a block again.
            unsafe {
                let slab = SlabRef::from_record(record);
                let it = slab.get();
                self.free_slab(it.kind, it.base, (it.class, it.layout));
                slab.release();
            }
        }
    }
}
