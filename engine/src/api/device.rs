//! A device's life: starting it, waiting for it, its programs, its tools and its totals.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::{Result, Route};
use crate::construct::Context;
use crate::device::{Device, modules};
use crate::queue::QueueSet;
#[cfg(feature = "interfaces")]
use crate::{
    base::{DeviceAddr, HostAddr, KernelId},
    device::{Program, Tool},
    hal::Origin,
    queue::Queue,
};

/// A device's state and its totals so far. Other threads may be changing them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Entries in the table.
    pub mappings: u64,
    /// Host bytes that they cover.
    pub mapped_bytes: u64,
    /// Bytes that the pool has taken from the device, whether in use or cached.
    pub reserved_bytes: u64,
    /// Bytes copied to the device.
    pub bytes_in: u64,
    /// Bytes copied from it.
    pub bytes_out: u64,
    /// Kernels started.
    pub launches: u64,
}

impl Device {
    /// Does now what its first construct would: maps the globals of the registered programs.
    pub fn initialize(&self) -> Result<()> {
        Context::with(|context| modules::map_globals(self, &mut context.thread))
    }

    /// Waits for the work that is in any of its queues. Returns the first failure in the work
    /// submitted since the last call, unless its queue has been synchronized. The failure also stays
    /// with that queue.
    pub fn synchronize(&self) -> Result<()> {
        QueueSet::of(self).synchronize(self)
    }

    /// Waits for its queues, then gives up its threads and cached memory. Mappings, allocations
    /// and images stay valid, and the device starts again when it is next used.
    pub fn shut_down(&self) -> Result<()> {
        let result = self.synchronize();
        self.backend.workers().stop();
        self.threads.iter().for_each(|thread| thread.backend.clear());
        self.backend.shut_down();
        self.trim();
        result
    }

    /// Whether a copy between this device and `other` needs no staging on the host.
    pub fn exchanges_directly_with(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || self.properties().shares_host_memory
            || other.properties().shares_host_memory
            || self.backend.reaches(&*other.backend)
    }

    /// Takes time in proportion to the number of mappings and threads.
    pub fn statistics(&self) -> Statistics {
        let mut all =
            Statistics { reserved_bytes: self.reserved_bytes() as u64, ..Statistics::default() };
        for (mapping, _) in self.entries() {
            all.mappings += 1;
            all.mapped_bytes += mapping.range.len() as u64;
        }
        for thread in self.threads.iter() {
            all.bytes_in += thread.bytes[Route::ToDevice as usize].load(Relaxed);
            all.bytes_out += thread.bytes[Route::ToHost as usize].load(Relaxed);
            all.launches += thread.launches.load(Relaxed);
        }
        all
    }
}

#[cfg(feature = "interfaces")]
impl Device {
    /// The kernel that a registered program knows by `key`. Loads the program if need be.
    #[inline]
    pub fn kernel(&self, key: HostAddr, context: &mut Context) -> Result<KernelId> {
        modules::kernel(self, key, &mut context.thread)
    }

    /// Says why this device cannot run `program`, if it cannot.
    pub fn check_program(&self, program: &Program) -> Result<()> {
        program.with_image(&*self.backend, |_| ()).map_err(|error| error.on(self.number()))
    }

    /// Loads every registered program that it has an image of, without waiting for a launch.
    pub fn load_all(&self) -> Result<()> {
        Context::with(|context| modules::load_registered(self, |_| true, &mut context.thread))
    }

    /// Unloads a program that stays registered, so that its next use finds its globals as new.
    ///
    /// # Safety
    /// Nothing is using its kernels or globals on this device.
    pub unsafe fn reload(&self, program: &Arc<Program>) {
        Context::with(|context| modules::unload(self, program, &mut context.thread));
        self.modules.invalidate();
    }

    /// The bytes from `addr` to the end of the registered variable whose copy holds it.
    pub fn room_in_global(&self, addr: DeviceAddr) -> Option<usize> {
        self.modules.room_in_global(addr)
    }

    /// The queue that [`Queue::share_stream`] gave this handle for, if it has not been dropped.
    pub fn queue_of_stream(&self, stream: usize) -> Option<Queue> {
        QueueSet::of(self).find_by_stream(stream)
    }

    /// Shows `tool` all that the device does from now on.
    pub fn add_tool(&self, tool: Arc<dyn Tool>) -> Result<()> {
        self.tools.add(&tool)
    }

    /// Tells any tools of work that an interface will run later by itself, and returns its origin.
    pub fn note_submission(&self) -> Option<Box<Origin>> {
        self.observer().note_submission(None)
    }
}
