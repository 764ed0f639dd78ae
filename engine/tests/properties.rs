//! Seeded random operations against the plain models.

mod support;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use support::{pointers, rules, spans, threads};

fn config(cases: u32) -> ProptestConfig {
    let cases = if cfg!(miri) { 2 } else { cases };
    let rng_seed = RngSeed::Fixed(0xda_017);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn a_narrow_table_agrees_with_a_sorted_map(steps in vec(any::<spans::Step>(), 0..2000)) {
        spans::check::<3>(&steps);
    }

    #[test]
    fn the_shipped_table_agrees_with_a_sorted_map(steps in vec(any::<spans::Step>(), 0..6000)) {
        spans::check::<{ davit_engine::internals::table::WIDTH }>(&steps);
    }

    #[test]
    fn threads_that_share_queues_each_see_their_own_order(steps in vec(vec(any::<threads::Step>(), 0..300), 1..5)) {
        threads::check(&steps);
    }
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn constructs_follow_the_mapping_rules(steps in vec((any::<u8>(), any::<u8>(), vec(any::<(u8, u8, u8)>(), 1..4)), 0..80)) {
        rules::check(&steps);
    }

    #[test]
    fn pointers_follow_the_rules_for_attaching(steps in vec(any::<pointers::Step>(), 0..80)) {
        pointers::check(&steps);
    }
}
