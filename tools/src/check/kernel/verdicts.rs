//! Judging an access that may be a mistake, granule by granule.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use davit_backends::lock;
use davit_common::instrumentation::flag;

use super::super::memory::{bytes_at, find_poison, is_poison};
use super::super::mistakes::Mistake;
use super::super::record::Record;
use super::cells::{cell, mark, mark_of, thread_of};
use super::messages::{Other, Race};
use super::regions::{Memory, View};
use super::team::{Operands, Run, Team};
use crate::report::Level;

/// How long another core may take to make a store that it has announced.
const STORE_DELAY: Duration = Duration::from_millis(20);

/// The aligned words that an access touches.
fn words_of(run: &Run) -> Range<usize> {
    run.addr / 4 * 4..(run.addr + run.len()).next_multiple_of(4)
}

/// Whether a run is sure to read no unset bytes, although no kernel has written some of them.
#[inline]
pub fn is_filled(run: &Run) -> bool {
    let words = words_of(run);
    // SAFETY: the kernel is about to read these words.
    find_poison(words.start, unsafe { bytes_at(words) }).is_none()
}

impl Team {
    /// `place` is that of the view that suits the run.
    #[cold]
    pub fn judge(&mut self, place: usize, run: &Run, event: &Operands<'_>) {
        let Some(memory) = self.region_at(run.addr).map(|it| it.memory.clone()) else { return };
        for one in run.each() {
            let (view, words) = (self.views[place], words_of(&one));
            // SAFETY: the view suits the run.
            let (writes, reads) = unsafe { view.cells_at(one.addr, one.size >> view.shift) };
            // SAFETY: the kernel is about to read these words.
            let is_poison = || view.is_shared || is_poison(words.start, unsafe { bytes_at(words) });
            if writes.iter().all(|&it| it < self.set_since(&view, &one)) && is_poison() {
                self.views[place].unset_at = one.site;
                self.report_unset(&memory, &one);
            } else if let (true, Memory::Record(record)) = (view.is_stale, &memory) {
                self.judge_staleness(record, &one);
            }
            for (write, read) in writes.iter_mut().zip(reads) {
                self.judge_granule(&memory, &view, &one, [write, read], event);
            }
        }
    }

    fn judge_staleness(&mut self, record: &Record, one: &Run) {
        let range = one.addr..one.addr + one.size;
        if one.flags & flag::READS != 0
            && let Some(addr) =
                record.first_stale(&range).filter(|&it| !lock(&record.state).is_pointer(it))
        {
            let is_sure = (one.flags & flag::MAY_DISCARD == 0 || one.size > 16)
                && !record.is_constructed.load(Relaxed);
            let (addr, idle_map) =
                (if one.size <= 8 { one.addr } else { addr }, lock(&record.state).idle_map);
            self.report_in(record, Mistake::Stale { addr, idle_map, is_sure }, one);
        }
        if one.is_write() {
            record.catch_up(&range);
        }
    }

