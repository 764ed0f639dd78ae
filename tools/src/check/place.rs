//! Where the program's bytes go in a block, and what becomes of the block afterwards.
//!
//! Every block has poisoned margins. A *fenced* one also has pages of its own between closed ones,
//! ends as near the last as its alignment allows, and stays closed for a while after it is freed.
//! Instrumented kernels need no closed pages, so for them any block is held back.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use davit_backends::lock;
use davit_engine::interface::{Item, Operation};
use davit_engine::tool::{AllocatorHook, BlockRequest, EventContext, Reserved, Site};
use davit_engine::{Device, DeviceAddr, HostAddr, HostRange, MemoryKind, Result};
use rustc_hash::FxHashMap;

use super::memory::{PAGE, is_poison, set_open};
use super::mistakes::Mistake;
use super::record::Record;
use super::{CONSTRUCT, Care, Check, traps};
use crate::{names, signals};

const MARGIN: usize = 64;
/// The most that is closed behind a block.
const FENCE: usize = 16 * PAGE;
/// A block of this size is fenced in any run, since filling it costs more.
const LARGE: usize = 256 << 10;
/// Each splits the process's mappings, of which it may have 65,530.
const MOST_FENCED: usize = 4096;
/// What one device holds back, besides its latest block.
const HELD_BLOCKS: usize = 512;
const HELD_BYTES: usize = 256 << 20;

/// Blocks, the oldest first, and their size.
type Held = (VecDeque<(Arc<Record>, Reserved)>, usize);

#[derive(Default)]
pub(super) struct Quarantine {
    /// By device.
    held: Mutex<FxHashMap<usize, Held>>,
    fenced: AtomicUsize,
}

impl Check {
    /// Reports a write to a record's margins, and mends them. The part next to its bytes will do
    /// unless `wholly`.
    pub(super) fn check_margins(
        &self,
        device: &Device,
        record: &Record,
        site: &'static Site,
        wholly: bool,
    ) {
        let Record { bytes, margins, .. } = record;
        let reach = if wholly { PAGE * 2 } else { MARGIN };
        let front = margins.start.max(bytes.start.saturating_sub(reach))..bytes.start;
        for margin in [front, bytes.end..margins.end.min(bytes.end + reach)] {
            let Some(found) = record.read(device, margin.clone()) else { return };
            if is_poison(margin.start, &found) {
                continue;
            }
            let mut addrs = margin.clone().zip(found.chunks(1));
            let addr =
                addrs.find(|&(addr, byte)| !is_poison(addr, byte)).map_or(margin.start, |it| it.0);
            if !record.is_overrun.load(Relaxed) {
                self.add(Mistake::Outside { addr, is_write: true, by: "a kernel" }, record, site);
            }
            record.poison(device, margin);
        }
        if record.is_overrun.load(Relaxed) {
            record.poison_margins(device);
            record.is_overrun.store(false, Relaxed);
        }
    }

    /// Gives blocks back until no more than this is held.
    fn release(&self, device: &Device, blocks: usize, bytes: usize) {
        let mut all = lock(&self.quarantine.held);
        let (queue, held) = all.entry(device.number()).or_default();
        while queue.len() > blocks || (*held > bytes && queue.len() > 1) {
            let Some((record, block)) = queue.pop_front() else { break };
            *held -= record.block.len();
            // SAFETY: the block is ours, and is open again before anything else gets it.
            unsafe {
                if record.is_fenced() {
                    set_open(record.block.clone(), true);
                    self.quarantine.fenced.fetch_sub(1, Relaxed);
                }
                self.records.remove(&record);
                device.unreserve(block);
            }
        }
    }
}

