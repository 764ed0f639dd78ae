//! Getting a thread back from a member that does not give it up.
//!
//! A kernel can spin on memory without calling anything. The member that it waits for may be on the
//! same thread, or may not have started because the launch was thought brief. So a thread that runs
//! a group has a timer on its own processor time. The first tick outside any group stops it, so a
//! stream of launches makes a few system calls for each tick, and none for each launch.
//!
//! A tick that finds the member of the last one still running starts a *probe*: a few more signals,
//! microseconds apart. If the registers repeat, the member is spinning, and the next one is probed
//! at once. If not it is computing, and loses the thread as at the end of any time slice.
//!
//! The handler acts only if it has interrupted the image's own code. There it can do whatever a
//! function that the image called could do, such as switching to another fibre. Where a signal
//! lands is far from uniform, and a spin that calls a function may be found in it every time. So the
//! routines that spins call most are [preemptible](is_preemptible) too, and a probe tries again,
//! ever more often, while it finds the member in any other.

use std::cell::Cell;
use std::ffi::c_void;
use std::hash::BuildHasher;
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::Once;
use std::time::Duration;

use libc::{sigaction, siginfo_t, ucontext_t};

use super::context::{Context, Status};

const TICK: Duration = Duration::from_millis(4);
const PROBE_INTERVAL: Duration = Duration::from_micros(20);
/// The most signals in a probe.
const SAMPLES: usize = 8;
/// The most further signals for those that find the member where it cannot be interrupted.
const MOST_RETRIES: u32 = 1024;
/// The most ticks between two probes of one member.
const LONGEST_GAP: u32 = 64;
/// After this long, a member is taken to be spinning even if its registers change.
const ENDLESS: Duration = Duration::from_millis(500);
/// The processor's flag for single steps, which the checker uses.
const TRAP_FLAG: i64 = 0x100;

/// A thread's timers, which end with it.
struct Timers {
    signal: i32,
    tick: libc::timer_t,
    probe: libc::timer_t,
}

/// The part of a [`Context`] that the handler keeps.
pub(super) struct State {
    is_armed: Cell<bool>,
    /// Whether the program had blocked the signal on this thread.
    was_blocked: Cell<bool>,
    timers: Cell<Option<(libc::timer_t, libc::timer_t)>>,
    /// The count of switches at the last signal, and the ticks since that changed.
    switches: Cell<u32>,
    ticks: Cell<u32>,
    /// Signals that the present probe may still take.
    budget: Cell<usize>,
    retries: Cell<u32>,
    /// Hashes of the registers at its earlier ones.
    samples: [Cell<u64>; SAMPLES],
}

impl State {
    pub const fn new() -> Self {
        Self {
            is_armed: Cell::new(false),
            was_blocked: Cell::new(false),
            timers: Cell::new(None),
            switches: Cell::new(0),
            ticks: Cell::new(0),
            budget: Cell::new(0),
            retries: Cell::new(0),
            samples: [const { Cell::new(0) }; SAMPLES],
        }
    }
}

thread_local!(static TIMERS: Cell<Option<Timers>> = const { Cell::new(None) });

