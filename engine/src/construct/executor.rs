//! The one executor of constructs. The steps cited are in [`super`].

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::Ordering::Relaxed;

use super::claim::Hint;
use super::context::{Frame, with_frame};
use super::describe::{HUGE, LARGE, Section};
use super::exit::leave;
use super::plan::{Claim, Plan};
use super::{Construct, Context};
use crate::base::sync::bucket;
use crate::base::{
    Attach, Command, HostRange, Item, KernelId, MapFlags, Operation, Result, Route, Storage,
    Transfer, When, strided,
};
use crate::device::{Device, EventContext, Submitter, modules};
use crate::hal::{Change, Interests, MappedItem, Work};
use crate::mapping::{Counts, EntryRef, Phase, ThreadCache};

/// One construct in progress on one thread.
pub(super) struct Executor<'a> {
    pub device: &'a Device,
    pub operation: &'a Operation,
    pub items: &'a [Item],
    pub attaches: &'a [Attach],
    /// Has the other operands.
    pub construct: &'a Construct,
    /// Whether it takes counts, and creates the entries that are absent.
    pub is_entering: bool,
    /// Whether all its commands wait for one flush.
    is_one_batch: bool,
    pub plan: &'a mut Plan,
    pub cache: &'a mut ThreadCache,
    pub commands: Submitter<'a>,
    pub observer: &'a EventContext<'a>,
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
    #[inline(always)]
    pub unsafe fn run(
        &self,
        operation: &Operation,
        construct: &Construct,
        context: &mut Context,
    ) -> Result<()> {
        modules::map_globals(self, &mut context.thread)?;
        if !self.has_tools() {
            return run_construct(
                &EventContext::without_tools(self),
                operation,
                construct,
                context,
            );
        }
        run_observed(self, operation, construct, context)
    }

    /// As [`Self::run`], for one item and at most one pointer to attach [`When::New`]. No tool is told of it.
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
    ) -> Result<()> {
        let observer = &EventContext::without_tools(self);
        with_frame(
            #[inline(always)]
            |Frame { construct, context, .. }| {
                modules::map_globals(self, &mut context.thread)?;
                let operands = (std::slice::from_ref(&item), attach.as_slice(), &*construct);
                match shortcut(observer, operation, &item, context) {
                    Break(result) => result,
                    Continue(hint) => execute(observer, operation, operands, hint, context),
                }
            },
        )
    }
}

#[cold]
fn run_observed(
    device: &Device,
    operation: &Operation,
    construct: &Construct,
    context: &mut Context,
) -> Result<()> {
    let (observer, work) = (&device.observer(), &Work::Construct(operation, &construct.items));
    observer.observe(work, || run_construct(observer, operation, construct, context))
}

#[inline(never)]
fn run_construct(
    observer: &EventContext<'_>,
    operation: &Operation,
    construct @ Construct { items, attaches, sections, .. }: &Construct,
    context: &mut Context,
) -> Result<()> {
    let mut hint = Hint::Unknown;
    if let ([item], []) = (&items[..], &sections[..])
        && attaches.iter().all(|attach| attach.when == When::New)
    {
        match shortcut(observer, operation, item, context) {
            Break(result) => return result,
            Continue(seen) => hint = seen,
        }
    }
    execute(observer, operation, (items, attaches, construct), hint, context)
}

