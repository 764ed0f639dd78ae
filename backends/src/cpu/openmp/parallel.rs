//! The `parallel` construct, and how many threads and cores its team gets.

use std::arch::naked_asm;
use std::ops::Range;

use smallvec::SmallVec;

use super::settings::Icvs;
use super::survey::Calls;
use super::thread::{Chunks, Request, Team, Thread};
use super::{Location, monitoring};
use crate::cpu::monitor::Synchronization;
use crate::cpu::scheduler::{Context, Group, Members};

/// A region's function, and the words that each of its threads calls it with.
#[derive(Clone, Copy)]
pub(super) struct Outlined<'a> {
    pub entry: usize,
    pub words: &'a [u64],
}

/// Room for the arguments of most regions.
pub(super) type Words = SmallVec<[u64; 24]>;

/// What a region's first two arguments point to: libomp's numbers for a thread, which this runtime
/// does not use.
static THREAD_NUMBER: i32 = 0;

impl Outlined<'_> {
    /// # Safety
    /// The function is sound to call with its words.
    #[inline]
    pub unsafe fn call(self, context: &Context) {
        // SAFETY: the function is sound to call with these words.
        unsafe { context.call(self.entry, self.words) }
    }
}

impl Chunks {
    /// Whether a region with these arguments is that of a `distribute parallel for`, to which clang
    /// first passes the bounds of the team's chunk.
    #[inline]
    fn are_passed_in(self, words: &[u64]) -> bool {
        let (&[_, _, first, last, ..], 1..) = (words, self.len) else { return false };
        let is_start = first == self.first
            || first > self.first && (first - self.first).is_multiple_of(self.stride);
        is_start && last == self.last.min(first.saturating_add(self.len - 1))
    }
}

impl Thread<'_> {
    /// The cores that a team of this thread's may use. A monitored one only has threads for them.
    #[inline]
    fn cores(&self) -> u32 {
        match (self.team.cores, self.team.size) {
            (cores, 1) if self.team.monitor.is_some() => cores.max(monitoring::THREADS),
            (cores, 1) => cores,
            (cores, size) => (cores / size).max(1),
        }
    }

    /// The most threads that a region can have, if its clause asks for `asked` or is absent (zero).
    #[inline]
    pub(super) fn most_threads(&self, icvs: &Icvs, asked: u32) -> u32 {
        let wanted = match (asked, icvs.threads) {
            (0, 0) => self.cores(),
            (0, threads) => threads.into(),
            _ => asked,
        };
        wanted.min(icvs.limit())
    }

    /// The threads and the cores for a region.
    #[inline]
    fn shape(&self, icvs: &Icvs, asked: u32, calls: Calls, words: &[u64]) -> (u32, u32) {
        let (team, cores) = (self.team, self.cores());
        // flang's loops do not say which iteration an `ordered` region is in.
        let is_serial = calls.contains(Calls::ORDERED) && !calls.contains(Calls::DISPATCH);
        if team.active_level >= icvs.max_active_levels.into()
            || is_serial && calls.contains(Calls::LOOP)
        {
            return (1, cores);
        }
        let mut size = self.most_threads(icvs, asked);
        if team.active_level > 0 {
            let enclosing = std::iter::successors(Some(team), |it| Some(it.parent?.0));
            size = size.min(enclosing.fold(icvs.limit(), |left, it| left / it.size).max(1));
        }
        // Code around a loop runs once for each thread, so a number that the program has named binds.
        let is_free = asked == 0 && !icvs.has_set_threads
            || calls.contains(Calls::COMPOSITE)
            || self.chunks.get().are_passed_in(words);
        if is_free
            && calls.contains(Calls::LOOP)
            && !calls.intersects(Calls::IDENTITY | Calls::TEAM_SIZE)
        {
            return (size.min(cores), cores);
        }
        // A team in the style of a GPU's does little between barriers, which are cheapest on one core.
        let is_block = size > cores && asked == 0 && icvs.thread_limit > 0;
        (size, if is_block && calls.contains(Calls::BARRIER) { 1 } else { cores })
    }

    /// The variables that the threads of a new team start with.
    #[inline]
    fn inherit(&self) -> Icvs {
        #[cold]
        fn with_threads(icvs: Icvs, threads: u16) -> Icvs {
            Icvs { threads, has_set_threads: false, ..icvs }
        }
        match self.team.run.settings.threads_at(self.team.level + 1) {
            Some(threads) => with_threads(self.icvs(), threads),
            None => self.icvs(),
        }
    }

    /// Runs a parallel region.
    ///
    /// # Safety
    /// The function is sound to call with those words.
    #[inline]
    pub(super) unsafe fn fork(&self, body: Outlined<'_>) {
        let (run, asked) = (self.team.run, self.request.take().threads);
        let (function, reach) = run.survey.function(body.entry);
        let (size, cores) = self.shape(&self.task.borrow().icvs, asked, reach.all, body.words);
        let cores = if self.team.monitor.is_some() { 1 } else { cores };
        let (team, icvs) = (Team::forked_by(self, size, cores, reach.all), self.inherit());
        if size == 1 {
            // SAFETY: the function is sound to call with these words.
            return Thread::new(&team, 0, icvs, self.context)
                .run(|_| unsafe { body.call(self.context) });
        }
        let body = &|threads: Range<u64>, context: &'static Context| {
            // SAFETY: the function is sound to call with these words.
            Thread::new(&team, threads.start as u32, icvs, context)
                .run(|_| unsafe { body.call(context) });
        };
        let (count, cores, history) = (size.into(), cores as usize, &function.history);
        let group =
            Group { members: Members::Threads, count, cores, history, size: run.trips, body };
        self.note_meeting_of(&team);
        run.launch.run(&group, self.context);
        self.note_meeting_of(&team);
    }

    /// Tells any monitor that all the threads of a team with several are in step.
    #[inline]
    pub(super) fn note_meeting_of(&self, team: &Team<'_>) {
        if team.active_level == 1 {
            self.tell_monitor(Synchronization::Team);
        }
    }
}

