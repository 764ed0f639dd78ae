//! The thread that adds workers while work is waiting and none is free. It also polls
//! [deferred](super::deferred) work.
//!
//! A worker that is blocked leaves its core idle, and is replaced after [`STALL`]. One that computes
//! needs no replacement, but cannot be told from one that spins until a waiting job has run. So
//! when all compute and no job starts for [`SPIN_STALL`], one is added as well. That time grows with
//! the number of workers beyond the cores. One that polls between short sleeps counts as blocked,
//! though it is often waiting for a core.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rustix::thread::Pid;

use super::{Shared, sleep_until};
use crate::base::sync::{self, lock};

const STALL: Duration = Duration::from_millis(1);
const SPIN_STALL: Duration = Duration::from_millis(50);
/// How many of the newest threads are examined, for each core. If older ones compute unseen, the
/// pool grows until its newest do.
const EXAMINED_PER_CORE: usize = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Watcher {
    #[default]
    Absent,
    Asleep,
    Awake,
}

/// Where the computing is done while a worker runs a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Executor {
    /// On the worker.
    #[default]
    Worker,
    /// On a thread of the process with this number.
    Process(u32),
    /// On other hardware. A worker is then only waiting, even if its driver spins.
    Accelerator,
}

/// How often the thread with this folder in `/proc` has slept, if it is on a core or waiting for one.
fn sleeps_of_runnable(folder: &str) -> Option<u64> {
    let status = std::fs::read(format!("{folder}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    field("State:").filter(|state| state.starts_with('R'))?;
    field("voluntary_ctxt_switches:")?.parse().ok()
}

/// How often each thread had slept when it was last found runnable.
#[derive(Default)]
struct Sleeps(HashMap<String, u64>);

impl Sleeps {
    /// Whether threads that compute for these `workers` occupy all the `cores`.
    fn are_cores_busy(&mut self, executor: Executor, workers: &[Pid], cores: usize) -> bool {
        let folders: Vec<_> = match executor {
            Executor::Accelerator => return false,
            Executor::Worker => {
                workers.iter().map(|id| format!("/proc/self/task/{}", id.as_raw_pid())).collect()
            }
            Executor::Process(id) => {
                let threads = std::fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten();
                threads.flatten().map(|thread| thread.path().display().to_string()).collect()
            }
        };
        let is_computing = |folder: String| {
            let sleeps = sleeps_of_runnable(&folder)?;
            let before = self.0.insert(folder, sleeps);
            before.is_none_or(|before| before == sleeps).then_some(())
        };
        let newest = folders.into_iter().rev().take(EXAMINED_PER_CORE * cores);
        newest.filter_map(is_computing).nth(cores - 1).is_some()
    }
}

impl Shared {
    pub(super) fn watch(self: &Arc<Self>) {
        let (mut state, mut stalled) = (lock(&self.state), Duration::ZERO);
        let mut sleeps = Sleeps::default();
        while state.watcher == Watcher::Awake {
            let (taken, executor) = (state.taken, state.executor);
            drop(state);
            // It looks less often the longer the workers have been computing.
            let pause = STALL.max(stalled / 4).min(SPIN_STALL / 4);
            sync::sleep(pause);
            let is_stalled = |state: &super::State| {
                state.taken == taken && state.searching == 0 && state.demand() > 0
            };
            let stalled_state = Some(lock(&self.state)).filter(|it| !cfg!(loom) && is_stalled(it));
            let workers = stalled_state.map(|state| state.ids.clone());
            let is_computing =
                workers.is_some_and(|ids| sleeps.are_cores_busy(executor, &ids, self.cores));
            state = self.poll_deferred(lock(&self.state), false);
            stalled = if is_stalled(&state) { stalled + pause } else { Duration::ZERO };
            if stalled.is_zero() {
                // A worker may sleep between jobs.
                sleeps.0.clear();
            }
            let extra = state.live.saturating_sub(self.cores) as u32;
            if state.demand() <= state.searching {
                if !state.deferred.is_empty() {
                    continue;
                }
                (state.watcher, stalled) = (Watcher::Asleep, Duration::ZERO);
                state = sleep_until(&self.watcher, state, |s| s.watcher == Watcher::Awake);
            } else if !state.sleepers.is_empty() || state.live < self.cores {
                // The work was not worth a worker when it came.
                if let Ok(Some(sleeper)) = self.find_worker(&mut state) {
                    sleeper.notify_one();
                }
            } else if is_stalled(&state)
                && (!is_computing
                    || !state.backlog.is_empty() && stalled >= SPIN_STALL * (extra + 1))
            {
                // If the system refuses a thread, the next round asks again.
                let _ = self.add_worker(&mut state);
                stalled = Duration::ZERO;
            }
        }
        state.watcher = Watcher::Absent;
        self.stopped.notify_all();
    }
}
