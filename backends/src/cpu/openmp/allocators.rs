//! Memory allocators. Every memory space is the process's heap, and the traits that matter on a CPU
//! are the alignment, the size of the pool and what happens when that is used up.

use std::alloc::Layout;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::thread::Thread;
use crate::lock;

/// Handles below this are predefined, and the next are places in [`MADE`].
const FIRST_MADE: usize = 1024;
/// As `malloc`'s.
const LEAST_ALIGNMENT: usize = 16;

mod key {
    pub const ALIGNMENT: i32 = 2;
    pub const POOL_SIZE: i32 = 4;
    pub const FALLBACK: i32 = 5;
    pub const FALLBACK_ALLOCATOR: i32 = 6;
}

mod fallback {
    pub const NULL: usize = 12;
    pub const ABORT: usize = 13;
    pub const ALLOCATOR: usize = 14;
}

/// `omp_atv_default`.
const DEFAULT: usize = usize::MAX;

#[repr(C)]
pub(super) struct Trait {
    key: i32,
    value: usize,
}

struct Allocator {
    alignment: usize,
    /// Bytes left in its pool.
    room: AtomicUsize,
    fallback: usize,
    fallback_allocator: usize,
}

/// What comes just before each block.
struct Header {
    layout: Layout,
    size: usize,
    handle: usize,
    /// The allocator whose pool it counts against.
    pool: Option<Arc<Allocator>>,
}

static MADE: Mutex<slab::Slab<Arc<Allocator>>> = Mutex::new(slab::Slab::new());

fn header(block: *mut c_void) -> *mut Header {
    block.cast::<Header>().wrapping_sub(1)
}

/// How far a block lies into its allocation.
fn offset(alignment: usize) -> usize {
    size_of::<Header>().next_multiple_of(alignment)
}

fn from_heap(
    alignment: usize,
    size: usize,
    handle: usize,
    pool: Option<Arc<Allocator>>,
) -> Option<*mut c_void> {
    let layout = Layout::from_size_align(size.checked_add(offset(alignment))?, alignment).ok()?;
    // SAFETY: the size is not zero, and the header fits before the block.
    unsafe {
        let block = std::ptr::NonNull::new(std::alloc::alloc(layout))?.add(offset(alignment));
        header(block.as_ptr().cast()).write(Header { layout, size, handle, pool });
        Some(block.as_ptr().cast())
    }
}

pub(super) extern "C" fn aligned_allocate(
    alignment: usize,
    size: usize,
    handle: usize,
) -> *mut c_void {
    let handle = if handle == 0 { Thread::current().icvs().allocator } else { handle };
    let alignment = alignment.max(LEAST_ALIGNMENT);
    if size == 0 {
        return null_mut();
    }
    let Some(index) = handle.checked_sub(FIRST_MADE) else {
        return from_heap(alignment, size, handle, None).unwrap_or_default();
    };
    let Some(allocator) = lock(&MADE).get(index).cloned() else {
        // It is the host's. Its traits are not known here, so the block suits any usual alignment.
        return from_heap(alignment.max(4096), size, handle, None).unwrap_or_default();
    };
    let alignment = alignment.max(allocator.alignment);
    if allocator.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(size)).is_ok() {
        match from_heap(alignment, size, handle, Some(Arc::clone(&allocator))) {
            Some(block) => return block,
            None => _ = allocator.room.fetch_add(size, Relaxed),
        }
    }
    match allocator.fallback {
        fallback::NULL => null_mut(),
        fallback::ABORT => Thread::current()
            .fail(format_args!("an allocator with omp_atv_abort_fb has no room for {size} bytes")),
        fallback::ALLOCATOR => aligned_allocate(alignment, size, allocator.fallback_allocator),
        _ => from_heap(alignment, size, handle, None).unwrap_or_default(),
    }
}

pub(super) extern "C" fn allocate(size: usize, handle: usize) -> *mut c_void {
    aligned_allocate(0, size, handle)
}

