//! Allocating and freeing in a queue's order.
//!
//! A block that is freed on a queue stays in its inbox until the work before the free is done, and
//! then goes to the pool. Meanwhile it can serve an allocation on the same queue, whose work comes
//! later still.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Queue;
use super::inbox::Step;
use super::release::Release;
use crate::base::sync::lock;
use crate::base::{DeviceAddr, MemoryKind, Result};
use crate::construct::Context;
use crate::device::Device;
use crate::memory::{Block, BlockRequest};

/// A block serves requests down to this fraction of its size.
const MOST_OVERSIZE: usize = 4;

/// Which memory a block is in, its size, and the number of its free.
pub(super) type Key = ((usize, MemoryKind), usize, u64);

/// A block that the program has freed, and that queued work may still be using. It goes to the pool
/// when this is dropped.
pub(crate) struct Freed(Arc<Device>, Option<Block>);

impl Freed {
    /// Takes back what the program was lent at `addr`.
    pub fn new(device: &Arc<Device>, addr: DeviceAddr) -> Result<Self> {
        let block = Context::with(|it| device.reclaim(addr, None, &it.thread.cache.nodes))?;
        Ok(Self(Arc::clone(device), Some(block)))
    }

    pub fn block(&self) -> &Block {
        self.1.as_ref().expect("it has not been dropped")
    }
}

impl Drop for Freed {
    fn drop(&mut self) {
        if let Some(block) = self.1.take() {
            Context::with(|it| self.0.give_block(block, &mut it.thread.cache.nodes));
        }
    }
}

/// The blocks whose frees the queue has not come to.
#[derive(Default)]
pub(super) struct FreedBlocks {
    blocks: BTreeMap<Key, Freed>,
    frees: u64,
}

fn memory_of(device: &Device, kind: MemoryKind) -> (usize, MemoryKind) {
    (std::ptr::from_ref(device).addr(), kind)
}

impl FreedBlocks {
    /// The block of a free that the queue has come to, unless it has been used again.
    pub fn take(&mut self, key: Key) -> Option<Freed> {
        self.blocks.remove(&key)
    }
}

impl Queue {
    /// As [`Device::allocate`], for the work that is submitted here from now on, and for whatever is
    /// ordered after that. Earlier work of this queue may still be using the bytes.
    pub fn allocate(&self, device: &Device, kind: MemoryKind, size: usize) -> Result<DeviceAddr> {
        self.lend(device, kind, size, false)
    }

    /// The same, but as [`Device::allocate_tracked`].
    pub fn allocate_tracked(
        &self,
        device: &Device,
        kind: MemoryKind,
        size: usize,
    ) -> Result<DeviceAddr> {
        self.lend(device, kind, size, true)
    }

    fn lend(
        &self,
        device: &Device,
        kind: MemoryKind,
        len: usize,
        is_tracked: bool,
    ) -> Result<DeviceAddr> {
        let request = BlockRequest::for_program(kind, len, is_tracked);
        let lend_new = |capacity| {
            Context::with(|it| {
                device.lend(request, capacity, is_tracked, &mut it.thread.cache.nodes)
            })
        };
        // A checker has to see each block's life apart.
        if device.config.allocator_hook.is_some() || device.config.exact_blocks {
            return lend_new(len);
        }
        let (memory, size) = (memory_of(device, request.kind), device.pool.block_size_for(request));
        let largest = size.max(request.align).saturating_mul(MOST_OVERSIZE);
        let mut inbox = lock(&self.0.inbox);
        let blocks = &mut inbox.freed.blocks;
        let fitting = blocks.range((memory, size, 0)..=(memory, largest, u64::MAX));
        let is_aligned = |freed: &Freed| freed.block().addr.0.is_multiple_of(request.align);
        let key = fitting.take(8).find(|(_, freed)| is_aligned(freed)).map(|(&key, _)| key);
        let reused = key.and_then(|key| blocks.remove(&key));
        let has_outgrown = blocks.range((memory, size / 2, 0)..(memory, size, 0)).next().is_some();
        drop(inbox);
        if let Some(block) = reused.and_then(|mut freed| freed.1.take()) {
            // Queued work may still be using the block, so it keeps its birth.
            let addr = device.pool.start_in(&block, request);
            return Ok(device.lend_block(block, addr, request, is_tracked));
        }
        // Sizes that keep growing would each need a block. Pages cost nothing until they are touched.
        if has_outgrown
            && device.backend.pages().is_some()
            && let Ok(addr) = lend_new(len.saturating_mul(2))
        {
            return Ok(addr);
        }
        lend_new(len)
    }

    /// As [`Device::free`], once the work submitted here so far is done. Does not wait.
    ///
    /// # Safety
    /// Nothing uses the memory any more but that work, and what it waits for.
    pub unsafe fn free(&self, device: &Arc<Device>, addr: DeviceAddr) -> Result<()> {
        let mut freed = Some(Freed::new(device, addr)?);
        self.0.submit_with(|inbox| {
            if let Some(freed) = freed.take_if(|_| self.0.has_work(inbox)) {
                inbox.freed.frees += 1;
                let block = freed.block();
                let key = (memory_of(device, block.kind), block.size(), inbox.freed.frees);
                inbox.freed.blocks.insert(key, freed);
                inbox.push(Step::Release(Release::Block(key)));
            }
        });
        Ok(())
    }
}
