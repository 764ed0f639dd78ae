//! Memory that has one address on every side, and questions about mappings.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use davit_engine::{Cause, Device, DeviceAddr, Error, HostAddr, MemoryKind, Result, Storage};

use super::devices;
use super::images::isolated;
use crate::boundary::or_report;
use crate::convert::out;

/// One whose shared memory all of them reach, if there is any.
fn lender() -> Result<Option<&'static Arc<Device>>> {
    Ok(devices::all()?
        .iter()
        .map(|target| target.device)
        .min_by_key(|device| isolated(device).is_none()))
}

#[unsafe(no_mangle)]
extern "C" fn _Offload_shared_aligned_malloc(size: usize, align: usize) -> *mut c_void {
    or_report("_Offload_shared_aligned_malloc", null_mut(), || {
        if !align.is_power_of_two() {
            return Err(Error::invalid(format!("the alignment {align} is not a power of two")));
        }
        // SAFETY: it takes any size.
        let Some(device) = lender()? else { return Ok(unsafe { libc::memalign(align, size) }) };
        match device.allocate(
            MemoryKind::Shared,
            size.max(1).saturating_add(if align > 64 { align } else { 0 }),
        ) {
            Err(error) if matches!(error.cause(), Cause::OutOfMemory { .. }) => Ok(null_mut()),
            block => Ok(HostAddr(block?.0.next_multiple_of(align)).as_ptr()),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn _Offload_shared_malloc(size: usize) -> *mut c_void {
    _Offload_shared_aligned_malloc(size, 1)
}

/// # Safety
/// The program has finished with the memory.
#[unsafe(no_mangle)]
unsafe extern "C" fn _Offload_shared_free(memory: *mut c_void) {
    let addr = DeviceAddr(memory.addr());
    // SAFETY: the program has finished with the memory.
    or_report("_Offload_shared_free", (), || unsafe {
        match lender()? {
            Some(_) if memory.is_null() => {}
            Some(device) => {
                device.free_after_queues(device.block_at(addr).map_or(addr, |it| it.begin))?
            }
            None => libc::free(memory),
        }
        Ok(())
    });
}

/// # Safety
/// The same.
#[unsafe(no_mangle)]
unsafe extern "C" fn _Offload_shared_aligned_free(memory: *mut c_void) {
    // SAFETY: the program has finished with the memory.
    unsafe { _Offload_shared_free(memory) }
}

/// # Safety
/// The results' places are null or writable.
#[unsafe(no_mangle)]
unsafe extern "C" fn _Offload_find_associated_mic_memory(
    device: i32,
    host: usize,
    host_base: *mut usize,
    length: *mut usize,
    device_base: *mut usize,
    displacement: *mut usize,
    is_static: *mut i32,
) -> i32 {
    or_report("_Offload_find_associated_mic_memory", 0, || {
        let Some((found, base)) = devices::ready(device)?.device.mapping_at(HostAddr(host))? else {
            return Ok(0);
        };
        let (range, lasts) =
            (found.subject.range, matches!(found.storage, Storage::Global | Storage::Associated));
        let skipped = range.begin().0.saturating_sub(base.0);
        let answers = [
            (host_base, range.begin().0 - skipped),
            (length, range.len()),
            (device_base, found.device.0.wrapping_sub(skipped)),
            (displacement, skipped),
        ];
        // SAFETY: the results' places are null or writable.
        unsafe {
            answers
                .into_iter()
                .for_each(|(place, value)| _ = out(place, "").map(|it| it.set(value)));
            let _ = out(is_static, "").map(|it| it.set(lasts.into()));
        }
        Ok(found.references.clamp(1, i32::MAX as u64) as i32)
    })
}
