//! The members of one group taking turns on one system thread.
//!
//! The thread runs member after member on the stack that it came with, the *root*. So a group in
//! which nobody waits is a plain loop. When the root's member waits, a *round* begins: each suspended
//! fibre gets the thread in order, and passes it on when it has to wait or is finished. After the
//! last, new members start on new fibres, and then the root goes on.
//!
//! Groups nest, as threads do in a team: the root of the inner one is a member of the outer. If a
//! whole round gets nowhere, that member waits in the outer group. If there is none, the thread idles.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use super::context::{Context, Status};
use super::stacks::Stack;
use super::supply::Supply;
use super::switch::{Saved, switch};
use super::{Group, Launch, Members, preempt};

/// A thread claims no more teams while it has this many that wait, or this many fibres in all.
const WAITING_TEAMS: usize = 128;
const FIBRES: usize = 4096;
/// The root's place among the fibres, which comes before the first.
const ROOT: usize = usize::MAX;

struct Fibre {
    saved: Saved,
    is_finished: bool,
    stack: Stack,
}

/// What the fibres of a round share.
#[derive(Default)]
struct Round {
    fibres: Vec<Fibre>,
    root: Saved,
    /// The greatest that a member has reported. It is `None` between rounds.
    status: Option<Status>,
    has_started_any: bool,
    has_finished_any: bool,
}

