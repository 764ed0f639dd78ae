//! Static schedules: which iterations of a loop are this team's, and which of those this thread's.

use std::ops::Range;

use super::Location;
use super::thread::{Chunks, Thread};

/// libomp's numbers for schedules. An ordered one is [`ORDERED`] more, and the top bits are modifiers.
pub(super) mod schedule {
    pub const STATIC_CHUNKED: i32 = 33;
    pub const STATIC: i32 = 34;
    pub const DYNAMIC: i32 = 35;
    pub const GUIDED: i32 = 36;
    pub const RUNTIME: i32 = 37;
    pub const STATIC_SIMD: i32 = 45;
    pub const GUIDED_SIMD: i32 = 46;
    pub const RUNTIME_SIMD: i32 = 47;
    pub const ORDERED: i32 = 32;
    pub const DISTRIBUTE_CHUNKED: i32 = 91;
    pub const DISTRIBUTE: i32 = 92;
    pub const WITHOUT_MODIFIERS: i32 = 0xffff;
}

/// A type that loops count in. Arithmetic is done on its bits, widened as its sign says.
pub trait Index: Copy + PartialOrd {
    /// The signed type of the same size.
    type Step: Index;

    /// Its bits, widened.
    fn widen(self) -> u64;
    /// The low bits of `bits`.
    fn narrow(bits: u64) -> Self;
}

