//! Takes one team's events, and tests the cells of its accesses in bulk.

use std::arch::x86_64::{
    _mm512_mask_cmpeq_epi64_mask, _mm512_maskz_loadu_epi64, _mm512_set1_epi64, _mm512_sub_epi64,
};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use davit_backends::cpu::monitor::{Synchronization, TeamKind, TeamMonitor};
use davit_common::instrumentation::{Event, Lanes, Site, flag};
use rustc_hash::FxHashSet;

use super::cells::{self, Slot, THREADS, cell, mark, mark_of};
use super::clock::{Clock, Instant, WARPS};
use super::regions::{Region, View};
use super::verdicts::is_filled;
use super::{Monitor, Reported, sites};

const VIEWS: usize = 64;
/// No GPU needs more alignment than this.
const WIDEST: u32 = 16;
const HINTS: usize = 2048;

/// Accesses of consecutive threads of one warp, to consecutive addresses.
#[derive(Clone, Copy)]
pub struct Run {
    pub addr: usize,
    /// That of each.
    pub size: usize,
    pub count: usize,
    /// The first.
    pub thread: u32,
    pub site: u16,
    pub flags: u16,
    pub alignment: usize,
}

impl Run {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.size * self.count
    }

    #[inline(always)]
    pub fn is_write(&self) -> bool {
        self.flags & flag::WRITES != 0
    }

    #[inline(always)]
    pub fn mark(&self) -> u64 {
        u64::from(self.flags & flag::ATOMIC != 0) * mark::ATOMIC
            + u64::from(self.flags & (flag::ATOMIC | flag::VOLATILE) == flag::VOLATILE)
    }

    pub fn each(self) -> impl Iterator<Item = Self> {
        (0..self.count).map(move |it| Self {
            addr: self.addr + it * self.size,
            count: 1,
            thread: self.thread + it as u32,
            ..self
        })
    }
}

/// An event of some lanes. `first` is the thread that lane 0 stands for.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub first: u32,
    pub mask: u32,
    pub addresses: &'a [u64],
    pub operands: &'a [u64],
}

pub struct Team {
    pub launch: Arc<Monitor>,
    pub kind: TeamKind,
    pub clock: Clock,
    /// The latest that have been used. The oldest is replaced next.
    pub views: Vec<View>,
    oldest: usize,
    /// By site, the place there of the one that it has used last. It may have been replaced.
    hints: [u8; HINTS],
    pub regions: BTreeMap<usize, Region>,
    pub shared: Range<usize>,
    pub shared_cells: Slot,
    pub reported: FxHashSet<Reported<u16>>,
    /// By warp, the lanes that have passed the last barrier, and that barrier's site.
    passed: ([u32; WARPS], u16),
    /// The lanes that have written since the barrier before that, and since that one.
    writers: [[u32; WARPS]; 2],
    /// The lanes that have yet to come out of their warp's last function.
    owed: [u32; WARPS],
    /// The lanes that are adding their part to a reduction.
    reducers: [u32; WARPS],
    /// Their count when it last looked. Another core may have replaced the cells of any region.
    refinements: u64,
    has_avx512: bool,
}

