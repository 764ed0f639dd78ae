//! Going on when the host's heap is exhausted.
//!
//! Rust aborts when an allocation fails. So what the system refuses comes from a fixed reserve, and
//! the call that is under way can finish. From then on [`check`] refuses whatever would make the
//! runtime grow, until the system has memory again. Frees, waits and unmaps go on working. An
//! allocation whose size is the caller's choice has to be one that can fail.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use linked_list_allocator::Heap;

use crate::base::{Cause, Result};

/// Its pages cost nothing until they are used.
const RESERVE: usize = 16 << 20;
/// What the system has to grant for the heap to count as healthy again.
const PROBE: Layout = Layout::new::<[u8; RESERVE / 8]>();

struct Bytes(UnsafeCell<MaybeUninit<[u8; RESERVE]>>);

// SAFETY: only `HEAP` hands out the bytes, each to one owner.
unsafe impl Sync for Bytes {}

static BYTES: Bytes = Bytes(UnsafeCell::new(MaybeUninit::uninit()));
static HEAP: Mutex<Heap> = Mutex::new(Heap::empty());
static IS_LOW: AtomicBool = AtomicBool::new(false);

/// The system's allocator, and then the reserve. Make it the global allocator.
pub struct WithReserve;

fn reserve() -> MutexGuard<'static, Heap> {
    let mut heap = HEAP.lock().unwrap_or_else(PoisonError::into_inner);
    if heap.size() == 0 {
        // SAFETY: this happens once, and nothing else uses the bytes.
        unsafe { heap.init(BYTES.0.get().cast(), RESERVE) };
    }
    heap
}

#[cold]
fn from_reserve(layout: Layout) -> *mut u8 {
    IS_LOW.store(true, Relaxed);
    reserve().allocate_first_fit(layout).map_or(null_mut(), NonNull::as_ptr)
}

#[inline]
fn is_reserved(block: *mut u8) -> bool {
    block.addr().wrapping_sub(BYTES.0.get().addr()) < RESERVE
}

// SAFETY: each block is one allocator's, which its address tells, and goes back to that one.
unsafe impl GlobalAlloc for WithReserve {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout is one that a global allocator may be given.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() { from_reserve(layout) } else { block }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as for `alloc`, and a block from the reserve has that size.
        unsafe {
            let mut block = System.alloc_zeroed(layout);
            if block.is_null() {
                block = from_reserve(layout);
                if !block.is_null() {
                    block.write_bytes(0, layout.size());
                }
            }
            block
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block was allocated with that layout, so it is not null.
        unsafe {
            match is_reserved(block) {
                true => reserve().deallocate(NonNull::new_unchecked(block), layout),
                false => System.dealloc(block, layout),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the old block has that layout, and the new size is valid with its alignment.
        unsafe {
            let mut new =
                if is_reserved(old) { null_mut() } else { System.realloc(old, layout, size) };
            if new.is_null() {
                new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !new.is_null() {
                    new.copy_from_nonoverlapping(old, layout.size().min(size));
                    self.dealloc(old, layout);
                }
            }
            new
        }
    }
}

/// Fails while the host's heap is exhausted. Call it before anything that lasts is made.
#[inline]
pub fn check() -> Result<()> {
    if IS_LOW.load(Relaxed) { probe() } else { Ok(()) }
}

#[cold]
fn probe() -> Result<()> {
    // SAFETY: the size is not zero, and a block is freed as it was allocated.
    unsafe {
        let block = std::hint::black_box(System.alloc(PROBE));
        if block.is_null() {
            return Err(Cause::HostHeapExhausted.into());
        }
        System.dealloc(block, PROBE);
    }
    IS_LOW.store(false, Relaxed);
    Ok(())
}

/// A copy of `bytes`, which may be many.
pub fn copy_of(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes.len())?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}
