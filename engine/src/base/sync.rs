//! The primitives that the concurrent code is built from: the standard library's, or
//! loom's under `--cfg loom`, so that the models check the code that ships.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

pub use imp::*;

/// Locks `mutex`. The engine's critical sections leave their data valid at every point
/// where they can panic, so poisoning carries no information.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    // ThreadSanitizer misses a lock that is taken after waiting, inside the standard library.
    #[cfg(sanitized)]
    while !mutex.is_poisoned() {
        match mutex.try_lock() {
            Ok(guard) => return guard,
            Err(_) => thread::yield_now(),
        }
    }
    let guard = mutex.lock().unwrap_or_else(PoisonError::into_inner);
    crate::base::race_detector::synchronize_on(mutex);
    guard
}

/// Calls `body`, and returns `None` if it panics.
pub(crate) fn contain_panic<R>(body: impl FnOnce() -> R) -> Option<R> {
    // Loom's failures are panics.
    if cfg!(loom) {
        return Some(body());
    }
    let mut outcome = catch_unwind(AssertUnwindSafe(body)).map(Some);
    // What a panic carries may panic when it is dropped.
    while let Err(payload) = outcome {
        outcome = catch_unwind(AssertUnwindSafe(|| drop(payload))).map(|()| None);
    }
    outcome.ok().flatten()
}

/// A `Box` that starts out empty, and that any thread can fill without waiting for another.
pub(crate) struct OnceBox<T>(AtomicPtr<T>, std::marker::PhantomData<std::sync::OnceLock<T>>);

impl<T> Default for OnceBox<T> {
    fn default() -> Self {
        Self(AtomicPtr::new(null_mut()), std::marker::PhantomData)
    }
}

impl<T> OnceBox<T> {
    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null or a `Box` that lives until `clear`. The load pairs with the
        // swap that published it.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// If two threads fill it at once, one of the values is dropped.
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        if let Some(value) = self.get() {
            return value;
        }
        let new = Box::into_raw(Box::new(make()));
        if self.0.compare_exchange(null_mut(), new, AcqRel, Acquire).is_err() {
            // SAFETY: another thread's value won, so ours was never shared.
            drop(unsafe { Box::from_raw(new) });
        }
        self.get().expect("it has just been filled")
    }

    /// # Safety
    /// No other thread uses `self`, and nothing borrowed from it is alive.
    pub unsafe fn clear(&self) {
        let value = self.0.load(Acquire);
        if !value.is_null() {
            self.0.store(null_mut(), Relaxed);
            // SAFETY: it came from a `Box`, and nobody else has it.
            drop(unsafe { Box::from_raw(value) });
        }
    }
}

impl<T> Drop for OnceBox<T> {
    fn drop(&mut self) {
        // SAFETY: `&mut self` excludes every other use.
        unsafe { self.clear() }
    }
}

/// Gives a value a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Padded<T>(pub T);

/// Spreads keys, however they are aligned, over `buckets` places.
#[inline]
pub fn bucket(key: usize, buckets: usize) -> usize {
    ((key.wrapping_mul(0x9e37_79b9_7f4a_7c15) as u128 * buckets as u128) >> usize::BITS) as usize
}

/// Starts to fetch every cache line of a value, which need not be valid.
#[inline]
pub fn prefetch<T>(value: *const T) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    for offset in (0..size_of::<T>()).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 has the instruction, and it accepts any address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(value.cast::<i8>().wrapping_add(offset)) };
    }
}

/// Asks for a value's cache line as its only holder. A read and then a write would otherwise fetch a
/// line that another core has written twice.
#[inline]
pub(crate) fn prefetch_for_write<T>(value: &T) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: the instruction changes no memory, and an x86-64 that lacks it takes it as a no-op.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) value, options(readonly, nostack, preserves_flags));
    }
}

/// Polls `ready` for a few microseconds, and says whether it came true.
pub(crate) fn spin_longer(mut ready: impl FnMut() -> bool) -> bool {
    (0..4).any(|_| spin(&mut ready))
}

