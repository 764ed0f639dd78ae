//! A set of unused addresses that gives out the best fit, and joins what comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Every operation takes time in the logarithm of the number of ranges.
#[derive(Debug, Default)]
pub struct FreeRanges {
    /// The end of each range, by its start. No two touch.
    by_start: BTreeMap<usize, usize>,
    /// The length and the start of each.
    by_len: BTreeSet<(usize, usize)>,
    bytes: usize,
}

impl FreeRanges {
    /// The total length of the ranges.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds a range that overlaps none in the set.
    pub fn insert(&mut self, Range { mut start, mut end }: Range<usize>) {
        if start >= end {
            return;
        }
        let before = self.by_start.range(..start).next_back();
        if let Some((&before, _)) = before.filter(|&(_, &its_end)| its_end == start) {
            start = self.remove(before).start;
        }
        if self.by_start.contains_key(&end) {
            end = self.remove(end).end;
        }
        self.by_start.insert(start, end);
        self.by_len.insert((end - start, start));
        self.bytes += end - start;
    }

    fn remove(&mut self, start: usize) -> Range<usize> {
        let end = self.by_start.remove(&start).expect("a range starts there");
        self.by_len.remove(&(end - start, start));
        self.bytes -= end - start;
        start..end
    }

    /// Takes `len` bytes from the shortest range that has them, and returns their start, which is a
    /// multiple of `align`.
    pub fn take(&mut self, len: usize, align: usize) -> Option<usize> {
        let shortest = |len| self.by_len.range((len, 0)..).next().copied();
        let fits =
            |&(room, start): &(usize, usize)| start.next_multiple_of(align) - start <= room - len;
        let (_, start) =
            shortest(len).filter(fits).or_else(|| shortest(len.checked_add(align)?))?;
        let (range, taken) = (self.remove(start), start.next_multiple_of(align));
        self.insert(range.start..taken);
        self.insert(taken + len..range.end);
        Some(taken)
    }

    /// Takes the shortest range, or its last `most` bytes if it is longer.
    pub fn take_shortest(&mut self, most: usize) -> Option<Range<usize>> {
        let &(len, start) = self.by_len.first().filter(|_| most > 0)?;
        let end = self.remove(start).end;
        let cut = end - len.min(most);
        self.insert(start..cut);
        Some(cut..end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_address_is_lost_or_given_out_twice() {
        const LEN: usize = 4096;
        let (mut free, mut random) = (FreeRanges::default(), fastrand::Rng::with_seed(1));
        let (mut is_taken, mut taken) = ([false; LEN], Vec::new());
        free.insert(0..LEN);
        for _ in 0..20_000 {
            let (len, align) = (random.usize(1..100), 1 << random.usize(..5));
            if random.bool() && !taken.is_empty() {
                let range: Range<usize> = taken.swap_remove(random.usize(..taken.len()));
                is_taken[range.clone()].fill(false);
                free.insert(range);
            } else if let Some(start) = free.take(len, align) {
                assert!(start % align == 0 && !is_taken[start..start + len].contains(&true));
                is_taken[start..start + len].fill(true);
                taken.push(start..start + len);
            } else {
                assert!(is_taken.windows(len + align).all(|it| it.contains(&true)));
            }
            assert_eq!(free.bytes(), is_taken.iter().filter(|&&it| !it).count());
        }
        taken.into_iter().for_each(|range| free.insert(range));
        assert_eq!(free.take_shortest(96), Some(LEN - 96..LEN));
        assert_eq!(free.take_shortest(usize::MAX), Some(0..LEN - 96));
    }

    #[test]
    fn the_shortest_range_that_fits_is_used() {
        let mut free = FreeRanges::default();
        [0..30, 40..50, 60..80].into_iter().for_each(|range| free.insert(range));
        assert_eq!([15, 10, 31].map(|len| free.take(len, 1)), [Some(60), Some(40), None]);
    }
}
