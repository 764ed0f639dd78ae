//! The one executor of constructs. The steps cited are in [`super`].

use std::sync::atomic::Ordering::Relaxed;

use super::claim::{Pin, Purpose, pinned};
use super::describe::{OneItem, Operands, Section};
use super::plan::{Claim, Plan};
use super::{Construct, Context};
use crate::base::sync::bucket;
use crate::base::{
    Attach, Command, Geometry, Item, KernelId, MapFlags, Operation, Result, Route, Storage,
    Transfer, When, strided,
};
use crate::device::{Device, EventContext, Submitter, ThreadState, modules};
use crate::hal::{Change, Interests, MappedItem, Observer, Unobserved, Work};
use crate::mapping::{Counts, EntryRef, Phase, ThreadCache};

/// One construct in progress on one thread.
pub(super) struct Executor<'a, C, O> {
    pub device: &'a Device,
    pub construct: &'a C,
    pub plan: &'a mut Plan,
    pub thread: &'a mut ThreadState,
    pub observer: O,
}

impl Device {
    /// Carries out a construct and waits for it. If it fails before its kernel has run, the
    /// mappings are as they were.
    ///
    /// # Safety
    /// Every byte that it copies from the host must be readable, every byte that it copies
    /// back writable, and no other thread may be using them in a way that conflicts. Each
    /// pointer to attach must be readable. A kernel must be sound to call with its arguments.
    #[doc(hidden)]
    pub unsafe fn run(
        &self,
        operation: &Operation,
        construct: &Construct,
        context: &mut Context,
    ) -> Result<()> {
        modules::map_globals(self, &mut context.thread)?;
        if self.has_tools() {
            return run_observed(self, operation, construct, context);
        }
        execute(self, operation, construct, context, Unobserved)
    }

    /// As [`Self::run`], for one item and at most one pointer to attach.
    ///
    /// # Safety
    /// As for that.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn run_item(
        &self,
        operation: &Operation,
        item: Item,
        attach: Option<Attach>,
        context: &mut Context,
    ) -> Result<()> {
        modules::map_globals(self, &mut context.thread)?;
        if self.has_tools() {
            let construct = Construct {
                items: vec![item],
                attaches: Vec::from_iter(attach),
                ..Construct::default()
            };
            return run_observed(self, operation, &construct, context);
        }
        execute(self, operation, &OneItem(item, attach), context, Unobserved)
    }
}

#[inline(never)]
fn run_observed(
    device: &Device,
    operation: &Operation,
    construct: &Construct,
    context: &mut Context,
) -> Result<()> {
    let observer = &EventContext::new(device);
    // Tools that call back into the device then need not find the line again.
    let _origin = observer.origin.enter();
    let mut body = || execute(device, operation, construct, context, observer);
    if !observer.wants(Interests::CONSTRUCTS) {
        return body();
    }
    observer.observe(&Work::Construct(operation, &construct.items, &construct.privates), body)
}

/// The shortcut for one item whose entry is settled and stays mapped: one atomic step, with no claim.
/// Returns false, having changed nothing, in any other case.
#[inline(always)]
fn move_count(
    device: &Device,
    operation: &Operation,
    item: &Item,
    cache: &ThreadCache,
    pin: &mut Pin,
) -> bool {
    let is_exit = matches!(operation, Operation::Exit);
    if !is_exit && !matches!(operation, Operation::Enter)
        || item.flags.intersects(MapFlags::ALWAYS | MapFlags::DELETE)
    {
        return false;
    }
    let (mappings, guard) = (&device.mappings, pinned(pin, cache));
    let Some(entry) = mappings.recent_or_containing(item.range, guard, cache) else { return false };
    if is_exit { entry.uncount(Counts::of(item)) } else { entry.count(Counts::of(item)) }
}

