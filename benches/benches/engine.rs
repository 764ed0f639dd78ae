//! Arenas, queues and events, through the Rust API.

#[allow(dead_code, reason = "the other benchmarks use the rest")]
mod common;

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use davit_engine::interface::Arena;
use davit_engine::{Event, Queue};

fn arenas(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("arena");
    for size in common::SIZES {
        let (arena, mut random) = (Arena::new("number"), fastrand::Rng::with_seed(1));
        let handles: Vec<_> = (0..size).map(|value| arena.insert(value).unwrap()).collect();
        group.bench_function(BenchmarkId::new("get", size), |bencher| {
            bencher.iter(|| *arena.get(handles[random.usize(..size)]).unwrap())
        });
        group.bench_function(BenchmarkId::new("insert+remove", size), |bencher| {
            bencher.iter(|| *arena.remove(arena.insert(0).unwrap()).unwrap())
        });
    }
}

fn queues(criterion: &mut Criterion) {
    let runtime = davit_backends::Settings::default().runtime().unwrap();
    let [first, second] = [0, 1].map(|number| Queue::new(&runtime.devices()[number]));
    let (event, mut group) = (Event::default(), criterion.benchmark_group("queue"));
    let (submit, wait) = (|| first.call(black_box), || first.synchronize().unwrap());
    group.bench_function("submit", |bencher| {
        bencher.iter_custom(|count| common::time_submits(count, submit, wait))
    });
    group.bench_function("round trip", |bencher| bencher.iter(|| (submit(), wait())));
    group.bench_function("record+synchronize", |bencher| {
        bencher.iter(|| (first.record(&event), event.synchronize().unwrap()))
    });
    group.bench_function("record+wait on another device", |bencher| {
        bencher
            .iter(|| (first.record(&event), second.wait_for(&event), second.synchronize().unwrap()))
    });
}

criterion_group!(name = benches; config = common::config(); targets = arenas, queues);
criterion_main!(benches);