macro_rules! indices {
    ($($index:ty: $step:ty),*) => {$(
        impl Index for $index {
            type Step = $step;

            #[inline]
            fn widen(self) -> u64 {
                self as u64
            }

            #[inline]
            fn narrow(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}
indices!(i32: i32, u32: i32, i64: i64, u64: i64);

/// A loop's values, by the numbers of its iterations.
#[derive(Clone, Copy)]
pub(super) struct Space {
    first: u64,
    pub step: u64,
    pub trips: u64,
}

impl Space {
    /// The bounds are inclusive.
    #[inline]
    pub fn new<T: Index>(first: T, last: T, step: T::Step) -> Self {
        let step = step.widen();
        let (low, high) = if (step as i64) < 0 { (last, first) } else { (first, last) };
        let distance = high.widen().wrapping_sub(low.widen());
        let trips = match (step as i64).unsigned_abs() {
            _ if low > high => 0,
            0 | 1 => distance.saturating_add(1),
            step => distance / step + 1,
        };
        Self { first: first.widen(), step, trips }
    }

    /// The inclusive bounds of some iterations. If there are none, the first is past the last.
    #[inline]
    pub fn bounds<T: Index>(self, iterations: Range<u64>) -> (T, T) {
        let value = |at: u64| T::narrow(self.first.wrapping_add(at.wrapping_mul(self.step)));
        (value(iterations.start), value(iterations.end.wrapping_sub(1)))
    }
}

/// One of `count` equal workers.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub index: u64,
    pub count: u64,
}

impl Share {
    pub const ALL: Self = Self { index: 0, count: 1 };

    /// Its part, if each worker gets one.
    #[inline]
    pub fn block(self, Range { start, end }: Range<u64>) -> Range<u64> {
        let Self { index, count } = self;
        if count == 1 {
            return start..end;
        }
        let (each, extra) = ((end - start) / count, (end - start) % count);
        let first = start + index * each + index.min(extra);
        first..first + each + u64::from(index < extra)
    }

    /// Its parts, if the workers take chunks in turn; with a chunk of zero, its block.
    pub fn chunks(self, all: Range<u64>, chunk: u64) -> impl Iterator<Item = Range<u64>> {
        let (first, len, stride) = match (chunk, self.block(all.clone())) {
            (0, block) => (Some(block.start), block.end - block.start, None),
            _ => {
                let first = self.index.checked_mul(chunk).and_then(|it| it.checked_add(all.start));
                (first, chunk, self.count.checked_mul(chunk))
            }
        };
        std::iter::successors(first, move |at| at.checked_add(stride?))
            .take_while(move |&at| at < all.end)
            .map(move |at| at..at + len.min(all.end - at))
    }
}

impl Thread<'_> {
    #[inline]
    pub(super) fn share_of_team(&self) -> Share {
        Share { index: self.number.into(), count: self.team.size.into() }
    }

    #[inline]
    pub(super) fn share_of_league(&self) -> Share {
        Share { index: self.team.league_number.into(), count: self.team.league.count.into() }
    }
}

/// A worker's first chunk, the iterations from there to its next, and whether it has the very last.
#[inline]
fn first_chunk(share: Share, all: Range<u64>, chunk: Option<u64>) -> (Range<u64>, u64, bool) {
    let trips = all.end - all.start;
    let Some(chunk) = chunk.filter(|_| trips > 0).map(|chunk| chunk.clamp(1, trips)) else {
        // The compiler's code adds the stride once, which must not overflow its counter.
        let block = share.block(all.clone());
        let (len, has_last) = (block.end - block.start, !block.is_empty() && block.end == all.end);
        return (block, len.max(1), has_last);
    };
    let chunks = trips.div_ceil(chunk);
    let first = all.start + share.index.saturating_mul(chunk).min(trips);
    let own = if share.index < chunks { first..first.saturating_add(chunk) } else { first..first };
    (own, share.count.min(chunks) * chunk, (chunks - 1) % share.count == share.index)
}

#[allow(clippy::too_many_arguments, reason = "they are libomp's")]
pub(super) extern "C" fn static_init<T: Index>(
    _: Location,
    _: i32,
    kind: i32,
    has_last: Option<&mut i32>,
    lower: &mut T,
    upper: &mut T,
    stride: &mut T::Step,
    step: T::Step,
    chunk: T::Step,
) {
    use schedule::*;
    let (thread, space, kind) =
        (Thread::current(), Space::new(*lower, *upper, step), kind & WITHOUT_MODIFIERS);
    let is_distribute = matches!(kind, DISTRIBUTE | DISTRIBUTE_CHUNKED);
    let share = if is_distribute { thread.share_of_league() } else { thread.share_of_team() };
    let is_chunked = matches!(kind, STATIC_CHUNKED | STATIC_SIMD | DISTRIBUTE_CHUNKED);
    let chunk = is_chunked.then(|| (chunk.widen() as i64).max(1) as u64);
    let (own, skip, is_last) = first_chunk(share, 0..space.trips, chunk);
    let (len, last) = (own.end - own.start, upper.widen());
    if space.trips > 0 {
        (*lower, *upper) = space.bounds(own);
    }
    *stride = Index::narrow(skip.wrapping_mul(space.step));
    has_last.into_iter().for_each(|flag| *flag = is_last.into());
    if is_distribute {
        thread.chunks.set(Chunks { first: lower.widen(), len, stride: skip, last });
    }
}

/// The same for a thread's part of its team's block.
#[allow(clippy::too_many_arguments, reason = "they are libomp's")]
pub(super) extern "C" fn composite_static_init<T: Index>(
    at: Location,
    id: i32,
    kind: i32,
    mut has_last: Option<&mut i32>,
    lower: &mut T,
    upper: &mut T,
    team_s_upper: &mut T,
    stride: &mut T::Step,
    step: T::Step,
    chunk: T::Step,
) {
    let space = Space::new(*lower, *upper, step);
    let (block, _, is_last_team) =
        first_chunk(Thread::current().share_of_league(), 0..space.trips, None);
    if space.trips > 0 {
        (*lower, *upper) = space.bounds(block);
    }
    *team_s_upper = *upper;
    static_init(at, id, kind, has_last.as_deref_mut(), lower, upper, stride, step, chunk);
    has_last.into_iter().for_each(|flag| *flag &= i32::from(is_last_team));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_iteration_has_one_worker() {
        for (len, count, chunk) in (0..500).map(|n| (n % 25, 1 + n / 25 % 4, n / 100)) {
            for start in [0, 7, u64::MAX - len] {
                let share =
                    |index| Share { index, count }.chunks(start..start + len, chunk).flatten();
                let mut all: Vec<_> = (0..count).flat_map(share).collect();
                all.sort_unstable();
                assert!(all.into_iter().eq(start..start + len), "{len} {count} {chunk}");
            }
        }
        let runs = |chunk| Share { index: 1, count: 3 }.chunks(0..11, chunk).collect::<Vec<_>>();
        assert_eq!(runs(2), [2..4, 8..10]);
        assert!(runs(0).into_iter().flatten().eq(4..8) && runs(u64::MAX).is_empty());
    }

    #[test]
    fn a_first_chunk_and_its_stride_give_the_same_chunks() {
        for (trips, count, chunk) in (0..600).map(|n| (1 + n % 25, 1 + n / 25 % 4, n / 100)) {
            for share in (0..count).map(|index| Share { index, count }) {
                let wanted: Vec<_> = share.chunks(0..trips, chunk).flatten().collect();
                let (own, skip, is_last) =
                    first_chunk(share, 0..trips, Some(chunk).filter(|&it| it > 0));
                let repeats = if chunk == 0 { 1 } else { trips };
                let all =
                    (0..repeats).flat_map(|n| own.start + n * skip..trips.min(own.end + n * skip));
                assert_eq!(all.collect::<Vec<_>>(), wanted, "{trips} {count} {chunk}");
                assert_eq!(is_last, wanted.contains(&(trips - 1)));
            }
        }
    }

    #[test]
    fn loops_count_in_both_directions_and_across_zero() {
        assert_eq!(Space::new(-3i32, 4, 2).trips, 4);
        assert_eq!(Space::new(9u32, 1, -4).bounds(1..3), (5u32, 1));
        assert_eq!(Space::new(5u64, 4, 1).trips, 0);
    }
}
