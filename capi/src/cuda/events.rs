//! Events.

use std::ffi::c_void;
use std::ops::Deref;

use davit_engine::interface::Lease;
use davit_engine::{Cause, Event};

use super::attributes::gpu;
use super::error::{Code, Failure, Outcome};
use super::handles;
use super::state::{Primary, may_wait};
use super::streams::{self, Stream, if_done};
use crate::convert::out;
use crate::process::runtime;

/// A `cudaEvent_t`.
type Raw = *mut c_void;

/// Only a GPU needs it: on any other device a long wait always sleeps.
const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;

enum Found {
    Own(Lease<'static, Event>),
    /// A library's, for the time of one call.
    Foreign(Event),
}

impl Deref for Found {
    type Target = Event;

    fn deref(&self) -> &Event {
        match self {
            Self::Own(event) => event,
            Self::Foreign(event) => event,
        }
    }
}

fn get(raw: Raw) -> Outcome<Found> {
    if let Some(found) = handles::find::<Event>(raw)? {
        return Ok(Found::Own(runtime()?.events().get(found)?));
    }
    let Some((_, gpu)) = handles::gpus_for(raw)?.next() else {
        return handles::refuse::<Event, _>(raw);
    };
    // SAFETY: the program passes only events that it has not destroyed.
    Ok(Found::Foreign(Event::default().shared_as(unsafe { gpu.borrow_event(raw.addr()) })))
}

calls! {
    fn __davit_event_create(event: *mut Raw, flags: u32) {
        // SAFETY: the pointer is null or writable.
        let (event, primary) = (unsafe { out(event, "event")? }, Primary::current()?);
        let mut made = match flags & !BLOCKING_SYNC {
            0 => Event::default(),
            DISABLE_TIMING => Event::untimed(),
            _ => return Code::InvalidValue.because(format!("{flags:#x} are no event's flags")),
        };
        let (signal, drivers) = gpu(primary.device).map(|gpu| gpu.create_event(flags)).transpose()?.unzip();
        if let Some(signal) = signal {
            made = made.shared_as(signal);
        }
        Ok(event.set(handles::create(primary, made, drivers)?)?)
    }

    fn __davit_event_destroy(event: Raw) {
        match (handles::find::<Event>(event)?, handles::gpus_for(event)?.next()) {
            (Some(found), _) => handles::destroy::<Event>(event.addr(), found),
            // SAFETY: a library has made it, and the program gives it up.
            (None, Some((_, gpu))) => Ok(unsafe { gpu.destroy_event(event.addr()) }?),
            (None, None) => handles::refuse::<Event, _>(event),
        }
    }

    fn __davit_event_record(event: Raw, stream: streams::Raw) {
        let (event, stream) = (get(event)?, Stream::for_work(stream)?);
        stream.submit(|queue| queue.record(&event));
        if let Found::Foreign(event) = &event {
            // A worker must not be left with the library's handle.
            event.await_record();
        }
        Ok(())
    }

    fn __davit_stream_wait(stream: streams::Raw, event: Raw) {
        let (event, stream) = (get(event)?, Stream::for_work(stream)?);
        stream.submit(|queue| queue.wait_for(&event));
        Ok(())
    }

    fn __davit_event_query(event: Raw) {
        if_done(get(event)?.query()?)
    }

    fn __davit_event_synchronize(event: Raw) {
        may_wait()?;
        Ok(get(event)?.synchronize()?)
    }

    fn __davit_event_elapsed(milliseconds: *mut f32, start: Raw, end: Raw) {
        // SAFETY: the pointer is null or writable.
        let milliseconds = unsafe { out(milliseconds, "ms")? };
        let seconds =
            get(end)?.seconds_since(&*get(start)?).map_err(|error| match error.cause() {
                Cause::Invalid(_) => Failure(Code::InvalidResourceHandle, error),
                _ => error.into(),
            })?;
        Ok(milliseconds.set((seconds * 1e3) as f32)?)
    }
}
