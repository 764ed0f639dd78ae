//! Passing commands to a device's back end, in batches.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::EventContext;
use crate::base::{Batch, Command, Result, Route, Transfer};
use crate::hal::{BackendThreadState, MappedItem, Work};
use crate::mapping::ThreadCache;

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
    #[inline(always)]
    pub fn count(&self, command: &Command) {
        let (total, amount) = match command {
            Command::Copy(run) | Command::CopyStrided(run, _) => {
                (&self.bytes[run.route as usize], command.bytes())
            }
            Command::Launch { .. } => (&self.launches, 1),
            _ => return,
        };
        total.store(total.load(Relaxed).wrapping_add(amount as u64), Relaxed);
    }
}

/// Collects one thread's commands for one device, and runs them when it is flushed or full.
pub(crate) struct Submitter<'a> {
    pub observer: &'a EventContext<'a>,
    /// A launch's arguments are added to its values, just before the launch itself.
    pub batch: &'a mut Batch,
    own: &'a DeviceThreadState,
}

impl<'a> Submitter<'a> {
    #[inline]
    pub fn new(observer: &'a EventContext<'a>, batch: &'a mut Batch, cache: &ThreadCache) -> Self {
        Self { observer, batch, own: observer.device.threads.of(cache.nodes.thread) }
    }

    /// Adds a command. If there are tools, it is run at once, and they are shown the items that it is for.
    ///
    /// # Safety
    /// As for [`Backend::submit`](crate::hal::Backend::submit), until the next flush.
    #[inline(always)]
    pub unsafe fn add(&mut self, command: Command, items: &[MappedItem]) -> Result<()> {
        let (is_observed, backend) = (self.observer.is_active(), &self.observer.device.backend);
        // SAFETY: both ends of the copy are valid.
        let copy_now = |copy: Transfer| unsafe { backend.copy_now(&copy) };
        match (self.batch.commands.last_mut(), &command) {
            // A device that gains nothing from batching makes a copy at once.
            (None, &Command::Copy(copy)) if !is_observed && copy_now(copy) => {}
            (Some(Command::Copy(last)), &Command::Copy(next)) if are_adjacent(*last, next) => {
                let len = last.len + next.len;
                *last = Transfer { len, ..if last.to < next.to { *last } else { next } };
            }
            // SAFETY: the memory and the kernel that it names are valid until the next flush.
            _ => return unsafe { self.push(command, items) },
        }
        self.own.count(&command);
        Ok(())
    }

    /// As [`Self::add`], without what that does for a copy.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn push(&mut self, command: Command, items: &[MappedItem]) -> Result<()> {
        self.own.count(&command);
        self.batch.commands.push(command);
        if !self.observer.is_active() && self.batch.commands.len() < FULL {
            return Ok(());
        }
        // SAFETY: whoever added each command has kept its memory and its kernel valid.
        unsafe { self.run(items) }
    }

    /// Runs the commands that have been added, and waits for them.
    ///
    /// # Safety
    /// The memory and the kernels that they name are still valid.
    #[inline(always)]
    pub unsafe fn flush(&mut self) -> Result<()> {
        // SAFETY: the memory and the kernels are valid.
        if self.batch.commands.is_empty() { Ok(()) } else { unsafe { self.run(&[]) } }
    }

    /// # Safety
    /// As for [`Self::flush`], and there is a command.
    unsafe fn run(&mut self, items: &[MappedItem]) -> Result<()> {
        let (device, batch, own) = (self.observer.device, &*self.batch, &self.own.backend);
        // SAFETY: the memory and the kernels are valid, and both calls wait for the commands.
        let result = unsafe {
            match &batch.commands[..] {
                [only] if self.observer.is_active() => {
                    let work = Work::Command(only, only.args(&batch.values), items);
                    self.observer.observe(&work, || match only {
                        Command::Copy(copy) if device.backend.copy_now(copy) => Ok(()),
                        _ => device.backend.submit(batch, own),
                    })
                }
                _ => device.backend.submit(batch, own),
            }
        };
        self.batch.clear();
        result.map_err(|error| device.record_error(error))
    }
}

/// Whether one copy ends where the other starts, on both sides.
#[inline]
fn are_adjacent(a: Transfer, b: Transfer) -> bool {
    let (low, high) = if a.to < b.to { (a, b) } else { (b, a) };
    // Within one memory, the second copy may read what the first has written.
    low.route != Route::OnDevice
        && (low.route, low.to + low.len, low.from + low.len) == (high.route, high.to, high.from)
}
