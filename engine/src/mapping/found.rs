//! An entry as a look-up finds it. The rules cited are in [`super`].

use super::entry::{Entry, EntryRef};
use super::state::{Counts, Phase, State};
use crate::base::{HostRange, Mapping};

/// One generation of an entry, which may end at any moment (rule 1). A later one reads as `Gone`.
#[derive(Clone, Copy)]
pub struct Found<'g> {
    pub(super) entry: &'g Entry,
    pub(super) generation: u64,
    /// The host bytes.
    pub range: HostRange,
}

/// Why [`Found::retain`] has taken no count.
#[must_use]
pub enum Refusal {
    /// The entry is being unmapped, and the caller is its user. Wait for it to go, then look again.
    Leaving(EntryRef),
    /// Look again.
    Gone,
    /// A count, or the number of users, is at its limit.
    Overflow,
}

impl Found<'_> {
    #[inline]
    fn ours(self, state: State) -> State {
        if state.generation() == self.generation { state } else { State::GONE }
    }

    /// The state at this instant.
    #[inline]
    pub fn state(self) -> State {
        self.ours(self.entry.state())
    }

    /// Whether it is `Gone`.
    #[inline]
    pub fn has_ended(self) -> bool {
        let state = self.entry.state();
        !state.is_settled_in(self.generation) && self.ours(state).phase() == Phase::Gone
    }

    /// What it maps, unless it has been reused.
    #[inline]
    pub fn mapping(self) -> Option<Mapping> {
        self.entry.snapshot(self.generation)
    }

    /// The same for all generations of an entry, and as [`EntryRef::key`].
    #[inline]
    pub fn key(self) -> usize {
        std::ptr::from_ref(self.entry).addr()
    }

    /// Whether `user` is a user of this very generation.
    #[inline]
    pub fn is_used_by(self, user: &EntryRef) -> bool {
        user.key() == self.key() && user.state().generation() == self.generation
    }

    /// Applies `change` if the entry is settled, and says whether it did.
    #[inline(always)]
    fn if_settled(self, change: impl Fn(State) -> Option<State>) -> bool {
        let outcome = self.entry.transition(
            #[inline(always)]
            |state| if state.is_settled_in(self.generation) { change(state) } else { None },
        );
        outcome.is_ok()
    }

    /// Takes `counts` without becoming a user, if the entry is settled. Says whether it did.
    #[inline(always)]
    pub fn count(self, counts: Counts) -> bool {
        self.if_settled(|state| state.retained(counts, false))
    }

    /// Lowers `counts`, if the entry is settled and stays mapped. Says whether it did.
    #[inline(always)]
    pub fn uncount(self, counts: Counts) -> bool {
        self.if_settled(|state| {
            Some(state.released(counts, Counts::NONE)).filter(|new| !new.is_unreferenced())
        })
    }

    /// Becomes a user and takes `counts`, if the entry is settled.
    #[inline(always)]
    pub fn use_settled(self, counts: Counts) -> Option<EntryRef> {
        self.if_settled(|state| state.retained(counts, true)).then(|| EntryRef(self.entry.into()))
    }

    /// Becomes a user and takes `counts`, in one step. The phase is then at most `Settled`.
    #[inline]
    pub fn retain(self, counts: Counts) -> Result<(EntryRef, Phase), Refusal> {
        let outcome = self.entry.transition(|state| match self.ours(state).phase() {
            Phase::Gone => None,
            Phase::Leaving => state.retained(Counts::NONE, true),
            _ => state.retained(counts, true),
        });
        match outcome.map(State::phase).map_err(|state| self.ours(state).phase()) {
            Ok(Phase::Leaving) => Err(Refusal::Leaving(EntryRef(self.entry.into()))),
            Ok(phase) => Ok((EntryRef(self.entry.into()), phase)),
            Err(Phase::Gone) => Err(Refusal::Gone),
            Err(_) => Err(Refusal::Overflow),
        }
    }
}
