//! Letting a tool place device memory, hold it back when it is freed, and look inside it.

use std::fmt::Debug;

use super::Scene;
use crate::addr::{DeviceAddr, HostAddr};
use crate::backend::MemoryKind;
use crate::command::{Batch, Command, Route, Transfer};
use crate::construct::Item;
use crate::context::Context;
use crate::device::Device;
use crate::error::Result;
use crate::mapping::Heap;
use crate::pool::{Block, Caches, stagger};

/// A request for device memory.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    /// Who is to reach it.
    pub kind: MemoryKind,
    /// Its size.
    pub len: usize,
    /// A power of two, up to a page.
    pub align: usize,
    /// How far past a multiple of that it has to start.
    pub padding: usize,
}

impl Wanted {
    /// That of [`Device::allocate`].
    pub(crate) fn plain(kind: MemoryKind, len: usize) -> Self {
        Self { kind, len, align: 64, padding: 0 }
    }

    /// That of [`Device::allocate_tracked`].
    pub(crate) fn tracked(kind: MemoryKind, len: usize) -> Self {
        Self { kind, len, align: 256, padding: 0 }
    }
}

/// A block of a device's pool, until [`Device::unreserve`].
pub struct Reserved(Block);

impl Reserved {
    /// Its first byte.
    pub fn addr(&self) -> DeviceAddr {
        self.0.addr
    }
}

/// Has all the memory of a runtime's devices pass through its hands.
///
/// # Safety
/// The bytes that it places lie in the block, start within its first three pages, and are as wanted.
/// So do those that it names as a stand-in, unless a kernel's use of them is a bug in any case.
pub unsafe trait Warden: Debug + Send + Sync {
    /// [Reserves](Device::reserve) a block, and says where in it the bytes start.
    fn place(&self, scene: &Scene<'_>, wanted: Wanted) -> Result<(Reserved, DeviceAddr)>;

    /// Takes back a block that it placed, whose last command is done.
    fn retire(&self, scene: &Scene<'_>, block: Reserved);

    /// What to pass a kernel for `base`, whose item is not mapped, if not `base` itself.
    fn stand_in(&self, scene: &Scene<'_>, item: &Item, base: HostAddr) -> Option<DeviceAddr>;
}

impl Device {
    /// Takes a block from the pool, unseen by tools. `align` is a power of two up to a page.
    pub fn reserve(&self, kind: MemoryKind, len: usize, align: usize) -> Result<Reserved> {
        crate::MapFlags::empty().aligned(align)?;
        let align = align.max(1);
        Context::with(|it| self.pool.allocate(kind, (len, align), &mut it.caches, &mut it.heap))
            .map(Reserved)
    }

    /// Gives it back.
    ///
    /// # Safety
    /// It is this device's, and nothing uses it any more.
    pub unsafe fn unreserve(&self, block: Reserved) {
        Context::with(|it| self.pool.free(block.0, &mut it.caches, &mut it.heap));
    }

    /// Copies between the host and the device, unseen by tools and statistics.
    ///
    /// # Safety
    /// Both ends are valid.
    pub unsafe fn copy_unseen(
        &self,
        route: Route,
        to: usize,
        from: usize,
        len: usize,
    ) -> Result<()> {
        let commands = vec![Command::Copy(Transfer { route, to, from, len })];
        let batch = Batch { commands, values: Vec::new() };
        // SAFETY: the caller's contract.
        Context::with(|it| unsafe { self.backend.submit(&batch, self.desk(&mut it.plan.outbox)) })
    }

    /// Whether such bytes start some way into their block. See [`stagger`].
    #[inline(always)]
    pub(crate) fn staggers(&self, len: usize, align: usize) -> bool {
        len > stagger::ABOVE
            && align <= stagger::STEP
            && self.properties().shares_host_memory
            && !self.config.exact_blocks
    }

    /// The bytes that a block needs to have for `wanted`.
    #[inline(always)]
    pub(crate) fn block_size_for(&self, Wanted { len, align, padding, .. }: Wanted) -> usize {
        len.saturating_add(padding + if self.staggers(len, align) { stagger::ROOM } else { 0 })
    }

    /// Where `wanted` starts in such a block.
    #[inline(always)]
    pub(crate) fn start_in(&self, block: &Block, wanted: Wanted) -> DeviceAddr {
        let is_moved = self.staggers(wanted.len, wanted.align);
        block.addr.offset(wanted.padding + if is_moved { stagger::of(block.addr) } else { 0 })
    }

    /// A block for `wanted`, and where in it that starts.
    #[inline(always)]
    pub(crate) fn take_block(
        &self,
        wanted: Wanted,
        caches: &mut Caches,
        heap: &mut Heap,
    ) -> Result<(Block, DeviceAddr)> {
        let Wanted { kind, len, align, padding } = wanted;
        if let Some(warden) = self.config.warden {
            return self.take_guarded(warden, Wanted { kind, len, align, padding });
        }
        let block = self.pool.allocate(kind, (self.block_size_for(wanted), align), caches, heap)?;
        let addr = self.start_in(&block, wanted);
        Ok((block, addr))
    }

    #[cold]
    fn take_guarded(&self, warden: &dyn Warden, wanted: Wanted) -> Result<(Block, DeviceAddr)> {
        warden.place(&self.scene(), wanted).map(|(block, addr)| (block.0, addr))
    }

    /// Frees a block from [`Self::take_block`] whose last command is done.
    #[inline(always)]
    pub(crate) fn give_block(&self, block: Block, caches: &mut Caches, heap: &mut Heap) {
        match self.config.warden {
            None => self.pool.free(block, caches, heap),
            Some(warden) => self.give_guarded(warden, block),
        }
    }

    #[cold]
    fn give_guarded(&self, warden: &dyn Warden, block: Block) {
        warden.retire(&self.scene(), Reserved(block));
    }
}
