//! One device's mapped ranges: entries with reference counts, found through a [`Table`].
//!
//! 1. An entry is reused as soon as it is dead and has no user, in a new *generation*, which its
//!    record repeats. Every step on a [`Found`] entry checks that. After its last generation an
//!    entry waits for a grace period, so a pinned thread never sees one number twice.
//! 2. A *user*, which holds an [`EntryRef`], keeps the generation and its device memory. Counts cannot do that job:
//!    `update` takes none and `delete` zeroes them. A `Gone` entry takes no new users.
//! 3. The thread that makes an entry `Gone` is a user, and unlinks it before leaving. So the
//!    last user of a `Gone` entry knows that it is unlinked, and takes it back. That user also
//!    frees the device memory, at once: a deferred drop might never run.
//! 4. A construct releases only counts that it took itself, or counts of entries that it has
//!    seen `Settled`.
//! 5. The only waits are for another thread's transfer of the entry in question: for `Filled`
//!    or `Settled` before using it, and for `Leaving` to end before mapping its range again.
//!    A thread that finds a `Gone` entry unlinks it itself.

mod attachments;
mod entry;
mod found;
mod recent;
mod state;

use std::ptr::{self, NonNull};

pub use entry::{Contents, Entry, EntryRef, Released};
pub use found::{Found, Refusal};
use recent::{Key, RecentEntries};
use state::LAST_GENERATION;
pub use state::{Counts, Phase, State};

use crate::base::{HostAddr, HostRange, Mapping, Span, Storage};
use crate::memory::Block;
use crate::raw::NodeCache;
use crate::raw::reclaim::{Guard, NodeBox, Participant, Recycler};
use crate::raw::table::{Record, Table};

/// What one thread needs in order to read and write any [`Mappings`].
#[derive(Default)]
pub struct ThreadCache {
    /// Its part of the table.
    pub nodes: NodeCache,
    entries: Recycler<Entry>,
    recent: RecentEntries,
}

impl ThreadCache {
    /// See [`Participant::pin`].
    #[inline(always)]
    pub fn pin(&self) -> Guard {
        self.nodes.pin()
    }

    /// An entry that is in no table, and whose one user is the caller.
    #[inline(always)]
    pub fn new_entry(
        &mut self,
        contents: Contents,
        storage: Storage,
        phase: Phase,
        counts: Counts,
    ) -> EntryRef {
        let entry = self.entries.take();
        entry.renew(contents, State::new(storage, phase, counts));
        EntryRef(entry.into_raw())
    }

    /// Stops using an entry. The last user of a dead one gets its block, if it has one, to free.
    ///
    /// # Safety
    /// If the caller made the entry `Gone`, it is not linked (rule 3).
    #[inline(always)]
    #[must_use]
    pub unsafe fn leave(&mut self, user: EntryRef) -> Option<Block> {
        let (entry, Contents { mapping, slab }) = user.leave()?;
        // SAFETY: we were its last user, so it and its block are ours, and rule 3 says that it is
        // unlinked. A spare entry is written only through atomics, and is freed after a grace period.
        unsafe {
            match entry.as_ref().state().generation() {
                LAST_GENERATION => self.entries.retire(entry),
                _ => self.entries.give(NodeBox::from_raw(entry)),
            }
            self.entries.collect();
            Some(Block::containing(mapping.device, slab?))
        }
    }
}

/// A set of entries whose host ranges do not overlap.
#[derive(Default)]
pub struct Mappings {
    table: Table,
}

/// The bits of a record's value that hold a generation; entries are aligned beyond them.
const GENERATION_BITS: usize = align_of::<Entry>() - 1;
const _: () = assert!(LAST_GENERATION as usize <= GENERATION_BITS);

impl EntryRef {
    #[inline]
    fn record(&self) -> Record {
        let value = self.0.as_ptr().expose_provenance() | self.state().generation() as usize;
        Record { span: self.range.0, value }
    }

    /// The entry as a look-up would find it.
    pub fn found<'g>(&self, guard: &'g Guard) -> Found<'g> {
        found(self.record(), guard)
    }
}

