//! What is remembered of the accesses to a stretch of memory.
//!
//! Each *granule* of it has a cell for its last write and one for its last read. Granules are as large as
//! the accesses so far allow, up to eight bytes. From the top, a cell has a stamp, the thread's number in
//! its team, a [`mark`] and a site. So cells compare as their stamps do.
//!
//! Teams on several cores use cells without any order. An aligned word is never torn on x86-64, so at
//! worst an access is forgotten.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use davit_backends::lock;
use memmap2::{Advice, MmapOptions, MmapRaw};

use super::clock::{self, LaunchTime};

/// The step from one stamp to the next, as they lie in cells.
pub const TICK: u64 = 1 << 28;
const THREAD_SHIFT: u32 = 18;
pub const THREADS: u32 = 1024;
const MARK_SHIFT: u32 = 16;
/// More cells than this are mapped by themselves, and used again.
const LARGE: usize = 8192;
/// A longer array than this may be used only here and there.
const MOST_POPULATED: usize = 1 << 30;
const SPARES: usize = 12;

pub mod mark {
    /// In a write's cell, what sort it was.
    pub const PLAIN: u64 = 0;
    pub const VOLATILE: u64 = 1;
    pub const ATOMIC: u64 = 2;
    /// Several threads have stored the same value.
    pub const AGREED: u64 = 3;

    /// In a read's, where the other readers are that nothing has ordered before it.
    pub const ALONE: u64 = 0;
    pub const WARP: u64 = 1;
    pub const TEAM: u64 = 2;
    pub const LAUNCH: u64 = 3;
}

#[inline(always)]
pub fn cell(stamp: u64, thread: u64, mark: u64, site: u16) -> u64 {
    stamp | thread << THREAD_SHIFT | mark << MARK_SHIFT | u64::from(site)
}

#[inline(always)]
pub fn thread_of(cell: u64) -> u64 {
    (cell >> THREAD_SHIFT) % u64::from(THREADS)
}

#[inline(always)]
pub fn mark_of(cell: u64) -> u64 {
    cell >> MARK_SHIFT & 3
}

enum Storage {
    Small(Box<[UnsafeCell<u64>]>),
    Large(MmapRaw),
}

pub struct Cells {
    /// The bits of an offset that are within its granule.
    pub shift: u32,
    /// Any earlier stamp is left from other memory.
    pub birth: u64,
    count: usize,
    era: u64,
    storage: Storage,
    is_populated: [AtomicBool; 2],
}

// SAFETY: see the top of the file.
unsafe impl Sync for Cells {}

/// Storage with its era and birth, the oldest first. A page fault costs more than the accesses to its cells.
static SPARE: Mutex<Vec<(MmapRaw, u64, u64)>> = Mutex::new(Vec::new());

static REFINEMENTS: AtomicU64 = AtomicU64::new(0);

/// Counts the times that some cells have been replaced by finer ones.
pub fn refinements() -> u64 {
    REFINEMENTS.load(Relaxed)
}

impl Cells {
    /// `None` if there is no room.
    fn new(len: usize, shift: u32, time: &LaunchTime) -> Option<Self> {
        let (count, era) = (len.div_ceil(1 << shift), time.era);
        let with = |storage, birth| {
            Some(Self {
                shift,
                birth,
                count,
                era,
                storage,
                is_populated: [(); 2].map(|()| (birth != TICK).into()),
            })
        };
        if count <= LARGE {
            return with(Storage::Small((0..2 * count).map(|_| 0.into()).collect()), TICK);
        }
        let (bytes, mut spare) = (count.checked_mul(16)?, lock(&SPARE));
        let fits = |it: &(MmapRaw, u64, u64)| {
            (bytes..2 * bytes).contains(&it.0.len()) && it.1 == era && it.2 <= time.first
        };
        if let Some((memory, _, birth)) = spare.iter().position(fits).map(|at| spare.remove(at)) {
            return with(Storage::Large(memory), birth);
        }
        // The program has gone on to other sizes.
        spare.retain(|it| it.0.len() < bytes / 8);
        let memory = MmapOptions::new().len(bytes).no_reserve_swap().map_anon().ok()?;
        let _ = memory.advise(Advice::HugePage);
        with(Storage::Large(memory.into()), TICK)
    }

