//! A lock that costs its owner no atomic operation, and its rare visitors a system call.
//!
//! Each side raises its own flag and then looks at the other's, so at least one of them sees the
//! other and backs off. That takes a fence on both sides. The visitor pays for the owner's too: it
//! has the system interrupt every core that is running one of the process's threads.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};

use crate::base::sync::{AtomicBool, Tracked, fence};

/// A value that one thread, its *owner*, uses often, and that others *visit* rarely. Neither waits.
pub struct Biased<T> {
    has_owner: OwnWord,
    has_visitor: AtomicBool,
    /// Set if the system has no `membarrier`, so that the owner has to execute a real fence.
    owner_fences: bool,
    value: UnsafeCell<T>,
    tracked: Tracked,
}

/// The owner reads the other flags just after it has stored this one. If they share a word, profiles
/// show that load waiting for the store.
#[derive(Default)]
#[repr(align(8))]
struct OwnWord(AtomicBool);

// SAFETY: one thread at a time reaches the value.
unsafe impl<T: Send> Sync for Biased<T> {}

impl<T: Default> Default for Biased<T> {
    fn default() -> Self {
        let owner_fences = cfg!(any(loom, miri))
            || !membarrier_query().contains_command(MembarrierCommand::PrivateExpedited);
        let (has_owner, has_visitor, value, tracked) = Default::default();
        Self { has_owner, has_visitor, owner_fences, value, tracked }
    }
}

impl<T> Biased<T> {
    /// Whether the owner's side is free of fences on this system.
    pub(crate) fn is_asymmetric(&self) -> bool {
        !self.owner_fences
    }

    /// Whether the owner has the value. Only a hint.
    pub(crate) fn is_owned(&self) -> bool {
        self.has_owner.0.load(Relaxed)
    }

    /// Calls `body`, unless there is a visitor.
    ///
    /// # Safety
    /// The owners of one lock come one after another.
    #[inline(always)]
    pub unsafe fn try_own<R>(&self, body: impl FnOnce(&mut T) -> R) -> Option<R> {
        // SAFETY: the caller is the only owner, and the reference ends before the release.
        unsafe {
            scopeguard::defer! { self.release() }
            if self.acquire() { Some(body(&mut *self.value.get())) } else { None }
        }
    }

    /// Keeps visitors out until [`Self::release`]. If there is none now, it returns true, and the
    /// value is the owner's.
    ///
    /// # Safety
    /// As for [`Self::try_own`].
    #[inline(always)]
    pub(crate) unsafe fn acquire(&self) -> bool {
        self.has_owner.0.store(true, Release);
        if self.owner_fences {
            fence(SeqCst);
        }
        std::sync::atomic::compiler_fence(SeqCst);
        if self.has_visitor.load(Acquire) {
            return false;
        }
        // A visitor that comes now sees our flag.
        self.tracked.write();
        true
    }

    /// # Safety
    /// The caller has acquired the value, and neither writes nor releases it during the borrow.
    pub(crate) unsafe fn owned(&self) -> &T {
        // SAFETY: no visitor gets in while the owner's flag is up.
        unsafe { &*self.value.get() }
    }

    /// # Safety
    /// The caller is the owner, and has finished with the value.
    #[inline(always)]
    pub(crate) unsafe fn release(&self) {
        self.has_owner.0.store(false, Release);
    }

    /// Calls `body`, unless another thread is in its own. Fails if the process has since been
    /// forbidden the system call.
    pub fn try_visit<R>(&self, body: impl FnOnce(&mut T) -> R) -> std::io::Result<Option<R>> {
        if self.has_visitor.compare_exchange(false, true, Acquire, Relaxed).is_err() {
            return Ok(None);
        }
        scopeguard::defer! { self.has_visitor.store(false, Release) }
        fence(SeqCst);
        if !self.owner_fences {
            membarrier(MembarrierCommand::RegisterPrivateExpedited)?;
            membarrier(MembarrierCommand::PrivateExpedited)?;
        }
        if self.has_owner.0.load(Acquire) {
            return Ok(None);
        }
        self.tracked.write();
        // SAFETY: the owner is outside, and sees our flag if it comes now.
        Ok(Some(body(unsafe { &mut *self.value.get() })))
    }
}

/// Registers the process for `membarrier` if it has one thread. That takes no time then, and
/// milliseconds later on.
pub fn register_membarrier() {
    unsafe extern "C" {
        safe static __libc_single_threaded: std::sync::atomic::AtomicU8;
    }
    if __libc_single_threaded.load(Relaxed) != 0 {
        // A visitor registers anyway, and reports any failure.
        let _ = membarrier(MembarrierCommand::RegisterPrivateExpedited);
    }
}

#[cfg(all(test, not(loom), not(miri)))]
mod tests {
    use super::*;

    /// The models fence both sides, so only real threads try the system's fence.
    #[test]
    fn a_visitor_never_meets_the_owner() {
        const VISITS: usize = 20_000;
        let (lock, is_over) = (Biased::<(usize, usize)>::default(), AtomicBool::new(false));
        let add = |count: &mut usize| *count = std::hint::black_box(*count) + 1;
        let owned = std::thread::scope(|scope| {
            scope.spawn(|| {
                let both = |(all, visits): &mut _| {
                    add(all);
                    add(visits);
                };
                std::iter::repeat_with(|| lock.try_visit(both).unwrap())
                    .flatten()
                    .take(VISITS)
                    .count();
                is_over.store(true, Relaxed);
            });
            let tries = (0..).map(|turn: u64| {
                // Some cores merge a release with the next acquisition, and no visitor would get in.
                (0..turn % 4).for_each(|_| std::hint::spin_loop());
                // SAFETY: only this thread is the owner.
                unsafe { lock.try_own(|it| add(&mut it.0)) }
            });
            tries.take_while(|_| !is_over.load(Relaxed)).flatten().count()
        });
        let (all, visits) = lock.value.into_inner();
        assert_eq!(visits, VISITS);
        // The owner's last try is made, but not counted.
        assert!((0..=1).contains(&(all - owned - visits)), "{all} of {owned} and {visits}");
    }
}
