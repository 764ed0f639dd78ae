//! Where the time goes, by line and variable, and how much of it is wasted.

mod ledger;
mod report;
mod summary;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use davit_engine::command::{Command, Route};
use davit_engine::tool::{Biased, Change, Interests, Interval, Scene, Site, Tool, Work};
use rustc_hash::FxHashMap;

use self::ledger::{Crossing, Ledger, Waste};
pub use self::summary::Summary;
use self::summary::{Row, Total};
use crate::names;
use crate::per_thread::{PerThread, as_owner, as_visitor, is_in_use};

#[derive(Default)]
pub struct Profile {
    threads: PerThread<Own>,
    ledger: Ledger,
}

/// One thread's part. A later thread inherits it.
#[derive(Default)]
struct Own {
    rows: Biased<Rows>,
    /// When it last had any device read its own memory, by [`davit_engine::tool::now`].
    last_reading: AtomicU64,
}

/// A line of the program, and a kernel or variable there.
#[derive(Clone, Copy)]
struct Subject {
    site: &'static Site,
    name: &'static str,
}

/// By the addresses of a subject's parts.
#[derive(Clone, Default)]
struct Rows(FxHashMap<(usize, usize), (Subject, Row)>);

impl Rows {
    #[inline(always)]
    fn of(&mut self, subject: Subject) -> &mut Row {
        let key = (std::ptr::from_ref(subject.site).addr(), subject.name.as_ptr().addr());
        &mut self.0.entry(key).or_insert_with(|| (subject, Row::default())).1
    }
}

impl Profile {
    /// Lends `body` the thread's part. Events use the ledger only in here.
    #[inline(always)]
    fn record(&self, mut body: impl FnMut(&Own, &mut Rows)) {
        let own = self.threads.own();
        // SAFETY: recording causes no event.
        unsafe {
            as_owner(
                &own.rows,
                #[inline(always)]
                |rows| body(own, rows),
            )
        }
    }

    /// What has happened so far.
    pub fn summary(&self) -> Summary {
        let unsettled = self.settle_all();
        let rows = self.threads.all().filter_map(|own| as_visitor(&own.rows, |rows| rows.clone()));
        let mut summary = Summary::default();
        for (Subject { site, name }, row) in
            rows.chain([unsettled]).flat_map(|it| it.0.into_values())
        {
            summary.add(&site.to_string(), name, &row);
        }
        summary
    }

    /// Whether a signal's handler has interrupted what [`Self::summary`] would wait for.
    pub fn is_interrupted(&self) -> bool {
        self.threads.taken().is_some_and(|own| is_in_use(&own.rows))
    }

    /// Whether any device has read its memory since then. Usually this thread knows.
    fn has_read_since(&self, time: u64) -> bool {
        let mut all = std::iter::once(self.threads.own()).chain(self.threads.all());
        all.any(|own| own.last_reading.load(Relaxed) >= time)
    }
}

impl Tool for Profile {
    fn interests(&self) -> Interests {
        Interests::ENTRIES | Interests::BEGINNINGS
    }

    fn begin(&self, scene: &Scene<'_>, work: &Work<'_>) {
        let Work::Command(Command::Launch { .. }, _, uses) = *work else { return };
        self.record(|own, _| {
            // It may read at any time until it ends.
            own.last_reading.store(u64::MAX, Relaxed);
            uses.iter().filter(|it| it.is_argument).for_each(|it| self.exposed(scene, &it.mapping));
        });
    }

    fn end(&self, scene: &Scene<'_>, work: &Work<'_>, took: Interval) {
        let Work::Command(command, _, uses) = *work else { return };
        let subject =
            Subject { site: scene.origin.site, name: names::subject(scene.device, command, uses) };
        let total = Total { count: 1, bytes: command.bytes() as u64, nanos: took.nanos };
        let route = command.runs().map(|it| it.0.route);
        let is_launch = matches!(command, Command::Launch { .. });
        // SAFETY: the command has just used the host's bytes, and its caller has not yet been told.
        let crossing = unsafe { Crossing::of(command) };
        self.record(
            #[inline(always)]
            |own, rows| {
                if is_launch || route == Some(Route::OnDevice) {
                    own.last_reading.store(took.began + took.nanos, Relaxed);
                }
                let wastes = crossing.as_ref().map_or([None; 2], |crossing| {
                    self.copied(scene, (crossing, uses.first()), subject, (total, took.began), rows)
                });
                let row = rows.of(subject);
                match is_launch {
                    true => row.launches += total,
                    false => row.copies[route.unwrap_or(Route::OnDevice) as usize] += total,
                }
                wastes.into_iter().flatten().for_each(|waste| row.waste[waste as usize] += total);
            },
        );
    }

    fn note(&self, scene: &Scene<'_>, change: &Change<'_>) {
        self.record(|_, rows| match *change {
            Change::Map(mapping, storage) => self.mapped(scene, mapping, storage),
            Change::Unmap(mapping, _) => self.ended(scene, mapping.range.begin().0, rows),
            Change::Free(addr) => self.ended(scene, addr.0, rows),
            Change::Attach(_, mapping) | Change::Expose(mapping) => self.exposed(scene, mapping),
            _ => {}
        });
    }
}
