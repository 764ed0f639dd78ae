//! The memory of the table's nodes and entries.
//!
//! They are cut from chunks that grow into huge pages, since at a million mappings a look-up would
//! otherwise spend most of its time on TLB misses, and `malloc` doubles the size of an entry to
//! align it. Freed nodes are reused, but never given back to the system. Nothing here waits.

use std::alloc::{Layout, alloc, handle_alloc_error};
use std::ptr::{NonNull, null_mut, with_exposed_provenance_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::mm::{Advice, madvise};

use crate::sync::{AtomicPtr, Mutex};

pub(super) const LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

struct Free {
    next: *mut Free,
}

/// The nodes of one size.
#[derive(Default)]
pub struct Nodes {
    /// Anybody pushes. The holder of `stock` takes them all at once, so there is no ABA.
    returned: AtomicPtr<Free>,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    free: *mut Free,
    /// What is left of the latest chunk, and that chunk's size.
    rest: std::ops::Range<usize>,
    chunk: usize,
}

// SAFETY: the stock owns the memory that it points to.
unsafe impl Send for Stock {}

fn from_system(size: usize) -> NonNull<u8> {
    let layout = Layout::from_size_align(size, if size < HUGE_PAGE { LINE } else { HUGE_PAGE })
        .expect("the size is small");
    // SAFETY: the size is not zero.
    let block =
        NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout));
    if size >= HUGE_PAGE {
        // SAFETY: the range is ours, and the advice, if it is taken, changes no content.
        let _ = unsafe { madvise(block.as_ptr().cast(), size, Advice::LinuxHugepage) };
    }
    block
}

impl Nodes {
    const FIRST_CHUNK: usize = if cfg!(loom) { LINE } else { 32 << 10 };

    #[cfg(not(loom))]
    pub(super) const fn new() -> Self {
        let stock = Stock { free: null_mut(), rest: 0..0, chunk: 0 };
        Self { returned: AtomicPtr::new(null_mut()), stock: Mutex::new(stock) }
    }

    /// A place that nobody else has.
    ///
    /// # Safety
    /// `size` is a few whole cache lines, and the same in every call.
    pub unsafe fn allocate(&self, size: usize) -> NonNull<u8> {
        // Rather than wait for another thread, add one node to the supply.
        let Ok(mut stock) = self.stock.try_lock() else { return from_system(size) };
        if stock.free.is_null() && !self.returned.load(Relaxed).is_null() {
            // Acquire pairs with the push in `free`.
            stock.free = self.returned.swap(null_mut(), Acquire);
        }
        if let Some(place) = NonNull::new(stock.free) {
            // SAFETY: it is on the list, which is ours.
            stock.free = unsafe { place.as_ref() }.next;
            return place.cast();
        }
        if stock.rest.len() < size {
            stock.chunk = (4 * stock.chunk).clamp(Self::FIRST_CHUNK, HUGE_PAGE);
            let start = from_system(stock.chunk).as_ptr().expose_provenance();
            stock.rest = start..start + stock.chunk;
        }
        let place = with_exposed_provenance_mut(stock.rest.start);
        stock.rest.start += size;
        NonNull::new(place).expect("it lies in a chunk")
    }

    /// Takes back a place.
    ///
    /// # Safety
    /// It is from [`Self::allocate`], and is the caller's.
    pub unsafe fn free(&self, place: NonNull<u8>) {
        let place = place.cast::<Free>();
        let _ = self.returned.fetch_update(Release, Relaxed, |next| {
            // SAFETY: the caller's contract.
            unsafe { place.write(Free { next }) };
            Some(place.as_ptr())
        });
    }
}
