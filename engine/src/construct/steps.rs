//! What a construct does to one entry, whether it is planned or not: create, copy and end it.

use super::describe::{Item, MapFlags, Section};
use crate::addr::{DeviceAddr, HostAddr, HostRange};
use crate::backend::MemoryKind;
use crate::command::{Command, Route, Transfer};
use crate::device::{Device, Outbox};
use crate::error::{Error, Result};
use crate::mapping::{Heap, Mapping, Phase, Storage, User};
use crate::pool::{Block, Caches, MAX_ALIGN};
use crate::strided;
use crate::tool::{Change, Wanted};

/// How a device copy of `item` sits in its block: the block's alignment, and the padding in
/// front. The copy keeps the alignment of its first byte. It also keeps that of its base, as
/// far as an object small enough to fit in it could need: `s.b` in `map(s.a, s.b)` may be
/// more aligned than `s.a`.
#[inline(always)]
fn placement(item: &Item) -> (usize, usize) {
    let align_of = |addr: usize| 1 << (addr | MAX_ALIGN).trailing_zeros();
    let begin = item.range.begin().0;
    match item.flags.alignment() {
        1 => {}
        asked if asked <= align_of(begin) => return (MAX_ALIGN, begin % MAX_ALIGN),
        asked => return (asked, 0),
    }
    let largest_object = 1 << item.range.len().max(1).ilog2();
    let align: usize =
        usize::max(align_of(begin), usize::min(align_of(item.base.0), largest_object));
    (align, begin & (align - 1))
}

/// The copy of some of a mapping's bytes.
#[inline(always)]
pub(super) fn transfer(mapping: &Mapping, range: HostRange, route: Route) -> Transfer {
    let (host, device) = (range.begin().0, mapping.translate(range.begin()).0);
    let (to, from) = if route == Route::ToDevice { (device, host) } else { (host, device) };
    Transfer { route, to, from, len: range.len() }
}

impl Device {
    /// A block for a device copy of `item`, and where in it the copy starts.
    #[inline(always)]
    pub(super) fn allocate_copy(
        &self,
        item: &Item,
        caches: &mut Caches,
        heap: &mut Heap,
    ) -> Result<(Block, DeviceAddr)> {
        if item.range.begin() == HostAddr(0) && item.flags.intersects(MapFlags::TO | MapFlags::FROM)
        {
            let item = self.subject(item.range, item.label);
            return Err(
                Error::invalid(format!("cannot map {item}: its pointer is null")).on(self.number())
            );
        }
        let (align, padding) = placement(item);
        let wanted = Wanted { kind: MemoryKind::Device, len: item.range.len(), align, padding };
        let (block, addr) = self.take_block(wanted, caches, heap).map_err(|error| {
            error.wanted_for(self.subject(item.range, item.label)).on(self.number())
        })?;
        block.forget_loan();
        Ok((block, addr))
    }

    /// Makes an entry for `item`, for the caller to fill. `None` if another overlaps it. The
    /// caller is not pinned.
    #[inline(always)]
    pub(super) fn create(
        &self,
        item: &Item,
        caches: &mut Caches,
        heap: &mut Heap,
    ) -> Result<Option<User>> {
        let Item { range, base, label, .. } = *item;
        let (mut storage, mut device, mut slab) =
            (Storage::InPlace, DeviceAddr(range.begin().0), None);
        heap.relieve();
        if !self.maps_in_place() || item.flags.contains(MapFlags::CLOSE) {
            let (block, addr) = self.allocate_copy(item, caches, heap)?;
            (storage, device, slab) = (Storage::Pooled, addr, Some(block.slab()));
        } else {
            crate::host_heap::check()?;
        }
        let mapping = Mapping { range, base, device, label, slab };
        let user = self.mappings.insert(
            mapping,
            (storage, Phase::Filling, item.counts()),
            &heap.pin(),
            heap,
        );
        if user.is_none() {
            // SAFETY: the mapping was never linked, so its block is still ours.
            unsafe { self.free_copy(&mapping, caches, heap) };
        }
        Ok(user)
    }

    /// Unlinks an entry that the back end has been told of, and stops using it.
    ///
    /// # Safety
    /// The entry is this device's, it is the caller's to end, and the caller's commands are done.
    #[inline(always)]
    pub(super) unsafe fn end(&self, user: User, caches: &mut Caches, heap: &mut Heap) {
        // SAFETY: the caller's contract.
        unsafe {
            self.mappings.unlink(&user, heap);
            self.note_entry(|| Change::Unmap(&user, user.state().storage()));
            self.backend.host_unmapped(user.range);
            self.leave(user, caches, heap);
        }
        heap.relieve();
    }

    /// Emits the copy of a range, or of as much of it as the entry covers, around any attached
    /// pointers. Unless `IS_WATCHED`, the caller has just seen that there are no tools.
    ///
    /// # Safety
    /// The host bytes are valid for it, and the caller uses the entry until after the flush.
    #[inline(always)]
    pub(super) unsafe fn copy_item<const IS_WATCHED: bool>(
        &self,
        entry: &User,
        range: HostRange,
        section: Option<&Section>,
        route: Route,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let range = range.intersection(entry.range);
        if range.is_empty() || entry.state().storage() == Storage::InPlace {
            return Ok(());
        }
        let whole = transfer(entry, range, route);
        // SAFETY: the caller's contract.
        unsafe {
            if !IS_WATCHED && section.is_none() && entry.attachments().is_empty() {
                return self.emit_unwatched(outbox, Command::Copy(whole));
            }
            self.copy_pieces(entry, whole, section, outbox)
        }
    }

    /// # Safety
    /// As for [`Self::copy_item`].
    #[inline(never)]
    unsafe fn copy_pieces(
        &self,
        entry: &User,
        whole: Transfer,
        section: Option<&Section>,
        outbox: &mut Outbox,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        let mut emit = |command| unsafe { self.emit(outbox, command) };
        let (first, axes) = section.map_or((whole, &[][..]), |section| {
            (Transfer { len: section.run, ..whole }, &section.axes)
        });
        if entry.attachments().is_empty() {
            return strided::commands(first, axes, emit);
        }
        let start = transfer(entry, entry.range, whole.route);
        strided::for_each_run(first, axes, &mut |run| {
            let offset = run.to - start.to;
            entry.attachments().around(offset..offset + run.len).try_for_each(|part| {
                let (to, from) = (start.to + part.start, start.from + part.start);
                emit(Command::Copy(Transfer { to, from, len: part.len(), ..whole }))
            })
        })
    }
}