#[inline]
fn entry_of(record: Record) -> *mut Entry {
    ptr::with_exposed_provenance_mut(record.value & !GENERATION_BITS)
}

#[inline]
fn found(record: Record, _guard: &Guard) -> Found<'_> {
    // SAFETY: callers pass records that they found under the guard, or whose entry they use. An
    // entry is freed only a grace period after it is unlinked and has no user (rules 1 and 3).
    let entry = unsafe { &*entry_of(record) };
    let generation = (record.value & GENERATION_BITS) as u64;
    Found { entry, generation, range: HostRange(record.span) }
}

impl Mappings {
    /// Whether some entry holds `addr`. Reads no entry, so threads that count do not slow it.
    #[inline]
    pub fn holds(&self, addr: HostAddr, guard: &Guard) -> bool {
        self.table.get(addr.0, guard, None).is_some()
    }

    #[inline]
    fn key(&self, addr: HostAddr, guard: &Guard) -> Key {
        Key { addr, mappings: ptr::from_ref(self).addr(), era: guard.era() }
    }

    /// The entry in which this thread has lately found the first byte of `range`, if that has all
    /// the rest too. It may be `Gone`, even though another entry now holds the range.
    #[inline(always)]
    pub fn recent<'g>(
        &'g self,
        range: HostRange,
        guard: &'g Guard,
        cache: &ThreadCache,
    ) -> Option<Found<'g>> {
        let record = cache.recent.get(self.key(range.begin(), guard))?;
        (range.0.end <= record.span.end).then(|| found(record, guard))
    }

    /// As [`Self::recent`], or else [`Self::containing`].
    #[inline(always)]
    pub fn recent_or_containing<'g>(
        &'g self,
        range: HostRange,
        guard: &'g Guard,
        cache: &ThreadCache,
    ) -> Option<Found<'g>> {
        match self.recent(range, guard, cache) {
            None => self.containing(range, guard, cache),
            found => found,
        }
    }

    /// The entry that holds the first byte of `range` and all the rest. It may be `Gone`.
    #[inline(never)]
    pub fn containing<'g>(
        &'g self,
        range: HostRange,
        guard: &'g Guard,
        cache: &ThreadCache,
    ) -> Option<Found<'g>> {
        let key = self.key(range.begin(), guard);
        let record = self.table.get(range.0.begin, guard, Some(&cache.nodes.local.fingers))?;
        cache.recent.set(key, record);
        (range.0.end <= record.span.end).then(|| found(record, guard))
    }

    /// The lowest entry that overlaps `range`, or that holds its address if it is empty.
    #[inline(never)]
    pub fn find<'g>(
        &'g self,
        range: HostRange,
        guard: &'g Guard,
        cache: &mut ThreadCache,
    ) -> Option<Found<'g>> {
        let (Span { begin, end }, key) = (range.0, self.key(range.begin(), guard));
        let span = Span { begin, end: end.max(begin.saturating_add(1)) };
        loop {
            let record = self.table.first_in(span, guard, Some(&cache.nodes.local.fingers))?;
            let entry = found(record, guard);
            if entry.state().phase() != Phase::Gone {
                if record.span.begin <= begin {
                    cache.recent.set(key, record);
                }
                return Some(entry);
            }
            self.table.remove(record, guard, &mut cache.nodes.local);
        }
    }

    /// The entry that a pointer to `addr` refers to: the one that holds it, or else the next
    /// one if it was mapped from a base at or below `addr`.
    ///
    /// ```c
    /// #pragma omp target enter data map(to: p[100:10])
    /// #pragma omp target  // p itself points below the mapped bytes
    /// p[100]++;
    /// ```
    #[inline]
    pub fn find_pointee<'g>(
        &'g self,
        addr: HostAddr,
        guard: &'g Guard,
        cache: &mut ThreadCache,
    ) -> Option<(Found<'g>, Mapping)> {
        if let Some(entry) = self.recent(HostRange::at(addr), guard, cache)
            && !entry.has_ended()
            && let Some(mapping) = entry.mapping()
        {
            return Some((entry, mapping));
        }
        let next =
            self.find_mapping(HostRange(Span { begin: addr.0, end: usize::MAX }), guard, cache);
        next.filter(|(_, mapping)| mapping.range.begin().min(mapping.base) <= addr)
    }

    /// As [`Self::find`], with what the entry maps.
    #[inline]
    pub fn find_mapping<'g>(
        &'g self,
        range: HostRange,
        guard: &'g Guard,
        cache: &mut ThreadCache,
    ) -> Option<(Found<'g>, Mapping)> {
        loop {
            let entry = self.find(range, guard, cache)?;
            if let Some(mapping) = entry.mapping() {
                return Some((entry, mapping));
            }
        }
    }

    /// Every entry, in address order.
    pub fn iter<'g>(&'g self, guard: &'g Guard) -> impl Iterator<Item = Found<'g>> {
        self.table.iter(guard).map(|record| found(record, guard))
    }

    /// Adds a [new entry](ThreadCache::new_entry). If another overlaps it, this ends it and returns false.
    #[inline(always)]
    pub fn link(&self, user: &EntryRef, cache: &mut ThreadCache) -> bool {
        cache.nodes.local.collect();
        let (record, guard) = (user.record(), cache.pin());
        let key = self.key(user.range.begin(), &guard);
        if self.table.insert(record, &guard, &mut cache.nodes.local).is_err() {
            user.advance(Phase::Gone);
            return false;
        }
        cache.recent.set(key, record);
        true
    }

    /// Adds an entry that has no counts, or returns the mapping that is in the way.
    pub fn insert_uncounted(
        &self,
        mapping: Mapping,
        storage: Storage,
        cache: &mut ThreadCache,
    ) -> Result<(), Mapping> {
        loop {
            if let Some((_, other)) = self.find_mapping(mapping.range, &cache.pin(), cache) {
                return Err(other);
            }
            let contents = Contents { mapping, slab: None };
            let user = cache.new_entry(contents, storage, Phase::Settled, Counts::NONE);
            let is_linked = self.link(&user, cache);
            // SAFETY: if we have ended the entry, it is not linked. It owns no memory that would need freeing.
            let _ = unsafe { cache.leave(user) };
            if is_linked {
                return Ok(());
            }
        }
    }

    /// Removes the entry of that storage that starts at `addr`, if there is one.
    pub fn remove_uncounted(
        &self,
        addr: HostAddr,
        storage: Storage,
        cache: &mut ThreadCache,
    ) -> Option<Mapping> {
        let guard = cache.pin();
        let entry = self.find(HostRange::at(addr), &guard, cache)?;
        if entry.range.begin() != addr || entry.state().storage() != storage {
            return None;
        }
        let user = entry.use_settled(Counts::NONE)?;
        drop(guard);
        let ended = user.advance(Phase::Gone).then_some(*user);
        // SAFETY: the entry is one of ours, and we unlink it before we leave. It owns no memory.
        unsafe {
            self.unlink(&user, cache);
            let _ = cache.leave(user);
        }
        ended
    }

    /// Ends an entry: one whose last reference the caller released, one that it created and
    /// could not fill, or one without counts. Another thread may unlink it first (rule 5).
    ///
    /// # Safety
    /// The entry belongs to these mappings.
    #[inline]
    pub unsafe fn unlink(&self, user: &EntryRef, cache: &mut ThreadCache) {
        user.advance(Phase::Gone);
        self.table.remove(user.record(), &cache.pin(), &mut cache.nodes.local);
        cache.nodes.local.collect();
    }
}

impl Drop for Mappings {
    fn drop(&mut self) {
        let guard = Participant::default().pin();
        for record in self.table.iter(&guard) {
            // An entry that still has a user is leaked rather than left dangling.
            if !found(record, &guard).entry.has_users() {
                // SAFETY: it came from a `NodeBox` and has no user. A reader of an earlier
                // generation, in another table, may still be looking at it.
                unsafe {
                    guard.defer(move || {
                        drop(NodeBox::from_raw(NonNull::new_unchecked(entry_of(record))))
                    })
                };
            }
        }
        drop(guard);
        crate::raw::reclaim::ticket();
    }
}
