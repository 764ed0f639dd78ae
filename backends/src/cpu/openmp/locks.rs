//! Locks and critical sections. Their state is in the program's own memory, so they also exclude the
//! threads of other kernels.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::Location;
use super::protocols::Lock;
use super::thread::Thread;
use crate::cpu::monitor::Synchronization;
use crate::cpu::scheduler::Status;

/// Tries before the thread lets others run. The owner is usually on another core, and brief.
const SPINS: usize = 64;

#[repr(C)]
pub(super) struct NestLock {
    lock: Lock,
    depth: AtomicU32,
}

impl Thread<'_> {
    /// What its present task owns locks as.
    pub(super) fn owner_number(&self) -> u32 {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let new = || Lock::owner_number(SERIAL.fetch_add(1, Relaxed));
        *self.task.borrow_mut().owner_number.get_or_insert_with(new)
    }

    fn try_acquire(&self, lock: &Lock, owner: u32) -> bool {
        let has_it = lock.try_acquire(owner);
        self.locks.set(self.locks.get() + u32::from(has_it));
        if has_it {
            self.tell_monitor(Synchronization::Lock(std::ptr::from_ref(lock).addr()));
        }
        has_it
    }

    pub(super) fn acquire(&self, lock: &Lock) {
        let own = self.owner_number();
        for _ in 0..SPINS {
            if self.try_acquire(lock, own) {
                return;
            }
            std::hint::spin_loop();
        }
        self.wait(Status::Blocked, || {
            if let Some(owner) = lock.owner() {
                self.check_owner(lock, owner, own);
            }
            self.try_acquire(lock, own)
        });
    }

    /// Fails if the owner of the lock that this thread waits for is waiting for this thread.
    fn check_owner(&self, lock: &Lock, owner: u32, own: u32) {
        if owner == own {
            self.fail(format_args!("thread {} waits for a lock that it holds itself", self.number));
        }
        // A thread that runs an explicit task may have reached the barrier already.
        let (team, is_implicit) = (self.team, !self.task.borrow().is_explicit());
        let is_at_barrier = team.size > 1
            && is_implicit
            && crate::lock(&team.rare().holders)
                .contains(&(owner, team.barrier.count().generation()));
        if is_at_barrier && lock.owner() == Some(owner) {
            self.fail(format_args!(
                "a barrier can never complete: thread {} waits for a lock, whose owner waits at the barrier",
                self.number
            ));
        }
    }

    pub(super) fn release_lock(&self, lock: &Lock) {
        self.locks.set(self.locks.get().saturating_sub(1));
        self.tell_monitor(Synchronization::Unlock(std::ptr::from_ref(lock).addr()));
        lock.release();
    }
}

pub(super) extern "C" fn critical(_: Location, _: i32, name: &Lock) {
    Thread::current().acquire(name);
}

pub(super) extern "C" fn end_critical(_: Location, _: i32, name: &Lock) {
    Thread::current().release_lock(name);
}

pub(super) extern "C" fn init(lock: &Lock) {
    lock.release();
}

pub(super) extern "C" fn set(lock: &Lock) {
    Thread::current().acquire(lock);
}

pub(super) extern "C" fn unset(lock: &Lock) {
    Thread::current().release_lock(lock);
}

pub(super) extern "C" fn test(lock: &Lock) -> i32 {
    let thread = Thread::current();
    let has_it = thread.try_acquire(lock, thread.owner_number());
    if !has_it {
        thread.note_poll();
    }
    has_it.into()
}

impl NestLock {
    /// Takes it once more with `acquire`, unless the task has it already. Returns the new depth.
    fn deepen(&self, acquire: impl FnOnce(&Lock) -> bool) -> i32 {
        let depth = match self.lock.owner() {
            Some(owner) if owner == Thread::current().owner_number() => {
                self.depth.load(Relaxed) + 1
            }
            _ if acquire(&self.lock) => 1,
            _ => return 0,
        };
        self.depth.store(depth, Relaxed);
        depth as i32
    }
}

pub(super) extern "C" fn set_nested(lock: &NestLock) {
    lock.deepen(|lock| {
        set(lock);
        true
    });
}

pub(super) extern "C" fn test_nested(lock: &NestLock) -> i32 {
    lock.deepen(|lock| test(lock) != 0)
}

pub(super) extern "C" fn unset_nested(lock: &NestLock) {
    if lock.depth.fetch_sub(1, Relaxed) == 1 {
        unset(&lock.lock);
    }
}
