//! The record of one back-end allocation, cut into at most 64 equal blocks.

use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::AcqRel;

use super::class::Class;
use crate::addr::DeviceAddr;
use crate::backend::MemoryKind;
use crate::sync::Padded;
use crate::table::{Record, Span};

/// It lives in host memory, out of reach of a kernel that overruns its block.
pub struct Slab {
    pub(super) base: DeviceAddr,
    pub(super) class: Class,
    pub(super) kind: MemoryKind,
    /// A bit for each block that the program allocated itself, and so may free.
    lent: Padded<AtomicU64>,
}

/// A pointer to a [`Slab`]. Valid while its holder has one of the slab's blocks, or has the
/// depot locked with the slab in it, or is pinned since finding it in the pool's table.
#[derive(Clone, Copy)]
pub struct SlabRef(pub(super) NonNull<Slab>);

// SAFETY: it stands for a shared reference to a `Slab`, which is `Sync`.
unsafe impl Send for SlabRef {}
// SAFETY: as above.
unsafe impl Sync for SlabRef {}

/// One block of a slab, owned by whoever holds this.
pub(crate) struct Block {
    pub addr: DeviceAddr,
    pub(super) slab: SlabRef,
}

impl SlabRef {
    pub(super) fn new(base: DeviceAddr, class: Class, kind: MemoryKind) -> Self {
        Self(Box::leak(Box::new(Slab { base, class, kind, lent: Padded::default() })).into())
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
        let span = Span { begin, end: begin + self.get().class.slab_layout().size() };
        Record { span, value: self.0.as_ptr().expose_provenance() }
    }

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
        let (base, size) = (slab.get().base, slab.get().class.size());
        Self { addr: DeviceAddr(addr.0 - (addr.0 - base.0) % size), slab }
    }

    #[inline]
    pub fn slab(&self) -> SlabRef {
        self.slab
    }

    #[inline]
    pub(super) fn bit(&self) -> u64 {
        1 << ((self.addr.0 - self.base.0) / self.class.size())
    }

    /// Notes that the program has the block. `AcqRel` hands it on to whichever thread frees it.
    #[inline]
    pub(super) fn lend(&self) {
        self.lent.0.fetch_or(self.bit(), AcqRel);
    }
}

impl Slab {
    /// Takes back the block at `addr` from the program. `None` if no block starts there, and
    /// false if the program did not have it.
    #[inline]
    pub(super) fn reclaim(&self, addr: DeviceAddr) -> Option<bool> {
        let offset = addr.0 - self.base.0;
        let bit = 1 << (offset / self.class.size());
        offset
            .is_multiple_of(self.class.size())
            .then(|| self.lent.0.fetch_and(!bit, AcqRel) & bit != 0)
    }
}

impl Deref for Block {
    type Target = Slab;

    #[inline]
    fn deref(&self) -> &Slab {
        self.slab.get()
    }
}
