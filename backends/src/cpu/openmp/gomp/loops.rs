//! Loops that gcc does not share out inline, and sections.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use super::super::dispatch::{self, Construct};
use super::super::imports::table;
use super::super::loops::{Space, schedule};
use super::super::survey::Calls;
use super::super::thread::Thread;
use super::super::{barrier, routines};
use super::{Body, parallel_with, reductions};

/// gcc's numbers for schedules, which may also have a bit for `monotonic`.
const RUNTIME: u64 = 0;
const STATIC: u64 = 1;
const DYNAMIC: u64 = 2;
const GUIDED: u64 = 3;

/// The iterations of a loop, whose counter is signed or not.
#[derive(Clone, Copy, Default)]
pub(super) struct Bounds {
    start: u64,
    /// The last iteration's value comes before it.
    end: u64,
    step: u64,
    pub trips: u64,
}

/// One thread's place in a loop.
#[derive(Default)]
pub(in super::super) struct Place {
    bounds: Bounds,
    /// The iterations that it has taken. Those of sections are counted off.
    chunk: Range<u64>,
    is_ordered: bool,
    /// Has any memory that the threads share for the loop.
    shared: Option<Arc<Construct>>,
}

type Out<'a> = Option<&'a mut u64>;

impl Bounds {
    pub fn unsigned(is_up: bool, start: u64, end: u64, step: u64) -> Self {
        let (distance, stride) = if is_up {
            (end.saturating_sub(start), step)
        } else {
            (start.saturating_sub(end), step.wrapping_neg())
        };
        Self { start, end, step, trips: distance.div_ceil(stride.max(1)) }
    }

    pub fn signed(start: u64, end: u64, step: u64) -> Self {
        let trips = Self::unsigned(step as i64 > 0, start ^ 1 << 63, end ^ 1 << 63, step).trips;
        Self { start, end, step, trips }
    }

    /// The counter's value at an iteration, or after the last.
    pub fn value(&self, iteration: u64) -> u64 {
        if iteration == self.trips {
            self.end
        } else {
            self.start.wrapping_add(iteration.wrapping_mul(self.step))
        }
    }
}

fn begin(thread: &Thread<'_>, bounds: Bounds, (kind, chunk): (u64, u64), is_ordered: bool) {
    let kind = match kind & 0xff {
        RUNTIME => schedule::RUNTIME,
        STATIC if chunk > 0 => schedule::STATIC_CHUNKED,
        DYNAMIC => schedule::DYNAMIC,
        GUIDED => schedule::GUIDED,
        _ => schedule::STATIC,
    };
    let space =
        if bounds.trips == 0 { Space::new(1u64, 0, 1) } else { Space::new(0, bounds.trips - 1, 1) };
    thread.begin_loop(kind + if is_ordered { schedule::ORDERED } else { 0 }, space, chunk.max(1));
    let place = &mut thread.rare().borrow_mut().gomp;
    (place.bounds, place.chunk, place.is_ordered) = (bounds, 0..0, is_ordered);
}

extern "C" fn next(first: &mut u64, end: &mut u64) -> bool {
    let thread = Thread::current();
    let (bounds, is_ordered, last) = Some(thread.rare().borrow())
        .map(|it| (it.gomp.bounds, it.gomp.is_ordered, it.gomp.chunk.clone().next_back()))
        .unwrap_or_default();
    // The iterations of a chunk have their turn together.
    last.filter(|_| is_ordered).into_iter().for_each(|last| thread.pass_iterations_to(last));
    let chunk = thread.next_chunk().unwrap_or_default();
    (*first, *end) = (bounds.value(chunk.start), bounds.value(chunk.end));
    thread.rare().borrow_mut().gomp.chunk = chunk.clone();
    !chunk.is_empty()
}

/// What a loop may have besides its iterations.
#[derive(Clone, Copy)]
struct Extras {
    reductions: *mut usize,
    /// Null, or the size of some memory that is to be shared. Its address is stored there.
    memory: *mut usize,
}

const NO_EXTRAS: Extras = Extras { reductions: null_mut(), memory: null_mut() };

