//! A value for each thread, which a signal's handler can visit. It hangs on a pthread key, so unlike
//! a thread-local it works in exit handlers. When a thread ends, the next new one inherits its value.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::time::Duration;

use davit_engine::tool::Biased;

/// The values are never freed.
pub struct PerThread<T: 'static> {
    key: libc::pthread_key_t,
    /// Null, or the newest seat.
    last: AtomicPtr<Seat<T>>,
}

#[repr(align(64))]
struct Seat<T: 'static> {
    value: T,
    /// The system's number for the thread that has it.
    thread: AtomicU32,
    is_taken: AtomicBool,
    /// Null, or the one before. It does not change once the seat is in the list.
    earlier: AtomicPtr<Self>,
}

impl<T> Default for PerThread<T> {
    fn default() -> Self {
        unsafe extern "C" fn vacate<T: 'static>(seat: *mut c_void) {
            // SAFETY: the key's values are seats. Release pairs with the swap in `take_seat`.
            unsafe { &*seat.cast::<Seat<T>>() }.is_taken.store(false, Release);
        }
        let mut key = 0;
        // SAFETY: `key` is writable, and the destructor has the required signature.
        let error = unsafe { libc::pthread_key_create(&mut key, Some(vacate::<T>)) };
        assert_eq!(error, 0, "the process has no pthread key left");
        Self { key, last: AtomicPtr::default() }
    }
}

impl<T: Default + Sync> PerThread<T> {
    /// The calling thread's.
    #[inline]
    pub fn own(&self) -> &T {
        self.own_with_id().0
    }

    /// The same, with the system's number for the thread.
    #[inline]
    pub fn own_with_id(&self) -> (&T, u32) {
        let seat = self.seat().unwrap_or_else(|| self.take_seat());
        (&seat.value, seat.thread.load(Relaxed))
    }

    /// The calling thread's, if it has asked for one.
    pub fn taken(&self) -> Option<&T> {
        self.seat().map(|seat| &seat.value)
    }

    #[inline]
    fn seat(&self) -> Option<&Seat<T>> {
        // SAFETY: the key's values are seats.
        unsafe { libc::pthread_getspecific(self.key).cast::<Seat<T>>().as_ref() }
    }

    #[cold]
    fn take_seat(&self) -> &Seat<T> {
        let seat =
            self.seats().find(|seat| !seat.is_taken.swap(true, Acquire)).unwrap_or_else(|| {
                let new = Seat {
                    value: T::default(),
                    thread: AtomicU32::default(),
                    is_taken: true.into(),
                    earlier: AtomicPtr::default(),
                };
                let new = &*Box::leak(Box::new(new));
                let _ = self.last.fetch_update(Release, Acquire, |last| {
                    new.earlier.store(last, Relaxed);
                    Some(std::ptr::from_ref(new).cast_mut())
                });
                new
            });
        seat.thread.store(rustix::thread::gettid().as_raw_pid() as u32, Relaxed);
        // SAFETY: the key is valid.
        unsafe { libc::pthread_setspecific(self.key, std::ptr::from_ref(seat).cast()) };
        seat
    }

    fn seats(&self) -> impl Iterator<Item = &Seat<T>> {
        // SAFETY: a link is null or a seat.
        let follow = |link: &AtomicPtr<Seat<T>>| unsafe { link.load(Acquire).as_ref() };
        std::iter::successors(follow(&self.last), move |seat| follow(&seat.earlier))
    }

    /// Those of all threads, past and present.
    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.seats().map(|seat| &seat.value)
    }
}

/// Calls `body` on a value of the thread's own, once no visitor has it. In a forked child a visitor
/// would never leave, and nothing is recorded there anyway.
///
/// # Safety
/// The value is part of [`PerThread::own`], and `body` does not come back to it.
#[inline(always)]
pub unsafe fn as_owner<T>(value: &Biased<T>, mut body: impl FnMut(&mut T)) {
    // SAFETY: the caller's contract. A seat has one thread at a time.
    while unsafe {
        value.try_own(
            #[inline(always)]
            |it| body(it),
        )
    }
    .is_none()
        && crate::is_running()
    {
        std::thread::yield_now();
    }
}

/// Calls `body` on any thread's value, if it can be had.
pub fn as_visitor<T, R>(value: &Biased<T>, mut body: impl FnMut(&mut T) -> R) -> Option<R> {
    let refused =
        |error: &_| crate::say(format_args!("warning: a thread's events are lost: {error}"));
    patiently(|| value.try_visit(&mut body).transpose())?.inspect_err(refused).ok()
}

/// Whether somebody is in the middle of changing the value.
pub fn is_in_use<T>(value: &Biased<T>) -> bool {
    matches!(value.try_visit(|_| ()), Ok(None))
}

/// Repeats an attempt to take a lock, but not for ever: a signal may have interrupted its holder.
pub fn patiently<R>(mut attempt: impl FnMut() -> Option<R>) -> Option<R> {
    (0..500).find_map(|_| {
        attempt().or_else(|| {
            std::thread::sleep(Duration::from_millis(1));
            None
        })
    })
}
