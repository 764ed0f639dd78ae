//! Memory that the program manages: allocating, pinning, copying and filling it.

use std::ffi::c_void;

use davit_engine::{Axis, DeviceAddr, Error, HostAddr, MemoryKind, Place, Result};
use smallvec::SmallVec;

use super::devices::DAVIT_HOST;
use super::queues::davit_queue;
use super::status::{davit_status, status};
use crate::convert::{self, array, optional_queue, out, range};

/// Who can reach an allocation.
pub type davit_memory_kind = u32;
/// The device.
pub const DAVIT_MEMORY_DEVICE: davit_memory_kind = 0;
/// Both; it lives on the host, pinned where that matters.
pub const DAVIT_MEMORY_HOST: davit_memory_kind = 1;
/// Both; it may migrate.
pub const DAVIT_MEMORY_SHARED: davit_memory_kind = 2;

/// The most axes that a strided copy can have.
pub const DAVIT_MAX_RANK: usize = 64;

#[inline]
fn place(device: i32, pointer: *const c_void) -> Result<Place<'static>> {
    let device = (device != DAVIT_HOST).then(|| convert::device(device)).transpose()?;
    Ok(Place::new(device, HostAddr::of(pointer).0))
}

/// # Safety
/// The memory at both ends is valid until the copy is done.
#[inline]
unsafe fn copy(
    to: Place<'_>,
    from: Place<'_>,
    size: usize,
    axes: &[Axis],
    queue: davit_queue,
) -> Result<()> {
    // SAFETY: the memory at both ends is valid until the copy is done.
    unsafe {
        match optional_queue(queue)? {
            Some(queue) => queue.copy(to, from, size, axes),
            None => to.copy_from(from, size, axes),
        }
    }
}

/// # Safety
/// `memory` is null or writable.
#[inline]
unsafe fn allocate(
    device: i32,
    kind: davit_memory_kind,
    size: usize,
    memory: *mut *mut c_void,
    queue: davit_queue,
) -> Result<()> {
    // SAFETY: the pointer is null or writable.
    let memory = unsafe { out(memory, "memory")? };
    let kind = match kind {
        DAVIT_MEMORY_DEVICE => MemoryKind::Device,
        DAVIT_MEMORY_HOST => MemoryKind::Host,
        DAVIT_MEMORY_SHARED => MemoryKind::Shared,
        _ => return Err(Error::invalid(format!("there is no kind of memory numbered {kind}"))),
    };
    let device = convert::device(device)?;
    let addr = match optional_queue(queue)? {
        Some(queue) => queue.allocate(device, kind, size)?,
        None => device.allocate(kind, size)?,
    };
    memory.set(HostAddr(addr.0).as_ptr())
}

/// # Safety
/// Only work that has been submitted uses the memory any more; with a queue, only that queue's.
#[inline]
unsafe fn free(device: i32, memory: *mut c_void, queue: davit_queue) -> Result<()> {
    let (device, addr) = (convert::device(device)?, DeviceAddr(HostAddr::of(memory).0));
    // SAFETY: each waits for the work that the caller says may use the memory.
    unsafe {
        match optional_queue(queue)? {
            _ if memory.is_null() => Ok(()),
            Some(queue) => queue.free(device, addr),
            None => device.free_after_queues(addr),
        }
    }
}

/// Allocates memory, aligned to 64 bytes and not cleared. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_alloc(
    device: i32,
    kind: davit_memory_kind,
    size: usize,
    memory: *mut *mut c_void,
) -> davit_status {
    // SAFETY: the result's pointer is null or writable.
    status(|| unsafe { allocate(device, kind, size, memory, std::ptr::null_mut()) })
}

/// Frees an allocation of any kind; NULL is ignored. Work that has been submitted to any queue since
/// the allocation may still use it: it is not reused until all such work is done. Any thread; does
/// not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_free(device: i32, memory: *mut c_void) -> davit_status {
    // SAFETY: the program submits no more work on what it frees.
    status(|| unsafe { free(device, memory, std::ptr::null_mut()) })
}

