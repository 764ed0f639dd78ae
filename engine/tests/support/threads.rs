//! Several threads that drive constructs, queues and events, each against a sequential model.
//!
//! A thread has arrays of its own, and moves its work between itself, its own queue and one that all
//! share. Events and waits order each move, so its arrays must end as if it had been alone. All
//! threads also take references on one common array.

use std::sync::Arc;

use davit_engine::interface::*;
use davit_engine::*;

use super::mock::{INCREMENT, Mock};

/// What to do, and to which array.
pub type Step = (u8, u8);

const ARRAYS: usize = 4;
const LEN: usize = 64;

/// All the bytes of an array are equal, so one stands for them.
#[derive(Clone, Copy, Default)]
struct Model {
    host: u8,
    device: u8,
    references: usize,
}

impl Model {
    fn enter(&mut self) {
        if self.references == 0 {
            self.device = self.host;
        }
        self.references += 1;
    }

    fn exit(&mut self) {
        if self.references == 1 {
            self.host = self.device;
        }
        self.references = self.references.saturating_sub(1);
    }
}

struct Driver<'a> {
    device: &'a Arc<Device>,
    /// Where its work goes now. Without a queue it runs the work itself.
    queue: Option<&'a Queue>,
    event: Event,
}

impl<'a> Driver<'a> {
    fn run(&self, operation: Operation, range: HostRange, flags: MapFlags) {
        let mut construct = Construct::default();
        construct.items.push(Item::new(range, flags));
        if let Operation::Launch(..) = operation {
            let len = Arg::Value(Value::Word(LEN as u64));
            construct.args.extend([Arg::Mapped { item: 0, base: range.begin() }, len]);
        }
        // SAFETY: the arrays outlive the work, and only work that is ordered with this writes them.
        unsafe {
            match self.queue {
                Some(queue) => queue.run(&operation, &mut construct),
                None => self.device.run(&operation, &construct, &mut Context::default()).unwrap(),
            }
        }
    }

    /// Makes later work go to `next`, after all that there has been.
    fn move_to(&mut self, next: Option<&'a Queue>, way: u8) {
        let Some(queue) = std::mem::replace(&mut self.queue, next) else { return };
        match (way % 5, next) {
            (0, _) => queue.synchronize().unwrap(),
            (1, _) => self.device.synchronize().unwrap(),
            (2, _) => {
                queue.record(&self.event);
                while !self.event.query().unwrap() {
                    std::thread::yield_now();
                }
            }
            (_, None) => {
                queue.record(&self.event);
                self.event.synchronize().unwrap();
            }
            (_, Some(next)) => {
                queue.record(&self.event);
                next.wait_for(&self.event);
            }
        }
    }
}

fn drive(steps: &[Step], shared: &Queue, common: HostRange) {
    let (device, own) = (shared.device(), Queue::new(shared.device()));
    let mut driver = Driver { device, queue: Some(&own), event: Event::default() };
    let (mut arrays, mut models) = ([[0u8; LEN]; ARRAYS], [Model::default(); ARRAYS]);
    let first = arrays.as_mut_ptr();
    let (both, mut common_references) = (MapFlags::TO | MapFlags::FROM, 0);
    let check = |models: &[Model; ARRAYS]| {
        for (index, model) in models.iter().enumerate() {
            let array = first.wrapping_add(index);
            // SAFETY: it is one of the arrays, and the thread has waited for all its work.
            assert_eq!(unsafe { array.read() }, [model.host; LEN]);
            assert_eq!(device.is_present(HostAddr::of(array)), Ok(model.references > 0));
        }
    };
    let range_of = |index| HostRange::new(HostAddr::of(first.wrapping_add(index)), LEN).unwrap();
    for &(action, choice) in steps {
        let index = usize::from(choice) % ARRAYS;
        let (range, model) = (range_of(index), &mut models[index]);
        match action % 12 {
            0 => {
                driver.run(Operation::Enter, range, MapFlags::TO);
                model.enter();
            }
            1 => {
                driver.run(Operation::Exit, range, MapFlags::FROM);
                model.exit();
            }
            2..=4 => {
                driver.run(Operation::Launch(INCREMENT, Geometry::default()), range, both);
                model.enter();
                model.device = model.device.wrapping_add(1);
                model.exit();
            }
            5 if model.references > 0 => {
                driver.run(Operation::Update, range, MapFlags::FROM);
                model.host = model.device;
            }
            6 if common_references > 0 && choice % 2 == 0 => {
                driver.run(Operation::Exit, common, MapFlags::PRESENT);
                common_references -= 1;
            }
            6 => {
                driver.run(Operation::Enter, common, MapFlags::TO);
                common_references += 1;
            }
            // A wait straight after a submit, which teaches the queue to defer its work.
            7..=9 => driver.move_to(driver.queue, 0),
            _ => driver
                .move_to([None, Some(&own), Some(shared)][usize::from(choice) % 3], choice / 3),
        }
        if driver.queue.is_none() || matches!(action % 12, 7..=9) {
            check(&models);
        }
    }
    for (index, model) in models.iter_mut().enumerate() {
        while model.references > 0 {
            driver.run(Operation::Exit, range_of(index), MapFlags::FROM | MapFlags::PRESENT);
            model.exit();
        }
    }
    (0..common_references).for_each(|_| driver.run(Operation::Exit, common, MapFlags::PRESENT));
    driver.move_to(None, 0);
    check(&models);
}

/// Runs each list of steps on a thread of its own.
pub fn check(threads: &[Vec<Step>]) {
    let (mock, common) = (Mock::new(), [7u8; LEN]);
    let runtime = mock.runtime();
    let (shared, common) = (&Queue::new(&runtime.devices()[0]), HostRange::of(&common));
    std::thread::scope(|scope| {
        for steps in threads {
            scope.spawn(move || drive(steps, shared, common));
        }
    });
    assert_eq!(mock.ledger().mapped, []);
    mock.workers().stop();
}
