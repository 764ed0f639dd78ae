//! Answering the page faults of closed pages.
//!
//! A page is closed for good around and after a block, or while a kernel runs, by a *watch*. After a
//! fault on a watched page, the page is opened for one instruction: the trap flag brings the thread
//! back to close it. Such a *step* takes some 20 µs, so each page, each launch and the process have
//! an allowance of them. A page that has used its own up is opened, and is no longer judged.
//!
//! Other threads could slip through a page that is open for a step. So the threads of a kernel take
//! turns: the first to fault waits a moment for the others, and keeps its turn until it goes quiet.
//!
//! The faults are those of code that holds none of our locks, so a handler may lock and allocate.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use davit_backends::lock;
use davit_engine::tool::{Site, now};
use libc::ucontext_t;
use rustc_hash::FxHashMap;

use super::Check;
use super::access::Access;
use super::memory::{PAGE, fail_probe, set_open, set_readable};
use super::mistakes::Mistake;
use super::record::Record;
use super::verdict::{History, judge};
use crate::report::Level;
use crate::sites::{self, Owner};

const TRAP_FLAG: i64 = 0x100;
/// `si_code` for a page that is there, and closed.
const CLOSED: i32 = 2;
/// The steps of a kernel's first launch or one with stale data, and those of any other.
const URGENT_STEPS: i64 = 16384;
const ROUTINE_STEPS: i64 = 32;
/// The process starts with this many steps, and earns one in so many nanoseconds.
const STEP_BUDGET: i64 = 32768;
const NANOS_PER_STEP: u64 = 100_000;
/// A page that is only being filled is opened after this many writes, and all are after this many pages.
const FILLS: u32 = 8;
const FILLED_PAGES: u32 = 32;
/// The most that one watch closes. Each run splits the process's mappings.
const PAGES: usize = 1 << 16;
const RUNS: usize = 512;
/// How long a thread waits for its team, and how long a quiet one keeps its turn.
const PAUSE: Duration = Duration::from_millis(2);

/// Why a page is watched, in rising order of interest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concern {
    Unfilled,
    Front,
    Rear,
    Stale,
}

/// What a kernel did to a page with stale bytes.
pub enum Outcome {
    Unwritten,
    WrittenElsewhere,
    Unknown,
}

pub struct Target {
    pub record: Arc<Record>,
    pub idle_map: Option<(&'static Site, &'static str)>,
    /// The last line that may have written to its margins, through a mask.
    suspect: Option<&'static Site>,
    /// What has been reported in this launch.
    reported: Vec<std::mem::Discriminant<Mistake>>,
}

impl Target {
    pub fn new(record: Arc<Record>, idle_map: Option<(&'static Site, &'static str)>) -> Self {
        Self { record, idle_map, suspect: None, reported: Vec::new() }
    }
}

struct Page {
    concern: Concern,
    steps: u32,
    is_open: bool,
    history: History,
}

pub struct Watch {
    number: u64,
    site: &'static Site,
    targets: Vec<Target>,
    pages: FxHashMap<usize, Page>,
    steps_left: i64,
    filled_pages: u32,
    /// The thread whose turn it is, and when it was last heard of.
    turn: Option<(usize, u64)>,
}

struct Watches {
    all: Vec<Watch>,
    /// Changes whenever one starts or stops.
    serial: u64,
    spent: i64,
}

static WATCHES: Mutex<Watches> = Mutex::new(Watches { all: Vec::new(), serial: 0, spent: 0 });

thread_local! {
    /// The pages that are open for this thread's next instruction, or zeros.
    static STEPPING: Cell<[usize; 4]> = const { Cell::new([0; 4]) };
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    /// The last fault that nothing explained, and the serial then.
    static LAST_STRAY: Cell<(usize, u64)> = const { Cell::new((0, 0)) };
}

/// While it lasts, the thread's accesses are Davit's own and not a kernel's.
pub struct Inside(bool);

impl Inside {
    pub fn enter() -> Self {
        Self(IS_INSIDE.replace(true))
    }

    pub fn set(is_inside: bool) {
        IS_INSIDE.set(is_inside);
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        IS_INSIDE.set(self.0);
    }
}

