//! The set of devices, and the programs and handles that they share.

use std::sync::{Arc, OnceLock, Weak};

use crate::arena::{Arena, Handle, Owned};
use crate::backend::Backend;
use crate::construct::Label;
use crate::context::Context;
use crate::device::Device;
use crate::error::{Cause, Result};
use crate::interop::Interop;
use crate::program::{Program, Registry};
use crate::queue::{Busy, Event, Queue};
use crate::tool::{Site, Warden};

/// Settings that apply to every device.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Bytes of idle memory that each device's pool keeps for reuse, for any length of time. By
    /// default that follows what has been in use, and what stays idle is given back.
    pub pool_limit: Option<usize>,
    /// Makes each block an allocation of the back end's, of exactly the size that was asked for, and
    /// never reuses one. A memory checker that watches the back end's allocator then sees each.
    pub exact_blocks: bool,
    /// Use mapped data in place on devices that share the host's memory.
    pub zero_copy: bool,
    /// Turns an item's label into its name, for messages.
    pub describe: fn(Label) -> Option<String>,
    /// Finds the line of the program that the calling thread has come from, for tools.
    pub locate: fn() -> &'static Site,
    /// What places device memory, if not the engine.
    pub warden: Option<&'static dyn Warden>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            pool_limit: None,
            exact_blocks: false,
            zero_copy: false,
            describe: |_| None,
            locate: Site::unknown,
            warden: None,
        }
    }
}

/// A runtime's devices, for those who do not own them.
#[derive(Default)]
pub(crate) struct DeviceSet(OnceLock<Vec<Weak<Device>>>);

impl DeviceSet {
    pub fn for_each(&self, mut visit: impl FnMut(&Device)) {
        self.0.get().into_iter().flatten().filter_map(Weak::upgrade).for_each(|it| visit(&it));
    }
}

/// The root of the engine. Creating one starts no thread and loads nothing.
pub struct Runtime {
    devices: Vec<Arc<Device>>,
    registry: Arc<Registry>,
    queues: Arc<Arena<Queue>>,
    events: Arc<Arena<Event>>,
    interops: Arc<Arena<Interop>>,
}

impl Runtime {
    /// A runtime with one device for each back end, numbered from 0.
    pub fn new(backends: Vec<Arc<dyn Backend>>, config: Config) -> Self {
        Self::with_registry(backends, config, Arc::default())
    }

    /// The same, for programs that may have been registered already.
    pub fn with_registry(
        backends: Vec<Arc<dyn Backend>>,
        config: Config,
        registry: Arc<Registry>,
    ) -> Self {
        let (busy, set, count) = (Arc::<Busy>::default(), Arc::default(), backends.len());
        let device = |(number, backend)| {
            Arc::new(Device::new(
                (number, count),
                backend,
                Arc::clone(&registry),
                (Arc::clone(&busy), Arc::clone(&set)),
                config,
            ))
        };
        let devices: Vec<_> = backends.into_iter().enumerate().map(device).collect();
        set.0.get_or_init(|| devices.iter().map(Arc::downgrade).collect());
        crate::sweeper::register(&set);
        Self {
            devices,
            registry,
            queues: Arena::new("queue"),
            events: Arena::new("event"),
            interops: Arena::new("interop object"),
        }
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

    /// The queues that have handles. Every interface uses the same ones.
    #[inline]
    pub fn queues(&self) -> &Arc<Arena<Queue>> {
        &self.queues
    }

    /// The events that have handles.
    #[inline]
    pub fn events(&self) -> &Arc<Arena<Event>> {
        &self.events
    }

    /// The interop objects that have handles.
    #[inline]
    pub fn interops(&self) -> &Arc<Arena<Interop>> {
        &self.interops
    }

    /// The calling thread's own queue on `device`, which ends with the thread. After the first
    /// call this reads only thread-local memory.
    #[inline]
    pub fn thread_queue(&self, device: &Arc<Device>) -> Result<Handle> {
        Context::with(|Context { queues, .. }| {
            let is_it = |(number, queue): &&(usize, Owned<Queue>)| {
                *number == device.number() && queue.is_in(&self.queues)
            };
            if let Some((_, queue)) = queues.iter().find(is_it) {
                return Ok(queue.handle());
            }
            let queue = self.queues.lend(Queue::new(device))?;
            let handle = queue.handle();
            queues.push((device.number(), queue));
            Ok(handle)
        })
    }

    /// The programs that its devices load.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Unloads a program that has been removed from the registry.
    ///
    /// # Safety
    /// No construct is using its kernels or globals.
    pub unsafe fn unload(&self, program: &Arc<Program>) {
        for device in &self.devices {
            Context::with(|context| device.unload(program, context));
        }
    }
}
