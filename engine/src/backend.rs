//! What a kind of device implements: allocate, copy, load, launch. It holds no mapping rule,
//! and may assume that the engine has validated what it is given.

use std::alloc::Layout;
use std::any::Any;
use std::ffi::CStr;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::addr::{DeviceAddr, HostRange};
use crate::command::{Batch, Command, KernelId, Transfer, Value};
pub use crate::desk::Desk;
use crate::error::{Cause, Result};
pub use crate::free_ranges::FreeRanges;
pub use crate::pool::PAGE;
use crate::program::Symbol;
use crate::workers::Workers;

/// Polls `ready` for about as long as a sleep and a wake-up would take, and says whether it came
/// true. It lets other threads have the core meanwhile.
pub fn linger(ready: impl FnMut() -> bool) -> bool {
    crate::sync::linger(ready)
}

/// The most bytes that an image may have. Each device that loads one makes a copy.
pub const MAX_IMAGE: usize = 4 << 30;

/// Refuses an image past [`MAX_IMAGE`], before anything reads it.
pub fn check_image_size(bytes: usize) -> Result<(), String> {
    match bytes {
        ..=MAX_IMAGE => Ok(()),
        _ => Err(format!("it has {bytes} bytes, and the limit is 4 GiB")),
    }
}

/// Who can reach a piece of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryKind {
    /// The device.
    Device,
    /// Both; it lives on the host, pinned where that matters.
    Host,
    /// Both; it may migrate.
    Shared,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Device => "device",
            Self::Host => "host",
            Self::Shared => "shared",
        })
    }
}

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
    pub is_distant: bool,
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

/// What an image is told when it is loaded.
#[derive(Clone, Copy, Debug)]
pub struct Surroundings<'a> {
    /// The number of its device.
    pub number: usize,
    /// How many devices there are.
    pub count: usize,
    /// The program's symbols, among which are those that kernels reach by their host address.
    pub symbols: &'a [Symbol],
    /// What this load has in common with any others of the same program.
    pub attempts: &'a Attempts,
}

/// Several threads may load one program on one device at once, because any of them may hold the
/// system loader's lock, which the others need. The image's constructors still have to run once,
/// so their back end keeps what it needs for that here.
#[derive(Debug, Default)]
pub struct Attempts(OnceLock<Result<Arc<dyn Any + Send + Sync>>>);

impl Attempts {
    /// What the first caller makes, for which the others wait. So `make` must not need that lock.
    ///
    /// # Panics
    /// If callers ask for different types.
    pub fn share<T: Any + Send + Sync>(&self, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let shared = self.0.get_or_init(|| Ok(Arc::new(make()?))).clone()?;
        Ok(shared.downcast().expect("a back end always shares one type"))
    }
}

/// What a kernel takes, and the most that it can be launched with.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    /// The bytes of each parameter, when they are [`Value::Packed`], if the device can tell.
    pub parameters: Option<Vec<Range<usize>>>,
    /// Threads in a team.
    pub max_threads: u32,
    /// Bytes of dynamic shared memory.
    pub max_shared_bytes: u32,
}

/// What OpenMP's routines of the same names would say in a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TeamSettings {
    /// The threads in a team that names no number.
    pub threads: i32,
    /// Whether a team may get fewer.
    pub is_dynamic: bool,
    /// Whether teams can nest.
    pub is_nested: bool,
    /// The kind and the chunk of `schedule(runtime)`.
    pub schedule: (u32, i32),
}

/// A change to one of the [`TeamSettings`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields there describe them")]
pub enum TeamSetting {
    Threads(i32),
    Dynamic(bool),
    Nested(bool),
    Schedule(u32, i32),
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
    unsafe fn load(
        &self,
        image: Vec<u8>,
        surroundings: Surroundings<'_>,
    ) -> Result<Box<dyn Module>>;

    /// Runs a batch and waits for it. After an error none of it is still running. `desk` is the
    /// calling thread's.
    ///
    /// # Safety
    /// Until the batch is done, the memory that it names is valid and its kernels are loaded.
    /// The kernels are sound to call with their arguments.
    unsafe fn submit(&self, batch: &Batch, desk: &Desk) -> Result<()>;

    /// Makes a copy at once, as a batch of its own, if the device gains nothing from batching
    /// and cannot fail. Says whether it did.
    ///
    /// # Safety
    /// As for [`Self::submit`].
    unsafe fn copy_now(&self, _copy: &Transfer) -> bool {
        false
    }

