//! Where one thread gets the members of a group from.
//!
//! The owner starts *alone*, and takes them in order without any shared memory. If it calls for
//! helpers, it divides the members that are left into [`Parts`], which all then claim.

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;

use davit_engine::backend::{Cursor, Helpers, Parts};

use super::history::{BRIEF, Cycles, OVERDUE, now};
use super::load::PERIOD;
use super::{Context, Group, Launch, Members, Scheduler};
use crate::cpu::floats::Controls;

/// Enough to even out members of unequal cost.
const PARTS_PER_CORE: u64 = 32;
/// The most teams in a part, if they take turns. Each that waits for its turn keeps a stack.
const ORDERED_PART: u64 = 32;
/// The longest that a team waits for a helper, before it puts that helper's threads on another core.
const PATIENCE: Cycles = 200 * BRIEF;

/// The members that were left when the owner called for help.
pub(super) struct Shared {
    parts: Parts,
    first: u64,
    part_len: u64,
    /// Until then, a thread that has members waiting leaves other threads' ranges alone.
    reserved_until: Cycles,
    /// The owner's, which every member starts with.
    pub floats: Controls,
}

struct Owner<'a> {
    slot: &'a OnceLock<Shared>,
    helpers: &'a Helpers<'a>,
    /// The work that is expected, if the group is worth sharing.
    expected: Cell<Option<Cycles>>,
    began: Cell<Cycles>,
    /// Members that this thread has taken.
    taken: Cell<u64>,
    /// The threads that it has counted as busy: itself, and its helpers.
    busy: Cell<usize>,
}

pub(super) struct Supply<'a> {
    launch: &'a Launch<'a>,
    group: &'a Group<'a>,
    /// The members that this thread has and has not started.
    next: Cell<u64>,
    end: Cell<u64>,
    shared: Cell<Option<(&'a Shared, Cursor)>>,
    owner: Option<Owner<'a>>,
    /// What each member starts with, if the image can change them.
    pub floats: Option<Controls>,
}

impl<'a> Supply<'a> {
    #[inline]
    pub fn for_owner(
        launch: &'a Launch<'a>,
        group: &'a Group<'a>,
        context: &Context,
        slot: &'a OnceLock<Shared>,
        helpers: &'a Helpers<'a>,
    ) -> Self {
        let (next, shared) = Default::default();
        let floats = launch.code.changes_floats.then(Controls::current);
        if group.cores == 1 {
            let end = group.count.into();
            return Self { launch, group, next, end, shared, owner: None, floats };
        }
        let (began, Scheduler { workers, load, .. }) = (now(), launch.scheduler);
        load.note_launch(began, context, || !workers.is_current());
        // Threads that have started cannot move, so a team has one chance to be spread.
        let unknown = (group.members == Members::Threads).then_some(Cycles::MAX);
        let expected =
            group.history.predict(group.size).or(unknown).filter(|&it| it > BRIEF).into();
        let owner = Some(Owner {
            slot,
            helpers,
            expected,
            began: began.into(),
            taken: 0.into(),
            busy: 0.into(),
        });
        Self { launch, group, next, end: 0.into(), shared, owner, floats }
    }

    pub fn for_helper(
        launch: &'a Launch<'a>,
        group: &'a Group<'a>,
        shared: &'a Shared,
        rank: Option<usize>,
    ) -> Self {
        let floats = launch.code.changes_floats.then_some(shared.floats);
        let shared = Some((shared, shared.parts.join(rank))).into();
        Self { launch, group, next: 0.into(), end: 0.into(), shared, owner: None, floats }
    }

    /// Whether this thread has members that it has not started.
    pub fn has_claimed(&self) -> bool {
        self.next.get() < self.end.get()
    }

    /// Members to start. `is_waiting` says that this thread has others that have not finished.
    #[inline]
    pub fn take(&self, is_waiting: bool) -> Option<Range<u64>> {
        if self.launch.has_failed() || !self.has_claimed() && !self.claim(is_waiting) {
            return None;
        }
        let first = self.next.get();
        let end = if self.group.members == Members::Blocks { self.end.get() } else { first + 1 };
        self.next.set(end);
        if let Some(it) = &self.owner {
            it.taken.set(it.taken.get() + end - first);
        }
        Some(first..end)
    }

