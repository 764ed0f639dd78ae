//! A CUDA stream.

use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{CUresult, CUstream_flags};
use davit_engine::backend::{Command, Recording, Signal, Stream, Workers, poll_briefly};
use davit_engine::{Result, Value};

use super::copy;
use super::driver::{Handle, Reply};
use super::event::Event;
use super::gpu::{Current, Gpu};
use super::kernel::Kernel;
use super::memory::Allocation;
use super::running::Running;
use crate::lock;

/// `CU_STREAM_LEGACY`. It and `CU_STREAM_PER_THREAD` name a stream of the current context.
const LEGACY: Handle = 1;
pub(super) const PER_THREAD: Handle = 2;

/// The threads that are waiting for a stream.
static WAITERS: AtomicUsize = AtomicUsize::new(0);

/// How a [`Stream`] is ordered with the device's others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    /// With none.
    Independent,
    /// It takes turns with the default stream.
    Blocking,
    /// It is the default stream, which libraries use when they are given no other.
    Default,
}

pub(super) struct CudaStream {
    pub gpu: Arc<Gpu>,
    pub handle: Handle,
    is_owned: bool,
    running: Arc<Running>,
    /// Where its reductions work. Its kernels run one at a time, so one place serves them all.
    scratch: Mutex<Option<Allocation>>,
}

impl CudaStream {
    /// One that waits for no other.
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        Self::of_kind(gpu, StreamKind::Independent)
    }

    pub fn of_kind(gpu: &Arc<Gpu>, kind: StreamKind) -> Result<Self> {
        // SAFETY: every context has that stream.
        let mut stream = unsafe { Self::borrow(gpu, LEGACY) };
        if kind != StreamKind::Default {
            let flags = match kind {
                StreamKind::Blocking => CUstream_flags::CU_STREAM_DEFAULT,
                _ => CUstream_flags::CU_STREAM_NON_BLOCKING,
            };
            // SAFETY: the context is current.
            gpu.check(unsafe { gpu.enter()?.cuStreamCreate(&mut stream.handle, flags) })?;
            stream.is_owned = true;
        }
        let mut all = lock(&gpu.running);
        if all.len() == all.capacity() {
            all.retain(|other| other.strong_count() > 0);
        }
        all.push(Arc::downgrade(&stream.running));
        Ok(stream)
    }

    /// # Safety
    /// The handle is that of a stream of this GPU while the result is used.
    pub unsafe fn borrow(gpu: &Arc<Gpu>, handle: Handle) -> Self {
        let (running, scratch) = Default::default();
        Self { gpu: Arc::clone(gpu), handle, is_owned: false, running, scratch }
    }

    /// # Safety
    /// As for [`Stream::start`].
    pub unsafe fn issue(
        &self,
        driver: &Current<'_>,
        command: &Command,
        values: &[Value],
    ) -> Result<()> {
        // SAFETY: the command's memory and kernel are valid until the stream is done with it.
        unsafe {
            let fill =
                |to, byte, len| self.gpu.check(driver.cuMemsetD8Async(to, byte, len, self.handle));
            match *command {
                Command::Copy(whole) => copy::pieces(whole)
                    .try_for_each(|(piece, _)| copy::flat(driver, piece, self.handle)),
                Command::CopyStrided(first, axes) => {
                    copy::strided(driver, first, axes, self.handle)
                }
                Command::Fill { to, len, byte } => fill(to.0, byte, len),
                Command::FillRows { to, len, byte, rows } => {
                    self.gpu.check(driver.cuMemsetD2D8Async(
                        to.0,
                        rows.to_stride,
                        byte,
                        len,
                        rows.count,
                        self.handle,
                    ))
                }
                // A batch stages these instead.
                Command::Attach { to, value } => {
                    (to.0..).zip(value.0.to_ne_bytes()).try_for_each(|(to, byte)| fill(to, byte, 1))
                }
                Command::Launch { kernel, ref geometry, ref args } => {
                    let kernel = Kernel::from_id(kernel);
                    kernel.launch(
                        driver,
                        (self.handle, &self.scratch),
                        &self.gpu,
                        geometry,
                        &values[args.clone()],
                    )?;
                    self.running.add(&kernel.title);
                    Ok(())
                }
            }
        }
    }

    /// Whether `ask` finds the stream done, in which case none of its kernels can cause a later fault.
    fn check_done(&self, ask: impl FnOnce() -> Reply) -> Result<bool> {
        // Other streams need no current context, so nothing can keep a call from waiting for them.
        let _current = (self.handle <= PER_THREAD).then(|| self.gpu.enter()).transpose()?;
        let latest = self.running.latest();
        let is_done = self.gpu.check_unless(ask(), CUresult::CUDA_ERROR_NOT_READY)?;
        if is_done {
            self.running.forget_up_to(latest);
        }
        Ok(is_done)
    }

    /// The driver spins while it waits, which is the quickest. But a worker would take a core from the
    /// program, and so would more threads than there are cores. Those sleep on an event first.
    pub fn wait(&self) -> Result<()> {
        let (gpu, others) = (&self.gpu, WAITERS.fetch_add(1, Relaxed));
        let may_spin = others < gpu.options.spinning_threads && !Workers::is_any_worker();
        if !may_spin && !poll_briefly(|| self.query() != Ok(false)) {
            // The wait below reports a fault, and does the waiting after any other failure.
            let _ = gpu.enter().and_then(|driver| self.mark(&driver)?.synchronize());
        }
        // SAFETY: the stream lives as long as `self`.
        let done = self.check_done(|| unsafe { gpu.driver.cuStreamSynchronize(self.handle) });
        WAITERS.fetch_sub(1, Relaxed);
        done.map(drop)
    }

    /// Runs one command and waits for it.
    ///
    /// # Safety
    /// As for [`Stream::start`].
    pub unsafe fn run(&self, driver: &Current<'_>, command: Command) -> Result<()> {
        // SAFETY: the command's memory and kernel are valid until the stream is done with it.
        unsafe { self.issue(driver, &command, &[]) }.and(self.wait())
    }

    pub fn mark(&self, driver: &Current<'_>) -> Result<Event> {
        let event = Event::new(&self.gpu, driver, false)?;
        self.record_in(driver, &event).map(|()| event)
    }

    fn record_in(&self, driver: &Current<'_>, event: &Event) -> Result<()> {
        // SAFETY: both are alive. A wait keeps to the record that it was given, so reuse is safe.
        self.gpu.check(unsafe { driver.cuEventRecord(event.handle, self.handle) })
    }
}

