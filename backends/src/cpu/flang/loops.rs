//! Static schedules: which iterations of a loop are this team's, and which of those this thread's.

use std::ffi::c_void;
use std::ops::Range;

use crate::cpu::libomp::libomp;

/// The type that a loop counts in.
pub trait Count: Copy + Into<u64> {
    /// The low bits of `index`.
    fn of(index: u64) -> Self;
}

impl Count for u32 {
    fn of(index: u64) -> Self {
        index as Self
    }
}

impl Count for u64 {
    fn of(index: u64) -> Self {
        index
    }
}

/// One iteration.
pub type Body<T> = unsafe extern "C" fn(T, *mut c_void);

/// One of `count` equal workers, which take chunks in turn; or with a chunk of 0, one run each.
#[derive(Clone, Copy)]
struct Share {
    index: u64,
    count: u64,
    chunk: u64,
}

impl Share {
    const ALL: Self = Self { index: 0, count: 1, chunk: 0 };

    fn of(self, Range { start, end }: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let Self { index, count, chunk } = self;
        let (each, extra) = ((end - start) / count, (end - start) % count);
        let (skip, len, step) = match chunk {
            0 => (Some(index * each + index.min(extra)), each + u64::from(index < extra), None),
            _ => (index.checked_mul(chunk), chunk, count.checked_mul(chunk)),
        };
        let first = skip.and_then(|skip| start.checked_add(skip));
        std::iter::successors(first, move |at| at.checked_add(step?))
            .take_while(move |&at| at < end)
            .map(move |at| at..at + len.min(end - at))
    }
}

/// Runs the caller's part of a loop. A chunk is given for each level that shares it.
///
/// # Safety
/// The arguments are the compiler's.
pub unsafe fn share_loop<T: Count>(
    (body, data): (Body<T>, *mut c_void),
    trips: T,
    team_chunk: Option<T>,
    thread_chunk: Option<T>,
) {
    let libomp = libomp();
    let share = |chunk: Option<T>, queries: [unsafe extern "C" fn() -> i32; 2]| {
        chunk.map_or(Share::ALL, |chunk| {
            // SAFETY: any thread may call them.
            let [index, count] = queries.map(|query| unsafe { query() } as u64);
            Share { index, count, chunk: chunk.into() }
        })
    };
    let thread = share(thread_chunk, [libomp.thread, libomp.threads]);
    for run in share(team_chunk, [libomp.team, libomp.teams]).of(0..trips.into()) {
        // SAFETY: the caller's contract.
        thread.of(run).flatten().for_each(|index| unsafe { body(T::of(index), data) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_iteration_has_one_worker() {
        for (len, count, chunk) in (0..500).map(|n| (n % 25, 1 + n / 25 % 4, n / 100)) {
            for start in [0, 7, u64::MAX - len] {
                let share = |index| Share { index, count, chunk }.of(start..start + len).flatten();
                let mut all: Vec<_> = (0..count).flat_map(share).collect();
                all.sort_unstable();
                assert!(all.into_iter().eq(start..start + len), "{len} {count} {chunk}");
            }
        }
        let runs = |chunk| Share { index: 1, count: 3, chunk }.of(0..11).collect::<Vec<_>>();
        assert_eq!(runs(2), [2..4, 8..10]);
        assert!(runs(0).into_iter().flatten().eq(4..8) && runs(u64::MAX).is_empty());
    }
}
