//! The device memory routines. Device -1 is the host in all of them.

use std::ffi::c_void;
use std::ptr::null_mut;

use davit_engine::{
    Axis, Cause, Device, DeviceAddr, Error, HostAddr, HostRange, MemoryKind, Place, Result,
};
use smallvec::SmallVec;

use super::abi::{self, Dependence};
use super::devices::{for_memory, visible};
use super::tasks;
use crate::boundary::or_report;

const FAILURE: i32 = -1;

type Dependences = *const *const Dependence;

#[inline(always)]
fn allocate(size: usize, device: i32, kind: MemoryKind) -> Result<*mut c_void> {
    match for_memory(device)? {
        _ if size == 0 => Ok(null_mut()),
        Some(device) => Ok(HostAddr(device.allocate(kind, size)?.0).as_ptr()),
        None => {
            // SAFETY: `malloc` takes any size.
            Some(unsafe { libc::malloc(size) }).filter(|block| !block.is_null()).ok_or_else(|| {
                Cause::OutOfMemory { kind: MemoryKind::Host, bytes: size, item: None }.into()
            })
        }
    }
}

/// A bad free is refused and reported, and the program goes on with its memory intact.
///
/// # Safety
/// The program has finished with the memory.
#[inline(always)]
unsafe fn free(block: *mut c_void, device: i32, kind: MemoryKind) -> Result<()> {
    let addr = DeviceAddr(HostAddr::of(block).0);
    match for_memory(device)? {
        _ if block.is_null() => Ok(()),
        // SAFETY: the program has finished with the memory.
        Some(device) => unsafe { device.free(addr, Some(kind)) },
        None => match visible()?.iter().find(|device| device.block_at(addr).is_some()) {
            Some(owner) => Err(Error::invalid(format!(
                "cannot free {addr} on the host: it is device {}'s",
                owner.number()
            ))),
            None => {
                // SAFETY: the program has finished with the memory; `allocate` had it from
                // `malloc`.
                unsafe { libc::free(block) };
                Ok(())
            }
        },
    }
}

fn place(pointer: *const c_void, offset: usize, device: i32) -> Result<Place<'static>> {
    let device = for_memory(device)?;
    let addr = HostAddr::of(pointer).0.checked_add(offset).filter(|_| !pointer.is_null());
    let addr = addr.ok_or_else(|| {
        Error::invalid(format!("{pointer:p} plus {offset} bytes is not an address"))
    })?;
    Ok(Place::new(device, addr))
}

/// A copy whose arguments have been checked, and that can run now or later.
struct Copy {
    to: Place<'static>,
    from: Place<'static>,
    len: usize,
    axes: SmallVec<[Axis; 3]>,
}

/// One side of `omp_target_memcpy_rect`.
struct Rect {
    pointer: *const c_void,
    offsets: *const usize,
    dimensions: *const usize,
    device: i32,
}

impl Rect {
    /// The place of the first element, and the stride of each axis.
    ///
    /// # Safety
    /// The arrays are null or as long as `volume`.
    unsafe fn locate(
        &self,
        volume: &[usize],
        element: usize,
    ) -> Result<(Place<'static>, SmallVec<[usize; 3]>)> {
        // SAFETY: the arrays are null or have an element for each dimension.
        let (offsets, dimensions) = unsafe {
            (abi::slice(self.offsets, volume.len()), abi::slice(self.dimensions, volume.len()))
        };
        if volume.is_empty() || offsets.is_empty() || dimensions.is_empty() || element == 0 {
            return Err(Error::invalid(
                "it needs an element size, at least one dimension, and every array",
            ));
        }
        let (mut strides, mut stride, mut start) =
            (SmallVec::from_elem(0, volume.len()), element, 0usize);
        for axis in (0..volume.len()).rev() {
            let (count, offset, size) = (volume[axis], offsets[axis], dimensions[axis]);
            // As in other runtimes, only the memory limits an offset, and the outermost dimension.
            let size = if axis == 0 { offset.saturating_add(count) } else { size };
            let fits = count <= size;
            let next = stride.checked_mul(size).filter(|_| fits).ok_or_else(|| {
                Error::invalid(format!(
                    "{count} elements do not fit dimension {axis}, which has {}",
                    dimensions[axis]
                ))
            })?;
            (strides[axis], start, stride) =
                (stride, start.saturating_add(offset.saturating_mul(stride)), next);
        }
        Ok((place(self.pointer, start, self.device)?, strides))
    }
}

