//! Registered images, and loading them on a device.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use davit_backends::cpu::is_executable;
use davit_backends::isolated::Isolated;
use davit_engine::{Cause, Device, Error, HostAddr, HostRange, Kernel, Library, Result};
use rustix::mm::{MsyncFlags, msync};

use super::decode::{self, Memory};
use super::devices::{self, Policy, Target};
use super::tables::Tables;
use super::{debugger, lock};
use crate::process::{self, or_report, printable};

/// This process's own, which the program vouches for.
pub struct Own(());

impl Own {
    /// # Safety
    /// Whatever is read through it, but for a null address, is readable.
    pub unsafe fn new() -> Self {
        Self(())
    }
}

impl Memory for Own {
    fn read<const N: usize>(&self, addr: usize) -> Result<[u8; N]> {
        match addr {
            ..4096 => Err(Error::invalid("it has a null pointer")),
            // SAFETY: the contract of `new`.
            _ => Ok(unsafe { *HostAddr(addr).as_ptr() }),
        }
    }
}

struct Image {
    key: usize,
    name: String,
    bytes: Vec<u8>,
    tables: Tables,
}

static IMAGES: Mutex<Vec<Arc<Image>>> = Mutex::new(Vec::new());

/// An image on one device.
pub struct Loaded {
    image: Arc<Image>,
    library: Library,
    statics: Vec<HostRange>,
}

pub fn isolated(device: &Device) -> Option<&Isolated> {
    (device.backend() as &dyn Any).downcast_ref()
}

impl Loaded {
    fn new(image: Arc<Image>, device: &Arc<Device>) -> Result<Self> {
        if is_executable(&image.bytes) {
            let text = format!("the executable {} needs an isolated device", image.name);
            isolated(device).ok_or(Cause::Unsupported(text))?.run_as(&image.name, &image.bytes)?;
        }
        // SAFETY: the image is part of the program that is running.
        let library = unsafe { Library::load(device, &image.bytes)? };
        let mut statics = Vec::new();
        for (name, range) in &image.tables.variables {
            let Ok((addr, size)) = library.global(name) else { continue };
            if (1..range.len()).contains(&size) {
                let (name, len) = (printable(name), range.len());
                return Err(Cause::BadImage(format!(
                    "'{name}' has {len} bytes, but {size} in {}",
                    image.name
                ))
                .into());
            }
            // SAFETY: that is the image's variable, which stays until `unload`. Of several images
            // that have it, the first keeps it.
            statics.extend(unsafe { device.associate(*range, addr) }.ok().map(|()| *range));
        }
        Ok(Self { image, library, statics })
    }
}

impl Target {
    /// Loads the images that it lacks.
    pub fn start(&self) -> Result<()> {
        let (mut loaded, mut images) = (lock(&self.loaded), lock(&IMAGES).clone());
        images.retain(|image| !loaded.iter().any(|it| Arc::ptr_eq(&it.image, image)));
        // It has to be the process before anything else starts one.
        images.sort_by_key(|image| !is_executable(&image.bytes));
        for image in images {
            let name = image.name.clone();
            loaded.push(Loaded::new(image, self.device)?);
            if loaded.len() == 1 {
                debugger::announce(self, &name)?;
            }
        }
        Ok(())
    }

    pub fn entry(&self, name: &str) -> Result<Kernel> {
        let found = lock(&self.loaded).iter().find_map(|it| it.library.kernel(name).ok());
        found.ok_or_else(|| Cause::NoSymbol { kind: "entry", name: name.into() }.into())
    }

    /// A function's address on the other side.
    pub fn counterpart(&self, function: usize, is_the_host_s: bool) -> Result<usize> {
        let loaded = lock(&self.loaded);
        let on_device = |name| loaded.iter().find_map(|it| it.library.function_address(name));
        let mut all = loaded.iter().flat_map(|it| &it.image.tables.functions);
        let found = all.find_map(|(name, host)| match is_the_host_s {
            true => (host.0 == function).then(|| on_device(name))?.map(|addr| addr.0),
            false => (on_device(name)?.0 == function).then_some(host.0),
        });
        let missing = || {
            Error::invalid(format!(
                "the function at {function:#x} is not in the tables of both sides"
            ))
        };
        found.or((function == 0).then_some(0)).ok_or_else(missing)
    }

    fn unload(&self, key: usize) {
        // A failure stays with its signal or its stream.
        let _ = self.device.synchronize();
        let mut loaded = lock(&self.loaded);
        for Loaded { image, statics, .. } in
            loaded.extract_if(.., |it| it.image.key == key).collect::<Vec<_>>()
        {
            statics.iter().for_each(|range| _ = self.device.disassociate(range.begin()));
            if let Some(device) = isolated(self.device).filter(|_| is_executable(&image.bytes)) {
                device.stop();
            }
            if loaded.is_empty() {
                debugger::farewell();
            }
        }
    }
}

/// # Safety
/// There is an image at `at`, though its size may be wrong.
unsafe fn read(at: usize) -> Result<(String, &'static [u8])> {
    // SAFETY: the caller's contract. Nothing is read that is not mapped.
    unsafe {
        let [name, elf] = decode::image(&Own::new(), at)?;
        let page = elf.start / 4096 * 4096;
        msync(HostAddr(page).as_ptr(), elf.end - page, MsyncFlags::ASYNC).map_err(|_| {
            Error::invalid(format!("its size, {}, runs past the end of memory", elf.len()))
        })?;
        let bytes = |range: Range<usize>| {
            std::slice::from_raw_parts(HostAddr(range.start).as_ptr(), range.len())
        };
        Ok((printable(&String::from_utf8_lossy(bytes(name))), bytes(elf)))
    }
}

/// # Safety
/// As for [`read`].
#[unsafe(no_mangle)]
unsafe extern "C" fn __offload_register_image(key: usize) -> bool {
    or_report("__offload_register_image", false, || {
        // SAFETY: the caller's contract.
        let (name, bytes) = unsafe { read(key)? };
        let len = davit_backends::cpu::length_of(bytes)
            .map_err(|why| Cause::BadImage(format!("{name}: {why}")))?;
        let image = Image { key, name, bytes: bytes[..len].into(), tables: Tables::near(key) };
        let mut images = lock(&IMAGES);
        if !images.iter().any(|other| other.key == key) {
            if is_executable(&image.bytes) && images.iter().any(|other| is_executable(&other.bytes))
            {
                return Err(Error::invalid(format!("{} is a second executable", image.name)));
            }
            images.push(image.into());
        }
        drop(images);
        if Policy::from_env()? == Policy::AtRegistration {
            devices::all()?.iter().try_for_each(Target::start)?;
        }
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn __offload_unregister_image(key: usize) {
    if !process::is_exiting() {
        lock(&IMAGES).retain(|image| image.key != key);
        devices::started().iter().for_each(|target| target.unload(key));
    }
}

/// # Safety
/// As for [`read`].
#[unsafe(no_mangle)]
unsafe extern "C" fn __offload_target_image_is_executable(image: usize) -> bool {
    // SAFETY: the caller's contract.
    let ask = || unsafe { read(image) }.map(|(_, bytes)| is_executable(bytes));
    or_report("__offload_target_image_is_executable", false, ask)
}
