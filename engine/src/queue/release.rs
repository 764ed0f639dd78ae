//! Dropping something once the queue's earlier work is done.
//!
//! A worker that drains the queue does that when it comes to the step. A queue that forwards to a
//! stream must not hold its later commands back meanwhile. So it marks the place with a signal, and
//! moves the step to a list that another job works off.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::inbox::{Inbox, Step};
use super::{Queue, Shared, memory};
use crate::base::sync::{self, lock};
use crate::hal::workers::Job;
use crate::hal::{Recording, Signal};
use crate::memory::WorkSource;

/// Waiting for each release as it comes would compete with the submitter for the driver.
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub(super) enum Release {
    /// Drops this.
    Resource(#[allow(dead_code, reason = "it is here to be dropped")] Arc<dyn Send + Sync>),
    /// Frees one of the inbox's `freed` blocks.
    Block(memory::Key),
}

/// The releases that wait for a stream, in its order.
#[derive(Default)]
pub(super) struct Releases {
    list: VecDeque<(Arc<dyn Signal>, Release)>,
    /// Whether there is a [`Releaser`]. The queue counts as busy meanwhile.
    pub has_job: bool,
}

struct Releaser(Arc<Shared>);

impl Shared {
    pub(super) fn release(&self, release: Release) {
        sync::contain_panic(|| {
            if let Release::Block(key) = release {
                let freed = lock(&self.inbox).freed.take(key);
                drop(freed);
            }
            drop(release);
        });
    }

    /// Lists a release behind what has been forwarded, and says whether it could.
    pub(super) fn forward_release(self: &Arc<Self>, release: Release, inbox: &mut Inbox) -> bool {
        let Ok(signal) = self.forward_record(&Recording::Untimed) else { return false };
        let releases = &mut inbox.releases;
        if !releases.has_job {
            let job = Arc::new(Releaser(Arc::clone(self)));
            releases.has_job = self.device.backend.workers().dispatch(job).is_ok();
        }
        releases.list.extend(releases.has_job.then_some((signal, release)));
        releases.has_job
    }

    /// Returns when every listed release whose work is over has been made, by any thread.
    pub(super) fn release_finished(&self) {
        let Some(stream) = self.stream.get() else { return };
        let _alone = lock(&stream.releasing);
        let is_over = |at: usize| {
            let signal = Arc::clone(&lock(&self.inbox).releases.list[at].0);
            signal.query() != Ok(false)
        };
        let listed = lock(&self.inbox).releases.list.len();
        // Asking costs a call of the driver, and those that are over come first.
        let count = Vec::from_iter(0..listed).partition_point(|&at| is_over(at));
        let finished: Vec<_> = lock(&self.inbox).releases.list.drain(..count).collect();
        finished.into_iter().for_each(|(_, release)| self.release(release));
    }
}

impl WorkSource for Shared {
    fn keep(self: Arc<Self>, resource: Arc<dyn Send + Sync>) {
        self.submit_with(|inbox| {
            if self.has_work(inbox) {
                inbox.push(Step::Release(Release::Resource(Arc::clone(&resource))));
            }
        });
    }
}

impl Job for Releaser {
    fn run(self: Arc<Self>) {
        let queue = &self.0;
        loop {
            sync::sleep(PAUSE);
            let mut inbox = lock(&queue.inbox);
            let signal = inbox.releases.list.front().map(|(signal, _)| Arc::clone(signal));
            inbox.releases.has_job = signal.is_some();
            drop(inbox);
            let Some(signal) = signal else { break };
            // After a failure nothing is running, and the stream reports it.
            let _ = signal.synchronize();
            queue.release_finished();
        }
        // That records whether its stream is done.
        drop(queue.note_stream_result(queue.query_stream().map(drop)));
    }
}

impl Queue {
    /// Drops `resource` once the work submitted so far is done. Does not wait.
    pub fn keep(&self, resource: impl Send + Sync + 'static) {
        Arc::clone(&self.0).keep(Arc::new(resource));
    }
}
