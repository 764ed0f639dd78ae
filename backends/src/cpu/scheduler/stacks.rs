//! Stacks for kernels' threads.
//!
//! A team may need thousands on each core. The usual kind has a protected page below it, and so takes
//! two of the 65,530 mappings that a process may have. These merge into one.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::Mutex;

use corosensei::stack::StackPointer;
use davit_engine::backend::stack;
use davit_engine::{Error, HostAddr, Result};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use crate::lock;

const PAGE: usize = 4096;
/// For the C library's frames, a signal's, and the scheduler's own.
const MARGIN: usize = 64 << 10;
/// What libomp's threads usually have.
const USUAL_FIBRE: usize = 8 << 20;
/// Makes pages fault without splitting their mapping. Linux has it from 6.13.
const MADV_GUARD_INSTALL: i32 = 102;

pub struct Stack {
    low: HostAddr,
    len: usize,
    /// Left unused at the top, so that the fibres' frames do not all compete for a few cache sets.
    stagger: usize,
}

/// How much stack a device's kernels get.
#[derive(Clone, Copy, Debug)]
pub struct StackSizes {
    /// For a kernel's first thread on a core.
    first: usize,
    /// A caller that has this much left runs the kernel on its own stack.
    enough: usize,
    fibre: usize,
}

/// A device's idle stacks, in the bundles in which threads have used them.
pub(super) struct StackPool {
    sizes: StackSizes,
    bundles: Mutex<Vec<Vec<Stack>>>,
}

impl StackSizes {
    /// `asked` is `OMP_STACKSIZE`, and `usual` the size of the device's system threads without that.
    pub fn new(asked: Option<usize>, usual: usize) -> Self {
        match asked {
            Some(size) => Self { first: size.max(usual), enough: size.max(usual / 2), fibre: size },
            None => Self { first: usual, enough: usual / 2, fibre: USUAL_FIBRE },
        }
    }

    pub(super) fn for_worker(self) -> usize {
        self.first.max(self.enough.saturating_add(16 * MARGIN))
    }
}

impl Stack {
    /// One with room for `size` bytes of a kernel's. `number` tells it from the others of its team.
    pub fn new(size: usize, number: usize) -> Result<Self> {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // An odd number of pages spreads neighbours over the sets of the TLB.
        let len = ((size.saturating_add(MARGIN) / PAGE) | 1) * PAGE;
        // SAFETY: the mapping is new, and the advice is about it alone.
        unsafe {
            let low = mmap_anonymous(null_mut(), len, access, flags).map_err(|error| {
                let problem = format_args!("{error}. It takes {} KiB of addresses", len >> 10);
                Error::system("allocate a stack for a kernel's thread", problem)
            })?;
            let _ = madvise(low, len, Advice::LinuxNoHugepage);
            libc::madvise(low, PAGE, MADV_GUARD_INSTALL);
            Ok(Self { low: HostAddr::of(low), len, stagger: number * 5 % 64 * 64 })
        }
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and its fibre has given it back.
        let _ = unsafe { munmap(self.low.as_ptr(), self.len) };
    }
}

// SAFETY: the bounds are aligned and those of our mapping, whose lowest page is the guard. An older
// kernel has none, and then the limit on a thread's stack is the program's to keep.
unsafe impl corosensei::stack::Stack for Stack {
    fn base(&self) -> StackPointer {
        StackPointer::MIN.saturating_add(self.low.0 + self.len - self.stagger - 1)
    }

    fn limit(&self) -> StackPointer {
        StackPointer::MIN.saturating_add(self.low.0 - 1)
    }
}

impl StackPool {
    pub fn new(sizes: StackSizes) -> Self {
        Self { sizes, bundles: Mutex::default() }
    }

    /// A stack for a fibre: from the thread's `bundle`, which is refilled if it is empty.
    pub fn take(&self, bundle: &mut Vec<Stack>) -> Result<Stack> {
        thread_local!(static MADE: Cell<usize> = const { Cell::new(0) });
        if bundle.is_empty()
            && let Some(idle) = lock(&self.bundles).pop()
        {
            *bundle = idle;
        }
        bundle.pop().map_or_else(|| Stack::new(self.sizes.fibre, MADE.replace(MADE.get() + 1)), Ok)
    }

    pub fn give_back(&self, bundle: Vec<Stack>) {
        lock(&self.bundles).push(bundle);
    }

    pub fn trim(&self) {
        drop(std::mem::take(&mut *lock(&self.bundles)));
    }

    #[inline]
    pub fn on_ample_stack(&self, kernel: impl FnOnce() -> Result<()>) -> Result<()> {
        match stack::remaining() {
            Some(left) if left >= self.sizes.enough => kernel(),
            _ => {
                let mut kernel = Some(kernel);
                self.on_new_stack(&mut || kernel.take().map_or(Ok(()), |kernel| kernel()))
            }
        }
    }

    #[inline(never)]
    fn on_new_stack(&self, kernel: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        thread_local!(static SPARE: Cell<Option<Stack>> = const { Cell::new(None) });
        let spare =
            SPARE.try_with(Cell::take).ok().flatten().filter(|it| it.len > self.sizes.first);
        let mut stack = spare.map_or_else(|| Stack::new(self.sizes.first, 0), Ok)?;
        let result = corosensei::on_stack(&mut stack, kernel);
        let _ = SPARE.try_with(|spare| spare.set(Some(stack)));
        result
    }
}
