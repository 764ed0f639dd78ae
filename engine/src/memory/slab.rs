//! The record of one piece of a back end's memory, cut into at most 64 equal blocks.

use std::alloc::Layout;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use super::cache::bin;
use super::class::Class;
use crate::base::sync::{AtomicUsize, Padded};
use crate::base::{DeviceAddr, MemoryKind};
use crate::raw::table::{Record, Span};

/// Exact while the size of a slab times that of its blocks is below two to this power.
const RECIPROCAL_SHIFT: u32 = 40;

/// The program allocated the block itself, and so may free it.
const LENT: usize = 1;
/// The size that it asked for is in the bits above this one, until the block's next use.
const TRACKED: usize = 2;
/// The bits from here up say how far into the block the address is that the program was given.
const OFFSET_SHIFT: u32 = 50;

/// It lives in host memory, out of reach of a kernel that overruns its block.
pub struct Slab {
    pub(super) base: DeviceAddr,
    pub(super) class: Class,
    pub(super) layout: Layout,
    pub(crate) kind: MemoryKind,
    /// See [`bin`].
    pub(super) bin: usize,
    /// Dividing an offset by the block size is multiplying it by this, and shifting.
    reciprocal: usize,
    /// See [`Block::birth`].
    births: OnceLock<Box<[AtomicU64]>>,
    /// [`LENT`] and [`TRACKED`], for each block.
    loans: Padded<[AtomicUsize; 64]>,
}

/// A pointer to a [`Slab`]. Valid while its holder has one of the slab's blocks, or has the
/// depot locked with the slab in it, or is pinned since finding it in the pool's table.
#[derive(Clone, Copy)]
pub struct SlabRef(NonNull<Slab>);

// SAFETY: it stands for a shared reference to a `Slab`, which is `Sync`.
unsafe impl Send for SlabRef {}
// SAFETY: as above.
unsafe impl Sync for SlabRef {}

/// One block of a slab, owned by whoever holds this. It is two words, so that it stays in registers.
pub(crate) struct Block {
    pub addr: DeviceAddr,
    pub(super) slab: SlabRef,
}

impl SlabRef {
    pub(super) fn new(
        base: DeviceAddr,
        (class, layout): (Class, Layout),
        kind: MemoryKind,
    ) -> Self {
        let reciprocal =
            if class.blocks() > 1 { (1 << RECIPROCAL_SHIFT) / class.size() + 1 } else { 0 };
        let loans = Padded(std::array::from_fn(|_| AtomicUsize::new(0)));
        Self::of(Arc::into_raw(Arc::new(Slab {
            base,
            class,
            layout,
            kind,
            bin: bin(kind, class),
            reciprocal,
            births: OnceLock::new(),
            loans,
        })))
    }

    #[inline]
    pub(super) fn of(slab: *const Slab) -> Self {
        Self(NonNull::new(slab.cast_mut()).expect("an `Arc` is never null"))
    }

    /// Keeps the record, but not the memory, for as long as the result lives.
    pub(super) fn share(self) -> Arc<Slab> {
        // SAFETY: the pointer is from `Arc::into_raw`, and is valid.
        unsafe {
            Arc::increment_strong_count(self.0.as_ptr());
            Arc::from_raw(self.0.as_ptr())
        }
    }

    /// Gives up the pool's own reference to the record.
    ///
    /// # Safety
    /// Once, when no `SlabRef` to it is valid any more.
    pub(super) unsafe fn release(self) {
        // SAFETY: the pointer is from `Arc::into_raw`, and this is its one release.
        drop(unsafe { Arc::from_raw(self.0.as_ptr()) });
    }

    /// # Safety
    /// The record is from a pool's table, and the result is used only while it is valid.
    #[inline]
    pub(super) unsafe fn from_record(record: Record) -> Self {
        // SAFETY: `record` made the value from a pointer that is not null.
        Self(unsafe { NonNull::new_unchecked(ptr::with_exposed_provenance_mut(record.value)) })
    }

