//! Events.

use davit_engine::Event;

use super::queues::davit_queue;
use super::status::{davit_status, status};
use crate::convert::{self, handle, opaque, out, queue_for_work};
use crate::process::runtime;

#[doc(hidden)]
pub struct davit_event_s;
/// Stands for the work that a queue held when the event was last recorded on it; for none, before
/// that. It belongs to no device. Recording it again, or destroying it, does not affect the waits
/// that have begun.
pub type davit_event = *mut davit_event_s;

/// Creates an event. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_event_create(event: *mut davit_event) -> davit_status {
    status(|| {
        // SAFETY: the result's pointer is null or writable.
        unsafe { out(event, "event")? }.set(opaque(runtime()?.events().insert(Event::default())?))
    })
}

/// Gives the event behind a `cudaEvent_t` from `cudaEventCreate`. It ends with that one. Any thread;
/// does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_event_from_cuda(
    cuda_event: *mut std::ffi::c_void,
    event: *mut davit_event,
) -> davit_status {
    status(|| {
        // SAFETY: the pointer is null or writable.
        let event = unsafe { out(event, "event")? };
        event.set(opaque(crate::cuda::handles::native::<Event>(cuda_event)?))
    })
}

/// Ends an event's handle, even while it is pending. Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn davit_event_destroy(event: davit_event) -> davit_status {
    status(|| runtime()?.events().remove(handle(event)).map(drop))
}

/// Makes an event stand for everything submitted to `queue` so far. Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn davit_event_record(event: davit_event, queue: davit_queue) -> davit_status {
    status(|| {
        queue_for_work(queue)?.record(&*runtime()?.events().get(handle(event))?);
        Ok(())
    })
}

/// Makes the later commands of a queue, of any device, wait for an event, and fail if its work
/// does. Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn davit_queue_wait(queue: davit_queue, event: davit_event) -> davit_status {
    status(|| {
        queue_for_work(queue)?.wait_for(&*runtime()?.events().get(handle(event))?);
        Ok(())
    })
}

/// Says whether an event's work is over, and returns its failure. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_event_query(event: davit_event, done: *mut bool) -> davit_status {
    // SAFETY: the result's pointer is null or writable.
    status(|| unsafe { convert::answer(done, runtime()?.events().get(handle(event))?.query()) })
}

/// Waits for an event's work, and returns its failure. Any thread; blocks.
#[unsafe(no_mangle)]
pub extern "C" fn davit_event_synchronize(event: davit_event) -> davit_status {
    status(|| runtime()?.events().get(handle(event))?.synchronize())
}

/// Gives the seconds from one event to another. Both must have been reached, or else it returns
/// `DAVIT_ERROR_NOT_READY`. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_event_elapsed(
    start: davit_event,
    end: davit_event,
    seconds: *mut f64,
) -> davit_status {
    status(|| {
        let events = runtime()?.events();
        let elapsed = events.get(handle(end))?.seconds_since(&*events.get(handle(start))?)?;
        // SAFETY: the result's pointer is null or writable.
        unsafe { out(seconds, "seconds")? }.set(elapsed)
    })
}
