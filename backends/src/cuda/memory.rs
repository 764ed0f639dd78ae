//! The driver's allocations. The engine pools those that the program gets.

use std::alloc::Layout;
use std::sync::Arc;

use cudarc::driver::sys::{
    CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUmemAttach_flags, CUresult,
};
use davit_engine::{Cause, MemoryKind, Result};

use super::gpu::Gpu;

/// The alignment that the driver promises.
pub(super) const ALIGNMENT: usize = 256;
/// The driver rounds an allocation of more than half of this up to a multiple, and aligns it so.
pub(super) const GRAIN: usize = 2 << 20;

/// Freed when dropped. Its owner first waits for the commands that use it.
pub(super) struct Allocation {
    gpu: Arc<Gpu>,
    kind: MemoryKind,
    base: usize,
    len: usize,
    /// The first address with the alignment that was asked for.
    pub addr: usize,
}

impl Allocation {
    /// `None` if there is no memory left.
    pub fn new(gpu: &Arc<Gpu>, kind: MemoryKind, layout: Layout) -> Result<Option<Self>> {
        // Padding could cost a whole grain, and is seldom needed there.
        if layout.size() > GRAIN / 2 {
            let exact = Self::of_len(gpu, kind, layout.size(), 1)?;
            if exact.as_ref().is_none_or(|it| it.addr.is_multiple_of(layout.align())) {
                return Ok(exact);
            }
        }
        let len = layout.size() + layout.align().saturating_sub(ALIGNMENT);
        Self::of_len(gpu, kind, len, layout.align())
    }

    fn of_len(gpu: &Arc<Gpu>, kind: MemoryKind, len: usize, align: usize) -> Result<Option<Self>> {
        let (driver, mut base) = (gpu.enter()?, 0);
        // SAFETY: the context is current.
        let reply = unsafe {
            match kind {
                MemoryKind::Device => driver.cuMemAlloc(&mut base, len),
                MemoryKind::Host => driver.cuMemHostAlloc(
                    &mut base,
                    len,
                    CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP,
                ),
                MemoryKind::Shared => driver.cuMemAllocManaged(
                    &mut base,
                    len,
                    CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32,
                ),
            }
        };
        if !gpu.check_unless(reply, CUresult::CUDA_ERROR_OUT_OF_MEMORY)? {
            return Ok(None);
        }
        if kind != MemoryKind::Device {
            super::pinned::allocated(base, len);
        }
        Ok(Some(Self { gpu: Arc::clone(gpu), kind, base, len, addr: base.next_multiple_of(align) }))
    }

    /// Memory for the back end's own use.
    pub fn of_bytes(gpu: &Arc<Gpu>, kind: MemoryKind, bytes: usize) -> Result<Self> {
        let allocation = Self::of_len(gpu, kind, bytes, 1)?;
        allocation.ok_or_else(|| Cause::OutOfMemory { kind, bytes, item: None }.into())
    }

    pub fn len(&self) -> usize {
        self.len
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.kind != MemoryKind::Device {
            super::pinned::freed(self.base, self.len);
        }
        // SAFETY: it is ours, and no command uses it.
        self.gpu.release(|driver| unsafe {
            match self.kind {
                MemoryKind::Host => driver.cuMemFreeHost(self.base),
                MemoryKind::Device | MemoryKind::Shared => driver.cuMemFree(self.base),
            }
        });
    }
}