fn runs(pages: &mut [usize]) -> impl Iterator<Item = std::ops::Range<usize>> {
    pages.sort_unstable();
    pages.chunk_by(|page, next| page + PAGE == *next).map(|run| run[0]..run[run.len() - 1] + PAGE)
}

impl Watch {
    /// Closes the pages that hold these addresses, as far as it can afford to.
    pub fn start(
        site: &'static Site,
        targets: Vec<Target>,
        wanted: Vec<(usize, Concern)>,
        is_urgent: bool,
    ) -> Option<u64> {
        crate::signals::catch_traps();
        let watches = &mut *lock(&WATCHES);
        let purse = STEP_BUDGET + (now() / NANOS_PER_STEP) as i64 - watches.spent;
        let steps_left = purse.min(if is_urgent { URGENT_STEPS } else { ROUTINE_STEPS });
        let mut pages = FxHashMap::<usize, Page>::default();
        for (addr, concern) in wanted.into_iter().filter(|_| steps_left > 0).take(PAGES) {
            let addr = addr / PAGE * PAGE;
            // Neither watch could tell which kernel does what.
            if let Some(other) = watches.all.iter_mut().find(|other| other.has_closed(addr)) {
                other
                    .pages
                    .get_mut(&addr)
                    .into_iter()
                    .for_each(|it| it.history.has_stale_writes = true);
                continue;
            }
            let page = Page { concern, steps: 0, is_open: true, history: History::default() };
            let page = pages.entry(addr).or_insert(page);
            page.concern = page.concern.max(concern);
        }
        for run in runs(&mut pages.keys().copied().collect::<Vec<_>>()).take(RUNS) {
            run.clone()
                .step_by(PAGE)
                .for_each(|addr| _ = pages.get_mut(&addr).map(|it| it.is_open = false));
            watches.spent += 1;
            // SAFETY: they are the targets' pages, and a handler waits for our lock.
            unsafe { set_open(run, false) };
        }
        (!pages.is_empty()).then(|| {
            watches.serial += 1;
            let number = watches.serial;
            targets.iter().for_each(|it| _ = it.record.watches.fetch_add(1, Relaxed));
            watches.all.push(Self {
                number,
                site,
                targets,
                pages,
                steps_left,
                filled_pages: 0,
                turn: None,
            });
            number
        })
    }

    /// Opens the pages of the watch with this number.
    pub fn stop(number: u64) -> Option<Self> {
        let watches = &mut *lock(&WATCHES);
        let watch = watches.all.swap_remove(watches.all.iter().position(|it| it.number == number)?);
        watches.serial += 1;
        watch.targets.iter().for_each(|it| _ = it.record.watches.fetch_sub(1, Relaxed));
        let closed = watch.pages.iter().filter(|(_, page)| !page.is_open);
        // SAFETY: they were open before.
        runs(&mut closed.map(|(&addr, _)| addr).collect::<Vec<_>>())
            .for_each(|run| unsafe { set_open(run, true) });
        Some(watch)
    }

    pub fn outcome(&self, addr: usize) -> Outcome {
        match self
            .pages
            .get(&(addr / PAGE * PAGE))
            .filter(|it| !it.is_open && !it.history.has_stale_writes)
        {
            Some(page) if page.history.has_writes => Outcome::WrittenElsewhere,
            Some(_) => Outcome::Unwritten,
            None => Outcome::Unknown,
        }
    }

