//! Interop objects: what a library needs to work on a device beside Davit, and in order with it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Runtime;
use crate::base::sync::{Mutex, lock};
use crate::base::{Error, Result};
use crate::device::Device;
use crate::hal::Foreign;
use crate::queue::{Event, Hold, Queue};
use crate::raw::arena::{Handle, Owned};

/// A foreign runtime that the program could work with, and what it wants of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Preference {
    /// The runtime's id, as in [`Foreign::runtime`]. Zero stands for any.
    pub runtime: i32,
    /// Whether its queue has to run in order. Davit's always do.
    pub in_order: bool,
    /// Bits for the back end, which the engine only keeps.
    pub attributes: i64,
}

/// What kind of object to make.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// Whether it has a queue: OpenMP's `targetsync`.
    pub has_queue: bool,
    /// The first that the device supports is chosen, or else the device's own runtime.
    pub preferences: &'a [Preference],
}

type Callback = Box<dyn FnOnce() + Send>;

/// A device in a foreign runtime's terms, perhaps with a queue. Dropping it does not wait: its
/// callbacks then run on the queue.
pub struct Interop {
    device: Arc<Device>,
    foreign: Foreign,
    choice: Preference,
    queue: Option<(Queue, Owned<Queue>)>,
    /// The foreign runtime's handle of that queue, if the runtime is a vendor's.
    stream: Option<usize>,
    /// Whether an implicit object has been handed out since it was last synchronized.
    is_dirty: AtomicBool,
    /// `None` once a release has begun.
    callbacks: Mutex<Option<Vec<Callback>>>,
}

/// A point in an object's queue that holds up what follows until it is dropped.
pub struct Fence {
    /// The work before it.
    pub reached: Event,
    _hold: Option<Hold>,
}

/// An object that a thread keeps for its next request.
pub(super) struct Implicit {
    object: Owned<Interop>,
    owner: i32,
}

fn choose(device: &Device, preferences: &[Preference]) -> Result<(Foreign, Preference)> {
    let offered = device.backend.foreign().map_err(|error| error.on(device.number()))?;
    let supported = |&preference: &Preference| {
        Some((
            *offered.iter().find(|one| [0, one.runtime].contains(&preference.runtime))?,
            preference,
        ))
    };
    let (foreign, preference) = preferences
        .iter()
        .chain([&Preference::default()])
        .find_map(supported)
        .expect("a back end offers a runtime");
    Ok((foreign, Preference { runtime: foreign.runtime, ..preference }))
}

fn released() -> Error {
    Error::invalid("the interop object is being released")
}

impl Interop {
    /// A new object for one of `runtime`'s devices.
    pub fn new(runtime: &Runtime, device: &Arc<Device>, request: Request<'_>) -> Result<Self> {
        let (foreign, choice) = choose(device, request.preferences)?;
        let queue = request.has_queue.then(|| Queue::new(device));
        let foreign_queue = queue.as_ref().filter(|_| foreign.runtime != Foreign::NATIVE.runtime);
        let stream = foreign_queue.map_or(Ok(None), Queue::share_stream)?;
        let queue =
            queue.map(|queue| runtime.queues().lend(queue.clone()).map(|owned| (queue, owned)));
        let (is_dirty, callbacks) = (AtomicBool::new(false), Mutex::new(Some(Vec::new())));
        Ok(Self {
            device: Arc::clone(device),
            foreign,
            choice,
            queue: queue.transpose()?,
            stream,
            is_dirty,
            callbacks,
        })
    }

    /// Its device.
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// The foreign runtime's names and handles for the device.
    pub fn foreign(&self) -> &Foreign {
        &self.foreign
    }

    /// The preference that was met.
    pub fn choice(&self) -> Preference {
        self.choice
    }

    /// Its queue.
    pub fn queue(&self) -> Option<&Queue> {
        self.queue.as_ref().map(|(queue, _)| queue)
    }

    /// What the vendor's runtime knows its queue by.
    pub fn stream(&self) -> Option<usize> {
        self.stream
    }

    /// Its queue's handle in [`Runtime::queues`].
    pub fn queue_handle(&self) -> Option<Handle> {
        self.queue.as_ref().map(|(_, owned)| owned.handle())
    }

    /// Has the next barrier, or the release, call `callback` after its wait.
    pub fn on_completion(&self, callback: impl FnOnce() + Send + 'static) -> Result<()> {
        lock(&self.callbacks).as_mut().ok_or_else(released)?.push(Box::new(callback));
        Ok(())
    }

