//! One mapped range and the atomic transitions of its [`State`]. The rules cited are in
//! [`super`].
//!
//! Every transition is `AcqRel` and every load `Acquire`. So the thread that sees a phase
//! also sees the copies made before it, and the last reference, or last user, sees what all
//! the others did.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::attachments::Attachments;
use super::state::{Counts, Phase, State};
use crate::addr::{DeviceAddr, HostAddr, HostRange};
use crate::construct::Label;
use crate::pool::SlabRef;
use crate::sync::{self, AtomicU64, Tracked};

/// What an entry says about its range. It never changes.
#[derive(Clone, Copy, Default)]
pub struct Mapping {
    /// The host bytes.
    pub range: HostRange,
    /// The base of the item that created the entry: `p` in `map(p[2:4])`.
    pub base: HostAddr,
    /// The device address that corresponds to the first byte.
    pub device: DeviceAddr,
    /// The name of that item.
    pub label: Label,
    /// Where a pooled device copy came from.
    pub slab: Option<SlabRef>,
}

impl Mapping {
    /// The device address that corresponds to `addr`, which may lie outside the range.
    #[inline(always)]
    pub fn translate(&self, addr: HostAddr) -> DeviceAddr {
        self.device.offset(addr.0.wrapping_sub(self.range.begin().0))
    }
}

/// A mapping and its state, on one cache line.
#[derive(Default)]
#[repr(align(64))]
pub struct Entry {
    word: AtomicU64,
    mapping: Mapping,
    attachments: Attachments,
    tracked: Tracked,
}

const _: () = assert!(cfg!(loom) || size_of::<Entry>() == 64);

/// Keeps an entry and its device memory alive after the guard is dropped (rule 2).
/// [`super::Mappings::leave`] takes it back.
#[must_use]
pub struct User(pub(super) NonNull<Entry>);

// SAFETY: it stands for a shared reference to an `Entry`, which is `Sync`.
unsafe impl Send for User {}

/// The outcome of [`Entry::retain`].
#[must_use]
pub enum Retained {
    /// The counts are taken. The phase is at most `Settled`.
    Claimed(User, Phase),
    /// No count is taken: wait for the entry to go, then look again.
    Leaving(User),
    /// Nothing is taken: look again.
    Gone,
    /// Nothing is taken: a count, or the number of users, is at its limit.
    Overflow,
}

/// The outcome of [`User::release`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Released {
    /// The entry lives on, or is another thread's to remove.
    StillMapped,
    /// The caller copies the entry back if it said it would, then calls `unlink`.
    LastReference,
}

impl Entry {
    #[inline(always)]
    pub(super) fn reset(&mut self, mapping: Mapping, state: State) {
        self.tracked.write();
        self.mapping = mapping;
        self.word = AtomicU64::new(state.0);
    }

    /// The state at this instant.
    #[inline(always)]
    pub fn state(&self) -> State {
        State(self.word.load(Acquire))
    }

    pub(super) fn has_users(&self) -> bool {
        self.state().users() != 0
    }

    /// Applies `change` atomically unless it declines. Returns the state that it last saw.
    #[inline(always)]
    fn transition(&self, mut change: impl FnMut(State) -> Option<State>) -> Result<State, State> {
        let mut old = self.state();
        while let Some(new) = change(old) {
            match self.word.compare_exchange(old.0, new.0, AcqRel, Acquire) {
                Ok(_) => return Ok(old),
                Err(seen) => old = State(seen),
            }
        }
        Err(old)
    }

    /// Takes `counts` without becoming a user, if the entry is settled. Says whether it did.
    #[inline(always)]
    pub fn count(&self, counts: Counts) -> bool {
        self.transition(
            #[inline(always)]
            |state| state.retained(counts, false).filter(|_| state.is_settled()),
        )
        .is_ok()
    }

    /// Lowers `counts`, if the entry is settled and stays mapped. Says whether it did.
    #[inline(always)]
    pub fn uncount(&self, counts: Counts) -> bool {
        let released = |state: State| {
            Some(state.released(counts, Counts::NONE))
                .filter(|new| new.is_settled() && !new.is_unreferenced())
        };
        self.transition(released).is_ok()
    }

    /// Becomes a user and takes `counts`, if the entry is settled.
    #[inline(always)]
    pub fn use_settled(&self, counts: Counts) -> Option<User> {
        let used = self.transition(
            #[inline(always)]
            |state| state.retained(counts, true).filter(|_| state.is_settled()),
        );
        used.ok().map(|_| User(self.into()))
    }

