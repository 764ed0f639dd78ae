//! The fibres' stacks.
//!
//! A block may need 1,024 on each core. The usual kind has a protected page below it, and so takes
//! two of the 65,530 mappings that a process may have. These merge into one.

use std::ptr::null_mut;

use corosensei::stack::StackPointer;
use davit_engine::{Error, HostAddr, Result};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

/// The 512 KiB that CUDA lets a thread have, and room for the C library's frames.
const SIZE: usize = 576 << 10;
const PAGE: usize = 4096;
/// Makes pages fault without splitting their mapping. Linux has it from 6.13.
const MADV_GUARD_INSTALL: i32 = 102;

pub(super) struct Stack {
    low: HostAddr,
    /// Left unused at the top, so that the fibres' frames do not all compete for a few cache sets.
    stagger: usize,
}

impl Stack {
    /// `number` tells it from the others of its block.
    pub fn new(number: usize) -> Result<Self> {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the mapping is new, and the advice is about it alone.
        unsafe {
            let low = mmap_anonymous(null_mut(), SIZE, access, flags)
                .map_err(|error| Error::system("allocate a stack for a kernel's thread", error))?;
            let _ = madvise(low, SIZE, Advice::LinuxNoHugepage);
            libc::madvise(low, PAGE, MADV_GUARD_INSTALL);
            Ok(Self { low: HostAddr::of(low), stagger: number * 5 % 64 * 64 })
        }
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and its fibre has given it back.
        let _ = unsafe { munmap(self.low.as_ptr(), SIZE) };
    }
}

// SAFETY: the bounds are aligned and those of our mapping, whose lowest page is the guard. An older
// kernel has none, and then CUDA's limit on a thread's memory is the program's to keep.
unsafe impl corosensei::stack::Stack for Stack {
    fn base(&self) -> StackPointer {
        StackPointer::MIN.saturating_add(self.low.0 + SIZE - self.stagger - 1)
    }

    fn limit(&self) -> StackPointer {
        StackPointer::MIN.saturating_add(self.low.0 - 1)
    }
}
