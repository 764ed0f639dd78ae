//! Telling what the host has changed, and what a copy back would lose or has not brought.
//!
//! A shadow has the host's bytes as they were when the device's last caught up with them: by a copy
//! either way, or by being overwritten. Where the host's differ from it, they are the newer.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use davit_backends::lock;
use davit_engine::backend::{Command, Route, strided};
use davit_engine::interface::Operation;
use davit_engine::tool::{EventContext, Site};
use davit_engine::{Device, HostAddr};
use rustix::mm::{MsyncFlags, msync};

use super::findings::Mistake;
use super::memory::{PAGE, bytes_at, cut, find_poison, is_poison, is_readable};
use super::record::{Kernels, Record};
use super::{CONSTRUCT, Check, traps};

/// What one thread takes of a large comparison.
const PART: usize = 1 << 20;
/// Bytes are judged in aligned words of this size, since a new value may share some with the old.
const WORD: usize = 8;

/// Threads use its bytes at once only where the program does the same with the host's.
pub struct Shadow(Box<[UnsafeCell<u8>]>);

// SAFETY: see above. At worst, a race gives a wrong verdict on a program that has a race.
unsafe impl Sync for Shadow {}

/// The same bytes on the host and in the shadow.
struct Pair<'a> {
    host: &'a [u8],
    shadow: &'a mut [u8],
}

impl Record {
    /// `range` is within one page of the program's bytes. `None` if the host's are gone.
    fn pair(&self, range: &Range<usize>, probes: bool) -> Option<Pair<'_>> {
        let (offset, Shadow(shadow)) = (range.start - self.bytes.start, self.shadow.get()?);
        let (host, shadow) =
            (self.mapping.get()?.0.range.begin().0 + offset, &shadow[offset..][..range.len()]);
        let is_there = || !probes || (is_readable(host) && is_readable(host + range.len() - 1));
        // SAFETY: the host's bytes are there, and see `Shadow`.
        (!range.is_empty() && !self.is_freed.load(Relaxed) && is_there()).then(|| unsafe {
            let shadow =
                std::slice::from_raw_parts_mut(UnsafeCell::raw_get(shadow.as_ptr()), range.len());
            Pair { host: bytes_at(host..host + range.len()), shadow }
        })
    }

    /// Whether `host` is the address that its mapping puts at `addr`.
    fn maps(&self, host: Option<usize>, addr: usize) -> bool {
        let both = self.mapping.get().zip(host);
        both.is_some_and(|((mapping, _), host)| mapping.translate(HostAddr(host)).0 == addr)
    }

    pub fn start_shadow(&self) {
        // SAFETY: zeros are bytes.
        let shadow = Shadow(unsafe { Box::new_zeroed_slice(self.bytes.len()).assume_init() });
        self.catch_up_in(&shadow);
        let _ = self.shadow.set(shadow);
    }

    /// Fills a shadow that no other thread can see yet.
    fn catch_up_in(&self, Shadow(shadow): &Shadow) {
        let Some(host) = self.mapping.get().map(|it| it.0.range.begin().0) else { return };
        for part in cut(host..host + shadow.len(), PAGE).filter(|part| is_readable(part.start)) {
            let to = UnsafeCell::raw_get(shadow[part.start - host..].as_ptr());
            // SAFETY: the page is there, and the shadow has room.
            unsafe { to.copy_from(HostAddr(part.start).as_ptr(), part.len()) };
        }
    }

    /// The host may have changed a global before its image was loaded. Addresses differ anyway.
    pub fn start_shadow_from_image(&self, device: &Device, has_constructors: bool) {
        self.start_shadow();
        let is_address = |word: &[u8]| {
            let value = word.try_into().map_or(0, usize::from_ne_bytes);
            let page = HostAddr(value / PAGE * PAGE).as_ptr();
            // SAFETY: it only asks whether the page is mapped.
            (PAGE..1 << 47).contains(&value)
                && unsafe { msync(page, PAGE, MsyncFlags::ASYNC) }.is_ok()
        };
        self.each_word(device, self.bytes.clone(), |_, pair, there| {
            if pair.host != there && !is_address(pair.host) {
                pair.shadow.copy_from_slice(there);
                self.is_constructed.store(has_constructors, Relaxed);
            }
            None::<()>
        });
    }

    /// Takes the host's bytes in `range` to be no newer than the device's.
    pub fn catch_up(&self, range: &Range<usize>) {
        let pairs = cut(self.clip(range), PAGE).filter_map(|part| self.pair(&part, true));
        pairs.for_each(|pair| pair.shadow.copy_from_slice(pair.host));
    }

    /// The same, for the words that the device seems to have written.
    pub fn catch_up_where_written(&self, device: &Device, range: &Range<usize>) {
        self.each_word(device, self.clip(range), |_, pair, there| {
            if pair.shadow != there {
                pair.shadow.copy_from_slice(pair.host);
            }
            None::<()>
        });
    }

    /// Shows `visit` each word's address, and its bytes here and on the device, until it answers.
    fn each_word<R>(
        &self,
        device: &Device,
        range: Range<usize>,
        mut visit: impl FnMut(usize, Pair<'_>, &[u8]) -> Option<R>,
    ) -> Option<R> {
        cut(range, PAGE).find_map(|page| {
            let (Pair { host, shadow }, there) =
                (self.pair(&page, true)?, self.read(device, page.clone())?);
            cut(page.clone(), WORD).find_map(|word| {
                let part = word.start - page.start..word.end - page.start;
                let pair = Pair { host: &host[part.clone()], shadow: &mut shadow[part.clone()] };
                visit(word.start, pair, &there[part])
            })
        })
    }

    /// The first byte that the host has changed, in a range of a page that it had a moment ago.
    pub fn first_change(&self, range: &Range<usize>) -> Option<usize> {
        let Pair { host, shadow } = self.pair(&self.clip(range), false)?;
        Some(self.clip(range).start + host.iter().zip(shadow).position(|(new, old)| new != old)?)
    }

    /// The parts of `range`, each within a page, that the host has changed. `None` if it has
    /// given the memory back to the system.
    pub fn changed_pages(&self, device: &Device, range: Range<usize>) -> Option<Vec<Range<usize>>> {
        let scan = |range| -> Option<Vec<_>> {
            let judge = |page| match self.pair(&page, true) {
                Some(pair) => (pair.host != pair.shadow).then_some(Some(page)),
                None => Some(None),
            };
            cut(range, PAGE).filter_map(judge).collect()
        };
        if self.shadow.get().is_none() || self.is_freed.load(Relaxed) {
            return Some(Vec::new());
        }
        if range.len() < 4 * PART {
            return scan(range);
        }
        let parts: Vec<_> = cut(range, PART).map(|part| (part, Mutex::new(None))).collect();
        let workers = device.backend().workers();
        let helpers = workers.memory_helpers();
        workers.share(parts.len(), helpers, &|at| *lock(&parts[at].1) = scan(parts[at].0.clone()));
        let found: Option<Vec<_>> = parts.iter().map(|(_, found)| lock(found).take()).collect();
        found.map(|found| found.concat())
    }
}

