//! The device tracing interface: records of a device's events, in buffers that the tool supplies.
//! A cursor is the address of a record, and device time is in nanoseconds.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::Mutex;

use davit_backends::MAX_DEVICES;
use davit_engine::tool::now;
use davit_engine::{Device, HostAddr};

use super::abi::{Address, Details, Record, callback};
use crate::openmp::libomp;
use crate::process::{lock, runtime};

const RECORD: usize = size_of::<Record>();
const KINDS: [u32; 3] = [callback::TARGET, callback::DATA_OP, callback::SUBMIT];
const SET_ERROR: i32 = 0;
const SET_NEVER: i32 = 1;
const SET_ALWAYS: i32 = 5;
const RECORD_OMPT: i32 = 1;
const RECORD_INVALID: i32 = 3;

type Request = unsafe extern "C" fn(i32, *mut Address, *mut usize);
type Complete = unsafe extern "C" fn(i32, Address, usize, Address, i32);

/// An `ompt_device_t`.
pub struct Tracer(Mutex<State>);

struct State {
    /// A bit for each kind of record that is wanted, by its callback's number.
    wanted: u64,
    callbacks: Option<(Request, Complete)>,
    is_paused: bool,
    /// The tool's buffer, its size, and the bytes in use.
    buffer: Option<(Address, usize, usize)>,
}

static TRACERS: [Tracer; MAX_DEVICES] = [const {
    Tracer(Mutex::new(State { wanted: 0, callbacks: None, is_paused: false, buffer: None }))
}; _];

impl Tracer {
    pub fn numbered(device: usize) -> &'static Self {
        &TRACERS[device]
    }

    pub fn of(device: &Device) -> &'static Self {
        Self::numbered(device.number())
    }

    fn number(&self) -> i32 {
        ((std::ptr::from_ref(self).addr() - TRACERS.as_ptr().addr()) / size_of::<Self>()) as i32
    }

    /// Adds a record, if it is wanted and the tool has room for it.
    pub fn add(&self, kind: u32, time: u64, target: u64, details: Details) {
        let mut state = lock(&self.0);
        let kind =
            [kind, kind + callback::EMI].into_iter().find(|kind| state.wanted >> kind & 1 != 0);
        let (Some(kind), Some((request, _)), false) = (kind, state.callbacks, state.is_paused)
        else {
            return;
        };
        let (buffer, size, used) = state.buffer.get_or_insert_with(|| {
            let (mut buffer, mut size) = (0, 0);
            // SAFETY: it is the tool's function, and takes these.
            unsafe { request(self.number(), &mut buffer, &mut size) };
            (buffer, if buffer == 0 { 0 } else { size }, 0)
        });
        if *size - *used >= RECORD {
            let thread = rustix::thread::gettid().as_raw_pid() as u64;
            // SAFETY: the tool has given us these bytes.
            unsafe {
                HostAddr(*buffer + *used).as_ptr::<Record>().write_unaligned(Record {
                    kind,
                    time,
                    thread,
                    target,
                    details,
                })
            };
            *used += RECORD;
        }
        if *size - *used < RECORD {
            self.deliver(state);
        }
    }

    /// Gives the tool its buffer back, with no lock held.
    fn deliver(&self, mut state: crate::process::Locked<'_, State>) {
        let (buffer, callbacks) = (state.buffer.take(), state.callbacks);
        drop(state);
        if let (Some((buffer @ 1.., _, used)), Some((_, complete))) = (buffer, callbacks) {
            // SAFETY: it is the tool's function, and takes these. The buffer is the tool's again.
            unsafe { complete(self.number(), buffer, used, buffer, 1) };
        }
    }

    pub fn stop(&self) {
        let mut state = lock(&self.0);
        state.is_paused = true;
        self.deliver(state);
        lock(&self.0).callbacks = None;
    }
}

/// Defines the entry points, and [`lookup`] to find them by name.
macro_rules! entry_points {
    ($(fn $name:ident($($arg:tt: $type:ty),*) -> $result:ty $body:block)*) => {
        $(unsafe extern "C" fn $name($($arg: $type),*) -> $result $body)*

        /// # Safety
        /// The name is terminated.
        pub unsafe extern "C" fn lookup(name: *const c_char) -> *const c_void {
            // SAFETY: the name is terminated.
            match unsafe { CStr::from_ptr(name) }.to_str() {
                $(Ok(stringify!($name)) => $name as *const c_void,)*
                _ => null(),
            }
        }
    };
}

entry_points! {
    fn ompt_get_device_num_procs(device: Option<&Tracer>) -> i32 {
        let device = device.and_then(|it| runtime().ok()?.device(it.number().into()).ok());
        device.map_or(0, |device| device.properties().compute_units as i32)
    }

    fn ompt_get_device_time(_: Option<&Tracer>) -> u64 {
        now()
    }

    fn ompt_translate_time(_: Option<&Tracer>, time: u64) -> f64 {
        libomp::libomp().map_or(0.0, |libomp| (libomp.wall_time)()) + (time as f64 - now() as f64) / 1e9
    }

    fn ompt_set_trace_ompt(device: Option<&Tracer>, enables: u32, kind: u32) -> i32 {
        let bits = match kind {
            0 => KINDS.iter().map(|kind| (1 << kind) | (u64::from(enables == 0) << (kind + callback::EMI))).sum(),
            _ if KINDS.iter().any(|it| [*it, it + callback::EMI].contains(&kind)) => 1u64 << kind,
            _ => return SET_NEVER,
        };
        let Some(mut state) = device.map(|device| lock(&device.0)) else { return SET_ERROR };
        state.wanted = if enables == 0 { state.wanted & !bits } else { state.wanted | bits };
        SET_ALWAYS
    }

    fn ompt_set_trace_native(_: Option<&Tracer>, _: i32, _: i32) -> i32 {
        SET_NEVER
    }

    fn ompt_start_trace(device: Option<&Tracer>, request: Option<Request>, complete: Option<Complete>) -> i32 {
        let (Some(device), Some(callbacks)) = (device, request.zip(complete)) else { return 0 };
        device.stop();
        let mut state = lock(&device.0);
        (state.callbacks, state.is_paused) = (Some(callbacks), false);
        1
    }

    fn ompt_pause_trace(device: Option<&Tracer>, pauses: i32) -> i32 {
        device.map(|device| lock(&device.0).is_paused = pauses != 0).is_some().into()
    }

    fn ompt_flush_trace(device: Option<&Tracer>) -> i32 {
        device.map(|device| device.deliver(lock(&device.0))).is_some().into()
    }

    fn ompt_stop_trace(device: Option<&Tracer>) -> i32 {
        device.map(Tracer::stop).is_some().into()
    }

    fn ompt_advance_buffer_cursor(_: Option<&Tracer>, buffer: Address, size: usize, current: Address, next: Option<&mut Address>) -> i32 {
        let is_there = current >= buffer && current - buffer + 2 * RECORD <= size;
        next.filter(|_| is_there).map(|next| *next = current + RECORD).is_some().into()
    }

    fn ompt_get_record_type(buffer: Address, current: Address) -> i32 {
        if buffer != 0 && current >= buffer { RECORD_OMPT } else { RECORD_INVALID }
    }

    fn ompt_get_record_ompt(_: Address, current: Address) -> *mut Record {
        HostAddr(current).as_ptr()
    }

    fn ompt_get_record_native(_: Address, _: Address, _: *mut u64) -> *mut c_void {
        null_mut()
    }

    fn ompt_get_record_abstract(_: *mut c_void) -> *mut c_void {
        null_mut()
    }
}
