//! What the benchmarks share.

use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::time::{Duration, Instant};

use criterion::Criterion;

/// The numbers of mappings that are in the table during a measurement.
pub const SIZES: [usize; 4] = [10, 1_000, 100_000, 1_000_000];

pub fn config() -> Criterion {
    Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20)
}

/// A shared object whose function `touch` increments a byte.
pub fn kernels() -> PathBuf {
    let (source, image) = ["touch.c", "touch.so"]
        .map(|name| Path::new(env!("CARGO_TARGET_TMPDIR")).join(name))
        .into();
    std::fs::write(&source, "void touch(char *byte) { ++*byte; }").unwrap();
    let mut cc = std::process::Command::new("cc");
    assert!(
        cc.args(["-O2", "-shared", "-fPIC", "-o"])
            .args([&image, &source])
            .status()
            .unwrap()
            .success()
    );
    image
}

/// The time that `count` submits take their caller, in bursts of 1,000 to a queue that a worker is
/// draining. The `wait` after each burst is not counted.
pub fn time_submits(count: u64, mut submit: impl FnMut(), mut wait: impl FnMut()) -> Duration {
    let burst = |done| {
        let start = Instant::now();
        (done..count.min(done + 1000)).for_each(|_| submit());
        let elapsed = start.elapsed();
        wait();
        elapsed
    };
    (0..count).step_by(1000).map(burst).sum()
}

/// The time that `threads` threads take for `count` steps between them, from the first's start to the
/// last's end. Each makes its step with `prepare` and tries it a few times, which is not counted.
pub fn time_on_threads<S: FnMut()>(
    threads: usize,
    count: u64,
    prepare: impl Fn(usize) -> S + Sync,
) -> Duration {
    // A thread's share is never so small that waking it is what gets measured.
    let (each, barrier) = (count.div_ceil(threads as u64).max(10_000), Barrier::new(threads));
    let run = |index| {
        let mut step = prepare(index);
        (0..8).for_each(|_| step());
        barrier.wait();
        let start = Instant::now();
        (0..each).for_each(|_| step());
        let end = Instant::now();
        barrier.wait();
        (start, end)
    };
    let (starts, ends): (Vec<_>, Vec<_>) = std::thread::scope(|scope| {
        let all: Vec<_> = (0..threads).map(|index| scope.spawn(move || run(index))).collect();
        all.into_iter().map(|thread| thread.join().unwrap()).unzip()
    });
    let elapsed = *ends.iter().max().unwrap() - *starts.iter().min().unwrap();
    elapsed.mul_f64(count as f64 / (each * threads as u64) as f64)
}
