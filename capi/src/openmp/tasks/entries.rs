//! What the program calls in place of libomp's functions for tasks. For the host's own tasks they pass
//! the call on, after one load if no target task is pending.

use std::cell::Cell;
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::RwLock;
use std::sync::atomic::Ordering::Relaxed;

use davit_backends::cpu::openmp::task_block::{Record, Routine, TaskBlock, flags};
use davit_engine::backend::fork;
use davit_engine::tool;
use davit_tools::interpose::Replacement;

use super::family::{Parent, TargetTask};
use super::{IS_INTERPOSED, host, keep_workers, stand_ins};
use crate::openmp::abi::{Dependence, Ident};
use crate::openmp::libomp::Libomp;
use crate::openmp::{devices, location};

/// What a target task's routine is given for libomp's number of its thread, which need not have one.
const NO_THREAD: i32 = i32::MIN;
/// With its address, this marks a record as Davit's.
const MARK: usize = 0xda71_7da7_17da_717d;

/// The objects whose target tasks stay libomp's.
static EXCLUDED: RwLock<Vec<Range<usize>>> = RwLock::new(Vec::new());

thread_local! {
    /// The task of libomp's that holds the `thread_limit` of the target task that is running, if any.
    static LIMITED: Cell<*mut Record> = const { Cell::new(null_mut()) };
}

pub fn exclude(object: Range<usize>) {
    EXCLUDED.write().unwrap_or_else(|it| it.into_inner()).push(object);
}

pub fn replacements(libomp: &Libomp) -> [Replacement; 11] {
    macro_rules! replace {
        ($($name:literal $field:ident => $new:ident,)*) => {
            [$(Replacement { name: $name, original: libomp.$field as usize, new: $new as *const () as usize },)*]
        };
    }
    replace! {
        c"__kmpc_omp_target_task_alloc" new_target_task => new_target_task,
        c"__kmpc_omp_task" start => start,
        c"__kmpc_omp_task_with_deps" start_with_dependences => start_with_dependences,
        c"__kmpc_omp_task_begin_if0" begin_undeferred => begin_undeferred,
        c"__kmpc_omp_task_complete_if0" end_undeferred => end_undeferred,
        c"__kmpc_omp_taskwait" wait_for_children => wait_for_children,
        c"__kmpc_omp_wait_deps" wait_for_dependences => wait_for_dependences,
        c"__kmpc_omp_taskwait_deps_51" wait_for_dependences_51 => wait_for_dependences_51,
        c"__kmpc_taskgroup" begin_group => begin_group,
        c"__kmpc_end_taskgroup" end_group => end_group,
        c"__kmpc_set_thread_limit" set_thread_limit => set_thread_limit,
    }
}

/// Takes the target task with this record, if it is one of Davit's.
///
/// # Safety
/// The record is that of a task which has not ended. If it is Davit's, this is done once.
unsafe fn take(record: *mut Record) -> Option<Box<TargetTask>> {
    // SAFETY: the record is that of a task which has not ended, and the mark says that
    // `new_target_task` has stored the box.
    unsafe {
        is_ours(record).then(|| {
            Box::from_raw(std::ptr::with_exposed_provenance_mut((*TaskBlock::owner(record))[0]))
        })
    }
}

/// # Safety
/// The record is that of a task which has not ended.
unsafe fn is_ours(record: *mut Record) -> bool {
    // SAFETY: the record is that of a task which has not ended.
    unsafe { (*TaskBlock::owner(record))[1] == record.addr() ^ MARK }
}

pub unsafe extern "C" fn new_target_task(
    location: *const Ident,
    thread: i32,
    flags: i32,
    size: usize,
    shareds: usize,
    routine: Routine,
    device: i64,
) -> *mut Record {
    let libomp = host();
    let is_excluded = || {
        let excluded = EXCLUDED.read().unwrap_or_else(|it| it.into_inner());
        excluded.iter().any(|object| object.contains(&(routine as usize)))
    };
    // An included task is over when its construct is. In a stranded child it fails there.
    if (libomp.in_final)() != 0 || fork::is_stranded() {
        // SAFETY: the arguments are the compiler's.
        return unsafe {
            (libomp.new_task)(location, thread, flags | flags::UNDEFERRED, size, shareds, routine)
        };
    }
    let default_device = crate::openmp::default_device::default_device();
    let device = (IS_INTERPOSED.load(Relaxed) && !is_excluded())
        .then(|| devices::for_task(if device == -1 { default_device.into() } else { device }))
        .flatten();
    let Some(device) = device else {
        keep_workers();
        // SAFETY: the arguments are the compiler's, and libomp ignores the last.
        return unsafe {
            (libomp.new_target_task)(location, thread, flags, size, shareds, routine, -1)
        };
    };
    let block = TaskBlock::new(flags, size, shareds, routine);
    let record = block.record();
    let origin = device
        .has_tools()
        .then(|| {
            // SAFETY: the location is the compiler's.
            let _origin = tool::enter_site(unsafe { location::site(location, None) });
            device.note_submission()
        })
        .flatten();
    let task = Box::new(TargetTask::new(block, routine, device, default_device, origin));
    // SAFETY: the block is ours, and the box keeps it.
    unsafe {
        *TaskBlock::owner(record) = [Box::into_raw(task).expose_provenance(), record.addr() ^ MARK]
    };
    record
}

unsafe extern "C" fn start(location: *const Ident, thread: i32, record: *mut Record) -> i32 {
    // SAFETY: the compiler starts each target task once, from the thread with that number.
    unsafe {
        if let Some(task) = take(record) {
            Parent::current(thread).start(task, &[]);
            return 0;
        }
        if let Some(parent) = Parent::with_children(thread) {
            parent.note_host_task();
        }
        (host().start)(location, thread, record)
    }
}

