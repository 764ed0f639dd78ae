//! The pool: reuse, exhaustion and bad frees.

mod support;

use std::sync::Arc;

use davit_engine::interface::*;
use davit_engine::*;
use support::mock::Mock;

fn free(device: &Device, addr: DeviceAddr, kind: Option<MemoryKind>) -> Result<(), Cause> {
    // SAFETY: the tests use no memory after freeing it.
    unsafe { device.free(addr, kind) }.map_err(|error| error.cause().clone())
}

#[test]
fn a_bad_free_is_refused_and_changes_nothing() {
    let runtime = Mock::new().runtime();
    let device = &runtime.devices()[0];
    for size in [1, 100, 5000, 3 << 20] {
        let addr = device.allocate(MemoryKind::Shared, size).unwrap();
        assert_eq!(free(device, addr.offset(8), None), Err(Cause::ForeignFree(addr.offset(8))));
        assert_eq!(free(device, DeviceAddr(64), None), Err(Cause::ForeignFree(DeviceAddr(64))));
        let (given, actual) = (MemoryKind::Host, MemoryKind::Shared);
        assert_eq!(free(device, addr, Some(given)), Err(Cause::WrongKind { addr, given, actual }));
        assert_eq!(free(device, addr, Some(actual)), Ok(()));
        assert_eq!(free(device, addr, None), Err(Cause::DoubleFree(addr)));
        assert_eq!(device.allocate(MemoryKind::Shared, size), Ok(addr));
    }
}

#[test]
fn large_arrays_keep_out_of_the_cache_sets_of_a_page_s_start() {
    const SIZE: usize = 2 << 20;
    let mock = Mock::new();
    mock.ledger().shares_host_memory = true;
    let runtime = mock.runtime();
    let device = &runtime.devices()[0];
    let all: Vec<_> = (0..16).map(|_| device.allocate(MemoryKind::Device, SIZE).unwrap()).collect();
    assert!(all.iter().any(|addr| addr.0 % 4096 != all[0].0 % 4096));
    for addr in all {
        assert!(addr.0 % 512 == 256 && device.block_at(addr).map(|block| block.room) >= Some(SIZE));
        assert_eq!(free(device, addr, None), Ok(()));
        let again = device.allocate_tracked(MemoryKind::Device, SIZE).unwrap();
        let page = DeviceAddr(again.0 / 4096 * 4096);
        assert_eq!(device.block_at(again).map(|block| block.room), Some(SIZE));
        assert_eq!(free(device, page, None), Err(Cause::ForeignFree(page)));
        assert_eq!(free(device, again, None), Ok(()));
    }

    let host = vec![7u8; 2 * SIZE];
    let page = host.as_ptr().align_offset(4096);
    for (start, modulus, rest) in [(page + 16, 512, 256), (page, 4096, 0)] {
        let data = &host[start..][..SIZE];
        let mut construct = Construct::default();
        construct.items.push(Item::new(HostRange::of(data), MapFlags::TO));
        // SAFETY: `data` is readable.
        let run = |what| Context::with(|it| unsafe { device.run(&what, &construct, it) }).unwrap();
        run(Operation::Enter);
        let copy = device.translate(HostAddr::of(data)).unwrap().unwrap();
        assert!(
            copy.0 % modulus == rest && device.block_at(copy).map(|block| block.room) >= Some(SIZE)
        );
        run(Operation::Exit);
    }
}

#[test]
fn a_mapping_s_copy_cannot_be_freed() {
    let runtime = Mock::new().runtime();
    let (device, data) = (&runtime.devices()[0], Box::new([0u8; 64]));
    let mut construct = Construct::default();
    construct.items.push(Item::new(HostRange::of(&*data), MapFlags::TO));
    // SAFETY: `data` is readable.
    Context::with(|context| unsafe { device.run(&Operation::Enter, &construct, context) }).unwrap();
    let copy = device.translate(HostAddr::of(&*data)).unwrap().unwrap();
    assert!(free(device, copy, None).is_err());
}

