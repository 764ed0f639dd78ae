//! Constructs with one item, which are the commonest. With one entry there is nothing to plan:
//! the steps of [`super`] follow each other in a straight line. Whatever is unusual (a wait, an
//! overlap, a pointer to attach, a modifier) is left to the planner, before anything has changed.

use super::describe::{Arg, Construct, Item, MapFlags, Operation, When};
use crate::addr::HostRange;
use crate::command::{Command, Route, Value};
use crate::context::Context;
use crate::device::Device;
use crate::error::Result;
use crate::mapping::{Counts, Phase, Released, Storage, User};
use crate::reclaim::Guard;

/// The modifiers that are left to the planner.
const PLANNED: MapFlags = MapFlags::ALWAYS.union(MapFlags::DELETE);

impl Device {
    /// Does what [`Self::run`] would with this one item and no kernel, so that an interface need
    /// not build a [`Construct`]. `pointer` is one to attach [`When::New`]. Returns false, having
    /// changed nothing, if that takes more than the usual.
    ///
    /// # Safety
    /// As for [`Self::run`].
    #[inline(always)]
    pub unsafe fn try_single(
        &self,
        operation: &Operation,
        item: &Item,
        pointer: Option<HostRange>,
        context: &mut Context,
    ) -> Result<bool> {
        self.load_programs(context)?;
        let guard = context.heap.pin();
        if item.flags.intersects(PLANNED) || self.is_watched() {
            return Ok(false);
        }
        let user = match (operation, self.mappings.containing(item.range, &guard, &context.heap)) {
            (Operation::Enter, Some(entry)) => return Ok(entry.count(item.counts())),
            (Operation::Exit, Some(entry)) if entry.uncount(item.counts()) => return Ok(true),
            (Operation::Exit | Operation::Update, Some(entry)) => entry.use_settled(Counts::NONE),
            (Operation::Enter, None) if self.may_create(item, pointer, &guard, context) => None,
            _ => return Ok(false),
        };
        drop(guard);
        // SAFETY: the caller's contract.
        unsafe {
            match (operation, user) {
                (Operation::Enter, _) => Ok(self
                    .create_filled(item, context)?
                    .map(|user| self.leave(user, &mut context.caches, &mut context.heap))
                    .is_some()),
                (Operation::Exit, Some(user)) => {
                    self.release_single(user, item, true, context).map(|()| true)
                }
                (_, Some(user)) => self.update_single(user, item, context),
                (_, None) => Ok(false),
            }
        }
    }

    /// [`Self::try_single`] for a whole construct, and a launch too.
    ///
    /// # Safety
    /// As for [`Self::run`].
    #[inline(always)]
    pub(super) unsafe fn try_without_plan(
        &self,
        operation: &Operation,
        construct: &Construct,
        context: &mut Context,
    ) -> Result<bool> {
        let (item, pointer) = match (&construct.items[..], &construct.attaches[..]) {
            _ if !construct.privates.is_empty() || !construct.sections.is_empty() => {
                return Ok(false);
            }
            ([item], []) => (item, None),
            ([item], [attach]) if attach.when == When::New => (item, Some(attach.pointer)),
            _ => return Ok(false),
        };
        let &Operation::Launch(kernel, geometry) = operation else {
            // SAFETY: the caller's contract.
            return unsafe { self.try_single(operation, item, pointer, context) };
        };
        if item.flags.intersects(PLANNED)
            || self.properties().is_distant
            || construct.args.iter().any(|arg| matches!(arg, Arg::Private(_)))
        {
            return Ok(false);
        }
        let guard = context.heap.pin();
        let found = self.mappings.containing(item.range, &guard, &context.heap);
        let creates = found.is_none() && self.may_create(item, pointer, &guard, context);
        let user = found.and_then(|entry| entry.use_settled(item.counts()));
        drop(guard);
        // SAFETY: the caller's contract. We use the entry until the kernel is done.
        unsafe {
            let Some(user) = (if creates { self.create_filled(item, context)? } else { user })
            else {
                return Ok(false);
            };
            let batch = &mut context.plan.outbox.batch;
            batch.values.extend(construct.args.iter().map(|arg| match *arg {
                Arg::Mapped { item: 0, base } => Value::Word(user.translate(base).0 as u64),
                Arg::Mapped { base, .. } => Value::Word(base.0 as u64),
                other => other.value().expect("there is no private buffer"),
            }));
            batch.commands.push(Command::Launch { kernel, geometry, args: 0..batch.values.len() });
            let launched = self.flush(&mut context.plan.outbox);
            launched
                .clone()
                .and(self.release_single(user, item, launched.is_ok() || !creates, context))
                .map(|()| true)
        }
    }

