//! Device numbers, `OMP_TARGET_OFFLOAD`, and the routines that describe devices.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use davit_common::setting::parse_switch;
use davit_common::{say, variables};
use davit_engine::backend::threads;
use davit_engine::{Cause, Device, Error, Result};

use super::libomp::{libomp, other_runtime};
use super::location::or_die;
use super::objects;
use super::rows::ALWAYS_ATTACHES;
use crate::boundary::or_report;
use crate::process::{die, runtime};

/// `omp_initial_device`. In a construct the same number means "the default device".
pub const INITIAL_DEVICE: i64 = -1;
const INVALID_DEVICE: i32 = -2;
/// How libomp says "every device".
const ALL_DEVICES: i32 = -11;
const HOST_UID: &CStr = c"HOST";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Offload {
    Disabled,
    Default,
    Mandatory,
}

fn offload_policy() -> Offload {
    static POLICY: OnceLock<Offload> = OnceLock::new();
    let parse = |text: &str| match text.to_ascii_lowercase().as_str() {
        "disabled" => Ok(Offload::Disabled),
        "default" => Ok(Offload::Default),
        "mandatory" => Ok(Offload::Mandatory),
        _ => Err("it must be mandatory, disabled or default".into()),
    };
    let read = || variables::OMP_TARGET_OFFLOAD.read_or_warn(parse).unwrap_or(Offload::Default);
    *POLICY.get_or_init(read)
}

pub fn is_mandatory() -> bool {
    offload_policy() == Offload::Mandatory
}

/// The devices that OpenMP sees. The host's number is their count.
#[inline(always)]
pub fn visible() -> Result<&'static [Arc<Device>]> {
    static OFFERED: OnceLock<&[Arc<Device>]> = OnceLock::new();
    #[cold]
    fn offer() -> Result<&'static [Arc<Device>]> {
        let _inside = threads::enter();
        if variables::LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS.read_or_warn(parse_switch)
            == Some(true)
        {
            ALWAYS_ATTACHES.store(true, Relaxed);
        }
        if !other_runtime().map_or(Ok(true), |other| (other.offers_devices)())? {
            return Ok(&[]);
        }
        let devices =
            if offload_policy() == Offload::Disabled { &[] } else { runtime()?.devices() };
        Ok(OFFERED.get_or_init(|| devices))
    }
    let devices = OFFERED.get().copied().map_or_else(offer, Ok)?;
    Ok(if objects::why_nothing_runs(devices).is_some() { &[] } else { devices })
}

/// The device that a routine's argument names; `None` for the host.
#[inline]
pub fn named(number: impl Into<i64>) -> Result<Option<&'static Arc<Device>>> {
    let (number, devices) = (number.into(), visible()?);
    match usize::try_from(number).ok().and_then(|index| devices.get(index)) {
        None if number != INITIAL_DEVICE && number != devices.len() as i64 => {
            Err(Cause::NoSuchDevice { number, count: devices.len() }.into())
        }
        device => Ok(device),
    }
}

/// The same, in a device memory routine. There `omp_invalid_device` ends the program, and so does
/// any bad number if offloading is mandatory (OpenMP 5.2, 18.8 and 21.2.8).
#[inline]
pub fn for_memory(number: i32) -> Result<Option<&'static Arc<Device>>> {
    #[cold]
    fn refuse(number: i32, error: Error) -> Error {
        if number == INVALID_DEVICE || offload_policy() == Offload::Mandatory {
            die(format_args!("in a device memory routine: {error}"));
        }
        error
    }
    named(number).map_err(|error| refuse(number, error))
}

/// The device whose workers run a target task for that device, if there are any. A number that is
/// wrong is left for the task's construct to report.
pub fn for_task(number: i64) -> Option<&'static Device> {
    let devices = visible().ok()?;
    usize::try_from(number)
        .ok()
        .and_then(|index| devices.get(index))
        .or(devices.first())
        .map(|it| &**it)
}

/// Decides whether a construct may fall back to the host when there is no device at all.
#[cold]
pub fn without_devices(number: i64) -> Result<()> {
    let names_host = number == 0;
    if number == i64::from(INVALID_DEVICE) {
        return Err(Cause::NoSuchDevice { number, count: 0 }.into());
    }
    if offload_policy() == Offload::Disabled {
        return Ok(());
    }
    match (offload_policy(), objects::why_nothing_runs(runtime()?.devices())) {
        (Offload::Mandatory, Some(reason)) => Err(reason),
        (Offload::Mandatory, None) if !names_host => Err(Error::invalid(
            "OMP_TARGET_OFFLOAD is mandatory, but DAVIT_DEVICES offers no device",
        )),
        (_, reason) => {
            static WARNED: std::sync::Once = std::sync::Once::new();
            if let Some(reason) = reason {
                WARNED.call_once(|| say(format_args!("warning: running on the host: {reason}")));
            }
            Ok(())
        }
    }
}

fn count() -> i32 {
    // SAFETY: there is no location.
    unsafe { or_die(ptr::null(), || Ok(visible()?.len() as i32)) }
}