    /// Sees to it that pending work has been started, without waiting, and reports a failure
    /// if the queue has come to rest on one. A queue never holds work back.
    pub fn flush(&self) -> Result<()> {
        self.queue().map_or(Ok(true), Queue::query).map(drop)
    }

    /// The blocking barrier: waits for the queue, then runs the callbacks on this thread.
    pub fn barrier(&self) -> Result<()> {
        self.complete(|callbacks| callbacks.as_mut().map(std::mem::take))
    }

    /// The non-blocking barrier: later work waits for earlier work, and for the result to go.
    pub fn fence(&self) -> Fence {
        let reached = Event::default();
        let _hold = self.queue().map(|queue| {
            queue.record(&reached);
            queue.hold()
        });
        Fence { reached, _hold }
    }

    /// A last barrier. From its start the object takes no callback.
    pub fn release(&self) -> Result<()> {
        self.complete(Option::take)
    }

    /// The callbacks are taken before the wait: a later one may be about later work.
    fn complete(
        &self,
        take: impl FnOnce(&mut Option<Vec<Callback>>) -> Option<Vec<Callback>>,
    ) -> Result<()> {
        if self.queue().is_some_and(Queue::is_current) {
            return Err(Error::invalid(
                "work on an interop object's queue cannot wait for that object",
            ));
        }
        let callbacks = take(&mut lock(&self.callbacks)).ok_or_else(released)?;
        self.is_dirty.store(false, Relaxed);
        let result = self.queue().map_or(Ok(()), Queue::synchronize);
        callbacks.into_iter().for_each(|callback| callback());
        result
    }
}

impl Drop for Interop {
    fn drop(&mut self) {
        let callbacks = lock(&self.callbacks).take();
        for callback in callbacks.into_iter().flatten() {
            match self.queue() {
                Some(queue) => queue.call(|_| {
                    callback();
                    Ok(())
                }),
                None => callback(),
            }
        }
    }
}

impl Runtime {
    /// Releases the object that `handle` names in [`Self::interops`], and ends the handle. The
    /// callbacks can still use it.
    pub fn release_interop(&self, handle: Handle) -> Result<()> {
        let interop = self.interops().get(handle)?;
        let result = interop.release();
        if lock(&interop.callbacks).is_none() {
            // Of two releases at once, one has failed above.
            let _ = self.interops().remove(handle);
        }
        result
    }

    /// An object that the calling thread keeps for `owner`, and reuses for a request with the
    /// same answer. It is dirty until its next barrier, and ends with the thread.
    pub fn implicit_interop(
        &self,
        device: &Arc<Device>,
        request: Request<'_>,
        owner: i32,
    ) -> Result<Handle> {
        let (arena, (_, choice)) = (self.interops(), choose(device, request.preferences)?);
        let fits = |other: &Interop| {
            Arc::ptr_eq(&other.device, device)
                && other.choice == choice
                && other.queue.is_some() == request.has_queue
        };
        let cached = self
            .implicit_interops(owner)
            .into_iter()
            .find(|&handle| arena.get(handle).is_ok_and(|other| fits(&other)));
        let handle = match cached {
            Some(handle) => handle,
            None => {
                let handle = arena.insert(Interop::new(self, device, request)?)?;
                let object = arena.adopt(handle);
                self.implicit_interops.with(|all| all.push(Implicit { object, owner }));
                handle
            }
        };
        arena.get(handle)?.is_dirty.store(true, Relaxed);
        Ok(handle)
    }

    /// A barrier on each dirty object that the calling thread keeps for `owner`.
    pub fn synchronize_implicit_interops(&self, owner: i32) -> Result<()> {
        let objects = self
            .implicit_interops(owner)
            .into_iter()
            .filter_map(|handle| self.interops().get(handle).ok());
        objects
            .filter(|object| object.is_dirty.load(Relaxed))
            .try_for_each(|object| object.barrier())
    }

    fn implicit_interops(&self, owner: i32) -> smallvec::SmallVec<[Handle; 4]> {
        let arena = self.interops();
        self.implicit_interops.with(|all| {
            all.retain(|kept| arena.get(kept.object.handle()).is_ok());
            let owned = all.iter().filter(|kept| kept.owner == owner);
            owned.map(|kept| kept.object.handle()).collect()
        })
    }
}
