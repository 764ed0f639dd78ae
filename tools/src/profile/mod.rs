//! Where the time goes, by line and variable, and how much of it is wasted.

mod ledger;
mod report;
mod summary;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use davit_engine::command::{Command, Route};
use davit_engine::tool::{Biased, Change, Interests, Interval, Scene, Site, Tool, Work};
use rustc_hash::FxHashMap;

use self::ledger::{Ledger, Waste};
pub use self::summary::Summary;
use self::summary::{Row, Total};
use crate::names;
use crate::per_thread::{PerThread, as_owner, as_visitor};

#[derive(Default)]
pub struct Profile {
    threads: PerThread<Own>,
    ledger: Ledger,
}

/// One thread's part. A later thread inherits it.
#[derive(Default)]
struct Own {
    rows: Biased<FxHashMap<(usize, usize), (Subject, Row)>>,
    /// When it last had any device read its own memory, by [`davit_engine::tool::now`].
    last_reading: AtomicU64,
}

/// A line of the program, and a kernel or variable there.
#[derive(Clone, Copy)]
struct Subject {
    site: &'static Site,
    name: &'static str,
}

impl Profile {
    #[inline]
    fn change(&self, subject: Subject, change: impl Fn(&mut Row)) {
        let key = (std::ptr::from_ref(subject.site).addr(), subject.name.as_ptr().addr());
        // SAFETY: changes to a row are arithmetic.
        unsafe {
            as_owner(&self.threads.own().rows, |rows| {
                change(&mut rows.entry(key).or_insert_with(|| (subject, Row::default())).1)
            })
        }
    }

    /// What has happened so far.
    pub fn summary(&self) -> Summary {
        self.settle_all();
        let mut summary = Summary::default();
        for own in self.threads.all() {
            let rows = as_visitor(&own.rows, |rows| rows.clone());
            for (Subject { site, name }, row) in rows.unwrap_or_default().values() {
                summary.add(&site.to_string(), name, row);
            }
        }
        summary
    }

    /// Whether any device has read its memory since then. Usually this thread knows.
    fn has_read_since(&self, time: u64) -> bool {
        let mut all = std::iter::once(self.threads.own()).chain(self.threads.all());
        all.any(|own| own.last_reading.load(Relaxed) >= time)
    }

    fn charge(&self, waste: Waste, subject: Subject, total: Total) {
        self.change(subject, |row| row.waste[waste as usize] += total);
    }
}

impl Tool for Profile {
    fn interests(&self) -> Interests {
        Interests::ENTRIES
    }

    fn begin(&self, scene: &Scene<'_>, work: &Work<'_>) {
        if let Work::Command(Command::Launch { .. }, _, uses) = *work {
            // It may read at any time until it ends.
            self.threads.own().last_reading.store(u64::MAX, Relaxed);
            uses.iter().filter(|it| it.is_argument).for_each(|it| self.exposed(scene, &it.mapping));
        }
    }

    fn end(&self, scene: &Scene<'_>, work: &Work<'_>, took: Interval) {
        let Work::Command(command, _, uses) = *work else { return };
        let subject =
            Subject { site: scene.origin.site, name: names::subject(scene.device, command, uses) };
        let total = Total { count: 1, bytes: command.bytes() as u64, nanos: took.nanos };
        let route = command.runs().map(|it| it.0.route);
        let is_launch = matches!(command, Command::Launch { .. });
        if is_launch || route == Some(Route::OnDevice) {
            self.threads.own().last_reading.store(took.began + took.nanos, Relaxed);
        }
        let wastes = self.copied(scene, (command, uses.first()), subject, (total, took.began));
        self.change(subject, |row| {
            match is_launch {
                true => row.launches += total,
                false => row.copies[route.unwrap_or(Route::OnDevice) as usize] += total,
            }
            wastes.into_iter().flatten().for_each(|waste| row.waste[waste as usize] += total);
        });
    }

    fn note(&self, scene: &Scene<'_>, change: &Change<'_>) {
        match *change {
            Change::Map(mapping, storage) => self.mapped(scene, mapping, storage),
            Change::Unmap(mapping, _) => self.ended(scene, mapping.range.begin().0),
            Change::Free(addr) => self.ended(scene, addr.0),
            Change::Attach(_, mapping) | Change::Expose(mapping) => self.exposed(scene, mapping),
            _ => {}
        }
    }
}
