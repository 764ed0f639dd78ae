//! Operations that go on after their call returns, and that somebody polls. Each borrows a queue
//! of its own, so that it waits for no other.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::arena::{Arena, Handle};
use crate::command::KernelId;
use crate::construct::{Construct, Operation};
use crate::context::Context;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::queue::{Event, Queue};
use crate::sync::{Mutex, bucket, lock};

/// Idle queues kept for each device.
const SPARE: usize = 64;
/// The longest that a poll waits.
const LONGEST_POLL: Duration = Duration::from_millis(1);
/// Work is brief if it takes less than a hand-over to a worker and back.
const BRIEF_KERNEL: Duration = Duration::from_micros(20);
const BRIEF_BYTES: usize = 64 << 10;

struct Lane {
    queue: Queue,
    started: Event,
    done: Event,
}

struct InFlight {
    lane: Arc<Lane>,
    began: Instant,
    origin: usize,
    /// The kernel that the work consists of, to time it.
    kernel: Option<KernelId>,
}

/// A runtime's operations in flight.
pub struct Pending {
    operations: Arc<Arena<InFlight>>,
    /// By device.
    spare: Vec<Mutex<Vec<Arc<Lane>>>>,
    /// Kernels whose last run was brief, each at a place that its id gives. Only a hint.
    brief: [AtomicUsize; 256],
    /// Callers that are running a brief construct themselves.
    detained: AtomicUsize,
}

impl Pending {
    pub(crate) fn new(devices: usize) -> Self {
        Self {
            brief: [const { AtomicUsize::new(0) }; 256],
            detained: AtomicUsize::new(0),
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
        self.start_timed(device, origin, None, submit)
    }

    /// Starts a construct. One that is likely to be brief is run here instead, and leaves nothing
    /// to poll. The guess may be wrong, so at most `may_detain` callers at once are used like that.
    ///
    /// # Safety
    /// As for [`Device::run`], until the construct is over.
    pub unsafe fn run(
        &self,
        device: &Arc<Device>,
        (operation, construct): (&Operation, &mut Construct),
        origin: usize,
        may_detain: usize,
        context: &mut Context,
    ) -> Result<Option<Handle>> {
        let kernel =
            if let Operation::Launch(kernel, _) = *operation { Some(kernel) } else { None };
        let is_brief = kernel.is_none_or(|kernel| self.place_of(kernel).load(Relaxed) == kernel.0)
            && construct.bytes() <= BRIEF_BYTES;
        if is_brief
            && self
                .detained
                .fetch_update(Relaxed, Relaxed, |count| (count < may_detain).then_some(count + 1))
                .is_ok()
        {
            let began = Instant::now();
            // SAFETY: the caller's contract.
            let result = unsafe { device.run(operation, construct, context) };
            self.detained.fetch_sub(1, Relaxed);
            kernel.inspect(|&kernel| self.remember(kernel, began.elapsed()));
            return result.map(|()| None);
        }
        // SAFETY: the caller's contract.
        self.start_timed(device, origin, kernel, |queue| unsafe { queue.run(operation, construct) })
            .map(Some)
    }

    fn place_of(&self, kernel: KernelId) -> &AtomicUsize {
        &self.brief[bucket(kernel.0, self.brief.len())]
    }

    fn remember(&self, kernel: KernelId, took: Duration) {
        let (place, value) =
            (self.place_of(kernel), if took < BRIEF_KERNEL { kernel.0 } else { 0 });
        if place.load(Relaxed) != value {
            place.store(value, Relaxed);
        }
    }

    fn start_timed(
        &self,
        device: &Arc<Device>,
        origin: usize,
        kernel: Option<KernelId>,
        submit: impl FnOnce(&Queue),
    ) -> Result<Handle> {
        let spare = lock(&self.spare[device.number()]).pop();
        let lane = spare.unwrap_or_else(|| {
            Arc::new(Lane {
                queue: Queue::on_workers(device),
                started: Event::default(),
                done: Event::default(),
            })
        });
        let handle = self.operations.insert(InFlight {
            lane: Arc::clone(&lane),
            began: Instant::now(),
            origin,
            kernel,
        })?;
        lane.queue.record(&lane.started);
        submit(&lane.queue);
        lane.queue.record(&lane.done);
        Ok(handle)
    }

    /// Whether the operation is over, which ends its handle. It waits a little first, and longer
    /// for an old operation: a caller that polls in a loop then neither burns a core nor
    /// neglects its other work.
    pub fn poll(&self, handle: Handle) -> Result<bool, (Error, usize)> {
        let operation = self.operations.get(handle).map_err(|error| (error, 0))?;
        let InFlight { lane, began, origin, kernel } = &*operation;
        let outcome = lane.done.wait(Some((began.elapsed() / 8).min(LONGEST_POLL)));
        if outcome != Ok(false) && self.operations.remove(handle).is_ok() && outcome.is_ok() {
            if let (Some(kernel), Ok(seconds)) = (*kernel, lane.done.seconds_since(&lane.started)) {
                self.remember(kernel, Duration::from_secs_f64(seconds));
            }
            let mut spare = lock(&self.spare[lane.queue.device().number()]);
            if spare.len() < SPARE {
                spare.push(Arc::clone(lane));
            }
        }
        outcome.map_err(|error| (error, *origin))
    }
}
