//! Images that the program loads for itself, on one device.

use std::path::Path;
use std::sync::Arc;

use crate::base::{Cause, DeviceAddr, Error, KernelId, Result, host_heap};
use crate::construct::Context;
use crate::device::modules::{self, Instance};
use crate::device::{Device, Program};
use crate::hal::{Export, Symbol, check_image_size};

/// A loaded image, with its own copy of its globals. It is unloaded when it and its [`Kernel`]s
/// have been dropped, and the work that was submitted to queues meanwhile is done.
#[derive(Clone)]
pub struct Library(Arc<Owner>);

/// Takes the image out of the device's cache when it is dropped.
struct Owner {
    /// First, since the module's destructors run on the device.
    instance: Arc<Instance>,
    device: Arc<Device>,
    /// The queues' epoch when it was loaded.
    birth: u64,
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
        // SAFETY: the image's constructors and destructors are sound to run.
        unsafe { Self::load_with_globals(device, "an image", image, Vec::new()) }
    }

    /// The same, with a name for messages. While it is loaded, host variables are mapped to `globals`.
    ///
    /// # Safety
    /// As for [`Self::load`].
    #[doc(hidden)]
    pub unsafe fn load_with_globals(
        device: &Arc<Device>,
        name: &str,
        image: &[u8],
        globals: Vec<Symbol>,
    ) -> Result<Self> {
        let on_device = |error: Error| error.on(device.number());
        check_image_size(image.len())
            .and_then(|()| device.backend.check_image(image))
            .map_err(|reason| on_device(Cause::BadImage(reason).into()))?;
        host_heap::check()?;
        // SAFETY: only the lifetime changes, and the program lets go of the bytes before we return.
        let image = unsafe { &*std::ptr::from_ref(image) };
        let program = Arc::new(Program::new(name.into(), vec![Box::new(image)], globals));
        scopeguard::defer! { program.release_images() }
        let birth = device.deferred.epoch();
        let instance = Context::with(|it| modules::load(device, &program, &mut it.thread));
        let instance = instance.map_err(on_device)?.expect("only a registered program is removed");
        Ok(Self(Arc::new(Owner { instance, device: Arc::clone(device), birth })))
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
        // SAFETY: the image's constructors and destructors are sound to run.
        unsafe { Self::load(device, &image) }
    }

    fn lacks(&self, kind: &'static str, name: &str) -> Error {
        Error::from(Cause::NoSymbol { kind, name: name.into() }).on(self.0.device.number())
    }

    /// Finds a kernel: for a `cpu` device, any exported function.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let id = self.0.instance.module.kernel(name)?.ok_or_else(|| self.lacks("kernel", name))?;
        Ok(Kernel { library: self.clone(), id })
    }

    /// Finds a global's device address and size.
    pub fn global(&self, name: &str) -> Result<(DeviceAddr, usize)> {
        self.0.instance.module.global(name)?.ok_or_else(|| self.lacks("global", name))
    }

    /// Finds what device code can call a function by.
    pub fn function_address(&self, name: &str) -> Option<DeviceAddr> {
        self.0.instance.module.function_address(name)
    }

    /// Its kernels and globals, by name.
    pub fn exports(&self) -> Result<Vec<Export>> {
        let mut exports = self.0.instance.module.exports()?;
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

impl Drop for Owner {
    fn drop(&mut self) {
        let Self { instance, device, birth } = self;
        Context::with(|it| modules::unload(device, &instance.program, &mut it.thread));
        device.deferred.drop_after_work(*birth, (Arc::clone(instance), Arc::clone(device)));
    }
}