    /// Whether an item that no entry contains calls for a new one, and for nothing else.
    #[inline(always)]
    fn may_create(
        &self,
        item: &Item,
        pointer: Option<HostRange>,
        guard: &Guard,
        context: &Context,
    ) -> bool {
        let is_mapped = |pointer| {
            item.range.contains(pointer)
                || self.mappings.containing(pointer, guard, &context.heap).is_some()
        };
        !item.range.is_empty()
            && !item.flags.contains(MapFlags::PRESENT)
            && !pointer.is_some_and(is_mapped)
    }

    /// Makes a settled entry. `None` if another overlaps the item.
    ///
    /// # Safety
    /// The item is readable.
    #[inline(never)]
    unsafe fn create_filled(&self, item: &Item, context: &mut Context) -> Result<Option<User>> {
        let Some(user) = self.create(item, &mut context.caches, &mut context.heap)? else {
            return Ok(None);
        };
        self.backend.host_mapped(item.range);
        // SAFETY: the caller's contract. After a failure the entry is ours to end.
        unsafe {
            if item.flags.contains(MapFlags::TO)
                && let Err(error) = self.copy_single(&user, item, Route::ToDevice, context)
            {
                self.end(user, &mut context.caches, &mut context.heap);
                return Err(error);
            }
        }
        user.advance(Phase::Settled);
        Ok(Some(user))
    }

    /// Releases the item's count and stops using its entry, which is or was settled.
    ///
    /// # Safety
    /// The item is writable if it is to be copied back.
    #[inline(never)]
    unsafe fn release_single(
        &self,
        user: User,
        item: &Item,
        may_copy: bool,
        context: &mut Context,
    ) -> Result<()> {
        let copies_back = may_copy
            && item.flags.contains(MapFlags::FROM)
            && user.state().storage() != Storage::InPlace;
        // SAFETY: the caller's contract. The last reference ends the entry, after its copy.
        unsafe {
            if user.release(item.counts(), Counts::NONE, copies_back) == Released::StillMapped {
                self.leave(user, &mut context.caches, &mut context.heap);
                return Ok(());
            }
            let copied = if copies_back {
                self.copy_single(&user, item, Route::ToHost, context)
            } else {
                Ok(())
            };
            self.end(user, &mut context.caches, &mut context.heap);
            copied
        }
    }

    /// # Safety
    /// The item is valid for the copies that it asks for.
    #[inline(always)]
    unsafe fn update_single(&self, user: User, item: &Item, context: &mut Context) -> Result<bool> {
        // SAFETY: the caller's contract. We do not end the entry.
        unsafe {
            let route = match item.flags & (MapFlags::TO | MapFlags::FROM) {
                MapFlags::TO => Some(Route::ToDevice),
                MapFlags::FROM => Some(Route::ToHost),
                _ => None,
            };
            let copied = route.map_or(Ok(false), |route| {
                self.copy_single(&user, item, route, context).map(|()| true)
            });
            self.leave(user, &mut context.caches, &mut context.heap);
            copied
        }
    }

    /// # Safety
    /// The item lies in the entry, and is valid for this copy.
    #[inline(always)]
    unsafe fn copy_single(
        &self,
        user: &User,
        item: &Item,
        route: Route,
        context: &mut Context,
    ) -> Result<()> {
        let outbox = &mut context.plan.outbox;
        // SAFETY: the caller's contract, and we use the entry until the flush.
        unsafe {
            self.copy_item::<false>(user, item.range, None, route, outbox)?;
            self.flush(outbox)
        }
    }
}
