//! Step 1: finding or creating the entry of every item.

use super::Run;
use super::describe::{Item, MapFlags, When};
use super::plan::{Claim, Patch};
use crate::addr::{DeviceAddr, HostAddr};
use crate::error::{Cause, Error, Result};
use crate::mapping::{Counts, Found, Heap, POINTER, Phase, Retained, Storage, User};
use crate::reclaim::Guard;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Take counts, and create what is absent.
    Enter,
    /// Note the counts to release.
    Exit,
    /// Only keep the entries alive.
    Update,
}

/// The outcome of one attempt to claim an item's entry.
enum Attempt {
    Claimed(usize),
    Absent,
    /// The table changed under us.
    Again,
    /// The entry is on its way out. Wait for it, unpinned, and try again.
    Leaving(User),
    /// The item covers an entry that this construct has just created for a smaller item.
    Outgrown,
}

/// The pin of one pass over the items. It is let go before anything slow.
type Pin = Option<Guard>;

#[inline(always)]
fn pinned<'p>(pin: &'p mut Pin, heap: &Heap) -> &'p Guard {
    match pin {
        Some(guard) => guard,
        None => pin.insert(heap.pin()),
    }
}

impl Run<'_> {
    /// Claims the entry of each item. Claims from an earlier pass are kept and found again.
    #[inline(always)]
    pub(super) fn claim(&mut self, purpose: Purpose) -> Result<()> {
        let items = &self.construct.items;
        self.plan.targets.clear();
        let mut pin = None;
        let done = self.claim_settled_entries(purpose, pinned(&mut pin, self.heap));
        self.plan.targets.resize(items.len(), None);
        let mut has_pointers = false;
        for (index, item) in items.iter().enumerate().skip(done) {
            self.plan.flags |= item.flags;
            if item.range.is_empty() {
                has_pointers = true;
            } else if !self.claim_item(index, purpose, false, &mut pin)? {
                drop(pin);
                return self.claim_largest_first();
            }
        }
        // A pointer may refer to an entry that a later item creates.
        if has_pointers {
            self.claim_each(
                (0..items.len()).filter(|&index| items[index].range.is_empty()),
                purpose,
                &mut pin,
            )?;
        }
        if purpose == Purpose::Enter { self.claim_attaches(&mut pin) } else { Ok(()) }
    }

    /// Claims items for as long as each lies in a settled entry of its own, which is the usual
    /// state of a program's arrays, and returns how many.
    #[inline(always)]
    fn claim_settled_entries(&mut self, purpose: Purpose, guard: &Guard) -> usize {
        for item in &self.construct.items {
            let entry = self.device.mappings.containing(item.range, guard, self.heap);
            let counts = if purpose == Purpose::Enter { item.counts() } else { Counts::NONE };
            let Some(user) = entry
                .filter(|&entry| self.plan.claim_on(entry).is_none())
                .and_then(|entry| entry.use_settled(counts))
            else {
                break;
            };
            let mut claim = Claim::new(user, Counts::NONE, Phase::Settled, false);
            claim.serve(item, purpose);
            let number = self.plan.add(claim);
            self.plan.targets.push(Some(number as u32));
            self.plan.flags |= item.flags;
        }
        self.plan.targets.len()
    }

    /// Claims items none of which can outgrow an earlier one.
    #[inline(never)]
    fn claim_each(
        &mut self,
        mut indices: impl Iterator<Item = usize>,
        purpose: Purpose,
        pin: &mut Pin,
    ) -> Result<()> {
        indices.try_for_each(|index| self.claim_item(index, purpose, true, pin).map(drop))
    }

    /// Starts over, so that an item that contains another gets to create their entry.
    #[cold]
    fn claim_largest_first(&mut self) -> Result<()> {
        self.abort_unfilled();
        self.drop_dead_claims();
        let mut order: Vec<usize> = (0..self.construct.items.len()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(self.construct.items[index].range.len()));
        let mut pin = None;
        self.plan.flags = self.construct.items.iter().map(|item| item.flags).collect();
        self.claim_each(order.into_iter(), Purpose::Enter, &mut pin)?;
        self.claim_attaches(&mut pin)
    }

    /// Returns false if the items have to be taken in order of size.
    #[inline(always)]
    fn claim_item(
        &mut self,
        index: usize,
        purpose: Purpose,
        sorted: bool,
        pin: &mut Pin,
    ) -> Result<bool> {
        let item = &self.construct.items[index];
        let must_exist = item.flags.contains(MapFlags::PRESENT);
        let number = loop {
            match self.attempt(index, purpose, sorted, pin)? {
                // `present` asks about the table before this construct.
                Attempt::Claimed(number) if !(must_exist && self.plan.claims[number].created) => {
                    break number;
                }
                Attempt::Claimed(_) => return Err(self.not_present(item)),
                Attempt::Absent if must_exist => return Err(self.not_present(item)),
                Attempt::Absent if purpose != Purpose::Enter || item.range.is_empty() => {
                    return Ok(true);
                }
                Attempt::Absent => {
                    if let Some(number) = self.create(item, pin)? {
                        break number;
                    }
                }
                Attempt::Again => {}
                Attempt::Leaving(user) => {
                    *pin = None;
                    user.wait_for(Phase::Gone);
                    self.leave(user);
                }
                Attempt::Outgrown => return Ok(false),
            }
        };

        let claim = &mut self.plan.claims[number];
        let more = item.counts().without(claim.counts);
        if purpose == Purpose::Enter && more != Counts::NONE && !claim.user.retain_more(more) {
            return Err(self.overflow(item));
        }
        claim.serve(item, purpose);
        self.plan.targets[index] = Some(number as u32);
        Ok(true)
    }

    #[inline(always)]
    fn attempt(
        &mut self,
        index: usize,
        purpose: Purpose,
        sorted: bool,
        pin: &mut Pin,
    ) -> Result<Attempt> {
        let item = &self.construct.items[index];
        // Members follow their structure, and an array's elements alternate with their pointees.
        for &earlier in self.plan.targets[index.saturating_sub(2)..index].iter().flatten() {
            if self.plan.claims[earlier as usize].user.range.contains(item.range) {
                return Ok(Attempt::Claimed(earlier as usize));
            }
        }

        let guard = pinned(pin, self.heap);
        let mappings = &self.device.mappings;
        let found = if item.range.is_empty() {
            mappings.find_pointee(item.range.begin(), guard, self.heap).map(|(entry, _)| entry)
        } else {
            mappings.find(item.range, guard, self.heap)
        };
        let Some(entry) = found else { return Ok(Attempt::Absent) };
        if !entry.range.contains(item.range)
            && !item.range.is_empty()
            && let Some(attempt) = self.judge_overlap(item, entry, purpose, sorted)?
        {
            return Ok(attempt);
        }
        let counts = if purpose == Purpose::Enter { item.counts() } else { Counts::NONE };
        self.retain(entry, counts).ok_or_else(|| self.overflow(item))
    }

    /// What to do about an entry that covers only part of `item`. `None` is to use it.
    #[cold]
    fn judge_overlap(
        &mut self,
        item: &Item,
        entry: Found<'_>,
        purpose: Purpose,
        sorted: bool,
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
        if !sorted && ours.is_some_and(Claim::is_unfilled) {
            return Ok(Some(Attempt::Outgrown));
        }
        if state.phase() >= Phase::Leaving {
            return Ok(Some(match entry.retain(Counts::NONE) {
                Retained::Leaving(user) => Attempt::Leaving(user),
                _ => Attempt::Again,
            }));
        }
        let Some(existing) = entry.mapping() else { return Ok(Some(Attempt::Again)) };
        let existing = self.subject(existing.range, existing.label);
        Err(Cause::Overlap { item: self.subject(item.range, item.label), existing }.into())
    }

    /// Claims `entry` with `counts`, unless we have it already. `None` on overflow.
    #[inline(always)]
    fn retain(&mut self, entry: Found<'_>, counts: Counts) -> Option<Attempt> {
        if let Some(number) = self.plan.claim_on(entry) {
            return Some(Attempt::Claimed(number));
        }
        match entry.retain(counts) {
            Retained::Claimed(user, phase) => {
                Some(Attempt::Claimed(self.plan.add(Claim::new(user, counts, phase, false))))
            }
            Retained::Leaving(user) => Some(Attempt::Leaving(user)),
            Retained::Gone => Some(Attempt::Again),
            Retained::Overflow => None,
        }
    }

    #[cold]
    fn not_present(&self, item: &Item) -> Error {
        Cause::NotPresent { item: self.subject(item.range, item.label) }.into()
    }

    #[cold]
    fn overflow(&self, item: &Item) -> Error {
        Cause::TooManyReferences { item: self.subject(item.range, item.label) }.into()
    }

    /// Makes an entry for `item`. `None` if another thread's got there first.
    fn create(&mut self, item: &Item, pin: &mut Pin) -> Result<Option<usize>> {
        *pin = None;
        let user = self.device.create(item, self.caches, self.heap)?;
        Ok(user.map(|user| self.plan.add(Claim::new(user, item.counts(), Phase::Filling, true))))
    }

    /// Works out which pointers may need attaching, and keeps their entries alive.
    #[inline(always)]
    pub(super) fn claim_attaches(&mut self, pin: &mut Pin) -> Result<()> {
        self.plan.patches.clear();
        for (index, attach) in self.construct.attaches.iter().enumerate() {
            if self.plan.has_created || attach.when != When::New {
                let guard = pinned(pin, self.heap);
                if let Some(holder) =
                    self.device.mappings.containing(attach.pointer, guard, self.heap)
                {
                    self.claim_attach(index, holder, guard)?;
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn claim_attach(&mut self, index: usize, holder: Found<'_>, guard: &Guard) -> Result<()> {
        let (attach, mappings) = (&self.construct.attaches[index], &self.device.mappings);
        // In place, the device's pointer is the host's, which must keep its value.
        if holder.state().storage() == Storage::InPlace || attach.pointer.len() < POINTER {
            return Ok(());
        }
        // SAFETY: `Device::run`'s caller says that pointers to attach are readable.
        let base = HostAddr(unsafe { attach.pointer.begin().as_ptr::<usize>().read_unaligned() });
        let pointee = mappings.find_pointee(attach.pointee, guard, self.heap);
        let is_new = |entry| self.plan.claim_on(entry).is_some_and(|n| self.plan.claims[n].created);
        let is_due = attach.when == When::Always
            || is_new(holder)
            || pointee.is_some_and(|(entry, _)| is_new(entry));
        if !is_due && attach.when == When::New {
            return Ok(());
        }
        // Null is the same on both sides. Any other pointer to unmapped memory is left as it is,
        // unless that is bytes which nothing has filled, and which could be copied back.
        if pointee.is_none() && base != HostAddr(0) && !is_new(holder) {
            return Ok(());
        }
        let item = Item::new(attach.pointer, MapFlags::empty());
        match self.retain(holder, Counts::NONE).ok_or_else(|| self.overflow(&item))? {
            Attempt::Claimed(claim) => {
                let value = pointee.map_or(DeviceAddr(base.0), |(_, it)| it.translate(base));
                let has_pointee = pointee.is_some();
                self.plan.patches.push(Patch { attach: index, claim, value, is_due, has_pointee });
            }
            Attempt::Leaving(user) => self.leave(user),
            _ => {}
        }
        Ok(())
    }

    /// Waits until the other threads' entries reach `phase`. Returns false, without their
    /// claims, if some died instead: the items have to be claimed again.
    #[inline(always)]
    pub(super) fn wait_for(&mut self, phase: Phase) -> bool {
        !self.plan.has_unsettled || self.wait_for_each(phase)
    }

    #[cold]
    fn wait_for_each(&mut self, phase: Phase) -> bool {
        let mut all_alive = true;
        for claim in self.plan.claims.iter_mut().filter(|c| c.phase < phase && !c.created) {
            claim.phase = claim.user.wait_for(phase);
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
                self.leave(claim.user);
            }
        }
    }
}
