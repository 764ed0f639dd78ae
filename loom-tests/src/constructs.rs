//! Whole constructs on one range. It and its device copies are shadowed by loom cells, so a
//! transfer that is not ordered against another's is a reported race.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use davit_engine::backend::{Command, Route};
use davit_engine::interface::*;
use davit_engine::*;

use crate::mock::Mock;
use crate::{Shadows, explore, race};

#[derive(Default)]
struct Memory {
    shadows: Shadows,
    /// How many there have been. Each writes the shadow with its own number.
    attaches: AtomicUsize,
    /// The model's own copies race on the host, as a program's might.
    ignores_host: AtomicBool,
}

impl Memory {
    fn observe(&self, command: &Command) {
        match command {
            Command::Copy(copy) => {
                let (minds_host, is_in) =
                    (!self.ignores_host.load(Relaxed), copy.route == Route::ToDevice);
                (minds_host || !is_in).then(|| self.shadows.read(copy.from));
                (minds_host || is_in).then(|| self.shadows.write(copy.to));
            }
            // Two threads that each made one of the entries may both write the same pointer.
            Command::Attach { to, .. } => {
                self.shadows.read(to.0);
                self.shadows.write(self.attaches.fetch_add(1, Relaxed));
            }
            _ => {}
        }
    }
}

/// The size class of a device copy depends on its alignment, which must be the same each time.
#[repr(align(64))]
struct Line([AtomicU64; 4]);

/// Checks `model` with one item, which may take the shortcut, and with the same item twice.
fn with_and_without_shortcut(model: fn(Arc<World>, Context)) {
    for repeats in [1, 2] {
        explore(2, move || model(World::new(repeats), Context::default()));
    }
}

struct World {
    repeats: usize,
    mock: Arc<Mock>,
    runtime: Runtime,
    memory: Arc<Memory>,
    range: HostRange,
    data: Box<Line>,
}

impl World {
    /// The range holds the number 7.
    fn new(repeats: usize) -> Arc<Self> {
        let (memory, data) =
            (Arc::<Memory>::default(), Box::new(Line([0, 7, 0, 0].map(Into::into))));
        let observer = Arc::clone(&memory);
        let mock = Mock::observed(move |command| observer.observe(command));
        Arc::new(Self {
            repeats,
            runtime: mock.runtime(),
            mock,
            memory,
            range: HostRange::of(&data.0[1]),
            data,
        })
    }

    fn run(&self, operation: Operation, flags: MapFlags, context: &mut Context) -> Result<()> {
        self.run_on(self.range, operation, flags, context)
    }

    fn run_on(
        &self,
        range: HostRange,
        operation: Operation,
        flags: MapFlags,
        context: &mut Context,
    ) -> Result<()> {
        let mut construct = Construct::default();
        // The second item is only counted, since two copies would take two batches.
        let items = [flags, flags - MapFlags::TO - MapFlags::FROM].map(|it| Item::new(range, it));
        construct.items.extend(&items[..self.repeats]);
        // SAFETY: only our own range is ever copied, and loom runs one thread at a time.
        unsafe { self.runtime.devices()[0].run(&operation, &construct, context) }
    }

    /// The device copy, as a kernel would reach it.
    fn copy(&self, context: &mut Context) -> Option<*mut u64> {
        let begin = self.range.begin();
        let addr = self.runtime.devices()[0].translate_pointer(begin, begin, context)?.0;
        self.memory.shadows.read(addr);
        Some(HostAddr(addr).as_ptr())
    }

    /// Maps the range, and returns what is then on the device.
    fn map_and_read(&self, context: &mut Context) -> Result<u64> {
        self.run(Operation::Enter, MapFlags::TO, context)?;
        // SAFETY: our reference keeps the copy.
        Ok(unsafe { *self.copy(context).expect("it was just mapped") })
    }

    /// Checks that it takes exactly this many releases to unmap the range.
    fn expect_references(&self, count: usize, context: &mut Context) {
        for _ in 0..count {
            assert_eq!(self.mock.ledger().mapped, [self.range]);
            self.run(Operation::Exit, MapFlags::PRESENT, context).unwrap();
        }
        assert!(self.copy(context).is_none() && self.mock.ledger().mapped.is_empty());
    }
}

