//! A job that borrows from a caller, who waits for it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::{Job, Workers};
use crate::base::sync::{Mutex, lock};
use crate::base::{Latch, Result};

impl Workers {
    /// Calls `work` on a worker, and waits for it.
    pub fn run(&self, work: &mut (dyn FnMut() + Send)) -> Result<()> {
        // SAFETY: the worker has finished with `work` before it opens the latch, and we do not
        // return before that unless the job was never queued.
        let work = unsafe { std::mem::transmute::<&mut (dyn FnMut() + Send), Work>(work) };
        let job =
            Arc::new(BlockingJob { step: Mutex::new(Step::Todo(work)), done: Latch::default() });
        self.dispatch(Arc::clone(&job) as _)?;
        job.done.wait(None);
        if let Step::Panicked(panic) = std::mem::replace(&mut *lock(&job.step), Step::Done) {
            resume_unwind(panic);
        }
        Ok(())
    }
}

type Work = &'static mut (dyn FnMut() + Send);

struct BlockingJob {
    step: Mutex<Step>,
    done: Latch,
}

enum Step {
    Todo(Work),
    Panicked(Box<dyn std::any::Any + Send>),
    Done,
}

impl Job for BlockingJob {
    fn run(self: Arc<Self>) {
        let step = std::mem::replace(&mut *lock(&self.step), Step::Done);
        if let Step::Todo(work) = step
            && let Err(panic) = catch_unwind(AssertUnwindSafe(work))
        {
            *lock(&self.step) = Step::Panicked(panic);
        }
        crate::base::race_detector::synchronize_on(&self.step);
        self.done.open();
    }
}
