//! The host's memory that queued work uses, until the program can know that the work is over.
//!
//! The work has in fact ended by the time that the program goes on: see [`waits`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use davit_backends::lock;
use davit_engine::tool::{EventContext, Origin, Site, waits};

use super::super::Check;
use super::super::findings;
use super::super::record::Record;
use super::watches::{self, Key, Subject, Watch};
use super::{Access, is_instrumented};
use crate::report::{Finding, Kind, Level, Place};

/// The most that are watched between two waits.
const MOST: usize = 4096;

/// A range's ends, and whether it is written.
type Identity = (usize, usize, bool);

/// The count of waits, and the flights since then.
static ALL: Mutex<(u64, BTreeMap<Identity, Key>)> = Mutex::new((0, BTreeMap::new()));

pub struct Flight {
    site: &'static Site,
    device: usize,
    name: &'static str,
    waits: u64,
    work: Work,
}

enum Work {
    Copy {
        is_write: bool,
    },
    /// A kernel has used managed memory, since this stamp.
    Kernel(Arc<Record>, u64),
}

/// Drops the flights that the program has waited for, and then adds any new one.
fn update(new: Option<(Range<usize>, Flight)>) {
    let ((known, all), now) = (&mut *lock(&ALL), waits::waits());
    if std::mem::replace(known, now) != now {
        std::mem::take(all).into_values().for_each(watches::remove);
    }
    if let Some((range, flight)) = new.filter(|_| all.len() < MOST) {
        let identity =
            (range.start, range.end, !matches!(flight.work, Work::Copy { is_write: false }));
        if !all.contains_key(&identity) {
            all.extend(watches::add(range, Subject::InFlight(flight)).map(|it| (identity, it)));
        }
    }
}

fn note(context: &EventContext<'_>, range: Range<usize>, name: &'static str, work: Work) {
    if is_instrumented() && context.origin.submission.is_some() {
        let (site, device) = (context.origin.site, context.device.number());
        update(Some((range, Flight { site, device, name, waits: waits::waits(), work })));
    }
}

/// A copy has read or written the host's bytes.
pub fn note_copy(
    context: &EventContext<'_>,
    range: Range<usize>,
    is_write: bool,
    name: &'static str,
) {
    note(context, range, name, Work::Copy { is_write });
}

/// An instrumented kernel, whose stamps are from `first` on, was given memory that the host shares.
pub fn note_launch(context: &EventContext<'_>, record: &Arc<Record>, first: u64) {
    note(context, record.bytes.clone(), record.name(), Work::Kernel(Arc::clone(record), first));
}

impl Flight {
    pub(super) fn judge(&self, watch: &Watch, access: &Access) {
        if self.waits != waits::waits() {
            return update(None);
        }
        let (conflicts, work) = match &self.work {
            Work::Copy { is_write: true } => (true, "an asynchronous copy to it"),
            Work::Copy { is_write: false } => (access.is_write, "an asynchronous copy from it"),
            Work::Kernel(record, first) => {
                let offsets =
                    access.range.start - record.bytes.start..access.range.end - record.bytes.start;
                (record.cells.is_used(offsets, *first, access.is_write), "a kernel that uses it")
            }
        };
        // A callback, or a task, is in order with the work before it.
        let Some(site) =
            (conflicts && !Origin::is_queued()).then(|| access.new_site(watch)).flatten()
        else {
            return;
        };
        let key = findings::Key {
            kind: Kind::InFlight,
            level: Level::Finding,
            variable: self.name,
            sites: [self.site, site],
        };
        Check::get().findings.add(key, |finding| {
            let (deed, action) = if access.is_write { ("writes", "written") } else { ("reads", "read") };
            let (it, fix) = match self.name {
                "" => ("memory".into(), "first wait for the stream, queue or task, for example by `cudaStreamSynchronize`"),
                name => (format!("'{name}'"), "put `taskwait` before it, or a `depend` clause on both, or drop `nowait`"),
            };
            let message = format!("the host {deed} {it} without having waited for {work}");
            let places = vec![Place::new("started", self.site), Place::new(action, site)];
            Finding { message, places, device: Some(self.device), fix: fix.into(), ..finding }
        });
    }
}
