//! Which accesses are ordered before a thread's present one.
//!
//! Stamps come from one counter, in ranges that a team reserves. So a stamp tells whether its access is
//! of an earlier launch, of another team, or of this team before or after a barrier.
//!
//! A thread that takes a lock follows all that its team did before that was last given up. Fences, flags
//! and tasks are not matched with each other: an access counts as ordered if its team has released
//! anything since, and the present thread has acquired anything. That finds fewer races than vector
//! clocks would, in constant space, and none that is not there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use davit_backends::lock;

use super::cells::{THREADS, TICK, cell, mark, mark_of, thread_of};

pub const WARPS: usize = THREADS as usize / 32;
const LOCKS: usize = 13;
/// Stamps start again when a launch finds half of them used and no other launch under way. One that
/// comes to this all the same finds no more races.
const LAST: u64 = u64::MAX / TICK - (1 << 20);
/// The stamps in a range. Each that a team reserves is larger than its last.
const RESERVED: Range<u64> = 16..1 << 16;

/// The stamps that have been reserved, and one more.
static NEXT: AtomicU64 = AtomicU64::new(1);
/// How often they have started again, and the launches that are under way.
static ERA: Mutex<(u64, usize)> = Mutex::new((0, 0));

pub fn next_stamp() -> u64 {
    NEXT.load(Relaxed).min(LAST) * TICK
}

/// Whether any launch is being followed.
pub fn is_under_way() -> bool {
    lock(&ERA).1 > 0
}

/// What the teams of a launch have in common.
pub struct LaunchTime {
    pub era: u64,
    /// No stamp of the launch is before this.
    pub first: u64,
    /// Those before this are ordered before any team that starts now.
    start: AtomicU64,
    /// The ends of the ranges of stamps that fences have released, by their starts.
    released: Mutex<BTreeMap<u64, u64>>,
    has_fences: AtomicBool,
}

impl LaunchTime {
    pub(super) fn begin() -> Self {
        let (era, launches) = &mut *lock(&ERA);
        if *launches == 0 && NEXT.load(Relaxed) > LAST / 2 {
            *era += 1;
            NEXT.store(1, Relaxed);
        }
        *launches += 1;
        let first = next_stamp();
        Self {
            era: *era,
            first,
            start: first.into(),
            released: Mutex::default(),
            has_fences: false.into(),
        }
    }

    pub fn has_fences(&self) -> bool {
        self.has_fences.load(Relaxed)
    }
}

impl Drop for LaunchTime {
    fn drop(&mut self) {
        lock(&ERA).1 -= 1;
    }
}

/// One team's.
#[derive(Default)]
pub struct Clock {
    pub now: u64,
    /// Everything before this is ordered before the team's present accesses.
    pub start: u64,
    /// The team's first stamp, and its first after the last barrier.
    pub first: u64,
    floor: u64,
    /// The first after each warp's last function.
    warp_floors: [u64; WARPS],
    /// The team's stamps in the range that it has now, from the first to those that it has yet to use.
    range: Range<u64>,
    earlier: Vec<Range<u64>>,
    last_size: u64,
    /// The first stamp after its last release.
    released: u64,
    /// By warp, the lanes that have acquired something since the last barrier.
    acquirers: [u32; WARPS],
    /// The first stamp after each lock was last given up. Many locks share each place.
    unlocks: [u64; LOCKS],
    /// By thread, the latest of those for the locks that it has taken.
    lockers: Vec<u64>,
    /// Whether any thread has read something by which another team could signal.
    has_polled: bool,
}

/// What the test of a cell needs, for the threads of one warp.
#[derive(Clone, Copy)]
pub struct Instant {
    pub now: u64,
    start: u64,
    base: u64,
    floor: u64,
    warp_floor: u64,
}

