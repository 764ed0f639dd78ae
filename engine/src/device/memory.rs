//! Memory that the program manages itself: allocating, filling and copying it.

use super::Device;
use crate::addr::{DeviceAddr, HostAddr, HostRange};
use crate::backend::MemoryKind;
use crate::command::{Axis, Command, Route, Transfer};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::strided;

/// The most that is staged on the host at once, between devices that cannot reach each other.
const STAGE: usize = 4 << 20;

/// One end of a copy.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// Host memory.
    Host(HostAddr),
    /// A device's memory.
    Device(&'a Device, DeviceAddr),
}

impl Device {
    /// Allocates `size` bytes, aligned to at least 64.
    #[inline]
    pub fn allocate(&self, kind: MemoryKind, size: usize) -> Result<DeviceAddr> {
        Context::with(|Context { heap, caches, .. }| {
            let block = self.pool.allocate(kind, (size, 1), caches, heap);
            Ok(self.pool.lend(block.map_err(|error| error.on(self.number))?))
        })
    }

    /// Frees what [`Self::allocate`] returned, of any kind unless one is given. Any other
    /// address is an error.
    ///
    /// # Safety
    /// Nothing uses the memory any more.
    #[inline]
    pub unsafe fn free(&self, addr: DeviceAddr, kind: Option<MemoryKind>) -> Result<()> {
        Context::with(|Context { heap, caches, .. }| {
            let block =
                self.pool.reclaim(addr, kind, heap).map_err(|error| error.on(self.number))?;
            self.pool.free(block, caches, heap);
            Ok(())
        })
    }

    /// Whether `addr` lies in memory that this device's pool manages.
    pub fn owns(&self, addr: DeviceAddr) -> bool {
        Context::with(|context| self.pool.room_at(addr, &context.heap).is_some())
    }

    /// Bytes that the pool has taken from the device, whether in use or cached.
    pub fn reserved_bytes(&self) -> usize {
        self.pool.reserved()
    }

    /// Gives cached memory back to the device.
    pub fn trim(&self) {
        Context::with(|context| self.pool.trim(&mut context.heap));
    }

    /// Keeps a range of host memory where the device can reach it directly, until
    /// [`Self::unpin_host`]. Returns the address that the device knows it by. Pinning inside a
    /// pinned range nests.
    ///
    /// # Safety
    /// The memory stays valid until then.
    pub unsafe fn pin_host(&self, range: HostRange) -> Result<DeviceAddr> {
        // SAFETY: the caller's contract.
        unsafe { self.pins.pin(range, &*self.backend) }.map_err(|error| error.on(self.number))
    }

    /// Undoes one [`Self::pin_host`] of the range that holds `addr`.
    pub fn unpin_host(&self, addr: HostAddr) -> Result<()> {
        self.pins.unpin(addr, &*self.backend).map_err(|error| error.on(self.number))
    }

    /// Whether a copy between this device and `other` needs no staging on the host.
    pub fn exchanges_directly_with(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || self.properties().shares_host_memory
            || other.properties().shares_host_memory
    }
}

impl Place<'_> {
    fn addr(self) -> usize {
        match self {
            Self::Host(addr) => addr.0,
            Self::Device(_, addr) => addr.0,
        }
    }

    /// Refuses an access of `extent` bytes (`None`: too many to count) that cannot be right.
    pub(crate) fn check(self, extent: Option<usize>) -> Result<()> {
        let addr = self.addr();
        match extent
            .filter(|&extent| addr.checked_add(extent).is_some() && extent <= isize::MAX as usize)
        {
            None => {
                Err(Error::invalid(format!("the range at {addr:#x} runs off the address space")))
            }
            Some(1..) if addr == 0 => Err(Error::invalid("the address is null")),
            Some(_) => Ok(()),
        }
    }

    /// Sets `len` bytes here, and waits for that.
    ///
    /// # Safety
    /// They are valid, and nothing else is using them.
    pub unsafe fn fill(self, byte: u8, len: usize) -> Result<()> {
        self.check(Some(len))?;
        match self {
            _ if len == 0 => {}
            // SAFETY: the caller's contract.
            Self::Host(to) => unsafe { to.as_ptr::<u8>().write_bytes(byte, len) },
            Self::Device(device, to) => {
                // SAFETY: the caller's contract.
                Context::with(|context| unsafe {
                    device.execute([Command::Fill { to, len, byte }], context)
                })?;
            }
        }
        Ok(())
    }

    /// Copies `len` bytes from `source` to here, repeated along `axes` (outermost first; none
    /// for a plain copy), and waits for that.
    ///
    /// # Safety
    /// The bytes at both ends are valid, and nothing else is using them in a way that conflicts.
    pub unsafe fn copy_from(self, source: Place<'_>, len: usize, axes: &[Axis]) -> Result<()> {
        let extent = strided::extent(len, axes, |axis| axis.to_stride);
        self.check(extent)?;
        source.check(strided::extent(len, axes, |axis| axis.from_stride))?;
        if extent == Some(0) {
            return Ok(());
        }
        let (device, route) = match (self, source) {
            (Place::Device(a, _), Place::Device(b, _)) if std::ptr::eq(a, b) => {
                (a, Route::OnDevice)
            }
            (Place::Device(a, _), Place::Device(b, _)) if !a.exchanges_directly_with(b) => {
                let first =
                    Transfer { route: Route::OnDevice, to: self.addr(), from: source.addr(), len };
                // SAFETY: the caller's contract.
                return strided::for_each_run(first, axes, &mut |run| unsafe { stage(a, b, run) });
            }
            (Place::Device(_, _), Place::Device(b, _)) if !b.properties().shares_host_memory => {
                (b, Route::ToHost)
            }
            (Place::Device(a, _), _) => (a, Route::ToDevice),
            (_, Place::Device(b, _)) => (b, Route::ToHost),
            (Place::Host(to), Place::Host(from)) => {
                let first = Transfer { route: Route::ToHost, to: to.0, from: from.0, len };
                return strided::for_each_run(first, axes, &mut |run| {
                    // SAFETY: the caller's contract.
                    unsafe {
                        HostAddr(run.to).as_ptr::<u8>().copy_from(HostAddr(run.from).as_ptr(), len)
                    };
                    Ok(())
                });
            }
        };
        let first = Transfer { route, to: self.addr(), from: source.addr(), len };
        // SAFETY: the caller's contract.
        Context::with(|context| unsafe {
            let batch = &mut context.plan.batch;
            strided::commands(first, axes, |command| device.emit(batch, command))?;
            device.flush(batch)
        })
    }
}

/// Copies from `source` to `target` through host memory.
///
/// # Safety
/// As for [`Place::copy_from`].
unsafe fn stage(target: &Device, source: &Device, run: Transfer) -> Result<()> {
    let mut buffer = Vec::<u8>::with_capacity(run.len.min(STAGE));
    let host = Place::Host(HostAddr::of(buffer.as_mut_ptr()));
    (0..run.len).step_by(STAGE).try_for_each(|done| {
        let len = (run.len - done).min(STAGE);
        // SAFETY: the buffer has room for `len` bytes; the rest is the caller's contract.
        unsafe {
            host.copy_from(Place::Device(source, DeviceAddr(run.from + done)), len, &[])?;
            Place::Device(target, DeviceAddr(run.to + done)).copy_from(host, len, &[])
        }
    })
}
