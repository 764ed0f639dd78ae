//! Images that the program loads for itself, on one device.

use std::path::Path;
use std::sync::Arc;

use crate::addr::DeviceAddr;
use crate::backend::{Attempts, Export, Module, check_image_size};
use crate::command::KernelId;
use crate::device::Device;
use crate::error::{Cause, Error, Result};
use crate::host_heap;
use crate::threads::with_room;
use crate::tool::Change;

/// A loaded image, with its own copy of its globals. It is unloaded when it and its [`Kernel`]s
/// have been dropped, and the work that was submitted to queues meanwhile is done.
#[derive(Clone)]
pub struct Library(Arc<Loaded>);

struct Loaded {
    device: Arc<Device>,
    /// The queues' epoch when it was loaded.
    birth: u64,
    /// Taken only by `drop`.
    module: Option<Box<dyn Module>>,
}

/// A kernel of a [`Library`].
#[derive(Clone)]
pub struct Kernel {
    library: Library,
    id: KernelId,
}

impl Library {
    /// Loads `image`: for a `cpu` device, any shared object.
    ///
    /// # Safety
    /// Its constructors and destructors are sound to run.
    pub unsafe fn load(device: &Arc<Device>, image: &[u8]) -> Result<Self> {
        let on_device = |error: Error| error.on(device.number());
        check_image_size(image.len())
            .and_then(|()| device.backend.check_image(image))
            .map_err(|reason| on_device(Cause::BadImage(reason).into()))?;
        host_heap::check()?;
        let (copy, attempts) = (host_heap::copy_of(image)?, Attempts::default());
        let surroundings = device.surroundings(&[], &attempts);
        // SAFETY: the caller's contract.
        let module =
            with_room(|| unsafe { device.backend.load(copy, surroundings) }).map_err(on_device)?;
        let birth = device.busy.epoch();
        let loaded = Arc::new(Loaded { device: Arc::clone(device), birth, module: Some(module) });
        device.note(|| Change::Load(Arc::as_ptr(&loaded).addr(), "an image", image));
        Ok(Self(loaded))
    }

    /// Loads the image in a regular file.
    ///
    /// # Safety
    /// As for [`Self::load`].
    pub unsafe fn open(device: &Arc<Device>, path: &Path) -> Result<Self> {
        // A pipe or a device might never end.
        let image = path.metadata().and_then(|metadata| match metadata.is_file() {
            true => check_image_size(metadata.len() as usize)
                .map_err(std::io::Error::other)
                .and_then(|()| std::fs::read(path)),
            false => Err(std::io::Error::other("it is not a regular file")),
        });
        let image = image
            .map_err(|error| Error::system("read the image", format_args!("{path:?}: {error}")))?;
        // SAFETY: the caller's contract.
        unsafe { Self::load(device, &image) }
    }

    fn module(&self) -> &dyn Module {
        self.0.module.as_deref().expect("it has not been dropped")
    }

    fn lacks(&self, kind: &'static str, name: &str) -> Error {
        Error::from(Cause::NoSymbol { kind, name: name.into() }).on(self.0.device.number())
    }

    /// Finds a kernel: for a `cpu` device, any exported function.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let id = self.module().kernel(name)?.ok_or_else(|| self.lacks("kernel", name))?;
        Ok(Kernel { library: self.clone(), id })
    }

    /// Finds a global's device address and size.
    pub fn global(&self, name: &str) -> Result<(DeviceAddr, usize)> {
        self.module().global(name)?.ok_or_else(|| self.lacks("global", name))
    }

    /// Finds what device code can call a function by.
    pub fn function_address(&self, name: &str) -> Option<DeviceAddr> {
        self.module().function_address(name)
    }

    /// Its kernels and globals, by name.
    pub fn exports(&self) -> Result<Vec<Export>> {
        let mut exports = self.module().exports()?;
        exports.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(exports)
    }
}

impl Kernel {
    /// The device that it is loaded on.
    #[inline]
    pub fn device(&self) -> &Arc<Device> {
        &self.library.0.device
    }

    /// What that device knows it by, for as long as this lives.
    #[inline]
    pub fn id(&self) -> KernelId {
        self.id
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        self.device.note_unload(std::ptr::from_ref(self).addr());
        // The module goes first, since its destructors run on the device.
        let resource = (self.module.take(), Arc::clone(&self.device));
        self.device.busy.drop_after_work(self.birth, resource);
    }
}
