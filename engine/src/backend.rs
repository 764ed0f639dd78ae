//! What a kind of device implements: allocate, copy, load, launch. It holds no mapping rule,
//! and may assume that the engine has validated what it is given.

use std::alloc::Layout;
use std::ffi::CStr;
use std::fmt;

use crate::addr::{DeviceAddr, HostRange};
use crate::command::{Batch, KernelId, Transfer};
use crate::error::Result;
use crate::workers::Workers;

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
    /// Its handle of the device.
    pub device: usize,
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
        context: 0,
    };
}

/// How far a submitted batch has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Progress {
    /// All of it has finished.
    Done,
    /// Pass the token to [`Backend::wait`].
    Pending(u64),
}

/// One device. Creating it must start nothing: no thread, driver or image.
///
/// # Safety
/// The engine's safe functions rely on these doing what they say: on allocations being
/// distinct, and on commands touching only the bytes that they name.
pub unsafe trait Backend: Send + Sync {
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

    /// Loads a private copy of an image that passed [`Self::check_image`]. `number` is what
    /// its kernels are told when they ask which device they are on.
    ///
    /// # Safety
    /// Loading runs the image's constructors, and dropping it its destructors.
    unsafe fn load(&self, image: Vec<u8>, number: usize) -> Result<Box<dyn Module>>;

    /// Starts a batch. After an error none of it is still running.
    ///
    /// # Safety
    /// Until the batch is done, the memory that it names is valid and its kernels are loaded.
    /// The kernels are sound to call with their arguments.
    unsafe fn submit(&self, batch: &Batch) -> Result<Progress>;

    /// Makes a copy at once, as a batch of its own, if the device gains nothing from batching
    /// and cannot fail. Says whether it did.
    ///
    /// # Safety
    /// As for [`Self::submit`].
    unsafe fn copy_now(&self, _copy: &Transfer) -> bool {
        false
    }

    /// Waits for the batch that answered [`Progress::Pending`] with this token.
    fn wait(&self, _token: u64) -> Result<()> {
        Ok(())
    }

    /// A host range has been mapped. Its first transfer follows.
    fn host_mapped(&self, _range: HostRange) {}

    /// A range given to [`Self::host_mapped`] is unmapped, and its last transfer is done.
    /// The same addresses may have been reported mapped again already.
    fn host_unmapped(&self, _range: HostRange) {}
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
    fn kernel(&self, name: &str) -> Option<KernelId>;

    /// Finds a global's address and size.
    fn global(&self, name: &str) -> Option<(DeviceAddr, usize)>;

    /// Lists the kernels and globals.
    fn exports(&self) -> Vec<Export>;
}
