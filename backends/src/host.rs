//! What every kind of device uses of the host: its cores, and copies within its memory.

use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
use std::ptr;

use davit_engine::HostAddr;
use davit_engine::backend::{Placement, Transfer, Workers};
use rustix::process::{Resource, getrlimit};
use rustix::thread::CpuSet;

pub(crate) use crate::affinity::cores;

/// What one thread takes of a large copy at a time.
const PART: usize = 1 << 20;
/// The smallest copy that workers help with.
const LARGE: usize = 8 * PART;
/// A copy of this size would push itself out of the cache anyway.
const BEYOND_CACHE: usize = 32 << 20;

/// The stack for a thread that runs kernels. Code that fits the main thread's fits this.
pub(crate) fn stack_size() -> usize {
    getrlimit(Resource::Stack).current.unwrap_or(u64::MAX).clamp(8 << 20, 256 << 20) as usize
}

/// Workers on those cores.
pub(crate) fn workers(cores: CpuSet) -> Workers {
    Workers::new(Placement { cores, stack: stack_size() })
}

/// Writes the C library's buffered output as `exit` does, without waiting for a stream's lock.
///
/// # Safety
/// The process is about to end.
pub unsafe fn flush_without_locks() {
    unsafe extern "C" {
        fn fcloseall() -> i32;
    }
    // SAFETY: the process is about to end, so nothing uses its streams afterwards.
    unsafe { fcloseall() };
}

pub(crate) fn at<T>(addr: usize) -> *mut T {
    HostAddr(addr).as_ptr()
}

/// # Safety
/// Both ends are valid. They may overlap.
#[inline]
pub(crate) unsafe fn copy(Transfer { to, from, len, .. }: Transfer) {
    // SAFETY: both ends of the copy are valid.
    unsafe { ptr::copy(at::<u8>(from), at(to), len) }
}

/// As [`copy`]. One core cannot fill the memory bus, so workers help with a large one.
///
/// # Safety
/// As for that.
#[inline]
pub(crate) unsafe fn copy_with_help(whole: Transfer, workers: &Workers) {
    let is_large = whole.len >= LARGE && whole.to.abs_diff(whole.from) >= whole.len;
    // SAFETY: both ends of the copy are valid.
    unsafe {
        if is_large { copy_in_parts(whole.to, whole.from, whole.len, workers) } else { copy(whole) }
    }
}

thread_local!(static OWNER: std::cell::Cell<Option<libc::pthread_t>> = const { std::cell::Cell::new(None) });

/// If the calling thread is in a part of a large copy, the thread whose copy that is.
pub fn owner_of_copy() -> Option<libc::pthread_t> {
    OWNER.get()
}

/// # Safety
/// Both ends are valid, and do not overlap.
#[inline(never)]
unsafe fn copy_in_parts(to: usize, from: usize, len: usize, workers: &Workers) {
    // SAFETY: any thread may ask.
    let owner = unsafe { libc::pthread_self() };
    workers.share(len.div_ceil(PART), workers.memory_helpers(), &|part| {
        OWNER.set(Some(owner));
        let (done, count) = (part * PART, PART.min(len - part * PART));
        // SAFETY: both ends are valid and do not overlap, and the parts do not overlap.
        unsafe {
            let copy = if len >= BEYOND_CACHE { stream } else { ptr::copy_nonoverlapping };
            copy(at(from + done), at(to + done), count);
        }
        OWNER.set(None);
    });
}

/// Copies with non-temporal stores, which do not first read the lines that they replace.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
pub(crate) unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
    let head = to.align_offset(64).min(len);
    let tail = len - (len - head) % 64;
    // SAFETY: both ends are valid and do not overlap; the stores are aligned, and fenced before we
    // return.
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
