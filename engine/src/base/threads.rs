//! A record for each thread that calls in: its number, whether it is inside a call, and what to do
//! when it ends.
//!
//! A `thread_local!` with a destructor is gone before `atexit` handlers and ELF destructors run, and
//! those may offload. So the thread-locals here have none, and a pthread key cleans up.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize, compiler_fence};

use super::fork;

/// The newest of all the records that there have been. None is ever freed.
static RECORDS: AtomicPtr<ThreadRecord> = AtomicPtr::new(null_mut());
/// At least as many as the records that no thread has.
static VACANT: AtomicUsize = AtomicUsize::new(0);
/// Its value is the thread's record.
static KEY: OnceLock<Option<ExitHook>> = OnceLock::new();
/// The record of the thread that is ending the process, or null.
#[cfg(not(loom))]
static EXITING: AtomicPtr<ThreadRecord> = AtomicPtr::new(null_mut());

/// When its thread ends, the next new thread takes it over.
#[derive(Default)]
#[repr(align(64))]
struct ThreadRecord {
    /// How many calls its thread is inside. Only that thread writes it.
    depth: AtomicUsize,
    /// Its thread holds this during [`unless_exiting`].
    #[cfg(not(loom))]
    exit_lock: super::Biased<()>,
    is_taken: AtomicBool,
    system_id: AtomicU32,
    /// The number of older records.
    index: usize,
    older: Option<&'static ThreadRecord>,
}

type ExitActions = RefCell<Vec<Box<dyn FnOnce()>>>;

thread_local! {
    static OWN: Cell<Option<&'static ThreadRecord>> = const { Cell::new(None) };
    static EXIT_ACTIONS: ManuallyDrop<ExitActions> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

fn records() -> impl Iterator<Item = &'static ThreadRecord> {
    // SAFETY: records are leaked, and `Acquire` pairs with the push that published each.
    std::iter::successors(unsafe { RECORDS.load(Acquire).as_ref() }, |record| record.older)
}

/// The records of the other threads that have called in, and have not ended.
fn others() -> impl Iterator<Item = &'static ThreadRecord> {
    let own = OWN.get().map_or(null(), std::ptr::from_ref);
    records().filter(move |&record| record.is_taken.load(Relaxed) && !std::ptr::eq(record, own))
}

impl ThreadRecord {
    #[inline]
    fn own() -> &'static Self {
        OWN.get().unwrap_or_else(Self::assign)
    }

    #[cold]
    fn assign() -> &'static Self {
        let own = Self::take_vacant().unwrap_or_else(Self::add);
        own.system_id.store(rustix::thread::gettid().as_raw_pid() as u32, Relaxed);
        OWN.set(Some(own));
        let _inside = enter();
        if let Some(key) = KEY.get_or_init(|| ExitHook::new(at_thread_exit)) {
            key.set(std::ptr::from_ref(own).cast());
        }
        own
    }

    fn take_vacant() -> Option<&'static Self> {
        if VACANT.load(Relaxed) == 0 {
            return None;
        }
        // Acquire pairs with `vacate`, so that the new thread sees what the last one left.
        let take = |it: &&Self| !it.is_taken.load(Relaxed) && !it.is_taken.swap(true, SeqCst);
        let record = records().find(take)?;
        VACANT.fetch_sub(1, Relaxed);
        Some(record)
    }

    fn add() -> &'static Self {
        let new = Box::into_raw(Box::new(Self { is_taken: true.into(), ..Self::default() }));
        // SAFETY: the record is ours until the swap succeeds, and it and the others are leaked.
        unsafe {
            let _ = RECORDS.fetch_update(SeqCst, Acquire, |newest| {
                (*new).older = newest.as_ref();
                (*new).index = newest.as_ref().map_or(0, |it| it.index + 1);
                Some(new)
            });
            &*new
        }
    }

    fn vacate(&self) {
        VACANT.fetch_add(1, Relaxed);
        self.is_taken.store(false, Release);
    }
}

/// If a later key's destructor calls in, the thread gets a record again, and glibc runs this again.
extern "C" fn at_thread_exit(_: *mut c_void) {
    if !fork::is_stranded() {
        fork::between_forks(run_exit_actions);
    }
    if let Some(own) = OWN.take() {
        own.vacate();
    }
}

/// Has the calling thread call `action` when it ends.
pub fn at_exit(action: impl FnOnce() + 'static) {
    ThreadRecord::own();
    EXIT_ACTIONS.with(|actions| actions.borrow_mut().push(Box::new(action)));
}

/// Drops what the calling thread keeps, as its exit would.
pub(crate) fn run_exit_actions() {
    // An action may add others.
    while let Some(action) = EXIT_ACTIONS.with(|actions| actions.borrow_mut().pop()) {
        action();
    }
    drop(EXIT_ACTIONS.with(|actions| actions.take()));
}

