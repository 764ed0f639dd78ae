//! The device's memory, which is more of the host's, and the commands that move bytes in it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use davit_engine::backend::{Command, Pages, Transfer, Workers};
use davit_engine::{Axis, DeviceAddr, MemoryKind, Result};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use crate::host::{at, copy, copy_with_help};

const HUGE_PAGE: usize = 2 << 20;

pub(super) fn allocate(layout: Layout) -> Option<DeviceAddr> {
    // SAFETY: the size is not zero.
    let block = ptr::NonNull::new(unsafe {
        System.alloc(Some(layout).filter(|layout| layout.size() > 0)?)
    })?;
    Some(DeviceAddr(block.as_ptr().expose_provenance()))
}

/// # Safety
/// The arguments are those of an allocation that nothing uses any more.
pub(super) unsafe fn free(addr: DeviceAddr, layout: Layout) {
    // SAFETY: `allocate` had it from the system's allocator with this layout, and nothing uses it.
    unsafe { System.dealloc(at(addr.0), layout) }
}

/// Pages straight from the system.
pub(super) struct SystemPages;

// SAFETY: each mapping is new, and neighbouring ones are one range of ordinary memory.
unsafe impl Pages for SystemPages {
    fn allocate(&self, _: MemoryKind, bytes: usize) -> Result<Option<DeviceAddr>> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping replaces nothing, and the advice changes no content.
        unsafe {
            let pages = mmap_anonymous(ptr::null_mut(), bytes, access, MapFlags::PRIVATE).ok();
            if let Some(pages) = pages.filter(|_| bytes >= HUGE_PAGE) {
                let _ = madvise(pages, bytes, Advice::LinuxHugepage);
            }
            Ok(pages.map(|pages| DeviceAddr(pages.expose_provenance())))
        }
    }

    unsafe fn free(&self, _: MemoryKind, addr: DeviceAddr, bytes: usize) {
        let pages = at(addr.0);
        // SAFETY: they are ours and unused. A process with too many mappings cannot split another,
        // and then only the addresses stay.
        let _ = unsafe {
            munmap(pages, bytes).or_else(|_| madvise(pages, bytes, Advice::LinuxDontNeed))
        };
    }
}

/// Does a command that is not a launch.
///
/// # Safety
/// The memory that it names is valid, and this process's.
#[inline]
pub(crate) unsafe fn apply(command: &Command, workers: &Workers) {
    // SAFETY: the memory that the command names is valid, and in this process.
    unsafe {
        match *command {
            Command::Copy(transfer) => copy_with_help(transfer, workers),
            Command::CopyStrided(transfer, axes) => copy_strided(transfer, axes),
            Command::Fill { to, len, byte } => ptr::write_bytes(at::<u8>(to.0), byte, len),
            Command::Attach { to, value } => store_pointer(to, value),
            Command::Launch { .. } => unreachable!("a launch moves no bytes"),
            Command::FillRows { .. } => unreachable!("the device has no streams"),
        }
    }
}

/// # Safety
/// Both ends of every run are valid.
unsafe fn copy_strided(first: Transfer, [outer, inner]: [Axis; 2]) {
    #[inline]
    unsafe fn runs(first: Transfer, outer: Axis, inner: Axis) {
        for row in 0..outer.count {
            let (to, from) =
                (first.to + row * outer.to_stride, first.from + row * outer.from_stride);
            for step in 0..inner.count {
                let (to, from) = (to + step * inner.to_stride, from + step * inner.from_stride);
                // SAFETY: each run lies within the strided copy, whose ends are valid.
                unsafe { copy(Transfer { to, from, ..first }) };
            }
        }
    }
    // SAFETY: each run lies within the strided copy, whose ends are valid. A run of one scalar
    // compiles to a load and a store.
    unsafe {
        match first.len {
            4 => runs(Transfer { len: 4, ..first }, outer, inner),
            8 => runs(Transfer { len: 8, ..first }, outer, inner),
            16 => runs(Transfer { len: 16, ..first }, outer, inner),
            _ => runs(first, outer, inner),
        }
    }
}

/// # Safety
/// There is room for a pointer at `to`.
unsafe fn store_pointer(to: DeviceAddr, value: DeviceAddr) {
    let to = at::<usize>(to.0);
    // SAFETY: there is room for a pointer at `to`. Two constructs may store the same value at once.
    unsafe {
        if to.is_aligned() {
            AtomicUsize::from_ptr(to).store(value.0, Relaxed)
        } else {
            to.write_unaligned(value.0)
        }
    }
}
