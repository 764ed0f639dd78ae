//! Events, which are those of the native API.

use std::ffi::c_void;

use davit_engine::arena::Lease;
use davit_engine::{Cause, Event};

use super::error::{Code, Failure, Outcome};
use super::state::{Primary, may_wait};
use super::streams::{self, Stream, if_done};
use crate::native::convert::{handle, opaque, out};
use crate::process::{lock, runtime};

/// A `cudaEvent_t`.
type Raw = *mut c_void;

/// Only a hint: a long wait always sleeps.
const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;

fn get(event: Raw) -> Outcome<Lease<'static, Event>> {
    Primary::all()?;
    Ok(runtime()?.events().get(handle(event))?)
}

calls! {
    fn __davit_event_create(event: *mut Raw, flags: u32) {
        // SAFETY: the pointer is null or writable.
        let (event, primary) = (unsafe { out(event, "event")? }, Primary::current()?);
        let made = runtime()?.events().insert(match flags & !BLOCKING_SYNC {
            0 => Event::default(),
            DISABLE_TIMING => Event::untimed(),
            _ => return Code::InvalidValue.because(format!("{flags:#x} are no event's flags")),
        })?;
        lock(&primary.belongings).events.insert(made);
        Ok(event.set(opaque(made))?)
    }

    fn __davit_event_destroy(event: Raw) {
        let mut all = Primary::chosen()?.and_others();
        runtime()?.events().remove(handle(event))?;
        all.any(|primary| lock(&primary.belongings).events.remove(&handle(event)));
        Ok(())
    }

    fn __davit_event_record(event: Raw, stream: streams::Raw) {
        let (event, stream) = (get(event)?, Stream::for_work(stream)?);
        stream.submit(|queue| queue.record(&event));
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
