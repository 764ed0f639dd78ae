//! Step 1: finding or creating the entry of every item.

use super::executor::Executor;
use super::exit::leave;
use super::plan::NO_CLAIM;
use crate::base::{
    Cause, DeviceAddr, Error, HostAddr, Item, MapFlags, Mapping, Result, Storage, Subject,
    host_heap,
};
use crate::mapping::{Contents, Counts, Found, Phase, Refusal};
use crate::memory::BlockRequest;
use crate::raw::reclaim::Guard;

impl Executor<'_> {
    /// Claims the entry of each item, and of each pointer to attach.
    #[inline(always)]
    pub fn claim(&mut self) -> Result<()> {
        match self.claim_in_order() {
            // The entry in the way may be one that we have just created for a smaller item.
            Err(error) if matches!(error.cause(), Cause::Overlap { .. }) => self.claim_again(),
            result => result,
        }
    }

    #[inline(always)]
    fn claim_in_order(&mut self) -> Result<()> {
        let mut has_pointers = false;
        while let Some((index, has_ended)) = self.claim_recent() {
            self.plan.targets.push(NO_CLAIM);
            if self.items[index].range.is_empty() {
                has_pointers = true;
                continue;
            }
            // Programs map the same ranges again and again, and linking an entry finds any overlap.
            // If that fails in any way, the general case decides.
            if !(has_ended && matches!(self.try_to_claim(index, false), Ok(true))) {
                self.claim_item(index)?;
            }
        }
        // An empty item stands for a pointer, which may refer to an entry that a later item creates.
        if has_pointers {
            for (index, item) in self.items.iter().enumerate() {
                if item.range.is_empty() && self.plan.targets[index] == NO_CLAIM {
                    self.claim_item(index)?;
                }
            }
        }
        self.claim_attaches()
    }

    /// Starts over, with the largest item first, so that one that contains another gets to create
    /// their entry. The claims on entries that live are kept, and found again.
    #[cold]
    pub fn claim_again(&mut self) -> Result<()> {
        let items = self.items;
        self.abort_unfilled();
        self.plan.clear_references();
        for claim in self.plan.claims.extract_if(.., |claim| claim.phase > Phase::Settled) {
            claim.give_up(self.observer, self.cache);
        }
        self.plan.targets.resize(items.len(), NO_CLAIM);
        self.plan.flags = items.iter().map(|item| item.flags).collect();
        let mut order: Vec<usize> = (0..items.len()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(items[index].range.len()));
        order.into_iter().try_for_each(|index| self.claim_item(index))?;
        self.claim_attaches()
    }

    /// Claims the next items for as long as they are of the usual kind: in a settled entry that this
    /// thread has seen lately, and that no earlier item has named. Returns the index of the first that
    /// is not, and whether the thread has lately had an entry for just that range, which has ended.
    #[inline(always)]
    fn claim_recent(&mut self) -> Option<(usize, bool)> {
        let (items, plan, cache) = (self.items, &mut *self.plan, &*self.cache);
        let rest = items.get(plan.targets.len()..).filter(|rest| !rest.is_empty())?;
        let (mappings, is_entering, guard) = (&self.device.mappings, self.is_entering, cache.pin());
        for item in rest {
            plan.flags |= item.flags;
            let recent = mappings.recent(item.range, &guard, cache);
            if let Some(found) = recent
                && !item.is_private()
                && plan.claim_on(found).is_none()
                && let Some(entry) = found.use_settled(counts_for(item, is_entering))
            {
                let number = plan.add(entry, Counts::NONE, Phase::Settled, false);
                plan.claims[number].add_item(item);
                plan.targets.push(number);
            } else {
                let has_ended =
                    |it: Found| it.range == item.range && it.state().phase() == Phase::Gone;
                return Some((plan.targets.len(), is_entering && recent.is_some_and(has_ended)));
            }
        }
        None
    }

    /// The general case.
    #[inline(always)]
    fn claim_item(&mut self, index: usize) -> Result<()> {
        while !self.try_to_claim(index, true)? {}
        Ok(())
    }

    /// Unless it `looks`, it takes the entry to be absent. Returns false if the table is not as it thought.
    #[inline(never)]
    fn try_to_claim(&mut self, index: usize, looks: bool) -> Result<bool> {
        let item = &self.items[index];
        let (counts, must_exist) =
            (counts_for(item, self.is_entering), item.flags.contains(MapFlags::PRESENT));
        let claimed =
            if looks { self.claim_existing(index, counts, &self.cache.pin())? } else { None };
        let number = match claimed {
            // `present` asks about the table before this construct.
            Some(Ok(number)) if !(must_exist && self.plan.claims[number].created) => number,
            Some(Err(refusal)) => {
                if let Refusal::Leaving(entry) = &refusal {
                    entry.wait_for(Phase::Gone);
                }
                return self.accept(refusal, item).map(|()| false);
            }
            _ if must_exist => return Err(Cause::NotPresent { item: self.subject(item) }.into()),
            _ if !self.is_entering || item.range.is_empty() && !item.is_private() => {
                return Ok(true);
            }
            _ => match self.create(item)? {
                Some(number) => number,
                None => return Ok(false),
            },
        };
        let claim = &mut self.plan.claims[number];
        let more = counts.without(claim.counts);
        if more != Counts::NONE && !claim.entry.retain_more(more) {
            return self.accept(Refusal::Overflow, item).map(|()| false);
        }
        claim.add_item(item);
        self.plan.targets[index] = number;
        Ok(true)
    }

    /// Claims the entry that an item falls in, if there is one.
    #[inline(always)]
    fn claim_existing(
        &mut self,
        index: usize,
        counts: Counts,
        guard: &Guard,
    ) -> Result<Option<Result<usize, Refusal>>> {
        let (item, mappings) = (&self.items[index], &self.device.mappings);
        // Members follow their structure, and an array's elements alternate with their pointees.
        for &number in &self.plan.targets[index.saturating_sub(2)..index] {
            if let Some(earlier) = self.plan.claims.get(number)
                && earlier.entry.range.contains(item.range)
                && !(earlier.flags | item.flags).contains(MapFlags::PRIVATE)
            {
                return Ok(Some(Ok(number)));
            }
        }
        let found = match item.range.is_empty() {
            _ if item.is_private() => None,
            true => mappings.find_pointee(item.range.begin(), guard, self.cache).unzip().0,
            false => mappings.find(item.range, guard, self.cache),
        };
        let Some(found) = found else { return Ok(None) };
        if !serves(found, item) {
            if !self.is_entering {
                return Ok(None);
            }
            // One that is being unmapped is waited for.
            if let Some(other) = found.mapping().filter(|_| found.state().phase() < Phase::Leaving)
            {
                let existing = self.device.subject(other.range, other.label);
                return Err(Cause::Overlap { item: self.subject(item), existing }.into());
            }
        }
        Ok(Some(self.plan.claim(found, counts)))
    }

    /// Gives up an entry that could not be claimed. Fails if trying again would not help.
    #[cold]
    pub fn accept(&mut self, refusal: Refusal, item: &Item) -> Result<()> {
        match refusal {
            Refusal::Leaving(entry) => leave(self.device, entry, self.cache),
            Refusal::Gone => {}
            Refusal::Overflow => {
                return Err(Cause::TooManyReferences { item: self.subject(item) }.into());
            }
        }
        Ok(())
    }

    /// Makes an entry for `item`, for us to fill. `None` if another thread's got there first.
    #[inline(always)]
    fn create(&mut self, item: &Item) -> Result<Option<usize>> {
        let (storage, contents) = self.allocate(item)?;
        if item.is_private() {
            // No other thread can find it, so it starts out dead, and ends with its only user.
            let entry = self.cache.new_entry(contents, storage, Phase::Gone, Counts::NONE);
            return Ok(Some(self.plan.add(entry, Counts::of(item), Phase::Filling, true)));
        }
        let entry = self.cache.new_entry(contents, storage, Phase::Filling, Counts::of(item));
        if !self.device.mappings.link(&entry, self.cache) {
            leave(self.device, entry, self.cache);
            return Ok(None);
        }
        Ok(Some(self.plan.add(entry, Counts::of(item), Phase::Filling, true)))
    }

    /// Finds a place for the device copy of `item`.
    #[inline(always)]
    fn allocate(&mut self, item: &Item) -> Result<(Storage, Contents)> {
        let Item { range, base, label, flags } = *item;
        let mapping = Mapping { range, base, device: DeviceAddr(range.begin().0), label };
        if self.device.maps_in_place() && !flags.intersects(MapFlags::CLOSE | MapFlags::PRIVATE) {
            host_heap::check()?;
            return Ok((Storage::InPlace, Contents { mapping, slab: None }));
        }
        if range.begin() == HostAddr(0) && flags.intersects(MapFlags::TO | MapFlags::FROM) {
            let item = self.subject(item);
            return Err(Error::invalid(format!("cannot map {item}: its pointer is null")));
        }
        let taken = self.device.take_block(BlockRequest::for_item(item), &mut self.cache.nodes);
        let (block, device) = taken.map_err(|error| error.wanted_for(self.subject(item)))?;
        block.forget_loan();
        let mapping = Mapping { device, ..mapping };
        Ok((Storage::Pooled, Contents { mapping, slab: Some(block.slab()) }))
    }

    #[cold]
    fn subject(&self, item: &Item) -> Subject {
        self.device.subject(item.range, item.label)
    }
}

/// The counts that an item takes.
#[inline]
fn counts_for(item: &Item, is_entering: bool) -> Counts {
    if is_entering { Counts::of(item) } else { Counts::NONE }
}

/// Whether an entry that overlaps `item` will do for it.
#[inline]
fn serves(found: Found<'_>, item: &Item) -> bool {
    found.range.contains(item.range)
        || item.range.is_empty()
        || item.flags.contains(MapFlags::IMPLICIT)
        // Without a second copy there is nothing for two overlapping maps to disagree about.
        || found.state().storage() == Storage::InPlace
}
