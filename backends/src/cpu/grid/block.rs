//! The threads of one block taking turns on one core.
//!
//! One fibre runs thread after thread, and block after block, until a thread has to wait. That
//! thread keeps the fibre, and a new one goes on with the next. So a kernel that never waits is a
//! plain loop. The rest of a block that has waited goes in *rounds*: each thread that can run does,
//! once, and then the waits that are complete are answered.

use std::cell::Cell;

use davit_engine::Result;

use super::abi::question::BARRIER;
use super::abi::{Request, Start};
use super::fibre::Fibre;
use super::waits::{Failure, Waits, place};
use super::warp::{LANES, Warp};
use crate::cpu::scheduler::Context;

/// Rounds of nothing but yields, after which a block is taken to be waiting for another core.
const PATIENCE: u32 = 256;

/// What a core keeps from one block to the next.
pub(super) struct Block<F: Fibre> {
    rooms: Vec<F::Room>,
    rooms_made: usize,
    /// By thread.
    fibres: Vec<Option<F>>,
    /// The threads of the round that is going on.
    running: Vec<u16>,
    waits: Waits,
}

impl<F: Fibre> Default for Block<F> {
    fn default() -> Self {
        let (rooms, rooms_made, fibres, running, waits) = Default::default();
        Self { rooms, rooms_made, fibres, running, waits }
    }
}

impl<F: Fibre> Block<F> {
    /// Runs the blocks from `start` to the end of its row. `title` is for messages.
    ///
    /// # Safety
    /// The code is sound to run from there.
    pub unsafe fn run_row(&mut self, code: F::Code, mut start: Start, title: &str) -> Result<()> {
        let request = Cell::default();
        start.request = request.as_ptr();
        while start.block[0] < start.end_x {
            // SAFETY: the kernel's code is sound to run for this thread of this block.
            let Some(fibre) = (unsafe { self.begin(code, &start) })? else { break };
            start.block[0] = request.get().block_x;
            let rest = Start { end_x: start.block[0] + 1, ..start };
            // SAFETY: the kernel's code is sound to run for this thread of this block.
            if let Err(failure) = unsafe { self.finish(code, rest, fibre, &request) } {
                self.rooms.extend(self.fibres.drain(..).flatten().map(F::into_room));
                return Err(std::mem::take(&mut self.waits).explain(failure, &start, title));
            }
            start.block[0] += 1;
        }
        Ok(())
    }

    /// Runs a new fibre until a thread asks for something, if any does.
    ///
    /// # Safety
    /// As for [`Self::run_row`].
    #[inline]
    unsafe fn begin(&mut self, code: F::Code, start: &Start) -> Result<Option<F>> {
        let room = match self.rooms.pop() {
            Some(room) => room,
            None => F::room(self.rooms_made).inspect(|_| self.rooms_made += 1)?,
        };
        // SAFETY: the kernel's code is sound to run for this thread of this block; no fibre
        // outlives `run_row`.
        Ok(unsafe { F::begin(room, code, start) }.map_err(|room| self.rooms.push(room)).ok())
    }

    /// Runs the rest of a block, whose first thread to ask for anything is on `fibre`.
    ///
    /// # Safety
    /// As for [`Self::run_row`].
    unsafe fn finish(
        &mut self,
        code: F::Code,
        mut start: Start,
        fibre: F,
        request: &Cell<Request>,
    ) -> Result<(), Failure> {
        let count = start.block_size.iter().product::<u32>() as usize;
        self.fibres.resize_with(count, || None);
        self.waits.answers.resize(count, 0);
        self.waits.warps.resize_with(count.div_ceil(LANES), Warp::default);
        let (mut next, mut expected) = (Some(fibre), 0);
        while let Some(fibre) = next.take() {
            let thread = usize::from(request.get().thread);
            self.fibres[thread] = Some(fibre);
            self.waits.warps[thread / LANES].live |= 1 << (thread % LANES);
            self.waits.file(thread as u16, request)?;
            if thread + 1 < count {
                start.thread = match start.thread {
                    [x, y, z] if thread == expected && x + 1 < start.block_size[0] => [x + 1, y, z],
                    _ => place(thread as u32 + 1, start.block_size),
                };
                expected = thread + 1;
                // SAFETY: the kernel's code is sound to run for this thread of this block.
                next = unsafe { self.begin(code, &start) }.map_err(Failure::System)?;
            }
        }
        let mut idle = 0;
        loop {
            if self.waits.release()? {
                idle = 0;
            } else if self.waits.ready.is_empty() {
                return Ok(());
            } else {
                idle += 1;
                if idle % PATIENCE == 0 {
                    Context::get().poll();
                    std::thread::yield_now();
                }
            }
            self.round(request)?;
        }
    }

    fn round(&mut self, request: &Cell<Request>) -> Result<(), Failure> {
        let Self { rooms, fibres, running, waits, .. } = self;
        running.clear();
        std::mem::swap(running, &mut waits.ready);
        let (mut common_answer, mut done) = (waits.common_answer.take(), 0);
        // Whether the next thread has run already, and still lives.
        let mut ran = None;
        if let Some(answer) = &mut common_answer {
            let (line, lives);
            (done, line, lives) = march(fibres, running, answer, request);
            waits.hold_at_barrier(&running[..done], line);
            ran = Some(lives);
        }
        for &thread in &running[done..] {
            let index = usize::from(thread);
            let answer = common_answer.unwrap_or_else(|| waits.answers[index]);
            if ran.take().unwrap_or_else(|| resume(&mut fibres[index], answer)) {
                waits.file(thread, request)?;
            } else {
                rooms.extend(fibres[index].take().map(F::into_room));
                waits.warps[index / LANES].live &= !(1 << (index % LANES));
            }
        }
        Ok(())
    }
}

#[inline]
fn resume(fibre: &mut Option<impl Fibre>, answer: u64) -> bool {
    // SAFETY: one that ends is taken out before it could run again.
    fibre.as_mut().is_some_and(|fibre| unsafe { fibre.resume(answer) })
}

/// Runs all the `threads` that are left from one plain barrier to the next, with nothing to file,
/// until one does something else. Returns how many came before that one in its round, the line that
/// those wait at, and whether it still lives. `answer` becomes the one for the rest of the round.
#[inline(never)]
fn march(
    fibres: &mut [Option<impl Fibre>],
    threads: &[u16],
    answer: &mut u64,
    request: &Cell<Request>,
) -> (usize, u32, bool) {
    loop {
        let (mut line, told) = (0, *answer);
        for (done, &thread) in threads.iter().enumerate() {
            let lives = resume(&mut fibres[usize::from(thread)], told);
            let Request { question, detail, value, .. } = request.get();
            line = if done == 0 { detail } else { line };
            if !lives || question != BARRIER || value != 0 || detail != line {
                return (done, line, lives);
            }
        }
        *answer = 0;
    }
}
