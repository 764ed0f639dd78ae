//! The checker: finds mistakes in a program's mappings and kernels.
//!
//! It keeps a [`record`] of each block of device memory. With no help from the compiler, it works in
//! three ways:
//!
//! - It [`place`]s each block between margins, fills it with poison, and holds it back once freed.
//! - It keeps a [`shadow`] of the host's bytes, and so sees what the host changes.
//! - Around a [`launch`], it closes the pages that a kernel could misuse, and [`traps`] each access.
//!
//! Closing a page costs microseconds. So that is for *thorough* runs: the first few of each line or
//! kernel, and a sample of the rest. Margins and shadows are checked every time.
//!
//! Code that `davit cc --check` has instrumented reports each access instead, to [`kernel`] or [`host`].

mod access;
mod copies;
mod findings;
mod heap;
pub(crate) mod host;
mod index;
mod kernel;
mod launch;
mod leaks;
mod memory;
mod mistakes;
mod place;
mod record;
mod sections;
mod shadow;
mod traps;
mod verdict;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, LazyLock, Mutex};

use davit_backends::lock;
use davit_common::instrumentation::symbol;
use davit_engine::backend::Command;
use davit_engine::interface::{Mapping, Operation};
use davit_engine::tool::{Change, EventContext, Interval, MappedItem, Site, Tool, Work, waits};
use davit_engine::{Device, HostAddr, HostRange, MapFlags, Storage};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol};
pub(crate) use traps::answer_signal;

pub(crate) use self::findings::FOLDER;
use self::findings::{Counter, Findings};
pub use self::kernel::note_host_accessible;
pub(crate) use self::launch::monitor;
use self::mistakes::Mistake;
use self::record::Record;
use crate::report::Gate;
use crate::{Ending, Memo, names, sites};

/// The thorough runs that a kernel starts with, and that any other line does.
const FIRST_LAUNCHES: u32 = 16;
const FIRST_CALLS: u32 = 2048;
/// After those, one in this many is thorough. A prime, so that it keeps step with no loop.
const SAMPLE: u32 = 4093;

#[derive(Default)]
pub struct Check {
    pub findings: Findings,
    records: index::Index,
    /// Those that a kernel can reach without being passed them, by their first byte.
    exposed: Mutex<BTreeMap<usize, Arc<Record>>>,
    quarantine: place::Quarantine,
    /// A bit for each device that has been used.
    started: AtomicU64,
    /// Whether any image that has been loaded is instrumented.
    has_instrumented_kernels: AtomicBool,
}

impl std::fmt::Debug for Check {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Check")
    }
}

/// Which run of its line or kernel something is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Care {
    Light,
    Thorough,
    First,
}

thread_local! {
    /// The construct that the thread is in.
    static CONSTRUCT: Cell<Option<(Operation, Care)>> = const { Cell::new(None) };
    /// Tells that from the thread's other constructs, and nearly always from other threads'.
    static SERIAL: Cell<u64> = const { Cell::new(0) };
    /// Whether the image that it is loading has any, besides the C runtime's own.
    static HAS_CONSTRUCTORS: Cell<bool> = const { Cell::new(false) };
}

impl Care {
    /// Counts a run of what `key` stands for.
    fn take(key: usize, first_runs: u32) -> Self {
        static RUNS: Memo<AtomicU32> = Memo::new();
        thread_local!(static TICKS: Cell<u32> = const { Cell::new(1) });
        let runs = RUNS.get(key, AtomicU32::default);
        match runs.fetch_update(Relaxed, Relaxed, |count| (count < first_runs).then_some(count + 1))
        {
            Ok(0) => Self::First,
            Ok(_) => Self::Thorough,
            Err(_) if TICKS.replace((TICKS.get() + 1) % SAMPLE) == 0 => Self::Thorough,
            Err(_) => Self::Light,
        }
    }

    fn of_call(site: &Site) -> Self {
        Self::take(std::ptr::from_ref(site).addr(), FIRST_CALLS)
    }

    fn of_construct() -> Option<Self> {
        CONSTRUCT.get().map(|(_, care)| care)
    }
}

/// Starts to follow the host's memory, before the program has allocated any.
pub fn prepare() {
    kernel::note_main_stack();
    heap::intercept();
}

/// Whether the calling thread is running a kernel, or an image's constructors.
pub fn is_in_device_code() -> bool {
    launch::is_current() || davit_backends::cpu::is_in_device_code()
}

