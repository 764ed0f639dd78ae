//! The scratch state of a construct in progress, reused so that constructs do not allocate.

use rustc_hash::FxHashMap;

use super::Run;
use super::claim::Purpose;
use super::describe::{Construct, Item, MapFlags};
use crate::addr::DeviceAddr;
use crate::command::Route;
use crate::device::Outbox;
use crate::error::Result;
use crate::mapping::{Counts, Found, Phase, User};
use crate::pool::Block;

/// Claims are searched one by one up to this many, and hashed beyond.
const FEW: usize = 16;

/// The construct's hold on one entry.
pub(super) struct Claim {
    pub user: User,
    /// The counts that are ours to release.
    pub counts: Counts,
    /// The counts to zero when we do.
    pub deleted: Counts,
    /// The last phase that we saw.
    pub phase: Phase,
    pub created: bool,
    /// We created it, and have told the back end so.
    pub is_announced: bool,
    /// Some item copies from the entry on its last release.
    pub copies_back: bool,
    /// Some item copies from it on any release.
    pub always_copies_back: bool,
    /// We made it `Leaving` or `Gone`, so we unlink it.
    pub is_last: bool,
}

impl Claim {
    #[inline(always)]
    pub fn new(user: User, counts: Counts, phase: Phase, created: bool) -> Self {
        Self {
            user,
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

    /// Notes what an item in the entry wants done on release.
    #[inline(always)]
    pub fn serve(&mut self, item: &Item, purpose: Purpose) {
        let counts = if purpose == Purpose::Update { Counts::NONE } else { item.counts() };
        self.counts = self.counts.union(counts);
        if item.flags.contains(MapFlags::DELETE) {
            self.deleted = self.deleted.union(counts);
        }
        self.copies_back |= item.flags.contains(MapFlags::FROM);
        self.always_copies_back |= item.flags.contains(MapFlags::FROM | MapFlags::ALWAYS);
    }

    /// Whether the entry is ours to fill, and we have not.
    #[inline(always)]
    pub fn is_unfilled(&self) -> bool {
        self.created && self.phase == Phase::Filling
    }
}

/// A pointer to write: [`super::Attach`] number `attach`, inside claim number `claim`.
pub(super) struct Patch {
    pub attach: usize,
    pub claim: usize,
    pub value: DeviceAddr,
    /// Whether to write it even if it seems to be there already.
    pub is_due: bool,
    /// Whether it leads to an entry. Otherwise it has the host's value, and does not become attached.
    pub has_pointee: bool,
}

#[derive(Default)]
pub(crate) struct Plan {
    pub(super) claims: Vec<Claim>,
    /// Whether any claim is on an entry that we created, or on another's that was not settled.
    pub(super) has_created: bool,
    pub(super) has_unsettled: bool,
    /// The flags of all the items together.
    pub(super) flags: MapFlags,
    /// The claims by entry address, once there are more than [`FEW`].
    index: FxHashMap<usize, usize>,
    /// For each item, the claim on the entry that it falls in.
    pub(super) targets: Vec<Option<u32>>,
    pub(super) patches: Vec<Patch>,
    /// The blocks of a launch's private buffers, and where in them the buffers start.
    pub(super) buffers: Vec<(Block, DeviceAddr)>,
    pub(crate) outbox: Outbox,
}

/// Empties a buffer, and gives back the memory of one that a huge construct stretched.
#[inline(always)]
pub(super) fn reuse<T>(buffer: &mut Vec<T>) {
    buffer.clear();
    if buffer.capacity() > 1 << 16 {
        *buffer = Vec::new();
    }
}

impl Plan {
    #[inline(always)]
    pub(super) fn claim_on(&self, entry: Found<'_>) -> Option<usize> {
        let number = match self.claims.len() {
            0..=FEW => self.claims.iter().position(|claim| claim.user.key() == entry.key()),
            _ => self.look_up(entry.key()),
        };
        number.filter(|&number| entry.is_used_by(&self.claims[number].user))
    }

    #[inline(never)]
    fn look_up(&self, key: usize) -> Option<usize> {
        self.index.get(&key).copied()
    }

    #[inline(never)]
    fn extend_index(&mut self) {
        for (number, claim) in self.claims.iter().enumerate().skip(self.index.len()) {
            self.index.insert(claim.user.key(), number);
        }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, claim: Claim) -> usize {
        let number = self.claims.len();
        self.has_created |= claim.created;
        self.has_unsettled |= !claim.created && claim.phase < Phase::Settled;
        self.claims.push(claim);
        if number >= FEW {
            self.extend_index();
        }
        number
    }

    /// Makes room for a construct of any size, which the host's heap may not have.
    #[cold]
    pub(super) fn make_room(&mut self, construct: &Construct) -> Result<()> {
        let (items, attaches) = (construct.items.len(), construct.attaches.len());
        self.targets.try_reserve(items)?;
        self.patches.try_reserve(attaches)?;
        self.claims.try_reserve(items + attaches)?;
        Ok(self.index.try_reserve(items + attaches)?)
    }

    /// Removes all the claims.
    pub(super) fn take_claims(&mut self) -> Vec<Claim> {
        self.index.clear();
        std::mem::take(&mut self.claims)
    }

    #[inline(always)]
    pub(super) fn claim_of(&self, item: usize) -> Option<&Claim> {
        self.targets.get(item).copied().flatten().map(|claim| &self.claims[claim as usize])
    }

    /// Readies the plan for the next construct. The claims have been given up.
    #[inline(always)]
    pub(super) fn reset(&mut self) {
        if !self.index.is_empty() {
            self.index.clear();
            self.index.shrink_to(1 << 12);
        }
        (self.has_created, self.has_unsettled, self.flags) = Default::default();
        reuse(&mut self.claims);
        reuse(&mut self.targets);
        reuse(&mut self.patches);
    }
}

impl Run<'_> {
    /// Queues the copy of an item, if it has an entry.
    #[inline(always)]
    pub(super) fn copy(&mut self, index: usize, route: Route) -> Result<()> {
        match self.device.is_watched() {
            true => self.copy_watched(index, route),
            false => self.emit_copy::<false>(index, route),
        }
    }

    #[inline(always)]
    pub(super) fn emit_copy<const IS_WATCHED: bool>(
        &mut self,
        index: usize,
        route: Route,
    ) -> Result<()> {
        let Plan { claims, targets, outbox, .. } = &mut *self.plan;
        let Some(claim) = targets[index] else { return Ok(()) };
        let (range, sections) = (self.construct.items[index].range, &self.construct.sections);
        let section =
            sections.binary_search_by_key(&index, |(item, _)| *item).ok().map(|at| &sections[at].1);
        // SAFETY: the host bytes are an item's, which `Device::run`'s caller vouches for, and we
        // use the entry until after the flush.
        unsafe {
            self.device.copy_item::<IS_WATCHED>(
                &claims[claim as usize].user,
                range,
                section,
                route,
                outbox,
            )
        }
    }

    /// Runs the queued commands and waits for them.
    #[inline(always)]
    pub(super) fn flush(&mut self) -> Result<()> {
        // SAFETY: each command was justified when it was queued.
        unsafe { self.device.flush(&mut self.plan.outbox) }
    }
}
