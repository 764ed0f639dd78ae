//! Histories of real threads on one table, checked against a sequential set of spans. `first_in`
//! is left out: across leaves it promises less.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use davit_engine::reclaim::Participant;
use davit_engine::table::{Local, Record, Span, Table};

const THREADS: usize = 3;
const CALLS: usize = 150;
/// Few enough for calls to collide, and enough for a narrow tree to split and merge.
const CELLS: usize = 40;

#[derive(Clone, Copy, Debug)]
enum Call {
    Insert(Record, Result<(), Record>),
    Remove(Record, bool),
    Get(usize, Option<Record>),
}

/// A call, and readings of one counter from before and after it.
type Timed = (usize, Call, usize);

/// The set after `call`, in address order, if the call could have had its result on `set`.
fn apply(set: &[Record], call: Call) -> Option<Vec<Record>> {
    let first_in = |span: Span| {
        set.iter().copied().find(|it| it.span.begin < span.end && span.begin < it.span.end)
    };
    let mut next = set.to_vec();
    let is_possible = match call {
        Call::Insert(new, Ok(())) => {
            next.insert(set.partition_point(|it| it.span.begin < new.span.begin), new);
            first_in(new.span).is_none()
        }
        Call::Insert(new, Err(other)) => {
            set.contains(&other)
                && other.span.begin < new.span.end
                && new.span.begin < other.span.end
        }
        Call::Remove(old, was_there) => {
            next.retain(|&it| it != old);
            set.contains(&old) == was_there
        }
        Call::Get(addr, found) => first_in(Span { begin: addr, end: addr + 1 }) == found,
    };
    is_possible.then_some(next)
}

/// Whether the calls have an order that keeps each thread's, puts none before one that had
/// returned when it began, and explains every result.
fn is_linearizable(threads: &[Vec<Timed>]) -> bool {
    let (mut stack, mut seen) = (vec![(vec![0; threads.len()], Vec::new())], HashSet::new());
    while let Some((done, set)) = stack.pop() {
        let pending = || {
            threads
                .iter()
                .zip(&done)
                .enumerate()
                .filter_map(|(at, (all, &n))| Some((at, all.get(n)?)))
        };
        let Some(deadline) = pending().map(|(_, call)| call.2).min() else { return true };
        for (thread, &(_, call, _)) in pending().filter(|(_, call)| call.0 < deadline) {
            let mut done = done.clone();
            done[thread] += 1;
            // The successful calls so far decide the set.
            let next = apply(&set, call).filter(|_| seen.insert(done.clone()));
            stack.extend(next.map(|next| (done, next)));
        }
    }
    false
}

fn record_history(seed: u64) -> Vec<Vec<Timed>> {
    let (table, clock) = (Table::<3>::default(), AtomicUsize::new(0));
    let start = std::sync::Barrier::new(THREADS);
    let play = |me: usize| {
        let (participant, mut local) = (Participant::default(), Local::<3>::default());
        let (mut random, mut known) = (fastrand::Rng::with_seed(seed * 8 + me as u64), None);
        start.wait();
        let call = |turn: usize| {
            let begin = random.usize(..CELLS);
            let span = Span { begin, end: begin + [1, 1, 2, 6][random.usize(..4)] };
            if random.u8(..) < 16 {
                std::thread::yield_now();
            }
            local.relieve();
            let (before, guard) = (clock.fetch_add(1, SeqCst), participant.pin());
            let new = Record { span, value: turn * THREADS + me };
            let call = match (random.u8(..8), known.take()) {
                (..5, Some(old)) => Call::Remove(old, table.remove(old, &guard, &mut local)),
                (..5, None) => Call::Insert(new, table.insert(new, &guard, &mut local)),
                _ => Call::Get(begin, table.get(begin, &guard, Some(&local.fingers))),
            };
            if let Call::Insert(_, Err(it)) | Call::Get(_, Some(it)) = call {
                known = Some(it);
            }
            (before, call, clock.fetch_add(1, SeqCst))
        };
        (0..CALLS).map(call).collect()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|me| scope.spawn(move || play(me))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn every_history_has_a_sequential_explanation() {
    let histories = if std::env::var_os("DAVIT_SOAK").is_some() { 200_000 } else { 2000 };
    for seed in 0..histories {
        let history = record_history(seed);
        assert!(is_linearizable(&history), "{history:#?}");
    }
}

#[test]
fn the_checker_refuses_what_no_order_explains() {
    let record = |begin, value| Record { span: Span { begin, end: begin + 2 }, value };
    let insert = vec![(1, Call::Insert(record(0, 1), Ok(())), 4)];
    assert!(is_linearizable(&[insert.clone(), vec![(2, Call::Get(0, None), 5)]]));
    assert!(!is_linearizable(&[insert.clone(), vec![(5, Call::Get(0, None), 6)]]));
    assert!(!is_linearizable(&[insert, vec![(2, Call::Insert(record(1, 2), Ok(())), 3)]]));
}
