//! The target tasks that one task of the host has created, from their start to their completion.
//!
//! A *family* exists while any of them is incomplete. Its state is under the mutex of its shard.
//!
//! 1. Each task holds a share in a [`StandIn`], so libomp's `taskwait`, task groups and barriers wait
//!    for it. Tasks that follow each other in one group share one.
//! 2. A task waits for its earlier siblings here by the family's table, and for the host's by a *gate*:
//!    an empty task of libomp's with the same dependences. It needs none if an earlier gate covers them.
//! 3. A task of the host's waits for a target task through a stand-in of that one's own.
//! 4. While any task is ready, the family has a job in a worker's backlog, or its parent is polling for
//!    one. A worker that takes a task posts the next job, so any number of tasks can block.
//! 5. A parent that waits runs its ready tasks itself, and otherwise sleeps. If the host's tasks are
//!    involved it waits in libomp instead, which may need this thread to run them.
//! 6. libomp's barriers overlook a stand-in whose parent is an explicit task that has ended. So each
//!    child of such a task also has a deferred task of libomp's, which sleeps until it is complete.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use davit_backends::cpu::Controls;
use davit_backends::cpu::openmp::dependences::{Sibling, Table};
use davit_backends::cpu::openmp::task_block::{Routine, TaskBlock};
use davit_backends::lock;
use davit_engine::Device;
use davit_engine::backend::{Job, bucket, fork, poll_briefly, threads};
use davit_engine::tool::Origin;
use davit_engine::tool::waits;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::stand_ins::{self, StandIn};
use super::{entries, host};
use crate::openmp::abi::Dependence;
use crate::process::die;

/// A task of this length is over before a sleeping worker could take the next.
const BRIEF: Duration = Duration::from_micros(20);
/// Longer than it takes to start a task.
const LULL: Duration = Duration::from_micros(2);
/// The most dependences that a family remembers gates for.
const GATED: usize = 1024;

/// A target task that has not run.
pub struct TargetTask {
    pub block: TaskBlock,
    routine: usize,
    device: &'static Device,
    /// Those of the task that created it.
    default_device: i32,
    floats: Controls,
    /// Set if a tool has been told of its submission.
    origin: Option<Box<Origin>>,
}

struct Node {
    /// Written under the family's mutex.
    is_complete: AtomicBool,
    /// Locked only under that one.
    links: Mutex<Links>,
}

#[derive(Default)]
struct Links {
    task: Option<Box<TargetTask>>,
    /// Its predecessors that are not complete, and its gate.
    awaited: usize,
    successors: SmallVec<[Handle; 1]>,
    /// Its share by rule 1, and any stand-in by rule 3.
    share: Option<Arc<StandIn>>,
    own: Option<StandIn>,
    /// Whether a thread may be asleep until it is complete.
    has_waiter: bool,
}

#[derive(Clone)]
struct Handle(Arc<Node>);

type Ready = (Handle, Box<TargetTask>);

#[derive(Default)]
struct Family {
    table: Table<Handle>,
    incomplete: usize,
    ready: VecDeque<Ready>,
    /// The stand-in that further tasks share, and those that a task group has ended the use of.
    shared: Weak<StandIn>,
    earlier: Vec<Weak<StandIn>>,
    /// The dependences that need no gate, since no task of the host's has been created after theirs.
    gated: FxHashSet<Dependence>,
    /// Whether libomp may have a task to run for it (rule 5).
    has_host_tasks: bool,
    /// Rule 4. A job is not urgent if a thread will soon be free for it, or if no core is.
    job: Option<Urgency>,
    /// The tasks that are running, and those of them that are likely to be brief.
    runs: usize,
    brief_runs: usize,
    is_polling: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Soon,
    Now,
}

type Families = FxHashMap<usize, Family>;

#[derive(Default)]
#[repr(align(64))]
struct Shard {
    families: Mutex<Families>,
    /// Counts the changes that a waiting parent might care about, and the parents that sleep.
    changes: AtomicUsize,
    sleepers: AtomicUsize,
    changed: Condvar,
    /// Counts the tasks that have been started.
    started: AtomicUsize,
}

static SHARDS: LazyLock<[Shard; 64]> = LazyLock::new(|| std::array::from_fn(|_| Shard::default()));
/// A parent sees its own family counted here, since it has made that itself.
static FAMILIES: AtomicUsize = AtomicUsize::new(0);
/// Routines whose last run was brief, each at a place that its address gives. Only a hint.
static BRIEF_ROUTINES: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; _];

thread_local! {
    /// The family and the default device of the target task that this thread is running.
    static RUNNING: Cell<Option<(Key, i32)>> = const { Cell::new(None) };
}

/// What a construct's missing `device` clause means, if it is a target task's.
#[inline]
pub fn default_device_of_task() -> Option<i32> {
    RUNNING.get().map(|(_, device)| device)
}

