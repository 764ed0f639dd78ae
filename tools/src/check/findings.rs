//! The process's findings and totals, and who gets them.
//!
//! Under `davit run` they are handed in to that, also as they grow, so that a killed process loses
//! none. Otherwise the process prints them itself when it ends.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex};

use davit_backends::lock;
use davit_common::variables;
use davit_engine::backend::stack::with_large_stack;
use davit_engine::interface::PerThread;
use davit_engine::tool::Site;

use crate::report::{Finding, Gate, Kind, Level, Report, Totals};

/// Up to this many findings, each is handed in at once. After that their number has to double.
const PROMPT: usize = 32;

/// What tells one finding from another.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub kind: Kind,
    pub level: Level,
    pub variable: &'a str,
    pub sites: [&'static Site; 2],
}

#[derive(Clone, Copy)]
pub enum Counter {
    Kernels,
    InstrumentedKernels,
    Mappings,
    Allocations,
}

type Identity = (Kind, Level, String, [(&'static str, u32); 2]);

#[derive(Default)]
struct List {
    /// In the order of their discovery.
    all: Vec<Finding>,
    places: BTreeMap<Identity, usize>,
    printed: usize,
}

#[derive(Default)]
pub struct Findings {
    list: Mutex<List>,
    counts: PerThread<[AtomicU64; 4]>,
}

/// Where `davit run` collects reports, and the name of this process's.
pub static FOLDER: LazyLock<Option<(PathBuf, u64)>> = LazyLock::new(|| {
    Some((
        variables::DAVIT_CHECK_FOLDER.get()?.into(),
        RandomState::new().hash_one(std::process::id()),
    ))
});

impl Findings {
    /// Counts a finding. If it is new, `describe` fills in its message, places, device and fix.
    pub(super) fn add(&self, key: Key<'_>, describe: impl FnOnce(Finding) -> Finding) {
        let Key { kind, level, variable, sites } = key;
        let list = &mut *lock(&self.list);
        let (identity, len) =
            ((kind, level, variable.into(), sites.map(|it| (&*it.file, it.line))), list.all.len());
        let place = *list.places.entry(identity).or_insert(len);
        list.all.extend((place == len).then(|| describe(Finding::new(kind, level, variable))));
        list.all[place].count += 1;
        if place == len && (len < PROMPT || len.is_power_of_two()) {
            self.hand_in(list);
        }
    }

    #[inline]
    pub fn count(&self, counter: Counter) {
        let own = &self.counts.own()[counter as usize];
        own.store(own.load(Relaxed) + 1, Relaxed);
        static HANDED_IN: [AtomicU64; 4] = [const { AtomicU64::new(0) }; _];
        let (count, last) = (own.load(Relaxed), &HANDED_IN[counter as usize]);
        if count > 16 * last.load(Relaxed) {
            last.store(count, Relaxed);
            self.hand_in(&lock(&self.list));
        }
    }

    fn report(&self, list: &List) -> Report {
        let sum = |counter: Counter| {
            self.counts.iter().map(|it| it[counter as usize].load(Relaxed)).sum()
        };
        let totals = Totals {
            processes: 1,
            instrumented_processes: super::host::is_instrumented().into(),
            kernels: sum(Counter::Kernels),
            instrumented_kernels: sum(Counter::InstrumentedKernels),
            mappings: sum(Counter::Mappings),
            allocations: sum(Counter::Allocations),
        };
        // A read that comes before the write which it races with finds nothing there yet, and updates
        // that overwrite each other store the same value.
        let races =
            || list.all.iter().filter(|it| it.kind == Kind::Race && it.level == Level::Finding);
        let is_symptom = |it: &Finding| {
            (it.kind == Kind::Unfilled || (it.kind, it.level) == (Kind::Race, Level::Note))
                && races().any(|race| {
                    race.variable == it.variable
                        && it.places.last().is_some_and(|it| race.places.contains(it))
                })
        };
        let (printed, rest) = list.all.split_at(list.printed);
        Report::new(
            totals,
            printed.iter().chain(rest.iter().filter(|it| !is_symptom(it))).cloned().collect(),
        )
    }

    /// Says whether `davit run` has the report now.
    fn hand_in(&self, list: &List) -> bool {
        let folder = FOLDER.as_ref().filter(|_| crate::is_running());
        folder.is_some_and(|(folder, name)| {
            with_large_stack(|| self.report(list).hand_in(folder, *name).is_ok())
        })
    }

    /// Hands in or prints what has been found so far.
    pub fn salvage(&self, gate: &Gate) {
        let list = &mut *lock(&self.list);
        if !self.hand_in(list) {
            gate.print(&Report::new(Totals::default(), list.all.clone()), list.printed);
            list.printed = list.all.len();
        }
    }

    /// Returns the status if the process is to fail.
    pub fn conclude(&self, gate: &Gate) -> Option<u8> {
        let list = &*lock(&self.list);
        if self.hand_in(list) { None } else { gate.conclude(&mut self.report(list), list.printed) }
    }
}