impl Extras {
    /// # Safety
    /// They are the compiler's.
    unsafe fn begin(self, thread: &Thread<'_>) {
        // SAFETY: each is null or the compiler's.
        unsafe {
            if !self.reductions.is_null() {
                reductions::begin_shared(self.reductions);
            }
            if let Some(memory) = self.memory.as_mut() {
                let shared = thread.join(|| Construct::with_memory(*memory));
                *memory = shared.memory.as_ptr().expose_provenance();
                thread.rare().borrow_mut().gomp.shared = Some(shared);
            }
        }
    }
}

/// With no place for the first chunk, the compiled code shares out the loop itself.
///
/// # Safety
/// The extras are the compiler's.
unsafe fn start(
    bounds: Bounds,
    schedule: (u64, u64),
    is_ordered: bool,
    chunk: [Out<'_>; 2],
    extras: Extras,
) -> bool {
    let thread = Thread::current();
    // SAFETY: as the caller says.
    unsafe { extras.begin(thread) };
    let [Some(first), Some(end)] = chunk else { return true };
    begin(thread, bounds, schedule, is_ordered);
    next(first, end)
}

/// Defines the three forms in which a loop starts, for one way of giving its bounds.
macro_rules! starts {
    ($module:ident($($arg:ident: $type:ty),*) = $bounds:expr) => {
        #[allow(clippy::too_many_arguments, reason = "they are libgomp's")]
        mod $module {
            use super::*;

            pub unsafe extern "C" fn any<const IS_ORDERED: bool>(
                $($arg: $type,)* kind: u64, chunk: u64, first: Out<'_>, end: Out<'_>, reductions: *mut usize, memory: *mut usize,
            ) -> bool {
                // SAFETY: the compiler emits this call.
                unsafe { start($bounds, (kind, chunk), IS_ORDERED, [first, end], Extras { reductions, memory }) }
            }

            pub unsafe extern "C" fn of_kind<const KIND: u64, const IS_ORDERED: bool>($($arg: $type,)* chunk: u64, first: Out<'_>, end: Out<'_>) -> bool {
                // SAFETY: the compiler emits this call.
                unsafe { start($bounds, (KIND, chunk), IS_ORDERED, [first, end], NO_EXTRAS) }
            }

            pub unsafe extern "C" fn runtime<const IS_ORDERED: bool>($($arg: $type,)* first: Out<'_>, end: Out<'_>) -> bool {
                // SAFETY: the compiler emits this call.
                unsafe { of_kind::<RUNTIME, IS_ORDERED>($($arg,)* 0, first, end) }
            }

            pub fn find(name: &str) -> Option<(usize, Calls)> {
                table! { name;
                    "start" => any::<false>, LOOP | DISPATCH;
                    "static_start" => of_kind::<STATIC, false>, LOOP | DISPATCH;
                    "dynamic_start" => of_kind::<DYNAMIC, false>, LOOP | DISPATCH;
                    "guided_start" => of_kind::<GUIDED, false>, LOOP | DISPATCH;
                    "runtime_start" => runtime::<false>, LOOP | DISPATCH;
                    "ordered_start" => any::<true>, LOOP | DISPATCH;
                    "ordered_static_start" => of_kind::<STATIC, true>, LOOP | DISPATCH;
                    "ordered_dynamic_start" => of_kind::<DYNAMIC, true>, LOOP | DISPATCH;
                    "ordered_guided_start" => of_kind::<GUIDED, true>, LOOP | DISPATCH;
                    "ordered_runtime_start" => runtime::<true>, LOOP | DISPATCH;
                }
            }
        }
    };
}

starts!(signed(from: u64, to: u64, step: u64) = Bounds::signed(from, to, step));
starts!(unsigned(is_up: bool, from: u64, to: u64, step: u64) = Bounds::unsigned(is_up, from, to, step));

/// A nest with `doacross` dependences. The first thread runs it all in order, so none has to be waited for.
#[allow(clippy::too_many_arguments, reason = "they are libgomp's")]
unsafe extern "C" fn start_nest(
    _: u32,
    trips: &u64,
    _: u64,
    _: u64,
    first: &mut u64,
    end: &mut u64,
    reductions: *mut usize,
    memory: *mut usize,
) -> bool {
    let (bounds, extras) = (Bounds::unsigned(true, 0, *trips, 1), Extras { reductions, memory });
    // SAFETY: the compiler emits this call.
    unsafe { start(bounds, (STATIC, (*trips).max(1)), false, [Some(first), Some(end)], extras) }
}

unsafe extern "C" fn start_chunked_nest(
    loops: u32,
    trips: &u64,
    _: u64,
    first: &mut u64,
    end: &mut u64,
) -> bool {
    // SAFETY: the compiler emits this call.
    unsafe { start_nest(loops, trips, 0, 0, first, end, null_mut(), null_mut()) }
}

unsafe extern "C" fn start_runtime_nest(
    loops: u32,
    trips: &u64,
    first: &mut u64,
    end: &mut u64,
) -> bool {
    // SAFETY: the compiler emits this call.
    unsafe { start_chunked_nest(loops, trips, 0, first, end) }
}

/// A parallel region that is only one loop. For `runtime`, the last argument is no chunk, and is not used.
unsafe extern "C" fn parallel_loop<const KIND: u64>(
    body: Body,
    data: usize,
    threads: u32,
    from: u64,
    to: u64,
    step: u64,
    chunk: u64,
) {
    parallel_with(threads, &|thread| {
        begin(thread, Bounds::signed(from, to, step), (KIND, chunk), false);
        // SAFETY: the compiler passes a region and its data.
        unsafe { body(std::ptr::with_exposed_provenance_mut::<c_void>(data)) }
    });
}

/// The number of the thread's next section, from one. Zero if there is none.
extern "C" fn next_section() -> u32 {
    let thread = Thread::current();
    let take = || thread.rare().borrow_mut().gomp.chunk.next();
    take().or_else(|| next(&mut 0, &mut 0).then(take)?).map_or(0, |it| it as u32 + 1)
}

unsafe extern "C" fn start_sections_with(
    count: u32,
    reductions: *mut usize,
    memory: *mut usize,
) -> u32 {
    // SAFETY: the compiler emits this call.
    unsafe { Extras { reductions, memory }.begin(Thread::current()) };
    start_sections(count)
}

extern "C" fn start_sections(count: u32) -> u32 {
    begin(Thread::current(), Bounds::signed(0, count.into(), 1), (DYNAMIC, 1), false);
    next_section()
}

unsafe extern "C" fn parallel_sections(body: Body, data: usize, threads: u32, count: u32) {
    // SAFETY: the compiler emits this call.
    unsafe { parallel_loop::<DYNAMIC>(body, data, threads, 0, count.into(), 1, 1) }
}

extern "C" fn ordered() {
    dispatch::ordered(null(), 0);
}

/// `name` is without its `GOMP_`.
pub(super) fn find(name: &str) -> Option<(usize, Calls)> {
    // Every schedule here is monotonic.
    let name = &*name.replace("maybe_", "").replace("nonmonotonic_", "");
    let found = match name.strip_prefix("loop_") {
        Some(rest) if rest.ends_with("_next") => return table! { ""; "" => next; },
        Some(rest) => rest.strip_prefix("ull_").map_or_else(|| signed::find(rest), unsigned::find),
        None => None,
    };
    found.or_else(|| {
        table! { &*name.replace("_ull", "");
            "loop_doacross_start" => start_nest, LOOP | DISPATCH;
            "loop_doacross_static_start" | "loop_doacross_dynamic_start" | "loop_doacross_guided_start"
                => start_chunked_nest, LOOP | DISPATCH;
            "loop_doacross_runtime_start" => start_runtime_nest, LOOP | DISPATCH;
            "parallel_loop_static" => parallel_loop::<STATIC>;
            "parallel_loop_dynamic" => parallel_loop::<DYNAMIC>;
            "parallel_loop_guided" => parallel_loop::<GUIDED>;
            "parallel_loop_runtime" => parallel_loop::<RUNTIME>;
            "parallel_sections" => parallel_sections;
            "sections_start" => start_sections, LOOP | DISPATCH;
            "sections2_start" => start_sections_with, LOOP | DISPATCH;
            "sections_next" => next_section;
            "ordered_start" => ordered;
            "loop_end" | "sections_end" => barrier::barrier, BARRIER;
            "loop_end_cancel" | "sections_end_cancel" => barrier::cancel_barrier, BARRIER;
            "loop_end_nowait" | "sections_end_nowait" | "ordered_end" | "doacross_post" | "doacross_wait" => routines::zero;
        }
    })
}
