//! Reductions. Each thread adds its part to the result itself, when its turn comes: the threads of a
//! team in the order of their numbers, and so the teams of a league.

use std::sync::atomic::Ordering::Relaxed;

use super::Location;
use super::protocols::Lock;
use super::thread::Thread;
use crate::cpu::monitor::Synchronization;
use crate::cpu::scheduler::Status;

/// What tells the compiled code to add its part and then end the reduction, or to do neither.
const COMBINE: i32 = 1;
const SKIP: i32 = 0;

impl Thread<'_> {
    /// Whether other teams add to the same result.
    fn reduces_for_league(&self) -> bool {
        let league = self.team.league;
        league.count > 1 && self.team.level == u32::from(league.reduces_in_threads)
    }

    fn ticket(&self) -> u64 {
        self.reductions.get() * u64::from(self.team.size) + u64::from(self.number)
    }
}

pub(super) extern "C" fn begin(
    _: Location,
    _: i32,
    _count: i32,
    _size: usize,
    _parts: usize,
    _combine: usize,
    lock: &Lock,
) -> i32 {
    let thread = Thread::current();
    let team = thread.team;
    if team.size > 1 {
        // After a cancellation some threads never come, and the result is undefined.
        let is_off = || team.is_cancelled.load(Relaxed) || team.is_loop_cancelled.load(Relaxed);
        thread.wait(Status::Blocked, || team.turn.has_come(thread.ticket()) || is_off());
        if !team.turn.has_come(thread.ticket()) {
            return SKIP;
        }
    }
    if thread.reduces_for_league() {
        match &team.league.turn {
            // The team keeps its turn until it ends.
            Some(turn) => thread.wait(Status::Queued, || turn.has_come(team.league_number.into())),
            // The survey has not seen this call, so the other teams may never make one.
            None => thread.acquire(lock),
        }
    }
    thread.tell_monitor(Synchronization::Reducing(true));
    COMBINE
}

pub(super) extern "C" fn end(_: Location, _: i32, lock: &Lock) {
    let thread = Thread::current();
    thread.tell_monitor(Synchronization::Reducing(false));
    if thread.reduces_for_league() && thread.team.league.turn.is_none() {
        thread.release_lock(lock);
    }
    thread.team.turn.pass(thread.ticket());
    thread.reductions.set(thread.reductions.get() + 1);
}