impl Copy {
    /// `None` if there is nothing to copy.
    fn flat(
        to: (*const c_void, usize, i32),
        from: (*const c_void, usize, i32),
        len: usize,
    ) -> Result<Option<Self>> {
        if len == 0 {
            return for_memory(to.2).and(for_memory(from.2)).map(|_| None);
        }
        Ok(Some(Self {
            to: place(to.0, to.1, to.2)?,
            from: place(from.0, from.1, from.2)?,
            len,
            axes: SmallVec::new(),
        }))
    }

    /// # Safety
    /// The arrays are null or have `rank` elements.
    unsafe fn rect(
        to: Rect,
        from: Rect,
        element: usize,
        rank: i32,
        volume: *const usize,
    ) -> Result<Self> {
        // SAFETY: the arrays are null or have an element for each dimension.
        let volume = unsafe { abi::slice(volume, rank) };
        // SAFETY: the arrays are null or have an element for each dimension.
        let ((to, to_strides), (from, from_strides)) =
            unsafe { (to.locate(volume, element)?, from.locate(volume, element)?) };
        let axis = |axis: usize| Axis {
            count: volume[axis],
            to_stride: to_strides[axis],
            from_stride: from_strides[axis],
        };
        Ok(Self { to, from, len: element, axes: (0..volume.len()).map(axis).collect() })
    }

    /// # Safety
    /// The memory at both ends is valid.
    unsafe fn run(&self) -> Result<()> {
        // SAFETY: the memory at both ends is valid.
        unsafe { self.to.copy_from(self.from, self.len, &self.axes) }
    }
}

/// # Safety
/// The bytes are valid.
unsafe fn fill(to: Place<'_>, value: i32, len: usize) -> Result<()> {
    // SAFETY: the bytes are valid.
    unsafe { to.fill(value as u8, len) }
}

fn host_range(pointer: *const c_void, size: usize) -> Result<HostRange> {
    let range = HostRange::new(HostAddr::of(pointer), size)
        .filter(|range| !pointer.is_null() && !range.is_empty());
    range.ok_or_else(|| {
        Error::invalid(format!("{size} bytes at {pointer:p} is not a range of memory"))
    })
}

/// Whether `device`, or else the host, can use these addresses as they are.
fn is_accessible(range: HostRange, device: Option<&Device>) -> Result<bool> {
    let addr = DeviceAddr(range.begin().0);
    // The device whose memory they are, unless they are the host's.
    let owner = visible()?.iter().find_map(|owner| {
        let global = || Some((MemoryKind::Device, owner.room_in_global(addr)?));
        let foreign =
            || owner.backend().recognizes(addr).then_some((MemoryKind::Device, usize::MAX));
        let block = owner.block_at(addr).map(|block| (block.kind, block.room));
        block.or_else(global).or_else(foreign).map(|(kind, room)| (owner, kind, room))
    });
    let reaches_host = device.is_none_or(|device| device.properties().reaches_host_memory);
    let Some((owner, kind, room)) = owner else { return Ok(reaches_host) };
    let is_in_host = kind != MemoryKind::Device || owner.properties().shares_host_memory;
    let is_owner_s_own = device.is_some_and(|device| {
        let is_alike = device.properties().kind == owner.properties().kind;
        std::ptr::eq(device, &**owner) || is_alike && kind != MemoryKind::Device
    });
    Ok(range.len() <= room && (is_owner_s_own || reaches_host && is_in_host))
}

fn real_device(number: i32) -> Result<&'static Device> {
    for_memory(number)?
        .map(|device| &**device)
        .ok_or_else(|| Error::invalid("the device must not be the host"))
}

