//! What a block's threads are waiting for, and when that is over.

use std::cell::Cell;

use davit_engine::{Cause, Error, Fault};

use super::abi::question::{ACTIVE, ASSERTION, BALLOT, BARRIER, MATCH, SHUFFLE, TRAP, YIELD};
use super::abi::{Request, Start};
use super::warp::{LANES, Warp};

#[derive(Default)]
pub(super) struct Waits {
    pub warps: Vec<Warp>,
    in_warps: bool,
    barrier: Barrier,
    /// The threads that run in the next round.
    pub ready: Vec<u16>,
    /// What they are told: all the same after a barrier, and otherwise each its own.
    pub common_answer: Option<u64>,
    pub answers: Vec<u64>,
}

#[derive(Default)]
struct Barrier {
    threads: Vec<u16>,
    line: u32,
    votes: u32,
}

/// Why a block has failed.
pub(super) enum Failure {
    Asked(Request),
    TwoBarriers(Request),
    Stuck(Request),
    System(Error),
}

pub fn place(index: u32, [x, y, _]: [u32; 3]) -> [u32; 3] {
    [index % x, index / x % y, index / x / y]
}

impl Waits {
    #[inline]
    pub fn file(&mut self, thread: u16, request: &Cell<Request>) -> Result<(), Failure> {
        let request = Request { thread, ..request.get() };
        match request.question {
            BARRIER => {
                let barrier = &mut self.barrier;
                if barrier.line != request.detail {
                    if !barrier.threads.is_empty() {
                        return Err(Failure::TwoBarriers(request));
                    }
                    barrier.line = request.detail;
                }
                if request.value != 0 {
                    barrier.votes += 1;
                }
                barrier.threads.push(thread);
            }
            SHUFFLE | BALLOT | MATCH | ACTIVE => {
                self.in_warps = true;
                self.warps[usize::from(thread) / LANES].wait(&request);
            }
            YIELD => self.ready.push(thread),
            _ => return Err(Failure::Asked(request)),
        }
        Ok(())
    }

    /// Files threads that have cast no vote, at a barrier that had none.
    pub fn hold_at_barrier(&mut self, threads: &[u16], line: u32) {
        self.barrier.threads.extend(threads);
        self.barrier.line = line;
    }

    /// Answers the waits that are complete, and says whether there were any. A thread that has
    /// ended counts as having come to the barrier, as it does on NVIDIA's GPUs.
    pub fn release(&mut self) -> Result<bool, Failure> {
        let yielded = self.ready.len();
        if self.in_warps {
            for warp in &mut self.warps {
                warp.release(|thread, answer| {
                    self.ready.push(thread);
                    self.answers[usize::from(thread)] = answer;
                });
            }
            match self.warps.iter().find_map(Warp::first_waiting) {
                Some(&request) if self.ready.is_empty() => return Err(Failure::Stuck(request)),
                waiting => self.in_warps = waiting.is_some(),
            }
        }
        if self.ready.is_empty() {
            let Barrier { threads, votes, .. } = &mut self.barrier;
            self.common_answer = (!threads.is_empty()).then_some(std::mem::take(votes).into());
            // A warp's lanes have to be in step again, whatever order they came in.
            if !threads.is_sorted() {
                threads.sort_unstable();
            }
            std::mem::swap(&mut self.ready, threads);
        }
        Ok(self.ready.len() > yielded)
    }

    #[cold]
    pub fn explain(&self, failure: Failure, start: &Start, title: &str) -> Error {
        let thread = |index: u16| format!("thread {:?}", place(index.into(), start.block_size));
        let (fault, problem) = match failure {
            Failure::System(error) => return error,
            Failure::Asked(it) => match it.question {
                ASSERTION => (
                    Fault::Assertion,
                    format!("{} failed the assertion at line {}", thread(it.thread), it.detail),
                ),
                TRAP => (Fault::Other, format!("{} trapped", thread(it.thread))),
                other => (Fault::Other, format!("it made the unknown request {other}")),
            },
            Failure::TwoBarriers(it) => (
                Fault::Other,
                format!(
                    "a barrier can never complete: {} waits at line {}, and {} at line {}. All \
                     the threads of a block must come to the same one",
                    thread(self.barrier.threads[0]),
                    self.barrier.line,
                    thread(it.thread),
                    it.detail
                ),
            ),
            Failure::Stuck(it) => (
                Fault::Other,
                format!(
                    "a warp's barrier, shuffle or vote can never complete: {} waits for the lanes \
                     {:#010x}, and some of them wait elsewhere. The mask must name only lanes that \
                     make the same call",
                    thread(it.thread),
                    it.detail
                ),
            ),
        };
        Cause::Fault(fault, format!("{title} failed in block {:?}: {problem}", start.block)).into()
    }
}
