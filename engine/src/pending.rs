//! Operations that go on after their call returns, and that somebody polls. Each borrows a queue
//! of its own, so that it waits for no other.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::arena::{Arena, Handle};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::queue::{Event, Queue};
use crate::sync::{Mutex, lock};

/// Idle queues kept for each device.
const SPARE: usize = 64;
/// The longest that a poll waits.
const LONGEST_POLL: Duration = Duration::from_millis(1);

struct Lane {
    queue: Queue,
    done: Event,
}

struct Operation {
    lane: Arc<Lane>,
    began: Instant,
    origin: usize,
}

/// A runtime's operations in flight.
pub struct Pending {
    operations: Arc<Arena<Operation>>,
    /// By device.
    spare: Vec<Mutex<Vec<Arc<Lane>>>>,
}

impl Pending {
    pub(crate) fn new(devices: usize) -> Self {
        Self {
            operations: Arena::new("pending operation"),
            spare: (0..devices).map(|_| Mutex::default()).collect(),
        }
    }

    /// Starts the work that `submit` puts on a queue of `device`. `origin` comes back with an
    /// error, to say where the work came from.
    pub fn start(
        &self,
        device: &Arc<Device>,
        origin: usize,
        submit: impl FnOnce(&Queue),
    ) -> Result<Handle> {
        let spare = lock(&self.spare[device.number()]).pop();
        let lane = spare.unwrap_or_else(|| {
            Arc::new(Lane { queue: Queue::new(device), done: Event::default() })
        });
        let handle = self.operations.insert(Operation {
            lane: Arc::clone(&lane),
            began: Instant::now(),
            origin,
        })?;
        submit(&lane.queue);
        lane.queue.record(&lane.done);
        Ok(handle)
    }

    /// Whether the operation is over, which ends its handle. It waits a little first, and longer
    /// for an old operation: a caller that polls in a loop then neither burns a core nor
    /// neglects its other work.
    pub fn poll(&self, handle: Handle) -> Result<bool, (Error, usize)> {
        let operation = self.operations.get(handle).map_err(|error| (error, 0))?;
        let Operation { lane, began, origin } = &*operation;
        let outcome = lane.done.wait(Some((began.elapsed() / 8).min(LONGEST_POLL)));
        if outcome != Ok(false) && self.operations.remove(handle).is_ok() && outcome.is_ok() {
            let mut spare = lock(&self.spare[lane.queue.device().number()]);
            if spare.len() < SPARE {
                spare.push(Arc::clone(lane));
            }
        }
        outcome.map_err(|error| (error, *origin))
    }
}
