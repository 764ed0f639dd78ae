//! The first kernel to fault on a device, whichever queue it was in and whoever was told.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Device;
use crate::error::{Cause, Error};
use crate::sync::{Mutex, lock};

#[derive(Default)]
pub(super) struct First {
    error: Mutex<Option<Error>>,
    /// Written under the mutex. Whoever has waited for the kernel has been ordered after that.
    is_set: AtomicBool,
}

impl Device {
    /// The first fault since [`Self::forget_fault`].
    #[inline]
    pub fn fault(&self) -> Option<Error> {
        self.fault.is_set.load(Relaxed).then(|| lock(&self.fault.error).clone()).flatten()
    }

    /// Makes room for the next. A device that the fault has lost stays lost.
    pub fn forget_fault(&self) {
        let mut first = lock(&self.fault.error);
        *first = None;
        self.fault.is_set.store(false, Relaxed);
    }

    /// Takes in an error from the back end.
    #[cold]
    pub(crate) fn blame(&self, error: Error) -> Error {
        let error = error.on(self.number);
        if let Cause::Fault(..) = error.cause() {
            let mut first = lock(&self.fault.error);
            first.get_or_insert_with(|| error.clone());
            self.fault.is_set.store(true, Relaxed);
        }
        error
    }
}
