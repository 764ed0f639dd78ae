//! Allocating and freeing in a queue's order.
//!
//! A block that is freed on a queue stays in its inbox until the work before the free is done, and
//! then goes to the pool. Meanwhile it can serve an allocation on the same queue, whose work comes
//! later still.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::release::Release;
use super::{Queue, Step};
use crate::addr::DeviceAddr;
use crate::backend::MemoryKind;
use crate::device::{Device, Freed};
use crate::error::Result;
use crate::sync::lock;
use crate::tool::Wanted;

/// A block serves requests down to this fraction of its size.
const MOST_OVERSIZE: usize = 4;

/// Which memory a block is in, its size, and the number of its free.
pub(super) type Key = ((usize, MemoryKind), usize, u64);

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
        self.lend(device, Wanted::plain(kind, size), None)
    }

    /// The same, but as [`Device::allocate_tracked`].
    pub fn allocate_tracked(
        &self,
        device: &Device,
        kind: MemoryKind,
        size: usize,
    ) -> Result<DeviceAddr> {
        self.lend(device, Wanted::tracked(kind, size), Some(size.max(1)))
    }

    fn lend(&self, device: &Device, wanted: Wanted, tracked: Option<usize>) -> Result<DeviceAddr> {
        // A checker has to see each block's life apart.
        if device.config.warden.is_some() || device.config.exact_blocks {
            return device.lend(wanted, wanted.len, tracked);
        }
        let (memory, size) = (memory_of(device, wanted.kind), device.block_size_for(wanted));
        let largest = size.max(wanted.align).saturating_mul(MOST_OVERSIZE);
        let mut inbox = lock(&self.0.inbox);
        let blocks = &mut inbox.freed.blocks;
        let fitting = blocks.range((memory, size, 0)..=(memory, largest, u64::MAX));
        let is_aligned = |freed: &Freed| freed.block().addr.0.is_multiple_of(wanted.align);
        let key = fitting.take(8).find(|(_, freed)| is_aligned(freed)).map(|(&key, _)| key);
        let reused = key.and_then(|key| blocks.remove(&key));
        let has_outgrown = blocks.range((memory, size / 2, 0)..(memory, size, 0)).next().is_some();
        drop(inbox);
        if let Some(freed) = reused {
            return Ok(device.lend_again(freed, wanted, tracked));
        }
        // Sizes that keep growing would each need a block. Pages cost nothing until they are touched.
        if has_outgrown
            && device.backend.pages().is_some()
            && let Ok(addr) = device.lend(wanted, wanted.len.saturating_mul(2), tracked)
        {
            return Ok(addr);
        }
        device.lend(wanted, wanted.len, tracked)
    }

    /// As [`Device::free`], once the work submitted here so far is done. Does not wait.
    ///
    /// # Safety
    /// Nothing uses the memory any more but that work, and what it waits for.
    pub unsafe fn free(&self, device: &Arc<Device>, addr: DeviceAddr) -> Result<()> {
        let mut freed = Some(device.take_back(addr)?);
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
