//! The queues of one device, so that it can be synchronized as a whole.
//!
//! A queue joins before the first submit that gives it work returns. It stays when it goes idle, so
//! that later submits take no shared lock. A synchronize of the device removes those that it finds idle.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use slab::Slab;

use super::inbox::Activity;
use super::{Event, Queue, Shared};
use crate::base::sync::{Mutex, lock};
use crate::base::{Error, Result};
use crate::device::Device;
use crate::hal::Work;

#[derive(Default)]
pub(crate) struct QueueSet {
    members: Mutex<Slab<Weak<Shared>>>,
    /// Those that went idle after a failure which no synchronize has reported.
    failed: Mutex<Vec<(Weak<Shared>, Error)>>,
    /// Those whose streams libraries have, by the vendor's handle.
    by_stream: Mutex<FxHashMap<usize, Weak<Shared>>>,
}

impl QueueSet {
    pub fn of(device: &Device) -> &Self {
        device.queues.downcast_ref().expect("a runtime gives each device a set")
    }

    /// Returns the queue's key.
    #[cold]
    pub(super) fn add(&self, queue: &Arc<Shared>) -> usize {
        let mut members = lock(&self.members);
        if members.len() == members.capacity() {
            members.retain(|_, other| other.strong_count() > 0);
            let live = members.len();
            members.reserve(live);
        }
        members.insert(Arc::downgrade(queue))
    }

    #[cold]
    pub(super) fn add_failure(&self, queue: &Arc<Shared>, error: &Error) {
        let (mut all, mut dropped) = (lock(&self.failed), 0);
        // Nobody can take the failure of a queue that is gone, so the first stands for them all.
        all.retain(|(other, _)| {
            dropped += usize::from(other.strong_count() == 0);
            other.as_ptr() != Arc::as_ptr(queue) && (dropped == 1 || other.strong_count() > 0)
        });
        all.push((Arc::downgrade(queue), error.clone()));
    }

    #[cold]
    pub(super) fn remove_failure(&self, queue: &Shared) {
        lock(&self.failed).retain(|(other, _)| !std::ptr::eq(other.as_ptr(), queue));
    }

    pub(super) fn add_stream(&self, stream: usize, queue: &Arc<Shared>) {
        let mut all = lock(&self.by_stream);
        if all.len() == all.capacity() {
            all.retain(|_, other| other.strong_count() > 0);
        }
        all.insert(stream, Arc::downgrade(queue));
    }

    /// The queue that [`Queue::share_stream`] gave this handle for, if it has not been dropped.
    pub fn find_by_stream(&self, stream: usize) -> Option<Queue> {
        let queue = lock(&self.by_stream).get(&stream)?.upgrade();
        queue.filter(|queue| queue.clones.load(Relaxed) > 0).map(Queue::of)
    }

    /// See [`Device::synchronize`].
    pub fn synchronize(&self, device: &Device) -> Result<()> {
        let members: Vec<_> =
            lock(&self.members).iter().filter_map(|(_, it)| it.upgrade()).collect();
        let mut waits = Vec::new();
        // Of several queues, none is run here: the others would have to wait for it.
        let is_alone = members.len() == 1;
        for queue in members {
            let mut inbox = lock(&queue.inbox);
            if !queue.is_busy(&inbox) {
                queue.publish_failure(&mut inbox);
                inbox.prediction.note_wait();
                if let Some(key) = inbox.key.take() {
                    lock(&self.members).remove(key);
                }
                continue;
            }
            inbox.note_wait();
            if is_alone && inbox.activity == Activity::Deferred {
                // Any failure of the work is published if the queue goes idle.
                if queue.run_deferred(inbox, |_, inbox| inbox.steps.is_empty()) == Some(true) {
                    continue;
                }
            } else {
                drop(inbox);
            }
            let (queue, event, mut was_reported) = (Queue::of(queue), Event::untimed(), false);
            if queue.is_current() {
                return Err(Error::invalid("a device's own work cannot wait for that device"));
            }
            queue.record_and(&event, |inbox| {
                // A queue can stay busy for a while after a failure that the last call reported.
                was_reported =
                    !std::mem::take(&mut inbox.has_unreported_work) && inbox.error.is_some();
            });
            waits.push((queue, event, was_reported));
        }
        let wait = |(queue, event, was_reported): &(Queue, Event, bool)| {
            let result = device.observer().observe(&Work::Wait, || event.synchronize());
            queue.0.release_finished();
            // That records whether its stream is done.
            let _ = queue.query();
            if *was_reported { Ok(()) } else { result }
        };
        let results: Vec<_> = waits.iter().map(wait).collect();
        crate::hal::waits::note_wait();
        let earlier = std::mem::take(&mut *lock(&self.failed));
        earlier.into_iter().map(|(_, error)| Err(error)).chain(results).collect()
    }
}
