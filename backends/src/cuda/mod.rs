//! The `cuda` device: an NVIDIA GPU, through its driver.

mod batch;
mod copy;
mod driver;
mod event;
mod format;
mod gpu;
mod kernel;
mod libraries;
mod memory;
mod module;
mod options;
mod pinned;
mod running;
mod shape;
mod staging;
mod stream;

use std::alloc::Layout;
use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{CUlimit, CUmemorytype, CUpointer_attribute, CUresult};
use davit_engine::backend::{
    BackendThreadState, Batch, Executor, Foreign, LoadContext, Module, PoolLimits, Signature,
    Stream, Workers,
};
use davit_engine::{
    Backend, DeviceAddr, Error, HostRange, KernelId, MemoryKind, Properties, Result,
};
pub use driver::load_library;
pub(crate) use format::FATBIN;
pub use format::is_for_nvidia;
pub use options::{Options, Staging};
use rustc_hash::FxHashMap;
pub use stream::StreamKind;

use self::batch::BatchRunner;
use self::driver::Driver;
use self::gpu::Gpu;
use self::memory::Allocation;
use self::staging::StagingRing;
use crate::{host, lock};

/// Pinning a smaller range costs more than staging it ever would.
const WORTH_PINNING: usize = 256 << 10;

/// The most freed memory that stays from libraries and other processes, for a second or two.
const MOST_IDLE: usize = 1280 << 20;

/// A `cuda` device.
pub struct Cuda {
    gpu: Arc<Gpu>,
    ring: StagingRing,
    /// What the engine's pool has, by the address that it was given.
    allocations: Mutex<FxHashMap<usize, Allocation>>,
    /// Whether it reaches each GPU that it has been asked about.
    peers: Mutex<FxHashMap<i32, bool>>,
}

impl Cuda {
    /// Loads the driver, and counts the GPUs that `CUDA_VISIBLE_DEVICES` leaves: at least one. The
    /// error says why there is none, and what to do.
    pub fn count() -> Result<usize, String> {
        Driver::get()?.count()
    }

    /// One of those. It has no context until it is used.
    pub fn new(ordinal: usize, options: Options) -> Result<Self, String> {
        let (count, (allocations, peers)) = (Self::count()?, Default::default());
        if ordinal >= count {
            return Err(format!(
                "there is no GPU {ordinal}: the driver sees {count}, numbered from 0"
            ));
        }
        let gpu = Gpu::new(Driver::get()?, ordinal, options)?;
        let workers = host::workers(host::cores());
        workers.set_executor(Executor::Accelerator);
        Ok(Self { gpu, ring: StagingRing::new(workers), allocations, peers })
    }

    /// The value of a `CUdevice_attribute`.
    pub fn attribute(&self, which: u32) -> Result<i32> {
        gpu::attribute(self.gpu.driver, self.gpu.device, which).map_err(Error::invalid)
    }

    /// Sets the limit on a thread's stack (0), on `printf`'s buffer (1) or on `malloc`'s heap (2).
    pub fn set_limit(&self, which: u32, bytes: usize) -> Result<()> {
        let limit = match which {
            0 => CUlimit::CU_LIMIT_STACK_SIZE,
            1 => CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE,
            2 => CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE,
            _ => return Err(Error::invalid(format!("there is no limit {which}"))),
        };
        // SAFETY: the context is current.
        self.gpu.check(unsafe { self.gpu.enter()?.cuCtxSetLimit(limit, bytes) })
    }

    /// Makes a stream that is ordered with the GPU's others as `kind` says.
    pub fn open_stream_of(&self, kind: StreamKind) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::CudaStream::of_kind(&self.gpu, kind)?))
    }

    fn connect(&self, peer: &Self) -> Result<bool> {
        let can = self.could_reach(peer)?;
        if can {
            // SAFETY: both contexts are ones that we have retained.
            let reply = unsafe { self.gpu.enter()?.cuCtxEnablePeerAccess(peer.gpu.context()?, 0) };
            self.gpu.check_unless(reply, CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)?;
        }
        Ok(can)
    }
}

// SAFETY: memory comes from the driver, whose commands touch only the bytes that they name.
unsafe impl Backend for Cuda {
    fn properties(&self) -> Properties {
        self.gpu.properties.clone()
    }

    fn workers(&self) -> &Workers {
        &self.ring.workers
    }

    fn foreign(&self) -> Result<Vec<Foreign>> {
        let (context, ordinal) = (self.gpu.context()?, Some(self.gpu.device));
        let native = Foreign { vendor: 11, vendor_name: c"nvidia", ..Foreign::NATIVE };
        let cuda = Foreign { runtime: 1, runtime_name: c"cuda", context, ordinal, ..native };
        Ok(vec![cuda, Foreign { runtime: 2, runtime_name: c"cuda_driver", ..cuda }, native])
    }

