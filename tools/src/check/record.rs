//! What the checker knows about one block of device memory, or one global.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, OnceLock, RwLock, RwLockReadGuard};

use davit_engine::interface::{Mapping, Operation};
use davit_engine::tool::{EventContext, Site};
use davit_engine::{KernelId, MapFlags, MemoryKind};

use super::leaks::References;
use super::shadow::Shadow;
use super::{host, kernel};

/// Ranges are of device addresses. A trap's handler uses everything but the state.
pub struct Record {
    pub device: usize,
    /// The program's bytes.
    pub bytes: Range<usize>,
    /// Those, with the poisoned margins around them.
    pub margins: Range<usize>,
    /// Those, with any closed pages around them.
    pub block: Range<usize>,
    pub kind: MemoryKind,
    /// The host can use its addresses.
    pub is_direct: bool,
    /// Its pages can be closed: the host has no data of its own in them.
    pub has_pages: bool,
    /// The line that mapped or allocated it.
    pub site: &'static Site,
    /// Its entry, unless the program allocated it, and that one's name.
    pub mapping: OnceLock<(Mapping, &'static str)>,
    pub shadow: OnceLock<Shadow>,
    /// The line that unmapped or freed it.
    pub ended: OnceLock<&'static Site>,
    /// Some of it may still be poison.
    pub may_be_unfilled: AtomicBool,
    /// Kernels or libraries may use it without our knowing.
    pub is_exposed: AtomicBool,
    /// Its host memory has been freed, so its shadow means nothing.
    pub is_freed: AtomicBool,
    /// A trap has reported the write that has damaged its margins.
    pub is_overrun: AtomicBool,
    /// It is a global that a constructor may have given another value than the host's.
    pub is_constructed: AtomicBool,
    /// The launches that have closed pages of it.
    pub watches: AtomicU32,
    /// Its block may be another's now.
    pub is_removed: AtomicBool,
    /// Whether its memory is still the program's. A launch may look at what it has no claim on.
    pub is_alive: RwLock<bool>,
    /// Its block is being held back. If it is fenced, all its pages are closed.
    pub is_closed: AtomicBool,
    /// What instrumented kernels have done to it.
    pub cells: kernel::Slot,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// For each attached pointer in it, the address of the entry that it leads to, or zero.
    pub pointees: BTreeMap<usize, usize>,
    /// Where its host memory was freed, until that is reported.
    pub freed: Option<&'static Site>,
    pub references: References,
    /// The last `map(to:)` that found it mapped since it was sent, and that item's name.
    pub idle_map: Option<(&'static Site, &'static str)>,
    pub debt: Option<Debt>,
    pub is_sent: bool,
    /// Another device has copied back to its host bytes, since all of them were last copied.
    pub has_rival: bool,
    /// It may differ from its shadow in bytes that no kernel has written.
    pub has_diverged: bool,
    /// If so, and it has a debt, the hash of its bytes before the last launch.
    pub baseline: Option<u64>,
    /// The kernels that it has been given since its last copy.
    pub kernels: Kernels,
    /// A kernel may have written to it since all of it was copied. Only kept for an instrumented host.
    pub may_be_newer: bool,
    /// That may not be the reason where it differs from its shadow.
    pub is_doubtful: bool,
    /// Those on its host's bytes, and on its own.
    pub watch: Option<host::Key>,
    pub address_watch: Option<host::Key>,
}

/// A `from` that has not copied anything back yet.
#[derive(Clone, Copy)]
pub struct Debt {
    pub site: &'static Site,
    pub is_tofrom: bool,
    /// The kernels that it outlasts. One more means that the results were for the device.
    pub launches: Option<u8>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kernels {
    #[default]
    None,
    One(KernelId),
    Several,
}

impl State {
    pub fn owe(&mut self, site: &'static Site, operation: &Operation, flags: MapFlags) {
        let launches = match operation {
            Operation::Enter => None,
            Operation::Launch(..) => Some(1),
            _ => Some(0),
        };
        self.debt = Some(Debt { site, is_tofrom: flags.contains(MapFlags::TO), launches });
    }

    /// Whether the word at this address has a part of an attached pointer.
    pub fn is_pointer(&self, addr: usize) -> bool {
        self.pointees.range(addr.saturating_sub(7)..addr / 8 * 8 + 8).next().is_some()
    }

    pub fn give_to(&mut self, kernel: KernelId) {
        let is_only = matches!(self.kernels, Kernels::None) || self.kernels == Kernels::One(kernel);
        self.kernels = if is_only { Kernels::One(kernel) } else { Kernels::Several };
        self.debt = self.debt.filter(|debt| debt.launches != Some(0));
        self.debt.iter_mut().filter_map(|debt| debt.launches.as_mut()).for_each(|left| *left -= 1);
    }
}

impl Record {
    /// One with no margins.
    pub fn new(context: &EventContext<'_>, bytes: Range<usize>) -> Self {
        let (mapping, shadow, ended, may_be_unfilled, is_exposed, is_freed, is_overrun, cells) =
            Default::default();
        let is_direct = context.device.properties().shares_host_memory;
        Self {
            device: context.device.number(),
            margins: bytes.clone(),
            block: bytes.clone(),
            bytes,
            kind: MemoryKind::Device,
            is_direct,
            has_pages: false,
            site: context.origin.site,
            mapping,
            shadow,
            ended,
            may_be_unfilled,
            is_exposed,
            is_freed,
            is_overrun,
            is_constructed: false.into(),
            watches: 0.into(),
            is_closed: false.into(),
            is_alive: true.into(),
            is_removed: false.into(),
            cells,
            // Only direct memory starts as poison.
            state: State { is_doubtful: !is_direct, ..State::default() }.into(),
        }
    }

    pub fn of_global(context: &EventContext<'_>, mapping: &Mapping, symbol: &str) -> Self {
        let record = Self::new(context, mapping.device.0..mapping.device.0 + mapping.range.len());
        // gcc's tables have no names.
        let name = if symbol.starts_with('@') {
            crate::names::symbol_at(mapping.range)
        } else {
            davit_common::demangle(symbol).leak()
        };
        Self { has_pages: record.is_direct, mapping: (*mapping, name).into(), ..record }
    }

    /// Keeps its memory, and the host's, from going. `None` if that has begun.
    pub fn hold(&self) -> Option<RwLockReadGuard<'_, bool>> {
        self.is_alive.try_read().ok().filter(|is_alive| **is_alive && self.ended.get().is_none())
    }

    /// Waits until nothing holds it, and lets nothing do so again.
    pub fn die(&self) {
        let _ = self.is_alive.write().map(|mut is_alive| *is_alive = false);
    }

    pub fn is_global(&self) -> bool {
        self.margins == self.bytes && self.block == self.bytes
    }

    /// Whether its margins lie between closed pages.
    pub fn is_fenced(&self) -> bool {
        self.margins.end < self.block.end
    }

    pub fn name(&self) -> &'static str {
        self.mapping.get().map_or("", |(_, name)| name)
    }

    /// Whether only the device may use its addresses.
    pub fn is_private(&self) -> bool {
        self.kind == MemoryKind::Device && !self.is_global()
    }

    /// The line that has ended it, once no work that came before that can be using it.
    pub fn end_if_retired(&self) -> Option<&'static Site> {
        self.ended.get().copied().filter(|_| self.is_closed.load(Relaxed))
    }

    /// The part of `range` that is the program's.
    pub fn clip(&self, range: &Range<usize>) -> Range<usize> {
        let start = range.start.clamp(self.bytes.start, self.bytes.end);
        start..range.end.clamp(start, self.bytes.end)
    }
}