impl Timers {
    fn new(signal: i32, context: &Context) -> Option<Self> {
        let create = |clock| {
            // SAFETY: zeros are an event, and the call only writes the timer.
            unsafe {
                let (mut event, mut timer) = (zeroed::<libc::sigevent>(), null_mut());
                (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
                event.sigev_notify_thread_id = libc::gettid();
                // A handler cannot safely look up a thread-local.
                event.sigev_value.sival_ptr = std::ptr::from_ref(context).cast_mut().cast();
                (libc::timer_create(clock, &mut event, &mut timer) == 0).then_some(timer)
            }
        };
        let tick = create(libc::CLOCK_THREAD_CPUTIME_ID)?;
        let Some(probe) = create(libc::CLOCK_MONOTONIC) else {
            // SAFETY: the timer has just been made.
            unsafe { libc::timer_delete(tick) };
            return None;
        };
        Some(Self { signal, tick, probe })
    }
}

impl Drop for Timers {
    fn drop(&mut self) {
        let state = &Context::get().timers;
        state.timers.set(None);
        // SAFETY: the timers are this value's, and the handler no longer finds them.
        unsafe {
            libc::timer_delete(self.tick);
            libc::timer_delete(self.probe);
        }
    }
}

/// A time of zero stops it.
fn set_timer(timer: libc::timer_t, first: Duration, repeat: Duration) {
    let time = |time: Duration| libc::timespec { tv_sec: 0, tv_nsec: time.subsec_nanos().into() };
    let setting = libc::itimerspec { it_value: time(first), it_interval: time(repeat) };
    // SAFETY: the timer is one of this thread's, and the call only reads the setting.
    unsafe { libc::timer_settime(timer, 0, &setting, null_mut()) };
}

/// A signal that has our handler, and that the program has no use for. SIGURG is the first choice,
/// because debuggers pass it on without stopping.
fn claim_signal() -> Option<i32> {
    let handler = on_signal as *const () as usize;
    let real_time = (libc::SIGRTMIN()..libc::SIGRTMAX() - 1).rev();
    // SAFETY: zeros are an action, and the handler takes the arguments that the flags promise.
    std::iter::once(libc::SIGURG).chain(real_time).find(|&signal| unsafe {
        let mut action: sigaction = zeroed();
        libc::sigaction(signal, null(), &mut action);
        // Not deferred, since other fibres run before the handler returns.
        let sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_NODEFER;
        let ours = sigaction { sa_sigaction: handler, sa_flags, ..zeroed() };
        action.sa_sigaction == handler
            || action.sa_sigaction == libc::SIG_DFL
                && libc::sigaction(signal, &ours, null_mut()) == 0
    })
}

/// Makes sure that the thread's timer runs. The context has its runner already.
#[inline]
pub(super) fn arm(context: &Context) {
    if !context.timers.is_armed.get() {
        start(context);
    }
}

#[cold]
fn start(context: &Context) {
    extern "C" fn in_child() {
        // A child has no timers, and must not delete those that get their numbers.
        let _ = TIMERS.try_with(|timers| std::mem::forget(timers.take()));
        Context::get().timers.timers.set(None);
        Context::get().timers.is_armed.set(false);
    }
    static AT_FORK: Once = Once::new();
    // SAFETY: the handler only writes thread-locals.
    AT_FORK.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });

    let state = &context.timers;
    // If the system has no timer to give, asking at every launch would not help.
    state.is_armed.set(true);
    let Some(signal) = claim_signal() else { return };
    let old = TIMERS.try_with(Cell::take).ok().flatten().filter(|it| it.signal == signal);
    let Some(timers) = old.or_else(|| Timers::new(signal, context)) else { return };
    let (tick, probe) = (timers.tick, timers.probe);
    // A thread that is past its destructors keeps them. That is the one that ends the process.
    let mut timers = std::mem::ManuallyDrop::new(Some(timers));
    let _ = TIMERS.try_with(|slot| slot.set(timers.take()));
    state.timers.set(Some((tick, probe)));
    // SAFETY: zeros are a set, and these calls only fill in the sets.
    unsafe {
        let (mut set, mut old) = (zeroed(), zeroed());
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, &mut old);
        state.was_blocked.set(libc::sigismember(&old, signal) == 1);
    }
    set_timer(tick, TICK, TICK);
}

/// A hash of the interrupted code's place and registers.
fn fingerprint(interrupted: &ucontext_t) -> u64 {
    let machine = &interrupted.uc_mcontext;
    // SAFETY: the system points it at the saved registers, in the signal's frame.
    let vectors = unsafe { machine.fpregs.as_ref() }.map(|it| it._xmm.map(|it| it.element));
    rustc_hash::FxBuildHasher.hash_one((&machine.gregs[..=libc::REG_RIP as usize], vectors))
}

// Otherwise the linker would export the bounds of the section.
std::arch::global_asm!(".hidden __start_davit_preemptible", ".hidden __stop_davit_preemptible");

/// Whether the instruction at `addr` is the image's, or in a routine that is marked as being like it.
fn is_preemptible(context: &Context, addr: usize) -> bool {
    unsafe extern "C" {
        // The linker defines the bounds of a section whose name is an identifier.
        static __start_davit_preemptible: u8;
        static __stop_davit_preemptible: u8;
    }
    let routines = &raw const __start_davit_preemptible..&raw const __stop_davit_preemptible;
    context.code().is_some_and(|it| it.text.contains(&addr) || routines.contains(&(addr as _)))
}

