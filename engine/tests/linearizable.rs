//! Seeded histories of real threads on one table.

#[path = "support/histories.rs"]
mod histories;

use davit_engine::internals::table::{Record, Span};
use histories::{Call, check, is_linearizable};

#[test]
fn every_history_has_a_sequential_explanation() {
    let histories = if std::env::var_os("DAVIT_SOAK").is_some() { 200_000 } else { 2000 };
    for seed in 0..histories {
        let mut random = fastrand::Rng::with_seed(seed);
        check(&[(); 450].map(|()| (random.u8(..), random.u16(..), random.u8(..))));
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
