//! Where the time goes, by line and variable, and how much of it is wasted.

mod ledger;
mod report;
mod summary;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use davit_engine::backend::{Command, Route};
use davit_engine::interface::PerThread;
use davit_engine::tool::{
    Biased, Change, EventContext, Interests, Interval, MappedItem, Site, Tool, Work,
};

use self::ledger::{Crossing, Ledger, Waste};
pub use self::summary::Summary;
use self::summary::{Row, Total};
use crate::recording::{as_owner, as_visitor, is_in_use};
use crate::{Memo, names};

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
struct Subject {
    site: &'static Site,
    name: &'static str,
    /// They count from zero.
    number: usize,
}

impl Subject {
    #[inline]
    fn of(context: &EventContext<'_>, command: &Command, uses: &[MappedItem]) -> &'static Self {
        static ALL: Memo<Subject, (usize, bool, usize)> = Memo::new();
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let (site, is_launch) = (context.origin.site, matches!(command, Command::Launch { .. }));
        let key = (std::ptr::from_ref(site).addr(), is_launch, names::subject_key(command, uses));
        ALL.get(key, move || {
            let name = names::subject(context.device, command, uses);
            Self { site, name, number: COUNT.fetch_add(1, Relaxed) }
        })
    }
}

/// By their subjects' numbers.
#[derive(Clone, Default)]
struct Rows(Vec<Option<Box<(&'static Subject, Row)>>>);

impl Rows {
    #[inline]
    fn of(&mut self, subject: &'static Subject) -> &mut Row {
        if subject.number >= self.0.len() {
            self.0.resize(subject.number + 1, None);
        }
        &mut self.0[subject.number].get_or_insert_with(|| (subject, Row::default()).into()).1
    }
}

impl Profile {
    /// Lends `body` the thread's part. Events use the ledger only in here.
    #[inline]
    fn record(&self, mut body: impl FnMut(&Own, &mut Rows)) {
        let own = self.threads.own();
        // SAFETY: recording causes no event.
        unsafe { as_owner(&own.rows, |rows| body(own, rows)) }
    }

    /// What has happened so far.
    pub fn summary(&self) -> Summary {
        let unsettled = self.settle_all();
        let rows = self.threads.iter().filter_map(|own| as_visitor(&own.rows, |rows| rows.clone()));
        let mut summary = Summary::default();
        for (subject, row) in rows.chain([unsettled]).flat_map(|it| it.0).flatten().map(|it| *it) {
            summary.add(&subject.site.to_string(), subject.name, &row);
        }
        summary
    }

    /// Whether a signal's handler has interrupted what [`Self::summary`] would wait for.
    pub fn is_interrupted(&self) -> bool {
        self.threads.own_if_present().is_some_and(|own| is_in_use(&own.rows))
    }

    /// Whether any device has read its memory since then. Usually this thread knows.
    fn has_read_since(&self, time: u64) -> bool {
        let mut all = std::iter::once(self.threads.own()).chain(self.threads.iter());
        all.any(|own| own.last_reading.load(Relaxed) >= time)
    }
}

impl Tool for Profile {
    fn interests(&self) -> Interests {
        Interests::ENTRIES
    }

    fn begin(&self, context: &EventContext<'_>, work: &Work<'_>) {
        let Work::Command(Command::Launch { .. }, _, uses) = *work else { return };
        self.record(|own, _| {
            // It may read at any time until it ends.
            own.last_reading.store(u64::MAX, Relaxed);
            uses.iter()
                .filter(|it| it.is_argument)
                .for_each(|it| self.exposed(context, &it.mapping));
        });
    }

    fn end(&self, context: &EventContext<'_>, work: &Work<'_>, took: Interval) {
        let Work::Command(command, _, uses) = *work else { return };
        let subject = Subject::of(context, command, uses);
        let total = Total { count: 1, bytes: command.bytes() as u64, nanos: took.nanos };
        let route = command.runs().map(|it| it.0.route);
        let is_launch = matches!(command, Command::Launch { .. });
        // SAFETY: the command has just used the host's bytes, and its caller has not yet been told.
        let crossing = unsafe { Crossing::of(command) };
        self.record(|own, rows| {
            if is_launch || route == Some(Route::OnDevice) {
                own.last_reading.store(took.began + took.nanos, Relaxed);
            }
            let wastes = crossing.as_ref().map_or([None; 2], |crossing| {
                self.copied(context, (crossing, uses.first()), subject, (total, took.began), rows)
            });
            let row = rows.of(subject);
            match is_launch {
                true => row.launches += total,
                false => row.copies[route.unwrap_or(Route::OnDevice) as usize] += total,
            }
            wastes.into_iter().flatten().for_each(|waste| row.waste[waste as usize] += total);
        });
    }

    fn note(&self, context: &EventContext<'_>, change: &Change<'_>) {
        self.record(|_, rows| match *change {
            Change::Map(mapping, storage) => self.mapped(context, mapping, storage),
            Change::Unmap(mapping, _) => self.ended(context, mapping.range.begin().0, rows),
            Change::Free(addr) => self.ended(context, addr.0, rows),
            Change::Attach(_, mapping) | Change::Expose(mapping) => self.exposed(context, mapping),
            _ => {}
        });
    }
}
