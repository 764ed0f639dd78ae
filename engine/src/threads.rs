//! What the engine needs of its callers' threads: enough stack, and a safe fork and exit.
//!
//! A fork leaves one thread. Whatever the others held, a lock or an entry or a queue, would be held
//! for good. A thread holds such things only while it is *inside* a call, and says so in a word of
//! its own. The child reads its copies of those words. If any other thread was inside, the child is
//! *stranded*: it must not use a runtime.
//!
//! Other threads run on while the system copies the memory, but each stops at its first write to a
//! page that has been copied. So the child sees each thread's writes up to some point, and no later.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, compiler_fence};
use std::sync::{OnceLock, PoisonError, RwLock};
use std::time::Duration;

use crate::error::{Cause, Error};
use crate::sync::thread_token;

/// The stack that a rare and large step is sure of, and that it is given if it has less.
const ROOM: usize = 256 << 10;
const NEW_STACK: usize = 8 << 20;

/// The latest of all the records that there have been. None is ever freed.
static PRESENCES: AtomicPtr<Presence> = AtomicPtr::new(null_mut());
/// At least as many as the records that no thread has.
static VACANT: AtomicUsize = AtomicUsize::new(0);
static FORK_GATE: RwLock<()> = RwLock::new(());
/// The thread that is ending the process, or zero.
static EXITING: AtomicUsize = AtomicUsize::new(0);
static IS_STRANDED: AtomicBool = AtomicBool::new(false);

/// One thread's record. A later thread reuses it.
#[derive(Default)]
#[repr(align(64))]
struct Presence {
    /// How many calls its thread is inside. Only that thread writes it.
    depth: AtomicUsize,
    is_taken: AtomicBool,
    next: Option<&'static Presence>,
}

impl Presence {
    fn vacate(&self) {
        VACANT.fetch_add(1, Relaxed);
        self.is_taken.store(false, Release);
    }
}

thread_local!(static OWN: Cell<Option<&'static Presence>> = const { Cell::new(None) });

fn presences() -> impl Iterator<Item = &'static Presence> {
    // SAFETY: records are leaked, and `Acquire` pairs with the push that published each.
    std::iter::successors(unsafe { PRESENCES.load(Acquire).as_ref() }, |it| it.next)
}

/// The records of the other threads that have called in, and have not ended.
fn others() -> impl Iterator<Item = &'static Presence> {
    let own = OWN.get().map_or(null(), std::ptr::from_ref);
    presences().filter(move |&it| it.is_taken.load(Relaxed) && !std::ptr::eq(it, own))
}

/// How many other threads are inside at the moment.
#[cfg(not(loom))]
pub(crate) fn others_inside() -> usize {
    others().filter(|it| it.depth.load(Relaxed) > 0).count()
}

/// A pthread key whose only use is its destructor.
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
        // SAFETY: the key is ours. The value only has to be non-null for the destructor to run.
        unsafe { libc::pthread_setspecific(self.0, (&raw const VACANT).cast()) };
    }
}

/// Calls `body` when no fork is under way, and has any fork wait for it. It is for what the program
/// has not asked for, and so cannot keep apart from its forks.
pub(crate) fn between_forks<R>(body: impl FnOnce() -> R) -> R {
    let _shared = FORK_GATE.read().unwrap_or_else(PoisonError::into_inner);
    body()
}

/// The other side of [`between_forks`].
#[cfg(not(loom))]
pub(crate) fn lock_for_fork() -> std::sync::RwLockWriteGuard<'static, ()> {
    FORK_GATE.write().unwrap_or_else(PoisonError::into_inner)
}

