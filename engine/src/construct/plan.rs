//! The scratch state of a construct in progress, reused so that constructs do not allocate.

use rustc_hash::FxHashMap;

use crate::base::{DeviceAddr, HostRange, Item, MapFlags, Mapping, Result};
use crate::mapping::{Counts, EntryRef, Found, Phase, Refusal, Released};

/// Claims are searched one by one up to this many, and hashed beyond.
const FEW: usize = 16;
pub(super) const NO_CLAIM: usize = usize::MAX;

/// What a construct holds of one entry, and what it owes it.
pub(super) struct Claim {
    pub entry: EntryRef,
    /// The counts that are ours to release.
    pub counts: Counts,
    /// The counts to zero when we do.
    pub deleted: Counts,
    /// The flags of the items in the entry, together.
    pub flags: MapFlags,
    /// The last phase that we saw.
    pub phase: Phase,
    pub created: bool,
    /// We created it, and have not yet told the back end and the tools so.
    pub is_unannounced: bool,
    /// The kernel is passed an address in it.
    pub is_argument: bool,
    pub released: Released,
}

impl Claim {
    /// One for no item, that has taken `counts` of an entry in `phase`.
    #[inline(always)]
    fn new(entry: EntryRef, counts: Counts, phase: Phase, created: bool) -> Self {
        Self {
            entry,
            counts,
            deleted: Counts::NONE,
            flags: MapFlags::empty(),
            phase,
            created,
            is_unannounced: created,
            is_argument: false,
            released: Released::StillMapped,
        }
    }

    /// One for `item`.
    #[inline(always)]
    pub fn of(item: &Item, entry: EntryRef, phase: Phase, created: bool) -> Self {
        let mut claim = Self::new(entry, Counts::NONE, phase, created);
        claim.add_item(item);
        claim
    }

    /// Notes what an item in the entry wants done on release.
    #[inline]
    pub fn add_item(&mut self, item: &Item) {
        self.counts = self.counts.union(Counts::of(item));
        self.flags |= item.flags;
        if item.flags.contains(MapFlags::DELETE) {
            self.deleted = self.deleted.union(Counts::of(item));
        }
    }

    /// Whether the entry might have been ours to create, had constructs run one at a time.
    #[inline]
    pub fn may_be_new(&self) -> bool {
        self.entry.state().is_transient() && self.counts != Counts::NONE
    }

    /// Whether the entry is ours to fill, and we have not.
    #[inline]
    pub fn is_unfilled(&self) -> bool {
        self.created && self.phase == Phase::Filling
    }
}

/// A pointer to write, at `offset` in the entry of claim number `claim`.
pub(super) struct Patch {
    pub pointer: HostRange,
    pub claim: usize,
    pub offset: usize,
    pub value: DeviceAddr,
    pub pointee: Option<Mapping>,
    /// Whether to write it even if it seems to be there already.
    pub is_due: bool,
    /// Whether later copies go around it. Otherwise it only gets the host's value.
    pub becomes_attached: bool,
}

#[derive(Default)]
pub(super) struct Plan {
    pub claims: Vec<Claim>,
    /// For each item, the number of the claim on the entry that it falls in, or [`NO_CLAIM`].
    pub targets: Vec<usize>,
    pub patches: Vec<Patch>,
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
    pub fn claim_on(&mut self, entry: Found<'_>) -> Option<usize> {
        if self.filter & filter_bit(entry.key()) == 0 { None } else { self.search(entry) }
    }

    /// Claims `found` with `counts`, unless we have it already, and returns the claim's number.
    pub fn claim(&mut self, found: Found<'_>, counts: Counts) -> Result<usize, Refusal> {
        if let Some(number) = self.claim_on(found) {
            return Ok(number);
        }
        let (entry, phase) = found.retain(counts)?;
        Ok(self.add(Claim::new(entry, counts, phase, false)))
    }

    #[inline(never)]
    fn search(&mut self, entry: Found<'_>) -> Option<usize> {
        let mut keys = self.claims.iter().map(|claim| claim.entry.key());
        let number = if keys.len() <= FEW {
            keys.position(|key| key == entry.key())
        } else {
            self.index.extend(keys.zip(0..usize::MAX).skip(self.index.len()));
            self.index.get(&entry.key()).copied()
        };
        number.filter(|&number| entry.is_used_by(&self.claims[number].entry))
    }

    /// The claim on the entry that an item falls in.
    #[inline]
    pub fn claim_of(&self, item: usize) -> Option<&Claim> {
        self.claims.get(*self.targets.get(item)?)
    }

    #[inline]
    pub fn claim_of_mut(&mut self, item: usize) -> Option<&mut Claim> {
        self.claims.get_mut(*self.targets.get(item)?)
    }

    /// Adds a claim, and returns its number.
    #[inline(always)]
    pub fn add(&mut self, claim: Claim) -> usize {
        let number = self.claims.len();
        self.has_created |= claim.created;
        self.has_unsettled |= !claim.created && claim.phase < Phase::Settled;
        self.filter |= filter_bit(claim.entry.key());
        self.claims.push(claim);
        number
    }

    /// Adds the next item, whose entry is settled and has no claim yet.
    #[inline(always)]
    pub fn add_settled(&mut self, entry: EntryRef, item: &Item) {
        self.flags |= item.flags;
        let number = self.add(Claim::of(item, entry, Phase::Settled, false));
        self.targets.push(number);
    }

    /// Whether step 3 has work of its own: a wait, a copy or a pointer.
    #[inline]
    pub fn needs_settling(&self) -> bool {
        self.has_unsettled || self.flags.contains(MapFlags::ALWAYS) || !self.patches.is_empty()
    }

    /// Makes room for a construct of any size, which the host's heap may not have.
    #[cold]
    pub fn reserve(&mut self, items: usize, attaches: usize) -> Result<()> {
        self.targets.try_reserve(items)?;
        self.patches.try_reserve(attaches)?;
        self.claims.try_reserve(items + attaches)?;
        Ok(self.index.try_reserve(items + attaches)?)
    }

    /// Forgets all but the claims themselves, whose numbers may then change.
    #[inline]
    pub fn clear_references(&mut self) {
        self.index.clear();
        self.targets.clear();
        self.patches.clear();
    }

    /// Readies the plan for the next construct. The claims have been given up.
    #[inline]
    pub fn reset(&mut self) {
        self.clear_references();
        (self.has_created, self.has_unsettled, self.flags, self.filter) = Default::default();
    }
}
