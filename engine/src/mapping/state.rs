//! An entry's counts, users, phase and generation, in one word so that they change in one step.
//!
//! ```text
//! Filling ──► Filled ──► Settled ──► Leaving ──► Gone
//!    │  └──────────────────▲ └────────────────────▲
//!    └───────────────── aborted ──────────────────┘
//! ```
//!
//! This file is the arithmetic. [`super::Entry`] applies it atomically.

use crate::base::{Item, MapFlags, Storage};

/// Where an entry is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Its creator is copying it in.
    Filling,
    /// Its bytes have arrived, but its creator has pointers to attach.
    Filled,
    /// Kernels may use it.
    Settled,
    /// Its last reference has gone, and is copying it back.
    Leaving,
    /// It is dead. Whoever finds it in the table unlinks it.
    Gone,
}

/// Which of an entry's two reference counts a construct moves, as the mask of their fields. The second
/// is the count of `ompx_hold` maps, which an ordinary release or delete leaves alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts(u64);

impl Counts {
    /// Neither count.
    pub const NONE: Self = Self(0);

    /// The count that an item moves.
    #[inline]
    pub(crate) fn of(item: &Item) -> Self {
        Self(if item.flags.contains(MapFlags::HOLD) { HOLD.mask() } else { DYNAMIC.mask() })
    }

    #[inline]
    pub(crate) fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub(crate) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// What raising each by one adds to the word.
    #[inline]
    fn ones(self) -> u64 {
        self.0 & (DYNAMIC.one() | HOLD.one())
    }
}

/// A run of bits in the word.
#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    bits: u32,
}

impl Field {
    const fn max(self) -> u64 {
        (1 << self.bits) - 1
    }

    const fn one(self) -> u64 {
        1 << self.shift
    }

    const fn mask(self) -> u64 {
        self.max() << self.shift
    }
}

// The phase and the sleeper flag are in the low half, which is what a sleeper watches.
const PHASE: Field = Field { shift: 0, bits: 3 };
const SLEEPERS: Field = Field { shift: 3, bits: 1 };
const STORAGE: Field = Field { shift: 4, bits: 2 };
const GENERATION: Field = Field { shift: 6, bits: 6 };
const USERS: Field = Field { shift: 12, bits: 14 };
const HOLD: Field = Field { shift: 26, bits: 12 };
const DYNAMIC: Field = Field { shift: 38, bits: 26 };

/// An entry's last generation before a grace period. Under loom, so that models reach it.
pub(super) const LAST_GENERATION: u64 = if cfg!(loom) { 1 } else { GENERATION.max() };

/// A snapshot of an entry's word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct State(pub(super) u64);

impl State {
    /// A dead entry whose next generation is the first.
    pub(super) const GONE: Self = Self(Phase::Gone as u64 | LAST_GENERATION << GENERATION.shift);

    /// This state, in the generation after that of `previous`.
    #[inline]
    pub(super) fn after(self, previous: Self) -> Self {
        self.with(GENERATION, (previous.generation() + 1) & LAST_GENERATION)
    }

    #[inline]
    pub(super) fn generation(self) -> u64 {
        self.get(GENERATION)
    }

    #[inline]
    pub(super) fn is_settled_in(self, generation: u64) -> bool {
        self.0 & (PHASE.mask() | GENERATION.mask())
            == Phase::Settled as u64 | generation << GENERATION.shift
    }

    /// The state of a new entry whose one user is its creator.
    #[inline]
    pub(super) fn new(storage: Storage, phase: Phase, counts: Counts) -> Self {
        Self(counts.ones() | Self::USER).with(STORAGE, storage as u64).with(PHASE, phase as u64)
    }

    #[inline]
    fn get(self, field: Field) -> u64 {
        self.0 >> field.shift & field.max()
    }

    #[inline]
    fn with(self, field: Field, value: u64) -> Self {
        Self(self.0 & !field.mask() | value << field.shift)
    }