    /// Makes a stream. Called only if [`Properties::has_streams`].
    fn open_stream(&self, _kind: StreamKind) -> Result<Box<dyn Stream>> {
        Err(Cause::Unsupported("this device has no streams".into()).into())
    }

    /// Whether [`Route::OnDevice`](crate::command::Route) copies can name `other`'s memory too.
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

    /// Makes any change for all later kernels, and says how the settings stand.
    fn team_settings(&self, _change: Option<TeamSetting>) -> Result<TeamSettings> {
        Err(Cause::Unsupported("this device's teams have no settings".into()).into())
    }

    /// Gives up what it keeps only for speed.
    fn shut_down(&self) {}

    /// A host range has been mapped. Its first transfer follows.
    fn host_mapped(&self, _range: HostRange) {}

    /// A range given to [`Self::host_mapped`] is unmapped, and its last transfer is done.
    /// The same addresses may have been reported mapped again already.
    fn host_unmapped(&self, _range: HostRange) {}
}

/// Memory in whole [`PAGE`]s, which the engine splits and joins as it likes.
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

/// An in-order queue of the device's own. Any thread may use it.
///
/// # Safety
/// As for [`Backend`], and it reports work as done only when it is.
pub unsafe trait Stream: Send + Sync {
    /// What the vendor's runtime knows it by.
    fn handle(&self) -> usize;

    /// Whether [`Self::start`] would return without waiting for earlier work.
    fn is_prompt(&self, command: &Command) -> bool;

    /// Adds a command. A launch's arguments are among `values`.
    ///
    /// # Safety
    /// As for [`Backend::submit`], until the stream is done with it.
    unsafe fn start(&self, command: &Command, values: &[Value]) -> Result<()>;

    /// Marks the point that the stream has been filled to.
    fn record(&self, wish: &Recording) -> Result<Arc<dyn Signal>>;

    /// Has a thread of the device's call `callback` when the work so far is over. Later commands
    /// wait for it. It must not use the device.
    fn call(&self, callback: Box<dyn FnOnce(Result<()>) + Send>) -> Result<()>;

    /// Makes later commands wait for a point, unless it is another vendor's. Says whether it did.
    fn wait_for(&self, signal: &dyn Signal) -> Result<bool>;

    /// Whether all its work is done.
    fn query(&self) -> Result<bool>;

    /// Waits until it is. After an error none of it is still running.
    fn synchronize(&self) -> Result<()>;
}

/// Where a [`Stream`] is to mark a point.
#[derive(Clone, Default)]
pub enum Recording {
    /// In a new signal that only orders work, which is the quickest.
    #[default]
    Untimed,
    /// In a new one that also has the time.
    Timed,
    /// In this one, or else in a timed one if this is another device's.
    In(Arc<dyn Signal>),
}

/// A point in a [`Stream`].
pub trait Signal: Any + Send + Sync {
    /// Whether the stream has come to it.
    fn query(&self) -> Result<bool>;

    /// Waits until it has.
    fn synchronize(&self) -> Result<()>;

    /// One that keeps to the same point when this is recorded again.
    fn snapshot(&self) -> Result<Arc<dyn Signal>>;

    /// The time since another point, if one clock measured both. Both have been reached.
    fn seconds_since(&self, start: &dyn Signal) -> Result<Option<f64>>;
}

/// A symbol that an image defines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Export {
    /// Its name.
    pub name: String,
    /// Its size if it is a global; `None` for a kernel.
    pub size: Option<usize>,
}

/// An image, loaded on one device. Dropping it unloads it.
pub trait Module: Send + Sync {
    /// Finds a kernel.
    fn kernel(&self, name: &str) -> Result<Option<KernelId>>;

    /// Finds a global's address and size.
    fn global(&self, name: &str) -> Result<Option<(DeviceAddr, usize)>>;

    /// Finds what device code can call a function by, if that is possible.
    fn function_address(&self, _name: &str) -> Option<DeviceAddr> {
        None
    }

    /// Lists the kernels and globals.
    fn exports(&self) -> Result<Vec<Export>>;
}

impl<M: Module> Module for Arc<M> {
    fn kernel(&self, name: &str) -> Result<Option<KernelId>> {
        M::kernel(self, name)
    }

    fn global(&self, name: &str) -> Result<Option<(DeviceAddr, usize)>> {
        M::global(self, name)
    }

    fn function_address(&self, name: &str) -> Option<DeviceAddr> {
        M::function_address(self, name)
    }

    fn exports(&self) -> Result<Vec<Export>> {
        M::exports(self)
    }
}
