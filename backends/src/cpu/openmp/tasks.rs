//! Explicit tasks.
//!
//! A task runs at once, on the thread that creates it, unless it has to wait for another or its team
//! has other cores to run it. Then it goes to the team's [`Pool`], from which threads take tasks
//! wherever they wait. A thread that waits inside a task takes only that one's descendants, as
//! OpenMP requires of tied tasks.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use super::Location;
use super::dependences::{Dependence, Sibling, Table};
use super::settings::Icvs;
use super::task_block::{Record, Routine, TaskBlock, flags};
use super::task_groups::TaskGroup;
use super::thread::Thread;
use crate::cpu::monitor::Synchronization;
use crate::cpu::scheduler::Status;
use crate::lock;

/// With this many tasks waiting for each core, a thread runs its next one itself.
const QUEUED_PER_CORE: usize = 16;

/// A task as a thread runs it, whether implicit or explicit.
pub(super) struct Frame {
    pub icvs: Icvs,
    pub owner_number: Option<u32>,
    pub group: Option<Arc<TaskGroup>>,
    task: Option<Arc<Task>>,
    /// Whether an untied task has asked to be called again, for its next part.
    continues: bool,
    children: Option<Box<Children>>,
}

struct Children {
    parent: Arc<Parent>,
    dependences: Table<Arc<Task>>,
}

/// What a task's children know of it.
struct Parent {
    /// Children that are not complete.
    incomplete: AtomicUsize,
    outer: Option<Arc<Parent>>,
}

pub(super) struct Task {
    pub block: TaskBlock,
    icvs: Icvs,
    is_final: bool,
    parent: Arc<Parent>,
    group: Option<Arc<TaskGroup>>,
    pool: Arc<Pool>,
    /// Predecessors that are not complete, and one more until all have been counted.
    awaited: AtomicUsize,
    /// Its code, and its event if it is detached.
    unfinished: AtomicUsize,
    /// Written under the mutex of `successors`.
    is_complete: AtomicBool,
    successors: Mutex<Vec<Arc<Task>>>,
}

/// A team's tasks.
#[derive(Default)]
pub(super) struct Pool {
    incomplete: AtomicUsize,
    ready: Mutex<VecDeque<Arc<Task>>>,
    /// The length of that, for polling without the mutex.
    queued: AtomicUsize,
}

impl Frame {
    #[inline]
    pub fn implicit(icvs: Icvs) -> Self {
        Self { icvs, owner_number: None, group: None, task: None, continues: false, children: None }
    }

    pub fn is_explicit(&self) -> bool {
        self.task.is_some()
    }

    pub fn is_final(&self) -> bool {
        self.task.as_ref().is_some_and(|task| task.is_final)
    }

    fn children(&mut self) -> &mut Children {
        self.children.get_or_insert_with(|| {
            let outer = self.task.as_ref().map(|task| Arc::clone(&task.parent));
            let parent = Arc::new(Parent { incomplete: AtomicUsize::new(0), outer });
            Box::new(Children { parent, dependences: Table::default() })
        })
    }
}

impl Drop for Parent {
    /// Without recursion, since each task of a long chain may have created the next.
    fn drop(&mut self) {
        let mut outer = self.outer.take();
        while let Some(mut parent) = outer.and_then(Arc::into_inner) {
            outer = parent.outer.take();
        }
    }
}

impl Sibling for Arc<Task> {
    fn is_complete(&self) -> bool {
        self.is_complete.load(Acquire)
    }
}

impl Task {
    /// Takes back the reference that compiled code has held since the task was allocated.
    ///
    /// # Safety
    /// The record is from [`allocate`], and this is done once.
    pub unsafe fn from_record(record: *mut Record) -> Arc<Self> {
        // SAFETY: the record holds one reference from `allocate`, which is taken once.
        unsafe { Arc::from_raw(std::ptr::with_exposed_provenance((*TaskBlock::owner(record))[0])) }
    }

    fn descends_from(&self, ancestor: &Parent) -> bool {
        let mut line = std::iter::successors(Some(&*self.parent), |it| it.outer.as_deref());
        line.any(|parent| std::ptr::eq(parent, ancestor))
    }

    /// Its code has ended, or its event has been fulfilled.
    fn finish_part(&self) {
        if self.unfinished.fetch_sub(1, AcqRel) > 1 {
            return;
        }
        let successors = {
            let mut successors = lock(&self.successors);
            self.is_complete.store(true, Release);
            std::mem::take(&mut *successors)
        };
        let released = successors.into_iter().filter(|it| it.awaited.fetch_sub(1, AcqRel) == 1);
        released.for_each(|task| self.pool.push(task));
        self.group.iter().for_each(|group| _ = group.incomplete.fetch_sub(1, Release));
        self.parent.incomplete.fetch_sub(1, Release);
        self.pool.incomplete.fetch_sub(1, Release);
    }
}

impl Pool {
    fn push(&self, task: Arc<Task>) {
        let mut ready = lock(&self.ready);
        ready.push_back(task);
        self.queued.store(ready.len(), Relaxed);
    }