    /// The line to blame if the record's margins are damaged.
    pub fn suspect(&self, record: &Arc<Record>) -> Option<&'static Site> {
        self.targets.iter().find(|target| Arc::ptr_eq(&target.record, record))?.suspect
    }

    fn has_closed(&self, page: usize) -> bool {
        self.pages.get(&page).is_some_and(|page| !page.is_open)
    }

    fn give_up(&mut self, is_due: impl Fn(usize, &Page) -> bool) {
        let due =
            self.pages.iter_mut().filter(|(addr, page)| !page.is_open && is_due(**addr, page));
        let mut addrs: Vec<_> = due.map(|(&addr, page)| (page.is_open = true, addr).1).collect();
        // SAFETY: they were open before.
        runs(&mut addrs).for_each(|run| unsafe { set_open(run, true) });
    }

    /// Whether it is this thread's turn. If not, it should pause and ask again.
    fn take_turn(&mut self) -> bool {
        let (own, time) = (STEPPING.with(|it| std::ptr::from_ref(it).addr()), now());
        let (holder, heard) = *self.turn.get_or_insert((0, time));
        let is_due = holder == own || time.saturating_sub(heard) >= PAUSE.as_nanos() as u64;
        if is_due {
            self.steps_left -= if holder == own || holder == 0 { 0 } else { 100 };
            self.turn = Some((own, time));
        }
        is_due
    }

    /// Judges a fault on one of its closed pages, and opens that. Says whether to close it again.
    fn step(&mut self, context: &ucontext_t, addr: usize) -> bool {
        let first = addr / PAGE * PAGE;
        let page = self.pages.get_mut(&first).expect("it has closed the page");
        // SAFETY: the context is the fault's.
        let access = unsafe { Access::of_trap(context, addr) };
        // Another thread must not overwrite the evidence meanwhile.
        // SAFETY: it was open before.
        unsafe { set_readable(first..first + PAGE) };
        let ip = context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize;
        let overlaps = |it: &&mut Target| {
            it.record.margins.start < access.range.end && access.range.start < it.record.margins.end
        };
        for target in self.targets.iter_mut().filter(overlaps).filter(|_| !IS_INSIDE.get()) {
            if access.is_masked
                && access.is_write
                && target.record.clip(&access.range) != access.range
            {
                target.suspect = sites::line_at(ip);
            }
            let state = (page.concern == Concern::Stale, &mut page.history);
            // SAFETY: the page is readable.
            let verdict = unsafe {
                judge(target, &access, state, || sites::code_at(ip).owner == Owner::System)
            };
            let Some(mistake) = verdict else { continue };
            if !target.reported.contains(&std::mem::discriminant(&mistake)) {
                target.reported.extend(
                    (mistake.class().1 == Level::Finding).then(|| std::mem::discriminant(&mistake)),
                );
                Check::get().add(mistake, &target.record, sites::line_at(ip).unwrap_or(self.site));
            }
            page.history.has_stale_writes |= matches!(mistake, Mistake::Stale { .. });
            page.is_open |=
                !target.record.is_global() && !matches!(mistake, Mistake::Outside { .. });
        }
        // SAFETY: as above.
        unsafe { set_open(first..first + PAGE, true) };
        page.steps += 1;
        let is_filling = page.concern == Concern::Unfilled && page.history.fills >= FILLS;
        // Enough to read and write each of a page's floats.
        let allowance =
            if page.concern == Concern::Front && page.history.fills == 0 { 256 } else { 2200 };
        page.is_open |= is_filling || page.steps >= allowance || IS_INSIDE.get();
        (self.steps_left, self.filled_pages) =
            (self.steps_left - 1, self.filled_pages + u32::from(is_filling));
        if self.steps_left <= 0 {
            self.give_up(|_, _| true);
        } else if is_filling && self.filled_pages >= FILLED_PAGES {
            self.filled_pages = 0;
            let filled = self.targets.iter().find(|it| it.record.bytes.contains(&addr));
            let filled = filled.map(|it| it.record.margins.clone()).unwrap_or_default();
            self.give_up(|addr, page| page.concern == Concern::Unfilled && filled.contains(&addr));
        }
        self.has_closed(first)
    }
}

/// Stops watching a record, which something besides a kernel is about to use.
pub fn forget(record: &Record) {
    if record.watches.load(Relaxed) > 0 {
        let mut watches = lock(&WATCHES);
        let has_it =
            |watch: &&mut Watch| watch.targets.iter().any(|it| std::ptr::eq(&*it.record, record));
        let pages = record.margins.start / PAGE * PAGE..record.margins.end;
        watches
            .all
            .iter_mut()
            .filter(has_it)
            .for_each(|it| it.give_up(|addr, _| pages.contains(&addr)));
    }
}

