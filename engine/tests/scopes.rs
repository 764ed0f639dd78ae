//! The safe API, on devices that cannot reach the host's memory or each other's.

mod support;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use davit_engine::*;
use support::mock::Mock;

fn two_devices() -> Runtime {
    Runtime::new(vec![Mock::new(), Mock::new()], Config::default())
}

#[test]
fn a_buffer_starts_as_zeros_and_refuses_what_does_not_fit() {
    let runtime = two_devices();
    let new = || Buffer::<u16>::new(&runtime.devices()[0], MemoryKind::Device, 3).unwrap();
    new().write(0, &[7; 3]).unwrap();
    let (mut buffer, mut values) = (new(), [9; 3]);
    assert!(buffer.write(2, &[1, 1]).is_err() && buffer.read(usize::MAX, &mut values).is_err());
    buffer.read(0, &mut values).unwrap();
    assert_eq!(values, [0; 3]);
    assert!(Buffer::<u64>::new(&runtime.devices()[0], MemoryKind::Host, usize::MAX).is_err());
}

#[test]
fn a_scope_copies_between_devices_in_order() {
    let runtime = two_devices();
    let [mut a, mut b] = [0, 1].map(|number| {
        Buffer::<u8>::new(&runtime.devices()[number], MemoryKind::Device, 6).unwrap()
    });
    let mut result = [0u8; 3];
    Queue::new(&runtime.devices()[0])
        .scope(|scope| {
            let (a, b, result) =
                (scope.buffer(&mut a), scope.buffer(&mut b), scope.host(&mut result));
            scope.copy(a, scope.source(b"abcdef"))?;
            // Adjacent copies that feed each other must not be joined into one.
            scope.copy(a.bytes(1..2), a.bytes(0..1))?;
            scope.copy(a.bytes(2..3), a.bytes(1..2))?;
            scope.copy(b, a)?;
            scope.fill(b.bytes(0..1), b'-')?;
            assert!(scope.copy(result, b).is_err());
            scope.copy_strided(result, b, 1, &[Axis { count: 3, to_stride: 1, from_stride: 2 }])
        })
        .unwrap();
    assert_eq!(&result, b"-ae");
}

#[test]
fn a_scope_attaches_pointers_and_reports_a_late_failure() {
    let runtime = two_devices();
    let (device, mut data) = (&runtime.devices()[0], [5u8; 8]);
    let (queue, addr) = (Queue::new(device), HostAddr::of(&data));
    let mut pointer = [addr.0];
    let error = queue.scope(|scope| {
        let (pointer, data) = (scope.host(&mut pointer), scope.host(&mut data));
        scope.map(&[(pointer, MapFlags::empty()), (data.bytes(0..4), MapFlags::empty())])?;
        scope.attach(pointer, data.bytes(0..4))?;
        scope.update(&[(data, MapFlags::FROM)])?;
        scope.fill(data, 0)
    });
    assert!(matches!(error.unwrap_err().cause(), Cause::NotPresent { .. }));
    let copy = device.translate(HostAddr::of(&pointer)).unwrap().unwrap();
    // SAFETY: the mock's memory is the host's, and the pointer is still mapped.
    let attached = DeviceAddr(unsafe { *HostAddr(copy.0).as_ptr() });
    assert_eq!((data, Some(attached)), ([5; 8], device.translate(addr).unwrap()));
}

#[test]
fn panics_leave_no_work_running_and_no_waiter_asleep() {
    let runtime = two_devices();
    let (queue, mut data) = (Queue::new(&runtime.devices()[0]), [0u8; 4]);
    let body = || {
        queue.scope::<()>(|scope| {
            let _hold = scope.queue().hold();
            scope.fill(scope.host(&mut data), 1)?;
            panic!("as the test intends")
        })
    };
    assert!(catch_unwind(AssertUnwindSafe(body)).is_err());
    assert_eq!(data, [1; 4]);
    queue.call(|_| panic!("as the test intends"));
    assert!(matches!(queue.synchronize().unwrap_err().cause(), Cause::Aborted(_)));
}

#[test]
fn a_device_reports_a_failure_once_even_if_its_queue_has_gone_idle() {
    let runtime = two_devices();
    let device = &runtime.devices()[0];
    let fail = |queue: &Queue| {
        queue.call(|_| Err(Error::invalid("as the test intends")));
        // It returns once the workers have nothing left to do.
        device.backend().workers().stop();
    };
    let queue = Queue::new(device);
    fail(&queue);
    assert!(runtime.devices()[1].synchronize().is_ok());
    assert!(device.synchronize().is_err() && device.synchronize().is_ok());
    assert!(queue.synchronize().is_err());

    fail(&queue);
    assert!(queue.synchronize().is_err() && device.synchronize().is_ok());

    fail(&Queue::new(device));
    assert!(device.synchronize().is_err() && device.synchronize().is_ok());
}

#[test]
fn a_caller_that_panics_still_waits_for_its_helpers() {
    let (mock, [has_come, has_left]) = (Mock::new(), [const { AtomicBool::new(false) }; 2]);
    let help = |_| {
        has_come.store(true, SeqCst);
        std::thread::sleep(std::time::Duration::from_millis(50));
        has_left.store(true, SeqCst);
    };
    let unwound = catch_unwind(AssertUnwindSafe(|| {
        mock.workers().with_helpers(&help, |helpers| {
            helpers.call(1);
            while !has_come.load(SeqCst) {
                std::thread::yield_now();
            }
            panic!("the caller's own part fails");
        })
    }));
    assert!(unwound.is_err() && has_left.load(SeqCst));
}
