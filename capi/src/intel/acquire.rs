//! The calls that make an offload: acquiring a device, and then handing it the work.

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use davit_common::{printable, say};
use davit_engine::tool::{self, Site};
use davit_engine::{Cause, Error, HostAddr, Label, Queue, Result};
use davit_tools::{Memo, sites};
use rustix::thread::CpuSet;

use super::decode::{self, MOST_VARIABLES, Memory, VAR_DESC};
use super::devices::{self, Target};
use super::images::Own;
use super::job::Job;
use super::packet::Slot;
use super::report::{Phase, Report};
use super::signals::Signal;
use super::stack::Frame;
use super::streams::{self, Stream};
use crate::boundary::boundary;
use crate::convert::{array, text};
use crate::last_error;
use crate::process::{die, lock, runtime};

const TARGET_MIC: i32 = 2;
const OMP_ASYNC: u32 = 2;

/// An `_Offload_result`.
#[derive(Clone, Copy)]
enum Verdict {
    Success = 0,
    Unavailable = 2,
    OutOfMemory = 3,
    ProcessDied = 4,
    Error = 5,
}

#[repr(C)]
struct Status {
    result: i32,
    device: i32,
    bytes: [usize; 2],
}

/// What is behind an `OFFLOAD`.
struct Offload {
    target: &'static Target,
    /// Whether a wait for all streams means every device's.
    is_anywhere: bool,
    stream: i64,
    caller: Caller,
    /// Where it is, if there are tools to tell.
    site: Option<&'static Site>,
    report: Report,
}

/// Who is told of a failure.
struct Caller {
    status: *mut Status,
    is_optional: bool,
    place: String,
}

/// The rest of the arguments of `__offload_offload3`.
struct Call {
    name: *const c_char,
    is_empty: bool,
    count: i32,
    vars: usize,
    names: *const [*const c_char; 2],
    wait_count: i32,
    waits: *const usize,
    signal: *const usize,
    frame: Frame,
    flags: u32,
}

static TASK_CALLBACK: Mutex<Option<unsafe extern "C" fn(usize)>> = Mutex::new(None);

fn verdict(error: &Error) -> Verdict {
    match error.cause() {
        Cause::NoSuchDevice { count: 0, number: 0.. } => Verdict::Unavailable,
        Cause::OutOfMemory { .. } => Verdict::OutOfMemory,
        Cause::DeviceLost(_) | Cause::Fault(..) => Verdict::ProcessDied,
        _ => Verdict::Error,
    }
}

impl Caller {
    /// # Safety
    /// The status is null or writable.
    unsafe fn fail(&self, error: &Error) {
        let (verdict, place) = (verdict(error), &self.place);
        last_error::set(error);
        // SAFETY: the status is null or writable.
        match unsafe { self.status.as_mut() } {
            Some(status) => status.result = verdict as i32,
            None if !self.is_optional => die(format_args!("{place}: {error}")),
            None => {}
        }
        if !matches!(verdict, Verdict::Unavailable) {
            say(format_args!("error: {place}: {error}"));
        }
    }
}

