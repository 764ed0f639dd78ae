//! Finding the memory that an address lies in, and its cells.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use davit_backends::lock;
use davit_common::instrumentation::flag;
use davit_engine::{HostAddr, HostRange};

use super::super::memory::{PAGE, fill_with_poison};
use super::super::mistakes::Mistake;
use super::super::record::Record;
use super::super::{Check, heap};
use super::cells::{Cells, Slot};
use super::sites::known;
use super::team::{Run, Team};

/// Memory that has no record.
pub struct Variable {
    pub range: Range<usize>,
    /// That of its declaration, or zero if it is the host's.
    pub site: u16,
    cells: Slot,
}

#[derive(Clone)]
pub enum Memory {
    Record(Arc<Record>),
    Variable(Arc<Variable>),
    /// A block's.
    Shared,
}

impl Memory {
    /// `sites` have used it.
    pub fn name(&self, sites: [u16; 2]) -> &'static str {
        match self {
            Self::Record(it) => it.name(),
            Self::Variable(it) => known(it.site).name,
            Self::Shared => sites.map(|it| known(it).name).into_iter().max().unwrap_or_default(),
        }
    }
}

/// Some memory that a team has used.
pub struct Region {
    pub memory: Memory,
    view: View,
    _cells: Arc<Cells>,
}

/// What an access needs of its region.
#[derive(Clone, Copy)]
pub struct View {
    pub start: usize,
    pub len: usize,
    pub shift: u32,
    /// Whether the host has changed any of it since it was sent.
    pub is_stale: bool,
    /// The flags for reading and writing, if the region has yet to be prepared for that.
    unprepared: u16,
    /// Those for writes and for reads. Null for memory that is not followed.
    pub cells: [*mut u64; 2],
    pub birth: u64,
    pub is_shared: bool,
    pub may_be_unset: bool,
    /// The last site that has been reported for that, or zero.
    pub unset_at: u16,
}

impl View {
    pub const EMPTY: Self = Self {
        start: 0,
        len: 0,
        shift: 0,
        is_stale: false,
        unprepared: 0,
        cells: [std::ptr::null_mut(); 2],
        birth: 0,
        is_shared: false,
        may_be_unset: false,
        unset_at: 0,
    };

    /// The cells of some granules, for their writes and for their reads.
    ///
    /// # Safety
    /// They are within it, and its region is kept meanwhile. See [`cells`](super::cells) for other cores.
    #[inline(always)]
    pub unsafe fn cells_at<'a>(&self, addr: usize, count: usize) -> (&'a mut [u64], &'a mut [u64]) {
        // SAFETY: as the caller says.
        let part = |first: *mut u64| unsafe {
            std::slice::from_raw_parts_mut(first.add((addr - self.start) >> self.shift), count)
        };
        (part(self.cells[0]), part(self.cells[1]))
    }

    /// Whether a run is within it, and each access has whole granules.
    #[inline(always)]
    pub fn suits(&self, run: &Run) -> bool {
        let offset = run.addr.wrapping_sub(self.start);
        offset < self.len
            && run.len() <= self.len - offset
            && (offset | run.size).trailing_zeros() >= self.shift
            && run.flags & self.unprepared == 0
    }
}

static MAIN_STACK: OnceLock<Range<usize>> = OnceLock::new();

/// Call it before the program has started any thread.
pub fn note_main_stack() {
    // SAFETY: the first call initialises the attributes if it succeeds, and the others only use them.
    MAIN_STACK.get_or_init(|| unsafe {
        let (mut attributes, mut start, mut len) = (std::mem::zeroed(), std::ptr::null_mut(), 0);
        if libc::gettid() == libc::getpid()
            && libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0
        {
            libc::pthread_attr_getstack(&attributes, &mut start, &mut len);
            libc::pthread_attr_destroy(&mut attributes);
        }
        // With no limit, it is said to reach down to the heap.
        start.addr() + len.saturating_sub(1 << 30)..start.addr() + len
    });
}

/// The main thread's stack, but for what is below `frame` in it. The kernel's own frames may be there.
pub fn stack_above(frame: usize) -> Range<usize> {
    let all = MAIN_STACK.get().cloned().unwrap_or_default();
    if all.contains(&frame) { frame..all.end } else { all }
}

impl Team {
    /// The region that has an address, among those that the team has used.
    pub fn region_at(&self, addr: usize) -> Option<&Region> {
        let (_, region) = self.regions.range(..=addr).next_back()?;
        (addr - region.view.start < region.view.len).then_some(region)
    }

