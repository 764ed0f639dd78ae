//! The `omp_*_target` routines. Each is mandatory, and has no result that could carry an error.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use davit_backends::cpu::{Cpu, TeamSetting, TeamSettings};
use davit_backends::isolated::Isolated;
use davit_engine::{Cause, Error, Result};
use rustix::thread::{futex, gettid};

use super::devices::{self, Target};
use crate::boundary::boundary;
use crate::process::die;

/// It has room in either compiler's `omp_nest_lock_t`, and its first word in `omp_lock_t`.
#[repr(C)]
struct NestLock {
    /// 0, or the number of the thread that has it.
    owner: AtomicU32,
    depth: AtomicU32,
}

/// OpenMP's.
pub fn default_device() -> i32 {
    crate::openmp::default_device()
}

fn ask(target: &Target, change: Option<TeamSetting>) -> Result<TeamSettings> {
    let backend: &dyn std::any::Any = target.device.backend();
    match (backend.downcast_ref::<Cpu>(), backend.downcast_ref::<Isolated>()) {
        (Some(cpu), _) => Ok(cpu.team_settings(change)),
        (_, Some(isolated)) => isolated.team_settings(change),
        _ => Err(Cause::Unsupported("this device's teams have no settings".into()).into()),
    }
}

fn try_lock(word: &AtomicU32, owner: u32) -> Result<u32, u32> {
    word.compare_exchange(0, owner, Acquire, Relaxed)
}

fn set_lock(word: &AtomicU32, owner: u32) {
    while let Err(other) = try_lock(word, owner) {
        let _ = futex::wait(word, futex::Flags::PRIVATE, other, None);
    }
}

fn unset_lock(word: &AtomicU32) -> Result<()> {
    if word.swap(0, Release) == 0 {
        return Err(Error::invalid("the lock is not set"));
    }
    let _ = futex::wake(word, futex::Flags::PRIVATE, 1);
    Ok(())
}

fn me() -> u32 {
    gettid().as_raw_pid() as u32
}

impl NestLock {
    fn is_mine(&self) -> bool {
        self.owner.load(Relaxed) == me()
    }

    fn deepen(&self) -> i32 {
        self.depth.fetch_add(1, Relaxed) as i32 + 1
    }
}

macro_rules! routines {
    ($(fn $name:ident($target:pat $(, $arg:ident: $type:ty)*) $(-> $result:ty)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(_kind: i32, number: i32 $(, $arg: $type)*) $(-> $result)? {
            let body = || {
                let $target = devices::ready(if number == -1 { 0 } else { number })?;
                $body
            };
            boundary(|error| die(format_args!("{}: {error}", stringify!($name))), body)
        }
    )*};
}

routines! {
    fn omp_set_num_threads_target(target, count: i32) {
        match count {
            1.. => ask(target, Some(TeamSetting::Threads(count))).map(drop),
            _ => Err(Error::invalid(format!("a team cannot have {count} threads"))),
        }
    }

    fn omp_get_max_threads_target(target) -> i32 {
        Ok(ask(target, None)?.threads)
    }

    fn omp_get_num_procs_target(target) -> i32 {
        Ok(target.device.properties().compute_units as i32)
    }

    fn omp_set_dynamic_target(target, yes: i32) {
        ask(target, Some(TeamSetting::Dynamic(yes != 0))).map(drop)
    }

    fn omp_get_dynamic_target(target) -> i32 {
        Ok(ask(target, None)?.is_dynamic.into())
    }

    fn omp_set_nested_target(target, yes: i32) {
        ask(target, Some(TeamSetting::Nested(yes != 0))).map(drop)
    }

    fn omp_get_nested_target(target) -> i32 {
        Ok(ask(target, None)?.is_nested.into())
    }

    fn omp_set_schedule_target(target, kind: u32, chunk: i32) {
        ask(target, Some(TeamSetting::Schedule(kind, chunk))).map(drop)
    }

    fn omp_get_schedule_target(target, kind: &mut u32, chunk: &mut i32) {
        ask(target, None).map(|settings| (*kind, *chunk) = settings.schedule)
    }

    fn omp_init_lock_target(_, lock: &AtomicU32) {
        lock.store(0, Relaxed);
        Ok(())
    }

    fn omp_destroy_lock_target(_, lock: &AtomicU32) {
        try_lock(lock, 0).map(drop).map_err(|_| Error::invalid("the lock is still set"))
    }

    fn omp_set_lock_target(_, lock: &AtomicU32) {
        set_lock(lock, 1);
        Ok(())
    }

    fn omp_unset_lock_target(_, lock: &AtomicU32) {
        unset_lock(lock)
    }

    fn omp_test_lock_target(_, lock: &AtomicU32) -> i32 {
        Ok(try_lock(lock, 1).is_ok().into())
    }

    fn omp_init_nest_lock_target(_, lock: &NestLock) {
        [&lock.owner, &lock.depth].iter().for_each(|word| word.store(0, Relaxed));
        Ok(())
    }

    fn omp_destroy_nest_lock_target(_, lock: &NestLock) {
        try_lock(&lock.owner, 0).map(drop).map_err(|_| Error::invalid("the lock is still set"))
    }

    fn omp_set_nest_lock_target(_, lock: &NestLock) {
        if !lock.is_mine() {
            set_lock(&lock.owner, me());
        }
        lock.deepen();
        Ok(())
    }

    fn omp_unset_nest_lock_target(_, lock: &NestLock) {
        match lock.is_mine().then(|| lock.depth.fetch_sub(1, Relaxed)) {
            None => Err(Error::invalid("the calling thread does not have the lock")),
            Some(1) => unset_lock(&lock.owner),
            Some(_) => Ok(()),
        }
    }

    fn omp_test_nest_lock_target(_, lock: &NestLock) -> i32 {
        Ok(if lock.is_mine() || try_lock(&lock.owner, me()).is_ok() { lock.deepen() } else { 0 })
    }
}
