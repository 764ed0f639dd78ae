//! Handles. Touching a slot's value while another thread replaces it is a reported race.

use davit_engine::interface::Arena;

use crate::{explore, race};

#[test]
fn a_stale_handle_never_reaches_the_next_object_in_its_slot() {
    explore(4, || {
        let arena = Arena::new("thing");
        let old = arena.insert("old").unwrap();
        let reuse = |arena: &Arena<&str>| {
            arena.remove(old).unwrap();
            arena.insert("new").unwrap()
        };
        let (seen, new) = race(&arena, move |arena| arena.get(old).map(|value| *value), reuse);
        assert!(matches!(seen, Ok("old") | Err(_)));
        assert!(arena.get(old).is_err() && *arena.get(new).unwrap() == "new");
    });
}

#[test]
fn one_of_two_destroys_wins_and_the_slot_is_freed_once() {
    explore(4, || {
        let arena = Arena::new("thing");
        let handle = arena.insert(0).unwrap();
        let replace = move |number| {
            move |arena: &Arena<i32>| (arena.remove(handle).is_ok(), arena.insert(number).unwrap())
        };
        let (a, b) = race(&arena, replace(1), replace(2));
        assert_ne!(a.0, b.0);
        assert_eq!((*arena.get(a.1).unwrap(), *arena.get(b.1).unwrap()), (1, 2));
    });
}