    fn allocate(&self, kind: MemoryKind, layout: Layout) -> Result<Option<DeviceAddr>> {
        let Some(allocation) = Allocation::new(&self.gpu, kind, layout)? else { return Ok(None) };
        let addr = allocation.addr;
        lock(&self.allocations).insert(addr, allocation);
        Ok(Some(DeviceAddr(addr)))
    }

    unsafe fn free(&self, _: MemoryKind, addr: DeviceAddr, _: Layout) {
        // The driver may wait for the GPU, so not under the lock.
        let allocation = lock(&self.allocations).remove(&addr.0);
        drop(allocation);
    }

    fn pool_limits(&self) -> PoolLimits {
        let idle = MOST_IDLE.min(self.gpu.properties.memory as usize / 8);
        PoolLimits { align: memory::ALIGNMENT, grain: memory::GRAIN, idle }
    }

    fn would_free_wait(&self) -> bool {
        !self.gpu.kernels_in_flight().is_empty()
    }

    /// A program may keep to managed and pinned memory, which every GPU reaches.
    fn accept_unified_memory(&self) -> bool {
        self.gpu.is_memory_unified.store(true, Relaxed);
        true
    }

    fn available_memory(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the context is current.
        self.gpu
            .check(unsafe { self.gpu.enter()?.cuMemGetInfo(&mut free, &mut total) })
            .map(|()| free as u64)
    }

    unsafe fn pin(&self, range: HostRange) -> Result<DeviceAddr> {
        // SAFETY: the memory stays valid until it is unpinned.
        unsafe { pinned::hold_whole(&self.gpu, range) }.map(DeviceAddr)
    }

    fn unpin(&self, range: HostRange) {
        pinned::release(&self.gpu, range);
    }

    fn check_image(&self, image: &[u8]) -> Result<(), String> {
        format::choose(image, self.gpu.architecture).map(drop)
    }

    unsafe fn load(
        &self,
        image: Vec<u8>,
        load_context: LoadContext<'_>,
    ) -> Result<Box<dyn Module>> {
        // SAFETY: whoever asked for the load vouches for the image's constructors and destructors.
        Ok(Box::new(unsafe { module::Module::load(&self.gpu, image, load_context) }?))
    }

    unsafe fn submit(&self, batch: &Batch, thread_state: &BackendThreadState) -> Result<()> {
        let driver = self.gpu.enter()?;
        // SAFETY: the batch's memory and kernels are valid until this returns, which is after its
        // wait.
        thread_state.with(
            || BatchRunner::new(&self.gpu),
            |runner| unsafe { runner.run(&driver, batch, &self.ring) },
        )
    }

    fn open_stream(&self) -> Result<Box<dyn Stream>> {
        self.open_stream_of(StreamKind::Independent)
    }

    fn reaches(&self, other: &dyn Backend) -> bool {
        let Some(peer) = (other as &dyn Any).downcast_ref::<Self>() else { return false };
        // After a failure copies are staged, and meet whatever is wrong themselves.
        peer.gpu.device == self.gpu.device
            || *lock(&self.peers)
                .entry(peer.gpu.device)
                .or_insert_with(|| self.connect(peer) == Ok(true))
    }

    fn recognizes(&self, addr: DeviceAddr) -> bool {
        let ask = |attribute| self.gpu.driver.pointer_attribute(attribute, addr.0);
        !driver::is_forked()
            && ask(CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
                == Some(CUmemorytype::CU_MEMORYTYPE_DEVICE as usize)
            && ask(CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
                == Some(self.gpu.device as usize)
    }

    unsafe fn symbol(&self, kernel: KernelId) -> &str {
        // SAFETY: the kernel stays loaded while the result is used.
        &unsafe { kernel::Kernel::from_id(kernel) }.symbol
    }

    unsafe fn signature(&self, kernel: KernelId) -> Option<&Signature> {
        // SAFETY: the kernel stays loaded while the result is used.
        Some(&unsafe { kernel::Kernel::from_id(kernel) }.signature)
    }

    fn shut_down(&self) {
        self.ring.free_buffers();
        self.gpu.destroy_spare_events();
    }

    fn host_mapped(&self, range: HostRange) {
        if self.gpu.options.pins_mapped {
            // SAFETY: a program keeps what it has mapped. What cannot be pinned, such as constants,
            // is copied as it is.
            let _ = unsafe { pinned::hold(&self.gpu, range, range.len() >= WORTH_PINNING) };
        }
    }

    fn host_unmapped(&self, range: HostRange) {
        if self.gpu.options.pins_mapped {
            self.unpin(range);
        }
    }
}
