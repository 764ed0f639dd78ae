//! Choosing what to watch while a kernel runs, and looking at what it has left.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use davit_backends::cpu::monitor::LaunchMonitor;
use davit_backends::{cpu, lock};
use davit_engine::tool::{EventContext, MappedItem, Site};
use davit_engine::{KernelId, MemoryKind, Value};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::findings::Counter;
use super::kernel::Monitor;
use super::memory::{PAGE, bytes_at, cut, find_poison};
use super::mistakes::Mistake;
use super::record::Record;
use super::traps::{self, Concern, Outcome, Target, Watch};
use super::{Care, Check, FIRST_LAUNCHES, heap, host};
use crate::names;

/// The most that a thorough launch looks at of what it might reach without being passed it.
const EXPOSED_RECORDS: usize = 1024;
const EXPOSED_BYTES: usize = 256 << 20;
/// The most pages of one record that are closed for holding poison.
const UNFILLED_PAGES: usize = 4096;

type Records = SmallVec<[Arc<Record>; 8]>;

/// A launch that is under way.
struct Launch {
    site: &'static Site,
    records: Records,
    /// The parts that the host had changed.
    stale: Vec<(Arc<Record>, Range<usize>)>,
    watch: Option<u64>,
    monitor: Option<Arc<Monitor>>,
    /// The launch whose kernel made this one.
    outer: Option<Box<Launch>>,
}

thread_local! {
    /// Null, or from a `Box`. It has no destructor, so it works until the thread's last moment.
    static CURRENT: Cell<*mut Launch> = const { Cell::new(std::ptr::null_mut()) };
}

fn take_current() -> Option<Box<Launch>> {
    // SAFETY: see `CURRENT`.
    Some(CURRENT.take()).filter(|it| !it.is_null()).map(|it| unsafe { Box::from_raw(it) })
}

/// The line of the launch that the calling thread is in, if it made one.
pub fn site() -> &'static Site {
    // SAFETY: see `CURRENT`.
    unsafe { CURRENT.get().as_ref() }.map_or(Site::unknown(), |launch| launch.site)
}

/// Whether the calling thread is in a launch that it has made.
pub fn is_current() -> bool {
    !CURRENT.get().is_null()
}

/// That launch's, if its kernel is instrumented.
pub fn monitor() -> Option<Arc<dyn LaunchMonitor>> {
    // SAFETY: see `CURRENT`.
    Some(unsafe { CURRENT.get().as_ref() }?.monitor.clone()?)
}

impl Check {
    /// What the kernel is given, and what attached pointers lead to from there.
    fn reach(
        &self,
        context: &EventContext<'_>,
        kernel: KernelId,
        given: impl Iterator<Item = usize>,
        care: Care,
    ) -> Records {
        let (mut records, mut seen) = (Records::new(), FxHashSet::default());
        let mut add = |records: &mut Records, addr: usize| {
            if records.iter().take(8).any(|record| record.block.contains(&addr)) {
                return;
            }
            let found = self.records.get(addr).filter(|it| it.ended.get().is_none());
            let found = found.filter(|it| it.device == context.device.number());
            records.extend(found.filter(|it| records.len() < 8 || seen.insert(it.block.start)));
        };
        given.for_each(|addr| add(&mut records, addr));
        let mut next = 0;
        while let Some(record) = records.get(next).cloned() {
            let mut state = lock(&record.state);
            state.give_to(kernel);
            state.pointees.values().for_each(|&addr| add(&mut records, addr));
            next += 1;
        }
        if care > Care::Light {
            let (exposed, mut bytes) = (lock(&self.exposed), 0);
            let own = exposed.values().filter(|it| it.device == context.device.number());
            for record in own.take(EXPOSED_RECORDS) {
                if bytes + record.bytes.len() <= EXPOSED_BYTES {
                    bytes += record.bytes.len();
                    add(&mut records, record.bytes.start);
                    // It may be what reads the results.
                    lock(&record.state).debt.take_if(|debt| {
                        debt.launches == Some(0)
                            && !records[..next].iter().any(|it| Arc::ptr_eq(it, record))
                    });
                }
            }
        }
        records
    }

    /// The parts of a record that the host has changed, if that matters.
    fn stale_parts(&self, context: &EventContext<'_>, record: &Record) -> Vec<Range<usize>> {
        let Some(mut parts) = record.changed_pages(context.device, record.bytes.clone()) else {
            record.is_freed.store(true, Relaxed);
            // A section that is only too long is reported when it is copied.
            if record.mapping.get().is_none_or(|it| heap::find(it.0.range.begin().0).is_none()) {
                self.add(Mistake::HostGone, record, context.origin.site);
            }
            return Vec::new();
        };
        if record.shadow.get().is_some() {
            let state = &mut *lock(&record.state);
            state.has_diverged |= !parts.is_empty();
            state.baseline =
                state.debt.filter(|_| state.has_diverged).and_then(|_| record.hash(context.device));
        }
        // A library may have written to it unseen.
        if record.is_exposed.load(Relaxed) && !parts.is_empty() {
            lock(&record.state).is_doubtful = true;
            parts.retain(|part| {
                record.catch_up_where_written(context.device, part);
                record.first_change(part).is_some()
            });
        }
        parts
    }