/// A static that is made at first use, or when compiling if it is `const`. Under loom it is made
/// afresh for each execution.
macro_rules! shared_static {
    ($(#[$doc:meta])* const $name:ident: $type:ty = $value:expr;) => {
        $(#[$doc])*
        #[cfg(not(loom))]
        static $name: $type = $value;
        #[cfg(loom)]
        loom::lazy_static!(static ref $name: $type = $value;);
    };
    (static $name:ident: $type:ty = $value:expr;) => {
        #[cfg(not(loom))]
        static $name: std::sync::LazyLock<$type> = std::sync::LazyLock::new(|| $value);
        #[cfg(loom)]
        loom::lazy_static!(static ref $name: $type = $value;);
    };
}
pub(crate) use shared_static;

#[cfg(not(loom))]
mod imp {
    use std::cell::Cell;
    use std::sync::atomic::AtomicU32;
    pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
    pub use std::sync::{Condvar, Mutex, MutexGuard};
    pub(crate) use std::thread::{self, sleep};
    use std::time::{Duration, Instant};

    use rustix::thread::futex;

    /// Stands for the plain data beside it, so that loom reports a race on that data.
    #[derive(Default)]
    pub(crate) struct Tracked(());

    impl Tracked {
        #[inline]
        pub(crate) fn read(&self) {}
        #[inline]
        pub(crate) fn write(&self) {}
    }

    /// Stands for the relaxed atomics beside it, so that loom reports reading a stale mix of them.
    #[derive(Default)]
    pub(crate) struct Witness(());

    impl Witness {
        #[inline]
        pub(crate) fn read(&self) -> Option<usize> {
            None
        }
        #[inline]
        pub(crate) fn write(&self, _version: usize) {}
    }

    /// A number that no other running thread has.
    #[inline]
    pub(crate) fn thread_token() -> usize {
        thread_local!(static MARK: u8 = const { 0 });
        MARK.with(|mark| std::ptr::from_ref(mark).addr())
    }

    fn low_half(word: &AtomicU64) -> &AtomicU32 {
        let half = usize::from(cfg!(target_endian = "big"));
        // SAFETY: the half is aligned and lives as long as the word. Only the kernel
        // reads through it, so the program makes no atomic accesses of mixed size.
        unsafe { AtomicU32::from_ptr(word.as_ptr().cast::<u32>().add(half)) }
    }

    /// Sleeps while the low 32 bits of `word` equal those of `seen`. May return early.
    pub(crate) fn sleep_on(word: &AtomicU64, seen: u64, limit: Option<Duration>) {
        let limit = limit.and_then(|limit| limit.try_into().ok());
        // Every error means that the caller should look at the word again.
        let _ = futex::wait(low_half(word), futex::Flags::PRIVATE, seen as u32, limit.as_ref());
    }

    /// Polls `ready` for about as long as a sleep and a wake-up would take, and says whether it
    /// came true. Yields between polls, since the thread it waits for may need this core.
    ///
    /// A yield to a thread that spins, as libomp's do, gives away a whole time slice. After such
    /// a yield the caller is left to sleep at once for a while: a sleeper gets its core back.
    pub fn poll_briefly(mut ready: impl FnMut() -> bool) -> bool {
        const LIMIT: Duration = Duration::from_micros(50);
        const TIME_SLICE: Duration = Duration::from_micros(500);
        thread_local!(static CROWDED_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) });
        let start = Instant::now();
        if CROWDED_UNTIL.get().is_some_and(|until| start < until) {
            return false;
        }
        loop {
            if spin(&mut ready) {
                return true;
            }
            thread::yield_now();
            let waited = start.elapsed();
            if waited > TIME_SLICE {
                CROWDED_UNTIL.set(Some(start + 50 * waited.min(20 * TIME_SLICE)));
            }
            if waited > LIMIT {
                return ready();
            }
        }
    }

    /// Polls `ready` for about a microsecond, and says whether it came true.
    pub(crate) fn spin(mut ready: impl FnMut() -> bool) -> bool {
        (0..48).any(|_| {
            std::hint::spin_loop();
            ready()
        })
    }

    /// Wakes the threads in [`sleep_on`].
    #[cold]
    pub(crate) fn wake_all(word: &AtomicU64) {
        // Waking a valid address cannot fail.
        let _ = futex::wake(low_half(word), futex::Flags::PRIVATE, i32::MAX as u32);
    }
}

#[cfg(loom)]
mod imp {
    use std::sync::atomic::Ordering::Relaxed;

    pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
    pub use loom::sync::{Condvar, Mutex, MutexGuard};
    pub(crate) use loom::thread;

    #[derive(Default)]
    pub(crate) struct Tracked(loom::cell::UnsafeCell<()>);

    // SAFETY: the cell holds no data.
    unsafe impl Sync for Tracked {}

    impl Tracked {
        pub(crate) fn read(&self) {
            self.0.with(|_| ());
        }
        pub(crate) fn write(&self) {
            self.0.with_mut(|_| ());
        }
    }

    impl Drop for Tracked {
        fn drop(&mut self) {
            if !std::thread::panicking() {
                self.write();
            }
        }
    }

    /// Freeing it under a reader is reported too.
    #[derive(Default)]
    pub(crate) struct Witness(AtomicUsize, Tracked);

    impl Witness {
        pub(crate) fn read(&self) -> Option<usize> {
            self.1.read();
            Some(self.0.load(Relaxed))
        }
        pub(crate) fn write(&self, version: usize) {
            self.0.store(version, Relaxed);
        }
    }

    loom::lazy_static! {
        static ref FUTEX: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
    }

    pub(crate) fn thread_token() -> usize {
        std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, thread::current().id())
            as usize
    }

    pub(crate) fn sleep(_: std::time::Duration) {
        thread::yield_now();
    }

    pub(crate) use poll_briefly as spin;

    /// A model never polls.
    pub fn poll_briefly(_ready: impl FnMut() -> bool) -> bool {
        false
    }

    pub(crate) fn sleep_on(word: &AtomicU64, seen: u64, _: Option<std::time::Duration>) {
        let held = super::lock(&FUTEX.0);
        if word.load(Relaxed) as u32 == seen as u32 {
            drop(FUTEX.1.wait(held));
        }
    }

    pub(crate) fn wake_all(_: &AtomicU64) {
        let _held = super::lock(&FUTEX.0);
        FUTEX.1.notify_all();
    }
}
