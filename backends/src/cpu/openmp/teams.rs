//! The `teams` construct.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::Location;
use super::parallel::Outlined;
use super::protocols::Turn;
use super::settings::{Icvs, thread_count};
use super::survey::Calls;
use super::thread::{League, Request, Run, Team, Thread};
use crate::cpu::scheduler::{Context, Group, Members, Status};

/// The teams for each core, if the program names no number. More even out iterations of unequal
/// cost, and each adds to the cost of a short kernel. So their number grows with the loop.
const TEAMS_PER_CORE: Range<u64> = 2..16;
const TRIPS_PER_TEAM: u64 = 1024;

fn usual_teams(trips: u64, cores: u64) -> u64 {
    let Range { start, end } = TEAMS_PER_CORE;
    match (trips, cores) {
        (0, _) | (_, 1) => cores,
        _ => trips.min(cores * (trips / (cores * TRIPS_PER_TEAM)).clamp(start, end)),
    }
}

impl Run<'_> {
    /// The variables of each team's initial thread. `limit` is that of a clause, or zero.
    fn team_icvs(&self, outer: Icvs, limit: u32) -> Icvs {
        match thread_count(self.settings.teams_thread_limit.load(Relaxed)) {
            _ if limit > 0 => outer.limited_to(limit),
            0 => outer,
            limit if outer.thread_limit > 0 => {
                Icvs { thread_limit: outer.thread_limit.min(limit), ..outer }
            }
            limit if outer.threads > 0 => Icvs { thread_limit: limit, ..outer },
            limit => outer.limited_to(limit.into()),
        }
    }
}

impl Thread<'_> {
    /// Runs `body` once for each team of a league.
    ///
    /// # Safety
    /// The function is sound to call with those words.
    pub(super) unsafe fn fork_teams(&self, body: Outlined<'_>, reduces_in_threads: bool) {
        let reach = self.team.run.survey.function(body.entry).1;
        let calls = if reduces_in_threads { reach.all } else { reach.own };
        // SAFETY: the caller's contract.
        self.fork_league(calls, reduces_in_threads, |thread| unsafe { body.call(thread.context) });
    }

    /// Calls `body` on the initial thread of each team. `calls` are those that it makes for its team.
    #[inline]
    pub(super) fn fork_league(
        &self,
        calls: Calls,
        reduces_in_threads: bool,
        body: impl Fn(&Thread<'_>) + Sync,
    ) {
        let (run, request, cores) = (self.team.run, self.request.take(), self.team.cores);
        let count = match (request.teams, run.settings.teams.load(Relaxed)) {
            (0, 0) => usual_teams(run.trips, cores.into()) as u32,
            (0, count) | (count, _) => count,
        };
        let turn = (count > 1 && calls.contains(Calls::REDUCE)).then(Turn::default);
        let members = if turn.is_some() { Members::OrderedTeams } else { Members::Teams };
        let league = League { count, turn, reduces_in_threads };
        let icvs = run.team_icvs(self.icvs(), request.threads);
        let cores_each = cores.div_ceil(count) as usize;

        let body = &|teams: Range<u64>, context: &'static Context| {
            let team = Team::initial(run, &league, teams.start as u32, cores_each);
            Thread::new(&team, 0, icvs, context).run(&body);
            if let Some(turn) = &league.turn {
                let has_turn = || turn.has_come(teams.start) || run.launch.has_failed();
                context.wait(Status::Queued, has_turn);
                turn.pass(teams.start);
            }
        };
        let (count, history) = (u64::from(count), run.history);
        let size = if run.trips > 0 { run.trips } else { count };
        let group = Group { members, count, cores: cores as usize, history, size, body };
        run.launch.run(&group, self.context);
    }
}

/// # Safety
/// `body` is a region of the compiler's, with its arguments.
pub(super) unsafe fn fork_teams(body: Outlined<'_>) {
    // SAFETY: the caller's contract.
    unsafe { Thread::current().fork_teams(body, false) }
}

pub(super) extern "C" fn push_num_teams(_: Location, _: i32, teams: i32, threads: i32) {
    let (teams, threads) = (teams.max(0) as u32, threads.max(0) as u32);
    Thread::current().request.set(Request { teams, threads });
}

pub(super) extern "C" fn push_num_teams_51(at: Location, id: i32, _: i32, most: i32, threads: i32) {
    push_num_teams(at, id, most, threads);
}

/// For a `target` construct inside a kernel, which runs where it is.
pub(super) extern "C" fn set_thread_limit(_: Location, _: i32, limit: i32) {
    let icvs = &mut Thread::current().task.borrow_mut().icvs;
    *icvs = icvs.limited_to(limit.max(0) as u32);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_league_grows_with_the_loop_and_leaves_no_team_idle() {
        let teams = [0, 1, 3, 1024, 1 << 15, 1 << 30].map(|trips| usual_teams(trips, 4));
        assert_eq!(teams, [4, 1, 3, 8, 32, 64]);
    }
}