    /// A view that suits the run. `None` if it is not all in one region. For a run of one access that is
    /// a mistake, which has been reported.
    #[cold]
    pub fn find_view(&mut self, run: &Run) -> Option<View> {
        let used = self.region_at(run.addr);
        if let Some(region) = used.filter(|it| it.view.suits(run)) {
            return Some(region.view);
        }
        let unprepared =
            used.map_or(flag::READS | flag::WRITES, |it| it.view.unprepared) & !run.flags;
        let Some(memory) = used.map(|it| it.memory.clone()).or_else(|| self.find_memory(run))
        else {
            if self.is_host_s(run.addr) {
                self.report_host_address(run);
            }
            let gap = self.gap_at(run.addr);
            return Some(View { start: gap.start, len: gap.len(), ..View::EMPTY });
        };
        let (range, slot) = match &memory {
            Memory::Record(it) => (it.bytes.clone(), &it.cells),
            Memory::Variable(it) => (it.range.clone(), &it.cells),
            Memory::Shared => (self.shared.clone(), &self.shared_cells),
        };
        let end = if let Memory::Record(it) = &memory { it.end_if_retired() } else { None };
        if run.addr < range.start || run.addr.saturating_add(run.len()) > range.end || end.is_some()
        {
            let (addr, is_write) = (
                if run.addr < range.start { run.addr } else { run.addr.max(range.end) },
                run.is_write(),
            );
            match (&memory, end) {
                _ if run.count > 1 => {}
                (Memory::Record(it), Some(end)) => {
                    self.report_in(it, Mistake::AfterEnd { end, by: "a kernel" }, run)
                }
                (Memory::Record(it), _) => {
                    it.is_overrun.fetch_or(is_write, Relaxed);
                    self.report_in(it, Mistake::Outside { addr, is_write, by: "a kernel" }, run);
                }
                (Memory::Variable(it), _) => {
                    self.report_overrun(run, it.site, (addr - range.start) as i64, range.len())
                }
                (Memory::Shared, _) => self.report_shared_overrun(run),
            }
            return None;
        }
        // A vector's alignment is mostly that of its elements, which other accesses use one by one.
        let element = if run.alignment >= 4 { run.alignment } else { 0 };
        let shift = ((run.addr - range.start) | run.size | element | 8).trailing_zeros();
        let cells = slot.get(range.len(), shift, &self.launch.time)?;
        cells.populate(run.is_write());
        let mut view = View {
            unprepared,
            start: range.start,
            len: range.len(),
            shift: cells.shift,
            cells: cells.arrays(),
            birth: cells.birth,
            ..View::EMPTY
        };
        match &memory {
            Memory::Record(record) => {
                view.is_stale = self.launch.stale.iter().any(|it| Arc::ptr_eq(it, record));
                view.may_be_unset = record.may_be_unfilled.load(Relaxed);
                run.is_write().then(|| record.note_kernel_write());
            }
            Memory::Variable(it) => view.may_be_unset = it.site > 0,
            Memory::Shared => (view.is_shared, view.may_be_unset) = (true, true),
        }
        if self.regions.insert(range.start, Region { memory, view, _cells: cells }).is_some() {
            self.drop_views_over(&range);
        }
        Some(view)
    }

    fn find_memory(&self, run: &Run) -> Option<Memory> {
        if self.shared.contains(&run.addr) || run.flags & flag::SHARED != 0 {
            return Some(Memory::Shared);
        }
        let record = || Check::get().records.get(run.addr).map(Memory::Record);
        let variable = || {
            let mut all = lock(&self.launch.variables);
            let found = all
                .range(..=run.addr)
                .next_back()
                .map(|it| it.1)
                .filter(|it| it.range.contains(&run.addr));
            found.cloned().or_else(|| {
                let range = self.launch.device.maps_in_place().then(|| host_block(run.addr))??;
                let variable = Variable { range, site: 0, cells: Slot::default() };
                Some(Arc::clone(
                    all.entry(variable.range.start).insert_entry(Arc::new(variable)).get(),
                ))
            })
        };
        record().or_else(|| variable().map(Memory::Variable))
    }

    /// Whether an address is sure to be of the host's own data, which a GPU could not reach.
    fn is_host_s(&self, addr: usize) -> bool {
        let device = self.launch.device;
        let is_pinned =
            || HostRange::new(HostAddr(addr), 1).is_some_and(|it| device.pinned_in(it).is_some());
        !device.maps_in_place()
            && (self.launch.host_stack.contains(&addr) || host_block(addr).is_some())
            && !is_pinned()
    }

    /// A variable that the team may share begins its life.
    ///
    /// # Safety
    /// The range is that variable, which has no value yet.
    pub unsafe fn declare(&mut self, range: Range<usize>, site: u16) {
        // SAFETY: the variable has no value yet.
        unsafe { fill_with_poison(range.clone()) };
        self.forget(range.clone());
        lock(&self.launch.variables)
            .insert(range.start, Arc::new(Variable { range, site, cells: Slot::default() }));
    }

    pub fn forget(&mut self, range: Range<usize>) {
        lock(&self.launch.variables).remove(&range.start);
        self.drop_views_over(&range);
        self.regions.remove(&range.start);
    }

    fn drop_views_over(&mut self, range: &Range<usize>) {
        self.views.retain(|it| it.start >= range.end || it.start + it.len <= range.start);
    }

    /// The part of an address's page around it that has no variable or global that is followed.
    fn gap_at(&self, addr: usize) -> Range<usize> {
        fn narrow<T>(
            gap: Range<usize>,
            addr: usize,
            all: &BTreeMap<usize, T>,
            end: impl Fn(&T) -> usize,
        ) -> Range<usize> {
            let (below, above) = (all.range(..addr).next_back(), all.range(addr..gap.end).next());
            below.map_or(0, |it| end(it.1)).max(gap.start)..above.map_or(gap.end, |it| *it.0)
        }
        let gap = narrow(
            addr / PAGE * PAGE..(addr + 1).next_multiple_of(PAGE),
            addr,
            &lock(&self.launch.variables),
            |it| it.range.end,
        );
        narrow(gap, addr, &lock(&Check::get().exposed), |it| it.bytes.end)
    }
}

/// The block of the host's heap, or the executable's variable, that has an address.
fn host_block(addr: usize) -> Option<Range<usize>> {
    heap::find(addr)
        .map(|it| it.0)
        .filter(|it| it.contains(&addr))
        .or_else(|| Some(crate::sites::variable_at(addr)?.0))
}
