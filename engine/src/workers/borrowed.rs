//! Jobs that borrow from a caller, who waits for them.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::{Job, Workers};
use crate::error::Result;
use crate::latch::Latch;
use crate::sync::{AtomicUsize, Mutex, lock};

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

    /// Calls `work` once with each number below `parts`: here, and on up to `helpers` workers if
    /// they come in time. It waits only for parts that have been begun. `work` must not panic.
    pub fn share(&self, parts: usize, helpers: usize, work: &(dyn Fn(usize) + Sync)) {
        // SAFETY: `work` is called only for a part that is not finished, and we wait for them all.
        let work = unsafe {
            std::mem::transmute::<&(dyn Fn(usize) + Sync), &'static (dyn Fn(usize) + Sync)>(work)
        };
        let chore = Arc::new(Chore {
            work,
            parts,
            begun: AtomicUsize::new(0),
            finished: AtomicUsize::new(0),
            done: Latch::default(),
        });
        // Without a worker we do every part.
        let _ = (0..helpers.min(parts.saturating_sub(1)))
            .try_for_each(|_| self.dispatch(Arc::clone(&chore) as _));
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
    begun: AtomicUsize,
    finished: AtomicUsize,
    done: Latch,
}

// SAFETY: `work` stands for a shared reference to something that is `Sync`.
unsafe impl Send for Chore {}
// SAFETY: as above.
unsafe impl Sync for Chore {}

impl Job for Chore {
    fn run(self: Arc<Self>) {
        while let Some(part) =
            Some(self.begun.fetch_add(1, Relaxed)).filter(|&part| part < self.parts)
        {
            // SAFETY: this part is not finished, so `share` has not returned.
            unsafe { (*self.work)(part) };
            if self.finished.fetch_add(1, AcqRel) + 1 == self.parts {
                self.done.open();
            }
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
