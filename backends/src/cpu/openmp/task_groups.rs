//! Task groups, and the reductions that their tasks take part in.

use std::alloc::Layout;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, OnceLock};

use super::Location;
use super::thread::Thread;

pub(super) struct TaskGroup {
    pub incomplete: AtomicUsize,
    is_cancelled: AtomicBool,
    reductions: OnceLock<Box<[Reduction]>>,
    /// The reductions that gcc has described, or null.
    pub gomp_list: AtomicPtr<usize>,
    outer: Option<Arc<TaskGroup>>,
}

/// libomp's `kmp_taskred_input_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Item {
    result: usize,
    original: usize,
    size: usize,
    initialize: Option<unsafe extern "C" fn(*mut c_void, usize)>,
    finalize: Option<unsafe extern "C" fn(*mut c_void)>,
    combine: unsafe extern "C" fn(usize, *mut c_void),
    _flags: u32,
}

struct Reduction {
    item: Item,
    /// By thread, each made at its first use.
    copies: Box<[AtomicPtr<c_void>]>,
}

impl TaskGroup {
    pub fn enclosing(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |group| group.outer.as_deref())
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.enclosing().any(|group| group.is_cancelled.load(Relaxed))
    }

    pub fn is_reducing(&self) -> bool {
        self.enclosing().any(|group| {
            group.reductions.get().is_some() || !group.gomp_list.load(Relaxed).is_null()
        })
    }
}

impl Reduction {
    fn layout(&self) -> Layout {
        Layout::from_size_align(self.item.size.max(1), 64).expect("the original has that size")
    }

    /// Whether a task that names this address means this reduction.
    fn is_named_by(&self, address: usize) -> bool {
        [self.item.result, self.item.original].contains(&address)
            || self.copies.iter().any(|copy| copy.load(Relaxed).addr() == address)
    }

    /// # Safety
    /// The item is the compiler's, and the caller is that thread.
    unsafe fn copy_for(&self, thread: u32) -> *mut c_void {
        let copy = &self.copies[thread as usize];
        if copy.load(Relaxed).is_null() {
            // SAFETY: the size is not zero, and the routine takes a copy and the original.
            unsafe {
                let new = std::alloc::alloc_zeroed(self.layout()).cast::<c_void>();
                if new.is_null() {
                    std::alloc::handle_alloc_error(self.layout());
                }
                if let Some(initialize) = &self.item.initialize {
                    initialize(new, self.item.original);
                }
                copy.store(new, Relaxed);
            }
        }
        copy.load(Relaxed)
    }

    /// # Safety
    /// The item is the compiler's, and all the tasks that take part are complete.
    unsafe fn combine(&self) {
        let copies = self.copies.iter().map(|copy| copy.swap(null_mut(), Relaxed));
        // SAFETY: the item is the compiler's, and the tasks that used the copies are complete, and
        // each copy is from `copy_for`.
        copies.filter(|copy| !copy.is_null()).for_each(|copy| unsafe {
            (self.item.combine)(self.item.result, copy);
            if let Some(finalize) = &self.item.finalize {
                finalize(copy);
            }
            std::alloc::dealloc(copy.cast(), self.layout());
        });
    }
}

pub(super) extern "C" fn begin(_: Location, _: i32) {
    let group = &mut Thread::current().task.borrow_mut().group;
    let (incomplete, is_cancelled, reductions, gomp_list) = Default::default();
    *group = Some(Arc::new(TaskGroup {
        incomplete,
        is_cancelled,
        reductions,
        gomp_list,
        outer: group.take(),
    }));
}

pub(super) extern "C" fn end(_: Location, _: i32) {
    let thread = Thread::current();
    let Some(group) = thread.task.borrow().group.clone() else { return };
    thread.run_descendants_until(|| group.incomplete.load(Acquire) == 0);
    // SAFETY: the items are those of `add_reductions`, and the group's tasks are complete.
    group.reductions.get().into_iter().flatten().for_each(|it| unsafe { it.combine() });
    thread.task.borrow_mut().group = group.outer.clone();
}

/// Gives the group that has just begun its reductions, and returns it.
pub(super) unsafe extern "C" fn add_reductions(
    _: i32,
    count: i32,
    items: *const Item,
) -> *const TaskGroup {
    let thread = Thread::current();
    let Some(group) = thread.task.borrow().group.clone() else { return std::ptr::null() };
    let reduction = |&item: &Item| Reduction {
        item: Item {
            original: if item.original == 0 { item.result } else { item.original },
            ..item
        },
        copies: (0..thread.team.size).map(|_| AtomicPtr::default()).collect(),
    };
    // SAFETY: the compiler passes that many.
    let items = unsafe { std::slice::from_raw_parts(items, count as usize) };
    group.reductions.get_or_init(|| items.iter().map(reduction).collect());
    Arc::as_ptr(&group)
}

/// `reduction(task, ...)`. Each thread has a group, whose result is that thread's private copy.
pub(super) unsafe extern "C" fn begin_reducing(
    at: Location,
    id: i32,
    _is_worksharing: i32,
    count: i32,
    items: *const Item,
) -> *const TaskGroup {
    begin(at, id);
    // SAFETY: the compiler emits this call.
    unsafe { add_reductions(id, count, items) }
}

/// The calling thread's copy of a reduction's variable.
pub(super) unsafe extern "C" fn private_copy(
    _: i32,
    group: Option<&TaskGroup>,
    address: usize,
) -> *mut c_void {
    let thread = Thread::current();
    let own = thread.task.borrow().group.clone();
    let groups = group.into_iter().chain(own.as_deref()).flat_map(TaskGroup::enclosing);
    let mut reductions = groups.filter_map(|group| group.reductions.get()).flatten();
    match reductions.find(|reduction| reduction.is_named_by(address)) {
        // SAFETY: the item is one of `add_reductions`, and this is that thread.
        Some(reduction) => unsafe { reduction.copy_for(thread.number) },
        None => thread.fail(format_args!(
            "a task has `in_reduction`, and no task group reduces its variable"
        )),
    }
}
