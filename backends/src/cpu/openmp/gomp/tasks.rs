//! gcc's tasks. Each has its function after its record, and its data in place of shared addresses.

use std::ffi::c_void;
use std::ptr::null;
use std::sync::Arc;

use smallvec::SmallVec;

use super::super::dependences::Dependence;
use super::super::task_block::{Record, flags};
use super::super::task_groups;
use super::super::task_loops::{GRAINSIZE, NUM_TASKS, TASKS_PER_THREAD, divide};
use super::super::tasks::{self, Task};
use super::super::thread::Thread;
use super::loops::Bounds;
use super::{Body, reductions};

const FINAL: u32 = 1 << 1;
const DEPEND: u32 = 1 << 3;
const UP: u32 = 1 << 8;
const HAS_GRAINSIZE: u32 = 1 << 9;
const IF: u32 = 1 << 10;
const NOGROUP: u32 = 1 << 11;
const REDUCTION: u32 = 1 << 12;
const DETACH: u32 = 1 << 13;
const STRICT: u32 = 1 << 14;

/// Constructs a task's data from the original.
type Constructor = unsafe extern "C" fn(*mut c_void, *mut c_void);

/// What a construct says of each task that it makes.
#[derive(Clone, Copy)]
struct Pattern {
    body: Body,
    data: *mut c_void,
    copy: Option<Constructor>,
    size: usize,
    alignment: usize,
    flags: u32,
}

impl Pattern {
    /// A task that has no data yet.
    fn allocate(self) -> *mut Record {
        unsafe extern "C" fn run(_: i32, record: *mut Record) -> i32 {
            // SAFETY: the function has been stored there, and the data filled in.
            unsafe { record.add(1).cast::<Body>().read()((*record).shareds) };
            0
        }
        let flags = flags::TIED | if self.flags & FINAL != 0 { flags::FINAL } else { 0 };
        let record = tasks::allocate(
            null(),
            0,
            flags,
            size_of::<(Record, Body)>(),
            self.size + self.alignment,
            run,
        );
        // SAFETY: the block has the room that was asked for.
        unsafe {
            record.add(1).cast::<Body>().write(self.body);
            (*record).shareds =
                (*record).shareds.map_addr(|it| it.next_multiple_of(self.alignment.max(1)));
        }
        record
    }

    /// # Safety
    /// The pattern is the compiler's, and the record is from its [`Self::allocate`].
    unsafe fn fill(self, record: *mut Record) -> Arc<Task> {
        // SAFETY: the task has room for the data, and has not been started.
        unsafe {
            match self.copy {
                Some(copy) => copy((*record).shareds, self.data),
                None if self.size > 0 => {
                    (*record).shareds.cast::<u8>().copy_from(self.data.cast(), self.size)
                }
                None => {}
            }
            Task::from_record(record)
        }
    }
}

/// A list has its length and the number of outputs. Or it has a zero, its length, and the numbers of outputs,
/// of `mutexinoutset`s and of inputs; the rest are then depend objects.
///
/// # Safety
/// The list is the compiler's.
unsafe fn dependences(list: *const usize) -> SmallVec<[Dependence; 4]> {
    const OBJECT_IN: usize = 1;
    // SAFETY: the list has the words that its first ones say, and each object has an address and a kind.
    unsafe {
        let word = |index| *list.add(index);
        let (first, len, outputs, inputs) = match word(0) {
            0 => (5, word(1), word(2) + word(3), word(4)),
            len => (2, len, word(1), len - word(1)),
        };
        let dependence = |index| {
            let [address, kind] = match word(first + index) {
                object if index >= outputs + inputs => *std::ptr::with_exposed_provenance(object),
                address => [address, usize::from(index >= outputs)],
            };
            match (address, kind) {
                (_, OBJECT_IN) => Dependence::input(address),
                // `omp_all_memory`.
                (0, _) => Dependence::inout(usize::MAX),
                _ => Dependence::inout(address),
            }
        };
        (0..len).map(dependence).collect()
    }
}

#[allow(clippy::too_many_arguments, reason = "they are libgomp's")]
pub(super) unsafe extern "C" fn start(
    body: Body,
    data: *mut c_void,
    copy: Option<Constructor>,
    size: usize,
    alignment: usize,
    may_defer: bool,
    flags: u32,
    list: *const usize,
    _priority: i32,
    event: *mut *const Task,
) {
    let pattern = Pattern { body, data, copy, size, alignment, flags };
    // SAFETY: the compiler emits this call. A detached task's data starts with its event.
    unsafe {
        let record = pattern.allocate();
        if flags & DETACH != 0 {
            *event = tasks::detach(null(), 0, record);
            data.cast::<*const Task>().as_mut().into_iter().for_each(|own| *own = *event);
        }
        let dependences = if flags & DEPEND != 0 { dependences(list) } else { SmallVec::new() };
        Thread::current().submit(pattern.fill(record), &dependences, may_defer);
    }
}

pub(super) unsafe extern "C" fn wait_for_dependences(list: *const usize) {
    // SAFETY: the compiler emits this call.
    Thread::current().await_dependences(&unsafe { dependences(list) });
}

/// A task's data starts with its bounds, and then any reductions.
#[allow(clippy::too_many_arguments, reason = "they are libgomp's")]
pub(super) unsafe extern "C" fn run_loop<const IS_SIGNED: bool>(
    body: Body,
    data: *mut c_void,
    copy: Option<Constructor>,
    size: usize,
    alignment: usize,
    flags: u32,
    value: u64,
    _priority: i32,
    from: u64,
    to: u64,
    step: u64,
) {
    let (thread, pattern) =
        (Thread::current(), Pattern { body, data, copy, size, alignment, flags });
    let bounds = if IS_SIGNED {
        Bounds::signed(from, to, step)
    } else {
        Bounds::unsigned(flags & UP != 0, from, to, step)
    };
    let clause = if flags & HAS_GRAINSIZE != 0 { GRAINSIZE } else { NUM_TASKS };
    let value = if value == 0 { TASKS_PER_THREAD * u64::from(thread.team.size) } else { value };
    (flags & NOGROUP == 0).then(|| task_groups::begin(null(), 0));
    // SAFETY: the compiler emits this call.
    unsafe {
        (flags & REDUCTION != 0).then(|| reductions::register(*data.cast::<*mut usize>().add(2)));
        for part in divide(bounds.trips, clause, value, flags & STRICT != 0) {
            let record = pattern.allocate();
            let task = pattern.fill(record);
            (*record)
                .shareds
                .cast::<[u64; 2]>()
                .write([part.start, part.end].map(|it| bounds.value(it)));
            thread.submit(task, &[], flags & IF != 0);
        }
    }
    (flags & NOGROUP == 0).then(|| task_groups::end(null(), 0));
}
