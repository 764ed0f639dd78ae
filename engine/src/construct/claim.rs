//! Step 1: finding or creating the entry of every item.

use super::describe::Operands;
use super::executor::Executor;
use super::plan::Claim;
use crate::base::{
    Cause, DeviceAddr, Error, HostAddr, Item, MapFlags, Mapping, Result, Storage, Subject,
    host_heap,
};
use crate::hal::Observer;
use crate::mapping::{Contents, Counts, EntryRef, Found, Phase, Retained, ThreadCache};
use crate::memory::{Block, BlockRequest};
use crate::raw::reclaim::Guard;

/// How many entries are claimed under one epoch guard, at most, if some are created.
const CLAIMS_PER_PIN: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Take counts, and create what is absent.
    Enter,
    /// Note the counts to release.
    Exit,
    /// Only keep the entries alive.
    Update,
}

impl Purpose {
    /// The counts that an item takes now, and those that its claim may release later.
    #[inline]
    fn counts(self, item: &Item) -> (Counts, Counts) {
        match self {
            Self::Enter => (Counts::of(item), Counts::of(item)),
            Self::Exit => (Counts::NONE, Counts::of(item)),
            Self::Update => (Counts::NONE, Counts::NONE),
        }
    }
}

/// The outcome of one attempt to claim an item's entry.
pub(super) enum Attempt {
    Claimed(usize),
    Absent,
    /// The table changed under us.
    Again,
    /// The entry is being unmapped. Wait for that, unpinned, and try again.
    Leaving(EntryRef),
    /// The item covers an entry that this construct has just created for a smaller item.
    TooSmall,
}

/// The epoch guard of one pass over the items. It is dropped before anything slow.
pub(super) type Pin = Option<Guard>;

#[inline(always)]
pub(super) fn pinned<'p>(pin: &'p mut Pin, cache: &ThreadCache) -> &'p Guard {
    // `Option::get_or_insert_with` is not inlined here, and costs a tenth of a small construct.
    if pin.is_none() {
        *pin = Some(cache.pin());
    }
    pin.as_ref().expect("it has just been set")
}

