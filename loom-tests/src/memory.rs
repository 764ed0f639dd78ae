//! The memory of nodes, and the pools. Two threads that have one place are a reported race.

use std::ptr::NonNull;
use std::sync::Arc;

use davit_engine::internals::reclaim::Nodes;
use davit_engine::*;

use crate::mock::Mock;
use crate::{Shadows, explore, race};

#[test]
fn a_freed_node_goes_to_one_thread() {
    explore(3, || {
        let take = |(nodes, shadows): &(Nodes, Shadows)| {
            // SAFETY: it is one cache line, every time.
            let place = unsafe { nodes.allocate(64) }.as_ptr().expose_provenance();
            shadows.write(place);
            place
        };
        let swap = move |world: &(Nodes, Shadows), place: usize| {
            world.1.write(place);
            // SAFETY: `take` gave it to us.
            unsafe { world.0.free(NonNull::new(HostAddr(place).as_ptr()).unwrap(), 64) };
            take(world)
        };
        let world = Arc::default();
        let (first, second) = (take(&world), take(&world));
        let (a, b) = race(&world, move |world| swap(world, first), |world| swap(world, second));
        let all = std::collections::HashSet::from([a, b, take(&world), take(&world)]);
        assert!(all.len() == 4 && all.contains(&first) && all.contains(&second));
    });
}

/// Two such blocks make a slab. Each more would multiply the schedules.
fn allocate(runtime: &Runtime) -> Result<DeviceAddr> {
    runtime.devices()[0].allocate(MemoryKind::Device, 128 << 10)
}

fn free(runtime: &Runtime, addr: DeviceAddr) -> bool {
    // SAFETY: nothing uses it.
    unsafe { runtime.devices()[0].free(addr, None) }.is_ok()
}

#[test]
fn one_of_two_frees_wins() {
    explore(2, || {
        let runtime = Arc::new(Mock::new().runtime());
        let addr = allocate(&runtime).unwrap();
        let (a, b) = race(&runtime, move |it| free(it, addr), |it| free(it, addr));
        assert_ne!(a, b);
    });
}

#[test]
fn an_owner_and_a_visitor_take_turns() {
    explore(3, || {
        let lock = Arc::<tool::Biased<usize>>::default();
        let visit = |lock: &tool::Biased<usize>| lock.try_visit(|count| *count += 1).unwrap();
        // SAFETY: one thread is the owner.
        let own = |lock: &tool::Biased<usize>| unsafe { lock.try_own(|count| *count += 1) };
        let (visits, turns) =
            race(&lock, move |it| [visit(it), visit(it)], |it| [own(it), own(it)]);
        let entries = visits.iter().chain(&turns).flatten().count();
        assert_eq!(lock.try_visit(|count| *count).unwrap(), Some(entries));
    });
}

#[test]
fn a_cache_is_emptied_under_its_owner() {
    explore(1, || {
        let mock = Mock::new();
        let runtime = Arc::new(mock.runtime());
        assert!(free(&runtime, allocate(&runtime).unwrap()));
        let (_, addr) = race(&runtime, |it| it.devices()[0].trim(), |it| allocate(it).unwrap());
        assert!(runtime.devices()[0].block_at(addr).is_some() && free(&runtime, addr));
        runtime.devices()[0].trim();
        assert_eq!(mock.ledger().allocated, 0);
    });
}