    fn judge_granule(
        &mut self,
        memory: &Memory,
        view: &View,
        one: &Run,
        [write, read]: [&mut u64; 2],
        event: &Operands<'_>,
    ) {
        let (now, thread, mut own_mark) =
            (self.instant(view, one), u64::from(one.thread), one.mark());
        let (old_write, old_read) = (*write, *read);
        let [wrote_here, read_here] = [
            view.is_shared || self.clock.is_own(old_write),
            view.is_shared || self.clock.is_own(old_read),
        ];
        if !now.follows_write(old_write, wrote_here, thread)
            && !self.is_excused(old_write, wrote_here, one)
        {
            let other =
                if wrote_here { Other::Thread(thread_of(old_write) as u32) } else { Other::Team };
            let is_harmless = match one.is_write() {
                true => self.stores_the_same(one, old_write, wrote_here, event),
                false => mark_of(old_write) == mark::AGREED,
            };
            // In global memory, volatile data and flags are seldom meant for one warp in lockstep.
            let is_protocol = own_mark == mark::VOLATILE
                && mark_of(old_write) == mark::VOLATILE
                && !view.is_shared;
            // A plain store to a flag or a lock, which others poll.
            let is_signal = own_mark == mark::ATOMIC
                && one.flags & flag::ACQUIRES != 0
                && (!one.is_write() || self.launch.time.has_fences());
            own_mark = if is_harmless { mark::AGREED } else { own_mark };
            self.report_race(
                memory,
                one,
                Race {
                    other,
                    site: old_write as u16,
                    is_write: true,
                    is_harmless,
                    level: Level::of(!is_harmless && !is_signal && !is_protocol),
                },
            );
        }
        if !one.is_write() {
            if one.mark() == mark::PLAIN {
                *read = now.with_read(old_read, read_here, thread, one.site);
            }
            return;
        }
        if !now.follows_reads(old_read, read_here, thread) {
            let scope = mark_of(old_read);
            let (other, is_excused) = match (read_here && scope != mark::LAUNCH, scope) {
                (true, mark::ALONE) => {
                    (Other::Thread(thread_of(old_read) as u32), self.is_handed_over(old_read, one))
                }
                (true, _) => (Other::Threads, self.is_handed_over(0, one)),
                _ => (
                    Other::Team,
                    self.clock.is_published(
                        (scope == mark::ALONE).then_some(old_read),
                        &self.launch.time,
                    ),
                ),
            };
            if !is_excused {
                let is_harmless = own_mark == mark::AGREED
                    || value_of(one, event).is_some_and(|it| it == value_at(one));
                self.report_race(
                    memory,
                    one,
                    Race {
                        other,
                        site: old_read as u16,
                        is_write: false,
                        is_harmless,
                        level: Level::of(!is_harmless),
                    },
                );
            }
        }
        *write = cell(now.now, thread, own_mark, one.site);
    }

    fn is_handed_over(&self, cell: u64, one: &Run) -> bool {
        self.clock.is_handed_over(cell, one.thread, self.is_block())
    }

    /// Whether a write that no barrier orders before this access is all right.
    fn is_excused(&self, write: u64, is_own: bool, one: &Run) -> bool {
        let time = &self.launch.time;
        let in_one_warp =
            is_own && self.is_block() && thread_of(write) / 32 == u64::from(one.thread / 32);
        match (mark_of(write), one.mark()) {
            (mark::VOLATILE, mark::VOLATILE) if in_one_warp => self.is_handed_over(write, one),
            (mark::VOLATILE | mark::ATOMIC, mark::VOLATILE | mark::ATOMIC) => true,
            // The last to count itself in may reset the counter.
            (mark::ATOMIC, _) if self.clock.has_polled() && time.has_fences() => true,
            _ if is_own => self.is_handed_over(write, one),
            _ => self.clock.is_published(Some(write), time),
        }
    }

    /// Whether a store has the value of the one in a cell.
    fn stores_the_same(&self, one: &Run, write: u64, is_own: bool, event: &Operands<'_>) -> bool {
        let Some(value) = value_of(one, event) else { return false };
        // The lanes of this event have not stored yet.
        let lane = (thread_of(write) as u32).wrapping_sub(event.first);
        if is_own
            && write as u16 == one.site
            && lane < one.thread - event.first
            && event.mask >> lane & 1 != 0
            && event.addresses[lane as usize] == one.addr as u64
        {
            return value_of(&Run { thread: event.first + lane, ..*one }, event) == Some(value);
        }
        if value_at(one) == value
            || is_own
            || super::messages::is_known_race([write as u16, one.site])
        {
            return value_at(one) == value;
        }
        let start = Instant::now();
        while value_at(one) != value && start.elapsed() < STORE_DELAY {
            std::thread::yield_now();
        }
        value_at(one) == value
    }
}

/// Up to eight bytes of what a store writes, if they are known.
fn value_of(one: &Run, event: &Operands<'_>) -> Option<u64> {
    let value = event.operands[(one.thread - event.first) as usize];
    (one.flags & flag::HAS_VALUE != 0).then(|| value & u64::MAX >> (64 - 8 * one.size.min(8)))
}

/// The same, of what is there.
fn value_at(one: &Run) -> u64 {
    let mut bytes = [0; 8];
    // SAFETY: the kernel is about to write these bytes.
    bytes[..one.size.min(8)].copy_from_slice(std::hint::black_box(unsafe {
        bytes_at(one.addr..one.addr + one.size.min(8))
    }));
    u64::from_le_bytes(bytes)
}
