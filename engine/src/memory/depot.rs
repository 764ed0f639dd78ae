//! The free memory that no thread has cached, and the policy for how much of it to keep. Threads
//! come here, under a lock, for a slab at a time.
//!
//! *Idle* memory is the slabs with no block in use, and the pages that large ones have been broken
//! into. All the rest of what the pool has from the back end counts as *live*.

use std::collections::BTreeMap;
use std::ops::Range;

use super::class::Class;
use super::slab::{Block, SlabRef};
use crate::base::{DeviceAddr, FreeRanges, MemoryKind, PAGE};

/// This much idle memory is never worth a call to the back end, or a thread to sweep it.
pub(super) const SLACK: usize = 16 << 20;
const KINDS: [MemoryKind; 3] = [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared];

type Key = (MemoryKind, Class, DeviceAddr);

/// A slab with at least one block in the depot.
struct Stock {
    slab: SlabRef,
    /// A bit for each of those blocks.
    free: u64,
    /// Its key in [`Depot::idle`], if all its blocks are here.
    idle_since: Option<u64>,
}

/// Idle memory that the depot has given up, and that has to go to the back end.
#[derive(Default)]
#[must_use]
pub(super) struct Surplus {
    pub slabs: Vec<SlabRef>,
    pub pages: Vec<(MemoryKind, Range<usize>)>,
}

#[derive(Default)]
pub(super) struct Depot {
    stock: BTreeMap<Key, Stock>,
    /// The idle slabs, by the time on `clock` at which they became so.
    idle: BTreeMap<u64, Key>,
    idle_slab_bytes: usize,
    clock: u64,
    /// The idle pages of each kind.
    pages: [FreeRanges; 3],
    /// The bytes that the pool has from the back end, and the most that have been live at once.
    reserved: usize,
    peak: usize,
    /// The most idle bytes to keep, if the program has said. It replaces the rest of the policy.
    limit: Option<usize>,
    /// The most to keep otherwise.
    ceiling: usize,
    /// The time of the last sweep, and the fewest idle bytes that `pages` has had since.
    last_sweep: u64,
    unused_pages: usize,
    /// How much the threads' caches may hold, and whether that has grown since the last sweep.
    cache_room: usize,
    have_caches_grown: bool,
    /// The part of that room which is for large blocks.
    large_room: usize,
}

/// The mask of all the blocks in a slab.
pub(super) fn all_blocks(class: Class) -> u64 {
    u64::MAX >> (64 - class.blocks())
}

impl Depot {
    pub fn new(limit: Option<usize>, ceiling: usize) -> Self {
        Self { limit, ceiling, ..Self::default() }
    }

    pub fn reserved(&self) -> usize {
        self.reserved
    }

    fn page_bytes(&self) -> usize {
        self.pages.iter().map(FreeRanges::bytes).sum()
    }

    fn idle_bytes(&self) -> usize {
        self.idle_slab_bytes + self.page_bytes()
    }

    fn live_bytes(&self) -> usize {
        self.reserved - self.idle_bytes()
    }

    /// Notes that the back end has supplied memory, which is now live.
    pub fn grow(&mut self, bytes: usize) {
        self.reserved += bytes;
        self.note_peak();
    }

    fn note_peak(&mut self) {
        self.peak = self.peak.max(self.live_bytes());
    }

    /// Takes all the free blocks of one slab, so that no other thread will share its record.
    pub fn take(&mut self, kind: MemoryKind, class: Class) -> Option<(SlabRef, u64)> {
        let last = (kind, class.largest_substitute(), DeviceAddr(usize::MAX));
        let (&key, _) = self.stock.range((kind, class, DeviceAddr(0))..=last).next()?;
        let found = self.remove(key);
        self.note_peak();
        found
    }

    fn remove(&mut self, key: Key) -> Option<(SlabRef, u64)> {
        let stock = self.stock.remove(&key)?;
        if let Some(since) = stock.idle_since {
            self.idle.remove(&since);
            self.idle_slab_bytes -= key.1.slab_size();
        }
        Some((stock.slab, stock.free))
    }

    pub fn put(&mut self, block: Block) {
        let key = (block.kind, block.class, block.base);
        let new = Stock { slab: block.slab, free: 0, idle_since: None };
        let stock = self.stock.entry(key).or_insert(new);
        stock.free |= block.bit();
        if stock.free == all_blocks(block.class) {
            self.clock += 1;
            stock.idle_since = Some(self.clock);
            self.idle.insert(self.clock, key);
            self.idle_slab_bytes += block.class.slab_size();
        }
    }