impl Offload {
    /// # Safety
    /// The call's pointers are the program's.
    unsafe fn wait(&self, call: &Call) -> Result<()> {
        if call.wait_count == -1 {
            let device =
                if self.is_anywhere || self.stream != 0 { -1 } else { self.target.number as i32 };
            return streams::select(device, self.stream)?.iter().try_for_each(Stream::wait);
        }
        let count = usize::try_from(call.wait_count)
            .map_err(|_| Error::invalid("the count of waits is negative"))?;
        // SAFETY: the program passes `count` signals.
        for &key in unsafe { array(call.waits, count, "waits")? } {
            let signal = self.target.signals.get(key)?;
            signal.event.synchronize()?;
            if let Some(error) = lock(&signal.outcome).take() {
                // SAFETY: a program keeps an offload's status until it has waited for that.
                unsafe { HostAddr(signal.status).as_ptr::<Status>().as_mut() }
                    .into_iter()
                    .for_each(|it| it.result = verdict(&error) as i32);
                return Err(error);
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::wait`].
    unsafe fn prepare(&mut self, call: &Call) -> Result<(Job, Vec<Slot>)> {
        let count = usize::try_from(call.count).ok().filter(|&count| count <= MOST_VARIABLES);
        let count = count.ok_or_else(|| {
            Error::invalid(format!("an offload has from 0 to {MOST_VARIABLES} variables"))
        })?;
        // SAFETY: the call's names and descriptors are the program's, as the header describes them.
        unsafe {
            let text_of = |index: usize| {
                let name = call.names.as_ref().map(|_| (*call.names.add(index))[0]);
                name.filter(|name| !name.is_null())
            };
            let name_of = |index: usize| {
                text_of(index).map_or(format!("variable {index}"), |name| {
                    printable(&CStr::from_ptr(name).to_string_lossy())
                })
            };
            let blame = |(index, error): (usize, Error)| match verdict(&error) {
                Verdict::Error => Error::invalid(format!("{}: {error}", name_of(index))),
                _ => error,
            };
            let entry = (!call.is_empty)
                .then(|| self.target.entry(&text(call.name, "name")?.to_string_lossy()));
            let (memory, mut job) = (Own::new(), Job::new(self.target, entry.transpose()?));
            let variables = decode::variables(&memory, call.vars, count).map_err(blame)?;
            let slot = |index| {
                memory.read(call.vars + VAR_DESC * index).map(|[types]| Slot::of_type(types))
            };
            let slots = (0..count).map(slot).collect::<Result<_>>()?;
            call.frame.buffer(self.target.device, None)?;
            self.report.end(Phase::SetUpBuffers);
            for variable in variables {
                let index = variable.index;
                self.report.variable(&variable, || name_of(index));
                let label = Label(text_of(index).map_or(0, |text| text.expose_provenance()));
                self.report.count(
                    job.add(variable, label, call.frame).map_err(|error| blame((index, error)))?,
                );
            }
            self.report.end(Phase::AllocateBuffers);
            Ok((job, slots))
        }
    }

    /// # Safety
    /// As for [`Self::wait`], and its variables last until it is done.
    unsafe fn start(&mut self, call: &Call) -> Result<()> {
        let stream = (self.stream != 0 && call.wait_count != -1)
            .then(|| streams::select(self.target.number as i32, self.stream));
        let stream = stream.transpose()?.and_then(|mut one| one.pop());
        // SAFETY: the call's pointers are null or the program's, and its status is writable.
        let ((job, slots), key, status) = unsafe {
            self.wait(call)?;
            self.report.end(Phase::WaitForSignals);
            (self.prepare(call)?, call.signal.as_ref().copied(), self.caller.status.as_mut())
        };
        status.into_iter().for_each(|status| status.bytes = self.report.bytes);
        let (mut report, runtime) = (std::mem::take(&mut self.report), runtime()?);
        let (own, is_task) = (
            runtime.queues().get(runtime.thread_queue(self.target.device)?)?,
            call.flags & OMP_ASYNC != 0,
        );
        let (queue, cores): (&Queue, _) =
            stream.as_ref().map_or((&own, CpuSet::new()), |it| (&it.queue, it.cores));
        let run = move || {
            report.resume();
            // SAFETY: the program keeps an offload's variables until it is done.
            unsafe { job.run(&slots, cores, &mut report) }.map(|()| report.finish())
        };
        if key.is_none() && stream.is_none() && !is_task {
            // Only entries keep their order.
            return if call.is_empty { run() } else { queue.synchronize().and_then(|()| run()) };
        }

        let signal = Arc::new(Signal { status: self.caller.status.addr(), ..Signal::default() });
        let outcomes: Vec<_> =
            [key.map(|_| &signal.outcome), stream.as_ref().map(|it| &it.outcome)]
                .into_iter()
                .flatten()
                .cloned()
                .collect();
        let (task, place) = (call.signal.addr(), self.caller.place.clone());
        queue.call(move |_| {
            match run() {
                // Nobody can wait for it, to be told.
                Err(error) if is_task => die(format_args!("{place}: {error}")),
                Err(error) => {
                    outcomes.iter().for_each(|it| _ = lock(it).get_or_insert(error.clone()))
                }
                Ok(()) => {}
            }
            let callback = lock(&TASK_CALLBACK).filter(|_| is_task);
            if let Some(callback) = callback {
                // SAFETY: the program's own function and data.
                unsafe { callback(task) };
            }
            Ok(())
        });
        if let Some(key) = key.filter(|_| !is_task) {
            queue.record(&signal.event);
            lock(&self.target.signals.0).insert(key, signal);
        }
        Ok(())
    }
}

/// # Safety
/// The pointers are null or valid.
#[unsafe(no_mangle)]
unsafe extern "C" fn __offload_target_acquire2(
    kind: i32,
    number: i32,
    is_optional: i32,
    status: *mut Status,
    file: *const c_char,
    line: u64,
    stream: *const i64,
) -> Option<Box<Offload>> {
    // SAFETY: the status, the file's name and the stream are null or valid.
    unsafe {
        let tell = |verdict: Verdict, device| {
            status.as_mut().map(|it| *it = Status { result: verdict as i32, device, bytes: [0; 2] })
        };
        tell(Verdict::Unavailable, -1);
        let key = file.addr() ^ (line as usize).rotate_right(16);
        let file = text(file, "file").map_or("?".into(), |file| printable(&file.to_string_lossy()));
        let caller =
            Caller { status, is_optional: is_optional != 0, place: format!("{file}:{line}") };
        let stream = stream.as_ref().copied().unwrap_or(0);
        let acquire = || {
            let mut report = Report::new(&file, line)?;
            let own = (stream != 0).then(|| streams::select(-1, stream)).transpose()?;
            let chosen = own
                .map_or(if number == -1 { 0 } else { number }, |one| one[0].target.number as i32);
            let target = devices::ready(chosen)?;
            report.begin(target.number);
            Ok(Some((target, report)))
        };
        let fail = |error| {
            caller.fail(&error);
            None
        };
        let (target, report) = (kind == TARGET_MIC).then(|| boundary(fail, acquire))??;
        tell(Verdict::Success, target.number as i32);
        static SITES: Memo<Site> = Memo::new();
        let state = || Site { file: sites::shorten(&file), line: line as u32, ..Site::default() };
        let site = target.device.has_tools().then(|| SITES.get(key, state));
        Some(Box::new(Offload { target, is_anywhere: number == -1, stream, caller, site, report }))
    }
}

/// # Safety
/// The pointers are null or valid.
#[unsafe(no_mangle)]
unsafe extern "C" fn __offload_target_acquire(
    kind: i32,
    number: i32,
    is_optional: i32,
    status: *mut Status,
    file: *const c_char,
    line: u64,
) -> Option<Box<Offload>> {
    // SAFETY: the status, the file's name and the stream are null or valid.
    unsafe {
        __offload_target_acquire2(kind, number, is_optional, status, file, line, std::ptr::null())
    }
}

/// # Safety
/// The pointers are null or valid.
#[unsafe(no_mangle)]
unsafe extern "C" fn __offload_target_acquire1(
    device: Option<&i32>,
    file: *const c_char,
    line: u64,
) -> Option<Box<Offload>> {
    let number = device.copied().unwrap_or_else(super::openmp::default_device);
    // SAFETY: the status, the file's name and the stream are null or valid.
    unsafe { __offload_target_acquire(TARGET_MIC, number, 0, std::ptr::null_mut(), file, line) }
}

/// # Safety
/// The arguments are as `offload_descriptor.h` describes them.
#[unsafe(no_mangle)]
unsafe extern "C" fn __offload_offload3(
    offload: Option<Box<Offload>>,
    name: *const c_char,
    is_empty: i32,
    count: i32,
    vars: usize,
    names: *const [*const c_char; 2],
    wait_count: i32,
    waits: *const usize,
    signal: *const usize,
    function: i32,
    address: usize,
    flags: u32,
    stream: Option<&i64>,
) -> i32 {
    let Some(mut offload) = offload else { return 0 };
    offload.stream = stream.copied().unwrap_or(offload.stream);
    let (is_empty, frame) = (is_empty != 0, Frame { address, function });
    let call = Call { name, is_empty, count, vars, names, wait_count, waits, signal, frame, flags };
    let _origin = offload.site.map(tool::enter_site);
    // SAFETY: the program's arguments are as the header describes them, and its status is writable.
    unsafe {
        let Some(error) = boundary(Some, || offload.start(&call).map(|()| None)) else { return 1 };
        offload.caller.fail(&error);
        0
    }
}

/// Defines the older calls, which lack the later arguments.
macro_rules! older {
    ($($call:ident($($more:ident: $type:ty),*) => ($($rest:expr),*);)*) => {$(
        /// # Safety
        /// As for [`__offload_offload3`].
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $call(
            offload: Option<Box<Offload>>,
            name: *const c_char,
            is_empty: i32,
            count: i32,
            vars: usize,
            names: *const [*const c_char; 2],
            wait_count: i32,
            waits: *const usize,
            signal: *const usize,
            $($more: $type),*
        ) -> i32 {
            // SAFETY: the arguments are as `offload_descriptor.h` describes them.
            unsafe {
                __offload_offload3(
                    offload, name, is_empty, count, vars, names, wait_count, waits, signal, $($rest),*
                )
            }
        }
    )*};
}

older! {
    __offload_offload1() => (0, 0, 0, None);
    __offload_offload2(function: i32, address: usize) => (function, address, 0, None);
}

#[unsafe(no_mangle)]
extern "C" fn __offload_register_task_callback(callback: Option<unsafe extern "C" fn(usize)>) {
    *lock(&TASK_CALLBACK) = callback;
}

/// Gives each call of a function an `entry_id` of its own.
#[unsafe(no_mangle)]
extern "C" fn __offload_offload_call_count() -> i32 {
    static CALLS: AtomicI32 = AtomicI32::new(1);
    CALLS.fetch_add(1, Relaxed)
}