#[test]
fn two_first_maps_share_one_filled_entry() {
    with_and_without_shortcut(|world, mut us| {
        let seen =
            race(&world, |w| w.map_and_read(&mut Context::default()), |w| w.map_and_read(&mut us));
        assert_eq!(seen, (Ok(7), Ok(7)));
        world.expect_references(2, &mut us);
    });
}

#[test]
fn an_entry_for_a_part_is_no_overlap_while_its_construct_names_the_whole() {
    explore(1, || {
        let (world, mut us) = (World::new(1), Context::default());
        let map = |w: &World, context: &mut Context| {
            let (part, mut construct) =
                (HostRange::new(w.range.begin(), 4).unwrap(), Construct::default());
            construct.items =
                vec![Item::new(part, MapFlags::empty()), Item::new(w.range, MapFlags::TO)];
            // SAFETY: only our own range is copied, and loom runs one thread at a time.
            unsafe { w.runtime.devices()[0].run(&Operation::Enter, &construct, context)? };
            // SAFETY: our reference keeps the copy.
            Ok::<_, Error>(unsafe { *w.copy(context).unwrap() })
        };
        let seen = race(&world, move |w| map(w, &mut Context::default()), |w| map(w, &mut us));
        assert_eq!(seen, (Ok(7), Ok(7)));
        world.expect_references(2, &mut us);
    });
}

#[test]
fn a_map_against_an_unmap_never_sees_stale_data() {
    with_and_without_shortcut(|world, mut us| {
        world.map_and_read(&mut us).unwrap();
        // SAFETY: our reference keeps the copy.
        unsafe { *world.copy(&mut us).unwrap() = 8 };
        // Either the entry survives, or its copy back lands before the new one is filled.
        let outcome = race(
            &world,
            |w| w.map_and_read(&mut Context::default()),
            |w| w.run(Operation::Exit, MapFlags::FROM, &mut us),
        );
        assert_eq!(outcome, (Ok(8), Ok(())));
        world.expect_references(1, &mut us);
    });
}

#[test]
fn an_update_keeps_an_entry_that_is_deleted_under_it() {
    with_and_without_shortcut(|world, mut us| {
        world.map_and_read(&mut us).unwrap();
        world.memory.ignores_host.store(true, Relaxed);
        let update = |w: &World| w.run(Operation::Update, MapFlags::FROM, &mut Context::default());
        // The second map would get the same block, if the delete had freed it too soon.
        let remap = |w: &World| {
            w.run(Operation::Exit, MapFlags::DELETE, &mut us).and_then(|()| w.map_and_read(&mut us))
        };
        assert_eq!(race(&world, update, remap), (Ok(()), Ok(7)));
        world.expect_references(1, &mut us);
    });
}

#[test]
fn a_reused_entry_is_not_taken_for_the_one_that_was_found() {
    with_and_without_shortcut(|world, mut us| {
        world.map_and_read(&mut us).unwrap();
        // The other thread's look-up can straddle the end of the entry, and its reuse for a range
        // that the other never names.
        let elsewhere = HostRange::new(HostAddr(8), 8).unwrap();
        let reuse = |w: &World| {
            w.run(Operation::Exit, MapFlags::empty(), &mut us).unwrap();
            w.run_on(elsewhere, Operation::Enter, MapFlags::empty(), &mut us).unwrap();
        };
        let (seen, ()) = race(&world, |w| w.map_and_read(&mut Context::default()), reuse);
        world.run_on(elsewhere, Operation::Exit, MapFlags::PRESENT, &mut us).unwrap();
        assert_eq!(seen, Ok(7));
        world.expect_references(1, &mut us);
    });
}

#[test]
fn a_map_that_waits_for_a_failed_fill_fills_for_itself() {
    with_and_without_shortcut(|world, mut us| {
        world.mock.ledger().fails_after = Some(0);
        let (a, b) =
            race(&world, |w| w.map_and_read(&mut Context::default()), |w| w.map_and_read(&mut us));
        assert_ne!(a.is_ok(), b.is_ok());
        assert_eq!(a.or(b), Ok(7));
        world.expect_references(1, &mut us);
    });
}