fn each_lane(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// Whether each cell passes a test. It has no branch, so it is vectorised.
#[inline(always)]
fn all(cells: &[u64], test: impl Fn(usize, u64) -> bool) -> bool {
    let mut all = true;
    for (index, &cell) in cells.iter().enumerate() {
        all &= test(index, cell);
    }
    all
}

/// A bit for each lane whose value is `step` less than the next lane's.
fn steps_of(values: &[u64], step: u64) -> u32 {
    let pairs = values.iter().zip(&values[1..]).enumerate();
    pairs.fold(0, |all, (lane, (this, next))| {
        all | u32::from(next.wrapping_sub(*this) == step) << lane
    })
}

/// The same. The compiler does not vectorise that.
#[target_feature(enable = "avx512f")]
#[inline]
fn wide_steps_of(values: &[u64], step: u64) -> u32 {
    let (pairs, first, mut bits) =
        ((1u32 << (values.len() - 1)) - 1, values.as_ptr().cast::<i64>(), 0);
    for lane in [0, 8, 16, 24] {
        let mask = (pairs >> lane) as u8;
        // SAFETY: the mask has only the lanes that have a next one.
        let load = |lane| unsafe { _mm512_maskz_loadu_epi64(mask, first.wrapping_add(lane)) };
        let steps = _mm512_sub_epi64(load(lane + 1), load(lane));
        bits |=
            u32::from(_mm512_mask_cmpeq_epi64_mask(mask, steps, _mm512_set1_epi64(step as i64)))
                << lane;
    }
    bits
}

/// A thread's warp, and the bits there of the lanes that `mask` has from it on.
#[inline(always)]
pub fn warp_of(first: u32, mask: u32) -> (usize, u32) {
    (first as usize / 32 % WARPS, mask << (first % 32))
}

impl Team {
    pub fn new(launch: Arc<Monitor>) -> Self {
        let (clock, regions, shared, shared_cells, reported, passed, writers, owed, reducers) =
            Default::default();
        let has_avx512 = is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("bmi2");
        Self {
            launch,
            kind: TeamKind::Initial,
            clock,
            views: Vec::new(),
            oldest: 0,
            hints: [0; _],
            regions,
            shared,
            shared_cells,
            reported,
            passed,
            writers,
            owed,
            reducers,
            refinements: cells::refinements(),
            has_avx512,
        }
    }

    /// Says whether a run with `count` granules is sure to have no mistake. If so, its cells have been updated.
    #[inline(always)]
    fn try_in_bulk(&self, view: &View, run: &Run, count: usize) -> bool {
        // SAFETY: the view suits the run.
        let (writes, reads) = unsafe { view.cells_at(run.addr, count) };
        let (now, own_mark) = (self.instant(view, run), run.mark());
        let spread = if run.count == 1 { 63 } else { run.size.trailing_zeros() - view.shift };
        let thread = |index: usize| u64::from(run.thread) + (index as u64 >> spread);
        let is_ordered = |index, old| {
            now.follows_write(old, now.is_own(old), thread(index))
                | (own_mark == mark::ATOMIC) & (mark_of(old) == mark::ATOMIC)
        };
        let set_since = self.set_since(view, run);
        if view.is_stale
            || !(all(writes, |_, old| now.is_old(old)) || all(writes, is_ordered))
            || !(set_since == 0
                || all(writes, |_, old| old >= set_since)
                || !view.is_shared && is_filled(run))
        {
            return false;
        }
        let is_unread = all(reads, |_, old| now.is_old(old));
        let store = |cells: &mut [u64], mark| {
            cells
                .iter_mut()
                .enumerate()
                .for_each(|(index, it)| *it = cell(now.now, thread(index), mark, run.site))
        };
        // Cells that every core reads and none writes then stay in their caches.
        let is_settled = |_, old: u64| !now.is_old(old) & (mark_of(old) == mark::LAUNCH);
        match (run.is_write(), own_mark) {
            (true, _)
                if is_unread
                    || all(reads, |index, old| {
                        now.follows_reads(old, now.is_own(old), thread(index))
                    }) =>
            {
                store(writes, own_mark)
            }
            (true, _) => return false,
            (_, mark::VOLATILE | mark::ATOMIC) => {}
            _ if is_unread => store(reads, mark::ALONE),
            _ if all(reads, is_settled) => {}
            _ if self.clock.has_earlier_ranges()
                && !view.is_shared
                && !all(reads, |index, old| {
                    now.is_old(old) | now.is_own(old) | is_settled(index, old)
                }) =>
            {
                return false;
            }
            _ => reads.iter_mut().enumerate().for_each(|(index, it)| {
                *it = now.with_read(*it, now.is_own(*it), thread(index), run.site)
            }),
        }
        true
    }

    #[inline(always)]
    pub fn instant(&self, view: &View, run: &Run) -> Instant {
        self.clock.instant(run.thread as usize / 32, (!view.is_shared).then_some(view.birth))
    }

    /// A granule whose last write is before this may be unset, and that matters to the run.
    #[inline(always)]
    pub fn set_since(&self, view: &View, run: &Run) -> u64 {
        let matters = view.may_be_unset
            && run.flags & (flag::READS | flag::MAY_DISCARD) == flag::READS
            && run.site != view.unset_at;
        u64::from(matters) * if view.is_shared { self.clock.first } else { view.birth }
    }

    /// The loops are unrolled for the two numbers of granules that the run is likely to have.
    #[inline(always)]
    fn access<const USUAL: usize, const OTHER: usize>(&mut self, run: &Run, event: &Operands<'_>) {
        let hint = self.hints[usize::from(run.site) % HINTS].into();
        let place = if self.views.get(hint).is_some_and(|it: &View| it.suits(run)) {
            Some(hint)
        } else {
            self.find_place(run)
        };
        let Some(place) = place else { return self.access_one_by_one(run, event) };
        let view = &self.views[place];
        let is_clean = match run.len() >> view.shift {
            _ if view.cells[0].is_null() => true,
            count if count == USUAL => self.try_in_bulk(view, run, USUAL),
            count if count == OTHER => self.try_in_bulk(view, run, OTHER),
            count => self.try_in_bulk(view, run, count),
        };
        if !is_clean {
            self.judge(place, run, event);
        }
    }

    /// That of a view which suits the run.
    #[inline(never)]
    fn find_place(&mut self, run: &Run) -> Option<usize> {
        let place = self.views.iter().position(|it| it.suits(run)).or_else(|| {
            let view = self.find_view(run)?;
            if self.views.len() < VIEWS {
                self.views.push(view);
                return Some(self.views.len() - 1);
            }
            self.oldest = (self.oldest + 1) % VIEWS;
            self.views[self.oldest] = view;
            Some(self.oldest)
        })?;
        self.hints[usize::from(run.site) % HINTS] = place as u8;
        Some(place)
    }

    #[cold]
    fn access_one_by_one(&mut self, run: &Run, event: &Operands<'_>) {
        run.each().filter(|_| run.count > 1).for_each(|one| self.access::<1, 1>(&one, event));
    }

    /// The first lane's access, after what is the same for all the lanes has been done.
    #[inline(always)]
    fn start_access(&mut self, site: &Site, number: u16, event: &Operands<'_>) -> Run {
        let ((warp, lanes), mut flags) = (warp_of(event.first, event.mask), site.flags);
        if flags & flag::ACQUIRES != 0 {
            self.clock.acquire(warp, lanes, true);
        }
        if self.reducers[warp] & lanes != 0 {
            flags |= flag::ATOMIC;
        }
        if flags & flag::WRITES != 0 {
            self.writers[1][warp] |= lanes;
        }
        let (size, alignment) = (site.size as usize, site.alignment.min(WIDEST) as usize);
        Run { addr: 0, size, count: 1, thread: event.first, site: number, flags, alignment }
    }

    #[inline(always)]
    fn access_lane<const OTHER: usize>(&mut self, first: Run, lane: usize, event: &Operands<'_>) {
        let size = if first.size == 0 { event.operands[lane] as usize } else { first.size };
        let run = Run {
            addr: event.addresses[lane] as usize,
            size,
            thread: first.thread + lane as u32,
            ..first
        };
        if run.addr & (run.alignment - 1) != 0 {
            self.report_misalignment(&run);
        }
        if size > 0 {
            self.access::<1, OTHER>(&run, event);
        }
    }

    /// Cuts a warp's access into runs.
    #[inline(always)]
    fn access_lanes(
        &mut self,
        first: Run,
        event: &Operands<'_>,
        steps_of: impl Fn(&[u64], u64) -> u32,
    ) {
        let (addresses, mut rest) = (event.addresses, event.mask);
        let pairs = if first.size.is_power_of_two() { rest & rest >> 1 } else { 0 };
        let adjacent = pairs & steps_of(addresses, first.size as u64);
        let mut equal = if adjacent == pairs { 0 } else { pairs & steps_of(addresses, 0) };
        if equal != 0 && first.is_write() && first.mark() != mark::ATOMIC {
            equal &= steps_of(event.operands, 0);
        }
        while rest != 0 {
            let lane = rest.trailing_zeros() as usize;
            let (steps, repeats) = (
                (adjacent >> lane).trailing_ones() as usize,
                (equal >> lane).trailing_ones() as usize,
            );
            let addr = addresses[lane] as usize;
            if steps > 0 && (addr | first.size) & (first.alignment - 1) == 0 {
                self.access::<32, 16>(
                    &Run { addr, count: steps + 1, thread: first.thread + lane as u32, ..first },
                    event,
                );
                rest &= (u64::MAX << (lane + steps + 1)) as u32;
                continue;
            }
            // Of lanes that do just the same, the last two stand for all.
            for lane in lane + repeats.saturating_sub(1)..lane + repeats + 1 {
                self.access_lane::<1>(first, lane, event);
            }
            rest &= (u64::MAX << (lane + repeats + 1)) as u32;
        }
    }

    #[target_feature(enable = "avx512f,avx512vl,avx512dq,bmi1,bmi2")]
    fn access_lanes_widely(&mut self, first: Run, event: &Operands<'_>) {
        self.access_lanes(first, event, |values, step| wide_steps_of(values, step));
    }

    /// Any event but an access.
    ///
    /// # Safety
    /// It is one of instrumented code.
    #[inline(never)]
    unsafe fn other_event(&mut self, site: &Site, number: u16, event: &Operands<'_>) {
        let ((warp, lanes), lane) =
            (warp_of(event.first, event.mask), event.mask.trailing_zeros() as usize);
        let (address, operand) = (event.addresses[lane], event.operands[lane]);
        let run = Run {
            addr: 0,
            size: 0,
            count: 1,
            thread: event.first + lane as u32,
            site: number,
            flags: site.flags,
            alignment: 1,
        };
        match site.event {
            Event::Access => {}
            Event::Overrun => self.report_overrun(&run, number, address as i64, site.size as usize),
            // Lanes come out of a barrier one after another. The first is the one to tell of it.
            Event::Barrier => {
                if self.passed.0[warp] & lanes != 0 || self.passed.1 == 0 {
                    self.end_barrier();
                    (self.passed.1, self.owed, self.writers) =
                        (number, [0; _], [self.writers[1], [0; _]]);
                    self.clock.meet();
                }
                self.passed.0[warp] |= lanes;
            }
            Event::Warp => {
                let is_whole =
                    event.addresses.iter().fold(u64::MAX, |all, it| all & it) as u32 == u32::MAX;
                let mut named = if is_whole { u32::MAX } else { 0 };
                for lane in each_lane(event.mask & !named) {
                    let (mask, source, thread) = (
                        event.addresses[lane] as u32,
                        event.operands[lane],
                        event.first + lane as u32,
                    );
                    if mask >> (thread % 32) & 1 == 0 {
                        self.report_mask(&Run { thread, ..run }, mask, None);
                    } else if source < 32 && mask >> source & 1 == 0 {
                        self.report_mask(&Run { thread, ..run }, mask, Some(source));
                    }
                    named |= mask;
                }
                if lanes & !self.owed[warp] != 0 {
                    self.clock.meet_in_warp(warp);
                    self.owed[warp] |= named;
                }
                self.owed[warp] &= !lanes;
            }
            Event::Fence => self.clock.fence(&self.launch.time),
            // SAFETY: instrumented code declares a variable before its first use.
            Event::Declare => unsafe {
                self.declare(address as usize..(address + operand) as usize, number)
            },
            Event::Forget if address == 0 => {}
            Event::Forget => self.forget(address as usize..(address + operand) as usize),
            Event::Discard => self.report_discard(&run),
        }
    }

    /// Every lane that is going to has come out of the last barrier.
    fn end_barrier(&mut self) {
        let (passed, site) = std::mem::take(&mut self.passed);
        let skipped = (0..WARPS)
            .map(|warp| (warp, self.writers[0][warp] & !passed[warp]))
            .find(|it| it.1 != 0);
        if let Some((warp, lanes)) = skipped.filter(|_| site != 0) {
            self.report_barrier(site, warp as u32 * 32 + lanes.trailing_zeros());
        }
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.end_barrier();
    }
}

impl TeamMonitor for Team {
    fn begin(&mut self, team: TeamKind) {
        self.end_barrier();
        self.clock.begin(&self.launch.time);
        if let TeamKind::Block { shared, .. } = &team {
            (self.shared, self.owed, self.writers) = (shared.clone(), [0; _], [[0; _]; _]);
            if std::mem::replace(&mut self.refinements, cells::refinements()) != self.refinements {
                self.views.clear();
                self.regions.clear();
            }
        }
        self.kind = team;
    }

    unsafe fn event(&mut self, thread: u32, site: &Site, address: u64, operand: u64) {
        let event = &Operands {
            first: thread % THREADS,
            mask: 1,
            addresses: &[address],
            operands: &[operand],
        };
        // SAFETY: the event is one of instrumented code.
        unsafe {
            let number = sites::number(site, self.launch.name);
            if site.event != Event::Access {
                return self.other_event(site, number, event);
            }
            let first = self.start_access(site, number, event);
            self.access_lane::<2>(first, 0, event);
        }
    }

    unsafe fn warp_event(&mut self, site: &Site, lanes: &Lanes) {
        let Some(last) = lanes.mask.checked_ilog2() else { return };
        // SAFETY: the event is one of instrumented code, whose arrays reach its last lane. The wide
        // instructions have been detected.
        unsafe {
            let array = |first| std::slice::from_raw_parts(first, last as usize + 1);
            let (addresses, operands) = (array(lanes.addresses), array(lanes.operands));
            let (event, number) = (
                &Operands { first: lanes.first, mask: lanes.mask, addresses, operands },
                sites::number(site, self.launch.name),
            );
            if site.event != Event::Access {
                return self.other_event(site, number, event);
            }
            let first = self.start_access(site, number, event);
            if self.has_avx512 {
                self.access_lanes_widely(first, event)
            } else {
                self.access_lanes(first, event, steps_of)
            }
        }
    }

    fn synchronize(&mut self, thread: u32, how: Synchronization) {
        let (warp, lane) = warp_of(thread, 1);
        match how {
            Synchronization::Team => self.clock.meet(),
            Synchronization::Launch => self.clock.meet_in_launch(&self.launch.time),
            Synchronization::Lock(address) => self.clock.lock(thread % THREADS, address),
            Synchronization::Unlock(address) => self.clock.unlock(address),
            Synchronization::Acquire => self.clock.acquire(warp, lane, false),
            Synchronization::Release => self.clock.release(),
            Synchronization::Fence => self.clock.fence(&self.launch.time),
            Synchronization::Reducing(true) => self.reducers[warp] |= lane,
            Synchronization::Reducing(false) => self.reducers[warp] &= !lane,
        }
    }
}
