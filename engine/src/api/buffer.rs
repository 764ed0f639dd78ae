//! Owned device memory.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use crate::base::{DeviceAddr, Error, HostAddr, MemoryKind, Result};
use crate::device::Device;
use crate::queue::Place;

/// An array in a device's pool, which starts out as zeros.
pub struct Buffer<T> {
    pub(super) device: Arc<Device>,
    addr: DeviceAddr,
    len: usize,
    elements: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// Allocates `len` elements.
    pub fn new(device: &Arc<Device>, kind: MemoryKind, len: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= 64) };
        let bytes = len.saturating_mul(size_of::<T>());
        let addr = device.allocate(kind, bytes)?;
        let buffer = Self { device: Arc::clone(device), addr, len, elements: PhantomData };
        // SAFETY: we have just allocated these bytes.
        unsafe { Place::Device(device, addr).fill(0, bytes)? };
        Ok(buffer)
    }

    /// The device address of the first element.
    pub fn addr(&self) -> DeviceAddr {
        self.addr
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    fn place(&self, first: usize, count: usize) -> Result<Place<'_>> {
        let fits = first.checked_add(count).is_some_and(|end| end <= self.len);
        let problem = || {
            Error::invalid(format!(
                "{count} elements from {first} do not fit a buffer of {}",
                self.len
            ))
        };
        fits.then(|| Place::Device(&self.device, self.addr.offset(first * size_of::<T>())))
            .ok_or_else(problem)
    }

    /// Copies `values` to the elements from `first` on, and waits for that.
    pub fn write(&mut self, first: usize, values: &[T]) -> Result<()> {
        let from = Place::Host(HostAddr::of(values));
        // SAFETY: both ends are in bounds and borrowed.
        unsafe { self.place(first, values.len())?.copy_from(from, size_of_val(values), &[]) }
    }

    /// Copies the elements from `first` on to `values`, and waits for that.
    pub fn read(&self, first: usize, values: &mut [T]) -> Result<()> {
        let (from, bytes) = (self.place(first, values.len())?, size_of_val(values));
        // SAFETY: both ends are in bounds and borrowed, and any bytes make a `Pod`.
        unsafe { Place::Host(HostAddr::of(values.as_mut_ptr())).copy_from(from, bytes, &[]) }
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and no command can name it from now on.
        let _ = unsafe { self.device.free_after_queues(self.addr) };
    }
}