#[test]
fn a_map_against_a_region_in_one_batch_sees_all_of_it_or_shares_its_entry() {
    explore(2, || {
        let (world, mut us) = (World::new(1), Context::default());
        world.mock.ledger().high_latency = true;
        world.runtime.devices()[0].properties();
        let region = |w: &World| {
            let mut construct = Construct::default();
            construct.items.push(Item::new(w.range, MapFlags::TO | MapFlags::FROM));
            construct.args =
                vec![Arg::Mapped { item: 0, base: w.range.begin() }, Arg::Value(Value::Word(1))];
            let launch = Operation::Launch(crate::mock::INCREMENT, Geometry::default());
            // SAFETY: the kernel keeps to our own range, and loom runs one thread at a time.
            unsafe { w.runtime.devices()[0].run(&launch, &construct, &mut Context::default()) }
        };
        let outcome = race(&world, region, |w| w.run(Operation::Enter, MapFlags::TO, &mut us));
        assert_eq!(outcome, (Ok(()), Ok(())));
        // SAFETY: our reference keeps the copy.
        assert_eq!(unsafe { *world.copy(&mut us).unwrap() }, 8);
        world.expect_references(1, &mut us);
    });
}

#[test]
fn two_maps_of_one_struct_both_see_its_pointer_attached() {
    explore(1, || {
        let (world, mut us) = (World::new(1), Context::default());
        // Making a shadow counts as writing it, so a racing reader must not be the one to.
        (0..2).for_each(|attach| world.memory.shadows.write(attach));
        world.data.0[3].store(world.range.begin().0 as u64, Relaxed);
        let map_and_follow = |w: &World, context: &mut Context| {
            let (pointer, device) = (HostRange::of(&w.data.0[3]), &w.runtime.devices()[0]);
            let mut construct = Construct::default();
            construct.items = [pointer, w.range].map(|it| Item::new(it, MapFlags::TO)).into();
            construct.attaches.push(Attach { pointer, pointee: w.range.begin(), when: When::New });
            // SAFETY: both ranges are our own, and loom runs one thread at a time.
            unsafe { device.run(&Operation::Enter, &construct, context) }.unwrap();
            let copy = device.translate_pointer(pointer.begin(), pointer.begin(), context).unwrap();
            [copy.0, 0, 1].into_iter().for_each(|cell| w.memory.shadows.read(cell));
            // SAFETY: our reference keeps the copy.
            assert_eq!(Some(unsafe { *HostAddr(copy.0).as_ptr() }), w.copy(context));
        };
        race(
            &world,
            move |w| map_and_follow(w, &mut Context::default()),
            |w| map_and_follow(w, &mut us),
        );
    });
}

#[test]
fn a_pointer_is_attached_while_another_thread_maps_one_of_its_ends_anew() {
    for (alone, first) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        explore(1, move || {
            let (world, mut us) = (World::new(1), Context::default());
            world.data.0[3].store(world.range.begin().0 as u64, Relaxed);
            let pointer = HostRange::of(&world.data.0[3]);
            let ends = [pointer, world.range];
            let both = move |w: &World, operation, context: &mut Context| {
                let mut construct = Construct::default();
                construct.items =
                    [first, 1 - first].map(|it| Item::new(ends[it], MapFlags::empty())).into();
                construct.attaches.push(Attach {
                    pointer,
                    pointee: w.range.begin(),
                    when: When::New,
                });
                // SAFETY: both ranges are our own, and loom runs one thread at a time.
                unsafe { w.runtime.devices()[0].run(&operation, &construct, context) }.unwrap();
            };
            both(&world, Operation::Enter, &mut us);
            let map_one_anew = move |w: &World| {
                let context = &mut Context::default();
                both(w, Operation::Exit, context);
                // The first takes the block that has been freed, so that the new copy lies elsewhere.
                for range in [HostRange::new(HostAddr(8), 8).unwrap(), ends[alone]] {
                    w.run_on(range, Operation::Enter, MapFlags::empty(), context).unwrap();
                }
            };
            race(&world, map_one_anew, |w| both(w, Operation::Enter, &mut us));
            let device = &world.runtime.devices()[0];
            let copy = device.translate_pointer(pointer.begin(), pointer.begin(), &mut us).unwrap();
            // SAFETY: our reference keeps the copy.
            assert_eq!(Some(unsafe { *HostAddr(copy.0).as_ptr() }), world.copy(&mut us));
        });
    }
}