macro_rules! allocators {
    ($($allocate:ident, $free:ident: $kind:ident;)*) => {versioned! {$(
        fn $allocate(size: usize, device: i32) -> *mut c_void {
            or_report(stringify!($allocate), null_mut(), || allocate(size, device, MemoryKind::$kind))
        }

        fn $free(block: *mut c_void, device: i32) {
            // SAFETY: the program has finished with what it frees.
            or_report(stringify!($free), (), || unsafe { free(block, device, MemoryKind::$kind) });
        }
    )*}};
}

allocators! {
    omp_target_alloc, omp_target_free: Device;
    llvm_omp_target_alloc_device, llvm_omp_target_free_device: Device;
    llvm_omp_target_alloc_host, llvm_omp_target_free_host: Host;
    llvm_omp_target_alloc_shared, llvm_omp_target_free_shared: Shared;
}

versioned! {
    /// A team's dynamic shared memory. Neither the host nor a CPU device has any.
    fn llvm_omp_target_dynamic_shared_alloc() -> *mut c_void {
        null_mut()
    }

    /// Pins host memory. Returns the address that the device reaches it by, or null.
    fn llvm_omp_target_lock_mem(pointer: *mut c_void, size: usize, device: i32) -> *mut c_void {
        or_report("llvm_omp_target_lock_mem", null_mut(), || match for_memory(device)? {
            // SAFETY: the program keeps the memory until it unlocks it.
            Some(device) => Ok(HostAddr(unsafe { device.pin_host(host_range(pointer, size)?) }?.0).as_ptr()),
            None => Ok(pointer),
        })
    }

    fn llvm_omp_target_unlock_mem(pointer: *mut c_void, device: i32) {
        or_report("llvm_omp_target_unlock_mem", (), || {
            for_memory(device)?.map_or(Ok(()), |device| device.unpin_host(HostAddr::of(pointer)))
        });
    }

    fn omp_target_is_present(pointer: *const c_void, device: i32) -> i32 {
        or_report("omp_target_is_present", 0, || match for_memory(device)? {
            Some(device) => Ok(device.is_present(HostAddr::of(pointer))?.into()),
            None => Ok((!pointer.is_null()).into()),
        })
    }

    fn omp_target_is_accessible(pointer: *const c_void, size: usize, device: i32) -> i32 {
        or_report("omp_target_is_accessible", 0, || {
            davit_tools::note_host_accessible();
            let device = for_memory(device)?;
            let range = HostRange::new(HostAddr::of(pointer), size).filter(|_| !pointer.is_null());
            Ok(range.map_or(Ok(false), |range| is_accessible(range, device.map(|it| &**it)))?.into())
        })
    }

    fn omp_get_mapped_ptr(pointer: *mut c_void, device: i32) -> *mut c_void {
        or_report("omp_get_mapped_ptr", null_mut(), || match for_memory(device)? {
            Some(device) => Ok(HostAddr(device.translate(HostAddr::of(pointer))?.unwrap_or_default().0).as_ptr()),
            None => Ok(pointer),
        })
    }

    fn omp_target_associate_ptr(host: *const c_void, pointer: *const c_void, size: usize, offset: usize, device: i32) -> i32 {
        or_report("omp_target_associate_ptr", FAILURE, || match place(pointer, offset, device)? {
            // SAFETY: the program keeps the device memory until it disassociates it.
            Place::Device(device, addr) => unsafe { device.associate(host_range(host, size)?, addr) }.map(|()| 0),
            Place::Host(_) => real_device(device).map(|_| FAILURE),
        })
    }

    fn omp_target_disassociate_ptr(host: *const c_void, device: i32) -> i32 {
        or_report("omp_target_disassociate_ptr", FAILURE, || real_device(device)?.disassociate(HostAddr::of(host)).map(|()| 0))
    }

    fn omp_target_memcpy(to: *mut c_void, from: *const c_void, len: usize, to_offset: usize, from_offset: usize, to_device: i32, from_device: i32) -> i32 {
        or_report("omp_target_memcpy", FAILURE, || {
            let copy = Copy::flat((to, to_offset, to_device), (from, from_offset, from_device), len)?;
            // SAFETY: the program names its own memory.
            copy.map_or(Ok(()), |copy| unsafe { copy.run() }).map(|()| 0)
        })
    }

    fn omp_target_memcpy_async(
        to: *mut c_void, from: *const c_void, len: usize, to_offset: usize, from_offset: usize,
        to_device: i32, from_device: i32, count: i32, dependences: Dependences,
    ) -> i32 {
        const ROUTINE: &str = "omp_target_memcpy_async";
        or_report(ROUTINE, FAILURE, || {
            let copy = Copy::flat((to, to_offset, to_device), (from, from_offset, from_device), len)?;
            // SAFETY: the program names its own memory, and keeps it until the task is done.
            unsafe { tasks::spawn(ROUTINE, &[to_device, from_device], &mut tasks::depend_objects(dependences, count)?, move || copy.map_or(Ok(()), |copy| copy.run())) }.map(|()| 0)
        })
    }

    /// With two null pointers, answers how many dimensions it supports.
    fn omp_target_memcpy_rect(
        to: *mut c_void, from: *const c_void, element: usize, rank: i32, volume: *const usize,
        to_offsets: *const usize, from_offsets: *const usize, to_dimensions: *const usize, from_dimensions: *const usize,
        to_device: i32, from_device: i32,
    ) -> i32 {
        if to.is_null() && from.is_null() {
            return i32::MAX;
        }
        let to = Rect { pointer: to, offsets: to_offsets, dimensions: to_dimensions, device: to_device };
        let from = Rect { pointer: from, offsets: from_offsets, dimensions: from_dimensions, device: from_device };
        // SAFETY: the program names its own memory and arrays.
        or_report("omp_target_memcpy_rect", FAILURE, || unsafe { Copy::rect(to, from, element, rank, volume)?.run() }.map(|()| 0))
    }

    fn omp_target_memcpy_rect_async(
        to: *mut c_void, from: *const c_void, element: usize, rank: i32, volume: *const usize,
        to_offsets: *const usize, from_offsets: *const usize, to_dimensions: *const usize, from_dimensions: *const usize,
        to_device: i32, from_device: i32, count: i32, dependences: Dependences,
    ) -> i32 {
        const ROUTINE: &str = "omp_target_memcpy_rect_async";
        if to.is_null() && from.is_null() {
            return i32::MAX;
        }
        let to = Rect { pointer: to, offsets: to_offsets, dimensions: to_dimensions, device: to_device };
        let from = Rect { pointer: from, offsets: from_offsets, dimensions: from_dimensions, device: from_device };
        // SAFETY: the program names its own arrays, and memory that it keeps until the task is done.
        or_report(ROUTINE, FAILURE, || unsafe {
            let copy = Copy::rect(to, from, element, rank, volume)?;
            tasks::spawn(ROUTINE, &[to_device, from_device], &mut tasks::depend_objects(dependences, count)?, move || copy.run()).map(|()| 0)
        })
    }

    fn omp_target_memset(pointer: *mut c_void, value: i32, len: usize, device: i32) -> *mut c_void {
        or_report("omp_target_memset", null_mut(), || {
            if len > 0 {
                // SAFETY: the program names its own memory.
                unsafe { fill(place(pointer, 0, device)?, value, len)? };
            }
            Ok(pointer)
        })
    }

    fn omp_target_memset_async(pointer: *mut c_void, value: i32, len: usize, device: i32, count: i32, dependences: Dependences) -> *mut c_void {
        const ROUTINE: &str = "omp_target_memset_async";
        or_report(ROUTINE, null_mut(), || {
            let to = (len > 0).then(|| place(pointer, 0, device)).transpose()?;
            // SAFETY: the program names its own memory, and keeps it until the task is done.
            unsafe { tasks::spawn(ROUTINE, &[device], &mut tasks::depend_objects(dependences, count)?, move || to.map_or(Ok(()), |to| fill(to, value, len)))? };
            Ok(pointer)
        })
    }
}
