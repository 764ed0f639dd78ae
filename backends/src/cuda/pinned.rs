//! The host memory that the driver knows: what it has allocated, and what it has been told to pin.
//! That is one set for all GPUs.

use std::sync::{LazyLock, PoisonError, RwLock, RwLockWriteGuard};

use cudarc::driver::sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE};
use davit_engine::backend::PinnedRanges;
use davit_engine::{Error, HostAddr, HostRange, Result};

use super::gpu::Gpu;

/// Each has the ranges for whose sake it stays registered, or `None` if it is an allocation.
type Regions = PinnedRanges<Option<Vec<HostRange>>>;

static REGIONS: LazyLock<RwLock<Regions>> = LazyLock::new(RwLock::default);

fn regions() -> RwLockWriteGuard<'static, Regions> {
    REGIONS.write().unwrap_or_else(PoisonError::into_inner)
}

fn range(begin: usize, len: usize) -> HostRange {
    HostRange::new(HostAddr(begin), len).expect("the driver has allocated it")
}

/// How many of `len` bytes at `addr` are like the first, and whether that is pinned. The
/// driver refuses a copy that is only partly in a region.
pub fn first_piece(addr: usize, len: usize) -> (usize, bool) {
    match REGIONS.read().unwrap_or_else(PoisonError::into_inner).first_after(HostAddr(addr)) {
        Some((region, _)) if region.begin().0 <= addr => (len.min(region.end().0 - addr), true),
        Some((region, _)) => (len.min(region.begin().0 - addr), false),
        None => (len, false),
    }
}

pub fn allocated(begin: usize, len: usize) {
    regions().insert(range(begin, len), None);
}

pub fn freed(begin: usize, len: usize) {
    regions().remove(range(begin, len));
}

/// Keeps the regions that overlap `range` until [`release`]. If there are none and `may_register`,
/// makes one.
///
/// # Safety
/// The memory stays valid until then.
pub unsafe fn hold(gpu: &Gpu, range: HostRange, may_register: bool) -> Result<()> {
    let (mut regions, mut is_free) = (regions(), true);
    for (_, holders) in regions.overlapping(range) {
        holders.iter_mut().for_each(|holders| holders.push(range));
        is_free = false;
    }
    if is_free && may_register {
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the memory stays valid until `release` unregisters it.
        gpu.check(unsafe { gpu.enter()?.cuMemHostRegister(range.begin().0, range.len(), flags) })?;
        regions.insert(range, Some(vec![range]));
    }
    Ok(())
}

/// As [`hold`], if that puts all of `range` in one region. Returns its device address.
///
/// # Safety
/// As for that.
pub unsafe fn hold_whole(gpu: &Gpu, range: HostRange) -> Result<usize> {
    // SAFETY: the memory stays valid until `release`.
    unsafe { hold(gpu, range, true)? };
    let translate = || {
        if first_piece(range.begin().0, range.len()) != (range.len(), true) {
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
    translate().inspect_err(|_| release(gpu, range))
}

pub fn release(gpu: &Gpu, range: HostRange) {
    let (mut regions, mut unheld) = (regions(), Vec::new());
    for (region, holders) in regions.overlapping(range) {
        if let Some(holders) = holders
            && let Some(place) = holders.iter().position(|&holder| holder == range)
        {
            holders.swap_remove(place);
            unheld.extend(holders.is_empty().then_some(*region));
        }
    }
    for region in unheld {
        regions.remove(region);
        // SAFETY: we registered it, and its holders' copies are done.
        gpu.release(|driver| unsafe { driver.cuMemHostUnregister(region.begin().0) });
    }
}
