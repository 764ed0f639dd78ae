//! The threads of one block taking turns.
//!
//! They go in *rounds*: each thread that can run does, until it has to wait, and then the waits that
//! are complete are answered. A thread keeps its state in its frame, or if need be on a fibre.

use corosensei::{Coroutine, CoroutineResult, Yielder};
use davit_common::grid::{Context, Descriptor, Requests, flag};

use super::block::Services;
use super::units::Units;
use super::waits::{Failure, Request, Waits};
use crate::cpu::scheduler::Stack;

/// What CUDA lets a thread have.
const STACK_BYTES: usize = 512 << 10;
/// Rounds of nothing but yields, after which a block is taken to be waiting for another.
const PATIENCE: u32 = 64;

/// A fibre yields whether its thread waits, or has ended.
pub type Suspender = Yielder<(), bool>;

struct Fibre(Option<Coroutine<(), bool, (), Stack>>);

/// What a core keeps from one block to the next.
#[derive(Default)]
pub struct Threads {
    /// By thread.
    fibres: Vec<Fibre>,
    stacks: Vec<Stack>,
    /// The threads of the round that is going on.
    running: Vec<u16>,
    /// By thread: its x, y and z.
    places: Vec<[u32; 3]>,
    waits: Waits,
}

impl Fibre {
    /// Abandons its thread, if that has not ended.
    fn take_stack(&mut self) -> Option<Stack> {
        let mut coroutine = self.0.take()?;
        // SAFETY: nothing on the stack needs dropping, and a kernel that fails ends where it is.
        unsafe { coroutine.force_reset() };
        Some(coroutine.into_stack())
    }
}

impl Drop for Fibre {
    fn drop(&mut self) {
        self.take_stack();
    }
}

impl Threads {
    /// Runs the context's block. If a vector entry has begun it, `live` has each unit's lanes that wait.
    ///
    /// # Safety
    /// The kernel is sound to run with the context, whose frames are those of `units`.
    pub unsafe fn run(
        &mut self,
        kernel: &Descriptor,
        context: *mut Context,
        services: &Services<'_>,
        units: &Units,
        live: Option<&[u32]>,
    ) -> Result<(), Failure> {
        // SAFETY: the context is valid, and the kernel is not running.
        let Context { frame: frames, frame_stride, block_size: [x, y, z], .. } =
            unsafe { context.read() };
        let own = |thread: u16| {
            let (unit, lane) = units.places[usize::from(thread)];
            (
                frames.wrapping_add(usize::from(unit) * frame_stride).cast::<Requests>(),
                usize::from(lane),
            )
        };
        if self.places.last() != Some(&[x - 1, y - 1, z - 1]) {
            self.places = (0..x * y * z).map(|it| super::units::place(it, [x, y, z])).collect();
        }
        self.waits.begin(self.places.len());
        // SAFETY: each thread has a place in a frame, which starts with the requests.
        unsafe {
            for (thread, &(unit, lane)) in (0..).zip(&units.places) {
                match live {
                    None => self.waits.start(thread),
                    Some(live) if live[usize::from(unit)] >> lane & 1 != 0 => {
                        self.waits.file(Request::read(thread, own(thread)))?
                    }
                    Some(_) => self.waits.end(thread),
                }
            }
            let (mut is_first, mut idle) = (live.is_none(), 0);
            loop {
                let answer = |thread, value| {
                    let (frame, lane) = own(thread);
                    (*frame).value[lane] = value;
                };
                idle = if self.waits.release(answer)? { 0 } else { idle + 1 };
                if self.waits.ready.is_empty() || idle == PATIENCE && !services.pause() {
                    (*context).frame = frames;
                    return Ok(());
                }
                idle %= PATIENCE;
                self.running.clear();
                std::mem::swap(&mut self.running, &mut self.waits.ready);
                for index in 0..self.running.len() {
                    let thread = self.running[index];
                    let ((frame, lane), [x, y, z]) =
                        (own(thread), self.places[usize::from(thread)]);
                    ((*context).thread, (*context).frame, (*context).lane) =
                        ([x, y, z, thread.into()], frame.cast(), lane as u32);
                    if is_first {
                        (*frame).site[lane] = 0;
                    }
                    let waits = match kernel.flags & flag::NEEDS_STACKS {
                        0 => (kernel.thread)(context),
                        _ => self.resume(thread.into(), kernel, context)?,
                    };
                    if waits {
                        self.waits.file(Request::read(thread, (frame, lane)))?
                    } else {
                        self.waits.end(thread)
                    }
                }
                is_first = false;
            }
        }
    }

    /// Runs a thread on its fibre, and says whether it waits.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn resume(
        &mut self,
        thread: usize,
        kernel: &Descriptor,
        context: *mut Context,
    ) -> Result<bool, Failure> {
        if self.fibres.len() <= thread {
            self.fibres.resize_with(thread + 1, || Fibre(None));
        }
        let (fibre, entry) = (&mut self.fibres[thread], kernel.thread);
        let coroutine = match &mut fibre.0 {
            Some(coroutine) => coroutine,
            none => {
                let stack = self
                    .stacks
                    .pop()
                    .map_or_else(|| Stack::new(STACK_BYTES, thread), Ok)
                    .map_err(Failure::System)?;
                // SAFETY: the context and its services outlive every turn that the fibre gets.
                none.insert(Coroutine::with_stack(stack, move |suspender, ()| unsafe {
                    (*(*context).runtime.cast::<Services<'_>>()).suspender.set(suspender);
                    entry(context);
                }))
            }
        };
        let waits = coroutine.resume(()) == CoroutineResult::Yield(true);
        self.stacks.extend((!waits).then(|| fibre.take_stack()).flatten());
        Ok(waits)
    }
}