#[inline(always)]
fn execute(
    device: &Device,
    operation: &Operation,
    construct: &impl Operands,
    Context { thread, plan }: &mut Context,
    observer: impl Observer,
) -> Result<()> {
    let mut pin = None;
    if let [item] = construct.items()
        && construct.attaches().iter().all(|attach| attach.when == When::New)
        && !observer.wants(Interests::ITEMS)
        && move_count(device, operation, item, &thread.cache, &mut pin)
    {
        return Ok(());
    }
    if construct.is_large() {
        plan.reserve(construct)?;
    }
    let mut executor = Executor { device, construct, plan, thread, observer };
    if let (Operation::Update, [item]) = (operation, construct.items())
        && let Some(result) = executor.update_whole(item, &mut pin)
    {
        return result.map_err(|error| error.on(device.number()));
    }
    let result = executor.take_steps(operation, pin);
    if result.is_err() {
        executor.undo(matches!(operation, Operation::Enter | Operation::Launch(..)));
    }
    executor.finish();
    if construct.is_large() {
        plan.shrink();
    }
    result.map_err(|error| error.on(device.number()))
}

impl<C: Operands, O: Observer> Executor<'_, C, O> {
    #[inline(always)]
    fn take_steps(&mut self, operation: &Operation, pin: Pin) -> Result<()> {
        let purpose = match operation {
            Operation::Enter | Operation::Launch(..) => Purpose::Enter,
            Operation::Exit => Purpose::Exit,
            Operation::Update | Operation::Attach => Purpose::Update,
        };
        self.claim(purpose, pin)?;
        match *operation {
            Operation::Launch(kernel, geometry) if self.is_one_batch(kernel) => {
                self.run_in_one_batch(operation, (kernel, geometry))?;
                return self.exit();
            }
            _ if purpose == Purpose::Enter => self.enter()?,
            _ => {
                while !self.wait_for(Phase::Settled) {
                    self.claim_again(purpose)?;
                }
            }
        }
        self.report_items(operation);
        match *operation {
            Operation::Enter => Ok(()),
            Operation::Update => self.update(),
            Operation::Attach => self.claim_attaches(&mut None).and_then(|()| self.attach()),
            Operation::Exit => self.exit(),
            Operation::Launch(kernel, geometry) => {
                self.add_launch((kernel, geometry))?;
                self.flush()?;
                self.exit()
            }
        }
    }

    /// Steps 2 and 3. On success every claimed entry is settled.
    #[inline(always)]
    fn enter(&mut self) -> Result<()> {
        loop {
            if self.plan.has_created {
                self.fill()?;
            }
            if self.wait_for(Phase::Filled) {
                break;
            }
            self.claim_again(Purpose::Enter)?;
        }
        let Plan { has_unsettled, flags, patches, .. } = &*self.plan;
        if *has_unsettled || flags.contains(MapFlags::ALWAYS) || !patches.is_empty() {
            return self.settle();
        }
        Ok(())
    }

    /// Step 2, for the entries that this pass created.
    #[inline(never)]
    fn fill(&mut self) -> Result<()> {
        self.add_fills()?;
        self.flush()?;
        // Another pass may find pointers to attach that this one did not.
        let is_filled = |claim: &Claim| claim.created || claim.phase >= Phase::Filled;
        let is_final = !self.plan.has_unsettled || self.plan.claims.iter().all(is_filled);
        let is_settled = is_final && self.plan.patches.is_empty();
        self.advance_own(if is_settled { Phase::Settled } else { Phase::Filled });
        Ok(())
    }

    /// Step 3, once every entry is filled.
    #[inline(never)]
    fn settle(&mut self) -> Result<()> {
        self.add_always_copies()?;
        self.attach()?;
        self.advance_own(Phase::Settled);
        // A filled entry is never aborted, so there is no need to claim again.
        for claim in self.plan.claims.iter_mut().filter(|claim| claim.phase < Phase::Settled) {
            claim.entry.wait_for(Phase::Settled);
            claim.phase = Phase::Settled;
        }
        Ok(())
    }

    /// Moves the entries that we created on to `phase`.
    #[inline]
    pub fn advance_own(&mut self, phase: Phase) {
        for claim in self.plan.claims.iter_mut().filter(|it| it.created && it.phase < phase) {
            claim.entry.advance(phase);
            claim.phase = phase;
        }
    }

    #[inline(always)]
    fn update(&mut self) -> Result<()> {
        for (index, item) in self.construct.items().iter().enumerate() {
            if item.flags.contains(MapFlags::TO) {
                self.add_copy(index, Route::ToDevice)?;
            }
            if item.flags.contains(MapFlags::FROM) {
                self.add_copy(index, Route::ToHost)?;
            }
        }
        self.flush()
    }

    /// The shortcut for an update of one item that is one copy, to or from a settled entry. It needs no plan.
    #[inline(always)]
    fn update_whole(&mut self, item: &Item, pin: &mut Pin) -> Option<Result<()>> {
        let route = match item.flags & (MapFlags::TO | MapFlags::FROM) {
            _ if self.observer.is_active()
                || !self.construct.sections().is_empty()
                || item.range.is_empty() =>
            {
                return None;
            }
            MapFlags::TO => Route::ToDevice,
            MapFlags::FROM => Route::ToHost,
            _ => return None,
        };
        let cache = &self.thread.cache;
        let entry = self
            .device
            .mappings
            .recent(item.range, pinned(pin, cache), cache)?
            .use_settled(Counts::NONE)?;
        *pin = None;
        let is_one_copy =
            entry.attachments().is_empty() && entry.state().storage() != Storage::InPlace;
        let mut submitter = Submitter::new(self.device, self.thread, self.observer);
        // SAFETY: the caller of `Device::run` keeps the item's bytes valid, and we use the entry until after the flush.
        let result = is_one_copy.then(|| unsafe {
            submitter.copy(entry.transfer(item.range, route), &[]).and_then(|()| submitter.flush())
        });
        self.leave(entry);
        result
    }

    /// The policy for flushing a region. Where each wait costs microseconds, it is one batch, unless
    /// it would have to wait for another thread, or its kernel has once made another wait.
    #[inline]
    fn is_one_batch(&self, kernel: KernelId) -> bool {
        let contended = &self.device.contended_kernels;
        self.device.properties().high_latency
            && !self.plan.has_unsettled
            && contended[bucket(kernel.0, contended.len())].load(Relaxed) != kernel.0
    }

    /// Steps 2 to 4, and step 5 for the new entries, with one flush at the end.
    ///
    /// The new entries stay `Filling` throughout, and then end as if they had been aborted. A thread
    /// that wants one meanwhile waits, and maps the range afresh: to it, the whole region came first.
    #[inline(never)]
    fn run_in_one_batch(
        &mut self,
        operation: &Operation,
        launch: (KernelId, Geometry),
    ) -> Result<()> {
        self.add_fills()?;
        self.add_always_copies()?;
        self.add_patches()?;
        self.report_items(operation);
        self.add_launch(launch)?;
        self.add_copies_back(|_, claim| claim.created)?;
        self.flush()?;
        self.record_patches();
        let (contended, KernelId(kernel)) = (&self.device.contended_kernels, launch.0);
        for claim in self.plan.claims.iter_mut().filter(|claim| claim.created) {
            claim.copies_back = false;
            if claim.entry.state().users() > 1 {
                contended[bucket(kernel, contended.len())].store(kernel, Relaxed);
            }
        }
        self.abort_unfilled();
        Ok(())
    }

    /// Announces each new entry, and adds the copies into it.
    #[inline(always)]
    fn add_fills(&mut self) -> Result<()> {
        for (index, item) in self.construct.items().iter().enumerate() {
            let claim = self.plan.targets[index].map(|claim| &mut self.plan.claims[claim as usize]);
            let Some(claim) = claim.filter(|claim| claim.is_unfilled()) else { continue };
            if !std::mem::replace(&mut claim.is_announced, true) {
                self.device.backend.host_mapped(claim.entry.range);
                self.observer
                    .note_entry(|| Change::Map(&claim.entry, claim.entry.state().storage()));
            }
            if item.flags.contains(MapFlags::TO) {
                self.add_copy(index, Route::ToDevice)?;
            }
        }
        Ok(())
    }

    /// Adds the copies of `map(always, to:)` into entries that were there already.
    fn add_always_copies(&mut self) -> Result<()> {
        for (index, item) in self.construct.items().iter().enumerate() {
            if item.flags.contains(MapFlags::TO | MapFlags::ALWAYS)
                && self.plan.claim_of(index).is_some_and(|claim| !claim.created)
            {
                self.add_copy(index, Route::ToDevice)?;
            }
        }
        Ok(())
    }

    /// Adds the copies of the `from` items that `is_due` picks. They go in reverse, as in LLVM's
    /// runtime, whose order tools rely on.
    #[inline(always)]
    pub fn add_copies_back(&mut self, is_due: impl Fn(&Item, &Claim) -> bool) -> Result<()> {
        for (index, item) in self.construct.items().iter().enumerate().rev() {
            if item.flags.contains(MapFlags::FROM)
                && self.plan.claim_of(index).is_some_and(|claim| is_due(item, claim))
            {
                self.add_copy(index, Route::ToHost)?;
            }
        }
        Ok(())
    }

    /// Adds the copy of an item, or of as much of it as its entry covers.
    #[inline(always)]
    fn add_copy(&mut self, index: usize, route: Route) -> Result<()> {
        let Some(claim) = self.plan.claim_of(index) else { return Ok(()) };
        let (item, entry) = (&self.construct.items()[index], &claim.entry);
        let range = item.range.intersection(entry.range);
        if range.is_empty() || entry.state().storage() == Storage::InPlace {
            return Ok(());
        }
        let whole = entry.transfer(range, route);
        let described = self.observer.is_active().then(|| claim.describe(item, false));
        let mut submitter = Submitter::new(self.device, self.thread, self.observer);
        // SAFETY: the host bytes are an item's, which the caller of `Device::run` keeps valid, and we
        // use the entry until after the flush.
        unsafe {
            let sections = self.construct.sections();
            if sections.is_empty() && entry.attachments().is_empty() {
                return submitter.copy(whole, described.as_slice());
            }
            let section =
                sections.binary_search_by_key(&index, |it| it.0).ok().map(|at| &sections[at].1);
            add_pieces(submitter, entry, whole, section, described.as_slice())
        }
    }

    /// Runs the commands that have been added, and waits for them.
    #[inline]
    pub fn flush(&mut self) -> Result<()> {
        // SAFETY: they name only items, private buffers and claimed entries, which all last longer.
        unsafe { Submitter::new(self.device, self.thread, self.observer).flush() }
    }

    /// Tells the tools which entry each item has.
    #[inline]
    fn report_items(&self, operation: &Operation) {
        if !self.observer.wants(Interests::ITEMS) || matches!(operation, Operation::Attach) {
            return;
        }
        for (index, item) in self.construct.items().iter().enumerate() {
            match &self.plan.claim_of(index).map(|claim| claim.describe(item, false)) {
                Some(found) => self.observer.note(|| Change::Hit(operation, found)),
                None => self.observer.note(|| Change::Miss(operation, item)),
            }
        }
    }
}

/// Adds the parts of `whole` that are in the section, if there is one, and outside attached pointers.
///
/// # Safety
/// Both ends of `whole` are valid until the next flush.
#[inline(never)]
unsafe fn add_pieces(
    mut submitter: Submitter<'_, impl Observer>,
    entry: &EntryRef,
    whole: Transfer,
    section: Option<&Section>,
    items: &[MappedItem],
) -> Result<()> {
    // SAFETY: each piece lies within `whole`.
    let mut add = |command| unsafe {
        match command {
            Command::Copy(piece) => submitter.copy(piece, items),
            strided => submitter.add(strided, items),
        }
    };
    let (first, axes) = match section {
        Some(section) => (Transfer { len: section.run, ..whole }, &section.axes[..]),
        None => (whole, &[][..]),
    };
    if entry.attachments().is_empty() {
        return strided::commands(first, axes, add);
    }
    let start = entry.transfer(entry.range, whole.route);
    strided::for_each_run(first, axes, &mut |run| {
        let offset = run.to - start.to;
        entry.attachments().around(offset..offset + run.len).try_for_each(|part| {
            let (to, from) = (start.to + part.start, start.from + part.start);
            add(Command::Copy(Transfer { to, from, len: part.len(), ..whole }))
        })
    })
}
