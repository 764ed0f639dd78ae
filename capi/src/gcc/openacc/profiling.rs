//! Events for the tools that use OpenACC's profiling interface.
//!
//! libgomp keeps their callbacks, and calls them for us. There are events for devices and directives, and
//! none for the allocations and copies in those.

use std::cell::Cell;
use std::ffi::c_char;
use std::ptr::null;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use davit_common::variables;

use crate::gcc::libgomp::libgomp;
use crate::gcc::or_die;

/// The `acc_event_t` that starts something, which is one less than that which ends it, and its `acc_construct_t`.
#[derive(Clone, Copy)]
pub struct Kind(i32, i32);

const ROUTINE: i32 = 15;
pub const INIT: Kind = Kind(1, ROUTINE);
pub const SHUT_DOWN: Kind = Kind(3, ROUTINE);
pub const BEGIN_DATA: Kind = Kind(10, 3);
pub const END_DATA: Kind = Kind(12, 3);
pub const ENTER: Kind = Kind(10, 4);
pub const EXIT: Kind = Kind(12, 5);
pub const UPDATE: Kind = Kind(14, 12);
pub const COMPUTE: Kind = Kind(16, 0);
pub const WAIT: Kind = Kind(24, 14);

/// `acc_prof_info`
#[repr(C)]
struct Common {
    event: i32,
    bytes: i32,
    version: i32,
    device_kind: i32,
    device: i32,
    thread: i32,
    queues: [isize; 2],
    file_and_function: [*const c_char; 2],
    lines: [i32; 4],
}

/// `acc_other_event_info`
#[repr(C)]
struct Particular {
    event: i32,
    bytes: i32,
    construct: i32,
    is_implicit: i32,
    for_the_tool: usize,
}

/// `acc_api_info`
#[repr(C)]
struct Api {
    api: i32,
    bytes: i32,
    device_kind: i32,
    vendor: i32,
    handles: [usize; 3],
}

static HAS_TOOLS: AtomicBool = AtomicBool::new(false);
static IS_OFF: AtomicBool = AtomicBool::new(false);
thread_local!(static IS_OFF_HERE: Cell<bool> = const { Cell::new(false) });

/// Notes a tool that libgomp has loaded itself.
pub fn prepare() {
    HAS_TOOLS.fetch_or(variables::ACC_PROFLIB.get().is_some(), Relaxed);
}

/// Calls `body` between the two events. `describe` gives the device's kind and number, and the queue.
#[inline]
pub fn around<T>(
    Kind(event, construct): Kind,
    describe: impl FnOnce() -> [i32; 3],
    body: impl FnOnce() -> T,
) -> T {
    if !HAS_TOOLS.load(Relaxed) || IS_OFF.load(Relaxed) || IS_OFF_HERE.get() {
        return body();
    }
    let [device_kind, device, queue] = describe();
    let mut common = Common {
        event,
        bytes: size_of::<Common>() as i32,
        version: 201711,
        device_kind,
        device,
        thread: -1,
        queues: [queue as isize; 2],
        file_and_function: [null(); 2],
        lines: [-1; 4],
    };
    let mut particular = Particular {
        event,
        bytes: size_of::<Particular>() as i32,
        construct,
        is_implicit: 0,
        for_the_tool: 0,
    };
    let mut api =
        Api { api: 0, bytes: size_of::<Api>() as i32, device_kind, vendor: -1, handles: [0; 3] };
    let mut tell = |event| {
        (common.event, particular.event) = (event, event);
        // SAFETY: those are the three structures that it takes.
        unsafe {
            (or_die(libgomp).tell_tools)(
                (&raw mut common).cast(),
                (&raw mut particular).cast(),
                (&raw mut api).cast(),
            )
        }
    };
    tell(event);
    let result = body();
    tell(event + 1);
    result
}

/// `acc_prof_register` or `acc_prof_unregister`. With no event, they turn all events on or off.
unsafe extern "C" fn change<const ADDS: bool>(event: i32, callback: usize, how: i32) {
    const TOGGLE: i32 = 1;
    const TOGGLE_FOR_THREAD: i32 = 2;
    match (event, callback, how) {
        (0, 0, TOGGLE) => IS_OFF.store(!ADDS, Relaxed),
        (0, 0, TOGGLE_FOR_THREAD) => return IS_OFF_HERE.set(!ADDS),
        _ => HAS_TOOLS.store(true, Relaxed),
    }
    // SAFETY: the arguments are the tool's own for that routine.
    unsafe { or_die(libgomp).change_tools[usize::from(ADDS)](event, callback, how) }
}

take_from_libgomp! {
    "OACC_2.5.1" {
        acc_prof_register => change::<true>;
        acc_prof_unregister => change::<false>;
    }
}