impl Clock {
    fn reserve(&mut self) {
        self.last_size = (self.last_size * 16).clamp(RESERVED.start, RESERVED.end);
        let first = NEXT.fetch_add(self.last_size, Relaxed).min(LAST);
        self.range = first * TICK..(first + self.last_size) * TICK;
        self.now = self.range.start;
        if first == LAST {
            (self.start, self.first) = (u64::MAX, 0);
        }
    }

    fn tick(&mut self) -> u64 {
        self.now += TICK;
        if self.now >= self.range.end {
            self.earlier.push(self.range.clone());
            self.reserve();
        }
        self.now
    }

    /// A new team starts.
    pub fn begin(&mut self, time: &LaunchTime) {
        self.start = time.start.load(Relaxed);
        // Most teams then need no second range.
        let usual = self.now.saturating_sub(self.range.start) + TICK;
        if self.range.end < self.now + 2 * usual + TICK {
            self.reserve();
        }
        let first = self.tick();
        self.earlier.clear();
        (self.range.start, self.released, self.has_polled) = (first, 0, false);
        (self.floor, self.acquirers) = (first, [0; WARPS]);
        self.first = if self.start == u64::MAX { 0 } else { first };
    }

    /// All the team's threads have met.
    pub fn meet(&mut self) {
        (self.floor, self.acquirers) = (self.tick(), [0; WARPS]);
    }

    /// Some of a warp's have. The others are taken to have too.
    pub fn meet_in_warp(&mut self, warp: usize) {
        self.warp_floors[warp] = self.tick();
    }

    /// All the launch's have.
    pub fn meet_in_launch(&mut self, time: &LaunchTime) {
        (self.last_size, self.earlier) = (0, Vec::new());
        self.reserve();
        self.start = self.start.max(self.now);
        time.start.fetch_max(self.now, Relaxed);
    }

    pub fn acquire(&mut self, warp: usize, lanes: u32, is_poll: bool) {
        self.acquirers[warp] |= lanes;
        self.has_polled |= is_poll;
    }

    pub fn lock(&mut self, thread: u32, address: usize) {
        let (thread, stamp) = (thread as usize, self.unlocks[address % LOCKS]);
        self.lockers.resize(self.lockers.len().max(thread + 1), 0);
        self.lockers[thread] = self.lockers[thread].max(stamp);
    }

    pub fn unlock(&mut self, address: usize) {
        self.unlocks[address % LOCKS] = self.tick();
    }

    /// A release for the team's own threads.
    pub fn release(&mut self) {
        self.released = self.tick();
    }

    /// One for every team.
    pub fn fence(&mut self, time: &LaunchTime) {
        self.release();
        let (mut all, own) = (lock(&time.released), self.range.start..self.now);
        all.extend(self.earlier.iter().chain([&own]).map(|it| (it.start, it.end)));
        time.has_fences.store(true, Relaxed);
    }

    /// `birth` is that of the cells. Those of shared memory have none, since no other team uses them meanwhile.
    #[inline(always)]
    pub fn instant(&self, warp: usize, birth: Option<u64>) -> Instant {
        let Self { now, floor, .. } = *self;
        let (start, base) = birth.map_or((floor, self.first), |birth| (birth, self.range.start));
        Instant {
            now,
            start: self.start.max(start),
            base,
            floor,
            warp_floor: self.warp_floors[warp % WARPS],
        }
    }

    /// Whether [`Instant::is_own`] can be wrong.
    #[inline(always)]
    pub fn has_earlier_ranges(&self) -> bool {
        !self.earlier.is_empty()
    }

    /// Whether the access in a cell is this team's.
    pub fn is_own(&self, cell: u64) -> bool {
        let next = self.earlier.partition_point(|it| it.end <= cell);
        self.range.contains(&cell) || self.earlier.get(next).is_some_and(|it| it.start <= cell)
    }

    /// Whether an access of this team's may have been handed over to a thread. In a block, one lane often
    /// polls for its warp.
    pub fn is_handed_over(&self, cell: u64, thread: u32, is_block: bool) -> bool {
        let lanes = if is_block { u32::MAX } else { 1 << (thread % 32) };
        self.acquirers[thread as usize / 32] & lanes != 0 && cell < self.released
            || self.lockers.get(thread as usize).is_some_and(|&it| cell < it)
    }