/// Stops libomp from waiting for the family of the task that this thread is running, if there is one.
pub fn abandon_running_task() -> bool {
    let Some((key, _)) = RUNNING.get() else { return false };
    let families = key.lock();
    let family = families.get(&key.0).into_iter();
    let stand_ins = family.flat_map(|family| family.earlier.iter().chain([&family.shared]));
    stand_ins.filter_map(Weak::upgrade).for_each(|stand_in| stand_in.complete());
    true
}

impl Sibling for Handle {
    fn is_complete(&self) -> bool {
        self.0.is_complete.load(Acquire)
    }
}

impl TargetTask {
    pub fn new(
        block: TaskBlock,
        routine: Routine,
        device: &'static Device,
        default_device: i32,
        origin: Option<Box<Origin>>,
    ) -> Self {
        Self {
            block,
            routine: routine as usize,
            device,
            default_device,
            floats: Controls::current(),
            origin,
        }
    }

    fn hint(&self) -> &'static AtomicUsize {
        &BRIEF_ROUTINES[bucket(self.routine, BRIEF_ROUTINES.len())]
    }

    fn run(&self, key: Key) {
        let (outer, _floats) =
            (RUNNING.replace(Some((key, self.default_device))), Controls::preserve());
        self.floats.apply();
        let began = Instant::now();
        // SAFETY: the program has started the task, and it has been taken from the ready ones.
        let body = || unsafe { entries::run(&self.block) };
        self.origin.as_deref().map_or_else(body, |origin| origin.within(body));
        let hint = if began.elapsed() < BRIEF { self.routine } else { 0 };
        if self.hint().load(Relaxed) != hint {
            self.hint().store(hint, Relaxed);
        }
        RUNNING.set(outer);
    }
}

impl Family {
    /// One of the things that a task waits for is over.
    fn release(&mut self, node: Handle) {
        let mut links = lock(&node.0.links);
        links.awaited -= 1;
        if let Some(task) = (links.awaited == 0).then(|| links.task.take()).flatten() {
            drop(links);
            self.ready.push_back((node, task));
        }
    }

    /// The job that rule 4 calls for, if any.
    #[must_use]
    fn next_job(&mut self) -> Option<(&'static Device, Urgency)> {
        let (_, task) = self.ready.front().filter(|_| !self.is_polling)?;
        let can_wait = self.brief_runs > 0 || self.runs >= task.device.backend().workers().cores();
        let urgency = if can_wait { Urgency::Soon } else { Urgency::Now };
        (self.job < Some(urgency)).then(|| (task.device, *self.job.insert(urgency)))
    }
}

/// A task of the host's, by an address inside libomp's record of it.
#[derive(Clone, Copy)]
struct Key(usize);

impl Job for Key {
    fn run(self: Arc<Self>) {
        self.await_lull();
        let mut families = self.lock();
        families.get_mut(&self.0).into_iter().for_each(|family| family.job = None);
        // A parent that is polling takes the next itself, which leaves this worker free to help it.
        while families.get(&self.0).is_some_and(|it| !it.ready.is_empty() && !it.is_polling) {
            families = self.run_one(families, VecDeque::pop_front);
        }
    }
}

