//! OpenACC's current device, and the routines that describe devices.

use std::cell::Cell;
use std::ffi::{CString, c_char};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, LazyLock};

use davit_common::setting::parse_count;
use davit_common::variables;
use davit_engine::{Cause, Device, Error, Result};
use davit_tools::Memo;

use super::{profiling, queues};
use crate::gcc::libgomp::libgomp;
use crate::gcc::or_die;
use crate::process::runtime;

pub type Current = &'static Arc<Device>;

/// Values of `acc_device_t`. Programs name their GPU's maker, so either of those means our devices.
const CURRENT: i32 = -1;
const NONE: i32 = 0;
const DEFAULT: i32 = 1;
const HOST: i32 = 2;
const NOT_HOST: i32 = 4;
const MAKERS: [i32; 2] = [5, 8];

/// The last of those that the program has chosen.
static KIND: AtomicI32 = AtomicI32::new(NOT_HOST);

/// In place of a device's number.
const ON_HOST: i32 = -1;

static FROM_SETTINGS: LazyLock<i32> = LazyLock::new(|| {
    let is_host =
        variables::ACC_DEVICE_TYPE.get().is_some_and(|it| it.eq_ignore_ascii_case("host"));
    if is_host {
        ON_HOST
    } else {
        variables::ACC_DEVICE_NUM.read_or_warn(parse_count).unwrap_or(0) as i32
    }
});

/// The last choice of any thread, which is that of those which have made none.
static LATEST: LazyLock<AtomicI32> = LazyLock::new(|| AtomicI32::new(*FROM_SETTINGS));

thread_local!(static CHOSEN: Cell<Option<i32>> = const { Cell::new(None) });

fn number() -> i32 {
    let number = CHOSEN.get().unwrap_or_else(|| LATEST.load(Relaxed));
    CHOSEN.set(Some(number));
    number
}

fn numbered(number: i32) -> Result<Option<Current>> {
    let all = runtime()?.devices();
    match all.get(number as usize) {
        None if number != ON_HOST && !all.is_empty() => {
            Err(Cause::NoSuchDevice { number: number.into(), count: all.len() }.into())
        }
        device => Ok(device),
    }
}

/// `None` for the host.
pub fn current() -> Result<Option<Current>> {
    numbered(number())
}

/// Whether tools have been told of a start since the last shutdown.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Calls `body` between two events for tools, and first tells them of the start if that is due.
#[inline]
pub fn observed<T>(
    kind: profiling::Kind,
    device: Option<Current>,
    queue: i32,
    body: impl FnOnce() -> T,
) -> T {
    let describe = |queue| {
        device.map_or([HOST, -1, queue], |it| [KIND.load(Relaxed), it.number() as i32, queue])
    };
    if !HAS_STARTED.load(Relaxed) && !HAS_STARTED.swap(true, Relaxed) {
        profiling::prepare();
        profiling::around(profiling::INIT, || describe(queues::SYNC), || ());
    }
    profiling::around(kind, || describe(queue), body)
}

/// The body of a routine that has this answer on the host.
pub fn on_device<T>(on_host: T, body: impl FnOnce(Current) -> Result<T>) -> T {
    or_die(|| current()?.map_or(Ok(on_host), body))
}

fn means_host(kind: i32) -> bool {
    if ![CURRENT, NONE, DEFAULT, HOST, NOT_HOST].contains(&kind) && !MAKERS.contains(&kind) {
        or_die(|| Err(Error::invalid(format!("{kind} is not a value of acc_device_t"))))
    }
    kind == HOST
        || kind == DEFAULT && *FROM_SETTINGS == ON_HOST
        || [CURRENT, NONE].contains(&kind) && number() == ON_HOST
}

extern "C" fn count(kind: i32) -> i32 {
    match kind {
        NONE => 0,
        _ if means_host(kind) => 1,
        _ => or_die(runtime).devices().len() as i32,
    }
}

extern "C" fn set_number(number: i32, kind: i32) {
    let number = match number {
        _ if means_host(kind) => ON_HOST,
        0.. => number,
        _ => FROM_SETTINGS.max(0),
    };
    or_die(|| numbered(number));
    CHOSEN.set(Some(number));
    LATEST.store(number, Relaxed);
    if MAKERS.contains(&kind) {
        KIND.store(kind, Relaxed);
    }
}

extern "C" fn get_number(kind: i32) -> i32 {
    if kind == HOST { 0 } else { number().max(0) }
}

extern "C" fn set_kind(kind: i32) {
    set_number(number(), kind);
}

extern "C" fn get_kind() -> i32 {
    on_device(HOST, |_| Ok(KIND.load(Relaxed)))
}

extern "C" fn init(kind: i32) {
    set_kind(kind);
    HAS_STARTED.store(true, Relaxed);
    profiling::prepare();
    observed(profiling::INIT, or_die(current), queues::SYNC, || {
        on_device((), |device| device.initialize())
    });
}

/// Mappings stay, since OpenMP's constructs may be using them.
extern "C" fn shut_down(_kind: i32) {
    let idle = |device: &Arc<Device>| queues::wait(device, None).map(|()| device.trim());
    observed(profiling::SHUT_DOWN, or_die(current), queues::SYNC, || {
        or_die(|| runtime()?.devices().iter().try_for_each(idle))
    });
    HAS_STARTED.store(false, Relaxed);
}

fn described(number: i32, kind: i32) -> Option<Current> {
    match kind {
        CURRENT => or_die(current),
        _ => or_die(runtime).devices().get(number as usize).filter(|_| !means_host(kind)),
    }
}

extern "C" fn property(number: i32, kind: i32, which: i32) -> usize {
    const MEMORY: i32 = 1;
    const FREE_MEMORY: i32 = 2;
    match (described(number, kind), which) {
        (Some(device), MEMORY) => device.properties().memory as usize,
        (Some(device), FREE_MEMORY) => {
            (device.properties().memory as usize).saturating_sub(device.reserved_bytes())
        }
        _ => 0,
    }
}

extern "C" fn property_text(number: i32, kind: i32, which: i32) -> *const c_char {
    const NAME: i32 = 0x10001;
    const VENDOR: i32 = 0x10002;
    const DRIVER: i32 = 0x10003;
    const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "\0");
    static NAMES: Memo<CString> = Memo::new();
    match (described(number, kind), which) {
        (Some(device), NAME) => NAMES
            .get(device.number() + 1, || {
                CString::new(device.properties().name.clone()).unwrap_or_default()
            })
            .as_ptr(),
        (Some(_), VENDOR) => c"Davit".as_ptr(),
        (Some(_), DRIVER) => VERSION.as_ptr().cast(),
        (None, _) if means_host(kind) => {
            (or_die(libgomp).property_text)(number.max(0), HOST, which)
        }
        _ => std::ptr::null(),
    }
}

take_from_libgomp! {
    "OACC_2.0" {
        acc_get_num_devices => count;
        acc_set_device_num => set_number;
        acc_get_device_num => get_number;
        acc_set_device_type => set_kind;
        acc_get_device_type => get_kind;
        acc_init => init;
        acc_shutdown => shut_down;
    }
    "OACC_2.6" {
        acc_get_property => property;
        acc_get_property_string => property_text;
    }
}
