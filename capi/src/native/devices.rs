//! Devices.

use std::ffi::c_char;

use super::status::{davit_status, status};
use crate::convert::{self, out, write_struct};
use crate::process::{print, runtime};

/// The device number that stands for the host, in copies and fills.
pub const DAVIT_HOST: i32 = -1;

/// The facts about a device. The texts are terminated.
#[repr(C)]
pub struct davit_properties {
    /// Set this to `sizeof(davit_properties)`.
    pub struct_size: usize,
    /// The kind, as `DAVIT_DEVICES` spells it.
    pub kind: [c_char; 16],
    /// A name for people.
    pub name: [c_char; 256],
    /// A name that no other device of the process has.
    pub uid: [c_char; 64],
    /// Bytes of device memory.
    pub memory: u64,
    /// Cores, or multiprocessors.
    pub compute_units: u64,
    /// 1 if the device and the host can use each other's addresses.
    pub shares_host_memory: u64,
}

/// A device's state, and its totals since the process began, through every interface.
#[repr(C)]
pub struct davit_statistics {
    /// Set this to `sizeof(davit_statistics)`.
    pub struct_size: usize,
    /// Entries in the mapping table.
    pub mappings: u64,
    /// Host bytes that they cover.
    pub mapped_bytes: u64,
    /// Bytes taken from the device, whether in use or cached.
    pub reserved_bytes: u64,
    /// Bytes copied to the device.
    pub bytes_in: u64,
    /// Bytes copied from it.
    pub bytes_out: u64,
    /// Kernels started.
    pub launches: u64,
}

fn field<const N: usize>(text: &str) -> [c_char; N] {
    let text = &text.as_bytes()[..text.floor_char_boundary(N - 1)];
    std::array::from_fn(|index| text.get(index).map_or(0, |&byte| byte as c_char))
}

/// Counts the devices, which are numbered from 0 as in OpenMP. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_device_count(count: *mut i32) -> davit_status {
    // SAFETY: the result's pointer is null or writable.
    status(|| unsafe { out(count, "count")? }.set(runtime()?.devices().len() as i32))
}

/// Readies a device now, which its first use would do anyway. Any thread; blocks while images load.
#[unsafe(no_mangle)]
pub extern "C" fn davit_device_initialize(device: i32) -> davit_status {
    status(|| convert::device(device)?.initialize())
}

/// Waits for the device's queues, then ends its threads and frees its cached memory. Mappings,
/// allocations and handles stay valid, and the device starts again when it is next used.
/// Any thread outside the device's queues; blocks.
#[unsafe(no_mangle)]
pub extern "C" fn davit_device_shutdown(device: i32) -> davit_status {
    status(|| convert::device(device)?.shut_down())
}

/// Waits for the work that is in any of the device's queues. Reports a failure in the work submitted
/// since the last call, unless its queue has been synchronized; it also stays with that queue.
/// Any thread outside the device's queues; blocks.
#[unsafe(no_mangle)]
pub extern "C" fn davit_device_synchronize(device: i32) -> davit_status {
    status(|| convert::device(device)?.synchronize())
}

/// Describes a device. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_device_properties(
    device: i32,
    properties: *mut davit_properties,
) -> davit_status {
    status(|| {
        let facts = convert::device(device)?.properties();
        let value = davit_properties {
            struct_size: 0,
            kind: field(facts.kind),
            name: field(&facts.name),
            uid: field(&facts.uid),
            memory: facts.memory,
            compute_units: facts.compute_units as u64,
            shares_host_memory: facts.shares_host_memory.into(),
        };
        // SAFETY: a pointer that is not null leads to a writable struct that starts with its size.
        unsafe { write_struct(properties, value, "properties") }
    })
}

/// Reads a device's statistics. Any thread; does not block, but walks the mapping table.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_device_statistics(
    device: i32,
    statistics: *mut davit_statistics,
) -> davit_status {
    status(|| {
        let davit_engine::Statistics {
            mappings,
            mapped_bytes,
            reserved_bytes,
            bytes_in,
            bytes_out,
            launches,
            ..
        } = convert::device(device)?.statistics();
        let value = davit_statistics {
            struct_size: 0,
            mappings,
            mapped_bytes,
            reserved_bytes,
            bytes_in,
            bytes_out,
            launches,
        };
        // SAFETY: a pointer that is not null leads to a writable struct that starts with its size.
        unsafe { write_struct(statistics, value, "statistics") }
    })
}

/// Prints a line about a device to stdout. Any thread; blocks as `puts` does.
#[unsafe(no_mangle)]
pub extern "C" fn davit_device_print(device: i32) -> davit_status {
    status(|| convert::device(device).map(print))
}

/// Says whether the device uses mapped data in place. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_device_is_zero_copy(device: i32, answer: *mut bool) -> davit_status {
    // SAFETY: the result's pointer is null or writable.
    status(|| unsafe { out(answer, "answer")? }.set(convert::device(device)?.maps_in_place()))
}

/// Says whether a copy between two devices needs no staging on the host. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_device_can_exchange(
    device: i32,
    other: i32,
    answer: *mut bool,
) -> davit_status {
    status(|| {
        let can = convert::device(device)?.exchanges_directly_with(convert::device(other)?);
        // SAFETY: the result's pointer is null or writable.
        unsafe { out(answer, "answer")? }.set(can)
    })
}
