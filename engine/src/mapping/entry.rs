//! One mapped range and the atomic transitions of its [`State`]. The rules cited are in
//! [`super`].
//!
//! Every transition is `AcqRel` and every load `Acquire`. So the thread that sees a phase
//! also sees the copies made before it, and the last reference, or last user, sees what all
//! the others did.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::attachments::Attachments;
use super::state::{Counts, Phase, State};
use crate::base::sync::{self, AtomicU64, Tracked, Witness, fence};
use crate::base::{Item, MapFlags, Mapping, Storage};
use crate::hal::MappedItem;
use crate::memory::SlabRef;

/// What an entry holds besides its state. It does not change within a generation.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Contents {
    /// The host range and its device copy.
    pub mapping: Mapping,
    /// The slab of the device copy, if that is from the pool.
    pub slab: Option<SlabRef>,
}

/// [`Contents`] as the words that are read and written atomically.
type Words = [*mut (); 6];

/// A mapping and its state, on one cache line.
#[repr(C, align(64))]
pub struct Entry {
    word: AtomicU64,
    /// Users read it plainly. It is written only when it has none, but others may be looking.
    contents: [AtomicPtr<()>; 6],
    attachments: Attachments,
    witness: Witness,
    tracked: Tracked,
}

impl Default for Entry {
    fn default() -> Self {
        let (contents, attachments, witness, tracked) = Default::default();
        Self { word: AtomicU64::new(State::GONE.0), contents, attachments, witness, tracked }
    }
}

const _: () = assert!(cfg!(loom) || size_of::<Entry>() == 64);

/// A *user* of an entry. It keeps the entry and its device memory alive without an epoch guard (rule 2).
/// [`super::Mappings::leave`] takes it back.
#[must_use]
pub struct EntryRef(pub(super) NonNull<Entry>);

// SAFETY: it stands for a shared reference to an `Entry`, which is `Sync`.
unsafe impl Send for EntryRef {}

/// The outcome of [`EntryRef::release`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Released {
    /// The entry lives on, and the caller has stopped being its user.
    Left,
    /// The entry lives on, or is another thread's to remove.
    StillMapped,
    /// The caller copies the entry back if it said it would, then calls `unlink`.
    LastReference,
}

impl Entry {
    /// Begins the next generation of an entry that has no user. As with
    /// the table's leaves, the generation is a sequence lock for those who still look at the last.
    #[inline]
    pub(super) fn renew(&self, contents: Contents, state: State) {
        let state = state.after(State(self.word.load(Relaxed)));
        self.word.store(state.0, Relaxed);
        fence(Release);
        self.tracked.write();
        self.witness.write(state.generation() as usize);
        // SAFETY: the contents are six words, with no padding.
        let words = unsafe { std::mem::transmute::<Contents, Words>(contents) };
        self.contents.iter().zip(words).for_each(|(field, word)| field.store(word, Relaxed));
    }

    /// The mapping of that generation, if the entry is still in it.
    #[inline]
    pub(super) fn snapshot(&self, generation: u64) -> Option<Mapping> {
        let (words, witnessed) =
            (self.contents.each_ref().map(|field| field.load(Relaxed)), self.witness.read());
        // Pairs with the fence in `renew`: who saw a newer word sees a newer generation.
        fence(Acquire);
        (State(self.word.load(Relaxed)).generation() == generation).then(|| {
            debug_assert!(witnessed.is_none_or(|witnessed| witnessed as u64 == generation));
            // SAFETY: these are the words that one call of `renew` stored.
            unsafe { std::mem::transmute::<Words, Contents>(words) }.mapping
        })
    }

    /// The state at this instant.
    #[inline]
    pub fn state(&self) -> State {
        State(self.word.load(Acquire))
    }

    pub(super) fn has_users(&self) -> bool {
        self.state().users() != 0
    }

    /// Applies `change` atomically unless it declines. Returns the state that it last saw.
    #[inline(always)]
    pub(super) fn transition(
        &self,
        mut change: impl FnMut(State) -> Option<State>,
    ) -> Result<State, State> {
        sync::prefetch_for_write(&self.word);
        let mut old = self.state();
        while let Some(new) = change(old) {
            match self.word.compare_exchange(old.0, new.0, AcqRel, Acquire) {
                Ok(_) => return Ok(old),
                Err(seen) => old = State(seen),
            }
        }
        Err(old)
    }
}

impl Deref for EntryRef {
    type Target = Mapping;

    #[inline]
    fn deref(&self) -> &Mapping {
        &self.contents().mapping
    }
}