// SAFETY: the offsets below keep the alignment, and leave room. A stand-in is a block that the
// program has unmapped.
unsafe impl AllocatorHook for Check {
    fn place(
        &self,
        context: &EventContext<'_>,
        wanted: BlockRequest,
    ) -> Result<(Reserved, DeviceAddr)> {
        let (device, BlockRequest { kind, align, padding, .. }) = (context.device, wanted);
        let len = wanted.len.min(isize::MAX as usize);
        let care = || Care::of_construct().unwrap_or_else(|| Care::of_call(context.origin.site));
        let is_fenced = device.properties().shares_host_memory
            && (len >= LARGE || care() > Care::Light)
            && self.quarantine.fenced.load(Relaxed) < MOST_FENCED;
        // Offsets in the block: of the first margin, the bytes, the end of the last, and its own end.
        let [open, start, close, end] = if is_fenced {
            let room = (len + padding).max(1).next_multiple_of(PAGE);
            let start = (room - len - padding) / align * align + padding;
            [PAGE, PAGE + start, PAGE + room, PAGE + room + room.min(FENCE)]
        } else {
            let start = MARGIN.next_multiple_of(align) + padding;
            [start - MARGIN, start, start + len + MARGIN, start + len + MARGIN]
        };
        let reserve = || device.reserve(kind, end, if is_fenced { PAGE } else { align });
        let block = reserve().or_else(|_| {
            self.release(device, 0, 0);
            // The error should have the program's own size in it.
            reserve().map_err(|error| match error.cause() {
                davit_engine::Cause::OutOfMemory { .. } => {
                    davit_engine::Cause::OutOfMemory { kind, bytes: wanted.len, item: None }.into()
                }
                _ => error,
            })
        })?;

        let base = block.addr().0;
        let plain = Record::new(context, base + start..base + start + len);
        // The host may hand memory that it shares to a system call, which cannot trap.
        let is_private = kind == MemoryKind::Device && plain.is_direct;
        let record = Arc::new(Record {
            kind,
            margins: base + open..base + close,
            block: base..base + end,
            has_pages: is_fenced && is_private,
            may_be_unfilled: is_private.into(),
            ..plain
        });
        if is_private {
            record.poison(device, record.margins.clone());
        } else {
            record.poison_margins(device);
        }
        let is_in_region = matches!(CONSTRUCT.get(), Some((Operation::Launch(..), _)));
        self.records.insert(&record, is_in_region && !is_fenced && len < LARGE && !self.is_exact());
        if is_fenced {
            self.quarantine.fenced.fetch_add(1, Relaxed);
            signals::catch_traps();
            // SAFETY: they are pages of the block, which has a record.
            unsafe {
                set_open(base..record.margins.start, false);
                set_open(record.margins.end..base + end, false);
            }
        }
        Ok((block, DeviceAddr(record.bytes.start)))
    }

    fn retire(&self, context: &EventContext<'_>, block: Reserved) {
        let (device, _inside) = (context.device, traps::Inside::enter());
        let Some(record) = self.records.get(block.addr().0) else {
            // SAFETY: its last command is done.
            return unsafe { device.unreserve(block) };
        };
        record.die();
        self.check_margins(device, &record, Site::unknown(), true);
        record.cells.clear();
        let is_held_back = record.is_fenced() || self.is_exact() && record.is_direct;
        if !is_held_back {
            self.records.remove(&record);
            // SAFETY: its last command is done.
            return unsafe { device.unreserve(block) };
        }
        record.ended.get_or_init(|| context.origin.site);
        traps::forget(&record);
        record.is_closed.store(true, Relaxed);
        if record.is_fenced() {
            // SAFETY: they are the block's pages, and it keeps its record.
            unsafe { set_open(record.margins.clone(), false) };
        }
        let mut all = lock(&self.quarantine.held);
        let (queue, held) = all.entry(device.number()).or_default();
        *held += record.block.len();
        queue.push_back((record, block));
        drop(all);
        self.release(device, HELD_BLOCKS, HELD_BYTES);
    }

    /// On a CPU the host's address would work, and hide the mistake. The old copy's traps.
    fn substitute(
        &self,
        context: &EventContext<'_>,
        item: &Item,
        base: HostAddr,
    ) -> Option<DeviceAddr> {
        let (device, byte) = (context.device, HostRange::new(item.range.begin(), 1)?);
        if Care::of_construct() == Some(Care::Light) && !self.is_exact()
            || base == HostAddr(0)
            || device.maps_in_place()
            || device.pinned_in(byte).is_some()
            || self.records.get(byte.begin().0).is_some()
        {
            return None;
        }
        let all = lock(&self.quarantine.held);
        let held = all.get(&device.number()).into_iter().flat_map(|(queue, _)| queue.iter().rev());
        let old = held
            .filter_map(|(record, _)| Some((record, record.mapping.get()?.0)))
            .find(|(_, it)| it.range.contains(byte) || it.base == base);
        let old = old.filter(|(record, _)| !record.is_freed.load(Relaxed));
        if old.is_none() && device.properties().shares_host_memory && !self.is_exact() {
            self.add_unmapped(names::spelling(item.label), context.origin.site);
        }
        old.map(|(_, mapping)| mapping.translate(base))
    }
}
