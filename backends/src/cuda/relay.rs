//! Large copies of pageable memory, through two pinned buffers in turn.
//!
//! The driver would do the same on one thread, which cannot keep the bus busy. Here the workers
//! help to fill or empty one buffer while the other is in flight.

use std::sync::Mutex;

use davit_engine::backend::Signal;
use davit_engine::command::{Route, Transfer};
use davit_engine::{MemoryKind, Result, Workers};

use super::copy;
use super::gpu::Current;
use super::lane::Lane;
use super::memory::Allocation;
use crate::host;

const BUFFER: usize = host::LARGE;

pub(super) struct Relay {
    pub workers: Workers,
    buffers: Mutex<Option<Allocation>>,
}

impl Relay {
    pub fn new(workers: Workers) -> Self {
        Self { workers, buffers: Mutex::default() }
    }

    pub fn free_buffers(&self) {
        drop(crate::lock(&self.buffers).take());
    }

    /// Makes the copy and waits for it, unless it is too small to gain, or another thread has the
    /// buffers and so keeps the bus busy. Says whether it did.
    ///
    /// # Safety
    /// Both ends are valid, and one is the host's.
    pub unsafe fn copy(&self, driver: &Current<'_>, lane: &Lane, whole: Transfer) -> Result<bool> {
        let Some(mut buffers) =
            (whole.len >= 2 * BUFFER).then(|| self.buffers.try_lock().ok()).flatten()
        else {
            return Ok(false);
        };
        let base = match &mut *buffers {
            Some(buffers) => buffers.addr,
            empty => {
                empty.insert(Allocation::of_bytes(&lane.gpu, MemoryKind::Host, 2 * BUFFER)?).addr
            }
        };
        // SAFETY: the caller's contract. The buffers are ours until the stream is done with them.
        let relayed = unsafe { self.alternate(driver, lane, whole, base) };
        relayed.and(lane.wait(driver)).map(|()| true)
    }

    /// # Safety
    /// As for [`Self::copy`], and two buffers lie at `base`.
    unsafe fn alternate(
        &self,
        driver: &Current<'_>,
        lane: &Lane,
        whole: Transfer,
        base: usize,
    ) -> Result<()> {
        let parts = whole.len.div_ceil(BUFFER);
        // The copy of a part into its buffer, and out of it.
        let legs = |part: usize| {
            let (done, buffer) = (part * BUFFER, base + part % 2 * BUFFER);
            let part = Transfer { len: BUFFER.min(whole.len - done), ..whole };
            (
                Transfer { to: buffer, from: whole.from + done, ..part },
                Transfer { to: whole.to + done, from: buffer, ..part },
            )
        };
        let mut in_flight = [None, None];
        for part in 0..parts + 2 {
            // SAFETY: the caller's contract. The host touches a buffer only after its event.
            unsafe {
                if let Some(event) = in_flight[part % 2].take() {
                    Signal::synchronize(&event)?;
                    if whole.route == Route::ToHost {
                        host::copy_with_help(legs(part - 2).1, &self.workers);
                    }
                }
                if part < parts {
                    let (mut over_bus, onward) = legs(part);
                    if whole.route == Route::ToDevice {
                        host::copy_with_help(
                            std::mem::replace(&mut over_bus, onward),
                            &self.workers,
                        );
                    }
                    copy::flat(driver, over_bus, lane.stream)?;
                    in_flight[part % 2] = Some(lane.mark(driver)?);
                }
            }
        }
        Ok(())
    }
}
