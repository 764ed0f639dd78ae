//! The table, with three records to a leaf. Reusing a leaf under a reader is a reported race.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use davit_engine::internals::reclaim::Participant;
use davit_engine::internals::table::{Local, Record, Span, Table};

use crate::{explore, race};

fn record(begin: usize, end: usize) -> Record {
    Record { span: Span { begin, end }, value: begin }
}

#[derive(Default)]
struct Thread {
    local: Local,
    participant: Participant,
}

impl Thread {
    fn insert(&mut self, table: &Table, record: Record) -> bool {
        table.insert(record, &self.participant.pin(), &mut self.local).is_ok()
    }

    fn remove(&mut self, table: &Table, record: Record) -> bool {
        table.remove(record, &self.participant.pin(), &mut self.local)
    }

    fn get(&self, table: &Table, addr: usize) -> Option<Record> {
        table.get(addr, &self.participant.pin(), Some(&self.local.fingers))
    }

    /// A table with the records 10..12, 20..22 and so on.
    fn table_of(&mut self, count: usize) -> Arc<Table> {
        let table = Table::default();
        (1..=count).for_each(|i| assert!(self.insert(&table, record(10 * i, 10 * i + 2))));
        Arc::new(table)
    }

    fn begins(&self, table: &Table) -> Vec<usize> {
        table.iter(&self.participant.pin()).map(|record| record.span.begin).collect()
    }
}

/// Exactly one of two overlapping inserts into a table of `count` records wins.
fn overlapping_inserts(count: usize, a: Record, b: Record) {
    explore(2, move || {
        let mut us = Thread::default();
        let table = us.table_of(count);
        let (a_won, b_won) =
            race(&table, move |t| Thread::default().insert(t, a), |t| us.insert(t, b));
        assert_ne!(a_won, b_won);
        let winner = if a_won { a } else { b };
        assert_eq!(us.get(&table, winner.span.end - 1), Some(winner));
        assert_eq!(us.begins(&table).len(), count + 1);
    });
}

#[test]
fn overlapping_inserts_in_one_leaf() {
    overlapping_inserts(1, record(1, 5), record(4, 8));
}

#[test]
fn overlapping_inserts_on_both_sides_of_a_fence() {
    // The fourth record splits the leaf at 32.
    let (across, beyond) = (record(33, 36), record(35, 38));
    overlapping_inserts(4, across, beyond);
    overlapping_inserts(4, record(23, 26), record(25, 28));
}

#[test]
fn an_insert_across_a_fence_against_one_behind_it() {
    explore(2, || {
        let mut us = Thread::default();
        let table = us.table_of(4);
        assert!(us.remove(&table, record(30, 32)));
        let (a, b) = race(
            &table,
            |t| Thread::default().insert(t, record(25, 36)),
            |t| us.insert(t, record(34, 38)),
        );
        assert_ne!(a, b);
        assert_eq!(us.begins(&table), [10, 20, if a { 25 } else { 34 }, 40]);
    });
}

#[test]
fn a_look_up_during_a_split() {
    // The ninth record fills the root as well, so that the tenth adds a level.
    for count in [3, 9] {
        explore(2, move || {
            let mut us = Thread::default();
            let table = us.table_of(count);
            let (new, old) =
                (record(10 * count + 4, 10 * count + 6), record(10 * count, 10 * count + 2));
            let look = move |table: &Table| {
                let reader = Thread::default();
                assert_eq!(reader.get(table, old.span.begin), Some(old));
                let seen = reader.get(table, new.span.begin);
                assert!(seen.is_none() || reader.get(table, new.span.begin) == Some(new));
            };
            assert!(race(&table, look, |table| us.insert(table, new)).1);
        });
    }
}

#[test]
fn a_write_during_a_split_is_not_lost() {
    explore(2, || {
        let mut us = Thread::default();
        let table = us.table_of(4);
        let outcome = race(
            &table,
            |t| Thread::default().remove(t, record(40, 42)),
            |t| us.insert(t, record(14, 16)),
        );
        assert_eq!((outcome, us.begins(&table)), ((true, true), vec![10, 14, 20, 30]));
    });
}

#[test]
fn an_insert_into_a_node_that_is_being_tidied_is_not_lost() {
    explore(2, || {
        let mut us = Thread::default();
        let table = us.table_of(16);
        (1..16).for_each(|i| assert!(us.remove(&table, record(10 * i, 10 * i + 2))));
        // The last removal empties another bottom node, so the one before it is unlinked.
        let outcome = race(
            &table,
            |t| Thread::default().insert(t, record(100, 102)),
            |t| us.remove(t, record(160, 162)),
        );
        assert_eq!((outcome, us.begins(&table)), ((true, true), vec![100]));
    });
}

