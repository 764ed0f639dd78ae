//! Taking mappings, blocks and pins for one operation that may fail halfway.

use std::sync::Arc;

use crate::base::{DeviceAddr, HostAddr, HostRange, Item, MapFlags, MemoryKind, Operation, Result};
use crate::construct::Context;
use crate::device::Device;

/// Something that has to be given back to a device.
pub enum Resource {
    /// A reference to the mapping of this range, to be released with these flags. Nothing is copied.
    Mapping(HostRange, MapFlags),
    /// An allocation.
    Block(DeviceAddr),
    /// The pinned range that holds this address.
    Pin(HostAddr),
}

/// Undoes what it has done when it is dropped, unless it has been committed.
pub struct Transaction {
    device: Arc<Device>,
    /// What to give back in either case.
    on_failure: Vec<Resource>,
    on_commit: Vec<Resource>,
}

impl Transaction {
    /// One that has done nothing yet.
    pub fn new(device: &Arc<Device>) -> Self {
        Self { device: Arc::clone(device), on_failure: Vec::new(), on_commit: Vec::new() }
    }

    fn run(&self, operation: Operation, item: Item) -> Result<()> {
        let flags = item.flags - (MapFlags::TO | MapFlags::FROM);
        // SAFETY: the item is not copied, so its bytes are not touched.
        Context::with_construct(|construct, context| unsafe {
            construct.items.push(Item { flags, ..item });
            self.device.run(&operation, construct, context)
        })
    }

    /// Maps an item, without copying it.
    pub fn map(&mut self, item: Item) -> Result<()> {
        self.run(Operation::Enter, item)?;
        self.on_failure.push(Resource::Mapping(item.range, MapFlags::empty()));
        Ok(())
    }

    /// Keeps a range that is mapped from being unmapped until the end, and returns its device address.
    pub fn hold(&mut self, range: HostRange) -> Result<DeviceAddr> {
        self.run(Operation::Enter, Item::new(range, MapFlags::HOLD | MapFlags::PRESENT))?;
        self.on_failure.push(Resource::Mapping(range, MapFlags::HOLD));
        self.on_commit.push(Resource::Mapping(range, MapFlags::HOLD));
        Ok(self.device.translate(range.begin())?.unwrap_or_default())
    }

    /// Allocates device memory.
    pub fn allocate(&mut self, size: usize) -> Result<DeviceAddr> {
        let block = self.device.allocate(MemoryKind::Device, size)?;
        self.on_failure.push(Resource::Block(block));
        Ok(block)
    }

    /// Pins host memory.
    ///
    /// # Safety
    /// It stays valid until it is unpinned.
    pub unsafe fn pin(&mut self, range: HostRange) -> Result<()> {
        // SAFETY: the memory stays valid until it is unpinned.
        unsafe { self.device.pin_host(range)? };
        self.on_failure.push(Resource::Pin(range.begin()));
        Ok(())
    }

    /// Has the commit give back `resource`.
    ///
    /// # Safety
    /// If it is a block, only queued work uses it by then.
    pub unsafe fn release_on_commit(&mut self, resource: Resource) {
        self.on_commit.push(resource);
    }

    /// Keeps what it has mapped, allocated and pinned. Returns the first failure to give something back.
    pub fn commit(mut self) -> Result<()> {
        self.on_failure.clear();
        self.release_all(&self.on_commit)
    }

    fn release_all(&self, resources: &[Resource]) -> Result<()> {
        let release = |resource: &Resource| match *resource {
            Resource::Mapping(range, flags) => self.run(Operation::Exit, Item::new(range, flags)),
            // SAFETY: the operation that it was allocated for has failed, or the program is done with it.
            Resource::Block(block) => unsafe { self.device.free_after_queues(block) },
            Resource::Pin(host) => self.device.unpin_host(host),
        };
        resources.iter().map(release).fold(Ok(()), Result::and)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // The failure that brought us here is the one to report.
        let _ = self.release_all(&self.on_failure);
    }
}
