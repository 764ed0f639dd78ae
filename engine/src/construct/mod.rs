//! Constructs: the one vocabulary that every interface translates into, and how they run.
//!
//! A construct is planned as a whole, so an entry's count moves once however many items name
//! it. The order is always the same, which is why no two constructs can wait for each other:
//!
//! 1. [`claim`] every entry, creating those that are absent. Waits only for a `Leaving` entry,
//!    whose owner waits for nothing.
//! 2. Fill the new entries. Wait until the others are `Filled`: their creators need only step 1.
//! 3. Attach pointers and settle the new entries. Wait until the others are `Settled`: their
//!    creators need only step 2.
//! 4. Launch.
//! 5. Release every entry, copy back, and unlink those that lost their last reference.
//!
//! A failure before step 5 aborts the unfilled entries and gives back the counts.
//! [`single`] and [`whole`] are shorter ways to the same result, and [`watched`] tells tools.

mod claim;
mod describe;
mod enter;
mod exit;
mod launch;
mod plan;
mod single;
mod steps;
mod watched;
mod whole;

pub use describe::{Arg, Attach, Construct, Item, Label, MapFlags, Operation, Private, When};
pub(crate) use plan::Plan;
pub(crate) use whole::Contended;

use crate::addr::HostRange;
use crate::command::{Geometry, KernelId, Route};
use crate::context::Context;
use crate::device::Device;
use crate::error::{Result, Subject};
use crate::mapping::{Heap, Phase};
use crate::pool::Caches;
use crate::tool::{Interests, Origin, Work};
use claim::Purpose;

/// The plan of a construct with more items is too large to take for granted.
const MANY_ITEMS: usize = 4096;

/// One construct in progress on one thread.
struct Run<'a> {
    device: &'a Device,
    construct: &'a Construct,
    plan: &'a mut Plan,
    heap: &'a mut Heap,
    caches: &'a mut Caches,
}

impl Device {
    /// Carries out a construct and waits for it. If it fails before its kernel has run, the
    /// mappings are as they were.
    ///
    /// # Safety
    /// Every byte that it copies from the host must be readable, every byte that it copies
    /// back writable, and no other thread may be using them in a way that conflicts. Each
    /// pointer to attach must be readable. A kernel must be sound to call with its arguments.
    pub unsafe fn run(
        &self,
        operation: &Operation,
        construct: &Construct,
        context: &mut Context,
    ) -> Result<()> {
        self.load_programs(context)?;
        // SAFETY: the caller's contract.
        unsafe {
            if self.is_watched() {
                self.run_watched(operation, construct, context)
            } else if self.try_without_plan(operation, construct, context)? {
                Ok(())
            } else {
                self.run_planned(operation, construct, context)
            }
        }
    }

    /// The general route of [`Self::run`]. Public so that tests can send one item this way too.
    ///
    /// # Safety
    /// As for that.
    #[doc(hidden)]
    #[inline(never)]
    pub unsafe fn run_planned(
        &self,
        operation: &Operation,
        construct: &Construct,
        context: &mut Context,
    ) -> Result<()> {
        self.carry_out(
            (operation, construct),
            context,
            #[inline(always)]
            |run| match operation {
                Operation::Enter => run.enter(),
                Operation::Exit => run.claim_settled(Purpose::Exit).and_then(|()| run.exit()),
                Operation::Update => {
                    run.claim_settled(Purpose::Update).and_then(|()| run.copy_updates())
                }
                Operation::Attach => run.attach_only(),
                Operation::Launch(kernel, geometry) => run.region(*kernel, geometry),
            },
        )
    }

    /// # Safety
    /// As for [`Self::run`].
    #[cold]
    unsafe fn run_watched(
        &self,
        operation: &Operation,
        construct: &Construct,
        context: &mut Context,
    ) -> Result<()> {
        let mut run = || {
            let result =
                self.carry_out((operation, construct), context, |run| run.watched(operation));
            context.plan.outbox.uses.clear();
            result
        };
        if self.has_interest(Interests::CONSTRUCTS) {
            return self.observe(&Work::Construct(operation, construct), run);
        }
        let _outer = Origin::known().is_none().then(|| self.scene().origin.enter());
        run()
    }

    /// Takes `steps`, and cleans up after them.
    #[inline(always)]
    fn carry_out(
        &self,
        (operation, construct): (&Operation, &Construct),
        Context { heap, caches, plan, .. }: &mut Context,
        steps: impl FnOnce(&mut Run<'_>) -> Result<()>,
    ) -> Result<()> {
        if construct.items.len() > MANY_ITEMS {
            plan.make_room(construct)?;
        }
        let mut run = Run { device: self, construct, plan, heap, caches };
        let result = steps(&mut run);
        if result.is_err() {
            run.undo(matches!(operation, Operation::Enter | Operation::Launch(..)));
        }
        run.finish();
        result.map_err(|error| error.on(self.number()))
    }
}

impl Run<'_> {
    #[inline(always)]
    fn region(&mut self, kernel: KernelId, geometry: &Geometry) -> Result<()> {
        if self.device.properties().is_distant {
            self.launch_whole(kernel, geometry)?;
        } else {
            self.enter()?;
            self.emit_launch(kernel, geometry)?;
            self.flush()?;
        }
        self.exit()
    }

    /// Claims the entries that exist, and waits until their creators are done with them.
    #[inline(always)]
    fn claim_settled(&mut self, purpose: Purpose) -> Result<()> {
        loop {
            self.claim(purpose)?;
            if self.wait_for(Phase::Settled) {
                return Ok(());
            }
        }
    }

    fn attach_only(&mut self) -> Result<()> {
        self.claim_settled(Purpose::Update)?;
        self.claim_attaches(&mut None)?;
        self.attach()
    }

    fn copy_updates(&mut self) -> Result<()> {
        for (index, item) in self.construct.items.iter().enumerate() {
            if item.flags.contains(MapFlags::TO) {
                self.copy(index, Route::ToDevice)?;
            }
            if item.flags.contains(MapFlags::FROM) {
                self.copy(index, Route::ToHost)?;
            }
        }
        self.flush()
    }

    #[cold]
    fn subject(&self, range: HostRange, label: Label) -> Subject {
        self.device.subject(range, label)
    }
}