#[test]
fn a_thread_that_only_frees_keeps_little() {
    let runtime = Mock::new().runtime();
    let device = &runtime.devices()[0];
    let allocate = || [512; 4096].map(|size| device.allocate(MemoryKind::Device, size).unwrap());
    let (blocks, reserved) = (allocate(), device.reserved_bytes());
    let freer = || blocks.iter().for_each(|&addr| free(device, addr, None).unwrap());
    std::thread::scope(|scope| scope.spawn(freer).join().unwrap());
    allocate();
    assert!(device.reserved_bytes() <= reserved + (32 << 10));
}

#[test]
fn other_threads_caches_are_emptied_before_an_allocation_fails() {
    let mock = Mock::new();
    mock.ledger().capacity = 4 << 20;
    let runtime = mock.runtime();
    let device = &runtime.devices()[0];
    let barrier = std::sync::Barrier::new(2);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let blocks =
                [1 << 20; 3].map(|size| device.allocate(MemoryKind::Device, size).unwrap());
            blocks.into_iter().for_each(|addr| free(device, addr, None).unwrap());
            barrier.wait();
            barrier.wait();
        });
        barrier.wait();
        let (whole, more) =
            (device.allocate(MemoryKind::Device, 4 << 20), device.allocate(MemoryKind::Host, 1));
        barrier.wait();
        assert!(whole.is_ok());
        assert_eq!(
            more.unwrap_err().cause(),
            &Cause::OutOfMemory { kind: MemoryKind::Host, bytes: 1, item: None }
        );
    });
}

#[test]
fn a_cached_large_block_is_given_up_before_an_allocation_fails() {
    const SIZE: usize = 4 << 20;
    let mock = Mock::new();
    mock.ledger().capacity = SIZE * 3 / 2;
    let runtime = mock.runtime();
    let device = &runtime.devices()[0];
    // The block of the first kind cannot serve the second, and there is no room for both.
    for kind in [MemoryKind::Device, MemoryKind::Shared] {
        (0..10).for_each(|_| free(device, device.allocate(kind, SIZE).unwrap(), None).unwrap());
    }
    device.trim();
    assert_eq!(mock.ledger().allocated, 0);
}

#[test]
fn a_construct_that_runs_out_of_memory_leaves_the_table_as_it_was() {
    let mock = Mock::new();
    mock.ledger().capacity = 1 << 20;
    let runtime = mock.runtime();
    let (device, old, small, large) =
        (&runtime.devices()[0], [0u8; 8], [0u8; 8], vec![0u8; 2 << 20]);
    let enter = |ranges: &[HostRange]| {
        let mut construct = Construct::default();
        construct.items.extend(ranges.iter().map(|&range| Item::new(range, MapFlags::TO)));
        // SAFETY: the ranges are readable.
        Context::with(|context| unsafe { device.run(&Operation::Enter, &construct, context) })
    };
    enter(&[HostRange::of(&old)]).unwrap();
    let before = device.mappings();
    let error =
        enter(&[HostRange::of(&old), HostRange::of(&small), HostRange::of(&*large)]).unwrap_err();
    assert!(
        matches!(error.cause(), Cause::OutOfMemory { item: Some(item), .. } if item.range == HostRange::of(&*large))
    );
    assert_eq!((error.device(), device.mappings()), (Some(0), before));
}

