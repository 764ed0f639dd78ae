//! One device's mapped ranges: entries with reference counts, found through a [`Table`].
//!
//! 1. An entry found under a guard may be read until the guard is dropped.
//! 2. A [`User`] keeps it, and its device memory, for longer. Counts cannot do that job:
//!    `update` takes none and `delete` zeroes them. A `Gone` entry takes no new users.
//! 3. The thread that makes an entry `Gone` is a user, and unlinks it before leaving. So the
//!    last user of a `Gone` entry knows that it is unlinked, and retires it. That user also
//!    frees the device memory, at once: a deferred drop might never run.
//! 4. A construct releases only counts that it took itself, or counts of entries that it has
//!    seen `Settled`.
//! 5. The only waits are for another thread's transfer of the entry in question: for `Filled`
//!    or `Settled` before using it, and for `Leaving` to end before mapping its range again.
//!    A thread that finds a `Gone` entry unlinks it itself.

mod attachments;
mod entry;
mod state;

use std::ptr::{self, NonNull};

pub(crate) use attachments::POINTER;
pub use entry::{Entry, Mapping, Released, Retained, User};
pub use state::{Counts, Phase, State, Storage};

use crate::addr::{HostAddr, HostRange};
use crate::reclaim::{Guard, NodeBox, Participant, Recycler};
use crate::table::{Local, Record, Span, Table};

/// What one thread needs to read and write any [`Mappings`].
#[derive(Default)]
pub struct Heap {
    /// Its leaves and trails.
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

fn record_of(entry: &Entry) -> Record {
    Record { span: entry.range.0, value: ptr::from_ref(entry).expose_provenance() }
}

impl Mappings {
    #[inline(always)]
    fn entry<'g>(&'g self, record: Record, _guard: &'g Guard) -> &'g Entry {
        // SAFETY: callers pass records of this table that they found under the guard, and an
        // entry is retired only after it is unlinked (rules 1 and 3).
        unsafe { &*ptr::with_exposed_provenance(record.value) }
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
    ) -> Option<&'g Entry> {
        let record = self
            .table
            .get(range.0.begin, guard, Some(&heap.local.trails))
            .filter(|record| range.0.end <= record.span.end)?;
        Some(self.entry(record, guard))
    }

    /// The lowest entry that overlaps `range`, or that holds its address if it is empty.
    #[inline(always)]
    pub fn find<'g>(
        &'g self,
        range: HostRange,
        guard: &'g Guard,
        heap: &mut Heap,
    ) -> Option<&'g Entry> {
        let Span { begin, end } = range.0;
        loop {
            let record = self.table.first_in(
                Span { begin, end: end.max(begin.saturating_add(1)) },
                guard,
                Some(&heap.local.trails),
            )?;
            let entry = self.entry(record, guard);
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
    ) -> Option<&'g Entry> {
        let entry = self.find(HostRange(Span { begin: addr.0, end: usize::MAX }), guard, heap)?;
        (entry.range.begin().min(entry.base) <= addr).then_some(entry)
    }

    /// Every entry, in address order.
    pub fn iter<'g>(&'g self, guard: &'g Guard) -> impl Iterator<Item = &'g Entry> {
        self.table.iter(guard).map(|record| self.entry(record, guard))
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
        let mut entry = heap.entries.take();
        entry.reset(mapping, State::new(storage, phase, counts));
        let entry = entry.into_raw();
        let record = Record { span: mapping.range.0, value: entry.as_ptr().expose_provenance() };
        if self.table.insert(record, guard, &mut heap.local).is_err() {
            // SAFETY: it came from the `NodeBox` above and was never linked.
            heap.entries.give(unsafe { NodeBox::from_raw(entry) });
            return None;
        }
        Some(User(entry))
    }

    /// Ends an entry: one whose last reference the caller released, one that it created and
    /// could not fill, or one without counts. Says whether this call unlinked it.
    ///
    /// # Safety
    /// The entry belongs to these mappings.
    #[inline]
    pub unsafe fn unlink(&self, user: &User, heap: &mut Heap) -> bool {
        user.advance(Phase::Gone);
        self.table.remove(record_of(user), &heap.pin(), &mut heap.local)
    }

    /// Stops using an entry. The last user of a dead one gets its mapping, to free the memory.
    ///
    /// # Safety
    /// If the caller made the entry `Gone`, it has called [`Self::unlink`] (rule 3).
    #[inline]
    #[must_use]
    pub unsafe fn leave(&self, user: User, heap: &mut Heap) -> Option<Mapping> {
        let entry = user.leave()?;
        // SAFETY: nobody retires the entry but us, so it is alive until we do. It came from a
        // `NodeBox`, and rule 3 says that it is unlinked.
        unsafe {
            let mapping = **entry.as_ref();
            heap.entries.retire(entry);
            Some(mapping)
        }
    }
}

impl Drop for Mappings {
    fn drop(&mut self) {
        let guard = Participant::default().pin();
        for record in self.table.iter(&guard) {
            // An entry that still has a user is leaked rather than left dangling.
            if !self.entry(record, &guard).has_users() {
                // SAFETY: it came from a `NodeBox`, has no user, and `&mut self` excludes readers.
                drop(unsafe {
                    NodeBox::<Entry>::from_raw(NonNull::new_unchecked(
                        ptr::with_exposed_provenance_mut(record.value),
                    ))
                });
            }
        }
    }
}
