//! The memory in which compiled code describes a task: libomp's `kmp_task_t`, the task's private
//! variables, and the addresses of its shared ones.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::ffi::c_void;
use std::ptr::NonNull;

/// A task's code, or that which destroys its private variables. The number is libomp's for a thread.
pub type Routine = unsafe extern "C" fn(i32, *mut Record) -> i32;

/// The start of a `kmp_task_t`.
#[repr(C)]
pub struct Record {
    /// The addresses of its shared variables.
    pub shareds: *mut c_void,
    routine: Option<Routine>,
    _part: i32,
    /// Its flags say whether it has them.
    pub destructors: Option<Routine>,
    _priority: usize,
}

/// The bits of the flags that a task is allocated with.
pub mod flags {
    /// It stays on the thread that starts it.
    pub const TIED: i32 = 1;
    /// Its descendants run at once.
    pub const FINAL: i32 = 2;
    /// libomp runs it as soon as its dependences allow, on the thread that finds that out.
    pub const UNDEFERRED: i32 = 4;
    /// Its private variables have destructors.
    pub const DESTRUCTORS: i32 = 8;
    /// It ends with an event.
    pub const DETACHABLE: i32 = 0x40;
}

/// The alignment that libomp gives a record, and the room for a [`Header`] before it.
const ALIGNMENT: usize = 64;

#[repr(C)]
struct Header {
    layout: Layout,
    flags: i32,
    /// For the runtime that has made the task. Its place is a word of libomp's own tasks too.
    owner: [usize; 2],
}

/// One task's memory.
pub struct TaskBlock(NonNull<Record>);

// SAFETY: the memory is plain, and OpenMP lets any thread run a task.
unsafe impl Send for TaskBlock {}
// SAFETY: nothing but the task's own code writes to it through a shared reference.
unsafe impl Sync for TaskBlock {}

impl TaskBlock {
    /// The sizes are those of the record with its private variables, and of the shared addresses.
    pub fn new(flags: i32, size: usize, shareds: usize, routine: Routine) -> Self {
        let size = size.max(size_of::<Record>()).next_multiple_of(size_of::<usize>());
        let layout = Layout::from_size_align(ALIGNMENT + size + shareds, ALIGNMENT);
        let block = Self::allocate(layout.expect("a task fits in memory"), flags);
        // SAFETY: the allocation has room for the record, and for the addresses after it.
        unsafe {
            let shareds = block.0.byte_add(size).as_ptr().cast();
            block.0.write(Record {
                shareds,
                routine: Some(routine),
                _part: 0,
                destructors: None,
                _priority: 0,
            });
        }
        block
    }

    fn allocate(layout: Layout, flags: i32) -> Self {
        // SAFETY: the size is not zero, and the header fits before the record.
        unsafe {
            let start = NonNull::new(alloc(layout)).unwrap_or_else(|| handle_alloc_error(layout));
            let record = start.add(ALIGNMENT).cast();
            header(record.as_ptr()).write(Header { layout, flags, owner: [0; 2] });
            Self(record)
        }
    }

    /// A copy of all its bytes, with its own shared addresses.
    pub fn duplicate(&self) -> Self {
        // SAFETY: both blocks have the same layout, and the addresses lie inside them.
        unsafe {
            let Header { layout, flags, .. } = *header(self.record());
            let (copy, len) = (Self::allocate(layout, flags), layout.size() - ALIGNMENT);
            copy.0.cast::<u8>().copy_from_nonoverlapping(self.0.cast(), len);
            (*copy.record()).shareds = copy.translate(self, (*self.record()).shareds);
            copy
        }
    }

    /// The place in this block that corresponds to `place` in the `original`.
    pub fn translate<T>(&self, original: &Self, place: *mut T) -> *mut T {
        self.record().wrapping_byte_add(place.addr() - original.record().addr()).cast()
    }

    /// What compiled code knows the task by.
    pub fn record(&self) -> *mut Record {
        self.0.as_ptr()
    }

    /// The two words before a record, which are free for the runtime that has made it.
    ///
    /// # Safety
    /// The record is a live one of a block's or of libomp's, whose words must only be read.
    pub unsafe fn owner(record: *mut Record) -> *mut [usize; 2] {
        // SAFETY: the record is live, and has a header before it. libomp keeps a larger structure
        // before each record.
        unsafe { &raw mut (*header(record)).owner }
    }

    /// Runs the task's code.
    ///
    /// # Safety
    /// The compiled code has filled in the record, and the task has not ended.
    pub unsafe fn run(&self, thread: i32) {
        // SAFETY: the compiled code has filled in the record, and the task has not ended.
        unsafe { (*self.record()).routine.inspect(|routine| _ = routine(thread, self.record())) };
    }

    /// Destroys its private variables.
    ///
    /// # Safety
    /// As for [`Self::run`], and this ends the task.
    pub unsafe fn destroy_privates(&self, thread: i32) {
        // SAFETY: the compiled code has filled in the record, and the task has not ended. With that
        // flag the compiled code has stored the routine.
        unsafe {
            if (*header(self.record())).flags & flags::DESTRUCTORS != 0
                && let Some(routine) = &(*self.record()).destructors
            {
                _ = routine(thread, self.record());
            }
        }
    }
}

fn header(record: *mut Record) -> *mut Header {
    record.cast::<Header>().wrapping_sub(1)
}

impl Drop for TaskBlock {
    fn drop(&mut self) {
        // SAFETY: it is the allocation that `allocate` made, with its layout.
        unsafe {
            // libomp may get the memory next, and put a record at the same place.
            Self::owner(self.record()).write_volatile([0; 2]);
            dealloc(self.record().cast::<u8>().sub(ALIGNMENT), (*header(self.record())).layout);
        }
    }
}