/// Every device's UID, terminated.
fn uids() -> Result<&'static [CString]> {
    static UIDS: OnceLock<Vec<CString>> = OnceLock::new();
    let uid =
        |device: &Arc<Device>| CString::new(device.properties().uid.clone()).unwrap_or_default();
    let all = runtime()?.devices();
    Ok(&UIDS.get_or_init(|| all.iter().map(uid).collect())[..visible()?.len()])
}

// These two are unversioned so that they take the place of libomp 22's, which cannot find a
// preloaded library to forward to.

/// The unique name of a device, or null.
#[unsafe(no_mangle)]
extern "C" fn omp_get_uid_from_device(number: i32) -> *const c_char {
    if number == INVALID_DEVICE {
        return ptr::null();
    }
    or_report("omp_get_uid_from_device", ptr::null(), || {
        Ok(match named(number)? {
            Some(device) => uids()?[device.number()].as_ptr(),
            None => HOST_UID.as_ptr(),
        })
    })
}

/// The device with that unique name, or `omp_invalid_device`.
#[unsafe(no_mangle)]
unsafe extern "C" fn omp_get_device_from_uid(uid: *const c_char) -> i32 {
    or_report("omp_get_device_from_uid", INVALID_DEVICE, || {
        // SAFETY: the caller passes null or a terminated string.
        let uid = (!uid.is_null()).then(|| unsafe { CStr::from_ptr(uid) });
        let mut all = uids()?.iter().map(CString::as_c_str).chain([HOST_UID]);
        Ok(all.position(|other| Some(other) == uid).map_or(INVALID_DEVICE, |number| number as i32))
    })
}

/// `omp_pause_resource`, for a device or for all of them. A hard pause may lose data, but need not.
#[unsafe(no_mangle)]
extern "C" fn tgt_pause_resource(kind: i32, number: i32) -> i32 {
    const SOFT: i32 = 1;
    const HARD: i32 = 2;
    or_report("omp_pause_resource", 1, || {
        if kind != SOFT && kind != HARD {
            // The other kind stops a tool, which is libomp's business.
            return Ok((number != ALL_DEVICES).into());
        }
        let devices = match number {
            ALL_DEVICES => visible()?,
            _ => match named(number)? {
                Some(device) => std::slice::from_ref(device),
                // libomp knows the host only by its other number.
                None => return Ok(libomp().map_or(1, |libomp| (libomp.pause)(kind))),
            },
        };
        devices.iter().try_for_each(|device| device.shut_down()).map(|()| 0)
    })
}

versioned! {
    /// libomp asks for this first, and finds it even in a library that was loaded after it.
    fn __tgt_get_num_devices() -> i32 {
        count()
    }

    fn omp_get_num_devices() -> i32 {
        count()
    }

    fn omp_get_initial_device() -> i32 {
        count()
    }

    /// Kernels do not come here: their device answers for itself.
    fn omp_get_device_num() -> i32 {
        count()
    }

    /// Prints a device's properties to stdout, and says whether it could.
    fn __tgt_print_device_info(number: i64) -> i32 {
        or_report("__tgt_print_device_info", 0, || {
            Ok(named(number)?.inspect(|device| crate::process::print(device)).is_some().into())
        })
    }

    /// Gives `take` a device's properties, in the words that PyOMP looks for. Says whether it could.
    fn __tgt_get_device_info(number: i32, take: extern "C" fn(*const u8, usize)) -> i32 {
        or_report("__tgt_get_device_info", 0, || {
            let Some(device) = named(number)? else { return Ok(0) };
            let name = &device.properties().name;
            let text = match name.rsplit_once(", ").filter(|_| device.properties().kind == "cuda") {
                Some((name, architecture)) => format!("CUDA OpenMP Device Number  {number}\nDevice Name  {name}\nCompute Capabilities  {architecture}\n"),
                None => format!("Device Type  Generic-elf-64bit\nDevice Name  {name}\n"),
            };
            take(text.as_ptr(), text.len());
            Ok(1)
        })
    }

    /// The most bytes that `dyn_groupprivate` can ask for. Davit does not offer that clause's memory.
    fn omp_get_gprivate_limit(_device: i32, _group: i32) -> usize {
        0
    }

    /// Prints every device's mappings to stderr.
    fn ompx_dump_mapping_tables() {
        or_report("ompx_dump_mapping_tables", (), || {
            for device in visible()? {
                let mappings = device.mappings();
                say(format_args!("device {} has {} mappings", device.number(), mappings.len()));
                mappings.iter().for_each(|mapping| say(format_args!("  {mapping}")));
            }
            Ok(())
        });
    }

    /// As `LIBOMPTARGET_INFO`, from now on.
    fn __tgt_set_info_flag(flags: u32) {
        or_report("__tgt_set_info_flag", (), || davit_tools::set_log_flags(runtime()?, flags));
    }

    /// Checks the settings. Devices start when they are first used.
    fn __tgt_rtl_init() {
        count();
    }

    fn __tgt_init_all_rtls() {
        count();
    }

    /// Gives cached memory back. Mappings stay, since other objects may still be using them.
    fn __tgt_rtl_deinit() {
        or_report("__tgt_rtl_deinit", (), || {
            visible()?.iter().for_each(|device| device.trim());
            Ok(())
        });
    }
}