/// Calls `visit` with each run of device bytes that a command reads or writes, whether it writes
/// them, and the host address at the other end if there is one.
fn each_run(command: &Command, mut visit: impl FnMut(Range<usize>, bool, Option<usize>)) {
    match (command, command.runs()) {
        (_, Some((first, axes))) => drop(strided::for_each_run(first, axes, &mut |run| {
            if run.route != Route::ToDevice {
                visit(
                    run.from..run.from + run.len,
                    false,
                    (run.route == Route::ToHost).then_some(run.to),
                );
            }
            if run.route != Route::ToHost {
                visit(
                    run.to..run.to + run.len,
                    true,
                    (run.route == Route::ToDevice).then_some(run.from),
                );
            }
            Ok(())
        })),
        (Command::Fill { to, .. } | Command::Attach { to, .. }, _) => {
            visit(to.0..to.0 + command.bytes(), true, None)
        }
        (&Command::FillRows { to, len, rows, .. }, _) => {
            let starts = (0..rows.count).map(|row| to.0 + row * rows.to_stride);
            starts.for_each(|start| visit(start..start + len, true, None));
        }
        _ => {}
    }
}

impl Check {
    pub(super) fn before_copy(&self, context: &EventContext<'_>, command: &Command) {
        traps::Inside::set(true);
        let mut found = None;
        each_run(command, |range, is_write, host| {
            let Some(record) = self.records.get(range.start).filter(|_| found.is_none()) else {
                return;
            };
            traps::forget(&record);
            let is_own = record.maps(host, range.start);
            let mistake = if record.clip(&range) != range && !record.is_global() {
                record.is_overrun.fetch_or(is_write, Relaxed);
                let addr =
                    if range.start < record.bytes.start { range.start } else { record.bytes.end };
                Some(Mistake::Outside { addr, is_write, by: "a copy" })
            } else if is_own && !is_write {
                self.judge_copy_back(context.device, &record, record.clip(&range))
            } else {
                None
            };
            found = mistake.map(|mistake| (mistake, record));
        });
        if let Some((mistake, record)) = &found {
            self.findings.add(*mistake, record, context.origin.site);
        }
    }