    /// The newest descendant of `ancestor`, whose data is likely to be in the cache; or with no
    /// ancestor the oldest task, which is likely to be large.
    fn take(&self, ancestor: Option<&Parent>) -> Option<Arc<Task>> {
        if self.queued.load(Relaxed) == 0 {
            return None;
        }
        let mut ready = lock(&self.ready);
        let newest = |ancestor| ready.iter().rposition(|task| task.descends_from(ancestor));
        let index = ancestor.map_or(Some(0), newest)?;
        let task = ready.remove(index);
        self.queued.store(ready.len(), Relaxed);
        task
    }
}

impl Thread<'_> {
    pub(super) fn new_task(&self, block: TaskBlock, is_final: bool) -> Arc<Task> {
        let frame = &mut *self.task.borrow_mut();
        Arc::new(Task {
            block,
            icvs: frame.icvs,
            is_final: is_final || frame.is_final(),
            parent: Arc::clone(&frame.children().parent),
            group: frame.group.clone(),
            pool: Arc::clone(&self.team.rare().tasks),
            awaited: AtomicUsize::new(1),
            unfinished: AtomicUsize::new(1),
            is_complete: AtomicBool::new(false),
            successors: Mutex::default(),
        })
    }

    /// A task like `pattern`, with a copy of its memory.
    pub(super) fn duplicate_task(&self, pattern: &Task) -> Arc<Task> {
        self.new_task(pattern.block.duplicate(), pattern.is_final)
    }

    fn count(task: &Task) {
        task.group.iter().for_each(|group| _ = group.incomplete.fetch_add(1, Relaxed));
        task.parent.incomplete.fetch_add(1, Relaxed);
        task.pool.incomplete.fetch_add(1, Relaxed);
    }

    /// Runs a new task, now or later.
    pub(super) fn submit(&self, task: Arc<Task>, dependences: &[Dependence], may_defer: bool) {
        Self::count(&task);
        let may_defer = may_defer && !self.task.borrow().is_final();
        if !may_defer {
            self.await_dependences(dependences);
        }
        if !dependences.is_empty() {
            let mut frame = self.task.borrow_mut();
            let table = &mut frame.children().dependences;
            for earlier in table.predecessors(dependences) {
                let mut successors = lock(&earlier.successors);
                if !earlier.is_complete() {
                    task.awaited.fetch_add(1, Relaxed);
                    successors.push(Arc::clone(&task));
                }
            }
            table.record(dependences, &task);
        }
        if task.awaited.fetch_sub(1, AcqRel) > 1 {
            return self.tell_monitor(Synchronization::Release);
        }
        // Which thread adds which part decides how a task reduction rounds.
        let is_worth_sharing = self.team.is_spread()
            && task.pool.queued.load(Relaxed) < QUEUED_PER_CORE * self.team.cores as usize
            && !task.group.as_ref().is_some_and(|group| group.is_reducing());
        if may_defer && is_worth_sharing {
            Arc::clone(&task.pool).push(task);
        } else {
            self.execute(task);
        }
    }

    fn enter_task(&self, task: Arc<Task>) {
        let (group, icvs) = (task.group.clone(), task.icvs);
        let outer = self.task.replace(Frame { group, task: Some(task), ..Frame::implicit(icvs) });
        self.rare().borrow_mut().suspended.push(outer);
    }

    /// Runs the parts of the present task that it has asked for, and ends it.
    fn leave_task(&self) {
        let Some(task) = self.task.borrow().task.clone() else { return };
        // SAFETY: the compiled code has filled in the record, and this is the task's one run.
        unsafe {
            while std::mem::take(&mut self.task.borrow_mut().continues) {
                task.block.run(0);
            }
            task.block.destroy_privates(0);
        }
        let outer = self.rare().borrow_mut().suspended.pop();
        outer.into_iter().for_each(|outer| drop(self.task.replace(outer)));
        task.finish_part();
    }

    fn execute(&self, task: Arc<Task>) {
        let is_cancelled = task.group.as_ref().is_some_and(|group| group.is_cancelled())
            || self.team.is_cancelled.load(Relaxed);
        // A detached task runs all the same, since its code may be what fulfils its event.
        let is_cancelled = is_cancelled && task.unfinished.load(Relaxed) == 1;
        self.enter_task(task);
        self.task.borrow_mut().continues = !is_cancelled;
        self.leave_task();
    }

    #[inline]
    fn run_tasks_until(&self, ancestor: Option<&Parent>, is_over: impl Fn() -> bool) {
        loop {
            let mut task = None;
            self.wait(Status::Blocked, || {
                is_over() || {
                    task = self.team.tasks().and_then(|pool| pool.take(ancestor));
                    task.is_some()
                }
            });
            let Some(task) = task else { return };
            self.tell_monitor(Synchronization::Acquire);
            self.execute(task);
            self.tell_monitor(Synchronization::Release);
        }
    }

    /// Waits at a barrier.
    #[inline]
    pub(super) fn run_any_tasks_until(&self, is_over: impl Fn() -> bool) {
        self.run_tasks_until(None, is_over);
    }

    /// Waits inside a task, for some of its descendants.
    pub(super) fn run_descendants_until(&self, is_over: impl Fn() -> bool) {
        if !is_over() {
            let own = Arc::clone(&self.task.borrow_mut().children().parent);
            self.run_tasks_until(Some(&own), is_over);
            self.tell_monitor(Synchronization::Acquire);
        }
    }

    #[inline]
    pub(super) fn finish_team_s_tasks(&self) {
        if let Some(pool) = self.team.tasks() {
            self.run_any_tasks_until(|| pool.incomplete.load(Acquire) == 0);
        }
    }

    pub(super) fn await_dependences(&self, dependences: &[Dependence]) {
        let earlier = self.task.borrow_mut().children().dependences.predecessors(dependences);
        earlier.iter().for_each(|task| self.run_descendants_until(|| task.is_complete()));
    }
}

