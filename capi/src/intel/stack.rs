//! Device memory that lasts as long as one of the host's stack frames.

use std::cell::RefCell;
use std::sync::Arc;

use davit_engine::{Device, DeviceAddr, Error, MemoryKind, Place, Result};

/// Memory that is freed with this.
pub struct Block {
    device: &'static Arc<Device>,
    pub addr: DeviceAddr,
    pub size: usize,
}

/// The frame that an offload is made from.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Frame {
    pub address: usize,
    pub function: i32,
}

thread_local!(static BUFFERS: RefCell<Vec<(Frame, Arc<Block>)>> = const { RefCell::new(Vec::new()) });

impl Block {
    pub fn new(device: &'static Arc<Device>, kind: MemoryKind, size: usize) -> Result<Self> {
        Ok(Self { device, addr: device.allocate(kind, size)?, size })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the offloads that use it hold it.
        let _ = unsafe { self.device.free(self.addr, None) };
    }
}

impl Frame {
    /// Lets go of the buffers of the frames that must have returned, and finds this one's. If a
    /// `size` is given and it has none, it gets one.
    pub fn buffer(
        self,
        device: &'static Arc<Device>,
        size: Option<usize>,
    ) -> Result<Option<Arc<Block>>> {
        let find = |buffers: &RefCell<Vec<(Self, Arc<Block>)>>| {
            let mut buffers = buffers.borrow_mut();
            buffers.retain(|(frame, _)| frame.address > self.address || *frame == self);
            let own =
                buffers.iter().find(|(frame, it)| *frame == self && Arc::ptr_eq(it.device, device));
            let (None, Some(size)) = (own, size) else {
                return Ok(own.map(|(_, it)| Arc::clone(it)));
            };
            let block = Arc::new(Block::new(device, MemoryKind::Device, size)?);
            // SAFETY: it is new.
            unsafe { Place::Device(device, block.addr).fill(0, size)? };
            buffers.push((self, Arc::clone(&block)));
            Ok(Some(block))
        };
        match self.address {
            0 if size.is_some() => Err(Error::invalid("stack data needs the address of its frame")),
            0 => Ok(None),
            _ => BUFFERS.try_with(find).unwrap_or(Ok(None)),
        }
    }
}