#[test]
fn a_private_copy_is_apart_from_the_mapping_and_ends_with_its_launch() {
    for (high_latency, fails_after) in
        [false, true].into_iter().flat_map(|it| [None, Some(0), Some(1)].map(|after| (it, after)))
    {
        let seen = Arc::new(std::sync::Mutex::new(Vec::new()));
        let log = Arc::clone(&seen);
        let mock = Mock::observed(move |command| log.lock().unwrap().push(command.clone()));
        mock.ledger().high_latency = high_latency;
        let (runtime, data) = (mock.runtime(), std::cell::Cell::new([7u8; 64]));
        let (device, range) = (&runtime.devices()[0], HostRange::of(&data));
        let run = |operation, flags| {
            let mut construct = Construct::default();
            // The mapped item comes first, so that the private one could be taken for its member.
            construct.items.push(Item::new(range, MapFlags::empty()));
            construct.args =
                vec![construct.push(Item::new(range, flags)), Arg::Value(Value::Word(64))];
            // SAFETY: `data` is readable and writable, and the kernel keeps to a copy of it.
            Context::with(|context| unsafe { device.run(&operation, &construct, context) })
        };
        run(Operation::Enter, MapFlags::TO).unwrap();
        let (before, mapped) = (device.mappings(), device.translate(range.begin()).unwrap());
        seen.lock().unwrap().clear();

        mock.ledger().fails_after = fails_after;
        let launch = Operation::Launch(support::mock::INCREMENT, Geometry::default());
        let result = run(launch, MapFlags::TO | MapFlags::PRIVATE);
        let batches = if high_latency { 1 } else { 2 };
        assert_eq!(result.is_err(), fails_after.is_some_and(|after| after < batches));
        if result.is_ok() {
            let seen = seen.lock().unwrap();
            let [backend::Command::Copy(fill), backend::Command::Launch { .. }] = seen[..] else {
                panic!("{seen:?}");
            };
            assert!(Some(DeviceAddr(fill.to)) != mapped && fill.len == 64);
        }
        assert_eq!((device.mappings(), &mock.ledger().mapped[..]), (before, &[range][..]));

        mock.ledger().fails_after = None;
        run(Operation::Exit, MapFlags::FROM).unwrap();
        device.trim();
        assert_eq!((data.get(), mock.ledger().allocated), ([7; 64], 0));
    }
}

#[test]
fn idle_memory_stays_within_the_limit() {
    let mock = Mock::new();
    let mut config = Config::default();
    config.pool_limit = Some(8 << 20);
    let runtime = Runtime::new(vec![Arc::clone(&mock) as _], config);
    let device = &runtime.devices()[0];
    let allocate = |i: usize| device.allocate(MemoryKind::Device, 1000 * i).unwrap();
    let blocks: Vec<_> = (1..400).map(allocate).collect();
    assert!(device.reserved_bytes() > 64 << 20);
    blocks.into_iter().for_each(|addr| free(device, addr, None).unwrap());
    assert!(device.reserved_bytes() <= 16 << 20, "{}", device.reserved_bytes());
    device.trim();
    assert_eq!((device.reserved_bytes(), mock.ledger().allocated), (0, 0));
}

#[test]
fn a_free_waits_only_for_the_work_that_may_use_the_block() {
    let runtime = Mock::new().runtime();
    let device = &runtime.devices()[0];
    let allocate = || device.allocate(MemoryKind::Device, 3 << 20).unwrap();
    // SAFETY: no work uses any memory.
    let free = |addr| unsafe { device.free_after_queues(addr) }.unwrap();
    let (queue, old) = (Queue::new(device), allocate());
    let hold = queue.hold();
    queue.call(|so_far| so_far);
    free(old);
    let young = allocate();
    free(young);
    assert_eq!((young == old, allocate()), (false, young));

    // A queue has its own frees back at once, and the pool has them when the queue gets there.
    // SAFETY: no work uses any memory.
    let free_in_order = |addr| unsafe { queue.free(device, addr) }.unwrap();
    free_in_order(young);
    assert!(![old, young].contains(&allocate()));
    assert_eq!(queue.allocate(device, MemoryKind::Device, 2 << 20), Ok(young));
    free_in_order(young);
    drop(hold);
    queue.synchronize().unwrap();
    let reused = [allocate(), allocate()];
    assert!(reused.contains(&old) && reused.contains(&young));
}

#[test]
fn a_copy_between_devices_that_cannot_reach_each_other_is_staged() {
    const LEN: usize = 9 << 20;
    let runtime = Runtime::new(vec![Mock::new(), Mock::new()], Config::default());
    let [a, b] = [0, 1].map(|number| {
        let device = &runtime.devices()[number];
        Place::Device(device, device.allocate(MemoryKind::Device, LEN).unwrap())
    });
    let (sent, mut received) =
        ((0..LEN).map(|i| (i % 251) as u8).collect::<Vec<_>>(), vec![0u8; LEN]);
    // SAFETY: all four buffers have `LEN` bytes.
    unsafe {
        a.copy_from(Place::Host(HostAddr::of(sent.as_ptr())), LEN, &[]).unwrap();
        b.copy_from(a, LEN, &[]).unwrap();
        Place::Host(HostAddr::of(received.as_mut_ptr())).copy_from(b, LEN, &[]).unwrap();
    }
    assert!(sent == received);
}
