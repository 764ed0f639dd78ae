//! Passing commands to a device's back end, in batches.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Device, ThreadState};
use crate::base::threads::ThreadId;
use crate::base::{Batch, Command, Geometry, KernelId, Result, Route, Transfer};
use crate::hal::{BackendThreadState, MappedItem, Observer, Work};

/// A batch with this many commands is run without waiting for more.
const FULL: usize = 256;

/// What a device keeps for each thread that gives it commands. Only that thread writes the totals.
#[derive(Default)]
pub(crate) struct DeviceThreadState {
    /// The bytes copied, by [`Route`].
    pub bytes: [AtomicU64; 3],
    pub launches: AtomicU64,
    pub backend: BackendThreadState,
}

impl DeviceThreadState {
    /// Adds a command to the totals.
    #[inline]
    pub fn count(&self, command: &Command) {
        match command {
            Command::Copy(run) | Command::CopyStrided(run, _) => {
                add(&self.bytes[run.route as usize], command.bytes());
            }
            Command::Launch { .. } => add(&self.launches, 1),
            Command::Fill { .. } | Command::FillRows { .. } | Command::Attach { .. } => {}
        }
    }
}

#[inline]
fn add(total: &AtomicU64, amount: usize) {
    total.store(total.load(Relaxed).wrapping_add(amount as u64), Relaxed);
}

/// Collects one thread's commands for one device.
///
/// It runs them when it is flushed or full. If there are tools, it runs each at once. A command
/// comes with the items that it is for, which only tools are shown.
pub(crate) struct Submitter<'a, O> {
    device: &'a Device,
    batch: &'a mut Batch,
    thread: ThreadId,
    observer: O,
}

impl<'a, O: Observer> Submitter<'a, O> {
    #[inline]
    pub fn new(device: &'a Device, thread: &'a mut ThreadState, observer: O) -> Self {
        Self { device, batch: &mut thread.batch, thread: thread.cache.nodes.thread, observer }
    }

    /// Adds a copy. A device that gains nothing from batching makes it at once.
    ///
    /// # Safety
    /// As for [`Backend::submit`](crate::hal::Backend::submit), until the next flush.
    #[inline(always)]
    pub unsafe fn copy(&mut self, copy: Transfer, items: &[MappedItem]) -> Result<()> {
        // SAFETY: both ends of the copy are valid until the next flush.
        unsafe {
            if !self.observer.is_active()
                && self.batch.commands.is_empty()
                && self.device.backend.copy_now(&copy)
            {
                add(&self.device.threads.of(self.thread).bytes[copy.route as usize], copy.len);
                return Ok(());
            }
            self.add(Command::Copy(copy), items)
        }
    }

    /// Adds a launch, whose arguments are the batch's values from the index `first` on.
    ///
    /// # Safety
    /// As for [`Self::copy`].
    #[inline(always)]
    pub unsafe fn launch(
        &mut self,
        (kernel, geometry): (KernelId, Geometry),
        first: usize,
        items: &[MappedItem],
    ) -> Result<()> {
        let args = first..self.batch.values.len();
        self.batch.commands.push(Command::Launch { kernel, geometry, args });
        // SAFETY: the kernel is loaded, and sound to call with those arguments.
        unsafe { self.flush_if_due(items) }
    }

    /// Adds any command but a launch. A copy is joined to the last one if they are adjacent.
    ///
    /// # Safety
    /// As for [`Self::copy`].
    pub unsafe fn add(&mut self, command: Command, items: &[MappedItem]) -> Result<()> {
        if let (Some(Command::Copy(last)), Command::Copy(next)) =
            (self.batch.commands.last_mut(), &command)
            && let Some(joined) = join(*last, *next)
        {
            *last = joined;
            return Ok(());
        }
        self.batch.commands.push(command);
        // SAFETY: the memory that the command names is valid until the next flush.
        unsafe { self.flush_if_due(items) }
    }

    /// # Safety
    /// As for [`Self::flush`].
    #[inline]
    unsafe fn flush_if_due(&mut self, items: &[MappedItem]) -> Result<()> {
        if self.observer.is_active() || self.batch.commands.len() >= FULL {
            // SAFETY: whoever added each command has kept its memory and its kernel valid.
            return unsafe { self.run(items) };
        }
        Ok(())
    }

    /// Runs the commands that have been added, and waits for them.
    ///
    /// # Safety
    /// The memory and the kernels that they name are still valid.
    #[inline]
    pub unsafe fn flush(&mut self) -> Result<()> {
        // SAFETY: the memory and the kernels are valid.
        if self.batch.commands.is_empty() { Ok(()) } else { unsafe { self.run(&[]) } }
    }

    /// # Safety
    /// As for [`Self::flush`], and there is a command.
    unsafe fn run(&mut self, items: &[MappedItem]) -> Result<()> {
        let (backend, batch) = (&*self.device.backend, &*self.batch);
        let own = self.device.threads.of(self.thread);
        batch.commands.iter().for_each(|command| own.count(command));
        // SAFETY: the memory and the kernels are valid, and both calls wait for the commands.
        let submit = || unsafe {
            match &batch.commands[..] {
                [Command::Copy(only)] if self.observer.is_active() && backend.copy_now(only) => {
                    Ok(())
                }
                _ => backend.submit(batch, &own.backend),
            }
        };
        let result = match &batch.commands[..] {
            [only] if self.observer.is_active() => {
                self.observer.observe(&Work::Command(only, only.args(&batch.values), items), submit)
            }
            _ => submit(),
        };
        self.batch.clear();
        result.map_err(|error| self.device.record_error(error))
    }
}

/// The one copy that does both, if they are adjacent on both sides, in either order.
#[inline]
fn join(a: Transfer, b: Transfer) -> Option<Transfer> {
    let (low, high) = if a.to < b.to { (a, b) } else { (b, a) };
    // Within one memory, the second copy may read what the first has written.
    let are_adjacent = low.route != Route::OnDevice
        && (low.route, low.to + low.len, low.from + low.len) == (high.route, high.to, high.from);
    are_adjacent.then_some(Transfer { len: low.len + high.len, ..low })
}
