//! Objects behind generation-checked handles, for interfaces that cannot hold a Rust value.
//!
//! A slot's word has its generation, a *live* flag and a count of references.
//!
//! 1. `insert` has a vacant slot to itself. It writes the value, then makes the slot live with
//!    one reference, the arena's.
//! 2. A [`Lease`] is taken by a compare-and-swap that checks generation and flag, so resolving a
//!    handle takes no lock. The value is only read while there are references.
//! 3. `remove` clears the flag and inherits the arena's reference. Whoever drops the last
//!    reference drops the value, and only then frees the slot, for the next generation.
//!
//! `slab` hands out the indices, a batch at a time, to stripes that threads seldom share. The
//! slots are in chunks of doubling size that never move.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock, Weak};

use slab::Slab;

use crate::base::sync::{self, AtomicU64, Mutex, Padded, Tracked, lock};
use crate::base::{Cause, Error, Result, host_heap};

const INDEX_BITS: u32 = 24;
const GENERATION_BITS: u32 = 28;
const GENERATIONS: u64 = 1 << GENERATION_BITS;
/// Indices that a stripe takes at once, and the size of the first chunk.
const BATCH: usize = if cfg!(loom) { 1 } else { 16 };
const STRIPES: usize = if cfg!(loom) { 1 } else { 64 };

const LIVE: u64 = 1 << 32;
/// Only the slot's [`Owned`] may remove it.
const LENT: u64 = 1 << 33;
const GENERATION_SHIFT: u32 = 34;

/// Names an object in an [`Arena`]: the arena's tag, a generation and an index. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub u64);

impl Handle {
    /// Whether it has an arena's tag, as neither a small integer nor an address has.
    #[inline]
    pub fn is_tagged(self) -> bool {
        self.0 >> (INDEX_BITS + GENERATION_BITS) != 0
    }
}

#[repr(align(64))]
struct Slot<T> {
    word: AtomicU64,
    value: UnsafeCell<Option<T>>,
    tracked: Tracked,
}

// SAFETY: rules 1 to 3 make a slot a shared reference to a `T` that any thread may drop.
unsafe impl<T: Send + Sync> Sync for Slot<T> {}

/// Up to 2^24 objects of one kind. A stale, foreign or made-up handle is an error.
pub struct Arena<T> {
    /// What the objects are called in messages.
    kind: &'static str,
    tag: u64,
    chunks: [OnceLock<Box<[Slot<T>]>>; INDEX_BITS as usize + 1],
    indices: Mutex<Slab<()>>,
    stripes: [Padded<Mutex<Vec<usize>>>; STRIPES],
}

/// Keeps an object alive, even if its handle is removed meanwhile.
pub struct Lease<'a, T> {
    arena: &'a Arena<T>,
    slot: &'a Slot<T>,
    index: usize,
}

/// A handle that is removed when this is dropped.
pub struct Owned<T> {
    arena: Weak<Arena<T>>,
    handle: Handle,
}

/// The chunk that holds an index, and its place there.
#[inline]
fn locate(index: usize) -> (usize, usize) {
    let chunk = (index / BATCH + 1).ilog2() as usize;
    (chunk, index - BATCH * ((1 << chunk) - 1))
}

impl<T> Arena<T> {
    /// An empty arena. `kind` is a noun for messages.
    pub fn new(kind: &'static str) -> Arc<Self> {
        static ARENAS: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        let tag = 0x100 + ARENAS.fetch_add(1, Relaxed) % 0x700;
        let stripes = std::array::from_fn(|_| Padded::default());
        Arc::new(Self { kind, tag, chunks: Default::default(), indices: Mutex::default(), stripes })
    }

    #[inline]
    fn slot(&self, index: usize) -> Option<&Slot<T>> {
        let (chunk, place) = locate(index);
        self.chunks[chunk].get()?.get(place)
    }

    fn stripe(&self) -> &Mutex<Vec<usize>> {
        &self.stripes[sync::bucket(sync::thread_token(), STRIPES)].0
    }

    /// Adds an object.
    pub fn insert(&self, value: T) -> Result<Handle> {
        self.insert_with(value, LIVE)
    }

    /// Adds an object that holders of its handle can use but not remove.
    pub fn lend(self: &Arc<Self>, value: T) -> Result<Owned<T>> {
        self.insert_with(value, LIVE | LENT).map(|handle| self.adopt(handle))
    }

    /// Sees to it that `handle` is removed in the end, if nobody else has removed it.
    pub fn adopt(self: &Arc<Self>, handle: Handle) -> Owned<T> {
        Owned { arena: Arc::downgrade(self), handle }
    }

    fn insert_with(&self, value: T, flags: u64) -> Result<Handle> {
        let mut stripe = lock(self.stripe());
        if stripe.is_empty() {
            self.refill(&mut stripe)?;
        }
        let Some((index, slot)) = stripe.pop().and_then(|index| Some((index, self.slot(index)?)))
        else {
            return Err(Error::system(
                "make a handle",
                format_args!("there are too many of kind {}", self.kind),
            ));
        };
        drop(stripe);
        slot.tracked.write();
        // SAFETY: rule 1. The locks order this after the last value was dropped.
        unsafe { *slot.value.get() = Some(value) };
        let generation = (slot.word.load(Relaxed) >> GENERATION_SHIFT) + 1;
        // Release pairs with the swap in `transition`.
        slot.word.store(generation << GENERATION_SHIFT | flags | 1, Release);
        Ok(Handle((self.tag << GENERATION_BITS | generation) << INDEX_BITS | index as u64))
    }

