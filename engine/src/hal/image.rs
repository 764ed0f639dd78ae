//! Device images: what a back end is told when it loads one, and what it gives back.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::base::{DeviceAddr, HostAddr, HostRange, KernelId, Result};

/// The most bytes that an image may have. Each device that loads one makes a copy.
pub const MAX_IMAGE: usize = 4 << 30;

/// Refuses an image past [`MAX_IMAGE`], before anything reads it.
pub fn check_image_size(bytes: usize) -> Result<(), String> {
    match bytes {
        ..=MAX_IMAGE => Ok(()),
        _ => Err(format!("it has {bytes} bytes, and the limit is 4 GiB")),
    }
}

/// What a host address stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A kernel; the address is only a key.
    Kernel(HostAddr),
    /// A variable with a copy in the image. It is mapped for as long as the image is loaded.
    Global(HostRange),
    /// A pointer variable, like a global, that is given this value when the image is loaded.
    Reference(HostRange, HostAddr),
    /// Code or data whose device address is the value of a pointer in the image.
    Indirect(HostRange),
}

/// A name in a program's images, and its meaning on the host.
#[derive(Clone, Debug)]
pub struct Symbol {
    /// The name in the image.
    pub name: Box<str>,
    /// The meaning.
    pub role: Role,
}

/// What a back end needs to know when it loads an image.
#[derive(Clone, Copy, Debug)]
pub struct LoadContext<'a> {
    /// The number of its device.
    pub number: usize,
    /// How many devices there are.
    pub count: usize,
    /// The program's symbols, among which are those that kernels reach by their host address.
    pub symbols: &'a [Symbol],
    /// State that is shared with other threads which are loading the same program.
    pub shared: &'a SharedLoad,
}

/// Several threads may load one program on one device at once, because any of them may hold the
/// system loader's lock, which the others need. The image's constructors still have to run once,
/// so their back end keeps what it needs for that here.
#[derive(Debug, Default)]
pub struct SharedLoad(OnceLock<Result<Arc<dyn Any + Send + Sync>>>);

impl SharedLoad {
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
    /// The bytes of each parameter, when they are [packed](crate::Value::Packed), if the device can tell.
    pub parameters: Option<Vec<Range<usize>>>,
    /// Threads in a team.
    pub max_threads: u32,
    /// Bytes of dynamic shared memory.
    pub max_shared_bytes: u32,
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