pub unsafe extern "C" fn start_with_dependences(
    location: *const Ident,
    thread: i32,
    record: *mut Record,
    count: i32,
    list: *mut Dependence,
    other_count: i32,
    other_list: *mut Dependence,
) -> i32 {
    // SAFETY: as for `start`, and the lists have those lengths.
    unsafe {
        let all = || Dependence::collect([(count, list), (other_count, other_list)]);
        if let Some(task) = take(record) {
            Parent::current(thread).start(task, &all());
            return 0;
        }
        let start = host().start_with_dependences;
        let Some(parent) = Parent::with_children(thread) else {
            return start(location, thread, record, count, list, other_count, other_list);
        };
        let mut all = all();
        all.extend(parent.order_host_task(&all));
        start(location, thread, record, all.len() as i32, all.as_mut_ptr(), 0, null_mut())
    }
}

/// Waits for the target tasks that these dependences name. Then has `wait` wait for the host's.
///
/// # Safety
/// The lists have those lengths, and the caller has that number.
unsafe fn wait_for_both(
    thread: i32,
    lists: [(i32, *mut Dependence); 2],
    wait: impl FnOnce(&mut [Dependence]),
) {
    // SAFETY: the lists have those lengths, and `thread` is the caller's number.
    let (mut all, parent) = unsafe {
        (
            Dependence::collect(lists.map(|(count, first)| (count, first.cast_const()))),
            Parent::with_children(thread),
        )
    };
    if let Some(parent) = parent.filter(|parent| !parent.wait_for_predecessors(&all)) {
        all.extend(parent.order_host_task(&all));
    }
    wait(&mut all);
    tool::waits::note_wait();
}

pub unsafe extern "C" fn wait_for_dependences(
    location: *const Ident,
    thread: i32,
    count: i32,
    list: *mut Dependence,
    other_count: i32,
    other_list: *mut Dependence,
) {
    // SAFETY: the compiler emits this call.
    unsafe { wait_for_dependences_51(location, thread, count, list, other_count, other_list, 0) }
}

unsafe extern "C" fn wait_for_dependences_51(
    location: *const Ident,
    thread: i32,
    count: i32,
    list: *mut Dependence,
    other_count: i32,
    other_list: *mut Dependence,
    nowait: i32,
) {
    let wait = host().wait_for_dependences_51;
    // SAFETY: the compiler emits this call.
    unsafe {
        wait_for_both(thread, [(count, list), (other_count, other_list)], |all| {
            wait(location, thread, all.len() as i32, all.as_mut_ptr(), 0, null_mut(), nowait);
        });
    }
}

pub unsafe extern "C" fn wait_for_children(location: *const Ident, thread: i32) -> i32 {
    // SAFETY: the compiler emits this call.
    unsafe {
        if let Some(parent) = Parent::with_children(thread) {
            parent.wait_for_children();
        }
        let result = (host().wait_for_children)(location, thread);
        tool::waits::note_wait();
        result
    }
}

unsafe extern "C" fn begin_group(location: *const Ident, thread: i32) {
    // SAFETY: the compiler emits this call.
    unsafe {
        if let Some(parent) = Parent::with_children(thread) {
            parent.begin_group();
        }
        (host().begin_group)(location, thread);
    }
}

unsafe extern "C" fn end_group(location: *const Ident, thread: i32) {
    // SAFETY: the compiler emits this call.
    unsafe {
        if let Some(parent) = Parent::with_children(thread) {
            parent.end_group();
        }
        (host().end_group)(location, thread);
    }
}

/// The compiled code calls an undeferred task's routine itself, between this and [`end_undeferred`].
unsafe extern "C" fn begin_undeferred(location: *const Ident, thread: i32, record: *mut Record) {
    // SAFETY: the compiler emits this call.
    unsafe {
        if !is_ours(record) {
            (host().begin_undeferred)(location, thread, record);
        }
    }
}

unsafe extern "C" fn end_undeferred(location: *const Ident, thread: i32, record: *mut Record) {
    // SAFETY: the compiler emits this call, once the routine has returned.
    unsafe {
        match take(record) {
            Some(task) => task.block.destroy_privates(thread),
            None => (host().end_undeferred)(location, thread, record),
        }
    }
}

/// A kernel is told its limit when it is launched. This one is for the host's version of the region,
/// and libomp keeps it in a task.
unsafe extern "C" fn set_thread_limit(location: *const Ident, mut thread: i32, limit: i32) {
    let libomp = host();
    // SAFETY: the compiler emits this call, and these are libomp's for an undeferred task.
    unsafe {
        if thread == NO_THREAD {
            thread = (libomp.thread_number)(location);
            let task = (libomp.new_task)(
                location,
                thread,
                flags::TIED,
                size_of::<Record>(),
                0,
                stand_ins::nothing,
            );
            (libomp.begin_undeferred)(location, thread, task);
            LIMITED.set(task);
        }
        (libomp.set_thread_limit)(location, thread, limit);
    }
}

/// Runs a target task's code to its end.
///
/// # Safety
/// The compiled code has filled in the record, and this is the task's one run.
pub unsafe fn run(block: &TaskBlock) {
    let outer = LIMITED.replace(null_mut());
    // SAFETY: the compiled code has filled in the record, and this is the task's one run. Any task
    // is the one that `set_thread_limit` began on this thread.
    unsafe {
        block.run(NO_THREAD);
        block.destroy_privates(NO_THREAD);
        let limited = LIMITED.replace(outer);
        if !limited.is_null() {
            (host().end_undeferred)(null(), (host().thread_number)(null()), limited);
        }
    }
}
