//! Step 1: finding or creating the entry of every item.

use super::executor::Executor;
use super::exit::leave;
use super::plan::{Claim, NO_CLAIM};
use crate::base::{
    Cause, DeviceAddr, Error, HostAddr, Item, MapFlags, Mapping, Result, Storage, Subject,
    host_heap,
};
use crate::mapping::{Contents, Counts, EntryRef, Found, Phase, Refusal};
use crate::memory::BlockRequest;
use crate::raw::reclaim::Guard;

/// Up to this size, an entry that seems absent is created without a search, since linking it finds
/// any overlap. A wrong guess costs a block.
const LARGEST_GUESS: usize = 64 << 10;

/// What a quick look has shown of an item's entry.
pub(super) enum Hint {
    Unknown,
    /// There was none, or it had ended.
    Absent,
    /// It is settled, and we are its user. We have no count.
    Settled(EntryRef),
}

impl Executor<'_> {
    /// Claims the entry of each item, and of each pointer to attach. `first` is about the first item.
    #[inline(always)]
    pub fn claim(&mut self, first: Hint) -> Result<()> {
        match self.claim_in_order(first) {
            // The entry in the way may be one that we have just created for a smaller item.
            Err(error) if is_overlap(&error) => self.claim_again(),
            result => result,
        }
    }

    #[inline(always)]
    fn claim_in_order(&mut self, first: Hint) -> Result<()> {
        let (items, mut has_pointers, mut seems_absent) = (self.items, false, None);
        match first {
            Hint::Unknown => {}
            Hint::Absent => seems_absent = Some(true),
            Hint::Settled(entry) => self.plan.add_settled(entry, &items[0]),
        }
        while let Some(item) = items.get(self.plan.targets.len()) {
            let Some(seems_absent) = seems_absent.take() else {
                seems_absent = self.claim_recent();
                continue;
            };
            let index = self.plan.targets.len();
            self.plan.targets.push(NO_CLAIM);
            self.plan.flags |= item.flags;
            let may_guess = seems_absent
                && self.is_entering
                && item.range.len() <= LARGEST_GUESS
                && !item.flags.contains(MapFlags::PRESENT);
            if item.range.is_empty() {
                has_pointers = true;
            } else if !(may_guess && matches!(self.create(index), Ok(true))) {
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

    /// Starts over. Another thread's entry that is in the way may be about to make room for a larger
    /// one too, so it is an overlap only once it is filled.
    #[cold]
    pub fn claim_again(&mut self) -> Result<()> {
        let is_open = |claim: &Claim| !claim.created && claim.phase == Phase::Filling;
        loop {
            match self.claim_largest_first() {
                Err(error) if is_overlap(&error) && self.plan.claims.iter().any(is_open) => {}
                result => return result,
            }
            // That thread may be waiting for one of ours.
            self.abort_unfilled();
            self.wait_for(Phase::Filled);
        }
    }

    /// An item that contains another thus gets to create their entry. The claims on entries that live
    /// are kept, and found again.
    fn claim_largest_first(&mut self) -> Result<()> {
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
    /// thread has seen lately, and that no earlier item has named. If one is not, says whether it
    /// seems to need a new entry, as it does if the last one of its range has ended.
    #[inline(always)]
    fn claim_recent(&mut self) -> Option<bool> {
        let (items, plan, cache) = (self.items, &mut *self.plan, &*self.cache);
        let (mappings, is_entering, guard) = (&self.device.mappings, self.is_entering, cache.pin());
        for item in &items[plan.targets.len()..] {
            if item.is_private() {
                return Some(true);
            }
            let Some(found) = mappings.recent(item.range, &guard, cache) else {
                return Some(false);
            };
            if found.has_ended() {
                return Some(found.range == item.range);
            }
            if plan.claim_on(found).is_some() {
                return Some(false);
            }
            let Some(entry) = found.use_settled(counts_for(item, is_entering)) else {
                return Some(false);
            };
            plan.add_settled(entry, item);
        }
        None
    }

    /// The general case.
    #[inline(always)]
    fn claim_item(&mut self, index: usize) -> Result<()> {
        while !self.try_to_claim(index)? {}
        Ok(())
    }

    /// Returns false if the table has changed under us.
    #[inline(never)]
    fn try_to_claim(&mut self, index: usize) -> Result<bool> {
        let item = &self.items[index];
        let (counts, must_exist) =
            (counts_for(item, self.is_entering), item.flags.contains(MapFlags::PRESENT));
        let claimed = self.claim_existing(index, counts, &self.cache.pin())?;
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
            _ => return self.create(index),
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
        match serves(found, item) {
            true => Ok(Some(self.plan.claim(found, counts))),
            false if self.is_entering => {
                self.overlap(found, item).map(|refusal| Some(Err(refusal)))
            }
            false => Ok(None),
        }
    }

    /// Claims an entry that is in an item's way, and fails. One that is being unmapped refuses instead.
    #[cold]
    fn overlap(&mut self, found: Found<'_>, item: &Item) -> Result<Refusal> {
        let other = match self.plan.claim(found, Counts::NONE) {
            Ok(number) => &self.plan.claims[number].entry,
            Err(refusal) => return Ok(refusal),
        };
        let existing = self.device.subject(other.range, other.label);
        Err(Cause::Overlap { item: self.subject(item), existing }.into())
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

    /// Makes an entry for an item, for us to fill. Returns false if another is in the way.
    #[inline(never)]
    fn create(&mut self, index: usize) -> Result<bool> {
        let item = &self.items[index];
        let (storage, contents) = self.allocate(item)?;
        let entry = if item.is_private() {
            // No other thread can find it, so it starts out dead, and ends with its only user.
            self.cache.new_entry(contents, storage, Phase::Gone, Counts::NONE)
        } else {
            let entry = self.cache.new_entry(contents, storage, Phase::Filling, Counts::of(item));
            if !self.device.mappings.link(&entry, self.cache) {
                leave(self.device, entry, self.cache);
                return Ok(false);
            }
            entry
        };
        self.plan.targets[index] = self.plan.add(Claim::of(item, entry, Phase::Filling, true));
        Ok(true)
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

fn is_overlap(error: &Error) -> bool {
    matches!(error.cause(), Cause::Overlap { .. })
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
