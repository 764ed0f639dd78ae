//! The host memory that the driver knows: what it has allocated, and what it has been told to pin.
//! That is one set for all GPUs.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};

use cudarc::driver::sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE};
use davit_engine::{Error, HostRange, Result};

use super::gpu::Gpu;

struct Region {
    begin: usize,
    /// The ranges for whose sake it stays registered; `None` for an allocation.
    holders: Option<Vec<HostRange>>,
}

/// By end address.
#[derive(Default)]
pub(super) struct Pinned(RwLock<BTreeMap<usize, Region>>);

fn overlapping(
    regions: &mut BTreeMap<usize, Region>,
    range: HostRange,
) -> impl Iterator<Item = (&usize, &mut Region)> {
    regions
        .range_mut(range.begin().0 + 1..)
        .take_while(move |(_, region)| region.begin < range.end().0)
}

impl Pinned {
    fn write(&self) -> RwLockWriteGuard<'_, BTreeMap<usize, Region>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many of `len` bytes at `addr` are like the first, and whether that is pinned. The
    /// driver refuses a copy that is only partly in a region.
    pub fn first_piece(&self, addr: usize, len: usize) -> (usize, bool) {
        match self.0.read().unwrap_or_else(PoisonError::into_inner).range(addr + 1..).next() {
            Some((end, region)) if region.begin <= addr => (len.min(end - addr), true),
            Some((_, region)) => (len.min(region.begin - addr), false),
            None => (len, false),
        }
    }

    pub fn allocated(&self, begin: usize, len: usize) {
        self.write().insert(begin + len, Region { begin, holders: None });
    }

    pub fn freed(&self, begin: usize, len: usize) {
        self.write().remove(&(begin + len));
    }

    /// Keeps the regions that overlap `range` until [`Self::let_go`].
    /// If there are none and `may_register`, makes one.
    ///
    /// # Safety
    /// The memory stays valid until then.
    pub unsafe fn hold(&self, gpu: &Gpu, range: HostRange, may_register: bool) -> Result<()> {
        let (mut regions, mut is_free) = (self.write(), true);
        for (_, region) in overlapping(&mut regions, range) {
            region.holders.iter_mut().for_each(|holders| holders.push(range));
            is_free = false;
        }
        if is_free && may_register {
            let (begin, flags) =
                (range.begin().0, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
            // SAFETY: the caller's contract.
            gpu.check(unsafe { gpu.enter()?.cuMemHostRegister(begin, range.len(), flags) })?;
            regions.insert(range.end().0, Region { begin, holders: Some(vec![range]) });
        }
        Ok(())
    }

    /// As [`Self::hold`], if that puts all of `range` in one region. Returns its device address.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn hold_whole(&self, gpu: &Gpu, range: HostRange) -> Result<usize> {
        // SAFETY: the caller's contract.
        unsafe { self.hold(gpu, range, true)? };
        let translate = || {
            if self.first_piece(range.begin().0, range.len()) != (range.len(), true) {
                return Err(Error::invalid(format!(
                    "cannot pin {range}: part of it is pinned already"
                )));
            }
            let mut addr = 0;
            // SAFETY: the address is pinned.
            gpu.check(unsafe {
                gpu.enter()?.cuMemHostGetDevicePointer(&mut addr, range.begin().0, 0)
            })?;
            Ok(addr)
        };
        translate().inspect_err(|_| self.let_go(gpu, range))
    }

    pub fn let_go(&self, gpu: &Gpu, range: HostRange) {
        let (mut regions, mut unheld) = (self.write(), Vec::new());
        for (&end, Region { begin, holders }) in overlapping(&mut regions, range) {
            if let Some(holders) = holders
                && let Some(place) = holders.iter().position(|&holder| holder == range)
            {
                holders.swap_remove(place);
                unheld.extend(holders.is_empty().then_some((*begin, end)));
            }
        }
        for (begin, end) in unheld {
            regions.remove(&end);
            // SAFETY: we registered it, and its holders' copies are done.
            gpu.release(|driver| unsafe { driver.cuMemHostUnregister(begin) });
        }
    }
}