/// A fault on a page that no watch has closed.
fn answer_fence(context: &ucontext_t, addr: usize) -> bool {
    let check = Check::get();
    let Some(record) = check.records.shared.get(addr).filter(|it| it.is_fenced()) else {
        return false;
    };
    let registers = &context.uc_mcontext.gregs;
    let (ip, is_write) =
        (registers[libc::REG_RIP as usize] as usize, registers[libc::REG_ERR as usize] & 2 != 0);
    let by = if IS_INSIDE.get() { "a copy" } else { "a kernel" };
    // Until it is closed, the fault was a watch's that has ended since.
    let end = record.end_if_retired();
    let (mistake, pages) = match end {
        Some(end) => (Mistake::AfterEnd { end, by }, record.block.clone()),
        None if addr < record.margins.start => {
            (Mistake::Outside { addr, is_write, by }, record.block.start..record.margins.start)
        }
        None if addr >= record.margins.end => {
            (Mistake::Outside { addr, is_write, by }, record.margins.end..record.block.end)
        }
        None => return false,
    };
    // The same overrun may have been seen on its way here.
    let is_same = |it: &Target| {
        Arc::ptr_eq(&it.record, &record) && it.reported.contains(&std::mem::discriminant(&mistake))
    };
    let is_known = lock(&WATCHES).all.iter().any(|watch| watch.targets.iter().any(is_same));
    // A copy has been checked beforehand, and so has an instrumented kernel's access.
    let is_checked = if IS_INSIDE.get() {
        end.is_none()
    } else {
        super::kernel::is_under_way() && super::is_in_device_code()
    };
    if !is_known && !is_checked {
        record.is_overrun.fetch_or(is_write, Relaxed);
        check.add(mistake, &record, sites::line_at(ip).unwrap_or(super::launch::site()));
    }
    // SAFETY: they are the block's own.
    unsafe { set_open(pages, true) };
    true
}

fn answer_fault(context: &mut ucontext_t, addr: usize) -> bool {
    let page = addr / PAGE * PAGE;
    let serial = loop {
        let mut watches = lock(&WATCHES);
        let Some(watch) = watches.all.iter_mut().find(|it| it.has_closed(page)) else {
            break watches.serial + watches.spent as u64;
        };
        let mut stepping = STEPPING.get();
        if IS_INSIDE.get() || stepping != [0; 4] || watch.take_turn() {
            let closes = watch.step(context, addr);
            watches.spent += 1;
            if let Some(slot) =
                stepping.iter_mut().find(|it| [0, page].contains(it)).filter(|_| closes)
            {
                *slot = page;
                context.uc_mcontext.gregs[libc::REG_EFL as usize] |= TRAP_FLAG;
            }
            STEPPING.set(stepping);
            return true;
        }
        drop(watches);
        std::thread::sleep(PAUSE / 4);
    };
    // A watch may have opened the page since the fault. If so, a second try succeeds.
    answer_fence(context, addr) || LAST_STRAY.replace((addr, serial)) != (addr, serial)
}

fn finish_step(context: &mut ucontext_t) -> bool {
    let (stepped, flags) =
        (STEPPING.take(), &mut context.uc_mcontext.gregs[libc::REG_EFL as usize]);
    if stepped == [0; 4] {
        return false;
    }
    *flags &= !TRAP_FLAG;
    let watches = lock(&WATCHES);
    for page in stepped.into_iter().filter(|&page| watches.all.iter().any(|it| it.has_closed(page)))
    {
        // SAFETY: a watch answers for it.
        unsafe { set_open(page..page + PAGE, false) };
    }
    true
}

/// Deals with a signal if it is the checker's, and says whether it was.
///
/// # Safety
/// The arguments are those of a signal that is being handled.
pub unsafe fn answer_signal(signal: i32, info: &libc::siginfo_t, context: &mut ucontext_t) -> bool {
    match signal {
        libc::SIGSEGV | libc::SIGBUS if fail_probe(context) => true,
        libc::SIGSEGV
            if info.si_code == CLOSED && crate::running().is_some_and(|it| it.check.is_some()) =>
        {
            // SAFETY: such a signal has an address.
            answer_fault(context, unsafe { info.si_addr() }.addr())
        }
        libc::SIGTRAP => finish_step(context),
        _ => false,
    }
}
