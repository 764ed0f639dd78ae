//! Size classes, and how a slab of each is laid out.

use std::alloc::Layout;

/// The strictest alignment that a block can be asked for.
pub const MAX_ALIGN: usize = 4096;
/// The smallest block. A cache line, so that two threads' blocks never share one.
const LINE: usize = 64;
/// The largest block that a thread caches.
const LARGEST_CACHED: usize = 1 << 20;
/// The number of classes that threads cache.
pub(super) const CACHED_CLASSES: usize = Class(LARGEST_CACHED).index() + 1;
/// A slab is no larger than this, unless its one block is.
const SLAB: usize = 256 << 10;

/// A block size. There are four to each doubling, and sixteen above [`LARGEST_CACHED`].
/// Blocks are aligned to the largest power of two that divides their size, up to a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class(usize);

impl Class {
    /// The smallest class with this size and alignment, if the address space has room for it.
    #[inline]
    pub fn of(size: usize, align: usize) -> Option<Self> {
        debug_assert!(align.is_power_of_two() && align <= MAX_ALIGN);
        if size > isize::MAX as usize / 2 {
            return None;
        }
        let size = size.max(LINE);
        let finer = if size > LARGEST_CACHED { 4 } else { 2 };
        let step = (1 << (size.ilog2() - finer)).max(LINE).max(align);
        Some(Self((size + step - 1) & !(step - 1)))
    }

    #[inline]
    pub fn size(self) -> usize {
        self.0
    }

    #[inline]
    pub fn is_cached(self) -> bool {
        self.0 <= LARGEST_CACHED
    }

    /// A small number that no other cached class has; a larger one if it is not cached.
    #[inline]
    pub const fn index(self) -> usize {
        if self.0 > LARGEST_CACHED {
            return u16::MAX as usize;
        }
        let doubling = (self.0 | LINE).ilog2();
        4 * (doubling - LINE.ilog2()) as usize + (self.0 >> (doubling - 2) & 3)
    }

    /// Blocks in a slab.
    #[inline]
    pub fn blocks(self) -> usize {
        (SLAB / self.0).clamp(1, 64)
    }

    pub fn slab_layout(self) -> Layout {
        let align = (1 << self.0.trailing_zeros()).min(MAX_ALIGN);
        Layout::from_size_align(self.0 * self.blocks(), align).expect("`of` bounds the size")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_fit_align_and_have_distinct_indices() {
        let mut by_index = [None; CACHED_CLASSES];
        for size in (0..5000).chain((5000..3 << 20).step_by(997)) {
            for align in (0..=12).map(|shift| 1 << shift) {
                let class = Class::of(size, align).unwrap();
                assert!(
                    class.size() >= size && class.size() <= size + (size / 4).max(align).max(64)
                );
                assert!(class.size().is_multiple_of(align) && class.slab_layout().align() >= align);
                if class.is_cached() {
                    assert_eq!(*by_index[class.index()].get_or_insert(class), class);
                }
            }
        }
        assert_eq!(Class::of(usize::MAX, 1), None);
    }
}
