//! Jobs that borrow from a caller, who waits for them.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::{Job, Workers};
use crate::error::Result;
use crate::latch::Latch;
use crate::sync::{AtomicBool, AtomicUsize, Mutex, Padded, lock};

impl Workers {
    /// Calls `work` on a worker, and waits for it.
    pub fn run(&self, work: &mut (dyn FnMut() + Send)) -> Result<()> {
        // SAFETY: the worker has finished with `work` before it opens the latch, and we do not
        // return before that unless the errand was never queued.
        let work = unsafe { std::mem::transmute::<&mut (dyn FnMut() + Send), Work>(work) };
        let errand =
            Arc::new(Errand { step: Mutex::new(Step::Todo(work)), done: Latch::default() });
        self.dispatch(Arc::clone(&errand) as _)?;
        errand.done.wait(None);
        if let Step::Panicked(panic) = std::mem::replace(&mut *lock(&errand.step), Step::Done) {
            resume_unwind(panic);
        }
        Ok(())
    }

    /// The `helpers` for [`share`](Self::share), where the memory bus bounds the work.
    pub fn memory_helpers(&self) -> usize {
        (self.placement().cores.count() as usize).clamp(1, 8) - 1
    }

    /// Calls `work` once with each number below `parts`: here, and on up to `helpers` workers if
    /// they come in time. It waits only for parts that have been begun. `work` must not panic.
    ///
    /// A core tends to get the same parts from one call to the next, and so finds their data in its
    /// cache. A part may wait for one with a lower number.
    pub fn share(&self, parts: usize, helpers: usize, work: &(dyn Fn(usize) + Sync)) {
        // SAFETY: `work` is called only for a part that is not finished, and we wait for them all.
        let work = unsafe {
            std::mem::transmute::<&(dyn Fn(usize) + Sync), &'static (dyn Fn(usize) + Sync)>(work)
        };
        let count = parts.clamp(1, helpers + 1);
        let lane = |index: usize| {
            let (next, end) =
                (AtomicUsize::new(parts * index / count), parts * (index + 1) / count);
            Padded(Lane { next, end, is_taken: AtomicBool::new(false) })
        };
        let (lanes, (finished, done)) = ((0..count).map(lane).collect(), Default::default());
        let chore = Arc::new(Chore { work, parts, lanes, finished, done });
        // Without a worker we do every part.
        let _ = (1..count).try_for_each(|_| self.dispatch(Arc::clone(&chore) as _));
        Arc::clone(&chore).run();
        if parts > 0 {
            chore.done.wait(None);
        }
    }
}

/// The job behind [`Workers::share`].
struct Chore {
    work: *const (dyn Fn(usize) + Sync),
    parts: usize,
    lanes: Box<[Padded<Lane>]>,
    finished: AtomicUsize,
    done: Latch,
}

/// A run of parts. Each thread takes a lane of its own and does that in order, so the lowest part
/// that is left always has a thread coming. Then it helps with the others.
struct Lane {
    next: AtomicUsize,
    end: usize,
    is_taken: AtomicBool,
}

// SAFETY: `work` stands for a shared reference to something that is `Sync`.
unsafe impl Send for Chore {}
// SAFETY: as above.
unsafe impl Sync for Chore {}

impl Job for Chore {
    fn run(self: Arc<Self>) {
        let from = |first: usize| (first..first + self.lanes.len()).map(|at| at % self.lanes.len());
        let core = if cfg!(loom) { 0 } else { rustix::thread::sched_getcpu() };
        let own = from(core).find(|&at| !self.lanes[at].0.is_taken.swap(true, Relaxed));
        let mut count = 0;
        for Lane { next, end, .. } in from(own.unwrap_or(0)).map(|at| &self.lanes[at].0) {
            while next.load(Relaxed) < *end
                && let Some(part) = Some(next.fetch_add(1, Relaxed)).filter(|part| part < end)
            {
                // SAFETY: this part is not finished, so `share` has not returned.
                unsafe { (*self.work)(part) };
                count += 1;
            }
        }
        if count > 0 && self.finished.fetch_add(count, AcqRel) + count == self.parts {
            self.done.open();
        }
    }
}

type Work = &'static mut (dyn FnMut() + Send);

/// The job behind [`Workers::run`].
struct Errand {
    step: Mutex<Step>,
    done: Latch,
}

enum Step {
    Todo(Work),
    Panicked(Box<dyn std::any::Any + Send>),
    Done,
}

impl Job for Errand {
    fn run(self: Arc<Self>) {
        let step = std::mem::replace(&mut *lock(&self.step), Step::Done);
        if let Step::Todo(work) = step
            && let Err(panic) = catch_unwind(AssertUnwindSafe(work))
        {
            *lock(&self.step) = Step::Panicked(panic);
        }
        self.done.open();
    }
}
