//! A thread is stopped at random points inside the table's operations, and the others must go on.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::os::unix::thread::JoinHandleExt;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use davit_engine::internals::reclaim::Participant;
use davit_engine::internals::table::{Local, Record, Span, Table};

const CELLS: usize = 64;

static TABLE: LazyLock<Table<3>> = LazyLock::new(Table::default);
/// Odd while the victim has been asked to stop, and then while it is stopped.
static ASKED: AtomicUsize = AtomicUsize::new(0);
static ANSWERED: AtomicUsize = AtomicUsize::new(0);
static STOPS_INSIDE: AtomicUsize = AtomicUsize::new(0);
static IS_OVER: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static IS_ALLOCATING: Cell<bool> = const { Cell::new(false) };
}

/// `malloc` has locks of its own, so a stop inside it does not count.
struct Marking;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Marking {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        IS_ALLOCATING.set(true);
        // SAFETY: the layout is one that a global allocator may be given.
        let block = unsafe { System.alloc(layout) };
        IS_ALLOCATING.set(false);
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        IS_ALLOCATING.set(true);
        // SAFETY: the block came from the system's allocator with this layout.
        unsafe { System.dealloc(block, layout) };
        IS_ALLOCATING.set(false);
    }
}

#[global_allocator]
static ALLOCATOR: Marking = Marking;

extern "C" fn stop_here(_: i32) {
    let turn = ASKED.load(SeqCst);
    ANSWERED.store(turn, SeqCst);
    if !IS_ALLOCATING.get() {
        STOPS_INSIDE.fetch_add(IS_INSIDE.get().into(), SeqCst);
        while ASKED.load(SeqCst) == turn {
            std::thread::sleep(Duration::from_micros(50));
        }
    }
}

/// Fills and empties the whole table, which splits and merges every node, until told to end.
fn churn(me: usize, participant: &Participant, local: &mut Local<3>) {
    for begin in (0..CELLS).map(|cell| cell * 37 % CELLS).chain(0..CELLS) {
        IS_INSIDE.set(true);
        let record = Record { span: Span { begin, end: begin + 1 + begin % 2 }, value: me };
        let guard = participant.pin();
        if let Err(other) = TABLE.insert(record, &guard, local) {
            TABLE.remove(other, &guard, local);
        }
        drop(guard);
        local.collect();
        IS_INSIDE.set(false);
    }
}

#[test]
fn a_suspended_thread_delays_nobody() {
    let stops = if std::env::var_os("DAVIT_SOAK").is_some() { 50_000 } else { 1000 };
    // SAFETY: the handler only uses atomics and sleeps.
    unsafe { libc::signal(libc::SIGUSR1, stop_here as *const () as usize) };
    LazyLock::force(&TABLE);
    let (participant, mut local) = (Participant::default(), Local::default());
    let victim = std::thread::spawn(|| {
        let (participant, mut local) = (Participant::default(), Local::default());
        while !IS_OVER.load(SeqCst) {
            churn(1, &participant, &mut local);
        }
    });
    let watchdog = std::thread::spawn(|| {
        let mut last = (0, Instant::now());
        while !IS_OVER.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(20));
            last = Some((ASKED.load(SeqCst), Instant::now()))
                .filter(|now| now.0 != last.0)
                .unwrap_or(last);
            if last.1.elapsed() > Duration::from_secs(120) {
                eprintln!("a thread waits for the one that is stopped");
                std::process::abort();
            }
        }
    });
    while STOPS_INSIDE.load(SeqCst) < stops {
        let turn = ASKED.fetch_add(1, SeqCst) + 1;
        // SAFETY: the thread is running.
        unsafe { libc::pthread_kill(victim.as_pthread_t(), libc::SIGUSR1) };
        while ANSWERED.load(SeqCst) != turn {
            std::thread::yield_now();
        }
        churn(2, &participant, &mut local);
        ASKED.fetch_add(1, SeqCst);
        std::thread::sleep(Duration::from_micros(fastrand::u64(100..300)));
    }
    IS_OVER.store(true, SeqCst);
    [victim, watchdog].into_iter().for_each(|thread| thread.join().unwrap());
}
