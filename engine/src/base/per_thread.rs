//! A value for each thread, which other threads can visit.
//!
//! Unlike a `thread_local!`, it can be a field of an object, and it works until the thread's last
//! moment: in exit handlers, and in the destructors of pthread keys.

use std::sync::Arc;

use super::stack::with_large_stack;
use super::sync::{Mutex, OnceBox, Padded, lock};
use super::threads::{self, ThreadId};

const WIDTH: usize = if cfg!(loom) { 2 } else { 64 };

/// When a thread ends, the next new one inherits its value. So there are only as many values as
/// there have been threads at once. No access takes a lock.
pub struct PerThread<T> {
    /// Those of the first threads, by [`ThreadId`].
    values: [OnceBox<Padded<T>>; WIDTH],
    /// Those of the others, spread over subtrees by the remainder of their number.
    subtrees: [OnceBox<PerThread<T>>; WIDTH],
}

impl<T> Default for PerThread<T> {
    fn default() -> Self {
        Self {
            values: std::array::from_fn(|_| OnceBox::default()),
            subtrees: std::array::from_fn(|_| OnceBox::default()),
        }
    }
}

impl<T: Default> PerThread<T> {
    /// The calling thread's value, which is made at its first use.
    #[inline]
    pub fn own(&self) -> &T {
        self.of(ThreadId::current())
    }

    /// The same, for a caller that has its number at hand.
    #[inline]
    pub(crate) fn of(&self, thread: ThreadId) -> &T {
        match self.values.get(thread.0).and_then(OnceBox::get) {
            Some(value) => &value.0,
            None => self.find_or_add(thread.0),
        }
    }

    #[inline(never)]
    fn find_or_add(&self, index: usize) -> &T {
        let Some(rest) = index.checked_sub(WIDTH) else {
            let slot = &self.values[index];
            return &slot
                .get()
                .unwrap_or_else(|| with_large_stack(|| slot.get_or_init(Padded::default)))
                .0;
        };
        self.subtrees[rest % WIDTH].get_or_init(Self::default).find_or_add(rest / WIDTH)
    }

    fn find(&self, index: usize) -> Option<&T> {
        match index.checked_sub(WIDTH) {
            None => Some(&self.values[index].get()?.0),
            Some(rest) => self.subtrees[rest % WIDTH].get()?.find(rest / WIDTH),
        }
    }

    /// The calling thread's value, if it has one. A signal handler can call this.
    pub fn own_if_present(&self) -> Option<&T> {
        self.find(ThreadId::if_assigned()?.0)
    }

    /// The values of all threads, past and present. A signal handler can call this.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (0..ThreadId::count()).filter_map(|index| self.find(index))
    }
}

/// A [`PerThread`] whose values are dropped when their threads end.
pub struct ThreadOwned<T>(Arc<PerThread<Mutex<Option<T>>>>);

impl<T> Default for ThreadOwned<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Default + 'static> ThreadOwned<T> {
    /// Calls `body` with the calling thread's value. `body` must not come back here.
    pub fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        let mut slot = lock(self.0.own());
        body(slot.get_or_insert_with(|| {
            let all = Arc::downgrade(&self.0);
            threads::at_exit(move || drop(all.upgrade().map(|all| lock(all.own()).take())));
            T::default()
        }))
    }

    /// Puts every thread's value back to the default.
    pub fn reset(&self) {
        for slot in self.0.iter() {
            // Dropped without the lock.
            let old = lock(slot).as_mut().map(std::mem::take);
            drop(old);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn threads_that_run_together_have_values_of_their_own() {
        let threads = if cfg!(miri) { 3 } else { 3 * WIDTH };
        let (counts, barrier) = (PerThread::<AtomicUsize>::default(), Barrier::new(threads));
        std::thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    assert!(counts.own_if_present().is_none());
                    counts.own().fetch_add(1, Relaxed);
                    assert!(counts.own_if_present().is_some());
                    barrier.wait();
                });
            }
        });
        assert_eq!(counts.iter().map(|it| it.load(Relaxed)).collect::<Vec<_>>(), vec![1; threads]);
    }

    #[test]
    fn an_owned_value_ends_with_its_thread() {
        let (owned, token) = (ThreadOwned::<Option<Arc<()>>>::default(), Arc::new(()));
        let keep = || {
            owned.with(|slot| *slot = Some(Arc::clone(&token)));
            assert_eq!(Arc::strong_count(&token), 2);
        };
        std::thread::scope(|scope| scope.spawn(keep).join().unwrap());
        assert_eq!(Arc::strong_count(&token), 1);
        keep();
        owned.reset();
        assert_eq!(Arc::strong_count(&token), 1);
    }
}
