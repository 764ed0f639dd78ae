//! The mapping table beside the obvious alternatives, on one thread and on all cores.

#[allow(dead_code, reason = "the other benchmarks use the rest")]
mod common;

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::{Barrier, Mutex, RwLock};
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use crossbeam_skiplist::SkipMap;
use davit_engine::internals::reclaim::Participant;
use davit_engine::internals::table::{Local, Record, Span, Table};

/// Records start this far apart, and fill half of it.
const PITCH: usize = 512;

trait Ranges: Default + Sync {
    /// What each thread keeps.
    type Local: Default;
    fn get(&self, addr: usize, local: &Self::Local) -> Option<usize>;
    fn insert(&self, record: Record, local: &mut Self::Local);
    fn remove(&self, record: Record, local: &mut Self::Local);
}

impl Ranges for Table {
    type Local = (Local, Participant);

    fn get(&self, addr: usize, (_, participant): &Self::Local) -> Option<usize> {
        self.get(addr, &participant.pin(), None).map(|record| record.value)
    }

    fn insert(&self, record: Record, (local, participant): &mut Self::Local) {
        self.insert(record, &participant.pin(), local).unwrap();
        local.collect();
    }

    fn remove(&self, record: Record, (local, participant): &mut Self::Local) {
        assert!(self.remove(record, &participant.pin(), local));
        local.collect();
    }
}

/// The rivals key records by their end.
type Sorted = BTreeMap<usize, Record>;

fn next_after(map: &Sorted, addr: usize) -> Option<&Record> {
    map.range(addr + 1..).next().map(|(_, record)| record)
}

macro_rules! locked {
    ($lock:ident, $read:ident, $write:ident) => {
        impl Ranges for $lock<Sorted> {
            type Local = ();

            fn get(&self, addr: usize, (): &()) -> Option<usize> {
                next_after(&self.$read().unwrap(), addr)
                    .filter(|r| r.span.holds(addr))
                    .map(|r| r.value)
            }

            fn insert(&self, record: Record, (): &mut ()) {
                let mut map = self.$write().unwrap();
                assert!(
                    next_after(&map, record.span.begin)
                        .is_none_or(|r| r.span.begin >= record.span.end)
                );
                map.insert(record.span.end, record);
            }

            fn remove(&self, record: Record, (): &mut ()) {
                self.$write().unwrap().remove(&record.span.end).unwrap();
            }
        }
    };
}
locked!(Mutex, lock, lock);
locked!(RwLock, read, write);

/// A skip list cannot check for overlap and insert in one step, so it is let off the check.
impl Ranges for SkipMap<usize, Record> {
    type Local = ();

    fn get(&self, addr: usize, (): &()) -> Option<usize> {
        let record = *self.lower_bound(std::ops::Bound::Excluded(&addr))?.value();
        record.span.holds(addr).then_some(record.value)
    }

    fn insert(&self, record: Record, (): &mut ()) {
        self.insert(record.span.end, record);
    }

    fn remove(&self, record: Record, (): &mut ()) {
        self.remove(&record.span.end).unwrap();
    }
}

fn record(begin: usize, len: usize) -> Record {
    Record { span: Span { begin, end: begin + len }, value: begin }
}

/// The time for each of `threads` threads to take `count` steps.
fn time<R: Ranges>(
    threads: usize,
    count: u64,
    step: impl Fn(usize, &mut fastrand::Rng, &mut R::Local) + Sync,
) -> Duration {
    let gate = Barrier::new(threads);
    let work = |thread: usize| {
        let (mut random, mut local) =
            (fastrand::Rng::with_seed(count + thread as u64), R::Local::default());
        gate.wait();
        let start = Instant::now();
        (0..count).for_each(|_| step(thread, &mut random, &mut local));
        start.elapsed()
    };
    std::thread::scope(|scope| {
        let all: Vec<_> = (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
        all.into_iter().map(|thread| thread.join().unwrap()).max().unwrap()
    })
}

fn measure<R: Ranges>(criterion: &mut Criterion, name: &str) {
    let cores = std::thread::available_parallelism().unwrap().get();
    for size in common::SIZES {
        let (ranges, mut local) = (R::default(), R::Local::default());
        (0..size).for_each(|i| ranges.insert(record(i * PITCH, PITCH / 2), &mut local));
        for threads in std::collections::BTreeSet::from([1, cores]) {
            let id = || BenchmarkId::new(name, format!("{size}x{threads}"));
            criterion.benchmark_group("get").bench_function(id(), |bencher| {
                let step = |_, random: &mut fastrand::Rng, local: &mut _| {
                    _ = black_box(ranges.get(random.usize(..size * PITCH), local))
                };
                bencher.iter_custom(|count| time::<R>(threads, count, step));
            });
            criterion.benchmark_group("insert+remove").bench_function(id(), |bencher| {
                // A byte in a random gap, which no other thread picks.
                let step = |thread, random: &mut fastrand::Rng, local: &mut _| {
                    let record = record(random.usize(..size) * PITCH + PITCH / 2 + thread, 1);
                    ranges.insert(record, local);
                    ranges.remove(record, local);
                };
                bencher.iter_custom(|count| time::<R>(threads.min(PITCH / 2), count, step));
            });
        }
    }
}

fn all(criterion: &mut Criterion) {
    measure::<Table>(criterion, "davit");
    measure::<Mutex<Sorted>>(criterion, "mutex");
    measure::<RwLock<Sorted>>(criterion, "rwlock");
    measure::<SkipMap<usize, Record>>(criterion, "skiplist");
}

criterion_group!(name = benches; config = common::config(); targets = all);
criterion_main!(benches);
