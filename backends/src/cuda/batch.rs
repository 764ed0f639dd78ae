//! Batches that a thread waits for, on a stream of its own.
//!
//! The driver makes a copy to pageable memory wait for all that is ahead of it. Small copies go
//! through a pinned staging buffer instead, so that a whole region costs one wait. Large ones go
//! through a [ring](super::staging) of them.

use std::sync::Arc;

use davit_engine::backend::{Batch, Command, Route, Transfer};
use davit_engine::{HostAddr, MemoryKind, Result};

use super::copy;
use super::gpu::{Current, Gpu};
use super::memory::Allocation;
use super::options::Staging;
use super::staging::StagingRing;
use super::stream::CudaStream;
use crate::host;

const STAGING_BUFFER: usize = 64 << 10;
/// The largest copy that is small: one each way fits in the staging buffer.
const SMALL: usize = STAGING_BUFFER / 2;

pub(super) struct BatchRunner {
    stream: CudaStream,
    staging_buffer: Allocation,
    used: usize,
    /// What to copy from the staging buffer to the program's memory once the stream is done.
    copies_back: Vec<Transfer>,
    /// Whether the stream may yet write to pageable memory itself.
    is_writing_host: bool,
}

impl BatchRunner {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let staging_buffer = Allocation::of_bytes(gpu, MemoryKind::Host, STAGING_BUFFER)?;
        Ok(Self {
            stream: CudaStream::new(gpu)?,
            staging_buffer,
            used: 0,
            copies_back: Vec::new(),
            is_writing_host: false,
        })
    }

    /// # Safety
    /// As for [`davit_engine::Backend::submit`].
    pub unsafe fn run(
        &mut self,
        driver: &Current<'_>,
        batch: &Batch,
        ring: &StagingRing,
    ) -> Result<()> {
        // SAFETY: the batch's memory and kernels are valid until we have waited for the stream.
        let issued = batch.commands.iter().try_for_each(|command| unsafe {
            match *command {
                Command::Copy(whole) => {
                    copy::pieces(whole).try_for_each(|(piece, is_pinned)| match is_pinned {
                        true => copy::flat(driver, piece, self.stream.handle),
                        false => self.copy_pageable(driver, piece, ring),
                    })
                }
                Command::Attach { to, value } => {
                    let (to, from, len) = (to.0, HostAddr::of(&value.0).0, size_of::<usize>());
                    self.stage(driver, Transfer { route: Route::ToDevice, to, from, len })
                }
                Command::CopyStrided(first, _) if copy::is_pageable(command) => {
                    self.prepare_direct_copy(first.route)?;
                    self.stream.issue(driver, command, &[])
                }
                _ => self.stream.issue(driver, command, &batch.values),
            }
        });
        if issued.is_err() {
            self.copies_back.clear();
        }
        issued.and(self.finish())
    }

    /// Waits for the stream, and empties the staging buffer.
    fn finish(&mut self) -> Result<()> {
        let done = self.stream.wait();
        (self.used, self.is_writing_host) = (0, false);
        // SAFETY: each is from the staging buffer to the destination of one of the batch's copies.
        self.copies_back
            .drain(..)
            .filter(|_| done.is_ok())
            .for_each(|copy| unsafe { host::copy(copy) });
        done
    }

    /// Prepares for a copy that the driver makes on pageable memory, perhaps during the call.
    fn prepare_direct_copy(&mut self, route: Route) -> Result<()> {
        if !self.copies_back.is_empty() || (route == Route::ToDevice && self.is_writing_host) {
            self.finish()?;
        }
        self.is_writing_host |= route == Route::ToHost;
        Ok(())
    }

    /// # Safety
    /// Both ends are valid until the batch is done.
    unsafe fn copy_pageable(
        &mut self,
        driver: &Current<'_>,
        piece: Transfer,
        ring: &StagingRing,
    ) -> Result<()> {
        let staging = self.stream.gpu.options.staging;
        // SAFETY: both ends of the copy are valid until the batch is done.
        unsafe {
            if staging >= Staging::Small && piece.len <= SMALL {
                if piece.route == Route::ToDevice {
                    // It is read now, so it must be up to date.
                    self.prepare_direct_copy(piece.route)?;
                }
                return self.stage(driver, piece);
            }
            self.prepare_direct_copy(piece.route)?;
            if staging == Staging::All && ring.copy(driver, &self.stream, piece)? {
                return Ok(());
            }
            copy::flat(driver, piece, self.stream.handle)
        }
    }

    /// # Safety
    /// The copy is small. Its device end, or its destination, is valid until the batch is done.
    unsafe fn stage(&mut self, driver: &Current<'_>, small: Transfer) -> Result<()> {
        if self.used + small.len > STAGING_BUFFER {
            self.finish()?;
        }
        let place = self.staging_buffer.addr + self.used;
        self.used += small.len.next_multiple_of(16);
        let (onto, off) = (Transfer { to: place, ..small }, Transfer { from: place, ..small });
        // SAFETY: both ends of the copy are valid until the batch is done, and the place is ours
        // until `finish`.
        unsafe {
            if small.route == Route::ToDevice {
                host::copy(onto);
                return copy::flat(driver, off, self.stream.handle);
            }
            self.copies_back.push(off);
            copy::flat(driver, onto, self.stream.handle)
        }
    }
}
