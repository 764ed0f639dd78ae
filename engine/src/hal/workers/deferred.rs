//! Work that its submitter is expected to run itself.
//!
//! Such work wakes no worker. In case the submitter never comes, the [`watcher`](super::watcher)
//! polls it every millisecond. An object is listed once and stays listed for as long as it keeps
//! deferring work, so a submitter that does come takes no shared lock.

use std::sync::Arc;

use super::{Shared, State, Workers};
use crate::base::sync::{MutexGuard, lock};

/// Something that has deferred work from time to time.
pub(crate) trait DeferredJob: Send + Sync {
    /// Dispatches work that has been deferred since before the last poll, or any if this `is_last`.
    /// Returns whether to stay listed, which after a last poll it does not.
    fn poll(self: Arc<Self>, is_last: bool) -> bool;
}

impl Workers {
    /// Lists `job`. Returns false if there is no watcher to poll it.
    pub(crate) fn watch_deferred(&self, job: Arc<dyn DeferredJob>) -> bool {
        let mut state = lock(&self.0.state);
        let is_watched = !state.closed && self.0.wake_watcher(&mut state);
        if is_watched {
            state.deferred.push(job);
        }
        is_watched
    }
}

impl Shared {
    pub(super) fn poll_deferred<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        is_last: bool,
    ) -> MutexGuard<'a, State> {
        if !state.deferred.is_empty() {
            let mut jobs = std::mem::take(&mut state.deferred);
            state = self.unlocked(state, || jobs.retain(|job| Arc::clone(job).poll(is_last)));
            // The list keeps its buffer, so that the steady state allocates nothing.
            jobs.append(&mut state.deferred);
            state.deferred = jobs;
        }
        state
    }
}