/// A small number that no other running thread has. It is reused after its thread ends.
#[derive(Clone, Copy)]
pub struct ThreadId(pub(super) usize, PhantomData<*const ()>);

#[cfg(not(loom))]
impl ThreadId {
    /// The calling thread's.
    #[inline]
    pub fn current() -> Self {
        Self(ThreadRecord::own().index, PhantomData)
    }

    /// One more than the highest so far.
    pub(super) fn count() -> usize {
        records().next().map_or(0, |newest| newest.index + 1)
    }
}

#[cfg(loom)]
loom::lazy_static!(static ref MODEL_THREADS: AtomicUsize = AtomicUsize::new(0););

/// A model's threads share the system's one, and its record.
#[cfg(loom)]
impl ThreadId {
    /// The calling thread's.
    pub fn current() -> Self {
        loom::thread_local!(static INDEX: usize = MODEL_THREADS.fetch_add(1, Relaxed));
        Self(INDEX.with(|index| *index), PhantomData)
    }

    pub(super) fn count() -> usize {
        MODEL_THREADS.load(Relaxed)
    }
}

impl ThreadId {
    /// The calling thread's, if it has called in. It allocates nothing, so a signal handler can ask.
    pub(super) fn if_assigned() -> Option<Self> {
        // SAFETY: the key is ours, and its values are null or leaked records.
        let own =
            unsafe { libc::pthread_getspecific((*KEY.get()?)?.0).cast::<ThreadRecord>().as_ref() };
        Some(Self(own?.index, PhantomData))
    }
}

impl Default for ThreadId {
    fn default() -> Self {
        Self::current()
    }
}

/// The system's number for the calling thread, without a system call.
#[inline]
pub fn system_id() -> u32 {
    ThreadRecord::own().system_id.load(Relaxed)
}

/// A pthread key that is used for its destructor.
#[derive(Clone, Copy)]
pub struct ExitHook(libc::pthread_key_t);

impl ExitHook {
    /// `None` if the process has too many keys.
    pub fn new(destructor: extern "C" fn(*mut c_void)) -> Option<Self> {
        let mut key = 0;
        // SAFETY: `key` is writable, and the destructor has the required signature.
        (unsafe { libc::pthread_key_create(&mut key, Some(destructor)) } == 0).then_some(Self(key))
    }

    /// Has the destructor run when the calling thread ends.
    pub fn arm(self) {
        // Any value but null will do.
        self.set(std::ptr::dangling());
    }

    fn set(self, value: *const c_void) {
        // SAFETY: the key was created by `new`, and is never deleted.
        unsafe { libc::pthread_setspecific(self.0, value) };
    }
}

/// While it lives, the thread that made it is inside a call.
#[must_use]
pub struct Inside {
    own: &'static ThreadRecord,
    outer_depth: usize,
    _thread: PhantomData<*const ()>,
}

/// Marks the calling thread as inside a call, where it may hold locks. See [`fork`].
#[inline]
pub fn enter() -> Inside {
    let own = ThreadRecord::own();
    let outer_depth = own.depth.load(Relaxed);
    own.depth.store(outer_depth + 1, Relaxed);
    compiler_fence(SeqCst);
    Inside { own, outer_depth, _thread: PhantomData }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        self.own.depth.store(self.outer_depth, Release);
    }
}

/// How many other threads are inside at the moment.
#[cfg(not(loom))]
pub(crate) fn others_inside() -> usize {
    others().filter(|record| record.depth.load(Relaxed) > 0).count()
}

/// In a forked child, frees the records of the threads that are gone. Says whether any was inside.
pub(super) fn forget_others() -> bool {
    let mut was_inside = false;
    for other in others() {
        was_inside |= other.depth.swap(0, Relaxed) > 0;
        other.vacate();
    }
    was_inside
}

/// Calls `body`, unless another thread has called [`begin_exit`]. Use it to enter a library that does not
/// survive its own destructor, such as libomp or a driver.
#[cfg(not(loom))]
#[inline(always)]
pub fn unless_exiting<R>(body: impl FnOnce() -> R) -> Option<R> {
    let own = ThreadRecord::own();
    let is_allowed =
        || [null(), std::ptr::from_ref(own)].contains(&EXITING.load(Relaxed).cast_const());
    // SAFETY: only this thread has the record, and its lock guards no data.
    unsafe { own.exit_lock.try_own(|()| is_allowed().then(body)) }?
}

/// Notes that the process is ending, and waits for the threads that are in [`unless_exiting`].
#[cfg(not(loom))]
pub fn begin_exit() {
    EXITING.store(std::ptr::from_ref(ThreadRecord::own()).cast_mut(), SeqCst);
    for other in others() {
        // A visit is a fence on both threads. So once one succeeds, the other sees the flag.
        while let Ok(None) = other.exit_lock.try_visit(|()| ()) {
            std::thread::yield_now();
        }
    }
}
