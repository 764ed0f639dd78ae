//! OpenMP's internal control variables (ICVs), which are the device's and the kernel's.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use davit_common::setting::{parse_count, parse_kib, parse_switch};
use davit_common::variables;

use crate::cpu::{TeamSetting, TeamSettings};
use crate::lock;

/// The most threads in a team.
pub(super) const MAX_THREADS: u32 = 4096;
pub(super) const MAX_ACTIVE_LEVELS: u8 = u8::MAX;
/// The kinds of `omp_sched_t`, in the order of their numbers from 1, and its one modifier.
const SCHEDULES: [&str; 4] = ["static", "dynamic", "guided", "auto"];
pub(super) const MONOTONIC: u32 = 1 << 31;
/// The predefined allocators, in the order of their handles from 1.
const ALLOCATORS: [&str; 8] =
    ["default", "large_cap", "const", "high_bw", "low_lat", "cgroup", "pteam", "thread"];

/// What the `OMP_*` variables say for one device. Zero stands for a count that is not set.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    /// For each level of nesting.
    threads: Vec<u32>,
    thread_limit: u32,
    teams: u32,
    teams_thread_limit: u32,
    is_dynamic: bool,
    is_nested: Option<bool>,
    max_active_levels: Option<u32>,
    schedule: Option<(u32, i32)>,
    cancels: bool,
    max_task_priority: u32,
    default_device: u32,
    allocator: Option<usize>,
}

/// The variables that each task has a copy of.
#[derive(Clone, Copy)]
pub(super) struct Icvs {
    pub allocator: usize,
    pub schedule: (u32, i32),
    pub default_device: i32,
    /// The threads of a region that names no number. Zero leaves that to the runtime.
    pub threads: u16,
    /// Zero if there is none.
    pub thread_limit: u16,
    /// Whether a routine has set `threads`, which then binds as a clause does.
    pub has_set_threads: bool,
    pub is_dynamic: bool,
    pub max_active_levels: u8,
}

/// The variables that a device has once.
pub struct Settings {
    pub(super) cores: usize,
    pub(super) teams: AtomicU32,
    pub(super) teams_thread_limit: AtomicU32,
    pub(super) cancels: bool,
    pub(super) max_task_priority: u32,
    pub(super) affinity_format: Mutex<Option<Vec<u8>>>,
    nested_threads: Vec<u32>,
    initial: Icvs,
    /// Those of Intel's `omp_*_target` routines. No two are of one kind.
    changes: Mutex<Vec<TeamSetting>>,
    /// Written under that mutex. A later kernel has been ordered after that.
    has_changes: AtomicBool,
}

fn parse_schedule(text: &str) -> Result<(u32, i32), String> {
    let text = text.to_ascii_lowercase();
    let (modifier, rest) = text.split_once(':').unwrap_or(("", &text));
    let (kind, chunk) = rest.split_once(',').unwrap_or((rest, "0"));
    let kind = SCHEDULES.iter().position(|&name| name == kind.trim());
    let kind =
        kind.ok_or("it must be static, dynamic, guided or auto, perhaps with a chunk size")?;
    let modifier = if modifier.trim() == "monotonic" { MONOTONIC } else { 0 };
    Ok(((kind as u32 + 1) | modifier, parse_count(chunk)?.min(i32::MAX as u32) as i32))
}

impl Environment {
    /// The bytes of stack that each of a device's threads is to have, if that is set.
    pub fn stack_size(device: usize) -> Option<usize> {
        [variables::KMP_STACKSIZE, variables::OMP_STACKSIZE]
            .into_iter()
            .find_map(|name| read(name, device, parse_kib))
    }

    /// Reads the other variables.
    pub fn read(device: usize) -> Self {
        let count = |name| read(name, device, parse_count);
        let switch = |name| read(name, device, parse_switch);
        let list = |text: &str| text.split(',').map(parse_count).collect();
        // Any other value describes an allocator for the host's memory.
        let allocator = |text: &str| {
            let is_named = |name| text.eq_ignore_ascii_case(&format!("omp_{name}_mem_alloc"));
            Ok(ALLOCATORS.into_iter().position(is_named).map(|index| index + 1))
        };
        Self {
            threads: read(variables::OMP_NUM_THREADS, device, list).unwrap_or_default(),
            thread_limit: count(variables::OMP_THREAD_LIMIT).unwrap_or(0),
            teams: count(variables::OMP_NUM_TEAMS).unwrap_or(0),
            teams_thread_limit: count(variables::OMP_TEAMS_THREAD_LIMIT).unwrap_or(0),
            is_dynamic: switch(variables::OMP_DYNAMIC).unwrap_or(false),
            is_nested: switch(variables::OMP_NESTED),
            max_active_levels: count(variables::OMP_MAX_ACTIVE_LEVELS),
            schedule: read(variables::OMP_SCHEDULE, device, parse_schedule),
            cancels: switch(variables::OMP_CANCELLATION).unwrap_or(false),
            max_task_priority: count(variables::OMP_MAX_TASK_PRIORITY).unwrap_or(0),
            default_device: read(variables::OMP_DEFAULT_DEVICE, device, |it| {
                Ok(it.parse().unwrap_or(0))
            })
            .unwrap_or(0),
            allocator: read(variables::OMP_ALLOCATOR, device, allocator).flatten(),
        }
    }
}