    #[cold]
    fn refill(&self, stripe: &mut Vec<usize>) -> Result<()> {
        host_heap::check()?;
        let mut indices = lock(&self.indices);
        while stripe.len() < BATCH && indices.len() < 1 << INDEX_BITS {
            let (chunk, _) = locate(indices.vacant_key());
            if self.chunks[chunk].get().is_none() {
                let mut slots = Vec::new();
                slots.try_reserve_exact(BATCH << chunk)?;
                slots.resize_with(BATCH << chunk, || Slot {
                    word: AtomicU64::new(0),
                    value: None.into(),
                    tracked: Tracked::default(),
                });
                self.chunks[chunk].get_or_init(|| slots.into());
            }
            stripe.push(indices.insert(()));
        }
        Ok(())
    }

    /// Changes the word of a live slot, by a step that gives the caller a reference.
    #[inline]
    fn transition(
        &self,
        handle: Handle,
        change: impl Fn(u64) -> Option<u64>,
    ) -> Result<Lease<'_, T>> {
        let index = handle.0 as usize % (1 << INDEX_BITS);
        let (tag, generation) =
            (handle.0 >> (INDEX_BITS + GENERATION_BITS), (handle.0 >> INDEX_BITS) % GENERATIONS);
        let refuse =
            |problem| Err(Cause::BadHandle { kind: self.kind, handle: handle.0, problem }.into());
        let Some(slot) = self.slot(index).filter(|_| tag == self.tag) else {
            return refuse("it is not a handle of that kind");
        };
        let is_current = |word: u64| word >> GENERATION_SHIFT == generation && word & LIVE != 0;
        match slot
            .word
            .fetch_update(AcqRel, Acquire, |word| change(word).filter(|_| is_current(word)))
        {
            Ok(_) => Ok(Lease { arena: self, slot, index }),
            Err(word) if is_current(word) => {
                refuse("it belongs to a thread or another object, and ends with that")
            }
            Err(_) => refuse("it has been destroyed"),
        }
    }

    /// The object that `handle` names.
    #[inline]
    pub fn get(&self, handle: Handle) -> Result<Lease<'_, T>> {
        self.transition(handle, |word| Some(word + 1))
    }

    /// Makes `handle` stale. The object is dropped with the last lease on it.
    pub fn remove(&self, handle: Handle) -> Result<Lease<'_, T>> {
        self.transition(handle, |word| (word & LENT == 0).then_some(word & !LIVE))
    }

    #[cold]
    fn vacate(&self, slot: &Slot<T>, index: usize, word: u64) {
        slot.tracked.write();
        // SAFETY: rule 3: the slot is not live, and the last reference was the caller's.
        drop(unsafe { (*slot.value.get()).take() });
        // A slot that has run out of generations is never used again.
        if word >> GENERATION_SHIFT < GENERATIONS - 1 {
            let mut stripe = lock(self.stripe());
            stripe.push(index);
            if stripe.len() > 4 * BATCH {
                let mut indices = lock(&self.indices);
                stripe.drain(..2 * BATCH).for_each(|index| indices.remove(index));
            }
        }
    }
}

impl<T> Deref for Lease<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.slot.tracked.read();
        // SAFETY: rule 2: a slot with references has a value, and nobody writes it.
        unsafe { (*self.slot.value.get()).as_ref().unwrap_unchecked() }
    }
}

impl<T> Drop for Lease<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // AcqRel orders every use of the value before its drop.
        let word = self.slot.word.fetch_sub(1, AcqRel);
        if word as u32 == 1 {
            self.arena.vacate(self.slot, self.index, word);
        }
    }
}

impl<T> Owned<T> {
    /// The handle, to give to others.
    pub fn handle(&self) -> Handle {
        self.handle
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if let Some(arena) = self.arena.upgrade() {
            // An adopted handle may have been removed already.
            let _ = arena.transition(self.handle, |word| Some(word & !LIVE));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_live_handle_of_this_arena_resolves() {
        let (arena, other) = (Arena::new("thing"), Arena::new("other"));
        let handles: Vec<_> = (0..1000).map(|i| arena.insert(i).unwrap()).collect();
        let foreign = other.insert(0).unwrap();
        for (i, &handle) in handles.iter().enumerate() {
            assert_eq!(*arena.remove(handle).unwrap(), i);
            assert!(arena.insert(i).unwrap() != handle && arena.remove(handle).is_err());
        }
        let made_up = [0, 1, u64::MAX, handles[0].0 | 0xff_ffff].map(Handle);
        assert!(handles.iter().chain(&made_up).chain([&foreign]).all(|&h| arena.get(h).is_err()));
    }

    #[test]
    fn a_lent_handle_ends_with_its_owner_alone() {
        let arena = Arena::new("thing");
        let owned = arena.lend(7).unwrap();
        let handle = owned.handle();
        assert!(arena.remove(handle).is_err() && arena.get(handle).is_ok());
        drop(owned);
        assert!(arena.get(handle).is_err());
    }

    #[test]
    fn a_slot_is_retired_before_its_generation_wraps() {
        let arena = Arena::new("thing");
        let index = |handle: Handle| handle.0 as usize % (1 << INDEX_BITS);
        let first = arena.insert(()).unwrap();
        arena.remove(first).unwrap();
        arena
            .slot(index(first))
            .unwrap()
            .word
            .store((GENERATIONS - 2) << GENERATION_SHIFT, Relaxed);
        let last = arena.insert(()).unwrap();
        arena.remove(last).unwrap();
        assert_eq!(index(last), index(first));
        assert_ne!(index(arena.insert(()).unwrap()), index(first));
    }
}
