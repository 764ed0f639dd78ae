//! Statuses, and the native API's policy for errors.

use std::ffi::c_char;

use davit_engine::{Cause, Error, Result};

use crate::boundary::boundary;
use crate::last_error;

/// What every call returns. Later releases may add values.
pub type davit_status = i32;
/// Success.
pub const DAVIT_OK: davit_status = 0;
/// An argument makes no sense: a null pointer, a range that wraps, an unknown flag.
pub const DAVIT_ERROR_INVALID: davit_status = 1;
/// There is no device with that number.
pub const DAVIT_ERROR_NO_DEVICE: davit_status = 2;
/// A handle is null, destroyed, of another kind, or not the caller's to destroy.
pub const DAVIT_ERROR_BAD_HANDLE: davit_status = 3;
/// Memory is exhausted.
pub const DAVIT_ERROR_OUT_OF_MEMORY: davit_status = 4;
/// The address is not a live allocation of that device.
pub const DAVIT_ERROR_BAD_FREE: davit_status = 5;
/// A range overlaps a mapping without lying inside it.
pub const DAVIT_ERROR_OVERLAP: davit_status = 6;
/// A range has to be mapped, and is not.
pub const DAVIT_ERROR_NOT_PRESENT: davit_status = 7;
/// The device cannot load the image.
pub const DAVIT_ERROR_BAD_IMAGE: davit_status = 8;
/// The image has no such kernel or global.
pub const DAVIT_ERROR_NOT_FOUND: davit_status = 9;
/// An event has not been reached yet.
pub const DAVIT_ERROR_NOT_READY: davit_status = 10;
/// A callback failed its queue.
pub const DAVIT_ERROR_CALLBACK: davit_status = 11;
/// This device or release cannot do that.
pub const DAVIT_ERROR_UNSUPPORTED: davit_status = 12;
/// The operating system refused something, or a limit was reached.
pub const DAVIT_ERROR_SYSTEM: davit_status = 13;
/// The device has failed for good.
pub const DAVIT_ERROR_DEVICE_LOST: davit_status = 14;

/// Makes `error` the calling thread's last, and returns its status.
#[cold]
pub(super) fn report(error: &Error) -> davit_status {
    last_error::set(error);
    match error.cause() {
        Cause::NoSuchDevice { .. } => DAVIT_ERROR_NO_DEVICE,
        Cause::BadHandle { .. } => DAVIT_ERROR_BAD_HANDLE,
        Cause::OutOfMemory { .. } | Cause::HostHeapExhausted => DAVIT_ERROR_OUT_OF_MEMORY,
        Cause::DoubleFree(_) | Cause::ForeignFree(_) | Cause::WrongKind { .. } => {
            DAVIT_ERROR_BAD_FREE
        }
        Cause::Overlap { .. } => DAVIT_ERROR_OVERLAP,
        Cause::NotPresent { .. } => DAVIT_ERROR_NOT_PRESENT,
        Cause::BadImage(_) | Cause::NoImage { .. } => DAVIT_ERROR_BAD_IMAGE,
        Cause::NoSymbol { .. } | Cause::UnknownKernel(_) => DAVIT_ERROR_NOT_FOUND,
        Cause::NotReady => DAVIT_ERROR_NOT_READY,
        Cause::Aborted(_) => DAVIT_ERROR_CALLBACK,
        Cause::Unsupported(_) => DAVIT_ERROR_UNSUPPORTED,
        Cause::Driver { code: 2, .. } => DAVIT_ERROR_OUT_OF_MEMORY,
        Cause::System { .. } | Cause::Driver { .. } | Cause::TooManyReferences { .. } => {
            DAVIT_ERROR_SYSTEM
        }
        Cause::DeviceLost(_) | Cause::Fault(..) => DAVIT_ERROR_DEVICE_LOST,
        _ => DAVIT_ERROR_INVALID,
    }
}

/// The boundary of every call.
#[inline]
pub(super) fn status(body: impl FnOnce() -> Result<()>) -> davit_status {
    boundary(|error| report(&error), || body().map(|()| DAVIT_OK))
}

/// Describes the calling thread's last failure, in at most 1,023 bytes; empty if it has had none.
/// The text is valid until that thread's next failure. Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn davit_last_error() -> *const c_char {
    last_error::get()
}
