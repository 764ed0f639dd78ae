//! Batches that a thread waits for, on a stream of its own.
//!
//! The driver makes a copy to pageable memory wait for all that is ahead of it. Small copies go
//! through a pinned *tray* instead, so that a whole region costs one wait. Large ones are
//! [`relay`](super::relay)ed.

use std::sync::Arc;

use davit_engine::command::{Batch, Command, Route, Transfer};
use davit_engine::{HostAddr, MemoryKind, Result};

use super::gpu::{Current, Gpu};
use super::lane::Lane;
use super::memory::Allocation;
use super::relay::Relay;
use super::{Staging, copy};
use crate::host;

const TRAY: usize = 64 << 10;
/// The largest copy that is small: one each way fits on the tray.
const SMALL: usize = TRAY / 2;

pub(super) struct Runner {
    lane: Lane,
    tray: Allocation,
    used: usize,
    /// What to copy from the tray to the program's memory once the stream is done.
    deliveries: Vec<Transfer>,
    /// Whether the stream may yet write to pageable memory itself.
    is_writing_host: bool,
}

impl Runner {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let tray = Allocation::of_bytes(gpu, MemoryKind::Host, TRAY)?;
        Ok(Self {
            lane: Lane::new(gpu)?,
            tray,
            used: 0,
            deliveries: Vec::new(),
            is_writing_host: false,
        })
    }

    /// # Safety
    /// As for [`davit_engine::Backend::submit`].
    pub unsafe fn run(&mut self, driver: &Current<'_>, batch: &Batch, relay: &Relay) -> Result<()> {
        // SAFETY: the caller's contract.
        let issued = batch.commands.iter().try_for_each(|command| unsafe {
            match *command {
                Command::Copy(whole) => {
                    copy::pieces(driver, whole).try_for_each(|(piece, is_pinned)| match is_pinned {
                        true => copy::flat(driver, piece, self.lane.stream),
                        false => self.copy_pageable(driver, piece, relay),
                    })
                }
                Command::Attach { to, value } => {
                    let (to, from, len) = (to.0, HostAddr::of(&value.0).0, size_of::<usize>());
                    self.stage(driver, Transfer { route: Route::ToDevice, to, from, len })
                }
                Command::CopyStrided(first, _) if copy::is_pageable(driver, command) => {
                    self.bypass_tray(first.route)?;
                    self.lane.issue(driver, command, &[])
                }
                _ => self.lane.issue(driver, command, &batch.values),
            }
        });
        if issued.is_err() {
            self.deliveries.clear();
        }
        issued.and(self.finish())
    }

    /// Waits for the stream, and empties the tray.
    fn finish(&mut self) -> Result<()> {
        let done = self.lane.wait();
        (self.used, self.is_writing_host) = (0, false);
        // SAFETY: each is from the tray to the destination of one of the batch's copies.
        self.deliveries
            .drain(..)
            .filter(|_| done.is_ok())
            .for_each(|delivery| unsafe { host::copy(delivery) });
        done
    }

    /// Prepares for a copy that the driver makes on pageable memory, perhaps during the call.
    fn bypass_tray(&mut self, route: Route) -> Result<()> {
        if !self.deliveries.is_empty() || (route == Route::ToDevice && self.is_writing_host) {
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
        relay: &Relay,
    ) -> Result<()> {
        let staging = self.lane.gpu.options.staging;
        // SAFETY: the caller's contract.
        unsafe {
            if staging >= Staging::Small && piece.len <= SMALL {
                if piece.route == Route::ToDevice {
                    // It is read now, so it must be up to date.
                    self.bypass_tray(piece.route)?;
                }
                return self.stage(driver, piece);
            }
            self.bypass_tray(piece.route)?;
            if staging == Staging::All && relay.copy(driver, &self.lane, piece)? {
                return Ok(());
            }
            copy::flat(driver, piece, self.lane.stream)
        }
    }

    /// # Safety
    /// The copy is small. Its device end, or its destination, is valid until the batch is done.
    unsafe fn stage(&mut self, driver: &Current<'_>, small: Transfer) -> Result<()> {
        if self.used + small.len > TRAY {
            self.finish()?;
        }
        let place = self.tray.addr + self.used;
        self.used += small.len.next_multiple_of(16);
        let (onto, off) = (Transfer { to: place, ..small }, Transfer { from: place, ..small });
        // SAFETY: the caller's contract, and the place is ours until `finish`.
        unsafe {
            if small.route == Route::ToDevice {
                host::copy(onto);
                return copy::flat(driver, off, self.lane.stream);
            }
            self.deliveries.push(off);
            copy::flat(driver, onto, self.lane.stream)
        }
    }
}