unsafe extern "C" fn on_signal(signal: i32, info: &siginfo_t, interrupted: *mut c_void) {
    if info.si_code != libc::SI_TIMER {
        return;
    }
    // SAFETY: only our timers raise this signal, and each names the context of the thread that gets
    // it. The last argument is the interrupted state, which a handler may change.
    let (context, interrupted) = unsafe {
        (&*info.si_value().sival_ptr.cast::<Context>(), &mut *interrupted.cast::<ucontext_t>())
    };
    let state = &context.timers;
    let Some((tick, probe)) = state.timers.get() else { return };
    if !context.is_in_group() {
        [tick, probe].into_iter().for_each(|it| set_timer(it, Duration::ZERO, Duration::ZERO));
        state.budget.set(0);
        state.is_armed.set(false);
        if state.was_blocked.take() {
            // SAFETY: it is the mask that the thread gets back when the handler returns.
            unsafe { libc::sigaddset(&mut interrupted.uc_sigmask, signal) };
        }
        return;
    }
    let registers = &interrupted.uc_mcontext.gregs;
    let is_safe = context.holds.get() == 0
        && registers[libc::REG_EFL as usize] & TRAP_FLAG == 0
        && is_preemptible(context, registers[libc::REG_RIP as usize] as usize);
    // SAFETY: the interrupted member is running, and none of the scheduler's code is.
    let runner = unsafe { context.runner() }.filter(|_| is_safe);
    if let Some(runner) = runner {
        // SAFETY: the address is that of this thread's `errno`.
        let errno = unsafe { *libc::__errno_location() };
        runner.seek_help();
        // SAFETY: as above.
        unsafe { *libc::__errno_location() = errno };
    }
    let verdict = state.judge(context.switches.get(), is_safe.then(|| fingerprint(interrupted)));
    let runner = runner.filter(|runner| runner.interleaves());
    if state.budget.get() > 0 {
        set_timer(probe, PROBE_INTERVAL, Duration::ZERO);
    }
    if let (Some(runner), Some(status)) = (runner, verdict) {
        context.pause(if status == Status::Preempted {
            context.suspect_spin_after(ENDLESS)
        } else {
            status
        });
        if runner.launch.has_failed() {
            // SAFETY: the frames in between are the kernel's, and this handler's.
            unsafe { context.abandon() };
        }
    }
}

impl State {
    /// Takes in a signal, with a sample unless the member cannot be interrupted there. Says whether
    /// the member should lose the thread.
    fn judge(&self, switches: u32, sample: Option<u64>) -> Option<Status> {
        let has_switched = self.switches.replace(switches) != switches;
        if has_switched {
            self.ticks.set(0);
            self.samples.iter().for_each(|sample| sample.set(0));
        }
        if self.budget.get() == 0 {
            self.ticks.set(self.ticks.get() + u32::from(!has_switched));
            // Ever more rarely, for a member that has nobody to give way to.
            if !self.ticks.get().is_power_of_two()
                && self.ticks.get() % LONGEST_GAP != LONGEST_GAP - 1
            {
                return None;
            }
            self.budget.set(SAMPLES);
            self.retries.set(self.ticks.get().saturating_pow(2).min(MOST_RETRIES));
        }
        // The last signal of a probe is repeated until it can take the thread.
        if sample.is_none() && self.budget.get() == 1 && self.retries.get() > 0 {
            self.retries.set(self.retries.get() - 1);
            return None;
        }
        self.budget.set(self.budget.get() - 1);
        let sample = sample?;
        if self.samples.iter().any(|earlier| earlier.get() == sample) {
            self.budget.set(SAMPLES);
            return Some(Status::Spinning);
        }
        self.samples[self.budget.get()].set(sample);
        // Any of the last few will do, since the very last may fall in a library.
        let is_over = self.budget.get() < SAMPLES / 4 && self.ticks.get() > 0;
        is_over.then(|| {
            self.budget.set(0);
            Status::Preempted
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts(signals: impl IntoIterator<Item = (u32, u64)>) -> Vec<Status> {
        let state = State::new();
        signals.into_iter().filter_map(|(switches, it)| state.judge(switches, Some(it))).collect()
    }

    #[test]
    fn a_spin_is_told_from_computing_and_from_progress() {
        assert_eq!(verdicts([(1, 7); 3]), [Status::Spinning]);
        assert_eq!(verdicts((1..=8).map(|sample| (1, sample))), [Status::Preempted]);
        assert_eq!(verdicts((1..100).map(|switches| (switches, 7))), []);
    }

    #[test]
    fn a_member_that_is_rarely_found_in_the_image_loses_the_thread_at_the_first_such_time() {
        let state = State::new();
        assert!((0..2000).all(|_| state.judge(1, None).is_none()));
        while state.retries.get() < 2 || state.budget.get() > 1 {
            state.judge(1, None);
        }
        assert_eq!(state.judge(1, Some(7)), Some(Status::Preempted));
    }
}
