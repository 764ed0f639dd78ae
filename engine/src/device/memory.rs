//! Taking blocks from a device's pool, or from the tool that intercepts its allocations.

use super::{Device, Reserved};
use crate::base::{DeviceAddr, MemoryKind, Result};
use crate::hal::Change;
use crate::memory::{Block, BlockRequest};
use crate::raw::NodeCache;

impl Device {
    /// A block for `request`, and where in it the data starts.
    #[inline(always)]
    pub(crate) fn take_block(
        &self,
        request: BlockRequest,
        nodes: &mut NodeCache,
    ) -> Result<(Block, DeviceAddr)> {
        if let Some(hook) = self.config.allocator_hook {
            let (Reserved(block), addr) = hook.place(&self.observer(), request)?;
            return Ok((block, addr));
        }
        let size = self.pool.block_size_for(request);
        let block = self.pool.allocate(request.kind, (size, request.align), nodes)?;
        let addr = self.pool.start_in(&block, request);
        Ok((block, addr))
    }

    /// Frees a block from [`Self::take_block`] whose last command is done.
    #[inline(always)]
    pub(crate) fn give_block(&self, block: Block, nodes: &mut NodeCache) {
        match self.config.allocator_hook {
            None => self.pool.free(block, nodes),
            Some(hook) => hook.retire(&self.observer(), Reserved(block)),
        }
    }

    /// Allocates memory for the program, in a block that has room for `capacity` bytes.
    #[inline(always)]
    pub(crate) fn lend(
        &self,
        request: BlockRequest,
        capacity: usize,
        is_tracked: bool,
        nodes: &mut NodeCache,
    ) -> Result<DeviceAddr> {
        let taken = self.take_block(BlockRequest { len: capacity, ..request }, nodes);
        let (block, addr) = taken.map_err(|error| error.on(self.number))?;
        // Otherwise all earlier work is done, so an older birth holds nothing up.
        if self.deferred.has_work() {
            block.set_birth(self.deferred.epoch());
        }
        Ok(self.lend_block(block, addr, request, is_tracked))
    }

    /// Hands the program the data at `addr` in `block`.
    #[inline]
    pub(crate) fn lend_block(
        &self,
        block: Block,
        addr: DeviceAddr,
        request: BlockRequest,
        is_tracked: bool,
    ) -> DeviceAddr {
        let offset = addr.0 - block.addr.0;
        block.lend(offset, is_tracked.then_some(request.len.max(1)));
        self.observer().note(|| Change::Allocate(addr, request.len, request.kind));
        addr
    }

    /// Takes back what the program was lent at `addr`, if that is of `kind`.
    #[inline(never)]
    pub(crate) fn reclaim(
        &self,
        addr: DeviceAddr,
        kind: Option<MemoryKind>,
        nodes: &NodeCache,
    ) -> Result<Block> {
        let block = self.pool.reclaim(addr, kind, nodes).map_err(|error| error.on(self.number))?;
        self.observer().note(|| Change::Free(addr));
        Ok(block)
    }
}
