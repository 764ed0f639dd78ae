//! Interleavings of constructs that have too many items for a loom model, each forced by stopping
//! threads in the back end.

#[allow(dead_code, reason = "other tests use the rest")]
#[path = "support/mock.rs"]
mod mock;

use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use davit_engine::backend::Command;
use davit_engine::interface::{Construct, Context, Item, Operation};
use davit_engine::{Device, Geometry, HostRange, MapFlags};
use mock::{INCREMENT, Mock};

fn run(device: &Device, operation: Operation, items: &[(HostRange, MapFlags)]) {
    let mut construct = Construct::default();
    construct.items.extend(items.iter().map(|&(range, flags)| Item::new(range, flags)));
    // SAFETY: the ranges are the test's own, and are only read. The kernel has no arguments.
    unsafe { device.run(&operation, &construct, &mut Context::default()) }.unwrap();
}

fn wait_until(has_happened: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !has_happened() {
        assert!(Instant::now() < deadline, "a thread did not get to its place");
        std::thread::yield_now();
    }
}

/// A construct names a structure, two other ranges, and then `part` of the structure, which it does
/// not copy. Another thread's entry for the structure ends between the first and the last.
fn map_while_an_entry_ends(part: std::ops::Range<usize>) {
    let (structure, others) = ([7u64; 4], [[0u8; 1 << 14]; 2]);
    let (whole, part) = (HostRange::of(&structure), HostRange::of(&structure[part]));
    let gate = Arc::new(Barrier::new(2));
    let mock = Mock::observed({
        let gate = Arc::clone(&gate);
        move |command| {
            if let Command::Launch { .. } = command {
                gate.wait();
                gate.wait();
            }
        }
    });
    mock.ledger().high_latency = true;
    let runtime = mock.runtime();
    let device = &runtime.devices()[0];
    let items = [
        (whole, MapFlags::TO),
        (HostRange::of(&others[0]), MapFlags::empty()),
        (HostRange::of(&others[1]), MapFlags::empty()),
        (part, MapFlags::empty()),
    ];
    std::thread::scope(|scope| {
        scope.spawn(|| run(device, Operation::Launch(INCREMENT, Geometry::default()), &items[..1]));
        gate.wait();
        // The map stops at its second item, for which it needs the back end's memory.
        let _allocator = mock.ledger();
        scope.spawn(|| run(device, Operation::Enter, &items));
        wait_until(|| device.mappings()[0].references == 2);
        gate.wait();
        wait_until(|| device.mappings().is_empty());
    });
    let copy = device.translate(whole.begin()).unwrap().expect("it is mapped");
    // SAFETY: the mock's memory is the host's, and the mapping keeps it.
    assert_eq!(unsafe { *std::ptr::with_exposed_provenance::<[u64; 4]>(copy.0) }, structure);
}

#[test]
fn an_entry_that_replaces_one_that_has_ended_gets_every_item_s_copy() {
    map_while_an_entry_ends(0..4);
}

#[test]
fn a_member_that_comes_after_an_entry_has_ended_does_not_take_its_structure_s_place() {
    map_while_an_entry_ends(1..2);
}
