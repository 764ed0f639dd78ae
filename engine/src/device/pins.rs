//! The host ranges that the program has pinned for one device.

use std::collections::BTreeMap;

use crate::addr::{DeviceAddr, HostAddr, HostRange};
use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::sync::{Mutex, lock};

struct Pin {
    range: HostRange,
    device: DeviceAddr,
    count: usize,
}

/// By end address. Pinning is a system call anyway, so a lock does no harm.
#[derive(Default)]
pub(super) struct Pins(Mutex<BTreeMap<HostAddr, Pin>>);

fn first_after(pins: &mut BTreeMap<HostAddr, Pin>, addr: HostAddr) -> Option<&mut Pin> {
    pins.range_mut(HostAddr(addr.0.checked_add(1)?)..).next().map(|(_, pin)| pin)
}

impl Pins {
    /// # Safety
    /// The memory stays valid until it is unpinned.
    pub unsafe fn pin(&self, range: HostRange, backend: &dyn Backend) -> Result<DeviceAddr> {
        if range.is_empty() || range.begin() == HostAddr(0) {
            return Err(Error::invalid(format!("cannot pin {range}")));
        }
        let mut pins = lock(&self.0);
        match first_after(&mut pins, range.begin()) {
            Some(pin) if pin.range.contains(range) => {
                pin.count += 1;
                Ok(pin.device.offset(range.begin().0 - pin.range.begin().0))
            }
            Some(pin) if pin.range.begin() < range.end() => Err(Error::invalid(format!(
                "cannot pin {range}: it overlaps the pinned {}",
                pin.range
            ))),
            _ => {
                // SAFETY: the caller's contract.
                let device = unsafe { backend.pin(range)? };
                pins.insert(range.end(), Pin { range, device, count: 1 });
                Ok(device)
            }
        }
    }

    pub fn find(&self, range: HostRange) -> Option<(HostRange, DeviceAddr)> {
        let mut pins = lock(&self.0);
        let pin = first_after(&mut pins, range.begin())?;
        (pin.range.begin() < range.end()).then_some((pin.range, pin.device))
    }

    pub fn unpin(&self, addr: HostAddr, backend: &dyn Backend) -> Result<()> {
        let mut pins = lock(&self.0);
        let pin = first_after(&mut pins, addr).filter(|pin| pin.range.begin() <= addr);
        let pin = pin.ok_or_else(|| Error::invalid(format!("{addr} is not pinned")))?;
        pin.count -= 1;
        if let (0, range) = (pin.count, pin.range) {
            pins.remove(&range.end());
            backend.unpin(range);
        }
        Ok(())
    }
}