/// Does a construct whose one item lies in a settled entry that stays mapped, which needs no plan: it
/// is one atomic step on a count, or an update's copy. In any other case it passes on what it has seen.
#[inline(always)]
fn shortcut(
    observer @ &EventContext { device, .. }: &EventContext<'_>,
    operation: &Operation,
    item: &Item,
    Context { thread, .. }: &mut Context,
) -> ControlFlow<Result<()>, Hint> {
    if matches!(operation, Operation::Launch(..) | Operation::Attach)
        || item.flags.intersects(MapFlags::ALWAYS | MapFlags::DELETE)
        || observer.wants(Interests::ITEMS)
    {
        return Continue(Hint::Unknown);
    }
    let guard = thread.cache.pin();
    let Some(found) = device.mappings.recent_or_containing(item.range, &guard, &thread.cache)
    else {
        return Continue(Hint::Absent);
    };
    let route = match (operation, item.flags & (MapFlags::TO | MapFlags::FROM)) {
        (Operation::Enter, _) if found.count(Counts::of(item)) => return Break(Ok(())),
        (Operation::Enter, _) if found.has_ended() => return Continue(Hint::Absent),
        (Operation::Exit, _) if found.uncount(Counts::of(item)) => return Break(Ok(())),
        (Operation::Exit, _) => {
            return Continue(found.use_settled(Counts::NONE).map_or(Hint::Unknown, Hint::Settled));
        }
        (Operation::Update, MapFlags::TO) => Route::ToDevice,
        (Operation::Update, MapFlags::FROM) => Route::ToHost,
        _ => return Continue(Hint::Unknown),
    };
    let Some(entry) = found.use_settled(Counts::NONE) else { return Continue(Hint::Unknown) };
    drop(guard);
    let mut commands = Submitter::new(observer, &mut thread.batch, &thread.cache);
    // SAFETY: the caller of `Device::run` keeps the item valid, and we use the entry until after the flush.
    let mut result = unsafe { add_copy(&mut commands, item, None, &entry, route, false) };
    if result.is_ok() {
        // SAFETY: the copy's ends are still valid.
        result = unsafe { commands.flush() };
    }
    leave(device, entry, &mut thread.cache);
    Break(result)
}

#[inline(always)]
fn execute(
    observer @ &EventContext { device, .. }: &EventContext<'_>,
    operation: &Operation,
    (items, attaches, construct): (&[Item], &[Attach], &Construct),
    hint: Hint,
    Context { thread, plan }: &mut Context,
) -> Result<()> {
    if items.len() + attaches.len() > LARGE {
        plan.reserve(items.len(), attaches.len())?;
    }
    let is_entering = matches!(operation, Operation::Enter | Operation::Launch(..));
    let cache = &mut thread.cache;
    let commands = Submitter::new(observer, &mut thread.batch, cache);
    let mut executor = Executor {
        device,
        operation,
        items,
        attaches,
        construct,
        is_entering,
        is_one_batch: false,
        plan,
        cache,
        commands,
        observer,
    };
    let result = executor.take_steps(hint);
    if result.is_err() && is_entering {
        executor.undo();
    }
    while let Some(claim) = plan.claims.pop() {
        claim.give_up(observer, &mut thread.cache);
    }
    plan.reset();
    if items.len() + attaches.len() > HUGE {
        *plan = Plan::default();
    }
    result.map_err(|error| error.on(device.number()))
}