/// One thread's share in a group.
pub(super) struct Runner<'a> {
    pub launch: &'a Launch<'a>,
    group: &'a Group<'a>,
    context: &'static Context,
    supply: Supply<'a>,
    /// The runner of the member that this group belongs to, on this thread.
    outer: Option<&'a Runner<'a>>,
    /// The place of the fibre that is running.
    current: Cell<usize>,
    /// It is never borrowed across a switch.
    round: RefCell<Round>,
    /// The outermost runner keeps idle stacks for all.
    stacks: RefCell<Vec<Stack>>,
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
        let (current, round, stacks) = (Cell::new(ROOT), RefCell::default(), RefCell::default());
        Self { launch, group, context, supply, outer, current, round, stacks }
    }

    /// Runs members until none is left to start, and those that have started here are finished.
    #[inline]
    pub fn run(&self) {
        let outer = self.context.set_runner(self);
        preempt::arm(self.context);
        self.run_members(None, false);
        while !self.round.borrow().fibres.is_empty() {
            self.context.pause(Status::Blocked);
        }
        self.context.restore(outer);
        if let Some(floats) = &self.supply.floats {
            floats.apply();
        }
        if self.outer.is_none() && self.stacks.borrow().capacity() > 0 {
            self.launch.scheduler.stacks.give_back(self.stacks.take());
        }
    }

    #[inline]
    fn run_members(&self, mut first: Option<Range<u64>>, is_waiting: bool) {
        while let Some(members) = first.take().or_else(|| self.supply.take(is_waiting)) {
            self.context.note_progress();
            if let Some(floats) = &self.supply.floats {
                floats.apply();
            }
            (self.group.body)(members, self.context);
        }
    }

    /// What a new fibre does. `runner` is the address of its runner.
    unsafe extern "C" fn run_fibre(runner: usize, member: u64) -> ! {
        // SAFETY: `run` finishes every fibre, so the runner outlives this one.
        let this = unsafe { &*std::ptr::with_exposed_provenance::<Runner<'_>>(runner) };
        this.context.begin_fibre(this);
        this.run_members(Some(member..member + 1), true);
        {
            let round = &mut *this.round.borrow_mut();
            (round.fibres[this.current.get()].is_finished, round.has_finished_any) = (true, true);
        }
        this.pass_on(Status::Progress);
        unreachable!("a finished fibre is dropped at the end of its round")
    }

    /// Calls for helpers, however busy the cores are, for each of the thread's groups that has
    /// turned out to be long. The running member may be waiting for one that has not started.
    pub fn seek_help(&self) {
        self.supply.seek_help(true, true);
        if let Some(outer) = &self.outer {
            outer.seek_help();
        }
    }

    /// Whether a member can be made to give the thread to another.
    pub fn interleaves(&self) -> bool {
        !matches!(self.group.members, Members::Blocks | Members::WaitingBlocks)
    }

    /// Lets the other members run, for the one that is running. Returns how the thread as a whole
    /// has got on, if that is known.
    #[inline]
    pub fn pause(&self, own: Status) -> Option<Status> {
        self.pass_on(own);
        (self.current.get() == ROOT).then(|| self.end_round())?
    }

    /// Gives the thread to the next in the round.
    #[inline]
    fn pass_on(&self, own: Status) {
        let mut round = self.round.borrow_mut();
        round.status = round.status.max(Some(own));
        let (from, mut to) = (self.current.get(), self.current.get().wrapping_add(1));
        if to == round.fibres.len() && !self.start_another(&mut round, own) {
            to = ROOT;
        }
        if to == from {
            return;
        }
        if let Some(next) = round.fibres.get(to.wrapping_add(1)) {
            next.saved.prefetch();
        }
        let Round { fibres, root, .. } = &mut *round;
        let target = fibres.get(to).map_or(*root, |fibre| fibre.saved);
        let place = std::ptr::from_mut(fibres.get_mut(from).map_or(root, |fibre| &mut fibre.saved));
        drop(round);
        self.current.set(to);
        self.context.note_switch();
        // SAFETY: every stack but the running one is suspended in this call, or is new. The place is
        // written before anything else can move the list.
        unsafe { switch(place, target) };
    }

    /// Adds a fibre with a new member, if one should start. `own` is what the last has reported.
    fn start_another(&self, round: &mut Round, own: Status) -> bool {
        let frees_core = |status| matches!(status, Status::Queued | Status::Spinning);
        let is_due = match self.group.members {
            Members::Blocks => false,
            Members::Threads => true,
            // Teams that have waited for longer get their chance after each part.
            _ if round.has_started_any => frees_core(own) && self.supply.has_claimed(),
            // Those that it has claimed always start, since a waiting team may need one of them.
            _ => {
                let has_room =
                    round.fibres.len() < WAITING_TEAMS && self.context.fibres.get() < FIBRES;
                round.status.is_some_and(frees_core) && (has_room || self.supply.has_claimed())
            }
        };
        let Some(members) = is_due.then(|| self.supply.take(true)).flatten() else { return false };
        let stack = self.launch.scheduler.stacks.take(&mut self.outermost().stacks.borrow_mut());
        let Ok(mut stack) = stack.map_err(|error| self.launch.fail(error)) else { return false };
        let words = (std::ptr::from_ref(self).expose_provenance(), members.start);
        let saved = Saved::start(&mut stack, Self::run_fibre, words);
        round.fibres.push(Fibre { saved, is_finished: false, stack });
        (round.status, round.has_started_any) = (Some(Status::Progress), true);
        self.context.fibres.set(self.context.fibres.get() + 1);
        true
    }

    #[inline(never)]
    fn end_round(&self) -> Option<Status> {
        let status = {
            let round = &mut *self.round.borrow_mut();
            if std::mem::take(&mut round.has_finished_any) {
                let before = round.fibres.len();
                let finished = round.fibres.extract_if(.., |fibre| fibre.is_finished);
                self.outermost().stacks.borrow_mut().extend(finished.map(|fibre| fibre.stack));
                self.context.fibres.set(self.context.fibres.get() + round.fibres.len() - before);
            }
            round.has_started_any = false;
            round.status.take()?
        };
        match self.outer {
            Some(outer) if status != Status::Progress => outer.pause(status),
            _ => Some(status),
        }
    }

    fn outermost(&self) -> &Self {
        self.outer.map_or(self, |outer| outer.outermost())
    }
}