    /// The same, for one of another team's. `None` stands for one whose stamp is not known.
    pub fn is_published(&self, cell: Option<u64>, time: &LaunchTime) -> bool {
        let is_released = |cell| {
            lock(&time.released).range(..=cell).next_back().is_some_and(|(_, &end)| cell < end)
        };
        self.has_polled && time.has_fences() && cell.is_none_or(is_released)
    }

    pub fn has_polled(&self) -> bool {
        self.has_polled
    }
}

/// These have no branches, so that loops over cells are vectorised.
impl Instant {
    #[inline(always)]
    pub fn is_old(&self, cell: u64) -> bool {
        cell < self.start
    }

    /// Whether the access in a cell is this team's, and from its present range.
    #[inline(always)]
    pub fn is_own(&self, cell: u64) -> bool {
        cell.wrapping_sub(self.base) < self.now + TICK - self.base
    }

    /// Whether the write in a cell is ordered before `thread`'s access.
    #[inline(always)]
    pub fn follows_write(&self, cell: u64, is_own: bool, thread: u64) -> bool {
        let other = thread_of(cell);
        self.is_old(cell)
            | is_own
                & ((cell < self.floor)
                    | (other == thread)
                    | ((other ^ thread) < 32) & (cell < self.warp_floor))
    }

    /// Whether all the reads that a cell stands for are.
    #[inline(always)]
    pub fn follows_reads(&self, cell: u64, is_own: bool, thread: u64) -> bool {
        let (other, scope) = (thread_of(cell), mark_of(cell));
        let in_team = (cell < self.floor) & (scope <= mark::TEAM);
        let in_warp = ((other ^ thread) < 32) & (cell < self.warp_floor) & (scope <= mark::WARP);
        self.is_old(cell)
            | is_own & (in_team | in_warp | (other == thread) & (scope == mark::ALONE))
    }

    /// What a read's cell becomes with one more. It keeps the site of the first that is not ordered.
    #[inline(always)]
    pub fn with_read(&self, old: u64, is_own: bool, thread: u64, site: u16) -> u64 {
        let other = thread_of(old);
        let in_team = u64::from(other != thread) + u64::from(other ^ thread >= 32);
        let scope = mark_of(old).max(if is_own { in_team } else { mark::LAUNCH });
        let (alone, joined) =
            (cell(self.now, thread, mark::ALONE, site), cell(self.now, thread, scope, old as u16));
        if self.follows_reads(old, is_own, thread) { alone } else { joined }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn barriers_order_a_team_s_accesses_across_its_ranges_and_no_other_team_s() {
        let time = LaunchTime::begin();
        let [mut own, mut other] = [(); 2].map(|()| Clock::default());
        own.begin(&time);
        other.begin(&time);
        let follows = |clock: &Clock, cell, thread| {
            clock.instant(thread as usize / 32, Some(TICK)).follows_write(
                cell,
                clock.is_own(cell),
                thread,
            )
        };
        let write = cell(own.now, 1, mark::PLAIN, 1);
        assert_eq!([1, 2, 40].map(|it| follows(&own, write, it)), [true, false, false]);
        (0..1000).for_each(|_| own.meet_in_warp(0));
        assert!(own.has_earlier_ranges());
        assert_eq!([1, 2, 40].map(|it| follows(&own, write, it)), [true, true, false]);
        own.meet();
        other.meet();
        assert!(follows(&own, write, 40) && !follows(&other, write, 1));
        other.acquire(0, 1, true);
        assert!(!other.is_published(Some(write), &time));
        own.fence(&time);
        assert!(
            other.is_published(Some(write), &time) && !other.is_published(Some(own.now), &time)
        );
        other.meet_in_launch(&time);
        assert!(follows(&other, cell(own.now, 1, mark::PLAIN, 1), 1));
    }
}