    /// Takes the idle slabs of a kind that hold one large block, so that their pages can be joined.
    pub fn take_large(&mut self, kind: MemoryKind) -> Vec<SlabRef> {
        let large = self.stock.range((kind, Class::SMALLEST_LARGE, DeviceAddr(0))..);
        let keys: Vec<_> = large.map(|(&key, _)| key).take_while(|key| key.0 == kind).collect();
        keys.into_iter().filter_map(|key| Some(self.remove(key)?.0)).collect()
    }

    pub fn put_pages(&mut self, kind: MemoryKind, pages: Range<usize>) {
        self.pages[kind as usize].insert(pages);
    }

    pub fn take_pages(&mut self, kind: MemoryKind, bytes: usize) -> Option<DeviceAddr> {
        let start = self.pages[kind as usize].take(bytes, PAGE)?;
        self.unused_pages = self.unused_pages.min(self.page_bytes());
        self.note_peak();
        Some(DeviceAddr(start))
    }

    /// What has to go before the back end is asked for `bytes` more. The pool then has at most
    /// twice the most that has been live, and [`SLACK`].
    pub fn surplus_before(&mut self, bytes: usize) -> Surplus {
        let live = self.live_bytes().saturating_add(bytes);
        let budget = self.peak.max(live).saturating_mul(2).saturating_add(SLACK);
        self.shrink_to(self.limit.unwrap_or(budget - live))
    }

    /// What is past the most that may be idle, if there is any.
    pub fn surplus_after_free(&mut self) -> Option<Surplus> {
        let most = self.limit.unwrap_or(self.ceiling);
        (self.idle_bytes() > most).then(|| self.shrink_to(most))
    }

    /// Gives up idle memory until no more than `kept` bytes of it remain: first the pages, which
    /// have been passed over, and then the slabs that have been idle longest.
    pub fn shrink_to(&mut self, kept: usize) -> Surplus {
        let pages = self.give_up_pages(self.idle_bytes().saturating_sub(kept));
        Surplus { pages, slabs: self.give_up_slabs(|depot, _| depot.idle_bytes() > kept) }
    }

    fn give_up_pages(&mut self, bytes: usize) -> Vec<(MemoryKind, Range<usize>)> {
        let (mut left, mut taken) = (bytes.next_multiple_of(PAGE), Vec::new());
        for kind in KINDS {
            while let Some(range) = self.pages[kind as usize].take_shortest(left) {
                left -= range.len();
                self.reserved -= range.len();
                taken.push((kind, range));
            }
        }
        self.unused_pages = self.unused_pages.min(self.page_bytes());
        taken
    }

    /// Gives up the oldest slab for as long as `is_due` says so, given when that became idle.
    fn give_up_slabs(&mut self, is_due: impl Fn(&Self, u64) -> bool) -> Vec<SlabRef> {
        let oldest = || {
            let (_, &key) =
                self.idle.first_key_value().filter(|(since, _)| is_due(self, **since))?;
            self.reserved -= key.1.slab_size();
            Some(self.remove(key)?.0)
        };
        std::iter::from_fn(oldest).collect()
    }

    /// Notes that a thread's cache may now hold that many more bytes.
    pub fn widen_caches(&mut self, bytes: usize) {
        self.cache_room += bytes;
        self.have_caches_grown = true;
    }

    /// Lets a core's cache hold that many more bytes of large blocks, unless all the caches together
    /// would then have room for more than `most`.
    pub fn grant_large_room(&mut self, bytes: usize, most: usize) -> bool {
        let is_granted = self.limit.is_none() && self.large_room + bytes <= most;
        if is_granted {
            self.large_room += bytes;
            self.widen_caches(bytes);
        }
        is_granted
    }

    /// Notes that the caches have been emptied.
    pub fn forget_caches(&mut self) {
        (self.cache_room, self.large_room) = (0, 0);
    }

    /// Whether so much may be unused that the pool should be swept.
    pub fn needs_sweeping(&self) -> bool {
        self.limit.is_none() && self.idle_bytes() + self.cache_room > SLACK
    }

    /// Says whether to empty the caches in this sweep: they are large, and have stopped growing.
    pub fn are_caches_due(&mut self) -> bool {
        !std::mem::take(&mut self.have_caches_grown) && self.cache_room > SLACK / 2
    }

    /// Gives up what has been idle ever since the last call.
    pub fn sweep(&mut self) -> Surplus {
        let last_sweep = std::mem::replace(&mut self.last_sweep, self.clock);
        let pages = self.give_up_pages(self.unused_pages);
        self.unused_pages = self.page_bytes();
        Surplus { pages, slabs: self.give_up_slabs(|_, since| since <= last_sweep) }
    }
}
