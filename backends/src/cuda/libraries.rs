//! What CUDA's runtime API needs of a GPU, to work beside libraries that call the driver themselves.

use std::sync::Arc;

use cudarc::driver::sys::CUresult;
use davit_engine::backend::{Signal, Stream};
use davit_engine::{DeviceAddr, Result};

use super::Cuda;
use super::event::Event;
use super::stream::{CudaStream, PER_THREAD};

/// `CU_DEVICE_CPU`.
const HOST: i32 = -1;

impl Cuda {
    /// Makes its context current on the calling thread, whichever GPUs that goes on to use.
    pub fn make_current(&self) -> Result<()> {
        self.gpu.choose()
    }

    /// Sets the flags of its context, which say how a thread waits.
    pub fn set_flags(&self, flags: u32) -> Result<()> {
        // SAFETY: the device is the driver's, which checks the flags.
        self.gpu
            .check(unsafe { self.gpu.driver.cuDevicePrimaryCtxSetFlags(self.gpu.device, flags) })
    }

    /// Waits for all the work in its context, whoever has submitted that.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the context is current.
        self.gpu.check(unsafe { self.gpu.enter()?.cuCtxSynchronize() })
    }

    /// Whether it could reach the other's memory. Asking makes no context.
    pub fn could_reach(&self, other: &Self) -> Result<bool> {
        let (gpu, mut can) = (&self.gpu, 0);
        // SAFETY: both devices are the driver's.
        gpu.check(unsafe {
            gpu.driver.cuDeviceCanAccessPeer(&mut can, gpu.device, other.gpu.device)
        })?;
        Ok(can != 0)
    }

    /// A new event with those flags, and the driver's handle of it.
    pub fn create_event(&self, flags: u32) -> Result<(Arc<dyn Signal>, usize)> {
        let event = Event::for_program(&self.gpu, flags)?;
        let handle = event.handle;
        Ok((Arc::new(event), handle))
    }

    /// A library's event.
    ///
    /// # Safety
    /// The handle is an event's while the result is used.
    pub unsafe fn borrow_event(&self, handle: usize) -> Arc<dyn Signal> {
        // SAFETY: the caller says that the event outlives the result.
        Arc::new(unsafe { Event::of_library(&self.gpu, handle) })
    }

    /// A library's stream, unless it is another GPU's. The calling thread's own is every GPU's.
    ///
    /// # Safety
    /// The handle is a stream's while the result is used.
    pub unsafe fn borrow_stream(&self, handle: usize) -> Result<Option<Box<dyn Stream>>> {
        let (gpu, mut context) = (&self.gpu, 0);
        // SAFETY: the caller says that the stream outlives the result.
        unsafe {
            if handle != PER_THREAD {
                gpu.check(gpu.driver.cuStreamGetCtx(handle, &mut context))?;
            }
            let is_own = handle == PER_THREAD || gpu.owns_context(context)?;
            Ok(is_own.then(|| Box::new(CudaStream::borrow(gpu, handle)) as _))
        }
    }

    /// The flags that a stream was created with.
    pub fn stream_flags(&self, stream: &dyn Stream) -> Result<u32> {
        let mut flags = 0;
        let api = self.gpu.enter()?;
        // SAFETY: the stream is alive, and the context is current.
        let status = unsafe { api.cuStreamGetFlags(stream.handle(), &mut flags) };
        self.gpu.check(status)?;
        Ok(flags)
    }

    /// Starts to move managed memory to a GPU, or to the host, in one of this GPU's streams.
    ///
    /// # Safety
    /// `stream` is the handle of such a stream.
    pub unsafe fn prefetch(
        &self,
        (addr, len): (DeviceAddr, usize),
        to: Option<&Self>,
        stream: usize,
    ) -> Result<()> {
        let to = to.map_or(HOST, |other| other.gpu.device);
        // SAFETY: the stream is alive. The driver checks the range, and changes no content.
        let reply = unsafe { self.gpu.enter()?.cuMemPrefetchAsync(addr.0, len, to, stream) };
        // It is only a hint, which some GPUs do not take.
        self.gpu.check_unless(reply, CUresult::CUDA_ERROR_INVALID_DEVICE).map(drop)
    }

    /// Destroys a stream that a library has made.
    ///
    /// # Safety
    /// The handle is such a stream's, and is not used again.
    pub unsafe fn destroy_stream(&self, handle: usize) -> Result<()> {
        // SAFETY: the caller gives the stream up.
        self.gpu.check(unsafe { self.gpu.driver.cuStreamDestroy(handle) })
    }

    /// Destroys an event that a library has made.
    ///
    /// # Safety
    /// The handle is such an event's, and is not used again.
    pub unsafe fn destroy_event(&self, handle: usize) -> Result<()> {
        // SAFETY: the caller gives the event up.
        self.gpu.check(unsafe { self.gpu.driver.cuEventDestroy(handle) })
    }
}