#[test]
fn one_of_two_removes_wins() {
    explore(2, || {
        let mut us = Thread::default();
        let (table, victim) = (us.table_of(2), record(10, 12));
        let (a, b) =
            race(&table, move |t| Thread::default().remove(t, victim), |t| us.remove(t, victim));
        assert_ne!(a, b);
        assert_eq!(us.begins(&table), [20]);
    });
}

#[test]
fn a_look_up_during_reclamation() {
    static REUSED: AtomicBool = AtomicBool::new(false);
    explore(2, || {
        let mut us = Thread::default();
        let table = us.table_of(1);
        let write = |table: &Table| {
            // The second round writes over the leaves that the first retired, if they are ripe.
            for _ in 0..2 {
                assert!(us.insert(table, record(1, 2)) && us.remove(table, record(1, 2)));
                us.local.collect();
            }
            REUSED.fetch_or(us.local.reclaimed() > 0, Relaxed);
        };
        assert_eq!(race(&table, |t| Thread::default().get(t, 11), write).0, Some(record(10, 12)));
    });
    assert!(REUSED.load(Relaxed), "reclamation never ran");
}

#[test]
fn a_look_up_while_inner_nodes_are_reclaimed() {
    static REUSED: AtomicBool = AtomicBool::new(false);
    explore(2, || {
        let mut us = Thread::default();
        let table = us.table_of(3);
        // The first and the last insert each split a leaf, and so replace the root.
        let write = |table: &Table| {
            for begin in [40, 50, 60, 70] {
                assert!(us.insert(table, record(begin, begin + 2)));
                if begin == 40 {
                    us.local.collect();
                    REUSED.fetch_or(us.local.reclaimed() > 0, Relaxed);
                }
            }
        };
        assert_eq!(race(&table, |t| Thread::default().get(t, 11), write).0, Some(record(10, 12)));
    });
    assert!(REUSED.load(Relaxed), "reclamation never ran");
}

/// The reader's first guard leaves a standing pin, which its look-up borrows unless that is revoked.
#[test]
fn a_standing_pin_is_revoked_only_between_look_ups() {
    static REUSED: AtomicBool = AtomicBool::new(false);
    explore(2, || {
        let mut us = Thread::default();
        let table = us.table_of(3);
        let reader =
            Thread { local: Local::default(), participant: Participant::with_standing_pin() };
        drop(reader.participant.pin());
        let write = |table: &Table| {
            let mut writer = Thread::default();
            for begin in [40, 50, 60, 70] {
                assert!(writer.insert(table, record(begin, begin + 2)));
                if begin == 40 {
                    writer.local.collect();
                    REUSED.fetch_or(writer.local.reclaimed() > 0, Relaxed);
                }
            }
        };
        assert_eq!(race(&table, write, |table| reader.get(table, 11)).1, Some(record(10, 12)));
    });
    assert!(REUSED.load(Relaxed), "the idle reader's pin was never revoked");
}

#[test]
fn a_finger_does_not_lead_to_a_node_that_has_been_replaced_or_reused() {
    explore(2, || {
        let mut us = Thread::default();
        let table = us.table_of(3);
        let write = |table: &Table| {
            for begin in [40, 50, 60, 70] {
                assert!(us.insert(table, record(begin, begin + 2)));
                if begin == 40 {
                    assert!(us.remove(table, record(20, 22)));
                    us.local.collect();
                }
            }
        };
        let look_twice = |table: &Table| {
            let reader = Thread::default();
            (0..2).for_each(|_| assert_eq!(reader.get(table, 11), Some(record(10, 12))));
        };
        race(&table, look_twice, write);
    });
}

#[test]
fn a_finger_does_not_show_what_a_replaced_node_held() {
    explore(2, || {
        let (mut us, reader) = (Thread::default(), Thread::default());
        let table = us.table_of(3);
        assert_eq!(reader.get(&table, 11), Some(record(10, 12)));
        // The split replaces the node, whose leaf the finger still leads to.
        assert!(us.insert(&table, record(40, 42)) && us.remove(&table, record(10, 12)));
        assert_eq!(reader.get(&table, 11), None);
    });
}

#[test]
fn a_write_is_not_fooled_by_a_leaf_that_comes_back() {
    explore(2, || {
        let mut us = Thread::default();
        let table = us.table_of(1);
        // Two leaves take turns in the slot, with two generations each.
        let write = |table: &Table| {
            assert!(us.insert(table, record(1, 2)) && us.remove(table, record(10, 12)));
            assert!(us.insert(table, record(3, 4)) && us.remove(table, record(1, 2)));
        };
        assert!(race(&table, |t| Thread::default().insert(t, record(20, 22)), write).0);
        assert_eq!(us.begins(&table), [3, 20]);
    });
}
