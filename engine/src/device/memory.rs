//! Memory that the program manages itself.

use std::sync::Arc;

use super::Device;
use crate::addr::{DeviceAddr, HostAddr, HostRange};
use crate::backend::MemoryKind;
use crate::context::Context;
use crate::error::Result;
use crate::pool::{Block, Found};
use crate::tool::{Change, Wanted};

impl Device {
    /// Allocates `size` bytes, aligned to at least 64.
    #[inline(always)]
    pub fn allocate(&self, kind: MemoryKind, size: usize) -> Result<DeviceAddr> {
        if self.is_watched() || self.staggers(size, 64) || !self.busy.is_empty() {
            return self.lend(Wanted::plain(kind, size), size, None);
        }
        Context::with(
            #[inline(always)]
            |Context { heap, caches, .. }| {
                let block = self.pool.allocate(kind, (size, 1), caches, heap);
                Ok(block.map_err(|error| error.on(self.number))?.lend(0, None))
            },
        )
    }

    /// As [`Self::allocate`], but aligned to 256 bytes. [`Self::block_at`] knows the exact size,
    /// and has no room in the block once it is freed.
    pub fn allocate_tracked(&self, kind: MemoryKind, size: usize) -> Result<DeviceAddr> {
        self.lend(Wanted::tracked(kind, size), size, Some(size.max(1)))
    }

    /// Gives the program `wanted`, in a block that has room for `capacity` bytes.
    #[inline(never)]
    pub(crate) fn lend(
        &self,
        wanted: Wanted,
        capacity: usize,
        tracked_size: Option<usize>,
    ) -> Result<DeviceAddr> {
        let roomy = Wanted { len: capacity, ..wanted };
        let taken = Context::with(|it| self.take_block(roomy, &mut it.caches, &mut it.heap));
        let (block, addr) = taken.map_err(|error| error.on(self.number))?;
        // Otherwise all earlier work is done, so an older birth holds nothing up.
        if !self.busy.is_empty() {
            block.set_birth(self.busy.epoch());
        }
        Ok(self.hand_over((block, addr), wanted, tracked_size))
    }

    /// The same, in a block that queued work may still be using. So it keeps its birth.
    pub(crate) fn lend_again(
        &self,
        mut freed: Freed,
        wanted: Wanted,
        tracked_size: Option<usize>,
    ) -> DeviceAddr {
        let block = freed.1.take().expect("it has not been dropped");
        let addr = self.start_in(&block, wanted);
        self.hand_over((block, addr), wanted, tracked_size)
    }

    fn hand_over(
        &self,
        (block, addr): (Block, DeviceAddr),
        wanted: Wanted,
        tracked_size: Option<usize>,
    ) -> DeviceAddr {
        let offset = addr.0 - block.addr.0;
        block.lend(offset, tracked_size);
        self.note(|| Change::Allocate(addr, wanted.len, wanted.kind));
        addr
    }

    /// Ends the program's loan of `addr`. The block goes to the pool when the result is dropped.
    pub(crate) fn take_back(self: &Arc<Self>, addr: DeviceAddr) -> Result<Freed> {
        Ok(Freed(Arc::clone(self), Some(self.reclaim(addr, None)?)))
    }

    /// Takes back what [`Self::lend`] gave.
    #[inline(never)]
    fn reclaim(&self, addr: DeviceAddr, kind: Option<MemoryKind>) -> Result<Block> {
        let block = Context::with(|context| self.pool.reclaim(addr, kind, &context.heap));
        block.map_err(|error| error.on(self.number)).inspect(|_| self.note(|| Change::Free(addr)))
    }

    #[inline(never)]
    fn give_back(&self, block: Block) {
        Context::with(|Context { heap, caches, .. }| self.give_block(block, caches, heap));
    }

    /// The blocks from [`Self::allocate_tracked`] that have not been freed.
    pub fn tracked_blocks(&self) -> Vec<DeviceAddr> {
        Context::with(|context| self.pool.tracked(&context.heap))
    }

    /// Frees what [`Self::allocate`] returned, of any kind unless one is given. Any other
    /// address is an error.
    ///
    /// # Safety
    /// Nothing uses the memory any more.
    #[inline(always)]
    pub unsafe fn free(&self, addr: DeviceAddr, kind: Option<MemoryKind>) -> Result<()> {
        if self.is_watched() {
            return self.reclaim(addr, kind).map(|block| self.give_back(block));
        }
        Context::with(
            #[inline(always)]
            |Context { heap, caches, .. }| self.pool.free_lent(addr, kind, caches, heap),
        )
        .map_err(|error| error.on(self.number))
    }

    /// As [`Self::free`], but the memory is not reused until the work that has been submitted to
    /// any queue since its allocation is done. Does not wait.
    ///
    /// # Safety
    /// Nothing but that work uses the memory any more.
    #[inline]
    pub unsafe fn free_after_queues(self: &Arc<Self>, addr: DeviceAddr) -> Result<()> {
        if self.busy.is_empty() {
            // SAFETY: the caller's contract, and there is no such work.
            return unsafe { self.free(addr, None) };
        }
        let freed = self.take_back(addr)?;
        self.busy.drop_after_work(freed.block().birth(), freed);
        Ok(())
    }

    /// The bytes from `addr` to the end of its block, if it lies in this device's pool.
    #[inline]
    pub fn room_at(&self, addr: DeviceAddr) -> Option<usize> {
        self.block_at(addr).map(|block| block.room)
    }

    /// The block of this device's pool that holds `addr`.
    #[inline]
    pub fn block_at(&self, addr: DeviceAddr) -> Option<Found> {
        Context::with(|context| self.pool.find(addr, &context.heap))
    }

    /// Bytes that the pool has taken from the device, whether in use or cached.
    pub fn reserved_bytes(&self) -> usize {
        self.pool.reserved()
    }

    /// Gives cached memory back to the device.
    pub fn trim(&self) {
        let before = self.pool.reserved();
        Context::with(|context| self.pool.trim(&mut context.heap));
        if crate::reclaim::trim_nodes() || self.pool.reserved() < before {
            crate::sweeper::trim_host_heap();
        }
    }

    /// Keeps a range of host memory where the device can reach it directly, until
    /// [`Self::unpin_host`]. Returns the address that the device knows it by. Pinning inside a
    /// pinned range nests.
    ///
    /// # Safety
    /// The memory stays valid until then.
    pub unsafe fn pin_host(&self, range: HostRange) -> Result<DeviceAddr> {
        // SAFETY: the caller's contract.
        unsafe { self.pins.pin(range, &*self.backend) }.map_err(|error| error.on(self.number))
    }

    /// The first pinned range that overlaps `range`, and the address that the device knows it by.
    pub fn pinned_in(&self, range: HostRange) -> Option<(HostRange, DeviceAddr)> {
        self.pins.find(range)
    }

    /// Undoes one [`Self::pin_host`] of the range that holds `addr`.
    pub fn unpin_host(&self, addr: HostAddr) -> Result<()> {
        self.pins.unpin(addr, &*self.backend).map_err(|error| error.on(self.number))
    }
}

/// A block that the program has freed, and that queued work may still be using.
pub(crate) struct Freed(Arc<Device>, Option<Block>);

impl Freed {
    pub fn block(&self) -> &Block {
        self.1.as_ref().expect("it has not been dropped")
    }
}

impl Drop for Freed {
    fn drop(&mut self) {
        if let Some(block) = self.1.take() {
            self.0.give_back(block);
        }
    }
}
