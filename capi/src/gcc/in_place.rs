//! Running a region in the program's own code, on libgomp's threads.
//!
//! Its threads still have to learn that they are on a device. They inherit their default device, which
//! has no other use inside a region, so that carries the device's number.

use std::ptr::null;

use super::libgomp::{HOST, Region, libgomp};
use super::or_die;

/// What is added to the number.
const MARK: i32 = 1 << 30;

/// The kernel of an [in-place image](davit_backends::cpu::gcc::in_place).
pub unsafe extern "C" fn run(args: *const usize, region: Region, device: i32) {
    unsafe extern "C" fn begin(call: *const usize) {
        // SAFETY: libgomp passes on the tuple below, and the region takes those arguments.
        unsafe {
            let (args, region, device) = *call.cast::<(*const usize, Region, i32)>();
            (or_die(libgomp).set_default_device)(MARK + device);
            region(args);
        }
    }
    let call = (args, region, device);
    // SAFETY: with no items, libgomp only gives the function the state of an initial thread.
    unsafe {
        (or_die(libgomp).target)(
            HOST,
            begin,
            0,
            (&raw const call).cast(),
            null(),
            null(),
            0,
            null(),
            &0,
        )
    }
}

/// The device whose region the calling thread is in.
pub fn device() -> Option<i32> {
    Some((or_die(libgomp).default_device)()).filter(|&it| it >= MARK).map(|it| it - MARK)
}

extern "C" fn is_initial_device() -> i32 {
    device().is_none().into()
}

extern "C" fn device_number() -> i32 {
    // SAFETY: any thread may ask.
    device().unwrap_or_else(|| unsafe { crate::openmp::devices::omp_get_num_devices() })
}

extern "C" fn is_on(kind: i32) -> i32 {
    const NONE: i32 = 0;
    const ON_HOST: i32 = 2;
    const NOT_HOST: i32 = 4;
    if device().is_some() { kind == NOT_HOST } else { kind == ON_HOST || kind == NONE }.into()
}

extern "C" fn is_on_by_reference(kind: &i32) -> i32 {
    is_on(*kind)
}

take_from_libgomp! {
    "OMP_4.0" {
        omp_is_initial_device => is_initial_device;
        omp_is_initial_device_ => is_initial_device;
    }
    "OMP_5.0.2" {
        omp_get_device_num => device_number;
        omp_get_device_num_ => device_number;
    }
    "OACC_2.0" {
        acc_on_device => is_on;
        acc_on_device_h_ => is_on_by_reference;
    }
}