/// Gives the calling thread a record.
#[cold]
fn enrol() -> &'static Presence {
    /// If a later key's destructor calls in, the thread enrols again, and glibc runs this again.
    extern "C" fn at_thread_exit(_: *mut c_void) {
        if !is_stranded() {
            between_forks(crate::context::release);
        }
        OWN.take().inspect(|own| own.vacate());
    }
    static HOOK: OnceLock<Option<ExitHook>> = OnceLock::new();
    let take = |it: &&Presence| !it.is_taken.load(Relaxed) && !it.is_taken.swap(true, Acquire);
    let vacant = (VACANT.load(Relaxed) > 0).then(|| presences().find(take)).flatten();
    vacant.inspect(|_| _ = VACANT.fetch_sub(1, Relaxed));
    let own = vacant.unwrap_or_else(|| {
        let new =
            Box::into_raw(Box::new(Presence { is_taken: true.into(), ..Presence::default() }));
        // SAFETY: the record is ours until the swap succeeds, and it and the others are leaked.
        unsafe {
            let _ = PRESENCES.fetch_update(Release, Acquire, |latest| {
                (*new).next = latest.as_ref();
                Some(new)
            });
            &*new
        }
    });
    OWN.set(Some(own));
    inside(|| HOOK.get_or_init(|| ExitHook::new(at_thread_exit)).map(ExitHook::arm));
    own
}

/// While it lives, the thread that made it is inside.
#[must_use]
pub struct Inside {
    own: &'static Presence,
    outer_depth: usize,
    _thread: std::marker::PhantomData<*const ()>,
}

/// Marks the calling thread as inside. Using a [`Context`](crate::Context) does that too, so an
/// interface needs it only around its own locks, and the calls that use no context.
#[inline(always)]
pub fn enter() -> Inside {
    let own = OWN.get().unwrap_or_else(enrol);
    let outer_depth = own.depth.load(Relaxed);
    own.depth.store(outer_depth + 1, Relaxed);
    compiler_fence(SeqCst);
    Inside { own, outer_depth, _thread: std::marker::PhantomData }
}

impl Drop for Inside {
    #[inline(always)]
    fn drop(&mut self) {
        self.own.depth.store(self.outer_depth, Release);
    }
}

/// Calls `body` with the thread inside.
#[inline(always)]
pub fn inside<R>(body: impl FnOnce() -> R) -> R {
    let _inside = enter();
    body()
}

/// Says that this child must not use a runtime.
pub(crate) fn strand() {
    IS_STRANDED.store(true, Relaxed);
}

/// Call it first thing in a forked child, as from `pthread_atfork`.
pub extern "C" fn note_fork() {
    for other in others() {
        if other.depth.swap(0, Relaxed) > 0 {
            strand();
        }
        other.vacate();
    }
}

/// Whether this is a child that must not use a runtime.
#[inline(always)]
pub fn is_stranded() -> bool {
    IS_STRANDED.load(Relaxed)
}

/// What to tell such a child.
#[cold]
pub fn stranded() -> Error {
    let message = "this process was forked while other threads were using Davit, so it cannot. Fork \
        when none is in a call or a construct and the queues' work is done, or \
        start the child with exec";
    Cause::Unsupported(message.into()).into()
}

/// Says that the calling thread is ending the process, and is about to run libraries' destructors.
pub fn note_exit() {
    if EXITING.swap(thread_token(), SeqCst) == 0 && others().next().is_some() {
        // For those that have just passed `yield_to_exit`.
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Whether [`note_exit`] has been called lately.
pub(crate) fn is_exiting() -> bool {
    EXITING.load(Relaxed) != 0
}

/// Call it before entering a library that does not survive its own destructor, as libomp does not.
/// During an exit it holds any other thread until the process has gone. If that takes long, some
/// destructor must be waiting for them, and they go on.
#[inline(always)]
pub fn yield_to_exit() {
    #[cold]
    fn wait() {
        if EXITING.load(Relaxed) != thread_token() {
            std::thread::sleep(Duration::from_secs(1));
            EXITING.store(0, Relaxed);
        }
    }
    if EXITING.load(Relaxed) != 0 {
        wait();
    }
}

/// Calls `body`, on a stack of its own if the thread's is small. For steps such as a first use.
pub fn with_room<R>(body: impl FnOnce() -> R) -> R {
    // Out of line, or its frame would be part of the caller's.
    #[inline(never)]
    fn call<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
    if cfg!(loom) { body() } else { stacker::maybe_grow(ROOM, NEW_STACK, || call(body)) }
}

/// The bytes of stack that the thread has left, if that is known.
pub fn stack_left() -> Option<usize> {
    stacker::remaining_stack()
}
