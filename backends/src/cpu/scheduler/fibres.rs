//! The members of one group taking turns on one system thread.
//!
//! The thread runs member after member on the stack that it came with, the *root*. So a group in
//! which nobody waits is a plain loop. When the root's member waits, the root runs a *round*: each
//! suspended fibre gets the thread once, in order, and then new members start on new fibres. When a
//! fibre's member waits, it returns to the round.
//!
//! Groups nest, as threads do in a team: the root of the inner one is a member of the outer. If a
//! whole round gets nowhere, that member waits in the outer group. If there is none, the thread idles.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::ptr::null;

use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::context::{Context, Status};
use super::stacks::Stack;
use super::supply::Supply;
use super::{Group, Launch, Members, preempt};
use crate::cpu::floats::Controls;

/// A thread claims no more teams while it has this many that wait, or this many fibres in all.
const WAITING_TEAMS: usize = 128;
const FIBRES: usize = 4096;

type Fibre = Coroutine<(), Status, (), Stack>;

/// One thread's share in a group.
pub(super) struct Runner<'a> {
    pub launch: &'a Launch<'a>,
    group: &'a Group<'a>,
    context: &'static Context,
    supply: Supply<'a>,
    /// The runner of the member that this group belongs to, on this thread.
    outer: Option<&'a Runner<'a>>,
    /// That of the fibre that is running; null while the root is.
    yielder: Cell<*const Yielder<(), Status>>,
    /// The suspended ones. Only the root uses the list.
    fibres: RefCell<Vec<Fibre>>,
    /// The outermost runner keeps idle stacks for all.
    stacks: RefCell<Vec<Stack>>,
    /// What each member starts with, if the image can change them.
    floats: Option<Controls>,
}

impl<'a> Runner<'a> {
    #[inline]
    pub fn new(
        launch: &'a Launch<'a>,
        group: &'a Group<'a>,
        context: &'static Context,
        supply: Supply<'a>,
    ) -> Self {
        // SAFETY: the present runner is waiting for the member that makes this one.
        let outer = unsafe { context.runner() };
        let floats = launch.code.changes_floats.then(Controls::current);
        let (yielder, fibres, stacks) = (Cell::new(null()), RefCell::default(), RefCell::default());
        Self { launch, group, context, supply, outer, yielder, fibres, stacks, floats }
    }

    /// Runs members until none is left to start, and those that have started here are finished.
    #[inline]
    pub fn run(&self) {
        let outer = self.context.set_runner(self);
        preempt::arm(self.context);
        self.run_members(None, false);
        while !self.fibres.borrow().is_empty() {
            self.context.pause(Status::Blocked);
        }
        self.context.restore(outer);
        self.floats.inspect(|floats| floats.apply());
        if self.outer.is_none() && self.stacks.borrow().capacity() > 0 {
            self.launch.scheduler.stacks.give_back(self.stacks.take());
        }
    }

    #[inline]
    fn run_members(&self, mut first: Option<Range<u64>>, is_waiting: bool) {
        while let Some(members) = first.take().or_else(|| self.supply.take(is_waiting)) {
            self.context.note_progress();
            self.floats.inspect(|floats| floats.apply());
            (self.group.body)(members, self.context);
        }
    }

    /// Calls for helpers, however busy the cores are, for each of the thread's groups that has
    /// turned out to be long. The running member may be waiting for one that has not started.
    pub fn seek_help(&self) {
        self.supply.seek_help(true, true);
        self.outer.inspect(|outer| outer.seek_help());
    }

    /// Whether a member can give the thread to another.
    pub fn interleaves(&self) -> bool {
        self.group.members != Members::Blocks
    }

    /// Lets the other members run, for the one that is running. Returns how the thread as a whole
    /// has got on, if that is known.
    pub fn pause(&self, own: Status) -> Option<Status> {
        // SAFETY: the pointer is set while that fibre runs, and this is its stack.
        if let Some(yielder) = unsafe { self.yielder.get().as_ref() } {
            self.context.note_switch();
            yielder.suspend(own);
            self.yielder.set(yielder);
            return None;
        }
        let status = self.round(own);
        self.yielder.set(null());
        match self.outer {
            Some(outer) if status != Status::Progress => outer.pause(status),
            _ => Some(status),
        }
    }

    fn round(&self, mut status: Status) -> Status {
        let mut fibres = self.fibres.borrow_mut();
        if !fibres.is_empty() {
            self.context.note_switch();
        }
        let mut is_finished = |fibre: &mut Fibre| {
            let result = fibre.resume(()).as_yield();
            status = status.max(result.unwrap_or(Status::Progress));
            result.is_none()
        };
        fibres.extract_if(.., &mut is_finished).for_each(|fibre| self.recycle(fibre));

        let wants_more = |status| match self.group.members {
            Members::Blocks => false,
            Members::Teams | Members::OrderedTeams => {
                matches!(status, Status::Queued | Status::Spinning)
            }
            Members::Threads => true,
        };
        // Those that it has claimed always start, since a waiting team may need one of them.
        let has_room = |waiting: usize| {
            self.group.members == Members::Threads
                || self.supply.has_claimed()
                || waiting < WAITING_TEAMS && self.context.fibres.get() < FIBRES
        };
        let mut last = status;
        while wants_more(last) && has_room(fibres.len()) && !self.supply.is_exhausted() {
            let Some(mut fibre) = self.supply.take(true).and_then(|it| self.new_fibre(it)) else {
                break;
            };
            status = Status::Progress;
            match fibre.resume(()) {
                CoroutineResult::Yield(its) => {
                    fibres.push(fibre);
                    // Teams that have waited for longer get their chance after each part.
                    last = if self.supply.has_claimed() { its } else { Status::Progress };
                }
                CoroutineResult::Return(()) => self.recycle(fibre),
            }
        }
        status
    }

    fn outermost(&self) -> &Self {
        self.outer.map_or(self, |outer| outer.outermost())
    }

    fn new_fibre(&self, members: Range<u64>) -> Option<Fibre> {
        let stack = self.launch.scheduler.stacks.take(&mut self.outermost().stacks.borrow_mut());
        let stack = stack.map_err(|error| self.launch.fail(error)).ok()?;
        self.context.fibres.set(self.context.fibres.get() + 1);
        let body = move |yielder: &Yielder<(), Status>, ()| {
            self.yielder.set(yielder);
            self.context.begin_fibre(self);
            self.run_members(Some(members), true);
        };
        // SAFETY: `run` finishes every fibre, so what this one borrows outlives it.
        Some(unsafe { Fibre::with_stack_unchecked(stack, body) })
    }

    fn recycle(&self, fibre: Fibre) {
        self.context.fibres.set(self.context.fibres.get() - 1);
        self.outermost().stacks.borrow_mut().push(fibre.into_stack());
    }
}
