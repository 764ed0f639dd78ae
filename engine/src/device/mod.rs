//! A device: a back end, with the engine's mappings, pool, modules and tools on top.
//!
//! This layer holds the state. The methods that programs call are in [`api`](crate::api).

mod config;
mod memory;
pub mod modules;
mod program;
mod submit;
mod tools;

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

pub use config::Config;
pub use program::{Image, Program, Registry};
pub(crate) use submit::{DeviceThreadState, Submitter};
pub use tools::{AllocatorHook, EventContext, Reserved, Tool, unloads};

use self::modules::{KnownKernels, Modules};
use self::tools::Tools;
use crate::base::sync::{Mutex, lock};
use crate::base::{Batch, Cause, Error, HostRange, Label, PerThread, Result, Subject};
use crate::hal::{Backend, Properties};
use crate::mapping::{Mappings, ThreadCache};
use crate::memory::{DeferredDrops, Pins, Pool, PoolSet};

/// What a thread needs in order to work on any device.
#[derive(Default)]
pub(crate) struct ThreadState {
    pub cache: ThreadCache,
    /// The commands that it is collecting for a back end.
    pub batch: Batch,
    kernels: KnownKernels,
}

impl ThreadState {
    /// Has `body` add commands for `device`, then runs them and waits.
    ///
    /// # Safety
    /// The memory and the kernels that they name are valid until this returns.
    #[inline]
    pub unsafe fn submit(
        &mut self,
        device: &Device,
        body: impl FnOnce(&mut Submitter<'_>) -> Result<()>,
    ) -> Result<()> {
        let observer = device.observer();
        let mut commands = Submitter::new(&observer, &mut self.batch, &self.cache);
        body(&mut commands)?;
        // SAFETY: the memory and the kernels are still valid.
        unsafe { commands.flush() }
    }
}

/// What the devices of one runtime have in common.
pub(crate) struct Shared {
    pub device_count: usize,
    pub config: Config,
    pub registry: Arc<Registry>,
    pub deferred: Arc<DeferredDrops>,
    pub pools: Arc<PoolSet>,
}

/// One accelerator. Every method may be called from any thread at any time.
pub struct Device {
    number: usize,
    /// How many devices its runtime has.
    count: usize,
    properties: OnceLock<Properties>,
    /// The first kernel to fault, whichever queue it was in and whoever was told.
    first_fault: Mutex<Option<Error>>,
    /// Written under that mutex. Whoever has waited for the kernel has been ordered after that.
    has_fault: AtomicBool,
    pub(crate) config: Config,
    pub(crate) tools: Tools,
    pub(crate) pins: Pins,
    pub(crate) threads: PerThread<DeviceThreadState>,
    /// The kernels whose regions have kept another thread waiting, by a hash of their id.
    pub(crate) contended_kernels: [AtomicUsize; 256],
    pub(crate) deferred: Arc<DeferredDrops>,
    /// The queue layer's list of this device's queues, whose type is above this layer.
    pub(crate) queues: Box<dyn Any + Send + Sync>,
    pub(crate) mappings: Mappings,
    pub(crate) modules: Modules,
    pub(crate) pool: Arc<Pool>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) backend: Arc<dyn Backend>,
}

impl Device {
    pub(crate) fn new(
        number: usize,
        backend: Arc<dyn Backend>,
        queues: Box<dyn Any + Send + Sync>,
        shared: &Shared,
    ) -> Self {
        let config = shared.config;
        Self {
            number,
            count: shared.device_count,
            properties: OnceLock::new(),
            first_fault: Mutex::default(),
            has_fault: AtomicBool::new(false),
            config,
            tools: Tools::new(config.allocator_hook.is_some()),
            pins: Pins::default(),
            threads: PerThread::default(),
            contended_kernels: [const { AtomicUsize::new(0) }; _],
            deferred: Arc::clone(&shared.deferred),
            queues,
            mappings: Mappings::default(),
            modules: Modules::default(),
            pool: Pool::new(
                Arc::clone(&backend),
                &shared.pools,
                config.pool_limit,
                config.exact_blocks,
            ),
            registry: Arc::clone(&shared.registry),
            backend,
        }
    }

    /// Its place in [`Runtime::devices`](crate::Runtime::devices).
    #[inline]
    pub fn number(&self) -> usize {
        self.number
    }

    /// Describes it.
    #[inline]
    pub fn properties(&self) -> &Properties {
        self.properties.get_or_init(|| self.backend.properties())
    }

    /// Whether mapped data is used where it is, with no second copy.
    #[inline]
    pub fn maps_in_place(&self) -> bool {
        self.registry.unified_memory.load(Relaxed)
            || self.config.zero_copy && self.properties().reaches_host_memory
    }

    /// Its back end, for what only that kind of device can say.
    #[inline]
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// Whether it has a tool.
    #[inline]
    pub fn has_tools(&self) -> bool {
        self.tools.are_present()
    }

    /// Where its events go.
    #[inline(always)]
    pub(crate) fn observer(&self) -> EventContext<'_> {
        EventContext::new(self)
    }

    /// The first fault of one of its kernels since [`Self::forget_fault`].
    #[inline]
    pub fn fault(&self) -> Option<Error> {
        if self.has_fault.load(Relaxed) { lock(&self.first_fault).clone() } else { None }
    }

    /// Clears [`Self::fault`]. A device that the fault has lost stays lost.
    pub fn forget_fault(&self) {
        let mut first = lock(&self.first_fault);
        *first = None;
        self.has_fault.store(false, Relaxed);
    }

    /// Adds the device's number to an error from its back end, and remembers it if it is a fault.
    #[cold]
    pub(crate) fn record_error(&self, error: Error) -> Error {
        let error = error.on(self.number);
        if let Cause::Fault(..) = error.cause() {
            let mut first = lock(&self.first_fault);
            first.get_or_insert_with(|| error.clone());
            self.has_fault.store(true, Relaxed);
        }
        error
    }

    /// A range with its name, for a message.
    #[cold]
    pub(crate) fn subject(&self, range: HostRange, label: Label) -> Subject {
        let name = (label != Label::default()).then(|| (self.config.describe)(label)).flatten();
        Subject { range, name }
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Properties { kind, name, uid, memory, compute_units, .. } = self.properties();
        let (number, gib) = (self.number, *memory as f64 / f64::from(1 << 30));
        write!(
            f,
            "device {number}: {kind} ({name}), uid {uid}, {compute_units} compute units, {gib:.1} GiB"
        )?;
        f.write_str(if self.maps_in_place() { ", zero-copy" } else { "" })
    }
}
