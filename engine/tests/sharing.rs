//! Threads map the same objects at once, in constructs of many items. With high latency, a region
//! runs as one batch.

#[allow(dead_code, reason = "other tests use the rest")]
#[path = "support/mock.rs"]
mod mock;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use davit_engine::interface::{Arg, Attach, Construct, Context, Item, Operation, When};
use davit_engine::{
    Cause, Config, Device, Geometry, HostAddr, HostRange, KernelId, MapFlags, Runtime, Value,
};
use fastrand::Rng;
use mock::Mock;

const OBJECTS: usize = 5;
const THREADS: usize = 4;
const ROUNDS: usize = 20_000;

/// The first word of each points to the next object. The last has a byte for each thread.
type Objects = [[AtomicUsize; 4]; OBJECTS];

fn words(object: &[AtomicUsize; 4]) -> [usize; 4] {
    object.each_ref().map(|word| word.load(Relaxed))
}

/// Names each chosen object whole, and up to twice in part, which may be empty. The items come in any order.
fn describe(objects: &Objects, chosen: &[usize], random: &mut Rng) -> Construct {
    let mut construct = Construct::default();
    for &index in chosen {
        let object = &objects[index];
        let extra = [MapFlags::empty(), MapFlags::FROM, MapFlags::HOLD][random.usize(..3)];
        construct.items.push(Item::new(HostRange::of(object), MapFlags::TO | extra));
        for _ in 0..random.usize(..3) {
            let start = random.usize(..4);
            let part = HostRange::of(&object[start..random.usize(start..=4)]);
            construct.items.push(Item::new(part, MapFlags::empty()));
        }
        if chosen.contains(&(index + 1)) {
            let (pointer, pointee) = (HostRange::of(&object[0]), HostAddr::of(&objects[index + 1]));
            construct.attaches.push(Attach { pointer, pointee, when: When::NewOrChanged });
        }
    }
    random.shuffle(&mut construct.items);
    construct
}

fn check_copies(device: &Device, objects: &Objects, chosen: &[usize]) {
    let copy_of = |index: usize| {
        let addr = device.translate(HostAddr::of(&objects[index])).unwrap();
        addr.expect("the object is mapped").0
    };
    for &index in chosen {
        // SAFETY: the mock's memory is the host's, and our reference keeps it.
        let copy = words(unsafe { &*HostAddr(copy_of(index)).as_ptr() });
        assert_eq!(copy[1..3], [index + 1; 2]);
        if chosen.contains(&(index + 1)) {
            assert_eq!(copy[0], copy_of(index + 1));
        }
    }
}

/// Maps objects and checks their copies, or runs a region over them, and makes some batches fail.
fn drive(mock: &Mock, device: &Device, objects: &Objects, mut random: Rng) {
    let mut context = Context::default();
    for round in 0..ROUNDS {
        let chosen: Vec<usize> = (0..OBJECTS).filter(|_| random.bool()).collect();
        let construct = describe(objects, &chosen, &mut random);
        if random.usize(..16) == 0 {
            mock.ledger().fails_after = Some(random.usize(..3));
        }
        // SAFETY: a copy back writes only what the objects hold already. The kernel has no arguments.
        let mut run = |operation| match unsafe { device.run(&operation, &construct, &mut context) }
        {
            Err(error) if matches!(error.cause(), Cause::DeviceLost(_)) => false,
            result => result.map(|()| true).unwrap_or_else(|error| panic!("{error}")),
        };
        // A kernel that has made another thread wait is not run as one batch again, so each is new.
        if random.bool() {
            run(Operation::Launch(KernelId(round + 1), Geometry::default()));
        } else if run(Operation::Enter) {
            check_copies(device, objects, &chosen);
            run(Operation::Exit);
        }
    }
}

/// Runs regions that each add one to the thread's own byte of an object, and returns those bytes.
fn count(device: &Device, objects: &Objects, thread: usize, mut random: Rng) -> [u8; OBJECTS] {
    let (mut context, mut counts) = (Context::default(), [0u8; OBJECTS]);
    for round in 0..ROUNDS {
        let counted = random.usize(..OBJECTS);
        let chosen: Vec<usize> =
            (0..OBJECTS).filter(|&it| it == counted || random.bool()).collect();
        let mut construct = describe(objects, &chosen, &mut random);
        for item in construct.items.iter_mut().filter(|item| item.flags.contains(MapFlags::TO)) {
            item.flags |= MapFlags::FROM;
        }
        let counter = HostRange::new(HostAddr(HostAddr::of(&objects[counted][3]).0 + thread), 1);
        let arg = construct.push(Item::new(counter.unwrap(), MapFlags::empty()));
        construct.args = vec![arg, Arg::Value(Value::Word(1))];
        let launch = Operation::Launch(KernelId(round + 1), Geometry::default());
        // SAFETY: only this thread's kernels write that byte, and the engine orders the copies.
        unsafe { device.run(&launch, &construct, &mut context) }.unwrap();
        counts[counted] = counts[counted].wrapping_add(1);
    }
    counts
}

/// Calls `body` on each of several threads. Returns what they return, and the objects before and after.
fn share<R: Send>(
    high_latency: bool,
    body: impl Fn(&Mock, &Device, &Objects, usize) -> R + Sync,
) -> (Vec<R>, [[[usize; 4]; OBJECTS]; 2]) {
    let objects: Objects =
        std::array::from_fn(|index| [0, index + 1, index + 1, 0].map(Into::into));
    for pair in objects.windows(2) {
        pair[0][0].store(HostAddr::of(&pair[1]).0, Relaxed);
    }
    let before = objects.each_ref().map(words);
    let (mock, mut config) = (Mock::new(), Config::default());
    mock.ledger().high_latency = high_latency;
    // A pooled block could still hold the bytes of a copy that has been left out.
    config.exact_blocks = true;
    let runtime = Runtime::new(vec![mock.clone()], config);
    let device = &runtime.devices()[0];
    let run = &|thread| body(&mock, device, &objects, thread);
    let results = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|thread| scope.spawn(move || run(thread))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!((device.mappings(), &mock.ledger().mapped), (vec![], &vec![]));
    (results, [before, objects.each_ref().map(words)])
}

#[test]
fn shared_objects_arrive_whole_while_batches_fail() {
    for high_latency in [false, true] {
        let (_, [before, after]) = share(high_latency, |mock, device, objects, thread| {
            drive(mock, device, objects, Rng::with_seed(thread as u64));
        });
        assert_eq!(after, before);
    }
}

#[test]
fn no_kernel_s_write_to_a_shared_object_is_lost() {
    for high_latency in [false, true] {
        let (counts, [mut expected, after]) = share(high_latency, |_, device, objects, thread| {
            count(device, objects, thread, Rng::with_seed(thread as u64))
        });
        for (index, object) in expected.iter_mut().enumerate() {
            let byte = |thread: usize| counts.get(thread).map_or(0, |counts| counts[index]);
            object[3] = usize::from_ne_bytes(std::array::from_fn(byte));
        }
        assert_eq!(after, expected);
    }
}
