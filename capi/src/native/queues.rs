//! Queues.

use std::ffi::c_void;

use davit_engine::{Cause, HostAddr, Queue};

use super::status::{DAVIT_OK, davit_status, report, status};
use crate::convert::{self, handle, null, opaque, out};
use crate::process::runtime;

#[doc(hidden)]
pub struct davit_queue_s;
/// Runs commands in order, and beside those of other queues. After one fails, the rest are skipped
/// until `davit_queue_synchronize` reports it.
pub type davit_queue = *mut davit_queue_s;

/// Runs on a worker thread, with the status of the work before it; `davit_last_error` has that
/// message. Any result but `DAVIT_OK` fails the queue. It may call Davit, but must not wait for
/// anything that is behind it.
pub type davit_callback =
    Option<unsafe extern "C" fn(so_far: davit_status, data: *mut c_void) -> davit_status>;

/// Creates a queue. It has no thread of its own. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_queue_create(device: i32, queue: *mut davit_queue) -> davit_status {
    status(|| {
        // SAFETY: the result's pointer is null or writable.
        let queue = unsafe { out(queue, "queue")? };
        queue.set(opaque(runtime()?.queues().insert(Queue::new(convert::device(device)?))?))
    })
}

/// Gives the calling thread's own queue on a device. Other threads may use it too. The handle ends
/// with the thread, and cannot be destroyed. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_queue_of_thread(
    device: i32,
    queue: *mut davit_queue,
) -> davit_status {
    status(|| {
        // SAFETY: the result's pointer is null or writable.
        unsafe { out(queue, "queue")? }
            .set(opaque(runtime()?.thread_queue(convert::device(device)?)?))
    })
}

/// Gives the queue behind a `cudaStream_t` from `cudaStreamCreate`. It ends with the stream. Any
/// thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_queue_from_cuda(
    stream: *mut c_void,
    queue: *mut davit_queue,
) -> davit_status {
    status(|| {
        // SAFETY: the pointer is null or writable.
        let queue = unsafe { out(queue, "queue")? };
        queue.set(opaque(crate::cuda::handles::native::<Queue>(stream)?))
    })
}

/// Ends a queue's handle. Its pending work still runs, and only its events and callbacks hear of a
/// failure. Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn davit_queue_destroy(queue: davit_queue) -> davit_status {
    status(|| runtime()?.queues().remove(handle(queue)).map(drop))
}

/// Gives the number of a queue's device. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_queue_device(queue: davit_queue, device: *mut i32) -> davit_status {
    status(|| {
        // SAFETY: the result's pointer is null or writable.
        unsafe { out(device, "device")? }
            .set(runtime()?.queues().get(handle(queue))?.device().number() as i32)
    })
}

/// Says whether all of a queue's work is over. If it is and some failed, returns that failure, which
/// stays for `davit_queue_synchronize`. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_queue_query(queue: davit_queue, done: *mut bool) -> davit_status {
    // SAFETY: the result's pointer is null or writable.
    status(|| unsafe { convert::answer(done, runtime()?.queues().get(handle(queue))?.query()) })
}

/// Waits for the work submitted so far, and returns its first failure; the queue then runs commands
/// again. Any thread outside this queue; blocks.
#[unsafe(no_mangle)]
pub extern "C" fn davit_queue_synchronize(queue: davit_queue) -> davit_status {
    status(|| runtime()?.queues().get(handle(queue))?.synchronize())
}

/// Submits a call of `callback`, which happens even if earlier work fails. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_queue_callback(
    queue: davit_queue,
    callback: davit_callback,
    data: *mut c_void,
) -> davit_status {
    status(|| {
        let (callback, data) = (callback.ok_or_else(|| null("callback"))?, HostAddr::of(data));
        convert::queue_for_work(queue)?.call(move |so_far| {
            let so_far = so_far.map_or_else(|error| report(&error), |()| DAVIT_OK);
            // SAFETY: the program's own function and data.
            match unsafe { callback(so_far, data.as_ptr()) } {
                DAVIT_OK => Ok(()),
                other => Err(Cause::Aborted(format!("a callback returned {other}")).into()),
            }
        });
        Ok(())
    })
}
