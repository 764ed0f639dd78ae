//! The `omp_*` routines that ask about a thread, or set its control variables.

use std::sync::atomic::Ordering::Relaxed;

use super::settings::{Icvs, MAX_ACTIVE_LEVELS};
use super::thread::Thread;
use crate::cpu::TeamSetting;

/// Defines functions that compute their result from the calling thread.
macro_rules! routines {
    ($($(#[$attribute:meta])* $name:ident($thread:pat $(, $arg:ident: $type:ty)*) $(-> $result:ty)? = $body:expr;)*) => {$(
        $(#[$attribute])*
        pub(super) extern "C" fn $name($($arg: $type),*) $(-> $result)? {
            let $thread = Thread::current();
            $body
        }
    )*};
}

impl Thread<'_> {
    /// The number of this thread's ancestor at a level of nesting, and the size of that one's team.
    fn at_level(&self, level: i32) -> Option<(u32, u32)> {
        let mut line =
            std::iter::successors(Some((self.team, self.number)), |(team, _)| team.parent);
        line.find(|(team, _)| team.level as i32 == level).map(|(team, number)| (number, team.size))
    }

    fn change(&self, change: impl FnOnce(&mut Icvs)) {
        change(&mut self.task.borrow_mut().icvs);
    }
}

routines! {
    // A spin may spend nearly all its time in one of these. They only read, so it can be preempted there.
    #[unsafe(link_section = "davit_preemptible")]
    thread_number(thread) -> i32 = thread.number as i32;
    #[unsafe(link_section = "davit_preemptible")]
    thread_count(thread) -> i32 = thread.team.size as i32;
    #[unsafe(link_section = "davit_preemptible")]
    team_number(thread) -> i32 = thread.team.league_number as i32;
    #[unsafe(link_section = "davit_preemptible")]
    team_count(thread) -> i32 = thread.team.league.count as i32;
    level(thread) -> i32 = thread.team.level as i32;
    active_level(thread) -> i32 = thread.team.active_level as i32;
    in_parallel(thread) -> i32 = (thread.team.active_level > 0).into();
    ancestor(thread, level: i32) -> i32 = thread.at_level(level).map_or(-1, |it| it.0 as i32);
    team_size(thread, level: i32) -> i32 = thread.at_level(level).map_or(-1, |it| it.1 as i32);
    in_final(thread) -> i32 = thread.task.borrow().is_final().into();
    in_explicit_task(thread) -> i32 = thread.task.borrow().is_explicit().into();
    processors(thread) -> i32 = thread.team.run.settings.cores as i32;
    cancellation(thread) -> i32 = thread.team.run.settings.cancels.into();
    max_task_priority(thread) -> i32 = thread.team.run.settings.max_task_priority as i32;
    thread_limit(thread) -> i32 = thread.icvs().limit() as i32;

    max_threads(thread) -> i32 = thread.most_threads(&thread.icvs(), 0) as i32;
    set_threads(thread, count: i32) = thread.change(|it| it.change(TeamSetting::Threads(count)));
    dynamic(thread) -> i32 = thread.icvs().is_dynamic.into();
    set_dynamic(thread, yes: i32) = thread.change(|it| it.change(TeamSetting::Dynamic(yes != 0)));
    nested(thread) -> i32 = (thread.icvs().max_active_levels > 1).into();
    set_nested(thread, yes: i32) = thread.change(|it| it.change(TeamSetting::Nested(yes != 0)));
    max_active_levels(thread) -> i32 = thread.icvs().max_active_levels.into();
    set_max_active_levels(thread, levels: i32) = if levels >= 0 {
        thread.change(|it| it.max_active_levels = levels.try_into().unwrap_or(MAX_ACTIVE_LEVELS));
    };
    schedule(thread, kind: &mut u32, chunk: &mut i32) = (*kind, *chunk) = thread.icvs().schedule;
    set_schedule(thread, kind: u32, chunk: i32) =
        thread.change(|it| it.change(TeamSetting::Schedule(kind, chunk)));
    default_device(thread) -> i32 = thread.icvs().default_device;
    set_default_device(thread, number: i32) = thread.change(|it| it.default_device = number);
    default_allocator(thread) -> usize = thread.icvs().allocator;
    set_default_allocator(thread, handle: usize) = thread.change(|it| it.allocator = handle.max(1));

    max_teams(thread) -> i32 = thread.team.run.settings.teams.load(Relaxed) as i32;
    set_teams(thread, count: i32) = thread.team.run.settings.teams.store(count.max(0) as u32, Relaxed);
    teams_thread_limit(thread) -> i32 = thread.team.run.settings.teams_thread_limit.load(Relaxed) as i32;
    set_teams_thread_limit(thread, limit: i32) =
        thread.team.run.settings.teams_thread_limit.store(limit.max(0) as u32, Relaxed);
}

/// For what has no effect here, and for whatever a device has none of.
pub(super) extern "C" fn zero() -> usize {
    0
}

/// The place of a thread that is bound to none.
pub(super) extern "C" fn no_place() -> i32 {
    -1
}

pub(super) extern "C" fn supported_active_levels() -> i32 {
    MAX_ACTIVE_LEVELS.into()
}

/// The forms that Fortran calls without `omp_lib`, with arguments by reference.
pub(super) mod by_reference {
    macro_rules! forward {
        ($($name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
            pub extern "C" fn $name($($arg: &$type),*) $(-> $result)? {
                super::$name($(*$arg),*)
            }
        )*};
    }

    forward! {
        ancestor(level: i32) -> i32;
        team_size(level: i32) -> i32;
        set_threads(count: i32);
        set_dynamic(yes: i32);
        set_nested(yes: i32);
        set_max_active_levels(levels: i32);
        set_schedule(kind: u32, chunk: i32);
        set_default_device(number: i32);
        set_teams(count: i32);
        set_teams_thread_limit(limit: i32);
    }
}