impl Check {
    pub fn get() -> &'static Self {
        static CHECK: LazyLock<Check> = LazyLock::new(Check::default);
        &CHECK
    }

    /// Whether the program is instrumented, so that nothing is to be left to chance.
    fn is_exact(&self) -> bool {
        host::is_instrumented() || self.has_instrumented_kernels.load(Relaxed)
    }

    /// The program is freeing a block of the host's heap.
    fn host_freed(range: Range<usize>) {
        let Some(check) = crate::running().and_then(|it| it.check).filter(|_| !range.is_empty())
        else {
            return;
        };
        host::forget(range.clone());
        check.each_record_over(range, None, |record| {
            if !record.is_freed.swap(true, Relaxed) {
                lock(&record.state).freed = Some(sites::caller());
            }
        });
    }

    /// The record of an entry that has a device copy of its own.
    fn record_of(&self, mapping: &Mapping) -> Option<Arc<Record>> {
        let record = self.records.get(mapping.device.0)?;
        (record.mapping.get()?.0.range == mapping.range).then_some(record)
    }

    /// Shows `visit` the record of each entry that overlaps these host bytes, on any device but `except`.
    fn each_record_over(
        &self,
        host: Range<usize>,
        except: Option<usize>,
        mut visit: impl FnMut(&Record),
    ) {
        let (Some(running), started) = (crate::running(), self.started.load(Relaxed)) else {
            return;
        };
        let is_due = |number: usize| started >> (number % 64) & 1 != 0 && Some(number) != except;
        for device in running.devices.iter().filter(|it| is_due(it.number())) {
            let first_from = |at: usize| {
                let len = host.end.checked_sub(at).filter(|&len| len > 0)?;
                device.mapping_in(HostRange::new(HostAddr(at), len)?)
            };
            let all = std::iter::successors(first_from(host.start), |last| {
                first_from(last.range.end().0)
            });
            all.filter_map(|mapping| self.record_of(&mapping)).for_each(|record| visit(&record));
        }
    }

    fn expose(&self, record: &Arc<Record>) {
        // One that is only this thread's could end unseen.
        let is_shared = || self.records.shared.get(record.block.start).is_some();
        if !record.is_exposed.swap(true, Relaxed) && is_shared() {
            lock(&self.exposed).insert(record.bytes.start, Arc::clone(record));
        }
    }

    fn hit(&self, context: &EventContext<'_>, operation: &Operation, found: &MappedItem) {
        let (is_region, flags) = (matches!(operation, Operation::Launch(..)), found.item.flags);
        // The host has no time to change what one region maps and unmaps.
        if found.is_new && is_region {
            return;
        }
        let Some(record) = self.record_of(&found.mapping) else { return };
        if found.is_new {
            record.start_shadow();
        }
        let (site, name) =
            (context.origin.site, names::variable(found.item.label, found.item.range));
        let mut state = lock(&record.state);
        let is_exit = matches!(operation, Operation::Exit);
        if let Some(freed) = state.freed.take() {
            let mistake = match is_exit && !flags.contains(MapFlags::FROM) {
                true => Mistake::FreedBeforeUnmap { freed },
                false => Mistake::FreedAndUsed { freed, name },
            };
            record.is_freed.store(true, Relaxed);
            self.add(mistake, &record, site);
        }
        match operation {
            Operation::Enter => state.references.take(site, SERIAL.get()),
            Operation::Exit => state.references.release(site, SERIAL.get()),
            _ => {}
        }
        if matches!(operation, Operation::Update) || flags.contains(MapFlags::IMPLICIT) {
            return;
        }
        if flags & (MapFlags::TO | MapFlags::ALWAYS) == MapFlags::TO && !found.is_new && !is_exit {
            state.idle_map = Some((site, name));
        }
        if flags.contains(MapFlags::FROM) && found.storage == Storage::Pooled {
            state.owe(site, operation, flags);
        }
    }

    fn end_of(&self, context: &EventContext<'_>, record: &Arc<Record>) {
        record.end_watches(context.device, context.origin.site);
        record.ended.get_or_init(|| context.origin.site);
        if record.is_exposed.load(Relaxed) {
            lock(&self.exposed).remove(&record.bytes.start);
        }
    }

    /// Reports what is still there, and concludes. Returns the status if the process is to fail.
    pub fn finish(&self, devices: &[Arc<Device>], gate: &Gate, ending: Ending) -> Option<u8> {
        let (_inside, mut records) = (traps::Inside::enter(), self.records.shared.values());
        records.retain(|_| ending == Ending::Exit);
        for record in &records {
            let Some(_held) = record.hold() else { continue };
            let device = &devices[record.device];
            self.check_margins(device, record, Site::unknown(), true);
            self.check_debt(device, record, None);
            let freed = lock(&record.state).freed;
            freed.inspect(|site| self.add(Mistake::FreedAndLeft, record, site));
        }
        self.note_leaks(&records);
        self.findings.conclude(gate)
    }
}

