//! Pinned ranges of host memory.

use std::collections::BTreeMap;

use crate::base::sync::{Mutex, lock};
use crate::base::{DeviceAddr, Error, HostAddr, HostRange, Result};
use crate::hal::Backend;

/// Host ranges that do not overlap, each with what its pinner keeps about it.
pub struct PinnedRanges<T>(BTreeMap<HostAddr, (HostRange, T)>);

impl<T> Default for PinnedRanges<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> PinnedRanges<T> {
    /// Adds a range that is not empty, and overlaps none of the others.
    pub fn insert(&mut self, range: HostRange, value: T) {
        self.0.insert(range.end(), (range, value));
    }

    /// Removes a range that was added.
    pub fn remove(&mut self, range: HostRange) -> Option<T> {
        Some(self.0.remove(&range.end())?.1)
    }

    /// The first that ends after `addr`.
    pub fn first_after(&self, addr: HostAddr) -> Option<&(HostRange, T)> {
        Some(self.0.range(HostAddr(addr.0.checked_add(1)?)..).next()?.1)
    }

    /// Those that overlap `range`, in order.
    pub fn overlapping(&mut self, range: HostRange) -> impl Iterator<Item = &mut (HostRange, T)> {
        let later = self.0.range_mut(HostAddr(range.begin().0.saturating_add(1))..);
        later.map(|(_, pin)| pin).take_while(move |pin| pin.0.begin() < range.end())
    }

    /// All of them, in order.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut (HostRange, T)> {
        self.0.values_mut()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

struct Pin {
    device: DeviceAddr,
    count: usize,
}

/// What the program has pinned for one device. Pinning is a system call, so a lock does no harm.
#[derive(Default)]
pub(crate) struct Pins(Mutex<PinnedRanges<Pin>>);

impl Pins {
    /// # Safety
    /// The memory stays valid until it is unpinned.
    pub unsafe fn pin(&self, range: HostRange, backend: &dyn Backend) -> Result<DeviceAddr> {
        if range.is_empty() || range.begin() == HostAddr(0) {
            return Err(Error::invalid(format!("cannot pin {range}")));
        }
        let mut pins = lock(&self.0);
        if let Some((pinned, pin)) = pins.overlapping(range).next() {
            if !pinned.contains(range) {
                let message = format!("cannot pin {range}: it overlaps the pinned {pinned}");
                return Err(Error::invalid(message));
            }
            pin.count += 1;
            return Ok(pin.device.offset(range.begin().0 - pinned.begin().0));
        }
        // SAFETY: the memory stays valid until `unpin` has told the back end.
        let device = unsafe { backend.pin(range)? };
        pins.insert(range, Pin { device, count: 1 });
        Ok(device)
    }

    pub fn find(&self, range: HostRange) -> Option<(HostRange, DeviceAddr)> {
        lock(&self.0).overlapping(range).next().map(|(pinned, pin)| (*pinned, pin.device))
    }

    pub fn unpin(&self, addr: HostAddr, backend: &dyn Backend) -> Result<()> {
        let mut pins = lock(&self.0);
        let found = HostRange::new(addr, 1).and_then(|byte| pins.overlapping(byte).next());
        let (range, pin) = found.ok_or_else(|| Error::invalid(format!("{addr} is not pinned")))?;
        pin.count -= 1;
        if let (0, range) = (pin.count, *range) {
            pins.remove(range);
            backend.unpin(range);
        }
        Ok(())
    }
}
