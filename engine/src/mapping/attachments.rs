//! The record of which pointers inside an entry are attached.
//!
//! An attached pointer holds a device address in the device copy and a host address in the
//! original. Transfers in both directions go around it, so neither side ever holds, even for
//! a moment, the other's value.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::addr::DeviceAddr;
use crate::sync::{AtomicPtr, AtomicUsize, zeroed};

/// The size of a pointer on the host and on every device.
pub(crate) const POINTER: usize = size_of::<usize>();

/// Empty, at the cost of one word, until the first pointer is attached.
#[derive(Default)]
pub(crate) struct Attachments(AtomicPtr<Index>);

/// Both arrays start as untouched zero pages, so a large entry pays only near its pointers.
struct Index {
    /// A bit for each byte of the entry, set where an attached pointer starts. Packed
    /// structures put pointers at any offset.
    starts: Box<[AtomicUsize]>,
    /// What was last written to the pointer at each `offset / POINTER`.
    values: Box<[AtomicUsize]>,
}

impl Index {
    fn new(len: usize) -> Self {
        Self { starts: zeroed(len.div_ceil(64)), values: zeroed(len.div_ceil(POINTER)) }
    }

    fn next_start(&self, from: usize, end: usize) -> Option<usize> {
        let mut mask = usize::MAX << (from % 64);
        for word in from / 64..end.div_ceil(64) {
            let bits = self.starts[word].load(Acquire) & mask;
            if bits != 0 {
                return Some(word * 64 + bits.trailing_zeros() as usize).filter(|&at| at < end);
            }
            mask = usize::MAX;
        }
        None
    }
}

impl Attachments {
    #[inline]
    fn index(&self) -> Option<&Index> {
        // SAFETY: the pointer is null or a `Box` that lives until `clear` or `drop`.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.index().is_none()
    }

    /// Notes that the pointer at `offset`, in an entry of `len` bytes, is attached.
    pub fn mark(&self, offset: usize, len: usize) {
        if self.is_empty() {
            let new = Box::into_raw(Box::new(Index::new(len)));
            if self.0.compare_exchange(ptr::null_mut(), new, AcqRel, Acquire).is_err() {
                // SAFETY: another thread's index won, so ours was never shared.
                drop(unsafe { Box::from_raw(new) });
            }
        }
        if let Some(index) = self.index() {
            index.starts[offset / 64].fetch_or(1 << (offset % 64), Relaxed);
        }
    }

    /// Notes that `value` has arrived in the marked pointer at `offset`.
    pub fn set_value(&self, offset: usize, value: DeviceAddr) {
        if let Some(index) = self.index() {
            // Release pairs with `value`: a thread that skips the write may rely on ours.
            index.values[offset / POINTER].store(value.0, Release);
        }
    }

    /// The value last attached at `offset`, or zero.
    pub fn value(&self, offset: usize) -> DeviceAddr {
        DeviceAddr(self.index().map_or(0, |index| index.values[offset / POINTER].load(Acquire)))
    }

    /// The runs of `offsets` that hold no part of an attached pointer.
    pub fn around(&self, offsets: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let Range { mut start, end } = offsets;
        let mut search_from = start.saturating_sub(POINTER - 1);
        std::iter::from_fn(move || {
            while start < end {
                let pointer = self.index().and_then(|index| index.next_start(search_from, end));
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
        let index = self.0.load(Acquire);
        if !index.is_null() {
            self.0.store(ptr::null_mut(), Relaxed);
            // SAFETY: it came from a `Box`, and the caller says that nobody else has it.
            drop(unsafe { Box::from_raw(index) });
        }
    }
}

impl Drop for Attachments {
    fn drop(&mut self) {
        // SAFETY: `&mut self` excludes every other use.
        unsafe { self.clear() }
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
}