/// As `davit_alloc`, for the later work of a queue of any device, and for whatever waits for that
/// work. The memory may be some that `davit_free_async` has freed on that queue, and that its earlier
/// work is still using. With a NULL queue it is `davit_alloc`. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_alloc_async(
    device: i32,
    kind: davit_memory_kind,
    size: usize,
    memory: *mut *mut c_void,
    queue: davit_queue,
) -> davit_status {
    // SAFETY: the result's pointer is null or writable.
    status(|| unsafe { allocate(device, kind, size, memory, queue) })
}

/// Frees an allocation of any kind after the earlier work of a queue of any device. Other queues are
/// not waited for, so that work has to come after every use of the memory. With a NULL queue it is
/// `davit_free`. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_free_async(
    device: i32,
    memory: *mut c_void,
    queue: davit_queue,
) -> davit_status {
    // SAFETY: the program has ordered every use of the memory before the free.
    status(|| unsafe { free(device, memory, queue) })
}

/// Lets the device reach host memory directly until `davit_unpin`. Pinning inside a pinned range
/// nests. `address`, unless NULL, receives the device's address for it. Any thread; may block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_pin(
    device: i32,
    host: *mut c_void,
    size: usize,
    address: *mut *mut c_void,
) -> davit_status {
    // SAFETY: the result's place is null or writable; the program keeps the memory until it unpins
    // it.
    status(|| unsafe {
        let pinned = convert::device(device)?.pin_host(range(host, size, "host")?)?;
        out(address, "address").map_or(Ok(()), |address| address.set(HostAddr(pinned.0).as_ptr()))
    })
}

/// Undoes one `davit_pin` of the range that holds `host`. Any thread; may block.
#[unsafe(no_mangle)]
pub extern "C" fn davit_unpin(device: i32, host: *mut c_void) -> davit_status {
    status(|| convert::device(device)?.unpin_host(HostAddr::of(host)))
}

/// Copies bytes between any two of the devices and `DAVIT_HOST`, on a queue of any device.
/// Any thread; blocks if `queue` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_copy(
    to_device: i32,
    to: *mut c_void,
    from_device: i32,
    from: *const c_void,
    size: usize,
    queue: davit_queue,
) -> davit_status {
    // SAFETY: the memory at both ends is valid until the copy is done.
    status(|| unsafe { copy(place(to_device, to)?, place(from_device, from)?, size, &[], queue) })
}

/// Repeats a copy of `size` bytes along `rank` axes, outermost first. Axis `i` has `counts[i]` steps
/// of `to_strides[i]` and `from_strides[i]` bytes. The runs must not overlap at the destination.
/// Any thread; blocks if `queue` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_copy_strided(
    to_device: i32,
    to: *mut c_void,
    to_strides: *const usize,
    from_device: i32,
    from: *const c_void,
    from_strides: *const usize,
    size: usize,
    rank: usize,
    counts: *const usize,
    queue: davit_queue,
) -> davit_status {
    // SAFETY: there are `rank` axes, and both ends are valid until the copy is done.
    status(|| unsafe {
        if rank > DAVIT_MAX_RANK {
            return Err(Error::invalid(format!(
                "`rank` is {rank}, and can be at most {DAVIT_MAX_RANK}"
            )));
        }
        let (counts, to_strides, from_strides) = (
            array(counts, rank, "counts")?,
            array(to_strides, rank, "to_strides")?,
            array(from_strides, rank, "from_strides")?,
        );
        let axis = |i: usize| Axis {
            count: counts[i],
            to_stride: to_strides[i],
            from_stride: from_strides[i],
        };
        let axes: SmallVec<[Axis; 4]> = (0..rank).map(axis).collect();
        copy(place(to_device, to)?, place(from_device, from)?, size, &axes, queue)
    })
}

/// Sets bytes on a device or `DAVIT_HOST`, on a queue of any device. Any thread; blocks if `queue`
/// is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_fill(
    device: i32,
    to: *mut c_void,
    byte: u8,
    size: usize,
    queue: davit_queue,
) -> davit_status {
    // SAFETY: the memory is valid until the fill is done.
    status(|| unsafe {
        match optional_queue(queue)? {
            Some(queue) => queue.fill(place(device, to)?, byte, size),
            None => place(device, to)?.fill(byte, size),
        }
    })
}
