//! What a kind of device implements: allocate, copy, load, launch. It holds no mapping rule,
//! and may assume that the engine has validated what it is given.

use std::alloc::Layout;
use std::any::Any;
use std::ffi::CStr;

use super::workers::Workers;
use super::{BackendThreadState, LoadContext, Module, Signature, Stream};
use crate::base::{Batch, Cause, DeviceAddr, HostRange, KernelId, MemoryKind, Result, Transfer};

/// The facts about a device that do not change.
#[derive(Clone, Debug)]
pub struct Properties {
    /// The kind, as `DAVIT_DEVICES` spells it.
    pub kind: &'static str,
    /// A name for people.
    pub name: String,
    /// A name that no other device of this process has.
    pub uid: String,
    /// Bytes of device memory.
    pub memory: u64,
    /// Cores, or multiprocessors.
    pub compute_units: usize,
    /// Whether the device and the host have one address space, and each can use the other's
    /// addresses.
    pub shares_host_memory: bool,
    /// Whether kernels can use any host address, at least.
    pub reaches_host_memory: bool,
    /// Whether waiting for the device costs much more than a small command does.
    pub high_latency: bool,
    /// Whether it orders work by itself, in [`Stream`]s.
    pub has_streams: bool,
}

/// A device as a foreign runtime knows it. A handle is zero if that runtime has no such thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Foreign {
    /// The runtime's id, as OpenMP numbers them.
    pub runtime: i32,
    /// Its name.
    pub runtime_name: &'static CStr,
    /// The vendor's id, as OpenMP numbers them.
    pub vendor: i32,
    /// The vendor's name.
    pub vendor_name: &'static CStr,
    /// The runtime's handle of the platform.
    pub platform: usize,
    /// Its handle of the device, if that is a pointer.
    pub device: usize,
    /// Its number for the device, if it uses one instead.
    pub ordinal: Option<i32>,
    /// Its handle of the device's context.
    pub context: usize,
}

impl Foreign {
    /// Davit's own API, which serves a device that no vendor's runtime knows.
    pub const NATIVE: Self = Self {
        runtime: 100,
        runtime_name: c"davit",
        vendor: 0,
        vendor_name: c"unknown",
        platform: 0,
        device: 0,
        ordinal: None,
        context: 0,
    };
}

/// What a pool has to know about a back end's allocations.
#[derive(Clone, Copy, Debug)]
pub struct PoolLimits {
    /// The least alignment of a block, which is what programs get from the vendor's allocator.
    pub align: usize,
    /// A large block is rounded up no further than to a multiple of this.
    pub grain: usize,
    /// The most idle bytes to keep from the device's other users.
    pub idle: usize,
}

/// One device. Creating it must start nothing: no thread, driver or image.
///
/// # Safety
/// The engine's safe functions rely on these doing what they say: on allocations being
/// distinct, and on commands touching only the bytes that they name.
pub unsafe trait Backend: Any + Send + Sync {
    /// Describes the device.
    fn properties(&self) -> Properties;

    /// The host threads that work for this device.
    fn workers(&self) -> &Workers;

    /// Whether it has been given some of the host's cores for itself. Its queues then always run on
    /// its workers, and never on a thread that is waiting for them.
    fn has_own_cores(&self) -> bool {
        false
    }

    /// The runtimes through which libraries can use the device: at least one, the best first.
    fn foreign(&self) -> Result<Vec<Foreign>> {
        Ok(vec![Foreign::NATIVE])
    }

    /// Allocates memory, or returns `None` if there is none left. The engine pools it.
    fn allocate(&self, kind: MemoryKind, layout: Layout) -> Result<Option<DeviceAddr>>;

    /// Frees memory.
    ///
    /// # Safety
    /// The arguments are those of an allocation that no command uses any more.
    unsafe fn free(&self, kind: MemoryKind, addr: DeviceAddr, layout: Layout);

    /// Its supply of memory that can be freed in parts, if it has one. The answer never changes.
    fn pages(&self) -> Option<&dyn Pages> {
        None
    }

