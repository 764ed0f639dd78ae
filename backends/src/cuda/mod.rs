//! The `cuda` device: an NVIDIA GPU, through its driver.

mod batch;
mod copy;
mod driver;
mod event;
mod format;
mod gpu;
mod kernel;
mod lane;
mod libraries;
mod memory;
mod module;
mod pinned;
mod relay;
mod shape;

use std::alloc::Layout;
use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{CUlimit, CUmemorytype, CUpointer_attribute, CUresult};
use davit_engine::backend::{
    Desk, Foreign, Module, PoolLimits, Signature, Stream, StreamKind, Surroundings,
};
use davit_engine::command::Batch;
use davit_engine::{
    Backend, DeviceAddr, Error, Executor, HostRange, KernelId, MemoryKind, Properties, Result,
    Workers,
};
pub use driver::load_library;
pub(crate) use format::FATBIN;
pub use format::is_for_nvidia;
use rustc_hash::FxHashMap;

use self::{batch::Runner, driver::Driver, gpu::Gpu, memory::Allocation, relay::Relay};
use crate::{host, lock};

/// Pinning a smaller range costs more than staging it ever would.
const WORTH_PINNING: usize = 256 << 10;

/// The most freed memory that stays from libraries and other processes, for a second or two.
const MOST_IDLE: usize = 1280 << 20;

/// Which copies of pageable memory go through Davit's pinned buffers rather than the driver's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Staging {
    /// None.
    Off,
    /// Those of up to 32 KiB.
    Small,
    /// Those, and those of 16 MiB or more.
    All,
}

/// The settings of every `cuda` device; `docs/cuda.md` names their variables.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How to copy pageable memory.
    pub staging: Staging,
    /// Whether to pin large host ranges while they are mapped.
    pub pins_mapped: bool,
    /// How many of the program's threads may spin while they wait. Any more sleep.
    pub spinning_threads: usize,
    /// The most teams for a region that names no number.
    pub teams: Option<u32>,
    /// The most threads in each, likewise.
    pub thread_limit: Option<u32>,
    /// The least dynamic shared memory for an OpenMP kernel.
    pub shared_bytes: u32,
    /// Each thread's stack.
    pub stack_bytes: Option<usize>,
    /// The heap behind `malloc` in kernels.
    pub heap_bytes: Option<usize>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            // With few cores to help, the driver's own staging is as good.
            staging: if host::cores().count() >= 4 { Staging::All } else { Staging::Small },
            pins_mapped: false,
            spinning_threads: host::cores().count() as usize,
            teams: None,
            thread_limit: None,
            shared_bytes: 0,
            stack_bytes: None,
            heap_bytes: None,
        }
    }
}

/// A `cuda` device.
pub struct Cuda {
    gpu: Arc<Gpu>,
    relay: Relay,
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
        Ok(Self { gpu, relay: Relay::new(workers), allocations, peers })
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
        &self.relay.workers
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
        // SAFETY: the caller's contract is the same.
        unsafe { self.gpu.driver.pinned.hold_whole(&self.gpu, range) }.map(DeviceAddr)
    }

    fn unpin(&self, range: HostRange) {
        self.gpu.driver.pinned.let_go(&self.gpu, range);
    }

    fn check_image(&self, image: &[u8]) -> Result<(), String> {
        format::choose(image, self.gpu.architecture).map(drop)
    }

    unsafe fn load(
        &self,
        image: Vec<u8>,
        surroundings: Surroundings<'_>,
    ) -> Result<Box<dyn Module>> {
        // SAFETY: the caller's contract is the same.
        Ok(Box::new(unsafe { module::Module::load(&self.gpu, image, surroundings) }?))
    }

    unsafe fn submit(&self, batch: &Batch, desk: &Desk) -> Result<()> {
        let driver = self.gpu.enter()?;
        // SAFETY: the caller's contract is the same.
        desk.with(
            || Runner::new(&self.gpu),
            |runner| unsafe { runner.run(&driver, batch, &self.relay) },
        )
    }

    fn open_stream(&self, kind: StreamKind) -> Result<Box<dyn Stream>> {
        Ok(Box::new(lane::Lane::of_kind(&self.gpu, kind)?))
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
        // SAFETY: the caller's contract.
        &unsafe { kernel::Kernel::from_id(kernel) }.symbol
    }

    unsafe fn signature(&self, kernel: KernelId) -> Option<&Signature> {
        // SAFETY: the caller's contract is the same.
        Some(&unsafe { kernel::Kernel::from_id(kernel) }.signature)
    }

    fn shut_down(&self) {
        self.relay.free_buffers();
        self.gpu.destroy_spare_events();
    }

    fn host_mapped(&self, range: HostRange) {
        if self.gpu.options.pins_mapped {
            // SAFETY: a program keeps what it has mapped. What cannot be pinned, such as constants,
            // is copied as it is.
            let _ = unsafe {
                self.gpu.driver.pinned.hold(&self.gpu, range, range.len() >= WORTH_PINNING)
            };
        }
    }

    fn host_unmapped(&self, range: HostRange) {
        if self.gpu.options.pins_mapped {
            self.unpin(range);
        }
    }
}
