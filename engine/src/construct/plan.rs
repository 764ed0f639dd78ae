//! The scratch state of a construct in progress, reused so that constructs do not allocate.

use rustc_hash::FxHashMap;

use super::describe::{Operands, release_if_huge};
use crate::base::{DeviceAddr, Item, MapFlags, Result};
use crate::hal::MappedItem;
use crate::mapping::{Counts, EntryRef, Found, Phase};
use crate::memory::Block;

/// Claims are searched one by one up to this many, and hashed beyond.
const FEW: usize = 16;

/// What a construct holds of one entry, and what it owes it.
pub(super) struct Claim {
    pub entry: EntryRef,
    /// The counts that are ours to release.
    pub counts: Counts,
    /// The counts to zero when we do.
    pub deleted: Counts,
    /// The last phase that we saw.
    pub phase: Phase,
    pub created: bool,
    /// We created it, and have told the back end and the tools so.
    pub is_announced: bool,
    /// Some item copies from the entry on its last release.
    pub copies_back: bool,
    /// Some item copies from it on any release.
    pub always_copies_back: bool,
    /// We made it `Leaving` or `Gone`, so we unlink it.
    pub is_last: bool,
}

impl Claim {
    #[inline]
    pub fn new(entry: EntryRef, counts: Counts, phase: Phase, created: bool) -> Self {
        Self {
            entry,
            counts,
            deleted: Counts::NONE,
            phase,
            created,
            is_announced: false,
            copies_back: false,
            always_copies_back: false,
            is_last: false,
        }
    }

    /// Notes what an item in the entry wants done on release, which includes releasing `counts`.
    #[inline]
    pub fn add_item(&mut self, item: &Item, counts: Counts) {
        self.counts = self.counts.union(counts);
        if item.flags.contains(MapFlags::DELETE) {
            self.deleted = self.deleted.union(counts);
        }
        self.copies_back |= item.flags.contains(MapFlags::FROM);
        self.always_copies_back |= item.flags.contains(MapFlags::FROM | MapFlags::ALWAYS);
    }

    /// Whether the entry is ours to fill, and we have not.
    #[inline]
    pub fn is_unfilled(&self) -> bool {
        self.created && self.phase == Phase::Filling
    }

    /// What tools are told of an item in the entry.
    pub fn describe(&self, item: &Item, is_argument: bool) -> MappedItem {
        let storage = self.entry.state().storage();
        MappedItem { item: *item, mapping: *self.entry, storage, is_new: self.created, is_argument }
    }
}

/// A pointer to write: the construct's attach number `attach`, inside claim number `claim`.
pub(super) struct Patch {
    pub attach: usize,
    pub claim: usize,
    pub value: DeviceAddr,
    /// Whether to write it even if it seems to be there already.
    pub is_due: bool,
    /// Whether it leads to an entry, or is null for want of one. Otherwise it has the host's value, and does not become attached.
    pub has_pointee: bool,
}

#[derive(Default)]
pub(super) struct Plan {
    pub claims: Vec<Claim>,
    /// For each item, the claim on the entry that it falls in.
    pub targets: Vec<Option<u32>>,
    pub patches: Vec<Patch>,
    /// The blocks of a launch's private buffers, and where in them the buffers start.
    pub buffers: Vec<(Block, DeviceAddr)>,
    /// Whether any claim is on an entry that we created, or on another's that was not settled.
    pub has_created: bool,
    pub has_unsettled: bool,
    /// The flags of all the items together.
    pub flags: MapFlags,
    /// A Bloom filter of the claimed entries' addresses.
    filter: u64,
    /// The claims by entry address, once there are more than [`FEW`].
    index: FxHashMap<usize, usize>,
}

/// An entry's bit in [`Plan::filter`]. Entries are a cache line apart.
#[inline]
fn filter_bit(key: usize) -> u64 {
    // A model's executions must not depend on where things were allocated.
    if cfg!(loom) { 1 } else { 1 << (key / 64 % 64) }
}

impl Plan {
    /// The number of our claim on `entry`, if we have one.
    #[inline]
    pub fn claim_on(&self, entry: Found<'_>) -> Option<usize> {
        if self.filter & filter_bit(entry.key()) == 0 { None } else { self.search(entry) }
    }

    #[inline(never)]
    fn search(&self, entry: Found<'_>) -> Option<usize> {
        let number = match self.claims.len() {
            0..=FEW => self.claims.iter().position(|claim| claim.entry.key() == entry.key()),
            _ => self.index.get(&entry.key()).copied(),
        };
        number.filter(|&number| entry.is_used_by(&self.claims[number].entry))
    }

    /// The claim on the entry that an item falls in.
    #[inline]
    pub fn claim_of(&self, item: usize) -> Option<&Claim> {
        self.claims.get((*self.targets.get(item)?)? as usize)
    }

    /// Returns the claim's number.
    #[inline(always)]
    pub fn add(&mut self, claim: Claim) -> usize {
        let number = self.claims.len();
        self.has_created |= claim.created;
        self.has_unsettled |= !claim.created && claim.phase < Phase::Settled;
        self.filter |= filter_bit(claim.entry.key());
        self.claims.push(claim);
        if number >= FEW {
            self.extend_index();
        }
        number
    }

    #[inline(never)]
    fn extend_index(&mut self) {
        for (number, claim) in self.claims.iter().enumerate().skip(self.index.len()) {
            self.index.insert(claim.entry.key(), number);
        }
    }

    /// Makes room for a construct of any size, which the host's heap may not have.
    #[cold]
    pub fn reserve(&mut self, construct: &impl Operands) -> Result<()> {
        let (items, attaches) = (construct.items().len(), construct.attaches().len());
        self.targets.try_reserve(items)?;
        self.patches.try_reserve(attaches)?;
        self.claims.try_reserve(items + attaches)?;
        Ok(self.index.try_reserve(items + attaches)?)
    }

    /// Gives back what [`Self::reserve`] took, if that was much.
    #[cold]
    pub fn shrink(&mut self) {
        self.index.shrink_to(1 << 12);
        release_if_huge(&mut self.claims);
        release_if_huge(&mut self.targets);
        release_if_huge(&mut self.patches);
    }

    /// Removes all the claims.
    pub fn take_claims(&mut self) -> Vec<Claim> {
        self.index.clear();
        std::mem::take(&mut self.claims)
    }

    /// Readies the plan for the next construct. The claims have been given up.
    #[inline]
    pub fn reset(&mut self) {
        if !self.index.is_empty() {
            self.index.clear();
        }
        (self.has_created, self.has_unsettled, self.flags, self.filter) = Default::default();
        self.targets.clear();
        self.patches.clear();
    }
}