impl Tool for &'static Check {
    fn begin(&self, context: &EventContext<'_>, work: &Work<'_>) {
        match *work {
            Work::Construct(operation, items) => {
                let care = match operation {
                    Operation::Launch(kernel, _) => Care::take(kernel.0, FIRST_LAUNCHES),
                    Operation::Enter => Care::of_call(context.origin.site),
                    _ => Care::Light,
                };
                CONSTRUCT.set(Some((*operation, care)));
                SERIAL.with(|it| it.set(it.get().max(std::ptr::from_ref(it).addr() as u64) + 1));
                self.check_items(context, operation, items);
            }
            Work::Command(&Command::Launch { kernel, .. }, values, uses) => {
                self.before_launch(context, kernel, values, uses);
            }
            Work::Command(command, _, uses) => {
                self.before_copy(context, command, names::subject(context.device, command, uses))
            }
            _ => {}
        }
    }

    fn end(&self, context: &EventContext<'_>, work: &Work<'_>, _: Interval) {
        match *work {
            Work::Construct(..) => {
                CONSTRUCT.set(None);
                self.records.disown();
            }
            Work::Command(Command::Launch { .. }, ..) => self.after_launch(context),
            Work::Command(command, _, uses) => {
                self.after_copy(context, command, names::subject(context.device, command, uses))
            }
            _ => {}
        }
        // A plain call may have waited for its device's queues, or found them idle.
        if matches!(work, Work::Command(..))
            && context.origin.submission.is_none()
            && CONSTRUCT.get().is_none()
        {
            waits::note_wait();
        }
    }

    fn note(&self, context: &EventContext<'_>, change: &Change<'_>) {
        let _inside = traps::Inside::enter();
        match *change {
            Change::Start => {
                self.started.fetch_or(1 << (context.device.number() % 64), Relaxed);
                heap::intercept();
            }
            Change::Load(_, _, image) => {
                let file = ElfFile64::<object::LittleEndian>::parse(image).ok();
                let list = file.as_ref().and_then(|file| file.section_by_name(".init_array"));
                let reports = file.as_ref().is_some_and(|it| {
                    it.dynamic_symbols().any(|it| it.name() == Ok(symbol::EVENT))
                });
                self.has_instrumented_kernels.fetch_or(reports, Relaxed);
                HAS_CONSTRUCTORS.set(list.is_some_and(|list| list.size() > 8));
                heap::intercept();
            }
            Change::Map(mapping, _) => {
                self.findings.count(Counter::Mappings);
                let named = || (*mapping, names::variable(mapping.label, mapping.range));
                if matches!(change, Change::Map(_, Storage::Pooled))
                    && let Some(it) = self.records.get(mapping.device.0)
                {
                    // A launch's private buffer has no entry, and no results for the host.
                    if host::is_instrumented()
                        && context
                            .device
                            .mapping_in(mapping.range)
                            .is_none_or(|it| it.device != mapping.device)
                    {
                        lock(&it.state).is_doubtful = true;
                    }
                    _ = it.mapping.get_or_init(named);
                }
            }
            Change::Global(mapping, symbol) => {
                let record = Arc::new(Record::of_global(context, mapping, symbol));
                if self.records.insert(&record, false) {
                    record.start_shadow_from_image(context.device, HAS_CONSTRUCTORS.get());
                    self.expose(&record);
                }
            }
            Change::Unmap(mapping, storage) => {
                let Some(record) = self.record_of(mapping) else { return };
                self.check_debt(context.device, &record, Some(context.origin.site));
                self.end_of(context, &record);
                if storage == Storage::Global {
                    record.die();
                    traps::forget(&record);
                    self.records.remove(&record);
                }
            }
            Change::Allocate(addr, ..) => {
                self.findings.count(Counter::Allocations);
                host::is_instrumented()
                    .then(|| self.records.get(addr.0).inspect(Record::watch_device_addresses));
            }
            Change::Free(addr) => {
                waits::note_wait();
                _ = self.records.get(addr.0).inspect(|it| self.end_of(context, it))
            }
            Change::Hit(operation, found) => self.hit(context, operation, found),
            Change::Expose(mapping) => {
                _ = self
                    .records
                    .get(mapping.device.0)
                    .inspect(|it| self.expose(it))
                    .inspect(Record::watch_device_addresses)
            }
            Change::Attach(place, pointee) => {
                let holder = self.records.get(place.0);
                holder
                    .as_ref()
                    .inspect(|it| _ = lock(&it.state).pointees.insert(place.0, pointee.device.0));
                if holder.is_none_or(|holder| holder.is_global())
                    && let Some(it) = self.records.get(pointee.device.0)
                {
                    self.expose(&it);
                }
            }
            _ => {}
        }
    }
}