/// Tries `NAME_DEV_n`, `NAME_DEV`, `NAME` and `NAME_ALL`, in that order.
fn read<T>(
    variable: davit_common::setting::Variable,
    device: usize,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Option<T> {
    let with_suffix = |suffix| variable.read_with_suffix(suffix, &parse);
    [&format!("_DEV_{device}"), "_DEV", "", "_ALL"].into_iter().find_map(with_suffix)
}

/// A number of threads, as an ICV holds it.
pub(super) fn thread_count(count: u32) -> u16 {
    count.min(MAX_THREADS) as u16
}

impl Icvs {
    /// With the `thread_limit` of a construct, unless that is zero. As on a GPU, the limit is then
    /// also the size of a team that names none.
    #[inline]
    pub fn limited_to(self, limit: u32) -> Self {
        match thread_count(limit) {
            0 => self,
            limit if self.has_set_threads => Self { thread_limit: limit, ..self },
            limit => Self { thread_limit: limit, threads: limit, ..self },
        }
    }

    pub fn limit(&self) -> u32 {
        if self.thread_limit == 0 { MAX_THREADS } else { self.thread_limit.into() }
    }

    pub fn change(&mut self, change: TeamSetting) {
        match change {
            TeamSetting::Threads(count) => {
                (self.threads, self.has_set_threads) = (thread_count(count.max(1) as u32), true);
            }
            TeamSetting::Dynamic(yes) => self.is_dynamic = yes,
            TeamSetting::Nested(yes) => {
                self.max_active_levels = if yes { MAX_ACTIVE_LEVELS } else { 1 };
            }
            TeamSetting::Schedule(kind, chunk) => {
                let is_known = (1..=SCHEDULES.len() as u32).contains(&(kind & !MONOTONIC));
                // Dynamic and guided schedules have chunks of at least one.
                let least = matches!(kind & !MONOTONIC, 2 | 3).into();
                self.schedule = if is_known { (kind, chunk.max(least)) } else { (1, 0) };
            }
        }
    }
}

impl Settings {
    pub fn new(environment: Environment, cores: usize) -> Self {
        let is_nested = environment.is_nested.unwrap_or(environment.threads.len() > 1);
        let levels = environment.max_active_levels.unwrap_or(if is_nested { u32::MAX } else { 1 });
        let mut initial = Icvs {
            allocator: environment.allocator.unwrap_or(1),
            schedule: (1, 0),
            default_device: environment.default_device as i32,
            threads: environment.threads.first().copied().map_or(0, thread_count),
            thread_limit: thread_count(environment.thread_limit),
            has_set_threads: false,
            is_dynamic: environment.is_dynamic,
            max_active_levels: levels.min(MAX_ACTIVE_LEVELS.into()) as u8,
        };
        if let Some((kind, chunk)) = environment.schedule {
            initial.change(TeamSetting::Schedule(kind, chunk));
        }
        Self {
            cores,
            teams: environment.teams.into(),
            teams_thread_limit: environment.teams_thread_limit.into(),
            cancels: environment.cancels,
            max_task_priority: environment.max_task_priority,
            affinity_format: Mutex::default(),
            nested_threads: environment.threads,
            initial,
            changes: Mutex::default(),
            has_changes: AtomicBool::new(false),
        }
    }

    /// Those that a kernel starts with.
    #[inline]
    pub(super) fn icvs(&self) -> Icvs {
        let mut icvs = self.initial;
        if self.has_changes() {
            self.changes().into_iter().for_each(|change| icvs.change(change));
        }
        icvs
    }

    /// What `OMP_NUM_THREADS` says for regions that are nested in this many others.
    #[inline]
    pub(super) fn threads_at(&self, level: u32) -> Option<u16> {
        self.nested_threads.get(level as usize).copied().map(thread_count)
    }

    #[inline]
    pub fn has_changes(&self) -> bool {
        self.has_changes.load(Relaxed)
    }

    pub fn changes(&self) -> Vec<TeamSetting> {
        lock(&self.changes).clone()
    }

    /// Makes any change for all later kernels, and says how the settings stand.
    pub fn change(&self, change: Option<TeamSetting>) -> TeamSettings {
        if let Some(change) = change {
            let mut changes = lock(&self.changes);
            changes.retain(|old| std::mem::discriminant(old) != std::mem::discriminant(&change));
            changes.push(change);
            self.has_changes.store(true, Relaxed);
        }
        let Icvs { threads, is_dynamic, max_active_levels, schedule, .. } = self.icvs();
        let threads = if threads == 0 { self.cores as i32 } else { threads.into() };
        TeamSettings { threads, is_dynamic, is_nested: max_active_levels > 1, schedule }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_are_read_as_people_type_them() {
        assert_eq!(parse_schedule("Guided , 4"), Ok((3, 4)));
        assert_eq!(parse_schedule("monotonic:dynamic"), Ok((2 | MONOTONIC, 0)));
        assert_eq!(parse_schedule("nonmonotonic: dynamic,2"), Ok((2, 2)));
        assert!(parse_schedule("fast").is_err() && parse_schedule("static,-1").is_err());
    }
}
