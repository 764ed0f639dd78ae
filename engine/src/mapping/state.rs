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

/// Which of an entry's two reference counts a construct moves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The ordinary count.
    pub dynamic: bool,
    /// The count of `ompx_hold` maps, which an ordinary release or delete leaves alone.
    pub hold: bool,
}

impl Counts {
    /// Neither count.
    pub const NONE: Self = Self { dynamic: false, hold: false };

    /// The count that an item moves.
    #[inline]
    pub(crate) fn of(item: &Item) -> Self {
        let hold = item.flags.contains(MapFlags::HOLD);
        Self { dynamic: !hold, hold }
    }

    #[inline(always)]
    pub(crate) fn union(self, other: Self) -> Self {
        Self { dynamic: self.dynamic | other.dynamic, hold: self.hold | other.hold }
    }

    #[inline(always)]
    pub(crate) fn without(self, other: Self) -> Self {
        Self { dynamic: self.dynamic & !other.dynamic, hold: self.hold & !other.hold }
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
    #[inline(always)]
    pub(super) fn after(self, previous: Self) -> Self {
        self.with(GENERATION, (previous.generation() + 1) & LAST_GENERATION)
    }

    #[inline(always)]
    pub(super) fn generation(self) -> u64 {
        self.get(GENERATION)
    }

    #[inline(always)]
    pub(super) fn is_settled_in(self, generation: u64) -> bool {
        self.0 & (PHASE.mask() | GENERATION.mask())
            == Phase::Settled as u64 | generation << GENERATION.shift
    }

    /// The state of a new entry whose one user is its creator.
    #[inline(always)]
    pub(super) fn new(storage: Storage, phase: Phase, counts: Counts) -> Self {
        Self(0)
            .with(STORAGE, storage as u64)
            .with(PHASE, phase as u64)
            .with(USERS, 1)
            .with(DYNAMIC, counts.dynamic.into())
            .with(HOLD, counts.hold.into())
    }

    #[inline(always)]
    fn get(self, field: Field) -> u64 {
        self.0 >> field.shift & field.max()
    }

    #[inline(always)]
    fn with(self, field: Field, value: u64) -> Self {
        Self(self.0 & !field.mask() | value << field.shift)
    }

    #[inline(always)]
    fn plus(self, field: Field, one: bool) -> Option<Self> {
        let is_full = one && self.0 & field.mask() == field.mask();
        (!is_full).then(|| Self(self.0 + (u64::from(one) << field.shift)))
    }

    #[inline(always)]
    fn minus(self, field: Field, one: bool, all: bool) -> Self {
        let one = one && self.0 & field.mask() != 0;
        Self(if all { self.0 & !field.mask() } else { self.0 - (u64::from(one) << field.shift) })
    }

    /// Where the entry is in its life.
    #[inline(always)]
    pub fn phase(self) -> Phase {
        match self.get(PHASE) {
            0 => Phase::Filling,
            1 => Phase::Filled,
            2 => Phase::Settled,
            3 => Phase::Leaving,
            _ => Phase::Gone,
        }
    }

    #[inline(always)]
    pub(super) fn is_settled(self) -> bool {
        self.get(PHASE) == Phase::Settled as u64
    }

    /// Where its device copy lives.
    #[inline(always)]
    pub fn storage(self) -> Storage {
        match self.get(STORAGE) {
            0 => Storage::Pooled,
            1 => Storage::InPlace,
            2 => Storage::Global,
            _ => Storage::Associated,
        }
    }

    /// Whether references decide how long the entry lives.
    #[inline(always)]
    pub fn is_counted(self) -> bool {
        matches!(self.storage(), Storage::Pooled | Storage::InPlace)
    }

    /// The ordinary reference count.
    pub fn dynamic(self) -> u64 {
        self.get(DYNAMIC)
    }

    /// The hold count.
    pub fn hold(self) -> u64 {
        self.get(HOLD)
    }

    #[inline(always)]
    pub(crate) fn users(self) -> u64 {
        self.get(USERS)
    }

    #[inline(always)]
    pub(super) fn has_sleepers(self) -> bool {
        self.get(SLEEPERS) != 0
    }

    pub(super) fn with_sleepers(self) -> Self {
        self.with(SLEEPERS, 1)
    }

    /// The caller wakes the sleepers.
    #[inline(always)]
    pub(super) fn in_phase(self, phase: Phase) -> Self {
        self.with(PHASE, phase as u64).with(SLEEPERS, 0)
    }

    /// `None` if a field would overflow.
    #[inline(always)]
    pub(super) fn retained(self, counts: Counts, user: bool) -> Option<Self> {
        let counted = self.is_counted();
        self.plus(USERS, user)?
            .plus(DYNAMIC, counted & counts.dynamic)?
            .plus(HOLD, counted & counts.hold)
    }

    /// Lowers `counts` by one and zeroes `deleted`.
    #[inline(always)]
    pub(super) fn released(self, counts: Counts, deleted: Counts) -> Self {
        self.minus(DYNAMIC, counts.dynamic, deleted.dynamic).minus(HOLD, counts.hold, deleted.hold)
    }

    #[inline(always)]
    pub(super) fn is_unreferenced(self) -> bool {
        self.is_counted() && self.0 & (DYNAMIC.mask() | HOLD.mask()) == 0
    }

    /// What one user adds to the word.
    pub(super) const USER: u64 = 1 << USERS.shift;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_field_refuses_instead_of_spilling_into_its_neighbour() {
        let ordinary = Counts { dynamic: true, hold: false };
        let start = State::new(Storage::Pooled, Phase::Settled, ordinary);
        let hold = Counts { dynamic: false, hold: true };
        for (field, counts, user) in
            [(DYNAMIC, ordinary, false), (HOLD, hold, false), (USERS, Counts::NONE, true)]
        {
            let full = start.with(field, field.max() - 1).retained(counts, user).unwrap();
            assert!(full == start.with(field, field.max()));
            assert!(full.retained(counts, user).is_none());
        }
    }
}
