//! The threads of one block taking turns on one core.
//!
//! One fibre runs thread after thread, and block after block, until a thread has to wait. That
//! thread keeps the fibre, and a new one goes on with the next. So a kernel that never waits is a
//! plain loop. The rest of a block that has waited goes in *rounds*: each thread that can run does,
//! once, and then the waits that are complete are answered.

use davit_engine::{Cause, Error, Fault, Result};

use super::abi::question::{ACTIVE, ASSERTION, BALLOT, BARRIER, MATCH, SHUFFLE, TRAP, YIELD};
use super::abi::{Entry, Start};
use super::fibre::{Fibre, Request};
use super::stacks::Stack;
use super::warp::{LANES, Warp};

/// Rounds of nothing but yields, after which a block is taken to be waiting for another core.
const PATIENCE: u32 = 256;

/// What a core keeps from one block to the next.
#[derive(Default)]
pub(super) struct Block {
    stacks: Vec<Stack>,
    stacks_made: usize,
    /// By thread.
    fibres: Vec<Option<Fibre>>,
    warps: Vec<Warp>,
    /// The threads that run in the next round, and their answers.
    ready: Vec<(u16, u64)>,
    running: Vec<(u16, u64)>,
    barrier: Barrier,
    in_warps: bool,
    /// Whether a thread has polled memory, which another block might be about to write.
    pub has_yielded: bool,
}

#[derive(Default)]
struct Barrier {
    threads: Vec<u16>,
    line: u32,
    votes: u32,
}

/// Why a block has failed.
enum Failure {
    Asked(Request),
    TwoBarriers(Request),
    Stuck(Request),
    System(Error),
}

fn place(index: u32, [x, y, _]: [u32; 3]) -> [u32; 3] {
    [index % x, index / x % y, index / x / y]
}

impl Block {
    /// Runs the blocks from `start` to the end of its row. `title` is for messages.
    ///
    /// # Safety
    /// The entry is sound to run from there.
    pub unsafe fn run_row(&mut self, entry: Entry, mut start: Start, title: &str) -> Result<()> {
        while start.block[0] < start.end_x {
            // SAFETY: the caller's contract.
            let Some((fibre, request)) = (unsafe { self.begin(entry, start) })? else { break };
            start.block[0] = request.block_x;
            let rest = Start { end_x: request.block_x + 1, ..start };
            // SAFETY: the caller's contract.
            if let Err(failure) = unsafe { self.finish(entry, rest, fibre, request) } {
                let error = self.explain(failure, &start, title);
                self.abandon();
                return Err(error);
            }
            start.block[0] += 1;
        }
        Ok(())
    }

    /// Runs a new fibre until a thread asks for something, if any does.
    ///
    /// # Safety
    /// As for [`Self::run_row`].
    #[inline(always)]
    unsafe fn begin(&mut self, entry: Entry, start: Start) -> Result<Option<(Fibre, Request)>> {
        let stack = match self.stacks.pop() {
            Some(stack) => stack,
            None => Stack::new(self.stacks_made).inspect(|_| self.stacks_made += 1)?,
        };
        // SAFETY: the caller's contract; no fibre outlives `run_row`.
        let mut fibre = unsafe { Fibre::new(stack, entry, start) };
        if let Some(&request) = fibre.resume(0) {
            return Ok(Some((fibre, request)));
        }
        self.stacks.push(fibre.into_stack());
        Ok(None)
    }

    /// Runs the rest of a block, whose first thread to ask for anything is on `fibre`.
    ///
    /// # Safety
    /// As for [`Self::run_row`].
    unsafe fn finish(
        &mut self,
        entry: Entry,
        mut start: Start,
        fibre: Fibre,
        request: Request,
    ) -> Result<(), Failure> {
        let count = start.block_size.iter().product::<u32>() as usize;
        self.fibres.resize_with(count, || None);
        self.warps.resize_with(count.div_ceil(LANES), Warp::default);
        let mut next = Some((fibre, request));
        while let Some((fibre, request)) = next.take() {
            let thread = usize::from(request.thread);
            self.fibres[thread] = Some(fibre);
            self.warps[thread / LANES].live |= 1 << (thread % LANES);
            self.file(&request)?;
            if thread + 1 < count {
                start.thread = place(thread as u32 + 1, start.block_size);
                // SAFETY: the caller's contract.
                next = unsafe { self.begin(entry, start) }.map_err(Failure::System)?;
            }
        }
        let mut idle = 0;
        loop {
            if self.release()? {
                idle = 0;
            } else if self.ready.is_empty() {
                return Ok(());
            } else {
                idle += 1;
                if idle % PATIENCE == 0 {
                    std::thread::yield_now();
                }
            }
            self.round()?;
        }
    }

    fn round(&mut self) -> Result<(), Failure> {
        let mut running = std::mem::take(&mut self.running);
        std::mem::swap(&mut running, &mut self.ready);
        for &(thread, answer) in &running {
            let thread = usize::from(thread);
            let slot = &mut self.fibres[thread];
            if let Some(&request) = slot.as_mut().and_then(|fibre| fibre.resume(answer)) {
                self.file(&request)?;
            } else {
                self.stacks.extend(slot.take().map(Fibre::into_stack));
                self.warps[thread / LANES].live &= !(1 << (thread % LANES));
            }
        }
        running.clear();
        self.running = running;
        Ok(())
    }

    #[inline(always)]
    fn file(&mut self, request: &Request) -> Result<(), Failure> {
        match request.question {
            BARRIER => {
                let barrier = &mut self.barrier;
                if barrier.line != request.detail && !barrier.threads.is_empty() {
                    return Err(Failure::TwoBarriers(*request));
                }
                barrier.line = request.detail;
                barrier.votes += u32::from(request.value != 0);
                barrier.threads.push(request.thread);
            }
            SHUFFLE | BALLOT | MATCH | ACTIVE => {
                self.in_warps = true;
                self.warps[usize::from(request.thread) / LANES].wait(request);
            }
            YIELD => {
                self.has_yielded = true;
                self.ready.push((request.thread, 0));
            }
            _ => return Err(Failure::Asked(*request)),
        }
        Ok(())
    }

    /// Answers the waits that are complete, and says whether there were any. A thread that has
    /// ended counts as having come to the barrier, as it does on NVIDIA's GPUs.
    fn release(&mut self) -> Result<bool, Failure> {
        let yielded = self.ready.len();
        if self.in_warps {
            for warp in &mut self.warps {
                warp.release(|thread, answer| self.ready.push((thread, answer)));
            }
            match self.warps.iter().find_map(Warp::first_waiting) {
                Some(&request) if self.ready.is_empty() => return Err(Failure::Stuck(request)),
                waiting => self.in_warps = waiting.is_some(),
            }
        }
        if self.ready.is_empty() {
            let Barrier { threads, votes, .. } = &mut self.barrier;
            let answer = u64::from(threads.len() as u32 - *votes) << 32 | u64::from(*votes);
            *votes = 0;
            // A warp's lanes have to be in step again, whatever order they came in.
            if !threads.is_sorted() {
                threads.sort_unstable();
            }
            self.ready.extend(threads.drain(..).map(|thread| (thread, answer)));
        }
        Ok(self.ready.len() > yielded)
    }

    #[cold]
    fn explain(&self, failure: Failure, start: &Start, title: &str) -> Error {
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

    fn abandon(&mut self) {
        self.stacks.extend(self.fibres.drain(..).flatten().map(Fibre::into_stack));
        self.warps.clear();
        self.ready.clear();
        (self.barrier, self.in_warps) = Default::default();
    }
}