    #[inline]
    pub(super) fn get(&self) -> &Slab {
        // SAFETY: the pool uses a `SlabRef` only while it is valid, as the type describes.
        unsafe { self.0.as_ref() }
    }

    pub(super) fn record(self) -> Record {
        let begin = self.get().base.0;
        let span = Span { begin, end: begin + self.get().layout.size() };
        Record { span, value: self.0.as_ptr().expose_provenance() }
    }

    #[inline]
    pub(super) fn block(self, index: usize) -> Block {
        Block { addr: self.get().base.offset(index * self.get().class.size()), slab: self }
    }
}

impl Block {
    /// Takes over the block of `slab` that holds `addr`.
    ///
    /// # Safety
    /// The caller owns that block.
    #[inline]
    pub unsafe fn containing(addr: DeviceAddr, slab: SlabRef) -> Self {
        slab.block(slab.get().index_of(addr))
    }

    #[inline]
    pub fn slab(&self) -> SlabRef {
        self.slab
    }

    /// Its place in the slab.
    #[inline]
    pub(super) fn index(&self) -> usize {
        self.index_of(self.addr)
    }

    #[inline]
    pub(super) fn bit(&self) -> u64 {
        1 << self.index()
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.class.size()
    }

    /// An epoch of the queues' work that began no later than its latest loan.
    pub fn birth(&self) -> u64 {
        self.births.get().map_or(0, |births| births[self.index()].load(Relaxed))
    }

    /// Call it before [`Self::lend`], which publishes it.
    pub fn set_birth(&self, epoch: u64) {
        let zeros = || (0..self.class.blocks()).map(|_| AtomicU64::new(0)).collect();
        self.births.get_or_init(zeros)[self.index()].store(epoch, Relaxed);
    }

    /// Hands it to the program, which gives it back by address. `Release` hands it on to whichever
    /// thread frees it.
    #[inline]
    pub fn lend(self, offset: usize, tracked_size: Option<usize>) -> DeviceAddr {
        let tracking = tracked_size.map_or(0, |size| size << 2 | TRACKED);
        self.loan(self.index()).store(offset << OFFSET_SHIFT | tracking | LENT, Release);
        self.addr.offset(offset)
    }

    /// Marks the start of a use that is not a loan.
    #[inline]
    pub fn forget_loan(&self) {
        let loan = self.loan(self.index());
        if loan.load(Relaxed) != 0 {
            loan.store(0, Relaxed);
        }
    }
}

impl Slab {
    /// The number of the block that holds `addr`, if it is inside the slab.
    #[inline]
    pub(super) fn index_of(&self, addr: DeviceAddr) -> usize {
        (addr.0.wrapping_sub(self.base.0).wrapping_mul(self.reciprocal) >> RECIPROCAL_SHIFT) % 64
    }

    /// Takes back a block from the program, and says whether the program had it.
    #[inline]
    pub(super) fn reclaim(&self, index: usize) -> bool {
        self.loan(index).fetch_and(!LENT, Acquire) & LENT != 0
    }

    #[inline]
    fn loan(&self, index: usize) -> &AtomicUsize {
        &self.loans.0[index % 64]
    }

    /// The bytes of a tracked block that the program may use: none once it has freed it.
    pub(super) fn tracked_size(&self, index: usize) -> Option<usize> {
        let loan = self.loan(index).load(Relaxed) % (1 << OFFSET_SHIFT);
        (loan & TRACKED != 0).then_some(if loan & LENT != 0 { loan >> 2 } else { 0 })
    }

    /// How far into a block the program's part of it starts, if it has been lent.
    pub(super) fn offset(&self, index: usize) -> usize {
        self.loan(index).load(Relaxed) >> OFFSET_SHIFT
    }
}

impl Deref for Block {
    type Target = Slab;

    #[inline]
    fn deref(&self) -> &Slab {
        self.slab.get()
    }
}