impl EntryRef {
    #[inline]
    fn entry(&self) -> &Entry {
        // SAFETY: an entry with a user is not taken back (rule 2).
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn contents(&self) -> &Contents {
        self.entry().tracked.read();
        // SAFETY: `renew` stored the contents there, and nobody writes them while the entry has a user.
        unsafe { &*self.entry().contents.as_ptr().cast() }
    }

    /// The state at this instant.
    #[inline]
    pub fn state(&self) -> State {
        self.entry().state()
    }

    /// A number that no other entry has.
    #[inline]
    pub fn key(&self) -> usize {
        self.0.addr().get()
    }

    /// Takes more counts of a claimed entry. Returns false if one is at its limit.
    pub fn retain_more(&self, counts: Counts) -> bool {
        self.entry().transition(|state| state.retained(counts, false)).is_ok()
    }

    /// Moves on to `phase`, unless the entry is past it, and wakes the threads that wait.
    /// Says whether it moved.
    #[inline]
    pub fn advance(&self, phase: Phase) -> bool {
        let moved =
            self.entry().transition(|state| (state.phase() < phase).then(|| state.in_phase(phase)));
        if moved.is_ok_and(State::has_sleepers) {
            sync::wake_all(&self.entry().word);
        }
        moved.is_ok()
    }

    /// Settles an entry that the caller has created and filled. Unless a thread has to be woken, the
    /// same step gives up its use.
    ///
    /// # Safety
    /// After [`Released::Left`], `self` is not used again.
    #[inline]
    pub unsafe fn settle_and_leave(&self) -> Released {
        let settle = |state: State| {
            let is_plain = state.phase() == Phase::Filling && !state.has_sleepers();
            is_plain.then(|| State(state.in_phase(Phase::Settled).0 - State::USER))
        };
        if self.entry().transition(settle).is_ok() {
            return Released::Left;
        }
        self.advance(Phase::Settled);
        Released::StillMapped
    }

    /// Lowers `counts` by one and zeroes `deleted`, for items with these `flags`. The last reference
    /// leaves the entry `Leaving` if there is something to copy back, and otherwise `Gone`, so that
    /// nobody waits for it. If the entry stays and nothing is copied, the same step gives up its use.
    ///
    /// An entry that is not settled yet still has its creator's reference (rule 4).
    ///
    /// # Safety
    /// After [`Released::Left`], `self` is not used again.
    #[inline(always)]
    pub unsafe fn release(&self, counts: Counts, deleted: Counts, flags: MapFlags) -> Released {
        let mut released = Released::StillMapped;
        // Nobody sleeps on a settled entry, so there is nobody to wake.
        let _ = self.entry().transition(
            #[inline(always)]
            |state| {
                let mut new = state.released(counts, deleted);
                released = Released::StillMapped;
                if state.is_settled() && new.is_unreferenced() {
                    let copies =
                        flags.contains(MapFlags::FROM) && new.storage() != Storage::InPlace;
                    new = new.in_phase(if copies { Phase::Leaving } else { Phase::Gone });
                    released = Released::LastReference;
                } else if state.is_settled() && !flags.contains(MapFlags::FROM | MapFlags::ALWAYS) {
                    (new, released) = (State(new.0 - State::USER), Released::Left);
                }
                (new != state).then_some(new)
            },
        );
        released
    }

    /// What tools are told of an item in the entry.
    pub fn describe(&self, item: &Item) -> MappedItem {
        let storage = self.state().storage();
        MappedItem { item: *item, mapping: **self, storage, is_new: false, is_argument: false }
    }

    /// Waits, unpinned, until the entry reaches at least `phase`. Returns the phase it is in.
    #[cold]
    pub fn wait_for(&self, phase: Phase) -> Phase {
        sync::poll_briefly(|| self.state().phase() >= phase);
        loop {
            match self
                .entry()
                .transition(|state| (state.phase() < phase).then(|| state.with_sleepers()))
            {
                Ok(state) => sync::sleep_on(&self.entry().word, state.with_sleepers().0, None),
                Err(state) => return state.phase(),
            }
        }
    }

    /// The pointers inside the entry that have been attached.
    #[inline]
    pub(crate) fn attachments(&self) -> &Attachments {
        &self.entry().attachments
    }

    /// Stops being a user. Returns the entry and its contents if they are ours to dispose of (rule 3).
    #[inline(always)]
    pub(super) fn leave(self) -> Option<(NonNull<Entry>, Contents)> {
        let is_last = |state: State| state.users() == 1 && state.phase() == Phase::Gone;
        let (word, state) = (&self.entry().word, self.state());
        // A dead entry gets no new user, and only users change its state.
        if is_last(state) {
            word.store(state.0 - State::USER, Relaxed);
        }
        if is_last(state) || is_last(State(word.fetch_sub(State::USER, AcqRel))) {
            // SAFETY: only users reach the attachments, and there will be no other.
            unsafe { self.entry().attachments.clear() };
            return Some((self.0, *self.contents()));
        }
        None
    }
}
