//! What a device has done. Each thread counts for itself, so counting shares no cache line.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Device;
use crate::command::{Command, Route};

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

/// One thread's totals. Only it writes them.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Tally {
    /// By [`Route`].
    bytes: [AtomicU64; 3],
    launches: AtomicU64,
}

impl Tally {
    #[inline(always)]
    pub fn count(&self, command: &Command) {
        let (total, amount) = match command {
            Command::Copy(run) | Command::CopyStrided(run, _) => {
                (&self.bytes[run.route as usize], command.bytes())
            }
            Command::Launch { .. } => (&self.launches, 1),
            Command::Fill { .. } | Command::FillRows { .. } | Command::Attach { .. } => return,
        };
        total.store(total.load(Relaxed).wrapping_add(amount as u64), Relaxed);
    }
}

impl Device {
    /// Takes time in proportion to the number of mappings and threads.
    pub fn statistics(&self) -> Statistics {
        let mut all =
            Statistics { reserved_bytes: self.reserved_bytes() as u64, ..Statistics::default() };
        for (mapping, _) in self.entries() {
            all.mappings += 1;
            all.mapped_bytes += mapping.range.len() as u64;
        }
        self.posts.for_each(|super::Post { tally, .. }| {
            all.bytes_in += tally.bytes[Route::ToDevice as usize].load(Relaxed);
            all.bytes_out += tally.bytes[Route::ToHost as usize].load(Relaxed);
            all.launches += tally.launches.load(Relaxed);
        });
        all
    }
}
