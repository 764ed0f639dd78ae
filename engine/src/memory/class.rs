//! Size classes, and how a slab of each is laid out.

use std::alloc::Layout;

use crate::base::PAGE;

/// The smallest block. A cache line, so that two threads' blocks never share one.
const LINE: usize = 64;
/// The largest block that a thread caches.
const LARGEST_CACHED: usize = 1 << 20;
/// The number of classes that threads cache.
pub(super) const CACHED_CLASSES: usize = Class::cached(LARGEST_CACHED).index + 1;
/// A slab is no larger than this, unless its one block is.
const SLAB: usize = 256 << 10;

/// A block size. There are four to each doubling, and sixteen above [`LARGEST_CACHED`].
/// Blocks are aligned to the largest power of two that divides their size, up to a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    size: usize,
    index: usize,
}

impl Class {
    /// Below every class that is not cached, and above every other.
    pub const SMALLEST_LARGE: Self = Self::uncached(LARGEST_CACHED + 1);

    const fn uncached(size: usize) -> Self {
        Self { size, index: CACHED_CLASSES }
    }

    /// A class that has exactly this size, and the layout of its one block.
    pub fn exact(size: usize, align: usize) -> Option<(Self, Layout)> {
        let layout = Layout::from_size_align(size.max(1), align.max(LINE)).ok()?;
        Some((Self::uncached(layout.size()), layout))
    }

    /// This class of `size`, or a smaller one whose size is a multiple of `grain`.
    pub fn rounded_at_most(self, size: usize, grain: usize) -> Self {
        let rounded = size.next_multiple_of(grain);
        if !self.is_cached() && rounded < self.size { Self::uncached(rounded) } else { self }
    }

    /// The largest class whose blocks serve for this one's. They are within a quarter of the request.
    pub fn largest_substitute(self) -> Self {
        if self.is_cached() {
            self
        } else {
            Self::uncached(self.size.saturating_add(self.size / 6))
        }
    }

    /// The smallest class with this size and alignment, if the address space has room for it.
    #[inline]
    pub fn of(size: usize, align: usize) -> Option<Self> {
        debug_assert!(align.is_power_of_two() && align <= PAGE);
        if size > isize::MAX as usize / 2 {
            return None;
        }
        let size = (size.saturating_sub(1) | (align - 1)) + 1;
        if size <= LARGEST_CACHED {
            return Some(Self::cached(size));
        }
        Some(Self::uncached(size.next_multiple_of(1 << (size.ilog2() - 4))))
    }

    #[inline]
    const fn cached(size: usize) -> Self {
        let step = ((size - 1) | (4 * LINE)).ilog2() - 2;
        let steps = (size - 1) >> step;
        Self { size: (steps + 1) << step, index: 4 * (step - LINE.ilog2()) as usize + steps }
    }

    #[inline]
    pub fn size(self) -> usize {
        self.size
    }

    #[inline]
    pub fn is_cached(self) -> bool {
        self.index < CACHED_CLASSES
    }

    /// A small number that no other cached class has; a larger one if it is not cached.
    #[inline]
    pub fn index(self) -> usize {
        self.index
    }

    /// Blocks in a slab.
    #[inline]
    pub fn blocks(self) -> usize {
        if self.is_cached() { (SLAB / self.size).clamp(1, 64) } else { 1 }
    }

    pub fn slab_size(self) -> usize {
        self.size * self.blocks()
    }

    pub fn slab_layout(self) -> Layout {
        let align = (1 << self.size.trailing_zeros()).min(PAGE);
        Layout::from_size_align(self.slab_size(), align).expect("`of` bounds the size")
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