impl Executor<'_> {
    #[inline(always)]
    fn take_steps(&mut self, hint: Hint) -> Result<()> {
        self.claim(hint)?;
        self.is_one_batch = self.suits_one_batch();
        self.prepare()?;
        match *self.operation {
            Operation::Enter | Operation::Attach => return Ok(()),
            Operation::Update => return self.update(),
            Operation::Exit => {}
            Operation::Launch(kernel, geometry) => {
                self.add_launch(kernel, geometry)?;
                if self.is_one_batch { self.run_batch(kernel)? } else { self.flush()? }
            }
        }
        self.exit(MapFlags::ALWAYS)
    }

    /// Steps 2 and 3. On success every claimed entry is settled.
    #[inline(always)]
    fn prepare(&mut self) -> Result<()> {
        loop {
            // If an entry ended during step 1, a later item may have created one in its place. The
            // earlier items have to join that before it is filled.
            if self.wait_for(Phase::Filling) {
                if self.plan.has_created {
                    self.fill()?;
                }
                if self.wait_for(Phase::Filled) {
                    break;
                }
            }
            self.claim_again()?;
        }
        if self.plan.needs_settling() {
            self.settle()?;
        }
        if self.observer.wants(Interests::ITEMS) && !matches!(self.operation, Operation::Attach) {
            self.report_items();
        }
        Ok(())
    }

    /// Step 2, for the entries that this pass created.
    #[inline(never)]
    fn fill(&mut self) -> Result<()> {
        self.add_fills()?;
        let is_last_step =
            matches!(self.operation, Operation::Enter) && !self.observer.wants(Interests::ITEMS);
        if self.plan.has_unsettled {
            self.complete(Phase::Filled)
        } else if self.plan.needs_settling() {
            // `Filled` is for threads that we may wait for. Without any, step 3 can share the flush.
            Ok(())
        } else if is_last_step {
            self.settle_and_leave()
        } else {
            self.complete(Phase::Settled)
        }
    }

    /// Step 3, once every entry is filled.
    #[inline(never)]
    fn settle(&mut self) -> Result<()> {
        if self.is_entering && self.plan.flags.contains(MapFlags::ALWAYS) {
            self.add_always_copies()?;
        }
        self.add_patches()?;
        self.complete(Phase::Settled)?;
        // A filled entry is never aborted, so there is no need to claim again.
        self.wait_for(Phase::Settled);
        Ok(())
    }

    /// Runs the commands that bring the new entries to `phase`, unless they wait for the region's batch.
    #[inline(always)]
    fn complete(&mut self, phase: Phase) -> Result<()> {
        if !self.is_one_batch {
            self.flush()?;
            if phase == Phase::Settled {
                self.record_patches();
            }
            self.advance_own(phase);
        }
        Ok(())
    }

    /// As [`Self::complete`], for a construct that has no more use for its new entries.
    #[inline(always)]
    fn settle_and_leave(&mut self) -> Result<()> {
        self.flush()?;
        for claim in self.plan.claims.iter_mut().filter(|claim| claim.created) {
            // SAFETY: all that is left to do is to give up the claim, which keeps the outcome.
            claim.released = unsafe { claim.entry.settle_and_leave() };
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

    /// Waits until the other threads' entries reach `phase`. Returns false if some have ended instead.
    #[inline(always)]
    pub fn wait_for(&mut self, phase: Phase) -> bool {
        #[cold]
        fn wait(claims: &mut [Claim], phase: Phase) -> bool {
            for claim in claims.iter_mut().filter(|it| !it.created && it.phase < Phase::Settled) {
                claim.phase = claim.entry.wait_for(phase);
            }
            claims.iter().all(|claim| claim.phase <= Phase::Settled)
        }
        !self.plan.has_unsettled || wait(&mut self.plan.claims, phase)
    }

    /// The policy for flushing a region. Where each wait costs microseconds, it is one batch, unless
    /// it would have to wait for another thread, or its kernel has once made another wait.
    #[inline(always)]
    fn suits_one_batch(&self) -> bool {
        let Operation::Launch(kernel, _) = self.operation else { return false };
        let contended = &self.device.contended_kernels;
        self.device.properties().high_latency
            && !self.plan.has_unsettled
            && contended[bucket(kernel.0, contended.len())].load(Relaxed) != kernel.0
    }

    /// Runs the commands of steps 2 to 4, and the copies back from the new entries, with one flush.
    ///
    /// The new entries stay `Filling` throughout, and then end as if they had been aborted. A thread
    /// that wants one meanwhile waits, and maps the range afresh: to it, the whole region came first.
    #[inline(never)]
    fn run_batch(&mut self, kernel: KernelId) -> Result<()> {
        self.add_copies_back(|_, claim| claim.created)?;
        self.flush()?;
        self.record_patches();
        if self.plan.claims.iter().any(|claim| claim.created && claim.entry.state().users() > 1) {
            let contended = &self.device.contended_kernels;
            contended[bucket(kernel.0, contended.len())].store(kernel.0, Relaxed);
        }
        self.abort_unfilled();
        Ok(())
    }

    /// Announces each new entry, and adds the copies into it.
    #[inline(always)]
    fn add_fills(&mut self) -> Result<()> {
        let (device, observer) = (self.device, self.observer);
        self.add_copies(0..self.items.len(), Route::ToDevice, |item, claim| {
            if !claim.is_unfilled() {
                return false;
            }
            if std::mem::take(&mut claim.is_unannounced) {
                device.backend.host_mapped(claim.entry.range);
                observer.note(|| Change::Map(&claim.entry, claim.entry.state().storage()));
            }
            item.flags.contains(MapFlags::TO)
        })
    }

    /// Adds the copies of `map(always, to:)` into entries that were there already.
    fn add_always_copies(&mut self) -> Result<()> {
        self.add_copies(0..self.items.len(), Route::ToDevice, |item, claim| {
            item.flags.contains(MapFlags::TO | MapFlags::ALWAYS) && !claim.created
        })
    }

    /// Makes an update's copies, in the order of its items.
    fn update(&mut self) -> Result<()> {
        for index in 0..self.items.len() {
            self.add_copies([index], Route::ToDevice, |item, _| item.flags.contains(MapFlags::TO))?;
            self.add_copies([index], Route::ToHost, |item, _| item.flags.contains(MapFlags::FROM))?;
        }
        self.flush()
    }

    /// Adds the copies of the `from` items that `is_due` picks. They go in reverse, as in LLVM's
    /// runtime, whose order tools rely on.
    #[inline(always)]
    pub fn add_copies_back(&mut self, is_due: impl Fn(&Item, &Claim) -> bool) -> Result<()> {
        self.add_copies((0..self.items.len()).rev(), Route::ToHost, |item, claim| {
            (item.flags & claim.flags).contains(MapFlags::FROM) && is_due(item, claim)
        })
    }

    /// Adds a copy for each of these items that has an entry, if `is_due` picks it.
    #[inline(always)]
    fn add_copies(
        &mut self,
        indices: impl IntoIterator<Item = usize>,
        route: Route,
        is_due: impl Fn(&Item, &mut Claim) -> bool,
    ) -> Result<()> {
        for index in indices {
            let item = &self.items[index];
            let Some(claim) = self.plan.claim_of_mut(index) else { continue };
            if is_due(item, claim) {
                let section = self.construct.sections.get(index).and_then(Option::as_ref);
                // SAFETY: the caller of `Device::run` keeps the item valid, and we use the entry until after the flush.
                unsafe {
                    add_copy(&mut self.commands, item, section, &claim.entry, route, claim.created)?
                };
            }
        }
        Ok(())
    }

    /// Runs the commands that have been added, and waits for them.
    #[inline(always)]
    pub fn flush(&mut self) -> Result<()> {
        // SAFETY: they name only items and claimed entries, which all last longer.
        unsafe { self.commands.flush() }
    }

    /// What tools are told of an item that has an entry.
    pub fn describe(&self, index: usize) -> Option<MappedItem> {
        let &Claim { ref entry, created: is_new, is_argument, .. } = self.plan.claim_of(index)?;
        Some(MappedItem { is_new, is_argument, ..entry.describe(&self.items[index]) })
    }

    /// Tells the tools which entry each item has.
    #[cold]
    fn report_items(&self) {
        for (index, item) in self.items.iter().enumerate() {
            match &self.describe(index) {
                _ if item.is_private() => {}
                Some(found) => self.observer.note(|| Change::Hit(self.operation, found)),
                None => self.observer.note(|| Change::Miss(self.operation, item)),
            }
        }
    }
}

/// Adds the copy of an item, or of its section, as far as `entry` covers that. It goes around attached pointers.
///
/// # Safety
/// The item's bytes and the entry's are valid until the next flush.
#[inline(always)]
unsafe fn add_copy(
    commands: &mut Submitter<'_>,
    item: &Item,
    section: Option<&Section>,
    entry: &EntryRef,
    route: Route,
    is_new: bool,
) -> Result<()> {
    let range = item.range.intersection(entry.range);
    if range.is_empty() || entry.state().storage() == Storage::InPlace {
        return Ok(());
    }
    let describe = || MappedItem { is_new, ..entry.describe(item) };
    let described = commands.observer.is_active().then(describe);
    // SAFETY: each command's bytes are among the item's and the entry's.
    unsafe {
        if section.is_none() && entry.attachments().is_empty() {
            return commands.add(Command::Copy(entry.transfer(range, route)), described.as_slice());
        }
        let add = &mut |piece| commands.add(piece, described.as_slice());
        for_each_piece(entry, range, route, section, add)
    }
}

/// Calls `add` for the copies of `range` that are in the section, if there is one, and outside attached pointers.
#[cold]
fn for_each_piece(
    entry: &EntryRef,
    range: HostRange,
    route: Route,
    section: Option<&Section>,
    add: &mut dyn FnMut(Command) -> Result<()>,
) -> Result<()> {
    let (len, axes) = section.map_or((range.len(), &[][..]), |it| (it.run, &it.axes[..]));
    let first = Transfer { len, ..entry.transfer(range, route) };
    if entry.attachments().is_empty() {
        return strided::commands(first, axes, add);
    }
    let start = entry.transfer(entry.range, route);
    strided::for_each_run(first, axes, &mut |run| {
        let offset = run.to - start.to;
        entry.attachments().around(offset..offset + run.len).try_for_each(|part| {
            add(Command::Copy(Transfer { len: part.len(), ..start.skip(part.start) }))
        })
    })
}
