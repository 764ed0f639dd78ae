//! One device's mapped ranges: entries with reference counts, found through a [`Table`].
//!
//! 1. An entry is reused as soon as it is dead and has no user, in a new *generation*, which its
//!    record repeats. Every step on a [`Found`] entry checks that. After its last generation an
//!    entry waits for a grace period, so a pinned thread never sees one number twice.
//! 2. A [`User`] keeps the generation and its device memory. Counts cannot do that job:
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
mod state;

use std::ptr::{self, NonNull};

pub(crate) use attachments::POINTER;
pub use entry::{Entry, Mapping, Released, User};
pub use found::{Found, Retained};
pub use state::{Counts, Phase, State, Storage};

use crate::addr::{HostAddr, HostRange};
use crate::reclaim::{Guard, NodeBox, Participant, Recycler};
use crate::table::{Local, Record, Span, Table};
use state::LAST_GENERATION;

/// What one thread needs to read and write any [`Mappings`].
#[derive(Default)]
pub struct Heap {
    /// Its leaves and fingers.
    pub local: Local,
    /// Its supply of entries.
    pub entries: Recycler<Entry>,
    participant: Participant,
}

impl Heap {
    /// See [`Participant::pin`].
    #[inline]
    pub fn pin(&self) -> Guard {
        self.participant.pin()
    }

    /// See [`Recycler::relieve`].
    #[inline(always)]
    pub fn relieve(&mut self) {
        self.local.relieve();
        self.entries.relieve();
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

#[inline(always)]
fn record_of(range: HostRange, entry: NonNull<Entry>, generation: u64) -> Record {
    Record { span: range.0, value: entry.as_ptr().expose_provenance() | generation as usize }
}

#[inline(always)]
fn entry_of(record: Record) -> *mut Entry {
    ptr::with_exposed_provenance_mut(record.value & !GENERATION_BITS)
}

/// Takes back an entry.
///
/// # Safety
/// It came from a `NodeBox`, has no user, is not linked, and is the caller's to take.
#[inline(always)]
unsafe fn recycle(entry: NonNull<Entry>, heap: &mut Heap) {
    // SAFETY: the caller's contract. A spare entry is written only through atomics, and is not
    // freed without a grace period.
    unsafe {
        match entry.as_ref().state().generation() {
            LAST_GENERATION => heap.entries.retire(entry),
            _ => heap.entries.give(NodeBox::from_raw(entry)),
        }
    }
}

impl Mappings {
    #[inline(always)]
    fn found<'g>(&'g self, record: Record, _guard: &'g Guard) -> Found<'g> {
        // SAFETY: callers pass records of this table that they found under the guard, and an
        // entry is freed only a grace period after it is unlinked (rules 1 and 3).
        let entry = unsafe { &*entry_of(record) };
        Found {
            entry,
            generation: (record.value & GENERATION_BITS) as u64,
            range: HostRange(record.span),
        }
    }

    /// Whether some entry holds `addr`. Reads no entry, so threads that count do not slow it.
    #[inline]
    pub fn holds(&self, addr: HostAddr, guard: &Guard) -> bool {
        self.table.get(addr.0, guard, None).is_some()
    }

    /// The entry that holds the first byte of `range` and all the rest. It may be `Gone`.
    #[inline(always)]
    pub fn containing<'g>(
        &'g self,
        range: HostRange,
        guard: &'g Guard,
        heap: &Heap,
    ) -> Option<Found<'g>> {
        let record = self
            .table
            .get(range.0.begin, guard, Some(&heap.local.fingers))
            .filter(|record| range.0.end <= record.span.end)?;
        Some(self.found(record, guard))
    }

    /// The lowest entry that overlaps `range`, or that holds its address if it is empty.
    #[inline(always)]
    pub fn find<'g>(
        &'g self,
        range: HostRange,
        guard: &'g Guard,
        heap: &mut Heap,
    ) -> Option<Found<'g>> {
        let Span { begin, end } = range.0;
        loop {
            let record = self.table.first_in(
                Span { begin, end: end.max(begin.saturating_add(1)) },
                guard,
                Some(&heap.local.fingers),
            )?;
            let entry = self.found(record, guard);
            if entry.state().phase() != Phase::Gone {
                return Some(entry);
            }
            self.table.remove(record, guard, &mut heap.local);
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
        heap: &mut Heap,
    ) -> Option<(Found<'g>, Mapping)> {
        let next =
            self.find_mapping(HostRange(Span { begin: addr.0, end: usize::MAX }), guard, heap);
        next.filter(|(_, mapping)| mapping.range.begin().min(mapping.base) <= addr)
    }

    /// As [`Self::find`], with what the entry maps.
    #[inline]
    pub fn find_mapping<'g>(
        &'g self,
        range: HostRange,
        guard: &'g Guard,
        heap: &mut Heap,
    ) -> Option<(Found<'g>, Mapping)> {
        loop {
            let found = self.find(range, guard, heap)?;
            if let Some(mapping) = found.mapping() {
                return Some((found, mapping));
            }
        }
    }

    /// Every entry, in address order.
    pub fn iter<'g>(&'g self, guard: &'g Guard) -> impl Iterator<Item = Found<'g>> {
        self.table.iter(guard).map(|record| self.found(record, guard))
    }

    /// Adds an entry whose one user is the caller. `None` if another overlaps it.
    #[inline]
    pub fn insert(
        &self,
        mapping: Mapping,
        (storage, phase, counts): (Storage, Phase, Counts),
        guard: &Guard,
        heap: &mut Heap,
    ) -> Option<User> {
        let entry = heap.entries.take();
        let generation = entry.renew(mapping, State::new(storage, phase, counts));
        let entry = entry.into_raw();
        if self
            .table
            .insert(record_of(mapping.range, entry, generation), guard, &mut heap.local)
            .is_err()
        {
            // SAFETY: it came from the `NodeBox` above and was never linked.
            unsafe { recycle(entry, heap) };
            return None;
        }
        Some(User(entry))
    }

    /// Ends an entry: one whose last reference the caller released, one that it created and
    /// could not fill, or one without counts. Another thread may unlink it first (rule 5).
    ///
    /// # Safety
    /// The entry belongs to these mappings.
    #[inline]
    pub unsafe fn unlink(&self, user: &User, heap: &mut Heap) {
        user.advance(Phase::Gone);
        self.table.remove(
            record_of(user.range, user.0, user.state().generation()),
            &heap.pin(),
            &mut heap.local,
        );
    }

    /// Stops using an entry. The last user of a dead one gets its mapping, to free the memory.
    ///
    /// # Safety
    /// If the caller made the entry `Gone`, it has called [`Self::unlink`] (rule 3).
    #[inline]
    #[must_use]
    pub unsafe fn leave(&self, user: User, heap: &mut Heap) -> Option<Mapping> {
        let (mapping, entry) = user.leave()?;
        // SAFETY: we were its last user, and rule 3 says that it is unlinked.
        unsafe { recycle(entry, heap) };
        Some(mapping)
    }
}

impl Drop for Mappings {
    fn drop(&mut self) {
        let guard = Participant::default().pin();
        for record in self.table.iter(&guard) {
            // An entry that still has a user is leaked rather than left dangling.
            if !self.found(record, &guard).entry.has_users() {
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
        crate::reclaim::ticket();
    }
}
