//! Loops whose threads ask for one chunk after another: dynamic, guided, run-time and ordered ones.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use super::Location;
use super::doacross::Doacross;
use super::loops::{Index, Share, Space, schedule};
use super::protocols::Turn;
use super::settings::MONOTONIC;
use super::survey::Calls;
use super::thread::Thread;
use crate::cpu::monitor::Synchronization;
use crate::cpu::scheduler::Status;
use crate::lock;

/// What the threads of a team share for one loop.
#[derive(Default)]
pub(super) struct Construct {
    /// The first iteration that nobody has taken.
    next: AtomicU64,
    /// The iteration whose `ordered` region may run.
    turn: Turn,
    pub doacross: Doacross,
    /// For the compiled code, or for a construct of gcc's.
    pub memory: Box<[AtomicUsize]>,
}

/// A team's constructs that some thread has yet to join. Every thread joins them in the same order.
#[derive(Default)]
pub(super) struct Constructs(Mutex<(u64, VecDeque<Open>)>);

/// A construct, and a count of the threads that have joined it.
type Open = (Arc<Construct>, u32);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Size {
    /// One block for each thread.
    Block,
    Fixed(u64),
    /// A share of what is left, and at least this.
    Guided(u64),
}

/// One thread's place in a loop.
pub(super) struct Loop {
    space: Space,
    size: Size,
    /// Whether the threads take chunks in turn, whoever is free.
    is_static: bool,
    /// If so, the first iteration after the last chunk that this thread has counted, and how many
    /// chunks it has to skip from there.
    counted: (u64, u64),
    /// The iteration that it is running, and whether that has passed its turn on.
    iteration: u64,
    has_passed: bool,
    shared: Option<Arc<Construct>>,
}

impl Thread<'_> {
    /// The team's next construct. The first thread to come makes it.
    pub(super) fn join(&self, make: impl FnOnce() -> Construct) -> Arc<Construct> {
        let number = {
            let joined = &mut self.rare().borrow_mut().joined;
            std::mem::replace(joined, *joined + 1)
        };
        let (first, open) = &mut *lock(&self.team.rare().constructs.0);
        let index = (number - *first) as usize;
        if index == open.len() {
            open.push_back((Arc::new(make()), self.team.size));
        }
        let (construct, missing) = &mut open[index];
        let construct = Arc::clone(construct);
        *missing -= 1;
        if *missing == 0 {
            open.pop_front();
            *first += 1;
        }
        construct
    }

    /// The size of a schedule's chunks, and whether the schedule is static.
    fn resolve(&self, kind: i32, chunk: u64) -> (Size, bool) {
        use schedule::*;
        match kind {
            STATIC_CHUNKED | STATIC_SIMD => (Size::Fixed(chunk), true),
            DYNAMIC => (Size::Fixed(chunk), false),
            GUIDED | GUIDED_SIMD => (Size::Guided(chunk), false),
            RUNTIME | RUNTIME_SIMD => {
                let (kind, chunk) = self.icvs().schedule;
                match (kind & !MONOTONIC, chunk as u64) {
                    (1, chunk @ 1..) => self.resolve(STATIC_CHUNKED, chunk),
                    (2, chunk) => self.resolve(DYNAMIC, chunk),
                    (3, chunk) => self.resolve(GUIDED, chunk),
                    _ => self.resolve(STATIC, 0),
                }
            }
            _ => (Size::Block, true),
        }
    }

    pub(super) fn begin_loop(&self, kind: i32, space: Space, chunk: u64) {
        let kind = kind & schedule::WITHOUT_MODIFIERS;
        let is_ordered = (schedule::STATIC_CHUNKED..=schedule::RUNTIME_SIMD)
            .contains(&(kind - schedule::ORDERED));
        let (size, is_static) = match self.team.size {
            1 => (Size::Block, true),
            _ => self.resolve(if is_ordered { kind - schedule::ORDERED } else { kind }, chunk),
        };
        // Which thread adds which iterations decides how a reduction rounds.
        let is_static = is_static || self.team.calls.contains(Calls::REDUCE);
        let is_shared = self.team.size > 1 && (is_ordered || !is_static);
        let shared = is_shared.then(|| self.join(Construct::default));
        let counted = (0, self.number.into());
        self.rare().borrow_mut().dispatch =
            Some(Loop { space, size, is_static, counted, iteration: 0, has_passed: false, shared });
    }

    /// Waits until the present iteration's `ordered` region may run. Returns the loop and that iteration.
    fn await_iteration(&self) -> Option<(Arc<Construct>, u64)> {
        let (shared, iteration) = {
            let rare = self.rare().borrow();
            let own = rare.dispatch.as_ref().filter(|it| !it.has_passed)?;
            (Arc::clone(own.shared.as_ref()?), own.iteration)
        };
        self.wait(Status::Blocked, || shared.turn.has_come(iteration));
        Some((shared, iteration))
    }

    fn pass_iteration(&self) {
        if let Some((shared, iteration)) = self.await_iteration() {
            shared.turn.pass(iteration);
            self.rare().borrow_mut().dispatch.iter_mut().for_each(|it| it.has_passed = true);
        }
    }

    /// Passes on the turns of a whole chunk, from the present iteration.
    pub(super) fn pass_iterations_to(&self, last: u64) {
        self.await_iteration().into_iter().for_each(|(shared, _)| shared.turn.pass(last));
    }

    /// The thread's next iterations of its loop, if it has any.
    #[inline]
    pub(super) fn next_chunk(&self) -> Option<Range<u64>> {
        let dispatch = &mut self.rare().borrow_mut().dispatch;
        let chunk = dispatch.as_mut()?.next(self.share_of_team());
        dispatch.take_if(|_| chunk.is_empty());
        dispatch.as_mut()?.iteration = chunk.start;
        Some(chunk)
    }
}

