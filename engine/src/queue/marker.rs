//! A point in a queue that threads and other queues can wait for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::Shared;
use crate::base::sync::{Mutex, lock};
use crate::base::{Latch, Result};
use crate::hal::{Recording, Signal, waits};

/// The queues that were waiting for a marker. Whoever reached it resumes them, with no lock held.
pub(super) type Parked = SmallVec<[Arc<Shared>; 2]>;

/// What a marker that has been reached stands for.
#[derive(Clone)]
pub(super) enum Stamp {
    /// Work that was done by this time.
    Time(Instant),
    /// Work that a stream has, and may not have done yet.
    Signal(Arc<dyn Signal>),
}

impl Stamp {
    pub fn now() -> Self {
        Self::Time(Instant::now())
    }

    /// Whether the work is done, after waiting for it if `waits`.
    pub fn is_done(&self, waits: bool) -> Result<bool> {
        match self {
            Self::Time(_) => Ok(true),
            Self::Signal(signal) if waits => signal.synchronize().map(|()| true),
            Self::Signal(signal) => signal.query(),
        }
    }
}

#[derive(Default)]
pub(super) struct Marker {
    state: Mutex<State>,
    /// Opened under the mutex, so that it never disagrees with `outcome`.
    latch: Latch,
    pub recording: Recording,
}

#[derive(Default)]
struct State {
    /// What it stands for, or what failed before it.
    outcome: Option<Result<Stamp>>,
    parked: Parked,
}

impl Marker {
    /// One that has been reached, and stands for `signal`.
    pub fn of(signal: Result<Arc<dyn Signal>>) -> Arc<Self> {
        let marker = Arc::<Self>::default();
        drop(marker.reach(signal.map(Stamp::Signal)));
        marker
    }

    /// The signal that it stands for, if it has been reached and does.
    pub fn signal(&self) -> Option<Arc<dyn Signal>> {
        match self.outcome()? {
            Ok(Stamp::Signal(signal)) => Some(signal),
            _ => None,
        }
    }

    #[must_use]
    pub fn reach(&self, outcome: Result<Stamp>) -> Parked {
        let mut state = lock(&self.state);
        state.outcome = Some(outcome);
        self.latch.open();
        std::mem::take(&mut state.parked)
    }

    /// The outcome; or else `None`, and `queue` is resumed when there is one.
    pub fn outcome_or_park(&self, queue: &Arc<Shared>) -> Option<Result<Stamp>> {
        let mut state = lock(&self.state);
        if state.outcome.is_none() {
            state.parked.push(Arc::clone(queue));
        }
        state.outcome.clone()
    }

    pub fn outcome(&self) -> Option<Result<Stamp>> {
        let outcome = self.latch.is_open().then(|| lock(&self.state).outcome.clone());
        outcome.flatten().inspect(|_| waits::note_wait())
    }

    /// Waits for the outcome, but not for much longer than `limit`.
    pub fn wait(&self, limit: Option<Duration>) -> Option<Result<Stamp>> {
        self.latch.wait(limit);
        self.outcome()
    }
}

/// Markers in the order of their use. One that nobody refers to any more is used again.
#[derive(Default)]
pub(super) struct Markers(VecDeque<Arc<Marker>>);

impl Markers {
    /// A marker that has not been reached.
    pub fn fresh(&mut self, recording: Recording) -> Arc<Marker> {
        let mut reusable = None;
        // Taking up to two lets the supply shrink after a burst.
        for keep in [0, 8] {
            if self.0.len() > keep && Arc::strong_count(&self.0[0]) == 1 {
                reusable = self.0.pop_front();
            }
        }
        let mut marker = reusable.unwrap_or_default();
        *Arc::get_mut(&mut marker).expect("only this list referred to it") =
            Marker { recording, ..Marker::default() };
        self.0.push_back(Arc::clone(&marker));
        marker
    }

    pub fn latest(&self) -> Option<Arc<Marker>> {
        self.0.back().cloned()
    }
}
