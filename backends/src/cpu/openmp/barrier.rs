//! Barriers, the constructs that choose one thread, and cancellation.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use davit_common::{printable, say};

use super::Location;
use super::protocols::Count;
use super::survey::Calls;
use super::thread::Thread;
use crate::cpu::monitor::Synchronization;
use crate::cpu::scheduler::Status;
use crate::lock;

/// What `cancel` names. The kinds between these are loops and sections.
const PARALLEL: i32 = 1;
const TASKGROUP: i32 = 4;

impl Thread<'_> {
    /// Fails if some threads wait for others that have left the region. A cancelled one lets them.
    #[inline]
    fn check(&self, count: Count) {
        if count.arrived() > 0 && count.left() > 0 && !self.team.is_cancelled.load(Relaxed) {
            self.fail(format_args!(
                "a barrier can never complete: of {} threads, {} had reached it and {} had left the \
                 parallel region. All the threads of a team must come to the same barriers",
                self.team.size,
                count.arrived(),
                count.left()
            ));
        }
    }

    /// Ends the barrier that this thread has completed.
    fn release(&self, count: Count) {
        self.finish_team_s_tasks();
        self.team.turn.reset();
        self.team.is_loop_cancelled.store(false, Relaxed);
        self.note_meeting_of(self.team);
        self.team.barrier.release(count);
    }

    #[inline]
    pub(super) fn barrier(&self) {
        let team = self.team;
        self.reductions.set(0);
        if team.size == 1 {
            self.finish_team_s_tasks();
            return team.is_loop_cancelled.store(false, Relaxed);
        }
        let count = team.barrier.arrive();
        self.check(count);
        if count.is_complete(team.size) {
            self.release(count);
            // The threads of a core then go on in their order, as their data usually lies.
            if !team.is_spread() {
                self.context.pause(Status::Progress);
            }
            return;
        }
        let holder = (self.locks.get() > 0).then(|| (self.owner_number(), count.generation()));
        if let Some(holder) = holder {
            lock(&team.rare().holders).push(holder);
        }
        self.run_any_tasks_until(|| team.barrier.is_over(count));
        if let Some(holder) = &holder {
            lock(&team.rare().holders).retain(|other| other != holder);
        }
    }

    /// The end of an implicit task. It waits only if there may be explicit tasks to run.
    pub(super) fn leave_region(&self) {
        let team = self.team;
        self.stop_if_failed();
        if team.size > 1 {
            let count = team.barrier.leave();
            self.check(count);
            if count.is_complete(team.size) {
                self.release(count);
            }
            if team.is_spread() && team.calls.contains(Calls::TASKS) {
                self.run_any_tasks_until(|| team.barrier.count().left() == team.size);
            }
        }
        self.finish_team_s_tasks();
    }

    /// Whether the construct of this kind that the thread is in has been cancelled.
    fn is_cancelled(&self, kind: i32) -> bool {
        match kind {
            PARALLEL => self.team.is_cancelled.load(Relaxed),
            TASKGROUP => self.task.borrow().group.as_ref().is_some_and(|it| it.is_cancelled()),
            _ => self.team.is_loop_cancelled.load(Relaxed),
        }
    }
}

pub(super) extern "C" fn barrier(_: Location, _: i32) {
    Thread::current().barrier();
}

pub(super) extern "C" fn cancel_barrier(_: Location, _: i32) -> i32 {
    let thread = Thread::current();
    thread.barrier();
    thread.is_cancelled(PARALLEL).into()
}

pub(super) extern "C" fn cancel(_: Location, _: i32, kind: i32) -> i32 {
    let thread = Thread::current();
    if !thread.team.run.settings.cancels {
        return 0;
    }
    match kind {
        PARALLEL => thread.team.is_cancelled.store(true, Relaxed),
        TASKGROUP => thread.task.borrow().group.iter().for_each(|group| group.cancel()),
        _ => thread.team.is_loop_cancelled.store(true, Relaxed),
    }
    1
}

pub(super) extern "C" fn cancellation_point(_: Location, _: i32, kind: i32) -> i32 {
    let thread = Thread::current();
    if thread.team.run.settings.cancels {
        thread.note_poll();
    }
    thread.is_cancelled(kind).into()
}

impl Thread<'_> {
    /// A call that a spin makes again and again. Now and then the thread's neighbours get to run.
    pub(super) fn note_poll(&self) {
        self.flushes.set(self.flushes.get().wrapping_add(1));
        if self.flushes.get() == 0 {
            self.context.poll();
            self.stop_if_failed();
        }
    }
}

pub(super) extern "C" fn flush(_: Location) {
    fence(SeqCst);
    let thread = Thread::current();
    thread.tell_monitor(Synchronization::Fence);
    thread.note_poll();
}

pub(super) extern "C" fn master(_: Location, _: i32) -> i32 {
    (Thread::current().number == 0).into()
}

pub(super) extern "C" fn masked(_: Location, _: i32, filter: i32) -> i32 {
    (Thread::current().number as i32 == filter).into()
}

/// The first thread to come takes it, unless which one does could change a reduction's order.
pub(super) extern "C" fn single(_: Location, _: i32) -> i32 {
    let thread = Thread::current();
    if thread.team.size == 1 || thread.team.calls.contains(Calls::REDUCE) {
        return (thread.number == 0).into();
    }
    let met = thread.singles.replace(thread.singles.get() + 1);
    thread.team.singles.compare_exchange(met, met + 1, Relaxed, Relaxed).is_ok().into()
}

pub(super) unsafe extern "C" fn copy_private(
    _: Location,
    _: i32,
    _: usize,
    own: *mut c_void,
    copy: unsafe extern "C" fn(*mut c_void, *mut c_void),
    is_source: i32,
) {
    let thread = Thread::current();
    if is_source != 0 {
        thread.team.rare().broadcast.store(own.expose_provenance(), Relaxed);
    }
    thread.barrier();
    if is_source == 0 {
        let source =
            std::ptr::with_exposed_provenance_mut(thread.team.rare().broadcast.load(Relaxed));
        // SAFETY: the source waits at the next barrier, and the function is the compiler's for both.
        unsafe { copy(own, source) };
    }
    thread.barrier();
}

/// The `error` directive.
pub(super) unsafe extern "C" fn error(_: Location, severity: i32, message: *const c_char) {
    const WARNING: i32 = 1;
    // SAFETY: the compiler passes null or a terminated string.
    let message =
        (!message.is_null()).then(|| unsafe { CStr::from_ptr(message) }.to_string_lossy());
    let (thread, message) = (Thread::current(), printable(&message.unwrap_or("no message".into())));
    if severity != WARNING {
        thread.fail(format_args!("it reached an error directive: {message}"));
    }
    say(format_args!("warning: {}: {message}", davit_common::kernel_title(thread.team.run.symbol)));
}