    fn judge_copy_back(
        &self,
        device: &Device,
        record: &Record,
        range: Range<usize>,
    ) -> Option<Mistake> {
        let is_asked_for = CONSTRUCT.get().is_none_or(|(it, _)| matches!(it, Operation::Update));
        let may_be_meant = is_asked_for || lock(&record.state).has_rival;
        let mut doubt = None;
        let lost = record.changed_pages(device, range.clone())?.into_iter().find_map(|page| {
            record.each_word(device, page, |addr, Pair { host, shadow }, there| {
                let is_lost = host != shadow && host != there;
                let is_written = there != shadow && !is_poison(addr, there);
                if is_lost && is_written && !record.is_exposed.load(Relaxed) {
                    let both = Mistake::Overwrites { addr, is_sure: !may_be_meant };
                    doubt = doubt.or(Some(both));
                }
                (is_lost && !is_written).then_some(Mistake::Overwrites { addr, is_sure: true })
            })
        });
        lost.or(doubt).or_else(|| {
            let there = record
                .may_be_unfilled
                .load(Relaxed)
                .then(|| record.read(device, range.clone()))??;
            // Short runs are more likely padding than a mistake.
            let rest = |addr: usize| {
                &there[addr - range.start..(addr + 2 * WORD).min(range.end) - range.start]
            };
            let mut from = range.start;
            while let Some(addr) = find_poison(from, &there[from - range.start..]) {
                if is_poison(addr, rest(addr))
                    && (rest(addr).len() == 2 * WORD || addr == range.start)
                {
                    return Some(Mistake::BringsUnfilled { addr });
                }
                from = addr + 4;
            }
            None
        })
    }

    pub(super) fn after_copy(&self, command: &Command) {
        each_run(command, |range, is_write, host| {
            let Some(record) = self.records.get(range.start) else { return };
            if is_write && range == record.bytes {
                record.may_be_unfilled.store(false, Relaxed);
            }
            let is_own = record.maps(host, range.start);
            if let Some(host) = host.filter(|_| is_own && !is_write) {
                let rival = |other: &Record| lock(&other.state).has_rival = true;
                self.each_record_over(host..host + range.len(), Some(record.device), rival);
            }
            let state = &mut *lock(&record.state);
            if is_own && range == record.bytes {
                (state.has_diverged, state.has_rival, state.baseline) = (false, false, None);
            }
            state.has_diverged |= is_write && !is_own && !matches!(command, Command::Attach { .. });
            if is_write || is_own {
                record.is_constructed.store(false, Relaxed);
                record.catch_up(&range);
            }
            match (is_write, is_own) {
                (true, true) => {
                    (state.is_sent, state.idle_map, state.kernels) = (true, None, Kernels::None)
                }
                (false, _) => (state.debt, state.kernels) = (None, Kernels::None),
                _ => {}
            }
        });
        traps::Inside::set(false);
    }

    /// Reports results that a `from` was to bring back. `end` has unmapped them, if anything has.
    pub(super) fn check_debt(&self, device: &Device, record: &Record, end: Option<&'static Site>) {
        let mut state = lock(&record.state);
        // A program may exit from inside `target data`.
        let debt = state.debt.take().filter(|debt| end.is_some() || debt.launches.is_some());
        let Some(debt) = debt.filter(|_| state.kernels != Kernels::None) else { return };
        let is_pointer = |addr: usize| {
            state.pointees.range(addr.saturating_sub(7)..addr + WORD).next().is_some()
        };
        let is_result = |addr, pair: Pair<'_>, there: &[u8]| {
            (there != pair.shadow && !is_poison(addr, there) && !is_pointer(addr)).then_some(())
        };
        let is_unchanged = state.baseline.is_some() && state.baseline == record.hash(device);
        if !is_unchanged && record.each_word(device, record.bytes.clone(), is_result).is_some() {
            // Routines often say `tofrom` of scratch space, or of what they only read.
            let is_sure = !debt.is_tofrom || (state.is_sent && state.kernels != Kernels::Several);
            self.findings.add(Mistake::Lost { end, is_sure }, record, debt.site);
        }
    }
}
