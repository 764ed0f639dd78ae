//! A region as one batch, for devices on which each wait costs microseconds.
//!
//! The entries that the region creates stay `Filling` while their copies in, the kernel and their
//! copies back all run, and then end as if they had been aborted. A thread that wants one meanwhile
//! waits, and maps the range afresh: to it, the whole region came first. We wait for nobody, since
//! every other entry is settled. Regions that share data should overlap instead, so a kernel that
//! has once kept another thread waiting takes the ordinary steps from then on.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Run;
use super::claim::Purpose;
use super::describe::MapFlags;
use crate::command::{Geometry, KernelId, Route};
use crate::error::Result;
use crate::sync::bucket;

/// The kernels that have kept a thread waiting, each at a place that its id gives. Only a hint.
pub(crate) struct Contended([AtomicUsize; 256]);

impl Default for Contended {
    fn default() -> Self {
        Self([const { AtomicUsize::new(0) }; _])
    }
}

impl Contended {
    fn place_of(&self, kernel: KernelId) -> &AtomicUsize {
        &self.0[bucket(kernel.0, self.0.len())]
    }
}

impl Run<'_> {
    /// Enters and launches. What is left for `exit` is to release the entries that were there.
    #[inline(never)]
    pub(super) fn launch_whole(&mut self, kernel: KernelId, geometry: &Geometry) -> Result<()> {
        let contended = self.device.contended.place_of(kernel);
        self.claim(Purpose::Enter)?;
        if self.plan.has_unsettled || contended.load(Relaxed) == kernel.0 {
            // It finds the claims that we have.
            self.enter()?;
            self.emit_launch(kernel, geometry)?;
            return self.flush();
        }
        self.emit_fills()?;
        self.emit_refreshes()?;
        self.emit_patches()?;
        self.emit_launch(kernel, geometry)?;
        self.copy_new(MapFlags::FROM, Route::ToHost)?;
        self.flush()?;
        self.note_patches();
        for claim in self.plan.claims.iter_mut().filter(|claim| claim.created) {
            claim.copies_back = false;
            if claim.user.state().users() > 1 {
                contended.store(kernel.0, Relaxed);
            }
        }
        self.abort_unfilled();
        Ok(())
    }
}
