//! Copying and filling memory by address, on the host and on any device.

use std::sync::Arc;

use crate::base::{Axis, Command, DeviceAddr, Error, HostAddr, Result, Route, Transfer, strided};
use crate::construct::Context;
use crate::device::Device;

/// The most that is staged on the host at once, between devices that cannot reach each other.
const STAGE: usize = 4 << 20;

/// One end of a copy.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// Host memory.
    Host(HostAddr),
    /// A device's memory.
    Device(&'a Arc<Device>, DeviceAddr),
}

/// A [`Place`] that keeps its device alive.
pub(crate) struct Detached(Option<Arc<Device>>, usize);

impl Detached {
    pub fn place(&self) -> Place<'_> {
        Place::new(self.0.as_ref(), self.1)
    }
}

impl<'a> Place<'a> {
    /// An address on `device`, or on the host.
    #[inline]
    pub fn new(device: Option<&'a Arc<Device>>, addr: usize) -> Self {
        device.map_or(Self::Host(HostAddr(addr)), |device| Self::Device(device, DeviceAddr(addr)))
    }

    /// That many bytes further on.
    pub fn offset(self, bytes: usize) -> Self {
        Self::new(self.device(), self.addr() + bytes)
    }

    #[inline]
    pub(crate) fn addr(self) -> usize {
        match self {
            Self::Host(addr) => addr.0,
            Self::Device(_, addr) => addr.0,
        }
    }

    #[inline]
    pub(crate) fn device(self) -> Option<&'a Arc<Device>> {
        match self {
            Self::Host(_) => None,
            Self::Device(device, _) => Some(device),
        }
    }

    /// Whether it is in the memory of that device.
    #[inline]
    pub fn is_on(self, device: &Device) -> bool {
        self.device().is_some_and(|own| std::ptr::eq(&**own, device))
    }

    /// The copy to here in `device`'s terms, if one end is on it and it can reach the other.
    #[inline]
    pub(super) fn transfer(self, from: Place<'_>, len: usize, device: &Device) -> Option<Transfer> {
        let is_host = |place: Place<'_>| {
            place.device().is_none_or(|other| other.properties().shares_host_memory)
        };
        let route = match (self.is_on(device), from.is_on(device)) {
            (true, true) => Route::OnDevice,
            (true, false) if is_host(from) => Route::ToDevice,
            (false, true) if is_host(self) => Route::ToHost,
            (true, false) if device.backend.reaches(&*from.device()?.backend) => Route::OnDevice,
            (false, true) if device.backend.reaches(&*self.device()?.backend) => Route::OnDevice,
            _ => return None,
        };
        Some(Transfer { route, to: self.addr(), from: from.addr(), len })
    }

    pub(crate) fn detach(self) -> Detached {
        Detached(self.device().cloned(), self.addr())
    }

    /// Refuses an access of `extent` bytes (`None`: too many to count) that cannot be right.
    #[inline]
    pub(crate) fn check(self, extent: Option<usize>) -> Result<()> {
        let addr = self.addr();
        let Some(extent) = extent
            .filter(|&extent| addr.checked_add(extent).is_some() && extent <= isize::MAX as usize)
        else {
            return Err(Error::invalid(format!(
                "the range at {addr:#x} runs off the address space"
            )));
        };
        match self {
            _ if addr == 0 && extent > 0 => Err(Error::invalid("the address is null")),
            Self::Device(device, addr) => {
                let block = Context::with(|it| device.pool.find(addr, &it.thread.cache.nodes));
                if block.is_none_or(|block| extent <= block.room) {
                    return Ok(());
                }
                let message =
                    format!("{extent} bytes at {addr} run past the end of their allocation");
                Err(Error::invalid(message).on(device.number()))
            }
            Self::Host(_) => Ok(()),
        }
    }

    /// Checks both ends of a copy to here, and says whether it has any bytes.
    #[inline]
    pub(crate) fn check_copy(self, source: Place<'_>, len: usize, axes: &[Axis]) -> Result<bool> {
        let extent = strided::extent(len, axes, |axis| axis.to_stride);
        self.check(extent)?;
        source.check(strided::extent(len, axes, |axis| axis.from_stride))?;
        // Otherwise strides of zero could ask for any amount of work in a few bytes.
        match axes.iter().try_fold(len, |bytes, axis| bytes.checked_mul(axis.count)) {
            _ if extent == Some(0) => Ok(false),
            Some(bytes) if Some(bytes) <= extent => Ok(true),
            _ => Err(Error::invalid("the runs of a strided copy overlap at its destination")),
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
            // SAFETY: the bytes are valid, and nothing else is using them.
            Self::Host(to) => unsafe { to.as_ptr::<u8>().write_bytes(byte, len) },
            // SAFETY: the bytes are valid until we return.
            Self::Device(device, to) => Context::with(|context| unsafe {
                context.thread.submit(device, |it| it.add(Command::Fill { to, len, byte }, &[]))
            })?,
        }
        Ok(())
    }

    /// Copies `len` bytes from `source` to here, repeated along `axes` (outermost first; none
    /// for a plain copy), and waits for that.
    ///
    /// # Safety
    /// The bytes at both ends are valid, and nothing else is using them in a way that conflicts.
    pub unsafe fn copy_from(self, source: Place<'_>, len: usize, axes: &[Axis]) -> Result<()> {
        if !self.check_copy(source, len, axes)? {
            return Ok(());
        }
        let mut ends = [self, source].into_iter().filter_map(Place::device);
        if let Some((device, first)) =
            ends.find_map(|device| Some((device, self.transfer(source, len, device)?)))
        {
            // SAFETY: both ends are valid until we return.
            return Context::with(|context| unsafe {
                context.thread.submit(device, |commands| {
                    strided::commands(first, axes, |command| commands.add(command, &[]))
                })
            });
        }
        let first = Transfer { route: Route::ToHost, to: self.addr(), from: source.addr(), len };
        // SAFETY: each run is valid at both ends, and nothing else is using it.
        strided::for_each_run(first, axes, &mut |run| unsafe {
            if let (Some(target), Some(source)) = (self.device(), source.device()) {
                return stage(target, source, run);
            }
            HostAddr(run.to).as_ptr::<u8>().copy_from(HostAddr(run.from).as_ptr(), len);
            Ok(())
        })
    }
}

/// Copies from `source` to `target` through host memory.
///
/// # Safety
/// As for [`Place::copy_from`].
unsafe fn stage(target: &Arc<Device>, source: &Arc<Device>, run: Transfer) -> Result<()> {
    let mut buffer = Vec::<u8>::with_capacity(run.len.min(STAGE));
    let host = Place::Host(HostAddr::of(buffer.as_mut_ptr()));
    (0..run.len).step_by(STAGE).try_for_each(|done| {
        let len = (run.len - done).min(STAGE);
        // SAFETY: the buffer has room for `len` bytes; the two devices' ends are valid.
        unsafe {
            host.copy_from(Place::Device(source, DeviceAddr(run.from + done)), len, &[])?;
            Place::Device(target, DeviceAddr(run.to + done)).copy_from(host, len, &[])
        }
    })
}
