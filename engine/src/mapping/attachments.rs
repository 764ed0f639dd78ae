//! The record of which pointers inside an entry are attached.
//!
//! An attached pointer holds a device address in the device copy and a host address in the
//! original. Transfers in both directions go around it, so neither side ever holds, even for
//! a moment, the other's value.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use smallvec::SmallVec;

use crate::base::sync::{AtomicUsize, OnceBox};
use crate::base::{DeviceAddr, POINTER};

/// The most bytes that a leaf covers, and the most children of a branch.
const LEAF: usize = 1024;
const FAN_OUT: usize = 32;
/// The most bytes whose leaf takes one allocation.
const SMALL: usize = 64;

/// A radix tree over the entry's bytes, which has nodes only where there are pointers. It is one
/// word until the first is attached.
#[derive(Default)]
pub(crate) struct Attachments(OnceBox<Node>);

enum Node {
    Leaf {
        /// A bit for each byte, set where an attached pointer starts. Packed structures put
        /// pointers at any offset.
        starts: SmallVec<[AtomicUsize; 2]>,
        /// What was last written to the pointer at each `offset / POINTER`.
        values: SmallVec<[AtomicUsize; SMALL / POINTER]>,
    },
    /// Each child covers `1 << shift` bytes.
    Branch { shift: u32, children: Box<[Attachments]> },
}

impl Node {
    fn new(len: usize) -> Self {
        fn defaults<T: Default, C: FromIterator<T>>(count: usize) -> C {
            (0..count).map(|_| T::default()).collect()
        }
        if len <= SMALL {
            let starts = SmallVec::from_buf(Default::default());
            return Self::Leaf { starts, values: SmallVec::from_buf(Default::default()) };
        }
        if len <= LEAF {
            let (starts, values) = (defaults(len.div_ceil(64)), defaults(len.div_ceil(POINTER)));
            return Self::Leaf { starts, values };
        }
        let each = len.div_ceil(FAN_OUT).next_power_of_two().max(LEAF);
        Self::Branch { shift: each.ilog2(), children: defaults(len.div_ceil(each)) }
    }
}

impl Attachments {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.get().is_none()
    }

    /// Notes that the pointer at `offset`, in an entry of `len` bytes, is attached.
    pub fn mark(&self, offset: usize, len: usize) {
        match self.0.get_or_init(|| Node::new(len)) {
            Node::Leaf { starts, .. } => {
                starts[offset / 64].fetch_or(1 << (offset % 64), Relaxed);
            }
            Node::Branch { shift, children } => {
                children[offset >> shift].mark(offset % (1 << shift), 1 << shift);
            }
        }
    }

    /// Where the value of the pointer at `offset` is kept, if that has been marked.
    fn slot(&self, offset: usize) -> Option<&AtomicUsize> {
        match self.0.get()? {
            Node::Leaf { starts, values } => {
                let is_marked = starts[offset / 64].load(Acquire) >> (offset % 64) & 1 != 0;
                is_marked.then(|| &values[offset / POINTER])
            }
            Node::Branch { shift, children } => {
                children[offset >> shift].slot(offset % (1 << shift))
            }
        }
    }

    /// Notes that `value` has arrived in the pointer at `offset`, if that is marked.
    pub fn set_value(&self, offset: usize, value: DeviceAddr) {
        if let Some(slot) = self.slot(offset) {
            // Release pairs with `value`: a thread that skips the write may rely on ours.
            slot.store(value.0, Release);
        }
    }

    /// The value last attached at `offset`, or zero.
    pub fn value(&self, offset: usize) -> DeviceAddr {
        DeviceAddr(self.slot(offset).map_or(0, |slot| slot.load(Acquire)))
    }

    /// The first marked offset from `from` up to `end`.
    fn next_start(&self, from: usize, end: usize) -> Option<usize> {
        match self.0.get()? {
            Node::Leaf { starts, .. } => (from / 64..end.div_ceil(64)).find_map(|word| {
                let skipped = from.saturating_sub(word * 64);
                let bits = starts[word].load(Acquire) >> skipped << skipped;
                let first = (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize);
                first.filter(|&at| at < end)
            }),
            Node::Branch { shift, children } => {
                (from >> shift..end.div_ceil(1 << shift)).find_map(|index| {
                    let base = index << shift;
                    let (from, end) = (from.saturating_sub(base), (end - base).min(1 << shift));
                    Some(base + children[index].next_start(from, end)?)
                })
            }
        }
    }

    /// The runs of `offsets` that hold no part of an attached pointer.
    pub fn around(&self, offsets: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let Range { mut start, end } = offsets;
        let mut search_from = start.saturating_sub(POINTER - 1);
        std::iter::from_fn(move || {
            while start < end {
                let pointer = self.next_start(search_from, end);
                let run = start..pointer.unwrap_or(end);
                start = pointer.map_or(end, |at| at + POINTER);
                search_from = start;
                if !run.is_empty() {
                    return Some(run);
                }
            }
            None
        })
    }

    /// # Safety
    /// No other thread uses `self`, and nothing borrowed from it is alive.
    #[inline]
    pub unsafe fn clear(&self) {
        if !self.is_empty() {
            // SAFETY: this thread has the tree to itself, and no node is borrowed.
            unsafe { self.0.clear() }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_cover_exactly_the_bytes_outside_pointers() {
        const LEN: usize = 140;
        let pointers = [0, 8, 21, 60, 132];
        let attachments = Attachments::default();
        pointers.iter().for_each(|&at| attachments.mark(at, LEN));
        let is_plain = |byte: &usize| !pointers.iter().any(|&at| (at..at + 8).contains(byte));
        for start in 0..LEN {
            for end in start..=LEN {
                let copied: Vec<usize> = attachments.around(start..end).flatten().collect();
                assert_eq!(copied, (start..end).filter(is_plain).collect::<Vec<_>>());
            }
        }
    }

    #[test]
    fn pointers_are_found_across_the_nodes_of_a_large_entry() {
        const LEN: usize = (3 << 40) + 5;
        let pointers = [0, LEAF - 3, 32 * LEAF - 1, 1 << 30, (1 << 40) - 4, LEN - POINTER];
        let attachments = Attachments::default();
        for at in pointers {
            attachments.mark(at, LEN);
            attachments.set_value(at, DeviceAddr(at + 1));
        }
        let gaps: Vec<_> = pointers.windows(2).map(|it| it[0] + POINTER..it[1]).collect();
        assert_eq!(attachments.around(0..LEN).collect::<Vec<_>>(), gaps);
        assert_eq!(attachments.around(LEAF..2 * LEAF).next(), Some(LEAF + 5..2 * LEAF));
        assert!(pointers.iter().all(|&at| attachments.value(at) == DeviceAddr(at + 1)));
        assert_eq!([1, 1 << 20].map(|at| attachments.value(at)), [DeviceAddr(0); 2]);
    }
}
