//! The `teams` construct.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::Location;
use super::monitoring::{self, Monitor};
use super::parallel::Outlined;
use super::protocols::Turn;
use super::settings::{Icvs, thread_count};
use super::survey::{Calls, Reach};
use super::thread::{League, Request, Run, Team, Thread};
use crate::cpu::monitor::{Synchronization, TeamKind};
use crate::cpu::scheduler::{Context, Group, Members, Status};

/// The teams for each core, if the program names no number. More even out iterations of unequal
/// cost, and each adds to the cost of a short kernel. So their number grows with the loop.
const TEAMS_PER_CORE: Range<u64> = 2..16;
const TRIPS_PER_TEAM: u64 = 8192;
/// The same for teams that reduce. They take turns, each of which is a cache miss on every core.
const REDUCING_TEAMS_PER_CORE: Range<u64> = 1..16;
const TRIPS_PER_REDUCING_TEAM: u64 = 65536;

/// The size of a league. `asked` is zero if the program names none, and `trips` unless the region is
/// only a `distribute` loop. A kernel `observes` the league if it can ask for a team's number.
fn team_count(asked: u32, trips: u64, cores: u32, observes: bool, reduces: bool) -> u32 {
    let (Range { start, end }, per_team) = match reduces {
        true => (REDUCING_TEAMS_PER_CORE, TRIPS_PER_REDUCING_TEAM),
        false => (TEAMS_PER_CORE, TRIPS_PER_TEAM),
    };
    let cores = u64::from(cores);
    let usual = match trips {
        _ if trips == 0 || cores == 1 => cores,
        // Such a kernel is likely to have been written for a GPU's many teams.
        _ if observes => trips.min(cores * end),
        _ => trips.min(cores * (trips / (cores * per_team)).clamp(start, end)),
    } as u32;
    match asked {
        0 => usual,
        // Nothing could tell the teams apart, so neighbours run as one.
        _ if trips > 0 && !observes => asked.min(usual),
        _ => asked,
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
        // SAFETY: the function is sound to call with these words.
        self.fork_league(reach, reduces_in_threads, |thread| unsafe { body.call(thread.context) });
    }

    /// Calls `body` on the initial thread of each team.
    #[inline]
    pub(super) fn fork_league(
        &self,
        reach: Reach,
        reduces_in_threads: bool,
        body: impl Fn(&Thread<'_>) + Sync,
    ) {
        let (run, request, cores) = (self.team.run, self.request.take(), self.team.cores);
        let asked =
            if request.teams > 0 { request.teams } else { run.settings.teams.load(Relaxed) };
        let reduces =
            if reduces_in_threads { reach.all } else { reach.own }.contains(Calls::REDUCE);
        let mut count =
            team_count(asked, run.trips, cores, reach.all.contains(Calls::LEAGUE), reduces);
        if run.launch.monitor.is_some() {
            let limits = [asked.into(), run.trips].into_iter().filter(|&it| it > 0);
            count = count.max(limits.fold(monitoring::TEAMS.into(), u64::min) as u32);
        }
        let turn = (count > 1 && reduces).then(Turn::default);
        let members = if turn.is_some() { Members::OrderedTeams } else { Members::Teams };
        let league = League { count, turn, reduces_in_threads, is_forked: true };
        let icvs = run.team_icvs(self.icvs(), request.threads);
        let cores_each = cores.div_ceil(count) as usize;

        let body = &|teams: Range<u64>, context: &'static Context| {
            let number = teams.start as u32;
            let monitor = run.launch.monitor.map(|it| Monitor::new(it, TeamKind::League(number)));
            let team = Team::initial(run, &league, number, cores_each, monitor.as_ref());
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
        self.tell_monitor(Synchronization::Launch);
        run.launch.run(&group, self.context);
        self.tell_monitor(Synchronization::Launch);
    }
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
        let teams =
            [0, 1, 3, 1024, 1 << 18, 1 << 30].map(|trips| team_count(0, trips, 4, false, false));
        assert_eq!(teams, [4, 1, 3, 8, 32, 64]);
        let reducing = [1024, 1 << 20, 1 << 30].map(|trips| team_count(0, trips, 4, false, true));
        assert_eq!(reducing, [4, 16, 64]);
    }

    #[test]
    fn a_number_of_teams_holds_wherever_a_kernel_could_tell() {
        assert_eq!(
            [team_count(500, 1024, 4, true, false), team_count(500, 0, 4, false, false)],
            [500; 2]
        );
        assert_eq!(
            [team_count(500, 1024, 4, false, false), team_count(3, 1024, 4, false, false)],
            [8, 3]
        );
    }
}