impl Key {
    fn shard(self) -> &'static Shard {
        &SHARDS[bucket(self.0, SHARDS.len())]
    }

    fn lock(self) -> MutexGuard<'static, Families> {
        lock(&self.shard().families)
    }

    /// Lets a parent finish a burst of tasks. It usually waits for them next, and then runs them itself
    /// with no further thread to compete for the cores.
    fn await_lull(self) {
        let (began, started) = (Instant::now(), &self.shard().started);
        let mut seen = None;
        while seen.replace(started.load(Relaxed)) != seen && began.elapsed() < BRIEF {
            let paused = Instant::now();
            while paused.elapsed() < LULL {
                std::hint::spin_loop();
            }
        }
    }

    /// Unlocks the family, after a change that may have made a task ready.
    fn unlock(self, mut families: MutexGuard<'_, Families>) {
        let job = families.get_mut(&self.0).and_then(Family::next_job);
        drop(families);
        let Some((device, urgency)) = job else { return };
        let workers = device.backend().workers();
        let posted = match urgency {
            Urgency::Soon => workers.dispatch_soon(Arc::new(self)),
            Urgency::Now => workers.dispatch(Arc::new(self)),
        };
        posted.unwrap_or_else(|error| die(format_args!("a nowait construct: {error}")));
    }

    /// Tells a waiting parent to look again. The family is locked.
    fn notify(self) {
        let Shard { changes, sleepers, changed, .. } = self.shard();
        changes.fetch_add(1, Relaxed);
        if sleepers.load(Relaxed) > 0 {
            changed.notify_all();
        }
    }

    /// Sleeps until that, or until it is done for another family.
    fn sleep(self, families: MutexGuard<'static, Families>) -> MutexGuard<'static, Families> {
        let Shard { sleepers, changed, .. } = self.shard();
        sleepers.fetch_add(1, Relaxed);
        let families = changed.wait(families).unwrap_or_else(PoisonError::into_inner);
        sleepers.fetch_sub(1, Relaxed);
        families
    }

    /// Runs a ready task to its completion. The caller sees to any that are ready then.
    ///
    /// Workers `take` the oldest and a parent the newest, so that in a program's next round each gets
    /// much the same tasks, and finds their data in its cache.
    fn run_one(
        self,
        mut families: MutexGuard<'static, Families>,
        take: fn(&mut VecDeque<Ready>) -> Option<Ready>,
    ) -> MutexGuard<'static, Families> {
        let family = families.get_mut(&self.0).expect("the caller has found it");
        let (node, task) = take(&mut family.ready).expect("the caller has found one");
        let is_brief = usize::from(task.hint().load(Relaxed) == task.routine);
        family.runs += 1;
        family.brief_runs += is_brief;
        self.unlock(families);
        task.run(self);
        drop(task);

        let mut families = self.lock();
        let family = families.get_mut(&self.0).expect("it has an incomplete task");
        node.0.is_complete.store(true, Release);
        let Links { successors, share, own, has_waiter, .. } =
            std::mem::take(&mut *lock(&node.0.links));
        successors.into_iter().for_each(|successor| family.release(successor));
        family.runs -= 1;
        family.brief_runs -= is_brief;
        family.incomplete -= 1;
        // Under the mutex, so that a parent which finds the task complete finds these so too.
        let ends_stand_in = own.is_some() | share.and_then(Arc::into_inner).is_some();
        drop(own);
        if family.is_polling || has_waiter || ends_stand_in {
            self.notify();
        }
        if family.incomplete == 0 {
            families.remove(&self.0);
            FAMILIES.fetch_sub(1, Relaxed);
        }
        families
    }
}

/// The task that a thread of the host's is running.
pub struct Parent {
    key: Key,
    /// libomp's number for that thread.
    thread: i32,
}

impl Parent {
    /// # Safety
    /// The caller has that number, and the result does not leave it.
    pub unsafe fn current(thread: i32) -> Self {
        // SAFETY: `thread` is the caller's number in libomp.
        Self { key: Key(unsafe { (host().async_handle)(thread) }.addr()), thread }
    }

    /// The same, unless it is sure to have no family.
    ///
    /// # Safety
    /// As for [`Self::current`].
    #[inline]
    pub unsafe fn with_children(thread: i32) -> Option<Self> {
        let may_have_any = FAMILIES.load(Relaxed) > 0 && !fork::is_stranded();
        // SAFETY: `thread` is the caller's number in libomp.
        may_have_any.then(|| unsafe { Self::current(thread) })
    }

    fn with_family<R>(&self, body: impl FnOnce(&mut Family) -> R) -> Option<R> {
        self.key.lock().get_mut(&self.key.0).map(body)
    }

    /// Counts a new task, and returns its share in a stand-in (rule 1).
    fn join(&self) -> Arc<StandIn> {
        let mut families = self.key.lock();
        let family = families.entry(self.key.0).or_default();
        family.incomplete += 1;
        let (is_first, shared) = (family.incomplete == 1, family.shared.upgrade());
        if is_first {
            FAMILIES.fetch_add(1, Relaxed);
        }
        drop(families);
        // SAFETY: this is the thread with that number.
        shared.unwrap_or_else(|| unsafe {
            if is_first {
                stand_ins::collect(self.thread, self.key.0);
            }
            Arc::new_cyclic(|own: &Weak<StandIn>| {
                StandIn::new(self.thread, if is_first { self.key.0 } else { own.as_ptr().addr() })
            })
        })
    }

    /// Starts a target task.
    pub fn start(&self, task: Box<TargetTask>, dependences: &[Dependence]) {
        let _inside = threads::enter();
        let (key, node) = (self.key, self.add(task, dependences));
        waits::let_finish(|| {
            self.with_family(|it| it.ready.is_empty() && it.runs == 0) != Some(false)
        });
        if (host().in_explicit_task)() != 0 {
            let sleep = move || {
                let mut families = key.lock();
                lock(&node.0.links).has_waiter = true;
                while !node.is_complete() {
                    families = key.sleep(families);
                }
            };
            // SAFETY: this is the thread with that number.
            unsafe { stand_ins::after_host_tasks(self.thread, dependences, true, sleep) };
        }
    }

