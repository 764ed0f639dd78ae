//! The device's memory, which is more of the host's, and the commands that move bytes in it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use davit_engine::command::Transfer;
use davit_engine::{Axis, DeviceAddr, HostAddr, Workers};
use rustix::mm::{Advice, madvise};

const HUGE_PAGE: usize = 2 << 20;
/// What one thread takes of a large copy at a time.
const PART: usize = 1 << 20;
/// A copy of this size would push itself out of the cache anyway.
const BEYOND_CACHE: usize = 32 << 20;

fn at<T>(addr: usize) -> *mut T {
    HostAddr(addr).as_ptr()
}

pub(super) fn allocate(layout: Layout) -> Option<DeviceAddr> {
    // SAFETY: the size is not zero.
    let block = ptr::NonNull::new(unsafe {
        System.alloc(Some(layout).filter(|layout| layout.size() > 0)?)
    })?;
    let addr = block.as_ptr().expose_provenance();
    let (first, end) = (addr.next_multiple_of(HUGE_PAGE), addr + layout.size());
    if first + HUGE_PAGE <= end {
        // SAFETY: the range is ours, and the advice, if it is taken, changes no content.
        let _ = unsafe {
            madvise(at(first), end / HUGE_PAGE * HUGE_PAGE - first, Advice::LinuxHugepage)
        };
    }
    Some(DeviceAddr(addr))
}

/// # Safety
/// The arguments are those of an allocation that nothing uses any more.
pub(super) unsafe fn free(addr: DeviceAddr, layout: Layout) {
    // SAFETY: the caller's contract.
    unsafe { System.dealloc(at(addr.0), layout) }
}

/// # Safety
/// Both ends are valid. They may overlap.
#[inline]
pub(super) unsafe fn copy(Transfer { to, from, len, .. }: Transfer) {
    // SAFETY: the caller's contract.
    unsafe { ptr::copy(at::<u8>(from), at(to), len) }
}

/// As [`copy`]. One core cannot fill the memory bus, so workers help with a large one.
///
/// # Safety
/// As for that.
#[inline(always)]
pub(super) unsafe fn copy_with_help(whole: Transfer, workers: &Workers) {
    let is_large = whole.len >= 8 * PART && whole.to.abs_diff(whole.from) >= whole.len;
    // SAFETY: the caller's contract.
    unsafe {
        if is_large { copy_in_parts(whole.to, whole.from, whole.len, workers) } else { copy(whole) }
    }
}

/// # Safety
/// Both ends are valid, and do not overlap.
#[inline(never)]
unsafe fn copy_in_parts(to: usize, from: usize, len: usize, workers: &Workers) {
    let helpers = (workers.placement().cores.count() as usize).min(8) - 1;
    workers.share(len.div_ceil(PART), helpers, &|part| {
        let (done, count) = (part * PART, PART.min(len - part * PART));
        // SAFETY: the caller's contract, and the parts do not overlap.
        unsafe {
            let copy = if len >= BEYOND_CACHE { stream } else { ptr::copy_nonoverlapping };
            copy(at(from + done), at(to + done), count);
        }
    });
}

/// Copies with non-temporal stores, which do not first read the lines that they replace.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
    let head = to.align_offset(64).min(len);
    let tail = len - (len - head) % 64;
    // SAFETY: the caller's contract; the stores are aligned, and fenced before we return.
    unsafe {
        to.copy_from_nonoverlapping(from, head);
        for line in (head..tail).step_by(64) {
            for at in [0, 16, 32, 48].map(|offset| line + offset) {
                _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
            }
        }
        _mm_sfence();
        to.add(tail).copy_from_nonoverlapping(from.add(tail), len - tail);
    }
}

/// # Safety
/// Both ends of every run are valid.
pub(super) unsafe fn copy_strided(first: Transfer, [outer, inner]: [Axis; 2]) {
    #[inline(always)]
    unsafe fn runs(first: Transfer, outer: Axis, inner: Axis) {
        for row in 0..outer.count {
            let (to, from) =
                (first.to + row * outer.to_stride, first.from + row * outer.from_stride);
            for step in 0..inner.count {
                let (to, from) = (to + step * inner.to_stride, from + step * inner.from_stride);
                // SAFETY: the caller's contract.
                unsafe { copy(Transfer { to, from, ..first }) };
            }
        }
    }
    // SAFETY: the caller's contract. A run of one scalar compiles to a load and a store.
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
/// The bytes are valid.
pub(super) unsafe fn fill(to: DeviceAddr, byte: u8, len: usize) {
    // SAFETY: the caller's contract.
    unsafe { ptr::write_bytes(at::<u8>(to.0), byte, len) }
}

/// # Safety
/// There is room for a pointer at `to`.
pub(super) unsafe fn store_pointer(to: DeviceAddr, value: DeviceAddr) {
    let to = at::<usize>(to.0);
    // SAFETY: the caller's contract. Two constructs may store the same value at once.
    unsafe {
        if to.is_aligned() {
            AtomicUsize::from_ptr(to).store(value.0, Relaxed)
        } else {
            to.write_unaligned(value.0)
        }
    }
}
