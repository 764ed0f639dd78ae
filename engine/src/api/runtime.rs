//! The set of devices, and the programs and handles that they share.

use std::sync::Arc;

use super::interop::{Implicit, Interop};
use crate::base::{Cause, Result, ThreadOwned};
use crate::construct::Context;
use crate::device::{self, Config, Device, Program, Registry, modules};
use crate::hal::Backend;
use crate::queue::{Event, Queue, QueueSet};
use crate::raw::arena::{Arena, Handle, Owned};

/// The root of the engine. Creating one starts no thread and loads nothing.
pub struct Runtime {
    devices: Vec<Arc<Device>>,
    registry: Arc<Registry>,
    queues: Arc<Arena<Queue>>,
    events: Arc<Arena<Event>>,
    interops: Arc<Arena<Interop>>,
    /// Each thread's own queues, by device number.
    thread_queues: ThreadOwned<Vec<Option<Owned<Queue>>>>,
    pub(super) implicit_interops: ThreadOwned<Vec<Implicit>>,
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
        let (deferred, pools) = Default::default();
        let shared =
            device::Shared { device_count: backends.len(), config, registry, deferred, pools };
        let device = |(number, backend)| {
            Arc::new(Device::new(number, backend, Box::<QueueSet>::default(), &shared))
        };
        Self {
            devices: backends.into_iter().enumerate().map(device).collect(),
            registry: shared.registry,
            thread_queues: ThreadOwned::default(),
            implicit_interops: ThreadOwned::default(),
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
    #[doc(hidden)]
    #[inline]
    pub fn queues(&self) -> &Arc<Arena<Queue>> {
        &self.queues
    }

    /// The events that have handles.
    #[doc(hidden)]
    #[inline]
    pub fn events(&self) -> &Arc<Arena<Event>> {
        &self.events
    }

    /// The interop objects that have handles.
    #[doc(hidden)]
    #[inline]
    pub fn interops(&self) -> &Arc<Arena<Interop>> {
        &self.interops
    }

    /// The calling thread's own queue on `device`, which ends with the thread.
    #[doc(hidden)]
    #[inline]
    pub fn thread_queue(&self, device: &Arc<Device>) -> Result<Handle> {
        self.thread_queues.with(|queues| {
            queues.resize_with(queues.len().max(device.number() + 1), || None);
            let queue = match &mut queues[device.number()] {
                Some(queue) => queue,
                empty => empty.insert(self.queues.lend(Queue::new(device))?),
            };
            Ok(queue.handle())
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
            Context::with(|context| modules::unload(device, program, &mut context.thread));
        }
    }
}
