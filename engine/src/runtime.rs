//! The set of devices, and the programs that they share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::backend::Backend;
use crate::construct::Label;
use crate::context::Context;
use crate::device::Device;
use crate::error::{Cause, Result};
use crate::program::{Program, Registry};

/// Settings that apply to every device.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Bytes of wholly idle memory that each device's pool keeps for reuse.
    pub pool_limit: usize,
    /// Use mapped data in place on devices that share the host's memory.
    pub zero_copy: bool,
    /// Turns an item's label into its name, for messages.
    pub describe: fn(Label) -> Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self { pool_limit: 1 << 30, zero_copy: false, describe: |_| None }
    }
}

/// The root of the engine. Creating one starts no thread and loads nothing.
pub struct Runtime {
    devices: Vec<Arc<Device>>,
    registry: Arc<Registry>,
}

impl Runtime {
    /// A runtime with one device for each back end, numbered from 0.
    pub fn new(backends: Vec<Arc<dyn Backend>>, config: Config) -> Self {
        let registry = Arc::<Registry>::default();
        let device = |(number, backend)| {
            Arc::new(Device::new(number, backend, Arc::clone(&registry), config))
        };
        Self { devices: backends.into_iter().enumerate().map(device).collect(), registry }
    }

    /// Every device.
    #[inline]
    pub fn devices(&self) -> &[Arc<Device>] {
        &self.devices
    }

    /// The device with this number.
    #[inline]
    pub fn device(&self, number: i64) -> Result<&Arc<Device>> {
        let device = usize::try_from(number).ok().and_then(|index| self.devices.get(index));
        device.ok_or_else(|| Cause::NoSuchDevice { number, count: self.devices.len() }.into())
    }

    /// Makes a program's kernels and globals known. Each device loads it when it needs it.
    ///
    /// # Safety
    /// Loading and unloading its images must be sound.
    pub unsafe fn register(&self, program: &Arc<Program>) {
        self.registry.add(program);
    }

    /// Unloads a program from every device, and lets go of its images.
    ///
    /// # Safety
    /// No construct is using its kernels or globals.
    pub unsafe fn unregister(&self, program: &Arc<Program>) {
        self.registry.remove(program);
        for device in &self.devices {
            Context::with(|context| device.unload(program, context));
        }
    }

    /// From now on, devices that share the host's memory map in place, and the others refuse.
    pub fn require_unified_memory(&self) {
        self.registry.unified_memory.store(true, Relaxed);
        self.registry.touch();
    }
}
