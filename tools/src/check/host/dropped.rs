//! Results that were unmapped without a copy back. That is a mistake only once the host reads them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::sync::{Arc, Mutex};

use davit_backends::lock;
use davit_engine::tool::Site;
use davit_engine::{Device, HostAddr};

use super::super::memory::{PAGE, bytes_at, cut, is_readable};
use super::super::mistakes::Mistake;
use super::super::record::Record;
use super::watches::{self, Key, Subject, Watch};

/// The most mappings whose results are remembered.
const MOST: usize = 4096;

/// The oldest first. Some may have ended.
static ALL: Mutex<VecDeque<Key>> = Mutex::new(VecDeque::new());

pub struct Dropped {
    pub record: Arc<Record>,
    end: &'static Site,
    /// The host's first byte that the rest is about.
    start: usize,
    /// The host's bytes. Code that is not instrumented may overwrite them unseen.
    old: Box<[u8]>,
    /// A bit for each of them that has lost a result.
    lost: Box<[AtomicU8]>,
    /// The elements of that which are not zero.
    left: AtomicUsize,
}

/// Remembers the results in a record that is being unmapped.
pub fn note(record: &Arc<Record>, device: &Device, end: &'static Site) {
    let Some((mapping, _)) = record.mapping.get() else { return };
    let (mut lost, mut first) = (Vec::new(), None);
    record.each_newer(device, record.bytes.clone(), |word, bits| {
        let first = *first.get_or_insert(word.start);
        // Only the first word may start between two elements.
        let (index, spill) =
            ((word.start - first) / 8, u16::from(bits) << ((word.start - first) % 8));
        lost.resize(index + 2, 0);
        lost[index..].iter_mut().zip(spill.to_le_bytes()).for_each(|(all, new)| *all |= new);
        None::<()>
    });
    let Some(first) = first else { return };
    let start = mapping.range.begin().0 + (first - record.bytes.start);
    let range = start..mapping.range.end().0.min(start + 8 * lost.len());
    if !cut(range.clone(), PAGE).all(|part| is_readable(part.start)) {
        return;
    }
    super::forget(range.clone());
    // SAFETY: the pages have just been read.
    let (old, left) = (
        unsafe { bytes_at(range.clone()) }.into(),
        lost.iter().filter(|&&it| it != 0).count().into(),
    );
    let dropped = Dropped {
        record: Arc::clone(record),
        end,
        start,
        old,
        lost: lost.into_iter().map(AtomicU8::new).collect(),
        left,
    };
    let mut all = lock(&ALL);
    all.extend(watches::add(range, Subject::Dropped(dropped)));
    if all.len() >= 2 * MOST {
        all.retain(|&it| watches::contains(it));
        let excess = all.len().saturating_sub(MOST);
        all.drain(..excess).for_each(watches::remove);
    }
}

impl Dropped {
    /// Each element that is about some of these bytes, with their offsets and their bits in it.
    fn elements(
        &self,
        range: &Range<usize>,
    ) -> impl Iterator<Item = (&AtomicU8, Range<usize>, u8)> {
        let offsets =
            range.start.saturating_sub(self.start)..(range.end - self.start).min(self.old.len());
        cut(offsets, 8).map(|part| {
            (
                &self.lost[part.start / 8],
                part.clone(),
                (((1u16 << part.len()) - 1) << (part.start % 8)) as u8,
            )
        })
    }

    /// The host is about to read bytes of the watch.
    pub fn judge(&self, range: &Range<usize>) -> Option<Mistake> {
        // SAFETY: the host is about to read them.
        let is_old = |part: &Range<usize>| unsafe { bytes_at(self.start + part.start..self.start + part.end) } == &self.old[part.clone()];
        let (_, part, _) = self
            .elements(range)
            .find(|(lost, part, bits)| lost.load(Relaxed) & bits != 0 && is_old(part))?;
        let addr = self.record.mapping.get()?.0.translate(HostAddr(self.start + part.start)).0;
        Some(Mistake::StaleHost { addr, end: Some(self.end) })
    }

    pub fn overwrite(&self, watch: &Watch, range: &Range<usize>) {
        let clears = |(lost, _, bits): &(&AtomicU8, _, u8)| {
            let old =
                if lost.load(Relaxed) & bits == 0 { 0 } else { lost.fetch_and(!bits, Relaxed) };
            old != 0 && old & !bits == 0
        };
        let is_all = range.start <= watch.range.start && watch.range.end <= range.end;
        let cleared = if is_all { 0 } else { self.elements(range).filter(clears).count() };
        if is_all || cleared > 0 && self.left.fetch_sub(cleared, Relaxed) == cleared {
            watches::remove(watch.key);
        }
    }
}
