//! A crossbeam participant that passes its garbage on.
//!
//! One pin in 128 takes expired bags off the collector's queue, and leaves the freeing of each in the
//! participant's own bag. That is passed on only when it has 64, which at 2 KiB each is 128 KiB.

use std::cell::Cell;

use crossbeam_epoch::{Collector, Guard, LocalHandle};

pub(super) struct Handle {
    local: LocalHandle,
    /// The bag is passed on each time that this wraps.
    pins: Cell<u8>,
}

impl Handle {
    pub fn register(collector: &Collector) -> Self {
        Self { local: collector.register(), pins: Cell::new(0) }
    }

    pub fn pin(&self) -> Guard {
        let guard = self.local.pin();
        self.pins.set(self.pins.get().wrapping_add(1));
        if self.pins.get() == 0 {
            guard.flush();
        }
        guard
    }
}