    /// The first of the cells for writes, and of those for reads.
    pub fn arrays(&self) -> [*mut u64; 2] {
        let first = match &self.storage {
            Storage::Small(all) => UnsafeCell::raw_get(all.as_ptr()),
            Storage::Large(memory) => memory.as_mut_ptr().cast(),
        };
        [first, first.wrapping_add(self.count)]
    }

    /// Gets the pages of one array at once. A cell is read before it is written, so each page would fault
    /// twice, and the second time interrupt every core.
    pub fn populate(&self, for_writes: bool) {
        let (index, len) = (usize::from(!for_writes), 8 * self.count);
        if let Storage::Large(memory) = &self.storage
            && len <= MOST_POPULATED
            && !self.is_populated[index].swap(true, Relaxed)
        {
            let _ = memory.advise_range(Advice::PopulateWrite, index * len, len);
        }
    }

    /// The same history in smaller granules.
    fn refined(&self, len: usize, shift: u32, time: &LaunchTime) -> Option<Self> {
        let mut new = Self::new(len, shift, time)?;
        let is_clear = new.birth == TICK;
        for (from, to) in self.arrays().into_iter().zip(new.arrays()) {
            for index in 0..new.count {
                // SAFETY: both cover the same bytes, and nobody else has the new ones yet.
                unsafe {
                    let cell = *from.add(index >> (self.shift - shift));
                    if cell >= self.birth || !is_clear {
                        *to.add(index) = cell;
                    }
                }
            }
        }
        new.birth = self.birth;
        REFINEMENTS.fetch_add(1, Relaxed);
        Some(new)
    }
}

impl Drop for Cells {
    fn drop(&mut self) {
        if let Storage::Large(memory) =
            std::mem::replace(&mut self.storage, Storage::Small(Box::new([])))
        {
            let mut spare = lock(&SPARE);
            let excess = (spare.len() + 1).saturating_sub(SPARES);
            spare.drain(..excess);
            spare.push((memory, self.era, clock::next_stamp()));
        }
    }
}

/// Has the cells of some memory, from its first access on.
#[derive(Default)]
pub struct Slot(Mutex<Option<Arc<Cells>>>);

impl Slot {
    /// Its cells, with granules that are no larger than `shift` says. A team that still uses larger
    /// ones only misses some races, until its next launch or block.
    pub(super) fn get(&self, len: usize, shift: u32, time: &LaunchTime) -> Option<Arc<Cells>> {
        let slot = &mut *lock(&self.0);
        let new = match slot.as_ref().filter(|it| it.era == time.era) {
            Some(old) if old.shift <= shift => return slot.clone(),
            Some(old) => old.refined(len, shift, time),
            None => Cells::new(len, shift, time),
        };
        Some(Arc::clone(slot.insert(Arc::new(new?))))
    }

    pub fn clear(&self) {
        *lock(&self.0) = None;
    }

    /// Whether the bytes at these offsets have been written since a stamp, or else read if `or_read`.
    /// A volatile store is there to be read.
    pub fn is_used(&self, offsets: Range<usize>, since: u64, or_read: bool) -> bool {
        lock(&self.0).as_ref().is_some_and(|cells| {
            let indices = offsets.start >> cells.shift
                ..offsets.end.div_ceil(1 << cells.shift).min(cells.count);
            let has_any = |array: *mut u64| {
                // SAFETY: the indices are within the arrays.
                indices.clone().map(|it| unsafe { *array.add(it) }).any(|it| {
                    it >= since.max(cells.birth) && (or_read || mark_of(it) != mark::VOLATILE)
                })
            };
            cells.arrays().into_iter().take(1 + usize::from(or_read)).any(has_any)
        })
    }
}
