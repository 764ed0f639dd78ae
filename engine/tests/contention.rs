//! Real threads on one table.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use davit_engine::internals::reclaim::Participant;
use davit_engine::internals::table::{Local, Record, Span, Table, WIDTH};

const CELLS: usize = 4096;
/// Every cell with a multiple of this for its address is in the table throughout.
const LANDMARK: usize = 97;

/// Threads claim random spans. Whoever wins one stamps its cells, so an overlap shows at once.
fn fight<const W: usize>() {
    let table = Table::<W>::default();
    let owners: Vec<_> = (0..CELLS + 64).map(|_| AtomicUsize::new(0)).collect();
    let landmark = |begin| Record { span: Span { begin, end: begin + 1 }, value: 0 };
    let (participant, mut local) = (Participant::default(), Local::<W>::default());
    for begin in (0..CELLS).step_by(LANDMARK) {
        table.insert(landmark(begin), &participant.pin(), &mut local).unwrap();
    }
    let contend = |me: usize| {
        let (participant, mut local) = (Participant::default(), Local::<W>::default());
        let (mut random, mut held) = (fastrand::Rng::with_seed(me as u64), Vec::<Record>::new());
        let stamp = |span: Span, from, to| {
            owners[span.begin..span.end]
                .iter()
                .for_each(|cell| assert_eq!(cell.swap(to, SeqCst), from));
        };
        for round in (0..60_000).rev() {
            let guard = participant.pin();
            let begin = random.usize(..CELLS);
            let longest = if random.u8(..) < 32 { 64 } else { 4 };
            let record =
                Record { span: Span { begin, end: begin + random.usize(1..longest) }, value: me };
            if table.insert(record, &guard, &mut local).is_ok() {
                stamp(record.span, 0, me);
                held.push(record);
            }
            let fixed = begin / LANDMARK * LANDMARK;
            assert_eq!(table.get(fixed, &guard, Some(&local.fingers)), Some(landmark(fixed)));
            while held.len() > round % 300 {
                let record = held.swap_remove(random.usize(..held.len()));
                assert_eq!(table.get(record.span.end - 1, &guard, None), Some(record));
                stamp(record.span, me, 0);
                assert!(table.remove(record, &guard, &mut local));
            }
            drop(guard);
            local.collect();
        }
    };
    std::thread::scope(|scope| (1..=8).for_each(|me| drop(scope.spawn(move || contend(me)))));
    assert!(table.iter(&participant.pin()).eq((0..CELLS).step_by(LANDMARK).map(landmark)));
}

#[test]
fn writers_never_overlap_and_readers_never_miss() {
    fight::<3>();
    fight::<WIDTH>();
}