pub(super) extern "C" fn aligned_allocate_zeroed(
    alignment: usize,
    count: usize,
    size: usize,
    handle: usize,
) -> *mut c_void {
    let size = count.saturating_mul(size);
    let block = aligned_allocate(alignment, size, handle);
    if !block.is_null() {
        // SAFETY: the block has that size.
        unsafe { block.write_bytes(0, size) };
    }
    block
}

pub(super) extern "C" fn allocate_zeroed(count: usize, size: usize, handle: usize) -> *mut c_void {
    aligned_allocate_zeroed(0, count, size, handle)
}

pub(super) unsafe extern "C" fn free(block: *mut c_void) {
    if !block.is_null() {
        // SAFETY: the program passes a live block of `from_heap`'s.
        unsafe {
            let Header { layout, size, pool, .. } = header(block).read();
            if let Some(pool) = &pool {
                _ = pool.room.fetch_add(size, Relaxed);
            }
            std::alloc::dealloc(block.cast::<u8>().sub(offset(layout.align())), layout);
        }
    }
}

pub(super) unsafe extern "C" fn reallocate(
    old: *mut c_void,
    size: usize,
    handle: usize,
) -> *mut c_void {
    if old.is_null() {
        return allocate(size, handle);
    }
    // SAFETY: the program passes a live block of `from_heap`'s, and the copy fits both.
    unsafe {
        let Header { size: old_size, handle: old_handle, .. } = *header(old);
        let new = allocate(size, if handle == 0 { old_handle } else { handle });
        if !new.is_null() {
            new.copy_from_nonoverlapping(old, size.min(old_size));
        }
        if !new.is_null() || size == 0 {
            free(old);
        }
        new
    }
}

/// Returns `omp_null_allocator` if the traits make no sense.
pub(super) unsafe extern "C" fn create(_space: usize, count: i32, traits: *const Trait) -> usize {
    let traits = match count {
        // SAFETY: the program passes that many.
        1.. => unsafe { std::slice::from_raw_parts(traits, count as usize) },
        _ => &[],
    };
    let value = |key, usual| {
        traits.iter().rfind(|it| it.key == key && it.value != DEFAULT).map_or(usual, |it| it.value)
    };
    let allocator = Allocator {
        alignment: value(key::ALIGNMENT, 1),
        room: value(key::POOL_SIZE, usize::MAX).into(),
        fallback: value(key::FALLBACK, DEFAULT),
        fallback_allocator: value(key::FALLBACK_ALLOCATOR, 0),
    };
    let lacks_fallback =
        allocator.fallback == fallback::ALLOCATOR && allocator.fallback_allocator == 0;
    if !allocator.alignment.is_power_of_two() || lacks_fallback {
        return 0;
    }
    FIRST_MADE + lock(&MADE).insert(Arc::new(allocator))
}

pub(super) extern "C" fn destroy(handle: usize) {
    handle.checked_sub(FIRST_MADE).and_then(|index| lock(&MADE).try_remove(index));
}

/// The forms that compilers call, which take a thread's number first.
pub(super) mod compiled {
    use super::{Trait, c_void};

    pub extern "C" fn allocate(_: i32, size: usize, handle: usize) -> *mut c_void {
        super::allocate(size, handle)
    }

    pub extern "C" fn aligned_allocate(
        _: i32,
        alignment: usize,
        size: usize,
        handle: usize,
    ) -> *mut c_void {
        super::aligned_allocate(alignment, size, handle)
    }

    pub unsafe extern "C" fn free(_: i32, block: *mut c_void) {
        // SAFETY: the compiler frees what it has allocated.
        unsafe { super::free(block) }
    }

    pub(in super::super) unsafe extern "C" fn create(
        _: i32,
        space: usize,
        count: i32,
        traits: *const Trait,
    ) -> usize {
        // SAFETY: the compiler passes that many.
        unsafe { super::create(space, count, traits) }
    }

    pub extern "C" fn destroy(_: i32, handle: usize) {
        super::destroy(handle);
    }
}
