//! A CUDA stream and its events.

use std::any::Any;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{CUresult, CUstream_flags};
use davit_engine::backend::{Signal, Stream};
use davit_engine::command::Command;
use davit_engine::{Result, Value};

use super::copy;
use super::driver::{Handle, Reply};
use super::gpu::{Current, Gpu};
use super::kernel::Kernel;
use super::memory::Allocation;
use crate::lock;

/// The most kernels that a stream remembers, and the most events that a GPU keeps for reuse.
const REMEMBERED: usize = 8;
const SPARE_EVENTS: usize = 1024;

/// The kernels that a stream may not have finished, the latest last, each with a serial number.
#[derive(Default)]
pub(super) struct Running(Mutex<(u64, Vec<Launched>)>);

type Launched = (u64, Arc<str>);

impl Running {
    pub fn titles(&self) -> Vec<Arc<str>> {
        lock(&self.0).1.iter().map(|(_, title)| Arc::clone(title)).collect()
    }

    fn add(&self, title: &Arc<str>) {
        let (latest, kernels) = &mut *lock(&self.0);
        *latest += 1;
        let oldest = (kernels.len() == REMEMBERED).then_some(0);
        let same = kernels.iter().position(|(_, other)| Arc::ptr_eq(other, title));
        same.or(oldest).map(|place| kernels.remove(place));
        kernels.push((*latest, Arc::clone(title)));
    }
}

/// It does not wait for the legacy default stream, which is the program's.
pub(super) struct Lane {
    pub gpu: Arc<Gpu>,
    pub stream: Handle,
    running: Arc<Running>,
    /// Where its reductions work. Its kernels run one at a time, so one place serves them all.
    pub scratch: Mutex<Option<Allocation>>,
}

impl Lane {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let (mut stream, running) = (0, Arc::<Running>::default());
        // SAFETY: the context is current.
        gpu.check(unsafe {
            gpu.enter()?.cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING)
        })?;
        let mut all = lock(&gpu.running);
        if all.len() == all.capacity() {
            all.retain(|other| other.strong_count() > 0);
        }
        all.push(Arc::downgrade(&running));
        Ok(Self { gpu: Arc::clone(gpu), stream, running, scratch: Mutex::default() })
    }

    /// # Safety
    /// As for [`Stream::start`].
    pub unsafe fn issue(
        &self,
        driver: &Current<'_>,
        command: &Command,
        values: &[Value],
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe {
            let fill =
                |to, byte, len| self.gpu.check(driver.cuMemsetD8Async(to, byte, len, self.stream));
            match *command {
                Command::Copy(whole) => copy::pieces(driver, whole)
                    .try_for_each(|(piece, _)| copy::flat(driver, piece, self.stream)),
                Command::CopyStrided(first, axes) => {
                    copy::strided(driver, first, axes, self.stream)
                }
                Command::Fill { to, len, byte } => fill(to.0, byte, len),
                // A batch stages these instead.
                Command::Attach { to, value } => {
                    (to.0..).zip(value.0.to_ne_bytes()).try_for_each(|(to, byte)| fill(to, byte, 1))
                }
                Command::Launch { kernel, ref geometry, ref args } => {
                    let kernel = Kernel::from_id(kernel);
                    kernel.launch(driver, self, geometry, &values[args.clone()])?;
                    self.running.add(&kernel.title);
                    Ok(())
                }
            }
        }
    }

    /// Whether `ask` finds the stream done, in which case its kernels are above suspicion.
    fn settle(&self, ask: impl FnOnce() -> Reply) -> Result<bool> {
        let latest = lock(&self.running.0).0;
        let is_done = self.gpu.check_unless(ask(), CUresult::CUDA_ERROR_NOT_READY)?;
        if is_done {
            lock(&self.running.0).1.retain(|&(serial, _)| serial > latest);
        }
        Ok(is_done)
    }

    pub fn wait(&self, driver: &Current<'_>) -> Result<()> {
        // SAFETY: the stream is ours.
        self.settle(|| unsafe { driver.cuStreamSynchronize(self.stream) }).map(drop)
    }

    /// Runs one command and waits for it.
    ///
    /// # Safety
    /// As for [`Stream::start`].
    pub unsafe fn run(&self, driver: &Current<'_>, command: Command) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.issue(driver, &command, &[]) }.and(self.wait(driver))
    }

    pub fn mark(&self, driver: &Current<'_>) -> Result<Event> {
        let spare = lock(&self.gpu.spare_events).pop();
        let mut handle = spare.unwrap_or_default();
        if spare.is_none() {
            // SAFETY: the context is current.
            self.gpu.check(unsafe { driver.cuEventCreate(&mut handle, 0) })?;
        }
        let event = Event { gpu: Arc::clone(&self.gpu), handle };
        // SAFETY: both are ours. A wait keeps to the record that it was given, so reuse is safe.
        self.gpu.check(unsafe { driver.cuEventRecord(handle, self.stream) }).map(|()| event)
    }
}