    pub(super) fn before_launch(
        &self,
        context: &EventContext<'_>,
        kernel: KernelId,
        values: &[Value],
        uses: &[MappedItem],
    ) {
        let _inside = traps::Inside::enter();
        let care = Care::of_construct().unwrap_or_else(|| Care::take(kernel.0, FIRST_LAUNCHES));
        // SAFETY: a kernel is loaded while its command is under way.
        let is_instrumented =
            context.device.properties().kind == "cpu" && unsafe { cpu::is_instrumented(kernel) };
        let care = if is_instrumented { care.max(Care::Thorough) } else { care };
        self.findings.count(Counter::Kernels);
        let entries = uses.iter().map(|found| found.mapping.device.0);
        let given = entries.chain(values.iter().map(|value| value.bits() as usize));
        let records = self.reach(context, kernel, given.filter(|&addr| addr >= PAGE), care);

        let (mut stale, mut targets, mut pages) = (Vec::new(), Vec::new(), Vec::new());
        let held: SmallVec<[_; 8]> =
            records.iter().filter_map(|it| Some((it, it.hold()?))).collect();
        for &(record, _) in &held {
            let (parts, before) = (self.stale_parts(context, record), pages.len());
            let is_given = || {
                uses.iter().any(|it| it.is_argument && it.mapping.device.0 == record.bytes.start)
            };
            if let Some(addr) = parts
                .first()
                .filter(|_| !record.is_direct && is_given())
                .and_then(|it| record.first_change(it))
            {
                self.add(Mistake::MayBeStale { addr }, record, context.origin.site);
            }
            if record.has_pages && !is_instrumented {
                pages.extend(parts.iter().map(|part| (part.start, Concern::Stale)));
                suspicious_pages(record, care, &mut pages);
            }
            if pages.len() > before {
                let idle_map = lock(&record.state).idle_map;
                targets.push(Target::new(Arc::clone(record), idle_map));
            }
            stale.extend(parts.into_iter().map(|part| (Arc::clone(record), part)));
        }
        let is_urgent = care == Care::First || !stale.is_empty();
        let watch = (!pages.is_empty())
            .then(|| Watch::start(context.origin.site, targets, pages, is_urgent));
        drop(held);
        let monitor = is_instrumented.then(|| {
            self.findings.count(Counter::InstrumentedKernels);
            let mut records: Vec<_> = stale.iter().map(|it| Arc::clone(&it.0)).collect();
            records.dedup_by(|this, last| Arc::ptr_eq(this, last));
            Monitor::new(context, names::kernel(context.device, kernel), records)
        });
        let launch = Launch {
            site: context.origin.site,
            records,
            stale,
            watch: watch.flatten(),
            monitor: monitor.flatten(),
            outer: take_current(),
        };
        CURRENT.set(Box::into_raw(Box::new(launch)));
    }

    pub(super) fn after_launch(&self, context: &EventContext<'_>) {
        let _inside = traps::Inside::enter();
        let Some(Launch { records, stale, watch, monitor, outer, .. }) =
            take_current().map(|it| *it)
        else {
            return;
        };
        CURRENT.set(outer.map_or(std::ptr::null_mut(), Box::into_raw));
        let watch = watch.and_then(Watch::stop);
        // What the kernel may have overwritten is no longer the host's to be newer than.
        for (record, part) in stale.iter().filter(|_| monitor.is_none()) {
            let Some(_held) = record.hold() else { continue };
            match watch.as_ref().map_or(Outcome::Unknown, |watch| watch.outcome(part.start)) {
                Outcome::Unwritten => continue,
                Outcome::WrittenElsewhere => record.catch_up_where_written(context.device, part),
                Outcome::Unknown => record.catch_up(part),
            }
            lock(&record.state).is_doubtful = true;
        }
        for record in &records {
            let Some(_held) = record.hold() else { continue };
            match &monitor {
                // After a fence, a flag may tell the host what is ready.
                Some(it) if record.kind != MemoryKind::Device && !it.time.has_fences() => {
                    host::note_launch(context, record, it.time.first)
                }
                Some(_) => {}
                None => record.note_kernel_write(),
            }
            let suspect = watch.as_ref().and_then(|watch| watch.suspect(record));
            self.check_margins(
                context.device,
                record,
                suspect.unwrap_or(context.origin.site),
                watch.is_some(),
            );
        }
    }
}

/// Adds the pages of a record where an access could be outside it, or to poison.
fn suspicious_pages(record: &Record, care: Care, pages: &mut Vec<(usize, Concern)>) {
    let Record { bytes, margins, .. } = record;
    if care == Care::First {
        pages.extend((margins.start < bytes.start).then(|| (bytes.start - 1, Concern::Front)));
        pages.extend((bytes.end < margins.end).then_some((bytes.end, Concern::Rear)));
    }
    if care > Care::Light && record.may_be_unfilled.load(Relaxed) {
        // The margins complete its first and last words.
        let words = bytes.start / 4 * 4..bytes.end.next_multiple_of(4);
        let has_poison = |page: &Range<usize>| {
            // SAFETY: its pages are the host's too.
            find_poison(page.start, unsafe { bytes_at(page.clone()) }).is_some()
        };
        let before = pages.len();
        let found = cut(words, PAGE).filter(has_poison).take(UNFILLED_PAGES);
        pages.extend(found.map(|page| (page.start, Concern::Unfilled)));
        record.may_be_unfilled.store(pages.len() > before, Relaxed);
    }
}
