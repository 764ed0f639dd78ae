//! The stretches of the host's memory at which instrumented code calls the checker. They may overlap.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicU64};
use std::sync::{Arc, Mutex};

use davit_backends::lock;
use davit_common::instrumentation::{PAGE_BITS, PAGE_SLOTS, SHORT_ACCESS};
use smallvec::SmallVec;

use super::super::record::Record;
use super::dropped::Dropped;
use super::flights::Flight;

/// The pages for which a thread remembers the watches.
const RECENT: usize = 16;

/// For each page, the number of watches that an access from there could reach. One that is full stays so.
pub static PAGES: [AtomicU16; PAGE_SLOTS] = [const { AtomicU16::new(0) }; _];
static ALL: Mutex<BTreeMap<Key, Arc<Watch>>> = Mutex::new(BTreeMap::new());
/// Counts the changes to them.
static VERSION: AtomicU64 = AtomicU64::new(0);

pub enum Subject {
    /// The record's mapping, to which a kernel has written.
    Newer(Arc<Record>),
    Dropped(Dropped),
    InFlight(Flight),
    /// The record's own addresses.
    Device(Arc<Record>),
}

pub struct Watch {
    pub key: Key,
    pub range: Range<usize>,
    pub subject: Subject,
}

/// Watches of about one length are together, so that a search knows how far back to look.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// It is shorter than two to the power of this.
    order: u32,
    start: usize,
    pub number: u64,
}

type Found = SmallVec<[Arc<Watch>; 2]>;

fn counts(range: &Range<usize>) -> impl Iterator<Item = &'static AtomicU16> {
    let pages = range.start >> PAGE_BITS..range.end.div_ceil(1 << PAGE_BITS);
    pages.take(PAGE_SLOTS).map(|page| &PAGES[page % PAGE_SLOTS])
}

/// Call it with the lock held.
fn change_counts(range: &Range<usize>, change: i16) {
    for count in counts(&(range.start.saturating_sub(SHORT_ACCESS - 1)..range.end)) {
        let old = count.load(Relaxed);
        if old < u16::MAX {
            count.store(old.wrapping_add_signed(change), Relaxed);
        }
    }
    VERSION.fetch_add(1, Release);
}

/// `None` if the range is empty.
pub fn add(range: Range<usize>, subject: Subject) -> Option<Key> {
    let (order, mut all) = (range.len().checked_ilog2()? + 1, lock(&ALL));
    let key = Key { order, start: range.start, number: VERSION.load(Relaxed) };
    change_counts(&range, 1);
    all.insert(key, Arc::new(Watch { key, range, subject }));
    Some(key)
}

pub fn remove(key: Key) {
    let mut all = lock(&ALL);
    let watch = all.remove(&key).inspect(|it| change_counts(&it.range, -1));
    drop((all, watch));
}

pub fn contains(key: Key) -> bool {
    lock(&ALL).contains_key(&key)
}

#[cold]
fn search(range: Range<usize>) -> Found {
    let (all, mut found, mut order) = (lock(&ALL), Found::new(), 0);
    let first = |order, start| Key { order, start, number: 0 };
    while let Some((next, _)) = all.range(first(order, 0)..).next() {
        let near = all.range(
            first(next.order, range.start.saturating_sub(1 << next.order))
                ..first(next.order, range.end),
        );
        found.extend(near.map(|it| it.1).filter(|it| it.range.end > range.start).cloned());
        order = next.order + 1;
    }
    found
}

/// Shows `visit` each watch that overlaps a range. It may add and remove watches.
#[inline]
pub fn each_over(range: &Range<usize>, mut visit: impl FnMut(&Watch)) {
    type Remembered = RefCell<(usize, u64, Found)>;
    thread_local!(static REMEMBERED: [Remembered; RECENT] = Default::default());
    let version = VERSION.load(Acquire);
    // A forked child may find the lock held.
    if version == 0
        || range.is_empty()
        || counts(range).all(|it| it.load(Relaxed) == 0)
        || !crate::is_running()
    {
        return;
    }
    let mut visit_all = |found: &Found| {
        found
            .iter()
            .filter(|it| it.range.start < range.end && range.start < it.range.end)
            .for_each(|it| visit(it))
    };
    let page = range.start >> PAGE_BITS;
    let from_memory = |all: &[Remembered; RECENT]| {
        let mut entry = all[page % RECENT]
            .try_borrow_mut()
            .ok()
            .filter(|_| (range.end - 1) >> PAGE_BITS == page)?;
        if (entry.0, entry.1) != (page, version) {
            *entry = (page, version, search(page << PAGE_BITS..(page + 1) << PAGE_BITS));
        }
        visit_all(&entry.2);
        Some(())
    };
    if REMEMBERED.try_with(from_memory) != Ok(Some(())) {
        visit_all(&search(range.clone()));
    }
}