impl<C: Operands, O: Observer> Executor<'_, C, O> {
    /// Another pass, after an entry was aborted. The claims that are left are kept and found again.
    #[cold]
    pub fn claim_again(&mut self, purpose: Purpose) -> Result<()> {
        self.plan.targets.clear();
        self.claim(purpose, None)
    }

    /// Claims the entry of each item.
    #[inline(always)]
    pub fn claim(&mut self, purpose: Purpose, mut pin: Pin) -> Result<()> {
        let (items, mut has_pointers) = (self.construct.items(), false);
        for (index, item) in items.iter().enumerate() {
            self.plan.flags |= item.flags;
            if let Some(claim) =
                self.claim_recent(item, purpose, pinned(&mut pin, &self.thread.cache))
            {
                self.plan.targets.push(Some(claim));
                continue;
            }
            self.plan.targets.push(None);
            if item.range.is_empty() {
                has_pointers = true;
            } else if !self.claim_item(index, purpose, false, &mut pin)? {
                drop(pin);
                return self.claim_largest_first();
            }
        }
        // An empty item stands for a pointer, which may refer to an entry that a later item creates.
        if has_pointers {
            for (index, item) in items.iter().enumerate() {
                if item.range.is_empty() && self.plan.targets[index].is_none() {
                    self.claim_item(index, purpose, true, &mut pin)?;
                }
            }
        }
        if purpose == Purpose::Enter && !self.construct.attaches().is_empty() {
            self.claim_attaches(&mut pin)?;
        }
        Ok(())
    }

    /// The usual case: the item lies in a settled entry that this thread has seen lately, and that
    /// no earlier item has named.
    #[inline(always)]
    fn claim_recent(&mut self, item: &Item, purpose: Purpose, guard: &Guard) -> Option<u32> {
        let entry = self.device.mappings.recent(item.range, guard, &self.thread.cache)?;
        if self.plan.claim_on(entry).is_some() {
            return None;
        }
        let (taken, owed) = purpose.counts(item);
        let mut claim = Claim::new(entry.use_settled(taken)?, Counts::NONE, Phase::Settled, false);
        claim.add_item(item, owed);
        Some(self.plan.add(claim) as u32)
    }

    /// Starts over, so that an item that contains another gets to create their entry.
    #[cold]
    fn claim_largest_first(&mut self) -> Result<()> {
        let (items, mut pin) = (self.construct.items(), None);
        self.abort_unfilled();
        self.drop_dead_claims();
        self.plan.targets.resize(items.len(), None);
        self.plan.flags = items.iter().map(|item| item.flags).collect();
        let mut order: Vec<usize> = (0..items.len()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(items[index].range.len()));
        for index in order {
            self.claim_item(index, Purpose::Enter, true, &mut pin)?;
        }
        self.claim_attaches(&mut pin)
    }

    /// The general case. Returns false if the items have to be taken in order of size.
    #[inline(never)]
    fn claim_item(
        &mut self,
        index: usize,
        purpose: Purpose,
        is_sorted: bool,
        pin: &mut Pin,
    ) -> Result<bool> {
        let item = &self.construct.items()[index];
        let must_exist = item.flags.contains(MapFlags::PRESENT);
        let number = loop {
            match self.attempt(index, purpose, is_sorted, pin)? {
                // `present` asks about the table before this construct.
                Attempt::Claimed(number) if !(must_exist && self.plan.claims[number].created) => {
                    break number;
                }
                Attempt::Claimed(_) | Attempt::Absent if must_exist => {
                    return Err(Cause::NotPresent { item: self.subject(item) }.into());
                }
                Attempt::Absent if purpose != Purpose::Enter || item.range.is_empty() => {
                    return Ok(true);
                }
                Attempt::Absent => {
                    if let Some(number) = self.create(item, pin)? {
                        break number;
                    }
                }
                Attempt::Claimed(_) | Attempt::Again => {}
                Attempt::Leaving(entry) => {
                    *pin = None;
                    entry.wait_for(Phase::Gone);
                    self.leave(entry);
                }
                Attempt::TooSmall => return Ok(false),
            }
        };

        let (claim, (taken, owed)) = (&mut self.plan.claims[number], purpose.counts(item));
        let more = taken.without(claim.counts);
        if more != Counts::NONE && !claim.entry.retain_more(more) {
            return Err(self.overflow(item));
        }
        claim.add_item(item, owed);
        self.plan.targets[index] = Some(number as u32);
        Ok(true)
    }

    #[inline(always)]
    fn attempt(
        &mut self,
        index: usize,
        purpose: Purpose,
        is_sorted: bool,
        pin: &mut Pin,
    ) -> Result<Attempt> {
        let item = &self.construct.items()[index];
        // Members follow their structure, and an array's elements alternate with their pointees.
        for &earlier in self.plan.targets[index.saturating_sub(2)..index].iter().flatten() {
            if self.plan.claims[earlier as usize].entry.range.contains(item.range) {
                return Ok(Attempt::Claimed(earlier as usize));
            }
        }

        let (mappings, cache) = (&self.device.mappings, &mut self.thread.cache);
        let guard = pinned(pin, cache);
        let found = match item.range.is_empty() {
            true => mappings.find_pointee(item.range.begin(), guard, cache).map(|(entry, _)| entry),
            false => mappings.find(item.range, guard, cache),
        };
        let Some(entry) = found else { return Ok(Attempt::Absent) };
        if !entry.range.contains(item.range)
            && !item.range.is_empty()
            && let Some(attempt) = self.resolve_overlap(item, entry, purpose, is_sorted)?
        {
            return Ok(attempt);
        }
        self.retain(entry, purpose.counts(item).0).ok_or_else(|| self.overflow(item))
    }

    /// What to do about an entry that covers only part of `item`. `None` is to use it.
    #[cold]
    fn resolve_overlap(
        &mut self,
        item: &Item,
        entry: Found<'_>,
        purpose: Purpose,
        is_sorted: bool,
    ) -> Result<Option<Attempt>> {
        let state = entry.state();
        // Without a second copy there is nothing for two overlapping maps to disagree about.
        if item.flags.contains(MapFlags::IMPLICIT) || state.storage() == Storage::InPlace {
            return Ok(None);
        }
        if purpose != Purpose::Enter {
            return Ok(Some(Attempt::Absent));
        }
        let ours = self.plan.claim_on(entry).map(|number| &self.plan.claims[number]);
        if !is_sorted && ours.is_some_and(Claim::is_unfilled) {
            return Ok(Some(Attempt::TooSmall));
        }
        if state.phase() >= Phase::Leaving {
            return Ok(Some(match entry.retain(Counts::NONE) {
                Retained::Leaving(entry) => Attempt::Leaving(entry),
                _ => Attempt::Again,
            }));
        }
        let Some(existing) = entry.mapping() else { return Ok(Some(Attempt::Again)) };
        let existing = self.device.subject(existing.range, existing.label);
        Err(Cause::Overlap { item: self.subject(item), existing }.into())
    }

    /// Claims `entry` with `counts`, unless we have it already. `None` if a count would overflow.
    pub fn retain(&mut self, entry: Found<'_>, counts: Counts) -> Option<Attempt> {
        if let Some(number) = self.plan.claim_on(entry) {
            return Some(Attempt::Claimed(number));
        }
        match entry.retain(counts) {
            Retained::Claimed(entry, phase) => {
                Some(Attempt::Claimed(self.plan.add(Claim::new(entry, counts, phase, false))))
            }
            Retained::Leaving(entry) => Some(Attempt::Leaving(entry)),
            Retained::Gone => Some(Attempt::Again),
            Retained::Overflow => None,
        }
    }

    /// Makes an entry for `item`, for us to fill. `None` if another thread's got there first.
    #[inline(always)]
    fn create(&mut self, item: &Item, pin: &mut Pin) -> Result<Option<usize>> {
        if self.plan.claims.len() % CLAIMS_PER_PIN == CLAIMS_PER_PIN - 1 {
            *pin = None;
            self.thread.cache.collect();
        }
        let Item { range, base, label, .. } = *item;
        let (storage, device, slab) =
            if self.device.maps_in_place() && !item.flags.contains(MapFlags::CLOSE) {
                host_heap::check()?;
                (Storage::InPlace, DeviceAddr(range.begin().0), None)
            } else {
                let (block, addr) = self.allocate_copy(item, pin)?;
                (Storage::Pooled, addr, Some(block.slab()))
            };
        let contents = Contents { mapping: Mapping { range, base, device, label }, slab };
        let (cache, counts) = (&mut self.thread.cache, Counts::of(item));
        let state = (storage, Phase::Filling, counts);
        let Some(entry) = self.device.mappings.insert(contents, state, pinned(pin, cache), cache)
        else {
            *pin = None;
            // SAFETY: the entry was never linked, so its block is still ours.
            unsafe { self.free_copy(contents) };
            return Ok(None);
        };
        Ok(Some(self.plan.add(Claim::new(entry, counts, Phase::Filling, true))))
    }

    /// A block for a device copy of `item`, and where in it the copy starts.
    #[inline(always)]
    pub fn allocate_copy(&mut self, item: &Item, pin: &mut Pin) -> Result<(Block, DeviceAddr)> {
        if item.range.begin() == HostAddr(0) && item.flags.intersects(MapFlags::TO | MapFlags::FROM)
        {
            let item = self.subject(item);
            return Err(Error::invalid(format!("cannot map {item}: its pointer is null")));
        }
        let taken =
            self.device.take_block(BlockRequest::for_item(item), &mut self.thread.cache.nodes, pin);
        let (block, addr) = taken.map_err(|error| error.wanted_for(self.subject(item)))?;
        block.forget_loan();
        Ok((block, addr))
    }

    #[cold]
    fn subject(&self, item: &Item) -> Subject {
        self.device.subject(item.range, item.label)
    }

    #[cold]
    pub fn overflow(&self, item: &Item) -> Error {
        Cause::TooManyReferences { item: self.subject(item) }.into()
    }

    /// Waits until the other threads' entries reach `phase`. If some were aborted instead, it drops
    /// their claims and returns false: the items have to be claimed again.
    #[inline]
    pub fn wait_for(&mut self, phase: Phase) -> bool {
        !self.plan.has_unsettled || self.wait_for_each(phase)
    }

    #[cold]
    fn wait_for_each(&mut self, phase: Phase) -> bool {
        let mut all_alive = true;
        for claim in self.plan.claims.iter_mut().filter(|it| it.phase < phase && !it.created) {
            claim.phase = claim.entry.wait_for(phase);
            all_alive &= claim.phase <= Phase::Settled;
        }
        if !all_alive {
            self.drop_dead_claims();
        }
        all_alive
    }

    #[cold]
    fn drop_dead_claims(&mut self) {
        self.plan.targets.fill(None);
        for claim in self.plan.take_claims() {
            if claim.phase <= Phase::Settled {
                self.plan.add(claim);
            } else {
                self.leave(claim.entry);
            }
        }
    }
}