pub(super) extern "C" fn allocate(
    _: Location,
    _: i32,
    flags: i32,
    size: usize,
    shareds: usize,
    routine: Routine,
) -> *mut Record {
    let block = TaskBlock::new(flags, size, shareds, routine);
    let task = Thread::current().new_task(block, flags & flags::FINAL != 0);
    let record = task.block.record();
    // SAFETY: the block is ours, and the reference keeps it.
    unsafe { (*TaskBlock::owner(record))[0] = Arc::into_raw(task).expose_provenance() };
    record
}

pub(super) unsafe extern "C" fn start(at: Location, id: i32, record: *mut Record) -> i32 {
    {
        let frame = &mut *Thread::current().task.borrow_mut();
        // An untied task starts itself, at the end of each part.
        if frame.task.as_ref().is_some_and(|task| task.block.record() == record) {
            frame.continues = true;
            return 0;
        }
    }
    // SAFETY: the compiler emits this call, and the lists are empty.
    unsafe { start_with_dependences(at, id, record, 0, std::ptr::null(), 0, std::ptr::null()) }
}

pub(super) unsafe extern "C" fn start_with_dependences(
    _: Location,
    _: i32,
    record: *mut Record,
    count: i32,
    list: *const Dependence,
    other_count: i32,
    other_list: *const Dependence,
) -> i32 {
    // SAFETY: the compiler starts each task once, and passes lists of those lengths.
    let (task, dependences) = unsafe {
        (Task::from_record(record), Dependence::collect([(count, list), (other_count, other_list)]))
    };
    Thread::current().submit(task, &dependences, true);
    0
}

/// For an undeferred task, and for `taskwait` with dependences, where `nowait` may wait as well.
pub(super) unsafe extern "C" fn wait_for_dependences(
    _: Location,
    _: i32,
    count: i32,
    list: *const Dependence,
    other_count: i32,
    other_list: *const Dependence,
) {
    // SAFETY: the compiler passes lists of those lengths.
    let dependences = unsafe { Dependence::collect([(count, list), (other_count, other_list)]) };
    Thread::current().await_dependences(&dependences);
}

/// The compiled code calls an undeferred task's routine itself, between this and [`end_undeferred`].
pub(super) unsafe extern "C" fn begin_undeferred(_: Location, _: i32, record: *mut Record) {
    // SAFETY: the compiler starts each task once.
    let task = unsafe { Task::from_record(record) };
    Thread::count(&task);
    Thread::current().enter_task(task);
}

pub(super) extern "C" fn end_undeferred(_: Location, _: i32, _: *mut Record) {
    Thread::current().leave_task();
}

pub(super) extern "C" fn wait(_: Location, _: i32) -> i32 {
    let thread = Thread::current();
    let own = thread.task.borrow().children.as_ref().map(|it| Arc::clone(&it.parent));
    if let Some(own) = &own {
        thread.run_descendants_until(|| own.incomplete.load(Acquire) == 0);
    }
    0
}

pub(super) extern "C" fn give_way(_: Location, _: i32, _: i32) -> i32 {
    let thread = Thread::current();
    let own = thread.task.borrow().children.as_ref().map(|it| Arc::clone(&it.parent));
    match own.and_then(|own| thread.team.tasks()?.take(Some(&own))) {
        Some(task) => thread.execute(task),
        None => thread.note_poll(),
    }
    0
}

/// The `detach` clause. Its event is a reference to the task.
pub(super) unsafe extern "C" fn detach(_: Location, _: i32, record: *mut Record) -> *const Task {
    // SAFETY: the task has been allocated and not started. The compiled code keeps its reference.
    let task = std::mem::ManuallyDrop::new(unsafe { Task::from_record(record) });
    task.unfinished.fetch_add(1, Relaxed);
    Arc::into_raw(Arc::clone(&task))
}

pub(super) unsafe extern "C" fn fulfil(event: *const Task) {
    // SAFETY: a program fulfils each event once.
    unsafe { Arc::from_raw(event) }.finish_part();
}
