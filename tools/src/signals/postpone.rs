//! Putting off a request to end the process. The reports are made in its handler, and would wait for
//! ever for a lock that the interrupted code holds: one of the tools', or of `malloc`'s.

use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use libc::{siginfo_t, ucontext_t};

use crate::Object;

/// The nanoseconds until the signal comes again, and how often it may.
const DELAY: i64 = 200_000;
const TRIES: u32 = 1000;

/// The object that `malloc` is in.
static ALLOCATOR: OnceLock<Option<Object>> = OnceLock::new();

pub(super) fn prepare() {
    ALLOCATOR.get_or_init(|| Object::holding(libc::malloc as *const () as usize));
}

/// Whether the thread may be inside `malloc`. One that was waiting in a system call, or signalling
/// itself, is not, and could tell if it were let go on.
///
/// # Safety
/// The arguments are those of a signal that is being handled.
unsafe fn may_be_allocating(info: &siginfo_t, context: &ucontext_t) -> bool {
    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    let [ip, result] =
        [libc::REG_RIP, libc::REG_RAX].map(|it| context.uc_mcontext.gregs[it as usize]);
    // SAFETY: a signal with either code has a sender.
    let is_own = matches!(info.si_code, libc::SI_USER | libc::SI_TKILL)
        && unsafe { info.si_pid() } as u32 == std::process::id();
    // A call that is to be restarted is the next instruction again.
    // SAFETY: both bytes are in a loaded object.
    let is_waiting =
        || unsafe { (ip as *const [u8; 2]).read() } == SYSCALL || result == -i64::from(libc::EINTR);
    let holds_ip = |object: &Object| object.holds(ip as usize) && object.holds(ip as usize + 1);
    !is_own && ALLOCATOR.get().and_then(Option::as_ref).is_some_and(holds_ip) && !is_waiting()
}

/// Has the signal come again shortly if this is a bad moment, and says whether it will.
///
/// # Safety
/// The arguments are those of a signal that is being handled.
pub(super) unsafe fn postpone(info: &siginfo_t, context: &ucontext_t) -> bool {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    // SAFETY: the arguments are those of the signal that is being handled. Zeros are a value of
    // each type, and the timer is never deleted.
    unsafe {
        let (mut event, mut timer, mut time): (libc::sigevent, _, libc::itimerspec) =
            std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, info.si_signo);
        time.it_value.tv_nsec = DELAY;
        crate::is_running()
            && (may_be_allocating(info, context) || crate::is_interrupted())
            && TRIED.fetch_add(1, Relaxed) < TRIES
            && libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0
            && libc::timer_settime(timer, 0, &time, null_mut()) == 0
    }
}