// SAFETY: the driver runs a stream's commands in order, on the bytes that they name.
unsafe impl Stream for Lane {
    fn handle(&self) -> usize {
        self.stream
    }

    fn is_prompt(&self, command: &Command) -> bool {
        !copy::is_pageable(self.gpu.driver, command)
    }

    unsafe fn start(&self, command: &Command, values: &[Value]) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.issue(&self.gpu.enter()?, command, values) }
    }

    fn record(&self) -> Result<Arc<dyn Signal>> {
        Ok(Arc::new(self.mark(&self.gpu.enter()?)?))
    }

    fn wait_for(&self, signal: &dyn Signal) -> Result<bool> {
        let Some(event) = (signal as &dyn Any).downcast_ref::<Event>() else { return Ok(false) };
        event.gpu.context()?;
        self.gpu
            // SAFETY: both are ours, and the event may be of any GPU.
            .check(unsafe { self.gpu.enter()?.cuStreamWaitEvent(self.stream, event.handle, 0) })?;
        Ok(true)
    }

    // These need no current context, so nothing can keep them from waiting.
    fn query(&self) -> Result<bool> {
        self.gpu.context()?;
        // SAFETY: the stream is ours.
        self.settle(|| unsafe { self.gpu.driver.cuStreamQuery(self.stream) })
    }

    fn synchronize(&self) -> Result<()> {
        self.gpu.context()?;
        // SAFETY: the stream is ours.
        self.settle(|| unsafe { self.gpu.driver.cuStreamSynchronize(self.stream) }).map(drop)
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        // SAFETY: it is ours. The driver finishes a library's work on it first.
        self.gpu.release(|driver| unsafe { driver.cuStreamDestroy(self.stream) });
    }
}

/// One record of a CUDA event.
pub(super) struct Event {
    gpu: Arc<Gpu>,
    handle: Handle,
}

impl Signal for Event {
    fn query(&self) -> Result<bool> {
        self.gpu.context()?;
        // SAFETY: the event is ours.
        self.gpu.check_unless(
            unsafe { self.gpu.driver.cuEventQuery(self.handle) },
            CUresult::CUDA_ERROR_NOT_READY,
        )
    }

    fn synchronize(&self) -> Result<()> {
        self.gpu.context()?;
        // SAFETY: the event is ours.
        self.gpu.check(unsafe { self.gpu.driver.cuEventSynchronize(self.handle) })
    }

    fn seconds_since(&self, start: &dyn Signal) -> Result<Option<f64>> {
        let start = (start as &dyn Any).downcast_ref::<Self>();
        let Some(start) = start.filter(|start| start.gpu.device == self.gpu.device) else {
            return Ok(None);
        };
        let mut milliseconds = 0.0;
        // SAFETY: the events are ours.
        self.gpu.check(unsafe {
            self.gpu.enter()?.cuEventElapsedTime(&mut milliseconds, start.handle, self.handle)
        })?;
        Ok(Some(f64::from(milliseconds) / 1e3))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let mut spare = lock(&self.gpu.spare_events);
        if spare.len() < SPARE_EVENTS {
            return spare.push(self.handle);
        }
        drop(spare);
        // SAFETY: it is ours, and may be destroyed while it is pending.
        self.gpu.release(|driver| unsafe { driver.cuEventDestroy(self.handle) });
    }
}