/// What the driver is to call, and the GPU that gives its status a meaning.
type Callback = (Box<dyn FnOnce(Result<()>) + Send>, Arc<Gpu>);

/// # Safety
/// `data` is a boxed [`Callback`], which is given up.
unsafe extern "C" fn call_back(_: Handle, code: u32, data: *mut c_void) {
    // SAFETY: the driver calls this once, with the box from `Stream::call`.
    let (callback, gpu) = *unsafe { Box::from_raw(data.cast::<Callback>()) };
    callback(gpu.check(Reply { call: "cuStreamAddCallback", code }));
}

// SAFETY: the driver runs a stream's commands in order, on the bytes that they name.
unsafe impl Stream for CudaStream {
    fn handle(&self) -> usize {
        self.handle
    }

    fn is_prompt(&self, command: &Command) -> bool {
        !copy::is_pageable(command)
    }

    unsafe fn start(&self, command: &Command, values: &[Value]) -> Result<()> {
        // SAFETY: the command's memory and kernel are valid until the stream is done with it.
        unsafe { self.issue(&self.gpu.enter()?, command, values) }
    }

    fn record(&self, recording: &Recording) -> Result<Arc<dyn Signal>> {
        let driver = self.gpu.enter()?;
        if let Recording::In(signal) = recording
            && let Some(event) = Event::of(&**signal).filter(|it| it.gpu.device == self.gpu.device)
        {
            return self.record_in(&driver, event).map(|()| Arc::clone(signal));
        }
        let event = Event::new(&self.gpu, &driver, !matches!(recording, Recording::Untimed))?;
        self.record_in(&driver, &event).map(|()| Arc::new(event) as _)
    }

    fn call(&self, callback: Box<dyn FnOnce(Result<()>) + Send>) -> Result<()> {
        let driver = self.gpu.enter()?;
        let data = Box::into_raw(Box::<Callback>::new((callback, Arc::clone(&self.gpu))));
        // SAFETY: the box goes to `call_back`, unless the driver refuses it.
        unsafe {
            let added = driver.cuStreamAddCallback(self.handle, call_back, data.cast(), 0);
            self.gpu.check(added).inspect_err(|_| drop(Box::from_raw(data)))
        }
    }

    fn wait_for(&self, signal: &dyn Signal) -> Result<bool> {
        let Some(event) = Event::of(signal) else { return Ok(false) };
        event.gpu.context()?;
        self.gpu
            // SAFETY: both are ours, and the event may be of any GPU.
            .check(unsafe { self.gpu.enter()?.cuStreamWaitEvent(self.handle, event.handle, 0) })?;
        Ok(true)
    }

    fn query(&self) -> Result<bool> {
        self.gpu.context()?;
        // SAFETY: the stream is ours.
        self.check_done(|| unsafe { self.gpu.driver.cuStreamQuery(self.handle) })
    }

    fn synchronize(&self) -> Result<()> {
        self.gpu.context()?;
        self.wait()
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        if self.is_owned {
            // SAFETY: it is ours. The driver finishes a library's work on it first.
            self.gpu.release(|driver| unsafe { driver.cuStreamDestroy(self.handle) });
        }
    }
}