impl Loop {
    /// The end of the chunk that starts at `first`.
    fn chunk_end(&self, first: u64, threads: u64) -> u64 {
        let left = self.space.trips - first;
        let len = match self.size {
            Size::Block => left,
            Size::Fixed(len) => len,
            Size::Guided(least) => left.div_ceil(2 * threads).max(least),
        };
        first + len.min(left)
    }

    fn next(&mut self, share: Share) -> Range<u64> {
        let (trips, (mut first, skip)) = (self.space.trips, self.counted);
        match (self.size, &self.shared) {
            (_, Some(shared)) if !self.is_static => {
                let advance = |first| (first < trips).then(|| self.chunk_end(first, share.count));
                first = shared.next.fetch_update(Relaxed, Relaxed, advance).unwrap_or(trips);
            }
            (Size::Block, _) if first < trips => {
                self.counted.0 = trips;
                return share.block(0..trips);
            }
            (Size::Fixed(len), _) => {
                first = trips.min(first.saturating_add(skip.saturating_mul(len)))
            }
            _ => (0..skip).for_each(|_| first = self.chunk_end(first, share.count)),
        }
        let end = self.chunk_end(first, share.count);
        self.counted = (end, share.count - 1);
        first..end
    }
}

pub(super) extern "C" fn init<T: Index>(
    _: Location,
    _: i32,
    kind: i32,
    lower: T,
    upper: T,
    step: T::Step,
    chunk: T::Step,
) {
    let chunk = (chunk.widen() as i64).max(1) as u64;
    Thread::current().begin_loop(kind, Space::new(lower, upper, step), chunk);
}

pub(super) extern "C" fn next<T: Index>(
    _: Location,
    _: i32,
    has_last: Option<&mut i32>,
    lower: &mut T,
    upper: &mut T,
    stride: Option<&mut T::Step>,
) -> i32 {
    let thread = Thread::current();
    let Some(chunk) = thread.next_chunk() else { return 0 };
    let Some(own) = &thread.rare().borrow().dispatch else { return 0 };
    has_last.into_iter().for_each(|flag| *flag = (chunk.end == own.space.trips).into());
    stride.into_iter().for_each(|stride| *stride = Index::narrow(own.space.step));
    (*lower, *upper) = own.space.bounds(chunk);
    1
}

/// Ends an iteration of an ordered loop.
pub(super) extern "C" fn end_iteration(_: Location, _: i32) {
    let thread = Thread::current();
    thread.pass_iteration();
    if let Some(own) = &mut thread.rare().borrow_mut().dispatch {
        (own.iteration, own.has_passed) = (own.iteration + 1, false);
    }
}

pub(super) extern "C" fn ordered(_: Location, _: i32) {
    let thread = Thread::current();
    thread.await_iteration();
    thread.tell_monitor(Synchronization::Acquire);
}

pub(super) extern "C" fn end_ordered(_: Location, _: i32) {
    let thread = Thread::current();
    thread.tell_monitor(Synchronization::Release);
    thread.pass_iteration();
}

impl Construct {
    pub fn with(doacross: Doacross) -> Self {
        Self { doacross, ..Self::default() }
    }

    pub fn with_words(words: impl IntoIterator<Item = usize>) -> Self {
        Self { memory: words.into_iter().map(AtomicUsize::new).collect(), ..Self::default() }
    }

    /// One with that many bytes of zeros.
    pub fn with_memory(bytes: usize) -> Self {
        Self::with_words(std::iter::repeat_n(0, bytes.div_ceil(size_of::<usize>())))
    }
}