    /// Where the entry is in its life.
    #[inline]
    pub fn phase(self) -> Phase {
        match self.get(PHASE) {
            0 => Phase::Filling,
            1 => Phase::Filled,
            2 => Phase::Settled,
            3 => Phase::Leaving,
            _ => Phase::Gone,
        }
    }

    #[inline]
    pub(super) fn is_settled(self) -> bool {
        self.get(PHASE) == Phase::Settled as u64
    }

    /// Where its device copy lives.
    #[inline]
    pub fn storage(self) -> Storage {
        match self.get(STORAGE) {
            0 => Storage::Pooled,
            1 => Storage::InPlace,
            2 => Storage::Global,
            _ => Storage::Associated,
        }
    }

    /// Whether references decide how long the entry lives.
    #[inline]
    pub fn is_counted(self) -> bool {
        self.get(STORAGE) < Storage::Global as u64
    }

    /// The ordinary reference count.
    pub fn dynamic(self) -> u64 {
        self.get(DYNAMIC)
    }

    /// The hold count.
    pub fn hold(self) -> u64 {
        self.get(HOLD)
    }

    #[inline]
    pub(crate) fn users(self) -> u64 {
        self.get(USERS)
    }

    /// Whether all its references may be those of constructs that are still running. Each of those is a user.
    #[inline]
    pub(crate) fn is_transient(self) -> bool {
        self.dynamic() <= self.users()
            && self.is_counted()
            && self.dynamic() + self.hold() <= self.users()
    }

    #[inline]
    pub(super) fn has_sleepers(self) -> bool {
        self.get(SLEEPERS) != 0
    }

    pub(super) fn with_sleepers(self) -> Self {
        self.with(SLEEPERS, 1)
    }

    /// The caller wakes the sleepers.
    #[inline]
    pub(super) fn in_phase(self, phase: Phase) -> Self {
        self.with(PHASE, phase as u64).with(SLEEPERS, 0)
    }

    /// `None` if a field would overflow.
    #[inline]
    pub(super) fn retained(self, counts: Counts, user: bool) -> Option<Self> {
        let ones = if self.is_counted() { counts.ones() } else { 0 };
        let added = ones | (u64::from(user) * Self::USER);
        let sum = self.0.checked_add(added)?;
        // A field that overflows carries into the lowest bit of the next.
        let carries = sum ^ self.0 ^ added;
        (carries & (HOLD.one() | DYNAMIC.one()) == 0).then_some(Self(sum))
    }

    /// Lowers `counts` by one and zeroes `deleted`.
    #[inline]
    pub(super) fn released(self, counts: Counts, deleted: Counts) -> Self {
        let one_if_any =
            |field: Field| if self.0 & counts.0 & field.mask() != 0 { field.one() } else { 0 };
        Self((self.0 - one_if_any(DYNAMIC) - one_if_any(HOLD)) & !deleted.0)
    }

    #[inline]
    pub(super) fn is_unreferenced(self) -> bool {
        let uncounted = (Storage::Global as u64) << STORAGE.shift;
        self.0 & (uncounted | DYNAMIC.mask() | HOLD.mask()) == 0
    }

    /// What one user adds to the word.
    pub(super) const USER: u64 = 1 << USERS.shift;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_field_refuses_instead_of_spilling_into_its_neighbour() {
        let ordinary = Counts(DYNAMIC.mask());
        let start = State::new(Storage::Pooled, Phase::Settled, ordinary);
        let hold = Counts(HOLD.mask());
        for (field, counts, user) in
            [(DYNAMIC, ordinary, false), (HOLD, hold, false), (USERS, Counts::NONE, true)]
        {
            let full = start.with(field, field.max() - 1).retained(counts, user).unwrap();
            assert!(full == start.with(field, field.max()));
            assert!(full.retained(counts, user).is_none());
        }
    }
}