    /// Puts a task behind its predecessors (rule 2).
    fn add(&self, task: Box<TargetTask>, dependences: &[Dependence]) -> Handle {
        let (key, share) = (self.key, self.join());
        let mut families = key.lock();
        let family = families.get_mut(&key.0).expect("the task is counted");
        key.shard().started.fetch_add(1, Relaxed);
        family.shared = Arc::downgrade(&share);
        let earlier = family.table.predecessors(dependences);
        let awaited = earlier.len() + 1;
        let links = Links { task: Some(task), awaited, share: Some(share), ..Links::default() };
        let node = Handle(Arc::new(Node { is_complete: false.into(), links: links.into() }));
        earlier.iter().for_each(|it| lock(&it.0.links).successors.push(node.clone()));
        family.table.record(dependences, &node);
        if dependences.iter().all(|it| family.gated.contains(it)) {
            family.release(node.clone());
            key.unlock(families);
            return node;
        }
        drop(families);

        let is_open = Arc::new(AtomicBool::new(false));
        let (gate, gated) = (Arc::clone(&is_open), node.clone());
        let open = move || {
            let mut families = key.lock();
            gate.store(true, Relaxed);
            families.get_mut(&key.0).expect("the task is counted").release(gated);
            key.unlock(families);
        };
        // SAFETY: this is the thread with that number.
        unsafe { stand_ins::after_host_tasks(self.thread, dependences, false, open) };
        self.with_family(|family| {
            let is_open = is_open.load(Relaxed);
            family.has_host_tasks |= !is_open;
            if family.gated.len() > GATED {
                family.gated.clear();
            }
            // A later task with an exclusive one follows this task, and so its gate.
            family.gated.extend(dependences.iter().filter(|it| is_open || it.is_exclusive()));
        });
        node
    }

    pub fn note_host_task(&self) {
        self.with_family(|family| family.has_host_tasks = true);
    }

    /// The further dependences that make a task of the host's wait for target tasks (rule 3).
    pub fn order_host_task(&self, dependences: &[Dependence]) -> SmallVec<[Dependence; 4]> {
        let earlier = self.with_family(|family| {
            family.has_host_tasks = true;
            family.gated.clear();
            family.table.predecessors(dependences)
        });
        let wait_for = |node: Handle| {
            let address = Arc::as_ptr(&node.0).addr();
            let lacks_one =
                |_: &mut Family| !node.is_complete() && lock(&node.0.links).own.is_none();
            if self.with_family(lacks_one) == Some(true) {
                // SAFETY: this is the thread with that number.
                let mut new = Some(unsafe { StandIn::new(self.thread, address) });
                self.with_family(|_| {
                    if !node.is_complete() {
                        lock(&node.0.links).own = new.take();
                    }
                });
            }
            Dependence::input(address)
        };
        earlier.into_iter().flatten().map(wait_for).collect()
    }

    /// Waits until `is_over`, unless rule 5 forbids that. Says whether it has.
    fn wait(&self, runs_tasks: bool, is_over: impl Fn() -> bool) -> bool {
        let (key, shard) = (self.key, self.key.shard());
        let (mut families, mut has_polled) = (key.lock(), false);
        loop {
            let Some(family) = families.get_mut(&key.0) else { return true };
            family.is_polling = false;
            if family.has_host_tasks || is_over() {
                key.unlock(families);
                return is_over();
            }
            if runs_tasks && !family.ready.is_empty() {
                (families, has_polled) = (key.run_one(families, VecDeque::pop_back), false);
            } else if !has_polled {
                family.is_polling = runs_tasks;
                let seen = shard.changes.load(Relaxed);
                drop(families);
                has_polled = !poll_briefly(|| shard.changes.load(Relaxed) != seen || is_over());
                families = key.lock();
            } else {
                families = key.sleep(families);
            }
        }
    }

    pub fn wait_for_children(&self) {
        self.wait(true, || false);
    }

    /// Says whether the target tasks that these dependences name are complete now.
    pub fn wait_for_predecessors(&self, dependences: &[Dependence]) -> bool {
        let earlier = self.with_family(|family| family.table.predecessors(dependences));
        earlier.into_iter().flatten().all(|node| {
            self.with_family(|_| lock(&node.0.links).has_waiter = true);
            self.wait(false, || node.is_complete())
        })
    }

    /// Later tasks are in a new task group, and need a stand-in that is too. Returns the last one.
    fn close_stand_in(&self) -> Weak<StandIn> {
        let close = |family: &mut Family| {
            let last = std::mem::take(&mut family.shared);
            family.earlier.retain(|it| it.strong_count() > 0);
            family.earlier.push(last.clone());
            last
        };
        self.with_family(close).unwrap_or_default()
    }

    pub fn begin_group(&self) {
        self.close_stand_in();
    }

    pub fn end_group(&self) {
        let last = self.close_stand_in();
        self.wait(false, || last.strong_count() == 0);
    }
}
