//! Which kernels a stream may still be running, so that a fault can name them.

use std::sync::{Arc, Mutex};

use crate::lock;

/// The most kernels that a stream remembers.
const REMEMBERED: usize = 8;

/// The kernels that a stream may not have finished, the latest last, each with a serial number.
#[derive(Default)]
pub(super) struct Running(Mutex<(u64, Vec<Launched>)>);

type Launched = (u64, Arc<str>);

impl Running {
    pub fn titles(&self) -> Vec<Arc<str>> {
        lock(&self.0).1.iter().map(|(_, title)| Arc::clone(title)).collect()
    }

    pub fn add(&self, title: &Arc<str>) {
        let (latest, kernels) = &mut *lock(&self.0);
        *latest += 1;
        let oldest = (kernels.len() == REMEMBERED).then_some(0);
        let same = kernels.iter().position(|(_, other)| Arc::ptr_eq(other, title));
        if let Some(place) = same.or(oldest) {
            kernels.remove(place);
        }
        kernels.push((*latest, Arc::clone(title)));
    }

    /// The serial number of the latest launch.
    pub fn latest(&self) -> u64 {
        lock(&self.0).0
    }

    /// Forgets the launches up to that one, which have ended.
    pub fn forget_up_to(&self, latest: u64) {
        lock(&self.0).1.retain(|&(serial, _)| serial > latest);
    }
}
