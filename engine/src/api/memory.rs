//! Memory that the program allocates or pins by itself.

use std::sync::Arc;

use bytemuck::Pod;

use crate::base::{DeviceAddr, HostAddr, HostRange, MemoryKind, Result, sweeper};
use crate::construct::Context;
use crate::device::Device;
use crate::memory::{BlockInfo, BlockRequest};
use crate::queue::Freed;
use crate::raw::NodeCache;
#[cfg(feature = "interfaces")]
use crate::{
    base::{Batch, Command, MapFlags, Route, Transfer},
    device::Reserved,
};

/// Host memory that a device can reach directly while [`Device::with_pinned`] runs.
pub struct Pinned<'a, T> {
    /// The memory.
    pub values: &'a mut [T],
    /// The address that the device knows it by.
    pub addr: DeviceAddr,
}

#[inline(always)]
fn with_nodes<R>(body: impl FnOnce(&mut NodeCache) -> R) -> R {
    Context::with(
        #[inline(always)]
        |context| body(&mut context.thread.cache.nodes),
    )
}

impl Device {
    /// Allocates `size` bytes, aligned to at least 64.
    #[inline(always)]
    pub fn allocate(&self, kind: MemoryKind, size: usize) -> Result<DeviceAddr> {
        with_nodes(
            #[inline(always)]
            |nodes| self.lend(BlockRequest::for_program(kind, size, false), size, false, nodes),
        )
    }

    /// As [`Self::allocate`], but aligned to 256 bytes. [`Self::block_at`] knows the exact size,
    /// and has no room in the block once it is freed.
    pub fn allocate_tracked(&self, kind: MemoryKind, size: usize) -> Result<DeviceAddr> {
        with_nodes(|nodes| {
            self.lend(BlockRequest::for_program(kind, size, true), size, true, nodes)
        })
    }

    /// The blocks from [`Self::allocate_tracked`] that have not been freed.
    pub fn tracked_blocks(&self) -> Vec<DeviceAddr> {
        with_nodes(|nodes| self.pool.tracked(nodes))
    }

    /// Frees what [`Self::allocate`] returned, of any kind unless one is given. Any other
    /// address is an error.
    ///
    /// # Safety
    /// Nothing uses the memory any more.
    #[inline(always)]
    pub unsafe fn free(&self, addr: DeviceAddr, kind: Option<MemoryKind>) -> Result<()> {
        with_nodes(
            #[inline(always)]
            |nodes| {
                if self.has_tools() {
                    return self
                        .reclaim(addr, kind, nodes)
                        .map(|block| self.give_block(block, nodes));
                }
                self.pool.free_lent(addr, kind, nodes).map_err(|error| error.on(self.number()))
            },
        )
    }

    /// As [`Self::free`], but the memory is not reused until the work that has been submitted to
    /// any queue since its allocation is done. Does not wait.
    ///
    /// # Safety
    /// Nothing but that work uses the memory any more.
    #[inline]
    pub unsafe fn free_after_queues(self: &Arc<Self>, addr: DeviceAddr) -> Result<()> {
        if !self.deferred.has_work() {
            // SAFETY: only queued work could be using the memory, and there is none.
            return unsafe { self.free(addr, None) };
        }
        let freed = Freed::new(self, addr)?;
        self.deferred.drop_after_work(freed.block().birth(), freed);
        Ok(())
    }

    /// The block of this device's pool that holds `addr`.
    #[inline]
    pub fn block_at(&self, addr: DeviceAddr) -> Option<BlockInfo> {
        with_nodes(|nodes| self.pool.find(addr, nodes))
    }

    /// Bytes that the pool has taken from the device, whether in use or cached.
    pub fn reserved_bytes(&self) -> usize {
        self.pool.reserved()
    }

    /// Gives cached memory back to the device.
    pub fn trim(&self) {
        let before = self.pool.reserved();
        with_nodes(|nodes| self.pool.trim(nodes));
        if crate::raw::reclaim::trim_nodes() || self.pool.reserved() < before {
            sweeper::trim_host_heap();
        }
    }

    /// Keeps a range of host memory where the device can reach it directly, until
    /// [`Self::unpin_host`]. Returns the address that the device knows it by. Pinning inside a
    /// pinned range nests.
    ///
    /// # Safety
    /// The memory stays valid until then.
    pub unsafe fn pin_host(&self, range: HostRange) -> Result<DeviceAddr> {
        // SAFETY: the memory stays valid until it is unpinned.
        unsafe { self.pins.pin(range, &*self.backend) }.map_err(|error| error.on(self.number()))
    }

    /// The first pinned range that overlaps `range`, and the address that the device knows it by.
    pub fn pinned_in(&self, range: HostRange) -> Option<(HostRange, DeviceAddr)> {
        self.pins.find(range)
    }

    /// Undoes one [`Self::pin_host`] of the range that holds `addr`.
    pub fn unpin_host(&self, addr: HostAddr) -> Result<()> {
        self.pins.unpin(addr, &*self.backend).map_err(|error| error.on(self.number()))
    }

    /// Pins `values` for the duration of `body`.
    pub fn with_pinned<T: Pod, R>(
        &self,
        values: &mut [T],
        body: impl FnOnce(Pinned<'_, T>) -> R,
    ) -> Result<R> {
        let range = HostRange::of(values);
        // SAFETY: the memory is borrowed until it is unpinned, even if `body` panics.
        let addr = unsafe { self.pin_host(range)? };
        scopeguard::defer! { _ = self.unpin_host(range.begin()) }
        Ok(body(Pinned { values, addr }))
    }
}

/// For an [`AllocatorHook`](crate::device::AllocatorHook). No tool is told of these calls.
#[cfg(feature = "interfaces")]
impl Device {
    /// Takes a block from the pool. `align` is a power of two up to a page.
    pub fn reserve(&self, kind: MemoryKind, len: usize, align: usize) -> Result<Reserved> {
        MapFlags::empty().aligned(align)?;
        with_nodes(|nodes| self.pool.allocate(kind, (len, align.max(1)), nodes)).map(Reserved)
    }

    /// Gives it back.
    ///
    /// # Safety
    /// It is this device's, and nothing uses it any more.
    pub unsafe fn unreserve(&self, block: Reserved) {
        with_nodes(|nodes| self.pool.free(block.0, nodes));
    }

    /// Copies between the host and the device. The statistics do not count it.
    ///
    /// # Safety
    /// Both ends are valid.
    pub unsafe fn copy_unseen(
        &self,
        route: Route,
        to: usize,
        from: usize,
        len: usize,
    ) -> Result<()> {
        let commands = vec![Command::Copy(Transfer { route, to, from, len })];
        let batch = Batch { commands, values: Vec::new() };
        // SAFETY: both ends are valid until we return, and the call waits for the copy.
        unsafe { self.backend.submit(&batch, &self.threads.own().backend) }
    }
}