    fn claim(&self, is_waiting: bool) -> bool {
        let (count, done) = (self.group.count, self.end.get());
        if self.shared.get().is_none() {
            if done == count {
                return false;
            }
            self.seek_help(done > 0, false);
        }
        let Some((shared, mut cursor)) = self.shared.get() else {
            // In growing steps, between which it looks at the clock.
            self.end.set(count.min(done.saturating_mul(4).max(count.div_ceil(16))));
            return true;
        };
        let may_steal = || !is_waiting || now() > shared.reserved_until;
        let own = (!cursor.is_stealing()).then(|| shared.parts.claim_nearby(&mut cursor)).flatten();
        let part = own.or_else(|| may_steal().then(|| shared.parts.claim(&mut cursor))?);
        self.shared.set(Some((shared, cursor)));
        let Some(part) = part else { return false };
        self.next.set(shared.first + part as u64 * shared.part_len);
        self.end.set(count.min(self.next.get().saturating_add(shared.part_len)));
        true
    }

    /// Calls for helpers, if this is the owner, it is still alone and the group is long. Unless it
    /// `insists`, it calls only as many as there are free cores.
    #[inline]
    pub fn seek_help(&self, reads_clock: bool, insists: bool) {
        let Some(owner) = self.owner.as_ref().filter(|_| self.shared.get().is_none()) else {
            return;
        };
        if reads_clock && now().wrapping_sub(owner.began.get()) > OVERDUE {
            owner.expected.set(Some(Cycles::MAX));
        }
        if let Some(expected) = owner.expected.get() {
            self.share(owner, expected, insists);
        }
    }

    fn share(&self, owner: &Owner<'a>, expected: Cycles, insists: bool) {
        let Group { members, count, cores, .. } = *self.group;
        let (first, Scheduler { workers, load, .. }) = (self.next.get(), self.launch.scheduler);
        if owner.busy.replace(1) == 0 {
            load.occupy(1);
        }
        let free = match insists {
            true => cores,
            false if workers.is_wanted() => 1,
            false => {
                // Threads that launch short kernels side by side do best with a few cores each.
                let rivals = if expected < PERIOD { load.launchers(now()).max(1) } else { 1 };
                let untaken = (workers.cores() + 1).saturating_sub(load.taken(now()));
                untaken.min(workers.cores() / rivals)
            }
        };
        // Each helper should find work that is worth its coming.
        let worthwhile = expected / (BRIEF / 2);
        let threads = (cores.min(free) as u64).min(worthwhile).min(count - first + first.min(1));
        if threads < 2 {
            return;
        }
        let longest = match members {
            Members::OrderedTeams => ORDERED_PART,
            Members::WaitingBlocks => 1,
            _ => u64::MAX,
        };
        let (left, parts) = (count - first, threads * PARTS_PER_CORE.min(worthwhile / threads));
        let part_len = left.div_ceil(parts).min(longest);
        let is_one_range = left > threads.saturating_mul(longest);
        let patience = if members == Members::Threads { PATIENCE.min(expected / 2) } else { 0 };
        let shared = owner.slot.get_or_init(|| Shared {
            parts: Parts::new(
                left.div_ceil(part_len) as usize,
                if is_one_range { 1 } else { threads as usize },
            ),
            first,
            part_len,
            reserved_until: now() + patience,
            floats: self.floats.unwrap_or_else(Controls::current),
        });
        self.end.set(first);
        self.shared.set(Some((shared, Cursor::OWNER)));
        owner.helpers.call(threads as usize - 1);
        load.occupy(threads as usize - 1);
        owner.busy.set(threads as usize);
        if first == 0 {
            // Waking a worker is not the kernel's work.
            owner.began.set(now());
        }
    }
}

impl Drop for Supply<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some(Owner { began, taken, busy, .. }) = &self.owner else { return };
        if busy.get() > 0 {
            self.launch.scheduler.load.vacate(busy.get());
        }
        if taken.get() > 0 {
            let own = now().saturating_sub(began.get());
            let whole = match self.group.count - taken.get() {
                0 => own,
                _ => (own as f64 * self.group.count as f64 / taken.get() as f64) as Cycles,
            };
            self.group.history.record(self.group.size, whole);
        }
    }
}