    /// How its memory may be pooled. The answer never changes.
    fn pool_limits(&self) -> PoolLimits {
        PoolLimits { align: 1, grain: 1 << 40, idle: usize::MAX }
    }

    /// Whether [`Self::free`] would now have to wait for the device's work.
    fn would_free_wait(&self) -> bool {
        false
    }

    /// Notes that the program requires unified shared memory, and says whether it can run here.
    fn accept_unified_memory(&self) -> bool {
        self.properties().reaches_host_memory
    }

    /// The bytes of device memory that nobody has allocated.
    fn available_memory(&self) -> Result<u64>;

    /// Makes host memory directly reachable, and returns its device address. The range
    /// overlaps no other that is pinned.
    ///
    /// # Safety
    /// The memory stays valid until [`Self::unpin`].
    unsafe fn pin(&self, range: HostRange) -> Result<DeviceAddr>;

    /// Undoes [`Self::pin`].
    fn unpin(&self, _range: HostRange) {}

    /// Says why the device cannot run `image`, if it cannot.
    fn check_image(&self, image: &[u8]) -> Result<(), String>;

    /// Loads a private copy of an image that passed [`Self::check_image`].
    ///
    /// # Safety
    /// Loading runs the image's constructors, and dropping it its destructors.
    unsafe fn load(&self, image: Vec<u8>, load_context: LoadContext<'_>)
    -> Result<Box<dyn Module>>;

    /// Runs a batch and waits for it. After an error none of it is still running. `thread_state` is the
    /// calling thread's.
    ///
    /// # Safety
    /// Until the batch is done, the memory that it names is valid and its kernels are loaded.
    /// The kernels are sound to call with their arguments.
    unsafe fn submit(&self, batch: &Batch, thread_state: &BackendThreadState) -> Result<()>;

    /// Makes a copy at once, as a batch of its own, if the device gains nothing from batching
    /// and cannot fail. Says whether it did.
    ///
    /// # Safety
    /// As for [`Self::submit`].
    unsafe fn copy_now(&self, _copy: &Transfer) -> bool {
        false
    }

    /// Makes a stream. Called only if [`Properties::has_streams`].
    fn open_stream(&self) -> Result<Box<dyn Stream>> {
        Err(Cause::Unsupported("this device has no streams".into()).into())
    }

    /// Whether [`Route::OnDevice`](crate::backend::Route) copies can name `other`'s memory too.
    fn reaches(&self, _other: &dyn Backend) -> bool {
        false
    }

    /// Whether `addr` is in its own memory, whoever allocated that, if it can tell.
    fn recognizes(&self, _addr: DeviceAddr) -> bool {
        false
    }

    /// Describes a kernel, if its image does.
    ///
    /// # Safety
    /// The kernel stays loaded while the result is used.
    unsafe fn signature(&self, _kernel: KernelId) -> Option<&Signature> {
        None
    }

    /// A kernel's name in its image.
    ///
    /// # Safety
    /// As for [`Self::signature`].
    unsafe fn symbol(&self, _kernel: KernelId) -> &str {
        ""
    }

    /// Gives up what it keeps only for speed.
    fn shut_down(&self) {}

    /// A host range has been mapped. Its first transfer follows.
    fn host_mapped(&self, _range: HostRange) {}

    /// A range given to [`Self::host_mapped`] is unmapped, and its last transfer is done.
    /// The same addresses may have been reported mapped again already.
    fn host_unmapped(&self, _range: HostRange) {}
}

/// Memory in whole [pages](crate::backend::PAGE), which the engine splits and joins as it likes.
///
/// # Safety
/// As for [`Backend`]. Allocations that touch can be used as one.
pub unsafe trait Pages {
    /// Allocates pages, or returns `None` if there are too few left.
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Option<DeviceAddr>>;

    /// Frees pages, which may be any part of one allocation or of several.
    ///
    /// # Safety
    /// They are allocated as that kind, and no command uses them any more.
    unsafe fn free(&self, kind: MemoryKind, addr: DeviceAddr, bytes: usize);
}
