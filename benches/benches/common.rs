//! What the benchmarks share.

use std::path::{Path, PathBuf};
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
