//! Each thread's cache of the entries that it has found lately.
//!
//! Programs name the same addresses again and again, and a hit spares them the table. A cached entry
//! may have ended, or been reused for another range. Every step on a [`Found`](super::Found) checks
//! the generation, so that is harmless as long as the memory is still an entry, and the generation
//! has not come round again. Either takes a grace period, which starts with a ticket. So a slot is
//! valid while the [era](crate::raw::reclaim::Guard::era) is the one read before the look-up that
//! filled it.

use std::cell::Cell;

use crate::base::HostAddr;
use crate::base::sync::bucket;
use crate::raw::table::Record;

/// One under loom, whose executions must not depend on where things were allocated.
const SETS: usize = if cfg!(loom) { 1 } else { 64 };

/// What a slot answers for.
#[derive(Clone, Copy, Default)]
pub(super) struct Key {
    pub addr: HostAddr,
    /// The address of the [`Mappings`](super::Mappings). Dropping those takes a ticket, so others
    /// at the same address are in another era.
    pub mappings: usize,
    pub era: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Slot(Key, Record);

/// An address has a set of two slots, the newer first, so two that are used in turn both stay.
pub(super) struct RecentEntries([[Cell<Slot>; 2]; SETS]);

impl Default for RecentEntries {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Default::default()))
    }
}

impl RecentEntries {
    /// The record that held the key's address when it was cached.
    #[inline(always)]
    pub fn get(&self, key: Key) -> Option<Record> {
        let [newer, older] = &self.0[bucket(key.addr.0, SETS)];
        let Slot(cached, record) = if newer.get().0.addr == key.addr { newer } else { older }.get();
        let is_hit =
            cached.addr == key.addr && cached.mappings == key.mappings && cached.era == key.era;
        is_hit.then_some(record)
    }

    #[inline]
    pub fn set(&self, key: Key, record: Record) {
        let [newer, older] = &self.0[bucket(key.addr.0, SETS)];
        if newer.get().0.addr != key.addr {
            older.set(newer.get());
        }
        newer.set(Slot(key, record));
    }
}
