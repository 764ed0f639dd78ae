//! Interop objects.

use std::ffi::{c_char, c_void};

use davit_engine::interop::{Interop, Preference, Request};
use davit_engine::{Error, HostAddr};

use super::events::davit_event;
use super::queues::davit_queue;
use super::status::{davit_status, status};
use crate::convert::{self, array, handle, null, opaque, out, write_struct};
use crate::process::runtime;

#[doc(hidden)]
pub struct davit_interop_s;
/// A device in a foreign runtime's terms, for a library that works on it beside Davit. An
/// `omp_interop_t` is the same thing, and can be cast.
pub type davit_interop = *mut davit_interop_s;

/// This API as a foreign runtime, which every device supports. Other ids are OpenMP's `omp_ifr_` values.
pub const DAVIT_RUNTIME_NATIVE: i32 = 100;
const _: () = assert!(DAVIT_RUNTIME_NATIVE == davit_engine::backend::Foreign::NATIVE.runtime);

/// The object has a queue: OpenMP's `targetsync`.
pub const DAVIT_INTEROP_QUEUE: u32 = 0x1;
/// That queue must run in order.
pub const DAVIT_INTEROP_IN_ORDER: u32 = 0x2;

/// What an interop object offers. A handle that the runtime has no use for is NULL.
#[repr(C)]
pub struct davit_interop_info {
    /// Set this to `sizeof(davit_interop_info)`.
    pub struct_size: usize,
    /// Davit's number for the device.
    pub device_number: i64,
    /// The foreign runtime's id.
    pub runtime: i32,
    /// The vendor's id, as OpenMP numbers them.
    pub vendor: i32,
    /// The runtime's name.
    pub runtime_name: *const c_char,
    /// The vendor's name.
    pub vendor_name: *const c_char,
    /// The runtime's handle of the platform.
    pub platform: *mut c_void,
    /// Its handle of the device.
    pub device: *mut c_void,
    /// Its handle of the device's context.
    pub context: *mut c_void,
    /// The object's queue, which ends with it; NULL if it has none.
    pub queue: davit_queue,
    /// The runtime's handle of that queue, such as a `CUstream`.
    pub stream: *mut c_void,
    /// The runtime's number for the device, such as a `CUdevice`; -1 if it has none.
    pub ordinal: i64,
}

/// Runs on the thread of a barrier or release, after its wait. The object is still valid.
pub type davit_interop_callback =
    Option<unsafe extern "C" fn(interop: davit_interop, data: *mut c_void)>;

/// Creates an interop object for the first of `count` preferred runtimes that the device supports, or
/// else for its own. `flags` has any of the `DAVIT_INTEROP_` bits. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_interop_create(
    device: i32,
    flags: u32,
    runtimes: *const i32,
    count: usize,
    interop: *mut davit_interop,
) -> davit_status {
    status(|| {
        if flags & !(DAVIT_INTEROP_QUEUE | DAVIT_INTEROP_IN_ORDER) != 0 {
            return Err(Error::invalid(format!("`flags`, {flags:#x}, has an unknown bit")));
        }
        // SAFETY: there are `count` runtimes, and the result's place is null or writable.
        let (runtimes, interop) =
            unsafe { (array(runtimes, count, "runtimes")?, out(interop, "interop")?) };
        let prefer = |&runtime| Preference {
            runtime,
            in_order: flags & DAVIT_INTEROP_IN_ORDER != 0,
            attributes: 0,
        };
        let preferences: Vec<_> = runtimes.iter().chain(&[0]).map(prefer).collect();
        let request =
            Request { has_queue: flags & DAVIT_INTEROP_QUEUE != 0, preferences: &preferences };
        let object = Interop::new(runtime()?, convert::device(device)?, request)?;
        interop.set(opaque(runtime()?.interops().insert(object)?))
    })
}

/// Describes an interop object. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_interop_describe(
    interop: davit_interop,
    info: *mut davit_interop_info,
) -> davit_status {
    status(|| {
        let interop = runtime()?.interops().get(handle(interop))?;
        let foreign = interop.foreign();
        let value = davit_interop_info {
            struct_size: 0,
            device_number: interop.device().number() as i64,
            runtime: foreign.runtime,
            vendor: foreign.vendor,
            runtime_name: foreign.runtime_name.as_ptr(),
            vendor_name: foreign.vendor_name.as_ptr(),
            platform: HostAddr(foreign.platform).as_ptr(),
            device: HostAddr(foreign.device).as_ptr(),
            context: HostAddr(foreign.context).as_ptr(),
            queue: interop.queue_handle().map_or(std::ptr::null_mut(), opaque),
            stream: HostAddr(interop.stream().unwrap_or(0)).as_ptr(),
            ordinal: foreign.ordinal.unwrap_or(-1).into(),
        };
        // SAFETY: a pointer that is not null leads to a writable struct that starts with its size.
        unsafe { write_struct(info, value, "info") }
    })
}

/// Has the next blocking barrier, or the release, call `callback` once. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_interop_on_completion(
    interop: davit_interop,
    callback: davit_interop_callback,
    data: *mut c_void,
) -> davit_status {
    status(|| {
        let (interop, callback, data) =
            (handle(interop), callback.ok_or_else(|| null("callback"))?, HostAddr::of(data));
        // SAFETY: the program's own function and data.
        runtime()?
            .interops()
            .get(interop)?
            .on_completion(move || unsafe { callback(opaque(interop), data.as_ptr()) })
    })
}

/// Sees to it that the object's pending work has been started. Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn davit_interop_flush(interop: davit_interop) -> davit_status {
    status(|| runtime()?.interops().get(handle(interop))?.flush())
}

/// Waits for the object's queue, then runs its callbacks. Any thread outside that queue; blocks.
#[unsafe(no_mangle)]
pub extern "C" fn davit_interop_barrier(interop: davit_interop) -> davit_status {
    status(|| runtime()?.interops().get(handle(interop))?.barrier())
}

/// Orders the object's later work behind its earlier work, and records `event`, unless that is NULL,
/// between them. Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn davit_interop_barrier_async(
    interop: davit_interop,
    event: davit_event,
) -> davit_status {
    status(|| {
        let interop = runtime()?.interops().get(handle(interop))?;
        let event =
            (!event.is_null()).then(|| runtime()?.events().get(handle(event))).transpose()?;
        if let Some((queue, event)) = interop.queue().zip(event) {
            queue.record(&event);
        }
        Ok(())
    })
}

/// A last blocking barrier, which also ends the handle. Any thread outside the object's queue; blocks.
#[unsafe(no_mangle)]
pub extern "C" fn davit_interop_release(interop: davit_interop) -> davit_status {
    status(|| runtime()?.release_interop(handle(interop)))
}
