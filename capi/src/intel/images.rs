//! Registered images, and loading them on a device.

use std::any::Any;
use std::sync::{Arc, Mutex};

use davit_backends::cpu::is_executable;
use davit_backends::isolated::Isolated;
use davit_engine::backend::{Role, Symbol};
use davit_engine::{Cause, Device, Error, HostAddr, HostRange, Library, Result};

use super::decode::Memory;
use super::tables::Tables;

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
            // SAFETY: whoever made this `Own` vouches for every address that is not null.
            _ => Ok(unsafe { *HostAddr(addr).as_ptr() }),
        }
    }
}

pub struct Image {
    pub key: usize,
    pub name: String,
    pub bytes: Vec<u8>,
    pub tables: Tables,
}

pub static IMAGES: Mutex<Vec<Arc<Image>>> = Mutex::new(Vec::new());

pub fn isolated(device: &Device) -> Option<&Isolated> {
    (device.backend() as &dyn Any).downcast_ref()
}

impl Image {
    /// Loads it, and maps the host's static variables to its own.
    pub fn load(&self, device: &Arc<Device>) -> Result<Library> {
        if is_executable(&self.bytes) {
            let text = format!("the executable {} needs an isolated device", self.name);
            isolated(device).ok_or(Cause::Unsupported(text))?.run_as(&self.name, &self.bytes)?;
        }
        let global = |(name, range): &(String, HostRange)| Symbol {
            name: name.as_str().into(),
            role: Role::Global(*range),
        };
        let globals =
            self.tables.variables.iter().filter(|it| !it.1.is_empty()).map(global).collect();
        // SAFETY: the image is part of the program that is running.
        unsafe { Library::load_with_globals(device, &self.name, &self.bytes, globals) }
    }
}
