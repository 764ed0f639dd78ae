//! Checking and converting the arguments that many calls share.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;

use davit_engine::interface::{Handle, Lease, host_heap};
use davit_engine::{Cause, Device, Error, HostAddr, HostRange, Queue, Result};

use crate::process::runtime;

/// The largest `struct_size` that is believed.
const LARGEST_STRUCT: usize = 4096;

#[inline]
pub fn device(number: i32) -> Result<&'static Arc<Device>> {
    runtime()?.device(number.into())
}

/// The queue that work goes to; `None` to do it now.
#[inline]
pub fn optional_queue<T>(queue: *mut T) -> Result<Option<Lease<'static, Queue>>> {
    (!queue.is_null()).then(|| queue_for_work(queue)).transpose()
}

/// A queue that the call is about to add to.
#[inline]
pub fn queue_for_work<T>(queue: *mut T) -> Result<Lease<'static, Queue>> {
    host_heap::check()?;
    runtime()?.queues().get(handle(queue))
}

#[inline]
pub fn handle<T>(opaque: *mut T) -> Handle {
    Handle(opaque.addr() as u64)
}

#[inline]
pub fn opaque<T>(handle: Handle) -> *mut T {
    std::ptr::without_provenance_mut(handle.0 as usize)
}

#[cold]
pub fn null(name: &str) -> Error {
    Error::invalid(format!("`{name}` is null"))
}

/// Where to put a result. Asked for first, so that a call that cannot answer does nothing.
pub struct Out<'a, T>(&'a mut MaybeUninit<T>);

impl<T> Out<'_, T> {
    #[inline]
    pub fn set(self, value: T) -> Result<()> {
        self.0.write(value);
        Ok(())
    }
}

/// # Safety
/// The pointer is null or writable.
#[inline]
pub unsafe fn out<'a, T>(pointer: *mut T, name: &str) -> Result<Out<'a, T>> {
    // SAFETY: the result's pointer is null or writable.
    unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() }.map(Out).ok_or_else(|| null(name))
}

/// # Safety
/// The pointer is null or points to `count` values.
#[inline]
pub unsafe fn array<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    range(first.cast(), count.saturating_mul(size_of::<T>()), name)?;
    // SAFETY: a pointer that is not null has `count` values behind it; the pointer is not null and
    // the size is possible.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

/// # Safety
/// The pointer is null or points to a terminated string.
pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a CStr> {
    // SAFETY: a pointer that is not null leads to a terminated string.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }).ok_or_else(|| null(name))
}

#[inline]
pub fn range(begin: *const c_void, size: usize, name: &str) -> Result<HostRange> {
    if begin.is_null() {
        return Err(null(name));
    }
    let range = HostRange::new(HostAddr::of(begin), size).filter(|_| size <= isize::MAX as usize);
    range.ok_or_else(|| {
        Error::invalid(format!("`{name}`, {size} bytes at {begin:p}, runs off the address space"))
    })
}

/// The size that the caller's release gives a struct that starts with `struct_size`.
///
/// # Safety
/// The pointer is null or points to such a struct.
pub unsafe fn struct_size<T>(pointer: *const T, name: &str) -> Result<usize> {
    // SAFETY: a pointer that is not null leads to a struct that starts with its size.
    let size = *unsafe { pointer.cast::<usize>().as_ref() }.ok_or_else(|| null(name))?;
    if size <= size_of::<usize>() || size > LARGEST_STRUCT || !size.is_multiple_of(align_of::<T>())
    {
        return Err(Error::invalid(format!(
            "`{name}` has a struct_size of {size}; set it to sizeof the struct"
        )));
    }
    Ok(size)
}

/// Reads such a struct. Fields that the caller lacks are zero; those that we lack must be.
///
/// # Safety
/// As for [`struct_size`], and all zeros are a valid `T`.
pub unsafe fn read_struct<T>(pointer: *const T, name: &str) -> Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: a pointer that is not null leads to a struct that starts with its size, and neither
    // struct is overrun.
    unsafe {
        let size = struct_size(pointer, name)?;
        let known = size.min(size_of::<T>());
        if std::slice::from_raw_parts(pointer.cast::<u8>().add(known), size - known)
            .iter()
            .any(|&byte| byte != 0)
        {
            return Err(Cause::Unsupported(format!(
                "`{name}` sets a field that is newer than this library"
            ))
            .into());
        }
        value.as_mut_ptr().cast::<u8>().copy_from(pointer.cast(), known);
        Ok(value.assume_init())
    }
}

/// Fills in such a struct, but for its `struct_size`. Fields that we lack become zero.
///
/// # Safety
/// As for [`struct_size`], and it is writable.
pub unsafe fn write_struct<T>(pointer: *mut T, value: T, name: &str) -> Result<()> {
    // SAFETY: a pointer that is not null leads to a writable struct that starts with its size, and
    // neither struct is overrun.
    unsafe {
        let size = struct_size(pointer, name)?;
        pointer.cast::<u8>().write_bytes(0, size);
        pointer.cast::<u8>().copy_from((&raw const value).cast(), size.min(size_of::<T>()));
        pointer.cast::<usize>().write(size);
    }
    Ok(())
}

/// Stores the outcome of a query. Work that has failed is over.
///
/// # Safety
/// The pointer is null or writable.
pub unsafe fn answer(done: *mut bool, outcome: Result<bool>) -> Result<()> {
    // SAFETY: the result's pointer is null or writable.
    unsafe { out(done, "done")? }.set(outcome != Ok(false))?;
    outcome.map(drop)
}
