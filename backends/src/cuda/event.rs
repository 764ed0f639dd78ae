//! CUDA events.

use std::any::Any;
use std::sync::Arc;

use cudarc::driver::sys::{CUevent_flags, CUresult, CUstream_flags};
use davit_engine::Result;
use davit_engine::backend::{Signal, poll_briefly};

use super::driver::Handle;
use super::gpu::{Current, Gpu};
use crate::lock;

/// The most events that a GPU keeps for reuse.
const SPARE_EVENTS: usize = 1024;

#[derive(Clone, Copy)]
enum Owner {
    /// It is recorded once, and then goes back to the GPU's spare ones.
    Gpu { is_timed: bool },
    /// The program has its handle, and has chosen its flags.
    Program,
    /// A library has made it, and will destroy it.
    Library,
}

pub(super) struct Event {
    pub gpu: Arc<Gpu>,
    pub handle: Handle,
    owner: Owner,
}

fn create(driver: &Current<'_>, flags: u32) -> Result<Handle> {
    let mut handle = 0;
    // SAFETY: the context is current, and the driver checks the flags.
    driver.gpu.check(unsafe { driver.cuEventCreate(&mut handle, flags) }).map(|()| handle)
}

impl Event {
    /// One for Davit's own use. A thread that waits long for it sleeps.
    pub fn new(gpu: &Arc<Gpu>, driver: &Current<'_>, is_timed: bool) -> Result<Self> {
        let spare = lock(&gpu.spare_events)[usize::from(is_timed)].pop();
        let timing = if is_timed { 0 } else { CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        let flags = CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32 | timing;
        let handle = spare.map_or_else(|| create(driver, flags), Ok)?;
        Ok(Self { gpu: Arc::clone(gpu), handle, owner: Owner::Gpu { is_timed } })
    }

    pub fn for_program(gpu: &Arc<Gpu>, flags: u32) -> Result<Self> {
        let handle = create(&gpu.enter()?, flags)?;
        Ok(Self { gpu: Arc::clone(gpu), handle, owner: Owner::Program })
    }

    /// # Safety
    /// The handle is an event's while the result is used.
    pub unsafe fn of_library(gpu: &Arc<Gpu>, handle: Handle) -> Self {
        Self { gpu: Arc::clone(gpu), handle, owner: Owner::Library }
    }

    /// The event behind a signal, unless that is another vendor's.
    pub fn of(signal: &dyn Signal) -> Option<&Self> {
        (signal as &dyn Any).downcast_ref()
    }
}

impl Signal for Event {
    fn query(&self) -> Result<bool> {
        self.gpu.context()?;
        // SAFETY: the event lives as long as `self`.
        let reply = unsafe { self.gpu.driver.cuEventQuery(self.handle) };
        self.gpu.check_unless(reply, CUresult::CUDA_ERROR_NOT_READY)
    }

    fn synchronize(&self) -> Result<()> {
        self.gpu.context()?;
        if let Owner::Gpu { .. } = self.owner {
            poll_briefly(|| self.query() != Ok(false));
        }
        // SAFETY: the event lives as long as `self`.
        self.gpu.check(unsafe { self.gpu.driver.cuEventSynchronize(self.handle) })
    }

    fn snapshot(&self) -> Result<Arc<dyn Signal>> {
        let (gpu, mut stream) = (&self.gpu, 0);
        let driver = gpu.enter()?;
        let copy = Self::new(gpu, &driver, false)?;
        // SAFETY: the context is current, and the driver finishes a stream's work before it destroys it.
        unsafe {
            gpu.check(driver.cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING))?;
            let waits = gpu.check(driver.cuStreamWaitEvent(stream, self.handle, 0));
            let recorded =
                waits.and_then(|()| gpu.check(driver.cuEventRecord(copy.handle, stream)));
            gpu.release(|driver| driver.cuStreamDestroy(stream));
            recorded.map(|()| Arc::new(copy) as _)
        }
    }

    fn seconds_since(&self, start: &dyn Signal) -> Result<Option<f64>> {
        let Some(start) = Self::of(start).filter(|start| start.gpu.device == self.gpu.device)
        else {
            return Ok(None);
        };
        let mut milliseconds = 0.0;
        // SAFETY: the events live as long as the two signals.
        self.gpu.check(unsafe {
            self.gpu.enter()?.cuEventElapsedTime(&mut milliseconds, start.handle, self.handle)
        })?;
        Ok(Some(f64::from(milliseconds) / 1e3))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let mut spare = lock(&self.gpu.spare_events);
        match self.owner {
            Owner::Gpu { is_timed } if spare[usize::from(is_timed)].len() < SPARE_EVENTS => {
                spare[usize::from(is_timed)].push(self.handle)
            }
            Owner::Library => {}
            Owner::Gpu { .. } | Owner::Program => {
                drop(spare);
                // SAFETY: it is ours, and may be destroyed while it is pending.
                self.gpu.release(|driver| unsafe { driver.cuEventDestroy(self.handle) });
            }
        }
    }
}
