//! What a block's threads are waiting for, and when that is over.

use davit_common::grid::question::{BARRIER, YIELD};
use davit_common::grid::{Context, LANES, Requests};
use davit_engine::{Cause, Error, Fault};

use super::units::place;
use super::warp::Warp;

/// One thread's part of [`Requests`].
#[derive(Clone, Copy, Default)]
pub struct Request {
    pub thread: u16,
    pub question: u32,
    pub detail: u32,
    pub value: u32,
    pub source: u32,
}

#[derive(Default)]
pub struct Waits {
    warps: Vec<Warp>,
    in_warps: bool,
    /// The threads at a barrier. As on a GPU, each warp may be at another.
    barrier: Vec<u16>,
    /// The threads that run in the next round.
    pub ready: Vec<u16>,
}

/// Why a block has failed.
pub enum Failure {
    /// With the line of an assertion, or else by a trap.
    Ended {
        thread: u32,
        line: Option<u32>,
    },
    /// A thread and a line for each.
    TwoBarriers([(u16, u32); 2]),
    Stuck(Request),
    System(Error),
}

impl Request {
    /// # Safety
    /// The thread has made one, in that lane of that frame.
    #[inline]
    pub unsafe fn read(thread: u16, (frame, lane): (*mut Requests, usize)) -> Self {
        // SAFETY: the frame is valid. Fields that a question does not use may be unset, and are only copied.
        let field =
            |all: *const [u32; LANES]| unsafe { all.cast::<u32>().add(lane).read_volatile() };
        // SAFETY: the places are within the frame.
        let [question, detail, value, source] = unsafe {
            [
                &raw const (*frame).question,
                &raw const (*frame).detail,
                &raw const (*frame).value,
                &raw const (*frame).source,
            ]
        }
        .map(field);
        Self { thread, question, detail, value, source }
    }
}

impl Waits {
    pub fn begin(&mut self, threads: usize) {
        self.warps.resize_with(threads.div_ceil(LANES), Warp::default);
        for (warp, first) in self.warps.iter_mut().zip((0..threads).step_by(LANES)) {
            warp.live = u32::MAX >> (LANES - LANES.min(threads - first));
        }
    }

    pub fn start(&mut self, thread: u16) {
        self.ready.push(thread);
    }

    #[inline]
    pub fn end(&mut self, thread: u16) {
        self.warps[usize::from(thread) / LANES].live &= !(1 << (usize::from(thread) % LANES));
    }

    #[inline]
    pub fn file(&mut self, request: Request) -> Result<(), Failure> {
        let Request { thread, detail, .. } = request;
        let warp = &mut self.warps[usize::from(thread) / LANES];
        match request.question {
            BARRIER => {
                let first = *warp.barrier.get_or_insert((thread, detail));
                if first.1 != detail {
                    return Err(Failure::TwoBarriers([first, (thread, detail)]));
                }
                self.barrier.push(thread);
            }
            YIELD => {
                (self.in_warps, warp.has_yielded) = (true, true);
                self.ready.push(thread);
            }
            _ => {
                self.in_warps = true;
                warp.wait(request);
            }
        }
        Ok(())
    }

    /// Answers the waits that are complete, and says whether the block has got anywhere. A thread that
    /// has ended counts as having come to the barrier, as it does on NVIDIA's GPUs.
    pub fn release(&mut self, mut answer: impl FnMut(u16, u32)) -> Result<bool, Failure> {
        if self.in_warps {
            for warp in &mut self.warps {
                warp.release(|thread, value| {
                    self.ready.push(thread);
                    answer(thread, value);
                });
            }
            match self.warps.iter().find_map(Warp::first_waiting) {
                Some(&request) if self.ready.is_empty() => return Err(Failure::Stuck(request)),
                waiting => self.in_warps = waiting.is_some(),
            }
        }
        let is_at_barrier = self.ready.is_empty();
        if is_at_barrier {
            // A warp's lanes have to be in step again, whatever order they came in.
            self.barrier.sort_unstable();
            std::mem::swap(&mut self.ready, &mut self.barrier);
            self.warps.iter_mut().for_each(|it| it.barrier = None);
        }
        Ok(is_at_barrier)
    }
}

impl Failure {
    #[cold]
    pub fn explain(self, context: &Context, title: &str) -> Error {
        let name = |thread: u32| format!("thread {:?}", place(thread, context.block_size));
        let (fault, problem) = match self {
            Self::System(error) => return error,
            Self::Ended { thread, line: Some(line) } => {
                (Fault::Assertion, format!("{} failed the assertion at line {line}", name(thread)))
            }
            Self::Ended { thread, .. } => (Fault::Other, format!("{} trapped", name(thread))),
            Self::TwoBarriers([(first, line), (second, other_line)]) => (
                Fault::Other,
                format!(
                    "a barrier can never complete: {} waits at line {line}, and {} at line \
                     {other_line}. All the threads of a warp must come to the same one",
                    name(first.into()),
                    name(second.into()),
                ),
            ),
            Self::Stuck(it) => (
                Fault::Other,
                format!(
                    "a warp's barrier, shuffle or vote can never complete: {} waits for the lanes \
                     {:#010x}, and some of them wait elsewhere. The mask must name only lanes that \
                     make the same call",
                    name(it.thread.into()),
                    it.detail
                ),
            ),
        };
        Cause::Fault(fault, format!("{title} failed in block {:?}: {problem}", context.block))
            .into()
    }
}
