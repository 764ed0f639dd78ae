//! Telling what the host has changed, and what only the device has.
//!
//! A shadow has the host's bytes as they were when the device's last caught up with them: by a copy
//! either way, or by being overwritten. Where the host's differ from it, they are the newer.
//! Where an instrumented host has written over a device's newer value, the shadow is poison.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use davit_backends::lock;
use davit_engine::{Device, HostAddr};
use rustix::mm::{MsyncFlags, msync};

use super::memory::{PAGE, bytes_at, cut, is_poison, is_readable, poison_for};
use super::record::Record;

/// What one thread takes of a large comparison.
const PART: usize = 1 << 20;
/// Bytes are judged in aligned words of this size, since a new value may share some with the old.
pub const WORD: usize = 8;

/// Threads use its bytes at once only where the program does the same with the host's.
pub struct Shadow(Box<[UnsafeCell<u8>]>);

// SAFETY: see above. At worst, a race gives a wrong verdict on a program that has a race.
unsafe impl Sync for Shadow {}

/// The same bytes on the host and in the shadow.
pub struct Pair<'a> {
    pub host: &'a [u8],
    pub shadow: &'a mut [u8],
}

/// A kernel that stores one is attaching a pointer, and has no result for the host.
fn is_device_address(word: &[u8]) -> bool {
    let value = word.try_into().map_or(0, usize::from_ne_bytes);
    (1 << 32..1 << 47).contains(&value) && super::Check::get().records.shared.get(value).is_some()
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
    pub fn maps(&self, host: Option<usize>, addr: usize) -> bool {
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
        self.each_word(device, self.bytes.clone(), |addr, pair, there| {
            if pair.host != there && is_address(pair.host) {
                lock(&self.state).pointees.entry(addr).or_insert(0);
            } else if pair.host != there {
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
    pub fn each_word<R>(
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

    /// The first byte of a range that the host has changed, and that the device has another value in.
    pub fn first_stale(&self, range: &Range<usize>) -> Option<usize> {
        cut(self.clip(range), PAGE).find_map(|part| {
            let Pair { host, shadow } = self.pair(&part, false)?;
            // SAFETY: only a kernel on a CPU asks, about bytes that it is about to read.
            let there = unsafe { bytes_at(part.clone()) };
            let is_stale = |&at: &usize| host[at] != shadow[at] && host[at] != there[at];
            (host != shadow)
                .then(|| (0..part.len()).find(is_stale))
                .flatten()
                .map(|at| part.start + at)
        })
    }

    /// Shows `visit` each word with a result that only the device has, and a bit for each such byte of
    /// it, until it answers. With no shadow, the host has changed nothing.
    pub fn each_newer<R>(
        &self,
        device: &Device,
        range: Range<usize>,
        mut visit: impl FnMut(Range<usize>, u8) -> Option<R>,
    ) -> Option<R> {
        let to_host = self.mapping.get()?.0.range.begin().0.wrapping_sub(self.bytes.start);
        cut(range, PAGE).find_map(|page| {
            let (start, there) =
                (page.start.wrapping_add(to_host), self.read(device, page.clone())?);
            let is_there = !self.is_freed.load(Relaxed)
                && is_readable(start)
                && is_readable(start + page.len() - 1);
            // SAFETY: the host's bytes are there.
            let host = is_there
                .then(|| unsafe { bytes_at(start..start + page.len()) })
                .filter(|it| **it != *there)?;
            let (shadow, state) =
                (self.pair(&page, false).map_or(host, |it| it.shadow), lock(&self.state));
            cut(page.clone(), WORD).find_map(|word| {
                let part = word.start - page.start..word.end - page.start;
                let bytes =
                    there[part.clone()].iter().zip(&host[part.clone()]).zip(poison_for(&word));
                let bits = bytes.rev().fold(0, |bits, ((there, host), poison)| {
                    bits << 1 | u8::from(there != host && there != poison)
                });
                let is_unchanged = || {
                    host[part.clone()] == shadow[part.clone()]
                        && !is_poison(word.start, &shadow[part.clone()])
                };
                (bits != 0
                    && is_unchanged()
                    && !state.is_pointer(word.start)
                    && !is_device_address(&there[part.clone()]))
                .then(|| visit(word, bits))?
            })
        })
    }

    /// The first element in a range that has such a byte.
    pub fn first_newer(&self, device: &Device, range: Range<usize>) -> Option<usize> {
        let addr = self.each_newer(device, range, |word, _| Some(word.start))?;
        (!lock(&self.state).is_doubtful).then_some(addr)
    }

    /// The host is about to write. Even if it writes what was there, that is then the newer value.
    pub fn note_host_write(&self, device: &Device, range: Range<usize>) {
        self.each_word(device, range, |addr, Pair { shadow, .. }, there| {
            if shadow != there && !is_poison(addr, there) {
                shadow.copy_from_slice(poison_for(&(addr..addr + shadow.len())));
            }
            None::<()>
        });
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