    /// Becomes a user and takes `counts`, in one step.
    #[inline(always)]
    pub fn retain(&self, counts: Counts) -> Retained {
        let outcome = self.transition(
            #[inline(always)]
            |state| match state.phase() {
                Phase::Gone => None,
                Phase::Leaving => state.retained(Counts::NONE, true),
                _ => state.retained(counts, true),
            },
        );
        match outcome.map(State::phase).map_err(State::phase) {
            Ok(Phase::Leaving) => Retained::Leaving(User(self.into())),
            Ok(phase) => Retained::Claimed(User(self.into()), phase),
            Err(Phase::Gone) => Retained::Gone,
            Err(_) => Retained::Overflow,
        }
    }
}

impl Deref for Entry {
    type Target = Mapping;

    #[inline(always)]
    fn deref(&self) -> &Mapping {
        self.tracked.read();
        &self.mapping
    }
}

impl Deref for User {
    type Target = Entry;

    #[inline(always)]
    fn deref(&self) -> &Entry {
        // SAFETY: an entry with a user is not retired (rule 2).
        unsafe { self.0.as_ref() }
    }
}

impl User {
    /// Takes more counts of a claimed entry. Returns false if one is at its limit.
    pub fn retain_more(&self, counts: Counts) -> bool {
        self.transition(
            #[inline(always)]
            |state| state.retained(counts, false),
        )
        .is_ok()
    }

    /// Moves on to `phase`, unless the entry is past it, and wakes the threads that wait.
    /// Says whether it moved.
    #[inline(always)]
    pub fn advance(&self, phase: Phase) -> bool {
        let moved = self.transition(
            #[inline(always)]
            |state| (state.phase() < phase).then(|| state.in_phase(phase)),
        );
        if moved.is_ok_and(State::has_sleepers) {
            sync::wake_all(&self.word);
        }
        moved.is_ok()
    }

    /// Lowers `counts` by one and zeroes `deleted`. The last reference leaves the entry
    /// `Leaving` if it `copies_back`, and otherwise `Gone`, so that nobody waits for it.
    ///
    /// An entry that is not settled yet still has its creator's reference (rule 4).
    #[inline(always)]
    pub fn release(&self, counts: Counts, deleted: Counts, copies_back: bool) -> Released {
        let last = if copies_back { Phase::Leaving } else { Phase::Gone };
        let mut released = Released::StillMapped;
        // Nobody sleeps on a settled entry, so there is nobody to wake.
        let _ = self.transition(
            #[inline(always)]
            |state| {
                let new = state.released(counts, deleted);
                let is_last = state.is_settled() && new.is_unreferenced();
                released = if is_last { Released::LastReference } else { Released::StillMapped };
                (is_last || new != state).then(|| if is_last { new.in_phase(last) } else { new })
            },
        );
        released
    }

    /// Releases and leaves in one step, if the entry is settled and stays mapped.
    #[inline(always)]
    pub fn release_and_leave(self, counts: Counts, deleted: Counts) -> Result<(), Self> {
        let left = self.transition(
            #[inline(always)]
            |state| {
                let new = State(state.released(counts, deleted).0 - State::USER);
                (state.is_settled() && !new.is_unreferenced()).then_some(new)
            },
        );
        if left.is_ok() { Ok(()) } else { Err(self) }
    }

    /// Waits, unpinned, until the entry reaches at least `phase`. Returns the phase it is in.
    #[cold]
    pub fn wait_for(&self, phase: Phase) -> Phase {
        sync::linger(|| self.state().phase() >= phase);
        loop {
            match self.transition(
                #[inline(always)]
                |state| (state.phase() < phase).then(|| state.with_sleepers()),
            ) {
                Ok(state) => sync::sleep_on(&self.word, state.with_sleepers().0, None),
                Err(state) => return state.phase(),
            }
        }
    }

    /// The pointers inside the entry that have been attached.
    #[inline(always)]
    pub(crate) fn attachments(&self) -> &Attachments {
        &self.attachments
    }

    /// Stops being a user. Returns the entry if it is ours to dispose of (rule 3).
    #[inline(always)]
    pub(super) fn leave(self) -> Option<NonNull<Entry>> {
        let old = State(self.word.fetch_sub(State::USER, AcqRel));
        let is_last = old.users() == 1 && old.phase() == Phase::Gone;
        if is_last {
            // SAFETY: only users reach the attachments, and there will be no other.
            unsafe { self.attachments.clear() };
        }
        is_last.then_some(self.0)
    }
}
