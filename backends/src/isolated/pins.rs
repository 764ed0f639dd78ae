//! Pinned host memory. A child cannot be given part of a page, or a page that the host already has,
//! so kernels get a copy. Each side's changes reach the other before and after every launch.

use std::alloc::Layout;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use davit_engine::backend::PinnedRanges;
use davit_engine::{Cause, DeviceAddr, HostRange, MemoryKind, Result};

use super::space::{Area, Extent, PAGE};
use crate::host::at;
use crate::lock;

struct Pin {
    layout: Layout,
    block: DeviceAddr,
    /// It has the original's place in its page, and so its alignment.
    copy: Extent,
    /// Where the host sees that.
    window: usize,
    /// What both had when they were last reconciled.
    agreed: Vec<u8>,
}

#[derive(Default)]
pub struct Pins {
    all: Mutex<PinnedRanges<Pin>>,
    /// Written under the mutex. Whoever uses a pin has been ordered after that.
    has_any: AtomicBool,
}

impl Pin {
    /// Writes only bytes that the other side has changed, since either may be using the rest.
    ///
    /// # Safety
    /// The host's range is still valid.
    unsafe fn reconcile(&mut self, original: HostRange) {
        for (offset, agreed) in (0..).step_by(PAGE).zip(self.agreed.chunks_mut(PAGE)) {
            let [host, device] =
                [original.begin().0, self.window].map(|side| at::<u8>(side + offset));
            for (from, to) in [(device, host), (host, device)] {
                // SAFETY: the host's range is still valid, and the copy is as long.
                unsafe {
                    if libc::memcmp(from.cast(), agreed.as_ptr().cast(), agreed.len()) == 0 {
                        continue;
                    }
                    for (index, agreed) in agreed.iter_mut().enumerate() {
                        let byte = from.add(index).read_volatile();
                        if std::mem::replace(agreed, byte) != byte {
                            to.add(index).write_volatile(byte);
                        }
                    }
                }
            }
        }
    }
}

impl Pins {
    /// # Safety
    /// The memory stays valid until it is unpinned.
    pub unsafe fn pin(&self, host: HostRange, memory: &Area) -> Result<DeviceAddr> {
        let (skip, len) = (host.begin().0 % PAGE, host.len());
        let room = Layout::from_size_align(skip + len, PAGE).ok().and_then(|layout| {
            let block = memory.allocate(layout)?;
            Some((layout, block, memory.view(block.0 + skip, len)?))
        });
        let (layout, block, window) =
            room.ok_or(Cause::OutOfMemory { kind: MemoryKind::Device, bytes: len, item: None })?;
        let (copy, mut all) = (Extent { begin: block.0 + skip, len }, lock(&self.all));
        // SAFETY: the block is ours. The first launch brings the rest over.
        unsafe { at::<u8>(window).write_bytes(0, len) };
        all.insert(host, Pin { layout, block, copy, window, agreed: vec![0; len] });
        self.has_any.store(true, Relaxed);
        Ok(DeviceAddr(copy.begin))
    }

    pub fn unpin(&self, host: HostRange, memory: &Area) {
        let mut all = lock(&self.all);
        if let Some(pin) = all.remove(host) {
            // SAFETY: the program has finished with it.
            unsafe { memory.free(pin.block, pin.layout.size()) };
        }
        self.has_any.store(!all.is_empty(), Relaxed);
    }

    /// The host's own bytes, if these are in a copy.
    #[inline]
    pub fn original(&self, addr: usize, len: usize) -> Option<usize> {
        let mut all = self.has_any.load(Relaxed).then(|| lock(&self.all))?;
        let (host, pin) = all.iter_mut().find(|(_, pin)| pin.copy.holds(addr, len))?;
        Some(host.begin().0 + (addr - pin.copy.begin))
    }

    pub fn around(&self, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        let reconcile = || {
            if self.has_any.load(Relaxed) {
                // SAFETY: a pinned range stays valid until it is unpinned, which takes this lock.
                lock(&self.all).iter_mut().for_each(|(host, pin)| unsafe { pin.reconcile(*host) });
            }
        };
        reconcile();
        launch().map(|()| reconcile())
    }
}