/// Defines a function such as `__kmpc_fork_call(location, count, entry, ...)`, which passes its
/// region to `$fork`.
///
/// Three of the region's arguments come in registers, and the rest on the stack. The return address
/// is moved out of the way, so that all of them lie in one array and none is copied.
macro_rules! variadic_fork {
    ($name:ident => |$thread:ident, $body:ident| $fork:expr) => {
        #[unsafe(naked)]
        pub(super) unsafe extern "C" fn $name() {
            unsafe extern "C" fn fork(words: *const u64, count: i32, entry: usize) {
                let $thread = Thread::current();
                // SAFETY: the compiler has passed that many arguments, for that function. A call takes
                // at least six words, and the sixth is in the caller's frame.
                unsafe {
                    let words = std::slice::from_raw_parts(words, (2 + count as usize).max(6));
                    let $body = Outlined { entry, words };
                    $fork;
                }
                $thread.stop_if_failed();
            }
            naked_asm!(
                ".cfi_startproc",
                "mov rax, [rsp]",
                "sub rsp, 40",
                ".cfi_def_cfa_offset 48",
                "mov [rsp], rax",
                ".cfi_offset rip, -48",
                "lea rax, [rip + {number}]",
                "mov [rsp + 8], rax",
                "mov [rsp + 16], rax",
                "mov [rsp + 24], rcx",
                "mov [rsp + 32], r8",
                "mov [rsp + 40], r9",
                "lea rdi, [rsp + 8]",
                "call {fork}",
                "mov rax, [rsp]",
                "mov [rsp + 40], rax",
                ".cfi_offset rip, -8",
                "add rsp, 40",
                ".cfi_def_cfa_offset 8",
                "ret",
                ".cfi_endproc",
                number = sym THREAD_NUMBER,
                fork = sym fork,
            )
        }
    };
}

variadic_fork!(fork_call => |thread, body| thread.fork(body));
variadic_fork!(fork_teams => |thread, body| thread.fork_teams(body, false));

/// # Safety
/// `entry` is a region of the compiler's, and takes `args`.
pub(super) unsafe fn fork_with(entry: usize, args: &[u64], threads: i32) {
    let thread = Thread::current();
    if threads > 0 {
        thread.request.set(Request { teams: 0, threads: threads as u32 });
    }
    {
        let number = (&raw const THREAD_NUMBER).expose_provenance() as u64;
        let mut words = Words::from_slice(&[number, number]);
        words.extend_from_slice(args);
        words.resize(words.len().max(6), 0);
        // SAFETY: `entry` is a region of the compiler's, which takes these arguments.
        unsafe { thread.fork(Outlined { entry, words: &words }) };
    }
    thread.stop_if_failed();
}

pub(super) unsafe extern "C" fn fork_call_if(
    _: Location,
    _: i32,
    entry: usize,
    condition: i32,
    arg: u64,
) {
    // SAFETY: the compiler emits this call.
    unsafe { fork_with(entry, &[arg], (condition == 0).into()) }
}

pub(super) extern "C" fn push_num_threads(_: Location, _: i32, threads: i32) {
    Thread::current().request.set(Request { teams: 0, threads: threads.max(0) as u32 });
}

/// The team of a region whose `if` clause is false. The compiler calls its function itself.
#[repr(C)]
struct Serialized<'a> {
    /// First, so that its address is the whole's. It is also dropped before its team.
    thread: Thread<'a>,
    team: Box<Team<'a>>,
    outer: *const (),
}

pub(super) extern "C" fn serialized_parallel(_: Location, _: i32) {
    let outer = Thread::current();
    outer.request.take();
    let team = Box::new(Team::forked_by(outer, 1, outer.cores(), Calls::all()));
    let boxed = &raw const *team;
    // SAFETY: the team stays in its box, which is kept beside the thread.
    let thread = Thread::new(unsafe { &*boxed }, 0, outer.inherit(), outer.context);
    let client = &outer.context.client;
    client.set(Box::into_raw(Box::new(Serialized { thread, team, outer: client.get() })).cast());
}

pub(super) unsafe extern "C" fn end_serialized_parallel(_: Location, _: i32) {
    let thread = Thread::current();
    thread.leave_region();
    let client = &thread.context.client;
    // SAFETY: the compiler pairs this call with `serialized_parallel`, which made the box.
    client.set(unsafe { Box::from_raw(client.get().cast::<Serialized<'_>>().cast_mut()) }.outer);
}
